"""Select sensors by name, by type, or by the part of the head that they lie over."""

import re
from collections.abc import Iterable
from difflib import get_close_matches
from fnmatch import fnmatchcase
from typing import TypeVar

import numpy as np
import xarray as xr

from meg_xr.errors import InputError
from meg_xr.io.bids import as_list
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
    """Select the sensors that meet all the conditions given. A list means any of its items.

    Parameters
    ----------
    obj
        Epochs, results or any other array with a ``sensor`` dimension.
    names
        Sensor names, which may hold wildcards, as in "MEG 01*".
    type
        MNE channel types, or "meg" for both kinds of MEG sensor.
    group
        A side (left, right, midline), a region (frontal, temporal, parietal, occipital, central), or both, as
        in "left temporal". Groups locate sensors, not sources.

    Returns
    -------
    ``obj`` with only those sensors, in its own order.
    """
    keep = np.ones(len(sensor_names(obj)), dtype=bool)
    for asked, matching in ((names, _named), (type, _typed), (group, _grouped)):
        if asked is not None:
            keep &= np.any([matching(obj, str(item)) for item in as_list(asked)], axis=0)
    if not keep.any():
        raise InputError(f"No sensor meets all of names={names!r}, type={type!r} and group={group!r}.")
    return obj.isel(sensor=np.flatnonzero(keep))


def _named(obj: Labelled, pattern: str) -> np.ndarray:
    known = sensor_names(obj)
    exact = pattern in known
    mask = np.array([name == pattern if exact else fnmatchcase(name, pattern) for name in known])
    if not mask.any():
        near = get_close_matches(pattern, known) or known[:3]
        raise InputError(f"There is no sensor {pattern!r}. The names are like {near}.")
    return mask


def _typed(obj: Labelled, kind: str) -> np.ndarray:
    kinds = sensor_types(obj)
    mask = np.isin(kinds, ["mag", "grad"] if kind == "meg" else [kind])
    if not mask.any():
        raise InputError(f"There is no sensor of type {kind!r}. The types are {sorted(set(kinds))}.")
    return mask


def _grouped(obj: Labelled, name: str) -> np.ndarray:
    terms = set(re.split(r"[\s_-]+", name.strip().lower()))
    if not terms <= {*SIDES, *REGIONS}:
        raise InputError(f"There is no group {name!r}. Use one of {SIDES}, one of {REGIONS}, or one of each.")
    return np.array([terms <= set(group.split()) for group in sensor_groups(obj)])
