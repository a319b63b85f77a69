"""What a recording's header tells, without reading its signal."""

from pathlib import Path
from typing import Any

import mne
import numpy as np
import pandas as pd

from meg_xr.epochs.annotations import as_spans, event_spans
from meg_xr.errors import InputError
from meg_xr.io.bids import Entry, as_list
from meg_xr.io.layout import CTF_COIL, INTRACRANIAL, POSITION
from meg_xr.io.mne_warnings import collected
from meg_xr.io.raw import has_mixed_rates, open_raw, signal_files
from meg_xr.io.sensors import sensor_table

MEG_TYPES = ("mag", "grad")
BRAIN_TYPES = (*MEG_TYPES, "eeg", *INTRACRANIAL)


class Header:
    """One recording's rate, length, channels and marked stretches, and the files that hold it."""

    def __init__(self, entry: Entry, montage: Any) -> None:
        if entry.rivals:
            raise InputError(
                f"{entry.raw} and {entry.rivals[0].name} are processed copies of one run (proc- or desc-). "
                "List the files to use as meg_xr.Recording, or move the others to derivatives/."
            )
        self.warnings: list[str] = []
        with open_raw(entry, self.warnings) as raw:
            self.rate: float = raw.info["sfreq"]
            self.highpass: float = raw.info["highpass"]
            self.n_samples, self.bads = int(raw.n_times), list(raw.info["bads"])
            self.shielded = bool(raw.info.get("maxshield"))  # MaxShield data, not yet through MaxFilter
            self.channels = placed_channels(raw.info, montage, entry.raw, self.warnings)  # picked or not
            notes = raw.annotations
            self.spans = as_spans(notes.onset - raw.first_time, notes.duration, map(str, notes.description))
            described = entry.in_dataset()
            if described and isinstance(described.words, Path) and described is not entry:
                self.spans += event_spans(described.words)
            files = [*signal_files(entry), *(Path(name) for name in raw.filenames if name)]
            self.files = [file for file in dict.fromkeys(file.resolve() for file in files) if file.is_file()]
            # Some formats can only be loaded whole.
            whole = raw.preload or has_mixed_rates(
                raw, np.flatnonzero(self.channels["sensor_type"] != "stim")
            )
            self.loaded_bytes = 20 * len(raw.ch_names) * self.n_samples if whole else 0


def placed_channels(info: Any, montage: Any, source: Any, warned: list[str]) -> pd.DataFrame:
    """The table of all channels, with the montage's positions for the electrodes that have none."""
    table = sensor_table(info)
    if montage is None:
        return table
    try:
        with collected(warned):
            placed = sensor_table(info.copy().set_montage(montage, match_case=False, on_missing="ignore"))
    except (ValueError, TypeError) as error:
        raise InputError(f"Cannot place the sensors of {source} with montage={montage!r}: {error}") from None
    lacking = table["sensor_type"].isin(["eeg", *INTRACRANIAL]) & table[POSITION[0]].isna()
    electrodes = ~table["sensor_type"].isin([*MEG_TYPES, "ref_meg"])
    if lacking.any() and placed[POSITION[0]][electrodes].isna().all():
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
    wanted = list(BRAIN_TYPES) if picks is None else as_list(picks)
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
