"""Pieces of work: tasks, whose values are passed on, and units, whose results are stored."""

import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from meg_xr.store import Folder, digest, open_unit, write_unit

# Units that only prepare input. They are no work of the study's, so progress and status leave them out.
PREPARATORY = ("check", "input")


class Task:
    """A call whose value other tasks need. Arguments may be tasks, or lists of them.

    BLAS rounds small products differently when it shares them out, so a task that gains nothing from that can ask
    for ``one_thread``, and then gives the same bits on any number of cores.
    """

    def __init__(
        self, function: Callable[..., Any], *args: Any, memory: float = 0, one_thread: bool = False
    ) -> None:
        self.function, self.args, self.memory, self.one_thread = function, args, memory, one_thread

    @property
    def needs(self) -> list["Task"]:
        return list(dict.fromkeys(_tasks_in(self.args)))


class Unit(Task):
    """A task that returns an ``Output``, and is named by everything that determines it.

    ``inputs`` holds all of that; ``label`` says which slot of the study the unit fills, and ``place``
    gives the same as data. A task that takes a unit as an argument receives its ``Result``.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        *args: Any,
        kind: str,
        label: str,
        inputs: Mapping[str, Any],
        memory: float = 0,
        place: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__(function, *args, memory=memory)
        self.kind, self.label, self.place = kind, label, dict(place or {})
        self.inputs = {name: _brief(value) for name, value in inputs.items()}
        self.key = digest(kind, self.inputs)


def _brief(value: Any) -> Any:
    """A setting as it is, so that stores record it; anything larger by its digest."""
    plain = (str, int, float, bool, type(None))
    if type(value) in (list, tuple) and len(value) <= 64 and all(type(item) in plain for item in value):
        return list(value)
    return value if type(value) in plain else digest(value)


def _tasks_in(value: Any) -> Iterator[Task]:
    if isinstance(value, Task):
        yield value
    elif type(value) in (list, tuple):
        for item in value:
            yield from _tasks_in(item)


def _replace(value: Any, kind: type, by: Callable[[Any], Any]) -> Any:
    if isinstance(value, kind):
        return by(value)
    return type(value)(_replace(item, kind, by) for item in value) if type(value) in (list, tuple) else value


def in_order(tasks: Iterable[Task], done: Callable[[Task], bool] = lambda task: False) -> list[Task]:
    """The tasks that are not done and all that they need, each after its needs and otherwise as given."""
    ordered: dict[Task, None] = {}
    for first in tasks:
        stack = [first]
        while stack:
            task = stack[-1]
            if task in ordered or done(task):
                stack.pop()
            elif waiting := [need for need in task.needs if need not in ordered and not done(need)]:
                stack.extend(reversed(waiting))
            else:
                ordered[stack.pop()] = None
    return list(ordered)


@dataclass
class _Slot:
    position: int


class Call:
    """What travels to a worker: one task, cut loose from the graph, with its needs as arguments."""

    def __init__(self, task: Task, folder: Folder | None, owned: bool = False) -> None:
        slots = {need: _Slot(position) for position, need in enumerate(task.needs)}
        self.function, self.one_thread = task.function, task.one_thread
        self.args = _replace(task.args, Task, slots.__getitem__)
        self.name = task.kind if isinstance(task, Unit) else getattr(task.function, "__name__", "task")
        self.unit = None
        if isinstance(task, Unit) and folder is not None:
            about = {"label": task.label, "inputs": task.inputs, "owned": owned}
            self.unit = (folder, task.kind, task.key, about)

    def __call__(self, *needs: Any) -> Any:
        # An overlapping run, or a twin under another label, may have finished it since it was planned.
        if self.unit and (stored := open_unit(*self.unit[:3])) and stored.is_intact():
            return stored
        start = time.perf_counter()
        value = self.function(*_replace(self.args, _Slot, lambda slot: needs[slot.position]))
        if self.unit is None:
            return value
        folder, kind, key, about = self.unit
        return write_unit(folder, kind, key, value, about | {"seconds": time.perf_counter() - start})
