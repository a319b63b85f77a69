"""Node counts from bracketed constituency trees."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from meg_xr.errors import InputError
from meg_xr.features.alignment import MIN_ALIGNED, match_words
from meg_xr.features.arrays import story_rows
from meg_xr.features.orthography import PrintedText
from meg_xr.features.transcripts import Texts, read_texts

_NOT_WORDS = re.compile(r"-[LR][RSC]B-|[\W_]+")


def constituent_counts(words: pd.DataFrame, trees: Texts) -> np.ndarray:
    """How many phrases end at each word. Part-of-speech nodes and an outer ROOT are not phrases."""
    written = PrintedText(words).written
    stories = story_rows(words["story"])
    counts = np.zeros(len(words))
    for story, (source, text) in read_texts(trees, list(stories), "trees").items():
        rows = stories[story]
        leaves, closed = _leaves(text, source)
        leaves, closed = _rejoined(leaves, closed)
        ends = np.cumsum([len(leaf) + 1 for leaf in leaves])
        spans = match_words([written[row] for row in rows], " ".join(leaves))
        found = spans[:, 0] >= 0
        if found.mean() < MIN_ALIGNED:
            raise InputError(
                f"Only {found.mean():.0%} of the words of story {story!r} are in the trees of {source} "
                f"(first missing: {words.index[rows[~found][0]]}). Give this story's trees, in order."
            )
        owner = np.searchsorted(spans[found, 0], ends - 1) - 1
        inside = (owner >= 0) & (ends - 1 <= spans[found, 1][owner])
        np.add.at(counts, rows[found][owner[inside]], np.array(closed)[inside])
    return counts


def _leaves(text: str, source: str) -> tuple[list[str], list[int]]:
    """The spoken leaves, and the number of phrases whose last spoken leaf each is."""
    leaves: list[str] = []
    closed: list[int] = []
    stack: list[tuple[str, int, int]] = []  # label, leaves before it, where it opens
    for token in re.finditer(r"\(\s*([^\s()]*)\s+([^\s()]+)\s*\)|\(\s*([^\s()]*)|(\))|([^\s()]+)", text):
        tag, tagged, label, closes, bare = token.groups()
        if label is not None:
            stack.append((label, len(leaves), token.start()))
        elif not stack and tagged is None:
            raise _unbalanced(text, token.start(), source)
        elif closes:
            label, before, _ = stack.pop()
            if len(leaves) > before and label not in ("", "ROOT", "TOP"):
                closed[-1] += 1
        elif tag != "-NONE-" and not _NOT_WORDS.fullmatch(tagged or bare):
            leaves.append(tagged or bare)
            closed.append(0)
    if stack:
        raise _unbalanced(text, stack[0][2], source)
    return leaves, closed


def _rejoined(leaves: Sequence[str], closed: Sequence[int]) -> tuple[list[str], list[int]]:
    """Treebanks split "don't" into "do" and "n't"; it is heard as one word."""
    whole: list[str] = []
    counts: list[int] = []
    for leaf, count in zip(leaves, closed, strict=True):
        if whole and re.fullmatch(r"n['’]t|['’](s|m|d|re|ve|ll)", leaf, re.IGNORECASE):
            leaf, count = whole.pop() + leaf, counts.pop() + count
        whole.append(leaf)
        counts.append(count)
    return whole, counts


def _unbalanced(text: str, place: int, source: str) -> InputError:
    line = text.count("\n", 0, place) + 1
    return InputError(
        f"The trees in {source} have unbalanced brackets at line {line}: {text[place : place + 40]!r}."
    )
