"""Validate a study against its data and models, and size its work, before any of it starts."""

import math
import shutil
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

from meg_xr.encoding.costs import Shape
from meg_xr.encoding.folds import make_folds
from meg_xr.encoding.lagged import MAX_UNKNOWNS, usual_width
from meg_xr.encoding.models import check_bands, check_width
from meg_xr.encoding.plans import check_alphas, default_weightings
from meg_xr.encoding.responses import sensor_blocks
from meg_xr.errors import InputError
from meg_xr.inference.draws import SHUFFLE_RANGE, SIGN_RANGE
from meg_xr.kernels.signflip import cross_fold_pairs, cut_blocks
from meg_xr.scheduling.workers import require_memory
from meg_xr.store import Folder
from meg_xr.study.analysis import SLOPE_COLUMNS
from meg_xr.study.compute import worker_size
from meg_xr.study.feature_units import outline_features
from meg_xr.study.options import Study
from meg_xr.study.sources import Extent, Source


@dataclass
class Outlook:
    """What a run will find and need. Sizes are estimates, in bytes."""

    words: pd.DataFrame
    n_scored: int
    extent: Extent
    folds: str
    widths: dict[str, int]
    units: Counter[str]
    memory: dict[str, float]  # the least that each kind of work needs
    disk: float
    free_disk: float | None
    outlines: dict[str, xr.DataArray]


def _lagged_width(outline: xr.DataArray) -> int:
    members = Counter(name.rpartition(":")[0] for name in outline["feature"].values)
    return sum(map(usual_width, members.values()))


def _lagged_memory(study: Study, name: str, outlines: dict, shape: Shape, itemsize: int) -> float:
    """For epochs that overlap, with a window like the default one."""
    if study.test.deconvolve is False or shape.times < 2:
        return 0
    space, lags = study.spaces[name], min(round(1.75 * shape.times), MAX_UNKNOWNS // 40)
    own = min(space.components or _lagged_width(outlines[name]), MAX_UNKNOWNS // lags)
    others = 4 + (_lagged_width(outlines[space.beyond]) if space.beyond else 0)
    return shape.lagged(own, min(others, MAX_UNKNOWNS // lags - own), lags, itemsize)


def _free_disk(out: str) -> float | None:
    folder = Folder(out)
    if not folder.is_local:
        return None
    return shutil.disk_usage(next(path for path in (Path(folder.root) / "x").parents if path.exists())).free


def check_study(study: Study, source: Source) -> Outlook:
    """Raises ``InputError`` for anything that would stop the run and can be known without the signal."""
    Folder.check(study.out)
    check_alphas(study.encoding.alphas)
    extent, words = source.extent(), source.words()
    scored = source.scored(words)
    coords = {str(name): ("word", column.to_numpy()) for name, column in scored.items() if name != "word"}
    folds = make_folds(
        study.encoding.folds,
        xr.Dataset(coords=coords | {"word": scored.index.to_numpy()}),
        np.arange(len(scored)),
        0,
    )
    if study.test.compare and len(extent.subjects) < 2:
        raise InputError("test.compare needs at least two subjects.")
    outlines = outline_features(study, words)
    widths = {name: outline.sizes["feature"] for name, outline in outlines.items()}

    n_subjects, n_rows, n_folds = len(extent.subjects), len(scored) * extent.n_sessions, len(folds.labels)
    n_targets, n_blocks = (
        extent.n_sensors * extent.n_times,
        len(sensor_blocks(extent.n_sensors, extent.n_times)),
    )
    n_pairs = cross_fold_pairs(cut_blocks(folds.of_word, folds.of_word)[1]).shape[1]
    units = Counter(epochs=len(extent.recordings), features=len(widths))
    memory = {f"Cutting epochs from {one.file}": float(one.memory) for one in extent.recordings}
    memory |= {
        f"Computing {name!r}": one.attrs.get("memory", 0) + 24 * one.size for name, one in outlines.items()
    }
    disk = sum(one.disk for one in extent.recordings) + 4 * len(words) * sum(widths.values())
    for name, space in study.fitted.items():
        n_bands = len(set(outlines[name]["band"].values)) if "band" in outlines[name].coords else 1
        for used in filter(None, (name, space.beyond)):
            check_width(used, widths[used])
        check_bands(name, n_bands, reduced=bool(space.components), parted=getattr(space, "partition", False))
        shape = Shape(
            n_rows,
            widths[name],
            n_folds,
            extent.n_times,
            len(default_weightings(n_bands)) if n_bands > 1 else 1,
        )
        memory[f"Fitting {name!r}"] = shape.least
        units["fit"] += n_subjects * n_blocks
        values = 8 + 5 * n_folds
        if study.test.method == "sign-flip":
            n_ranges = math.ceil(study.test.n_permutations / SIGN_RANGE)
            units.update(null=n_subjects * n_ranges, group=n_ranges * (n_subjects > 1))
            memory[f"Testing {name!r}"] = max(
                shape.null(extent.n_sensors, n_pairs, n_subjects),
                _lagged_memory(study, name, outlines, shape, 4),
            )
            values += 5 * n_ranges + 12
        elif study.test.method == "shuffle":
            units["shuffle"] += n_subjects * n_blocks * math.ceil(study.test.n_permutations / SHUFFLE_RANGE)
            values += 5
        if study.encoding.slopes and widths[name] <= SLOPE_COLUMNS:
            units["slopes"] += n_subjects * n_blocks
            memory[f"Finding the slopes of {name!r}"] = _lagged_memory(study, name, outlines, shape, 8)
            values += 3 * widths[name]
        for kind in space.save or []:
            units[kind] += n_subjects * n_blocks
            values += 2 * (n_rows if kind == "predictions" else n_folds * widths[name])
        disk += 4 * values * n_subjects * n_targets
    if size := worker_size(study.compute):
        largest = max(memory, key=memory.__getitem__)
        require_memory(memory[largest], size[2], 1, largest)
    return Outlook(
        words,
        len(scored),
        extent,
        folds.description,
        widths,
        +units,
        memory,
        disk,
        _free_disk(study.out),
        outlines,
    )
