"""Filter a recording and cut its epochs in one pass, a block of time at once.

The filter is MNE's own design, applied by overlap-save in float32. Only the blocks that hold words are read,
and the whole signal is never in memory.
"""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise
from typing import Any

import mne
import numpy as np
from scipy import fft
from threadpoolctl import threadpool_info

from meg_xr.epochs.rejection import Cleaner
from meg_xr.epochs.settings import Preprocessing
from meg_xr.errors import InputError
from meg_xr.io.bids import Entry
from meg_xr.io.mne_warnings import collected
from meg_xr.io.raw import has_mixed_rates, open_raw
from meg_xr.schema import SENSOR_CHUNK
from meg_xr.store import Output

_MAX_THREADS = 4
_READ_VALUES = 400_000  # per read, so that MNE's float64 copies stay in the processor's cache
_FFT_CHANNELS = 8
_SPLINE_MARGIN = 24  # samples in which a cubic spline's response falls below float32 precision


@dataclass(frozen=True)
class Cut:
    """What to take from one recording."""

    onsets: np.ndarray  # seconds from its first sample
    sensors: list[str]
    bads: list[str]
    segments: list[tuple[int, int]]  # stretches of samples that are filtered apart
    grade: int | None = None  # of gradient compensation, where a CTF recording needs another


@lru_cache(maxsize=8)
def design_filter(settings: Preprocessing, rate: float) -> np.ndarray:
    """The taps of MNE's default zero-phase filter, with a low-pass that lets nothing alias."""
    h_freq, transition = settings.low_pass(rate)
    if settings.l_freq is None and h_freq is None:
        return np.ones(1)
    with collected([]):  # MNE warns only of a filter that is longer than the data given
        return mne.filter.create_filter(None, rate, settings.l_freq, h_freq, h_trans_bandwidth=transition)


def block_length(n_taps: int, settings: Preprocessing, rate: float, n_samples: int) -> int:
    """Long enough that little of a block is overlap."""
    overlap = n_taps + 2 * _SPLINE_MARGIN + int((len(settings.steps) + 1) * rate / settings.sfreq)
    wanted = max(8192, (8 if overlap < 20_000 else 2) * overlap)
    return fft.next_fast_len(min(wanted, n_samples + overlap), real=True)


def memory_needed(settings: Preprocessing, rate: float, n_samples: int, n_words: int, n_sensors: int) -> int:
    """Peak bytes of ``cut_epochs`` and of storing its result."""
    length = block_length(len(design_filter(settings, rate)), settings, rate, n_samples)
    epochs = 4 * n_words * len(settings.steps) * (n_sensors + SENSOR_CHUNK)
    blocks = _MAX_THREADS * (4 * length * (n_sensors + 5 * _FFT_CHANNELS) + 32 * _READ_VALUES)
    scores = 200 * n_words * n_sensors  # with which artefacts are found
    return int(epochs + max(blocks, scores, 1.3 * epochs) + 100e6)


