"""Names for content: of settings, arrays, tables and files."""

import hashlib
import numbers
import os
import time
from collections.abc import Mapping
from functools import cache
from io import BufferedReader
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
import xxhash

from meg_xr.store.folder import Folder, Location

_CACHED_FROM_BYTES = 32_000_000
_SETTLED_SECONDS = 2.0  # the coarsest step of a file system's clock
_SAMPLES, _SAMPLE_BYTES = 16, 4096
_FILE_VERSION = 2  # under version 1, a replaced file's units could be stored under the earlier file's digest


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
            hasher.update(repr((array.shape, [_cell(item) for item in array.flat])).encode())
    else:
        raise TypeError(f"Cannot digest a {type(value).__name__}.")


def row_digests(table: np.ndarray) -> np.ndarray:
    """A number for each row's content, so that any selection of rows is named without another pass."""
    seed, rows = xxhash.xxh3_64_intdigest(table.dtype.str.encode()), np.ascontiguousarray(table)
    return np.fromiter((xxhash.xxh3_64_intdigest(row, seed) for row in rows), np.uint64, len(rows))


def _cell(item: Any) -> str | list[str]:
    """A missing value is not the word "None", and a long array prints with a gap."""
    if isinstance(item, str):
        return str(item)
    return [digest(item) if isinstance(item, np.ndarray) else str(item)]


@cache
def code_digest() -> str:
    """Digest of this package's code, for units that are cheap to redo and have no version of their own."""
    root = Path(__file__).parents[1]
    files = sorted(file for file in root.rglob("*") if file.suffix in (".py", ".html"))
    return digest([xxhash.xxh3_128_hexdigest(file.read_bytes()) for file in files])


def file_digest(path: Location, out: Location | None = None) -> str:
    """Digest of a file's content. A large file's is remembered in ``out`` until anything touches the file."""
    with Path(path).open("rb") as stream:
        stat = os.fstat(stream.fileno())
        # On Windows ctime is the time of creation, and does not show a change.
        if out is None or stat.st_size < _CACHED_FROM_BYTES or os.name == "nt":
            return _read_digest(stream)
        folder, state = Folder.claim(out), _state(stream)
        name = f"digests/{digest(Path(path).resolve())}.json"
        if (known := folder.read_record(name)) and known["state"] == state:
            return str(known["digest"])
        # A second change within the same tick of the clock would leave the times as they are.
        is_settled = time.time() - stat.st_ctime > _SETTLED_SECONDS
        found = _read_digest(stream)
        if is_settled and _state(stream) == state:
            folder.write_record(name, {"state": state, "digest": found})
        return found


def _read_digest(stream: BufferedReader) -> str:
    stream.seek(0)
    return digest(hashlib.file_digest(stream, xxhash.xxh3_128).hexdigest(), _FILE_VERSION)  # type: ignore[arg-type]


def _state(stream: BufferedReader) -> str:
    """No program can set ctime back, as ``cp -p`` does mtime. The samples are for mounts that keep none."""
    stat, samples = os.fstat(stream.fileno()), xxhash.xxh3_128()
    for number in range(_SAMPLES):
        stream.seek(number * (stat.st_size - _SAMPLE_BYTES) // (_SAMPLES - 1))
        samples.update(stream.read(_SAMPLE_BYTES))
    marks = (stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns, stat.st_ino)
    return digest(marks, samples.hexdigest(), _FILE_VERSION)
