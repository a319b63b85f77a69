"""Does pipelines/paper.yaml show the paper's pattern when it is planted, and nothing when it is not?

    python -m benchmarks.patterns

Three simulated subjects hear MEG-MASC's real events, recorded by 16 sensors. Each scenario leaves its
figures in the scratch folder, and its scores at the planted sensor and latency in the table.
"""

import shutil

import xarray as xr

import meg_xr as mx
from benchmarks.inputs import SCRATCH, bert, command, print_table, real_words
from benchmarks.stage_study import paper_study

FOLDER = SCRATCH / "patterns"


def main() -> None:
    words = real_words()
    scenarios = {
        # What five words of context add to the word itself, and the word itself more weakly.
        "context": lambda: [
            mx.simulate.Effect(mx.features.residual(bert(5), bert(1)), strength=0.15),
            mx.simulate.Effect(bert(1), strength=0.05),
        ],
        "previous": lambda: [mx.simulate.Effect(mx.features.neighbours(bert(1), [-1]), strength=0.15)],
        "nothing": list,
    }
    out, columns = FOLDER / "out", {}
    for name, effects in scenarios.items():
        root = mx.simulate.bids(
            FOLDER / "bids", words, effects(), subjects=3, n_sensors=16, sfreq=200, evoked=False
        )
        print(name, command("run", paper_study(root, out, ["01", "02", "03"])).splitlines()[-3])
        shutil.copytree(out / "figures", FOLDER / name, dirs_exist_ok=True)
        shutil.copy(out / "report.html", FOLDER / name)
        results = xr.open_zarr(out / "results.zarr").load()
        if name != "nothing":
            sensor = mx.simulate.truth(root).peak_sensor.values[0]
        columns[f"{name}: r2"] = results.r2.sel(sensor=sensor, time=0.3).mean("subject")
        columns[f"{name}: share significant"] = (results.p_fdr <= 0.05).mean(["subject", "sensor", "time"])
    rows = [
        [model, *(f"{column.sel(model=model):.4f}" for column in columns.values())]
        for model in results.model.values
    ]
    print_table(["Model", *columns], rows)


if __name__ == "__main__":
    main()
