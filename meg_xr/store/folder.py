"""An output folder, on disk or at an fsspec URL, that the toolkit has claimed as its own."""

import json
import os
import posixpath
import re
import uuid
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from importlib import metadata
from typing import Any
from urllib.parse import quote, unquote

import xxhash
from fsspec.core import url_to_fs
from fsspec.implementations.local import LocalFileSystem

from meg_xr import __version__
from meg_xr.errors import InputError

Location = str | os.PathLike[str]

FORMAT = 1
OWN_PREFIX = ".meg_xr-"  # the marker, and files that are still being written
_MARKER = f"{OWN_PREFIX}store.json"
_LIBRARIES = "numpy scipy xarray zarr dask mne mne-bids torch transformers spacy gensim wordfreq"


@cache
def library_versions() -> dict[str, str]:
    """Versions of this package and of the libraries that shape its numbers."""
    versions = {"meg_xr": __version__}
    for name in _LIBRARIES.split():
        with suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    return versions


def _checksum(text: str) -> str:
    return xxhash.xxh3_64_hexdigest(text.encode())


def _note(name: str) -> str:
    return f"exports/{quote(name, safe='')}"


def scratch_name() -> str:
    return f"{OWN_PREFIX}{uuid.uuid4().hex}"


def is_scratch(name: str) -> bool:
    return re.fullmatch(rf"{re.escape(OWN_PREFIX)}[0-9a-f]{{32}}", name) is not None


class Folder:
    """Whole-file reads and atomic writes below one location. Names are relative, with slashes."""

    def __init__(self, location: Location) -> None:
        try:
            # Other processes write here too, so a remembered listing would be stale.
            self.fs, self.root = url_to_fs(os.fspath(location), use_listings_cache=False)
        except (ImportError, ValueError) as error:
            raise InputError(f"Cannot use {location} as a folder: {error}") from error
        self.is_local = isinstance(self.fs, LocalFileSystem)
        self.location: str = self.root if self.is_local else os.fspath(location).rstrip("/")

    def __reduce__(self) -> tuple[type, tuple[str]]:
        # A worker gets the location alone, and uses its own credentials.
        return Folder, (self.location,)

    @classmethod
    def check(cls, location: Location) -> "Folder":
        """Refuse a location that is neither new, empty nor ours. Writes nothing."""
        folder = cls(location)
        if folder.fs.isfile(folder.root):
            raise InputError(f"The output folder {location} is a file. Choose a new or empty folder.")
        names = folder.names()
        others = [name for name in names if not name.startswith(OWN_PREFIX) and name != ".DS_Store"]
        if others and _MARKER not in names and not folder.exists(_MARKER):
            raise InputError(
                f"The output folder {location} holds other files (first: {others[0]}). "
                "Choose a new or empty folder."
            )
        marker = folder.read_record(_MARKER)
        if marker is not None and marker["format"] > FORMAT:
            raise InputError(
                f"{location} has store format {marker['format']}, written by meg_xr "
                f"{marker['versions']['meg_xr']}. This version reads format {FORMAT}; upgrade meg_xr."
            )
        return folder

    @classmethod
    def claim(cls, location: Location) -> "Folder":
        """Open a folder for writing, marking it as ours if it is new or empty."""
        folder = cls.check(location)
        if folder.read_record(_MARKER) is None:
            try:
                folder.write_record(_MARKER, {"format": FORMAT, "versions": library_versions()})
            except (PermissionError, NotADirectoryError, FileExistsError, FileNotFoundError) as error:
                raise InputError(f"Cannot write to the output folder {location}: {error}") from error
        return folder

    @classmethod
    def existing(cls, location: Location) -> "Folder":
        """Open a folder that an earlier call claimed."""
        if not cls(location).exists(_MARKER):
            raise InputError(f"{location} is not an output folder of meg_xr. Run the study first.")
        return cls.check(location)

    def path(self, name: str) -> str:
        return posixpath.join(self.root, name)

    def url(self, name: str) -> str:
        return posixpath.join(self.location, name)

    def exists(self, name: str) -> bool:
        return bool(self.fs.exists(self.path(name)))

    def names(self, name: str = "") -> list[str]:
        try:
            paths = self.fs.ls(self.path(name), detail=False)
        except (FileNotFoundError, NotADirectoryError):
            return []
        return sorted(filter(None, map(posixpath.basename, paths)))

    def read(self, name: str) -> bytes | None:
        try:
            with self.fs.open(self.path(name), "rb") as file:
                return bytes(file.read())
        except (FileNotFoundError, NotADirectoryError):
            return None

    def write(self, name: str, content: bytes | memoryview) -> None:
        """Readers see the old file or the new one, never a part."""
        path = self.path(name)
        if not self.is_local:
            self.fs.pipe_file(path, bytes(content))
            return
        scratch = posixpath.join(posixpath.dirname(name), scratch_name())
        self.fs.makedirs(posixpath.dirname(path), exist_ok=True)
        try:
            self.fs.pipe_file(self.path(scratch), content)
            os.replace(self.path(scratch), path)  # noqa: PTH105
        except OSError:
            self.remove(scratch)
            raise

    def remove(self, name: str) -> None:
        with suppress(FileNotFoundError):
            self.fs.rm(self.path(name), recursive=True)

    def write_record(self, name: str, record: Any) -> None:
        """Write JSON together with its checksum."""
        body = json.dumps(record)
        self.write(name, f'{{"checksum": "{_checksum(body)}", "record": {body}}}'.encode())

    def read_record(self, name: str) -> Any:
        """What ``write_record`` wrote, or None if the file is absent or damaged."""
        with suppress(ValueError, KeyError, TypeError):
            saved = json.loads(self.read(name) or b"")
            if _checksum(json.dumps(saved["record"])) == saved["checksum"]:
                return saved["record"]
        return None

    def reserve(self, names: Iterable[str]) -> None:
        """Note that these top-level outputs are ours, refusing any that the user put there first."""
        for name in names:
            note = _note(name)
            if self.exists(name) and not self.exists(note):
                raise InputError(f"{self.url(name)} was not written by meg_xr. Move it, and run again.")
            if not self.exists(note):
                self.write(note, name.encode())

    def release(self, name: str) -> None:
        """Remove a reserved output."""
        self.remove(name)
        self.remove(_note(name))

    def reserved(self, prefix: str) -> list[str]:
        """The reserved outputs whose names start with ``prefix``."""
        names = [unquote(note) for note in self.names("exports")]
        return [name for name in names if name.startswith(prefix)]
