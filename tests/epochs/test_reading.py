"""What formats, headers and sidecars say about a signal, and what MNE has to say about them."""

import json
import struct
import warnings
from concurrent.futures import ThreadPoolExecutor

import mne
import numpy as np
import pandas as pd
import pytest
from scipy.io import savemat

import meg_xr as mx
from meg_xr.io.mne_warnings import collected
from meg_xr.scheduling import rehearsal
from meg_xr.timelines import from_attribute
from tests.epochs.recordings import (
    NAMES,
    add,
    at,
    dropped,
    error,
    mne_epochs,
    noise_raw,
    saved,
    sidecar,
    with_info,
    write_bids,
)

ONSETS = [3, 9, 11.5, 13, 20]


def values(recordings, **options):
    return mx.make_epochs(recordings, **options).isel(subject=0)


def present(epochs):
    return epochs.dropna("sensor", how="all").sensor.values.tolist()


def as_eeglab(folder, raw):
    """Forty seconds were cut out at the boundary, which its duration says."""
    events = np.array([("boundary", 2400.5, 8000.0)], [("type", "O"), ("latency", "O"), ("duration", "O")])
    labels = np.array([(name,) for name in NAMES], [("labels", "O")])
    header = {"nbchan": 6, "pnts": raw.n_times, "trials": 1, "srate": 200.0, "xmin": 0.0}
    savemat(folder / "x.set", header | {"data": 1e6 * raw.get_data(), "chanlocs": labels, "event": events})
    return [mx.Recording(folder / "x.set", at(ONSETS))]


def as_brainvision(folder, raw):
    mne.export.export_raw(folder / "x.vhdr", raw, verbose="error")
    with (folder / "x.vmrk").open("a") as markers:
        markers.write("Mk1=New Segment,,1,1,0\nMk2=New Segment,,2401,1,0\n")
    return [mx.Recording(folder / "x.vhdr", at(ONSETS))]


def as_file_in_bids(folder, raw):
    path = write_bids(
        folder, raw, pd.DataFrame({"onset": [12], "duration": 0, "trial_type": "EDGE boundary"})
    )
    return [mx.Recording(path.fpath, at(ONSETS))]


@pytest.mark.parametrize("write", [as_eeglab, as_brainvision, as_file_in_bids])
def test_each_side_of_a_join_is_filtered_alone(tmp_path, write):
    raw = noise_raw()
    add(raw, slice(None), slice(2400, None), 1e-3)
    epochs = values(write(tmp_path, raw))
    assert dropped(epochs) == {"tale/0002": "the epoch crosses a break in the recording"}
    before = mne_epochs(raw.copy().crop(0, 12, include_tmax=False), [3, 9]).get_data()
    after = mne_epochs(raw.copy().crop(12), [1, 8]).get_data()
    assert error(epochs.dropna("word"), np.concatenate([before, after])) < 1e-3


def test_a_recordings_own_bad_stretches_count_in_bids_but_its_words_do_not(tmp_path):
    raw = noise_raw(types="mag").set_annotations(mne.Annotations([3, 9], 0.2, ["badly", "BAD_jump"]))
    write_bids(tmp_path, raw, at(ONSETS).replace("tale0", "badly"), format="FIF")
    assert dropped(mx.make_epochs(tmp_path)) == {"tale/0001": "annotated BAD_jump"}


def test_bad_rows_and_early_words_are_on_the_clock_of_the_words(tmp_path):
    rows = at([0.5, 4, 7, 10]).assign(trial_type="word")
    cough = pd.DataFrame({"onset": [10], "duration": 0.3, "trial_type": "BAD_cough"})
    epochs = mx.make_epochs([saved(tmp_path, noise_raw(), pd.concat([rows, cough]), offset=-3)])
    assert dropped(epochs) == {
        "tale/0000": "the epoch starts before the recording",
        "tale/0003": "annotated BAD_cough",
    }
    assert from_attribute(epochs.attrs)[0][0].onsets.tolist() == [-2.5, 1, 4, 7]


@pytest.mark.parametrize("stories", ["a", ["a"] * 4 + ["b"] * 3])
def test_a_clock_that_starts_again_is_read_but_not_cut(tmp_path, stories):
    table = at([1, 3, 5, 7, 2, 4, 6]).assign(story=stories)
    assert len(mx.read_words(table)) == 7
    with pytest.raises(mx.InputError, match="starts again at .*'tale4'.* from 7 to 2 s"):
        mx.make_epochs([saved(tmp_path, noise_raw(), table)])


def test_overlapping_speech_is_no_new_clock(real_data, tmp_path):
    raw = noise_raw(sfreq=100, seconds=1810, names=["Cz"])
    recording = saved(tmp_path, raw, real_data / "word-tables/podcast_transcript.csv", offset=1)
    with rehearsal():
        assert json.loads(mx.make_epochs([recording]).inventory)[0]["n_kept"] == 5136


