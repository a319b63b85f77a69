"""Find which units of a plan are missing, and have them computed."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, Generic, Protocol, TypeVar

import psutil

from meg_xr.errors import InputError, WorkError
from meg_xr.scheduling.graph import Graph
from meg_xr.scheduling.journal import explain
from meg_xr.scheduling.tasks import Task, Unit, in_order
from meg_xr.scheduling.workers import Workers, active_client, in_threads, task_memory
from meg_xr.store import Folder, Location, Stored, open_unit

Value = TypeVar("Value")
_INSPECTIONS = 32  # tasks among which the stored units are checked


class Observer(Protocol):
    def planned(self, units: Sequence[Unit], pending: Sequence[Unit]) -> None: ...
    def finished(self, unit: Unit, error: Exception | None) -> None: ...


_observers: ContextVar[tuple[Observer, ...]] = ContextVar("observers", default=())
_owned = ContextVar("owned", default=False)
_rehearsed: ContextVar[list[Task] | None] = ContextVar("rehearsed", default=None)


@contextmanager
def _setting(variable: ContextVar[Any], value: Any) -> Iterator[Any]:
    token = variable.set(value)
    try:
        yield value
    finally:
        variable.reset(token)


@contextmanager
def observe(observer: Observer, *, owns: bool = False) -> Iterator[None]:
    """Tell ``observer`` of every unit planned and finished inside this block.

    ``owns`` says that it records which units are in use, so that ``clean`` may remove them once they are not.
    """
    with _setting(_observers, (*_observers.get(), observer)), _setting(_owned, owns or _owned.get()):
        yield


def rehearsal() -> Any:
    """A context in which ``run`` computes nothing: it adds its tasks to the list yielded, and assumes their values."""
    return _setting(_rehearsed, [])


@dataclass
class Work(Generic[Value]):
    """The units of an analysis, and how to make its value from their results."""

    units: Sequence[Task]
    collect: Callable[[dict[Any, Any]], Value]
    table: Any = None  # the ``Table`` that later units may take maps from

    def result(self, out: Location | None, **options: bool) -> Value:
        return self.collect(run(self.units, out, **options))


def run(
    tasks: Sequence[Task], out: Location | None = None, *, keep_going: bool = False, here: bool = False
) -> dict[Any, Any]:
    """The values of ``tasks``, and the ``Result`` of every unit that they need, computing only what ``out`` lacks.

    A failure does not stop unrelated tasks, and is raised at the end or, with ``keep_going``, returned in the
    value's place. ``here`` keeps the work in this process although a client is active.
    """
    everything = in_order(tasks)
    if (rehearsed := _rehearsed.get()) is not None:
        rehearsed += everything
        return {task: task.assumed() for task in everything if task.assumed}
    folder = None if out is None else Folder.claim(out)
    client = None if here else active_client()
    units = [task for task in everything if isinstance(task, Unit)]
    values: dict[Any, Any] = _find_stored(units, folder, client) if folder and units else {}
    for observer in _observers.get() if units else ():
        observer.planned(units, [unit for unit in units if unit not in values])
    _compute([task for task in dict.fromkeys([*tasks, *units]) if task not in values], values, folder, client)
    if not keep_going:
        raise_failures({task: values[task] for task in (*units, *tasks)})
    return values


def raise_failures(values: dict[Any, Any]) -> None:
    if not (failed := {task: error for task, error in values.items() if isinstance(error, Exception)}):
        return
    unit, error = next(iter(failed.items()))
    if isinstance(error, InputError) or not isinstance(unit, Unit):
        raise error
    others = f" So did {len(failed) - 1} other units." if len(failed) > 1 else ""
    cause = str(error) if isinstance(error, WorkError) else f"{type(error).__name__}: {error}."
    raise WorkError(f"The {unit.kind} unit for {unit.label} failed: {cause}{others}") from error


def _compute(wanted: list[Task], values: dict[Task, Any], folder: Folder | None, client: Any) -> None:
    def settle(outcomes: dict[Task, Any]) -> None:
        values.update(outcomes)
        for unit in (task for task in outcomes if isinstance(task, Unit)):
            for observer in _observers.get():
                observer.finished(unit, values[unit] if isinstance(values[unit], Exception) else None)

    if wanted:
        execute = Workers(client, folder).run if client else in_threads
        room = task_memory() if client else psutil.virtual_memory().available
        execute(Graph(wanted, values, folder, room, _owned.get()), settle)


def _inspect(folder: Folder, names: list[tuple[str, str]]) -> list[Stored | None]:
    units = [open_unit(folder, kind, key) for kind, key in names]
    return [unit if unit and unit.is_intact() else None for unit in units]


def _find_stored(units: list[Unit], folder: Folder, client: Any) -> dict[Unit, Stored]:
    """The units that are in the folder and read back whole. The checking is spread like any work."""
    listed = {kind: set(folder.names(f"units/{kind}")) for kind in {unit.kind for unit in units}}
    claimed = [unit for unit in units if f"{unit.key}.json" in listed[unit.kind]]
    batches = [claimed[start::_INSPECTIONS] for start in range(min(_INSPECTIONS, len(claimed)))]
    checks = [Task(_inspect, folder, [(unit.kind, unit.key) for unit in batch]) for batch in batches]
    answers, found = dict[Task, Any](), dict[Unit, Stored]()
    _compute(checks, answers, folder, client)
    for batch, check in zip(batches, checks, strict=True):
        if isinstance(answers[check], Exception):
            raise WorkError(f"Cannot read {folder.location}: {answers[check]}") from answers[check]
        found |= {unit: stored for unit, stored in zip(batch, answers[check], strict=True) if stored}
    explain(folder, units, found, set(claimed) - found.keys())
    return found
