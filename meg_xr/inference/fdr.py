"""False discovery rate over a family that may have gaps, and may be too large for memory."""

from functools import partial
from typing import Any

import dask
import numpy as np
import pandas as pd


def benjamini_hochberg(p: Any) -> Any:
    """Adjusted p-values over the whole array, lazy if it is. NaN stays NaN, and does not count as a test.

    The adjustment follows from how often each value occurs, and a permutation test gives few values.
    """
    is_lazy = dask.is_dask_collection(p)
    parts = (part.compute(scheduler="threads") for part in p) if is_lazy else [p]
    counts = pd.concat(pd.Series(np.ravel(part)).value_counts() for part in parts).groupby(level=0).sum()
    levels = counts.index.to_numpy(float)
    adjusted = np.minimum.accumulate((levels * counts.sum() / counts.to_numpy().cumsum())[::-1])[::-1]
    look_up = partial(_look_up, levels, np.append(adjusted, np.nan))
    return p.map_blocks(look_up, dtype=float) if is_lazy else look_up(p)


def within_rows(p: Any) -> Any:
    """The same, with each entry of the first axis as a family."""
    if dask.is_dask_collection(p):
        return p.rechunk({1: -1}, method="tasks").map_blocks(benjamini_hochberg, meta=np.empty((0,) * p.ndim))
    return np.stack([benjamini_hochberg(own) for own in p])


def _look_up(levels: np.ndarray, adjusted: np.ndarray, p: np.ndarray) -> np.ndarray:
    return adjusted[np.searchsorted(levels, p)]
