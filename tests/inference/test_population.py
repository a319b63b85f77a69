import numpy as np
import pytest
import xarray as xr
from mne.stats import combine_adjacency, permutation_cluster_1samp_test, permutation_t_test
from scipy import sparse, stats
from statsmodels.stats.multitest import fdrcorrection

import meg_xr as mx
from tests.arrays import problem

pytestmark = pytest.mark.filterwarnings("ignore::meg_xr.AnalysisWarning")

RING = (
    sparse.eye_array(6, k=1)
    + sparse.eye_array(6, k=-1)
    + sparse.eye_array(6, k=5)
    + sparse.eye_array(6, k=-5)
)


def maps(n_subjects=8):
    values = np.random.default_rng(0).normal(size=(2, n_subjects, 6, 9))
    values[0, :, 1:4, 2:6] += 1.5
    values[1, :, 5, 6:] += 2
    coords = {"model": ["a", "b"], "sensor": list("ABCDEF"), "time": np.arange(9) / 10}
    array = xr.DataArray(values, dims=("model", "subject", "sensor", "time"), coords=coords)
    return xr.Dataset({"statistic": array, "r2": array / 100})


def test_enumerated_p_values_and_intervals_equal_scipy():
    data = maps()
    values = data.statistic.values[0]
    ours = mx.population_test(data, correction="fdr").isel(model=0)
    exact = stats.permutation_test((values,), np.mean, permutation_type="samples", alternative="greater")
    np.testing.assert_allclose(ours.p_population, exact.pvalue)
    np.testing.assert_allclose(
        ours.p_population_corrected.values.ravel(), fdrcorrection(exact.pvalue.ravel())[1]
    )
    t_test = stats.ttest_1samp(values, 0)
    np.testing.assert_allclose(ours.population_t, t_test.statistic)
    np.testing.assert_allclose([ours.population_low, ours.population_high], t_test.confidence_interval(0.95))


def test_maximum_statistic_agrees_with_mne():
    data = maps()
    difference = (data.r2[0] - data.r2[1]).values.reshape(8, -1)
    t, p, _ = permutation_t_test(difference, n_permutations="all", tail=0, verbose=False)
    ours = mx.compare_models(data, data, "a", "b")
    np.testing.assert_allclose(ours.difference_t.values.ravel(), t)
    np.testing.assert_allclose(ours.p_difference_corrected.values.ravel(), p, atol=1.01 / 128)


@pytest.mark.parametrize("tail", [0, 1])
def test_clusters_agree_with_mne(tail):
    data = maps()
    options = {"correction": "cluster", "adjacency": RING, "cluster_threshold": 2.0}
    if tail:
        values, ours = data.statistic[0], mx.population_test(data.isel(model=[0]), **options)
    else:
        values, ours = data.r2[0] - data.r2[1], mx.compare_models(data, data, "a", "b", **options)
    t, clusters, p, _ = permutation_cluster_1samp_test(
        values.values,
        2.0,
        n_permutations=1000,
        tail=tail,
        adjacency=combine_adjacency(RING, 9),
        verbose=False,
    )
    table = mx.cluster_table(ours, max_p=1).sort_values("mass")
    masses = np.array([t[cluster].sum() for cluster in clusters])
    np.testing.assert_allclose(table.mass, np.sort(masses))
    np.testing.assert_allclose(table.p, p[np.argsort(masses)], atol=1.01 / 128)
    heaviest = mx.cluster_table(ours).iloc[0]
    assert heaviest.peak_sensor in "BCD"
    assert 0.2 <= heaviest.peak_time <= 0.5


def test_many_subjects_get_random_flips():
    data = maps(20)
    ours = mx.population_test(data, n_permutations=6000).isel(model=0)
    parametric = stats.ttest_1samp(data.statistic.values[0], 0, alternative="greater").pvalue
    np.testing.assert_allclose(ours.p_population, parametric, atol=0.04)


def test_too_few_subjects_are_flagged():
    with pytest.warns(mx.AnalysisWarning, match="none can pass .* 4 subjects are too few"):
        assert mx.population_test(maps(4)).p_population.min() == 1 / 16


def test_better_of_two_useless_models_is_not_claimed():
    data = maps(10)
    data["r2"] = data.r2 / 100 - xr.DataArray([0.001, 0.01], dims="model")
    compared = mx.compare_models(data, data, "a", "b").isel(comparison=0)
    assert (compared.p_difference_corrected < 0.05).all()
    claimed = (compared.p_better <= 0.05).values
    assert claimed[1:4, 2:6].sum() == claimed.sum() > 0


def test_sensor_that_subjects_lack_is_tested_in_the_rest():
    data = maps()
    data.statistic[:, 1:, 0] = data.statistic[:, :2, 1] = np.nan
    ours = mx.population_test(data)
    assert ours.p_population_corrected[:, 0].isnull().all()
    np.testing.assert_allclose(
        ours.p_population[:, 1], mx.population_test(data.isel(subject=slice(2, None))).p_population[:, 1]
    )


@pytest.mark.parametrize(("of", "noise"), [("first", 1), ("mean", 0.5)])
def test_ceiling_recovers_the_planted_share_and_marks_single_sessions(of, noise):
    epochs, features = problem((2000,) * 4, subjects=4, effect=1)
    sessions = xr.concat([epochs[..., :2], epochs[..., 2:].assign_coords(subject=["01", "02"])], "session")
    sessions[1, ..., 1] = np.nan
    ceiling = mx.noise_ceiling(sessions, of=of)
    signal = np.linspace(0, 1, 12).reshape(3, 4) ** 2
    np.testing.assert_allclose(ceiling.ceiling[0], signal / (signal + noise), atol=0.05)
    assert list(ceiling.n_sessions) == [2, 1]
    scores = mx.encode(sessions[0] if of == "first" else sessions.mean("session"), features)
    share = mx.share_of_ceiling(scores, ceiling)[0]
    np.testing.assert_allclose(share[0, 2], 1, atol=0.08)
    assert share[0, 0, 0].isnull()
    assert share[1].isnull().all()
