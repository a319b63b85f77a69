import json

import mne
import numpy as np
import pytest
import scipy.signal
import scipy.stats
import xarray as xr
from sklearn.linear_model import RidgeCV
from sklearn.model_selection import cross_val_score

import meg_xr as mx
from meg_xr.io.sensors import adjacency
from meg_xr.simulate import NOISES, Effect, epochs, truth


def squared_correlation(data, amplitude):
    return xr.corr(data.astype(float), amplitude, "word") ** 2


@pytest.mark.parametrize("strength", [0.1, 0.5])
def test_strength_is_the_share_of_variance_at_the_recorded_peak(words, features, strength):
    effect = Effect(features, latency=0.35, place="right frontal", strength=strength)
    data = epochs(words, [effect], subjects=8, n_sensors=20)
    planted = truth(data).isel(effect=0)
    share = squared_correlation(data, planted.amplitude).mean("subject")
    peak = share.isel(share.argmax(...))
    assert peak.sensor == planted.peak_sensor
    assert abs(peak.time - 0.35) <= 0.0101
    assert peak.sensor_x > 0 and peak.sensor_y > 0
    assert float(peak) == pytest.approx(strength, rel=0.15)


def test_exact_weights_and_features_joined_on_labels(words, features):
    effect = Effect(features.isel(word=slice(None, None, -1)), weights=[2, 0, -1])
    amplitude = truth(epochs(words[100:], effect, n_sensors=2)).amplitude[0]
    np.testing.assert_allclose(amplitude, scipy.stats.zscore(features.values[100:] @ [2, 0, -1]), atol=1e-5)


def test_ridge_learns_the_drawn_function_of_wide_features(words):
    rng = np.random.default_rng(1)
    values = (rng.standard_normal((len(words), 300)) / np.arange(1, 301) ** 0.5) @ rng.standard_normal(
        (300, 300)
    )
    wide = xr.DataArray(values, {"word": words.index.to_numpy()}, ("word", "feature"))
    data = epochs(words, Effect(wide, strength=0.3), n_sensors=1, tmin=0.3, tmax=0.3).values.ravel() * 1e13
    assert cross_val_score(RidgeCV(np.logspace(2, 6, 5)), values, data.astype(float), cv=3).mean() > 0.22


def test_neighbouring_epochs_share_their_samples(words, features):
    data = epochs(words, Effect(features), n_sensors=3, evoked_overlap=True).values
    step = round((words["onset"].iloc[1] - words["onset"].iloc[0]) * 100)
    np.testing.assert_allclose(data[0, :, step:], data[1, :, :-step], atol=1e-19, rtol=0)


@pytest.mark.parametrize("overlap", [True, False])
def test_previous_word_shows_only_with_overlap(words, features, overlap):
    data = epochs(words, Effect(features, strength=0.9), n_sensors=1, overlap=overlap)
    previous = truth(data).amplitude[0].shift(word=1)
    assert (float(squared_correlation(data.sel(time=0.05), previous).item()) > 0.05) == overlap


@pytest.mark.parametrize("evoked_overlap", [False, True])
def test_without_effects_word_timing_predicts_nothing_unless_asked(words, evoked_overlap):
    data = epochs(words, subjects=20, n_sensors=2, evoked_overlap=evoked_overlap, tmin=0.3, tmax=0.3)
    response = data.mean("subject").values[:, 0, 0] * 1e13
    next_peak_is_here = abs(words["onset"].diff(-1) + 0.2) < 0.025
    assert (scipy.stats.pearsonr(response, next_peak_is_here * 1.0).pvalue < 1e-3) == evoked_overlap