def cut_epochs(entry: Entry, cut: Cut, settings: Preprocessing) -> Output:
    """The unit of work: ``data`` is (word, sensor, time), with NaN for bad sensors.

    Its attributes give the reason for each of the ``rejected`` words, which have no row, and for each of the
    ``bad_sensors`` found, and list MNE's ``warnings``.
    """
    good = np.flatnonzero([name not in cut.bads for name in cut.sensors])
    data = np.empty((len(cut.onsets), len(cut.sensors), len(settings.steps)), np.float32)
    data[:, np.setdiff1d(np.arange(len(cut.sensors)), good)] = np.nan
    warned: list[str] = []
    with open_raw(entry) as raw, ThreadPoolExecutor(_threads()) as pool:
        picks = np.array([raw.ch_names.index(cut.sensors[i]) for i in good])
        with collected(warned):
            _prepare(raw, picks, cut.grade, str(entry.raw))
        cutter = _Cutter(raw, picks, settings, cut.onsets, str(entry.raw))

        def fill(block: tuple[np.ndarray, tuple[int, int]]) -> None:
            with collected(warned, alone=False):
                epochs = cutter.epochs(*block)
            if settings.baseline:
                epochs -= epochs[..., settings.in_baseline].mean(axis=-1, keepdims=True, dtype=np.float64)
            data[block[0][:, None], good] = epochs

        list(pool.map(fill, cutter.blocks(cut.segments)))
        cleaner = Cleaner(data, good, raw.info, picks, pool, warned)
        if settings.reject:
            cleaner.reject(cut.onsets, settings.times, cutter.margin / raw.info["sfreq"])
        else:
            cleaner.project()
    if not len(data := cleaner.data):
        raise InputError(f"Every epoch of {entry.raw} has an artefact. Clean it, or pass reject=None.")
    if settings.clip:
        for kind in set(cleaner.types):
            _clip(data, cleaner.good[cleaner.types == kind], settings.clip)
    attrs = {"rejected": cleaner.rejected, "bad_sensors": cleaner.bads, "warnings": sorted(set(warned))}
    return Output({"data": data}, attrs, {"data": (len(data), SENSOR_CHUNK, data.shape[2])})


def _prepare(raw: Any, picks: np.ndarray, grade: int | None, name: str) -> None:
    if has_mixed_rates(raw, picks):
        raw.load_data()
    if grade is not None:
        try:
            raw.apply_gradient_compensation(grade)
        except (ValueError, RuntimeError) as error:
            raise InputError(
                f"{name} has gradient compensation of grade {raw.compensation_grade}, and cannot be given the "
                f"grade {grade} of other recordings ({error}). Save them all at one grade."
            ) from error


