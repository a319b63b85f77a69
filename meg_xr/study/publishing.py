"""Write a finished study's results, report and figures into its folder."""

import numpy as np
import xarray as xr

import meg_xr as mx
from meg_xr.errors import InputError
from meg_xr.scheduling import Unit, run
from meg_xr.store import Folder, Output, write_dataset

RESULTS, REPORT = "results.zarr", "report.html"


def _render(results: xr.Dataset) -> Output:
    files = mx.viz.render(results)
    contents = np.frombuffer(b"".join(files.values()), np.uint8)
    return Output({"files": contents}, {"sizes": {name: len(content) for name, content in files.items()}})


def write_results(results: xr.Dataset, groups: dict[str, xr.Dataset], folder: Folder) -> None:
    """Chunked by model and subject, so that a slice reads little."""
    folder.reserve([RESULTS])
    chunks = {
        name: (1,) * (array.ndim > 3) + array.shape[array.ndim > 3 :] for name, array in results.items()
    }
    write_dataset(results, folder.url(RESULTS), groups=groups, chunks=chunks, reserved=True)


def write_report(results: xr.Dataset, folder: Folder) -> None:
    """Drawing is a unit too, so that a finished study reruns quickly."""
    arrays = {str(name): variable.values for name, variable in results.variables.items()}
    inputs = {"results": arrays, "settings": results.attrs, "version": mx.__version__}
    unit = Unit(_render, results, kind="report", label="report and figures", inputs=inputs)
    rendered = run([unit], folder.location, here=True)[unit]
    sizes = rendered.attrs["sizes"]
    folder.reserve(sizes)
    for name, content in zip(
        sizes, np.split(rendered.read("files"), np.cumsum(list(sizes.values()))), strict=False
    ):
        folder.write(name, content.tobytes())
    for stale in set(folder.reserved("figures/")) - set(sizes):
        folder.release(stale)


def open_results(folder: Folder) -> xr.Dataset:
    if not folder.exists(f"{RESULTS}/zarr.json"):
        raise InputError(f"{folder.location} has no {RESULTS} yet. Finish the study with `meg-xr run`.")
    return xr.open_zarr(folder.url(RESULTS), chunks=None).load()
