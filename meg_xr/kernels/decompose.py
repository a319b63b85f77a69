"""The part of nested ridge that depends on the features alone: one eigenbasis per training set.

All of it is float64. ``docs/methods.md`` derives the formulas.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from meg_xr.kernels.arrays import Array
from meg_xr.kernels.sums import Products, as_rows

Purpose = Literal["scores", "predictions", "weights"]

RANK_TOLERANCE = 1e-10
# Treating two eigenvalues as equal errs by the square of their relative gap, and dividing by the gap
# magnifies rounding by its inverse. This value keeps both near float32's own precision.
_TIE_GAP = 1e-3
_FLOAT32_CONDITION = 1e6
_FLOAT32_WORDS = 1000


@dataclass
class Design:
    """Standardised features, and the columns whose products with the responses are summed.

    ``columns`` is (word, column): the features and then ones. With more features than words, the
    identity stands in for the features, which ``wide`` then holds.
    """

    columns: np.ndarray
    groups: np.ndarray
    gram: Products
    spread: np.ndarray
    wide: np.ndarray | None


@dataclass
class Validation:
    """What gives one validation set's error at every alpha. M is its Gram matrix in the eigenbasis."""

    words: np.ndarray  # mask
    serves: int  # the group of outer folds whose alpha it helps to choose
    coupling: Array  # (k, k + 1): M_ij / (l_j - l_i) outside ties; then the scores' sums
    diagonal: Array  # (k, 1): M_ii
    tied: np.ndarray  # the components that tie with another
    within_ties: Array  # (tied, tied): M_ij where i ties with j


@dataclass
class Inner:
    train: np.ndarray  # mask
    axes: Array  # (column, k + 1): columns -> centred principal scores; then the training mean
    eigenvalues: Array  # (k,)
    validations: list[Validation]


@dataclass
class Outer:
    train: np.ndarray
    test: np.ndarray
    group: int
    axes: Array
    eigenvalues: Array
    test_means: Array  # (column,)
    # One of the next three is there, by the plan's purpose.
    test_gram: Array  # (k, k): M, centred on the test words
    loadings: Array  # (feature, k): scores' weights -> weights on the features as given
    test_scores: Array  # (k, test word), centred


@dataclass
class Plan:
    """All that a fit needs besides responses. ``inner`` and ``outer`` have a list per band weighting."""

    columns: Array
    groups: np.ndarray
    alphas: Array
    inner: list[list[Inner]]
    outer: list[list[Outer]]


