"""Transformer vectors of each word within a window of its neighbours."""

import warnings
from collections.abc import Hashable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeVar, overload

import numpy as np
import pandas as pd
import xarray as xr
from scipy import sparse

from meg_xr.errors import AnalysisWarning, InputError
from meg_xr.features.arrays import as_features, check_choice, check_count, check_seed, story_rows
from meg_xr.features.hub import Model, Shape, describe_model, fetch_model, read_shape
from meg_xr.features.networks import load_network, load_tokenizer
from meg_xr.features.orthography import PrintedText, given_words
from meg_xr.features.tokens import Tokens, batches, tokenize

Name = TypeVar("Name", bound=Hashable)

# Enough rows for an efficient product. On a GPU the activations stay below 1 GB.
_BATCH_TOKENS = {"cpu": 2048, "cuda": 8192}


class Window(NamedTuple):
    """Which vector stands for a word.

    The model sees the ``context`` words that end ("past") or start ("future") at the word. The vector is
    ``hidden_states[layer]``, averaged over the tokens of the word ``lag`` places further into that window.
    """

    layer: int = 7
    context: int = 5
    direction: str = "past"
    lag: int = 0


def check_windows(model: Model, windows: Iterable[Window], words: pd.DataFrame | None = None) -> None:
    """Refuse windows that this model cannot give, without loading its weights.

    With ``words``, also refuse windows whose words make more tokens than the model takes.
    """
    folder, windows = fetch_model(model), list(windows)
    shape = read_shape(folder)
    _check_windows(model, shape, windows)
    if words is None:
        return
    # A token holds at least a byte, so most windows need no tokenizer to show that they fit.
    sizes = 2 + np.array([len(word.encode()) for word in given_words(words)])
    if "separator" in words:
        sizes += [len(str(after).encode()) for after in words["separator"]]
    reach = np.ones(max((window.context for window in windows), default=1))
    if np.convolve(sizes, reach).max() + 2 > shape.positions:
        _distinct_tokens(folder, PrintedText(words), _passages(words, windows)[0], shape)


@overload
def contextual(words: pd.DataFrame, model: Model, *, layer: int = ..., **options: Any) -> xr.DataArray: ...
@overload
def contextual(
    words: pd.DataFrame, model: Model, *, layer: Sequence[int], **options: Any
) -> dict[int, xr.DataArray]: ...
def contextual(
    words: pd.DataFrame,
    model: Model,
    *,
    layer: int | Sequence[int] = 7,
    context: int = 5,
    direction: str = "past",
    lag: int = 0,
    **options: Any,
) -> xr.DataArray | dict[int, xr.DataArray]:
    """Each word's vector from a transformer that sees only its `Window`.

    A list of layers gives a dict of features by layer, from one pass. ``untrained``, ``seed``, ``device``,
    ``precision`` and ``revision`` are as in `contextual_many`.
    """
    layers: Any = layer if np.ndim(layer) else [layer]
    windows = {number: Window(number, context, direction, lag) for number in layers}
    spaces = contextual_many(words, model, windows, **options)
    return spaces if np.ndim(layer) else spaces[layer]


def contextual_many(
    words: pd.DataFrame,
    model: Model,
    windows: Mapping[Name, Window],
    *,
    untrained: bool = False,
    seed: int = 0,
    device: str = "cpu",
    precision: str = "float32",
    revision: str | None = None,
) -> dict[Name, xr.DataArray]:
    """Features for each named window. Every distinct stretch of text passes through the model once.

    ``model`` is a Hugging Face name or a folder; ``revision`` insists on what `model_revision` returned.
    ``untrained`` keeps the architecture and tokenizer, and draws the weights from ``seed``.
    """
    printed = PrintedText(words)
    if not isinstance(windows, Mapping) or not windows:
        raise InputError(
            "No vectors were asked for. Give at least one layer, or a mapping of names to Windows."
        )
    check_seed(seed)
    folder = fetch_model(model, revision=revision)
    shape = read_shape(folder)
    _check_windows(model, shape, windows.values())
    passages, passage, place = _passages(words, windows.values())
    sequences, sequence = _distinct_tokens(folder, printed, passages, shape)
    network = load_network(
        folder, device=device, precision=precision, untrained_seed=seed if untrained else None
    )
    layers = [int(window.layer) for window in windows.values()]
    vectors = _read_vectors(network, sequences, sequence[passage], place, layers)

    about: dict[str, Any] = {"kind": "untrained", "seed": int(seed)} if untrained else {"kind": "contextual"}
    about |= describe_model(model, revision, precision) | {"lower_cased": printed.lower_cased}
    return {
        name: as_features(words, values, **about, **window._asdict())
        for (name, window), values in zip(windows.items(), vectors, strict=True)
    }


