"""Epochs that were made elsewhere."""

import mne
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import meg_xr as mx
from meg_xr.store import lazy_digest
from tests.epochs.recordings import NAMES, error, mne_epochs, noise_raw, word_table

TABLE = pd.concat([word_table(12, story="a"), word_table(12, story="b", start=12)], ignore_index=True)


def cut(table, *, metadata=True, **raw_options):
    return mne_epochs(noise_raw(**raw_options), table["onset"], metadata=table if metadata else None)


def test_labels_survive_selection_drops_and_a_file(tmp_path):
    words = mx.read_words(TABLE)
    theirs = cut(words.iloc[1::2]).drop([0, 6], verbose="error")
    theirs.save(tmp_path / "sub-07_task-x-epo.fif", verbose="error")
    epochs = mx.from_mne(tmp_path / "sub-07_task-x-epo.fif", out=tmp_path / "out")
    assert epochs.word.values.tolist() == words.index[1::2].delete([0, 6]).tolist()
    assert epochs.subject.item() == "07" and lazy_digest(epochs.data)
    assert error(epochs[..., 0], theirs.get_data()) < 1e-6
    np.testing.assert_array_equal(epochs.time, np.arange(-20, 61) / 100)
    pd.testing.assert_frame_equal(
        mx.to_words(epochs), words.loc[epochs.word.values], check_dtype=False, check_index_type=False
    )


@pytest.mark.parametrize("how", ["dropped", "never cut"])
def test_subjects_may_differ_in_words_and_channels(how):
    first = cut(TABLE, types=["mag", "grad", "eeg", "seeg", "ecog", "stim"])
    first.info["bads"] = ["Cz"]
    other = {"seed": 1, "names": ["Pz", "T7"]}
    second = (
        cut(TABLE, **other).drop([0, 15], verbose="error")
        if how == "dropped"
        else cut(TABLE.drop([0, 15]), **other)
    )
    epochs = mx.from_mne([second, first])
    assert epochs.text.to_series().to_dict() == mx.read_words(TABLE)["text"].to_dict()
    assert epochs.text.values.tolist() == TABLE["word"].tolist()
    assert epochs.sensor_type.values.tolist() == ["eeg", "eeg", "mag", "grad", "seeg", "ecog"]
    there = epochs.sel(subject="01").dropna("sensor", how="all").dropna("word")
    assert there.text.values.tolist() == second.metadata["word"].tolist()
    assert error(there, second.get_data()) < 1e-6
    assert epochs.sel(subject="02").dropna("sensor").sensor.values.tolist() == ["Pz", "Fz", "Oz", "C3"]


@pytest.mark.parametrize("from_file", [False, True])
def test_events_of_decimated_epochs_count_the_recordings_samples(tmp_path, from_file):
    theirs = cut(TABLE, sfreq=1000.0, first_samp=500).set_annotations(mne.Annotations(3, 1, "blink"))
    theirs.metadata = TABLE.drop(columns="onset")
    theirs.save(tmp_path / "x-epo.fif", verbose="error")
    epochs = mx.from_mne(tmp_path / "x-epo.fif" if from_file else theirs)
    np.testing.assert_array_equal(epochs.onset, theirs.events[:, 0] / 1000)
    assert list(theirs.annotations.description) == ["blink"]


def test_runs_of_one_story_are_numbered_on():
    runs = [cut(TABLE[TABLE["story"] == name].assign(story="long")) for name in "ab"]
    epochs = mx.from_mne({"x": runs}, where={"text": "b.*"})
    assert epochs.word.values.tolist() == [f"long/{i:04d}" for i in range(12, 24)]
    assert error(epochs[..., 0], runs[1].get_data()) < 1e-6


def test_a_word_table_labels_epochs_by_event_or_by_text():
    words = mx.read_words(TABLE)
    bare = cut(TABLE, metadata=False).drop([12], verbose="error")
    for theirs in (bare, cut(TABLE.drop(12).drop(columns="story"))):
        assert mx.from_mne(theirs, words=words).word.values.tolist() == words.index.delete(12).tolist()
    with pytest.raises(mx.InputError, match="no metadata"):
        mx.from_mne(bare)
    with pytest.raises(mx.InputError, match="24 events, but words has 23"):
        mx.from_mne(bare, words=words[1:])


def test_unusable_epochs_are_refused(tmp_path):
    with pytest.raises(mx.InputError, match="Crop and resample"):
        mx.from_mne([cut(TABLE), cut(TABLE).crop(0, 0.5, verbose="error")])
    with pytest.raises(mx.InputError, match="text="):
        mx.from_mne(cut(TABLE.rename(columns={"word": "item"})))
    holed = cut(TABLE)
    holed.get_data(copy=False)[2, 1, 5] = np.nan
    with pytest.raises(mx.InputError, match="a/0002 has NaN .*'Cz'"):
        mx.from_mne(holed)
    (tmp_path / "junk-epo.fif").write_text("junk")
    failed = {}
    epochs = mx.from_mne([tmp_path / "junk-epo.fif", cut(TABLE)], on_error=failed.__setitem__)
    assert epochs.subject.item() == "02" and "MNE cannot read" in str(failed["01"])


def test_an_array_gives_the_same_epochs_as_mne():
    theirs = cut(TABLE)
    epochs = mx.from_array(theirs.get_data(), TABLE, times=np.linspace(-0.2, 0.6, 81), sensors=theirs.info)
    xr.testing.assert_equal(epochs, mx.from_mne(theirs))
    by_rate = mx.from_array(theirs.get_data(), TABLE, sfreq=100, tmin=-0.2, sensors=NAMES, sensor_type="eeg")
    xr.testing.assert_equal(by_rate, epochs)


def test_one_value_per_subject_and_word_with_gaps():
    values = np.array([[1.0, np.nan, 3], [4, 5, 6]])
    epochs = mx.from_array(
        values, ["None", "b", "c"], dims=("subject", "word"), times=[0.4], subjects=["x", "y"]
    )
    assert epochs.shape == (3, 1, 1, 2) and epochs.text.values.tolist() == ["None", "b", "c"]
    np.testing.assert_array_equal(epochs.squeeze().T, values)
    words = mx.to_words(epochs)
    apart = mx.from_array({"x": [1, 3], "y": [4, 5, 6]}, {"x": words.iloc[[0, 2]], "y": words}, times=[0.4])
    xr.testing.assert_equal(apart, epochs)


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (np.ones((3, 1, 2)), {"times": [0, 1]}, "3 words, but the word table has 2"),
        (np.ones((2, 1, 2)), {}, "times="),
        (np.ones((2, 1, 2)), {"times": [0, 100]}, "milliseconds"),
        (np.ones((2, 2)), {}, "dims="),
        (np.ones((2, 2, 1)), {"sensors": ["a", "a"]}, "different names"),
        (np.ones((2, 1, 1)), {"positions": [[10, 20, 80]]}, "metres"),
        (np.array([[[1, np.inf]], [[1, 2]]]), {"times": [0, 1]}, "story/0000 has NaN or infinite"),
    ],
)
def test_arrays_that_do_not_fit_are_refused(data, options, message):
    with pytest.raises(mx.InputError, match=message):
        mx.from_array(data, ["a", "b"], **options)
