"""Lists of items, single words or sentences, that each listener hears in an order of their own.

Every item becomes a story, such as ``lexical#12``. It has one label for all listeners, and no feature takes
context from beyond it, which would be the context of one listener alone.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pandas as pd

from meg_xr.io.word_sequences import DISTINCTIVE, SAME_STORY, Passage, common_runs

ITEM_LIST = "item_list"  # the column that names an item's list; "" for the words of a story

_SOME = 0.3  # the share of their items that two samples from one list have in common, at least
_COMPARED = 6  # hearings that decide where items end
_PAUSES = 0.15 * 1.5 ** np.arange(10)  # s
_STOPS = (".", "!", "?", "…", "。", "！", "？")

Words = tuple[str, ...]


def whole_stories(words: pd.DataFrame) -> pd.Series:
    """Each word's story, or the list that it is an item of."""
    stories = words["story"].astype(object)
    if ITEM_LIST not in words:
        return stories
    lists = words[ITEM_LIST].astype(object)
    return stories.where(lists.isna() | (lists == ""), lists)


@dataclass(eq=False)
class _Hearing:
    """All that one listener heard of a task, over its runs."""

    passages: list[Passage]

    def __post_init__(self) -> None:
        self.keys: Words = sum((passage.keys for passage in self.passages), ())
        self.counts = Counter(self.keys)
        self.starts = np.cumsum([0, *(len(passage.keys) for passage in self.passages)])[:-1]


def label_lists(passages: list[Passage]) -> list[pd.DataFrame]:
    """Label the passages of one task that hold items in differing orders. Returns each list's words."""
    by_listener: dict[object, list[Passage]] = {}
    for passage in passages:
        by_listener.setdefault(passage.listener, []).append(passage)
    waiting = sorted(map(_Hearing, by_listener.values()), key=lambda hearing: -len(hearing.keys))
    tables: list[pd.DataFrame] = []
    while len(waiting) > 1:
        first, *others = waiting
        alike = [other for other in others if other.keys == first.keys or _same_items(first, other)]
        reordered = [other for other in alike if _is_reordered(first, other)]
        if reordered:  # where a list is dealt over sessions, the second half has nothing of the first
            alike = [other for other in others if any(_same_items(one, other) for one in [first, *alike])]
            name = first.passages[0].task + (f"~{len(tables) + 1}" if tables else "")
            tables.append(_label(name, [first, *alike], _find_ends(first, reordered[:_COMPARED])))
        waiting = [other for other in others if other not in alike]
    return tables


def _grams(keys: Words, n: int) -> list[Words]:
    return list(zip(*(keys[i:] for i in range(n)), strict=False))


def _share(a: Counter, b: Counter) -> float:
    return (a & b).total() / max(1, min(a.total(), b.total()))


def _same_items(a: _Hearing, b: _Hearing) -> bool:
    """Two texts share their common words, but not their rare ones, nor their phrases."""
    types = _share(Counter(a.counts.keys()), Counter(b.counts.keys()))
    if min(types, _share(a.counts, b.counts)) >= SAME_STORY:
        return True
    if types < _SOME or min(len(a.counts), len(b.counts)) < DISTINCTIVE:
        return False
    if all(len(one.counts) >= 0.95 * len(one.keys) for one in (a, b)):  # running text repeats its words
        return True
    return _share(Counter(_grams(a.keys, 3)), Counter(_grams(b.keys, 3))) >= _SOME


def _is_reordered(first: _Hearing, other: _Hearing) -> bool:
    """Whether what both have comes in another order within a run. The order of the runs is no matter."""
    if other.keys == first.keys or 3 * len(other.keys) < len(first.keys):
        return False
    # Words that each has once say it best: a missing "the" can be matched anywhere.
    anchors = {key for key, count in other.counts.items() if count == first.counts[key] == 1}
    rare = len(anchors) >= min(10, len(other.keys) / 2)
    ours = [key for key in first.keys if key in anchors or not rare]
    shared = in_order = 0
    for passage in other.passages:
        theirs = [key for key in passage.keys if key in anchors or not rare]
        shared += (count := (Counter(ours) & Counter(theirs)).total())
        same = any(passage.keys == own.keys for own in first.passages)
        in_order += count if same else sum(size for _, _, size in common_runs(ours, theirs))
    return shared - in_order >= max(2, (0.1 if rare else 0.05) * shared)


