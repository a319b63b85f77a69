"""Find a list of words, in order, within a text that has more of them."""

import unicodedata
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher

import numpy as np
import regex

from meg_xr.features.prose import ABBREVIATION

# Below this share of words found, the text is taken to be another one.
MIN_ALIGNED = 0.9

# Sources disagree on where words end ("It s", "far-fetched"), so runs of letters are compared instead.
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}"
_RUN = rf"[[\p{{L}}\p{{M}}\p{{N}}]--[{_UNSPACED}]]+"
_ATOM = regex.compile(rf"(?V1)[{_UNSPACED}]|{_RUN}")
WORD = regex.compile(rf"(?V1){ABBREVIATION}|\d+(?:[.,]\d+)+|[{_UNSPACED}]|{_RUN}(?:['’]{_RUN})*")

# Matching is quadratic, so a longer stretch with no three words in common is left unmatched.
_MAX_PAIRS = 4_000_000


def match_words(words: Sequence[str], text: str) -> np.ndarray:
    """(word, 2): where each word starts and stops in ``text``, or -1 where it is not found."""
    owned = [(number, _key(atom)) for number, word in enumerate(words) for atom in _ATOM.findall(word)]
    atoms = list(_ATOM.finditer(text))
    spans = np.full((len(words), 2), -1)
    for mine, theirs in _pairs([key for _, key in owned], [_key(atom[0]) for atom in atoms]):
        span, atom = spans[owned[mine][0]], atoms[theirs]
        if span[0] < 0:
            span[:] = atom.span()
        elif not _ATOM.search(text, int(span[1]), atom.start()):
            span[1] = atom.end()
    _match_respelt(words, text, spans)
    return spans


def _key(word: str) -> str:
    return "".join(_ATOM.findall(unicodedata.normalize("NFKC", word))).casefold()


def _pairs(ours: list[str], theirs: list[str]) -> Iterator[tuple[int, int]]:
    """Equal items in order. Triples are rare, so they anchor the match in nearly linear time."""
    triples = [list(zip(keys, keys[1:], keys[2:], strict=False)) for keys in (ours, theirs)]
    anchors = SequenceMatcher(None, *triples).get_matching_blocks()[:-1]
    i = j = 0
    for a, b, size in [*anchors, (len(ours), len(theirs), 0)]:
        if (a - i) * (b - j) <= _MAX_PAIRS:
            for block in SequenceMatcher(None, ours[i:a], theirs[j:b], autojunk=False).get_matching_blocks():
                yield from ((i + block.a + step, j + block.b + step) for step in range(block.size))
        yield from ((a + step, b + step) for step in range(size))
        i, j = a + size, b + size


def _match_respelt(words: Sequence[str], text: str, spans: np.ndarray) -> None:
    """Give an unmatched word a similar spelling ("dont", "colour") that lies just after its predecessor."""
    limits = np.minimum.accumulate(np.where(spans[:, 0] < 0, len(text), spans[:, 0])[::-1])[::-1]
    place = 0
    for number, word in enumerate(words):
        if spans[number, 0] < 0:
            for _, candidate in zip(range(10), WORD.finditer(text, place, int(limits[number])), strict=False):
                if SequenceMatcher(None, _key(word)[:100], _key(candidate[0])[:100]).ratio() >= 0.75:
                    spans[number] = candidate.span()
                    break
        place = max(place, int(spans[number, 1]))
