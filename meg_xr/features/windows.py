"""Transformer vectors of each word within a window of its neighbours."""

import threading
import warnings
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeVar, get_args, overload
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd
import xarray as xr
from pydantic import NonNegativeInt, PositiveInt
from scipy import sparse

from meg_xr.errors import AnalysisWarning, InputError
from meg_xr.features.arrays import as_features, check_choice, check_count, check_seed, stand_in, story_rows
from meg_xr.features.hub import Model, describe_model, fetch_model, model_bytes, read_shape
from meg_xr.features.kinds import kind, outlining
from meg_xr.features.networks import LIBRARIES, Precision, load_network, load_tokenizer
from meg_xr.features.orthography import PrintedText, given_words
from meg_xr.features.tokens import Tokens, batches, tokenize
from meg_xr.schema import check_words

Name = TypeVar("Name", bound=Hashable)
Direction = Literal["past", "future"]
Piece = tuple[Any, np.ndarray, np.ndarray]  # a window's name, some rows of the word table, and their vectors

# Enough rows for an efficient product. On a GPU the activations stay below 1 GB.
_CPU_TOKENS, _CUDA_TOKENS = 2048, 8192
_READERS: WeakKeyDictionary["Encoder", Any] = WeakKeyDictionary()
_FIRST_USE = threading.Lock()


class Window(NamedTuple):
    """Which vector stands for a word.

    The model sees the ``context`` words that end ("past") or start ("future") at the word. The vector is
    ``hidden_states[layer]``, averaged over the tokens of the word ``lag`` places further into that window.

    Parameters
    ----------
    layer, context, direction, lag
        As in `contextual`.
    """

    layer: int = 7
    context: int = 5
    direction: Direction = "past"
    lag: int = 0


_USUAL = Window()


def check_windows(model: Model, windows: Iterable[Window], words: pd.DataFrame | None = None) -> None:
    """Refuse windows that this model cannot give, without loading its weights.

    Parameters
    ----------
    model
        A Hugging Face name, or a folder.
    windows
        The windows to check.
    words
        With a word table, also refuse windows whose words make more tokens than the model takes.
    """
    _check_windows(model, fetch_model(model), list(windows), words)


def _check_windows(model: Model, folder: Path, windows: list[Window], words: pd.DataFrame | None) -> None:
    shape = read_shape(folder)
    for window in windows:
        if not isinstance(window, Window):
            raise InputError(f"Expected a features.Window(layer, context, direction, lag), not {window!r}.")
        check_count("layer", window.layer, 0, shape.layers, f" for '{model}'")
        check_count("context", window.context, 1, shape.positions - 2, f" for '{model}'")
        check_choice("direction", window.direction, get_args(Direction))
        check_count("lag", window.lag, 0, window.context - 1, f" within a context of {window.context}")
        if shape.causal and window.direction == "future" and window.lag < window.context - 1:
            message = f"'{model}' reads left to right, so it ignores the later words of a future window."
            warnings.warn(message, AnalysisWarning, stacklevel=3)
    if words is None:
        return
    # A token holds at least a byte, so most windows need no tokenizer to show that they fit.
    sizes = 2 + np.array([len(word.encode()) for word in given_words(words)])
    if "separator" in words:
        sizes += [len(str(after).encode()) for after in words["separator"]]
    reach = np.ones(max((window.context for window in windows), default=1))
    if np.convolve(sizes, reach).max() + 2 > shape.positions:
        _distinct_tokens(folder, words, _passages(words, windows)[0])


