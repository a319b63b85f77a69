"""What follows from a whole array of sensors: which are neighbours, and over which part of the head each lies.

Both are kept as coordinates, since a selection of the sensors would give other answers.
"""

import numpy as np
import pandas as pd
from scipy import sparse, spatial

from meg_xr.schema import text

POSITION = ("sensor_x", "sensor_y", "sensor_z")
INTRACRANIAL = ("seeg", "ecog", "dbs")
NEIGHBOURS = "sensor_neighbours"  # a sensor's own name in the array, then its neighbours', with tabs between
GROUP = "sensor_group"  # such as "left temporal"
SIDES = ("left", "right", "midline")
REGIONS = ("frontal", "temporal", "parietal", "occipital", "central")
CTF_COIL = 5001  # in the low 16 bits; the high ones hold the grade of compensation

_MIDLINE = 0.05  # half its width, as a share of the head's radius
# The systems whose neighbours ship with MNE, by coil type. KIT's are told apart by the system's number.
_TEMPLATES = dict.fromkeys((3012, 3013, 3014), ("neuromag306planar",))
_TEMPLATES |= dict.fromkeys((3022, 3023, 3024), ("neuromag306mag",))


def with_layout(sensors: pd.DataFrame) -> pd.DataFrame:
    """A table of all the sensors of an array, with their neighbours and groups; "" where not known."""
    names, joined = sensors.index.to_numpy(), neighbours(sensors)
    lists = [
        "\t".join([names[i], *names[row & (names != names[i])]]) if row[i] else ""
        for i, row in enumerate(joined)
    ]
    return sensors.assign(**{NEIGHBOURS: text(lists), GROUP: groups(sensors)})


def listed_neighbours(lists: np.ndarray) -> np.ndarray:
    """As ``neighbours``, from the coordinate of any selection of the sensors, even under new names."""
    names = [str(listed).split("\t") for listed in lists]
    places = {own[0]: i for i, own in enumerate(names) if own[0]}
    joined = np.zeros((len(names), len(names)), dtype=bool)
    for row, own in zip(joined, names, strict=True):
        row[[places[name] for name in own if name in places]] = True
    return joined


def neighbours(sensors: pd.DataFrame) -> np.ndarray:
    """(sensor, sensor), by MNE's template or by position. The diagonal is false where there is neither."""
    types = sensors["sensor_type"].to_numpy()
    placed = np.isfinite(sensors[list(POSITION)].to_numpy(float)).all(axis=1)
    joined = np.zeros((len(types), len(types)), dtype=bool)
    for kind in dict.fromkeys(types):
        rows = np.flatnonzero(types == kind)
        template = _from_template(sensors.iloc[rows])
        if template is not None:
            joined[np.ix_(rows, rows)] = template | np.eye(len(rows), dtype=bool)
        elif len(rows := rows[placed[rows]]):
            joined[np.ix_(rows, rows)] = _from_positions(sensors.iloc[rows])
    return joined | joined.T


def _from_template(sensors: pd.DataFrame) -> np.ndarray | None:
    import mne
    from mne.io.kit.constants import KIT_NEIGHBORS

    coil, system = (int(sensors[name].iloc[0]) for name in ("sensor_coil", "sensor_system"))
    choices: tuple[str, ...] = _TEMPLATES.get(coil, ())
    if coil == 6001 and system in KIT_NEIGHBORS and KIT_NEIGHBORS[system]:
        choices = (KIT_NEIGHBORS[system],)
    elif coil & 0xFFFF == CTF_COIL and len(sensors) > 140:  # fewer could be of either helmet
        choices = ("ctf151", "ctf275")
    labels = [label.replace(" ", "").split("-")[0] for label in sensors.index]
    for name in choices:
        matrix, known = mne.channels.read_ch_adjacency(name)
        index = {label.replace(" ", ""): i for i, label in enumerate(known)}
        if set(labels) <= set(index):
            rows = [index[label] for label in labels]
            return matrix.toarray().astype(bool)[np.ix_(rows, rows)]
    return None


def _from_positions(sensors: pd.DataFrame) -> np.ndarray:
    # Planar gradiometers come in pairs at one place.
    places, place_of = np.unique(
        sensors[list(POSITION)].to_numpy(float).round(5), axis=0, return_inverse=True
    )
    distance = spatial.distance.cdist(places, places)
    spacing = np.median(np.sort(distance, axis=1)[:, min(1, len(places) - 1)])
    on_head = sensors["sensor_type"].iloc[0] not in (*INTRACRANIAL, "misc")
    joined = _triangulated(places) if on_head and len(places) > 3 else None
    if joined is None:
        joined = distance <= 1.5 * spacing  # a grid's diagonals, but not a shaft's next-but-one
    else:  # a file may itself hold a selection, and triangles would bridge its patches
        patch = sparse.csgraph.connected_components(distance <= 2.5 * spacing)[1]
        large = np.bincount(patch)[patch] > 2
        joined &= ~(np.outer(large, large) & (patch[:, None] != patch))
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


def groups(sensors: pd.DataFrame) -> np.ndarray:
    """Each sensor's side and region, by its direction from the centre of the cap or helmet."""
    xyz, kinds = sensors[list(POSITION)].to_numpy(float), sensors["sensor_type"].to_numpy()
    directions = np.full(xyz.shape, np.nan)
    meg, inside = np.isin(kinds, ("mag", "grad")), np.isin(kinds, INTRACRANIAL)
    for frame in (meg, inside, ~meg & ~inside & (kinds != "ref_meg")):  # each has a frame of its own
        placed = frame & np.isfinite(xyz).all(axis=1)
        if placed.any():
            offsets = xyz[placed] - (0 if frame is inside else _centre(xyz[placed]))
            directions[placed] = offsets / np.linalg.norm(offsets, axis=1, keepdims=True).clip(1e-12)
    right, front, up = directions.T
    # The limits put the electrodes of the 10-20 system in the regions that their letters stand for.
    temporal = (np.abs(right) > 0.75) & (up < 0.4) & (np.abs(front) < 0.5)
    occipital = (front <= -0.5) & (up < 0.3) & (np.abs(right) < 0.65)
    regions = np.select(
        [temporal, occipital, front > 0.25, front < -0.25],
        ["temporal", "occipital", "frontal", "parietal"],
        "central",
    )
    sides = np.select([right < -_MIDLINE, right > _MIDLINE], ["left", "right"], "midline")
    return text(np.where(np.isnan(right), "", sides + " " + regions))


def _centre(xyz: np.ndarray) -> np.ndarray:
    """The centre of the sphere through the sensors, on the midline; the origin if they are too few."""
    design = np.c_[2 * xyz[:, 1:], np.ones(len(xyz))]
    solution, _, rank, _ = np.linalg.lstsq(design, (xyz**2).sum(axis=1))
    centre = np.r_[0.0, solution[:2]]
    return centre if len(xyz) >= 12 and rank == 3 and np.linalg.norm(centre) < 0.08 else np.zeros(3)
