"""Expand the grids of a study into single, named feature spaces."""

import itertools
import math
import re
from collections.abc import Iterator, Mapping
from difflib import get_close_matches
from graphlib import CycleError, TopologicalSorter

from meg_xr.study.spaces import Contextual, Residual, Space

MAX_SPACES = 2000
_AXES: dict[type, tuple[str, ...]] = {
    Contextual: ("direction", "context", "lag", "layer"),
    Residual: ("removed",),
}


def suggestion(wrong: str, known: list[str]) -> str:
    close = get_close_matches(wrong.lower(), known, n=1)
    return f"Did you mean {close[0]!r}?" if close else f"Choose from: {', '.join(known)}."


def _points(name: str, space: Space) -> Iterator[tuple[str, Space]]:
    """``{context}`` and the like in the name take each point's values; other varying axes are appended."""
    axes = {axis: getattr(space, axis) for axis in _AXES.get(type(space), ())}
    if math.prod(map(len, axes.values())) > MAX_SPACES:
        raise ValueError(f"{name!r} is a grid of more than {MAX_SPACES} models")
    for placeholder in re.findall(r"\{(\w*)\}", name):
        if placeholder not in axes:
            raise ValueError(
                f"{name!r} has the placeholder {{{placeholder}}}, which is not an axis of its grid"
            )
    for values in itertools.product(*axes.values()):
        label = name
        for axis, value in zip(axes, values, strict=True):
            if f"{{{axis}}}" in label:
                label = label.replace(f"{{{axis}}}", str(value))
            elif len(axes[axis]) > 1:
                label += f"_{value}" if isinstance(value, str) else f"_{axis}{value}"
        point = space.model_copy(update={axis: [value] for axis, value in zip(axes, values, strict=True)})
        # A grid over contexts and lags has corners where the lag lies outside the window.
        if isinstance(point, Contextual) and min(axes["lag"]) < point.context[0] <= point.lag[0] < max(
            axes["context"]
        ):
            continue
        yield label, point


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
