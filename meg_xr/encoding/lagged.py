"""What enters the lagged model of one subject and one feature space, and how much of it fits."""

from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from meg_xr.encoding import unlisted
from meg_xr.encoding.costs import Shape
from meg_xr.encoding.models import Model, Rows, shared
from meg_xr.encoding.overlap import Layout, Overlap
from meg_xr.kernels.decompose import RANK_TOLERANCE, leading_eigen, standardise
from meg_xr.store import digest

MAX_UNKNOWNS = 12_000  # columns x lags, whose matrix takes 0.6 GB
_NARROW = 3000  # unknowns
_WHOLE, _COMPONENTS = 64, 32  # a space of more columns than the first is reduced to the second
_ROOM_FOR_GAPS = 10  # columns
_LEAST_COLUMNS = 2
# The most that words without an epoch may weigh against the others, and still share their response.
_SHARED = 0.1

Allotment = dict[str, tuple[np.ndarray, int]]  # each member's columns, and the components kept of them


def _usual_width(columns: int) -> int:
    """How many columns a space brings to a lagged model that has room."""
    return columns if columns <= _WHOLE else _COMPONENTS


def allot(members: dict[str, np.ndarray], room: float) -> Allotment:
    """Keep narrow members whole, and reduce the widest first until all fit. The last may get nothing."""
    wanted = np.array([_usual_width(len(own)) for own in members.values()], int)
    most = max((cap for cap in range(_WHOLE + 1) if np.minimum(wanted, cap).sum() <= room), default=0)
    kept = np.minimum(wanted, most)
    spare = np.flatnonzero(wanted > most)[: max(0, int(min(room, wanted.sum()) - kept.sum()))]
    kept[spare] += 1
    return {name: (own, int(count)) for (name, own), count in zip(members.items(), kept, strict=True)}


def width(allotment: Allotment) -> int:
    return sum(count for _, count in allotment.values())


def leading_axes(columns: np.ndarray, allotment: Allotment) -> np.ndarray:
    """(column, component): each member's leading principal axes, side by side.

    A member that is reduced is scaled so that its components, like whole columns, have a mean variance of 1.
    """
    parts = [np.zeros((columns.shape[1], 0))]
    for own, count in (member for member in allotment.values() if member[1]):
        part = columns if len(own) == columns.shape[1] else columns[:, own]
        if len(own) <= len(part):
            values, vectors = leading_eigen(part.T @ part, count)
        else:
            values, vectors = leading_eigen(part @ part.T, count)
            vectors = part.T @ vectors / np.sqrt(values)
        parts.append(np.zeros((columns.shape[1], vectors.shape[1])))
        parts[-1][own] = vectors * np.sqrt(
            len(part) / values.mean() if 0 < len(values) == count < len(own) else 1
        )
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


