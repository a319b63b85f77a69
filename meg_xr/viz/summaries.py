"""Reduce a results Dataset to what figures show, one model at a time."""

import json
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from meg_xr.errors import InputError
from meg_xr.schema import VARIABLES, with_slope_names

LEVEL = 0.05
WINDOW = (0.05, 0.55)  # s; fixed beforehand, so a mean over it involves no selection

PREDICTION = "Times of prediction, not of response"
RESPONSE = "Times of response (deconvolved)"

# The tests that can mark a sensor and time as significant, in order of preference.
_TESTS = {
    "p_group_fwe": "group test, family-wise over sensors and times",
    "p_fwe": "in any subject, family-wise over that subject's sensors and times",
    "p_fdr": "in any subject, false discovery rate",
}


class NothingToShow(InputError):
    """These results lack what a figure needs. The report leaves that figure out."""


def tidy(results: xr.Dataset) -> xr.Dataset:
    """Give every variable its declared dimensions, in order, restoring those that a selection dropped."""
    if not isinstance(results, xr.Dataset) or not VARIABLES.keys() & results.keys():
        raise InputError(
            "results must be the Dataset from encode, permutation_test or slopes, or an opened results.zarr."
        )
    results = with_slope_names(results)
    results = results.assign_coords(results.coords.to_dataset().compute().coords)
    tidied = results.drop_vars([name for name in results if name in VARIABLES])
    for name in VARIABLES.keys() & results.keys():
        variable, dims = results[name].variable, VARIABLES[name].dims.split()
        if not set(variable.dims) <= set(dims) <= results.coords.keys():
            raise InputError(
                f"'{name}' must have the dimensions {dims}, not {variable.dims}. Plot it unreduced."
            )
        for dim in set(dims) - set(tidied.indexes):
            tidied = tidied.assign_coords({dim: np.atleast_1d(results[dim].values)})
        # set_dims would read a variable that is lazy without Dask.
        tidied[name] = variable.transpose(*dims) if variable.ndim == len(dims) else variable.set_dims(dims)
    return tidied


def need(results: xr.Dataset, *names: str) -> str:
    """The first of these variables that the results hold."""
    for name in names:
        if name in results:
            return name
    raise NothingToShow(f"These results have no {' or '.join(map(repr, names))}. Run that analysis first.")


def along(results: xr.Dataset, name: str, dim: str, default: Any) -> np.ndarray:
    """A coordinate's values along ``dim``, whether it is whole, scalar or absent."""
    values = np.asarray(results[name].values if name in results else default)
    # zarr gives NumPy's StringDType, which much of NumPy and pandas cannot yet handle.
    return np.broadcast_to(values.astype(object) if values.dtype.kind in "TU" else values, results.sizes[dim])


def by_model(results: xr.Dataset, name: str) -> dict[str, Any]:
    """The models to which a coordinate applies, with its value."""
    if name not in results or "model" not in results.dims:
        return {}
    pairs = zip(results["model"].values, along(results, name, "model", ""), strict=True)
    return {model: value for model, value in pairs if value and pd.notna(value)}


def setting(results: xr.Dataset, name: str, default: Any) -> Any:
    return json.loads(results.attrs[name]) if name in results.attrs else default


def definition(attrs: dict[str, Any]) -> dict[str, Any]:
    """A feature space's attributes, with those of its parts unpacked."""
    return attrs | ({"parts": json.loads(attrs["parts"])} if "parts" in attrs else {})


def per_model(array: xr.DataArray, reduce: Callable[[xr.DataArray], xr.DataArray]) -> xr.DataArray:
    bare = array.reset_coords(drop=True)
    return xr.concat([reduce(bare.isel(model=[i]).compute()) for i in range(array.sizes["model"])], "model")


def scores(results: xr.Dataset) -> xr.DataArray:
    """(model, subject, time): the paper's curve where there is one, else ``r2`` averaged over sensors."""
    name = need(results, "_scores", "curve", "r2")
    return per_model(results[name], lambda r2: r2.mean("sensor")) if name == "r2" else results[name].compute()


def score_label(results: xr.Dataset) -> str:
    return "Significant R², mean over sensors" if "curve" in results else "R², mean over sensors"


def in_window(array: xr.DataArray) -> tuple[xr.DataArray, str]:
    """The mean over ``WINDOW``, or over all times if none lies in it; and that span in words."""
    inside = (array["time"] >= WINDOW[0] - 1e-9) & (array["time"] <= WINDOW[1] + 1e-9)
    array = array.isel(time=inside) if inside.any() else array
    first, last = 1000 * array["time"].values[[0, -1]]
    return array.mean("time"), f"{first:g} ms" if first == last else f"{first:g} to {last:g} ms"


