"""The two places where tasks run: threads of this process, or the workers of a Dask client."""

import logging
import math
import queue
import re
import sys
import time
import uuid
import warnings
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import nullcontext, suppress
from functools import cache
from typing import Any, Protocol

import psutil
from dask.system import CPU_COUNT
from dask.utils import format_bytes, parse_bytes
from threadpoolctl import ThreadpoolController

from meg_xr import __version__
from meg_xr.errors import InputError, WorkError
from meg_xr.scheduling.tasks import Call, Task
from meg_xr.store import Folder

log = logging.getLogger("meg_xr")

_USABLE_SHARE = 0.9  # Dask's nanny kills a worker at 95% of its limit
_LIBRARY_BYTES = 250e6  # a worker's size before it does any work
_HEALTH_SECONDS = 2.0
_STALL_SECONDS = 30.0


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


def require_memory(needed: float, limit: float, threads: int, what: str) -> None:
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
        workers = Workers(client, None)
        probe = workers.submit(Call(Task(int), None), [])
        next_finished(workers, 1)
        if isinstance(error := workers.outcome(probe, fetch=True), Exception):
            raise error
    return usable_memory(*size)


class Executor(Protocol):
    slots: int  # tasks to keep submitted
    finished: "queue.SimpleQueue[Any]"  # futures, as they end

    def require(self, memory: float, what: str) -> None: ...
    def submit(self, call: Call, needs: list[Any]) -> Any: ...
    def outcome(self, future: Any, fetch: bool) -> Any: ...
    def attend(self, n_running: int) -> None: ...
    def close(self, running: list[Any]) -> None: ...


def next_finished(executor: Executor, n_running: int) -> Any:
    while True:
        executor.attend(n_running)
        with suppress(queue.Empty):
            return executor.finished.get(timeout=_HEALTH_SECONDS)


@cache
def _blas() -> Any:
    """NumPy's and SciPy's. Finding the loaded libraries is slow."""
    import scipy.linalg  # noqa: F401

    return ThreadpoolController().select(user_api="blas")


class Threads:
    """One task per core, as far as memory allows."""

    def __init__(self, n_tasks: int, memory: float) -> None:
        fitting = int(0.7 * psutil.virtual_memory().available // max(memory, 1))
        self.slots = max(1, min(CPU_COUNT, n_tasks, fitting))
        self.finished: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._pool = ThreadPoolExecutor(self.slots, thread_name_prefix="meg_xr")
        self._blas, self._single = _blas(), list[Any]()
        self._most = min([CPU_COUNT, *(pool["num_threads"] for pool in self._blas.info() if self.slots == 1)])
        self._original = self._blas.limit(limits=self._most // self.slots)

    def require(self, memory: float, what: str) -> None:
        if memory > (total := _machine_memory()):
            raise InputError(
                f"{what} needs {format_bytes(int(memory))}; this machine has {format_bytes(total)}."
            )

    def submit(self, call: Call, needs: list[Any]) -> Any:
        if call.one_thread:
            self._blas.limit(limits=1)
        future = self._pool.submit(call, *needs)
        self._single += [future] * call.one_thread
        future.add_done_callback(self.finished.put)
        return future

    def outcome(self, future: Any, fetch: bool) -> Any:
        return future.exception() or future.result()

    def attend(self, n_running: int) -> None:
        """Share the cores among the tasks that are running, so that a lone one gets them all."""
        self._single = [future for future in self._single if not future.done()]
        self._blas.limit(limits=1 if self._single else self._most // n_running)

    def close(self, running: list[Any]) -> None:
        self._pool.shutdown(wait=False, cancel_futures=True)
        self._original.restore_original_limits()


def _on_worker(call: Call, version: str, *needs: Any) -> Any:
    """Workers that join after the first check are checked here."""
    if version != __version__:
        raise InputError(f"A worker has meg_xr {__version__}, and this process has {version}.")
    if call.unit is not None and not call.unit[0].exists(""):
        raise InputError(f"A worker cannot see {call.unit[0].location}. Use a shared file system or a URL.")
    with _blas().limit(limits=1) if call.one_thread else nullcontext():
        return call(*needs)


class Workers:
    """Tasks go to a client's workers, where intermediate values stay."""

    def __init__(self, client: Any, folder: Folder | None) -> None:
        self._client = client
        self._stalled_since: float | None = None
        self.finished: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self.slots, self._next_check, self._size = 2, 0.0, (math.inf, 1)
        self.attend(0)
        self._check_workers(folder)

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

    def require(self, memory: float, what: str) -> None:
        require_memory(memory, *self._size, what)

    def submit(self, call: Call, needs: list[Any]) -> Any:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", message="Sending large graph")
            key = f"{call.name.strip('_')}-{uuid.uuid4().hex}"
            future = self._client.submit(_on_worker, call, __version__, *needs, key=key, pure=False)
        future.add_done_callback(self.finished.put)
        return future

    def outcome(self, future: Any, fetch: bool) -> Any:
        from distributed import KilledWorker

        try:
            return future.result() if fetch or future.status != "finished" else future
        except KilledWorker:
            return WorkError(
                "workers died repeatedly while running it. The usual causes are the memory limit "
                f"({self._size[0] / 1e9:.1f} GB) and the jobs' wall time."
            )
        except CancelledError as error:
            raise WorkError("The connection to the Dask scheduler was lost. Run again to resume.") from error
        except Exception as error:
            return error

    def attend(self, n_running: int) -> None:
        """Follow the cluster's size, and stop rather than wait for workers that will never go on."""
        if time.monotonic() < self._next_check:
            return
        self._next_check = time.monotonic() + 1
        if self._client.status != "running":
            raise WorkError("The connection to the Dask scheduler was lost. Run again to resume.")
        workers = self._client.scheduler_info(n_workers=-1)["workers"]
        self._size = _worker_size(self._client) or self._size
        self.slots = 2 * max(1, sum(worker["nthreads"] for worker in workers.values()))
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

    def close(self, running: list[Any]) -> None:
        if running and self._client.status == "running":
            self._client.cancel(running)