# Where an item ends: by a "column" that changes, a "stop", a "pause", or a "phrase" that others do not have.
_Rule = tuple[str, object]


def _find_ends(first: _Hearing, others: list[_Hearing]) -> _Rule:
    """The first rule that keeps about as many words together as any, in items that the hearings share."""
    if len(first.counts) < DISTINCTIVE:
        return "word", None
    rules: list[_Rule] = [("column", name) for name in first.passages[0].table]
    rules += [("stop", None), *(("pause", pause) for pause in _PAUSES[::-1])]
    for n in (3, 2):
        counts = Counter(gram for other in others for gram in set(_grams(other.keys, n)))
        rules.append(("phrase", (n, {g for g in _grams(first.keys, n) if counts[g] >= 2 / 3 * len(others)})))

    def together(rule: _Rule) -> float:
        ours, *rest = (Counter(one.keys[rows] for rows in _items(one, rule)) for one in (first, *others))
        return sum((len(item) - 1) * count for theirs in rest for item, count in (ours & theirs).items())

    scores = np.array([together(rule) for rule in rules])
    if scores.max() < 0.2 * sum((first.counts & other.counts).total() for other in others):
        return "word", None  # a few neighbours are the same by chance
    return rules[int(np.argmax(scores >= 0.6 * scores.max()))]


def _items(hearing: _Hearing, rule: _Rule) -> Iterator[slice]:
    for start, passage in zip(hearing.starts.tolist(), hearing.passages, strict=True):
        ends = np.flatnonzero(_ends(passage, *rule)) + 1
        yield from (slice(start + a, start + b) for a, b in pairwise([0, *ends.tolist(), len(passage.keys)]))


def _ends(passage: Passage, kind: str, value: object) -> np.ndarray:
    """Whether an item ends after each word but the last."""
    table, count = passage.table, len(passage.keys) - 1
    if kind == "column" and value in table:
        return np.diff(pd.factorize(table[value])[0]) != 0
    if kind == "stop":
        return np.array([key.rstrip("\"'”’»)").endswith(_STOPS) for key in passage.keys[:-1]], dtype=bool)
    if kind == "pause":
        durations = pd.to_numeric(table.get("duration", pd.Series(0.0, table.index)), errors="coerce")
        return np.abs(np.diff(passage.onsets) - durations.fillna(0).to_numpy(float)[:-1]) > value
    ends = np.ones(count, dtype=bool)
    if kind == "phrase":
        assert isinstance(value, tuple)
        n, shared = value
        for i, gram in enumerate(_grams(passage.keys, n)):
            ends[i : i + n - 1] &= gram not in shared
    return ends


@dataclass(eq=False)
class _Item:
    keys: Words
    onsets: np.ndarray
    place: tuple[int, int]  # the hearing that its rows come from, and the first of them


