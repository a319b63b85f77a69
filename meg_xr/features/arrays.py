"""Build features arrays, and match them to one another by word label."""

from collections.abc import Iterable, Sequence
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from meg_xr import schema
from meg_xr.errors import InputError

_MOST_PARTS = 100


def as_features(
    words: pd.DataFrame, values: Any, names: Iterable[Any] | None = None, **attrs: Any
) -> xr.DataArray:
    """Label ``values``, which has a row per row of ``words``."""
    values = _compact(np.asarray(values).reshape(len(words), -1))
    coords = {
        "word": words.index.to_numpy(),
        "feature": schema.text(range(values.shape[1]) if names is None else names),
        "text": ("word", schema.text(words["text"])),
        "story": ("word", schema.text(words["story"])),
    }
    return xr.DataArray(values, dims=("word", "feature"), coords=coords, attrs=attrs)


def stand_in(words: pd.DataFrame, width: int, names: Iterable[Any] | None = None) -> xr.DataArray:
    """Features of zeros, which take no memory."""
    return as_features(words, np.broadcast_to(np.float32(0), (len(words), width)), names)


def _compact(values: np.ndarray) -> np.ndarray:
    """As float32, unless that blurs a column's steps from word to word, as it does a clock's in Unix time."""
    rounded = values.astype(np.float32, copy=False)
    if np.can_cast(values.dtype, np.float32):
        return rounded
    for exact, near in zip(values.T, rounded.T, strict=True):
        steps, errors = (np.abs(np.diff(array)) for array in (exact.astype(np.float64), exact - near))
        if (errors > 1e-3 * steps).sum() > 0.25 * (steps > 0).sum():
            return values.astype(np.float64, copy=False)
    return rounded


def float_type(features: xr.DataArray) -> np.dtype:
    """The smaller of float32 and float64 that holds these values."""
    return np.result_type(features.dtype, np.float32)


def one_hot(words: pd.DataFrame, labels: Sequence[str], **attrs: Any) -> xr.DataArray:
    """A column per distinct label, in alphabetical order."""
    codes, names = pd.factorize(schema.text(labels), sort=True)
    return as_features(words, codes[:, None] == np.arange(len(names)), names, **attrs)


def story_rows(stories: Any) -> dict[str, np.ndarray]:
    """Each story's row numbers, in heard order."""
    labels = pd.Series(schema.text(np.asarray(stories)))
    return {
        str(story): np.asarray(rows) for story, rows in labels.groupby(labels, sort=False).indices.items()
    }


def held_out_parts(stories: Any) -> list[np.ndarray]:
    """The rows to leave out in turn: each story, runs of them if they are many, or fifths of a single one."""
    parts = list(story_rows(stories).values())
    if len(parts) > _MOST_PARTS:
        return [
            np.concatenate(parts[run[0] : run[-1] + 1])
            for run in np.array_split(range(len(parts)), _MOST_PARTS)
        ]
    return parts if len(parts) > 1 else np.array_split(parts[0], min(5, len(parts[0])))


def stand_alone(stories: Any) -> bool:
    """Whether no word has a neighbour, as with single items that each subject heard in another order."""
    return len(stories) > 1 and pd.Index(np.asarray(stories)).is_unique


def require_neighbours(stories: Any, what: str) -> None:
    if stand_alone(stories):
        raise InputError(
            f"{what} needs neighbouring words, and each of these is a story of its own, as items are when subjects "
            "heard them in different orders. Read one subject's words, with subjects=, or leave it out."
        )


def timed(words: pd.DataFrame) -> np.ndarray:
    """Which rows were in the table before `align_transcripts` added its words."""
    return words["timed"].to_numpy(dtype=bool) if "timed" in words else np.ones(len(words), dtype=bool)


def check_features(features: Any, what: str, coords: Iterable[str] = ()) -> None:
    """Refuse anything but a features array with these coordinates."""
    schema.check_dims(features, what, ("word", "feature"), ("subject",))
    for name in coords:
        if name not in features.coords:
            raise InputError(f"{what} have no {name!r} coordinate. Build them with features.from_table.")


def on_words(features: xr.DataArray, reference: xr.DataArray, what: str) -> xr.DataArray:
    """The rows of ``features`` for the words of ``reference``, whose text must agree."""
    return features.isel(word=schema.join_words(features, reference, what))


def check_count(name: str, value: Any, low: int, high: int, reason: str = "") -> None:
    """Refuse anything but a whole number in this range."""
    if isinstance(value, bool) or not isinstance(value, Integral) or not low <= int(value) <= high:
        raise InputError(f"{name} must be a whole number from {low} to {high}{reason}, not {value!r}.")


def check_seed(seed: Any) -> None:
    """Refuse a seed that NumPy and torch do not both take."""
    check_count("seed", seed, 0, 2**63 - 1)


def check_choice(name: str, value: Any, choices: Sequence[str]) -> None:
    """Refuse anything but one of these names."""
    if value not in choices:
        raise InputError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}.")
