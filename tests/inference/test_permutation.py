import numpy as np
import pytest
import xarray as xr
from mne.stats import combine_adjacency
from mne.stats.cluster_level import _find_clusters
from scipy import sparse
from scipy.linalg import fractional_matrix_power
from scipy.stats import rankdata, ttest_1samp
from sklearn.metrics import r2_score
from sklearn.model_selection import KFold
from statsmodels.stats.multitest import fdrcorrection

import meg_xr as mx
from meg_xr.inference import draws
from tests.arrays import as_features, computed, problem, targets

pytestmark = pytest.mark.filterwarnings("ignore::meg_xr.AnalysisWarning")

LENGTHS = (30, 40, 20, 30)  # blocks of exactly ten words
BLOCK, FOLD = np.arange(120) // 10, np.repeat(np.arange(4), LENGTHS)
CHAIN = sparse.eye_array(5, k=1) + sparse.eye_array(5, k=-1)


def refitted(x, y, signs, nuisance=None, ranked=False):
    """The observed statistic and the null, by flipping the responses and refitting every fold."""
    has = np.isfinite(y[:, 0])
    x, y, block, fold = x[has], y[has], BLOCK[has], FOLD[has]

    def centred(values):
        return values - np.array([values[block == number].mean(axis=0) for number in block])

    def residual(values):
        values = centred(values)
        for rows in (fold == number for number in range(4) if nuisance is not None):
            unwanted = centred(nuisance[has])[rows]
            values[rows] -= unwanted @ np.linalg.lstsq(unwanted, values[rows])[0]
        return values

    x, y = residual(x / centred(x).std(axis=0)), residual(y)
    y = residual(rankdata(y, axis=0)) if ranked else y
    gram = x.T @ x
    z = x @ fractional_matrix_power(gram + 10 * np.trace(gram) / len(gram) * np.eye(len(gram)), -0.5)

    def statistic(y):
        return sum(
            (y[fold == f] * (z[fold == f] @ z[fold != f].T @ y[fold != f])).sum(axis=0) for f in range(4)
        )

    scores = np.array([z[block == number].T @ y[block == number] for number in range(12)])
    q = np.einsum("akt,bkt->abt", scores, scores) * (FOLD[::10, None] != FOLD[::10])[..., None]
    deviation = np.sqrt(2 * (q**2).sum(axis=(0, 1)))
    rank = 0 if nuisance is None else nuisance.shape[1]
    kept = np.array([1 - rank / (np.sum(fold == f) - len(set(block[fold == f]))) for f in range(4)])
    null = np.array([statistic(y * flip[block, None]) for flip in signs])
    return statistic(y * np.sqrt(kept)[fold, None]) / deviation, null / deviation


def p_value(null, observed):
    return (1 + (null >= observed - 1e-9).sum(axis=0)) / (1 + len(null))


def cluster_p(null, observed):
    adjacency = combine_adjacency(CHAIN, 4).tocoo()
    largest = np.array([max(_find_clusters(draw, 1.0, 1, adjacency)[1], default=0) for draw in null])
    p = np.ones(len(observed))
    for points, mass in zip(*_find_clusters(observed, 1.0, 1, adjacency), strict=True):
        p[points] = p_value(largest, mass)
    return p


@pytest.mark.parametrize("case", ["plain", "nuisance", "rare"])
def test_fast_null_equals_flipping_and_refitting(case):
    x = (np.arange(120) % 17 == 0)[:, None] * 1.0 if case == "rare" else None
    epochs, features = problem(LENGTHS, sensors=5, subjects=2, effect=0.6, x=x)
    epochs[[3, 14, 50], :, :, 1] = np.nan
    unwanted = np.random.default_rng(5).normal(size=(120, 3)) if case == "nuisance" else None
    tests = mx.permutation_test(
        *(epochs * np.float32(1e-13), features),
        nuisance=None if unwanted is None else as_features(unwanted, epochs),
        **{"n_permutations": 300, "seed": 3, "clusters": True, "cluster_threshold": 1.0, "adjacency": CHAIN},
    ).isel(model=0)
    signs = draws.signs(3, range(300), 12)
    each = [
        refitted(features.values, targets(epochs, number), signs, unwanted, case == "rare")
        for number in (0, 1)
    ]
    for number, (observed, null) in enumerate(each):
        own = tests.isel(subject=number).stack(target=["sensor", "time"])
        np.testing.assert_allclose(own.statistic, observed, atol=1e-4)
        np.testing.assert_allclose(own.p, p_value(null, observed))
        np.testing.assert_allclose(own.p_fwe, p_value(null.max(axis=1, keepdims=True), observed))
        np.testing.assert_allclose(own.p_cluster, cluster_p(null, observed))
    observed, null = (each[0][part] + each[1][part] for part in (0, 1))
    np.testing.assert_allclose(tests.p_group.values.ravel(), p_value(null, observed))
    scale = tests.group_statistic.values.ravel() / observed
    np.testing.assert_allclose((null * scale).std(axis=0), 1, atol=0.35)
    maxima = (null * scale * (1 + 1e-6)).max(axis=1, keepdims=True)
    np.testing.assert_allclose(tests.p_group_fwe.values.ravel(), p_value(maxima, observed * scale))
    np.testing.assert_allclose(tests.p_fdr.values.ravel(), fdrcorrection(tests.p.values.ravel())[1])


