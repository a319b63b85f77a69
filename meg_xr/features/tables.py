"""The user's own features, from a table or an array."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal, TypeAlias

import numpy as np
import pandas as pd
import xarray as xr

from meg_xr.errors import InputError
from meg_xr.features.arrays import as_features, timed
from meg_xr.features.controls import fill_untimed
from meg_xr.features.kinds import kind
from meg_xr.io import tables
from meg_xr.io.word_file import LABEL
from meg_xr.schema import check_words, text

Source: TypeAlias = pd.DataFrame | pd.Series | np.ndarray | str | os.PathLike[str]

# "column_1" is what read_table calls the unnamed row names that pandas and R write.
_LABELS = ("word", "label", "column_1", LABEL)
_IDENTIFIERS = (*_LABELS, "text", "story", "onset")


@kind("table", keys={"columns": "names"}, text_only=True)
def from_table(
    words: pd.DataFrame,
    source: Source,
    *,
    columns: Sequence[str] | None = None,
    decimal: Literal[".", ","] | None = None,
) -> xr.DataArray:
    """Your own features.

    Rows are joined on word labels where the index or a ``word_label``, ``word`` or ``label`` column has them.
    Otherwise there must be one row per word, in order. A column of the words' text is compared with the table's.

    Parameters
    ----------
    words
        The word table.
    source
        A ``.npy``, CSV or TSV file; in Python, also a DataFrame or an array.
    columns
        The columns to use. Default: all but the labels, ``text``, ``story`` and ``onset``.
    decimal
        The decimal mark, if the file leaves it in doubt.
    """
    check_words(words)
    what = str(source) if isinstance(source, str | os.PathLike) else "The features table"
    # A Series computed from a column, as by words["text"].str.len(), keeps that column's name.
    if isinstance(source, pd.Series) and source.name in _IDENTIFIERS and columns is None:
        source = source.rename(None)
    table = _load(source, what, decimal)
    found = {name: tables.find_column(table.columns, [name]) for name in _IDENTIFIERS}
    labels = _labels(words, table, found, what)
    rows = _by_order(words, table, what) if labels is None else _by_label(words, labels, what)
    for column in (found["text"], found["word"]):
        if column is not None and (labels is None or not np.array_equal(text(table[column]), text(labels))):
            _compare_text(words[rows >= 0], text(table[column])[rows[rows >= 0]], what)
    if columns is None:
        columns = [column for column in table.columns if column not in found.values()]
    names = [columns] if isinstance(columns, str) else list(columns)
    if not names or not set(names) <= set(table.columns):
        raise InputError(f"{what} lacks the feature columns {names}. It has: {list(table.columns)[:20]}.")
    dtype = np.float32 if (table[names].dtypes == np.float32).all() else float
    values = np.stack([_numbers(table[name], what)[rows].astype(dtype) for name in names], axis=1)
    values[(rows < 0)[:, None] | (np.abs(values) > np.finfo(np.float32).max)] = np.nan
    return as_features(words, fill_untimed(words, values, what), names, kind="table")


def _load(source: Any, what: str, decimal: str | None) -> pd.DataFrame:
    if isinstance(source, str | os.PathLike):
        path = Path(source).expanduser()
        if path.suffix.lower() != ".npy":
            return tables.read_table(path, decimal=decimal)
        try:
            source = np.lib.format.open_memmap(path, mode="r")  # refuses pickled objects
        except (OSError, ValueError, EOFError) as error:
            raise InputError(
                f"{what} is not a .npy file of numbers ({error}). Write it with np.save."
            ) from error
    if isinstance(source, xr.DataArray) and source.ndim <= 2 and "word" in source.dims:
        source = source.transpose("word", ...).to_pandas()
    if not isinstance(source, pd.DataFrame | pd.Series):
        source = np.asarray(source)
        if source.ndim not in (1, 2) or source.dtype.kind not in "fiub":
            raise InputError(
                f"{what} must hold numbers as (word, feature), not {source.dtype} {source.shape}."
            )
    table = pd.DataFrame(source)
    if not table.columns.is_unique:
        raise InputError(
            f"{what} repeats the column {table.columns[table.columns.duplicated()][0]!r}. Rename one."
        )
    return table


def _labels(words: pd.DataFrame, table: pd.DataFrame, found: dict[str, Any], what: str) -> pd.Index | None:
    """The index or column that holds word labels, if there is one."""
    candidates = [pd.Index(table[found[name]]) for name in _LABELS if found[name] is not None]
    counted = table.index.name == "line" or (
        table.index.name is None and table.index.equals(pd.RangeIndex(len(table)))
    )
    for candidate in candidates + ([] if counted else [table.index]):
        if candidate.astype(str).isin(words.index.astype(str)).mean() > 0 and (
            candidate.dtype.kind in "iu" or not candidate.isin(words["text"]).all()
        ):
            return candidate
    if found[LABEL] is not None:
        raise InputError(
            f"{what} has labels such as {table[found[LABEL]][:1].tolist()} in {found[LABEL]!r}, but the words' "
            f"are like {words.index[0]!r}. Use this word table's labels, or drop the column to go by order."
        )
    if not counted and list(table.index) != list(words["text"]):
        raise InputError(
            f"{what} is indexed by labels such as {table.index[:1].tolist()}, but the words' are like "
            f"{words.index[0]!r}. Use the word table's index, or reset_index(drop=True) to go by order."
        )
    return None


def _by_label(words: pd.DataFrame, labels: pd.Index, what: str) -> np.ndarray:
    if not labels.is_unique:
        raise InputError(
            f"{what} repeats the label {labels[labels.duplicated()][0]!r}. Keep one row per word."
        )
    rows = labels.astype(str).get_indexer(words.index.astype(str))
    missing = np.flatnonzero((rows < 0) & timed(words))
    if missing.size:
        raise InputError(
            f"{what} lacks {missing.size} of the words (first: {words.index[missing[0]]}, "
            f"{words['text'].iloc[missing[0]]!r}). Add their rows, or drop those words."
        )
    return rows


def _by_order(words: pd.DataFrame, table: pd.DataFrame, what: str) -> np.ndarray:
    if len(table) == len(words):
        return np.arange(len(words))
    heard = timed(words)
    if len(table) != heard.sum():
        raise InputError(
            f"{what} has {len(table)} rows for {heard.sum()} words. Give one row per word in order, or a "
            f"'word' column with labels such as {words.index[0]!r}."
        )
    return np.where(heard, np.cumsum(heard) - 1, -1)


def _compare_text(words: pd.DataFrame, given: np.ndarray, what: str) -> None:
    for label, expected, word in zip(words.index, text(words["text"]), given, strict=True):
        if word.strip().casefold() != expected.strip().casefold():
            raise InputError(
                f"{what} has {word!r} for the word {label}, which is {expected!r}. "
                "Make its rows those of the word table."
            )


def _numbers(column: pd.Series, what: str) -> np.ndarray:
    if column.dtype.kind not in "fiu":
        column = column.infer_objects()
    return tables.numbers(column.astype(float) if column.dtype.kind == "b" else column, what)
