"""Choose the recordings, and check all that can be checked without reading their signal."""

import warnings
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
import pandas as pd

from meg_xr.epochs.assembly import Part, chosen_sessions, session_labels
from meg_xr.epochs.cutting import Cut, memory_needed
from meg_xr.epochs.header import Header, read_header, segments
from meg_xr.epochs.settings import Preprocessing
from meg_xr.errors import AnalysisWarning, InputError
from meg_xr.io.bids import Entry, find_entries, select
from meg_xr.io.word_file import Reading
from meg_xr.io.words import Heard, OnError, by_subject, filter_words, read_stimulus


@dataclass(frozen=True)
class RecordingInfo:
    """One recording that ``make_epochs`` would read."""

    subject: str
    session: str
    story: str
    file: str
    sfreq: float
    duration: float  # seconds
    n_words: int
    n_kept: int
    n_sensors: int
    n_times: int
    memory: int  # bytes that a worker needs to cut its epochs
    disk: int  # bytes that they take in the store


@dataclass(frozen=True)
class Selection:
    """Which recordings, words and sensors to use. See ``make_epochs``."""

    subjects: Any = None
    session: Any = "first"
    tasks: Any = None
    where: Mapping[str, str] | None = None
    picks: Any = None
    bads: Any = None
    montage: Any = None


@dataclass
class Job:
    """A recording that has passed its checks."""

    entry: Entry
    header: Header
    part: Part
    cut: Cut
    memory: int


def list_subjects(source: Any) -> list[str]:
    """The subjects of a BIDS root, or of a list of ``Recording``."""
    return list(dict.fromkeys(entry.subject for entry in find_entries(source)))


def list_recordings(source: Any, *, on_error: OnError = None, **options: Any) -> list[RecordingInfo]:
    """Check and describe the recordings that ``make_epochs`` would read with the same keywords."""
    groups = (Reading, Selection, Preprocessing)
    given = [{f.name: options.pop(f.name) for f in fields(group) if f.name in options} for group in groups]
    if options:
        raise TypeError(f"list_recordings() got an unexpected keyword argument {next(iter(options))!r}")
    settings = Preprocessing(**given[2])
    _, jobs = plan(source, Reading(**given[0]), Selection(**given[1]), settings, on_error)
    return [_describe(job, len(settings.steps)) for job in jobs]


def _describe(job: Job, n_times: int) -> RecordingInfo:
    part, kept = job.part, len(job.part.labels)
    place = (part.subject, part.session, part.story, part.file)
    sizes = (kept + len(part.dropped), kept, len(part.sensors), n_times)
    disk = 4 * kept * len(part.sensors) * n_times
    return RecordingInfo(*place, part.sfreq, job.header.n_samples / part.sfreq, *sizes, job.memory, disk)


def plan(
    source: Any, reading: Reading, selection: Selection, settings: Preprocessing, on_error: OnError
) -> tuple[pd.DataFrame, list[Job]]:
    """The stimulus words, and a job for each recording of the subjects whose recordings are all sound."""
    entries = find_entries(source)
    subjects = [entry.subject for entry in entries]
    select(subjects, selection.subjects, "subject", "sub-")
    bads = bads_by_subject(selection.bads, subjects)
    stimulus, heard = read_stimulus(entries, reading)
    words = filter_words(stimulus, selection.where)
    jobs: list[Job] = []
    for subject, recordings in by_subject(heard, selection.subjects, selection.tasks).items():
        try:
            jobs += _subject_jobs(recordings, words, selection, settings, bads[subject])
        except InputError as error:
            if on_error is None:
                raise
            on_error(subject, error)
    if jobs:
        check_bads(selection.bads, [(job.part.subject, job.header.channels) for job in jobs])
    if settings.h_freq is None and any(job.header.lowpass > settings.sfreq / 2 + 1e-6 for job in jobs):
        message = f"With h_freq=None, any signal above {settings.sfreq / 2:g} Hz aliases into the epochs."
        warnings.warn(message, AnalysisWarning, stacklevel=3)
    return stimulus, jobs


def bads_by_subject(bads: Any, subjects: list[str]) -> dict[str, list[str]]:
    """``bads=`` is a list of sensors for everyone, or a mapping from subjects to such lists."""
    given = bads if isinstance(bads, Mapping) else dict.fromkeys(subjects, bads)
    found: dict[str, list[str]] = {subject: [] for subject in subjects}
    for subject, names in given.items():
        if not isinstance(names, Iterable | None):
            raise InputError(f"bads must list sensor names, for everyone or by subject, not {bads!r}.")
        listed = [names] if isinstance(names, str) else [] if names is None else list(map(str, names))
        found[select(subjects, str(subject), "subject", "sub-")[0]] = listed
    return found


def check_bads(bads: Any, channels: list[tuple[str, list[str]]]) -> None:
    """Refuse a misspelt name, which would leave the bad sensor in."""
    subjects = [subject for subject, _ in channels]
    if isinstance(bads, Mapping):
        bads = {key: names for key, names in bads.items() if str(key).removeprefix("sub-") in subjects}
    known = {name for _, names in channels for name in names}
    for names in bads_by_subject(bads, subjects).values():
        if unknown := [name for name in names if name not in known]:
            raise InputError(
                f"bads names {unknown[0]!r}, which no recording has. Names look like {channels[0][1][0]!r}."
            )


