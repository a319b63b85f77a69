"""Take artefacts and bad sensors out of one recording's epochs, and apply its projections, all in place."""

from concurrent.futures import Executor
from typing import Any

import mne
import numpy as np

from meg_xr.epochs.artefacts import Detector, measure
from meg_xr.io.mne_warnings import collected

_BATCH_VALUES = 250_000  # so that a batch stays in the processor's cache


class Cleaner:
    """``data`` is (word, sensor, time). Its sensors ``good`` are the channels ``picks`` of ``info``."""

    def __init__(
        self,
        data: np.ndarray,
        good: np.ndarray,
        info: Any,
        picks: np.ndarray,
        pool: Executor,
        warned: list[str],
    ) -> None:
        self.data, self.good, self.types = data, good, np.array(info.get_channel_types(picks))
        self.rejected: list[tuple[int, str]] = []  # the row before any was taken out, and the reason
        self.bads: dict[str, str] = {}
        self._info, self._picks, self._pool, self._warned = info, picks, pool, warned
        step = max(1, _BATCH_VALUES // data[0].size)
        self._batches = [slice(start, start + step) for start in range(0, len(data), step)]

    def reject(self, onsets: np.ndarray, times: np.ndarray, reach: float) -> None:
        """Sensors are judged before the projections, which would spread their faults, and epochs after."""
        detector = Detector(onsets, times, self.types, reach)
        spoilt = detector.spoilt(self._measures())
        bad = detector.bad_sensors(spoilt)
        for sensor, count in bad.items():
            self.bads[self._name(sensor)] = f"artefacts in {count} of {len(onsets)} epochs"
            self.data[:, self.good[sensor]] = np.nan
        keep = ~np.isin(np.arange(len(self.good)), list(bad))
        self.good, self.types, self._picks = self.good[keep], self.types[keep], self._picks[keep]
        spoilt = spoilt[:, keep]
        if self.project():
            spoilt = Detector(onsets, times, self.types, reach).spoilt(self._measures())
        lost = spoilt.any(axis=1)
        for row in np.flatnonzero(lost):
            name = self._name(spoilt[row].argmax())
            self.rejected.append((int(row), f"artefact at {name}, of {spoilt[row].max():.0f} robust SD"))
        for place, row in enumerate(np.flatnonzero(~lost)):
            if place != row:
                self.data[place] = self.data[row]
        self.data = self.data[: np.count_nonzero(~lost)]

    def project(self) -> bool:
        """Apply the recording's pending projections, as ``mne.Epochs`` does. Says whether there were any."""
        if all(projection["active"] for projection in self._info["projs"]):
            return False
        with collected(self._warned):
            identity = mne.EvokedArray(np.eye(len(self._picks)), mne.pick_info(self._info, self._picks))
            projector = identity.apply_proj().data.astype(np.float32)

        def apply(words: slice) -> None:
            self.data[words, self.good] = projector @ self.data[words, self.good]

        list(self._pool.map(apply, self._batches))
        return True

    def _measures(self) -> np.ndarray:
        parts = self._pool.map(lambda words: measure(self.data[words])[..., self.good], self._batches)
        return np.concatenate(list(parts), axis=1)

    def _name(self, sensor: int) -> str:
        return self._info["ch_names"][self._picks[sensor]]
