"""Join the epochs of many recordings into one labelled array, lazily where they are stored."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import dask.array as da
import numpy as np
import pandas as pd
import xarray as xr
from dask.highlevelgraph import HighLevelGraph

from meg_xr.errors import InputError
from meg_xr.io.bids import natural
from meg_xr.io.item_lists import whole_stories
from meg_xr.io.layout import GROUP, INTRACRANIAL, NEIGHBOURS, with_layout
from meg_xr.io.sensors import as_coords
from meg_xr.io.word_file import LABEL
from meg_xr.io.words import understood
from meg_xr.schema import EPOCH_DIMS, SENSOR_CHUNK, VARIABLES, text
from meg_xr.store import digest
from meg_xr.timelines import Timeline, as_attribute

_MOST_LAID_OUT = 3000  # sensors in one array; for more, neighbours are found only if a test needs them
_TAKEN = {*EPOCH_DIMS, "session", "feature", *(dim for v in VARIABLES.values() for dim in v.dims.split())}


@dataclass(eq=False)
class Part:
    """One recording's share of the epochs."""

    subject: str
    session: str
    story: str
    file: str
    sfreq: float
    labels: list[str]  # of the epochs that were kept, in the order of their data
    dropped: list[dict[str, str]]  # word, text, reason
    sensors: pd.DataFrame  # the sensor coordinates, a row per sensor
    bads: dict[str, str]  # sensor: reason
    clocks: list[pd.Series]  # on each of its clocks, the onset of every word heard, selected or not
    highpass: tuple[float, ...]  # Hz: each filter that it is known to have passed
    channels: pd.DataFrame | None = None  # the whole array that `sensors` were picked from

    def inventory(self) -> dict[str, Any]:
        n_kept = len(set(self.labels) - {drop["word"] for drop in self.dropped})
        return {
            **{name: getattr(self, name) for name in ("subject", "session", "story", "file", "sfreq")},
            "n_words": n_kept + len(self.dropped),
            "n_kept": n_kept,
            "dropped": self.dropped,
            "bad_sensors": [{"sensor": name, "reason": reason} for name, reason in self.bads.items()],
        }

    def drop(self, reasons: Mapping[str, str], words: pd.DataFrame) -> None:
        """Note why these words have no epoch."""
        texts = words["text"].loc[list(reasons)]
        self.dropped += [{"word": word, "text": texts[word], "reason": why} for word, why in reasons.items()]


def story_names(words: pd.DataFrame) -> str:
    """What the inventory calls a recording's words."""
    return ", ".join(map(str, whole_stories(words).unique()))


def word_coords(words: pd.DataFrame) -> dict[str, Any]:
    """A word table as coordinates on ``word``. A column named like a dimension gets the prefix "word_"."""
    coords = {"word": ("word", text(words.index))}
    for name, column in words.drop(columns=LABEL, errors="ignore").items():
        numeric = column.dtype.kind in "fiub" and name not in ("text", "story")
        values = column.to_numpy() if numeric else text(column.astype(object).where(column.notna(), ""))
        if numeric and values.dtype == object:
            values = column.to_numpy(dtype=float, na_value=np.nan)
        coords[f"word_{name}" if name in _TAKEN else str(name).replace("/", "_")] = ("word", values)
    return coords


def assemble(
    parts: list[Part],
    arrays: dict[Part, Any],
    words: pd.DataFrame,
    times: np.ndarray,
    settings: dict[str, Any],
) -> xr.DataArray:
    """The epochs, from each part's (word, sensor, time) array. NumPy arrays are taken out of ``arrays``.

    ``words`` is the whole stimulus, with any words that were not selected.
    """
    timelines = [Timeline(p.subject, p.session, onsets, p.highpass) for p in parts for onsets in p.clocks]
    about = as_attribute(timelines, words) | {"reading": json.dumps(understood(words))}
    heard = {word for part in parts for word in [*part.labels, *(drop["word"] for drop in part.dropped)]}
    words = words[words.index.isin(heard)]
    sensors = _all_sensors(parts)
    subjects = list(dict.fromkeys(part.subject for part in parts))
    apart = settings["session"] == "all"
    sessions = sorted({part.session for part in parts}, key=natural) if apart else [""]
    cells: dict[tuple[int, int], _Cell] = {}
    for i, subject in enumerate(subjects):
        own = [part for part in parts if part.subject == subject and part.labels]
        systems = _systems(own)
        usable = np.any([_usable_sensors(system, sensors.index) for system in systems], axis=0)
        for j, session in enumerate(sessions):
            present = [
                [part for part in system if not apart or part.session == session] for system in systems
            ]
            cells[i, j] = _Cell(present, words, sensors.index, usable)
        if not any(cells[i, j].has_words for j in range(len(sessions))):
            raise InputError(
                f"{systems[0][0].file} and {systems[-1][0].file} have other sensors, and no word in one session, "
                f"so no epoch of {subject!r} is whole. Choose one system with picks=, tasks= or session=."
            )
    shape = (len(words), len(sensors), len(times), len(subjects), len(sessions))
    lazy = any(isinstance(array, da.Array) for array in arrays.values())
    data = _lazy(cells, arrays, shape, apart) if lazy else _eager(cells, arrays, shape, apart)
    coords = {
        **word_coords(words),
        **as_coords(sensors),
        "time": times,
        "subject": text(subjects),
        **({"session": text(sessions)} if apart else {}),
    }
    attrs = {"inventory": json.dumps([p.inventory() for p in parts]), "preprocessing": json.dumps(settings)}
    dims = (*EPOCH_DIMS, "session")[: data.ndim]
    return xr.DataArray(data, dims=dims, coords=coords, attrs=attrs | about, name="epochs")


