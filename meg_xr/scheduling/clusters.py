"""Start or join a Dask cluster. Whoever reaches a scheduler can run code as its user, so ours are closed."""

import logging
import os
import signal
import threading
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import dask
import psutil
from dask.system import CPU_COUNT

from meg_xr.errors import InputError

_THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")
_BYTES_PER_WORKER = 3e9
LOOPBACK = "127.0.0.1:0"


def worker_config(cores: int) -> dict[str, Any]:
    # Dask's own malloc setting hands every freed array back to the system, so each new one faults its pages in.
    environment = {"MALLOC_TRIM_THRESHOLD_": 256_000_000, "MALLOC_MMAP_THRESHOLD_": 32_000_000}
    # A paused worker waits for ever. Without pausing it is killed at its limit, which we can report.
    worker = {"memory": dict.fromkeys(("pause", "spill", "target"), False), "profile": {"enabled": False}}
    nanny = {"pre-spawn-environ": environment | dict.fromkeys(_THREAD_VARIABLES, cores)}
    return {"distributed": {"worker": worker, "nanny": nanny}}


def local_size(workers: int | None, cores: int | None, memory: float | None) -> tuple[int, int, float]:
    """Workers, cores each and bytes each: by default all the cores, in as many workers as memory allows."""
    from distributed.system import MEMORY_LIMIT

    total = 0.8 * min(MEMORY_LIMIT, psutil.virtual_memory().total)
    workers = workers or max(1, min(CPU_COUNT // (cores or 1), int(total // (memory or _BYTES_PER_WORKER))))
    return workers, cores or max(1, CPU_COUNT // workers), memory or total / workers


def _prepare_worker(cores: int) -> None:
    """The user's thread variables would override Dask's, and oversubscribe the cores."""
    import numpy  # noqa: F401  (its BLAS must be loaded before it can be limited)
    from threadpoolctl import threadpool_limits

    os.environ.update(dict.fromkeys(_THREAD_VARIABLES, str(cores)))
    threadpool_limits(cores)
    if threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches every process; the driver handles it


@contextmanager
def client_of(make_cluster: Any, cores: int) -> Iterator[Any]:
    from distributed import Client

    with ExitStack() as stack:
        stack.enter_context(dask.config.set(dask.config.merge(dask.config.config, worker_config(cores))))
        client = stack.enter_context(Client(stack.enter_context(make_cluster())))
        client.register_worker_callbacks(partial(_prepare_worker, cores))
        yield client


def local_cluster(
    *, workers: int | None = None, cores: int | None = None, memory: float | None = None
) -> Any:
    """A context in which work runs on processes of this machine, which listen on loopback only.

    Parameters
    ----------
    workers
        Processes, each of which runs one task at a time. Default: one per core, as memory allows.
    cores, memory
        Each worker's cores and bytes. Default: this machine's cores and 80% of its memory, shared out.
    """
    from distributed import LocalCluster

    workers, cores, memory = local_size(workers, cores, memory)

    def start() -> Any:
        return LocalCluster(
            n_workers=workers,
            threads_per_worker=1,
            memory_limit=int(memory),
            host="127.0.0.1",
            dashboard_address=LOOPBACK,
            worker_dashboard_address=None,
            scheduler_kwargs={"dashboard": False},
            silence_logs=logging.CRITICAL,
        )

    return client_of(start, cores)


@contextmanager
def existing_scheduler(address: str, *, tls: Mapping[str, Any] | None = None) -> Iterator[Any]:
    """A context in which work runs on a scheduler that is already up. ``tls`` has ca_file, cert and key."""
    from distributed import Client, Security

    security = None
    if tls:
        files = {"tls_ca_file": tls["ca_file"], "tls_client_cert": tls["cert"], "tls_client_key": tls["key"]}
        security = Security(require_encryption=True, **{name: str(path) for name, path in files.items()})
    try:
        client = Client(address, security=security, timeout=15)
    except (OSError, ValueError, TypeError) as error:
        raise InputError(f"Cannot connect to the Dask scheduler at {address}: {error}") from error
    with client:
        yield client
