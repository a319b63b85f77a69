"""Where a graph runs: in threads of this process, or on the workers of a Dask client."""

import logging
import math
import queue
import re
import sys
import time
import warnings
from collections import Counter, deque
from collections.abc import Callable
from concurrent.futures import CancelledError
from contextlib import suppress
from typing import Any

import dask.threaded
import psutil
from dask.system import CPU_COUNT
from dask.utils import format_bytes, parse_bytes

from meg_xr import __version__
from meg_xr.errors import InputError, WorkError
from meg_xr.scheduling.graph import Graph, Step
from meg_xr.scheduling.tasks import Task
from meg_xr.store import Folder

log = logging.getLogger("meg_xr")

_USABLE_SHARE = 0.9  # Dask's nanny kills a worker at 95% of its limit
_LIBRARY_BYTES = 250e6  # a worker's size before it does any work
_STALL_SECONDS = 30.0
_AHEAD = 8  # unfinished steps per thread, which bounds the values held and the scheduler's size
_LOST = "The connection to the Dask scheduler was lost. Run again to resume."

Settle = Callable[[dict[Task, Any]], None]


def active_client() -> Any:
    """The current ``distributed.Client``, or None. If nothing imported distributed there is none."""
    if (distributed := sys.modules.get("distributed")) is None:
        return None
    try:
        return distributed.default_client()
    except ValueError:
        return None


def usable_memory(limit: float, threads: int = 1) -> float:
    """The bytes that each task may use on a worker with this limit."""
    return (_USABLE_SHARE * limit - _LIBRARY_BYTES) / threads


def require_memory(needed: float, what: str, limit: float, threads: int) -> None:
    if needed > usable_memory(limit, threads):
        enough = (needed * threads + _LIBRARY_BYTES) / _USABLE_SHARE
        raise InputError(
            f"{what} needs workers of {enough / 1e9 + 0.05:.1f} GB, and the limit is {limit / 1e9:.1f} GB. "
            "Raise the memory limit, or use fewer workers or threads."
        )


def _machine_memory() -> int:
    return psutil.virtual_memory().total


def _worker_size(client: Any) -> tuple[float, int] | None:
    """Memory limit and threads of the tightest worker, or of those that are still queued, if that is known."""
    workers = client.scheduler_info(n_workers=-1)["workers"]
    limits = {address: worker["memory_limit"] for address, worker in workers.items()}
    if unlimited := [address for address in limits if not limits[address]]:
        with suppress(OSError, KeyError):  # one has just left
            limits |= client.run(_machine_memory, workers=unlimited, on_error="ignore")
    if sizes := [(limit, workers[address]["nthreads"]) for address, limit in limits.items() if limit]:
        return min(sizes, key=lambda size: usable_memory(*size))
    script = client.cluster.job_script() if hasattr(client.cluster, "job_script") else ""
    memory, threads = (re.findall(rf"--{flag}[ =](\d\S*)", script) for flag in ("memory-limit", "nthreads"))
    return (
        (parse_bytes(memory[-1]), int(threads[-1]))
        if memory and threads and parse_bytes(memory[-1])
        else None
    )


def task_memory() -> float:
    """The bytes that one task may use where it will run. If only a worker can tell, this waits for one."""
    if (client := active_client()) is None:
        return usable_memory(_machine_memory())
    while (size := _worker_size(client)) is None:
        # An adaptive cluster starts no worker until there is work.
        Workers(client, None).run(Graph([Task(int)], {}, None, 0, owned=False), lambda _: None)
    return usable_memory(*size)


