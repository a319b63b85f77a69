"""Subjects, sessions, the store and bad input."""

import json
import shutil
from contextlib import contextmanager
from types import SimpleNamespace

import mne
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import meg_xr as mx
from meg_xr.scheduling import observe, rehearsal
from meg_xr.store import Stored, lazy_digest
from tests.epochs.recordings import error, mne_epochs, noise_raw, word_table, write_bids

NAMES = [f"E{i}" for i in range(20)]
PLACES = [("01", "1", "a"), ("01", "1", "b"), ("01", "2", "a"), ("02", "1", "a"), ("02", "1", "b")]


def recording(subject, session, task):
    """Subject 02 lacks a word and a sensor, has the rest in reverse, and one of them is bad in story b."""
    raw = noise_raw(
        seed=PLACES.index((subject, session, task)), names=NAMES if subject == "01" else NAMES[:0:-1]
    )
    raw.info["bads"] = ["E5"] if (subject, task) == ("02", "b") else []
    words = word_table(story=task, start=int(subject) + int(session))
    return raw, words.drop(index=3) if (subject, task) == ("02", "a") else words


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    root = tmp_path_factory.mktemp("bids")
    for subject, session, task in PLACES:
        write_bids(root, *recording(subject, session, task), subject=subject, session=session, task=task)
    return root


@pytest.fixture
def copy(dataset, tmp_path):
    return shutil.copytree(dataset, tmp_path / "bids")


def file(root, ending, subject="02", task="b"):
    return root / f"sub-{subject}/ses-1/eeg/sub-{subject}_ses-1_task-{task}_{ending}"


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new, 1))


@contextmanager
def computed():
    labels = []
    with observe(
        SimpleNamespace(planned=lambda *_: None, finished=lambda unit, _: labels.append(unit.label))
    ):
        yield labels


@pytest.mark.parametrize("stored", [False, True])
def test_each_epoch_lands_on_its_own_word_sensor_subject_and_session(dataset, tmp_path, stored):
    epochs = mx.make_epochs(dataset, session="all", out=tmp_path if stored else None).compute()
    assert epochs.word.values.tolist() == mx.read_words(dataset).index.tolist()
    filled = 0
    for subject, session, task in PLACES:
        raw, words = recording(subject, session, task)
        theirs = mne_epochs(raw, words["onset"]).drop_channels(["E5"] if subject == "02" else [])
        labels = [f"{task}/{i:04d}" for i in words.index]
        ours = epochs.sel(subject=subject, session=session, word=labels, sensor=theirs.ch_names)
        assert error(ours, theirs.get_data()) < 1e-4
        filled += ours.size
    assert epochs.count() == filled
    assert json.loads(epochs.inventory)[-1]["bad_sensors"][0]["sensor"] == "E5"


def test_sessions_are_chosen_or_averaged(dataset, tmp_path):
    def make(session, **options):
        return mx.make_epochs(dataset, session=session, out=tmp_path, **options)

    apart = make("all")
    xr.testing.assert_equal(make("first"), apart.sel(session="1", drop=True))
    xr.testing.assert_allclose(make("mean") * 1e6, apart.mean("session") * 1e6, atol=1e-5)
    second = apart.sel(session="2", drop=True).sel(subject=["01"]).dropna("word")
    xr.testing.assert_equal(make("ses-2", subjects="01"), second)
    with pytest.raises(mx.InputError, match="no session of '02' '2'|'02'.*'2'"):
        make("2")


def test_a_story_heard_twice_in_a_session_is_a_repeat_not_new_words(tmp_path):
    for run in (1, 2):
        write_bids(tmp_path, noise_raw(seed=run), word_table(), run=run)
    epochs = mx.make_epochs(tmp_path, session="all")
    assert epochs.sizes["word"] == 24 and epochs.session.values.tolist() == ["1", "1+2"]


