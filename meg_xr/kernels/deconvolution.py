"""Separate overlapping responses: regress a signal on its events at every lag.

The model is ``y(t) = sum_j x_j' (h * w)(t - p_j)`` at the samples that were observed, where ``h`` is the
high-pass. Its sums are ``C(l) = sum_i z_i y(p_i + l)``, and ``G`` is the same sums of the model's own
predictions, so ``G w = C``. The *instruments* ``z`` may differ from the *regressors* ``x``: a word that is not
scored has no ``z``, but its response is still accounted for. Unknowns are ordered (lag, column).
"""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import fft, linalg, sparse

_GATHER_VALUES = 2_000_000
_RIDGE = {4: 1e-5, 8: 1e-11}  # by item size, as a share of the events: it only keeps the matrix regular
# A lag outside the epochs may be seen only together with a neighbour's, and is then taken to be small.
_OUTSIDE_RIDGE = 5.0  # in events
_MOST_BLUR = 0.3  # the share of an estimate that may come from other unknowns


@dataclass
class Track:
    """One subject's recordings end to end, as a single axis of samples.

    It has ``n_lags`` samples of room around every event.
    """

    n_lags: int
    window: np.ndarray  # the lags that an event's own epoch holds
    observed: np.ndarray  # (sample,): whether an epoch holds it
    filters: list[tuple[slice, np.ndarray]]  # a recording's samples, and its high-pass taps
    levels: np.ndarray  # (stretch + 1,): the edges of the stretches that each have a free level; may be empty

    def filtered(self, signal: np.ndarray) -> np.ndarray:
        """A (sample, column) signal after each recording's high-pass. It may be the same array."""
        if not self.filters:
            return signal
        result = signal.copy()
        for samples, taps in self.filters:
            # Overlap-save in pieces that stay in cache, which is twice as fast as scipy's oaconvolve.
            half, own, out = len(taps) // 2, signal[samples], result[samples]
            size = fft.next_fast_len(min(max(4096, 4 * len(taps)), len(own) + len(taps)), real=True)
            response = fft.rfft(taps.astype(signal.dtype), size)[:, None]
            for start in range(0, len(own), step := size - 2 * half):
                first, count = max(0, start - half), min(step, len(own) - start)
                spectrum = fft.rfft(own[first : start + step + half], size, axis=0)
                spectrum *= response
                piece = fft.irfft(spectrum, size, axis=0, overwrite_x=True)
                out[start : start + count] = piece[start - first + half :][:count]
        return result

    def centred(self, signal: np.ndarray) -> np.ndarray:
        """Take each stretch's level out of a (sample, column) signal in place, and zero what is unobserved."""
        seen = self.observed.astype(signal.dtype)
        for start, stop in pairwise(self.levels.tolist()):
            own = signal[start:stop]
            own -= seen[start:stop] @ own / max(1, seen[start:stop].sum())
        signal[np.flatnonzero(~self.observed)] = 0
        return signal


@dataclass
class Events:
    """``starts`` is the sample at each event's first lag. The others are (event, column)."""

    starts: np.ndarray
    regressors: np.ndarray
    instruments: np.ndarray

    def part(self, columns: slice = slice(None), events: Any = slice(None)) -> "Events":
        return Events(
            self.starts[events], self.regressors[events, columns], self.instruments[events, columns]
        )


def _windows(signal: np.ndarray, length: int) -> np.ndarray:
    """A view whose row i is ``signal[i : i + length]``, flat."""
    return sliding_window_view(signal.reshape(-1), length * signal.shape[1])[:: signal.shape[1]]


