"""What a plan is made of: tasks, whose values are passed on, and units, whose results are stored."""

import itertools
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from typing import Any

from meg_xr.store import digest

# Raise a kind's version when its algorithm gives other values or attributes, so that stored units are redone.
VERSIONS = {
    "epochs": 2,
    "features": 2,
    "check": 2,
    "fit": 2,
    "null": 2,
    "group": 2,
    "shuffle": 2,
    "slopes": 2,
    "ceiling": 2,
    "population": 1,
}
# Units that only prepare input. They are no work of the study's, so progress and status leave them out.
PREPARATORY = ("check", "input")

_numbers = itertools.count()


class Task:
    """A call and its costs. Arguments may be tasks, or lists of them, which stand for their values.

    ``memory`` is the bytes that it needs to run. A task that takes a ``Read`` says which ``model`` it serves, and how
    many bytes that model ``holds`` for it from one read to the next. BLAS rounds small products differently when it
    shares them out, so a task that gains nothing from that can ask for ``one_thread``, and then gives the same bits
    on any number of cores. ``assumed`` makes what a rehearsal takes for its value.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        *args: Any,
        memory: float = 0,
        model: str = "",
        holds: float = 0,
        one_thread: bool = False,
        assumed: Callable[[], Any] | None = None,
    ) -> None:
        self.function, self.args, self.memory, self.one_thread = function, args, memory, one_thread
        self.model, self.holds, self.assumed, self.number = model, holds, assumed, next(_numbers)
        self.needs = list(dict.fromkeys(found_in(args, Task)))


class Read(Task):
    """``function`` of an array, which may be lazy. It runs inside the tasks that take it, once for several of them."""


class Unit(Task):
    """A task that returns an ``Output``, and is named by everything that determines it.

    ``inputs`` holds all of that; ``label`` says which slot of the study the unit fills, and ``place`` gives the same
    as data. ``size`` is about how many bytes it stores. A task that takes a unit receives its ``Result``.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        *args: Any,
        kind: str,
        label: str,
        inputs: Mapping[str, Any],
        place: Mapping[str, Any] | None = None,
        size: float = 0,
        **costs: Any,
    ) -> None:
        super().__init__(function, *args, **costs)
        self.kind, self.label, self.place, self.size = kind, label, place or {}, size
        self.inputs = {name: _brief(value) for name, value in inputs.items()} | {
            "version": VERSIONS.get(kind)
        }
        self.key = digest(kind, self.inputs)


def _brief(value: Any) -> Any:
    """A setting as it is, so that stores record it; anything larger by its digest."""
    plain = (str, int, float, bool, type(None))
    if type(value) in (list, tuple) and len(value) <= 64 and all(type(item) in plain for item in value):
        return list(value)
    return value if type(value) in plain else digest(value)


def found_in(value: Any, kind: type) -> Iterator[Any]:
    """The instances of ``kind`` in nested lists."""
    if isinstance(value, kind):
        yield value
    elif type(value) in (list, tuple):
        for item in value:
            yield from found_in(item, kind)


def in_order(tasks: Iterable[Any], done: Container[Any] = ()) -> list[Any]:
    """Those that are not done and all that they need, each after its ``needs`` and otherwise as given."""
    ordered: dict[Any, None] = {}
    for first in tasks:
        stack = [first]
        while stack:
            task = stack[-1]
            if task in ordered or task in done:
                stack.pop()
            elif waiting := [need for need in task.needs if need not in ordered and need not in done]:
                stack.extend(reversed(waiting))
            else:
                ordered[stack.pop()] = None
    return list(ordered)


def largest(tasks: list[Task]) -> tuple[float, str]:
    """The most memory that any of ``in_order(tasks)`` needs, and what to call that work."""
    memory: dict[Task, float] = {}
    for task in tasks:
        shared = (memory.get(need, 0) for need in task.needs if not isinstance(need, Unit))
        memory[task] = max([task.memory, *shared])
    most = max(memory, key=lambda task: (memory[task], isinstance(task, Unit)))
    # A model's fit and test share their reads, so the largest runs beside what the other holds.
    holds = {task.function: task.holds for task in sorted(tasks, key=lambda task: task.holds) if task.holds}
    memory[most] += max(holds.values()) if len(holds) > 1 else 0
    return memory[most], f"The {most.kind} unit for {most.label}" if isinstance(most, Unit) else "This work"
