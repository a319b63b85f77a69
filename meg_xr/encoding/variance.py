"""How much of a joint model's score each feature space accounts for."""

from typing import Any

import numpy as np
import xarray as xr

from meg_xr.encoding.fit import plan_scores
from meg_xr.encoding.models import Model
from meg_xr.encoding.plans import Planner
from meg_xr.encoding.problem import make_problem
from meg_xr.errors import InputError
from meg_xr.scheduling import Work, in_memory
from meg_xr.schema import coords_on, labelled, text
from meg_xr.store import Location


def plan_partition(planner: Planner, model: Model, features: xr.DataArray) -> Work[xr.Dataset]:
    name = model.name
    if model.bands is None:
        raise InputError(
            f"Features {name!r} need two or more bands to partition. Build them with features.joint."
        )
    of_feature = text(features.band.values)
    bands = list(dict.fromkeys(of_feature))
    alone, without = [(band,) for band in bands], [tuple(b for b in bands if b != band) for band in bands]
    subsets = list(dict.fromkeys(alone + without))
    parts = [
        planner.problem.join(features.isel(feature=np.isin(of_feature, own)), f"{name} ({' + '.join(own)})")
        for own in subsets
    ]
    fits = plan_scores(planner, [*parts, model])

    def collect(results: dict[Any, Any]) -> xr.Dataset:
        r2 = (scores := fits.collect(results)).r2.data
        joint = r2[[-1] * len(bands)]
        unique = joint - r2[[subsets.index(own) for own in without]]
        coords = coords_on(scores, "subject", "sensor", "time") | {
            "space": text(f"{name}: {band}" for band in bands),
            "joint": ("space", text([name] * len(bands))),
            "band": ("space", text(bands)),
        }
        values = {"r2_joint": joint, "unique": unique, "shared": r2[: len(bands)] - unique}
        return labelled(values, coords).assign_attrs(
            {k: v for k, v in scores.attrs.items() if k != "features"}
        )

    return Work(fits.units, collect)


def partition_variance(
    epochs: xr.DataArray,
    features: xr.DataArray,
    *,
    name: str = "joint",
    folds: Any = "story",
    alphas: Any = None,
    device: str = "cpu",
    out: Location | None = None,
) -> xr.Dataset:
    """Each band's ``unique`` and ``shared`` variance in a joint model, along the dimension ``space``.

    The joint model, each band alone and the joint model without each band are fitted as by ``encode``, whose stored
    fits they share.

    Parameters
    ----------
    features
        An array with a ``band`` coordinate, as from ``features.joint``.
    name
        The joint model's, which begins each label on ``space``.
    epochs, folds, alphas, device, out
        As for ``encode``.
    """
    problem = make_problem(epochs, {name: features}, folds, None, device, out)
    return in_memory(plan_partition(Planner(problem, alphas), problem.models[0], features).result(out))
