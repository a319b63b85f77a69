"""``slopes``: signed, unshrunk regression effects of a few features."""

import warnings
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xarray as xr

from meg_xr.encoding.lagged import MAX_UNKNOWNS, Lagged, LaggedPlanner
from meg_xr.encoding.models import Model, Rows
from meg_xr.encoding.overlap import Deconvolve, Layout, check_deconvolve, find_overlaps, read_epochs
from meg_xr.encoding.problem import NO_FOLDS, Problem, make_problem
from meg_xr.encoding.responses import Responses
from meg_xr.errors import AnalysisWarning, InputError
from meg_xr.inference.deconvolved import warn_of_undetermined_times
from meg_xr.kernels import deconvolution
from meg_xr.kernels.arrays import normalise
from meg_xr.kernels.regression import Collinear, Regression, regression
from meg_xr.kernels.stitching import Stitcher, Terms
from meg_xr.scheduling import Table, Task, Unit, Work, in_memory
from meg_xr.schema import SENSOR_CHUNK, check_dims, labelled
from meg_xr.store import Location, Output, Result, digest

MAX_COLUMNS = 1000
_OFFSET_ERRORS = 4


class NoSlopes(InputError):
    """The features' columns are too many, or follow from one another. A study goes on without their slopes."""


@dataclass
class _Lagged:
    """A regression over all lags, as far as it does not depend on the responses."""

    layout: Layout
    stitching: Terms
    events: deconvolution.Events
    rows: np.ndarray  # (step, feature, unknown): from C to slopes
    baseline: np.ndarray | None
    levels: np.ndarray  # the features that absorb the common response
    used: np.ndarray  # those that are not all zero
    offset: "_Offset | None"


@dataclass
class _Offset:
    """A constant in the signal as one more unknown. The regression would otherwise take it for a response."""

    row: np.ndarray  # (unknown,): from C to the sum of the fitted signal
    freedom: float  # the samples' worth of a constant that the responses cannot imitate
    is_removed: bool

    def of(self, signal: np.ndarray, sums: np.ndarray, observed: np.ndarray) -> np.ndarray:
        """Each channel's offset, or 0 where noise could explain it."""
        offset = (signal.sum(axis=0) - sums @ self.row) / self.freedom
        return offset * (
            np.abs(offset) > _OFFSET_ERRORS * signal[observed].std(axis=0) / np.sqrt(self.freedom)
        )


def _sums(signal: np.ndarray, events: deconvolution.Events, track: deconvolution.Track) -> np.ndarray:
    return deconvolution.block_sums(signal, events, 0 * events.starts, 1, track.n_lags)


def _regression(rows: Rows, nuisance: Rows | None) -> Regression | Collinear:
    return regression(rows.load(), None if nuisance is None else nuisance.load())


def _over_lags(fit: Regression | Collinear, lagged: Lagged, nuisance: Rows | None) -> _Lagged | Collinear:
    if isinstance(fit, Collinear):
        return fit
    n_rows, rank = fit.scores.shape
    columns = lagged.columns(fit.scores, fit.mean, fit.loadings, nuisance, np.zeros(n_rows, int))
    layout = lagged.layout()
    events = deconvolution.Events(layout.starts, columns.regressors, columns.instruments)
    track, solver, offset = layout.track, deconvolution.Solver(layout.track, events), None
    inverse, determined = solver.rows(track.window, rank + 1)
    if not track.filters and not len(track.levels):
        ones = track.observed[:, None].astype(float)
        row = solver.combined(_sums(ones, replace(events, instruments=events.regressors), track))[0]
        freedom = ones.sum() - _sums(ones, events, track)[0] @ row
        # Stitching cannot tell a constant in the signal from one in a term that all the epochs have.
        is_removed = lagged.overlap.is_array or lagged.overlap.terms.common
        offset = _Offset(row, freedom, is_removed) if freedom > 1 else None
    mapping = fit.mapping * np.r_[np.ones(rank), columns.regressors[:, rank].max()]
    rows = mapping @ inverse
    shares = np.abs(mapping) / np.abs(mapping).max(axis=1, keepdims=True)
    rows[(~determined @ (shares > 1e-6).T)] = np.nan
    return _Lagged(
        layout,
        lagged.overlap.terms,
        events,
        rows,
        lagged.overlap.baseline,
        fit.levels,
        np.isfinite(mapping[:, -1]),
        offset,
    )


def _slopes(fit: Regression | _Lagged | Collinear, responses: Responses) -> Output:
    """(feature, sensor, time)"""
    if isinstance(fit, Collinear):
        return Output({}, {"collinear": fit.columns})
    n_times, parts = responses.n_times, []
    if isinstance(fit, Regression):
        for values in responses.batches(SENSOR_CHUNK * n_times):
            scaled, shift, scale = normalise(values, np.float64)
            coefficients = np.vstack([scale * (fit.scores.T @ scaled) / len(scaled), shift + 0 * scale])
            parts.append(fit.mapping @ coefficients)
        return Output({"slopes": np.hstack(parts).reshape(len(fit.mapping), -1, n_times)})
    layout, track, events = fit.layout, fit.layout.track, fit.events
    has_offset = False
    stitcher = Stitcher(layout.epochs, len(layout.track.window), len(track.observed), fit.stitching)
    for epochs, scale in read_epochs(responses, layout.phases):
        signal, terms = stitcher(epochs)
        signal = track.centred(signal.astype(float))
        sums = _sums(signal, events, track)
        if fit.offset and (offsets := fit.offset.of(signal, sums, track.observed)).any():
            if fit.offset.is_removed:
                sums, terms = _sums(track.centred(signal - offsets), events, track), terms + offsets
            has_offset = not fit.offset.is_removed
        found = fit.rows @ sums.T
        if fit.stitching.common:
            found[:, fit.levels] += terms[-len(found) :, None]
        values = np.empty((found.shape[1], len(scale), n_times))
        values[:, :, layout.phases] = found.reshape(*found.shape[:2], len(scale), -1).transpose(1, 2, 3, 0)
        if fit.baseline is not None:
            values -= values[:, :, fit.baseline].mean(axis=2, keepdims=True)
        parts.append(values * scale[:, None])
    has_slopes = np.isfinite(fit.rows[..., 0])
    return Output(
        {"slopes": np.concatenate(parts, axis=1)},
        {"undetermined": bool((~has_slopes & fit.used).any()), "offset": has_offset},
    )


