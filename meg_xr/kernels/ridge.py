"""Nested ridge for a batch of targets, from their products with the features.

Each fold minimises ``|y - b - Xw|² + alpha |w|²`` on its standardised training words. In that set's
eigenbasis (eigenvalues l, ``z = scores' y``) the solution is ``z / (l + alpha)``.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from array_api_compat import array_namespace

from meg_xr.kernels.arrays import Array, column_dots, to_numpy
from meg_xr.kernels.decompose import Inner, Outer, Plan
from meg_xr.kernels.sums import Products, as_rows


class FoldSums(NamedTuple):
    """Per (fold, target), over the fold's test words. Squares and products are about their own means."""

    n_words: np.ndarray  # (fold, 1)
    mean: np.ndarray
    squares: np.ndarray
    training_mean: np.ndarray
    predicted_mean: np.ndarray
    predicted_squares: np.ndarray
    products: np.ndarray


def _validation_errors(inner: Inner, cross: Products, alphas: Array) -> Iterator[tuple[int, Array]]:
    """Each validation set's squared error, less a constant, as (alpha, target).

    With ``f = 1 / (l + alpha)`` it is ``(fz)' M (fz) - 2 (fz)' c``. Since
    ``f_i f_j = (f_i - f_j) / (l_j - l_i)``, one product with the coupling matrix serves all alphas.
    """
    shrink = 1 / (inner.eigenvalues + alphas[:, None])
    with_mean = inner.axes.T @ cross.over(inner.train)
    z = with_mean[:-1]
    for validation in inner.validations:
        linear = validation.coupling @ with_mean
        linear -= inner.axes[:, :-1].T @ cross.over(validation.words)
        linear *= z
        square = validation.diagonal * z
        if len(validation.tied):
            square[validation.tied] += validation.within_ties @ z[validation.tied]
        square *= z
        yield validation.serves, (2 * shrink) @ linear + (shrink * shrink) @ square


def choose_penalties(plan: Plan, cross: Products) -> np.ndarray:
    """The best ``weighting * n_alphas + alpha`` index for each (fold, target). Ties go to the first."""
    folds, n_alphas, n_targets = plan.outer[0], plan.alphas.shape[0], cross.right.shape[1]
    errors = np.zeros((max(fold.group for fold in folds) + 1, len(plan.outer), n_alphas, n_targets))
    for weighting, inners in enumerate(plan.inner):
        for inner in inners:
            for group, error in _validation_errors(inner, cross, plan.alphas):
                errors[group, weighting] += to_numpy(error)
    return errors.reshape(len(errors), -1, n_targets).argmin(axis=1)[[fold.group for fold in folds]]


def _solutions(
    plan: Plan, training: Array, fold: int, choice: np.ndarray
) -> Iterator[tuple[Outer, Any, Array]]:
    """For each weighting in use: its basis, the targets that chose it, and their (k, target) weights."""
    weightings, alphas = np.divmod(choice, plan.alphas.shape[0])
    for weighting in np.unique(weightings):
        outer, targets = plan.outer[weighting][fold], as_rows(weightings == weighting)
        weights = outer.axes[:, :-1].T @ training[:, targets]
        weights /= outer.eigenvalues[:, None] + plan.alphas[alphas[targets]]
        yield outer, targets, weights


def sum_folds(plan: Plan, cross: Products, choice: np.ndarray) -> FoldSums:
    """Score each fold at its chosen penalties, without forming predictions."""
    xp = array_namespace(cross.right)
    sums = FoldSums(np.empty((len(choice), 1)), *np.empty((6, *choice.shape)))
    for fold, split in enumerate(plan.outer[0]):
        held_out = cross.right[as_rows(split.test)]
        mean = xp.mean(held_out, axis=0)
        held_out = held_out - mean
        sums.n_words[fold] = n_words = held_out.shape[0]
        sums.mean[fold], sums.squares[fold] = to_numpy(mean), to_numpy(column_dots(held_out, held_out))
        training = cross.over(split.train)
        sums.training_mean[fold] = to_numpy(training[-1]) / np.count_nonzero(split.train)
        centred = cross.over(split.test) - split.test_means[:, None] * (n_words * mean)
        for outer, targets, weights in _solutions(plan, training, fold, choice[fold]):
            axes = outer.axes[:, :-1]
            sums.predicted_mean[fold, targets] = to_numpy((outer.test_means @ axes) @ weights)
            sums.predicted_squares[fold, targets] = to_numpy(column_dots(weights, outer.test_gram @ weights))
            sums.products[fold, targets] = to_numpy(column_dots(weights, axes.T @ centred[:, targets]))
    return sums._replace(predicted_mean=sums.predicted_mean + sums.training_mean)


def scores(sums: FoldSums) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """``r2`` and ``r`` per target, and ``r2_fold`` per (fold, target). Undefined values are NaN."""
    error = sums.squares - 2 * sums.products + sums.predicted_squares
    error = np.maximum(error + sums.n_words * (sums.predicted_mean - sums.mean) ** 2, 0)
    baseline = sums.squares + sums.n_words * (sums.training_mean - sums.mean) ** 2
    # A fold that is flat but for rounding has no R² and no correlation.
    varies = sums.squares > 1e-10 * sums.n_words * sums.mean**2
    with np.errstate(divide="ignore", invalid="ignore"):
        r_fold = sums.products / np.sqrt(sums.squares * sums.predicted_squares)
        r_fold = np.where(varies & (sums.predicted_squares > 0), r_fold.clip(-1, 1), 0)
        r = (sums.n_words * r_fold).sum(axis=0) / (sums.n_words * varies).sum(axis=0)
        r2 = 1 - error.sum(axis=0) / baseline.sum(axis=0)
        return r2, r, np.where(varies, 1 - error / sums.squares, np.nan)


def predict(
    plan: Plan, cross: Products, choice: np.ndarray
) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """For each fold: its words, their predictions about their mean as (target, word), and that mean."""
    for fold, split in enumerate(plan.outer[0]):
        training = cross.over(split.train)
        centred = np.empty((choice.shape[1], np.count_nonzero(split.test)), np.float32)
        mean = to_numpy(training[-1]) / np.count_nonzero(split.train)
        for outer, targets, weights in _solutions(plan, training, fold, choice[fold]):
            mean[targets] += to_numpy((outer.test_means @ outer.axes[:, :-1]) @ weights)
            centred[targets] = to_numpy(weights.T @ outer.test_scores)
        yield split.test, centred, mean


def feature_weights(plan: Plan, cross: Products, choice: np.ndarray) -> np.ndarray:
    """Weights on the features in their own units, (fold, feature, target)."""
    result = np.empty((len(choice), plan.outer[0][0].loadings.shape[0], choice.shape[1]))
    for fold, chosen in enumerate(choice):
        for outer, targets, weights in _solutions(plan, cross.over(plan.outer[0][fold].train), fold, chosen):
            result[fold][:, targets] = to_numpy(outer.loadings @ weights)
    return result
