"""Turn the missing units of work into a Dask graph, and run it on the active client or in this process."""

from meg_xr.scheduling.arrays import Maps, Table, in_memory, ship
from meg_xr.scheduling.graph import Loader
from meg_xr.scheduling.runner import Observer, Work, observe, raise_failures, rehearsal, run
from meg_xr.scheduling.tasks import PREPARATORY, Read, Task, Unit
from meg_xr.scheduling.workers import active_client, task_memory

__all__ = [
    "PREPARATORY",
    "Loader",
    "Maps",
    "Observer",
    "Read",
    "Table",
    "Task",
    "Unit",
    "Work",
    "active_client",
    "in_memory",
    "observe",
    "raise_failures",
    "rehearsal",
    "run",
    "ship",
    "task_memory",
]
