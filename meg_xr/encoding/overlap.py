"""Whether a subject's epochs overlap, and where every word that they heard lies in their signal."""

import json
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pandas as pd
import xarray as xr

from meg_xr.encoding.problem import Problem
from meg_xr.encoding.responses import Responses, Subject
from meg_xr.errors import AnalysisWarning, InputError
from meg_xr.kernels.deconvolution import Track, edges_between
from meg_xr.kernels.stitching import Terms, needed_terms
from meg_xr.scheduling import Unit, run
from meg_xr.schema import text
from meg_xr.store import Output, digest
from meg_xr.timelines import Timeline, by_clock, from_attribute

Deconvolve = bool | Literal["auto"]

LAST_LAG = 1.2  # s; with a shorter model, a late response shows up at earlier times
_COARSEST = 100.0  # Hz
_SAMPLES_PER_UNKNOWN = 4
_MOST_LAGS = 1500


@dataclass
class Layout:
    """A subject's events on a track, which may be coarser than the epochs.

    ``phases`` is (phase, step): the epochs' times as interleaved series at the track's rate.
    """

    track: Track
    starts: np.ndarray  # (event,): the sample at its first lag
    epochs: np.ndarray  # (row,): the sample at which its epoch begins
    phases: np.ndarray


@dataclass
class Overlap:
    """``events`` has a row for each word heard, in order: its label, recording, onset, duration and row.

    ``row`` is -1 for a word without an epoch, and ``selected`` is false if the epochs do not even list it.
    """

    events: pd.DataFrame
    highpass: list[tuple[float, ...]]  # by recording
    times: np.ndarray
    baseline: np.ndarray | None  # the times whose mean was subtracted, where that is known
    is_array: bool  # whether nothing is known of how the epochs were made
    terms: Terms = Terms()  # noqa: RUF009 (a tuple)

    @property
    def sfreq(self) -> float:
        return float(np.round((len(self.times) - 1) / np.ptp(self.times), 6))

    @property
    def coarsest(self) -> int:
        """The largest stride: a finely sampled model that is too large is solved at every so many times."""
        return max(1, min(int(self.sfreq // _COARSEST), len(self.times) // 2))

    @property
    def content(self) -> str:
        return digest(self.events.drop(columns="label"), self.highpass, self.times, self.baseline, self.terms)

    @cached_property
    def supported(self) -> float:
        """How many columns the samples that the epochs hold can support, at every lag."""
        events = self.events[self.events["row"] >= 0]
        steps = events.groupby("recording")["onset"].diff().fillna(np.inf) * self.sfreq
        return float(steps.clip(upper=len(self.times)).round().sum() / _SAMPLES_PER_UNKNOWN / self.lags()[0])

    def overlaps(self) -> bool:
        """Whether the window around any other word shares a sample with an epoch."""
        events = self.events
        near = (np.diff(events["onset"]) <= np.ptp(self.times) + 1e-9) & (np.diff(events["recording"]) == 0)
        has_epoch = events["row"].to_numpy() >= 0
        return bool((near & (has_epoch[1:] | has_epoch[:-1])).any())

    def lags(self, stride: int = 1) -> tuple[int, int]:
        """How many lags are modelled at every ``stride``-th time, and how many of them precede the epoch."""
        rate = self.sfreq / stride
        before = max(0, round(self.times[0] * rate))
        reach = int(np.ceil((LAST_LAG - self.times[0]) * rate - 1e-6)) + 1
        return before + max(len(self.times) // stride, reach), before

    def layout(self, events: pd.DataFrame, stride: int = 1, blocks: np.ndarray | None = None) -> Layout:
        """Place ``events``, which are this subject's and perhaps more. Each of their ``blocks`` has a free level."""
        rate, (n_lags, before), n_steps = self.sfreq / stride, self.lags(stride), len(self.times) // stride
        starts, filters, end = np.empty(len(events), np.int64), [], 0
        for recording, rows in events.groupby("recording").indices.items():
            taps = _taps(self.highpass[int(recording)], rate)  # type: ignore[call-overload]
            own = _samples(events["onset"].to_numpy()[rows] * rate, n_lags, n_lags + len(taps) // 2)
            starts[rows], stop = end + n_lags + own, end + 3 * n_lags + int(own.max())
            filters += [(slice(end, stop), taps)] * (len(taps) > 1)
            end = stop
        rows = events["row"].to_numpy()
        epochs = (starts[rows >= 0] + before)[np.argsort(rows[rows >= 0])]
        observed = np.zeros(end, bool)
        observed[epochs[:, None] + np.arange(n_steps)] = True
        levels = np.zeros(0, int)
        if self.terms.levels:  # the overlaps cannot say how one run of epochs lies against another
            ordered = np.sort(epochs)
            levels = np.r_[0, ordered[1:][np.diff(ordered) >= n_steps], end]
        if blocks is not None:
            edges = edges_between(starts, blocks, n_lags)
            # Blocks that are scattered in time share a level, or little would be left of slow responses.
            edges = edges[np.unique(edges // n_lags, return_index=True)[1]]
            levels = np.unique(
                np.r_[0, levels, edges, edges_between(starts, events["recording"].to_numpy(), n_lags), end]
            )
        phases = np.arange(len(self.times) - stride * (n_steps - 1))[:, None] + stride * np.arange(n_steps)
        window = before + np.arange(n_steps)
        return Layout(Track(n_lags, window, observed, filters, levels), starts, epochs, phases)


def _taps(edges: tuple[float, ...], rate: float) -> np.ndarray:
    """MNE's default high-pass at each edge in turn. The low-pass is left out, since it cannot be undone."""
    taps = np.ones(1)
    for edge in (edge for edge in edges if edge < rate / 2):
        from mne.filter import create_filter
        from scipy.signal import convolve

        from meg_xr.io.mne_warnings import collected

        with collected([]):
            taps = convolve(taps, create_filter(None, rate, edge, None))
    return taps


def _samples(exact: np.ndarray, apart: int, longest: int) -> np.ndarray:
    """Whole samples from 0, with no silence longer than ``longest``, since nothing reaches across one."""
    order = np.argsort(exact, kind="stable")
    ordered, rounded = exact[order], np.round(exact[order])
    opens = np.flatnonzero(np.r_[True, np.diff(ordered) > apart])
    first = np.repeat(opens, np.diff([*opens, len(exact)]))
    # Onsets that are whole samples apart stay so, even if they all lie halfway between two.
    steps = ordered - ordered[first]
    whole = np.logical_and.reduceat(np.abs(steps - np.round(steps)) < 1e-3, opens)
    rounded = np.where(
        np.repeat(whole, np.diff([*opens, len(exact)])), rounded[first] + np.round(steps), rounded
    )
    samples = np.empty(len(exact), np.int64)
    samples[order] = np.r_[0, np.cumsum(np.diff(rounded).clip(0, longest))]
    return samples


def read_epochs(responses: Responses, phases: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """A few sensors at a time: (row, step, sensor x phase) epochs of a safe size, and each sensor's scale.

    A flat or missing sensor is all zeros, with the scale NaN.
    """
    for values in responses.chunks():
        # A few epochs show the size of most sensors. Only one that is flat in those is read in full.
        size = _size_if_varying(values[:: 1 + len(values) // 50])
        size[size == 0] = _size_if_varying(values[:, size == 0])
        live = size > 0
        scale = np.exp2(np.ceil(np.log2(np.where(live, size, 1))))
        values = values[:, :, None] if len(phases) == 1 else values[:, :, phases]
        epochs = np.empty((len(values), phases.shape[1], *values.shape[1:3]), np.float32)
        np.multiply(values.transpose(0, 3, 1, 2), (1 / scale).astype(np.float32)[:, None], out=epochs)
        epochs[:, :, ~live] = 0
        yield epochs.reshape(*epochs.shape[:2], -1), np.where(live, scale, np.nan)


def _size_if_varying(values: np.ndarray) -> np.ndarray:
    """Each sensor's largest magnitude in (row, sensor, time), or 0 if its rows are all the same or NaN."""
    highest, lowest = (extreme(values, axis=0).astype(float) for extreme in (np.max, np.min))
    return np.where((highest > lowest).any(axis=1), np.maximum(highest, -lowest).max(axis=1), 0)


def _events(
    timelines: list[Timeline], labels: np.ndarray, sessions: np.ndarray | None
) -> pd.DataFrame | None:
    """Give each row to the first timeline of its session that has its word. None if one is in no timeline."""
    left, tables = np.ones(len(labels), bool), []
    for number, timeline in enumerate(timelines):
        places = timeline.onsets.index.get_indexer(pd.Index(labels))
        mine = left & (places >= 0) & (True if sessions is None else sessions == timeline.session)
        if mine.any():
            rows = np.full(len(timeline.onsets), -1)
            rows[places[mine]] = np.flatnonzero(mine)
            columns = {"label": timeline.onsets.index, "recording": number, "row": rows}
            tables.append(pd.DataFrame(columns).assign(onset=timeline.onsets.to_numpy()))
            left &= ~mine
    if left.any() or sum((table["row"] >= 0).sum() for table in tables) < len(labels):
        return None
    return pd.concat(tables).sort_values(["recording", "onset"], kind="stable", ignore_index=True)


def _candidates(given: xr.DataArray, problem: Problem) -> dict[str, list[Overlap]]:
    """Each subject's onsets as recorded and, should those not fit, as the coordinate ``onset`` has them."""
    epochs, times = problem.epochs, np.asarray(problem.epochs.time.values, float)
    recorded, durations, can_overlap = from_attribute(epochs.attrs)
    steps = np.diff(times)
    if not can_overlap or "time" not in epochs.coords or not len(steps) or np.ptp(steps) > 1e-3 * steps[0]:
        return {subject.label: [] for subject in problem.subjects}
    settings = json.loads(epochs.attrs.get("preprocessing", "{}"))
    table = problem.words.reset_coords().to_dataframe()
    if durations.empty and "duration" in table:
        durations = pd.to_numeric(table["duration"], errors="coerce").set_axis(text(table.index))
    # The simulator records the band of its noise, which its responses have not passed through.
    usual = (settings["l_freq"],) if settings.get("l_freq") and "truth" not in epochs.attrs else ()
    names = text(np.atleast_1d(given["session"].values)) if "session" in given.coords else None
    found: dict[str, list[Overlap]] = {}
    for position, subject in enumerate(problem.subjects):
        labels, numbers = text(table.index[subject.words]), subject.rows % epochs.sizes["session"]
        own = [timeline for timeline in recorded if timeline.subject == subject.label]
        edges = (own or recorded)[0].highpass if recorded else usual
        if "onset" in epochs.coords and set(epochs["onset"].dims) == {
            "word",
            "subject",
        }:  # as xr.concat makes it
            table["onset"] = epochs["onset"].isel(subject=position).to_series()
        listed = [
            Timeline(subject.label, str(number), onsets.set_axis(text(onsets.index)), edges)
            for number in np.unique(numbers)
            for onsets in by_clock(table)
        ]
        found[subject.label] = []
        for timelines, sessions in (
            (own, None if names is None else names[numbers]),
            (listed, text(numbers)),
        ):
            if (events := _events(timelines, labels, sessions)) is not None:
                events["duration"] = durations.reindex(events["label"]).fillna(0).to_numpy()
                events["selected"] = events["label"].isin(text(table.index))
                highpass = [timeline.highpass for timeline in timelines]
                found[subject.label].append(
                    Overlap(events, highpass, times, _baseline(settings, times), "h_freq" not in settings)
                )
    return found


def _baseline(settings: dict[str, Any], times: np.ndarray) -> np.ndarray | None:
    """The baseline's times, if the epochs still hold all of them."""
    if not settings.get("baseline"):
        return None
    edges = zip(settings["baseline"], ("tmin", "tmax"), strict=True)
    start, end = (settings[name] if edge is None else edge for edge, name in edges)
    inside, step = (times >= start - 1e-9) & (times <= end + 1e-9), times[1] - times[0]
    return inside if inside.any() and times[0] < start + step and times[-1] > end - step else None


def _survey(responses: Responses, candidates: list[Overlap]) -> Output:
    """Which of the candidates' onsets the data agree with, judged at the first sensors that vary."""
    every_time = np.arange(len(candidates[0].times))[None]
    chunks = read_epochs(responses, every_time)
    epochs = next(
        (values[..., np.isfinite(scale)] for values, scale in chunks if np.isfinite(scale).any()), None
    )
    for number, overlap in enumerate(candidates):
        layout = overlap.layout(overlap.events)
        terms = Terms() if epochs is None else needed_terms(epochs, layout.epochs, len(layout.track.observed))
        if terms is not None:
            return Output({}, {"candidate": number, "terms": [bool(term) for term in terms]})
    return Output({}, {"candidate": None})


def _survey_unit(subject: Subject, candidates: list[Overlap]) -> Unit:
    return Unit(
        *(_survey, subject.varying.read, candidates),
        kind="check",
        label=f"overlap in subject {subject.label}",
        inputs={"epochs": subject.varying.content, "onsets": digest([one.content for one in candidates])},
        memory=2 * subject.shape.reading,
        assumed=lambda: Output({}, {"candidate": 0, "terms": Terms()}),
    )


def find_overlaps(given: xr.DataArray, problem: Problem, deconvolve: Deconvolve) -> dict[str, Overlap]:
    """Each subject's ``Overlap``, or nothing if the epochs are not to be deconvolved."""
    if deconvolve is False:
        return {}
    candidates, forced = _candidates(given, problem), deconvolve is True
    if not forced and not any(overlap.overlaps() for own in candidates.values() for overlap in own):
        return {}
    for own in candidates.values():
        own.sort(key=lambda overlap: not overlap.overlaps())
    units = {
        one.label: _survey_unit(one, candidates[one.label])
        for one in problem.subjects
        if candidates[one.label]
    }
    results = run(list(units.values()), problem.out)
    baselined = bool(json.loads(problem.epochs.attrs.get("preprocessing", "{}")).get("baseline"))
    overlaps, obstacles = {}, []
    for label, own in candidates.items():
        found = results[units[label]].attrs if own else {}
        if not own:
            obstacles.append(
                f"Subject {label}'s epochs have no onsets or no evenly spaced times, or cannot overlap."
            )
        elif found["candidate"] is None:
            obstacles.append(
                f"Subject {label}'s epochs differ where their onsets say that they overlap, so they are not cuts of "
                "one signal: the onsets are on another clock, or each epoch was detrended or scaled by itself."
            )
        else:
            levels, common = found["terms"]
            overlaps[label] = replace(own[found["candidate"]], terms=Terms(levels or baselined, common))
            if overlaps[label].lags(overlaps[label].coarsest)[0] > _MOST_LAGS:
                obstacles.append(
                    f"Epochs of over {_MOST_LAGS:,} times at about 100 Hz are too long to deconvolve."
                )
            elif not forced and overlaps[label].supported < 1:
                obstacles.append(f"Subject {label}'s epochs are too few or too short to separate responses.")
    if obstacles and forced:
        raise InputError(f"{obstacles[0]} Correct that, or pass deconvolve=False.")
    if obstacles:
        message = f"{obstacles[0]} Nothing is deconvolved, so results do not say when a response happens."
        warnings.warn(message, AnalysisWarning, stacklevel=3)
    return overlaps if forced or (not obstacles and any(one.overlaps() for one in overlaps.values())) else {}


def check_deconvolve(deconvolve: Any) -> None:
    if not isinstance(deconvolve, bool) and deconvolve != "auto":
        raise InputError(f"deconvolve must be 'auto', True or False, not {deconvolve!r}.")
