"""Open a recording's signal with MNE, leaving its dataset untouched."""

import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from meg_xr.errors import InputError
from meg_xr.io.bids import Entry, entities

if TYPE_CHECKING:
    import mne

# MNE's `verbose` sets and restores one global level, which threads would leave changed.
QUIET = threading.RLock()
_POINTERS = (b"/annex/objects", b"version https://git-lfs")
_SIDECARS = ("channels.tsv", "electrodes.tsv", "coordsystem.json")


@contextmanager
def open_raw(entry: Entry) -> Iterator["mne.io.BaseRaw"]:
    """The recording, not loaded, with the channel types, bad channels and positions of its BIDS sidecars."""
    import mne

    files = signal_files(entry)
    for file in files:
        require_fetched(file)
    with tempfile.TemporaryDirectory(prefix="meg_xr-") as scratch:
        try:
            with QUIET, mne.use_log_level("error"):
                raw = _read_bids(entry, Path(scratch)) if entry.root else mne.io.read_raw(entry.raw)
        except (InputError, MemoryError):
            raise
        except Exception as error:  # the readers of damaged files raise anything, even IndexError
            cause = f"{type(error).__name__}: {error}".replace(scratch, str(entry.root))
            raise InputError(
                f"MNE cannot read {entry.raw} ({cause}). Check that it and its sidecars are whole."
            ) from error
        yield raw


def _read_bids(entry: Entry, root: Path) -> "mne.io.BaseRaw":
    """Read through a folder of links, since mne-bids writes lock files beside what it reads.

    The events and the participants' table are left out of it, so mne-bids never sees them.
    """
    import mne_bids

    assert entry.raw is not None and entry.root is not None
    folder = root / entry.raw.parent.relative_to(entry.root)
    folder.mkdir(parents=True)
    for path in _companions(entry.raw):
        (folder / path.name).symlink_to(path)
    stem = entry.raw.name.rpartition("_")[0]
    for ending in _SIDECARS:
        if sidecar := entry.sidecar(ending):
            require_fetched(sidecar)
            (folder / f"{stem}_{ending}").symlink_to(sidecar)
    path = mne_bids.get_bids_path_from_fname(folder / entry.raw.name, check=False)
    path.update(root=root, datatype=entry.datatype, extension=entry.raw.suffix or ".pdf", check=False)
    return mne_bids.read_raw_bids(path)


def _companions(raw: Path) -> list[Path]:
    """The file, and those that make one recording with it: .eeg beside .vhdr, or the later splits."""

    def recording(path: Path) -> tuple[dict[str, str], str]:
        return entities(path) | {"split": ""}, path.stem.rpartition("_")[2]

    if entities(raw):
        found = [path for path in raw.parent.iterdir() if recording(path) == recording(raw)]
    else:
        found = [path for path in raw.parent.iterdir() if path.stem == raw.stem]
    parts = {".vhdr": (".eeg", ".vmrk", ".dat"), ".set": (".fdt",)}.get(raw.suffix.lower(), ())
    return sorted(path for path in found if path.suffix == raw.suffix or path.suffix.lower() in parts)


def signal_files(entry: Entry) -> list[Path]:
    """The files that hold the recording, as far as their names tell."""
    if entry.raw is None:
        raise InputError(f"The recording of {entry.words} is missing. Fetch it, or leave that subject out.")
    require_fetched(entry.raw)
    if entry.raw.is_dir():
        return sorted(path for path in entry.raw.rglob("*") if not path.is_dir())
    return _companions(entry.raw)


def require_fetched(path: Path) -> None:
    """Refuse a file that is missing, or that only stands for one in DataLad, git-annex or Git LFS."""
    if not path.exists() and not path.is_symlink():
        raise InputError(f"The file {path} does not exist. Check the path.")
    try:
        small = path.is_file() and path.stat().st_size < 1000
        pointer = not path.exists() or (small and path.read_bytes().startswith(_POINTERS))
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    if pointer:
        raise InputError(
            f"{path} has not been fetched: it is only a pointer to the file. "
            "Get it with `datalad get` (or `git annex get`, `git lfs pull`), or leave that subject out."
        )