def _label(name: str, hearings: list[_Hearing], rule: _Rule) -> pd.DataFrame:
    tables = [pd.concat([p.table for p in hearing.passages], ignore_index=True) for hearing in hearings]
    marks, onsets = _marks(tables), [table["onset"].to_numpy(float) for table in tables]
    trials = [(h, rows) for h, hearing in enumerate(hearings) for rows in _items(hearing, rule)]
    heard = Counter(keys for _, keys in {(h, hearings[h].keys[rows]) for h, rows in trials})
    items: list[_Item] = []
    same: dict[object, list[_Item]] = {}
    holding: dict[str, list[_Item]] = {}
    taken: list[set[tuple[_Item, int]]] = [set() for _ in hearings]
    found: list[dict[int, tuple[_Item, int]]] = [{} for _ in hearings]
    # The longest go first, so that an item is whole before a hearing that lost some of its words is met.
    for h, rows in sorted(trials, key=lambda trial: trial[1].start - trial[1].stop):
        keys, times = hearings[h].keys[rows], onsets[h][rows]
        twins = same.setdefault((keys, *marks[h][rows]), [])
        whole = ([(item, i) for i in range(len(keys))] for item in twins)
        # Two items that ran together for one listener must not take in those that the others heard apart.
        parts = (
            _within(one, keys, times) for one in holding.get(keys[0], ()) if heard[one.keys] >= heard[keys]
        )
        words = next((own for own in whole if taken[h].isdisjoint(own)), None)
        words = words or next((own for own in parts if own and taken[h].isdisjoint(own)), None)
        if not words:
            items.append(item := _Item(keys, times, (h, rows.start)))
            twins.append(item)
            for key in set(keys) if len(keys) > 1 else ():
                holding.setdefault(key, []).append(item)
            words = [(item, i) for i in range(len(keys))]
        taken[h].update(words)
        found[h].update(zip(range(rows.start, rows.stop), words, strict=True))
    items.sort(key=lambda item: item.place)
    stories = {item: f"{name}#{number}" for number, item in enumerate(items, 1)}
    for h, hearing in enumerate(hearings):
        labels = [f"{stories[item]}/{i:04d}" for _, (item, i) in sorted(found[h].items())]
        tables[h] = tables[h].set_axis(labels)
        for start, passage in zip(hearing.starts, hearing.passages, strict=True):
            passage.labels = labels[start : start + len(passage.keys)]
    own = [(stories[item], *item.place, i) for item in items for i in range(len(item.keys))]
    offsets = np.cumsum([0, *map(len, tables)])
    stacked = pd.concat(tables)
    words_table = stacked.iloc[[offsets[h] + start + i for _, h, start, i in own]]
    words_table = words_table.drop(columns=_personal(stacked, words_table))
    return words_table.assign(story=[story for story, *_ in own], **{ITEM_LIST: name})


def _within(item: _Item, keys: Words, onsets: np.ndarray) -> list[tuple[_Item, int]]:
    """The item's words that these are, if they are only some of them and keep their times."""
    starts = [i for i, key in enumerate(item.keys) if key == keys[0]] if len(keys) < len(item.keys) else []
    for start in starts:
        apart = np.abs((item.onsets - item.onsets[start]) - (onsets - onsets[0])[:, None])
        places = np.nan_to_num(apart, nan=np.inf).argmin(axis=1).tolist()
        on_time = (apart[np.arange(len(keys)), places] < 0.05).all() and len(set(places)) == len(keys)
        if on_time and tuple(item.keys[i] for i in places) == keys:
            return [(item, i) for i in places]
    return []


def _marks(tables: Sequence[pd.DataFrame]) -> list[list[Words]]:
    """Each row's values in the columns that describe the items, which tell apart those with one text."""

    def pairs(table: pd.DataFrame, name: str) -> Counter:
        return Counter(zip(table["text"].str.casefold(), map(str, table[name]), strict=True))

    def describes(name: str) -> bool:
        first = pairs(tables[0], name), pairs(tables[0], "text")
        return all(
            name in other
            and (first[0] & pairs(other, name)).total() == (first[1] & pairs(other, "text")).total()
            for other in tables[1:]
        )

    names = [name for name in tables[0] if name not in ("text", "onset") and describes(name)]
    return [list(zip(*(map(str, t[name]) for name in names), [""] * len(t), strict=True)) for t in tables]


def _personal(heard: pd.DataFrame, words: pd.DataFrame) -> list[str]:
    """The columns whose values differ between listeners, such as trial numbers and response times."""
    shared = words.loc[heard.index]

    def differs(name: str) -> bool:
        ours, theirs = shared[name], heard[name]
        if name == "duration" and ours.dtype.kind == "f":  # times are rounded to samples or frames
            return bool((np.abs(ours.to_numpy() - theirs.to_numpy()) > 0.05).mean() > 0.05)
        return list(map(str, ours)) != list(map(str, theirs))

    return [name for name in words if name not in ("text", "onset", "story") and differs(name)]
