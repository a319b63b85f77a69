"""Select sensors by name, by type, or by the part of the head that they lie over."""

import re
from collections.abc import Callable, Iterable
from difflib import get_close_matches
from fnmatch import fnmatchcase
from typing import TypeVar

import numpy as np
import xarray as xr

from meg_xr.errors import InputError
from meg_xr.io.sensors import positions, sensor_names, sensor_types

Labelled = TypeVar("Labelled", xr.DataArray, xr.Dataset)

SIDES = ("left", "right", "midline")
REGIONS = ("frontal", "temporal", "parietal", "occipital", "central")
_MIDLINE = 0.05  # half its width, as a share of the head's radius


def pick_sensors(
    obj: Labelled,
    names: Iterable[str] | str | None = None,
    *,
    type: Iterable[str] | str | None = None,
    group: Iterable[str] | str | None = None,
) -> Labelled:
    """The sensors of ``obj`` that meet all the conditions given, in their own order.

    ``names`` may hold wildcards ("MEG 01*"). ``type`` is an MNE channel type, or "meg". ``group`` is a side
    (left, right, midline), a region (frontal, temporal, parietal, occipital, central), or both, as in
    "left temporal". A list means any of them. Groups come from the positions of all the sensors in ``obj``,
    so pick a group before narrowing the sensors in other ways. They locate sensors, not sources.
    """
    known, kinds = sensor_names(obj), sensor_types(obj)
    keep = np.ones(len(known), dtype=bool)
    if names is not None:
        keep &= _any(names, lambda name: _named(name, known), len(known))
    if type is not None:
        keep &= _any(type, lambda kind: _typed(kind, kinds), len(known))
    if group is not None:
        groups = _groups(obj)
        keep &= _any(group, lambda name: _grouped(name, groups), len(known))
    if not keep.any():
        raise InputError(f"No sensor meets all of names={names!r}, type={type!r} and group={group!r}.")
    return obj.isel(sensor=np.flatnonzero(keep))


def _any(asked: Iterable[str] | str, mask: Callable[[str], np.ndarray], count: int) -> np.ndarray:
    masks = [mask(str(item)) for item in ([asked] if isinstance(asked, str) else asked)]
    return np.any([np.zeros(count, dtype=bool), *masks], axis=0)


def _named(pattern: str, known: list[str]) -> np.ndarray:
    exact = pattern in known
    mask = np.array([name == pattern if exact else fnmatchcase(name, pattern) for name in known])
    if not mask.any():
        near = get_close_matches(pattern, known) or known[:3]
        raise InputError(f"There is no sensor {pattern!r}. The names are like {near}.")
    return mask


def _typed(kind: str, kinds: np.ndarray) -> np.ndarray:
    mask = np.isin(kinds, ["mag", "grad"] if kind == "meg" else [kind])
    if not mask.any():
        raise InputError(f"There is no sensor of type {kind!r}. The types are {sorted(set(kinds))}.")
    return mask


def _grouped(name: str, groups: dict[str, np.ndarray]) -> np.ndarray:
    terms = re.split(r"[\s_-]+", name.strip().lower())
    if not set(terms) <= set(groups):
        raise InputError(f"There is no group {name!r}. Use one of {SIDES}, one of {REGIONS}, or one of each.")
    return np.all([groups[term] for term in terms], axis=0)


def _groups(obj: xr.DataArray | xr.Dataset) -> dict[str, np.ndarray]:
    xyz, kinds = positions(obj), sensor_types(obj)
    if np.isnan(xyz).all():
        positions(obj, "Picking a group")
    directions = np.full(xyz.shape, np.nan)
    meg = np.isin(kinds, ("mag", "grad"))
    for frame in (meg, ~meg):  # the helmet and the electrodes have different frames
        placed = frame & np.isfinite(xyz).all(axis=1)
        if placed.any():
            inside = np.isin(kinds[placed], ("seeg", "ecog", "dbs")).any()
            offsets = xyz[placed] - (0 if inside else _centre(xyz[placed]))
            directions[placed] = offsets / np.linalg.norm(offsets, axis=1, keepdims=True)
    right, front, up = directions.T
    # The limits put the electrodes of the 10-20 system in the regions that their letters stand for.
    temporal = (np.abs(right) > 0.75) & (up < 0.4) & (np.abs(front) < 0.5)
    occipital = ~temporal & (front <= -0.5) & (up < 0.3) & (np.abs(right) < 0.65)
    return {
        "left": right < -_MIDLINE,
        "right": right > _MIDLINE,
        "midline": np.abs(right) <= _MIDLINE,
        "frontal": ~temporal & (front > 0.25),
        "temporal": temporal,
        "parietal": ~temporal & ~occipital & (front < -0.25),
        "occipital": occipital,
        "central": ~temporal & (np.abs(front) <= 0.25),
    }


def _centre(xyz: np.ndarray) -> np.ndarray:
    """The centre of the sphere through the sensors, on the midline; the origin if they are too few."""
    design = np.c_[2 * xyz[:, 1:], np.ones(len(xyz))]
    solution, _, rank, _ = np.linalg.lstsq(design, (xyz**2).sum(axis=1))
    centre = np.r_[0.0, solution[:2]]
    return centre if len(xyz) >= 12 and rank == 3 and np.linalg.norm(centre) < 0.08 else np.zeros(3)
