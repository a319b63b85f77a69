import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import ndimage, sparse
from scipy.stats import rankdata

from meg_xr.kernels.clusters import Clustering
from meg_xr.kernels.signflip import cut_blocks, mid_ranks
from meg_xr.kernels.sums import Products

quick = settings(max_examples=60, deadline=None, derandomize=True)


@quick
@given(
    arrays(np.float32, st.tuples(st.integers(1, 20), st.integers(1, 4)), elements=st.floats(-9, 9, width=32))
)
def test_ranks_equal_scipy(values):
    np.testing.assert_allclose(mid_ranks(values) * len(values) + 1, rankdata(values, axis=0), atol=1e-4)


@quick
@given(st.lists(st.integers(1, 900), min_size=2, max_size=80).filter(lambda lengths: sum(lengths) >= 10))
def test_blocks_are_contiguous_large_enough_and_never_share_a_fold_wrongly(lengths):
    folds = np.repeat(np.arange(len(lengths)), lengths)
    blocks, block_folds = cut_blocks(folds, folds)
    assert set(np.diff(blocks)) <= {0, 1}
    assert np.bincount(blocks).min() >= 10
    assert len(block_folds) <= 128
    for fold in np.unique(block_folds):
        members = np.flatnonzero(block_folds == fold)
        assert len(members) == 1 or len(set(folds[np.isin(blocks, members)])) == 1


@quick
@given(arrays(bool, 30).filter(np.any), arrays(int, 30, elements=st.integers(0, 4)))
def test_products_over_any_rows_equal_the_direct_product(mask, groups):
    left, right = np.random.default_rng(0).normal(size=(2, 30, 3))
    np.testing.assert_allclose(
        Products(left, right, groups).over(mask), left[mask].T @ right[mask], atol=1e-12
    )


@quick
@given(st.integers(1, 7), st.integers(1, 7), st.integers(0, 1000))
def test_largest_cluster_on_a_grid_equals_scipy_labelling(n_sensors, n_times, seed):
    maps = np.random.default_rng(seed).normal(size=(5, n_sensors, n_times))
    clustering = Clustering.over(sparse.csr_array(np.eye(n_sensors, k=1)), n_times, 0.1)
    expected = []
    for one in maps:
        labels, count = ndimage.label(one > 0.1)
        expected.append(max(ndimage.sum_labels(one, labels, range(1, count + 1)), default=0))
    np.testing.assert_allclose(clustering.largest(maps.reshape(5, -1)), expected)
