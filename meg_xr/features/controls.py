"""Nuisance features taken from the word table: timing, and any of its columns."""

from collections.abc import Sequence
from typing import Literal, get_args

import numpy as np
import pandas as pd
import xarray as xr
from pydantic import PositiveFloat

from meg_xr.errors import InputError
from meg_xr.features.arrays import (
    as_features,
    check_choice,
    require_neighbours,
    stand_alone,
    story_rows,
    timed,
)
from meg_xr.features.kinds import kind
from meg_xr.features.orthography import require_sentences, sentence_rows
from meg_xr.schema import check_words

Timing = Literal["duration", "gap_before", "gap_after", "position"]
MAX_CATEGORIES = 4096


@kind()
def timing(
    words: pd.DataFrame,
    names: Sequence[Timing] | None = None,
    *,
    max_gap: PositiveFloat = 2.0,
    sentence: str | None = None,
) -> xr.DataArray:
    """Duration and gaps to the neighbouring onsets, in seconds, and position in the sentence.

    Gaps run between timed onsets and stop at ``max_gap``, which is also their value at a story's edge, so a
    break between sound files cannot dominate a column.

    Parameters
    ----------
    words
        The word table.
    names
        Of ``duration``, ``gap_before``, ``gap_after`` and ``position``. Default: all that the word table
        allows.
    max_gap
        Longer gaps count as this many seconds.
    sentence
        The column that numbers sentences, if its name is unusual.
    """
    check_words(words)
    if not 0 < max_gap < np.inf:
        raise InputError(f"max_gap must be a positive number of seconds, not {max_gap!r}.")
    if names is None:
        known = {
            "duration": "duration" in words and words["duration"].notna().any(),
            "position": sentence_rows(words, sentence) is not None,
            **dict.fromkeys(("gap_before", "gap_after"), not stand_alone(words["story"])),
        }
        names = [name for name in get_args(Timing) if known.get(name, True)]
    values = {}
    for name in _listed(names):
        check_choice("A timing feature", name, get_args(Timing))
        if name == "duration":
            values[name] = numbers(words, "duration")
        elif name == "position":
            values[name] = np.zeros(len(words))
            for rows in require_sentences(words, sentence, "Position in the sentence"):
                values[name][rows] = np.arange(len(rows))
        else:
            require_neighbours(words["story"], f"The feature {name!r}")
            values[name] = _gaps(words, max_gap, after=name == "gap_after")
    return as_features(words, np.column_stack(list(values.values())), values, kind="timing")


@kind()
def columns(
    words: pd.DataFrame, names: str | Sequence[str], *, categorical: Sequence[str] = ()
) -> xr.DataArray:
    """Columns of the word table: numbers as they are, text one-hot.

    Parameters
    ----------
    words
        The word table.
    names
        The columns.
    categorical
        Numeric columns to treat as labels.
    """
    names = _listed(names)
    categorical = [categorical] if isinstance(categorical, str) else categorical
    check_words(words, ["text", "story", *names, *categorical])
    values = {}
    for name in names:
        given = words[name][timed(words)]
        # A column of numbers with a blank or a typo is refused, not turned into categories.
        numeric = pd.to_numeric(given.dropna().astype(object), errors="coerce").notna().mean() > 0.5
        if numeric and name not in categorical and not isinstance(given.dtype, pd.CategoricalDtype):
            values[name] = numbers(words, name)
            continue
        levels = sorted(given.dropna().unique(), key=str)
        if not 0 < len(levels) <= MAX_CATEGORIES:
            raise InputError(
                f"The column {name!r} has {len(levels)} values; one-hot takes 1 to {MAX_CATEGORIES}."
            )
        values.update({f"{name}={level}": words[name].isin([level]).to_numpy() for level in levels})
    return as_features(words, np.column_stack(list(values.values())), values, kind="columns")


def numbers(words: pd.DataFrame, name: str) -> np.ndarray:
    """A column that is finite for every timed word. Untimed words take its mean."""
    check_words(words, [name])
    values = pd.to_numeric(words[name].astype(object), errors="coerce").to_numpy(dtype=float, na_value=np.nan)
    return fill_untimed(words, values[:, None], f"The column {name!r}")[:, 0]


def fill_untimed(words: pd.DataFrame, values: np.ndarray, what: str) -> np.ndarray:
    """Refuse (word, feature) values that a timed word lacks, and give the mean to untimed words."""
    known, needed = np.isfinite(values).all(axis=1), timed(words)
    for row in np.flatnonzero(needed & ~known)[:1]:
        raise InputError(
            f"{what} has no finite number for {(needed & ~known).sum()} of the words "
            f"(first: {words.index[row]}, {words['text'].iloc[row]!r}). Fill them in or drop those words."
        )
    return values if known.all() else np.where(known[:, None], values, values[known].mean(axis=0))


def _gaps(words: pd.DataFrame, max_gap: float, *, after: bool) -> np.ndarray:
    onsets, heard = numbers(words, "onset"), timed(words)
    gaps = np.full(len(words), np.nan)
    for rows in story_rows(words["story"]).values():
        rows = rows[heard[rows]]
        steps = np.diff(onsets[rows], prepend=-np.inf, append=np.inf)
        # Overlapping speech steps back a little; a new run of the same story steps back a lot.
        steps = np.where(steps < -max_gap, max_gap, steps).clip(0, max_gap)
        gaps[rows] = steps[1:] if after else steps[:-1]
    return fill_untimed(words, gaps[:, None], "The column 'onset'")[:, 0]


def _listed(names: str | Sequence[str]) -> list[str]:
    if not len(names):
        raise InputError("The list of names is empty. Give at least one.")
    return [names] if isinstance(names, str) else list(names)
