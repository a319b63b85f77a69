"""The stored result of one unit of work.

An attempt writes a zarr group of its own, ``units/KIND/KEY.ATTEMPT.zarr``, and then the manifest
``units/KIND/KEY.json``, which names the attempt and the checksum of each of its files. Attempts never
share a file, so a task that runs twice is harmless, and every read is checked against the manifest.
"""

import itertools
import re
import uuid
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import xxhash
import zarr

from meg_xr.errors import WorkError
from meg_xr.store.digests import digest
from meg_xr.store.folder import FORMAT, Folder, is_scratch, library_versions

_LAZY_PREFIX = "meg-xr-unit-"
_UNIT_FILE = re.compile(r"([0-9a-f]{32})\.(json|[0-9a-f]{12}\.zarr)")


@dataclass
class Output:
    """What a unit computes: numeric arrays, JSON attributes, and chunk shapes (default: whole)."""

    arrays: dict[str, np.ndarray]
    attrs: dict[str, Any] = field(default_factory=dict)
    chunks: dict[str, tuple[int, ...]] = field(default_factory=dict)

    def read(self, name: str) -> np.ndarray:
        return self.arrays[name]

    def lazy(self, name: str) -> Any:
        return self.arrays[name]


@dataclass
class Stored:
    """A finished unit in a folder. Reading gives the right numbers or raises."""

    folder: Folder
    manifest: dict[str, Any]

    @property
    def attrs(self) -> dict[str, Any]:
        return self.manifest["attrs"]

    def is_intact(self) -> bool:
        return all(self._file(name) is not None for name in self.manifest["files"])

    def read(self, name: str) -> np.ndarray:
        layout = self.manifest["arrays"][name]
        array = np.empty(layout["shape"], layout["dtype"])
        for index, region in _grid(layout):
            array[region] = self._chunk(name, index, region)
        return array

    def lazy(self, name: str) -> Any:
        """The array as a Dask array, named by its content."""
        import dask.array as da

        layout = self.manifest["arrays"][name]
        if not all(layout["shape"]):
            return da.from_array(self.read(name))
        key = _LAZY_PREFIX + digest(name, self.manifest["files"])
        graph = {(key, *index): (ChunkReader(self, name, index, region),) for index, region in _grid(layout)}
        chunks = da.core.normalize_chunks(tuple(layout["chunks"]), tuple(layout["shape"]))
        return da.Array(graph, key, chunks, dtype=np.dtype(layout["dtype"]))

    def _file(self, name: str) -> bytes | None:
        content = self.folder.read(f"{self.manifest['group']}/{name}")
        intact = content is not None and xxhash.xxh3_128_hexdigest(content) == self.manifest["files"][name]
        return content if intact else None

    def _chunk(self, name: str, index: tuple[int, ...], region: tuple[slice, ...]) -> np.ndarray:
        # Chunks are uncompressed, so the bytes just checked are the array. zarr would read a lost one as zeros.
        file = _chunk_file(name, index)
        if (content := self._file(file)) is None:
            raise WorkError(
                f"{self.folder.url(self.manifest['group'])}/{file} ({self.manifest['label']}) is missing or "
                "damaged. Run again to redo it."
            )
        layout = self.manifest["arrays"][name]
        chunk = np.frombuffer(content, layout["dtype"]).reshape(layout["chunks"])
        return chunk[tuple(slice(part.stop - part.start) for part in region)]


@dataclass
class ChunkReader:
    unit: Stored
    name: str
    index: tuple[int, ...]
    region: tuple[slice, ...]

    @property
    def content(self) -> list[Any]:
        """All that fixes the values read."""
        manifest = self.unit.manifest
        return [
            manifest["files"][_chunk_file(self.name, self.index)],
            manifest["arrays"][self.name],
            self.index,
        ]

    def __call__(self) -> np.ndarray:
        return self.unit._chunk(self.name, self.index, self.region)


Result = Output | Stored


def _chunk_file(name: str, index: tuple[int, ...]) -> str:
    return ".".join([f"{name}/c", *map(str, index)])


def _grid(layout: dict[str, Any]) -> Iterator[tuple[tuple[int, ...], tuple[slice, ...]]]:
    """Each chunk's index, and the region of the array that it holds."""
    axes = [
        [(start // step, slice(start, min(start + step, size))) for start in range(0, size, step)]
        for size, step in zip(layout["shape"], layout["chunks"], strict=True)
    ]
    for parts in itertools.product(*axes):
        yield tuple(index for index, _ in parts), tuple(region for _, region in parts)


def write_unit(folder: Folder, kind: str, key: str, output: Output, about: dict[str, Any]) -> Stored:
    """Store ``output``. ``about`` (label, settings, time taken) goes into the manifest."""
    files: dict[str, Any] = {}
    group = zarr.create_group(files, attributes={"meg_xr_format": FORMAT})
    layouts = {}
    for name, array in output.arrays.items():
        wanted = output.chunks.get(name, array.shape)
        chunks = tuple(max(1, min(int(step), size)) for step, size in zip(wanted, array.shape, strict=True))
        layouts[name] = {"shape": array.shape, "chunks": chunks, "dtype": array.dtype.newbyteorder("<").str}
        group.create_array(
            name,
            data=array,
            chunks=chunks,
            compressors=None,
            chunk_key_encoding={"name": "default", "separator": "."},
            config={"write_empty_chunks": True},
        )
    path = f"units/{kind}/{key}.{uuid.uuid4().hex[:12]}.zarr"
    contents = {name: buffer.as_numpy_array().data for name, buffer in files.items()}
    manifest = about | {
        "group": path,
        "arrays": layouts,
        "attrs": output.attrs,
        "files": {name: xxhash.xxh3_128_hexdigest(content) for name, content in contents.items()},
        "bytes": sum(content.nbytes for content in contents.values()),
        "versions": library_versions(),
    }
    try:
        for name, content in contents.items():
            folder.write(f"{path}/{name}", content)
        folder.write_record(f"units/{kind}/{key}.json", manifest)
    except OSError:
        folder.remove(path)
        raise
    return Stored(folder, manifest)


def open_unit(folder: Folder, kind: str, key: str) -> Stored | None:
    """The unit, if its manifest is there and whole. Its files are checked as they are read."""
    manifest = folder.read_record(f"units/{kind}/{key}.json")
    return None if manifest is None else Stored(folder, manifest)


def remove_unused(
    folder: Folder, used: Collection[str], *, dry_run: bool = False, keep_unowned: bool = False
) -> tuple[int, int]:
    """Remove the units whose keys are not in ``used``, and abandoned attempts. Returns (units, bytes).

    ``keep_unowned`` spares the units that were not computed for a study.
    """
    removed, paths = set(), [name for name in folder.names() if is_scratch(name)]
    for kind in folder.names("units"):
        # Manifests go first, so that an interrupted removal leaves no unit that claims to be done.
        for name in sorted(folder.names(f"units/{kind}"), key=lambda name: not name.endswith(".json")):
            path, match = f"units/{kind}/{name}", _UNIT_FILE.fullmatch(name)
            current = open_unit(folder, kind, match[1]) if match else None
            is_spared = keep_unowned and current is not None and not current.manifest.get("owned", True)
            if match and (match[1] in used or is_spared):
                is_waste = match[2] != "json" and (current is None or current.manifest["group"] != path)
            else:
                is_waste = bool(match) or is_scratch(name)
                removed |= {match[1]} if match else set()
            paths += [path] * is_waste
    size = sum(folder.fs.du(folder.path(path)) for path in paths)
    for path in [] if dry_run else paths:
        folder.remove(path)
    return len(removed), size
