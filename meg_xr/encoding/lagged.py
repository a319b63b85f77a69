"""What enters the lagged model of one subject and one feature space, and how much of it fits."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from meg_xr.encoding import unlisted
from meg_xr.encoding.models import Model, Rows
from meg_xr.encoding.overlap import Layout, Overlap
from meg_xr.kernels.decompose import RANK_TOLERANCE, leading_eigen, standardise
from meg_xr.schema import SENSOR_CHUNK
from meg_xr.store import digest

MAX_UNKNOWNS = 12_000  # columns x lags, whose matrix takes 0.6 GB
_WHOLE, _COMPONENTS = 64, 32  # a space of more columns than the first is reduced to the second
_SAMPLES_PER_UNKNOWN = 4
_LEAST_COLUMNS = 4

Allotment = dict[str, tuple[np.ndarray, int]]  # each member's columns, and the components kept of them


def allot(members: dict[str, np.ndarray], room: float) -> Allotment:
    """Keep narrow members whole, and reduce the widest first until all fit. The last may get nothing."""
    wanted = np.array([len(own) if len(own) <= _WHOLE else _COMPONENTS for own in members.values()], int)
    most = max((cap for cap in range(_WHOLE + 1) if np.minimum(wanted, cap).sum() <= room), default=0)
    kept = np.minimum(wanted, most)
    spare = np.flatnonzero(wanted > most)[: max(0, int(min(room, wanted.sum()) - kept.sum()))]
    kept[spare] += 1
    return {name: (own, int(count)) for (name, own), count in zip(members.items(), kept, strict=True)}


def width(allotment: Allotment) -> int:
    return sum(count for _, count in allotment.values())


def leading_axes(columns: np.ndarray, allotment: Allotment) -> np.ndarray:
    """(column, component): each member's leading principal axes, side by side."""
    parts = [np.zeros((columns.shape[1], 0))]
    for own, count in (member for member in allotment.values() if member[1]):
        part = columns if len(own) == columns.shape[1] else columns[:, own]
        if len(own) <= len(part):
            vectors = leading_eigen(part.T @ part, count)[1]
        else:
            values, vectors = leading_eigen(part @ part.T, count)
            vectors = part.T @ vectors / np.sqrt(values)
        parts.append(np.zeros((columns.shape[1], vectors.shape[1])))
        parts[-1][own] = vectors
    return np.hstack(parts)


