"""Held-out predictions and weights. They are large, so they are separate calls that reuse the stored fit."""

from collections.abc import Callable
from typing import Any

import dask.array as da
import numpy as np
import xarray as xr

from meg_xr.encoding.fit import fit_units, unpack
from meg_xr.encoding.plans import Fitting, Planner, batches
from meg_xr.encoding.problem import make_problem
from meg_xr.encoding.responses import Block
from meg_xr.errors import InputError
from meg_xr.kernels import ridge
from meg_xr.kernels.decompose import Plan, Purpose
from meg_xr.scheduling import Unit, run, task_memory
from meg_xr.schema import check_dims, coords_on
from meg_xr.store import Location, Output, Result


def stored_choice(fit: Result) -> np.ndarray:
    """The penalties that a fit chose, (fold, target). A flat target takes the first."""
    return np.nan_to_num(unpack(fit.read("scores"))["choice"]).astype(int)


def _predict(
    plan: Plan, fit: Result, block: Block, batch: int, device: str, size: int, rows: np.ndarray
) -> Output:
    choice, values = stored_choice(fit), np.full((size, block.n_targets), np.nan, np.float32)
    for on_device, targets, cross, shift, scale in batches(plan, block, batch, device):
        for words, centred, mean in ridge.predict(on_device, cross, choice[:, targets]):
            values[rows[words], targets] = shift + scale * (centred.T + mean)
    return Output({"values": values.reshape(size, -1, block.data.array.shape[3])})


def _weigh(
    plan: Plan, fit: Result, block: Block, batch: int, device: str, size: int, folds: np.ndarray
) -> Output:
    choice, parts = stored_choice(fit), []
    for on_device, targets, cross, _, scale in batches(plan, block, batch, device):
        parts.append((scale * ridge.feature_weights(on_device, cross, choice[:, targets])).astype(np.float32))
    values = np.full((size, parts[0].shape[1], block.n_targets), np.nan, np.float32)
    values[folds] = np.concatenate(parts, axis=2)
    return Output({"values": values.reshape(*values.shape[:2], -1, block.data.array.shape[3])})


def _gather(
    planner: Planner,
    kind: Purpose,
    function: Callable[..., Output],
    layout: Callable[[Fitting], tuple[int, np.ndarray]],
    out: Location | None,
) -> Any:
    """Run ``function`` on every block, and join the blocks' sensors and the subjects."""
    memory, device = task_memory(), planner.problem.device
    units: dict[str, list[Unit]] = {}
    for fitting, block, fit in fit_units(planner):
        size, positions = layout(fitting)
        per_target = size * (fitting.model.n_features if kind == "weights" else 1)
        unit = Unit(
            function,
            *(planner.plan(fitting, kind), fit, block),
            *(fitting.shape.batch(memory, device), device, size, positions),
            kind=kind,
            label=fitting.label(block),
            inputs={"fit": fit.key, "layout": (size, positions)},
            memory=fitting.shape.least + 2 * 4 * per_target * block.n_targets,
        )
        units.setdefault(fitting.subject.label, []).append(unit)
    results = run([unit for own in units.values() for unit in own], out)
    xp = np if out is None else da
    return xp.stack(
        [xp.concatenate([results[unit].lazy("values") for unit in own], axis=-2) for own in units.values()]
    )


def _planner(
    epochs: xr.DataArray, features: xr.DataArray, settings: dict[str, Any], out: Location | None
) -> Planner:
    check_dims(features, "The features of one model", ("word", "feature"), ("subject",))
    if unknown := settings.keys() - {"folds", "alphas", "components", "band_weights", "device"}:
        raise InputError(f"{min(unknown)!r} is not a keyword of encode.")
    folds, device = settings.get("folds", "story"), settings.get("device", "cpu")
    problem = make_problem(epochs, features, folds, settings.get("components"), device, out)
    return Planner(problem, settings.get("alphas"), settings.get("band_weights"))


def predictions(
    epochs: xr.DataArray, features: xr.DataArray, *, out: Location | None = None, **settings: Any
) -> xr.DataArray:
    """One model's held-out prediction of every epoch, labelled like ``epochs``; lazy with ``out``.

    ``settings`` are the keywords of ``encode``.
    """
    planner = _planner(epochs, features, settings, out)
    full = planner.problem.epochs
    size = full.sizes["word"] * full.sizes["session"]
    values = _gather(
        planner, "predictions", _predict, lambda fitting: (size, fitting.subject.blocks[0].rows), out
    )
    predicted = full.copy(deep=False, data=values.reshape(full.shape)).rename("predictions")
    return predicted.squeeze([dim for dim in full.dims if dim not in epochs.dims]).transpose(*epochs.dims)


def weights(
    epochs: xr.DataArray, features: xr.DataArray, *, out: Location | None = None, **settings: Any
) -> xr.DataArray:
    """One model's weights over (subject, fold, feature, sensor, time), in response units per feature unit.

    Lazy with ``out``. ``settings`` are the keywords of ``encode``.
    """
    planner = _planner(epochs, features, settings, out)
    problem = planner.problem
    labels = problem.folds.labels
    values = _gather(planner, "weights", _weigh, lambda fitting: (len(labels), fitting.splits.folds), out)
    coords = coords_on(problem.epochs, "subject", "sensor", "time") | coords_on(features, "feature")
    dims = ("subject", "fold", "feature", "sensor", "time")
    return xr.DataArray(values, dims=dims, coords=coords | {"fold": labels}, name="weights")
