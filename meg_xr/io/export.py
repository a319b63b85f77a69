"""Ways out: ``mne.Evoked``, tidy CSV and netCDF."""

import json
import math
import os
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import mne
import numpy as np
import pandas as pd
import xarray as xr

from meg_xr.errors import InputError
from meg_xr.io.sensors import to_info
from meg_xr.store import atomic_file

MAX_CSV_ROWS = 500_000_000
_ROWS_AT_ONCE = 500_000
_LOADED_BYTES = 1e9
_LABELS = ("model", "subject", "session", "fold", "sensor", "time", "word", "text", "story")
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def to_evoked(result: xr.DataArray, *, comment: str | None = None) -> "mne.Evoked":
    """Any sensor x time array as an ``mne.Evoked``. Sensors that are all NaN become bad channels of zeros.

    MNE's plots scale values as if they were teslas or volts; for scores, pass them ``scalings=1``.

    Parameters
    ----------
    result
        Over ``sensor`` and evenly spaced ``time``. Any other dimension must have length one.
    comment
        The Evoked's comment; by default the array's name.
    """
    if not isinstance(result, xr.DataArray):
        raise InputError("to_evoked takes one variable, such as scores.r2, not a whole dataset.")
    for dim in ("sensor", "time"):
        if dim not in result.dims and dim in result.coords:
            result = result.expand_dims(dim)
    others = {dim: size for dim, size in result.sizes.items() if dim not in ("sensor", "time")}
    if not {"sensor", "time"} <= set(result.dims) or any(size != 1 for size in others.values()):
        raise InputError(
            f"to_evoked needs a sensor x time array, not {dict(result.sizes)}. Select or average the other "
            "dimensions, as in .sel(model='bert').mean('subject')."
        )
    result = result.squeeze(list(others)).transpose("sensor", "time")
    info, times = to_info(result), result["time"].values
    if not np.allclose(np.diff(times), 1 / info["sfreq"], rtol=1e-4, atol=0):
        raise InputError("An Evoked needs evenly spaced, increasing times. Select a slice of time.")
    values = np.array(result.values, dtype=float)
    absent = np.isnan(values).all(axis=1)
    values[absent] = 0  # one NaN would blank a whole topomap
    info["bads"] = [name for name, bad in zip(info["ch_names"], absent, strict=True) if bad]
    comment = str(result.name or "") if comment is None else comment
    evoked = mne.EvokedArray(values, info, tmin=times[0], comment=comment, verbose="error")
    if not np.allclose(evoked.times, times, rtol=0, atol=1e-9):  # EvokedArray rounds tmin to a sample
        evoked.shift_time(times[0], relative=False)
    return evoked


def to_csv(obj: xr.DataArray | xr.Dataset, path: str | os.PathLike[str], *, overwrite: bool = False) -> Path:
    """Write a tidy table: a column for each dimension and variable, and a row for each point.

    Text that a spreadsheet would run as a formula gets a leading apostrophe.

    Parameters
    ----------
    obj
        Results, epochs or features. Of a dataset's variables, those are written that share the dimensions of
        the first, or some of them; the rest, such as per-fold scores, must be selected to be written.
    path
        The file to write. It appears only once it is whole.
    overwrite
        Whether to replace a file that exists.

    Returns
    -------
    The file's path.
    """
    dataset = _as_dataset(obj)
    dims = next(iter(dataset.data_vars.values())).dims
    left_out = [name for name, variable in dataset.data_vars.items() if not set(variable.dims) <= set(dims)]
    if left_out:
        warnings.warn(
            f"{path} leaves out {left_out}, which have other dimensions. Write them apart.", stacklevel=2
        )
    dataset = dataset.drop_vars(left_out)
    dataset = dataset.drop_dims([dim for dim in dataset.dims if dim not in dims])
    if (rows := math.prod(dataset.sizes[dim] for dim in dims)) > MAX_CSV_ROWS:
        raise InputError(f"The table would have {rows:,} rows; the limit is {MAX_CSV_ROWS:,}. Use to_netcdf.")
    # Scalar labels say what was selected. Other coordinates would repeat on every row.
    labels = [name for name, c in dataset.coords.items() if name in _LABELS and name not in dims]
    dataset = dataset.drop_vars([name for name in dataset.coords if name not in (*dims, *labels)])
    dataset = dataset.assign_coords({dim: dataset[dim].values for dim in dims}).reset_coords()
    dataset = dataset.assign({n: _inert(v) for n, v in dataset.variables.items() if v.dtype.kind in "OUT"})
    columns = [*dims, *labels, *(name for name in dataset.data_vars if name not in labels)]
    with _new_file(path, overwrite) as scratch, scratch.open("w", encoding="utf-8-sig", newline="") as file:
        pd.DataFrame(columns=[_as_text(str(name)) for name in columns]).to_csv(file, index=False)
        for piece in _pieces(dataset, list(dims)):
            table = (
                piece.to_dataframe(dims).reset_index() if dims else piece.expand_dims("row").to_dataframe()
            )
            table[columns].to_csv(file, header=False, index=False)
    return Path(path)