@dataclass
class EventFeatures:
    """A feature space's values at some of the events."""

    rows: Rows
    events: np.ndarray

    def projected(
        self, mean: np.ndarray, loadings: np.ndarray, n_events: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """``(values - mean) @ loadings`` for every event, and which have values. The others get zeros."""
        values = self.rows.load()
        finite, known = np.isfinite(values).all(axis=1), np.zeros(n_events, bool)
        known[self.events[finite]] = True
        result = np.zeros((n_events, loadings.shape[1]))
        result[known] = ((values if finite.all() else values[finite]) - mean) @ loadings
        return result, known


@dataclass
class Lagged:
    """``events`` are those of ``overlap``, and stand-ins for untimed words, each with its ``kind``."""

    overlap: Overlap
    events: pd.DataFrame
    stride: int
    features: EventFeatures
    kept: Allotment
    nuisance: EventFeatures | None
    nuisance_kept: Allotment
    content: str = field(init=False)

    def __post_init__(self) -> None:
        # Subjects whose words fall on the same samples share one model, whatever their recordings' clocks say.
        layout, overlap = self.layout(), self.overlap
        spaces = [(one.rows.content, one.events) for one in (self.features, self.nuisance) if one]
        kept = [list(allotment.values()) for allotment in (self.kept, self.nuisance_kept)]
        timing = [
            layout.starts,
            layout.track.filters and [(at.start, taps) for at, taps in layout.track.filters],
        ]
        events = [self.events[name].to_numpy() for name in ("row", "kind", "recording")]
        self.content = digest(
            timing, events, spaces, kept, overlap.times, overlap.baseline, overlap.terms, self.stride
        )

    def layout(self, *, drifting: bool = False) -> Layout:
        return self.overlap.layout(self.events, self.stride, drifting=drifting)

    @property
    def with_epochs(self) -> np.ndarray:
        """Each row's event."""
        rows = self.events["row"].to_numpy()
        return np.flatnonzero(rows >= 0)[np.argsort(rows[rows >= 0])]

    def describe(self, others: dict[str, Any] | None) -> dict[str, Any]:
        """What results record of it. With ``others``, from other subjects, the least that any of them had."""
        (n_lags, before), step = self.overlap.lags(self.stride), self.stride / self.overlap.sfreq
        first, kinds = float(self.overlap.times[0]) - before * step, set(self.events["kind"])
        own = {
            "lags": [round(first, 6), round(first + (n_lags - 1) * step, 6)],
            "highpass": sorted({edge for edges in self.overlap.highpass for edge in edges}),
            "untimed": "gaps"
            if max(kinds) > unlisted.LATE
            else "transcript"
            if max(kinds) >= unlisted.PLACED
            else None,
            "columns": {name: [count, len(columns)] for name, (columns, count) in self.kept.items()},
            "nuisance": {
                name: [count, len(columns)] for name, (columns, count) in self.nuisance_kept.items()
            },
        }
        return min(
            own,
            others or own,
            key=lambda one: sum(n for key in ("columns", "nuisance") for n, _ in one[key].values()),
        )

    def memory(self, itemsize: int) -> float:
        """The matrix, the rows of its inverse, the predictors' signal, and one chunk of sensors on its way."""
        columns = width(self.kept) + width(self.nuisance_kept) + self.events["kind"].nunique()
        n_lags, n_times = self.overlap.lags(self.stride)[0], len(self.overlap.times)
        rows = width(self.kept) * n_times / self.stride * columns * n_lags
        samples = len(self.events) * min(n_lags, 0.5 * self.overlap.sfreq / self.stride)
        solving = itemsize * ((columns * n_lags) ** 2 + rows + 5 * samples * columns)
        return max(solving, itemsize * rows + 16 * len(self.events) * n_times * SENSOR_CHUNK)

    def nuisance_columns(self, rows: Rows | None) -> np.ndarray:
        """(event, component): the nuisance's components that fit, centred, with variance 1 over the epochs."""
        if rows is None or self.nuisance is None:
            return np.zeros((len(self.events), 0))
        values = rows.load()
        columns, spread = standardise(values)
        axes = leading_axes(columns, self.nuisance_kept)
        scores = columns @ axes
        variances, turn = leading_eigen(scores.T @ scores / len(scores))
        real = variances > RANK_TOLERANCE
        loadings = axes @ (turn[:, real] / np.sqrt(variances[real])) / spread[:, None]
        return self.nuisance.projected(values.mean(axis=0, dtype=float), loadings, len(self.events))[0]

    def constants(self, known: np.ndarray) -> np.ndarray:
        """(event, kind): a column for every word's common response, and then one for each other kind."""
        kinds = self.events["kind"].to_numpy()
        kinds = np.where((kinds == unlisted.WORD) & ~known, unlisted.UNSELECTED, kinds)
        columns = (kinds[:, None] == np.unique(kinds)).astype(float)
        return columns / np.sqrt(columns.mean(axis=0))


class LaggedModels:
    """Plans one feature space's lagged model for each subject.

    With ``whole``, as for slopes, the model's columns are never reduced, and no word is guessed from a gap.
    """

    def __init__(self, model: Model, nuisance: Model | None, *, whole: bool = False) -> None:
        self.model, self.nuisance, self.whole = model, nuisance, whole
        self._tables: dict[str, tuple[Any, np.ndarray]] = {}

    def plan(self, subject: str, overlap: Overlap) -> Lagged:
        events = overlap.events.assign(
            kind=np.where(overlap.events["selected"], unlisted.WORD, unlisted.UNSELECTED)
        )
        spaces = [space for space in (self.model, self.nuisance) if space]
        added = unlisted.from_transcript(events, max((space.words for space in spaces), key=len))
        added = added if len(added) or self.whole else unlisted.from_gaps(events)
        events = pd.concat([events, added]).sort_values(
            ["recording", "onset"], kind="stable", ignore_index=True
        )
        events = events[_within_reach(events, overlap)]
        n_constants = events["kind"].nunique()
        members = self.model.members
        if self.whole or self.model.components:
            everything = np.arange(self.model.n_features)
            members, kept = (
                {"": everything},
                {"": (everything, min(len(everything), self.model.components or np.inf))},
            )
        else:
            kept = allot(members, np.inf)
        others = self.nuisance.members if self.nuisance else {}
        wanted = width(kept) + width(allot(others, np.inf)) + n_constants  # type: ignore[arg-type]
        strides = range(1, overlap.coarsest + 1)
        stride = next((n for n in strides if wanted * overlap.lags(n)[0] <= MAX_UNKNOWNS), strides[-1])
        n_lags = overlap.lags(stride)[0]
        supported = overlap.layout(events, stride).track.observed.sum() / _SAMPLES_PER_UNKNOWN / n_lags
        room = max(_LEAST_COLUMNS, int(min(MAX_UNKNOWNS / n_lags, supported)) - n_constants)
        if not self.whole and width(kept) > (
            share := max(room - width(allot(others, np.inf)), (room + 1) // 2)
        ):  # type: ignore[arg-type]
            single = self.model.components or len(members) > share
            kept = {"": (np.arange(self.model.n_features), share)} if single else allot(members, share)
        # The nuisance is fitted again in each of four parts of the data.
        left = min(room - width(kept), max(_LEAST_COLUMNS, int(supported / 3) - n_constants))  # type: ignore[arg-type]
        features, *nuisance = (self._at(events, space, subject) for space in spaces)
        return Lagged(
            overlap, events, stride, features, kept, next(iter(nuisance), None), allot(others, left)
        )  # type: ignore[arg-type]

    def _at(self, events: pd.DataFrame, space: Model, subject: str) -> EventFeatures:
        """Only a word whose place is sure lends its features."""
        own = space.rows[subject]
        index = np.where(
            events["kind"] <= unlisted.PLACED, space.words.get_indexer(pd.Index(events["label"])), -1
        )
        others = index[(index >= 0) & (events["row"] < 0)]
        role = "model" if space is self.model else "nuisance"
        if len(others) and self._tables.get(role, [None])[0] is not own.table:
            self._tables[role] = own.table, own.table.load()
        content = digest(own.content, self._tables[role][1][others] if len(others) else None)
        return EventFeatures(Rows(own.table, index[index >= 0], content), np.flatnonzero(index >= 0))


def _within_reach(events: pd.DataFrame, overlap: Overlap) -> np.ndarray:
    """The events whose responses, spread by the high-pass, could reach an epoch."""
    anchors = events["onset"].where(events["row"] >= 0).groupby(events["recording"])
    distance = np.fmin(events["onset"] - anchors.ffill(), anchors.bfill() - events["onset"])
    spread = 2.0 * any(overlap.highpass)
    return np.asarray(distance <= overlap.lags()[0] / overlap.sfreq + spread)
