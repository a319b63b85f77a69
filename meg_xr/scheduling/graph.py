"""The missing tasks as a Dask graph, in an order that reads each block once and holds few values.

A failure is passed on as a value, so that it stops only the tasks that need it.
"""

import operator
import threading
import time
import uuid
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any

import dask
import dask.array as da
import numpy as np
from dask.core import flatten
from dask.task_spec import DataNode, GraphNode, List, TaskRef
from dask.task_spec import Task as Node
from threadpoolctl import OpenBLASController, ThreadpoolController

from meg_xr import __version__
from meg_xr.errors import InputError
from meg_xr.scheduling.tasks import Read, Task, Unit, found_in, in_order, largest
from meg_xr.store import Folder, digest, open_unit, write_unit

# More models to a read than this save little reading, so they join only if all of them are small.
_MODELS, _SMALL_BYTES = 8, 256e6
# Recent versions of threadpoolctl ignore every thread but the first to set a limit, until that one lets go.
_let_go = getattr(OpenBLASController, "clear_controlling_thread", lambda **_: None)


class Loader:
    """An array that a task loads for itself. A lazy one's own graph is fused into that task."""

    def __init__(self, array: Any) -> None:
        self._node: GraphNode = DataNode("array", array)
        if isinstance(array, da.Array):
            with dask.config.set({"optimization.fuse.active": True}):
                graph = da.optimize(array.__dask_graph__(), keys := array.__dask_keys__())
            self._node = Node.fuse(
                *graph.values(), Node("array", _join, array.npartitions, _references(keys))
            )
        self.held = list(self._node.dependencies)  # the chunks of an array that is persisted on a cluster

    def __call__(self, *held: Any) -> np.ndarray:
        return np.asarray(self._node(dict(zip(self.held, held, strict=True))))


def _references(keys: Any) -> Any:
    return List([_references(key) for key in keys]) if isinstance(keys, list) else TaskRef(keys)


def _join(n_chunks: int, chunks: list[Any]) -> np.ndarray:
    return np.block(chunks) if n_chunks > 1 else next(flatten(chunks))


def _read(function: Callable[..., Any], loader: Loader, args: tuple[Any, ...], *held: Any) -> Any:
    return function(loader(*held), *args)


@cache
def _blas() -> Any:
    """NumPy's and SciPy's. Finding the loaded libraries is slow."""
    import scipy.linalg  # noqa: F401

    return ThreadpoolController().select(user_api="blas")


