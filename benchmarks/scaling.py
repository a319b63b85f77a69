"""Time and memory of ``meg-xr run`` as the study grows. All responses are simulated.

    python -m benchmarks.scaling [bids subjects words workers driver]

``subjects`` writes 16 GB to the scratch folder.
"""

import shutil
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import psutil
import xarray as xr

import meg_xr as mx
from benchmarks.inputs import (
    SCRATCH,
    as_features,
    bert,
    command,
    hardware,
    print_table,
    real_words,
)
from benchmarks.timing import Measured, measure
from meg_xr.store import Folder
from meg_xr.study.record import latest_record
from tests.studies import COMMAND, write_study

HEADINGS = ["Study", "Whole command (s)", "Fit and test (s)", "Largest process (MB)", "Store (MB)"]
FOLDER = SCRATCH / "scaling"


def run(name: str, data: dict[str, Any], model: dict[str, Any], **compute: Any) -> tuple[list[str], Measured]:
    out = FOLDER / "out"
    shutil.rmtree(out, ignore_errors=True)
    study = write_study(
        FOLDER / "study.yaml", out=str(out), data=data, models={"bert": model}, compute=compute
    )
    whole = measure(lambda: command("run", study))
    seconds = latest_record(Folder(out))["seconds"]
    size = sum(file.stat().st_size for file in out.rglob("*") if file.is_file()) / 1e6
    work = seconds["fits and tests"]
    return [name, f"{whole.seconds:.0f}", f"{work:.1f}", f"{whole.process_mb:.0f}", f"{size:.0f}"], whole


def stored(words: pd.DataFrame, features: xr.DataArray, **size: int) -> tuple[Path, dict[str, Any]]:
    """Epochs as a zarr store, and the features as a model that reads a file."""
    FOLDER.mkdir(parents=True, exist_ok=True)
    mx.simulate.epochs(words, mx.simulate.Effect(features), out=FOLDER / "epochs.zarr", **size)
    np.save(FOLDER / "bert.npy", features.values)
    return FOLDER / "epochs.zarr", {"kind": "table", "source": str(FOLDER / "bert.npy")}


def bids() -> list[list[str]]:
    """Two subjects from raw recordings at 1000 Hz, with BERT computed in the run."""
    root = mx.simulate.bids(
        SCRATCH / "full-size", real_words(), mx.simulate.Effect(bert(), strength=0.1), subjects=2
    )
    row, _ = run("2 subjects from BIDS, with BERT", {"bids": str(root)}, {"kind": "contextual"})
    results, truth = (
        xr.open_zarr(FOLDER / "out" / "results.zarr").load().isel(model=0),
        mx.simulate.truth(root),
    )
    print(f"Planted at {truth.peak_sensor.item()}, {truth.latency.item()} s")
    for subject in results.subject.values:
        peak = (own := results.sel(subject=subject)).isel(own.r2.argmax(...))
        print(
            f"Subject {subject}: r2 {peak.r2:.3f} at {peak.sensor.item()}, {peak.time:g} s; p_fwe {peak.p_fwe:.4f}"
        )
    return [row]


def subjects() -> list[list[str]]:
    path, model = stored(real_words(), bert(), subjects=27)
    rows = []
    for count in (1, 3, 27):
        data = {"epochs": str(path), "subjects": [f"{number:02d}" for number in range(1, count + 1)]}
        rows.append(run(f"{count} subjects", data, model, workers=2, memory="2GB")[0])
    folder = Folder(FOLDER / "out")
    for kind in ("fit", "null", "group"):
        units = [
            folder.read_record(f"units/{kind}/{name}")
            for name in folder.names(f"units/{kind}")
            if name.endswith("json")
        ]
        seconds, size = (np.mean([unit[name] for unit in units]) for name in ("seconds", "bytes"))
        print(f"{len(units)} {kind} units, each {seconds:.2f} s and {size / 1e3:.0f} kB")
    loaded = xr.open_zarr(path).epochs.isel(subject=slice(3)).load()
    alone = measure(lambda: (mx.encode(loaded, bert()), mx.permutation_test(loaded, bert())))
    return [*rows, ["3 subjects in memory, no store or cluster", "", f"{alone.seconds:.1f}", "", ""]]


def words() -> list[list[str]]:
    """Each story ten times as long. The vectors repeat, with a little noise."""
    parts = [
        real_words().assign(onset=real_words()["onset"] + 2000 * copy, row=range(8561)) for copy in range(10)
    ]
    longer = pd.concat(parts).sort_values("story", kind="stable")
    longer.index = pd.Index(
        longer["story"] + "/" + longer.groupby("story").cumcount().astype(str), name="word"
    )
    # Close the gaps between the copies, so that the simulated recording is no longer than it must be.
    longer["onset"] = (
        longer.groupby("story")["onset"].diff().clip(0, 2).fillna(0).groupby(longer["story"]).cumsum()
    )
    values = bert().values[longer.pop("row")]
    path, model = stored(
        longer,
        as_features(
            longer, values + 0.1 * np.random.default_rng(0).standard_normal(values.shape, np.float32)
        ),
    )
    return [run("1 subject, 85,610 words", {"epochs": str(path)}, model, workers=2, memory="4GB")[0]]


def workers() -> list[list[str]]:
    path, model = stored(real_words(), bert(), subjects=6)
    names = {count: f"6 subjects, {count} single-threaded workers" for count in (1, 2)}
    return [
        run(name, {"epochs": str(path)}, model, workers=count, cores=1)[0] for count, name in names.items()
    ]


def driver() -> list[list[str]]:
    """The driver's own peak memory, with its scheduler. The words are few, since results do not grow with them."""
    words = mx.simulate.stories().groupby("story").head(100)
    path, _ = stored(words, mx.features.length(words), subjects=27)
    rows = []
    for n_subjects, n_models in ((3, 3), (27, 24)):
        shutil.rmtree(FOLDER / "out", ignore_errors=True)
        study = write_study(
            FOLDER / "study.yaml",
            out="out",
            data={"epochs": str(path), "subjects": [f"{number + 1:02d}" for number in range(n_subjects)]},
            models={
                f"m{seed}": {"kind": "random", "dimensions": 24, "seed": seed} for seed in range(n_models)
            },
            test={"n_permutations": 200, "deconvolve": False},
            compute={"workers": 2},
        )
        start, process = time.perf_counter(), psutil.Popen([COMMAND, "run", study], stdout=subprocess.DEVNULL)
        peak = 0
        while process.poll() is None:
            with suppress(psutil.Error):
                peak = max(peak, process.memory_info().rss)
            time.sleep(0.02)
        assert process.returncode == 0
        name = f"{n_subjects} subjects x {n_models} models, the driver alone"
        rows.append([name, f"{time.perf_counter() - start:.0f}", "", f"{peak / 1e6:.0f}", ""])
    return rows


def main() -> None:
    parts = {part.__name__: part for part in (bids, subjects, words, workers, driver)}
    for name in sys.argv[1:] or parts:
        print_table(HEADINGS, parts[name]())
    shutil.rmtree(FOLDER)
    print(hardware())


if __name__ == "__main__":
    main()
