"""The block sign-flip null with refitting. ``docs/methods.md`` gives the reason for each step."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from array_api_compat import array_namespace

from meg_xr.kernels.arrays import Array, column_dots, like, to_numpy
from meg_xr.kernels.decompose import RANK_TOLERANCE, leading_eigen, standardise
from meg_xr.kernels.sums import as_rows

_BLOCKS = 64
_MIN_BLOCK_WORDS = 10
_PENALTY = 10  # in mean eigenvalues
# Responses are ranked when the features' leverage sits on less than this share of the words.
_CONCENTRATED = 0.2
_BATCH_VALUES = 16_000_000


@dataclass
class Whitened:
    """One subject's side of the test that does not depend on the responses."""

    features: Array  # Z, (word, k)
    blocks: list[slice]  # every block of the stimulus, as this subject's rows; some may be empty
    folds: list[np.ndarray]  # masks; one per nuisance basis
    nuisance: list[Array]  # orthonormal (word in fold, rank)
    pairs: np.ndarray  # (2, pair): the blocks in different folds
    kept: Array  # (fold,): c, the share of each fold's degrees of freedom that the nuisance leaves
    credit: Array  # (pair,): sqrt(c_a c_b)
    ranked: bool


def cut_blocks(folds: np.ndarray, stories: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Cut the stimulus into contiguous blocks. Returns each word's block and each block's fold.

    A run of words in one fold and story is split if it is long and joined to its neighbours if it is
    short. A block that joins several folds counts as a fold of its own.
    """
    n_words = len(folds)
    size = max(_MIN_BLOCK_WORDS, n_words / _BLOCKS)
    least = max(_MIN_BLOCK_WORDS, size / 2)
    ends = [*np.flatnonzero((np.diff(folds) != 0) | (np.diff(stories) != 0)) + 1, n_words]
    edges = [0]
    for end in ends:
        length = end - edges[-1]
        if length >= least:
            pieces = max(1, min(round(length / size), length // _MIN_BLOCK_WORDS))
            edges.extend(edges[-1] + length * np.arange(1, pieces + 1) // pieces)
    edges = [*edges[: max(1, len(edges) - 1)], n_words]
    starts = np.array(edges[:-1])
    lowest, highest = np.minimum.reduceat(folds, starts), np.maximum.reduceat(folds, starts)
    block_folds = np.where(lowest == highest, lowest, folds.max() + 1 + np.arange(len(starts)))
    return np.repeat(np.arange(len(starts)), np.diff(edges)), np.unique(block_folds, return_inverse=True)[1]


def cross_fold_pairs(block_folds: np.ndarray) -> np.ndarray:
    return np.array(np.nonzero(np.triu(block_folds[:, None] != block_folds)))


def _centre(values: Array, blocks: list[slice]) -> None:
    xp = array_namespace(values)
    for block in blocks:
        if block.stop > block.start:
            values[block] -= xp.mean(values[block], axis=0)


def _remove(values: Array, folds: list[np.ndarray], bases: list[Array]) -> None:
    for fold, basis in zip(folds, bases, strict=True):
        rows = as_rows(fold)
        values[rows] -= basis @ (basis.T @ values[rows])


def _centred_columns(features: np.ndarray, blocks: list[slice]) -> tuple[np.ndarray, np.ndarray]:
    """Columns centred in each block, with variance 1 or with nothing left; and what each was divided by."""
    columns, spread = standardise(features)
    _centre(columns, blocks)
    variance = column_dots(columns, columns) / len(columns)
    within = np.sqrt(np.where(variance > RANK_TOLERANCE, variance, np.inf))
    columns /= within
    return columns, spread * within


def _principal_scores(columns: np.ndarray, most: int | None = None) -> tuple[np.ndarray, np.ndarray]:
    """Eigenvalues and scores, through the smaller of the two Gram matrices."""
    if columns.shape[1] <= len(columns):
        values, vectors = leading_eigen(columns.T @ columns, most)
        return values, columns @ vectors
    values, vectors = leading_eigen(columns @ columns.T, most)
    return values, vectors * np.sqrt(values)


def clean(
    features: np.ndarray,
    nuisance: np.ndarray | None,
    words: np.ndarray,
    blocks: np.ndarray,
    block_folds: np.ndarray,
) -> tuple[Whitened, np.ndarray]:
    """Centre the features in blocks and remove the nuisance, without whitening. Also returns their spreads.

    ``features`` and ``nuisance`` are (row, column); ``words`` and ``blocks`` give each row's, ascending.
    """
    edges = np.searchsorted(blocks, np.arange(len(block_folds) + 1)).tolist()
    slices = [slice(*edge) for edge in pairwise(edges)]
    columns, spread = _centred_columns(features, slices)
    folds, bases = [], []
    kept = np.isin(np.arange(block_folds.max() + 1), block_folds[blocks]).astype(float)
    if nuisance is not None:
        unwanted, _ = _centred_columns(nuisance, slices)
        for fold in np.flatnonzero(kept):
            rows = block_folds[blocks] == fold
            values, scores = _principal_scores(unwanted[rows])
            real = values > RANK_TOLERANCE
            folds.append(rows)
            bases.append(scores[:, real] / np.sqrt(values[real]))
            freedom = len(np.unique(words[rows])) - len(np.unique(blocks[rows]))
            kept[fold] = max(0, 1 - real.sum() / freedom) if freedom else 0
        _remove(columns, folds, bases)
        columns[:, column_dots(columns, columns) < RANK_TOLERANCE * len(columns)] = 0
    pairs = cross_fold_pairs(block_folds)
    credit = np.sqrt(kept[block_folds[pairs]].prod(axis=0)).astype(np.float32)
    bases = [basis.astype(np.float32) for basis in bases]
    return Whitened(columns, slices, folds, bases, pairs, kept, credit, ranked=False), spread


def penalty(variance: float, width: int) -> float:
    """``a``, for features of this total variance."""
    return _PENALTY * variance / width


def is_rare(scores: np.ndarray) -> bool:
    """Whether whitened features rest on so few words that skewed noise would bias the test."""
    leverage = np.einsum("ij,ij->i", scores, scores)
    return bool(leverage.sum() ** 2 < _CONCENTRATED * len(leverage) * (leverage**2).sum())


def whiten(cleaned: Whitened, components: int | None) -> Whitened:
    """``Z = X (X'X + aI)^(-1/2)``, up to a rotation. It replaces the features in ``cleaned``."""
    width = cleaned.features.shape[1]
    values, cleaned.features = _principal_scores(cleaned.features, components)
    cleaned.features /= np.sqrt(values + penalty(values.sum(), min(components or width, width)))
    cleaned.ranked = is_rare(cleaned.features)
    cleaned.features = cleaned.features.astype(np.float32)
    return cleaned


def mid_ranks(values: np.ndarray) -> np.ndarray:
    """Ranks down each column of a float32 array, with ties averaged, divided by the number of rows.

    Several times faster than ``scipy.stats.rankdata``: a value and its row share one integer, so that a
    vectorised sort does the work of an argsort.
    """
    n_rows = len(values)
    bits = np.ascontiguousarray(values.T + np.float32(0)).view(np.int32)  # adding 0 makes -0.0 equal 0.0
    keys = (bits ^ ((bits >> 31) & 0x7FFFFFFF)).astype(np.int64) << 32
    keys |= np.arange(n_rows)
    keys.sort(axis=1)
    in_order = np.tile(np.arange(n_rows, dtype=np.float32) / n_rows, len(keys))
    repeats = np.zeros(keys.shape, bool)
    repeats[:, 1:] = (keys[:, 1:] ^ keys[:, :-1]) >> 32 == 0
    if len(later := np.flatnonzero(repeats)):
        opens = np.r_[True, np.diff(later) > 1]
        first, last = later[opens] - 1, later[np.r_[opens[1:], True]]
        in_order[first] = (in_order[first] + in_order[last]) / 2
        in_order[later] = in_order[first][np.cumsum(opens) - 1]
    keys &= 0xFFFFFFFF
    keys += n_rows * np.arange(len(keys))[:, None]
    ranks = np.empty(keys.size, np.float32)
    ranks[keys.ravel()] = in_order
    return ranks.reshape(keys.shape).T


def pair_products(whitened: Whitened, responses: Array) -> tuple[np.ndarray, np.ndarray]:
    """``Q_ab = u_a . u_b`` with ``u_b = Z_b' y_b``, for each pair of blocks, scaled to unit null variance.

    ``responses`` is (word, target), and is overwritten. Returns Q as (target, pair), and the observed
    statistic. A target with nothing left to explain gets zeros and NaN.
    """
    xp = array_namespace(responses)
    before = to_numpy(column_dots(responses, responses))
    _centre(responses, whitened.blocks)
    _remove(responses, whitened.folds, whitened.nuisance)
    live = to_numpy(column_dots(responses, responses)) > RANK_TOLERANCE * before
    n_targets, n_blocks, rank = responses.shape[1], len(whitened.blocks), whitened.features.shape[1]
    step = min(n_targets, 128 if whitened.ranked else 1024, max(64, _BATCH_VALUES // (n_blocks * rank + 1)))
    products = xp.empty((n_targets, whitened.pairs.shape[1]), dtype=responses.dtype, device=responses.device)
    scores = xp.empty((n_blocks, step, rank), dtype=responses.dtype, device=responses.device)
    for start in range(0, n_targets, step):
        batch = responses[:, start : start + step]
        if whitened.ranked:
            batch = like(mid_ranks(to_numpy(batch)), responses)
            _centre(batch, whitened.blocks)
            _remove(batch, whitened.folds, whitened.nuisance)
        width = batch.shape[1]
        for number, block in enumerate(whitened.blocks):
            xp.matmul(batch[block].T, whitened.features[block], out=scores[number, :width])
        products[start : start + step] = between_blocks(scores[:, :width], whitened.pairs)
    products[~live] = 0
    observed = np.where(live, to_numpy(products @ whitened.credit), np.nan)
    return studentise(to_numpy(products), observed)


def between_blocks(scores: Array, pairs: np.ndarray) -> Array:
    """``Q`` as (target, pair), from the scores ``u`` as (block, target, component)."""
    xp = array_namespace(scores)
    # Targets lead, so the products between blocks are one batched matmul.
    by_target = xp.permute_dims(scores, (1, 0, 2))
    every_pair = xp.reshape(by_target @ by_target.mT, (scores.shape[1], -1))
    return every_pair[:, pairs[0] * scores.shape[0] + pairs[1]]


def studentise(products: np.ndarray, observed: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Divide by the null's standard deviation, ``sqrt(sum Q²)``. ``products`` is overwritten."""
    deviation = np.sqrt(np.einsum("tp,tp->t", products, products))
    deviation[deviation == 0] = 1
    products /= deviation[:, None]
    return products, observed / deviation


def pair_signs(signs: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    """``s_a s_b`` for each row of ``signs`` (draw, block), as (draw, pair)."""
    return signs[:, pairs[0]] * signs[:, pairs[1]]