def test_a_slice_reads_only_its_own_chunks(dataset, tmp_path, monkeypatch):
    epochs = mx.make_epochs(dataset, out=tmp_path)
    assert epochs.chunksizes["sensor"] == (16, 4) and lazy_digest(epochs.data)
    assert epochs.data.name == mx.make_epochs(dataset, out=tmp_path).data.name
    assert epochs.data.name != mx.make_epochs(dataset, out=tmp_path, bads=["E1"]).data.name
    read, original = [], Stored._file
    monkeypatch.setattr(Stored, "_file", lambda self, name: read.append(name) or original(self, name))
    epochs.isel(subject=0, sensor=slice(16, 20)).compute()
    assert read == ["data/c.0.1.0"] * 2


def test_an_edit_redoes_exactly_its_recording(copy, tmp_path):
    def redone(**options):
        with computed() as labels:
            mx.make_epochs(copy, out=tmp_path / "out", **options)
        return sorted(labels)

    assert len(redone(subjects=["01"])) == 2
    assert redone() == ["sub-02 ses-1 task-a", "sub-02 ses-1 task-b"]
    assert redone() == []
    edit(file(copy, "events.tsv"), "3.0\t", "3.1\t")
    assert redone() == ["sub-02 ses-1 task-b"]
    edit(file(copy, "channels.tsv", "01", "a"), "good", "bad")
    assert redone() == ["sub-01 ses-1 task-a"]
    shutil.copy(file(copy, "eeg.eeg", "01", "a"), file(copy, "eeg.eeg", "01", "b"))
    assert redone() == ["sub-01 ses-1 task-b"]
    assert len(redone(h_freq=20)) == 4


def test_nothing_is_written_to_the_dataset_and_no_participant_travels(tmp_path):
    raw = noise_raw(types="mag")
    raw.info["subject_info"] = {"first_name": "Zyx", "last_name": "Wvu"}
    write_bids(tmp_path / "bids", raw, word_table(), format="FIF")
    before = {path: path.stat().st_mtime_ns for path in (tmp_path / "bids").rglob("*")}
    epochs = mx.make_epochs(tmp_path / "bids", out=tmp_path / "out")
    assert {path: path.stat().st_mtime_ns for path in (tmp_path / "bids").rglob("*")} == before
    assert "Zyx" not in str(epochs.to_dict(data="list"))
    assert not any(b"Zyx" in path.read_bytes() for path in (tmp_path / "out").rglob("*") if path.is_file())


def test_bad_spans_in_the_events_drop_words_but_the_word_bad_does_not(tmp_path):
    events = {"onset": [2, 5, 5.1, 8], "duration": 0.1, "trial_type": ["bad", "good", "BAD_move", "good"]}
    write_bids(tmp_path, noise_raw(), pd.DataFrame(events))
    (inventory,) = json.loads(mx.make_epochs(tmp_path, text="trial_type").inventory)
    assert inventory["n_kept"] == 2
    assert inventory["dropped"] == [{"word": "a/0001", "text": "good", "reason": "annotated BAD_move"}]


def test_simulated_data_says_so(copy):
    assert "simulated" not in mx.make_epochs(copy, subjects="02", tasks="a").attrs
    generator = {"Name": "meg_xr.simulate", "Description": "Simulated noise."}
    (copy / "dataset_description.json").write_text(json.dumps({"GeneratedBy": [generator]}))
    assert mx.make_epochs(copy, subjects="02", tasks="a").attrs["simulated"] == "Simulated noise."


def dangle(path):
    path.unlink()
    path.symlink_to("absent")


DAMAGE = {
    "recording of .*task-b_events.tsv is missing": lambda root: file(root, "eeg.vhdr").unlink(),
    "task-b_eeg.eeg has not been fetched": lambda root: dangle(file(root, "eeg.eeg")),
    "MNE cannot read .*task-b_eeg.vhdr": lambda root: file(root, "eeg.vhdr").write_text("junk"),
    "task-b_eeg.vhdr has no word events": lambda root: file(root, "events.tsv").unlink(),
    "beyond the recording .*b/0000, 'b0', at 31 s": lambda root: edit(
        file(root, "events.tsv"), "3.0\t", "31\t"
    ),
}


