"""Write a finished study's results, report and figures into its folder."""

from collections.abc import Iterable
from functools import partial
from urllib.parse import quote

import numpy as np
import xarray as xr

import meg_xr as mx
from meg_xr.errors import InputError
from meg_xr.scheduling import Unit, run
from meg_xr.store import Folder, Output, code_digest, digest, locked, open_unit, read_dataset, write_dataset

RESULTS, REPORT = "results.zarr", "report.html"
_LONGEST_NAME = 255  # bytes in a file's name


def _quoted(model: str) -> str:
    return quote(model, safe=" ", errors="surrogatepass").replace(".", "%2E")


def group_name(model: str, models: Iterable[str]) -> str:
    """The group that holds one of ``models``' weights or predictions, as a name that any file system takes."""
    name = _quoted(model)
    # macOS takes names that differ in case alone for the same, and so does zarr when it consolidates.
    has_twin = any(other != model and _quoted(other).lower() == name.lower() for other in models)
    if name and len(name) <= _LONGEST_NAME and not has_twin:
        return name
    return f"{name[:100]}+{digest(model)[:12]}"


def _drawn(folder: Folder) -> list[str]:
    return [REPORT, *folder.reserved("figures/")]


def reserve_outputs(folder: Folder) -> None:
    """Refuse before any work a file of the user's that publishing would have to replace."""
    folder.reserve([RESULTS])
    folder.require_own(_drawn(folder))


def write_results(results: xr.Dataset, groups: dict[str, xr.Dataset], folder: Folder) -> None:
    """Chunked by model and subject, so that a slice reads little. A report of other results goes first."""

    def withdraw_report() -> None:
        for name in _drawn(folder):
            folder.release(name)

    reserve_outputs(folder)
    chunks = {
        name: (1,) * (array.ndim > 3) + array.shape[array.ndim > 3 :] for name, array in results.items()
    }
    write_dataset(
        results,
        folder.url(RESULTS),
        groups=groups,
        chunks=chunks,
        reserved=True,
        before_change=withdraw_report,
    )


def _render(results: xr.Dataset) -> Output:
    files = mx.viz.render(results)
    contents = np.frombuffer(b"".join(files.values()), np.uint8)
    return Output({"files": contents}, {"sizes": {name: len(content) for name, content in files.items()}})


def _values(results: xr.Dataset) -> str:
    return digest({str(name): variable.values for name, variable in results.variables.items()})


def write_report(results: xr.Dataset, folder: Folder) -> None:
    """Drawing is a unit too, so that a finished study reruns quickly. The caller holds the folder's lock."""
    labels = {str(name): (variable.dims, variable.attrs) for name, variable in results.variables.items()}
    inputs = {"results": _values(results), "labels": labels, "settings": results.attrs, "code": code_digest()}
    unit = Unit(_render, results, kind="report", label="report and figures", inputs=inputs)
    rendered = run([unit], folder.location, here=True)[unit]
    sizes = rendered.attrs["sizes"]
    folder.require_own([*sizes, *_drawn(folder)])
    for stale in set(_drawn(folder)) - set(sizes):
        folder.release(stale)
    contents = dict(zip(sizes, np.split(rendered.read("files"), np.cumsum([*sizes.values()])), strict=False))
    for name in sorted(sizes, key=lambda name: name == REPORT):
        folder.export(name, contents[name].tobytes())


def _was_reported(folder: Folder, results: xr.Dataset, lacking: list[str]) -> bool:
    """A report's unit records the digest of the values that it was drawn from."""
    keys = [name.removesuffix(".json") for name in folder.names("units/report") if name.endswith(".json")]
    drawn = [unit.manifest["inputs"]["results"] for key in keys if (unit := open_unit(folder, "report", key))]
    if drawn:
        return _values(results) in drawn
    # Only descriptions, such as a model's layer, are blank as a rule.
    return all(name in results.coords and name not in results.dims for name in lacking)


def open_results(folder: Folder) -> xr.Dataset:
    """The stored results, whole or not at all."""
    if not folder.names(RESULTS):
        raise InputError(f"{folder.location} has no {RESULTS} yet. Finish the study with `meg-xr run`.")
    return read_dataset(folder.url(RESULTS), vouch=partial(_was_reported, folder))


def report_again(folder: Folder) -> None:
    with locked(folder):
        write_report(open_results(folder), folder)
