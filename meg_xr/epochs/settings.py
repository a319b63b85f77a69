"""The preprocessing settings, checked once."""

from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from meg_xr.errors import InputError

MAX_TIMES = 20_000
MIN_FREQ = 0.005  # Hz; its filter is eleven minutes long
_REJECT = ("auto", True, None, False)
_WIDEST = 0.9  # the share of the epochs' band that a low-pass can keep and still stop at its end


@dataclass(frozen=True)
class Preprocessing:
    """See ``make_epochs``."""

    l_freq: float | None = 0.5
    h_freq: float | None = 30.0
    tmin: float = -0.2
    tmax: float = 0.6
    sfreq: float = 100.0
    baseline: Any = None
    clip: Any = None
    reject: Any = "auto"

    def __post_init__(self) -> None:
        for name in ("l_freq", "h_freq", "tmin", "tmax", "sfreq"):
            value = getattr(self, name)
            if value is not None or name not in ("l_freq", "h_freq"):
                object.__setattr__(self, name, _number(value, name))
        self._check_band()
        if not (self.reject is None or isinstance(self.reject, bool | str)) or self.reject not in _REJECT:
            raise InputError(f"reject must be 'auto', or None to keep every epoch, not {self.reject!r}.")
        object.__setattr__(self, "reject", "auto" if self.reject else None)
        if not self.tmin <= self.tmax or (self.tmax - self.tmin) * self.sfreq > MAX_TIMES:
            raise InputError(
                f"tmin={self.tmin:g} to tmax={self.tmax:g} must run forwards, in seconds, and hold at most "
                f"{MAX_TIMES} samples. The defaults are -0.2 and 0.6."
            )
        object.__setattr__(self, "baseline", _pair(self.baseline, "baseline", (self.tmin, self.tmax), "s"))
        object.__setattr__(self, "clip", _pair(self.clip, "clip", (0.0, 100.0), "percent"))
        if self.baseline and not self.in_baseline.any():
            raise InputError(f"baseline={self.baseline} holds no sample at {self.sfreq:g} Hz. Widen it.")
        if self.clip and not self.clip[0] < 50 < self.clip[1]:
            raise InputError(f"clip takes percentiles on both sides of 50, such as (5, 95), not {self.clip}.")

    def _check_band(self) -> None:
        edges = [edge for edge in (self.l_freq, self.h_freq) if edge is not None]
        if self.sfreq <= 0 or any(edge <= 0 for edge in edges) or edges != sorted(set(edges)):
            raise InputError(
                f"Frequencies must be positive, with l_freq below h_freq; got l_freq={self.l_freq}, "
                f"h_freq={self.h_freq}, sfreq={self.sfreq:g}. None turns an edge of the filter off."
            )
        if edges and edges[0] < MIN_FREQ:
            raise InputError(f"l_freq and h_freq must be at least {MIN_FREQ} Hz, or None for no edge.")
        if edges and edges[-1] > self.sfreq / 2:
            raise InputError(
                f"{edges[-1]:g} Hz would alias in epochs at sfreq={self.sfreq:g}. "
                f"Raise sfreq to {3 * edges[-1]:g}, or lower h_freq."
            )

    def low_pass(self, rate: float) -> tuple[float | None, float | str]:
        """The low-pass edge for a recording at ``rate`` and its transition band, which MNE may choose.

        Whatever passed above half of ``sfreq`` would alias, so the transition ends there at the latest.
        """
        nyquist = self.sfreq / 2
        if rate <= self.sfreq * (1 + 1e-9):
            return self.h_freq, "auto"
        if self.h_freq and self.h_freq + max(self.h_freq / 4, 2) <= nyquist:
            return self.h_freq, "auto"
        edge = min(self.h_freq or nyquist, _WIDEST * nyquist)
        if self.l_freq and self.l_freq >= edge:
            raise InputError(f"l_freq={self.l_freq:g} leaves no band that would not alias. Raise sfreq.")
        return edge, nyquist - edge

    @property
    def steps(self) -> np.ndarray:
        """The epoch's samples at ``sfreq``, counted from word onset."""
        return np.arange(round(self.tmin * self.sfreq), round(self.tmax * self.sfreq) + 1)

    @property
    def times(self) -> np.ndarray:
        return self.steps / self.sfreq

    @property
    def in_baseline(self) -> np.ndarray:
        return (self.times >= self.baseline[0] - 1e-9) & (self.times <= self.baseline[1] + 1e-9)

    def cut_at(self, onsets: np.ndarray, rate: float) -> np.ndarray:
        """The times in the recording that ``positions`` takes for these onsets."""
        return self.positions(onsets, rate)[:, 0] / rate - self.times[0]

    def positions(self, onsets: np.ndarray, rate: float) -> np.ndarray:
        """(word, time): where each epoch's samples lie in a recording sampled at ``rate``.

        At a multiple of ``sfreq`` they are the whole samples that MNE takes; otherwise they are fractions.
        """
        ratio = rate / self.sfreq
        if abs(ratio - round(ratio)) < 1e-9:
            return np.round(onsets * rate).astype(np.int64)[:, None] + self.steps * round(ratio)
        return (onsets[:, None] + self.times) * rate


def _number(value: Any, name: str) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not np.isfinite(float(value)):
        raise InputError(f"{name} must be a finite number, not {value!r}.")
    return float(value)


def _pair(value: Any, name: str, limits: tuple[float, float], unit: str) -> tuple[float, float] | None:
    """A range within ``limits``, where None stands for the limit."""
    if value is None or value is False:
        return None
    example = "(-0.2, 0)" if name == "baseline" else "(5, 95)"
    if not isinstance(value, list | tuple) or len(value) != 2:
        raise InputError(f"{name} must be None or a pair such as {example}, not {value!r}.")
    low, high = (
        limit if end is None else _number(end, name) for end, limit in zip(value, limits, strict=True)
    )
    if not limits[0] - 1e-9 <= low <= high <= limits[1] + 1e-9:
        raise InputError(f"{name}={value!r} must be a range within {limits} {unit}, such as {example}.")
    return low, high
