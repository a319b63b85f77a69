"""Find the recordings of a study: the files of a BIDS folder, or a list that the user writes."""

import json
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from os import PathLike
from pathlib import Path
from typing import Any

import mne
import pandas as pd

from meg_xr.errors import InputError
from meg_xr.io.mne_warnings import collected
from meg_xr.io.tables import read_text

DATATYPES = ("meg", "eeg", "ieeg")
# The file that MNE opens, for each format that BIDS allows. A BTi recording is a folder with no extension.
EXTENSIONS = (".con", ".sqd", ".fif", ".ds", ".pdf", "", ".vhdr", ".edf", ".bdf", ".set", ".mefd", ".nwb")
_PROCESSING = ("proc", "desc")  # entities that make a file a copy of a recording


@dataclass(frozen=True, eq=False)
class Recording:
    """A raw file that MNE reads, and the words heard in it.

    Parameters
    ----------
    raw
        The path of the recording. A file that lies in a BIDS dataset is read with its sidecars.
    words
        A file that ``read_words`` reads, or a table.
    subject, session
        Their labels in the epochs.
    story
        Names the story where the words do not, and picks one where they hold several.
    offset
        The time in seconds, from the recording's first sample, at which the audio began. It is added to the onsets.
    """

    raw: str | PathLike[str]
    words: str | PathLike[str] | pd.DataFrame
    subject: str = "01"
    session: str = ""
    story: str | None = None
    offset: float = 0.0


@dataclass(frozen=True, eq=False)
class Entry:
    """One recording's files, either of which may be missing, and its place in the study."""

    subject: str
    session: str
    name: str  # the story, unless the words name it
    raw: Path | None
    words: Path | pd.DataFrame | None
    story: str | None = None  # as `Recording.story`
    offset: float = 0.0
    root: Path | None = None
    datatype: str = ""
    entities: dict[str, str] = field(default_factory=dict)
    rivals: tuple[Path, ...] = ()  # other processed copies, with an equal claim to be used

    @property
    def task(self) -> str:
        return self.entities.get("task", "")

    def sidecar(self, ending: str) -> Path | None:
        """The BIDS file such as "channels.tsv" that applies to this recording, by the inheritance rule."""
        if self.root is None:
            return None
        session = f"ses-{self.session}" if self.session else ""
        folder = self.root / f"sub-{self.subject}" / session / self.datatype
        for level in (folder, *folder.parents[: 3 if session else 2]):
            found = [path for path in level.glob(f"*{ending}") if self._applies(path, ending)]
            if found:
                return max(sorted(found), key=lambda path: len(entities(path)))
        return None

    def in_dataset(self) -> "Entry | None":
        """The recording as its BIDS dataset describes it, if it lies in one."""
        if self.root is not None or self.raw is None:
            return self if self.root else None
        found, folder = entities(self.raw), self.raw.parent
        place = [f"{key}-{found[key]}" for key in ("sub", "ses") if key in found]
        named = "sub" in found and folder.name in DATATYPES and _is_raw(self.raw)
        if not named or list(folder.parent.parts[-len(place) :]) != place:
            return None
        return _bids_entry(folder.parents[len(place)], self.raw)

    def without_words(self) -> "Entry":
        """All that a worker needs to open the signal."""
        return replace(self, words=None)

    def _applies(self, path: Path, ending: str) -> bool:
        named = path.name.rpartition("_")[2] == ending and not path.name.startswith(".")
        given = {key: value for key, value in entities(path).items() if key != "space"}
        return named and given.items() <= self.entities.items()


def entities(path: Path) -> dict[str, str]:
    """The key-value pairs in a BIDS file name."""
    return dict(part.split("-", 1) for part in path.name.split("_")[:-1] if "-" in part)


def story_name(path: Path) -> str:
    """The task and run of a BIDS file, or else the file's stem."""
    found = entities(path)
    if "task" not in found:
        return path.stem
    return found["task"] + (f"_run-{found['run']}" if "run" in found else "")


def natural(label: str) -> list[Any]:
    """A sort key that puts 2 before 10."""
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"(\d+)", label))]


def as_list(given: Any) -> list[Any]:
    """The items of an argument that takes one or several. A string or a table is one."""
    return (
        list(given) if isinstance(given, Iterable) and not isinstance(given, str | pd.DataFrame) else [given]
    )


def find_entries(source: Any) -> list[Entry]:
    """The entries of a BIDS root, or of a list of ``Recording``."""
    if isinstance(source, str | PathLike):
        return _bids_entries(Path(source).expanduser().absolute())
    recordings = as_list(source)
    if not recordings or not all(isinstance(recording, Recording) for recording in recordings):
        raise InputError("Give the folder of a BIDS dataset, or a list of meg_xr.Recording(raw=, words=).")
    return [_listed_entry(recording) for recording in recordings]


