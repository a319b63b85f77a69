"""Turn passages into token ids, remember each token's word, and batch without padding."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from meg_xr.features.prose import Passage


class Tokens(NamedTuple):
    ids: np.ndarray
    owners: np.ndarray  # each token's word within the passage; -1 for punctuation and special tokens


def tokenize(tokenizer: Any, passages: Iterable[Passage]) -> Iterator[Tokens]:
    """Each passage's tokens, after a start token. Every word gets at least one."""
    passages = iter(passages)
    start = tokenizer.eos_token_id if tokenizer.bos_token_id is None else tokenizer.bos_token_id
    unknown = start if tokenizer.unk_token_id is None else tokenizer.unk_token_id
    while chunk := list(islice(passages, 1024)):
        encoded = tokenizer([passage.text for passage in chunk], verbose=False)
        for passage, encoding in zip(chunk, encoded.encodings, strict=True):
            ids, owners = _with_owners(passage, encoding, unknown)
            # GPT-2 adds no start token, and its first position holds nearly the same vector for any word.
            if start is not None and not any(encoding.special_tokens_mask[:1]):
                ids, owners = np.r_[start, ids], np.r_[-1, owners]
            yield Tokens(ids, owners)


def _with_owners(passage: Passage, encoding: Any, unknown: int) -> tuple[np.ndarray, np.ndarray]:
    characters = np.full(len(passage.text) + 1, -1)
    for word, (start, stop) in enumerate(zip(passage.starts.tolist(), passage.stops.tolist(), strict=True)):
        # The space before a word can be a token of its own, and is then part of that word.
        characters[start - (passage.text[start - 1 : start] == " ") : stop] = word
    ids = np.array(encoding.ids, dtype=np.int64)
    first, after = np.array(encoding.offsets, dtype=np.int64).reshape(-1, 2).T
    special = np.array(encoding.special_tokens_mask, dtype=bool)
    owners = np.where(special, -1, np.maximum(characters[first], characters[np.maximum(first, after - 1)]))
    # A tokenizer may erase a word entirely, such as a lone zero-width space.
    erased = np.flatnonzero(np.bincount(owners + 1, minlength=len(passage.starts) + 1)[1:] == 0)
    if erased.size:
        places = special[:1].sum() + np.searchsorted(first[~special], passage.starts[erased])
        ids, owners = np.insert(ids, places, unknown), np.insert(owners, places, erased)
    return ids, owners


def batches(lengths: Iterable[int], tokens: int) -> Iterator[np.ndarray]:
    """Numbers of sequences of one length, with about ``tokens`` tokens in all at most."""
    groups = defaultdict(list)
    for number, length in enumerate(lengths):
        groups[length].append(number)
    for length, numbers in groups.items():
        yield from np.array_split(numbers, min(len(numbers), -(-len(numbers) * length // tokens)))
