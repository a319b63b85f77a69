"""Sensors as plain coordinates, and back to MNE. Nothing about the participant is ever copied."""

from typing import Any

import mne
import numpy as np
import pandas as pd
import xarray as xr
from scipy import sparse

from meg_xr.errors import InputError
from meg_xr.io import layout
from meg_xr.io.layout import POSITION
from meg_xr.schema import text

NORMAL = ("sensor_nx", "sensor_ny", "sensor_nz")


def sensor_coords(info: "mne.Info") -> dict[str, Any]:
    """Coordinates on ``sensor`` for every channel of ``info``: its ``sensor_table``, neighbours and group."""
    return as_coords(layout.with_layout(sensor_table(info)))


def as_coords(sensors: pd.DataFrame) -> dict[str, Any]:
    """A table of sensors as coordinates on ``sensor``."""
    columns = {str(name): ("sensor", np.asarray(column)) for name, column in sensors.items()}
    return {"sensor": ("sensor", text(sensors.index)), **columns}


def sensor_table(info: "mne.Info") -> pd.DataFrame:
    """A row for every channel of ``info``, by name: its type, place (m), direction and coil.

    MEG sensors are placed in the device's frame, which all subjects share; electrodes in the head's.
    """
    loc = np.array([channel["loc"] for channel in info["chs"]], dtype=float)
    placed = np.isfinite(loc[:, :3]).all(axis=1) & loc[:, :3].any(axis=1)
    loc[~placed] = np.nan
    types = info.get_channel_types()
    loc[~np.isin(types, ("mag", "grad")), 9:] = np.nan
    columns = {
        "sensor_type": text(types),
        **{name: loc[:, i] for i, name in enumerate(POSITION)},
        **{name: loc[:, 9 + i] for i, name in enumerate(NORMAL)},
        "sensor_coil": [int(channel["coil_type"]) for channel in info["chs"]],
        "sensor_system": int(info.get("kit_system_id") or 0),
    }
    return pd.DataFrame(columns, pd.Index(text(info["ch_names"]), name="sensor"))


def sensor_names(obj: xr.DataArray | xr.Dataset) -> list[str]:
    """The names along ``sensor``."""
    if "sensor" not in getattr(obj, "dims", ()):
        raise InputError("This needs an xarray object with a 'sensor' dimension, such as epochs or scores.")
    return [str(name) for name in obj["sensor"].values]


def sensor_types(obj: xr.DataArray | xr.Dataset) -> np.ndarray:
    """Each sensor's MNE channel type; "misc" where it is not known."""
    return text(_values(obj, "sensor_type", "misc"))


def positions(obj: xr.DataArray | xr.Dataset) -> np.ndarray:
    """(sensor, 3) in metres, NaN where unknown."""
    return np.column_stack([_values(obj, name, np.nan) for name in POSITION]).astype(float)


def _values(obj: xr.DataArray | xr.Dataset, name: str, default: Any) -> np.ndarray:
    count = len(sensor_names(obj))
    return np.broadcast_to(obj[name].values if name in obj.coords else default, count)


def sample_rate(times: np.ndarray) -> float:
    """The rate of evenly spaced times, in Hz; 0 for a single one."""
    return float(np.round((len(times) - 1) / np.ptp(times), 6)) if len(times) > 1 else 0.0


def new_info(names: list[str], sfreq: float, types: list[str] | str, kit_system: int | None) -> "mne.Info":
    """Channels without positions. MNE finds a KIT system's layout and neighbours by its number."""
    info = mne.create_info(names, sfreq, types)
    info["dev_head_t"] = mne.transforms.Transform("meg", "head")
    # That number cannot be set on an existing Info.
    return mne.Info.from_json_dict(info.to_json_dict() | {"kit_system_id": kit_system})


def to_info(obj: xr.DataArray | xr.Dataset) -> "mne.Info":
    """An ``mne.Info`` for anything that has the sensor coordinates, at the rate of its ``time``, if any."""
    sfreq = sample_rate(np.atleast_1d(obj["time"].values)) if "time" in obj.coords else 0.0
    kit_system = int(_values(obj, "sensor_system", 0).max()) or None
    info = new_info(sensor_names(obj), sfreq or 100.0, list(sensor_types(obj)), kit_system)
    normals = np.column_stack([_values(obj, name, np.nan) for name in NORMAL])
    coils = _values(obj, "sensor_coil", 0)
    for channel, xyz, normal, coil in zip(info["chs"], positions(obj), normals, coils, strict=True):
        channel["loc"][:] = np.nan if np.isnan(xyz).any() else 0.0
        channel["loc"][:3] = xyz
        if np.isfinite(normal).all() and normal.any():
            # The coil's turn about its normal is not kept; any two axes across the normal will do for plots.
            channel["loc"][3:] = np.r_[np.linalg.svd(normal[None])[2][1:].ravel(), normal]
        if coil > 0:
            channel["coil_type"] = int(coil)
    return info


def adjacency(obj: xr.DataArray | xr.Dataset) -> sparse.csr_array:
    """Which sensors are neighbours: (sensor, sensor), symmetric, and true on the diagonal, as in MNE.

    They are those of the whole array that ``obj`` was selected from: by MNE's template where the system has
    one, and otherwise by position. Sensors of different types or patients are never neighbours, and one
    without a position has none.
    """
    if len(set(types := sensor_types(obj))) == len(types):
        return sparse.eye_array(len(types), dtype=bool, format="csr")
    joined = layout.listed_neighbours(_layout(obj, layout.NEIGHBOURS, "Finding neighbours"))
    return sparse.csr_array(joined | joined.T | np.eye(len(joined), dtype=bool))


def sensor_groups(obj: xr.DataArray | xr.Dataset) -> np.ndarray:
    """Each sensor's side and region in the whole array, such as "left temporal"; "" without a position."""
    return _layout(obj, layout.GROUP, "Picking a group")


def _layout(obj: xr.DataArray | xr.Dataset, name: str, purpose: str) -> np.ndarray:
    """A coordinate of the layout. Arrays that were labelled by other means get it from their own sensors."""
    values = text(pd.Series(_values(obj, name, "")).fillna(""))
    if not any(values):
        numbers = {key: np.nan_to_num(_values(obj, key, 0)) for key in ("sensor_coil", "sensor_system")}
        columns = dict(zip(POSITION, positions(obj).T, strict=True)) | numbers
        table = pd.DataFrame({"sensor_type": sensor_types(obj), **columns}, sensor_names(obj))
        values = text(layout.with_layout(table)[name])
    if not any(values):
        raise InputError(
            f"{purpose} needs sensor positions, and none of the {len(values)} sensors has one. Give "
            "make_epochs a montage=, call set_montage before from_mne, or give from_array positions=."
        )
    return values