def _pieces(dataset: xr.Dataset, dims: list[Any]) -> Iterator[xr.Dataset]:
    """Consecutive runs of rows, each small enough to hold as a table."""
    inner = math.prod(dataset.sizes[dim] for dim in dims[1:])
    if dataset.nbytes < _LOADED_BYTES:  # or each piece would read the same chunks again
        dataset = dataset.compute()
    if not dims:
        yield dataset
        return
    step = max(1, _ROWS_AT_ONCE // max(inner, 1))
    for start in range(0, dataset.sizes[dims[0]], step):
        piece = dataset.isel({dims[0]: slice(start, start + step)})
        yield from _pieces(piece, dims[1:]) if inner > _ROWS_AT_ONCE else [piece]


def _as_text(value: Any) -> Any:
    return f"'{value}" if isinstance(value, str) and value.lstrip(" ").startswith(_FORMULA_STARTS) else value


def _inert(variable: xr.Variable) -> tuple[Any, np.ndarray]:
    return variable.dims, np.vectorize(_as_text, otypes=[object])(variable.values)


def to_netcdf(
    obj: xr.DataArray | xr.Dataset, path: str | os.PathLike[str], *, overwrite: bool = False
) -> Path:
    """Write everything, with its labels, to a netCDF-4 file that ``xarray.open_dataset`` reads.

    Parameters
    ----------
    obj
        Results, epochs or features. Attributes that netCDF cannot hold are written as JSON.
    path
        The file to write. It appears only once it is whole.
    overwrite
        Whether to replace a file that exists.

    Returns
    -------
    The file's path.
    """
    dataset = _as_dataset(obj).drop_encoding().copy()
    dataset.attrs = {name: _attribute(value) for name, value in dataset.attrs.items()}
    for variable in dataset.variables.values():
        variable.attrs = {name: _attribute(value) for name, value in variable.attrs.items()}
        if variable.dtype == object:  # netCDF must see strings to know their type
            variable.load()
    with _new_file(path, overwrite) as scratch:
        delayed = dataset.to_netcdf(scratch, engine="h5netcdf", compute=False)
        # The path may exist on this machine alone, so a cluster's workers must not be asked to write it.
        delayed.compute(scheduler="synchronous")
    return Path(path)


def _attribute(value: Any) -> Any:
    plain = isinstance(value, str | int | float | np.number | np.ndarray) and not isinstance(value, bool)
    return value if plain else json.dumps(value, default=str)


def _as_dataset(obj: Any) -> xr.Dataset:
    if isinstance(obj, xr.DataArray):
        return obj.to_dataset(name="value" if obj.name is None or obj.name in obj.coords else obj.name)
    if not isinstance(obj, xr.Dataset) or not obj.data_vars:
        raise InputError(f"Give results, epochs or features to write, not {type(obj).__name__}.")
    return obj


@contextmanager
def _new_file(path: str | os.PathLike[str], overwrite: bool) -> Iterator[Path]:
    """A scratch file that takes the name ``path`` only once it is whole."""
    target = Path(path).expanduser()

    def refuse_to_replace() -> None:
        if target.is_dir() or (os.path.lexists(target) and not overwrite):
            hint = "" if target.is_dir() else ", or pass overwrite=True"
            raise InputError(f"{path} exists. Choose another path{hint}.")

    refuse_to_replace()
    with ExitStack() as stack:
        try:
            scratch = stack.enter_context(atomic_file(target))
            scratch.touch()
        except OSError as error:
            raise InputError(
                f"Cannot write to {target.parent}: {error.strerror}. Choose another folder."
            ) from None
        yield scratch
        refuse_to_replace()
