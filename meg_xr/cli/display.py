"""What the commands print. Users' text is never read as markup."""

import logging
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from typing import TYPE_CHECKING, Any

from rich.console import Console
from rich.progress import (
    BarColumn,
    MofNCompleteColumn,
    Progress,
    TextColumn,
    TimeElapsedColumn,
    TimeRemainingColumn,
)
from rich.table import Table

from meg_xr.scheduling import PREPARATORY, Unit, observe

if TYPE_CHECKING:
    from meg_xr.study.checking import Outlook
    from meg_xr.study.options import Study
    from meg_xr.study.status import Status

_LINE_SECONDS = 20
_REASONS_SHOWN = 12
_STORIES_SHOWN = 60

console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)


class _Display(logging.Handler):
    """A bar per stage on a terminal, a line now and then in a job's log, and the reasons for redoing work."""

    def __init__(self, bars: Progress) -> None:
        super().__init__(logging.INFO)
        self._bars, self._reasons = bars, 0
        self._stage: set[Unit] = set()

    def emit(self, record: logging.LogRecord) -> None:
        self._reasons += record.levelno == logging.INFO
        if record.levelno > logging.INFO:
            console.print(f"Note: {record.getMessage()}")
        elif self._reasons <= _REASONS_SHOWN:
            console.print(record.getMessage() if self._reasons < _REASONS_SHOWN else "... more in run.log")

    def planned(self, units: Sequence[Unit], pending: Sequence[Unit]) -> None:
        self._reasons = 0
        if not (
            kinds := [
                kind for kind in Counter(unit.kind for unit in pending or units) if kind not in PREPARATORY
            ]
        ):
            return
        self._name, self._stage, self._total = ", ".join(kinds), set(pending), len(pending)
        self._started = self._printed = time.monotonic()
        if pending and console.is_terminal:
            self._bar = self._bars.add_task(self._name, total=len(pending))
        else:
            console.print(f"{self._name}: {len(units) - len(pending)} units stored, {len(pending)} to do")

    def finished(self, unit: Unit, error: Exception | None) -> None:
        if unit not in self._stage:
            return
        self._stage.remove(unit)
        done, now = self._total - len(self._stage), time.monotonic()
        if console.is_terminal:
            self._bars.advance(self._bar)
        elif self._stage and now - self._printed > _LINE_SECONDS:
            left = timedelta(seconds=round((now - self._started) * len(self._stage) / done))
            # Units finish in bursts, so the first few say little of the rest.
            console.print(
                f"{self._name}: {done}/{self._total} done" + f", {left} remaining" * (10 * done > self._total)
            )
            self._printed = now


@contextmanager
def progress() -> Iterator[None]:
    columns = (TextColumn("{task.description:<15}"), BarColumn(), MofNCompleteColumn(), TimeElapsedColumn())
    remaining = (TimeRemainingColumn(), TextColumn("remaining"))
    bars = Progress(
        *columns, *remaining, console=console, disable=not console.is_terminal, speed_estimate_period=600
    )
    log, display = logging.getLogger("meg_xr"), _Display(bars)
    log.addHandler(display)
    try:
        with bars, observe(display):
            yield
    finally:
        log.removeHandler(display)


def _table(headings: Iterable[str], rows: Iterable[Iterable[Any]]) -> None:
    table = Table(box=None, pad_edge=False)
    for heading in headings:
        table.add_column(heading, overflow="fold")
    for row in rows:
        table.add_row(*map(str, row))
    console.print(table, soft_wrap=False)
    console.print()


def _size(n_bytes: float) -> str:
    return f"{n_bytes / 1e9:.1f} GB" if n_bytes >= 1e9 else f"{n_bytes / 1e6:.0f} MB"


def show_summary(summary: dict[str, Any], out: str) -> None:
    console.print(
        "Time: " + ", ".join(f"{stage} {seconds:.1f} s" for stage, seconds in summary["seconds"].items())
    )
    console.print(f"Results: {out}/results.zarr\nReport:  {out}/report.html")


def show_outlook(study: "Study", outlook: "Outlook") -> None:
    from meg_xr.io.words import understood
    from meg_xr.study.checking import free_disk
    from meg_xr.study.compute import worker_size

    if outlook.recordings:
        rows = (
            [one["file"], f"{one['minutes']:.1f}", one["n_words"], one["n_words"] - one["n_kept"]]
            for one in outlook.recordings
        )
        _table(["Recording", "Minutes", "Words", "Dropped"], rows)
    reading = understood(outlook.words)
    for layout in reading["files"]:
        others = f" and {layout['count'] - 1} more" * (layout["count"] > 1)
        console.print(
            f"Read {layout['first']}{others}: "
            + ", ".join(f"{role} = {name}" for role, name in layout["columns"].items())
        )
        for reason, left in layout["left_out"].items():
            console.print(
                f"  left out {left['count']:,} x {reason}, such as {', '.join(map(repr, left['examples']))}"
            )
    _table(["Story", "Words", "Begins"], (story.values() for story in reading["stories"][:_STORIES_SHOWN]))
    models = (
        [name, space.kind, outlook.outlines[name].sizes["feature"], space.beyond or ""]
        for name, space in study.fitted.items()
    )
    _table(["Model", "Kind", "Features (about)", "Tested beyond"], models)
    console.print(f"Data:    {outlook.data}")
    console.print("Units:   " + ", ".join(f"{count:,} {kind}" for kind, count in outlook.units.items()))
    memory, what = outlook.largest
    console.print(f"Memory:  {_size(memory)} for the largest task ({what[0].lower()}{what[1:]})")
    console.print(f"Driver:  about {_size(outlook.driver)} in this process")
    if size := worker_size(study.compute):
        console.print(
            f"Workers: {size[0]} ({study.compute.cluster}), each with {size[1]} cores and {_size(size[2])}"
        )
    free = "" if (room := free_disk(study.out)) is None else f", of {_size(room)} free"
    console.print(f"Disk:    about {_size(outlook.disk)} in {study.out}{free}")
    console.print("The study is ready to run.")


def show_status(status: "Status") -> None:
    started = time.strftime("%Y-%m-%d %H:%M", time.localtime(status.record["started"]))
    console.print(f"The run started on {started} at {status.record['host']}: {status.state}.\n")
    _table(["Units", "Done", "Pending", "Failed"], status.units.itertuples())
    for failure in status.failures[:_REASONS_SHOWN]:
        console.print(f"Failed: {failure}")
    if status.state != "finished":
        console.print(
            "Any results.zarr here is from an earlier run. meg_xr.open_partial reads what this one has done."
        )
