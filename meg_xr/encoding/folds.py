"""Which words are held out together, and which may be trained on."""

import numbers
import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from meg_xr.errors import InputError
from meg_xr.io.item_lists import ITEM_LIST, whole_stories
from meg_xr.io.stimulus import REPEAT_OF, heard_ranks
from meg_xr.schema import text

MAX_FOLDS = 5000
_FALLBACK_FOLDS = 4
_GROUPS = 6  # so that five are left for the inner search


@dataclass
class Folds:
    """``of_word`` numbers each word's fold; ``withheld[f]`` lists other words kept out of f's training."""

    labels: np.ndarray
    of_word: np.ndarray
    withheld: list[np.ndarray]
    description: str


@dataclass
class Splits:
    """One subject's outer and inner splits, as masks on their rows."""

    folds: np.ndarray  # the folds that this subject has
    groups: np.ndarray  # each row's group
    outer: list[tuple[np.ndarray, np.ndarray, int]]  # train, test, the group that chooses its alpha
    inner: list[tuple[np.ndarray, list[tuple[np.ndarray, int]]]]  # train, [(validation, group served)]


def _stories(words: xr.Dataset) -> pd.Series:
    """Each word's story. The items of a list count as one, or each would be a fold."""
    names = [name for name in ("story", ITEM_LIST) if name in words.coords]
    return whole_stories(pd.DataFrame({name: words[name].values.tolist() for name in names}))


def story_numbers(words: xr.Dataset) -> np.ndarray:
    if "story" not in words.coords:
        return np.zeros(words.sizes["word"], int)
    return pd.factorize(text(_stories(words)))[0]


def heard_order(labels: pd.Index) -> np.ndarray:
    """Positions that put labels such as ``lw1/0417`` back in order. Other labels are taken to be in it."""
    stories = pd.Series(text(labels)).str.extract(r"(?s)^(.*)/\d{1,9}$")[0]
    if stories.isna().any():
        return np.arange(len(labels))
    return np.lexsort((heard_ranks(labels), pd.factorize(stories)[0]))


def make_folds(folds: Any, words: xr.Dataset, order: np.ndarray, epoch_seconds: float) -> Folds:
    """``words`` has the epochs' coordinates on ``word`` in heard order; ``order`` took them there."""
    n_words = words.sizes["word"]
    if REPEAT_OF in words.coords and (folds == "story" or isinstance(folds, numbers.Integral)):
        # A text that was heard twice must not train its own model, so each repeat joins its first hearing.
        firsts = words.indexes["word"].get_indexer(pd.Index(text(words[REPEAT_OF].values)))
        own = np.flatnonzero(firsts < 0)
        made = make_folds(folds, words.drop_vars(REPEAT_OF).isel(word=own), np.arange(len(own)), 0)
        of_word = made.of_word[
            np.searchsorted(own, np.where(firsts < 0, np.arange(n_words), firsts)).clip(max=len(own) - 1)
        ]
        return Folds(made.labels, of_word, _overlapping(of_word, words, epoch_seconds), made.description)
    if isinstance(folds, str):
        if folds not in words.coords:
            raise InputError(
                f"folds={folds!r} is not a coordinate on the epochs' words ({', '.join(map(str, words.coords))}). "
                "Name one of those, or give a number of contiguous folds."
            )
        values = _stories(words).tolist() if folds == "story" else words[folds].values.tolist()
        of_word, labels = pd.factorize(pd.Series(values))
        if (of_word < 0).any():
            raise InputError(
                f"The word {words.word.values[of_word.argmin()]} has no {folds!r}, so it has no fold."
            )
        if folds == "story" and len(labels) < 3:
            return make_folds(_FALLBACK_FOLDS, words, order, epoch_seconds)
        names = labels.to_numpy() if labels.dtype.kind in "iuf" else text(labels)
        description = f"leave one {folds} out"
    elif isinstance(folds, numbers.Integral) and not isinstance(folds, bool):
        if not 2 <= int(folds) <= n_words:
            raise InputError(f"folds={folds} must be between 2 and the number of words, {n_words}.")
        names = np.arange(int(folds))
        of_word = np.repeat(names, [len(part) for part in np.array_split(order, len(names))])
        of_word = _with_whole_items(of_word, words)
        description = f"{folds} contiguous folds"
    elif hasattr(folds, "split"):
        return _from_splitter(folds, words, order)
    else:
        raise InputError(
            f"folds must be a coordinate's name, a number or a scikit-learn splitter, not {folds!r}."
        )
    _check_count(len(names))
    return Folds(names, of_word, _overlapping(of_word, words, epoch_seconds), description)


def _with_whole_items(of_word: np.ndarray, words: xr.Dataset) -> np.ndarray:
    """Move each item of a list into the fold of its first word, unless that would empty a fold."""
    if not {"story", ITEM_LIST} <= set(words.coords):
        return of_word
    items = text(words.story.values)
    moved = pd.Series(of_word).groupby(items).transform("first").to_numpy()
    moved = np.where(items == text(_stories(words)), of_word, moved)
    return moved if len(set(moved)) == len(set(of_word)) else of_word


