"""Small labelled arrays with a known linear effect, and a log of the units that a block of code computes."""

from collections import Counter
from contextlib import contextmanager

import numpy as np
import xarray as xr

from meg_xr.scheduling import observe


def word_coords(lengths):
    story = np.repeat([f"s{number}" for number in range(len(lengths))], lengths).astype(object)
    ordinal = np.concatenate([np.arange(length) for length in lengths])
    return {
        "word": [f"{name}/{number:04d}" for name, number in zip(story, ordinal, strict=True)],
        "story": ("word", story),
        "text": ("word", [f"w{number}" for number in range(len(story))]),
    }


def as_features(values, epochs):
    coords = {"word": epochs.word.values, "text": ("word", epochs.text.values)}
    return xr.DataArray(values, dims=("word", "feature"), coords=coords)


def problem(
    lengths=(60, 80, 70, 90), n_features=6, sensors=3, times=4, subjects=1, effect=0.5, seed=0, x=None
):
    """Epochs, and the features that drive them with a gain rising from 0 to ``effect`` over the targets."""
    rng = np.random.default_rng(seed)
    n_words = sum(lengths)
    if x is None:
        x = rng.normal(size=(n_words, n_features)) @ rng.normal(size=(n_features, n_features)) + 3
    signal = (x - x.mean(axis=0)) @ rng.normal(size=(x.shape[1], sensors * times))
    signal *= np.linspace(0, effect, sensors * times) / signal.std(axis=0)
    values = signal.reshape(n_words, sensors, times, 1) + rng.normal(size=(n_words, sensors, times, subjects))
    coords = word_coords(lengths) | {
        "sensor": [f"S{number}" for number in range(sensors)],
        "time": np.arange(times) / 100,
        "subject": [f"{number + 1:02d}" for number in range(subjects)],
    }
    epochs = xr.DataArray(
        values.astype(np.float32), dims=("word", "sensor", "time", "subject"), coords=coords
    )
    return epochs, as_features(x, epochs)


def targets(array, subject=0):
    """One subject's (word, target) matrix."""
    return array.isel(subject=subject).values.reshape(array.sizes["word"], -1).astype(float)


class Computed(list):
    def planned(self, units, pending):
        pass

    def finished(self, unit, error):
        self.append(unit)

    @property
    def kinds(self):
        return dict(Counter(unit.kind for unit in self))


@contextmanager
def computed():
    with observe(units := Computed()):
        yield units
