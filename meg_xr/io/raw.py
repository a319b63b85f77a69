"""Open a recording's signal with MNE, leaving its dataset untouched."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import mne
import numpy as np

from meg_xr.errors import InputError
from meg_xr.io.bids import Entry, entities
from meg_xr.io.channels import matched_rows
from meg_xr.io.mne_warnings import collected

_POINTERS = (b"/annex/objects", b"version https://git-lfs")


@contextmanager
def open_raw(entry: Entry, warned: list[str] | None = None) -> Iterator["mne.io.BaseRaw"]:
    """The recording, not loaded, with the channel types, bad channels and positions of its BIDS sidecars.

    The readers' warnings are added to ``warned``. Those of its ``Header`` are passed on, so others need not be.
    """
    for file in signal_files(entry):
        require_fetched(file)
    entry, found = entry.in_dataset() or entry, list[str]()
    assert entry.raw is not None
    with tempfile.TemporaryDirectory(prefix="meg_xr-") as scratch:
        try:
            with collected(found):
                raw = _read_bids(entry, Path(scratch), found) if entry.root else _read_file(entry.raw)
        except (InputError, MemoryError):
            raise
        except Exception as error:  # the readers of damaged files raise anything, even IndexError
            cause = f"{type(error).__name__}: {error}".replace(scratch, str(entry.root))
            raise InputError(
                f"MNE cannot read {entry.raw} ({cause}). Check that it and its sidecars are whole."
            ) from error
        if warned is not None:
            warned += [message.replace(scratch, str(entry.root)) for message in found]
        yield raw


def _read_file(path: Path) -> "mne.io.BaseRaw":
    name = path.name.lower()
    if name.endswith((".fif", ".fif.gz")):  # as in mne-bids; only MEG channels are refused for it
        return mne.io.read_raw_fif(path, allow_maxshield=True)
    # `read_raw` knows EGI's format only as .mff.
    return mne.io.read_raw_egi(path) if name.endswith(".raw") else mne.io.read_raw(path)


def _read_bids(entry: Entry, root: Path, warned: list[str]) -> "mne.io.BaseRaw":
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
    path = mne_bids.get_bids_path_from_fname(folder / entry.raw.name, check=False)
    path.update(root=root, datatype=entry.datatype, extension=entry.raw.suffix or ".pdf", check=False)
    if channels := entry.sidecar("channels.tsv"):
        require_fetched(channels)
        rows, unlisted = matched_rows(channels, mne_bids.read_raw_bids(path).info)
        rows.to_csv(folder / f"{stem}_channels.tsv", sep="\t", index=False)
        warned.clear()  # the second reading repeats what still holds
        if unlisted:
            warned.append(f"Its channels.tsv lacks {unlisted[:5]}, which keep the recording's types.")
    for ending, sidecar in _position_files(entry).items():
        require_fetched(sidecar)
        (folder / f"{stem}_{ending}").symlink_to(sidecar)
    return mne_bids.read_raw_bids(path)


def _position_files(entry: Entry) -> dict[str, Path]:
    """The electrodes and the coordinate system of one space."""
    electrodes, system = entry.sidecar("electrodes.tsv"), entry.sidecar("coordsystem.json")
    if electrodes is None:
        return {}
    own = electrodes.with_name(electrodes.name.replace("electrodes.tsv", "coordsystem.json"))
    system = own if own.exists() else system
    return {"electrodes.tsv": electrodes} | ({"coordsystem.json": system} if system else {})


def has_mixed_rates(raw: "mne.io.BaseRaw", picks: np.ndarray) -> bool:
    """Whether an EDF, BDF or GDF file holds some of these channels at a lower rate.

    MNE resamples whatever piece of them is read, so they are right only if read whole.
    """
    # MNE has no public account of each channel's own rate.
    layout = raw._raw_extras[0]
    if not isinstance(layout, dict) or "max_samp" not in layout:
        return False
    return bool((layout["n_samps"][layout["sel"][raw._read_picks[0][picks]]] != layout["max_samp"]).any())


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
