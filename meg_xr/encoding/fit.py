"""``encode``: fit every model to every subject, and label the scores."""

import warnings
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from meg_xr.encoding.models import Components, Features, Model
from meg_xr.encoding.plans import Fitting, Planner, batches
from meg_xr.encoding.problem import make_problem
from meg_xr.encoding.responses import Responses
from meg_xr.errors import AnalysisWarning
from meg_xr.kernels import ridge
from meg_xr.kernels.decompose import Plan
from meg_xr.scheduling import Table, Unit, Work, in_memory
from meg_xr.schema import labelled
from meg_xr.store import Location, Output, Result

_TOTALS = ("r2", "r", "evoked", "evoked_predicted")
_MANY_TARGETS = 0.25


def _fit(plan: Plan, responses: Responses, batch: int, device: str) -> Output:
    """One array, to keep the store's files few: a row per total, then per fold ``r2_fold``, then the choices."""
    table = np.empty((len(_TOTALS) + 2 * len(plan.outer[0]), responses.n_targets))
    for on_device, targets, cross, shift, scale in batches(plan, responses, batch, device):
        choice = ridge.choose_penalties(on_device, cross)
        sums = ridge.sum_folds(on_device, cross, choice)
        r2, r, r2_fold = ridge.scores(sums)
        means = [
            np.average(mean, axis=0, weights=sums.n_words[:, 0]) for mean in (sums.mean, sums.predicted_mean)
        ]
        table[:, targets] = np.vstack([r2, r, *(shift + scale * mean for mean in means), r2_fold, choice])
        table[:, targets][:, np.isnan(scale)] = np.nan
    places = unpack(table)["choice"] % len(plan.alphas)
    counts = {
        "fitted": int(np.isfinite(places).sum()),
        "smallest": int((places == len(plan.alphas) - 1).sum()),
    }
    return Output({"scores": table.astype(np.float32)}, counts)


def unpack(table: np.ndarray) -> dict[str, np.ndarray]:
    """The named parts of a fit unit's array."""
    r2_fold, choice = np.split(table[len(_TOTALS) :], 2)
    return dict(zip(_TOTALS, table, strict=False)) | {"r2_fold": r2_fold, "choice": choice}


def fit_units(planner: Planner, fitting: Fitting) -> list[Unit]:
    """One for each of the subject's blocks."""
    if fitting not in planner.fits:
        planner.fits[fitting] = [
            planner.unit(
                *(_fit, fitting, "scores", block),
                kind="fit",
                inputs=fitting.inputs | {"epochs": block.content},
                size=4 * block.n_targets * (len(_TOTALS) + 2 * len(fitting.folds)),
            )
            for block in fitting.subject.blocks
        ]
    return planner.fits[fitting]


def _scores(
    fits: list[Result], folds: np.ndarray, n_folds: int, grid: np.ndarray, commonest: np.ndarray
) -> dict[str, np.ndarray]:
    """One model and subject. The RMS is over the ``commonest`` type of sensor, since types differ in their units."""
    table = np.hstack([fit.read("scores") for fit in fits])
    parts = unpack(table.reshape(len(table), len(commonest), -1))
    parts["candidate"], alpha = np.divmod(parts.pop("choice"), len(grid))
    parts["alpha"] = np.append(grid, np.nan)[np.nan_to_num(alpha, nan=-1).astype(int)]
    for name in ("r2_fold", "alpha", "candidate"):
        own, parts[name] = parts[name], np.full((n_folds, *alpha.shape[1:]), np.nan, parts[name].dtype)
        parts[name][folds] = own
    for name in ("evoked", "evoked_predicted"):
        squares = np.square(parts[name][commonest], dtype=np.float64)
        with np.errstate(invalid="ignore"):
            parts[name.replace("evoked", "rms")] = np.sqrt(
                np.nansum(squares, 0) / np.isfinite(squares).sum(0)
            )
    return parts


def plan_scores(planner: Planner, models: list[Model]) -> Work[xr.Dataset]:
    problem, grid = replace(planner.problem, models=models), planner.alphas
    types = pd.Series(problem.epochs.coords.get("sensor_type", np.zeros(problem.shape[2])))
    common = len(problem.folds.labels), grid, (types == types.mode()[0]).to_numpy()
    fittings = [planner.fittings(model) for model in models]
    table = Table(
        _scores, [[(fit_units(planner, one), one.folds, *common) for one in own] for own in fittings]
    )

    def collect(results: dict[Any, Any]) -> xr.Dataset:
        for model, cells in zip(models, table.cells, strict=True):
            counts = pd.DataFrame([results[unit].attrs for units, *_ in cells for unit in units]).sum()
            if len(grid) > 1 and (share := counts["smallest"] / max(1, counts["fitted"])) > _MANY_TARGETS:
                message = f"{share:.0%} of the fits of {model.name!r} chose the smallest alpha, {grid[-1]:g}."
                warnings.warn(f"{message} Add smaller ones.", AnalysisWarning, stacklevel=4)
        values = table.arrays(results)
        banded = {
            own[0].model.name: own[0].band_weights.tolist() for own in fittings if own[0].inputs["bands"]
        }
        if not banded:
            del values["candidate"]
        values |= {name: values[name][0].copy() for name in ("evoked", "rms")}
        values["n_words"] = np.array([len(subject.words) for subject in problem.subjects], float)
        scores = labelled(values, problem.coords() | {"fold": problem.folds.labels})
        settings = {"folds": problem.folds.description, "n_folds": common[0], "alphas": grid[::-1].tolist()}
        return scores.assign_attrs(problem.attrs(encoding=settings | {"band_weights": banded}))

    return Work(table.units, collect, table)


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
    problem = make_problem(epochs, features, folds, components, device, out)
    return in_memory(plan_scores(Planner(problem, alphas, band_weights), problem.models).result(out))
