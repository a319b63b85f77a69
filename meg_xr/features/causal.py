"""Word surprisal from a causal language model."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from meg_xr.errors import InputError
from meg_xr.features.arrays import as_features, check_choice, story_rows
from meg_xr.features.hub import Model, fetch_model, read_shape
from meg_xr.features.loading import load_network, load_tokenizer
from meg_xr.features.prose import Prose, require_sentences
from meg_xr.features.tokens import Tokens, batches, tokenize

# A pass holds a score per token and vocabulary entry, so this bounds memory.
_PASS_TOKENS = 1024


def surprisal(
    words: pd.DataFrame,
    model: Model = "openai-community/gpt2",
    *,
    context: str = "story",
    sentence: str | None = None,
    device: str = "cpu",
    precision: str = "float32",
    revision: str | None = None,
) -> xr.DataArray:
    """-log2 of each word's probability given the "story" or the "sentence" so far, summed over its tokens.

    ``sentence`` names the column that numbers sentences. A text longer than the model's window (1,024 tokens
    at most) is read in windows that overlap by half.
    """
    prose = Prose(words)
    check_choice("context", context, ("story", "sentence"))
    if context == "story":
        texts = list(story_rows(words["story"]).values())
    else:
        texts = require_sentences(words, sentence, "context='sentence'")
    folder = fetch_model(model, revision=revision)
    shape = read_shape(folder)
    if not shape.causal:
        raise InputError(
            f"Surprisal needs a causal model such as 'openai-community/gpt2'; '{model}' is not one."
        )
    network = load_network(folder, device=device, precision=precision, head=True)
    tokenized = tokenize(load_tokenizer(folder, prefix_space=False), map(prose.passage, texts))
    size = min(shape.positions, _PASS_TOKENS)
    passes = [
        piece for rows, tokens in zip(texts, tokenized, strict=True) for piece in _passes(tokens, rows, size)
    ]
    bits = np.zeros(len(words))
    for batch in batches((len(piece.ids) for piece in passes), _PASS_TOKENS):
        ids, rows = np.stack([passes[number] for number in batch], axis=1)
        scored = rows[:, 1:] >= 0
        np.add.at(bits, rows[:, 1:][scored], _token_bits(network, ids)[scored])
    return as_features(words, bits, ["surprisal"], kind="surprisal", language_model=str(model))


def _passes(tokens: Tokens, rows: np.ndarray, size: int) -> Iterator[Tokens]:
    """Overlapping pieces whose owners are table rows, with each token owned in one piece only."""
    owners = np.where(tokens.owners >= 0, rows[tokens.owners], -1)
    start = done = 0
    while done < len(owners):
        fresh = owners[start : start + size].copy()
        fresh[: done - start] = -1
        yield Tokens(tokens.ids[start : start + size], fresh)
        start, done = start + size // 2, start + size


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