def standardise(features: np.ndarray, out: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
    """Columns with mean 0 and variance 1, and their spreads. A constant one gets zeros and infinity."""
    centred = np.subtract(features, features.mean(axis=0, dtype=np.float64), out=out)
    spread = np.sqrt(np.einsum("ij,ij->j", centred, centred) / len(centred))
    spread[features.max(axis=0) == features.min(axis=0)] = np.inf
    centred /= spread
    return centred, spread


def leading_eigen(gram: np.ndarray, most: int | None = None) -> tuple[np.ndarray, np.ndarray]:
    """Eigenvalues above rounding error, ascending, with their vectors; at most the ``most`` largest."""
    values, vectors = np.linalg.eigh(gram)
    rank = np.count_nonzero(values > RANK_TOLERANCE * values.max(initial=0))
    first = len(values) - min(rank, most or rank)
    return values[first:], vectors[:, first:]


def make_design(features: np.ndarray, groups: np.ndarray) -> Design:
    """Standardising on all words only conditions the sums: each split standardises again on its own."""
    n_words, n_features = features.shape
    is_wide = n_features > n_words
    columns = np.eye(n_words, min(n_words, n_features) + 1)
    columns[:, -1] = 1
    scaled, spread = standardise(features, out=None if is_wide else columns[:, :-1])
    return Design(columns, groups, Products(columns, columns, groups), spread, scaled if is_wide else None)


def _scales(variances: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """A feature that is constant in training is left out, not blown up."""
    return np.sqrt(weights / np.where(variances > RANK_TOLERANCE, variances, np.inf))


def _eigenbasis(
    design: Design, train: np.ndarray, weights: np.ndarray, components: int | None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Axes, eigenvalues and loadings of the features, standardised on ``train`` and times sqrt(weights)."""
    n_train = np.count_nonzero(train)
    if design.wide is None:
        gram = design.gram.over(train)
        means = gram[-1, :-1] / n_train
        gram = gram[:-1, :-1] - n_train * np.outer(means, means)
        scales = _scales(np.diag(gram) / n_train, weights)
        used = np.flatnonzero(scales)
        values, vectors = leading_eigen((gram * np.outer(scales, scales))[np.ix_(used, used)], components)
        loadings = np.zeros((len(scales), len(values)))
        loadings[used] = scales[used, None] * vectors
        axes = np.vstack([loadings, -means @ loadings])
    else:
        scales = _scales(design.wide[train].var(axis=0), weights)
        scaled = (design.wide - design.wide[train].mean(axis=0)) * scales
        kernel = scaled @ scaled[train].T
        values, vectors = leading_eigen(kernel[train], components)
        dual = vectors / np.sqrt(values)
        loadings = scales[:, None] * (scaled[train].T @ dual)
        axes = np.vstack([kernel @ dual, np.zeros(len(values))])
    mean_axis = np.zeros(len(axes))
    mean_axis[-1] = 1 / n_train
    return np.column_stack([axes, mean_axis]), values, loadings / design.spread[:, None]


def _score_sums(design: Design, words: np.ndarray, axes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The Gram matrix and the sums of the principal scores of ``words``."""
    gram, axes = design.gram.over(words), axes[:, :-1]
    return axes.T @ (gram @ axes), gram[-1] @ axes


def decompose_inner(
    design: Design,
    train: np.ndarray,
    validations: Sequence[tuple[np.ndarray, int]],
    weights: np.ndarray,
    components: int | None,
    smallest_alpha: float,
) -> Inner:
    axes, values, _ = _eigenbasis(design, train, weights, components)
    gaps = values - values[:, None]
    ties = np.abs(gaps) <= _TIE_GAP * (np.minimum(values, values[:, None]) + smallest_alpha)
    gaps[ties] = np.inf
    np.fill_diagonal(ties, False)
    tied = np.flatnonzero(ties.any(axis=0))
    among_tied = np.ix_(tied, tied)
    prepared = []
    for words, serves in validations:
        gram, sums = _score_sums(design, words, axes)
        coupling = np.column_stack([gram / gaps, sums])
        diagonal = np.diag(gram)[:, None].copy()
        prepared.append(
            Validation(words, serves, coupling, diagonal, tied, gram[among_tied] * ties[among_tied])
        )
    return Inner(train, axes, values, prepared)


def decompose_outer(
    design: Design,
    train: np.ndarray,
    test: np.ndarray,
    group: int,
    weights: np.ndarray,
    components: int | None,
    purpose: Purpose,
) -> Outer:
    axes, values, loadings = _eigenbasis(design, train, weights, components)
    n_test = np.count_nonzero(test)
    means, gram, scores = test @ design.columns / n_test, None, None
    if purpose == "scores":
        gram, sums = _score_sums(design, test, axes)
        gram -= np.outer(sums, sums) / n_test
    elif purpose == "predictions":
        scores = axes[:, :-1].T @ (design.columns[as_rows(test)] - means).T
    return Outer(
        train, test, group, axes, values, means, gram, loadings if purpose == "weights" else None, scores
    )


def make_plan(design: Design, alphas: np.ndarray, inner: list[list[Inner]], outer: list[list[Outer]]) -> Plan:
    """Gather the bases, in float32 where the problem is large and well enough conditioned for it."""
    spectra = [fold.eigenvalues for folds in outer for fold in folds if len(fold.eigenvalues)]
    condition = max((values[-1] / (values[0] + alphas.min()) for values in spectra), default=1)
    is_safe = condition <= _FLOAT32_CONDITION and len(design.columns) >= _FLOAT32_WORDS
    plan = Plan(design.columns, design.groups, alphas, inner, outer)
    return _as_float32(plan) if is_safe else plan


def _as_float32(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return value.astype(np.float32) if value.dtype.kind == "f" else value
    if isinstance(value, list):
        return [_as_float32(item) for item in value]
    if isinstance(value, Plan | Inner | Outer | Validation):
        return replace(value, **{name: _as_float32(item) for name, item in vars(value).items()})
    return value
