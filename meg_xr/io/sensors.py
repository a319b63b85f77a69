"""Sensors as plain coordinates, and back to MNE. Nothing about the participant is ever copied."""

from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr
from scipy import sparse, spatial

from meg_xr.errors import InputError
from meg_xr.schema import text

if TYPE_CHECKING:
    import mne

POSITION = ("sensor_x", "sensor_y", "sensor_z")
NORMAL = ("sensor_nx", "sensor_ny", "sensor_nz")
# The systems whose neighbours ship with MNE, by coil type. KIT's are told apart by the system's number.
_TEMPLATES = {3012: "neuromag306planar", 3013: "neuromag306planar", 3014: "neuromag306planar"}
_TEMPLATES |= {3022: "neuromag306mag", 3023: "neuromag306mag", 3024: "neuromag306mag"}


def sensor_coords(info: "mne.Info") -> dict[str, Any]:
    """Coordinates on ``sensor`` for every channel of ``info``: name, type, place (m), direction and coil.

    MEG sensors are placed in the device's frame, which all subjects share; electrodes in the head's.
    """
    loc = np.array([channel["loc"] for channel in info["chs"]], dtype=float)
    placed = np.isfinite(loc[:, :3]).all(axis=1) & loc[:, :3].any(axis=1)
    loc[~placed] = np.nan
    types = info.get_channel_types()
    loc[~np.isin(types, ("mag", "grad")), 9:] = np.nan
    return {
        "sensor": ("sensor", text(info["ch_names"])),
        "sensor_type": ("sensor", text(types)),
        **{name: ("sensor", loc[:, i]) for i, name in enumerate(POSITION)},
        **{name: ("sensor", loc[:, 9 + i]) for i, name in enumerate(NORMAL)},
        "sensor_coil": ("sensor", np.array([int(channel["coil_type"]) for channel in info["chs"]])),
        "sensor_system": ("sensor", np.full(len(types), int(info.get("kit_system_id") or 0))),
    }


def sensor_names(obj: xr.DataArray | xr.Dataset) -> list[str]:
    """The names along ``sensor``."""
    if "sensor" not in getattr(obj, "dims", ()):
        raise InputError("This needs an xarray object with a 'sensor' dimension, such as epochs or scores.")
    return [str(name) for name in obj["sensor"].values]


def sensor_types(obj: xr.DataArray | xr.Dataset) -> np.ndarray:
    """Each sensor's MNE channel type; "misc" where it is not known."""
    return text(_values(obj, "sensor_type", "misc"))


def positions(obj: xr.DataArray | xr.Dataset, purpose: str | None = None) -> np.ndarray:
    """(sensor, 3) in metres. NaN where unknown, which is refused if a ``purpose`` is given."""
    xyz = np.column_stack([_values(obj, name, np.nan) for name in POSITION]).astype(float)
    unknown = np.flatnonzero(np.isnan(xyz).any(axis=1))
    if purpose and len(unknown):
        raise InputError(
            f"{purpose} needs sensor positions, and {len(unknown)} of {len(xyz)} sensors have none (first: "
            f"{sensor_names(obj)[unknown[0]]!r}). Give make_epochs a montage=, call set_montage before "
            "from_mne, give from_array positions=, or select the sensors that have one."
        )
    return xyz


def _values(obj: xr.DataArray | xr.Dataset, name: str, default: Any) -> np.ndarray:
    count = len(sensor_names(obj))
    return np.broadcast_to(obj[name].values if name in obj.coords else default, count)


def to_info(obj: xr.DataArray | xr.Dataset) -> "mne.Info":
    """An ``mne.Info`` for anything that has the sensor coordinates, at the rate of its ``time``, if any."""
    import mne

    times = np.atleast_1d(obj["time"].values) if "time" in obj.coords else np.zeros(1)
    sfreq = float(np.round((len(times) - 1) / np.ptp(times), 6)) if len(times) > 1 else 100.0
    info = mne.create_info(sensor_names(obj), sfreq, list(sensor_types(obj)))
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
    with info._unlock():
        info["kit_system_id"] = int(_values(obj, "sensor_system", 0).max()) or None
        info["dev_head_t"] = mne.transforms.Transform("meg", "head")
    return info


def adjacency(obj: xr.DataArray | xr.Dataset) -> sparse.csr_array:
    """Which sensors are neighbours: (sensor, sensor), symmetric, and true on the diagonal, as in MNE.

    Uses MNE's template where the system has one, and otherwise the positions. Sensors of different types
    are never neighbours.
    """
    types = sensor_types(obj)
    joined = np.eye(len(types), dtype=bool)
    for kind in dict.fromkeys(types):
        rows = np.flatnonzero(types == kind)
        if len(rows) > 1:
            part = obj.isel(sensor=rows)
            template = _from_template(part)
            joined[np.ix_(rows, rows)] |= _from_positions(part) if template is None else template
    return sparse.csr_array(joined | joined.T)


def _from_template(obj: xr.DataArray | xr.Dataset) -> np.ndarray | None:
    import mne
    from mne.io.kit.constants import KIT_NEIGHBORS

    coil, system = (int(_values(obj, name, 0)[0]) for name in ("sensor_coil", "sensor_system"))
    ctf = "ctf275" if coil & 0xFFFF == 5001 and obj.sizes["sensor"] > 151 else None
    name = KIT_NEIGHBORS.get(system) if coil == 6001 else _TEMPLATES.get(coil, ctf)
    if name is None:
        return None
    matrix, known = mne.channels.read_ch_adjacency(name)
    index = {label.replace(" ", ""): i for i, label in enumerate(known)}
    labels = [label.replace(" ", "").split("-")[0] for label in sensor_names(obj)]
    if not set(labels) <= set(index):
        return None
    rows = [index[label] for label in labels]
    return matrix.toarray().astype(bool)[np.ix_(rows, rows)]


def _from_positions(obj: xr.DataArray | xr.Dataset) -> np.ndarray:
    xyz = positions(obj, "Finding neighbours")
    # Planar gradiometers come in pairs at one place.
    places, place_of = np.unique(xyz.round(5), axis=0, return_inverse=True)
    on_head = sensor_types(obj)[0] not in ("seeg", "ecog", "dbs", "misc")
    joined = _triangulated(places) if on_head and len(places) > 3 else None
    if joined is None:
        distance = spatial.distance.cdist(places, places)
        nearest = np.sort(distance, axis=1)[:, min(1, len(places) - 1)]
        joined = distance <= 1.5 * np.median(nearest)  # a grid's diagonals, but not a shaft's next-but-one
    return (joined | np.eye(len(places), dtype=bool))[np.ix_(place_of, place_of)]


def _triangulated(places: np.ndarray) -> np.ndarray | None:
    """Delaunay neighbours in MNE's flat view of the head from above; None for sensors in a line."""
    x, y, z = places.T
    polar, azimuth = np.arctan2(np.hypot(x, y), z), np.arctan2(y, x)
    flat = (np.linalg.norm(places, axis=1) * polar * np.array([np.cos(azimuth), np.sin(azimuth)])).T
    try:
        triangles = spatial.Delaunay(flat).simplices
    except spatial.QhullError:
        return None
    joined = np.zeros((len(places), len(places)), dtype=bool)
    joined[triangles, np.roll(triangles, 1, axis=1)] = True
    return joined | joined.T
