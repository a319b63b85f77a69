import mne
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import xarray as xr
from mne.stats import linear_regression_raw, permutation_t_test
from scipy import stats

import meg_xr as mx
from tests.arrays import as_features, problem, targets
from tests.speech import features_of, heard, imported, recording, spoken
from tests.studies import write_study

pytestmark = pytest.mark.filterwarnings("ignore:No p-value can be below")
F = mx.features


@pytest.mark.parametrize("one_hot", [False, True])
@pytest.mark.parametrize("rate", [100, 250])
def test_unfiltered_slopes_equal_mnes_regression(tmp_path, rate, one_hot):
    words = spoken(400, stories=1)
    # Off the grid, so that both must round alike.
    words = words.assign(onset=words["onset"] + np.random.default_rng(0).uniform(0, 0.01, 400))
    words = words.assign(
        kind_of=np.array(["a", "b", "c"])[np.arange(400) ** 2 % 7 % 3], big=1e3 + words["duration"]
    )
    recording(words, {0.3: 1, 0.8: -1}, rate=rate).save(tmp_path / "a_raw.fif", verbose="error")
    settings = {"l_freq": None, "h_freq": None, "tmin": -0.2, "tmax": 1.2, "sfreq": rate}
    epochs = mx.make_epochs([mx.Recording(tmp_path / "a_raw.fif", words)], **settings)
    features = F.columns(words, ["size", "kind_of" if one_hot else "big"])
    found = mx.slopes(epochs, features).slope[0]

    codes = pd.factorize(words["kind_of"], sort=True)[0] * one_hot
    events = np.c_[np.round(words["onset"] * rate).astype(int), 0 * codes, 1 + codes]
    names = {f"kind_of={level}": 1 + code for code, level in enumerate("abc")} if one_hot else {"word": 1}
    covariates = {
        name: features.sel(feature=name).values.astype(float) for name in ("size", "big")[: 2 - one_hot]
    }
    raw = mne.io.read_raw(tmp_path / "a_raw.fif", preload=True, verbose="error")
    if not one_hot:
        covariates["big"] = covariates["big"] - 1e3  # which changes no slope, and MNE's solver needs
    expected = linear_regression_raw(raw, events, names, -0.2, 1.2, covariates)
    for name in found.feature.values:
        np.testing.assert_allclose(
            found.sel(feature=name), expected[name].data, atol=1e-4 * expected[name].data.std()
        )


def test_without_overlap_slopes_are_ordinary_least_squares():
    epochs, features = problem(n_features=3, subjects=2)
    epochs[::7, ..., 1] = np.nan
    other = np.random.default_rng(1).normal(size=(300, 2)) + features.values[:, :2]
    found = mx.slopes(epochs * np.float32(1e-13), features, nuisance=as_features(other, epochs))
    assert found.slope.dims == ("subject", "feature", "sensor", "time") and not found.deconvolved.any()
    for subject in (0, 1):
        has = np.isfinite(targets(epochs, subject)[:, 0])
        fit = sm.OLS(targets(epochs, subject)[has], sm.add_constant(np.c_[features, other])[has]).fit()
        np.testing.assert_allclose(
            1e13 * found.slope[subject].values.reshape(3, -1), fit.params[1:4], atol=1e-5
        )


def test_each_level_gets_its_own_mean_and_an_absent_one_nan():
    levels = np.eye(4)[np.arange(300) % 3]
    epochs, features = problem(x=levels)
    found = mx.slopes(epochs, features).slope[0]
    for level in range(3):
        np.testing.assert_allclose(found[level], epochs[level::3].mean("word")[..., 0], atol=1e-5)
    assert found[3].isnull().all()


def test_collinear_columns_are_named():
    words = spoken(200).assign(
        twice=lambda table: 2 * table["size"] + 1, parity=np.array(["odd", "even"] * 100)
    )
    epochs = mx.simulate.epochs(words, n_sensors=1)
    with pytest.raises(mx.InputError, match="columns 'size', 'twice' follow from each other"):
        mx.slopes(epochs, F.columns(words, ["size", "duration", "twice"]))
    with pytest.raises(mx.InputError, match="'story=s0', 'story=s1', 'story=s2', 'story=s3'"):
        mx.slopes(epochs, F.columns(words, ["parity", "story"]))
    with pytest.raises(mx.InputError, match="'size' follow .* the nuisance"):
        mx.slopes(epochs, features_of(words), nuisance=F.columns(words, "twice"))
    with pytest.raises(mx.InputError, match="at most 80"):
        mx.slopes(epochs, F.random_vectors(words, 100))


def test_filtered_slopes_recover_the_planted_waveform_with_its_sign():
    words = spoken(1600)
    epochs = imported(words, heard(words, {0.3: -1, 0.8: 1}, subjects=7))
    effects = mx.slopes(epochs, features_of(words))
    truth = -1e-6 * np.exp(-0.5 * ((epochs.time.values - 0.3) / 0.04) ** 2)
    np.testing.assert_allclose(effects.slope.mean("subject")[0, 0], truth, atol=0.1e-6)
    plain = mx.slopes(epochs, features_of(words), deconvolve=False).slope.mean("subject")[0, 0]
    assert np.abs(plain - truth).max() > 0.3e-6
    group = mx.population_test(effects).sel(feature="size", sensor="S001")
    times = group.time[group.p_population_corrected <= 0.05]
    assert 0.15 < times.min() < 0.3 < times.max() < 0.45
    assert group.population_high.sel(time=0.3) < 0


