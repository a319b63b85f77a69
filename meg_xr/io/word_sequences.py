"""The words of one story in one recording, and what two sequences of words have in common."""

import re
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from difflib import SequenceMatcher

import pandas as pd

SAME_STORY = 0.8  # the share of words that must align, of the shorter of two sequences
DISTINCTIVE = 20  # with fewer different words, as with event codes, equal sequences prove nothing


@dataclass(eq=False)
class Passage:
    """The words of one story in one recording. ``label_passages`` fills in ``labels``."""

    story: str
    table: pd.DataFrame
    listener: Hashable  # one subject in one session
    named: bool  # whether the story's name came from the user or the words, not from a file name
    own_name: bool = False  # whether that file name is this listener's alone, as in "sub01_log.csv"
    labels: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.keys = tuple(text.casefold() for text in self.table["text"].to_numpy())
        self.onsets = self.table["onset"].to_numpy()

    @property
    def task(self) -> str:
        """The story's name without its run."""
        return re.sub(r"_?run-[^_]+$", "", self.story) or "story"


def common_runs(a: Sequence[str], b: Sequence[str], *, fine: bool = False) -> Iterator[tuple[int, int, int]]:
    """Runs of equal words. Rare words anchor them, which is quick; small gaps are then searched in full."""
    for tag, a0, a1, b0, b1 in SequenceMatcher(None, a, b, autojunk=not fine).get_opcodes():
        if tag == "equal":
            yield a0, b0, a1 - a0
        elif tag == "replace" and not fine and (a1 - a0) * (b1 - b0) <= 250_000:
            for i, j, size in common_runs(a[a0:a1], b[b0:b1], fine=True):
                yield a0 + i, b0 + j, size


def spelling(story: str) -> str:
    """Names that differ only by letter case or spaces are one name."""
    return " ".join(story.split()).casefold()
