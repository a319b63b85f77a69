"""Each block's scores with overlapping responses separated, for the sign-flip null."""

import sys
import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
from array_api_compat import array_namespace

from meg_xr.encoding.lagged import Lagged, leading_axes
from meg_xr.encoding.models import Rows
from meg_xr.encoding.overlap import Layout, read_epochs
from meg_xr.encoding.responses import Responses
from meg_xr.errors import AnalysisWarning
from meg_xr.kernels import deconvolution, signflip
from meg_xr.kernels.arrays import Array, column_dots, to_device, to_numpy
from meg_xr.kernels.decompose import RANK_TOLERANCE, leading_eigen
from meg_xr.kernels.deconvolution import Events, Remover
from meg_xr.kernels.stitching import Stitcher, Terms

_PARTS = 4
_SEEN = 0.1  # the share of words at which a lag must have been observed to count as the model's edge
_AT_EDGE = 12.0  # a statistic that noise reaches about once in a million


@dataclass
class Separation:
    """One subject's side of the deconvolved test that does not depend on the responses."""

    layout: Layout
    terms: Terms
    events: Events
    blocks: np.ndarray  # (event,)
    n_blocks: int
    remover: Remover  # of the common response and the nuisance
    own: Remover | None  # of the model, where ranks need it
    rows: np.ndarray  # (step and perhaps the edge, component, unknown): from C to weighted scores
    baseline: np.ndarray | None
    pairs: np.ndarray
    credit: np.ndarray  # (pair,); zero for blocks that share a fit of the nuisance
    about: dict[str, Any]

    def __sizeof__(self) -> int:
        return self.rows.nbytes + sum(map(sys.getsizeof, self.remover.solvers))


def _components(columns: np.ndarray, lagged: Lagged) -> tuple[np.ndarray, np.ndarray]:
    """Loadings that give uncorrelated scores of variance 1, and the weight that ``signflip.whiten`` would give each."""
    axes = leading_axes(columns, lagged.kept)
    scores = columns @ axes
    values, turn = leading_eigen(scores.T @ scores)
    if not len(values):  # nothing is left of the features, and one column of zeros gives p = 1
        return np.zeros((columns.shape[1], 1)), np.zeros(1)
    penalty = signflip.penalty(values.sum(), len(values))
    return axes @ turn * np.sqrt(len(columns) / values), np.sqrt(values / (values + penalty))


def separate(
    cleaned: signflip.Whitened,
    spread: np.ndarray,
    lagged: Lagged,
    rows: Rows,
    nuisance: Rows | None,
    blocks: np.ndarray,
    block_folds: np.ndarray,
) -> Separation:
    """``cleaned`` and ``spread`` come from ``signflip.clean``; ``blocks`` has each row's."""
    loadings, weights = _components(cleaned.features, lagged)
    scores, rank, overlap = cleaned.features @ loadings, len(weights), lagged.overlap
    columns = lagged.columns(
        scores, rows.load().mean(axis=0, dtype=float), loadings / spread[:, None], nuisance, blocks
    )
    layout = lagged.layout(columns.blocks)
    events = Events(layout.starts, *(side.astype(np.float32) for side in columns[:2]))

    present = np.unique(block_folds[blocks])
    parts = (
        np.searchsorted(present, block_folds).clip(max=len(present) - 1)
        * min(_PARTS, len(present))
        // len(present)
    )
    # Taking the common response and the nuisance out first only adds power, so it stops at what a part supports.
    n_removed = int(np.clip(overlap.supported / 6, 1, 1 + columns.n_nuisance))
    remover = Remover(layout.track, events.part(slice(rank, rank + n_removed)), parts[columns.blocks])
    ranked = signflip.is_rare(scores * weights)
    own = (
        Remover(layout.track, events.part(slice(rank)), 0 * layout.starts)
        if ranked and layout.track.filters
        else None
    )
    kept = 1 - min(columns.n_nuisance, n_removed - 1) / np.bincount(parts[blocks], minlength=_PARTS).clip(1)
    kept = kept.clip(0) * (np.bincount(parts, cleaned.kept[block_folds], _PARTS) > 0)
    first, second = parts[cleaned.pairs]
    credit = (np.sqrt(kept[first] * kept[second]) * (first != second)).astype(np.float32)

    lags = np.r_[layout.track.window, _edge(layout)].astype(int)
    inverse, determined = deconvolution.Solver(layout.track, events).rows(lags, rank)
    inverse *= (determined * weights * len(scores)).astype(np.float32)[..., None]
    about = {
        "ranked": ranked,
        "kept": float(cleaned.credit[cleaned.credit > 0].mean()),
        "undetermined": (determined[: len(layout.track.window)].sum(axis=1) == 0).tolist()
        * bool(weights.any()),
    }
    return Separation(
        layout,
        overlap.terms,
        events,
        columns.blocks,
        len(block_folds),
        remover,
        own,
        inverse,
        overlap.baseline,
        cleaned.pairs,
        credit,
        about,
    )


def _edge(layout: Layout) -> list[int]:
    """The last lag that the data show, if a response that went on past it would leak into the others."""
    track, starts = layout.track, layout.epochs - layout.track.window[0]
    last = layout.track.window[-1]
    while last + 1 < track.n_lags and track.observed[starts + last + 1].mean() >= _SEEN:
        last += 1
    return [last] if track.filters or last + 1 == track.n_lags else []


