"""Write a finished study's results, report and figures into its folder."""

import math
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
_CHUNK_BYTES = 8_000_000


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


def _chunk_shape(array: xr.DataArray) -> tuple[int, ...]:
    """One model, feature or space, as figures read them, with as many subjects as fit in a small chunk."""
    if array.ndim < 4 and array.dims[:2] != ("model", "subject"):
        return array.shape
    shape = {dim: size if dim in ("fold", "sensor", "time") else 1 for dim, size in array.sizes.items()}
    if "subject" in shape:
        parts = math.ceil(
            array.sizes["subject"] * math.prod(shape.values()) * array.dtype.itemsize / _CHUNK_BYTES
        )
        shape["subject"] = math.ceil(array.sizes["subject"] / parts)
    return tuple(shape.values())


def write_results(results: xr.Dataset, groups: dict[str, xr.Dataset], folder: Folder) -> None:
    """Lazy variables are streamed, in this process. A report of other results goes first."""

    def withdraw_report() -> None:
        for name in _drawn(folder):
            folder.release(name)

    reserve_outputs(folder)
    write_dataset(
        results,
        folder.url(RESULTS),
        groups=groups,
        chunks={name: _chunk_shape(array) for name, array in results.items()},
        reserved=True,
        before_change=withdraw_report,
    )


def _render(results: xr.Dataset) -> Output:
    files = mx.viz.render(results)
    contents = np.frombuffer(b"".join(files.values()), np.uint8)
    return Output({"files": contents}, {"sizes": {name: len(content) for name, content in files.items()}})


def write_report(folder: Folder) -> None:
    """Draw the stored results, as a unit, so that a finished study reruns quickly. The caller holds the lock."""
    results = open_results(folder)
    inputs = {"results": results.encoding["checksum"], "settings": results.attrs, "code": code_digest()}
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
    """A report's unit records the checksum of the results that it was drawn from, or in 0.1.0 their digest."""
    keys = [name.removesuffix(".json") for name in folder.names("units/report") if name.endswith(".json")]
    drawn = [unit.manifest["inputs"]["results"] for key in keys if (unit := open_unit(folder, "report", key))]
    if drawn:
        return (
            results.encoding["checksum"] in drawn
            or digest({name: results[name] for name in results.variables}) in drawn
        )
    # Only descriptions, such as a model's layer, are blank as a rule.
    return all(name in results.coords and name not in results.dims for name in lacking)


def open_results(folder: Folder) -> xr.Dataset:
    """The stored results, whole or not at all."""
    if not folder.names(RESULTS):
        raise InputError(f"{folder.location} has no {RESULTS} yet. Finish the study with `meg-xr run`.")
    return read_dataset(folder.url(RESULTS), vouch=partial(_was_reported, folder))


def report_again(folder: Folder) -> None:
    with locked(folder):
        write_report(folder)
