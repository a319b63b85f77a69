"""What to plant: a response whose size in each word is a linear function of its features."""

from dataclasses import KW_ONLY, dataclass, field

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from meg_xr.errors import InputError
from meg_xr.features.arrays import as_features, on_words
from meg_xr.schema import check_dims


@dataclass(frozen=True, eq=False)
class Effect:
    """A response to every word, scaled by a linear function of its features.

    It is a Gaussian in time and a Gaussian over the helmet.

    Parameters
    ----------
    features
        A (``word``, ``feature``) array, joined to the words by label.
    latency, width
        The peak's time after word onset, and its standard deviation, in seconds.
    place
        Where it peaks: a sensor's name, or one of ``PLACES``. Those are "left" or "right" with "temporal",
        "frontal" or "parietal"; "central"; and "occipital".
    strength
        Its share of the variance at that peak after the default filter, which is about the best ``r2`` that a
        model can reach there.
    spread
        The standard deviation of its topography, in metres.
    weights
        The function: one number per feature. By default it is drawn from the simulation's seed, and favours the
        features' leading components.
    """

    features: xr.DataArray = field(repr=False)
    latency: float = 0.3
    width: float = 0.05
    place: str = "left temporal"
    strength: float = 0.1
    _: KW_ONLY
    spread: float = 0.04
    weights: ArrayLike | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        check_dims(self.features, "An effect's features", ("word", "feature"))
        limits = {"latency": (-2, 2), "width": (0.005, 0.5), "strength": (0, 0.999), "spread": (0.001, 1)}
        for name, (low, high) in limits.items():
            if not low <= getattr(self, name) <= high:
                raise InputError(
                    f"An effect's {name} must be between {low} and {high}, not {getattr(self, name)}. "
                    "Times are in seconds, distances in metres, and strength is a share of variance."
                )
        n_features = self.features.sizes["feature"]
        if self.weights is not None and np.shape(self.weights) != (n_features,):
            raise InputError(
                f"An effect's weights must be one number for each of its {n_features} features, "
                f"not of shape {np.shape(self.weights)}."
            )

    def amplitudes(self, words: pd.DataFrame, rng: np.random.Generator) -> np.ndarray:
        """The response's size in each word, with mean 0 and variance 1."""
        values = self._rows(words)
        values -= values.mean(0)
        if self.weights is None:
            spread = values.std(0)
            values /= np.where(spread > 0, spread, 1)
            # A random mix of the rows lies mostly along the leading components, which ridge learns first.
            weights = rng.standard_normal(len(values)) @ values
            weights *= np.sign(weights.sum())
        else:
            weights = np.asarray(self.weights, float)
        amplitudes = values @ weights
        if not amplitudes.std() > 0:
            raise InputError("An effect is the same in every word. Give it features and weights that vary.")
        return amplitudes / amplitudes.std()

    def _rows(self, words: pd.DataFrame) -> np.ndarray:
        own = on_words(self.features, as_features(words, np.zeros(len(words))), "An effect's features")
        values = own.transpose("word", "feature").values.astype(float, order="C")
        if (broken := ~np.isfinite(values).all(1)).any():
            raise InputError(f"An effect's features are not finite at {words.index[int(broken.argmax())]}.")
        return values