def _check_windows(model: Model, shape: Shape, windows: Iterable[Window]) -> None:
    for window in windows:
        if not isinstance(window, Window):
            raise InputError(f"Expected a features.Window(layer, context, direction, lag), not {window!r}.")
        check_count("layer", window.layer, 0, shape.layers, f" for '{model}'")
        check_count("context", window.context, 1, shape.positions - 2, f" for '{model}'")
        check_choice("direction", window.direction, ("past", "future"))
        check_count("lag", window.lag, 0, window.context - 1, f" within a context of {window.context}")
        if shape.causal and window.direction == "future" and window.lag < window.context - 1:
            message = f"'{model}' reads left to right, so it ignores the later words of a future window."
            warnings.warn(message, AnalysisWarning, stacklevel=3)


def _passages(
    words: pd.DataFrame, windows: Iterable[Window]
) -> tuple[list[np.ndarray], np.ndarray, np.ndarray]:
    """The rows of each distinct window. Then, as (space, word), which of them is read, and at which word."""
    stories = list(story_rows(words["story"]).values())
    order = np.concatenate(stories)
    first, last, target = np.stack([_places(stories, window) for window in windows], axis=1)
    spans, span = np.unique(first * len(order) + last, return_inverse=True)
    passages = [order[start : stop + 1] for start, stop in zip(*divmod(spans, len(order)), strict=True)]
    return passages, span.reshape(first.shape), target - first


def _places(stories: list[np.ndarray], window: Window) -> np.ndarray:
    """(3, word): the window's first word, last word and word read, counted along the stories end to end."""
    places = np.empty((3, sum(map(len, stories))), dtype=np.int64)
    reach = window.context - 1
    steps = [-reach, 0, -window.lag] if window.direction == "past" else [0, reach, window.lag]
    start = 0
    for rows in stories:
        places[:, rows] = start + np.clip(np.add.outer(steps, np.arange(len(rows))), 0, len(rows) - 1)
        start += len(rows)
    return places


def _distinct_tokens(
    folder: Path, printed: PrintedText, passages: list[np.ndarray], shape: Shape
) -> tuple[list[Tokens], np.ndarray]:
    """The distinct token sequences, and which of them each passage is."""
    numbers: dict[tuple[bytes, bytes], int] = {}
    sequences: list[Tokens] = []
    sequence = []
    tokenized = tokenize(load_tokenizer(folder), printed, passages, causal=shape.causal, running=True)
    for rows, tokens in zip(passages, tokenized, strict=True):
        if len(tokens.ids) > shape.positions:
            raise InputError(
                f"The {len(rows)} words ending at {printed.labels[rows[-1]]} make {len(tokens.ids)} tokens, "
                f"but the model takes {shape.positions}. Use a shorter context."
            )
        sequence.append(numbers.setdefault((tokens.ids.tobytes(), tokens.spans.tobytes()), len(numbers)))
        if len(numbers) > len(sequences):
            sequences.append(tokens)
    return sequences, np.array(sequence)


def _read_vectors(
    network: Any,
    sequences: list[Tokens],
    sequence: np.ndarray,
    place: np.ndarray,
    layers: list[int],
) -> list[np.ndarray]:
    """Per space, (word, width). ``sequence`` and ``place`` are (space, word): where each vector is read."""
    from meg_xr.features.forward import Reader

    read = Reader(network, layers)
    vectors: list[np.ndarray] = []
    spans = np.concatenate([tokens.spans for tokens in sequences])
    spans = spans[np.cumsum([0, *(len(tokens.spans) for tokens in sequences)])[sequence] + place]
    ranked = np.argsort(sequence, axis=None)
    served = np.split(ranked, np.cumsum(np.bincount(sequence.ravel()))[:-1])
    for batch in batches((len(tokens.ids) for tokens in sequences), _BATCH_TOKENS[network.device.type]):
        ids = np.stack([sequences[number].ids for number in batch])
        spaces, rows = divmod(np.concatenate([served[number] for number in batch]), sequence.shape[1])
        member = np.searchsorted(batch, sequence[spaces, rows])
        first, after = spans[spaces, rows].T[..., None]
        request, token = np.nonzero((first <= np.arange(ids.shape[1])) & (np.arange(ids.shape[1]) < after))
        wanted, column = np.unique(member[request] * ids.shape[1] + token, return_inverse=True)
        shares = (1 / np.bincount(request)[request]).astype(np.float32)
        mean = sparse.csr_array((shares, (request, column)))
        states = read(ids, wanted)
        # The last layer of some models is narrower than the rest.
        vectors = vectors or [np.empty((place.shape[1], states[n].shape[1]), np.float32) for n in layers]
        for space, layer in enumerate(layers):
            mine = np.flatnonzero(spaces == space)
            vectors[space][rows[mine]] = mean[mine] @ states[layer]
    return vectors
