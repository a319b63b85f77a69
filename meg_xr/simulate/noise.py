"""Continuous sensor noise, of unit variance within the default pass band."""

from collections.abc import Iterable, Iterator

import numpy as np
import scipy.fft

from meg_xr.schema import SENSOR_CHUNK
from meg_xr.simulate.helmet import Helmet, farthest_points

NOISES = ("1/f", "correlated", "drifting", "heavy-tailed", "skewed", "white")

_SOURCES = 24  # background sources that neighbouring sensors share
_SHARED = 0.6  # their share of each sensor's variance


def passband(frequencies: np.ndarray) -> np.ndarray:
    """Close to the gain of MNE's default 0.5-30 Hz filter."""
    return np.interp(frequencies, [0, 0.5, 30, 37.5], [0, 1, 1, 0])


def noise_chunks(
    kind: str,
    sensors: Helmet,
    chunks: Iterable[int],
    n_samples: int,
    sfreq: float,
    *,
    filtered: bool,
    seed: tuple[int, ...],
) -> Iterator[np.ndarray]:
    """Yield (sensor, sample) noise for each chunk of ``SENSOR_CHUNK`` sensors.

    A chunk depends on ``seed`` and its own number alone, so it can be made without the others.
    """
    frequencies = scipy.fft.rfftfreq(2 * scipy.fft.next_fast_len(n_samples // 2 + 1, real=True), 1 / sfreq)
    pink = np.maximum(frequencies, 0.1) ** -0.5
    pink /= np.linalg.norm(pink * passband(frequencies))
    if filtered:
        pink *= passband(frequencies)

    def draw(rng: np.random.Generator, rows: int, spectrum: np.ndarray = pink) -> np.ndarray:
        return _coloured(rng, rows, spectrum)[:, :n_samples]

    if kind == "correlated":
        mixing = _mixing(sensors)
        sources = draw(np.random.default_rng([*seed, 0]), mixing.shape[1])
    for chunk in chunks:
        rng = np.random.default_rng([*seed, 1 + chunk])
        picks = slice(chunk * SENSOR_CHUNK, (chunk + 1) * SENSOR_CHUNK)
        rows = len(sensors.names[picks])
        noise = rng.standard_normal((rows, n_samples), np.float32) if kind == "white" else draw(rng, rows)
        if kind == "correlated":
            noise *= (1 - _SHARED) ** 0.5
            noise += mixing[picks] @ sources
        elif kind == "drifting":  # half of the variance wanders over tens of seconds
            slow = 1 / (1 + (frequencies / 0.01) ** 2)
            noise = (noise + draw(rng, rows, slow / np.linalg.norm(slow))) * 0.5**0.5
        elif kind == "heavy-tailed":  # Student's t with three degrees of freedom
            noise /= np.sqrt(sum(draw(rng, rows) ** 2 for _ in range(3)))
        elif kind == "skewed":  # log-normal
            noise = (np.exp(noise) - np.e**0.5) / (np.e * (np.e - 1)) ** 0.5
        yield noise


def _coloured(rng: np.random.Generator, rows: int, spectrum: np.ndarray) -> np.ndarray:
    """Gaussian series with this amplitude spectrum; their variance is the sum of its squares."""
    band = np.trim_zeros(spectrum, "b").astype(np.float32) * 3**0.5
    # Uniform numbers are several times quicker to draw, and a sum of so many is Gaussian all the same.
    coefficients = rng.random((rows, 2 * len(band)), np.float32).view(np.complex64)
    coefficients -= 0.5 + 0.5j
    coefficients *= band
    return scipy.fft.irfft(coefficients, 2 * (len(spectrum) - 1), norm="forward", overwrite_x=True)


def _mixing(sensors: Helmet) -> np.ndarray:
    patches = np.stack(
        [sensors.patch(pick, 0.05) for pick in farthest_points(sensors.positions, _SOURCES)], 1
    )
    return (_SHARED**0.5 * patches / np.linalg.norm(patches, axis=1, keepdims=True)).astype(np.float32)