def contextual_many(
    words: pd.DataFrame,
    model: Model,
    windows: Mapping[Name, Window],
    *,
    untrained: bool = False,
    seed: NonNegativeInt = 0,
    device: str = "cpu",
    precision: Precision = "float32",
    revision: str | None = None,
) -> dict[Name, xr.DataArray]:
    """Features for each named window. Every distinct stretch of text passes through the model once.

    Parameters
    ----------
    words
        The word table.
    model
        A Hugging Face name, or a folder.
    windows
        A `Window` for each name.
    untrained
        Keep the architecture and tokenizer but draw the weights at random, as a control.
    seed
        For the random weights.
    device
        ``"cpu"`` or ``"cuda"``.
    precision
        ``bfloat16`` is faster on some hardware, and less exact.
    revision
        Insist on this revision of the model, as `model_revision` gives it.
    """
    check_words(words)
    if not isinstance(windows, Mapping) or not windows:
        raise InputError(
            "No vectors were asked for. Give at least one layer, or a mapping of names to Windows."
        )
    check_seed(seed)
    folder = fetch_model(model, revision=revision)
    _check_windows(model, folder, list(windows.values()), words if outlining() else None)
    revision = describe_model(model, revision, precision)["revision"]
    if outlining(revision=revision, memory=model_bytes(folder)):
        return dict.fromkeys(windows, stand_in(words, read_shape(folder).width))
    layers = [int(window.layer) for window in windows.values()]
    encoder = Encoder(model, untrained, seed, precision, device, revision, layers)
    return encoder.join(words, windows, encoder.read(encoder.batches(words, windows)))


@overload
def contextual(
    words: pd.DataFrame, model: Model = ..., *, layer: int = ..., **options: Any
) -> xr.DataArray: ...
@overload
def contextual(
    words: pd.DataFrame, model: Model = ..., *, layer: Sequence[int], **options: Any
) -> dict[int, xr.DataArray]: ...
@kind(
    grid=["direction", "context", "lag", "layer"],
    libraries=LIBRARIES,
    text_only=True,
    forwards=contextual_many,
)
def contextual(
    words: pd.DataFrame,
    model: Model = "google-bert/bert-base-uncased",
    *,
    layer: NonNegativeInt | Sequence[NonNegativeInt] = _USUAL.layer,
    context: PositiveInt = _USUAL.context,
    direction: Direction = _USUAL.direction,
    lag: NonNegativeInt = _USUAL.lag,
    **options: Any,
) -> xr.DataArray | dict[int, xr.DataArray]:
    """A transformer's vector for each word, given a window of words.

    A list of layers gives a dict of features by layer, from one pass.

    Parameters
    ----------
    words
        The word table.
    model
        A Hugging Face name, or a folder.
    layer
        Index into ``hidden_states``; 0 is the embeddings.
    context
        Words in the window, this one included.
    direction
        Whether the window ends or starts at this word.
    lag
        Take the vector of the word this many places into the window.
    **options
        ``untrained``, ``seed``, ``device``, ``precision`` and ``revision``, as in `contextual_many`.
    """
    layers: Any = layer if np.ndim(layer) else [layer]
    windows = {number: Window(number, context, direction, lag) for number in layers}
    spaces = contextual_many(words, model, windows, **options)
    return spaces if np.ndim(layer) else spaces[layer]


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
    folder: Path, words: pd.DataFrame, passages: list[np.ndarray]
) -> tuple[list[Tokens], np.ndarray]:
    """The distinct token sequences, and which of them each passage is."""
    numbers: dict[tuple[bytes, bytes], int] = {}
    sequences: list[Tokens] = []
    sequence, shape, printed = [], read_shape(folder), PrintedText(words)
    tokenized = tokenize(load_tokenizer(folder), printed, passages, causal=shape.causal, running=True)
    for rows, tokens in zip(passages, tokenized, strict=True):
        if len(tokens.ids) > shape.positions:
            raise InputError(
                f"The {len(rows)} words ending at {words.index[rows[-1]]} make {len(tokens.ids)} tokens, "
                f"but the model takes {shape.positions}. Use a shorter context."
            )
        sequence.append(numbers.setdefault((tokens.ids.tobytes(), tokens.spans.tobytes()), len(numbers)))
        if len(numbers) > len(sequences):
            sequences.append(tokens)
    return sequences, np.array(sequence)


