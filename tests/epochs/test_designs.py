"""Sessions with new text, two systems at once, patients, and items in an order of each subject's own."""

import json
import shutil

import mne
import numpy as np
import pandas as pd
import pytest

import meg_xr as mx
from meg_xr.io.sensors import adjacency
from meg_xr.timelines import from_attribute
from tests.epochs.recordings import (
    NAMES,
    add,
    at,
    error,
    mne_epochs,
    noise_raw,
    saved,
    word_table,
    write_bids,
)


def test_first_is_the_first_hearing_of_each_text(tmp_path):
    heard = {
        "1": ("a", word_table().drop(index=5)),
        "2": ("a", word_table()),
        "3": ("b", word_table(story="new")),
    }
    for session, (task, words) in heard.items():
        write_bids(tmp_path, noise_raw(seed=int(session)), words, session=session, task=task)
    epochs = mx.make_epochs(tmp_path)
    assert [one["session"] for one in json.loads(epochs.inventory)] == ["1", "3"]
    theirs = [mne_epochs(noise_raw(seed=int(s)), heard[s][1]["onset"]).get_data() for s in "13"]
    assert error(epochs[..., 0], np.concatenate(theirs)) < 1e-4


def test_a_processed_copy_is_no_second_session(tmp_path):
    path = write_bids(tmp_path, noise_raw(types="mag"), word_table(), format="FIF")
    noise_raw(seed=1, types="mag").save(path.copy().update(description="ica").fpath, verbose="error")
    (used,) = json.loads(mx.make_epochs(tmp_path, session="all").inventory)
    assert used["file"].endswith("task-a_meg.fif")


@pytest.mark.parametrize("stored", [False, True])
def test_two_systems_give_one_epoch_each_on_its_own_clock(tmp_path, stored):
    meg, eeg, words = noise_raw(names=["M1", "M2"], types="mag"), noise_raw(seed=1), word_table()
    write_bids(tmp_path / "bids", meg, words, format="FIF")
    write_bids(tmp_path / "bids", eeg, words.assign(onset=words["onset"] - 0.9))
    epochs = mx.make_epochs(tmp_path / "bids", out=tmp_path / "out" if stored else None)[..., 0].compute()
    assert epochs[0].isnull().all() and [one["n_kept"] for one in json.loads(epochs.inventory)] == [23, 23]
    for raw, shift in ((meg, 0), (eeg, -0.9)):
        theirs = mne_epochs(raw, words["onset"][1:] + shift).get_data()
        assert error(epochs[1:].sel(sensor=raw.ch_names), theirs) < 1e-4
    assert mx.make_epochs(tmp_path / "bids", picks="meg").notnull().sum() == 24 * 2 * 81


def test_contacts_stay_with_their_patient_by_every_way_in(tmp_path):
    raws = {name: noise_raw(seed=i, names=["G1", "G2"], types="ecog") for i, name in enumerate("ab")}
    grid = mne.channels.make_dig_montage({"G1": [0.05, 0, 0], "G2": [0.05, 0.01, 0]}, coord_frame="head")
    cut = {n: mne_epochs(raw.set_montage(grid), [3, 6], metadata=at([3, 6])) for n, raw in raws.items()}
    recordings = [saved(tmp_path, raw, at([3, 6]), name, subject=name) for name, raw in raws.items()]
    arrays = {name: one.get_data() for name, one in cut.items()}
    for epochs in (
        mx.make_epochs(recordings),
        mx.from_mne(cut),
        mx.from_array(arrays, at([3, 6]), sfreq=100, tmin=-0.2, sensors=cut["a"].info),
    ):
        assert epochs.sensor.values.tolist() == ["a:G1", "a:G2", "b:G1", "b:G2"]
        assert error(epochs.sel(subject="b").dropna("sensor"), arrays["b"]) < 1e-4
        np.testing.assert_array_equal(adjacency(epochs).toarray(), np.kron(np.eye(2), np.ones((2, 2))))
    assert mx.make_epochs(recordings[1:]).sensor.values.tolist() == ["G1", "G2"]


