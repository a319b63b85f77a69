"""Get arrays to the workers without copying them into every task, and make arrays of the units' results."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, TypeVar

import dask.array as da
import numpy as np
import xarray as xr

from meg_xr.scheduling.runner import run
from meg_xr.scheduling.tasks import Task, Unit, found_in
from meg_xr.scheduling.workers import active_client
from meg_xr.store import Location, Output, Stored, digest

Labelled = TypeVar("Labelled", xr.Dataset, xr.DataArray)


def ship(array: Any, out: Location | None, label: str, chunks: tuple[int, ...] | None = None) -> Any:
    """An array that workers can read: one in memory is written once to ``out`` if a cluster will need it."""
    if out is None or active_client() is None or not isinstance(array, np.ndarray):
        return array
    output = Output({"data": array}, chunks={"data": chunks or array.shape})
    unit = Unit(lambda: output, kind="input", label=label, inputs={"content": array, "chunks": chunks})
    return run([unit], out, here=True)[unit].lazy("data")


def in_memory(results: Labelled) -> Labelled:
    """Read lazy results in this process, also while a client is active."""
    return results.compute(scheduler="threads")


class Maps(NamedTuple):
    """A (subject, sensor, time) array or the task that gives it, and a name for its content."""

    values: Any
    content: str = ""


@dataclass
class Table:
    """Results by model and subject. ``function(results, *arguments)`` gives the named arrays of one such cell.

    A cell lists its units, and then any further arguments.
    """

    function: Callable[..., dict[str, np.ndarray]]
    cells: list[list[tuple[Any, ...]]]

    @property
    def units(self) -> list[Unit]:
        return list(found_in(self.cells, Unit))

    def arrays(self, results: dict[Any, Any]) -> dict[str, Any]:
        """Each over (model, subject, ...). They are lazy if the units are stored."""
        calls = np.array(
            [
                [partial(self.function, [results[unit] for unit in units], *rest) for units, *rest in row]
                for row in self.cells
            ]
        )
        first = calls[0, 0]()
        if not isinstance(calls[0, 0].args[0][0], Stored):
            arrays = {name: np.empty(calls.shape + one.shape, one.dtype) for name, one in first.items()}
            for index, call in np.ndenumerate(calls):
                for name, one in (call() if any(index) else first).items():
                    arrays[name][index] = one
            return arrays
        cells = da.from_array(calls, chunks=1, name=False).map_blocks(_cell, meta=calls[:0, :0])
        return {
            name: cells.map_blocks(
                _variable,
                name,
                new_axis=range(2, 2 + one.ndim),
                chunks=(1, 1, *one.shape),
                meta=one[None, None],
            )
            for name, one in first.items()
        }

    def maps(self, row: int, name: str, index: Any = ()) -> Maps:
        """One model's variable, or a part of each subject's, for other tasks to take."""
        task = Task(_stack, self.function, self.cells[row], name, index)
        return Maps(task, digest([unit.key for unit in task.needs], name, index))  # type: ignore[attr-defined]


def _cell(calls: np.ndarray) -> Any:
    return calls[0, 0]()


def _variable(cell: dict[str, np.ndarray], name: str) -> np.ndarray:
    return cell[name][None, None]


def _stack(function: Callable[..., Any], cells: list[Any], name: str, index: Any) -> np.ndarray:
    return np.stack([function(*cell)[name][index] for cell in cells])
