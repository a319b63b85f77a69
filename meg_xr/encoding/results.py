"""Put results together, and pick models out of them."""

from typing import Any, TypeVar

import numpy as np
import pandas as pd
import xarray as xr

from meg_xr.errors import InputError
from meg_xr.schema import with_slope_names

Labelled = TypeVar("Labelled", xr.Dataset, xr.DataArray)


def merge_results(*parts: xr.Dataset) -> xr.Dataset:
    """Scores and tests of the same models and data as one dataset, with the settings of each.

    Parameters
    ----------
    *parts
        The results. A test of slopes is renamed, from ``population_t`` to ``slope_population_t`` and so on, to fit
        beside one of models.
    """
    parts = tuple(map(with_slope_names, parts))
    attrs = {name: value for part in reversed(parts) for name, value in part.attrs.items()}
    try:
        return xr.merge(parts, join="exact", compat="no_conflicts", combine_attrs="override").assign_attrs(
            attrs
        )
    except ValueError as error:
        raise InputError(f"These results are not for the same models and data: {error}") from error


def select(results: Labelled, **wanted: Any) -> Labelled:
    """Pick models by several of their coordinates at once, which xarray's ``sel`` cannot.

    Parameters
    ----------
    results
        Anything with the dimension ``model``.
    **wanted
        The values to keep, such as ``direction="past", context=[1, 5]``.
    """
    keep = np.ones(results.sizes["model"], bool)
    for name, values in wanted.items():
        if name not in results.coords or results[name].dims != ("model",):
            known = [str(name) for name, coord in results.coords.items() if coord.dims == ("model",)]
            raise InputError(f"{name!r} does not describe these models. Select by: {', '.join(known)}.")
        keep &= pd.Index(results[name].values.tolist()).isin(np.atleast_1d(values).tolist())
    if not keep.any():
        raise InputError(f"No model has {wanted}.")
    return results.isel(model=np.flatnonzero(keep))