def _subject_jobs(
    recordings: list[Heard],
    words: pd.DataFrame,
    selection: Selection,
    settings: Preprocessing,
    bads: list[str],
) -> list[Job]:
    subject = recordings[0].entry.subject
    sessions = session_labels([r.entry.session for r in recordings], [r.onsets.index for r in recordings])
    chosen = chosen_sessions(sessions, selection.session, subject)
    jobs = []
    for recording, session in zip(recordings, sessions, strict=True):
        if session not in chosen:
            continue
        if recording.error:
            raise recording.error
        onsets = recording.onsets[recording.onsets.index.isin(words.index)] + recording.entry.offset
        if len(onsets):
            header = read_header(recording.entry, selection.picks, selection.montage)
            jobs.append(
                _job(recording, session, header, words.loc[onsets.index].assign(onset=onsets), settings, bads)
            )
    if not any(job.part.labels for job in jobs):
        why = f"all were dropped ({jobs[0].part.dropped[0]['reason']})" if jobs else "none matches where="
        raise InputError(f"No word of the subject {subject!r} is left: {why}. Check the events and settings.")
    return jobs


def _job(
    recording: Heard,
    session: str,
    header: Header,
    words: pd.DataFrame,
    settings: Preprocessing,
    bads: list[str],
) -> Job:
    entry, onsets = recording.entry, words["onset"].to_numpy(dtype=float)
    _check_fit(entry, header, words, settings)
    spans = [*header.bad_spans, *recording.bad_spans]
    stretches = segments(spans, header.rate, header.n_samples)
    reasons = _reasons_to_drop(settings.positions(onsets, header.rate)[:, [0, -1]], spans, stretches, header)
    kept = reasons == ""
    lost = zip(words.index[~kept], words["text"][~kept], reasons[~kept], strict=True)
    marked = dict.fromkeys(header.bads, "marked bad in the recording")
    marked |= {name: "named in bads" for name in bads if name in header.sensors.index}
    if len(marked) == len(header.sensors):
        raise InputError(f"Every sensor of {entry.raw} is marked bad. Leave that subject out.")
    part = Part(
        entry.subject,
        session,
        ", ".join(map(str, words["story"].unique())),
        str(entry.raw.relative_to(entry.root) if entry.root and entry.raw else entry.raw),
        header.rate,
        words.index[kept].tolist(),
        [{"word": word, "text": text, "reason": reason} for word, text, reason in lost],
        header.sensors,
        marked,
        [recording.onsets + entry.offset],
        tuple(edge for edge in (header.highpass, settings.l_freq) if edge),
    )
    cut = Cut(onsets[kept], header.sensors.index.tolist(), sorted(marked), stretches)
    memory = memory_needed(settings, header.rate, header.n_samples, len(cut.onsets), len(cut.sensors))
    return Job(entry, header, part, cut, memory + header.loaded_bytes)


def _check_fit(entry: Entry, header: Header, words: pd.DataFrame, settings: Preprocessing) -> None:
    duration = header.n_samples / header.rate
    outside = words[~words["onset"].between(0, duration)]
    if len(outside):
        source = "its word table" if isinstance(entry.words, pd.DataFrame) else entry.words
        raise InputError(
            f"{len(outside)} of {len(words)} onsets in {source} lie beyond the recording {entry.raw}, which "
            f"lasts {duration:.1f} s (first: {outside.index[0]}, {outside['text'].iloc[0]!r}, at "
            f"{outside['onset'].iloc[0]:g} s). Check that the files belong together and that the recording "
            "is whole; declare times that are not seconds with unit='ms' or unit='samples'."
        )
    if max(settings.l_freq or 0, settings.h_freq or 0) >= header.rate / 2:
        raise InputError(
            f"{entry.raw} is sampled at {header.rate:g} Hz, so the filter's edges must lie below "
            f"{header.rate / 2:g} Hz. Lower h_freq, or set it to None."
        )


def _reasons_to_drop(
    ends: np.ndarray, spans: list[tuple[float, float, str]], stretches: list[tuple[int, int]], header: Header
) -> np.ndarray:
    """Why each epoch, given by its first and last sample, is dropped by MNE's rules; "" if it is kept."""
    first, last = ends.T
    reasons = np.full(len(ends), "the epoch crosses a break in the recording", dtype=object)
    for start, stop in stretches:
        reasons[(first >= start) & (last <= stop - 1)] = ""
    for onset, duration, description in spans:
        if description.lower().startswith("bad"):
            overlaps = (onset < (last + 1) / header.rate) & (onset + duration > first / header.rate)
            reasons[overlaps] = f"annotated {description}"
    reasons[first < 0] = "the epoch starts before the recording"
    reasons[last > header.n_samples - 1] = "the epoch ends after the recording"
    return reasons