def in_threads(graph: Graph, settle: Settle) -> None:
    """One task per core, as far as memory allows."""
    (memory, what), machine = graph.largest, psutil.virtual_memory()
    if memory > machine.total:
        raise InputError(
            f"{what} needs {format_bytes(int(memory))}; this machine has {format_bytes(machine.total)}."
        )
    nodes = {step: graph.nodes(step) for step in graph.steps}
    steps = {own[0].key: step for step, own in nodes.items() if graph.wanted.intersection(step.tasks)}

    def finished(key: Any, value: Any, *_: Any) -> None:
        if key in steps:
            settle(graph.outcomes(steps[key], value))

    dask.threaded.get(
        {node.key: node for own in nodes.values() for node in own},
        list(steps),
        num_workers=max(1, min(CPU_COUNT, int(0.7 * machine.available // max(memory, 1)))),
        callbacks=[(None, None, None, finished, None)],
    )


class Workers:
    """A client's workers. They get the graph in order, a little ahead of where they are."""

    def __init__(self, client: Any, folder: Folder | None) -> None:
        self._client = client
        self._stalled_since: float | None = None
        self._threads, self._next_check, self._size = 1, 0.0, (math.inf, 1)
        self._attend()
        self._check_workers(folder)

    def run(self, graph: Graph, settle: Settle) -> None:
        require_memory(*graph.largest, *self._size)
        waiting, finished = deque(graph.steps), queue.SimpleQueue[Step]()
        users = Counter(need for step in waiting for need in step.inputs)
        running, held = dict[Step, Any](), dict[Any, Any]()
        try:
            while waiting or running:
                self._attend()
                if waiting and (room := _AHEAD * self._threads - len(running)) >= self._threads:
                    steps = [waiting.popleft() for _ in range(min(room, len(waiting)))]
                    for step, future in self._submit(graph, steps, users, held).items():
                        running[step] = future
                        future.add_done_callback(lambda _, step=step: finished.put(step))
                with suppress(queue.Empty):
                    self._finish(graph, step := finished.get(timeout=1), running.pop(step), settle)
        finally:
            if (running or held) and self._client.status == "running":
                self._client.cancel([*running.values(), *held.values()])

    def _submit(
        self, graph: Graph, steps: list[Step], users: Counter[Task], held: dict[Any, Any]
    ) -> dict[Step, Any]:
        """``held`` keeps on the workers the values that later steps take; ``users`` counts those steps."""
        nodes = {step: graph.nodes(step) for step in steps}
        needs = [need for step in steps for need in step.inputs]
        users.subtract(needs)
        later = [task for step in steps for task in step.tasks if users[task]]
        keys = [own[0].key for own in nodes.values()] + [graph.keys[task] for task in later]
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", message="Sending large graph")
            given = {node.key: node for own in nodes.values() for node in own}
            futures = self._client.get(given, keys, sync=False, fifo_timeout=0)
        held |= dict(zip(later, futures[len(steps) :], strict=True))
        for need in (need for need in needs if not users[need]):
            held.pop(need, None)
        return dict(zip(steps, futures, strict=False))

    def _finish(self, graph: Graph, step: Step, future: Any, settle: Settle) -> None:
        from distributed import KilledWorker

        try:
            value = future.result() if graph.wanted.intersection(step.tasks) or future.cancelled() else []
        except KilledWorker:
            value = WorkError(
                "workers died repeatedly while running it. The usual causes are the memory limit "
                f"({self._size[0] / 1e9:.1f} GB) and the jobs' wall time."
            )
        except CancelledError as error:
            raise WorkError(_LOST) from error
        except Exception as error:
            value = error.with_traceback(None)  # which would keep the failed key on the scheduler
        settle(graph.outcomes(step, value))

    def _check_workers(self, folder: Folder | None) -> None:
        location = folder.location if folder else None

        # A nested function travels by value, so it runs even on a worker that lacks this package.
        def describe() -> tuple[str, bool]:
            import meg_xr
            from meg_xr.store import Folder

            return meg_xr.__version__, location is None or bool(Folder(location).names())

        for address, answer in self._client.run(describe, on_error="return").items():
            if isinstance(answer, ImportError):
                raise InputError(f"The worker at {address} cannot import meg_xr: {answer}")
            if isinstance(answer, Exception):
                log.warning("The worker at %s could not be checked: %s", address, answer)
            elif answer[0] != __version__:
                raise InputError(f"The worker at {address} has meg_xr {answer[0]}, not {__version__}.")
            elif not answer[1]:
                raise InputError(
                    f"The worker at {address} cannot see {location}. Use a shared file system or a URL."
                )

    def _attend(self) -> None:
        """Follow the cluster's size, and stop rather than wait for workers that will never go on."""
        if time.monotonic() < self._next_check:
            return
        self._next_check = time.monotonic() + 1
        if self._client.status != "running":
            raise WorkError(_LOST)
        workers = self._client.scheduler_info(n_workers=-1)["workers"]
        self._size = _worker_size(self._client) or self._size
        self._threads = max(1, sum(worker["nthreads"] for worker in workers.values()))
        if any(worker["status"] != "paused" for worker in workers.values()):
            self._stalled_since = None
            return
        self._stalled_since = self._stalled_since or time.monotonic()
        if time.monotonic() - self._stalled_since < _STALL_SECONDS:
            return
        if workers:
            raise WorkError(
                f"Every worker has paused near its memory limit ({self._size[0] / 1e9:.1f} GB). "
                "Raise the limit, and run again to resume."
            )
        log.warning("The cluster has no workers: they have died or are still queued. Waiting.")
        self._stalled_since = None
