"""Each subject's epochs as fixed blocks of targets, checked once and read where they are needed."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import dask
import numpy as np
import xarray as xr

from meg_xr.encoding.costs import Shape
from meg_xr.errors import InputError
from meg_xr.kernels.sums import as_rows
from meg_xr.scheduling import Read, Task, Unit, run, ship
from meg_xr.schema import EPOCH_DIMS, SENSOR_CHUNK, check_dims, text
from meg_xr.store import Location, Output, digest, lazy_digest
from meg_xr.timelines import from_attribute

_BLOCK_TARGETS, _BLOCK_VALUES = 2048, 32_000_000
_BATCH_TARGETS = 1400


class Responses:
    """A block in memory, from its (word, session, sensor, time) array and its ``rows``."""

    def __init__(self, values: np.ndarray, rows: np.ndarray | None = None) -> None:
        self._values, (n_words, n_sessions, self.n_sensors, self.n_times) = values, values.shape
        self.n_targets, self._n_rows = self.n_sensors * self.n_times, n_words * n_sessions
        self._rows = slice(None) if rows is None or np.array_equal(rows, np.arange(self._n_rows)) else rows

    def chunks(self, step: int = SENSOR_CHUNK) -> Iterator[np.ndarray]:
        """(row, sensor, time) arrays of ``step`` sensors. Other tasks share them, so they must not be changed."""
        for start in range(0, self.n_sensors, step):
            yield self._values[:, :, start : start + step].reshape(self._n_rows, -1, self.n_times)[self._rows]

    def batches(self, most: int) -> Iterator[np.ndarray]:
        """(row, target) arrays of at most ``most`` targets."""
        most = min(most, _BATCH_TARGETS)
        step = most // self.n_times
        for values in self.chunks(step // SENSOR_CHUNK * SENSOR_CHUNK or step or 1):
            values = values.reshape(len(values), -1)
            values = values if values.dtype in (np.float32, np.float64) else values.astype(np.float64)
            yield from (values[:, first : first + most] for first in range(0, values.shape[1], most))


@dataclass
class Block:
    """Some sensors of one subject. A task that takes ``read`` is given their ``Responses``."""

    read: Read
    sensors: slice
    n_targets: int
    content: str

    @property
    def name(self) -> str:
        return f"sensors {self.sensors.start + 1}-{self.sensors.stop}"


@dataclass(eq=False)
class Subject:
    label: str
    rows: np.ndarray  # into word x session, in heard order
    words: np.ndarray  # each row's word, as a position in heard order
    blocks: list[Block]
    varying: Block  # the first in which the epochs are not all the same
    shape: Shape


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


def sensor_blocks(n_rows: int, n_sensors: int, n_times: int) -> list[slice]:
    """Fixed by the data's shape alone, so that a unit keeps its name whatever the memory or workers."""
    chunk = n_times * SENSOR_CHUNK
    step = SENSOR_CHUNK * max(1, min(round(_BLOCK_TARGETS / chunk), _BLOCK_VALUES // (n_rows * chunk)))
    if n_times * step > 4 * _BLOCK_TARGETS:
        step = max(1, _BLOCK_TARGETS // n_times)
    return [slice(start, min(start + step, n_sensors)) for start in range(0, n_sensors, step)]


def _survey_block(responses: Responses, name_content: bool) -> tuple[np.ndarray, Any, str, bool]:
    """Which (row, sensor) are all NaN, the first other non-finite value, a digest, and whether rows differ."""
    lacking, stray, contents, varies = [], None, [], False
    for number, values in enumerate(responses.chunks()):
        sums = np.einsum("rst->rs", values)
        varies |= bool((np.fmax.reduce(sums) > np.fmin.reduce(sums)).any())
        lacking.append(suspect := ~np.isfinite(sums))
        if suspect.any():
            lacking[-1] = np.isnan(values).all(axis=2)
            wrong = suspect & ~lacking[-1]
            if stray is None and len(found := np.argwhere(~np.isfinite(values[wrong]))):
                row, sensor = np.argwhere(wrong)[found[0, 0]]
                stray = (row, number * SENSOR_CHUNK + sensor, found[0, 1])
        if name_content:
            contents.append(digest(values[as_rows(~lacking[-1].all(axis=1))]))
    return np.hstack(lacking), stray, digest(contents), varies


def _survey(parts: list[Any], blocks: list[slice], labels: dict[str, np.ndarray], subject: str) -> Output:
    lacking = np.hstack([part[0] for part in parts])

    def place(row: int, sensor: int) -> str:
        word = labels["word"][row // (len(lacking) // len(labels["word"]))]
        return f"subject {subject}, word {word}, sensor {labels['sensor'][sensor]}"

    rule = "Only a whole epoch, or a whole sensor of a subject, may be NaN."
    for (_, stray, *_), block in zip(parts, blocks, strict=True):
        if stray is not None:
            where = f"{place(stray[0], block.start + stray[1])}, time {labels['time'][stray[2]]}"
            raise InputError(f"The epochs hold a NaN or infinite value at {where}. {rule}")
    absent = np.asarray(lacking.all(axis=1))
    if absent.all():
        raise InputError(f"The epochs of subject {subject} are all NaN. Leave that subject out.")
    if len(found := np.argwhere(lacking & ~absent[:, None] & ~lacking.all(axis=0))):
        raise InputError(f"The epochs are NaN at {place(*found[0])}, but not at its other words. {rule}")
    varying = int(np.argmax([part[3] for part in parts]))
    return Output({"present": ~absent}, {"contents": [part[2] for part in parts], "varying": varying})


def _assumed(epochs: xr.DataArray, timelines: Callable[[], Any], subject: str, n_blocks: int) -> Output:
    """A subject is taken to have the words that they are known to have heard, or else all."""
    own = [one.onsets.index for one in timelines()[0] if one.subject == subject]
    heard = epochs.indexes["word"].isin(text(word for words in own for word in words))
    present = np.repeat(heard | ~heard.any(), epochs.sizes["session"])
    return Output({"present": present}, {"contents": [subject] * n_blocks, "varying": 0})


def read_subjects(epochs: xr.DataArray, order: np.ndarray, out: Location | None) -> list[Subject]:
    """Check ``standard_epochs``, and find the words that each subject has.

    A check reads everything, so it is kept in ``out`` when the epochs are a selection from stored units,
    whose checksums fix their content. Any other array might have changed, and is read again.
    """
    _, n_words, n_sessions, n_sensors, n_times = epochs.shape
    blocks = sensor_blocks(n_words * n_sessions, n_sensors, n_times)
    labels = {dim: epochs[dim].values for dim in ("word", "sensor", "time")}
    reading = 2 * n_words * n_sessions * blocks[0].stop * n_times * epochs.dtype.itemsize
    arrays, checks, can_keep = {}, [], out is not None
    assume = partial(_assumed, epochs, cache(partial(from_attribute, epochs.attrs)))
    for position, name in enumerate(map(str, epochs.subject.values)):
        data = ship(
            epochs.data[position], out, f"subject {name}", (n_words, n_sessions, SENSOR_CHUNK, n_times)
        )
        inputs = {"epochs": lazy_digest(data) if can_keep else None}
        can_keep &= inputs["epochs"] is not None
        if dask.is_dask_collection(data):
            (data,) = dask.optimize(data)  # so that each block carries one subject's graph
        arrays[name] = [data[:, :, block] for block in blocks]
        parts = [
            Task(_survey_block, Read(Responses, array), out is not None, memory=1.5 * reading)
            for array in arrays[name]
        ]
        about: dict[str, Any] = {"label": f"subject {name}", "assumed": partial(assume, name, len(blocks))}
        checks.append(Unit(_survey, parts, blocks, labels, name, kind="check", inputs=inputs, **about))
    results = run(
        checks, out if can_keep else None, here=isinstance(epochs.data, np.ndarray) and not can_keep
    )
    in_order = (order[:, None] * n_sessions + np.arange(n_sessions)).ravel()
    subjects = []
    for check, (name, own) in zip(checks, arrays.items(), strict=True):
        kept, found = np.flatnonzero(results[check].read("present")[in_order]), results[check].attrs
        rows = in_order[kept]
        arrangement = digest(np.argsort(rows))
        made = [
            Block(
                Read(Responses, array, rows), sensors, array.shape[2] * n_times, digest(content, arrangement)
            )
            for array, sensors, content in zip(own, blocks, found["contents"], strict=True)
        ]
        shape = Shape(len(rows), n_times, reading)
        subjects.append(Subject(name, rows, kept // n_sessions, made, made[found["varying"]], shape))
    return subjects
