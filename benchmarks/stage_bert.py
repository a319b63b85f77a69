"""BERT vectors beside transformers in padded batches of 64: one space, and all of the paper's."""

import numpy as np
import pandas as pd
import torch
import transformers

import meg_xr as mx
from benchmarks.timing import Measured, Row, measure
from meg_xr.features import Window

MODEL = "google-bert/bert-base-uncased"
LAYER, WIDTH, BATCH = 7, 768, 64
TOLERANCE = 1e-4

# The paper's 14 contextual models, and the two future contexts that only its residuals need.
PAPER = [
    *(Window(LAYER, context, "past") for context in (1, 2, 3, 4, 5, 20)),
    *(Window(LAYER, context, "future") for context in (2, 3, 5, 20)),
    *(Window(LAYER, 5, direction, lag) for direction in ("past", "future") for lag in (1, 2, 3)),
]


def rows(words: pd.DataFrame) -> list[Row]:
    """Ours runs on all the words. The peer runs on evenly spaced batches and is extrapolated."""
    folder = mx.features.fetch_model(MODEL)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    network = transformers.AutoModel.from_pretrained(folder, add_pooling_layer=False).eval()
    peer = (tokenizer, network)
    # Neither side pays for imports or a cold disk. Ours still loads the model in every call.
    mx.features.contextual(words.iloc[:BATCH], MODEL)
    _peer(peer, words, [Window()], _sample(len(words), 1))
    return [
        _row("BERT context 5, float32", peer, words, [Window()], n_batches=32),
        _row("All of the paper's BERT vectors", peer, words, PAPER, n_batches=6),
    ]


def _row(stage: str, peer: tuple, words: pd.DataFrame, windows: list[Window], n_batches: int) -> Row:
    batches = _sample(len(words), n_batches)
    sampled = np.concatenate(batches)
    # Half of the peer's batches run before ours and half after, so a drift in the machine's speed cancels.
    before = measure(lambda: _peer(peer, words, windows, batches[: len(batches) // 2]))
    ours = measure(lambda: mx.features.contextual_many(words, MODEL, dict(enumerate(windows))))
    after = measure(lambda: _peer(peer, words, windows, batches[len(batches) // 2 :]))
    error = _largest_difference(ours, np.concatenate([before.value, after.value], axis=1), sampled)
    everything = _sample(len(words), len(words))
    scale = _padded(peer[0], words, windows, everything) / _padded(peer[0], words, windows, batches)
    weights_mb = sum(weight.nbytes for weight in peer[1].parameters()) / 1e6
    return Row(
        stage=stage,
        peer="transformers, padded batches of 64" + (", a pass per space" if len(windows) > 1 else ""),
        seconds=ours.seconds,
        peer_seconds=(before.seconds + after.seconds) * scale,
        memory_mb=ours.added_mb,
        peer_memory_mb=weights_mb
        + max(before.added_mb, after.added_mb)
        + len(windows) * len(words) * WIDTH * 4e-6,
        agreement=f"largest difference {error:.1e}",
        gflop=_gflop(peer[0], words, windows),
        note=f"peer extrapolated by tokens from {len(sampled):,} words; only ours includes loading",
    )


def _sample(n_words: int, n_batches: int) -> list[np.ndarray]:
    """Evenly spaced batches from those of a pass through the table."""
    batches = np.split(np.arange(n_words), range(BATCH, n_words, BATCH))
    chosen = ((np.arange(n_batches) + 0.5) * len(batches) / n_batches).astype(int)
    return [batches[number] for number in np.unique(chosen)]


def _contexts(words: pd.DataFrame, window: Window, rows: np.ndarray) -> tuple[list[list[str]], list[int]]:
    """Each row's window of words, and the place in it of the word to read."""
    texts, stories = words["text"].to_numpy(), words["story"].to_numpy()
    step = -1 if window.direction == "past" else 1
    contexts, places = [], []
    for row in rows:
        reach = range(row, row + step * window.context, step)
        near = [other for other in reach if 0 <= other < len(texts) and stories[other] == stories[row]]
        contexts.append([texts[other] for other in sorted(near)])
        places.append(sorted(near).index(near[min(window.lag, len(near) - 1)]))
    return contexts, places


def _padded(
    tokenizer: transformers.PreTrainedTokenizerBase,
    words: pd.DataFrame,
    windows: list[Window],
    batches: list[np.ndarray],
) -> int:
    """The tokens that the peer computes for these batches, which its time follows."""
    size = {word: len(tokenizer.tokenize(word)) for word in set(words["text"])}
    return sum(
        len(batch) * (2 + max(sum(map(size.get, context)) for context in _contexts(words, window, batch)[0]))
        for window in windows
        for batch in batches
    )


@torch.inference_mode()
def _peer(peer: tuple, words: pd.DataFrame, windows: list[Window], batches: list[np.ndarray]) -> np.ndarray:
    """(space, sampled word, width)."""
    tokenizer, network = peer
    vectors = []
    for window in windows:
        for batch in batches:
            contexts, places = _contexts(words, window, batch)
            encoded = tokenizer(contexts, is_split_into_words=True, padding=True, return_tensors="pt")
            hidden = network(**encoded, output_hidden_states=True).hidden_states[window.layer].numpy()
            for member, place in enumerate(places):
                vectors.append(hidden[member, slice(*encoded.word_to_tokens(member, place))].mean(axis=0))
    return np.reshape(vectors, (len(windows), -1, WIDTH))


def _largest_difference(ours: Measured, theirs: np.ndarray, sampled: np.ndarray) -> float:
    error = max(np.abs(space.values[sampled] - theirs[number]).max() for number, space in ours.value.items())
    if not error <= TOLERANCE:
        raise AssertionError(f"BERT vectors differ from transformers' by {error:.1e}")
    return float(error)


def _gflop(
    tokenizer: transformers.PreTrainedTokenizerBase, words: pd.DataFrame, windows: list[Window]
) -> float:
    """The linear layers: 12 width² weights a layer, of which the last needs 2 for tokens that are not read."""
    read: dict[tuple[str, ...], set[int]] = {}
    for window in windows:
        for context, place in zip(*_contexts(words, window, np.arange(len(words))), strict=True):
            read.setdefault(tuple(word.lower() for word in context), set()).add(place)
    size = {word: len(tokenizer.tokenize(word)) for word in set(words["text"].str.lower())}
    tokens = sum(2 + sum(size[word] for word in context) for context in read)
    wanted = sum(size[context[place]] for context, places in read.items() for place in places)
    return 2 * WIDTH**2 * (tokens * (12 * (LAYER - 1) + 2) + wanted * 10) / 1e9
