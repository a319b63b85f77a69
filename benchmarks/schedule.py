"""How busy the plan of a large study keeps 100 worker slots. This is a simulation.

    python -m benchmarks.schedule [SHARE OF WORDS MISSING ...]

A small study of full-size recordings is run first, to time each kind of task on one core. The plan of 27 subjects x 24
models then goes to a real Dask scheduler, stage by stage as in a run, with a sleep of that length for each task.
The time runs from the first graph to the end of the last, with the planning between them.
"""

import importlib
import json
import shutil
import sys
import time
import warnings
from collections import defaultdict
from pathlib import Path
from typing import Any

import dask.array as da
import numpy as np
from distributed import Client, LocalCluster

import meg_xr as mx
from benchmarks.inputs import SCRATCH, hardware, print_table, real_words
from meg_xr.scheduling import Task, Unit, graph, run, runner, workers
from meg_xr.store import Output
from meg_xr.study.feature_units import outline_features
from meg_xr.study.loading import load_study
from meg_xr.study.plan import Plan
from meg_xr.study.sources import Source
from tests.studies import write_study

FOLDER = SCRATCH / "schedule"
SUBJECTS, PROCESSES, THREADS, SLOT_BYTES = 27, 4, 25, 8e9
GRID = {"kind": "contextual", "layer": list(range(1, 13)), "direction": ["past", "future"]}


def study_of(n_subjects: int, models: dict[str, Any]) -> Any:
    """Every subject has the recordings of one simulated listener."""
    root = mx.simulate.bids(FOLDER / "bids", real_words(), [], subjects=1, sfreq=1000)
    raws = sorted(path for path in Path(root).rglob("*_meg.*") if path.suffix != ".json")
    tables = [path.with_name(path.name.rpartition("_")[0] + "_events.tsv") for path in raws]
    recordings = [
        {"raw": str(raw), "words": str(table), "subject": f"{number + 1:02d}", "offset": number / 1000}
        for number in range(n_subjects)
        for raw, table in zip(raws, tables, strict=True)
    ]
    shutil.rmtree(FOLDER / "out", ignore_errors=True)
    settings = {
        "data": {"recordings": recordings},
        "models": {"bert": models},
        "compute": {"cluster": "threads"},
    }
    return load_study(write_study(FOLDER / "study.yaml", out="out", **settings))


def name_of(function: Any) -> str:
    return getattr(function, "__qualname__", "read")


def measured() -> dict[str, float]:
    """The mean seconds of each function's tasks, while two run at once."""
    if not (file := FOLDER / "seconds.json").exists():
        seconds, call = defaultdict(list), graph._Call.__call__

        def timed(self: Any, *args: Any) -> Any:
            start, value = time.perf_counter(), call(self, *args)
            seconds[name_of(self.function)].append(time.perf_counter() - start)
            return value

        graph._Call.__call__ = timed
        mx.run_study(study_of(2, GRID | {"layer": 12, "direction": "past"}))
        graph._Call.__call__ = call
        file.write_text(json.dumps({name: np.mean(own) for name, own in seconds.items()}))
    return json.loads(file.read_text())


class Sleep:
    def __init__(self, name: str, seconds: float) -> None:
        self.__name__, self.seconds = name, seconds

    def __call__(self, *args: Any) -> Output:
        time.sleep(self.seconds)
        return Output({})


class Sleeper(list[Task]):
    """Takes a rehearsal's tasks, and runs sleeps in their place."""

    def __init__(self, seconds: dict[str, float], missing: float) -> None:
        self.seconds, self.missing, self.busy = seconds, missing, 0.0
        self.stages: list[tuple[float, float]] = []

    def _vary(self, unit: Unit) -> None:
        """Stand-ins are all alike, and would share work that real features and subjects do not."""
        assumed = unit.assumed()
        if (present := assumed.arrays.get("present")) is not None:
            present &= np.random.default_rng(unit.number).random(len(present)) >= self.missing
        if (values := assumed.arrays.get("values")) is not None:
            assumed.arrays["values"] = da.full(values.shape, unit.number, dtype=np.float32, chunks=-1)
        unit.assumed = lambda: assumed

    def __iadd__(self, tasks: Any) -> "Sleeper":
        if not (units := [task for task in tasks if isinstance(task, Unit)]):
            return self
        for task in tasks:
            name = "read" if isinstance(task, graph.Read) else name_of(task.function)
            if not isinstance(task.function, Sleep):
                task.function = Sleep(task.function.__name__, self.seconds[name])
            if task.assumed:
                self._vary(task)
        nodes = graph.Graph.nodes

        def counted(own: Any, step: Any) -> Any:
            self.busy += sum(task.function.seconds for task in step.tasks)
            return nodes(own, step)

        graph.Graph.nodes, start = counted, time.perf_counter()
        with runner._setting(runner._rehearsed, None):
            run(units, FOLDER / "out")
        graph.Graph.nodes = nodes
        self.stages.append((start, time.perf_counter()))
        return self


def touch_no_data() -> None:
    """The measured times include importing, reading and storing."""
    importlib.import_module("meg_xr.study.plan")
    graph.Loader.__call__ = lambda *_: None
    graph.write_unit = lambda *_: Output({})


def simulate(seconds: dict[str, float], missing: float) -> list[str]:
    study, sleeper = study_of(SUBJECTS, GRID), Sleeper(seconds, missing)
    outlines = outline_features(study, words := (source := Source(study, None, None)).words())
    options = {"host": "127.0.0.1", "dashboard_address": None, "memory_limit": None}
    with (
        LocalCluster(n_workers=PROCESSES, threads_per_worker=THREADS, **options) as cluster,
        Client(cluster) as client,
    ):
        client.run(touch_no_data)
        with runner._setting(runner._rehearsed, sleeper):
            run(Plan(study, source, words, outlines).units)
    whole = sleeper.stages[-1][1] - sleeper.stages[0][0]
    return [
        f"Each lacks {missing:.0%} of the words" if missing else "All have the same words",
        f"{sleeper.busy:,.0f}",
        f"{whole:.0f}",
        ", ".join(f"{stop - start:.1f}" for start, stop in sleeper.stages),
        f"{sleeper.busy / whole / (PROCESSES * THREADS):.0%}",
    ]


def main() -> None:
    warnings.simplefilter("ignore", mx.AnalysisWarning)
    seconds = measured()
    print({name: round(value, 3) for name, value in seconds.items()})
    workers._worker_size = lambda client: (SLOT_BYTES, 1)
    headings = ["Subjects", "Work (core-s)", "Elapsed (s)", "Graphs (s)", "Busy"]
    print_table(headings, [simulate(seconds, missing) for missing in map(float, sys.argv[1:] or [0.01])])
    print(hardware())


if __name__ == "__main__":
    main()
