"""Each subject's epochs as fixed blocks of targets, checked once and read where they are needed."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import dask
import numpy as np
import xarray as xr

from meg_xr.errors import InputError
from meg_xr.kernels.sums import as_rows
from meg_xr.scheduling import Parcel, Task, Unit, run, ship
from meg_xr.schema import EPOCH_DIMS, SENSOR_CHUNK, check_dims
from meg_xr.store import Location, Output, digest, lazy_digest

_BLOCK_TARGETS = 2048
_BATCH_TARGETS = 1400
# In the name of every unit that reads responses. Under version 1, a fit could be stored for other data.
_CONTENT_VERSION = 2


@dataclass
class Block:
    """Some sensors of one subject. ``data`` is (word, session, sensor, time)."""

    data: Parcel
    sensors: slice
    rows: np.ndarray  # into word x session, in heard order
    content: str

    @property
    def n_targets(self) -> int:
        return self.data.array.shape[2] * self.data.array.shape[3]

    @property
    def name(self) -> str:
        return f"sensors {self.sensors.start + 1}-{self.sensors.stop}"

    def batches(self, most: int) -> Iterator[np.ndarray]:
        """The responses as (row, target) arrays of at most ``most`` targets, read a chunk at a time."""
        n_words, n_sessions, n_sensors, n_times = self.data.array.shape
        most = min(most, _BATCH_TARGETS)
        step = SENSOR_CHUNK * max(1, most // n_times // SENSOR_CHUNK)
        in_order = np.array_equal(self.rows, np.arange(n_words * n_sessions))
        for start in range(0, n_sensors, step):
            values = self.data.load(slice(None), slice(None), slice(start, start + step))
            values = values.reshape(n_words * n_sessions, -1)
            if values.dtype not in (np.float32, np.float64):
                values = values.astype(np.float64)
            for first in range(0, values.shape[1], most):
                # A part is copied, so that it does not keep its whole chunk alive while the next is read.
                is_whole = in_order and values.shape[1] <= most
                yield values if is_whole else values[self.rows, first : first + most]
            del values


@dataclass
class Subject:
    label: str
    words: np.ndarray  # each row's word, as a position in heard order
    blocks: list[Block]


def standard_epochs(epochs: Any) -> xr.DataArray:
    """The epochs as (subject, word, session, sensor, time). An array without ``subject`` is one subject."""
    check_dims(epochs, "The epochs", EPOCH_DIMS[:3], ("subject", "session"))
    if "subject" not in epochs.dims:
        epochs = epochs.expand_dims(
            "subject" if "subject" in epochs.coords else {"subject": np.array(["01"], object)}
        )
    if "session" not in epochs.dims:
        epochs = epochs.drop_vars("session", errors="ignore").expand_dims("session")
    return epochs.transpose("subject", "word", "session", "sensor", "time")


def sensor_blocks(n_sensors: int, n_times: int) -> list[slice]:
    """Fixed by the data's shape alone, so that a unit keeps its name whatever the memory or workers."""
    step = SENSOR_CHUNK * max(1, round(_BLOCK_TARGETS / n_times / SENSOR_CHUNK))
    if n_times * step > 4 * _BLOCK_TARGETS:
        step = max(1, _BLOCK_TARGETS // n_times)
    return [slice(start, min(start + step, n_sensors)) for start in range(0, n_sensors, step)]


def _survey_block(data: Parcel, name_content: bool) -> tuple[np.ndarray, tuple[int, ...] | None, str]:
    """Which (row, sensor) are all NaN, the first other non-finite value, and the content's digest."""
    lacking, stray, contents = [], None, []
    for start in range(0, data.array.shape[2], SENSOR_CHUNK):
        values = data.load(slice(None), slice(None), slice(start, start + SENSOR_CHUNK))
        values = values.reshape(-1, *values.shape[2:])
        suspect = ~np.isfinite(np.einsum("rst->rs", values))
        lacking.append(suspect.copy())
        if suspect.any():
            lacking[-1] = np.isnan(values).all(axis=2)
            wrong = suspect & ~lacking[-1]
            if stray is None and len(found := np.argwhere(~np.isfinite(values[wrong]))):
                row, sensor = np.argwhere(wrong)[found[0, 0]]
                stray = (row, start + sensor, found[0, 1])
        if name_content:
            contents.append(digest(values[as_rows(~lacking[-1].all(axis=1))]))
        del values
    return np.hstack(lacking), stray, digest(contents)


def _survey(parts: list[Any], blocks: list[slice], labels: dict[str, np.ndarray], subject: str) -> Output:
    lacking = np.hstack([part[0] for part in parts])

    def place(row: int, sensor: int) -> str:
        word = labels["word"][row // (len(lacking) // len(labels["word"]))]
        return f"subject {subject}, word {word}, sensor {labels['sensor'][sensor]}"

    rule = "Only a whole epoch, or a whole sensor of a subject, may be NaN."
    for (_, stray, _), block in zip(parts, blocks, strict=True):
        if stray is not None:
            where = f"{place(stray[0], block.start + stray[1])}, time {labels['time'][stray[2]]}"
            raise InputError(f"The epochs hold a NaN or infinite value at {where}. {rule}")
    absent = np.asarray(lacking.all(axis=1))
    if absent.all():
        raise InputError(f"The epochs of subject {subject} are all NaN. Leave that subject out.")
    if len(found := np.argwhere(lacking & ~absent[:, None] & ~lacking.all(axis=0))):
        raise InputError(f"The epochs are NaN at {place(*found[0])}, but not at its other words. {rule}")
    return Output({"present": ~absent}, {"contents": [part[2] for part in parts]})


def read_subjects(epochs: xr.DataArray, order: np.ndarray, out: Location | None) -> list[Subject]:
    """Check ``standard_epochs``, and find the words that each subject has.

    A check reads everything, so it is kept in ``out`` when the epochs are a selection from stored units,
    whose checksums fix their content. Any other array might have changed, and is read again.
    """
    _, n_words, n_sessions, n_sensors, n_times = epochs.shape
    blocks = sensor_blocks(n_sensors, n_times)
    labels = {dim: epochs[dim].values for dim in ("word", "sensor", "time")}
    names, whole = [str(label) for label in epochs.subject.values], epochs.data
    parcels, checks, can_keep = [], [], True
    for position, name in enumerate(names):
        data = ship(whole[position], out, f"subject {name}", (n_words, n_sessions, SENSOR_CHUNK, n_times))
        inputs = {"epochs": lazy_digest(data) if out is not None and can_keep else None}
        can_keep &= inputs["epochs"] is not None
        if dask.is_dask_collection(data):
            (data,) = dask.optimize(data)  # so that each block carries one subject's graph
        parcels.append([Parcel(data[:, :, block]) for block in blocks])
        memory = 3 * n_words * n_sessions * SENSOR_CHUNK * n_times * data.itemsize
        parts = [Task(_survey_block, parcel, out is not None, memory=memory) for parcel in parcels[-1]]
        checks.append(
            Unit(_survey, parts, blocks, labels, name, kind="check", label=f"subject {name}", inputs=inputs)
        )
    results = run(checks, out if can_keep else None, here=isinstance(whole, np.ndarray) and not can_keep)
    in_order = (order[:, None] * n_sessions + np.arange(n_sessions)).ravel()
    subjects = []
    for name, check, own in zip(names, checks, parcels, strict=True):
        present = results[check].read("present")
        kept = np.flatnonzero(present[in_order])
        rows = in_order[kept]
        arrangement = np.argsort(rows)
        contents = [
            digest(content, arrangement, _CONTENT_VERSION) for content in results[check].attrs["contents"]
        ]
        made = [
            Block(data, sensors, rows, content)
            for data, sensors, content in zip(own, blocks, contents, strict=True)
        ]
        subjects.append(Subject(name, kept // n_sessions, made))
    return subjects
