"""What ``reject="auto"`` takes out, and what it must leave."""

import json

import mne
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import meg_xr as mx
from meg_xr.timelines import from_attribute
from tests.epochs.recordings import add, at, dropped, error, mne_epochs, noise_raw, saved

ONSETS = 4 + 1.2 * np.arange(120)


def popped(times, *, channels=1, seed=0, size=1e-2):
    raw = noise_raw(seed=seed, seconds=152)
    for time in times:
        add(raw, channels, slice(round(200 * time), round(200 * time) + 12), size)
    return raw


@pytest.mark.parametrize("after", [0.25, 0.8], ids=["in an epoch", "between epochs"])
def test_a_pop_goes_with_what_the_high_pass_spreads_of_it(tmp_path, after):
    epochs = mx.make_epochs([saved(tmp_path, popped([ONSETS[50] + after]), at(ONSETS))])
    kept = epochs.notnull().all(["sensor", "time", "subject"]).values
    assert 50 in np.flatnonzero(~kept) and np.abs(ONSETS[~kept] - ONSETS[50]).max() < 4.5
    assert list(dropped(epochs)) == epochs.word.values[~kept].tolist()
    assert all(reason.startswith("artefact at Cz") for reason in dropped(epochs).values())
    clean = mne_epochs(popped([]), ONSETS).get_data()
    assert error(epochs[kept, ..., 0], clean[kept]) < 6
    (timeline,) = from_attribute(epochs.attrs)[0]
    np.testing.assert_allclose(timeline.onsets, ONSETS)


@pytest.mark.parametrize("reject", [None, False])
def test_rejection_can_be_turned_off(tmp_path, reject):
    raw = popped([60])
    epochs = mx.make_epochs([saved(tmp_path, raw, at(ONSETS))], reject=reject)
    assert error(epochs[..., 0], mne_epochs(raw, ONSETS).get_data()) < 1e-4


def test_a_sensor_that_keeps_popping_is_bad_and_stays_out_of_the_reference(tmp_path):
    raw = popped(ONSETS[::6] + 0.2).set_eeg_reference(projection=True, verbose="error")
    epochs = mx.make_epochs([saved(tmp_path, raw, at(ONSETS))])
    (inventory,) = json.loads(epochs.inventory)
    assert [bad["sensor"] for bad in inventory["bad_sensors"]] == ["Cz"] and inventory["n_kept"] == 120
    raw.info["bads"] = ["Cz"]
    theirs = mne_epochs(raw, ONSETS).drop_channels("Cz").get_data()
    assert (
        epochs.sel(sensor="Cz").isnull().all() and error(epochs.drop_sel(sensor="Cz")[..., 0], theirs) < 1e-4
    )


def test_movements_of_the_whole_head_cost_epochs_and_no_sensor(tmp_path):
    raw = popped(ONSETS[:25] + 0.2, channels=slice(None))
    (inventory,) = json.loads(mx.make_epochs([saved(tmp_path, raw, at(ONSETS))]).inventory)
    assert inventory["bad_sensors"] == [] and 25 <= len(inventory["dropped"]) <= 28


def test_stored_epochs_forget_no_rejection_and_the_other_session_stands_in(tmp_path):
    raws = [popped([ONSETS[50] + 0.2]), popped([], seed=1)]
    recordings = [saved(tmp_path, raw, at(ONSETS), str(i), session=str(i)) for i, raw in enumerate(raws)]
    eager = mx.make_epochs(recordings, session="all")
    for _ in range(2):
        xr.testing.assert_identical(mx.make_epochs(recordings, session="all", out=tmp_path / "out"), eager)
    mean = mx.make_epochs(recordings, session="mean", out=tmp_path / "out")
    assert eager[50].isnull().all(["sensor", "time", "subject"]).values.tolist() == [True, False]
    assert error(mean[..., 0], eager.mean("session")[..., 0]) < 1e-5


@pytest.mark.parametrize(("strength", "count"), [(0.999, 150), (0.999, 4), (0.9, 1)])
def test_a_planted_effect_is_kept_however_few_words_have_it(tmp_path, strength, count):
    words = mx.read_words(at(1 + np.cumsum(np.random.default_rng(0).uniform(0.2, 0.6, 300))))
    rare = np.random.default_rng(1).permutation(300) < count
    effect = mx.simulate.Effect(mx.features.from_table(words, rare), strength=strength)
    mx.simulate.bids(tmp_path, words, effect, subjects=1, sfreq=100, n_sensors=16)
    assert mx.make_epochs(tmp_path).notnull().all()


def test_real_recordings_lose_under_one_epoch_in_a_hundred(real_data, tmp_path):
    def share(path, onsets):
        epochs = mx.make_epochs([mx.Recording(path, pd.DataFrame({"word": "a", "onset": onsets}))])
        assert epochs.notnull().any(["word", "time"]).all()
        return sum("artefact" in why for why in dropped(epochs).values()) / len(onsets)

    assert share(real_data / "eeglab-sample/eeglab_data.set", np.arange(1, 236, 0.3)) < 0.01
    assert share(real_data / "kit/test.sqd", np.arange(0.25, 1.35, 0.05)) < 0.01
    trials = np.load(real_data / "dtu/sub-03_eeg.npy").astype(float) * 1e-6
    info = mne.create_info(64, 64, "eeg")
    raw = mne.concatenate_raws([mne.io.RawArray(trial.T, info, verbose="error") for trial in trials])
    assert share(saved(tmp_path, raw, at([1])).raw, np.arange(1, 499, 0.3)) < 0.01