def _listed_entry(recording: Recording) -> Entry:
    words = recording.words
    if not isinstance(recording.raw, str | PathLike) or not isinstance(words, str | PathLike | pd.DataFrame):
        raise InputError(
            "A Recording takes the path of a raw file, and a path or table of words. "
            "Save a Raw object first, with raw.save('name_raw.fif')."
        )
    raw = Path(recording.raw).expanduser().absolute()
    words = words if isinstance(words, pd.DataFrame) else Path(words).expanduser().absolute()
    story = None if recording.story is None else str(recording.story)
    name = story or story_name(words if isinstance(words, Path) else raw)
    return Entry(str(recording.subject), str(recording.session), name, raw, words, story, recording.offset)


def _bids_entries(root: Path) -> list[Entry]:
    if not root.is_dir():
        problem = "is a file; give raw files as meg_xr.Recording" if root.exists() else "does not exist"
        raise InputError(f"The BIDS folder {root} {problem}. Check the path.")
    patterns = [f"sub-*/{session}{datatype}" for session in ("", "ses-*/") for datatype in DATATYPES]
    folders = sorted((path for p in patterns for path in root.glob(p)), key=lambda path: natural(str(path)))
    entries = [entry for folder in folders for entry in _folder_entries(root, folder)]
    entries = [entry for entry in entries if entry.subject != "emptyroom"]
    if not entries:
        raise InputError(
            f"{root} is not a BIDS dataset: it has no recordings or events in sub-*/[ses-*/]meg, eeg or "
            "ieeg. Give the folder that holds the sub-* folders, or a list of files."
        )
    return entries


def _is_raw(path: Path) -> bool:
    return path.name.rpartition("_")[2].lower() in [path.parent.name + extension for extension in EXTENSIONS]


def _bids_entry(root: Path, path: Path) -> Entry:
    """The entry of a recording, or of an events file that has none."""
    found = entities(path)
    place = (found["sub"], found.get("ses", ""), story_name(path))
    entry = Entry(*place, path, None, root=root, datatype=path.parent.name, entities=found)
    if not _is_raw(path):
        return replace(entry, raw=None, words=path)
    return replace(entry, words=entry.sidecar("events.tsv"))


def _folder_entries(root: Path, folder: Path) -> Iterable[Entry]:
    files = sorted(folder.glob("sub-*_*task-*"), key=lambda path: natural(path.name))
    raws = [path for path in files if _is_raw(path) and entities(path).get("split", "1").lstrip("0") == "1"]
    entries = [_bids_entry(root, raw) for raw in raws]
    events = {path for path in files if path.name.endswith("_events.tsv")}
    entries += [_bids_entry(root, path) for path in sorted(events - {found.words for found in entries})]
    runs: dict[Any, list[Entry]] = {}
    for entry in entries:
        run = sorted(item for item in entry.entities.items() if item[0] not in (*_PROCESSING, "split"))
        runs.setdefault(tuple(run), []).append(entry)
    return sorted(map(_one_copy, runs.values()), key=lambda found: natural(found.name))


def _one_copy(copies: list[Entry]) -> Entry:
    """Of the files of one run, the one as recorded, unless it has no events or needs MaxFilter."""
    if len(copies) == 1:
        return copies[0]
    usable = [copy for copy in copies if copy.raw and copy.words and not _is_shielded(copy.raw)] or copies
    recorded = [copy for copy in usable if not copy.entities.keys() & set(_PROCESSING)]
    if recorded:
        return recorded[0]
    return replace(usable[0], rivals=tuple(copy.raw for copy in usable[1:] if copy.raw))


def _is_shielded(path: Path) -> bool:
    with suppress(Exception), collected([]):  # what is wrong with the file is told if it is used
        return path.suffix == ".fif" and mne.io.read_raw_fif(path, allow_maxshield=True).info["maxshield"]
    return False


def read_sidecar(path: Path | None) -> dict[str, Any]:
    """The fields of a JSON sidecar; none if there is no such file."""
    if path is None or not path.exists():
        return {}
    text = read_text(path)
    try:
        return dict(json.loads(text))
    except (ValueError, TypeError) as error:
        raise InputError(f"{path} is not a valid JSON object: {error}. Mend it.") from None


def select(labels: Iterable[str], asked: Any, what: str, prefix: str) -> list[str]:
    """The ``labels`` that the user asked for, with or without their BIDS prefix, in the order asked."""
    known = list(dict.fromkeys(labels))
    if asked is None:
        return known
    names = [name if name in known else name.removeprefix(prefix) for name in map(str, as_list(asked))]
    unknown = [name for name in names if name not in known]
    if unknown or not names:
        problem = f"There is no {what} {unknown[0]!r}" if names else f"No {what} was chosen"
        raise InputError(f"{problem}. Choose from: {known}.")
    return list(dict.fromkeys(names))