class _Cores:
    """Shares BLAS's threads among the tasks that are running in this process, so that a lone one gets them all."""

    def __init__(self) -> None:
        self._lock, self._running, self._most = threading.Lock(), list[bool](), 1

    def _change(self, change: Callable[[bool], None], one_thread: bool) -> None:
        with self._lock:
            if not self._running:
                self._most = max((pool["num_threads"] for pool in _blas().info()), default=1)
            change(one_thread)
            _let_go(force=True)
            _blas().limit(
                limits=1 if any(self._running) else max(1, self._most // max(1, len(self._running)))
            )
            _let_go()

    @contextmanager
    def share(self, one_thread: bool) -> Iterator[None]:
        self._change(self._running.append, one_thread)
        try:
            yield
        finally:
            self._change(self._running.remove, one_thread)


_cores = _Cores()


@dataclass
class _Call:
    """Runs a task's function and, for a unit, stores what it returns. ``args`` refer to the other nodes it takes."""

    key: Any
    function: Callable[..., Any]
    args: Any
    one_thread: bool
    unit: tuple[Folder, str, str, dict[str, Any]] | None
    version: str = field(default_factory=lambda: __version__)

    def __dask_tokenize__(self) -> Any:
        """Dask would otherwise pickle and hash all the arguments again, which the key already stands for."""
        return self.key

    def __call__(self, *needs: Any) -> Any:
        try:
            args = self.args(dict(zip(sorted(self.args.dependencies, key=str), needs, strict=True)))
            with _cores.share(self.one_thread):
                return next(found_in(args, Exception), None) or self._checked(args)
        except Exception as error:
            return error

    def _checked(self, args: list[Any]) -> Any:
        # Workers that join after the first check are checked here.
        if self.version != __version__:
            raise InputError(f"A worker has meg_xr {__version__}, and this process has {self.version}.")
        if self.unit is None:
            return self.function(*args)
        folder, kind, key, about = self.unit
        if not folder.exists(""):
            raise InputError(f"A worker cannot see {folder.location}. Use a shared file system or a URL.")
        # An overlapping run, or a twin under another label, may have finished it since it was planned.
        if (stored := open_unit(folder, kind, key)) and stored.is_intact():
            return stored
        start = time.perf_counter()
        output = self.function(*args)
        return write_unit(folder, kind, key, output, about | {"seconds": time.perf_counter() - start})


@dataclass(eq=False)
class Step:
    """What runs as one piece: a task, or a read and then the tasks that take it."""

    tasks: list[Task]
    needs: list["Step"] = field(default_factory=list)

    @property
    def inputs(self) -> set[Task]:
        return {need for task in self.tasks for need in task.needs} - set(self.tasks)


def _packs(readers: list[Task], budget: float) -> dict[str, int]:
    """Number the models, so that those with one number fit in memory together."""
    holds: dict[str, dict[Any, float]] = defaultdict(dict)
    for task in readers:
        holds[task.model][task.function] = max(task.holds, holds[task.model].get(task.function, 0))
    packs, number, sizes = {}, 0, list[float]()
    for model, own in holds.items():
        sizes.append(sum(own.values()))
        if sum(sizes) > (budget if len(sizes) <= _MODELS else min(budget, _SMALL_BYTES)):
            number, sizes = number + 1, sizes[-1:]
        packs[model] = number
    return packs


def _steps(tasks: list[Task], wanted: set[Task], budget: float) -> list[Step]:
    """Go through the blocks once for each pack of models. Other tasks follow the last read that leads to them."""
    reads = {task: need for task in tasks for need in task.needs if isinstance(need, Read)}
    is_lazy = any(isinstance(read.args[0], da.Array) for read in reads.values())
    packs = _packs(list(reads), budget * is_lazy)
    ranks: dict[Task, tuple[int, int]] = {}
    steps, sweeps = dict[Task, Step](), dict[tuple[int, int], Step]()
    for task in (task for task in tasks if not isinstance(task, Read)):
        ranks[task] = max((ranks[need] for need in task.needs if need in ranks), default=(-1, 0))
        steps[task] = Step([])
        if read := reads.get(task):
            ranks[task] = (max(packs[task.model], ranks[task][0]), read.number)
            steps[task] = sweeps.setdefault(ranks[task], Step([read]))
        steps[task].tasks.append(task)
        steps[task].needs += [
            steps[need] for need in task.needs if steps.get(need) not in (None, steps[task])
        ]
    ends = [task for task in steps if task in wanted or ranks[task][0] >= 0]
    return in_order(steps[task] for task in sorted(ends, key=ranks.__getitem__))


class Graph:
    """The steps that give the ``wanted`` tasks, beyond those in ``values``. Their nodes are made when asked for.

    A step's own node holds the value of its task or, after a read, a list of the values of its wanted tasks.
    Half of the ``room`` that the largest task leaves is for what models hold between reads.
    """

    def __init__(
        self,
        wanted: list[Task],
        values: Mapping[Task, Any],
        folder: Folder | None,
        room: float,
        owned: bool,
    ) -> None:
        self.wanted, self._values, self._folder, self._owned = set(wanted), values, folder, owned
        self.tasks = in_order(wanted, values)
        self.largest = largest(self.tasks)
        self.steps = _steps(self.tasks, self.wanted, (room - self.largest[0]) / 2)
        self._passed_on = {need for step in self.steps for need in step.inputs}
        self._loaders: dict[Task, Loader] = {}
        # A scheduler takes equal keys for equal work, which only the names of stored units can promise.
        names = [task.key if isinstance(task, Unit) and folder else uuid.uuid4().hex for task in wanted]
        self._name = digest(
            folder and folder.location, names, [len(step.tasks) for step in self.steps], owned
        )
        self.keys = {task: self._key(task, number) for number, task in enumerate(self.tasks)}

    def _key(self, task: Task, number: int) -> tuple[Any, ...]:
        if isinstance(task, Unit):
            return f"{task.kind}-{self._name}", task.label, number
        name = getattr(task.function, "__name__", "task").strip("_").replace("_", "-")
        return f"{name}-{self._name}", number

    def nodes(self, step: Step) -> list[Node]:
        """The step's own node, and then those that pass on the values of its tasks."""
        nodes = [self._node(task) for task in step.tasks]
        if len(nodes) == 1:
            return nodes
        # The name tells Dask which sweeps take about equally long.
        kinds = "-".join(dict.fromkeys(node.key[0].rpartition("-")[0] for node in nodes[1:]))
        sweep, own = ((f"{name}-{self._name}", *nodes[1].key[1:]) for name in (f"read-{kinds}", "stored"))
        results = {
            task: Node(self.keys[task], operator.getitem, TaskRef(sweep), n)
            for n, task in enumerate(step.tasks[1:])
        }
        return [
            Node(own, list, List([node for task, node in results.items() if task in self.wanted])),
            Node.fuse(*nodes, Node(sweep, list, List([node.ref() for node in nodes[1:]]))),
            *(node for task, node in results.items() if task in self._passed_on),
        ]

    def outcomes(self, step: Step, value: Any) -> dict[Task, Any]:
        """Each wanted task's value, from that of the step's own node."""
        wanted = [task for task in step.tasks if task in self.wanted]
        if len(step.tasks) == 1 or isinstance(value, Exception):
            return dict.fromkeys(wanted, value)
        return dict(zip(wanted, value, strict=True))

    def _node(self, task: Task) -> Node:
        function, args, unit = task.function, task.args, None
        if isinstance(task, Read):
            loader = self._loaders[task] = self._loaders.get(task) or Loader(args[0])
            function, args = partial(_read, function, loader, args[1:]), tuple(map(TaskRef, loader.held))
        if isinstance(task, Unit) and self._folder:
            about = {"label": task.label, "inputs": task.inputs, "owned": self._owned}
            unit = (self._folder, task.kind, task.key, about)
        call = _Call(
            self.keys[task], function, List([self._argument(one) for one in args]), task.one_thread, unit
        )
        return Node(call.key, call, *map(TaskRef, sorted(call.args.dependencies, key=str)))

    def _argument(self, value: Any) -> Any:
        if isinstance(value, Task):
            return self._values[value] if value in self._values else TaskRef(self.keys[value])
        if any(found_in(value, Task)):
            return List([self._argument(item) for item in value])
        return value
