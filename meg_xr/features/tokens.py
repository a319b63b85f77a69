"""Turn passages into token ids, remember each word's tokens, and batch without padding."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from meg_xr.errors import InputError
from meg_xr.features.orthography import PrintedText

_END_OF_TEXT = "<|endoftext|>"
_CHAT_MARKER = re.compile(r"im_start|im_end|eot_id|turn|<\|(end|user|system|assistant)\|>", re.IGNORECASE)

# Tokenizers treat a text's first word specially, each in its own way. After this one, a word is not first.
_LEAD = "a "


class Tokens(NamedTuple):
    """A token can hold parts of two words, as " didn" does of "did" and "n't", so spans may overlap."""

    ids: np.ndarray
    spans: np.ndarray  # (word, 2): each word's first token, and the token after its last
    opening: int  # special tokens before the text
    extents: np.ndarray  # (token, 2): characters
    places: np.ndarray  # (word, 2): characters

    def shares(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each word and token that overlap, with that word's share of the token's characters in words."""
        word = np.repeat(np.arange(len(self.spans)), np.diff(self.spans).ravel())
        token = np.concatenate([np.arange(*span) for span in self.spans])
        (first, after), (start, stop) = self.extents[token].T, self.places[word].T
        common = (np.minimum(after, stop) - np.maximum(first, start)).clip(1)
        return word, token, common / np.bincount(token, common)[token]


def _start_token(tokenizer: Any, *, causal: bool) -> int | None:
    """The token to put before a text, where the tokenizer puts none: the one that parts documents in training.

    GPT-2's first position holds nearly the same vector for any word, and its first token has no probability.
    """
    special = tokenizer(_LEAD).encodings[0].special_tokens_mask
    if special[0] or (any(special) and not causal):
        return None
    added = tokenizer.get_added_vocab()
    for token in (tokenizer.bos_token, _END_OF_TEXT if _END_OF_TEXT in added else None, tokenizer.eos_token):
        # A chat model's "start" opens a turn, after which it expects the name of a speaker.
        if token is not None and not _CHAT_MARKER.search(token):
            return int(tokenizer.convert_tokens_to_ids(token))
    return None


def tokenize(
    tokenizer: Any, printed: PrintedText, passages: Sequence[np.ndarray], *, causal: bool, running: bool
) -> Iterator[Tokens]:
    """The tokens of each passage's rows, after a start token if there is one. Every word gets at least one.

    If ``running``, a passage's first word has the tokens that it has within a longer text.
    """
    start, unknown = _start_token(tokenizer, causal=causal), tokenizer.unk_token_id
    filler = next(
        (number for number in (unknown, start, *tokenizer.all_special_ids) if number is not None), 0
    )
    n_unknown = n_tokens = 0
    for at in range(0, len(passages), 1024):
        chunk = [printed.passage(rows) for rows in passages[at : at + 1024]]
        leads = [_LEAD * (running and printed.spaced[rows[0]]) for rows in passages[at : at + 1024]]
        encoded = tokenizer([lead + one.text for lead, one in zip(leads, chunk, strict=True)], verbose=False)
        for lead, (text, starts, stops), encoding in zip(leads, chunk, encoded.encodings, strict=True):
            # The space before a word can be a token of its own, and is then part of that word.
            spaces = [(text[place - 1] if place else lead[-1:]) == " " for place in starts.tolist()]
            places = np.column_stack([starts - spaces, stops]) + len(lead)
            tokens = _located(encoding, places, start, filler)
            inner = tokens.ids[tokens.opening : tokens.spans[-1, 1]].tolist()
            n_unknown, n_tokens = n_unknown + inner.count(unknown), n_tokens + len(inner)
            yield tokens
    # Words that are all the unknown token have the same vector and the same surprisal.
    if n_unknown > n_tokens / 2:
        raise InputError(
            f"The tokenizer in {tokenizer.name_or_path} reads {n_unknown / n_tokens:.0%} of the text as its "
            "unknown token. Choose a model for the words' language."
        )


def _located(encoding: Any, places: np.ndarray, start: int | None, filler: int) -> Tokens:
    """Find the tokens of the words at these ``places``, and drop any before the first word."""
    ids, special = encoding.ids, encoding.special_tokens_mask
    # Trimmed of its space, a token can be left with no characters.
    inner = [
        (first, max(after, first + 1), number)
        for (first, after), number, is_special in zip(encoding.offsets, ids, special, strict=True)
        if not is_special and max(after, first + 1) > places[0, 0]
    ]
    n_before = special.index(0) if 0 in special else 1
    before = [start] * (start is not None) + ids[:n_before]
    behind = [
        number for number, is_special in zip(ids[n_before:], special[n_before:], strict=True) if is_special
    ]
    table = np.array(inner, dtype=np.int64).reshape(-1, 3)
    spans = _spans(table, places)
    # A tokenizer may erase a word entirely, such as a lone zero-width space.
    if (erased := spans[:, 0] >= spans[:, 1]).any():
        fillers = np.column_stack([places[erased], np.full(erased.sum(), filler)])
        table = np.insert(table, spans[erased, 0], fillers, axis=0)
        spans = _spans(table, places)
    whole = np.zeros((len(before) + len(table) + len(behind), 2), dtype=np.int64)
    whole[len(before) :][: len(table)] = table[:, :2]
    return Tokens(
        np.array([*before, *table[:, 2].tolist(), *behind]), spans + len(before), len(before), whole, places
    )


def _spans(tokens: np.ndarray, places: np.ndarray) -> np.ndarray:
    firsts = tokens[:, 1].searchsorted(places[:, 0], "right")
    return np.column_stack([firsts, tokens[:, 0].searchsorted(places[:, 1])])


def batches(lengths: Iterable[int], tokens: int) -> Iterator[np.ndarray]:
    """Numbers of sequences of one length, with about ``tokens`` tokens in all at most."""
    groups = defaultdict(list)
    for number, length in enumerate(lengths):
        groups[length].append(number)
    for length, numbers in groups.items():
        yield from np.array_split(numbers, min(len(numbers), -(-len(numbers) * length // tokens)))