def test_a_slower_channel_of_an_edf_file_is_resampled_whole(tmp_path):
    rates, seconds = [200, 50], 100
    fields = [("0", 8), ("", 160), ("02.02.02", 8), ("02.02.02", 8), (768, 52), (seconds, 8), (1, 8), (2, 4)]
    fields += [("Fz", 16), ("Cz", 16), ("", 160)]
    fields += [(value, 8) for value in ("uV", -999, 999, -9999, 9999) for _ in rates]
    fields += [("", 160), *((rate, 8) for rate in rates), ("", 64)]
    samples = np.random.default_rng(0).integers(2000, 3000, (seconds, sum(rates)), dtype="<i2")
    path, onsets = tmp_path / "x.edf", np.arange(2, 98, 0.7)
    path.write_bytes("".join(f"{value:<{width}}" for value, width in fields).encode() + samples.tobytes())
    theirs = mne_epochs(mne.io.read_raw_edf(path, preload=True, verbose="error"), onsets).get_data()
    assert error(values([mx.Recording(path, at(onsets))]), theirs) < 1e-4


def test_egi_simple_binary_is_read(tmp_path):
    samples = np.random.default_rng(0).integers(-99, 99, (6000, 3)).astype(">i2")
    date, sizes = struct.pack(">6hi", 2002, 2, 2, 2, 2, 2, 0), struct.pack(">5hih", 200, 3, 1, 0, 0, 6000, 0)
    (tmp_path / "x.raw").write_bytes(struct.pack(">i", 2) + date + sizes + samples.tobytes())
    theirs = mne_epochs(mne.io.read_raw_egi(tmp_path / "x.raw", verbose="error"), ONSETS).get_data()
    assert error(values([mx.Recording(tmp_path / "x.raw", at(ONSETS))]), theirs) < 1e-4


@pytest.mark.parametrize("h_freq", [None, 50, 44])
def test_nothing_above_half_of_sfreq_folds_into_the_epochs(tmp_path, h_freq):
    raw = noise_raw(sfreq=500, names=["slow", "fast"])
    raw[:] = np.sin(2 * np.pi * np.array([[42], [51]]) * raw.times)
    epochs = values([saved(tmp_path, raw, at(ONSETS))], h_freq=h_freq)
    np.testing.assert_allclose(abs(epochs).max(["word", "time"]), [1, 0], atol=0.01)
    assert json.loads(epochs.preprocessing)["h_freq"] == min(h_freq or 45, 45)


def test_without_a_filter_a_recording_at_sfreq_gives_its_samples(tmp_path):
    raw = noise_raw(sfreq=100)
    epochs = values([saved(tmp_path, raw, at(ONSETS))], l_freq=None, h_freq=None)
    np.testing.assert_array_equal(epochs[0], raw.get_data(start=280, stop=361).astype(np.float32))


def shielded():
    return with_info(noise_raw(types=["mag"] * 3 + ["eeg"] * 3), maxshield=True)


def test_maxshield_data_need_maxfilter_and_its_output_beside_them_is_used(tmp_path):
    path = write_bids(tmp_path, shielded(), at(ONSETS), format="FIF")
    with pytest.raises(mx.InputError, match="task-a_meg.fif .*MaxShield"):
        mx.make_epochs(tmp_path)
    assert present(values(tmp_path, picks="eeg")) == NAMES[3:]
    cleaned = noise_raw(seed=1, types=["mag"] * 3 + ["eeg"] * 3)
    cleaned.save(path.copy().update(processing="sss").fpath, verbose="error")
    assert error(values(tmp_path), mne_epochs(cleaned, ONSETS).get_data()) < 1e-4
    cleaned.save(path.copy().update(processing="tsss").fpath, verbose="error")
    with pytest.raises(mx.InputError, match="proc-sss.*proc-tsss.* copies"):
        mx.make_epochs(tmp_path)


def test_ctf_runs_are_brought_to_one_grade_of_compensation(tmp_path):
    raw = noise_raw(names=["MLC11", "MRC11", "BG1", "BG2"], types=["mag"] * 2 + ["ref_meg"] * 2)
    raw[2:] = 1e-8 * raw.get_data()[2:]
    weights = {"nrow": 2, "ncol": 2, "row_names": raw.ch_names[:2], "col_names": raw.ch_names[2:]}
    third = {"kind": 3, "ctfkind": 0x47334252, "save_calibrated": True, "rowcals": np.ones(2)}
    raw = with_info(raw, comps=[third | {"colcals": np.ones(2), "data": weights | {"data": np.eye(2) + 0.3}}])
    for channel in raw.info["chs"][:2]:
        channel["coil_type"] = 5001
    compensated = raw.copy().apply_gradient_compensation(3, verbose="error")
    runs = [
        saved(tmp_path, one, at(ONSETS, name), name) for name, one in {"a": raw, "b": compensated}.items()
    ]
    theirs = mne_epochs(compensated, ONSETS)
    assert error(values(runs), np.tile(theirs.get_data()[:, :2], (2, 1, 1))) < 1e-4
    cut = [
        mne_epochs(one, ONSETS, metadata=run.words) for one, run in zip((raw, compensated), runs, strict=True)
    ]
    with pytest.raises(mx.InputError, match="grade 0 .* and 3"):
        mx.from_mne({"01": cut})


