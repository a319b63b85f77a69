"""``make_epochs``: from recordings and their words to labelled epochs."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import dask.array as da
import numpy as np
import pandas as pd
import xarray as xr

from meg_xr.epochs.assembly import Part, assemble
from meg_xr.epochs.filtering import cut_epochs
from meg_xr.epochs.recordings import Job, Selection, plan
from meg_xr.epochs.settings import Preprocessing
from meg_xr.errors import InputError
from meg_xr.io.bids import read_sidecar
from meg_xr.io.mne_warnings import pass_on
from meg_xr.io.word_file import Reading
from meg_xr.io.words import OnError
from meg_xr.scheduling import Task, Unit, Work, raise_failures, run
from meg_xr.schema import SENSOR_CHUNK
from meg_xr.store import Folder, Location, Output, file_digest


def make_epochs(
    root: Any,
    *,
    subjects: Iterable[str] | str | None = None,
    session: str = "first",
    tasks: Iterable[str] | str | None = None,
    out: Location | None = None,
    text: str | None = None,
    onset: str | None = None,
    story: str | None = None,
    tier: str | None = None,
    unit: str | None = None,
    decimal: str | None = None,
    where: Mapping[str, str] | None = None,
    picks: Sequence[str] | str | None = None,
    bads: Sequence[str] | Mapping[str, Sequence[str]] | None = None,
    montage: Any = None,
    l_freq: float | None = Preprocessing.l_freq,
    h_freq: float | None = Preprocessing.h_freq,
    tmin: float = Preprocessing.tmin,
    tmax: float = Preprocessing.tmax,
    sfreq: float = Preprocessing.sfreq,
    baseline: tuple[float | None, float | None] | None = None,
    clip: tuple[float, float] | None = None,
    reject: str | bool | None = Preprocessing.reject,
    on_error: OnError = None,
) -> xr.DataArray:
    """Filter recordings and cut an epoch around each word: float32 (word, sensor, time, subject).

    Parameters
    ----------
    root
        A BIDS folder, which is only read, or a list of ``Recording``.
    subjects, tasks
        Those to use; by default all, except recordings of rest or noise.
    session
        "first" for the first hearing of each text, a label, "mean", or "all", which adds a ``session`` dimension.
    out
        A folder or URL. Each recording's epochs are stored there once, and the result is lazy.
    text, onset, story, tier, unit, decimal, where
        As in ``read_words``.
    picks
        Channel types or names. By default MEG, EEG and intracranial channels, without references.
    bads
        Sensors to leave out beside those that the recordings mark: a list, or lists by subject.
    montage
        Places electrodes that have no position: the name of one of MNE's montages, or a ``DigMontage``.
    l_freq, h_freq
        The edges of MNE's default zero-phase filter, in Hz; None for no edge. A faster recording is always
        low-passed enough that nothing aliases at ``sfreq``.
    tmin, tmax, sfreq
        The time grid, in seconds from word onset and Hz. It is the same at any recorded rate.
    baseline
        The window of that grid whose mean is subtracted from each epoch, such as (-0.2, 0).
    clip
        Percentiles at which to clip, such as (5, 95): per recording and sensor type, after the baseline.
    reject
        "auto" leaves out the epochs with gross artefacts, or the sensor that has them in over a tenth of a
        recording's epochs. None keeps them all.
    on_error
        Called with the subject and the error for a bad recording, in place of raising. That subject is left
        out, and the others go on.

    Returns
    -------
    Epochs in SI units. A subject's missing words and bad sensors are NaN; ``attrs["inventory"]`` says why.
    """
    settings = Preprocessing(l_freq, h_freq, tmin, tmax, sfreq, baseline, clip, reject)
    selection = Selection(subjects, session, tasks, where, picks, bads, montage)
    reading = Reading(text, onset, story, tier, unit, decimal)
    return plan_epochs(root, reading, selection, settings, out, on_error).result(out, keep_going=True)


def plan_epochs(
    root: Any,
    reading: Reading,
    selection: Selection,
    settings: Preprocessing,
    out: Location | None,
    on_error: OnError,
) -> Work[xr.DataArray]:
    """Its units may fail, which ``on_error`` hears of when they are collected."""
    if out is not None:
        Folder.check(out)
    words, jobs = plan(root, reading, selection, settings, on_error)
    # Without a store nothing is looked up by name, so the signal need not be read twice.
    files = {
        file: Task(file_digest, file, out) for job in jobs for file in job.header.files if out is not None
    }
    digests = run(list(files.values()), out)
    units = {
        job.part: _unit(job, settings, [digests.get(files.get(file), str(file)) for file in job.header.files])
        for job in jobs
        if job.part.labels
    }

    def collect(results: dict[Any, Any]) -> xr.DataArray:
        parts, arrays = collect_parts([job.part for job in jobs], units, results, words, on_error)
        used = asdict(settings) | {"session": str(selection.session)}
        if edges := {settings.low_pass(part.sfreq)[0] for part in parts} - {settings.h_freq}:
            used["h_freq"] = edges.pop()  # the edge that kept faster recordings from aliasing
        return assemble(parts, arrays, words, settings.times, used).assign_attrs(
            _simulation(jobs[0].entry.root)
        )

    return Work(list(units.values()), collect)


def _unit(job: Job, settings: Preprocessing, content: list[str]) -> Unit:
    part = job.part
    inputs = {
        "recording": content,
        "onsets": job.cut.onsets,
        "sensors": part.sensors[["sensor_type"]],
        "bads": job.cut.bads,
        "segments": job.cut.segments,
        "grade": job.cut.grade,
        **asdict(settings),
    }
    label = Path(part.file).name.rpartition("_")[0].replace("_", " ") if job.entry.root else ""
    call = (cut_epochs, job.entry.without_words(), job.cut, settings)
    unit = epochs_unit(call, part, len(settings.times), inputs, job.memory, label)
    unit.place = {"file": part.file, "minutes": job.header.n_samples / part.sfreq / 60}
    return unit


def epochs_unit(
    call: tuple[Any, ...], part: Part, n_times: int, inputs: dict[str, Any], memory: float, label: str = ""
) -> Unit:
    shape = (len(part.labels), len(part.sensors), n_times)
    return Unit(
        *call,
        kind="epochs",
        label=label or f"sub-{part.subject} {Path(part.file).name}",
        inputs=inputs,
        memory=memory,
        size=4 * np.prod(shape, dtype=float),
        assumed=lambda: Output({"data": da.zeros(shape, dtype=np.float32, chunks=(-1, SENSOR_CHUNK, -1))}),
    )


def collect_parts(
    parts: list[Part],
    units: dict[Part, Unit],
    results: dict[Any, Any],
    words: pd.DataFrame,
    on_error: OnError,
) -> tuple[list[Part], dict[Part, Any]]:
    """The parts of the subjects whose units all succeeded, less what those rejected, and their data."""
    if on_error is None:
        raise_failures({unit: results[unit] for unit in units.values()})
    failed: dict[str, Exception] = {}
    for part, unit in units.items():
        if isinstance(results[unit], Exception):
            failed.setdefault(part.subject, results[unit])
    if on_error is not None:
        for subject, error in failed.items():
            on_error(subject, error)
    parts = [part for part in parts if part.subject not in failed]
    if not parts:
        raise InputError("No subject is left: each has a recording that cannot be used.")
    done = {part: results[units[part]] for part in parts if part in units}
    for part, result in done.items():
        rejected = {part.labels[row]: why for row, why in result.attrs.get("rejected", [])}
        part.drop(rejected, words)
        part.labels = [label for label in part.labels if label not in rejected]
        part.bads |= result.attrs.get("bad_sensors", {})
    pass_on((part.file, result.attrs.get("warnings", [])) for part, result in done.items())
    return parts, {part: result.lazy("data") for part, result in done.items()}


def _simulation(root: Path | None) -> dict[str, str]:
    generators = read_sidecar(root and root / "dataset_description.json").get("GeneratedBy")
    for generator in generators if isinstance(generators, list) else []:
        if isinstance(generator, dict) and generator.get("Name") == "meg_xr.simulate":
            return {"simulated": str(generator.get("Description") or "Simulated data.")}
    return {}