def test_real_sidecars_of_two_patients_give_each_their_own_places(real_data, tmp_path):
    root = shutil.copytree(real_data / "podcast-ecog", tmp_path / "bids", copy_function=shutil.copyfile)
    for folder in root.glob("sub-*/ieeg"):
        folder.chmod(0o755)
        stem = folder / f"{folder.parent.name}_task-podcast"
        names = pd.read_csv(f"{stem}_channels.tsv", sep="\t")["name"]
        mne.export.export_raw(f"{stem}_ieeg.vhdr", noise_raw(names=names, seconds=4), verbose="error")
        at([1, 2]).to_csv(f"{stem}_events.tsv", sep="\t", index=False)
    with pytest.warns(mx.AnalysisWarning, match="channel positions? not present"):
        epochs = mx.make_epochs(root)
    assert epochs.notnull().any(["word", "time"]).sum("subject").max() == 1
    for subject in ("01", "02"):
        (path,) = root.glob(f"sub-{subject}/ieeg/*MNI*_electrodes.tsv")
        places = pd.read_csv(path, sep="\t")[:20]
        ours = epochs.sensor_x.sel(sensor=[f"{subject}:{name}" for name in places["name"]])
        np.testing.assert_allclose(ours, places["x"] / 1000)


def own_order(seed, length):
    """Sixty words in items of this length, whose responses grow with ``size``."""
    items = np.random.default_rng(seed).permutation(60 // length)
    numbers = (items[:, None] * length + np.arange(length)).ravel()
    onsets = 1 + 0.9 * np.arange(60) + 1.5 * (np.arange(60) // length) * (length > 1)
    table = pd.DataFrame({"word": [f"w{n}" for n in numbers], "onset": onsets, "size": numbers % 7})
    raw = noise_raw(seed=seed, sfreq=100, seconds=80, names=NAMES[:2])
    for onset, size in zip(onsets, table["size"], strict=True):
        add(raw, 0, slice(round(100 * onset) + 20, round(100 * onset) + 40), 2e-5 * size)
    return raw, table


@pytest.mark.filterwarnings("ignore::meg_xr.AnalysisWarning")  # of few words and draws
@pytest.mark.parametrize("length", [1, 4])
def test_items_in_each_subjects_own_order_are_cut_fitted_and_tested(tmp_path, length):
    heard = {str(seed): own_order(seed, length) for seed in range(3)}
    recordings = [saved(tmp_path, *one, name, subject=name) for name, one in heard.items()]
    epochs, words = mx.make_epochs(recordings), mx.read_words(recordings)
    assert epochs.sizes["word"] == 60 and words["story"].value_counts().eq(length).all()
    cut = {}
    for (name, (raw, table)), timeline in zip(heard.items(), from_attribute(epochs.attrs)[0], strict=True):
        own = mx.read_words(recordings, subjects=name)
        assert own["text"].tolist() == table["word"].tolist()
        np.testing.assert_allclose([own["onset"], timeline.onsets[own.index]], [table["onset"]] * 2)
        cut[name] = mne_epochs(raw, table["onset"], metadata=table)
        assert error(epochs.sel(subject=name, word=own.index), cut[name].get_data()) < 1e-4
    assert error(mx.from_mne(cut).isel(subject=2), epochs.isel(subject=2)) < 1e-4
    tests = mx.permutation_test(epochs.sel(time=[0.3]), mx.features.columns(words, "size"), n_permutations=99)
    assert tests.statistic.sel(sensor="Fz").min() > 2
    scores = mx.encode(epochs.sel(time=[0.3]), mx.features.columns(words, "size"))
    assert scores.sizes["fold"] == 4 and scores.r2.sel(sensor="Fz").min() > 0.8