def slopes(
    epochs: xr.DataArray,
    features: xr.DataArray,
    *,
    nuisance: xr.DataArray | None = None,
    deconvolve: Deconvolve = "auto",
    out: Location | None = None,
) -> xr.Dataset:
    """Regress each sensor and time on all the features' columns at once, without a penalty.

    Parameters
    ----------
    epochs, out
        As for ``encode``.
    features
        A (``word``, ``feature``) array of a few columns; ``features.stack`` joins several. A full set of
        one-hot columns takes the place of the intercept, so that each level gets its own waveform.
    nuisance
        Further features to adjust for, whose slopes are not returned.
    deconvolve
        As for ``permutation_test``. Without it, this is ordinary least squares on each epoch's own word.

    Returns
    -------
    ``slope`` over subject, feature, sensor and time, in the signal's units per unit of the feature. It is NaN
    for a column that is zero in all of a subject's words. ``population_test`` tests it across subjects.
    """
    check_deconvolve(deconvolve)
    check_dims(features, "The features of a regression", ("word", "feature"), ("subject",))
    problem = make_problem(epochs, features, NO_FOLDS, None, "cpu", out)
    planner = LaggedPlanner(find_overlaps(epochs, problem, deconvolve), whole=True)
    unwanted = None if nuisance is None else problem.join(nuisance)
    return in_memory(plan_slopes(problem, planner, problem.models[0], unwanted).result(out))


def _joined(results: list[Result], shape: tuple[int, ...]) -> dict[str, np.ndarray]:
    if results[0].attrs.get("collinear"):
        return {"slope": np.full(shape, np.nan, np.float32)}
    return {"slope": np.concatenate([one.read("slopes") for one in results], axis=1, dtype=np.float32)}


def plan_slopes(
    problem: Problem, planner: LaggedPlanner, model: Model, nuisance: Model | None
) -> Work[xr.Dataset]:
    most = min(
        [MAX_COLUMNS, *(MAX_UNKNOWNS // one.lags(one.coarsest)[0] - 5 for one in planner.overlaps.values())]
    )
    if model.n_features > most:
        raise NoSlopes(
            f"Features {model.name!r} have {model.n_features} columns, and slopes of these epochs take at most "
            f"{most}. Test a wide space with permutation_test."
        )
    plans, shared, cells, described = planner.plans(model, nuisance), dict[str, Task](), [], None
    for subject in problem.subjects:
        rows, other = model.rows[subject.label], nuisance.rows[subject.label] if nuisance else None
        inputs: dict[str, Any] = {"features": rows.content, "nuisance": other and other.content}
        shape = replace(subject.shape, features=model.n_features + (nuisance.n_features if nuisance else 0))
        memory, holds = max(shape.design, 2 * shape.reading), shape.plan
        fit = Task(_regression, rows, other)
        if lagged := plans.get(subject.label):
            inputs["deconvolution"], described = lagged.content, lagged.describe(described)
            solving, holds = lagged.memory(shape, 8)
            fit = Task(_over_lags, fit, lagged, other, memory=(memory := max(memory, solving)))
        fit = shared.setdefault(digest(inputs), fit)
        units = [
            Unit(
                *(_slopes, fit, block.read),
                kind="slopes",
                label=f"{model.name}, subject {subject.label}, {block.name}",
                inputs=inputs | {"epochs": block.content},
                size=8 * model.n_features * block.n_targets,
                memory=memory,
                model=model.name,
                holds=holds,
            )
            for block in subject.blocks
        ]
        cells.append((units, (model.n_features, *problem.shape[2:])))
    table = Table(_joined, [cells])

    def collect(results: dict[Any, Any]) -> xr.Dataset:
        for subject, (units, _) in zip(problem.subjects, cells, strict=True):
            if columns := results[units[0]].attrs.get("collinear"):
                others = "each other, a constant or the nuisance" if nuisance else "each other or a constant"
                raise NoSlopes(
                    f"The columns {', '.join(map(repr, model.columns[columns][:20]))} follow from {others} in the "
                    f"words of subject {subject.label}, so they have no slopes of their own. Leave one out; only one "
                    "set of one-hot columns may be complete."
                )
        if any(results[unit].attrs.get("undetermined") for unit in table.units):
            warn_of_undetermined_times(model.name)
        if any(results[unit].attrs.get("offset") for unit in table.units):
            message = (
                "The signal has an offset or drift and no high-pass. As in MNE's linear_regression_raw, the slopes "
                "take that for a response. Give the epochs an l_freq or a baseline."
            )
            warnings.warn(message, AnalysisWarning, stacklevel=4)
        coords = problem.coords(models=False)
        coords |= {
            "feature": model.columns,
            "deconvolved": ("feature", np.full(model.n_features, bool(plans))),
        }
        about = {model.name: {"deconvolution": described, "nuisance": nuisance and nuisance.contents}}
        attrs = {name: value for name, value in problem.attrs(slopes=about).items() if name != "features"}
        return labelled({"slope": table.arrays(results)["slope"][0]}, coords).assign_attrs(attrs)

    return Work(table.units, collect, table)
