"""Workers as SLURM, PBS or SGE jobs, kept up to strength for as long as a run lasts.

dask-jobqueue writes, submits and cancels the jobs. Its own scaling is not used: it neither replaces a job
that has ended nor reports one that was refused.
"""

import asyncio
import itertools
import logging
import math
import os
import re
import shutil
import subprocess
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import dask
from dask.utils import parse_bytes

from meg_xr.errors import InputError, WorkError
from meg_xr.scheduling.clusters import LOOPBACK, client_of, worker_config

log = logging.getLogger("meg_xr")

_CLUSTERS = {"slurm": "SLURMCluster", "pbs": "PBSCluster", "sge": "SGECluster"}
# The command that asks after a job, and what it prints of one that has ended.
_ENQUIRIES = {
    "slurm": (
        "squeue --noheader --format %T --jobs",
        r"\A\s*\Z|Invalid job id|COMPLETED|CANCELLED|FAIL|TIMEOUT",
    ),
    "pbs": ("qstat -f", r"Unknown Job|has finished|job_state = [CF]"),
    "sge": ("qstat -j", r"do not exist|error reason"),
}
_DEFAULT_BYTES = 4e9
_TICK_SECONDS = 1.0
_GRACE_SECONDS = 15.0  # for a nanny to restart its worker
_ENQUIRY_SECONDS = 30.0  # the queue's controller is shared by all its users
_FALSE_STARTS = 3


class _Settings:
    """dask-jobqueue's keywords: the study's, then those of the user's ``jobqueue.yaml``."""

    def __init__(self, kind: str, options: Mapping[str, Any]) -> None:
        import dask_jobqueue  # noqa: F401  (it loads the configuration)

        self._options, self._section = options, f"jobqueue.{options.get('config_name') or kind}"

    def get(self, *names: str, default: Any = None) -> Any:
        """A setting that may go by several names."""
        given = [self._options[name] for name in names if self._options.get(name) is not None]
        configured = [dask.config.get(f"{self._section}.{name}", None) for name in names]
        return next(iter(given or filter(None, configured)), default)


