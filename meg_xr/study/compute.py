"""Turn a study's ``compute`` options into a running cluster."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

from meg_xr.scheduling import clusters, queues
from meg_xr.study.options import Compute

_JOBS = 4


def worker_size(compute: Compute) -> tuple[int, int, float] | None:
    """Workers, cores each and bytes each, where the study starts its own."""
    if compute.scheduler or compute.cluster == "threads":
        return None
    if compute.cluster == "local":
        return clusters.local_size(compute.workers, compute.cores, compute.memory)
    cores, memory = queues.job_worker_size(compute.cluster, compute.cores, compute.memory, compute.jobs)
    return compute.workers or _JOBS, cores, memory


def connect(compute: Compute) -> AbstractContextManager[Any]:
    if compute.scheduler:
        return clusters.existing_scheduler(
            compute.scheduler, tls=compute.tls.model_dump() if compute.tls else None
        )
    if (size := worker_size(compute)) is None:
        return nullcontext()
    workers, cores, memory = size
    if compute.cluster == "local":
        return clusters.local_cluster(workers=workers, cores=cores, memory=memory)
    return queues.job_queue(
        compute.cluster, workers=workers, cores=cores, memory=memory, options=compute.jobs
    )