def _all_sensors(parts: list[Part]) -> pd.DataFrame:
    """Every sensor, in order of appearance, with the first position that is known for it."""
    patients = _name_contacts(parts)
    stacked = pd.concat([part.sensors for part in parts])
    kinds = stacked.groupby(level=0, sort=False)["sensor_type"].unique()
    for name, found in kinds.items():
        if len(found) > 1:
            raise InputError(
                f"The sensor {name!r} is {found[0]} in one recording and {found[1]} in another. "
                "Give it one type, or two names."
            )
    whole = pd.concat([stacked, *(part.channels for part in parts if part.channels is not None)])
    whole = whole[whole["sensor_type"].isin(stacked["sensor_type"])].groupby(level=0, sort=False).first()
    arrays = [array for _, array in whole.groupby([patients.get(name, "") for name in whole.index])]
    blank = {NEIGHBOURS: "", GROUP: ""}
    arrays = [
        with_layout(array) if len(array) <= _MOST_LAID_OUT else array.assign(**blank) for array in arrays
    ]
    return pd.concat(arrays).loc[kinds.index].astype(dict.fromkeys(blank, object))


def _name_contacts(parts: list[Part]) -> dict[str, str]:
    """With several patients, call contact G1 of patient 01 "01:G1". Returns each such name's patient."""
    if len({part.subject for part in parts if part.sensors["sensor_type"].isin(INTRACRANIAL).any()}) < 2:
        return {}
    patients: dict[str, str] = {}
    for part in parts:
        channels = part.sensors if part.channels is None else part.channels
        contacts = channels.index[channels["sensor_type"].isin(INTRACRANIAL)]
        names = {name: f"{part.subject}:{name}" for name in contacts}
        part.sensors, part.channels = part.sensors.rename(index=names), channels.rename(index=names)
        part.bads = {names.get(name, name): reason for name, reason in part.bads.items()}
        patients |= dict.fromkeys(names.values(), part.subject)
    return patients


def _systems(parts: list[Part]) -> list[list[Part]]:
    """A subject's recordings, apart where they share no sensor, as those of an MEG and an EEG system."""
    systems: list[list[Part]] = []
    for part in parts:
        own = next((s for s in systems if part.sensors.index.isin(s[0].sensors.index).any()), None)
        if own is None:
            systems.append(own := [])
        own.append(part)
    return systems


def _usable_sensors(parts: list[Part], sensors: pd.Index) -> np.ndarray:
    """Which sensors are there and good in all of these recordings. Notes those that some lack."""
    usable = np.ones(len(sensors), dtype=bool)
    had = sensors.isin([name for part in parts for name in part.sensors.index.tolist()])
    for part in parts:
        lacking = ~sensors.isin(part.sensors.index)
        part.bads |= dict.fromkeys(sensors[lacking & had], "not in this recording")
        usable &= ~lacking & ~sensors.isin(list(part.bads))
    if not usable.any():
        raise InputError(
            f"No sensor is present and good in all recordings of {parts[0].subject!r}. Check picks and bads."
        )
    return usable


class _Cell:
    """Where the parts of one subject and session go. A word has an epoch only if every system has it."""

    def __init__(
        self, systems: list[list[Part]], words: pd.DataFrame, sensors: pd.Index, usable: np.ndarray
    ) -> None:
        self.parts = [part for system in systems for part in system]
        rows = {part: words.index.get_indexer(pd.Index(part.labels)) for part in self.parts}
        counts = [
            np.bincount(
                np.concatenate([np.zeros(0, int), *map(rows.__getitem__, system)]), minlength=len(words)
            )
            for system in systems
        ]
        whole = np.all(counts, axis=0)
        for part, own in rows.items():
            part.drop(
                dict.fromkeys(words.index[own[~whole[own]]], "the other sensors lack this epoch"), words
            )
        self.rows = [_as_slice(own) for own in rows.values()]
        # For each sensor of the result, its place in each part; -1 if it does not come from there.
        self.columns = [np.where(usable, part.sensors.index.get_indexer(sensors), -1) for part in self.parts]
        self.absent, self.usable, self.has_words = _as_slice(np.flatnonzero(~whole)), usable, whole.any()
        # Where words are averaged, how many recordings have each of a part's words.
        repeats = [own[rows[part]] for system, own in zip(systems, counts, strict=True) for part in system]
        self.repeats = [own.astype(np.float32) if np.max(counts) > 1 else None for own in repeats]


