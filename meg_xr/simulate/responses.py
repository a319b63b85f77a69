"""The noise-free part of a simulation: which responses follow each word, where and when."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import scipy.signal

from meg_xr.errors import InputError
from meg_xr.schema import check_words
from meg_xr.simulate.effects import Effect
from meg_xr.simulate.helmet import Helmet, helmet
from meg_xr.simulate.noise import passband

NOISE_LEVEL = 1e-13  # T: the noise's standard deviation after the default filter
MAX_VALUES = 2_000_000_000  # samples x sensors of one continuous signal

# Streams of random numbers, so that changing one part of a simulation leaves the others as they were.
_WEIGHTS, _GAIN, NOISE, MISSING = range(4)

# Every word evokes these: latency, width, and size in standard deviations of the noise.
COMMON = ((0.1, 0.025, 0.4), (0.2, 0.04, -0.2))


@dataclass(frozen=True)
class Response:
    latency: float
    width: float
    amplitudes: np.ndarray  # (word,)
    topography: np.ndarray  # (sensor,), in standard deviations of the noise

    def waveform(self, times: np.ndarray) -> np.ndarray:
        return np.exp(-0.5 * ((times - self.latency) / self.width) ** 2)


@dataclass(frozen=True)
class Simulation:
    words: pd.DataFrame
    sensors: Helmet
    effects: tuple[Effect, ...]
    responses: tuple[Response, ...]  # the effects', then the common ones
    gains: np.ndarray  # (subject, response)
    seed: int

    @property
    def subjects(self) -> list[str]:
        return [f"{number + 1:02d}" for number in range(len(self.gains))]

    def mixing(self, subject: int) -> np.ndarray:
        """(sensor, response)"""
        topographies = np.stack([response.topography for response in self.responses], axis=1)
        return (topographies * self.gains[subject]).astype(np.float32)

    def sources(
        self, rows: np.ndarray | slice, onsets: np.ndarray, n_samples: int, sfreq: float
    ) -> np.ndarray:
        """(response, sample): summed responses to the words ``rows``, which start at samples ``onsets``."""
        sources = np.empty((len(self.responses), n_samples), np.float32)
        for source, response in zip(sources, self.responses, strict=True):
            reach = int(np.ceil((abs(response.latency) + 5 * response.width) * sfreq))
            impulses = np.bincount(onsets, response.amplitudes[rows], n_samples)
            waveform = response.waveform(np.arange(-reach, reach + 1) / sfreq)
            source[:] = scipy.signal.oaconvolve(impulses, waveform, mode="same")
        return sources


def plant(
    words: pd.DataFrame,
    effects: Effect | Sequence[Effect],
    subjects: int,
    sessions: int,
    n_sensors: int,
    seed: int,
    *,
    filtered: bool,
    evoked: bool | None = True,
) -> Simulation:
    """Check the arguments that both simulators share, and size the responses.

    ``filtered`` says whether the responses will pass through the default filter, which lowers their peaks.
    """
    check_words(words, ("text", "onset", "story"))
    if (untimed := ~np.isfinite(pd.to_numeric(words["onset"], errors="coerce").to_numpy(float))).any():
        raise InputError(f"The word {words.index[int(untimed.argmax())]} has no onset in seconds.")
    for name, value, least in (("subjects", subjects, 1), ("sessions", sessions, 1), ("seed", seed, 0)):
        if not isinstance(value, int | np.integer) or value < least:
            raise InputError(f"{name} must be a whole number of at least {least}, not {value!r}.")
    effects = tuple(effects) if isinstance(effects, Sequence) else (effects,)
    if not all(isinstance(effect, Effect) for effect in effects):
        raise InputError("effects must be a list of simulate.Effect(features, ...).")
    sensors, evoked = helmet(n_sensors), bool(effects) if evoked is None else evoked
    responses = [
        _planted(effect, words, sensors, np.random.default_rng([seed, _WEIGHTS, number]), filtered)
        for number, effect in enumerate(effects)
    ]
    left, right = (sensors.patch(sensors.locate(f"{side} temporal"), 0.05) for side in ("left", "right"))
    responses += [
        Response(at, width, np.ones(len(words)), evoked * size * (left - right)) for at, width, size in COMMON
    ]
    gains = [
        np.random.default_rng([seed, _GAIN, n]).lognormal(0, 0.1, len(responses)) for n in range(subjects)
    ]
    return Simulation(words, sensors, effects, tuple(responses), np.array(gains), seed)


def check_size(n_samples: int, n_sensors: int, sfreq: float) -> None:
    if n_samples * n_sensors > MAX_VALUES:
        raise InputError(
            f"The words span {n_samples / sfreq / 3600:.1f} hours: more than {MAX_VALUES:,} values at "
            f"{sfreq:g} Hz and {n_sensors} sensors. Check that onsets are in seconds, or lower sfreq."
        )


def _planted(
    effect: Effect, words: pd.DataFrame, sensors: Helmet, rng: np.random.Generator, filtered: bool
) -> Response:
    size = np.sqrt(effect.strength / (1 - effect.strength))
    if filtered:
        frequencies = np.arange(0.005, 200, 0.01)
        spectrum = np.exp(-2 * (np.pi * effect.width * frequencies) ** 2)
        size /= np.average(passband(frequencies), weights=spectrum)
    topography = size * sensors.patch(sensors.locate(effect.place), effect.spread)
    return Response(effect.latency, effect.width, effect.amplitudes(words, rng), topography)
