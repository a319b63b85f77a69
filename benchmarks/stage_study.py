"""The paper's 24 models for one simulated subject at full size, through ``meg-xr run``."""

import shutil
from pathlib import Path
from typing import Any

import xarray as xr
import yaml

import meg_xr as mx
from benchmarks.inputs import ROOT, SCRATCH, bert, command, print_table, real_words
from benchmarks.timing import Row, measure
from tests.studies import write_study


def paper_study(bids: Path, out: Path, subjects: list[str]) -> Path:
    """pipelines/paper.yaml with other paths and subjects. Random vectors of GloVe's width stand in for it."""
    study: dict[Any, Any] = yaml.safe_load((ROOT / "pipelines" / "paper.yaml").read_text())
    study["data"] |= {"bids": str(bids), "subjects": subjects}
    study["models"]["glove"] = {"kind": "random", "dimensions": 300}
    return write_study(out.with_suffix(".yaml"), **study | {"out": str(out)})


def rows(stages: dict[str, Row]) -> list[Row]:
    """``stages`` has the rows whose peers are added up."""
    effect = mx.simulate.Effect(bert(), strength=0.1)
    bids, out = mx.simulate.bids(SCRATCH / "full-size", real_words(), effect, subjects=2), SCRATCH / "paper"
    shutil.rmtree(out, ignore_errors=True)
    study = paper_study(bids, out, ["01"])
    ours = measure(lambda: command("run", study))
    print(ours.value.splitlines()[-3], end="\n\n")
    results = out / "results.zarr"
    calls = {
        "Rerun of the finished study": lambda: command("run", study),
        "`check`": lambda: command("check", study),
        "`status`": lambda: command("status", out),
        "Opening and slicing a result": lambda: (
            xr.open_zarr(results).r2.sel(model="past5").mean("sensor").load()
        ),
    }
    print_table(
        ["Command", "Seconds"], [[name, f"{measure(call).seconds:.2f}"] for name, call in calls.items()]
    )
    peak = xr.open_zarr(results).r2.sel(model="past5").load()
    peak = peak.isel(peak.argmax(...))
    # The epochs row is a 27-minute recording, and a subject has about 58 minutes.
    peer = 24 * (stages["ridge"].peer_seconds + stages["nulls"].peer_seconds) + stages["bert"].peer_seconds
    peer += 2 * stages["epochs"].peer_seconds
    gflop = 20 * (stages["ridge"].gflop + stages["nulls"].gflop) + stages["bert"].gflop
    planted = mx.simulate.truth(bids).peak_sensor.item()
    agreement = f"peak at {peak.sensor.item()}, {peak.time.item():g} s; planted at {planted}, 0.3 s"
    note = "peer: 24 fits and loops, the vectors and the epochs; memory: largest process"
    return [
        Row(
            "24 models, by `meg-xr run`",
            "the peers above",
            ours.seconds,
            peer,
            ours.process_mb,
            0,
            agreement,
            gflop,
            note,
        )
    ]
