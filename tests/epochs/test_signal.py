"""The numbers in the epochs, against MNE and SciPy."""

import json

import mne
import mne_bids
import numpy as np
import pandas as pd
import pytest
from scipy.interpolate import CubicSpline

import meg_xr as mx
from tests.epochs.recordings import error, mne_epochs, noise_raw, word_table


def ours(tmp_path, raw, words, **options):
    raw.save(tmp_path / "a_raw.fif", fmt="double", overwrite=True, verbose="error")
    return mx.make_epochs([mx.Recording(tmp_path / "a_raw.fif", words)], **options).isel(subject=0)


@pytest.mark.parametrize(
    ("sfreq", "seconds", "band"),
    [
        (1000, 150, (0.5, 30)),
        (200, 150, (0.1, 20)),
        (100, 150, (None, 30)),
        (500, 5, (0.5, 30)),
        (100, 9, (1, None)),
    ],
)
@pytest.mark.filterwarnings("ignore::meg_xr.errors.AnalysisWarning")
def test_epochs_equal_those_of_mne_from_edge_to_edge(tmp_path, sfreq, seconds, band):
    raw = noise_raw(sfreq=sfreq, seconds=seconds, types=["mag", "grad", "eeg"] * 2, first_samp=777)
    if band[0]:  # an amplifier's offset, which must not use up float32's digits
        raw[:] = raw.get_data() + 3000 * raw.get_data().std(axis=1, keepdims=True)
    inner = np.random.default_rng(0).permutation(np.arange(0.5, seconds - 1, 0.4373))
    onsets = np.r_[0.2, inner, seconds - 0.6 - 1 / sfreq]
    options = dict(zip(("l_freq", "h_freq"), band, strict=True))
    epochs = ours(tmp_path, raw, pd.DataFrame({"word": "a", "onset": onsets}), **options)
    theirs = mne_epochs(raw, np.sort(onsets), **options).get_data()
    assert epochs.dtype == np.float32
    assert error(epochs[np.argsort(onsets)], theirs) < 1e-4


@pytest.mark.parametrize("sfreq", [128, 250, 600.614990234375])
def test_any_rate_lands_on_the_same_grid_by_cubic_interpolation(tmp_path, sfreq):
    raw, words = noise_raw(sfreq=sfreq, seconds=120), word_table(190)
    epochs = ours(tmp_path, raw, words)
    np.testing.assert_array_equal(epochs.time, np.arange(-20, 61) / 100)
    spline = CubicSpline(raw.times, raw.filter(0.5, 30, verbose="error").get_data(), axis=1)
    assert (
        error(epochs, spline(np.add.outer(words["onset"].to_numpy(), epochs.time.values)).swapaxes(0, 1))
        < 1e-4
    )


def test_baseline_then_clip_per_sensor_type(tmp_path):
    raw, words = noise_raw(types=["mag", "grad"] * 3), word_table()
    expected = mne_epochs(raw, words["onset"]).apply_baseline((None, 0), verbose="error").get_data()
    assert error(ours(tmp_path, raw, words, baseline=(None, 0)), expected) < 1e-4
    for kind in (slice(0, None, 2), slice(1, None, 2)):
        expected[:, kind] = np.clip(expected[:, kind], *np.percentile(expected[:, kind], [5, 95]))
    assert error(ours(tmp_path, raw, words, baseline=(-0.2, 0), clip=(5, 95)), expected) < 1e-4


def test_projections_apply_as_in_mne_without_the_bad_sensors(tmp_path):
    raw, words = noise_raw().set_eeg_reference(projection=True, verbose="error"), word_table()
    epochs = ours(tmp_path, raw, words, bads=["Cz"])
    raw.info["bads"] = ["Cz"]
    assert (
        error(epochs.drop_sel(sensor="Cz"), mne_epochs(raw, words["onset"]).drop_channels("Cz").get_data())
        < 1e-4
    )


def test_words_are_dropped_as_in_mne_and_joins_are_not_filtered_across(tmp_path):
    raw = mne.concatenate_raws([noise_raw(seed=seed, seconds=12, first_samp=300) for seed in (0, 1)])
    raw.annotations.append(raw.first_time + 5.0, 0.5, "BAD_blink")
    words = pd.DataFrame({"word": "a", "onset": np.arange(0.1, 24, 0.25)})
    epochs, theirs = ours(tmp_path, raw, words), mne_epochs(raw, words["onset"])
    assert np.flatnonzero(epochs.notnull().any(["sensor", "time"])).tolist() == theirs.selection.tolist()
    assert error(epochs[theirs.selection], theirs.get_data()) < 1e-4
    assert {drop["reason"] for drop in json.loads(epochs.inventory)[0]["dropped"]} == {
        "the epoch starts before the recording",
        "annotated BAD_blink",
        "annotated BAD boundary",
        "the epoch ends after the recording",
    }


def test_nan_in_the_signal_is_named_unless_its_sensor_is_bad(tmp_path):
    raw = noise_raw()
    raw[2, 1500] = np.nan
    with pytest.raises(mx.InputError, match="a_raw.fif has NaN .* 'Pz' at 7.500 s"):
        ours(tmp_path, raw, word_table())
    assert ours(tmp_path, raw, word_table(), bads="Pz").drop_sel(sensor="Pz").notnull().all()


def test_real_kit_file_reads_through_bids(real_data, tmp_path):
    raw = mne.io.read_raw_kit(real_data / "kit/test.sqd", verbose="error")
    path = mne_bids.BIDSPath("01", task="a", datatype="meg", root=tmp_path)
    path = mne_bids.write_raw_bids(raw, path, verbose="error")
    events = path.copy().update(suffix="events", extension=".tsv").fpath
    events.write_text("onset\tduration\tword\n0.3\t0.1\tone\n0.7\t0.1\ttwo\n1.2\t0.1\tthree\n")
    epochs = mx.make_epochs(tmp_path).isel(subject=0)
    theirs = mne_epochs(raw, [0.3, 0.7, 1.2]).pick("mag")
    assert epochs.sensor.values.tolist() == theirs.ch_names and len(theirs.ch_names) == 157
    assert error(epochs, theirs.get_data()) < 1e-4


def test_real_eeg_written_as_bids_peaks_where_it_should(real_data, tmp_path):
    raw = mne.io.read_raw_eeglab(real_data / "eeglab-sample/eeglab_data.set", verbose="error")
    mne_bids.write_raw_bids(
        raw, mne_bids.BIDSPath("01", task="a", datatype="eeg", root=tmp_path), verbose="error"
    )
    with pytest.raises(mx.InputError, match="text=.*trial_type"):
        mx.read_words(tmp_path)
    epochs = mx.make_epochs(tmp_path, text="trial_type")
    assert epochs.sizes["word"] == 154 and epochs.sensor_x.notnull().all()
    is_square = (epochs.text == "square").astype("float32").expand_dims(feature=["square"], axis=1)
    r2 = mx.encode(epochs, {"event": is_square}, folds=4, alphas=[1]).r2.squeeze()
    peak = r2.isel(r2.argmax(...))
    assert (peak.sensor.item(), peak.time.item()) == ("F4", 0.41)
    assert peak.item() == pytest.approx(0.48, abs=0.01)