class Batch(NamedTuple):
    ids: np.ndarray  # (sequence, token)
    wanted: np.ndarray  # the tokens to read, as indices into ``ids`` flattened
    means: list[tuple[Any, int, np.ndarray, Any]]  # by window: name, layer, word rows, (row, wanted) weights


@dataclass(eq=False)
class Encoder:
    """A pass in three steps, of which the slow one, `read`, can be shared out by batch.

    It loads its weights on first use in a process, keeps them while it lives there, and is pickled without them.
    """

    model: Model
    untrained: bool
    seed: int
    precision: str
    device: str
    revision: str
    layers: Sequence[int]

    def batches(self, words: pd.DataFrame, windows: Mapping[Any, Window]) -> list[Batch]:
        """Every distinct token sequence once, and where the words' vectors lie in it."""
        passages, passage, place = _passages(words, windows.values())
        sequences, numbers = _distinct_tokens(self._folder(), words, passages)
        sequence = numbers[passage]  # (window, word), like ``place``
        spans = np.concatenate([tokens.spans for tokens in sequences])
        spans = spans[np.cumsum([0, *(len(tokens.spans) for tokens in sequences)])[sequence] + place]
        served = np.split(np.argsort(sequence, axis=None), np.cumsum(np.bincount(sequence.ravel()))[:-1])
        found, size = [], _CUDA_TOKENS if str(self.device).startswith("cuda") else _CPU_TOKENS
        for batch in batches((len(tokens.ids) for tokens in sequences), size):
            ids = np.stack([sequences[number].ids for number in batch])
            spaces, rows = divmod(np.concatenate([served[number] for number in batch]), len(words))
            member = np.searchsorted(batch, sequence[spaces, rows])
            (first, after), tokens = spans[spaces, rows].T[..., None], np.arange(ids.shape[1])
            request, token = np.nonzero((first <= tokens) & (tokens < after))
            wanted, column = np.unique(member[request] * ids.shape[1] + token, return_inverse=True)
            shares = (1 / np.bincount(request)[request]).astype(np.float32)
            mean = sparse.csr_array((shares, (request, column)))
            owned = {name: np.flatnonzero(spaces == space) for space, name in enumerate(windows)}
            means = [(name, int(windows[name].layer), rows[own], mean[own]) for name, own in owned.items()]
            found.append(Batch(ids, wanted, means))
        return found

    def read(self, batches: Iterable[Batch]) -> Iterator[Piece]:
        for ids, wanted, means in batches:
            states = self._reader()(ids, wanted)
            yield from ((name, rows, mean @ states[layer]) for name, layer, rows, mean in means)

    def join(
        self, words: pd.DataFrame, windows: Mapping[Name, Window], pieces: Iterable[Piece]
    ) -> dict[Name, xr.DataArray]:
        """The features of these windows, from what was read of all the batches."""
        vectors: dict[Name, np.ndarray] = {}
        for name, rows, values in (piece for piece in pieces if piece[0] in windows):
            # The last layer of some models is narrower than the rest.
            if name not in vectors:
                vectors[name] = np.empty((len(words), values.shape[1]), np.float32)
            vectors[name][rows] = values
        about = describe_model(self.model, self.revision, self.precision)
        about |= {"kind": "untrained", "seed": int(self.seed)} if self.untrained else {"kind": "contextual"}
        about["lower_cased"] = PrintedText(words).lower_cased
        return {key: as_features(words, vectors[key], **about, **windows[key]._asdict()) for key in windows}

    def _folder(self) -> Path:
        return fetch_model(self.model, revision=self.revision)

    def _reader(self) -> Any:
        with _FIRST_USE:
            from meg_xr.features.forward import Reader

            if self not in _READERS:
                seed = self.seed if self.untrained else None
                network = load_network(self._folder(), self.device, self.precision, untrained_seed=seed)
                _READERS[self] = Reader(network, self.layers)
            return _READERS[self]
