"""What is left of one feature space after its ridge prediction from another."""

from typing import NamedTuple

import numpy as np
import xarray as xr
from pydantic import PositiveFloat

from meg_xr.errors import InputError
from meg_xr.features.arrays import check_features, held_out_parts, on_words
from meg_xr.features.kinds import kind, outlining
from meg_xr.schema import check_dims

# Penalties per training word, for standardised predictors.
_GRID = np.logspace(-6, 3, 28)


class _Sums(NamedTuple):
    n: int
    x: np.ndarray
    y: np.ndarray
    xx: np.ndarray
    xy: np.ndarray
    yy: float


@kind(keys={"features": "of"}, grid=["removed"])
def residual(
    features: xr.DataArray, removed: xr.DataArray, *, alpha: PositiveFloat | None = None
) -> xr.DataArray:
    """One space minus its ridge prediction from another, fitted on the other stories.

    A single story is cut into five contiguous parts.

    Parameters
    ----------
    features
        The space to keep.
    removed
        The space to remove. It is standardised on the training words.
    alpha
        The penalty. Default: chosen by generalised cross-validation on the training words.
    """
    check_features(features, "The features", ["story"])
    for array in (features, removed):
        check_dims(array, "The features of a residual", ("word", "feature"))
    if alpha is not None and not 0 < alpha < np.inf:
        raise InputError(f"alpha must be a positive number, not {alpha!r}.")
    features = features.transpose("word", "feature")
    removed = on_words(removed, features, "The removed features").transpose("word", "feature")
    parts = held_out_parts(features["story"])
    if len(features) - max(map(len, parts)) < 3:
        raise InputError(
            f"A residual is fitted on the other stories' words, and {len(features)} words leave too few."
        )
    if outlining():
        return features
    x, y = _centred(removed), _centred(features)
    total = _sums(x, y)
    left = np.empty(y.shape, dtype=np.float32)
    for rows in parts:
        train = _Sums(*(whole - held for whole, held in zip(total, _sums(x[rows], y[rows]), strict=True)))  # type: ignore[operator,arg-type]
        left[rows] = y[rows] - train.y / train.n - (x[rows] - train.x / train.n) @ _weights(train, alpha)
    return features.copy(data=left).assign_attrs(
        kind="residual", removed_context=removed.attrs.get("context", np.nan)
    )


def _centred(features: xr.DataArray) -> np.ndarray:
    """In float64 and near zero, so that differences of sums keep their precision."""
    values = features.values.astype(np.float64)
    for label in features["word"].values[~np.isfinite(values).all(axis=1)][:1]:
        raise InputError(f"The features of a residual are not finite at the word {label}. Fill or drop it.")
    return values - values.mean(axis=0)


def _sums(x: np.ndarray, y: np.ndarray) -> _Sums:
    return _Sums(len(x), x.sum(axis=0), y.sum(axis=0), x.T @ x, x.T @ y, float(np.vdot(y, y)))


def _weights(train: _Sums, alpha: float | None) -> np.ndarray:
    """Ridge weights on the unscaled predictors, from one decomposition."""
    gram = train.xx - np.outer(train.x, train.x / train.n)
    cross = train.xy - np.outer(train.x, train.y / train.n)
    variance = np.diag(gram) / train.n
    varies = variance > 1e-10 * np.diag(train.xx) / train.n
    scale = np.where(varies, 1 / np.sqrt(np.where(varies, variance, 1)), 0)[:, None]
    eigenvalues, basis = np.linalg.eigh(gram * scale * scale.T)
    eigenvalues = eigenvalues.clip(0)
    z = basis.T @ (cross * scale)
    if alpha is None:
        alphas = _GRID[:, None] * train.n
        explained = (eigenvalues + 2 * alphas) / (eigenvalues + alphas) ** 2 @ (z**2).sum(axis=1)
        error = train.yy - train.y @ train.y / train.n - explained
        freedom = train.n - 1 - (eigenvalues / (eigenvalues + alphas)).sum(axis=1)
        # The criterion is 0/0 where the fit interpolates the training words.
        alpha = alphas[np.argmin(np.where(freedom > 1, error / freedom**2, np.inf)), 0]
    return scale * (basis @ (z / (eigenvalues + alpha)[:, None]))