def _scores(separation: Separation, rows: Array, signal: np.ndarray, device: str) -> Array:
    """``u`` as (block, sensor, time and then the edge, component)."""
    layout, n_blocks = separation.layout, separation.n_blocks
    sums = deconvolution.block_sums(
        signal, separation.events, separation.blocks, n_blocks, layout.track.n_lags
    )
    xp, (n_phases, n_steps) = array_namespace(rows), layout.phases.shape
    scores = to_device(sums, device) @ xp.reshape(rows, (-1, rows.shape[2])).T
    scores = xp.reshape(
        scores, (n_blocks, signal.shape[1] // n_phases, n_phases * rows.shape[0], rows.shape[1])
    )
    if n_phases > 1:
        places = np.arange(n_phases * rows.shape[0]).reshape(n_phases, -1)
        first = np.unique(layout.phases, return_index=True)[1]
        scores = scores[:, :, np.r_[places[:, :n_steps].ravel()[first], places[0, n_steps:]]]
    if separation.baseline is not None:
        scores -= xp.mean(scores[:, :, np.flatnonzero(separation.baseline)], axis=2, keepdims=True)
    return scores


def _statistics(separation: Separation, scores: Array) -> tuple[np.ndarray, np.ndarray]:
    """Studentised Q as (sensor, time, pair), and the statistic as (sensor, time)."""
    n_blocks, n_sensors, n_times, rank = scores.shape
    flat = array_namespace(scores).reshape(scores, (n_blocks, n_sensors * n_times, rank))
    products = to_numpy(signflip.between_blocks(flat, separation.pairs))
    if not separation.credit.all():
        products *= separation.credit > 0
    products, observed = signflip.studentise(products, products @ separation.credit)
    return products.reshape(n_sensors, n_times, -1), observed.reshape(n_sensors, n_times)


def _ranked(separation: Separation, signal: np.ndarray) -> np.ndarray:
    """Ranks would flatten a peak and leave its high-pass lobes, so these are taken out first and put back after."""
    track = separation.layout.track
    if separation.own:
        response = separation.own.response(signal)
        signal += response
        signal -= track.filtered(response)
    signal[track.observed] = signflip.mid_ranks(signal[track.observed])
    return separation.remover(track.centred(track.filtered(track.centred(signal))))


def pair_products(
    separation: Separation, responses: Responses, device: str
) -> tuple[np.ndarray, np.ndarray, int]:
    """As ``signflip.pair_products``. Also counts the sensors whose times are withheld."""
    layout, track, rows = separation.layout, separation.layout.track, to_device(separation.rows, device)
    n_sensors, n_times = responses.n_sensors, responses.n_times
    stitcher = Stitcher(layout.epochs, len(layout.track.window), len(track.observed), separation.terms)
    products = np.empty((n_sensors, n_times, separation.pairs.shape[1]), np.float32)
    observed, start, withheld = np.empty((n_sensors, n_times)), 0, 0
    for epochs, scale in read_epochs(responses, layout.phases):
        signal = track.centred(stitcher(epochs)[0])
        del epochs
        before = column_dots(signal, signal)
        signal = separation.remover(signal)
        live = (column_dots(signal, signal) > RANK_TOLERANCE * before).reshape(len(scale), -1).all(axis=1)
        values, statistic = _statistics(separation, _scores(separation, rows, signal, device))
        if separation.about["ranked"]:
            # Ranks make skewed noise harmless, but they are not linear, so overlap is not quite undone in them.
            # An effect must therefore show both with them and without.
            signal = _ranked(separation, signal)
            values, ranked = _statistics(separation, _scores(separation, rows, signal, device))
            statistic = np.minimum(statistic, ranked)
        unfinished = live & (statistic[:, n_times:] > _AT_EDGE).any(axis=1)
        own = slice(start, start := start + len(scale))
        products[own], observed[own] = values[:, :n_times], statistic[:, :n_times]
        observed[own][~live | unfinished] = np.nan
        withheld += int(unfinished.sum())
    if any(separation.about["undetermined"]):
        observed[:, layout.phases[:, separation.about["undetermined"]].ravel()] = np.nan
    products[np.isnan(observed)] = 0
    return products.reshape(n_sensors * n_times, -1), observed.ravel(), withheld


def warn_of_withheld_times(model: str, about: list[dict[str, Any]]) -> None:
    """``about`` is what each subject's test recorded."""
    if count := sum(one.get("withheld", 0) for one in about):
        message = (
            f"The response to {model!r} is still strong at the last time that the epochs show, so its times cannot "
            f"be told from later ones. {count} of the subjects' sensors have no result. Use longer epochs."
        )
        warnings.warn(message, AnalysisWarning, stacklevel=4)
    if any(any(one.get("undetermined", [])) for one in about):
        warn_of_undetermined_times(model)


def warn_of_undetermined_times(model: str) -> None:
    message = (
        f"The words are too few, or {model!r} repeats too regularly, to tell some of its times from those of its "
        "neighbours. These times have no result."
    )
    warnings.warn(message, AnalysisWarning, stacklevel=3)
