"""Reduce null draws to counts as they are made, so that no null distribution is ever kept."""

import numpy as np

from meg_xr.kernels.clusters import Clustering

# A draw that equals the observed statistic but for rounding counts against it.
_ROUNDING = 1e-5


def _lowered(values: np.ndarray) -> np.ndarray:
    return values - _ROUNDING * np.maximum(1, np.abs(values))


def _at_least(null: np.ndarray, observed: np.ndarray) -> np.ndarray:
    return len(null) - np.searchsorted(np.sort(null), observed)


class Tally:
    """Counts of draws that reach each target's statistic: at that target, anywhere, and by cluster mass.

    ``observed`` is a flat sensor x time map. Its NaN targets get NaN, and take no part in maxima or clusters.
    """

    def __init__(self, observed: np.ndarray, clustering: Clustering | None, two_sided: bool = False) -> None:
        self.counts = np.where(np.isnan(observed), np.nan, np.zeros((3, 1)))
        self.clusters = np.zeros(len(observed), np.int64)
        self._clustering, self._sides = clustering, (1, -1) if two_sided else (1,)
        self._dead = np.flatnonzero(np.isnan(observed))
        self._reach = _lowered(np.abs(observed) if two_sided else observed)
        if clustering:
            self.clusters, masses = clustering.label(np.stack([side * observed for side in self._sides]))
            self._masses = np.r_[-np.inf, _lowered(masses)]

    def add(self, null: np.ndarray) -> None:
        """Count the draws in ``null`` (draw, target), which is overwritten."""
        null[:, self._dead] = np.nan
        size = np.abs(null) if len(self._sides) == 2 else null
        self.counts[0] += (size >= self._reach.astype(null.dtype)).sum(axis=0, dtype=np.int32)
        self.counts[1] += _at_least(np.fmax.reduce(size, axis=1), self._reach)
        if self._clustering:
            largest = np.max(
                [self._clustering.largest(null if side > 0 else -null) for side in self._sides], axis=0
            )
            self.counts[2] += _at_least(largest, self._masses)[self.clusters]


def p_values(counts: np.ndarray, n_draws: int) -> np.ndarray:
    """The observed data count as one of the draws, so p is never zero."""
    return (1 + counts) / (1 + n_draws)


def draws_per_batch(n_targets: int) -> int:
    return max(16, 12_000_000 // n_targets)
