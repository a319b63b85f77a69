"""Find gross artefacts in one recording's epochs, by each sensor's own robust scale.

A response to a rare word can be as large as an artefact, so size alone does not decide. An excursion must be
larger still for each way in which it looks like a response: nearby sensors share it while the rest do not, and
it recurs at one latency after words.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

# In robust standard deviations: of the signal, of its steps between samples, and of its mean over an epoch.
# Responses are smooth, so steps have the lowest limit. The mean shows what the high-pass spread from nearby.
LIMITS = np.array([120.0, 25.0, 150.0])
MARGIN = 4.0  # the factor on those limits for each likeness to a response
SMEAR = 6.0  # within the filter's reach of an artefact, its sensor may deviate by no more
BAD_SHARE, BAD_COUNT = 0.1, 20  # a sensor that would cost more than this share, and this many, is bad
_FEWEST_EPOCHS = 8  # to have a typical one
_LATENCY = 0.03  # s, within which two peaks have the same latency


def measure(epochs: np.ndarray) -> np.ndarray:
    """(5, word, sensor): each epoch's highest, lowest and mean value, its largest step, and its peak's sample."""
    mean = np.einsum("wst->ws", epochs) / epochs.shape[2]
    steps = np.diff(epochs)
    jump = np.abs(steps, out=steps).max(axis=2, initial=0)
    places = [epochs.argmax(axis=2), epochs.argmin(axis=2)]
    high, low = (np.take_along_axis(epochs, place[..., None], 2)[..., 0] for place in places)
    return np.stack([high, low, mean, jump, np.where(high - mean > mean - low, *places)], dtype=np.float32)


@dataclass
class Detector:
    """Judges the output of ``measure``."""

    onsets: np.ndarray  # (word,), in seconds
    times: np.ndarray  # of an epoch
    types: np.ndarray  # (sensor,)
    reach: float  # s: how far the filter spreads a pop to each side

    def spoilt(self, measures: np.ndarray) -> np.ndarray:
        """(word, sensor): the size in robust standard deviations of the artefact that spoils it, or 0."""
        found = np.zeros(measures.shape[1:], np.float32)
        if len(self.onsets) < _FEWEST_EPOCHS:
            return found
        scores = self._scores(measures)
        size, excess = scores[0], (scores / LIMITS[:, None, None]).max(axis=0)
        for sensor in np.flatnonzero(excess.max(axis=0) > 1).tolist():
            peaks = self.onsets + self.times[measures[4, :, sensor].astype(int)]
            events = list(self._events(size[:, sensor], excess[:, sensor], peaks))
            locked = self._recur(peaks[[word for word, _ in events]])
            for (word, near), recurs in zip(events, locked, strict=True):
                likeness = int(recurs) + self._is_shared(size[word], measures[4, word], sensor)
                if excess[near, sensor].max() > MARGIN**likeness:
                    hit = near[(size[near, sensor] > SMEAR) | (excess[near, sensor] > 1)]
                    found[hit, sensor] = np.maximum(found[hit, sensor], scores[:, word, sensor].max())
        return found

    def bad_sensors(self, spoilt: np.ndarray) -> dict[int, int]:
        """The sensors that cost too many epochs, and how many. What strikes most sensors is no one's fault."""
        costs = np.zeros(len(self.types), int)
        for kind in set(self.types):
            hit = spoilt[:, self.types == kind] > 0
            costs[self.types == kind] = hit[hit.sum(axis=1) <= max(1, hit.shape[1] / 2)].sum(axis=0)
        bad = (costs > BAD_SHARE * len(spoilt)) & (costs >= BAD_COUNT)
        return {} if bad.all() else {int(sensor): int(costs[sensor]) for sensor in np.flatnonzero(bad)}

    def _scores(self, measures: np.ndarray) -> np.ndarray:
        """(3, word, sensor): peak, step and mean, in standard deviations as the median epoch gives them."""
        high, low, mean, jump = measures[:4].astype(float)
        level = np.median(mean, axis=0)
        values = np.stack([np.maximum(high - level, level - low), jump, np.abs(mean - level)])
        counts = np.array([len(self.times), max(1, len(self.times) - 1), 1])
        # The median of the largest of n normal magnitudes, so that the epoch's length does not matter.
        scales = np.median(values, axis=1) / ndtri((1 + 0.5 ** (1 / counts)) / 2)[:, None]
        scales = np.maximum(scales, scales[0] / np.array([[1], [100], [20]]))  # a baseline can fix the mean
        return values / np.where(scales[0] > 0, scales, np.inf)[:, None]

    def _events(
        self, size: np.ndarray, excess: np.ndarray, peaks: np.ndarray
    ) -> Iterator[tuple[int, np.ndarray]]:
        """One sensor's excursions, largest first: the epoch with its peak, and those that it reaches."""
        centres, half = self.onsets + self.times.mean(), np.ptp(self.times) / 2 + _LATENCY
        free = np.ones(len(size), dtype=bool)
        candidates = np.flatnonzero(excess > 1)
        for word in candidates[np.argsort(-size[candidates])]:
            if free[word]:
                near = np.flatnonzero(free & (np.abs(centres - peaks[word]) <= self.reach + half))
                free[near] = False
                yield word, near

    def _recur(self, peaks: np.ndarray) -> np.ndarray:
        """Which peaks follow a word by a latency that at least two, and half of them all, share."""
        onsets = np.sort(self.onsets)
        latencies = np.arange(self.times[0], self.times[-1] + _LATENCY / 2, _LATENCY / 2)
        starts = peaks - latencies[:, None]
        locked = np.searchsorted(onsets, starts + _LATENCY) > np.searchsorted(onsets, starts - _LATENCY)
        best = locked[locked.sum(axis=1).argmax()]
        return best & (best.sum() >= max(2, len(peaks) / 2))

    def _is_shared(self, sizes: np.ndarray, samples: np.ndarray, sensor: int) -> bool:
        """Whether another sensor peaks with this one and most do not, as with a source in the brain."""
        alike, times = self.types == self.types[sensor], self.times[samples.astype(int)]
        typical = np.median(sizes[alike])
        joining = alike & (np.abs(times - times[sensor]) <= 3 * _LATENCY) & (sizes > max(4, 2 * typical))
        return bool(joining.sum() > 1)
