"""Small simulated recordings, written with MNE and mne-bids, and MNE's epochs of them."""

import json

import mne
import mne_bids
import numpy as np
import pandas as pd

import meg_xr as mx

NAMES = ["Fz", "Cz", "Pz", "Oz", "C3", "C4"]


def noise_raw(*, seed=0, sfreq=200.0, seconds=30, names=NAMES, types="eeg", first_samp=0):
    info = mne.create_info(list(names), sfreq, types)
    scales = [{"mag": 1e-13, "grad": 1e-11}.get(kind, 1e-5) for kind in info.get_channel_types()]
    values = np.random.default_rng(seed).standard_normal((len(names), round(seconds * sfreq)))
    return mne.io.RawArray(values * np.c_[scales], info, first_samp=first_samp, verbose="error")


def add(raw, channels, samples, values):
    raw[channels, samples] = raw[channels, samples][0] + values


def with_info(raw, **entries):
    """A copy with entries of its ``info`` that MNE lets only its readers set."""
    info = mne.Info.from_json_dict(raw.info.to_json_dict() | entries)
    return mne.io.RawArray(raw.get_data(), info, verbose="error")


def word_table(n=24, *, story="tale", seed=0, start=1.0):
    gaps = np.random.default_rng(seed).uniform(0.2, 0.9, n - 1)
    onsets = np.round(start + np.r_[0, np.cumsum(gaps)], 3)
    texts = [f"{story}{i}" for i in range(n)]
    return pd.DataFrame({"onset": onsets, "duration": 0.1, "word": texts, "story": story})


def saved(folder, raw, words, name="a", **options):
    raw.save(folder / f"{name}_raw.fif", fmt="double", overwrite=True, verbose="error")
    return mx.Recording(folder / f"{name}_raw.fif", words, **options)


def at(onsets, story="tale"):
    """A word at each onset."""
    return word_table(len(onsets), story=story).assign(onset=onsets)


def dropped(epochs):
    return {drop["word"]: drop["reason"] for one in json.loads(epochs.inventory) for drop in one["dropped"]}


def write_bids(root, raw, words, *, subject="01", task="a", session=None, run=None, format="BrainVision"):
    datatype = "meg" if "mag" in raw else "eeg"
    path = mne_bids.BIDSPath(subject, session, task, run=run, root=root, datatype=datatype)
    path = mne_bids.write_raw_bids(raw, path, format=format, allow_preload=raw.preload, verbose="error")
    if words is not None:
        words.to_csv(sidecar(path, "events"), sep="\t", index=False, na_rep="n/a")
    return path


def sidecar(path, suffix):
    return path.copy().update(suffix=suffix, extension=".tsv").fpath


def mne_epochs(raw, onsets, *, l_freq=0.5, h_freq=30.0, **options):
    raw = raw.copy().load_data(verbose="error").filter(l_freq, h_freq, verbose="error")
    samples = np.round(np.asarray(onsets) * raw.info["sfreq"]).astype(int) + raw.first_samp
    events = np.c_[samples, np.zeros_like(samples), np.ones_like(samples)]
    options = {"baseline": None, "decim": round(raw.info["sfreq"] / 100)} | options
    return mne.Epochs(raw, events, tmin=-0.2, tmax=0.6, preload=True, verbose="error", **options)


def error(ours, theirs):
    """The largest difference, relative to the spread of that sensor in (word, sensor, time) arrays."""
    ours, theirs = np.asarray(ours, float), np.asarray(theirs, float)
    assert ours.shape == theirs.shape
    return np.max(np.abs(ours - theirs) / theirs.std(axis=(0, 2), keepdims=True))
