"""Each run's record of itself in the output folder, which ``status`` and ``clean`` read."""

import io
import logging
import time
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from meg_xr.errors import InputError
from meg_xr.scheduling import PREPARATORY, Unit
from meg_xr.store import Folder, has_ended, this_process

log = logging.getLogger("meg_xr")


class RunRecord:
    """Observes the units of one run. Whether a unit is done is never taken from here, but from the unit."""

    def __init__(self, folder: Folder, science: str, expected: Mapping[str, int]) -> None:
        self.folder = folder
        self._name = f"runs/{time.time_ns()}-{uuid.uuid4().hex[:8]}.json"
        self._log = io.StringIO()
        self.data: dict[str, Any] = this_process() | {
            "study": science,
            "state": "running",
            "started": time.time(),
        }
        self.data |= {
            "units": {},
            "failed": {},
            "subjects_failed": {},
            "expected": expected,
            "seconds": {},
            "computed": {},
        }

    def planned(self, units: Sequence[Unit], pending: Sequence[Unit]) -> None:
        for unit in units:
            entry = {"kind": unit.kind, "key": unit.key, "label": unit.label, "place": unit.place}
            self.data["units"][f"{unit.kind} {unit.label} {unit.key}"] = entry
        self.save()

    def finished(self, unit: Unit, error: Exception | None) -> None:
        if error is None:
            if unit.kind not in PREPARATORY:
                self.data["computed"][unit.kind] = self.data["computed"].get(unit.kind, 0) + 1
            return
        self.data["failed"][unit.key] = f"{unit.kind} for {unit.label}: {error}"
        if len(self.data["failed"]) <= 20:
            with suppress(OSError):  # the disk may be what failed
                self.save()

    def save(self) -> None:
        self.folder.write_record(self._name, self.data)
        self.folder.write("run.log", self._log.getvalue().encode())

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self.data["seconds"][name] = self.data["seconds"].get(name, 0) + time.perf_counter() - start

    @contextmanager
    def watching(self) -> Iterator[None]:
        handler, level = logging.StreamHandler(self._log), log.level
        handler.setFormatter(logging.Formatter("%(asctime)s %(message)s"))
        self.folder.reserve(["run.log"])
        log.addHandler(handler)
        log.setLevel(logging.DEBUG)
        try:
            self.save()
            yield
            self.data["state"] = "finished"
        except BaseException as error:
            self.data |= {
                "state": "failed" if isinstance(error, Exception) else "interrupted",
                "error": str(error),
            }
            raise
        finally:
            log.removeHandler(handler)
            log.setLevel(level)
            with suppress(OSError):
                self.save()
                for name, record in read_records(self.folder).items():
                    if name < self._name and record["state"] != "running":
                        self.folder.remove(name)


def read_records(folder: Folder) -> dict[str, dict[str, Any]]:
    """The readable records, oldest first."""
    names = [f"runs/{name}" for name in folder.names("runs") if name.endswith(".json")]
    records = {name: record for name in names if (record := folder.read_record(name))}
    return {
        name: record | {"state": "killed"} if record["state"] == "running" and has_ended(record) else record
        for name, record in records.items()
    }


def latest_record(folder: Folder) -> dict[str, Any]:
    if not (records := read_records(folder)):
        raise InputError(f"No study has been run in {folder.location}.")
    return records[max(records)]
