"""Put overlapping epochs back together into the signal that they were cut from.

The model is ``epoch[i, t] = signal[start_i + t] + level_i + common_t``. A baseline gives each epoch a level,
and subtracting the average response gives each time a term. Overlapping epochs hold the same noise, so both
follow almost exactly from their differences.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

# Cuts of one signal differ by little more than a shift of half a sample. Unrelated ones give 1.
_MOST_MISFIT = 0.5
_FEWEST_SHARED = 20  # samples that two epochs hold; fewer prove nothing
_ENOUGH_EPOCHS = 2000


class Terms(NamedTuple):
    """Which terms of the model are needed."""

    levels: bool = False
    common: bool = False


class Stitcher:
    """``starts`` is each epoch's first sample in a signal of ``n_samples``."""

    def __init__(self, starts: np.ndarray, n_times: int, n_samples: int, terms: Terms) -> None:
        self.samples = (starts[:, None] + np.arange(n_times)).ravel()
        self.counts = np.bincount(self.samples, minlength=n_samples)
        self.terms = terms
        cells = np.arange(len(self.samples))
        shares = (1 / self.counts[self.samples]).astype(np.float32)
        self._mean = sparse.csc_array(
            (shares, self.samples, np.r_[cells, len(cells)]), (n_samples, len(cells))
        )
        if not any(terms):
            return
        sizes = np.array([len(starts), n_times]) * terms
        owners = np.array([cells // n_times, sizes[0] + cells % n_times])[np.array(terms)]
        firsts = np.arange(0, owners.size + 1, len(owners))
        owned = sparse.csc_array((np.ones(owners.size), owners.T.ravel(), firsts), (sizes.sum(), len(cells)))
        summed = sparse.csr_array(
            (np.ones(owners.size), (np.tile(self.samples, len(owners)), owners.ravel())),
            (n_samples, sizes.sum()),
        )
        averaged = sparse.diags_array(1 / self.counts.clip(1)) @ summed
        self._owners, self._averaged = owned.astype(np.float32), averaged.astype(np.float32)
        # What the overlaps leave open, such as the level of a whole run of epochs, stays at zero.
        ridge = sparse.diags_array(np.repeat([1e-4, 1e-6 * len(starts)], sizes))
        normal = owned @ owned.T - summed.T @ averaged + ridge
        self._solver = splu(normal.tocsc(), permc_spec="COLAMD", diag_pivot_thresh=0)

    def __call__(self, epochs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The (sample, sensor) signal of (epoch, time, sensor) epochs, with zeros where none reaches.

        Also returns the terms, as (level and then time, sensor).
        """
        cells = epochs.reshape(-1, epochs.shape[2])
        signal = self._mean @ cells
        if not any(self.terms):
            return signal, np.zeros((0, epochs.shape[2]))
        differences = signal.take(self.samples, axis=0)
        np.subtract(cells, differences, out=differences)
        terms = self._solver.solve((self._owners @ differences).astype(float)).astype(np.float32)
        signal -= self._averaged @ terms
        return signal, terms

    def misfit(self, epochs: np.ndarray) -> float:
        """The variance between the copies of a sample, once the terms are taken out."""
        signal, terms = self(epochs)
        left = epochs.reshape(-1, epochs.shape[2]) - signal.take(self.samples, axis=0)
        if any(self.terms):
            left = left - self._owners.T @ terms
        freedom = len(self.samples) - np.count_nonzero(self.counts)
        return float(np.square(left, dtype=float).sum() / (freedom * epochs.shape[2]))


def needed_terms(epochs: np.ndarray, starts: np.ndarray, n_samples: int) -> Terms | None:
    """The terms that these (epoch, time, sensor) epochs need, or None if they are not cuts of one signal."""
    # Runs of a hundred epochs, spread over the whole signal, show as much as all of them.
    some = np.argsort(np.argsort(starts)) // 100 % max(1, len(starts) // _ENOUGH_EPOCHS) == 0
    epochs, starts, n_times = epochs[some], starts[some], epochs.shape[1]
    plain = Stitcher(starts, n_times, n_samples, Terms())
    if len(plain.samples) - np.count_nonzero(plain.counts) < _FEWEST_SHARED:
        return Terms()
    # Two mixtures stand for all the sensors, since the model holds for any sum of them.
    spread = epochs[:: 1 + len(epochs) // 500].std(axis=(0, 1), dtype=float)
    mixing = np.random.default_rng(0).normal(size=(len(spread), 2)) / np.where(spread > 0, spread, 1)[:, None]
    epochs = (epochs.reshape(-1, len(spread)) @ mixing.astype(np.float32)).reshape(len(epochs), n_times, 2)
    centred = epochs - epochs.mean(axis=0)
    centred -= centred.mean(axis=1, keepdims=True)
    variance = float(np.square(centred, dtype=float).mean())
    misfits = [plain.misfit(epochs)]
    if misfits[0] <= 1e-9 * variance + 1e-12 * float(np.abs(epochs).max()) ** 2:
        return Terms()
    misfits += [
        Stitcher(starts, n_times, n_samples, Terms(levels, True)).misfit(epochs) for levels in (False, True)
    ]
    if misfits[2] > _MOST_MISFIT * variance:
        return None
    # Shifts of part of a sample leave differences that no level explains.
    levels = misfits[1] > 1.2 * misfits[2] + 1e-6 * variance
    return Terms(levels, common=levels or misfits[0] > misfits[1] * (1 + 10 / len(starts)))
