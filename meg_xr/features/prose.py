"""A word table read as running text: written forms, what lies between them, and sentences."""

import re
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pandas as pd

from meg_xr.errors import InputError
from meg_xr.features.arrays import story_rows
from meg_xr.schema import check_words

SENTENCE_COLUMNS = ("sentence", "sentence_id", "sequence_id", "sent_nr")
ABBREVIATION = r"(?:Mrs?|Ms|Dr|St|Prof|Mme|Mlle)\.|(?:[A-Za-z]\.){2,}"
_STOP = re.compile(r"[.!?…。！？]\W*$")


class Passage(NamedTuple):
    text: str
    starts: np.ndarray  # each word's first character
    stops: np.ndarray


class Prose:
    """The words as they are written, each with the spaces and punctuation that follow it."""

    def __init__(self, words: pd.DataFrame) -> None:
        check_words(words)
        for label in words.index[words["text"].isna() | (words["text"].astype(str).str.strip() == "")][:1]:
            raise InputError(f"The word {label} has no text. Fill it in or drop its row.")
        self.labels = words.index
        self.transcribed = "written" in words and "separator" in words
        self.written = [str(word).strip() for word in words["written" if self.transcribed else "text"]]
        self.separators = list(words["separator"].fillna("")) if self.transcribed else [" "] * len(words)

    def passage(self, rows: Iterable[int], *, closed: bool = False) -> Passage:
        """The text of these rows. Unless ``closed`` it ends with the last word, so nothing upcoming leaks."""
        pieces = [piece for row in rows for piece in (self.written[row], self.separators[row])]
        pieces[-1] = pieces[-1].split(" ")[0] if closed else ""
        ends = np.cumsum([0, *map(len, pieces)])
        return Passage("".join(pieces), ends[:-1:2], ends[1::2])

    def ends_sentence(self) -> np.ndarray:
        """Which words are followed by a full stop or its like."""
        return np.array(
            [
                bool(_STOP.search(after) or (_STOP.search(word) and not re.fullmatch(ABBREVIATION, word)))
                for word, after in zip(self.written, self.separators, strict=True)
            ]
        )


def sentence_rows(words: pd.DataFrame, column: str | None = None) -> list[np.ndarray] | None:
    """Each sentence's row numbers, or None where the table does not mark sentences.

    The first of these decides: ``column``, a transcript's punctuation, a usual column, the words' own stops.
    """
    prose = Prose(words)
    ends = prose.ends_sentence()
    if column is None and not (prose.transcribed and ends.any()):
        column = next((name for name in SENTENCE_COLUMNS if name in words), None)
    if column is None and not ends.any():
        return None
    if column is not None:
        check_words(words, [column])
    sentences = []
    for rows in story_rows(words["story"]).values():
        if column is None:
            breaks = ends[rows[:-1]]
        else:
            breaks = np.diff(pd.factorize(words[column].iloc[rows].ffill().bfill())[0]) != 0
        sentences += np.split(rows, np.flatnonzero(breaks) + 1)
    return sentences


def require_sentences(words: pd.DataFrame, column: str | None, what: str) -> list[np.ndarray]:
    """As `sentence_rows`, for features that mean nothing without sentences."""
    sentences = sentence_rows(words, column)
    if sentences is None:
        raise InputError(
            f"{what} needs sentences, but the word table has no full stops and none of the columns "
            f"{SENTENCE_COLUMNS}. Name a column with sentence=, or add the text with align_transcripts."
        )
    return sentences
