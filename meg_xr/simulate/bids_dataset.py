"""A BIDS dataset of simulated continuous recordings."""

import hashlib
import json
from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import mne
import numpy as np
import pandas as pd
import scipy.fft

from meg_xr import __version__
from meg_xr.errors import InputError
from meg_xr.schema import SENSOR_CHUNK
from meg_xr.simulate.effects import Effect
from meg_xr.simulate.folder import write_folder
from meg_xr.simulate.ground_truth import TRUTH_FILE, description, truth_json
from meg_xr.simulate.noise import noise_chunks
from meg_xr.simulate.responses import NOISE, NOISE_LEVEL, Simulation, check_size, plant

_LEAD, _TAIL = 1.0, 4.0  # s of signal before the first word, at least, and after the last


def bids(
    path: str | PathLike[str],
    words: pd.DataFrame,
    effects: Effect | Sequence[Effect] = (),
    *,
    subjects: int = 2,
    sessions: int = 1,
    sfreq: float = 1000.0,
    n_sensors: int = 208,
    evoked: bool | None = None,
    seed: int = 0,
) -> Path:
    """Write a BIDS dataset with one recording per subject, session and story.

    The signal is spatially correlated 1/f noise, a response common to all words, and the ``effects``;
    responses to neighbouring words add up.

    Parameters
    ----------
    path
        A folder that is new, empty or an earlier simulation, which is kept if it has the same settings and
        replaced if not.
    words
        A whole table from ``read_words``, or the start of each story. ``read_words(path)`` gives back its labels
        and text.
    effects
        The responses to plant: an ``Effect``, or a list of them.
    subjects, sessions
        How many of each. Sessions have the same responses and fresh noise.
    sfreq
        The sampling rate, from 80 to 20,000 Hz.
    n_sensors
        How many of the 208 KIT sensors, spread evenly over the head.
    evoked
        Whether to add the common response. It overlaps too, so word timing, and any feature related to it,
        predicts some of it. By default it is therefore left out when there are no ``effects``.
    seed
        The same seed gives the same data.

    Returns
    -------
    The dataset's root.
    """
    if not 80 <= sfreq <= 20_000:
        raise InputError(f"sfreq must be between 80 and 20,000 Hz, not {sfreq}.")
    simulation = plant(words, effects, subjects, sessions, n_sensors, seed, filtered=True, evoked=evoked)
    _check_labels(words)
    codes, names = pd.factorize(words["story"])
    stories = [(codes == code, _events(words[codes == code], sfreq)) for code in range(len(names))]
    check_size(max(events["sample"].max() for _, events in stories), n_sensors, sfreq)
    planted = [words.to_csv(), truth_json(simulation), simulation.effects, evoked]
    recipe = repr([__version__, *planted, sessions, sfreq, n_sensors, seed])

    def write(root: Path) -> None:
        _write_description(root, simulation)
        for subject, session, story in np.ndindex(subjects, sessions, len(stories)):
            rows, events = stories[story]
            raw = _recording(simulation, rows, events["sample"].to_numpy(), sfreq, (subject, session, story))
            task = str(story).zfill(len(str(len(stories) - 1)))
            _write_recording(root, raw, events, simulation.subjects[subject], session, task)
            del raw  # or two recordings would be in memory at once

    write_folder(Path(path), hashlib.sha256(recipe.encode()).hexdigest(), write)
    return Path(path)


class _ShortRaw(mne.io.BaseRaw):
    """16-bit samples, as a KIT system records. ``RawArray``'s float64 would take four times the memory.

    ``_read_segment_file`` and ``_raw_extras`` are what MNE documents for a subclass of ``BaseRaw``.
    """

    def __init__(self, signal: np.ndarray, steps: np.ndarray, info: mne.Info) -> None:
        for channel, step in zip(info["chs"], steps.ravel(), strict=True):
            channel["cal"] = float(step)
        extras = [{"signal": signal, "steps": steps.astype(float)}]
        super().__init__(info, last_samps=[signal.shape[1] - 1], raw_extras=extras, verbose="error")

    def _read_segment_file(self, data: np.ndarray, idx: Any, fi: int, start: int, stop: int, *_: Any) -> None:
        extras = self._raw_extras[fi]
        np.multiply(extras["signal"][idx, start:stop], extras["steps"][idx], out=data)