def lagged_sums(signal: np.ndarray, starts: np.ndarray, weights: np.ndarray, n_lags: int) -> np.ndarray:
    """``sum_i weights_i signal[starts_i + l]`` as (weight, lag, channel), for a (sample, channel) signal."""
    windows = _windows(signal, n_lags)
    step = max(64, _GATHER_VALUES // windows.shape[1])
    total = weights[:step].T @ windows[starts[:step]]
    for first in range(step, len(starts), step):
        total += weights[first : first + step].T @ windows[starts[first : first + step]]
    return total.reshape(weights.shape[1], n_lags, -1)


def _impulses(starts: np.ndarray, values: np.ndarray, n_samples: int) -> np.ndarray:
    signal = np.zeros((n_samples, values.shape[1]), values.dtype)
    np.add.at(signal, starts, values)
    return signal


def _stretch_sums(track: Track, signal: np.ndarray) -> np.ndarray:
    """(stretch, lag x column): the sum of ``signal(t - lag)`` over each stretch's observed samples."""
    changes = np.flatnonzero(np.diff(track.observed, prepend=False, append=False))
    edges = np.union1d(changes, track.levels)
    seen = np.flatnonzero(track.observed[edges[:-1]])
    stretch = np.tile(np.searchsorted(track.levels, edges[seen], "right") - 1, 2)
    signs = np.repeat([-1.0, 1.0], len(seen))
    ends = np.r_[edges[seen], edges[seen + 1]] - 1
    steps = sparse.csr_array((signs, (stretch, np.arange(len(ends)))), (len(track.levels) - 1, len(ends)))
    earlier = ends[:, None] - np.arange(track.n_lags)
    by_column = [steps @ np.cumsum(column, dtype=float)[earlier] for column in signal.T]
    return np.stack(by_column, axis=2, dtype=signal.dtype).reshape(steps.shape[0], -1)


def gram(track: Track, events: Events) -> np.ndarray:
    """``G``, with the ridge.

    ``G(l, l') = R_l(l - l')``, where ``R_l`` sums over the events whose lag ``l`` was observed. Few events
    enter or leave from one lag to the next, so ``R`` is updated and not formed again.
    """
    predictors = track.filtered(_impulses(events.starts, events.regressors, len(track.observed)))
    n_lags, width = track.n_lags, predictors.shape[1]
    used = np.flatnonzero(events.instruments.any(axis=1))
    starts, instruments = events.starts[used], events.instruments[used]
    seen = sliding_window_view(track.observed, n_lags)[starts].astype(np.int8)
    changes = np.diff(seen, axis=1, prepend=0).astype(predictors.dtype)
    running = np.zeros((width, 2 * n_lags - 1, width), predictors.dtype)
    matrix = np.empty((n_lags, width, n_lags, width), predictors.dtype)
    for lag in range(n_lags):
        if len(moved := np.flatnonzero(changes[:, lag])):
            weights = instruments[moved] * changes[moved, lag, None]
            running += lagged_sums(predictors, starts[moved] - (n_lags - 1), weights, 2 * n_lags - 1)
        matrix[lag] = running[:, lag : lag + n_lags][:, ::-1]
    square = matrix.reshape(n_lags * width, -1)
    if len(track.levels):
        counts = np.add.reduceat(track.observed, track.levels[:-1], dtype=int).clip(1)
        left = _stretch_sums(track, _impulses(starts, instruments, len(predictors)))
        right = _stretch_sums(track, predictors) / counts[:, None].astype(predictors.dtype)
        for first in range(0, len(square), 512):
            square[first : first + 512] -= left[:, first : first + 512].T @ right
    square.flat[:: len(square) + 1] += _ridge(track, events)
    return square


def _ridge(track: Track, events: Events) -> np.ndarray:
    by_lag = np.where(np.isin(np.arange(track.n_lags), track.window), 0, _OUTSIDE_RIDGE)
    by_lag += _RIDGE[events.regressors.itemsize] * len(events.starts)
    return np.repeat(by_lag, events.regressors.shape[1]).astype(events.regressors.dtype)


class Solver:
    """``G``, factorised."""

    def __init__(self, track: Track, events: Events) -> None:
        self._ridge, self._width = _ridge(track, events), events.regressors.shape[1]
        # LAPACK factorises the transpose in place.
        self._matrix, self._pivots = linalg.lu_factor(
            gram(track, events).T, overwrite_a=True, check_finite=False
        )

    def __sizeof__(self) -> int:
        return self._matrix.nbytes

    def _solve(self, right: np.ndarray, *, transposed: bool) -> np.ndarray:
        # SciPy renumbers the pivots in place, and other threads share them.
        factors = self._matrix, self._pivots.copy()
        return linalg.lu_solve(factors, right, int(not transposed), overwrite_b=True, check_finite=False)

    def weights(self, sums: np.ndarray) -> np.ndarray:
        """``G^-1 C`` for (unknown, channel) sums, which are overwritten."""
        return self._solve(sums, transposed=False)

    def combined(self, mixtures: np.ndarray) -> np.ndarray:
        """``mixtures @ G^-1``: the rows that take ``C`` to these combinations of unknowns. They are overwritten."""
        return self._solve(mixtures.T, transposed=True).T

    def rows(self, lags: np.ndarray, width: int) -> tuple[np.ndarray, np.ndarray]:
        """The rows of ``G^-1`` for the first ``width`` columns at ``lags``, as (lag, column, unknown).

        Also returns which of them the data determine. The others would be a blend of lags or columns.
        """
        wanted = (lags[:, None] * self._width + np.arange(width)).ravel()
        picks = np.zeros((len(wanted), len(self._matrix)), self._matrix.dtype)
        picks[np.arange(len(wanted)), wanted] = 1
        rows = self.combined(picks)
        # With a ridge r, the estimates are (I - G^-1 r) w.
        blur = np.sqrt(np.einsum("ij,ij,j->i", rows, rows, self._ridge**2))
        return rows.reshape(len(lags), width, -1), blur.reshape(len(lags), width) <= _MOST_BLUR


class Remover:
    """Fits some columns by themselves, and takes their response out of a signal.

    Each part of the events gets its own fit, so that the parts' residuals stay independent.
    ``parts`` numbers each event's.
    """

    def __init__(self, track: Track, events: Events, parts: np.ndarray) -> None:
        self.track, self.events = track, events
        self.parts = [np.flatnonzero(parts == part) for part in np.unique(parts)]
        self.solvers = [Solver(track, events.part(events=own)) for own in self.parts]

    def __call__(self, signal: np.ndarray) -> np.ndarray:
        """Works in place, on a centred (sample, sensor) signal."""
        signal -= self.track.filtered(self.response(signal))
        return self.track.centred(signal)

    def response(self, signal: np.ndarray) -> np.ndarray:
        """The fitted response as it was before the high-pass."""
        n_lags, events, predicted = self.track.n_lags, self.events, np.zeros_like(signal)
        flat, size = predicted.reshape(-1), n_lags * signal.shape[1]
        for own, solver in zip(self.parts, self.solvers, strict=True):
            sums = lagged_sums(signal, events.starts[own], events.instruments[own], n_lags)
            weights = solver.weights(sums.transpose(1, 0, 2).reshape(-1, signal.shape[1]))
            weights = weights.reshape(n_lags, -1, signal.shape[1]).transpose(1, 0, 2).reshape(-1, size)
            for some in np.array_split(own, 1 + len(own) * size // _GATHER_VALUES):
                responses = events.regressors[some] @ weights
                for start, response in zip(
                    (events.starts[some] * signal.shape[1]).tolist(), responses, strict=True
                ):
                    flat[start : start + size] += response
        return predicted


def edges_between(starts: np.ndarray, groups: np.ndarray, n_lags: int) -> np.ndarray:
    """The samples at which the events' group changes, placed so that most of a response stays with its event."""
    opens = np.flatnonzero(np.diff(groups)) + 1
    return np.minimum(starts[opens] + n_lags // 4, np.maximum(starts[opens], starts[opens - 1] + n_lags))


def block_sums(
    signal: np.ndarray, events: Events, blocks: np.ndarray, n_blocks: int, n_lags: int
) -> np.ndarray:
    """``C`` of each block, as (block x sensor, unknown). ``blocks`` numbers each event's; events are in order.

    A block is a stretch of the signal, and not a set of events, so that blocks share no noise.
    """
    sums = np.zeros((n_blocks, signal.shape[1], n_lags, events.instruments.shape[1]), signal.dtype)
    edges = [0, *edges_between(events.starts, blocks, n_lags).tolist(), len(signal)]
    for block, (first, stop) in zip(blocks[np.r_[True, np.diff(blocks) != 0]], pairwise(edges), strict=True):
        piece = signal if len(edges) == 2 else np.pad(signal[first:stop], ((n_lags, n_lags), (0, 0)))
        near = slice(*np.searchsorted(events.starts, [first - n_lags + 1, stop]))
        starts = events.starts[near] + (len(edges) > 2) * (n_lags - first)
        sums[block] += lagged_sums(piece, starts, events.instruments[near], n_lags).T
    return sums.reshape(-1, n_lags * events.instruments.shape[1])
