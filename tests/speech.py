"""Overlapping responses to invented speech, made sample by sample and filtered by MNE."""

import mne
import numpy as np
import pandas as pd

import meg_xr as mx

RATE = 100
STEPS = np.arange(-20, 61)


def spoken(n_words, stories=4, seed=0):
    """Words that follow each other at once, but for a few pauses. A word's ``size`` goes with its duration."""
    rng, per_story = np.random.default_rng(seed), n_words // stories
    durations = rng.uniform(0.1, 0.5, (stories, per_story)).round(2)
    steps = durations + 0.6 * (rng.random(durations.shape) < 0.05)
    table = {
        "word": [f"w{n}" for n in range(n_words)],
        "onset": (4 + steps.cumsum(axis=1) - steps).ravel().round(2),
        "duration": durations.ravel(),
        "story": np.repeat([f"s{n}" for n in range(stories)], per_story),
        "size": (durations.ravel() - 0.3) / 0.15 + 0.6 * rng.normal(size=n_words),
    }
    return mx.read_words(pd.DataFrame(table))


def features_of(words):
    return mx.features.columns(words, "size").rename("size")


def recording(words, peaks, *, common=1, rate=RATE, seed=0):
    """Two sensors in volts. At the first, each word adds ``size`` x 1 µV x each gain of ``peaks`` (latency: gain)."""
    times = np.arange(2 * rate) / rate
    signal = 3 * np.random.default_rng(seed).normal(size=(2, int((words["onset"].max() + 6) * rate)))

    def bump(latency):
        return np.exp(-0.5 * ((times - latency) / 0.04) ** 2)

    own = sum((gain * bump(latency) for latency, gain in peaks.items()), 0 * times)
    for onset, size in zip(words["onset"], words["size"], strict=True):
        start = round(onset * rate)
        signal[0, start : start + len(times)] += size * own + common * (3 * bump(0.12) - 2 * bump(0.25))
    return mne.io.RawArray(1e-6 * signal, mne.create_info(["Cz", "Pz"], rate, "eeg"), verbose="error")


def heard(words, peaks, *, subjects=3, **options):
    """Each story's filtered (sensor, sample, subject) signal."""
    return {
        story: np.dstack(
            [
                recording(own, peaks, seed=10 * number + subject, **options)
                .filter(0.5, 30, verbose="error")
                .get_data()
                for subject in range(subjects)
            ]
        )
        for number, (story, own) in enumerate(words.groupby("story"))
    }


def imported(words, signals):
    cuts = [
        signals[story][:, round(onset * RATE) + STEPS]
        for story, onset in zip(words["story"], words["onset"], strict=True)
    ]
    return mx.from_array(np.array(cuts), words, times=STEPS / RATE, l_freq=0.5)
