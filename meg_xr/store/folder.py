"""An output folder, on disk or at an fsspec URL, that the toolkit has claimed as its own."""

import json
import os
import posixpath
import re
import shutil
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from importlib import metadata
from pathlib import Path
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
_COLONS = "\0"
_LIBRARIES = "numpy scipy xarray zarr dask mne mne-bids torch transformers spacy gensim wordfreq"


@cache
def library_versions() -> dict[str, str]:
    """Versions of this package and of the libraries that shape its numbers."""
    versions = {"meg_xr": __version__}
    for name in _LIBRARIES.split():
        with suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    return versions


def checksum(content: str | bytes) -> str:
    return xxhash.xxh3_64_hexdigest(content.encode() if isinstance(content, str) else content)


def _note(name: str) -> str:
    return f"exports/{quote(name, safe='')}"


def scratch_name() -> str:
    return f"{OWN_PREFIX}{uuid.uuid4().hex}"


def is_scratch(name: str) -> bool:
    return re.fullmatch(rf"{re.escape(OWN_PREFIX)}[0-9a-f]{{32}}", name) is not None


@contextmanager
def atomic_file(path: Path) -> Iterator[Path]:
    """A scratch file that takes the name ``path`` when the block ends well, and is removed otherwise."""
    scratch = path.with_name(scratch_name())
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        yield scratch
        os.replace(scratch, path)  # noqa: PTH105
    except BaseException:
        scratch.unlink(missing_ok=True)
        raise


class Folder:
    """Whole-file reads and atomic writes below one location. Names are relative, with slashes."""

    def __init__(self, location: Location) -> None:
        # fsspec takes any "::" for a link in a chain of URLs, as in "simplecache::s3://bucket".
        protocols, is_url, path = os.fspath(location).rpartition("://")
        if is_url:
            try:
                # Other processes write here too, so a remembered listing would be stale.
                self.fs, root = url_to_fs(
                    f"{protocols}://{path.replace('::', _COLONS)}", use_listings_cache=False
                )
            except (ImportError, ValueError) as error:
                raise InputError(f"Cannot use {location} as a folder: {error}") from error
            self.root: str = root.replace(_COLONS, "::")
        else:
            self.fs, self.root = LocalFileSystem(), Path(path).expanduser().absolute().as_posix()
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

    def files(self, name: str = "") -> list[str]:
        """Every file at or below ``name``."""
        paths = self.fs.find(self.path(name).rstrip("/"))
        return [posixpath.relpath(path, self.root) for path in paths if not path.endswith("/")]

    def read(self, name: str) -> bytes | None:
        try:
            with self.fs.open(self.path(name), "rb") as file:
                return bytes(file.read())
        except (FileNotFoundError, NotADirectoryError):
            return None

    def write(self, name: str, content: bytes | memoryview) -> None:
        """Readers see the old file or the new one, never a part."""
        if not self.is_local:
            self.fs.pipe_file(self.path(name), bytes(content))
            return
        with atomic_file(Path(self.path(name))) as scratch:
            scratch.write_bytes(content)

    def take(self, staging: "Folder", source: str, name: str) -> None:
        """Move a file here from a local folder."""
        if not self.is_local:
            self.write(name, Path(staging.path(source)).read_bytes())
            return
        Path(self.path(name)).parent.mkdir(parents=True, exist_ok=True)
        shutil.move(staging.path(source), self.path(name))

    def remove(self, name: str, *, prune: bool = False) -> None:
        """Remove a file or a tree, and with ``prune`` the folders that this leaves empty."""
        if not self.is_local:
            for file in self.files(name):  # fsspec's rm would expand any "*" or "[" in the location
                with suppress(FileNotFoundError):
                    self.fs.rm_file(self.path(file))
            return
        with suppress(FileNotFoundError):
            self.fs.rm(self.path(name), recursive=True)
        with suppress(OSError):
            for parent in Path(name).parents[:-1] if prune else ():
                with suppress(FileNotFoundError):
                    Path(self.root, parent).rmdir()

    def write_record(self, name: str, record: Any) -> None:
        """Write JSON together with its checksum."""
        body = json.dumps(record)
        self.write(name, f'{{"checksum": "{checksum(body)}", "record": {body}}}'.encode())

    def read_record(self, name: str) -> Any:
        """What ``write_record`` wrote, or None if the file is absent or damaged."""
        with suppress(ValueError, KeyError, TypeError):
            saved = json.loads(self.read(name) or b"")
            if checksum(json.dumps(saved["record"])) == saved["checksum"]:
                return saved["record"]
        return None

    def require_own(self, names: Iterable[str]) -> None:
        """Refuse outputs that the user put there, or changed after ``export`` wrote them."""
        for name in filter(self.exists, names):
            known = self.read_record(_note(name))
            if not self.exists(_note(name)) or (known and checksum(self.read(name) or b"") not in known):
                how = " as it is now" if known else ""
                raise InputError(f"{self.url(name)} was not written by meg_xr{how}. Move it, and run again.")

    def reserve(self, names: Iterable[str]) -> None:
        """Note that these top-level outputs are ours, refusing any that the user put there first."""
        for name in names:
            self.require_own([name])
            if not self.exists(_note(name)):
                self.write(_note(name), name.encode())

    def export(self, name: str, content: bytes) -> None:
        """Write a file for the user, noting its checksum, so that their edit of it is never overwritten."""
        self.require_own([name])
        if (before := self.read(name)) != content or not self.read_record(_note(name)):
            self.write_record(_note(name), [checksum(content), checksum(before or content)])
            self.write(name, content)

    def release(self, name: str) -> None:
        """Remove a reserved output."""
        self.remove(name)
        self.remove(_note(name))

    def reserved(self, prefix: str) -> list[str]:
        """The reserved outputs whose names start with ``prefix``."""
        names = [unquote(note) for note in self.names("exports")]
        return [name for name in names if name.startswith(prefix)]
