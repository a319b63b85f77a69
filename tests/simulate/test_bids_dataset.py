import json

import mne
import mne_bids
import numpy as np
import pytest

import meg_xr as mx
from meg_xr.simulate import Effect, bids, truth

SMALL = {"subjects": 1, "n_sensors": 4, "sfreq": 100}


def contents(root):
    return {path.relative_to(root): path.stat().st_size for path in root.rglob("*") if path.is_file()}


def read(root, task="0"):
    path = mne_bids.BIDSPath("01", "0", task, root=root, datatype="meg")
    return mne_bids.read_raw_bids(path, verbose="error").load_data(verbose="error")


def test_mne_finds_the_effect_at_its_place_latency_and_strength(words, features, tmp_path):
    root = bids(tmp_path, words, Effect(features, strength=0.4), subjects=1, n_sensors=24, sfreq=200)
    cuts = []
    for task in "0123":
        raw = read(root, task).filter(0.5, 30, verbose="error")
        events, _ = mne.events_from_annotations(raw, verbose="error")
        cuts.append(
            mne.Epochs(raw, events, tmax=0.6, baseline=None, verbose="error").get_data(verbose="error")
        )
    data, planted = np.concatenate(cuts), truth(root).isel(effect=0)
    share = (np.tensordot(planted.amplitude, data, 1) / len(data) / data.std(0)) ** 2
    sensor, sample = np.unravel_index(share.argmax(), share.shape)
    variance = 0.4 * planted.gain.item() ** 2
    assert raw.ch_names[sensor] == planted.peak_sensor and raw.info["chs"][sensor]["loc"][0] < -0.1
    assert sample / 200 - 0.2 == pytest.approx(0.3, abs=0.016)
    assert share.max() == pytest.approx(variance / (variance + 0.6), abs=0.05)
    assert np.median(data.std(0)) == pytest.approx(1e-13, rel=0.1, abs=0)
    generator = json.loads((root / "dataset_description.json").read_text())["GeneratedBy"][0]
    assert generator["Name"] == "meg_xr.simulate" and "300 ms" in generator["Description"]


@pytest.mark.parametrize("evoked", [None, True])
def test_without_effects_there_is_no_response_unless_asked(words, tmp_path, evoked):
    raw = read(bids(tmp_path, words, evoked=evoked, **SMALL))
    at_peak = raw.get_data()[:, np.round(100 * raw.annotations.onset).astype(int) + 10]
    assert (np.abs(at_peak.mean(1) - raw.get_data().mean(1)).max() > 2e-14) == bool(evoked)


def test_words_read_back_the_same(words, tmp_path):
    table = words.copy()
    table.loc[table.index[:5], "text"] = ["None", "1,000", 'a"b', "It s", "<script>"]
    again = mx.read_words(bids(tmp_path, table, **SMALL))
    for column in table:
        assert again[column].to_dict() == table[column].to_dict()


def test_real_events_read_back_the_same(real_data, tmp_path):
    table = mx.read_words(real_data / "meg-masc")
    again = mx.read_words(bids(tmp_path, table, **SMALL))
    columns = ["text", "onset", "story", "condition", "voice"]
    assert len(again) == 8561 and again[columns].equals(table[columns])


def test_same_settings_keep_the_files_and_others_replace_them(words, tmp_path):
    bids(tmp_path / "a", words[:50], **SMALL | {"subjects": 2})
    recording = next((tmp_path / "a").rglob("*.fif"))
    written = recording.stat().st_mtime_ns
    read(tmp_path / "a")
    bids(tmp_path / "a", words[:50], **SMALL | {"subjects": 2})
    assert recording.stat().st_mtime_ns == written
    assert contents(bids(tmp_path / "a", words[:50], **SMALL)) == contents(
        bids(tmp_path / "b", words[:50], **SMALL)
    )
    assert not (tmp_path / "a" / "sub-02").exists()


def test_interrupted_run_shows_no_recording_and_reruns(words, tmp_path, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(mne.io.BaseRaw, "ch_names", property(interrupt))
        bids(tmp_path / "a", words[:50], **SMALL)
    assert not list((tmp_path / "a").glob("sub-*"))
    first, second = (read(bids(tmp_path / name, words[:50], **SMALL)).get_data() for name in "ab")
    np.testing.assert_array_equal(first, second)


@pytest.mark.parametrize("simulated_before", [False, True])
def test_folder_with_other_files_is_refused_untouched(words, tmp_path, simulated_before):
    if simulated_before:
        bids(tmp_path, words[:50], **SMALL)
    (tmp_path / "notes.txt").write_text("mine")
    before = contents(tmp_path)
    with pytest.raises(mx.InputError, match="notes.txt"):
        bids(tmp_path, words[:50], seed=1, **SMALL)
    assert contents(tmp_path) == before


def test_selection_that_would_change_labels_is_refused(words, tmp_path):
    with pytest.raises(mx.InputError, match="bees/0005"):
        bids(tmp_path, words[5:], **SMALL)
