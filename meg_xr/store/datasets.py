"""Whole datasets as plain zarr stores, replaced all at once."""

import posixpath
import tempfile
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
import zarr
from filelock import FileLock
from zarr.codecs import Crc32cCodec

from meg_xr.errors import InputError
from meg_xr.store.folder import FORMAT, OWN_PREFIX, Folder, Location, scratch_name

_ROOT = "zarr.json"
_SIGN = "meg_xr_format"


def write_dataset(
    dataset: xr.Dataset,
    path: Location,
    *,
    groups: Mapping[str, xr.Dataset] | None = None,
    chunks: Mapping[Any, tuple[int, ...]] | None = None,
    reserved: bool = False,
) -> None:
    """Write a store that ``xarray.open_zarr`` reads, replacing one that this function wrote earlier.

    The store opens either whole or not at all, and every chunk carries a checksum. ``groups`` are
    further datasets inside it, and ``chunks`` gives shapes for the root's variables. ``reserved`` says
    that the caller knows the path to be the toolkit's own.
    """
    target = Folder(path)
    parent, name = Folder(posixpath.dirname(target.location)), posixpath.basename(target.root)
    occupied = target.fs.isfile(target.root) or target.names()
    if occupied and not reserved and _SIGN.encode() not in (target.read(_ROOT) or b""):
        raise InputError(f"{path} exists and was not written by meg_xr. Choose another path.")
    if not target.is_local:
        with tempfile.TemporaryDirectory() as staging:
            _write(dataset, groups or {}, chunks or {}, staging)
            _upload(Path(staging), parent, name)
        return
    new, old = scratch_name(), scratch_name()
    try:
        _write(dataset, groups or {}, chunks or {}, parent.path(new))
        with FileLock(parent.path(f"{OWN_PREFIX}lock")):
            if parent.exists(name):
                Path(target.root).rename(parent.path(old))
            Path(parent.path(new)).rename(target.root)
    finally:
        parent.remove(new)
        parent.remove(old)


def _write(
    dataset: xr.Dataset, groups: Mapping[str, xr.Dataset], chunks: Mapping[Any, Any], path: str
) -> None:
    root = dataset.assign_attrs({_SIGN: FORMAT})
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", message="Consolidated metadata|The data type .FixedLengthUTF32")
        for group, part in [(None, root), *groups.items()]:
            part = part.drop_encoding()
            # zarr reads variable-length strings back as StringDType, on which xarray's idxmax and where fail.
            labels = {name: coord for name, coord in part.coords.items() if coord.dtype.kind in "OT"}
            part = part.assign_coords(
                {name: (c.dims, np.array(c.values.tolist(), str)) for name, c in labels.items()}
            )
            encoding: dict[Any, Any] = {name: {"compressors": [Crc32cCodec()]} for name in part.variables}
            for name in chunks if group is None else ():
                encoding[name]["chunks"] = chunks[name]
            delayed = part.to_zarr(
                path,
                group=group,
                mode="w-",
                encoding=encoding,
                consolidated=False,
                compute=False,
                zarr_format=3,
            )
            # The path may exist on this machine alone, so a cluster's workers must not be asked to write it.
            delayed.compute(scheduler="threads", num_workers=2)
        zarr.consolidate_metadata(path)


def _upload(staging: Path, parent: Folder, name: str) -> None:
    """Object stores cannot rename. Without its root a store does not open, so that goes first and comes last."""
    parent.remove(f"{name}/{_ROOT}")
    parent.remove(name)
    for file in sorted(staging.rglob("*"), key=lambda file: file == staging / _ROOT):
        if file.is_file():
            parent.write(f"{name}/{file.relative_to(staging).as_posix()}", file.read_bytes())