@pytest.mark.parametrize("kind", NOISES)
def test_each_noise_has_its_own_mark_and_no_other(words, kind):
    data = epochs(words, n_sensors=40, noise=kind, overlap=False, tmin=-1.0, tmax=-0.01).values[..., 0] * 1e13
    first = data[..., 0].astype(float)
    between_sensors = np.corrcoef(first.T)[np.triu_indices(40, 1)]
    frequencies, power = scipy.signal.periodogram(data, 100, "hann")
    power = power.mean((0, 1))
    assert first.std() == pytest.approx(1, rel=0.2)
    assert (power[frequencies == 5] / power[frequencies == 20] < 1.2) == (kind == "white")
    assert (scipy.stats.kurtosis(first, None) > 3) == (kind in ("heavy-tailed", "skewed"))
    assert (first.mean() - np.median(first) > 0.2) == (kind == "skewed")
    assert (np.quantile(between_sensors, 0.95) > 0.35) == (kind == "correlated")
    assert (np.mean(first[10:] * first[:-10]) > 0.3) == (kind == "drifting")


def test_sessions_repeat_the_signal_with_fresh_noise(words, features):
    data = epochs(words, Effect(features, strength=0.5), sessions=2, n_sensors=1).squeeze().astype(float)
    repeat = xr.corr(data.sel(session="0"), data.sel(session="1"), "word")
    assert float(repeat.sel(time=0.3)) == pytest.approx(0.5, abs=0.12)
    assert abs(epochs(words, n_sensors=1) - epochs(words, n_sensors=1, seed=1)).mean() > 5e-14


def test_missing_words_are_nan_and_listed(words):
    data = epochs(words, subjects=2, n_sensors=2, missing=0.1, baseline=(None, 0))
    lacking = data.isnull().all(("sensor", "time"))
    listed = {(r["subject"], d["word"]) for r in json.loads(data.attrs["inventory"]) for d in r["dropped"]}
    assert listed == {(subject, word) for (word, subject), gone in lacking.to_series().items() if gone}
    assert len(listed) == 2 * 124
    assert abs(data.sel(time=slice(None, 0)).mean("time")).max() < 1e-19


def test_store_equals_memory_and_is_lazy(words, features, tmp_path):
    options = {"subjects": 2, "n_sensors": 20, "noise": "correlated", "tmax": 0.0}
    stored = epochs(words, Effect(features), out=tmp_path / "epochs.zarr", **options)
    assert stored.chunks is not None and stored.dims == ("word", "sensor", "time", "subject")
    xr.testing.assert_identical(stored.compute(), epochs(words, Effect(features), **options))
    assert xr.open_zarr(tmp_path / "epochs.zarr").epochs.encoding["chunks"] == (1, len(words), 16, 21)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda w, f: Effect(f, latency=300), "in seconds"),
        (lambda w, f: Effect(f, weights=[1]), "each of its 3"),
        (lambda w, f: epochs(w, Effect(f[1:])), "bees/0000"),
        (lambda w, f: epochs(w.assign(text="x"), Effect(f)), "same word table"),
        (lambda w, f: epochs(w, Effect(f * np.nan)), "not finite"),
        (lambda w, f: epochs(w, Effect(f * 0)), "same in every word"),
        (lambda w, f: epochs(w, Effect(f, place="nose")), "left temporal"),
        (lambda w, f: epochs(w, f), "list of simulate.Effect"),
        (lambda w, f: epochs(w, noise="pink"), "heavy-tailed"),
        (lambda w, f: epochs(w, subjects=0), "at least 1"),
        (lambda w, f: epochs(w.assign(onset=w["onset"] * 1000)), "in seconds"),
    ],
)
def test_bad_input_is_refused(words, features, call, message):
    with pytest.raises(mx.InputError, match=message):
        call(words, features)


def test_full_helmet_has_the_kit_systems_neighbours(words):
    expected, names = mne.channels.read_ch_adjacency("KIT-208")
    data = epochs(words[:10])
    assert data.sensor.values.tolist() == list(names)
    np.testing.assert_array_equal(adjacency(data).toarray(), (expected + expected.T).toarray() > 0)
