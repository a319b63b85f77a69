"""Word surprisal from a causal language model."""

from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from meg_xr.errors import InputError
from meg_xr.features.arrays import as_features, check_choice, stand_in, story_rows
from meg_xr.features.hub import Model, describe_model, fetch_model, model_bytes, read_shape
from meg_xr.features.kinds import kind, outlining
from meg_xr.features.networks import LIBRARIES, Precision, load_network, load_tokenizer
from meg_xr.features.orthography import PrintedText, require_sentences
from meg_xr.features.tokens import Tokens, batches, tokenize

# A pass holds a score per token and vocabulary entry, so this bounds memory.
_PASS_TOKENS = 1024


class _Pass(NamedTuple):
    ids: np.ndarray
    bits: np.ndarray  # a view that takes the surprisal of this many of its last tokens


@kind(libraries=LIBRARIES, text_only=True)
def surprisal(
    words: pd.DataFrame,
    model: Model = "openai-community/gpt2",
    *,
    context: Literal["story", "sentence"] = "story",
    sentence: str | None = None,
    device: str = "cpu",
    precision: Precision = "float32",
    revision: str | None = None,
) -> xr.DataArray:
    """Each word's surprisal under a causal language model: -log2 of its probability, summed over its tokens.

    A text longer than the model's window (1,024 tokens at most) is read in windows that overlap by half.
    Words share a token that spans them by its characters.

    Parameters
    ----------
    words
        The word table.
    model
        A Hugging Face name, or a folder.
    context
        What the model has read before the word.
    sentence
        The column that numbers sentences, if its name is unusual.
    device
        ``"cpu"`` or ``"cuda"``.
    precision
        ``bfloat16`` is faster on some hardware, and less exact.
    revision
        Insist on this revision of the model, as `model_revision` gives it.
    """
    printed = PrintedText(words)
    folder = fetch_model(model, revision=revision)
    check_choice("context", context, ("story", "sentence"))
    if not read_shape(folder).causal:
        raise InputError(
            f"Surprisal needs a causal model such as 'openai-community/gpt2'; '{model}' is not one."
        )
    stories = list(story_rows(words["story"]).values())
    texts = stories if context == "story" else require_sentences(words, sentence, "context='sentence'")
    about = describe_model(model, revision, precision) | {"context": context}
    if outlining(revision=about["revision"], memory=model_bytes(folder)):
        return stand_in(words, 1, ["surprisal"])
    network = load_network(folder, device, precision, head=True)
    tokenized = list(tokenize(load_tokenizer(folder), printed, texts, causal=True, running=False))
    size = min(read_shape(folder).positions, _PASS_TOKENS)
    token_bits = [np.full(tokens.spans[-1, 1], np.nan) for tokens in tokenized]
    passes = [piece for pair in zip(tokenized, token_bits, strict=True) for piece in _passes(*pair, size)]
    for batch in batches((len(piece.ids) for piece in passes), _PASS_TOKENS):
        scores = _token_bits(network, np.stack([passes[number].ids for number in batch]))
        for number, row in zip(batch, scores, strict=True):
            passes[number].bits[:] = row[-len(passes[number].bits) :]
    bits = np.empty(len(words))
    for rows, tokens, scored in zip(texts, tokenized, token_bits, strict=True):
        word, token, share = tokens.shares()
        bits[rows] = np.bincount(word, share * scored[token])
    if not tokenized[0].opening:  # with no start token, nothing predicts a text's first word
        if np.isnan(bits).all():
            raise InputError(f"'{model}' has no start token, so it cannot score words that have no context.")
        bits[np.isnan(bits)] = np.nanmean(bits)
    return as_features(words, bits, ["surprisal"], kind="surprisal", **about, lower_cased=printed.lower_cased)


def _passes(tokens: Tokens, bits: np.ndarray, size: int) -> Iterator[_Pass]:
    """Pieces that overlap by half, each after the start token. Together they fill ``bits`` once."""
    opening = tokens.ids[: tokens.opening]
    start, done, room = len(opening), max(len(opening), 1), size - len(opening)
    while done < len(bits):
        stop = min(start + room, len(bits))
        yield _Pass(np.r_[opening, tokens.ids[start:stop]], bits[done:stop])
        start, done = start + max(room // 2, 1), stop


def _token_bits(network: Any, ids: np.ndarray) -> np.ndarray:
    """(sequence, token - 1): the surprisal of every token but the first."""
    import torch

    with torch.inference_mode():
        tokens = torch.from_numpy(ids).to(network.device)
        logits = network(input_ids=tokens[:, :-1]).logits.float()
        nats = torch.nn.functional.cross_entropy(
            logits.flatten(0, 1), tokens[:, 1:].flatten(), reduction="none"
        )
    return nats.view(len(ids), -1).cpu().numpy() / np.log(2)
