"""Label the words of epochs that were made elsewhere, from the table that came with them."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd

from meg_xr.errors import InputError
from meg_xr.io.aligners import as_cell
from meg_xr.io.item_lists import ITEM_LIST
from meg_xr.io.stimulus import align_to, heard_ranks, label_passages
from meg_xr.io.tables import find_column
from meg_xr.io.word_file import LABEL, ONSET, STORY, TEXT, Reading, keeps_labels, with_label_column
from meg_xr.io.word_sequences import Passage
from meg_xr.io.words import merge_labelled
from meg_xr.schema import check_words


def normalise(table: pd.DataFrame, reading: Reading, source: str, story: str) -> pd.DataFrame:
    """The same rows with the columns ``text``, ``story`` and, where the table has it, ``onset``."""
    if table.index.name == "word" and {"text", "story"} <= set(table):
        return table.assign(**{LABEL: table.index.astype(str)})
    table = with_label_column(table.rename(columns=str))
    found = {}
    for role, usual in (("text", TEXT), ("onset", ONSET), ("story", STORY)):
        asked = getattr(reading, role)
        found[role] = find_column(table.columns, [asked] if asked else usual)
        if found[role] is None and (asked or role == "text"):
            problem = f"no column {asked!r}" if asked else "no column that is plainly the words' text"
            raise InputError(f"{source} has {problem}. Name one with {role}=; it has: {list(table)}.")
    own = {role: table[column] for role, column in found.items() if column is not None}
    own["text"] = own["text"].astype(object).map(as_cell)
    own["story"] = own["story"].astype(object).map(as_cell) if "story" in own else story
    if "onset" in own and own["onset"].dtype.kind not in "fiu":
        raise InputError(f"{source}: the column {found['onset']!r} must hold onsets in seconds, as numbers.")
    others = table.drop(columns=[column for column in found.values() if column is not None])
    others = others.rename(columns={name: f"source_{name}" for name in ("word", *found)})
    result = pd.concat([pd.DataFrame(own, index=table.index), others], axis=1)
    return result if keeps_labels(result) else result.drop(columns=LABEL, errors="ignore")


def label_tables(
    tables: list[pd.DataFrame], listeners: list[Hashable]
) -> tuple[pd.DataFrame, list[list[str]]]:
    """The stimulus words, and the label of each row of each normalised table.

    Tables keep the labels that they have. Otherwise the index says which event a row was, counting those
    that were dropped. If the tables then disagree about a label, they are aligned by their text.
    """
    if all(LABEL in table for table in tables):
        labels = [table[LABEL].tolist() for table in tables]
        return _merged(tables, labels), labels
    labels = [_count_within_stories(table) for table in tables]
    if _consistent(tables, labels, listeners):
        return _merged(tables, labels), labels
    passages = [
        [
            Passage(str(story), _timed(rows), who, named=True)
            for story, rows in table.groupby("story", sort=False)
        ]
        for table, who in zip(tables, listeners, strict=True)
    ]
    words = label_passages([passage for own in passages for passage in own])
    found = [pd.concat([pd.Series(p.labels, index=p.table.index) for p in own]) for own in passages]
    words = words if any("onset" in table for table in tables) else words.drop(columns="onset")
    return words, [own.loc[table.index].tolist() for own, table in zip(found, tables, strict=True)]


def _timed(table: pd.DataFrame) -> pd.DataFrame:
    return table if "onset" in table else table.assign(onset=np.nan)


def _count_within_stories(table: pd.DataFrame) -> list[str]:
    counts: dict[str, int] = {}
    labels, previous, last_story = [], -1, None
    for event, story in zip(table.index.tolist(), table["story"].tolist(), strict=True):
        # Events dropped between two stories are taken to end the first.
        skipped = max(0, event - previous - 1) if last_story in (None, story) else 0
        counts[story] = counts.get(story, -1) + 1 + skipped
        labels.append(f"{story}/{counts[story]:04d}")
        previous, last_story = event, story
    return labels


def _consistent(tables: list[pd.DataFrame], labels: list[list[str]], listeners: list[Hashable]) -> bool:
    """Whether each label has one text, and no listener has it twice."""
    texts: dict[str, str] = {}
    seen = set()
    for table, own, who in zip(tables, labels, listeners, strict=True):
        for label, text in zip(own, table["text"].tolist(), strict=True):
            if texts.setdefault(label, text) != text or (who, label) in seen:
                return False
            seen.add((who, label))
    return True


def _merged(tables: list[pd.DataFrame], labels: list[list[str]]) -> pd.DataFrame:
    labelled = [table.set_axis(pd.Index(own, name="word")) for table, own in zip(tables, labels, strict=True)]
    for table in labelled:
        check_words(table)
    words = merge_labelled(labelled)
    if len(words) == len(labelled[0]):
        return words
    # Words that the first table lacks go back to their place in their story.
    ranks = pd.concat([pd.Series(heard_ranks(table.index), table.index) for table in labelled])
    ranks = ranks.groupby(level=0).min().loc[words.index]
    return words.iloc[np.lexsort((ranks, pd.factorize(words["story"])[0]))]


def labels_in(words: pd.DataFrame, table: pd.DataFrame, n_events: int, source: str) -> list[str]:
    """The label in ``words`` of each row of ``table``, whose index counts ``n_events`` events."""
    if LABEL in table and table[LABEL].isin(words.index).all():
        return table[LABEL].tolist()
    rows = table.index.to_numpy()
    if len(words) == n_events:
        own = words.iloc[rows]
        if own["text"].tolist() == table["text"].tolist() if "text" in table else ITEM_LIST not in words:
            return own.index.tolist()
    if ITEM_LIST in words:
        raise InputError(
            f"{source} cannot be labelled by words=, since its items are in another order for each subject. "
            "Give the epochs that subject's rows as metadata, from read_words(..., subjects=)."
        )
    if "text" not in table:
        raise InputError(
            f"{source} were cut at {n_events} events, but words has {len(words)} rows. Give a row per event, "
            "or give the epochs the words as metadata."
        )
    labels = pd.Series("", index=table.index)
    for story, own in table.groupby("story", sort=False):
        candidates = words[words["story"] == story] if (words["story"] == story).any() else words
        places = align_to(_timed(candidates), _timed(own))
        if places is None or (places < 0).any():
            word = own["text"].iloc[0 if places is None else np.argmin(places)]
            raise InputError(
                f"{source} hold words that the table lacks or has in another order, from {word!r} on. "
                "Give their own table, or leave out words=."
            )
        labels[own.index] = candidates.index[places]
    return labels.tolist()


def to_words(obj: Any) -> pd.DataFrame:
    """The word table of epochs or features, from their coordinates on ``word``.

    Parameters
    ----------
    obj
        Epochs or features, or a selection of their words.

    Returns
    -------
    A table as from ``read_words``, with a row for each word of ``obj``.
    """
    if "word" not in getattr(obj, "indexes", ()):
        raise InputError("to_words takes epochs or features, which have labels on a 'word' dimension.")
    columns = {name: c.values for name, c in obj.coords.items() if c.dims == ("word",) and name != "word"}
    return pd.DataFrame(columns, index=obj.indexes["word"]).assign(**{LABEL: obj.indexes["word"]})