def _check_count(n_folds: int) -> None:
    if not 2 <= n_folds <= MAX_FOLDS:
        raise InputError(
            f"There must be between 2 and {MAX_FOLDS:,} folds, and there are {n_folds:,} or more."
        )


def _from_splitter(splitter: Any, words: xr.Dataset, order: np.ndarray) -> Folds:
    n_words, position = len(order), np.argsort(order)
    of_word, times_tested, withheld = np.zeros(n_words, int), np.zeros(n_words, int), []
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", message="The groups parameter is ignored")
        try:
            splits = splitter.split(np.zeros((n_words, 1)), groups=story_numbers(words)[position])
            for fold, (train, test) in enumerate(splits):
                _check_count(max(2, fold + 1))
                of_word[position[test]] = fold
                times_tested[position[test]] += 1
                withheld.append(position[np.setdiff1d(np.arange(n_words), np.r_[train, test])])
        except (ValueError, TypeError, IndexError) as error:
            raise InputError(
                f"The splitter {splitter!r} cannot split these {n_words} words: {error}"
            ) from error
    if len(wrong := np.flatnonzero(times_tested != 1)):
        raise InputError(
            f"The test sets of {splitter!r} must partition the words, but {words.word.values[wrong[0]]} is in "
            f"{times_tested[wrong[0]]} of them."
        )
    _check_count(len(withheld))
    return Folds(
        np.arange(len(withheld)), of_word, withheld, f"{len(withheld)} folds by {type(splitter).__name__}"
    )


def _overlapping(of_word: np.ndarray, words: xr.Dataset, epoch_seconds: float) -> list[np.ndarray]:
    """For each fold, the words of other folds whose epochs share samples with one of its own."""
    found: list[list[int]] = [[] for _ in range(of_word.max() + 1)]
    if "onset" in words.coords and epoch_seconds > 0:
        onsets, stories = words.onset.values.astype(float), story_numbers(words)
        # Follow each word forwards only while its neighbours stay close, since onsets restart in a new run.
        first = np.arange(len(of_word))
        for distance in range(1, 1000):
            first = first[first + distance < len(of_word)]
            second = first + distance
            close = (np.abs(onsets[second] - onsets[first]) <= epoch_seconds) & (
                stories[first] == stories[second]
            )
            first, second = first[close], second[close]
            if not len(first):
                break
            across = of_word[first] != of_word[second]
            for one, other in zip(first[across], second[across], strict=True):
                found[of_word[one]].append(other)
                found[of_word[other]].append(one)
    return [np.unique(np.array(others, int)) for others in found]


def make_splits(folds: Folds, words: np.ndarray, subject: str) -> Splits:
    """The splits for a subject whose rows hold these ``words`` (positions, ascending, perhaps repeated).

    Folds form at most six groups. A fold's alpha comes from leaving out each of the other groups in
    turn, so each inner training set, which lacks two groups, serves both.
    """
    present, fold = np.unique(folds.of_word[words], return_inverse=True)
    if len(present) < 2:
        raise InputError(
            f"Subject {subject} has words in only one fold ({folds.labels[present[0]]}), so nothing can be held "
            "out. Fit that subject alone on their own words, or choose other folds."
        )
    trains = [
        (fold != number) & ~np.isin(words, folds.withheld[label]) for number, label in enumerate(present)
    ]
    group_of_fold = np.arange(len(present)) * min(_GROUPS, len(present)) // len(present)
    groups = group_of_fold[fold]
    outer = [(train, fold == number, int(group_of_fold[number])) for number, train in enumerate(trains)]
    apart = [np.all([train for train, _, of in outer if of == group], axis=0) for group in np.unique(groups)]
    inner: list[tuple[np.ndarray, list[tuple[np.ndarray, int]]]] = []
    if len(apart) == 2:  # one fold is left to train on, so its halves validate each other
        for group, train in enumerate(apart):
            early = train & (words <= np.median(words[train])) if train.any() else train
            inner += [(early, [(train & ~early, group)]), (train & ~early, [(early, group)])]
    else:
        for one, other in zip(*np.triu_indices(len(apart), 1), strict=True):
            validations = [
                ((groups == one) & apart[other], int(other)),
                ((groups == other) & apart[one], int(one)),
            ]
            inner.append((apart[one] & apart[other], validations))
    inner = [(train, [pair for pair in pairs if pair[0].any()]) for train, pairs in inner if train.any()]
    if min(np.count_nonzero(train) for train in trains) < 2:
        raise InputError(
            f"Subject {subject} has fewer than two words to train on in some fold ({folds.description}), once "
            "epochs that overlap the held-out ones are left out. Use contiguous folds, or more words."
        )
    return Splits(present, groups, outer, inner)
