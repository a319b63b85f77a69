"""Choose the recordings, and check all that can be checked without reading their signal."""

import warnings
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np
import pandas as pd

from meg_xr.epochs.annotations import as_spans, reasons_to_drop, segments, without_words
from meg_xr.epochs.assembly import Part, story_names
from meg_xr.epochs.filtering import Cut, memory_needed
from meg_xr.epochs.header import MEG_TYPES, Header, are_apart, compensation_grade, picked_sensors
from meg_xr.epochs.sessions import chosen_words, session_labels
from meg_xr.epochs.settings import Preprocessing
from meg_xr.errors import AnalysisWarning, InputError
from meg_xr.io.bids import Entry, as_list, find_entries, select
from meg_xr.io.mne_warnings import pass_on
from meg_xr.io.word_file import Reading
from meg_xr.io.words import Heard, OnError, by_subject, filter_words, read_stimulus, report_error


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
            jobs += _subject_jobs(recordings, stimulus, words.index, selection, settings, bads[subject])
        except InputError as error:
            report_error(on_error, subject, error)
    if jobs:
        check_bads(selection.bads, [(job.part.subject, job.header.channels.index.tolist()) for job in jobs])
    # Grades of CTF's compensation are different signals, and the highest takes out the most noise.
    grades = [compensation_grade(job.part.sensors) for job in jobs]
    highest = max((grade for grade in grades if grade is not None), default=None)
    for job, grade in zip(jobs, grades, strict=True):
        job.cut = job.cut if grade in (None, highest) else replace(job.cut, grade=highest)
    pass_on((job.entry.raw, job.header.warnings) for job in jobs)
    return stimulus, jobs


def bads_by_subject(bads: Any, subjects: list[str]) -> dict[str, list[str]]:
    """``bads=`` is a list of sensors for everyone, or a mapping from subjects to such lists."""
    given = bads if isinstance(bads, Mapping) else dict.fromkeys(subjects, bads)
    found: dict[str, list[str]] = {subject: [] for subject in subjects}
    for subject, names in given.items():
        if not isinstance(names, Iterable | None):
            raise InputError(f"bads must list sensor names, for everyone or by subject, not {bads!r}.")
        listed = [] if names is None else list(map(str, as_list(names)))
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
    stimulus: pd.DataFrame,
    selected: pd.Index,
    selection: Selection,
    settings: Preprocessing,
    bads: list[str],
) -> list[Job]:
    subject, entries = recordings[0].entry.subject, [recording.entry for recording in recordings]

    @cache
    def header(i: int) -> Header:
        return Header(entries[i], selection.montage)

    @cache
    def same_sensors(i: int, j: int) -> bool:
        try:
            return not are_apart(header(i).channels, header(j).channels)
        except InputError:  # which is raised again if that recording is used
            return entries[i].datatype == entries[j].datatype

    heard = [recording.onsets.index for recording in recordings]
    sessions = session_labels([entry.session for entry in entries], heard, same_sensors)
    chosen = chosen_words(sessions, heard, stimulus, selection.session, subject)
    for i, recording in enumerate(recordings):
        if recording.error and i in chosen:
            raise recording.error
        if recording.error and selection.session == "first":
            message = f"Session {sessions[i]} of {subject!r} is taken to be a repeat: {recording.error}"
            warnings.warn(message, AnalysisWarning, stacklevel=4)
    chosen = {i: kept for i, own in chosen.items() if len(kept := own[own.isin(selected)])}
    jobs = []
    for i, labels in chosen.items():
        beside = [header(j).channels for j in chosen if not same_sensors(i, j)]
        sensors = picked_sensors(header(i).channels, beside, selection.picks, entries[i].raw)
        if len(sensors):
            jobs.append(
                _job(recordings[i], sessions[i], header(i), sensors, stimulus, labels, settings, bads)
            )
    if not any(job.part.labels for job in jobs):
        why = f"all were dropped ({jobs[0].part.dropped[0]['reason']})" if jobs else "none matches where="
        raise InputError(f"No word of the subject {subject!r} is left: {why}. Check the events and settings.")
    return jobs


