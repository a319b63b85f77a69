"""Whole datasets as plain zarr stores, replaced all at once and checked when read."""

import json
import tempfile
import warnings
from collections.abc import Callable, Container, Mapping
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
import xxhash
import zarr
from dask.optimization import cull
from dask.threaded import get
from zarr.codecs import Crc32cCodec
from zarr.storage import LocalStore, MemoryStore

from meg_xr.errors import InputError, WorkError
from meg_xr.store.contents import (
    LISTING,
    METADATA,
    SIGN,
    Contents,
    consolidated,
    is_signed,
    served,
    spare_place,
)
from meg_xr.store.digests import digest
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
    ``before_change`` is called just before other content takes effect. Dask arrays are computed in this
    process, one model at a time.
    """
    target = Folder(path)
    parent, spare = spare_place(target)
    if target.fs.isfile(target.root) or (target.names() and not reserved and not is_signed(target)):
        raise InputError(f"{path} exists and was not written by meg_xr. Choose another path.")
    old = None
    with ExitStack() as stack:
        if target.is_local:
            staging = Folder(parent.path(name := scratch_name()))
            stack.callback(parent.remove, name)
        else:
            staging = Folder(stack.enter_context(tempfile.TemporaryDirectory()))
        if target.names():  # its chunks will stand in for equal ones, so nobody may replace them
            stack.enter_context(locked(parent))
            old = Contents(target)
        files = _Staged(staging, old.by_content() if old else ())
        _write(dataset, None, chunks or {}, files)
        for name, group in (groups or {}).items():
            _write(group, name, {}, files)
        new = files.listed()

        def begin_change() -> None:
            before_change()
            parent.remove(spare)

        with locked(parent):
            if target.is_local and not target.fs.lexists(target.root):
                begin_change()
                Path(staging.root).rename(target.root)
            else:
                replace_contents(Contents(target, old.digests if old else None), new, begin_change)
            if reserved:
                parent.write_record(spare, new.nodes[""]["attributes"])


def read_dataset(path: Location, *, vouch: Callable[[xr.Dataset, list[str]], bool]) -> xr.Dataset:
    """The variables that ``write_dataset`` put at a store's root, once every chunk has been checked.

    Values are read when they are used, without Dask, and are not kept. ``encoding["checksum"]`` names them.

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

    def read(file: str) -> bytes | None:
        if (content := store.read(file)) is None and file in contents.files:
            raise _lost(store, file)
        return content

    root = consolidated({name: contents.nodes[name] for name in ("", *names)})
    files: Any = served({METADATA: root}, read)
    dataset = xr.open_dataset(files, engine="zarr", cache=False, consolidated=True, zarr_format=3)
    entries = {name: contents.written[name] if contents.is_listed else contents.entry(name) for name in names}
    dataset.encoding["checksum"] = digest(entries)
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


class _Staged(dict[str, Any]):
    """Where zarr writes: metadata is held, and chunks go to ``folder``, unless their digest is ``known``."""

    def __init__(self, folder: Folder, known: Container[bytes]) -> None:
        self.folder, self.known, self.digests = folder, known, dict[str, bytes]()

    def __setitem__(self, file: str, buffer: Any) -> None:
        if file.endswith(METADATA):
            return super().__setitem__(file, buffer)
        self.digests[file] = xxhash.xxh3_128_digest(content := buffer.as_numpy_array().data)
        if self.digests[file] not in self.known:
            self.folder.write(file, content)

    def listed(self) -> Contents:
        """Finish the store, with its listing and its summary."""
        for file, buffer in self.items():
            self.folder.write(file, buffer.to_bytes())
        contents = Contents(self.folder, self.digests)
        contents.files |= self.digests.keys()
        contents.written = {path: contents.entry(path) for path in sorted(contents.nodes)}
        contents.nodes[""]["attributes"] |= {SIGN: FORMAT, LISTING: json.dumps(contents.written)}
        self.folder.write(METADATA, consolidated(contents.nodes))
        return contents


def _write(dataset: xr.Dataset, group: str | None, chunks: Mapping[Any, Any], files: _Staged) -> None:
    import dask.array as da

    # zarr reads variable-length strings back as StringDType, on which xarray's idxmax and where fail.
    labels = {name: c for name, c in dataset.coords.items() if c.dtype.kind in "OT"}
    dataset = dataset.drop_encoding().assign_coords(
        {name: (c.dims, np.array(c.values.tolist(), str)) for name, c in labels.items()}
    )
    lazy = {
        name: one.copy(data=one.data.rechunk(chunks.get(name, one.data.chunksize), method="tasks"))
        for name, one in dataset.variables.items()
        if one.chunks is not None
    }
    encoding: dict[Any, Any] = {name: {"compressors": [Crc32cCodec()]} for name in dataset.variables}
    for name, shape in ({name: one.data.chunksize for name, one in lazy.items()} | dict(chunks)).items():
        encoding[name]["chunks"] = shape
    # xarray describes the lazy variables, and would take long over their graphs.
    outline = dataset.assign(
        {name: one.copy(data=da.empty_like(one.data, chunks=-1)) for name, one in lazy.items()}
    )
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", message="The data type .FixedLengthUTF32")
        store = MemoryStore(files)
        outline.to_zarr(
            store, group=group, mode="w-", encoding=encoding, consolidated=False, compute=False, zarr_format=3
        )
        _stream(lazy, zarr.open_group(store, path=group, mode="r+", use_consolidated=False))


def _stream(variables: dict[Any, xr.Variable], group: Any) -> None:
    """Write a model's chunks together, so that what its variables share is read once and is not held long."""
    graph, steps = dict[Any, Any](), dict[int, list[Any]]()
    for name, variable in variables.items():
        target, array = group[name], variable.data
        graph |= array.dask
        for index in np.ndindex(array.numblocks):
            graph[key := (f"write-{name}", *index)] = (
                partial(target.set_block_selection, index),
                (array.name, *index),
            )
            steps.setdefault(index[0] if variable.dims[:1] == ("model",) else -1, []).append(key)
    for keys in steps.values():
        # The path may exist on this machine alone, so a cluster's workers must not be asked to write it.
        get(cull(graph, keys)[0], keys, num_workers=2)
