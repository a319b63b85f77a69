"""Whole datasets as plain zarr stores, replaced all at once and checked when read."""

import json
import tempfile
import warnings
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
from zarr.codecs import Crc32cCodec
from zarr.storage import LocalStore

from meg_xr.errors import InputError, WorkError
from meg_xr.store.contents import (
    LISTING,
    METADATA,
    SIGN,
    Contents,
    consolidated,
    in_memory,
    is_signed,
    spare_place,
)
from meg_xr.store.folder import FORMAT, Folder, Location, scratch_name
from meg_xr.store.locks import locked
from meg_xr.store.replacing import replace_contents


def write_dataset(
    dataset: xr.Dataset,
    path: Location,
    *,
    groups: Mapping[str, xr.Dataset] | None = None,
    chunks: Mapping[Any, tuple[int, ...]] | None = None,
    reserved: bool = False,
    before_change: Callable[[], None] = lambda: None,
) -> None:
    """Write a store that ``xarray.open_zarr`` reads, replacing what this function wrote there earlier.

    Wherever the process stops, the store opens as the old dataset or the new. Whatever the user added to it
    stays, or is named in an ``InputError``. ``groups`` are further datasets inside it, and ``chunks`` gives
    shapes for the root's variables. ``reserved`` says that the caller knows the path to be the toolkit's own.
    ``before_change`` is called just before other content takes effect.
    """
    target = Folder(path)
    parent, spare = spare_place(target)
    if target.fs.isfile(target.root) or (target.names() and not reserved and not is_signed(target)):
        raise InputError(f"{path} exists and was not written by meg_xr. Choose another path.")
    with ExitStack() as stack:
        if target.is_local:
            staging = Folder(parent.path(name := scratch_name()))
            stack.callback(parent.remove, name)
        else:
            staging = Folder(stack.enter_context(tempfile.TemporaryDirectory()))
        _write(dataset, groups or {}, chunks or {}, staging)
        new = _listed(staging)

        def begin_change() -> None:
            before_change()
            parent.remove(spare)

        with locked(parent):
            if target.is_local and not target.fs.lexists(target.root):
                begin_change()
                Path(staging.root).rename(target.root)
            else:
                replace_contents(Contents(target), new, begin_change)
            if reserved:
                parent.write_record(spare, new.nodes[""]["attributes"])


def read_dataset(path: Location, *, vouch: Callable[[xr.Dataset, list[str]], bool]) -> xr.Dataset:
    """The variables that ``write_dataset`` put at a store's root, in memory, exactly as they were written.

    Version 0.1.0 did not list the chunks that were blank, so a lost one looks the same. If such a store
    lacks any, ``vouch`` is given the dataset and the variables that do, and says whether it is whole.
    """
    contents = Contents(store := Folder(path))
    if "" not in contents.nodes:
        raise _lost(store, METADATA)
    names = [name for name in contents.arrays if "/" not in name]
    for name in names:
        if (state := contents.state(name)) == "edited":
            raise InputError(
                f"{store.url(name)} has been changed since meg_xr wrote it. Move it, and run the study again."
            )
        if state == "damaged":
            raise _lost(store, next(iter(contents.gaps(name)), name))
    files = {file: store.read(file) for name in names for file in contents.chunks(name)}
    files[METADATA] = consolidated({name: contents.nodes[name] for name in ("", *names)})
    dataset = xr.open_zarr(in_memory(files), chunks=None, consolidated=True).load()
    dataset.attrs = {name: value for name, value in dataset.attrs.items() if name not in (SIGN, LISTING)}
    if (lacking := [name for name in names if contents.gaps(name)]) and not vouch(dataset, lacking):
        name = next((name for name in lacking if name in dataset.data_vars), lacking[0])
        raise _lost(store, contents.gaps(name)[0])
    return dataset


def open_local_dataset(path: Location) -> xr.Dataset:
    """Any zarr store on disk, lazily. If ``write_dataset`` wrote it, it is known to lack no chunk."""
    store = Folder(path)
    if is_signed(store) and (contents := Contents(store)).is_listed:
        for file in (file for name in contents.arrays for file in contents.gaps(name)):
            raise InputError(f"{store.url(file)} is missing. Write or copy the store again.")
    return xr.open_zarr(LocalStore(store.root, read_only=True))


def _lost(store: Folder, name: str) -> WorkError:
    return WorkError(f"{store.url(name)} is missing or damaged. Run the study again to restore it.")


def _listed(staging: Folder) -> Contents:
    """Give a freshly written store its listing and its summary."""
    contents = Contents(staging)
    contents.written = {path: contents.entry(path) for path in sorted(contents.nodes)}
    contents.nodes[""]["attributes"] |= {SIGN: FORMAT, LISTING: json.dumps(contents.written)}
    staging.write(METADATA, consolidated(contents.nodes))
    return contents


def _write(
    dataset: xr.Dataset, groups: Mapping[str, xr.Dataset], chunks: Mapping[Any, Any], staging: Folder
) -> None:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", message="The data type .FixedLengthUTF32")
        for group, part in [(None, dataset), *groups.items()]:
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
                LocalStore(staging.root),
                group=group,
                mode="w-",
                encoding=encoding,
                consolidated=False,
                compute=False,
                zarr_format=3,
            )
            # The path may exist on this machine alone, so a cluster's workers must not be asked to write it.
            delayed.compute(scheduler="threads", num_workers=2)