def _recording(
    simulation: Simulation, rows: np.ndarray, onsets: np.ndarray, sfreq: float, which: tuple[int, int, int]
) -> mne.io.BaseRaw:
    n_samples = int(onsets.max()) + round(_TAIL * sfreq)
    sources, mixing = simulation.sources(rows, onsets, n_samples, sfreq), simulation.mixing(which[0])
    signal = np.empty((len(mixing), n_samples), np.int16)
    starts, seed = range(0, len(signal), SENSOR_CHUNK), (simulation.seed, NOISE, *which)
    chunks = range(len(starts))
    noises = noise_chunks(
        "correlated", simulation.sensors, chunks, n_samples, sfreq, filtered=False, seed=seed
    )
    steps = np.empty((len(mixing), 1), np.float32)
    with scipy.fft.set_workers(-1):
        for start, noise in zip(starts, noises, strict=True):
            picks = slice(start, start + SENSOR_CHUNK)
            noise += mixing[picks] @ sources
            steps[picks, 0] = np.maximum(noise.max(1), -noise.min(1)) / 32_000
            noise /= steps[picks]
            signal[picks] = np.rint(noise, out=noise)
    return _ShortRaw(signal, NOISE_LEVEL * steps, simulation.sensors.info(sfreq))


def _check_labels(words: pd.DataFrame) -> None:
    """Events carry no labels: a reader numbers the words of each story again."""
    ordinals = words.groupby("story", sort=False, dropna=False).cumcount()
    for label, story, ordinal in zip(words.index, words["story"], ordinals, strict=True):
        if label != (expected := f"{story}/{ordinal:04d}"):
            raise InputError(
                f"The word {label!r} would be read back as {expected!r}. Give the table as read_words "
                "returns it, or the start of each story, and select words from the epochs afterwards."
            )


def _events(words: pd.DataFrame, sfreq: float) -> pd.DataFrame:
    onsets = words["onset"].astype(float)
    onsets = (onsets + max(0.0, _LEAD - onsets.min())).round(6)
    columns = {
        "onset": onsets,
        "duration": words.get("duration", np.nan),
        "trial_type": "word",
        "sample": (onsets * sfreq).round().astype(np.int64),
        "kind": "word",
        "word": words["text"],
    }
    return pd.DataFrame(columns).join(words.drop(columns=[*columns, "text", "value"], errors="ignore"))


def _write_description(root: Path, simulation: Simulation) -> None:
    generator = {"Name": "meg_xr.simulate", "Version": __version__, "Description": description(simulation)}
    dataset = {
        "Name": "Simulated MEG",
        "BIDSVersion": "1.9.0",
        "DatasetType": "raw",
        "GeneratedBy": [generator],
    }
    _write_json(root / "dataset_description.json", dataset)
    _write_tsv(
        root / "participants.tsv", pd.DataFrame({"participant_id": [f"sub-{s}" for s in simulation.subjects]})
    )
    (root / "README").write_text(description(simulation) + " No person was recorded.\n", encoding="utf-8")
    (root / TRUTH_FILE).parent.mkdir()
    (root / TRUTH_FILE).write_text(truth_json(simulation), encoding="utf-8")


def _write_recording(
    root: Path, raw: mne.io.BaseRaw, events: pd.DataFrame, subject: str, session: int, task: str
) -> None:
    folder = root / f"sub-{subject}" / f"ses-{session}" / "meg"
    folder.mkdir(parents=True, exist_ok=True)
    stem = f"sub-{subject}_ses-{session}_task-{task}"
    raw.save(
        folder / f"{stem}_meg.fif", fmt="short", buffer_size_sec=2.0, split_naming="bids", verbose="error"
    )
    _write_tsv(folder / f"{stem}_events.tsv", events)
    channels = pd.DataFrame({"name": raw.ch_names, "type": "MEGMAG", "units": "T", "status": "good"})
    _write_tsv(folder / f"{stem}_channels.tsv", channels)
    sidecar = {
        "TaskName": task,
        "SamplingFrequency": raw.info["sfreq"],
        "RecordingDuration": raw.times[-1],
        "RecordingType": "continuous",
        "MEGChannelCount": len(channels),
        "DigitizedLandmarks": False,
        "DigitizedHeadPoints": False,
    }
    unknown = dict.fromkeys(("PowerLineFrequency", "DewarPosition", "SoftwareFilters"), "n/a")
    _write_json(folder / f"{stem}_meg.json", sidecar | unknown)


def _write_tsv(path: Path, table: pd.DataFrame) -> None:
    table.to_csv(path, sep="\t", index=False, na_rep="n/a", lineterminator="\n")


def _write_json(path: Path, content: dict[str, Any]) -> None:
    path.write_text(json.dumps(content, indent=2) + "\n", encoding="utf-8")
