"""Give the same heard word the same label in every recording, even where their events differ."""

import warnings
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from difflib import SequenceMatcher
from itertools import pairwise

import numpy as np
import pandas as pd

from meg_xr.errors import AnalysisWarning

SAME_STORY = 0.8  # the share of words that must align, of the shorter of two sequences
_DISTINCTIVE = 20  # with fewer different words, as with event codes, equal sequences prove nothing


@dataclass(eq=False)
class Passage:
    """The words of one story in one recording. ``label_passages`` fills in ``labels``."""

    story: str
    table: pd.DataFrame
    listener: Hashable  # one subject in one session
    named: bool  # whether the story's name came from the user or the words, not from a file name
    labels: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.keys = tuple(text.casefold() for text in self.table["text"].to_numpy())
        self.onsets = self.table["onset"].to_numpy()


class _Story:
    """The words of a story in heard order, merged from every passage that matches it."""

    def __init__(self, name: str, owner: Hashable) -> None:
        self.name, self.owner = name, owner
        self.keys: list[str] = []
        self.labels: list[str] = []
        self.onsets: list[float] = []
        self.rows: list[pd.DataFrame] = []

    def append(self, passage: Passage) -> None:
        start = len(self.keys)
        passage.labels = [f"{self.name}/{start + i:04d}" for i in range(len(passage.keys))]
        self.keys += passage.keys
        self.labels += passage.labels
        self.onsets += passage.onsets.tolist()
        self.rows.append(passage.table.set_axis(passage.labels))

    def match(self, passage: Passage) -> np.ndarray | None:
        """Each word's place in the story (-1 if it has none), or None if this is another text."""
        needed = SAME_STORY * min(len(self.keys), len(passage.keys))
        if tuple(self.keys) == passage.keys:
            return np.arange(len(self.keys))
        if (Counter(self.keys) & Counter(passage.keys)).total() < needed:
            return None
        places = np.full(len(passage.keys), -1)
        for ours, theirs, size in _common_runs(self.keys, passage.keys):
            places[theirs : theirs + size] = np.arange(ours, ours + size)
        if (places >= 0).sum() < needed:
            return None
        self._settle_by_time(places, passage)
        return places

    def _settle_by_time(self, places: np.ndarray, passage: Passage) -> None:
        """Text cannot tell which "very" of "very very" is missing, but the time between words can."""
        matched = np.flatnonzero(places >= 0)
        for step, order in ((1, matched[::-1]), (-1, matched)):
            for near, i in pairwise(order):
                here, beside = places[i], places[near] - step
                if beside != here and self.keys[beside] == passage.keys[i]:
                    expected = self.onsets[places[near]] + passage.onsets[i] - passage.onsets[near]
                    if abs(self.onsets[beside] - expected) < abs(self.onsets[here] - expected):
                        places[i] = beside

    def merge(self, passage: Passage, places: np.ndarray) -> None:
        """Label the passage, and add the words that only it has after the word that they follow."""
        passage.labels = [self.labels[place] if place >= 0 else "" for place in places]
        extra, matched = np.flatnonzero(places < 0), np.flatnonzero(places >= 0)
        if not len(extra):
            return
        anchors = matched[np.maximum(np.searchsorted(matched, extra) - 1, 0)]
        onsets = np.array(self.onsets)[places[anchors]] + passage.onsets[extra] - passage.onsets[anchors]
        for n, i in enumerate(extra):
            passage.labels[i] = f"{self.name}/{len(self.keys) + n:04d}"
        labels = [passage.labels[i] for i in extra]
        at = places[anchors] + (extra > anchors)
        self.keys = np.insert(np.array(self.keys, object), at, [passage.keys[i] for i in extra]).tolist()
        self.labels = np.insert(np.array(self.labels, object), at, labels).tolist()
        self.onsets = np.insert(self.onsets, at, onsets).tolist()
        self.rows.append(passage.table.iloc[extra].set_axis(labels).assign(onset=onsets))

    def table(self) -> pd.DataFrame:
        return pd.concat(self.rows).loc[self.labels].assign(story=self.name)


