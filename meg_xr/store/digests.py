"""Names for content: of settings, arrays, tables and files."""

import hashlib
import numbers
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
import xxhash

from meg_xr.store.folder import Folder, Location

_CACHED_FROM_BYTES = 32_000_000


def digest(*values: Any) -> str:
    """A name that depends on the values' content alone, in any process. 30 and 30.0 are the same."""
    hasher = xxhash.xxh3_128()
    _feed(hasher, values)
    return hasher.hexdigest()


def _feed(hasher: xxhash.xxh3_128, value: Any) -> None:
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or value is pd.NA or isinstance(value, bool | str | bytes):
        hasher.update(f"{value!r};".encode())
    elif isinstance(value, numbers.Real):
        hasher.update(
            f"{int(float(value)) if isinstance(value, float) and value.is_integer() else value};".encode()
        )
    elif isinstance(value, os.PathLike):
        _feed(hasher, os.fspath(value))
    elif isinstance(value, Mapping):
        _feed(hasher, ["mapping", *sorted(value.items(), key=lambda item: str(item[0]))])
    elif isinstance(value, list | tuple | range):
        hasher.update(b"[")
        for item in value:
            _feed(hasher, item)
        hasher.update(b"]")
    elif isinstance(value, pd.DataFrame):
        _feed(hasher, [value.index, *((str(name), column) for name, column in value.items())])
    elif isinstance(value, np.ndarray | pd.Index | pd.Series | xr.DataArray):
        array = np.asarray(value)
        if array.dtype.kind in "fiub":
            hasher.update(f"{array.dtype.str}{array.shape}".encode())
            hasher.update(np.ascontiguousarray(array).data)
        else:
            hasher.update(repr((array.shape, [str(item) for item in array.flat])).encode())
    else:
        raise TypeError(f"Cannot digest a {type(value).__name__}.")


def file_digest(path: Location, out: Location | None = None) -> str:
    """Digest of a file's content. For a large file it is remembered in ``out``, by size and mtime."""
    file = Path(path).resolve()
    stat = file.stat()
    folder = Folder.claim(out) if out is not None and stat.st_size >= _CACHED_FROM_BYTES else None
    name = f"digests/{digest(file, stat.st_size, stat.st_mtime_ns)}.json"
    if folder and (known := folder.read_record(name)):
        return str(known)
    with file.open("rb") as stream:
        found = hashlib.file_digest(stream, xxhash.xxh3_128).hexdigest()  # type: ignore[arg-type]
    if folder:
        folder.write_record(name, found)
    return found
