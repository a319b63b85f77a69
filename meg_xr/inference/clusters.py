"""Sensor adjacency for cluster tests, and the table of the clusters found."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy import sparse

from meg_xr.errors import InputError
from meg_xr.kernels.clusters import Clustering
from meg_xr.schema import with_slope_names

# What each test is of, and its variables: cluster numbers, statistic, p-value, and any other that must pass.
_TESTS = {
    "subject": ("model", "cluster", "statistic", "p_cluster"),
    "group": ("model", "group_cluster", "group_statistic", "p_group_cluster"),
    "population": ("model", "population_cluster", "population_t", "p_population_corrected"),
    # Two useless models can differ, so a difference counts only where the better one itself predicts.
    "difference": ("comparison", "difference_cluster", "difference_t", "p_difference_corrected", "p_better"),
    "slope": ("feature", "slope_population_cluster", "slope_population_t", "p_slope_population_corrected"),
}
_COLUMNS = (
    "test model subject cluster p mass n_points n_sensors tmin tmax peak_sensor peak_time peak_statistic"
)


def make_clustering(labels: xr.DataArray, adjacency: Any, threshold: float) -> Clustering:
    """``labels`` is anything with the data's sensors and times. By default the adjacency is MNE's."""
    n_sensors = labels.sizes["sensor"]
    if not threshold > 0:
        raise InputError(f"cluster_threshold must be above zero, not {threshold!r}.")
    if adjacency is None and n_sensors > 1:
        from meg_xr.io import sensors

        adjacency = sensors.adjacency(labels)
    matrix = sparse.csr_array((1, 1) if adjacency is None else adjacency, dtype=float)
    if matrix.shape != (n_sensors, n_sensors):
        raise InputError(
            f"adjacency must be {n_sensors} x {n_sensors}, in the sensors' order, not {matrix.shape}."
        )
    matrix.eliminate_zeros()
    return Clustering.over(matrix, labels.sizes["time"], float(threshold))


def _describe(one: xr.Dataset, max_p: float) -> Iterator[dict[str, Any]]:
    """The clusters of one model, comparison or feature, in each subject."""
    arrays = (array.variable.set_dims(["subject", "sensor", "time"]).values for array in one.values())
    subjects = np.atleast_1d(one.coords.get("subject", "")).tolist()
    names, seconds = one["sensor"].values, one["time"].values
    for subject, numbers, statistic, p, *also in zip(subjects, *arrays, strict=True):
        numbers = np.where(np.max([p, *also], axis=0) <= max_p, numbers, 0)
        for number in np.unique(numbers[numbers > 0]):
            sensors, times = np.nonzero(numbers == number)
            values = statistic[sensors, times]
            peak = np.abs(values).argmax()
            yield {
                "subject": subject,
                "cluster": int(number),
                "p": p[sensors[0], times[0]],
                "mass": values.sum(dtype=float),
                "n_points": len(values),
                "n_sensors": len(set(sensors)),
                "tmin": seconds[times.min()],
                "tmax": seconds[times.max()],
                "peak_sensor": names[sensors[peak]],
                "peak_time": seconds[times[peak]],
                "peak_statistic": values[peak],
            }


def cluster_table(results: xr.Dataset, *, max_p: float = 0.05) -> pd.DataFrame:
    """A row for each significant cluster, from any cluster test in ``results``.

    A significant cluster shows that there is an effect. Its edges in time and space are not themselves tested.

    Parameters
    ----------
    results
        From a test with ``clusters=True`` or ``correction="cluster"``. Lazy ones are read a model at a time.
    max_p
        The largest p-value of a cluster that is listed. A comparison's clusters hold only the points where
        ``p_better`` passes too.

    Returns
    -------
    Each cluster's p-value, mass, extent and peak. The column ``model`` also names a comparison, or a slope's
    feature.
    """
    results, rows = with_slope_names(results), []
    for test, (dim, *names) in _TESTS.items():
        if names[0] not in results:
            continue
        part = results[names]
        for number in range(part.sizes.get(dim, 1)):
            one = part.isel({dim: number}, missing_dims="ignore").compute()
            about = {"test": test, "model": one[dim].item() if dim in one.coords else ""}
            rows += [about | row for row in _describe(one, max_p)]
    return pd.DataFrame(rows, columns=_COLUMNS.split())
