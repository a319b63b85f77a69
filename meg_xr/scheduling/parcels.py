"""Get arrays to where they are used, without copying them into every task."""

from dataclasses import dataclass
from typing import Any

import dask
import numpy as np

from meg_xr.scheduling.executors import active_client
from meg_xr.scheduling.runner import run
from meg_xr.scheduling.tasks import Unit
from meg_xr.store import Location, Output


@dataclass
class Parcel:
    """An array, lazy or not, that the task which needs it loads for itself."""

    array: Any

    def load(self, *index: Any) -> np.ndarray:
        part = self.array[index] if index else self.array
        return np.asarray(part.compute(scheduler="synchronous") if dask.is_dask_collection(part) else part)


def ship(array: Any, out: Location | None, label: str, chunks: tuple[int, ...] | None = None) -> Any:
    """An array that workers can read: one in memory is written once to ``out`` if a cluster will need it."""
    if out is None or active_client() is None or not isinstance(array, np.ndarray):
        return array
    output = Output({"data": array}, chunks={"data": chunks or array.shape})
    unit = Unit(lambda: output, kind="input", label=label, inputs={"content": array, "chunks": chunks})
    return run([unit], out, here=True)[unit].lazy("data")