def test_an_offset_is_taken_out_of_an_array_and_pointed_out_in_an_unfiltered_recording(tmp_path):
    words = spoken(1200, stories=1)
    raw = recording(words, {0.3: 1}).apply_function(lambda signal: signal + 2e-5)
    raw.save(tmp_path / "a_raw.fif", verbose="error")
    epochs = mx.make_epochs([mx.Recording(tmp_path / "a_raw.fif", words)], l_freq=None, h_freq=None)
    with pytest.warns(mx.AnalysisWarning, match="has an offset"):
        mx.slopes(epochs, features_of(words))
    found = mx.slopes(mx.from_array(epochs.values, words, times=epochs.time.values), features_of(words)).slope
    truth = 1e-6 * np.exp(-0.5 * ((epochs.time.values - 0.3) / 0.04) ** 2)
    np.testing.assert_allclose(found[0, 0], [truth, 0 * truth], atol=0.4e-6)


def test_population_test_of_slopes_is_two_sided_as_in_mne_and_scipy():
    epochs, features = problem(n_features=2, subjects=8, effect=0.1)
    effects = mx.slopes(epochs, features)
    group = mx.population_test(effects)
    values = effects.slope.values[:, 1].reshape(8, -1).astype(float)
    t, p, _ = permutation_t_test(values, "all", verbose=False)
    np.testing.assert_allclose(group.population_t[1].values.ravel(), t, rtol=1e-5)
    np.testing.assert_allclose(group.p_population_corrected[1].values.ravel(), p, atol=1.01 / 128)
    interval = stats.ttest_1samp(values, 0).confidence_interval()
    np.testing.assert_allclose(group.population_low[1].values.ravel(), interval.low, rtol=1e-5)
    assert group.population_mean.dims == ("feature", "sensor", "time")

    tests = mx.permutation_test(epochs, features, n_permutations=99)
    merged = mx.merge_results(tests, mx.population_test(tests), effects, group)
    np.testing.assert_array_equal(merged.slope_population_t, group.population_t)
    assert merged.population_t.dims[0] == "model"
    together = mx.population_test(mx.merge_results(tests, effects))
    xr.testing.assert_equal(together, merged[list(together)].drop_vars("subject", errors="ignore"))
    clustered = mx.population_test(effects, correction="cluster", adjacency=np.ones((3, 3)))
    assert set(mx.cluster_table(clustered).test) == {"slope"}


def test_real_eeg_from_a_study_file_takes_the_squares_response_out_of_the_press(real_data, tmp_path):
    file = real_data / "eeglab-sample" / "eeglab_data.set"
    marks = mne.io.read_raw(file, verbose="error").annotations
    pd.DataFrame({"text": marks.description, "onset": marks.onset}).to_csv(
        tmp_path / "events.csv", index=False
    )
    study = {
        "out": "out",
        "data": {"recordings": [{"raw": str(file), "words": "events.csv"}]},
        "preprocessing": {"tmin": -0.25, "tmax": 0.75},
        "models": {"event": {"kind": "columns", "names": "text"}},
        "compute": {"cluster": "threads"},
    }
    mx.run_study(write_study(tmp_path / "study.yaml", **study))
    results = xr.open_zarr(tmp_path / "out" / "results.zarr").load()
    slope = 1e6 * results.slope[0]
    raw = mne.io.read_raw(file, preload=True, verbose="error").filter(0.5, 30, verbose="error")
    events, names = mne.events_from_annotations(raw, verbose="error")
    average = mne.Epochs(raw, events, names, -0.25, 0.75, None, verbose="error")["rt"].average()
    regressed = linear_regression_raw(raw, events, names, -0.25, 1.2)["rt"].crop(tmax=0.75)
    press = slope.sel(feature="event: text=rt")
    assert press.notnull().all() and press.sel(time=slice(-0.1, 0.05)).max() < 0.4 * 1e6 * average.data.max()
    assert np.sqrt((press**2).mean()) == pytest.approx(1e6 * np.sqrt((regressed.data**2).mean()), rel=0.2)
    square = slope.sel(feature="event: text=square")
    peak = square.isel(square.argmax(...))
    assert peak.time == pytest.approx(0.4, abs=0.02) and peak > 26
    assert results.deconvolved.all() and results.slope_deconvolved.all()
    assert (tmp_path / "out" / "figures" / "slopes.png").exists()
    assert "Overlapping responses were deconvolved" in (tmp_path / "out" / "report.html").read_text()


@pytest.mark.filterwarnings("error")
def test_a_waveform_added_to_every_epoch_is_no_offset_of_the_signal():
    words = mx.simulate.stories()
    epochs = mx.simulate.epochs(words, n_sensors=2)
    added = 10 * epochs.std().item() * (1 + np.sin(8 * epochs.time))
    kinds = mx.features.columns(words.assign(kind=np.where(words["duration"] > 0.3, "long", "short")), "kind")
    without, found = (mx.slopes(one, kinds).slope for one in (epochs, epochs + added))
    assert abs(found - without - added).max() < 0.01 * added.max()
