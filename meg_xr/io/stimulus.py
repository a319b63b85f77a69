"""Give the same heard word the same label in every recording, even where their events differ."""

import warnings
from collections import Counter
from collections.abc import Hashable
from itertools import pairwise

import numpy as np
import pandas as pd

from meg_xr.errors import AnalysisWarning
from meg_xr.io.item_lists import ITEM_LIST, label_lists
from meg_xr.io.word_sequences import DISTINCTIVE, SAME_STORY, Passage, common_runs, spelling
from meg_xr.schema import text

REPEAT_OF = "repeat_of"  # the column with the label that a word has in an earlier story of the same text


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
        for ours, theirs, size in common_runs(self.keys, passage.keys):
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


def heard_ranks(labels: pd.Index) -> np.ndarray:
    """Keys that put each story's words in heard order: the numbers in their labels, or else their rows.

    A word that the fullest hearing lacked has a late number, and only its row says where it belongs. So where
    such words alone are out of order, each stays after the word before it.
    """
    parts = pd.Series(text(labels)).str.extract(r"(?s)^(.*)/(\d{1,9})$")
    if parts.isna().any(axis=None):
        return np.arange(len(labels), dtype=float)
    return (
        parts[1].astype(np.int64).groupby(parts[0]).transform(lambda own: _ranks(own.to_numpy())).to_numpy()
    )


def _ranks(numbers: np.ndarray) -> np.ndarray:
    early = numbers > np.minimum.accumulate(numbers[::-1])[::-1]
    late = numbers >= numbers[early].min(initial=np.iinfo(np.int64).max)
    if not 0 < late.mean() <= 1 - SAME_STORY:
        return numbers.astype(float)
    return np.maximum.accumulate(np.where(late, -1, numbers)) + late * np.cumsum(late) / (len(late) + 1)


def align_to(words: pd.DataFrame, table: pd.DataFrame) -> np.ndarray | None:
    """Each row of ``table``'s place in ``words`` (-1 if it has none), or None if they are different texts."""
    story = _Story("", None)
    story.append(Passage("", words, None, named=True))
    return story.match(Passage("", table, None, named=True))


def label_passages(passages: list[Passage]) -> pd.DataFrame:
    """Label every passage's words, and return each word of the stimulus once.

    The fullest hearing of a story numbers its words, and the others are aligned to it by their text. A
    passage that is another text under the same name becomes a story of its own, and so does each item of a
    list whose order differs between listeners.
    """
    names: dict[str, str] = {}
    tasks: dict[str | None, list[Passage]] = {}
    for passage in passages:
        passage.story = names.setdefault(spelling(passage.story), passage.story.strip())
        tasks.setdefault(None if passage.own_name else passage.task, []).append(passage)
    lists = [table for own in tasks.values() for table in label_lists(own)]
    tables = [*_label_stories([passage for passage in passages if not passage.labels]), *lists]
    words = pd.concat(tables).rename_axis("word")
    return words.fillna({name: "" for name in (ITEM_LIST, REPEAT_OF) if name in words})


def _label_stories(passages: list[Passage]) -> list[pd.DataFrame]:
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
    _warn_of_versions(versions)
    return _with_repeats(stories, {passage.story for passage in passages if passage.named})


def _place(passage: Passage, versions: dict[str, list[_Story]], taken: set[str]) -> None:
    own = versions[passage.story]
    distinctive = len(set(passage.keys)) >= DISTINCTIVE
    candidates = list(own)
    if (own or passage.own_name) and not passage.named:  # run 1 may be another story for each subject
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


def _warn_of_versions(versions: dict[str, list[_Story]]) -> None:
    if split := [found for found in versions.values() if len(found) > 1]:
        message = (
            f"The recordings of the story {split[0][0].name!r} hold different words, so each version is a "
            f"story of its own ({split[0][1].name!r}, ...). If that is a surprise, check their events."
        )
        warnings.warn(message, AnalysisWarning, stacklevel=2)


def _with_repeats(stories: list[_Story], named: set[str]) -> list[pd.DataFrame]:
    """The stories' tables. Where files of different names hold one text, ``REPEAT_OF`` links its words."""
    tables, firsts, notes = [], dict[tuple[str, ...], _Story](), []
    for story in stories:
        tables.append(table := story.table())
        if len(set(story.keys)) < DISTINCTIVE:
            continue
        # Either end will do to find a twin, since a word may be lost near the other.
        ends = tuple(story.keys[:10]), tuple(story.keys[-10:])
        for first in (firsts[end] for end in ends if end in firsts):
            if (places := first.match(Passage("", table, None, named=True))) is None:
                continue
            if story.name in named:
                advice = "one would train the other's model. Give both one name."
            else:
                advice = "they are held out together."
                originals = pd.Series(np.array(first.labels, object)[places]).where(places >= 0)
                table[REPEAT_OF] = originals.ffill().bfill().to_numpy()
            notes.append(f"The stories {first.name!r} and {story.name!r} have the same words, so {advice}")
            break
        else:
            firsts |= {end: firsts.get(end, story) for end in ends}
    if notes:
        warnings.warn(notes[0], AnalysisWarning, stacklevel=2)
    return tables