def _common_runs(a: Sequence[str], b: Sequence[str], *, fine: bool = False) -> Iterator[tuple[int, int, int]]:
    """Runs of equal words. Rare words anchor them, which is quick; small gaps are then searched in full."""
    for tag, a0, a1, b0, b1 in SequenceMatcher(None, a, b, autojunk=not fine).get_opcodes():
        if tag == "equal":
            yield a0, b0, a1 - a0
        elif tag == "replace" and not fine and (a1 - a0) * (b1 - b0) <= 250_000:
            for i, j, size in _common_runs(a[a0:a1], b[b0:b1], fine=True):
                yield a0 + i, b0 + j, size


def align_to(words: pd.DataFrame, table: pd.DataFrame) -> np.ndarray | None:
    """Each row of ``table``'s place in ``words`` (-1 if it has none), or None if they are different texts."""
    story = _Story("", None)
    story.append(Passage("", words, None, named=True))
    return story.match(Passage("", table, None, named=True))


def label_passages(passages: list[Passage]) -> pd.DataFrame:
    """Label every passage's words, and return each word of the stimulus once.

    The fullest hearing of a story numbers its words, and the others are aligned to it by their text. A
    passage that is another text under the same name becomes a story of its own.
    """
    heard: Counter[Hashable] = Counter()
    for passage in passages:
        heard[passage.listener if passage.named else None, passage.story] += len(passage.keys)
    listeners: Counter[Hashable] = Counter()
    for passage in passages:
        listeners[passage.listener] += len(passage.keys)

    def fullest_first(p: Passage) -> int:
        return -(heard[p.listener, p.story] if p.named else listeners[p.listener])

    versions: dict[str, list[_Story]] = {passage.story: [] for passage in passages}
    taken: dict[Hashable, set[str]] = {listener: set() for listener in listeners}
    for passage in sorted(passages, key=fullest_first):
        _place(passage, versions, taken[passage.listener])
        taken[passage.listener].update(passage.labels)
    stories = [story for found in versions.values() for story in found]
    _warn_of_surprises(versions, stories)
    return pd.concat([story.table() for story in stories]).rename_axis("word")


def _place(passage: Passage, versions: dict[str, list[_Story]], taken: set[str]) -> None:
    own = versions[passage.story]
    distinctive = len(set(passage.keys)) >= _DISTINCTIVE
    candidates = list(own)
    if own and not passage.named:  # run 1 may be another story for each subject
        candidates += [story for found in versions.values() if found is not own for story in found]
    for story in candidates:
        places = story.match(passage) if distinctive or story in own else None
        if places is None:
            continue
        repeat = any(story.labels[place] in taken for place in places[places >= 0])
        if not repeat or (distinctive and story in own):
            story.merge(passage, places)
            return
    continued = next((story for story in own if story.owner == passage.listener), None)
    if continued is None:
        continued = _Story(f"{passage.story}~{len(own) + 1}" if own else passage.story, passage.listener)
        own.append(continued)
    continued.append(passage)


def _warn_of_surprises(versions: dict[str, list[_Story]], stories: list[_Story]) -> None:
    if split := [found for found in versions.values() if len(found) > 1]:
        message = (
            f"The recordings of the story {split[0][0].name!r} hold different words, so each version is a "
            f"story of its own ({split[0][1].name!r}, ...). If that is a surprise, check their events."
        )
        warnings.warn(message, AnalysisWarning, stacklevel=2)
    seen: dict[tuple[str, ...], str] = {}
    for story in stories:
        twin = seen.setdefault(tuple(story.keys), story.name)
        if twin != story.name and len(set(story.keys)) >= _DISTINCTIVE:
            message = (
                f"The stories {twin!r} and {story.name!r} have the same words, so one would train the "
                "other's model. Give both one name, in a 'story' column."
            )
            warnings.warn(message, AnalysisWarning, stacklevel=2)
            return
