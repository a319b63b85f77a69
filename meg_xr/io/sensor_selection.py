"""Select sensors by name, by type, or by the part of the head that they lie over."""

import re
from collections.abc import Callable, Iterable
from difflib import get_close_matches
from fnmatch import fnmatchcase
from typing import TypeVar

import numpy as np
import xarray as xr

from meg_xr.errors import InputError
from meg_xr.io.layout import REGIONS, SIDES
from meg_xr.io.sensors import sensor_groups, sensor_names, sensor_types

Labelled = TypeVar("Labelled", xr.DataArray, xr.Dataset)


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
    "left temporal". A list means any of them. Groups locate sensors, not sources.
    """
    known, kinds = sensor_names(obj), sensor_types(obj)
    keep = np.ones(len(known), dtype=bool)
    if names is not None:
        keep &= _any(names, lambda name: _named(name, known), len(known))
    if type is not None:
        keep &= _any(type, lambda kind: _typed(kind, kinds), len(known))
    if group is not None:
        groups = sensor_groups(obj)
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


def _grouped(name: str, groups: np.ndarray) -> np.ndarray:
    terms = set(re.split(r"[\s_-]+", name.strip().lower()))
    if not terms <= {*SIDES, *REGIONS}:
        raise InputError(f"There is no group {name!r}. Use one of {SIDES}, one of {REGIONS}, or one of each.")
    return np.array([terms <= set(group.split()) for group in groups])