def _threads() -> int:
    """The cores that this task may use, which the scheduler has set as BLAS's limit."""
    limits = [pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"]
    return min([_MAX_THREADS, *limits])


def _clip(data: np.ndarray, sensors: np.ndarray, percentiles: tuple[float, float]) -> None:
    low, high = np.percentile(data.take(sensors, axis=1), percentiles, overwrite_input=True)
    for sensor in sensors:
        np.clip(data[:, sensor], np.float32(low), np.float32(high), out=data[:, sensor])


class _Cutter:
    def __init__(
        self, raw: Any, picks: np.ndarray, settings: Preprocessing, onsets: np.ndarray, name: str
    ) -> None:
        self.raw, self.picks, self.name = raw, picks, name
        rate = raw.info["sfreq"]
        self.positions = settings.positions(onsets, rate)
        self.between_samples = self.positions.dtype.kind == "f"
        taps = design_filter(settings, rate)
        self.length = block_length(len(taps), settings, rate, raw.n_times)
        self.margin = len(taps) // 2 + _SPLINE_MARGIN
        centred = np.roll(np.pad(taps, (0, self.length - len(taps))), -(len(taps) // 2))
        response = fft.rfft(centred).real
        if self.between_samples:  # then the filter also turns samples into a cubic spline's coefficients
            response *= 3 / (2 + np.cos(2 * np.pi * fft.rfftfreq(self.length)))
        buffer = max(1, round(min(self.raw.buffer_size_sec, 2) * rate))  # files hold whole buffers
        self.step = buffer * max(1, _READ_VALUES // (len(picks) * buffer))
        self.gain = taps.sum()
        self.response = np.repeat(response, 2).astype(np.float32)  # for real and imaginary parts
        self.filters = len(taps) > 1 or self.between_samples

    def blocks(self, segments: list[tuple[int, int]]) -> Iterator[tuple[np.ndarray, tuple[int, int]]]:
        """The words that fit in each block, and the segment that they lie in."""
        order = np.argsort(self.positions[:, 0], kind="stable")
        first, last = self.positions[order, 0], self.positions[order, -1]
        starts = np.array([start for start, _ in segments])
        i = 0
        while i < len(order):
            segment = segments[np.searchsorted(starts, first[i], side="right") - 1]
            reach = min(int(first[i]) + self.length - 2 * self.margin, segment[1])
            stop = max(i + 1, int(np.searchsorted(last, reach)))
            yield order[i:stop], segment
            i = stop

    def epochs(self, words: np.ndarray, segment: tuple[int, int]) -> np.ndarray:
        """(word, sensor, time) for one block's words."""
        start = int(self.positions[words[0], 0]) - self.margin
        positions = self.positions[words] - start
        signal, level = self._block(start, start + int(positions[-1, -1]) + 1 + self.margin, segment)
        epochs = np.empty((len(words), len(signal), positions.shape[1]), np.float32)
        samples, weights = _spline_taps(positions) if self.between_samples else (positions, None)
        for first in range(0, len(signal), _FFT_CHANNELS):
            rows = slice(first, first + _FFT_CHANNELS)
            filtered = signal[rows]
            if self.filters:
                spectrum = fft.rfft(filtered)
                spectrum.view(np.float32)[:] *= self.response
                filtered = fft.irfft(spectrum, self.length, overwrite_x=True)
            taken = filtered.take(samples, axis=1)
            epochs[:, rows] = (taken if weights is None else (taken * weights).sum(axis=1)).swapaxes(0, 1)
        epochs += (self.gain * level).astype(np.float32)
        if not np.isfinite(epochs).all():
            raise self._not_finite(signal, start, segment)
        return epochs

    def _block(self, start: int, stop: int, segment: tuple[int, int]) -> tuple[np.ndarray, np.ndarray]:
        """Samples ``start:stop`` minus each channel's level, mirrored past the segment's ends as in MNE."""
        low, high = max(start, segment[0]), min(stop, segment[1])
        signal = np.empty((len(self.picks), self.length), np.float32)
        signal[:, stop - start :] = 0
        inside = signal[:, low - start : high - start]
        for at, until in pairwise([low, *range(low - low % self.step + self.step, high, self.step), high]):
            part = self._read(at, until)
            if at == low:  # an offset far above the signal would use up float32's digits
                level = np.nan_to_num(part[:, :1], posinf=0, neginf=0) * self.filters
            part -= level
            inside[:, at - low : until - low] = part
        before, after = signal[:, : low - start][:, ::-1], signal[:, high - start : stop - start]
        for outside, inward in ((before, inside), (after, inside[:, ::-1])):
            count = min(outside.shape[1], inward.shape[1] - 1)
            outside[:, :count] = 2 * inward[:, :1] - inward[:, 1 : count + 1]
            outside[:, count:] = -level
        return signal, level

    def _read(self, start: int, stop: int) -> np.ndarray:
        try:
            part = self.raw.get_data(self.picks, start, stop)
            return part.copy() if self.raw.preload else part
        except (ValueError, RuntimeError, AssertionError, IndexError, TypeError, AttributeError) as error:
            raise InputError(
                f"{self.name} is cut short or damaged at {start / self.raw.info['sfreq']:.0f} s "
                f"({error}). Fetch or copy it again."
            ) from error

    def _not_finite(self, signal: np.ndarray, start: int, segment: tuple[int, int]) -> InputError:
        first = max(start, segment[0])
        row, sample = divmod(
            int(np.argmin(np.isfinite(signal[:, first - start :]))), self.length - first + start
        )
        return InputError(
            f"{self.name} has NaN or infinite values in {self.raw.ch_names[self.picks[row]]!r} at "
            f"{(first + sample) / self.raw.info['sfreq']:.3f} s. Repair them, or name that sensor in bads=."
        )


def _spline_taps(positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The four coefficients around each position, and the cubic B-spline's weights for them."""
    whole = np.floor(positions).astype(np.int64)
    t = positions - whole
    weights = np.stack([(1 - t) ** 3, 4 + 3 * t**2 * (t - 2), 4 + 3 * (1 - t) ** 2 * (-1 - t), t**3]) / 6
    return whole + np.arange(-1, 3)[:, None, None], weights.astype(np.float32)