def job_worker_size(
    kind: str, cores: int | None, memory: float | None, options: Mapping[str, Any]
) -> tuple[int, float]:
    """Each worker's cores and bytes: as given, or else its share of a job as the user configured it."""
    settings = _Settings(kind, options)
    try:
        processes = int(settings.get("processes", default=1))
        shared = parse_bytes(settings.get("memory", default=_DEFAULT_BYTES * processes)) / processes
        return cores or max(1, int(settings.get("cores", default=1)) // processes), memory or shared
    except (TypeError, ValueError, AttributeError, ZeroDivisionError) as error:
        raise InputError(f"Cannot size the jobs from compute.jobs and jobqueue.yaml: {error}") from error


def job_options(kind: str, cores: int, memory: float, options: Mapping[str, Any]) -> dict[str, Any]:
    """The cluster's keywords. A keyword hides the same setting in ``jobqueue.yaml``, so ours extend those."""
    settings = _Settings(kind, options)
    processes, name = int(settings.get("processes", default=1)), settings.get("job_name", "name")
    inherited = f"export DASK_INTERNAL_INHERIT_CONFIG={dask.config.serialize(worker_config(cores))}"
    closed = ["--no-dashboard", "--dashboard-address", LOOPBACK]
    chosen = {"security": True, **options} | {
        "cores": cores * processes,
        "memory": int(memory * processes),
        "processes": processes,
        "job_name": "meg-xr" if name in (None, "dask-worker") else name,
        # The jobs read their keys from here, so it must be on a file system that they share.
        "shared_temp_directory": settings.get(
            "shared_temp_directory", default=str(Path.home() / ".cache/meg_xr")
        ),
        "scheduler_options": {"dashboard_address": LOOPBACK}
        | _Settings(kind, {"config_name": options.get("config_name")}).get("scheduler_options", default={})
        | options.get("scheduler_options", {}),
        "job_script_prologue": [inherited, *settings.get("job_script_prologue", "env_extra", default=[])],
        # One task at a time gets all of a worker's cores and memory.
        "worker_extra_args": [
            "--nthreads",
            "1",
            *closed,
            *settings.get("worker_extra_args", "extra", default=[]),
        ],
    }
    if kind == "sge":
        # Unlike the others, SGE's job asks for nothing by itself. It counts memory per slot.
        directives = list(settings.get("job_extra_directives", "job_extra", default=[]))
        resources = settings.get("resource_spec", default="")
        if not re.search(r"(mem|rss|ram|h_data|_free|\bvf|\bmf)\w*=", " ".join([resources, *directives])):
            resources = f"{resources},mem_free={math.ceil(memory / cores / 2**20)}M".lstrip(",")
        if cores * processes > 1 and not any("-pe" in directive.split() for directive in directives):
            directives.append(f"-pe smp {cores * processes}")
        chosen |= {"resource_spec": resources or None, "job_extra_directives": directives}
    return chosen


@dataclass
class _Watched:
    job: Any
    since: float  # when it was submitted, asked after, or last had a worker
    has_worked: bool = False


class _Keeper:
    """Submits the jobs, and another for each that ends. ``failure`` says why it gave up."""

    def __init__(self, kind: str, client: Any, n_jobs: int) -> None:
        self._kind, self._client, self._cluster, self._n_jobs = kind, client, client.cluster, n_jobs
        self._jobs: dict[str, _Watched] = {}
        self._numbers, self._false_starts = itertools.count(), 0
        self._done, self._thread = threading.Event(), threading.Thread(target=self._watch, daemon=True)
        self.failure: Exception | None = None

    def start(self) -> None:
        self._submit(InputError)
        self._thread.start()

    def close(self) -> None:
        self._done.set()
        if self._thread.is_alive():
            self._thread.join()
        self._cancel(list(self._jobs))

    def _submit(self, failure: type[Exception]) -> None:
        cluster = self._cluster
        address = getattr(cluster.scheduler, "contact_address", None) or cluster.scheduler.address
        while len(self._jobs) < self._n_jobs and not self._done.is_set():
            name = f"job{next(self._numbers)}"
            job = cluster.job_cls(address, name=name, **cluster.new_spec["options"])
            self._jobs[name] = _Watched(job, time.monotonic())
            try:
                cluster.sync(job.start)
            except (RuntimeError, ValueError, OSError) as error:
                said = re.sub(r"\A.*?stdout:|stderr:", "", str(error), flags=re.DOTALL)
                raise failure(
                    f"{job.submit_command} refused a worker's job: {' '.join(said.split())}"
                ) from error

    def _cancel(self, names: list[str]) -> None:
        async def cancel(jobs: list[Any]) -> None:
            await asyncio.gather(*(job.close() for job in jobs), return_exceptions=True)

        self._cluster.sync(cancel, [self._jobs.pop(name).job for name in names])

    def _watch(self) -> None:
        from distributed import Future

        while not self._done.wait(_TICK_SECONDS):
            if self.failure is None:
                try:
                    self._replace_ended()
                except Exception as error:
                    self.failure = error
            else:  # whatever waits for a worker, now or later, stops waiting
                self._client.cancel([Future(key, self._client) for key in self._client.futures.copy()])

    def _replace_ended(self) -> None:
        workers = self._client.scheduler_info(n_workers=-1)["workers"].values()
        working, now = {str(worker["name"]).partition("-")[0] for worker in workers}, time.monotonic()
        for name in working & self._jobs.keys():
            self._false_starts *= self._jobs[name].has_worked
            self._jobs[name].since, self._jobs[name].has_worked = now, True
        ended = [
            name for name, one in self._jobs.items() if one.has_worked and now - one.since > _GRACE_SECONDS
        ]
        queued = {name: one for name, one in self._jobs.items() if not one.has_worked}
        # One job is asked after in each period, and the next at once only if that one has ended.
        if queued and now - max(one.since for one in queued.values()) > _ENQUIRY_SECONDS:
            for name in sorted(queued, key=lambda name: queued[name].since):
                if not self._has_ended(job := queued[name].job):
                    queued[name].since = now
                    break
                ended.append(name)
                self._false_starts += 1
                if self._false_starts >= _FALSE_STARTS and not working:
                    raise WorkError(
                        f"{self._false_starts} jobs ended before their workers reached this process (last: job "
                        f"{job.job_id}). Their logs are in {job.log_directory or Path.cwd()}. Check that the nodes "
                        "have this Python, and the interface, walltime and shared_temp_directory in compute.jobs."
                    )
        for name in ended:
            log.info("Job %s has ended. Submitting another.", self._jobs[name].job.job_id)
        if ended:
            self._cancel(ended)
            self._submit(WorkError)

    def _has_ended(self, job: Any) -> bool:
        """A queue that does not answer is waited for."""
        command, ended = _ENQUIRIES[self._kind]
        with suppress(OSError, subprocess.TimeoutExpired):
            answer = subprocess.run(
                [*command.split(), job.job_id], capture_output=True, text=True, timeout=20
            )
            return (
                re.search(ended, answer.stdout + (answer.stderr or "?") * bool(answer.returncode)) is not None
            )
        return False


@contextmanager
def job_queue(
    kind: str, *, workers: int, cores: int, memory: float, options: Mapping[str, Any]
) -> Iterator[Any]:
    """A context in which work runs as SLURM, PBS or SGE jobs, over TLS. ``options`` go to dask-jobqueue."""
    import dask_jobqueue

    cluster_class = getattr(dask_jobqueue, _CLUSTERS[kind])

    def start() -> Any:
        if not shutil.which(command := cluster_class.job_cls.submit_command.split()[0]):
            raise InputError(f"This machine has no {command}. Run on the cluster's login node.")
        try:
            chosen = job_options(kind, cores, memory, options)
            keys = Path(os.path.expandvars(chosen["shared_temp_directory"])).expanduser()
            keys.mkdir(parents=True, exist_ok=True, mode=0o700)
            return cluster_class(**chosen | {"shared_temp_directory": str(keys.absolute())})
        except (TypeError, ValueError) as error:
            raise InputError(f"dask-jobqueue refuses compute.jobs or jobqueue.yaml: {error}") from error

    # Jobs that began together expire together, and Dask blames each death on the task that it had just moved there.
    blame = "distributed.scheduler.allowed-failures"
    with (
        dask.config.set({blame: dask.config.get(blame) + min(workers, 20)}),
        client_of(start, cores) as client,
    ):
        keeper = _Keeper(kind, client, math.ceil(workers / client.cluster.new_spec["options"]["processes"]))
        try:
            keeper.start()
            yield client
        except Exception:
            if keeper.failure is None:
                raise
            raise keeper.failure from None
        finally:
            keeper.close()
