"""Find the units that are missing, and run them in order with a bounded amount of work in flight."""

import logging
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Protocol

from meg_xr.errors import InputError, WorkError
from meg_xr.scheduling.executors import Executor, Threads, Workers, active_client, next_finished
from meg_xr.scheduling.journal import explain
from meg_xr.scheduling.tasks import Call, Task, Unit, in_order
from meg_xr.store import Folder, Location, Stored, open_unit

log = logging.getLogger("meg_xr")

_LOOKAHEAD = 6  # in slots: how far past a blocked task others may start, which bounds the values held


class Observer(Protocol):
    def planned(self, units: Sequence[Unit], pending: Sequence[Unit]) -> None: ...
    def finished(self, unit: Unit, error: Exception | None) -> None: ...


_observers: ContextVar[tuple[Observer, ...]] = ContextVar("observers", default=())
_owned = ContextVar("owned", default=False)


@contextmanager
def observe(observer: Observer, *, owns: bool = False) -> Iterator[None]:
    """Tell ``observer`` of every unit planned and finished inside this block.

    ``owns`` says that it records which units are in use, so that ``clean`` may remove them once they are not.
    """
    observers, owned = _observers.set((*_observers.get(), observer)), _owned.set(owns or _owned.get())
    try:
        yield
    finally:
        _observers.reset(observers)
        _owned.reset(owned)


def run(
    tasks: Sequence[Task], out: Location | None = None, *, keep_going: bool = False, here: bool = False
) -> dict[Unit, Any]:
    """The ``Result`` of every unit among ``tasks`` and their needs, computing only what ``out`` lacks.

    Tasks start in the order given; one that no missing unit needs is skipped. A failure does not stop
    unrelated units, and is raised at the end or, with ``keep_going``, returned in the result's place.
    ``here`` keeps the work in this process although a client is active.
    """
    folder = None if out is None else Folder.claim(out)
    client = None if here else active_client()
    everything = in_order(tasks)
    units = [task for task in everything if isinstance(task, Unit)]
    results: dict[Any, Any] = _find_stored(units, folder, client) if folder else {}
    pending = [unit for unit in units if unit not in results]
    for observer in _observers.get():
        observer.planned(units, pending)

    def finished(task: Task, error: Exception | None) -> None:
        if isinstance(task, Unit):
            for observer in _observers.get():
                observer.finished(task, error)

    needed = set(in_order(pending, done=results.__contains__))
    _execute([task for task in everything if task in needed], results, folder, client, finished)
    failed = {unit: results[unit] for unit in units if isinstance(results[unit], Exception)}
    if failed and not keep_going:
        raise _summary(failed)
    return {unit: results[unit] for unit in units}


def in_threads(function: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
    """``function`` of each item, on this process's cores: for work too small to store or to send away."""
    tasks, values = [Task(function, item) for item in items], dict[Task, Any]()
    _execute(tasks, values, None, None, lambda task, error: None)
    for error in (value for value in values.values() if isinstance(value, Exception)):
        raise error
    return [values[task] for task in tasks]


def _summary(failed: dict[Unit, Exception]) -> Exception:
    unit, error = next(iter(failed.items()))
    if isinstance(error, InputError):
        return error
    others = f" So did {len(failed) - 1} other units." if len(failed) > 1 else ""
    cause = str(error) if isinstance(error, WorkError) else f"{type(error).__name__}: {error}."
    summary = WorkError(f"The {unit.kind} unit for {unit.label} failed: {cause}{others}")
    summary.__cause__ = error
    return summary


def _inspect(folder: Folder, names: list[tuple[str, str]]) -> list[tuple[Stored | None, bool]]:
    units = [open_unit(folder, kind, key) for kind, key in names]
    return [(unit, unit is not None and unit.is_intact()) for unit in units]


def _find_stored(units: list[Unit], folder: Folder, client: Any) -> dict[Unit, Stored]:
    """The units that are in the folder and read back whole. The checking is spread like any work."""
    listed = {kind: set(folder.names(f"units/{kind}")) for kind in {unit.kind for unit in units}}
    claimed = [unit for unit in units if f"{unit.key}.json" in listed[unit.kind]]
    batches = [claimed[start::8] for start in range(min(8, len(claimed)))]
    checks = [Task(_inspect, folder, [(unit.kind, unit.key) for unit in batch]) for batch in batches]
    answers: dict[Any, Any] = {}
    _execute(checks, answers, folder, client, lambda task, error: None)
    found, damaged = {}, set()
    for batch, check in zip(batches, checks, strict=True):
        if isinstance(answers[check], Exception):
            raise WorkError(f"Cannot read {folder.location}: {answers[check]}") from answers[check]
        for unit, (stored, intact) in zip(batch, answers[check], strict=True):
            if intact:
                found[unit] = stored
            else:
                damaged.add(unit)
    explain(folder, units, found, damaged)
    return found


def _execute(
    tasks: list[Task],
    values: dict[Task, Any],
    folder: Folder | None,
    client: Any,
    finished: Callable[[Task, Exception | None], None],
) -> None:
    """Run ``tasks``, adding to ``values`` the outcome of each unit and of each task that nothing needs."""
    if not tasks:
        return
    largest = max(tasks, key=lambda task: task.memory)
    executor: Executor = Workers(client, folder) if client else Threads(len(tasks), largest.memory)
    users = Counter(need for task in tasks for need in task.needs)
    waiting = dict(enumerate(tasks))
    running: dict[Any, Task] = {}

    def settle(task: Task, value: Any) -> None:
        values[task] = value
        for need in task.needs:
            users[need] -= 1
            if not users[need] and not isinstance(need, Unit):
                del values[need]
        finished(task, value if isinstance(value, Exception) else None)

    try:
        what = f"The {largest.kind} unit for {largest.label}" if isinstance(largest, Unit) else "This work"
        executor.require(largest.memory, what)
        while waiting or running:
            head = next(iter(waiting), 0)
            for position in range(head, head + _LOOKAHEAD * executor.slots):
                task = waiting.get(position)
                if task is None or len(running) >= executor.slots or any(n not in values for n in task.needs):
                    continue
                del waiting[position]
                needs = [values[need] for need in task.needs]
                if errors := [value for value in needs if isinstance(value, Exception)]:
                    settle(task, errors[0])
                else:
                    running[executor.submit(Call(task, folder, _owned.get()), needs)] = task
                del needs
            if running:
                future = next_finished(executor, len(running))
                task = running.pop(future)
                settle(task, executor.outcome(future, fetch=isinstance(task, Unit) or not users[task]))
                del future
    finally:
        executor.close(list(running))
