"""Expand the grids of a study into single, named feature spaces."""

import itertools
import math
import re
from collections.abc import Iterator, Mapping
from graphlib import CycleError, TopologicalSorter

from meg_xr.features.kinds import KINDS
from meg_xr.study.fields import suggestion
from meg_xr.study.spaces import Space

MAX_SPACES = 2000


def _points(name: str, space: Space) -> Iterator[tuple[str, Space]]:
    """``{context}`` and the like in the name take each point's values; other varying axes are appended."""
    axes = {axis: space.options[axis] for axis in KINDS[space.kind].grid}
    if math.prod(map(len, axes.values())) > MAX_SPACES:
        raise ValueError(f"{name!r} is a grid of more than {MAX_SPACES} models")
    for placeholder in re.findall(r"\{(\w*)\}", name):
        if placeholder not in axes:
            raise ValueError(
                f"{name!r} has the placeholder {{{placeholder}}}, which is not an axis of its grid"
            )
    for values in itertools.product(*axes.values()):
        label, point = name, dict(zip(axes, values, strict=True))
        for axis, value in point.items():
            if f"{{{axis}}}" in label:
                label = label.replace(f"{{{axis}}}", str(value))
            elif len(axes[axis]) > 1:
                label += f"_{value}" if isinstance(value, str) else f"_{axis}{value}"
        # A grid over contexts and lags has corners where the lag lies outside the window.
        has_both = {"context", "lag"} <= set(axes)
        if not (has_both and min(axes["lag"]) < point["context"] <= point["lag"] < max(axes["context"])):
            yield label, space.model_copy(update=point)


def expand(helpers: Mapping[str, Space], models: Mapping[str, Space]) -> tuple[dict[str, Space], list[str]]:
    """The spaces that the models need, each after its parts, and the models' names."""
    spaces: dict[str, Space] = {}
    fitted = []
    for section in (helpers, models):
        for pattern, grid in section.items():
            if section is helpers and (grid.beyond or grid.components or grid.save):
                raise ValueError(
                    f"features.{pattern} is not fitted, so beyond, components and save do not apply"
                )
            for name, space in _points(pattern, grid):
                if name in spaces:
                    raise ValueError(f"two feature spaces are named {name!r}")
                if len(spaces) == MAX_SPACES:
                    raise ValueError(f"there are more than {MAX_SPACES} feature spaces")
                spaces[name] = space
                fitted += [name] * (section is models)
    for name, space in spaces.items():
        for part in [*space.needs(), *filter(None, [space.beyond])]:
            if part not in spaces:
                raise ValueError(
                    f"{name!r} uses {part!r}, which is not defined. {suggestion(part, list(spaces))}"
                )
    try:
        order = list(
            TopologicalSorter({name: space.needs() for name, space in spaces.items()}).static_order()
        )
    except CycleError as error:
        raise ValueError(f"these spaces are made from each other: {' -> '.join(error.args[1])}") from error
    used = {*fitted, *(spaces[name].beyond for name in fitted)}
    for name in reversed(order):
        used.update(spaces[name].needs() if name in used else [])
    return {name: spaces[name] for name in order if name in used}, fitted
