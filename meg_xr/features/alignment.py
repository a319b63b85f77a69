"""Find a list of words, in order, within a text that has more of them."""

import unicodedata
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from itertools import islice

import numpy as np
import regex

from meg_xr.features.spelling import ABBREVIATION, UNSPACED

# Below this share of words found, the text is taken to be another one.
MIN_ALIGNED = 0.9

# Sources disagree on where words end ("It s", "far-fetched"), so runs of letters are compared instead.
_RUN = rf"[[\p{{L}}\p{{M}}\p{{N}}]--[{UNSPACED}]]+"
_CHARACTER = rf"[[{UNSPACED}]--\p{{P}}]\p{{M}}*"
_ATOM = regex.compile(rf"{_CHARACTER}|{_RUN}", regex.V1)
_WHOLE = regex.compile(rf"{_CHARACTER}|{_RUN}(?:['’]{_RUN})*", regex.V1)
WORD = regex.compile(rf"{ABBREVIATION}|\d+(?:[.,]\d+)+|{_WHOLE.pattern}", regex.V1)

# Matching is quadratic, so a longer stretch with no three words in common is left unmatched.
_MAX_PAIRS = 4_000_000


def match_words(words: Sequence[str], text: str) -> np.ndarray:
    """(word, 2): where each word starts and stops in ``text``, or -1 where it is not found."""
    # Whole words go first, or "Roy" would take a "Roy's" that comes before it.
    spans = _match(words, text, _WHOLE, 0, len(text))
    for rows, start, stop in _unmatched(spans, len(text)):
        spans[rows] = _match(words[rows], text, _ATOM, start, stop)
    for rows, start, stop in _unmatched(spans, len(text)):
        spans[rows] = list(_respelt(words[rows], text, start, stop))
    return spans


def _match(words: Sequence[str], text: str, piece: regex.Pattern, start: int, stop: int) -> np.ndarray:
    owned = [(number, _key(part)) for number, word in enumerate(words) for part in piece.findall(word)]
    parts = list(piece.finditer(text, start, stop))
    spans = np.full((len(words), 2), -1)
    for ours, theirs in _pairs([key for _, key in owned], [_key(part[0]) for part in parts]):
        span, part = spans[owned[ours][0]], parts[theirs]
        if span[0] < 0:
            span[:] = part.span()
        elif not _ATOM.search(text, int(span[1]), part.start()):
            span[1] = part.end()
    return spans


def _unmatched(spans: np.ndarray, size: int) -> list[tuple[slice, int, int]]:
    """Each run of words not yet found, with the stretch of text where they must lie."""
    runs = np.flatnonzero(np.diff(spans[:, 0] < 0, prepend=False, append=False)).reshape(-1, 2)
    starts, stops = np.r_[0, spans[:, 1]], np.r_[spans[:, 0], size]
    return [(slice(first, after), int(starts[first]), int(stops[after])) for first, after in runs]


def _key(word: str) -> str:
    return "".join(_ATOM.findall(unicodedata.normalize("NFKC", word))).casefold()


def _pairs(ours: list[str], theirs: list[str]) -> Iterator[tuple[int, int]]:
    """Equal items in order. Triples are rare, so they anchor the match in nearly linear time."""
    triples = [list(zip(keys, keys[1:], keys[2:], strict=False)) for keys in (ours, theirs)]
    anchors = SequenceMatcher(None, triples[0], triples[1]).get_matching_blocks()[:-1]
    i = j = 0
    for a, b, size in [*anchors, (len(ours), len(theirs), 0)]:
        if (a - i) * (b - j) <= _MAX_PAIRS:
            for block in SequenceMatcher(None, ours[i:a], theirs[j:b], autojunk=False).get_matching_blocks():
                yield from ((i + block.a + step, j + block.b + step) for step in range(block.size))
        yield from ((a + step, b + step) for step in range(size))
        i, j = a + size, b + size


def _respelt(words: Sequence[str], text: str, start: int, stop: int) -> Iterator[tuple[int, int]]:
    """For each word, a similar spelling ("colour") among the next few words of the text."""
    for word in words:
        span = (-1, -1)
        for candidate in islice(WORD.finditer(text, start, stop), 3):
            if SequenceMatcher(None, _key(word)[:100], _key(candidate[0])[:100]).ratio() >= 0.75:
                span, start = candidate.span(), candidate.end()
                break
        yield span
