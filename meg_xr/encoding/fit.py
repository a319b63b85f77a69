"""``encode``: fit every model to every subject, and label the scores."""

import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from meg_xr.encoding.models import Components, Features
from meg_xr.encoding.plans import Fitting, Planner, batches
from meg_xr.encoding.problem import Problem, make_problem
from meg_xr.encoding.responses import Block
from meg_xr.errors import AnalysisWarning
from meg_xr.kernels import ridge
from meg_xr.kernels.decompose import Plan
from meg_xr.scheduling import Unit, run, task_memory
from meg_xr.schema import labelled
from meg_xr.store import Location, Output

_TOTALS = ("r2", "r", "evoked", "evoked_predicted")
_MANY_TARGETS = 0.25


def _fit(plan: Plan, block: Block, batch: int, device: str) -> Output:
    """One array, to keep the store's files few: a row per total, then per fold ``r2_fold``, then the choices."""
    table = np.empty((len(_TOTALS) + 2 * len(plan.outer[0]), block.n_targets))
    for on_device, targets, cross, shift, scale in batches(plan, block, batch, device):
        choice = ridge.choose_penalties(on_device, cross)
        sums = ridge.sum_folds(on_device, cross, choice)
        r2, r, r2_fold = ridge.scores(sums)
        means = [
            np.average(mean, axis=0, weights=sums.n_words[:, 0]) for mean in (sums.mean, sums.predicted_mean)
        ]
        table[:, targets] = np.vstack([r2, r, *(shift + scale * mean for mean in means), r2_fold, choice])
        table[:, targets][:, np.isnan(scale)] = np.nan
    return Output({"scores": table.astype(np.float32)})


def unpack(table: np.ndarray) -> dict[str, np.ndarray]:
    """The named parts of a fit unit's array."""
    r2_fold, choice = np.split(table[len(_TOTALS) :], 2)
    return dict(zip(_TOTALS, table, strict=False)) | {"r2_fold": r2_fold, "choice": choice}


def fit_units(planner: Planner) -> Iterator[tuple[Fitting, Block, Unit]]:
    memory, device = task_memory(), planner.problem.device
    for fitting in planner.fittings():
        plan = planner.plan(fitting, "scores")
        for block in fitting.subject.blocks:
            place = {
                "model": fitting.model.name,
                "subject": fitting.subject.label,
                "sensors": [block.sensors.start, block.sensors.stop],
            }
            unit = Unit(
                _fit,
                *(plan, block, fitting.shape.batch(memory, device), device),
                kind="fit",
                label=fitting.label(block),
                inputs=fitting.inputs | {"epochs": block.content},
                memory=fitting.shape.least,
                place=place,
            )
            yield fitting, block, unit


def encode(
    epochs: xr.DataArray,
    features: Features,
    *,
    folds: Any = "story",
    alphas: Any = None,
    components: Components = None,
    band_weights: Any = None,
    device: str = "cpu",
    out: Location | None = None,
) -> xr.Dataset:
    """Predict each sensor and time from word features by ridge, and score the held-out predictions.

    Parameters
    ----------
    epochs
        Over ``word``, ``sensor``, ``time`` and ``subject``. Repeats along ``session`` are further rows,
        held out with their word.
    features
        A (``word``, ``feature``) array, or a dict of them by model name. A ``band`` coordinate on
        ``feature`` gives each band its own penalty.
    folds
        A coordinate on ``word``, a number of contiguous folds, or a scikit-learn splitter.
        With fewer than three stories, ``"story"`` means four contiguous folds.
    alphas
        Penalties to choose from, per target, within each training set. Default: 17 from 1 to 1e8.
    components
        Keep only this many principal components of each training set; a dict sets it by model.
    band_weights
        Candidate weights, (candidate, band), for models with bands. A band's penalty is alpha / weight.
    device
        ``"cpu"`` or ``"cuda"``.
    out
        A folder or URL in which to store the work and resume it.

    Returns
    -------
    ``r2``, ``r``, ``r2_fold`` and ``alpha``, and the recorded and predicted evoked responses with their RMS.
    """
    planner = Planner(make_problem(epochs, features, folds, components, device, out), alphas, band_weights)
    problem, grid = planner.problem, planner.alphas
    work = list(fit_units(planner))
    results = run([unit for _, _, unit in work], out)
    n_models, n_subjects, n_sensors, n_times = problem.shape
    by_fold = (n_models, n_subjects, len(problem.folds.labels), n_sensors, n_times)
    values = {name: np.empty(problem.shape, np.float32) for name in _TOTALS}
    values |= {"r2_fold": np.full(by_fold, np.nan, np.float32), "alpha": np.full(by_fold, np.nan)}
    banded = {
        fitting.model.name: fitting.band_weights.tolist()
        for fitting, _, _ in work
        if fitting.model.bands is not None
    }
    if banded:
        values["candidate"] = np.full(by_fold, np.nan, np.float32)
    for fitting, block, unit in work:
        table = results[unit].read("scores")
        parts = unpack(table.reshape(len(table), -1, n_times))
        for name in _TOTALS:
            values[name][*fitting.index, block.sensors] = parts[name]
        parts["candidate"], alpha = np.divmod(parts["choice"], len(grid))
        parts["alpha"] = np.append(grid, np.nan)[np.nan_to_num(alpha, nan=-1).astype(int)]
        for name in values.keys() - _TOTALS:
            values[name][*fitting.index, fitting.splits.folds, block.sensors] = parts[name]
    values["evoked"] = values["evoked"][0].copy()
    values["n_words"] = np.array([len(subject.words) for subject in problem.subjects], float)
    values["rms"], values["rms_predicted"] = (
        _rms(problem, values[name]) for name in ("evoked", "evoked_predicted")
    )
    scores = labelled(values, problem.coords() | {"fold": problem.folds.labels})
    settings = {"folds": problem.folds.description, "n_folds": by_fold[2], "alphas": grid[::-1].tolist()}
    _warn_of_narrow_grid(scores, grid)
    return scores.assign_attrs(problem.attrs(encoding=settings | {"band_weights": banded}))


def _rms(problem: Problem, evoked: np.ndarray) -> np.ndarray:
    """Over the sensors of the commonest type, since types differ in their units."""
    if "sensor_type" in problem.epochs.coords:
        types = pd.Series(problem.epochs.sensor_type.values.tolist())
        evoked = evoked[..., (types == types.mode()[0]).to_numpy(), :]
    squares = np.square(evoked, dtype=np.float64)
    with np.errstate(invalid="ignore"):
        return np.sqrt(np.nansum(squares, axis=-2) / np.isfinite(squares).sum(axis=-2))


def _warn_of_narrow_grid(scores: xr.Dataset, grid: np.ndarray) -> None:
    if len(grid) == 1:
        return
    for name, alpha in zip(scores.model.values, scores.alpha.values, strict=True):
        if (share := (alpha == grid[-1]).sum() / max(1, np.isfinite(alpha).sum())) > _MANY_TARGETS:
            message = f"{share:.0%} of the fits of {name!r} chose the smallest alpha, {grid[-1]:g}. Add smaller ones."
            warnings.warn(message, AnalysisWarning, stacklevel=3)
