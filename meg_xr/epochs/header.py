"""What a recording's header tells, without reading its signal."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import mne
import numpy as np
import pandas as pd

from meg_xr.epochs.annotations import Span, as_spans, event_spans
from meg_xr.errors import InputError
from meg_xr.io.bids import Entry
from meg_xr.io.layout import CTF_COIL, INTRACRANIAL, POSITION
from meg_xr.io.mne_warnings import collected
from meg_xr.io.raw import has_mixed_rates, open_raw, signal_files
from meg_xr.io.sensors import sensor_table

MEG_TYPES = ("mag", "grad")
BRAIN_TYPES = (*MEG_TYPES, "eeg", *INTRACRANIAL)


@dataclass
class Header:
    rate: float
    n_samples: int
    highpass: float
    channels: pd.DataFrame  # all of them, picked or not
    bads: list[str]
    spans: list[Span]
    files: list[Path]
    loaded_bytes: int  # of a format that MNE can only load whole
    shielded: bool  # recorded with MaxShield, and not yet through MaxFilter
    warnings: list[str]


def read_header(entry: Entry, montage: Any) -> Header:
    if entry.rivals:
        raise InputError(
            f"{entry.raw} and {entry.rivals[0].name} are processed copies of one run (proc- or desc-). "
            "List the files to use as meg_xr.Recording, or move the others to derivatives/."
        )
    warned: list[str] = []
    with open_raw(entry, warned) as raw:
        notes = raw.annotations
        spans = as_spans(notes.onset - raw.first_time, notes.duration, map(str, notes.description))
        described = entry.in_dataset()
        if described and isinstance(described.words, Path) and described is not entry:
            spans += event_spans(described.words)
        files = [*signal_files(entry), *(Path(name) for name in raw.filenames if name)]
        channels = placed_channels(raw.info, montage, entry.raw, warned)
        whole = raw.preload or has_mixed_rates(raw, np.flatnonzero(channels["sensor_type"] != "stim"))
        return Header(
            raw.info["sfreq"],
            int(raw.n_times),
            raw.info["highpass"],
            channels,
            list(raw.info["bads"]),
            spans,
            [file for file in dict.fromkeys(file.resolve() for file in files) if file.is_file()],
            20 * len(raw.ch_names) * int(raw.n_times) if whole else 0,
            bool(raw.info.get("maxshield")),
            warned,
        )


def placed_channels(info: Any, montage: Any, source: Any, warned: list[str]) -> pd.DataFrame:
    """The table of all channels, with the montage's positions for the electrodes that have none."""
    table = sensor_table(info)
    lacking = table["sensor_type"].isin(["eeg", *INTRACRANIAL]) & table[POSITION[0]].isna()
    if montage is None:
        return table
    try:
        with collected(warned):
            placed = sensor_table(info.copy().set_montage(montage, match_case=False, on_missing="ignore"))
    except (ValueError, TypeError) as error:
        raise InputError(f"Cannot place the sensors of {source} with montage={montage!r}: {error}") from None
    if (
        lacking.any()
        and placed[POSITION[0]][~table["sensor_type"].isin([*MEG_TYPES, "ref_meg"])].isna().all()
    ):
        raise InputError(
            f"The montage {montage!r} has none of the electrodes of {source}, whose names are like "
            f"{table.index[lacking][:3].tolist()}. Give the montage of that cap."
        )
    table.loc[lacking, list(POSITION)] = placed.loc[lacking, list(POSITION)]
    return table


def are_apart(one: pd.DataFrame, other: pd.DataFrame) -> bool:
    """Whether two recordings' channels are those of different systems, such as MEG and EEG."""
    ours, theirs = (set(table.index[table["sensor_type"].isin(BRAIN_TYPES)]) for table in (one, other))
    return bool(ours and theirs and ours.isdisjoint(theirs))


def picked_sensors(
    channels: pd.DataFrame, beside: list[pd.DataFrame], picks: Any, source: Any
) -> pd.DataFrame:
    """The channels that ``picks`` names by type or name; by default, the brain's.

    They may all be among those of the other systems that recorded ``beside`` this one.
    """
    wanted = list(BRAIN_TYPES) if picks is None else [picks] if isinstance(picks, str) else list(picks)
    wanted += list(MEG_TYPES) if "meg" in wanted else []
    table = pd.concat([channels, *beside])
    known = {*mne.io.get_channel_type_constants(), "meg", *table.index.tolist()}
    chosen = table["sensor_type"].isin(wanted).to_numpy() | table.index.isin(wanted)
    unknown = [name for name in wanted if name not in known]
    if unknown or not chosen.any():
        raise InputError(
            f"{source} has no channel with the type or name {(unknown or wanted)!r}. Its types are "
            f"{list(table['sensor_type'].unique())}; choose among them with picks=."
        )
    return channels[chosen[: len(channels)]]


def compensation_grade(sensors: pd.DataFrame) -> int | None:
    """The grade of a CTF system's gradient compensation; None for other sensors."""
    coils = [coil for coil in sensors["sensor_coil"].tolist() if coil & 0xFFFF == CTF_COIL]
    return coils[0] >> 16 if coils else None
