"""Put feature spaces side by side, and take them from neighbouring words."""

import json
from collections.abc import Mapping, Sequence

import numpy as np
import xarray as xr

from meg_xr import schema
from meg_xr.errors import InputError
from meg_xr.features.arrays import (
    check_count,
    check_features,
    float_type,
    on_words,
    require_neighbours,
    story_rows,
)
from meg_xr.features.kinds import kind, outlining

MAX_OFFSET = 100


@kind(keys={"spaces": "of"})
def stack(spaces: Mapping[str, xr.DataArray]) -> xr.DataArray:
    """Spaces side by side, with one penalty. A stack of one is a copy, to test or reduce differently.

    Parameters
    ----------
    spaces
        The spaces, by name.
    """
    return joint(spaces).drop_vars("band").assign_attrs(kind="stack")


@kind(keys={"spaces": "of"})
def joint(spaces: Mapping[str, xr.DataArray]) -> xr.DataArray:
    """Spaces side by side, each a ``band`` with a penalty of its own (banded ridge).

    A space that has bands keeps them, as "name:band". The words are those of the space with the fewest.

    Parameters
    ----------
    spaces
        The spaces, by name.
    """
    if not isinstance(spaces, Mapping) or not spaces:
        raise InputError("Give a mapping of names to features, such as {'bert': bert, 'timing': timing}.")
    for name, space in spaces.items():
        check_features(space, f"Features {name!r}")
    reference = min(spaces.values(), key=lambda space: space.sizes["word"])
    parts, names, bands, coords = [], [], [], {}
    for name, space in spaces.items():
        space = on_words(space, reference, f"Features {name!r}")
        coords.update(schema.coords_on(space, "word"))
        names += [f"{name}:{column}" for column in space["feature"].values]
        if "band" in space.coords:
            bands += [f"{name}:{band}" for band in space["band"].values]
        else:
            bands += [name] * space.sizes["feature"]
        plain = space.reset_coords(drop=True).drop_vars("feature", errors="ignore")
        parts.append(plain.astype(float_type(space)))
    try:
        aligned = _aligned(parts)
    except ValueError as error:
        raise InputError(f"The features {list(spaces)} differ in their subjects. Select the same.") from error
    together = xr.concat(aligned, "feature").transpose("word", "feature", ...)
    together.attrs = {"kind": "joint", "parts": _described(spaces)}
    columns = {"feature": schema.text(names), "band": ("feature", schema.text(bands))}
    return together.assign_coords({**coords, **columns})


def _described(spaces: Mapping[str, xr.DataArray]) -> str:
    """The attributes of each space that is not itself made of parts, as JSON, which every format can hold."""
    described: dict[str, object] = {}
    for name, space in spaces.items():
        if "parts" in space.attrs:
            described |= {f"{name}:{part}": attrs for part, attrs in json.loads(space.attrs["parts"]).items()}
        else:
            described[str(name)] = space.attrs
    return json.dumps(described, default=str)


def _aligned(parts: list[xr.DataArray]) -> tuple[xr.DataArray, ...]:
    """The parts with the same subjects, where any of them has subjects."""
    return xr.broadcast(*xr.align(*parts, join="exact", exclude=["feature"]), exclude=["feature"])


@kind(keys={"features": "of"})
def neighbours(features: xr.DataArray, offsets: Sequence[int] = (-1, 1)) -> xr.DataArray:
    """The features of the words before and after, each offset a ``band``.

    Beyond a story's edge there is no neighbour, and the mean over all words stands in.

    Parameters
    ----------
    features
        A space.
    offsets
        Places from this word; 0 is the word itself.
    """
    check_features(features, "The features", ["story"])
    if np.ndim(offsets) != 1 or not 0 < len(set(offsets)) == len(offsets):
        raise InputError(f"offsets must list distinct numbers of words, such as (-1, 1), not {offsets!r}.")
    require_neighbours(features["story"], "features.neighbours")
    for offset in offsets:
        check_count("An offset", offset, -MAX_OFFSET, MAX_OFFSET)
    features = features.transpose("word", "feature", ...).drop_vars("band", errors="ignore")
    spaces = {f"{offset:+d}": features if outlining() else _shifted(features, offset) for offset in offsets}
    return joint(spaces).assign_attrs(kind="neighbours")


def _shifted(features: xr.DataArray, offset: int) -> xr.DataArray:
    values = features.values
    moved = np.full(values.shape, values.mean(axis=0, dtype=np.float64), dtype=float_type(features))
    for rows in story_rows(features["story"]).values():
        source = np.arange(len(rows)) + offset
        inside = (source >= 0) & (source < len(rows))
        moved[rows[inside]] = values[rows[source[inside]]]
    return features.copy(data=moved)
