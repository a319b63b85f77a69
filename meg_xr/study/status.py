"""Look into an output folder during or after a run, and tidy it."""

from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from meg_xr.encoding.fit import unpack
from meg_xr.errors import InputError, WorkError
from meg_xr.kernels.tally import p_values
from meg_xr.scheduling import PREPARATORY
from meg_xr.schema import labelled
from meg_xr.store import Folder, Location, open_unit, remove_unused
from meg_xr.study.record import latest_record, read_records


@dataclass
class Status:
    """``units`` has a row per kind of work, with the counts done, pending and failed."""

    state: str  # running, finished, failed, interrupted or killed
    units: pd.DataFrame
    failures: list[str]
    record: dict[str, Any]


def status(out: Location) -> Status:
    """How far the latest run in ``out`` has come. It lists the stored units, and does not read them."""
    folder = Folder.existing(out)
    record = latest_record(folder)
    kinds = dict.fromkeys([*record["expected"], *(unit["kind"] for unit in record["units"].values())])
    counts: dict[str, Counter[str]] = {kind: Counter() for kind in kinds if kind not in PREPARATORY}
    stored = {kind: set(folder.names(f"units/{kind}")) for kind in counts}
    for unit in (unit for unit in record["units"].values() if unit["kind"] in counts):
        is_done = f"{unit['key']}.json" in stored[unit["kind"]]
        counts[unit["kind"]][
            "done" if is_done else "failed" if unit["key"] in record["failed"] else "pending"
        ] += 1
    for kind, count in counts.items():  # stages that the run has not reached
        count["pending"] += 0 if count or record["state"] == "finished" else record["expected"][kind]
    table = pd.DataFrame(
        [[count[state] for state in ("done", "pending", "failed")] for count in counts.values()]
    )
    table = table.set_axis(list(counts)).set_axis(["done", "pending", "failed"], axis=1)
    failures = [f"subject {name}: {why}" for name, why in record["subjects_failed"].items()]
    failures = [*failures, *record["failed"].values()] or [*filter(None, [record.get("error")])]
    return Status(record["state"], table, failures, record)


def open_partial(out: Location) -> xr.Dataset:
    """What the latest run in ``out`` has finished so far, read now.

    The variables are ``r2``, ``r`` and the uncorrected ``p``, NaN where their work is not done, and the masks
    ``fit_done`` and ``test_done``. Corrections need the whole family, so they wait for ``results.zarr``.

    Parameters
    ----------
    out
        The study's output folder or URL.
    """
    folder = Folder.existing(out)
    record = latest_record(folder)
    if (labels := record.get("labels")) is None:
        raise InputError(f"The run in {out} has not finished its epochs, so there are no scores yet.")
    dims = ("model", "subject", "sensor", "time")
    shape = tuple(len(labels[dim]) for dim in dims)
    values = {name: np.full(shape, np.nan, np.float32) for name in ("r2", "r")}
    fitted, counts, n_draws = np.zeros(shape[:3], bool), np.zeros(shape), np.zeros(shape[:3], int)
    for unit in record["units"].values():
        place = unit["place"]
        if place.get("model") not in labels["model"] or not (
            stored := open_unit(folder, unit["kind"], unit["key"])
        ):
            continue
        sensors = slice(*place.get("sensors", [None]))
        where = (labels["model"].index(place["model"]), labels["subject"].index(place["subject"]), sensors)
        with suppress(WorkError):  # a damaged unit is not done
            if unit["kind"] == "fit":
                parts = unpack(stored.read("scores"))
                values["r2"][where], values["r"][where] = (
                    parts[name].reshape(-1, shape[3]) for name in ("r2", "r")
                )
                fitted[where] = True
            else:
                exceeding = stored.read("counts") if unit["kind"] == "shuffle" else stored.read("tally")[1]
                counts[where] += exceeding.reshape(-1, shape[3])
                n_draws[where] += place["draws"]
    tested = n_draws == labels["draws"]
    values["p"] = np.where(tested[..., None], p_values(counts, labels["draws"]), np.nan)
    results = labelled(values, {dim: labels[dim] for dim in dims}).assign(
        fit_done=(dims[:3], fitted), test_done=(dims[:3], tested)
    )
    return results.assign_attrs(partial=f"PARTIAL: {fitted.mean():.0%} fitted, {tested.mean():.0%} tested")


def clean(
    out: Location, science: str | None, *, dry_run: bool = False, everything: bool = False
) -> tuple[int, int]:
    """Remove the units that the latest run did not use. Returns how many, and their bytes.

    ``science`` is the study's digest: if the study has changed since, nobody knows yet what it uses.
    Units that calls from Python stored are no study's to remove, and stay unless ``everything`` is set.
    """
    folder = Folder.existing(out)
    record = latest_record(folder)
    if record["state"] != "finished" or science not in (None, record["study"]):
        why = (
            "the study has changed since its last run"
            if record["state"] == "finished"
            else "its last run has not finished"
        )
        raise InputError(f"Nothing was removed from {out}: {why}. Run it to the end first.")
    for name, other in read_records(folder).items():
        if other["state"] == "running":
            raise InputError(
                f"Nothing was removed: a run on {other['host']} may still be using {out}. "
                f"If it has ended, delete {folder.url(name)}."
            )
    used = {unit["key"] for unit in record["units"].values()}
    return remove_unused(folder, used, dry_run=dry_run, keep_unowned=not everything)