@pytest.mark.parametrize("message", DAMAGE)
def test_a_bad_recording_is_named_before_any_work_or_left_out_with_its_subject(copy, tmp_path, message):
    DAMAGE[message](copy)
    with pytest.raises(mx.InputError, match=message):
        mx.make_epochs(copy, out=tmp_path / "out")
    assert not (tmp_path / "out").exists()
    failed = {}
    with rehearsal():
        assert mx.make_epochs(copy, on_error=failed.__setitem__).subject.values.tolist() == ["01"]
    assert list(failed) == ["02"]


def test_a_subject_whose_signal_fails_is_left_out_whole(copy):
    np.full(19 * 6000, np.nan, "<f4").tofile(file(copy, "eeg.eeg"))
    failed = {}
    assert mx.make_epochs(copy, on_error=failed.__setitem__).subject.values.tolist() == ["01"]
    assert "NaN" in str(failed["02"])


def test_meg_masc_pointers_are_explained(real_data):
    with pytest.raises(mx.InputError, match="task-0_meg.con has not been fetched.*datalad get"):
        mx.make_epochs(real_data / "meg-masc")


def test_recordings_are_described_without_their_signal(dataset):
    with rehearsal() as units:
        epochs = mx.make_epochs(dataset, subjects=["02"], where={"text": ".1.*"}, sfreq=200)
    assert epochs.shape == (22, 19, 161, 1) and not epochs.fillna(0).any()
    assert [unit.place["minutes"] for unit in units] == [0.5, 0.5]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"subjects": [1]}, r"no subject '1'. Choose from: \['01', '02'\]"),
        ({"bads": ["E99"]}, "bads names 'E99'"),
        ({"bads": {"03": ["E1"]}}, "no subject '03'"),
        ({"picks": "grad"}, "picks="),
        ({"h_freq": 80}, "alias"),
        ({"h_freq": 150, "sfreq": 400}, "sampled at 200 Hz"),
        ({"l_freq": 40}, "l_freq below h_freq"),
        ({"l_freq": 1e-7}, "l_freq"),
        ({"tmin": -200, "tmax": 600}, "in seconds"),
        ({"baseline": (-1, 0)}, "within"),
        ({"clip": (0.05, 0.95)}, "percentiles"),
        ({"tmax": float("nan")}, "finite"),
    ],
)
def test_wrong_settings_are_refused(dataset, options, message):
    with pytest.raises(mx.InputError, match=message):
        mx.make_epochs(dataset, **options)


def test_raw_files_outside_bids_share_labels_with_their_word_file(tmp_path):
    raw, table = noise_raw(), pd.concat([word_table(story="a"), word_table(story="b", seed=1)])
    raw.save(tmp_path / "b_raw.fif", verbose="error")
    table.assign(onset=table["onset"] * 200).to_csv(tmp_path / "words.csv", index=False)
    words = mx.read_words(tmp_path / "words.csv", unit="samples", sfreq=200)
    recordings = [
        mx.Recording(tmp_path / "b_raw.fif", source, subject=name, story="b", offset=2.5)
        for name, source in {"file": tmp_path / "words.csv", "table": words}.items()
    ]
    epochs = mx.make_epochs(recordings, unit="samples", montage="easycap-M1")
    assert epochs.word.values.tolist() == words.index[24:].tolist() and epochs.sensor_x.notnull().all()
    for subject in epochs.subject:
        assert (
            error(epochs.sel(subject=subject), mne_epochs(raw, words["onset"][24:] + 2.5).get_data()) < 1e-4
        )


def test_a_recording_split_over_files_is_read_whole(tmp_path):
    raw, words = noise_raw(types="mag", seconds=400, sfreq=500), word_table(start=380)
    (tmp_path / "sub-01/meg").mkdir(parents=True)
    stem = tmp_path / "sub-01/meg/sub-01_task-a"
    raw.save(f"{stem}_meg.fif", split_size="3MB", split_naming="bids", verbose="error")
    words.to_csv(tmp_path / "task-a_events.tsv", sep="\t", index=False)
    assert len(mne.io.read_raw(f"{stem}_split-01_meg.fif", verbose="error").filenames) > 1
    assert error(mx.make_epochs(tmp_path)[..., 0], mne_epochs(raw, words["onset"]).get_data()) < 1e-4