def test_shuffle_equals_an_r2_score_loop_and_pools_its_fdr():
    epochs, features = problem((45, 60, 38, 50), effect=0.4)
    models = {"a": features, "b": features**2}
    tests = mx.permutation_test(epochs, models, null="shuffle", n_permutations=80, seed=1)
    y, predicted = targets(epochs), targets(mx.predictions(epochs, features))
    scores = np.zeros((81, 12))
    for fold in range(4):
        rows = np.flatnonzero(epochs.story == f"s{fold}")
        n_blocks = len(rows) // 10
        for draw, order in enumerate([np.arange(n_blocks), *draws.orders(1, range(80), 5 * fold, n_blocks)]):
            moved = np.r_[rows[: n_blocks * 10].reshape(-1, 10)[order].ravel(), rows[n_blocks * 10 :]]
            scores[draw] += r2_score(y[rows], predicted[moved], multioutput="raw_values")
    np.testing.assert_allclose(tests.p.sel(model="a").values.ravel(), (scores >= scores[0]).mean(axis=0))
    np.testing.assert_allclose(tests.p_fdr.values.ravel(), fdrcorrection(tests.p.values.ravel())[1])
    assert set(tests) == {"p", "p_fdr"}


def test_paper_curves_are_masked_and_t_tested():
    epochs, features = problem(subjects=4, effect=1)
    scores = mx.encode(epochs, features)
    tests = mx.permutation_test(epochs, features, null="shuffle", n_permutations=200)
    curves = mx.masked_curves(scores, tests)
    expected = np.where(tests.p_fdr <= 0.05, scores.r2_fold.mean("fold"), 0).mean(axis=2)[0]
    np.testing.assert_allclose(curves.curve[0], expected, rtol=1e-5)
    np.testing.assert_allclose(
        curves.p_curve[0], fdrcorrection(ttest_1samp(expected, 0).pvalue)[1], rtol=1e-3
    )


@pytest.mark.parametrize("null", ["sign-flip", "shuffle"])
def test_flat_or_missing_sensor_gets_nan_and_disturbs_nothing(null):
    epochs, features = problem(sensors=5, subjects=2)
    epochs[:, 0], epochs[:, 1] = np.nan, 3.3e-13
    options = {"clusters": True} if null == "sign-flip" else {}
    tests = mx.permutation_test(epochs, features, null=null, n_permutations=99, adjacency=CHAIN, **options)
    rest = mx.permutation_test(
        epochs[:, 2:], features, null=null, n_permutations=99, adjacency=CHAIN.tocsr()[2:, 2:], **options
    )
    for name in (name for name in tests if name.startswith("p")):
        assert tests[name].isel(sensor=[0, 1]).isnull().all()
        xr.testing.assert_allclose(tests[name].isel(sensor=slice(2, None)), rest[name])
    assert mx.encode(epochs, features).r2.isel(sensor=[0, 1]).isnull().all()


def test_group_test_uses_the_subjects_who_have_the_sensor():
    epochs, features = problem(subjects=2)
    epochs[:, 0, :, 0] = np.nan
    tests = mx.permutation_test(epochs, features, n_permutations=99)
    np.testing.assert_allclose(tests.p_group[0, 0], tests.p[0, 1, 0])


def test_nothing_is_found_beyond_the_features_themselves():
    epochs, features = problem(effect=2)
    assert (mx.permutation_test(epochs, features, nuisance=features * 2 + 1, n_permutations=99).p == 1).all()


def test_nuisance_as_wide_as_the_folds_is_refused_and_half_as_wide_is_flagged():
    epochs, features = problem()
    noise = as_features(np.random.default_rng(0).normal(size=(300, 100)), epochs)
    with pytest.raises(mx.InputError, match="nothing is left to test"):
        mx.permutation_test(epochs, features, nuisance=noise)
    with pytest.warns(mx.AnalysisWarning, match="Power is low"):
        mx.permutation_test(epochs, features, nuisance=noise[:, :45], n_permutations=99)


def test_too_few_draws_are_flagged():
    with pytest.warns(mx.AnalysisWarning, match="none can pass"):
        mx.permutation_test(*problem(), n_permutations=9)


@pytest.mark.parametrize("folds", ["story", 5, KFold(5, shuffle=True, random_state=0)])
def test_drifting_features_and_noise_are_not_an_effect(folds):
    rng = np.random.default_rng(0)
    epochs, _ = problem((400,) * 4, sensors=40, times=50, effect=0)
    epochs = epochs + 0.1 * rng.normal(size=epochs.shape).cumsum(axis=0)
    tests = mx.permutation_test(
        epochs, as_features(np.arange(1600.0)[:, None], epochs), folds=folds, n_permutations=999
    )
    assert 0.02 < (tests.p <= 0.05).mean() < 0.075


@pytest.mark.parametrize("null", ["sign-flip", "shuffle"])
def test_torch_path_equals_numpy(null):
    epochs, features = problem(subjects=2, x=np.eye(30)[np.arange(300) ** 2 % 30])
    options = {"nuisance": features[:, :2]} if null == "sign-flip" else {}
    ours = [
        mx.permutation_test(epochs, features, null=null, n_permutations=99, device=d, **options)
        for d in ("cpu", "torch")
    ]
    xr.testing.assert_allclose(*ours, atol=1e-4)


def test_more_draws_extend_the_earlier_ones(tmp_path):
    epochs, features = problem()
    few = mx.permutation_test(epochs, features, n_permutations=5000, out=tmp_path)
    with computed() as units:
        many = mx.permutation_test(epochs, features, n_permutations=100_000, out=tmp_path)
    assert sum(unit.place["draws"] for unit in units if unit.kind == "null") == 95_000
    assert many.p.min() == 1 / 100_001
    np.testing.assert_allclose(many.p, few.p, atol=0.025)