def test_channels_are_matched_by_name_whatever_their_order_or_spelling(tmp_path):
    path = write_bids(tmp_path, noise_raw(), at(ONSETS))
    rows = {
        "name": ["C4", "c3", "EEG Oz", "PZ", "Cz", "Fz", "Gone"],
        "type": ["EEG"] * 3 + ["ECG"] + ["EEG"] * 3,
    }
    channels = pd.DataFrame(rows).assign(status=["good", "bad", "Bad", "good", "n/a", "good", "bad"])
    channels.to_csv(sidecar(path, "channels"), sep="\t", index=False)
    for source in (tmp_path, [mx.Recording(path.fpath, at(ONSETS), subject="other")]):
        assert present(values(source)) == ["Fz", "Cz", "C4"]
    channels.replace("c3", "Left").to_csv(sidecar(path, "channels"), sep="\t", index=False)
    with pytest.raises(mx.InputError, match=r"channels.tsv says that 'Left' is bad.*\['C3'\]"):
        mx.make_epochs(tmp_path)


def test_a_montage_fills_in_and_must_fit(tmp_path):
    raw = noise_raw(names=["Cz", "Oz", "Mine"])
    measured = {"Cz": [0, 0.02, 0.09], "Mine": [0.04, 0, 0.07]}
    raw.set_montage(mne.channels.make_dig_montage(measured, coord_frame="head"), on_missing="ignore")
    epochs = values([saved(tmp_path, raw, at(ONSETS))], montage="easycap-M1")
    template = mne.create_info(["Oz"], 100, "eeg").set_montage("easycap-M1")["chs"][0]["loc"]
    np.testing.assert_allclose(epochs.sensor_y, [0.02, template[1], 0], atol=1e-7)
    with pytest.raises(mx.InputError, match="montage 'EGI_256' has none of the electrodes"):
        values([saved(tmp_path, raw.pick(["Oz"]), at(ONSETS))], montage="EGI_256")


def test_a_readers_warning_comes_once_with_the_files_name_even_on_resuming(tmp_path):
    path = write_bids(tmp_path / "bids", noise_raw(), at(ONSETS))
    channels = sidecar(path, "channels")
    channels.write_text(channels.read_text().replace("Oz\tEEG", "Oz\tOCCIPITAL"))
    for _ in range(2):
        with pytest.warns(mx.AnalysisWarning, match="task-a_eeg.vhdr: .*OCCIPITAL") as caught:
            mx.make_epochs(tmp_path / "bids", out=tmp_path / "out")
        assert len(caught) == 1


def test_a_warning_while_samples_are_read_reaches_the_driver(tmp_path, monkeypatch):
    recordings, read = [saved(tmp_path, noise_raw(), at(ONSETS))], mne.io.Raw._read_segment_file
    monkeypatch.setattr(mne.io.Raw, "_read_segment_file", lambda *args: mne.utils.warn("Lost") or read(*args))
    for _ in range(2):
        with pytest.warns(mx.AnalysisWarning, match="a_raw.fif: Lost") as caught:
            mx.make_epochs(recordings, out=tmp_path / "out")
        assert len(caught) == 1


def test_threads_collect_their_own_warnings_and_leave_the_settings_as_they_were():
    def listen(number):
        with collected(found := [], alone=False):
            for _ in range(20):
                mne.utils.warn(str(number))
        return found

    with mne.use_log_level("critical"), ThreadPoolExecutor(4) as pool:
        before = (list(warnings.filters), warnings.showwarning, mne.utils.logger.level)
        assert list(pool.map(listen, range(12))) == [[str(number)] * 20 for number in range(12)]
        assert (warnings.filters, warnings.showwarning, mne.utils.logger.level) == before


@pytest.mark.filterwarnings("error")
def test_sound_datasets_give_no_warning(real_data, tmp_path):
    kit = mne.io.read_raw_kit(real_data / "kit/test.sqd", verbose="error")
    write_bids(tmp_path / "kit", kit, at([0.4, 0.9]), format="auto")
    mx.simulate.bids(tmp_path / "simulated", mx.read_words(at(ONSETS)), sfreq=100, n_sensors=8)
    assert mx.make_epochs(tmp_path / "kit").sizes["sensor"] == 157
    assert mx.make_epochs(tmp_path / "simulated").sizes["subject"] == 2
