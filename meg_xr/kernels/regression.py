"""Least squares without a penalty, in a basis that keeps it well conditioned."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import orth

from meg_xr.kernels.decompose import standardise

# Features are often float32, whose rounding hides an exact dependence up to about this size.
_TOLERANCE = 1e-5


@dataclass
class Collinear:
    """The features that follow from the others."""

    columns: list[int]


@dataclass
class Regression:
    """The regressors are ``(features - mean) @ loadings`` and a constant.

    ``scores`` is what the nuisance leaves of the regressors, with ``Z'Z = n I``. ``mapping`` turns their
    coefficients, and last the constant's, into a slope per feature.
    """

    mean: np.ndarray
    loadings: np.ndarray
    scores: np.ndarray
    mapping: np.ndarray
    levels: np.ndarray  # mask: the one-hot columns that absorb the constant


def _one_hot_set(features: np.ndarray, used: np.ndarray) -> np.ndarray:
    """The first run of columns of which every row has exactly one; failing that, all of the 0/1 columns."""
    binary = np.flatnonzero(np.isin(features, (0, 1)).all(axis=0) & used)
    levels = np.zeros(len(used), bool)
    for first in range(len(binary)):
        totals = np.cumsum(features[:, binary[first:]], axis=1)
        if len(complete := np.flatnonzero((totals == 1).all(axis=0))):
            levels[binary[first : first + complete[0] + 1]] = True
            return levels
    if len(binary):
        weights = np.linalg.lstsq(features[:, binary], np.ones(len(features)))[0]
        if np.allclose(features[:, binary] @ weights, 1) and np.allclose(weights, weights.round().clip(0, 1)):
            levels[binary] = weights > 0.5
    return levels


def regression(features: np.ndarray, nuisance: np.ndarray | None) -> Regression | Collinear:
    """A column of zeros gets NaN. Any dependence but one full one-hot set's gives ``Collinear``."""
    features = features.astype(float)
    used = np.count_nonzero(features, axis=0) > 0
    levels = _one_hot_set(features, used)
    # The first level is the reference: its waveform is the constant's.
    free = np.flatnonzero(used & ~(levels & (np.cumsum(levels) == 1)))
    columns, spread = standardise(features[:, free])
    if nuisance is not None:
        basis = orth(standardise(nuisance)[0], _TOLERANCE)
        columns -= basis @ (basis.T @ columns)
    values, vectors = np.linalg.eigh(columns.T @ columns / len(columns))
    if (null := values < _TOLERANCE**2).any():
        return Collinear(free[np.abs(vectors[:, null]).max(axis=1) > 1e-3].tolist())
    # Of all whitenings this one keeps each regressor closest to its own feature.
    whitening = vectors / np.sqrt(values) @ vectors.T
    loadings, mean = np.zeros((len(used), len(free))), features.mean(axis=0)
    loadings[free] = whitening / spread[:, None]
    mapping = np.column_stack([loadings, levels])
    mapping[levels, :-1] -= mean @ loadings
    mapping[~used] = np.nan
    return Regression(mean, loadings, columns @ whitening, mapping, levels)