def _job(
    recording: Heard,
    session: str,
    header: Header,
    sensors: pd.DataFrame,
    stimulus: pd.DataFrame,
    labels: pd.Index,
    settings: Preprocessing,
    bads: list[str],
) -> Job:
    entry, clock = recording.entry, recording.onsets + recording.entry.offset
    heard = stimulus.loc[clock.index].assign(onset=clock)
    words = heard.loc[labels]
    _check_fit(entry, header, words, settings)
    _check_clock(entry, heard)
    marked = dict.fromkeys(header.bads, "marked bad in the recording") | dict.fromkeys(bads, "named in bads")
    marked = {name: reason for name, reason in marked.items() if name in sensors.index}
    _check_sensors(entry, header, sensors.drop(index=list(marked)))
    moved = [(onset + entry.offset, duration, text) for onset, duration, text in recording.bad_spans]
    spans = [*header.spans, *(as_spans(*zip(*moved, strict=True)) if moved else [])]
    spans = without_words(spans, clock.to_numpy(float), heard["text"].to_numpy(object))
    onsets = words["onset"].to_numpy(dtype=float)
    ends = settings.positions(onsets, header.rate)[:, [0, -1]]
    reasons = reasons_to_drop(ends, spans, header.rate, header.n_samples)
    kept = reasons == ""
    part = Part(
        entry.subject,
        session,
        story_names(words),
        str(entry.raw.relative_to(entry.root) if entry.root and entry.raw else entry.raw),
        header.rate,
        words.index[kept].tolist(),
        [],
        sensors,
        marked,
        [pd.Series(settings.cut_at(clock.to_numpy(float), header.rate), clock.index)],
        tuple(edge for edge in (header.highpass, settings.l_freq) if edge),
        header.channels,
    )
    part.drop(dict(zip(words.index[~kept], reasons[~kept], strict=True)), words)
    cut = Cut(
        onsets[kept], sensors.index.tolist(), sorted(marked), segments(spans, header.rate, header.n_samples)
    )
    memory = memory_needed(settings, header.rate, header.n_samples, len(cut.onsets), len(cut.sensors))
    return Job(entry, header, part, cut, memory + header.loaded_bytes)


def _source(entry: Entry) -> Any:
    return "its word table" if isinstance(entry.words, pd.DataFrame) else entry.words


def _check_fit(entry: Entry, header: Header, words: pd.DataFrame, settings: Preprocessing) -> None:
    duration = header.n_samples / header.rate
    outside = words[~(words["onset"] <= duration)]
    if len(outside):
        raise InputError(
            f"{len(outside)} of {len(words)} onsets in {_source(entry)} lie beyond the recording {entry.raw}, which "
            f"lasts {duration:.1f} s (first: {outside.index[0]}, {outside['text'].iloc[0]!r}, at "
            f"{outside['onset'].iloc[0]:g} s). Check that the files belong together and that the recording "
            "is whole; declare times that are not seconds with unit='ms' or unit='samples'."
        )
    if max(settings.l_freq or 0, settings.h_freq or 0) >= header.rate / 2:
        raise InputError(
            f"{entry.raw} is sampled at {header.rate:g} Hz, so the filter's edges must lie below "
            f"{header.rate / 2:g} Hz. Lower h_freq, or set it to None."
        )


def _check_sensors(entry: Entry, header: Header, good: pd.DataFrame) -> None:
    if good.empty:
        raise InputError(f"Every sensor of {entry.raw} is marked bad. Leave that subject out.")
    if header.shielded and good["sensor_type"].isin(MEG_TYPES).any():
        raise InputError(
            f"{entry.raw} was recorded with active shielding (MaxShield), which distorts the MEG until it has "
            "been through MaxFilter or mne.preprocessing.maxwell_filter. Give the processed file."
        )


def _check_clock(entry: Entry, words: pd.DataFrame) -> None:
    """Refuse onsets that go over one stretch of time twice, as when each sound file has its own clock."""
    onsets, texts = words["onset"].to_numpy(float), words["text"].to_numpy(object)
    steps = np.diff(onsets)
    if (steps < 0).sum() >= max(3, len(steps) / 3) and len(set(onsets)) > 0.9 * len(onsets):
        return  # the rows are in no order at all
    start = 0
    for row in (np.flatnonzero(steps < -1) + 1).tolist():
        # Overlapping speech steps back by a few seconds, and not to the beginning.
        if -steps[row - 1] < min(10, (onsets[row - 1] - onsets[start]) / 2):
            continue
        before, after = onsets[start:row], onsets[row:]
        twice = min((before >= after[0]).sum(), ((after >= before[0]) & (after <= before[-1])).sum())
        if twice > 1 and len(set(texts[start:row])) > 1:  # events may be listed kind by kind
            raise InputError(
                f"The clock of {_source(entry)} starts again at {words.index[row]}, {texts[row]!r}: the onset "
                f"goes back from {before[-1] - entry.offset:g} to {after[0] - entry.offset:g} s, so nothing "
                f"says when that segment began in {entry.raw}. Count every onset from one start, or give a "
                "Recording for each segment, with its offset=. If the rows are only out of order, sort them."
            )
        start = row
