"""Rehearse a study's plan on headers and settings, to validate it and size its work before any of it starts."""

import json
import shutil
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import xarray as xr

from meg_xr.io.words import OnError
from meg_xr.kernels.arrays import to_device
from meg_xr.scheduling import PREPARATORY, Unit, active_client, rehearsal, run
from meg_xr.scheduling.tasks import largest
from meg_xr.scheduling.workers import require_memory
from meg_xr.store import Folder
from meg_xr.study.compute import worker_size
from meg_xr.study.feature_units import outline_features
from meg_xr.study.options import Study
from meg_xr.study.plan import Plan
from meg_xr.study.sources import Source

_DRIVER_BYTES = 400e6  # the scheduler and the report, beyond the plan and the results of one model


@dataclass
class Outlook:
    """What a run will find and need. Sizes are estimates, in bytes."""

    words: pd.DataFrame
    outlines: dict[str, xr.DataArray]
    recordings: list[dict]
    data: str
    units: Counter[str]
    largest: tuple[float, str]  # the task that needs most memory
    driver: float
    disk: float


def free_disk(out: str) -> float | None:
    folder = Folder(out)
    if not folder.is_local:
        return None
    return shutil.disk_usage(next(path for path in (Path(folder.root) / "x").parents if path.exists())).free


def check_study(study: Study, on_error: OnError) -> Outlook:
    """Raises ``InputError`` for anything that would stop the run and can be known without the signal."""
    Folder.check(study.out)
    compute, source = study.compute, Source(study, on_error, None)
    with rehearsal() as tasks:
        outlines = outline_features(study, words := source.words())
        run((plan := Plan(study, source, words, outlines)).units)
    if size := worker_size(compute):
        require_memory(*largest(tasks), size[2], 1)
    if compute.cluster in ("local", "threads") and not compute.scheduler and not active_client():
        to_device(np.zeros(1), compute.device)
    units = [unit for unit in dict.fromkeys(tasks) if isinstance(unit, Unit) and unit.kind not in PREPARATORY]
    # What fits and tests store is kept a second time, with its corrections, in the results.
    inputs = sum(unit.size for unit in units if unit.kind in ("epochs", "features"))
    outputs = sum(unit.size for unit in units) - inputs
    problem, minutes = plan.problem, {unit.place.get("file"): unit.place.get("minutes") for unit in units}
    recordings = json.loads(problem.epochs.attrs.get("inventory", "[]"))
    _, n_subjects, n_sensors, n_times = problem.shape
    return Outlook(
        words,
        outlines,
        [one | {"minutes": minutes[one["file"]]} for one in recordings if minutes.get(one["file"])],
        f"{n_subjects} subjects, {problem.words.sizes['word']:,} words, {n_sensors} sensors x {n_times} times; "
        + problem.folds.description,
        Counter(unit.kind for unit in units),
        largest(tasks),
        psutil.Process().memory_info().rss
        + _DRIVER_BYTES
        + 8 * n_subjects * n_sensors * n_times * (10 + 2 * len(problem.folds.labels)),
        inputs + 2.3 * outputs,
    )
