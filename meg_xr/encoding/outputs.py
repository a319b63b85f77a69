"""Held-out predictions and weights. They are large, so they are separate calls that reuse the stored fit."""

from typing import Any

import dask.array as da
import numpy as np
import xarray as xr

from meg_xr.encoding.fit import encode, fit_units, unpack
from meg_xr.encoding.models import Model
from meg_xr.encoding.plans import Planner, batches
from meg_xr.encoding.problem import make_problem
from meg_xr.encoding.responses import Responses
from meg_xr.errors import InputError
from meg_xr.kernels import ridge
from meg_xr.kernels.decompose import Plan, Purpose
from meg_xr.scheduling import Work
from meg_xr.schema import check_dims, coords_on
from meg_xr.store import Location, Output, Result


def stored_choice(fit: Result) -> np.ndarray:
    """The penalties that a fit chose, (fold, target). A flat target takes the first."""
    return np.nan_to_num(unpack(fit.read("scores"))["choice"]).astype(int)


def _predict(
    plan: Plan, responses: Responses, batch: int, device: str, fit: Result, size: int, rows: np.ndarray
) -> Output:
    choice, values = stored_choice(fit), np.full((size, responses.n_targets), np.nan, np.float32)
    for on_device, targets, cross, shift, scale in batches(plan, responses, batch, device):
        for words, centred, mean in ridge.predict(on_device, cross, choice[:, targets]):
            values[rows[words], targets] = shift + scale * (centred.T + mean)
    return Output({"values": values.reshape(size, -1, responses.n_times)})


def _weigh(
    plan: Plan, responses: Responses, batch: int, device: str, fit: Result, size: int, folds: np.ndarray
) -> Output:
    choice, parts = stored_choice(fit), []
    for on_device, targets, cross, _, scale in batches(plan, responses, batch, device):
        parts.append((scale * ridge.feature_weights(on_device, cross, choice[:, targets])).astype(np.float32))
    values = np.full((size, parts[0].shape[1], responses.n_targets), np.nan, np.float32)
    values[folds] = np.concatenate(parts, axis=2)
    return Output({"values": values.reshape(*values.shape[:2], -1, responses.n_times)})


def plan_output(
    kind: Purpose, planner: Planner, model: Model, epochs: xr.DataArray, features: xr.DataArray
) -> Work[xr.DataArray]:
    """A model's weights or predictions, labelled as the ``epochs`` and ``features`` that it was given."""
    problem, full, by_fold, by_subject = planner.problem, planner.problem.epochs, kind == "weights", []
    size = len(problem.folds.labels) if by_fold else full.sizes["word"] * full.sizes["session"]
    for fitting in planner.fittings(model):
        layout, units = (size, fitting.folds if by_fold else fitting.subject.rows), []
        for block, fit in zip(fitting.subject.blocks, fit_units(planner, fitting), strict=True):
            stored = 4 * size * (model.n_features if by_fold else 1) * block.n_targets
            about = {"inputs": {"fit": fit.key, "layout": layout}, "memory": 2 * stored, "size": stored}
            function = _weigh if by_fold else _predict
            units.append(planner.unit(function, fitting, kind, block, fit, *layout, kind=kind, **about))
        by_subject.append(units)

    def collect(results: dict[Any, Any]) -> xr.DataArray:
        xp = np if problem.out is None else da
        values = xp.stack(
            [xp.concatenate([results[unit].lazy("values") for unit in own], axis=-2) for own in by_subject]
        )
        if by_fold:
            coords = coords_on(full, "subject", "sensor", "time") | coords_on(features, "feature")
            dims = ("subject", "fold", "feature", "sensor", "time")
            return xr.DataArray(values, dims=dims, coords=coords | {"fold": problem.folds.labels}, name=kind)
        predicted = full.copy(deep=False, data=values.reshape(full.shape)).rename(kind)
        return predicted.squeeze([dim for dim in full.dims if dim not in epochs.dims]).transpose(*epochs.dims)

    return Work([unit for own in by_subject for unit in own], collect)


def _output(
    kind: Purpose,
    epochs: xr.DataArray,
    features: xr.DataArray,
    settings: dict[str, Any],
    out: Location | None,
) -> xr.DataArray:
    check_dims(features, "The features of one model", ("word", "feature"), ("subject",))
    given = dict(encode.__kwdefaults__ or {})
    if unknown := settings.keys() - given.keys():
        raise InputError(f"{min(unknown)!r} is not a keyword of encode.")
    given |= settings
    problem = make_problem(epochs, features, given["folds"], given["components"], given["device"], out)
    planner = Planner(problem, given["alphas"], given["band_weights"])
    return plan_output(kind, planner, problem.models[0], epochs, features).result(out)


def predictions(
    epochs: xr.DataArray, features: xr.DataArray, *, out: Location | None = None, **settings: Any
) -> xr.DataArray:
    """One model's held-out prediction of every epoch, labelled like ``epochs``.

    Parameters
    ----------
    epochs, features
        As for ``encode``, with one array of features.
    out
        A folder or URL, whose stored fit is used. The result is then lazy.
    **settings
        The other keywords of ``encode``.
    """
    return _output("predictions", epochs, features, settings, out)


def weights(
    epochs: xr.DataArray, features: xr.DataArray, *, out: Location | None = None, **settings: Any
) -> xr.DataArray:
    """One model's weights over (subject, fold, feature, sensor, time), in response units per feature unit.

    Parameters
    ----------
    epochs, features, out, **settings
        As for ``predictions``.
    """
    return _output("weights", epochs, features, settings, out)
