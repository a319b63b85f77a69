"""What a recording's header tells, without reading its signal."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import mne
import pandas as pd

from meg_xr.epochs.assembly import sensor_table
from meg_xr.errors import InputError
from meg_xr.io.bids import Entry
from meg_xr.io.raw import QUIET, open_raw, signal_files
from meg_xr.io.sensors import sensor_coords

BRAIN_TYPES = ("mag", "grad", "eeg", "seeg", "ecog", "dbs")
_BREAKS = ("edge", "bad_acq_skip")  # the annotations across which MNE does not filter


@dataclass
class Header:
    rate: float
    n_samples: int
    highpass: float
    lowpass: float
    sensors: pd.DataFrame
    bads: list[str]
    channels: list[str]  # all of them, picked or not
    bad_spans: list[tuple[float, float, str]]  # onset from the first sample, duration, description
    files: list[Path]
    loaded_bytes: int  # of a format that MNE can only load whole


def read_header(entry: Entry, picks: Any, montage: Any) -> Header:
    with open_raw(entry) as raw:
        notes = raw.annotations
        spans = zip(
            (notes.onset - raw.first_time).tolist(),
            notes.duration.tolist(),
            map(str, notes.description),
            strict=True,
        )
        # In BIDS the events file says which stretches are bad, as it does for mne-bids.
        starts = _BREAKS if entry.root else (*_BREAKS, "bad")
        sensors = picked_sensors(raw.info, picks, montage, entry.raw)
        files = [*signal_files(entry), *(Path(name) for name in raw.filenames if name)]
        return Header(
            raw.info["sfreq"],
            int(raw.n_times),
            raw.info["highpass"],
            raw.info["lowpass"],
            sensors,
            [name for name in raw.info["bads"] if name in sensors.index],
            raw.ch_names,
            [span for span in spans if span[2].lower().startswith(starts)],
            [file for file in dict.fromkeys(file.resolve() for file in files) if file.is_file()],
            12 * len(raw.ch_names) * int(raw.n_times) if raw.preload else 0,
        )


def picked_sensors(info: Any, picks: Any, montage: Any, source: Any) -> pd.DataFrame:
    """The coordinates of the channels that ``picks`` names by type or name; by default, the brain's."""
    if montage is not None:
        try:
            with QUIET, mne.use_log_level("error"):
                info = info.copy().set_montage(montage, match_case=False, on_missing="ignore")
        except (ValueError, TypeError) as error:
            raise InputError(
                f"Cannot place the sensors of {source} with montage={montage!r}: {error}"
            ) from None
    table = sensor_table(sensor_coords(info))
    wanted = list(BRAIN_TYPES) if picks is None else [picks] if isinstance(picks, str) else list(picks)
    wanted += ["mag", "grad"] if "meg" in wanted else []
    known = {*mne.io.get_channel_type_constants(), "meg", *table.index.tolist()}
    chosen = table["sensor_type"].isin(wanted) | table.index.isin(wanted)
    unknown = [name for name in wanted if name not in known]
    if unknown or not chosen.any():
        raise InputError(
            f"{source} has no channel with the type or name {(unknown or wanted)!r}. Its types are "
            f"{list(table['sensor_type'].unique())}; choose among them with picks=."
        )
    return table[chosen]


def segments(spans: Sequence[tuple[float, float, str]], rate: float, n_samples: int) -> list[tuple[int, int]]:
    """The stretches of samples between joins of recordings and gaps in acquisition."""
    found, start = [], 0
    for onset, duration, description in sorted(spans):
        if description.lower().startswith(_BREAKS):
            found.append((start, min(round(onset * rate), n_samples)))
            start = max(start, round((onset + duration) * rate))
    return [(start, stop) for start, stop in [*found, (start, n_samples)] if stop > start]
