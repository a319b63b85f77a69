"""Cross-products over any set of words, from one pass over the data."""

import numpy as np

from meg_xr.kernels.arrays import Array


def as_rows(mask: np.ndarray) -> slice | np.ndarray:
    """The rows of a mask, as a slice where they are contiguous, so that indexing copies nothing."""
    rows = np.flatnonzero(mask)
    return slice(int(rows[0]), int(rows[-1]) + 1) if len(rows) and rows[-1] - rows[0] < len(rows) else rows


class Products:
    """``left[rows].T @ right[rows]`` for any rows, given the same for a few groups of rows.

    Every training set is a union of groups, give or take a few words, so it costs a sum and not a
    product. ``left`` is (word, i), ``right`` is (word, j) and ``groups`` numbers each word's group.
    """

    def __init__(self, left: Array, right: Array, groups: np.ndarray) -> None:
        self.left, self.right = left, right
        self._groups = [groups == group for group in np.unique(groups)]
        self._products = [self._direct(group) for group in self._groups]

    def _direct(self, mask: np.ndarray) -> Array:
        rows = as_rows(mask)
        return self.left[rows].T @ self.right[rows]

    def over(self, mask: np.ndarray) -> Array:
        """The product over the words in ``mask``. The result may be shared: do not write to it."""
        terms, covered = [], np.zeros_like(mask)
        for group, product in zip(self._groups, self._products, strict=True):
            if 2 * np.count_nonzero(group & mask) > np.count_nonzero(group):
                terms.append(product)
                covered |= group
        if (mask & ~covered).any():
            terms.append(self._direct(mask & ~covered))
        total = sum(terms[1:], terms[0])
        return total - self._direct(covered & ~mask) if (covered & ~mask).any() else total
