"""Run the units of work that are missing, on the active Dask client or in this process."""

from meg_xr.scheduling.executors import active_client, task_memory
from meg_xr.scheduling.parcels import Parcel, ship
from meg_xr.scheduling.runner import Observer, in_threads, observe, run
from meg_xr.scheduling.tasks import PREPARATORY, Task, Unit

__all__ = [
    "PREPARATORY",
    "Observer",
    "Parcel",
    "Task",
    "Unit",
    "active_client",
    "in_threads",
    "observe",
    "run",
    "ship",
    "task_memory",
]