def significant(results: xr.Dataset) -> xr.DataArray | None:
    """(model, sensor, time), or None if nothing was tested."""
    if "_significant" in results:
        return results["_significant"]
    if (name := _test(results)) is None:
        return None
    return per_model(results[name], lambda p: (p <= LEVEL).any(set(p.dims) & {"subject"}))


def significance_rule(results: xr.Dataset) -> str:
    kind = "deconvolved; " * is_deconvolved(results)
    return f"p ≤ {LEVEL} ({kind}{_TESTS[name]})" if (name := _test(results)) else ""


def marks(results: xr.Dataset) -> xr.DataArray | None:
    """(model, time): where a curve is marked as significant."""
    if _has_curve_test(results):
        return results["p_curve"].compute() <= LEVEL
    return None if (mask := significant(results)) is None else mask.any("sensor")


def marks_caption(results: xr.Dataset) -> str:
    if _has_curve_test(results):
        return f"Marks show p ≤ {LEVEL} (t-test across subjects, false discovery rate over time)."
    rule = significance_rule(results)
    return f"Marks show the times at which a sensor has {rule}." if rule else "No test was run."


def is_deconvolved(results: xr.Dataset, flag: str = "deconvolved") -> bool:
    """Whether every model's test, or with another ``flag`` every slope, separated overlapping responses."""
    return flag in results and bool(results[flag].all())


def test_times(results: xr.Dataset, flag: str = "deconvolved") -> str:
    """What the times of a test's statistic and marks mean, or with another ``flag`` those of slopes."""
    return RESPONSE if is_deconvolved(results, flag) else PREDICTION


def score_times(results: xr.Dataset, *, curves: bool = True) -> str:
    """The same for a figure of R², which is never deconvolved, with the test's marks."""
    if is_deconvolved(results) and not (curves and _has_curve_test(results)):
        return "R²: times of prediction. Significance: times of response (deconvolved)"
    return PREDICTION


def scores_caveat(results: xr.Dataset) -> str:
    """What a figure of R² does not show."""
    text = " R² shows when a model predicts the signal, which also holds the responses to neighbouring words."
    return text + " It is not adjusted for nuisance features; only the test is." * bool(
        by_model(results, "nuisance")
    )


def strength(results: xr.Dataset, model: str) -> xr.DataArray:
    """(sensor, time): what chooses a model's peak. R² is not deconvolved, so the test does where there is one."""
    if "group_statistic" in results:
        return results["group_statistic"].sel(model=model).compute()
    return results["r2"].sel(model=model).mean("subject").compute()


def subjects_significant(results: xr.Dataset, model: str) -> xr.DataArray:
    """(subject, sensor, time): 1 where significant, else 0, and NaN where a subject has no result."""
    p = results[need(results, "p_fwe", "p_fdr")].sel(model=model).compute()
    return (p <= LEVEL).where(p.notnull())


def subjects_caption(results: xr.Dataset) -> str:
    rule = "family-wise over their sensors and times" if "p_fwe" in results else "false discovery rate"
    return f"A subject is significant at p ≤ {LEVEL} ({rule})."


def overall(results: xr.Dataset, models: Sequence[str]) -> tuple[xr.DataArray, str]:
    """(model, subject): one score each, and words for what it averages over.

    A focal effect vanishes in a mean over everything, so this takes the points at which any of the models is
    significant, where there are some. They are the same for all the models, so none is favoured.
    """
    mask = significant(results) if "r2" in results and "curve" not in results else None
    if mask is None or not (points := mask.sel(model=list(models)).any("model")).any():
        return in_window(scores(results).sel(model=list(models)))
    means = per_model(results["r2"].sel(model=list(models)), lambda r2: r2.where(points).mean(points.dims))
    return means, "significant points"


def overall_caption(over: str) -> str:
    points = "the points where any of these models is significant, which inflates all of them"
    return f"averages R² over {points}" if over == "significant points" else f"averages over {over}"


def chance(results: xr.Dataset) -> float:
    """The scale of ``r2`` under the null, 1 / words. Axes span a multiple of it, so noise stays flat."""
    counts = along(results, "n_words", "subject", 0) if "subject" in results.dims else np.zeros(1)
    return 1 / float(np.median(counts[counts > 0])) if (counts > 0).any() else 1e-3


def summarised(results: xr.Dataset) -> xr.Dataset:
    """Attach the reductions that many figures use, so that lazy results are read once for all of them."""
    results = tidy(results)
    if "r2" in results or "curve" in results:
        results["_scores"] = scores(results).variable
    if (mask := significant(results)) is not None:
        results["_significant"] = mask.variable
    return results


def _test(results: xr.Dataset) -> str | None:
    return next((name for name in _TESTS if name in results), None)


def _has_curve_test(results: xr.Dataset) -> bool:
    return "p_curve" in results and bool(results["p_curve"].notnull().any())