class Columns(NamedTuple):
    """(event, column): the model's; then the common response, the nuisance's components, and all others."""

    regressors: np.ndarray
    instruments: np.ndarray
    n_nuisance: int
    blocks: np.ndarray  # (event,)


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
    spare: int  # columns that the features of words without an epoch may have to themselves
    content: str

    def layout(self, blocks: np.ndarray | None = None) -> Layout:
        return self.overlap.layout(self.events, self.stride, blocks)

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

    @property
    def is_narrow(self) -> bool:
        """Whether its products are too small to gain from threads."""
        return (width(self.kept) + width(self.nuisance_kept)) * self.overlap.lags(self.stride)[0] <= _NARROW

    def memory(self, shape: Shape, itemsize: int) -> tuple[float, float]:
        others = width(self.nuisance_kept) + self.events["kind"].nunique() + self.spare
        return shape.lagged(width(self.kept), others, self.overlap.lags(self.stride)[0], itemsize)

    def columns(
        self,
        scores: np.ndarray,
        mean: np.ndarray,
        loadings: np.ndarray,
        nuisance: Rows | None,
        blocks: np.ndarray,
    ) -> Columns:
        """``scores`` is what the nuisance and each block's mean leave of ``(features - mean) @ loadings``, by row.

        Words with an epoch enter as their scores, so that the regression is least squares: other regressors
        would make it unstable at lags that few epochs show. The other words are adjusted as nearly alike as can be.
        """
        with_epochs, unwanted = self.with_epochs, self._nuisance_columns(nuisance)
        regressors, known = self.features.projected(mean, loadings, len(self.events))
        regressors -= unwanted @ (unwanted[with_epochs].T @ regressors[with_epochs] / len(with_epochs))
        of_event = blocks[self.events["row"].where(self.events["row"] >= 0).ffill().bfill().to_numpy(int)]
        levels = pd.DataFrame(regressors[with_epochs] - scores).groupby(blocks).mean()
        regressors -= levels.loc[of_event].to_numpy()
        regressors[~known] = regressors[with_epochs] = 0
        regressors, own = self._set_apart(regressors)
        instruments = np.zeros_like(regressors)
        regressors[with_epochs] = instruments[with_epochs] = scores
        constants = self._constants(known)
        others = np.hstack([constants[:, :1], unwanted[:, ::-1], constants[:, 1:], own])
        return Columns(
            np.hstack([regressors, others]), np.hstack([instruments, others]), unwanted.shape[1], of_event
        )

    def _set_apart(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Split the values of the words without an epoch into what shares the model's response, and further columns.

        Where these words weigh much, a shared response would be wrong if theirs differs, and would magnify its noise.
        """
        weights, axes = np.linalg.eigh(values.T @ values / len(self.with_epochs))
        heavy = np.flatnonzero(weights > _SHARED)[::-1][: self.spare]
        own = values @ axes[:, heavy]
        return values - own @ axes[:, heavy].T, own / np.sqrt(np.mean(own**2, axis=0))

    def _nuisance_columns(self, rows: Rows | None) -> np.ndarray:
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

    def _constants(self, known: np.ndarray) -> np.ndarray:
        """(event, kind): a column for every word's common response, and then one for each other kind."""
        kinds = self.events["kind"].to_numpy()
        kinds = np.where((kinds == unlisted.WORD) & ~known, unlisted.UNSELECTED, kinds)
        columns = (kinds[:, None] == np.unique(kinds)).astype(float)
        return columns / np.sqrt(columns.mean(axis=0))


class LaggedPlanner:
    """Plans the lagged models of one call. With ``whole``, as for slopes, a model's columns are never reduced."""

    def __init__(self, overlaps: dict[str, Overlap], *, whole: bool = False) -> None:
        self.overlaps, self.whole = overlaps, whole
        # Models share these, and a large study has hundreds of models and subjects.
        self._events, self._timing = cache(self._list_events), cache(self._place_events)
        self._allot = cache(self._share_out)

    def plans(self, model: Model, nuisance: Model | None) -> dict[str, Lagged]:
        """By subject."""
        spaces = [space for space in (model, nuisance) if space]
        untimed = (
            max((unlisted.untimed_labels(space.words) for space in spaces), key=len) if self.overlaps else ()
        )
        plans = {}
        for subject, overlap in self.overlaps.items():
            events = self._events(subject, untimed)
            n_constants = events["kind"].nunique()
            wanted = sum(map(width, self._allot(model, nuisance, np.inf))) + n_constants
            strides = range(1, overlap.coarsest + 1)
            stride = next((n for n in strides if wanted * overlap.lags(n)[0] <= MAX_UNKNOWNS), strides[-1])
            timing = self._timing(subject, untimed, stride)
            room = int(min(MAX_UNKNOWNS / overlap.lags(stride)[0], overlap.supported)) - n_constants
            kept = self._allot(model, nuisance, room)
            own, *other = (_event_features(space, events, subject) for space in spaces)
            values = [(one.rows.content, one.events) for one in (own, *other)]
            unscored = len(own.events) - int((events["row"] >= 0).sum())
            spare = max(0, min(room - sum(map(width, kept)), width(kept[0]), unscored))
            content = digest(timing, values, [list(allotment.values()) for allotment in kept], spare)
            plans[subject] = Lagged(
                overlap, events, stride, own, kept[0], next(iter(other), None), kept[1], spare, content
            )
        return plans

    def _share_out(self, model: Model, nuisance: Model | None, room: float) -> tuple[Allotment, Allotment]:
        """Share ``room`` columns out. Where they are short, the model has at least half."""
        room, others = max(room, _LEAST_COLUMNS), nuisance.members if nuisance else {}
        share = max(room - width(allot(others, np.inf)), np.ceil(room / 2))
        if self.whole or model.components or len(model.members) > share:
            count = (
                model.n_features if self.whole else min(model.n_features, model.components or np.inf, share)
            )
            kept = {"": (np.arange(model.n_features), int(count))}
        else:
            kept = allot(model.members, share)
        return kept, allot(others, room - width(kept))

    def _list_events(self, subject: str, untimed: tuple[str, ...]) -> pd.DataFrame:
        overlap = self.overlaps[subject]
        events = overlap.events.assign(
            kind=np.where(overlap.events["selected"], unlisted.WORD, unlisted.UNSELECTED)
        )
        if untimed:
            events = pd.concat([events, unlisted.from_transcript(events, untimed)])
        # Slopes of an unfiltered signal are the plain regression on the listed events, as in MNE.
        elif overlap.supported >= _ROOM_FOR_GAPS and (any(overlap.highpass) or not self.whole):
            events = pd.concat([events, unlisted.from_gaps(events)])
        events = events.sort_values(["recording", "onset"], kind="stable", ignore_index=True)
        return events[_within_reach(events, overlap)]

    def _place_events(self, subject: str, untimed: tuple[str, ...], stride: int) -> str:
        """A digest of the events' samples, which subjects may share whatever their clocks say."""
        overlap, events = self.overlaps[subject], self._events(subject, untimed)
        layout = overlap.layout(events, stride)
        filters = [(samples.start, taps) for samples, taps in layout.track.filters]
        kinds = [events[name].to_numpy() for name in ("row", "kind", "recording")]
        return digest(
            layout.starts,
            filters,
            kinds,
            overlap.times,
            overlap.baseline,
            overlap.terms,
            overlap.is_array,
            stride,
        )


def _event_features(space: Model, events: pd.DataFrame, subject: str) -> EventFeatures:
    """A space's features for a subject's events, with or without an epoch. Only one whose place is sure has any."""
    found = space.words.get_indexer(pd.Index(events["label"]))
    known = shared(np.flatnonzero((found >= 0) & (events["kind"] <= unlisted.PLACED)))
    index = shared(found[known])
    return EventFeatures(Rows(space.rows[subject].table, index, digest(space.digests[subject][index])), known)


def _within_reach(events: pd.DataFrame, overlap: Overlap) -> np.ndarray:
    """The events whose responses, spread by the high-pass, could reach an epoch."""
    anchors = events["onset"].where(events["row"] >= 0).groupby(events["recording"])
    distance = np.fmin(events["onset"] - anchors.ffill(), anchors.bfill() - events["onset"])
    spread = 2.0 * any(overlap.highpass)
    return np.asarray(distance <= overlap.lags()[0] / overlap.sfreq + spread)