def _as_slice(index: np.ndarray) -> Any:
    """A run of indices as a slice, which copies faster and makes a smaller task."""
    if len(index) and np.array_equal(index, np.arange(index[0], index[0] + len(index))):
        return slice(int(index[0]), int(index[0]) + len(index))
    return index.astype(np.int32)


@dataclass
class _Join:
    """Copies pieces of recordings into one block, averaging the words that several of them hold."""

    shape: tuple[int, ...]
    moves: list[
        tuple[Any, Any, Any, Any]
    ]  # per piece: its rows here, its sensors here and there, its repeats
    absent: Any
    unusable: np.ndarray

    def __call__(self, *pieces: np.ndarray) -> np.ndarray:
        return self.fill(np.empty(self.shape[:3], np.float32), pieces).reshape(self.shape)

    def fill(self, block: np.ndarray, pieces: Sequence[np.ndarray]) -> np.ndarray:
        if any(repeats is not None for *_, repeats in self.moves):
            block[:] = 0
        for (rows, here, there, repeats), piece in zip(self.moves, pieces, strict=True):
            both_lists = isinstance(rows, np.ndarray) and isinstance(here, np.ndarray)
            place = (rows[:, None] if both_lists else rows, here)
            if repeats is None:
                block[place] = piece[:, there]
            else:
                block[place] += piece[:, there] / repeats[:, None, None]
        block[self.absent] = np.nan
        block[:, self.unusable] = np.nan
        return block


def _plan(
    cell: _Cell, sensors: slice, shape: tuple[int, ...], chunk: int
) -> tuple[_Join, list[tuple[Part, int]]]:
    """How to make these sensors of a cell, and from which chunks of which parts."""
    moves, sources = [], []
    for part, rows, columns, repeats in zip(cell.parts, cell.rows, cell.columns, cell.repeats, strict=True):
        wanted = columns[sensors]
        for number in np.unique(wanted[wanted >= 0] // chunk).tolist():
            here = np.flatnonzero(wanted // chunk == number)
            moves.append((rows, _as_slice(here), _as_slice(wanted[here] % chunk), repeats))
            sources.append((part, number))
    return _Join(shape, moves, cell.absent, np.flatnonzero(~cell.usable[sensors])), sources


def _eager(
    cells: dict[tuple[int, int], _Cell], arrays: dict[Part, Any], shape: tuple[int, ...], apart: bool
) -> np.ndarray:
    # A subject's values lie together in memory, as the fit reads them.
    data = np.empty(shape[3:] + shape[:3], np.float32)
    for index, cell in cells.items():
        join, sources = _plan(cell, slice(None), shape, shape[1])
        join.fill(data[index], [arrays.pop(part) for part, _ in sources])
    data = data.transpose(2, 3, 4, 0, 1)
    return data if apart else data[..., 0]


def _lazy(
    cells: dict[tuple[int, int], _Cell], arrays: dict[Part, Any], shape: tuple[int, ...], apart: bool
) -> da.Array:
    ones = (1, 1) if apart else (1,)
    chunks = da.core.normalize_chunks((-1, SENSOR_CHUNK, -1, *ones), shape[: 3 + len(ones)])
    layout = [
        [
            (arrays[part].name, str(rows) if isinstance(rows, slice) else rows, columns)
            for part, rows, columns in zip(cell.parts, cell.rows, cell.columns, strict=True)
        ]
        for cell in cells.values()
    ]
    name = f"epochs-{digest(shape, apart, layout)}"
    graph = {}
    for index, cell in cells.items():
        for k, width in enumerate(chunks[1]):
            sensors = slice(k * SENSOR_CHUNK, (k + 1) * SENSOR_CHUNK)
            join, sources = _plan(cell, sensors, (shape[0], width, shape[2], *ones), SENSOR_CHUNK)
            keys = [(arrays[part].name, 0, number, 0) for part, number in sources]
            graph[name, 0, k, 0, *index[: len(ones)]] = (join, *keys)
    layers = HighLevelGraph.from_collections(name, graph, dependencies=list(arrays.values()))
    return da.Array(layers, name, chunks, dtype=np.float32)
