"""A word table read as running text: written forms, what lies between them, and sentences."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pandas as pd

from meg_xr.errors import InputError
from meg_xr.features.arrays import story_rows
from meg_xr.features.spelling import Story, bare, ends_sentence, in_capitals, is_unspaced
from meg_xr.schema import check_words

SENTENCE_COLUMNS = ("sentence", "sentence_id", "sequence_id", "sent_nr")


class Passage(NamedTuple):
    text: str
    starts: np.ndarray  # each word's first character
    stops: np.ndarray


def _is_transcribed(words: pd.DataFrame) -> bool:
    return "written" in words and "separator" in words


def given_words(words: pd.DataFrame) -> list[str]:
    """Each word as the transcript spells it, or else as the table does."""
    check_words(words)
    for label in words.index[words["text"].isna() | (words["text"].astype(str).str.strip() == "")][:1]:
        raise InputError(f"The word {label} has no text. Fill it in or drop its row.")
    return [str(word).strip() for word in words["written" if _is_transcribed(words) else "text"]]


def bare_words(words: pd.DataFrame) -> list[str]:
    """The given words without the punctuation around them."""
    return [bare(word) for word in given_words(words)]


class PrintedText:
    """The words as print has them, each with the spaces and punctuation that follow it.

    ``spaced`` says which words a space precedes, and ``lower_cased`` counts those taken out of capitals.
    """

    def __init__(self, words: pd.DataFrame) -> None:
        given = given_words(words)
        self.transcribed = _is_transcribed(words)
        self.written = list(given)
        self.separators = list(words["separator"].fillna("")) if self.transcribed else [" "] * len(words)
        self.spaced, self.lower_cased = [True] * len(words), 0
        all_capitals = in_capitals(given)
        for rows in story_rows(words["story"]).values():
            story = Story([given[row] for row in rows], [self.separators[row] for row in rows])
            # Among ordinary stories, one of a word or two may be just an acronym.
            if in_capitals(story.written) and (all_capitals or len(rows) > 2):
                story.lower()
                self.lower_cased += sum(
                    word != given[row] for word, row in zip(story.written, rows, strict=True)
                )
            story.join(transcribed=self.transcribed)
            spaced = not is_unspaced(story.written[0])
            for row, word, after in zip(rows, story.written, story.separators, strict=True):
                self.written[row], self.separators[row], self.spaced[row] = word, after, spaced
                spaced = after.endswith(" ")

    def passage(self, rows: Iterable[int], *, closed: bool = False) -> Passage:
        """The text of these rows. Unless ``closed`` it ends with the last word, so nothing upcoming leaks."""
        pieces = [piece for row in rows for piece in (self.written[row], self.separators[row])]
        pieces[-1] = pieces[-1].split(" ")[0] if closed else ""
        ends = np.cumsum([0, *map(len, pieces)])
        return Passage("".join(pieces), ends[:-1:2], ends[1::2])

    def ends_sentence(self) -> np.ndarray:
        """Which words are followed by a full stop or its like."""
        return np.array(list(map(ends_sentence, self.written, self.separators)))


def sentence_rows(words: pd.DataFrame, column: str | None = None) -> list[np.ndarray] | None:
    """Each sentence's row numbers, or None where the table does not mark sentences.

    The first of these decides: ``column``, a transcript's punctuation, a usual column, the words' own stops.
    """
    printed = PrintedText(words)
    ends = printed.ends_sentence()
    if column is None and not (printed.transcribed and ends.any()):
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
