"""What the controls catch and miss, on responses simulated over MEG-MASC's real onsets.

    python -m benchmarks.controls

It also draws docs/images/baseline.png.
"""

import warnings

import numpy as np
import xarray as xr
from matplotlib.figure import Figure

import meg_xr as mx
from benchmarks.inputs import ROOT, as_features, bert, print_table, real_words
from meg_xr.simulate import Effect

F = mx.features


def at_peak(array: xr.DataArray, epochs: xr.DataArray) -> xr.DataArray:
    return array.sel(sensor=[mx.simulate.truth(epochs).peak_sensor.values[0]])


def duration_alone() -> None:
    """The response depends on nothing but each word's duration."""
    words = real_words()
    own = F.stack({"timing": F.timing(words), "length": F.length(words), "frequency": F.frequency(words)})
    nuisances = {"nothing": None, "the word's own": own}
    around = F.neighbours(own, [-2, -1, 1, 2])
    nuisances["own, and two neighbours each side"] = F.stack({"own": own, "around": around})
    rows = []
    for overlap in (False, True):
        effect = Effect(F.timing(words, ["duration"]), strength=0.2)
        epochs = mx.simulate.epochs(words, effect, subjects=4, n_sensors=16, overlap=overlap)
        epochs = at_peak(epochs, epochs)
        for name, nuisance in nuisances.items():
            tests = [
                mx.permutation_test(epochs, bert(), nuisance=nuisance, deconvolve=d) for d in (False, "auto")
            ]
            gain = mx.encode(epochs, bert()).r2 if nuisance is None else unique(epochs, bert(), nuisance)
            gain = gain.mean("subject")
            significant = [int((test.p_group_fwe <= 0.05).sum()) for test in tests]
            rows.append(
                [
                    "yes" if overlap else "no",
                    name,
                    f"{gain.max():.4f}",
                    f"{gain.mean():.5f}",
                    *significant,
                ]
            )
    print_table(
        [
            "Overlap",
            "Nuisance",
            "BERT's gain in r2: peak",
            "mean",
            "Times of 81 with p_group_fwe <= 0.05: plain",
            "deconvolved",
        ],
        rows,
    )


def unique(epochs: xr.DataArray, space: xr.DataArray, others: xr.DataArray) -> xr.DataArray:
    return mx.partition_variance(epochs, F.joint({"space": space, "others": others})).unique.isel(space=0)


def baseline() -> None:
    """The response depends on the current word alone, through values that are independent between words."""
    words = real_words()
    current = as_features(words, np.random.default_rng(0).normal(size=(len(words), 3)))
    previous, bands = F.neighbours(current, [-1]), F.neighbours(current, [-1, 0, 1])
    context = current.copy(
        data=current.values + previous.values
    )  # stands for a vector that has seen both words
    figure, rows = Figure(figsize=(8, 3.3), layout="constrained"), []
    settings = {"With a baseline, as in the paper": (-0.2, 0), "Without, our default": None}
    for axes, (title, window) in zip(figure.subplots(1, 2, sharey=True), settings.items(), strict=True):
        epochs = mx.simulate.epochs(
            words, Effect(current, 0.2, strength=0.3), subjects=4, n_sensors=16, baseline=window
        )
        epochs = at_peak(epochs, epochs)
        r2 = mx.encode(epochs, {"current word": current, "previous word": previous, "context": context}).r2
        curves = {name: r2.sel(model=name) for name in r2.model.values}
        curves["context, beyond the overlap bands"] = unique(epochs, context, bands)
        for (name, curve), style in zip(curves.items(), ("-", "-", "--", ":"), strict=True):
            axes.plot(curve.time, curve.mean(["subject", "sensor"]), style, label=name, linewidth=2)
        late = [f"{curve.sel(time=slice(0.45, 0.6)).mean():.4f}" for curve in curves.values()]
        rows.append([title, *late])
        axes.set(title=title, xlabel="Time from word onset (s)", ylim=(-0.003, 0.045))
    figure.axes[0].set_ylabel("$r^2$ (simulated)")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False)
    (ROOT / "docs" / "images").mkdir(exist_ok=True)
    figure.savefig(ROOT / "docs" / "images" / "baseline.png", dpi=110)
    print_table(["r2 from 450 to 600 ms", *curves], rows)


def recovery() -> None:
    """Known shares of variance, added at one time to simulated 1/f noise from two sessions."""
    words, rng = real_words(), np.random.default_rng(1)
    noise = mx.simulate.epochs(words, subjects=4, sessions=2, n_sensors=16, tmin=0.3, tmax=0.3)
    noise = (noise - noise.mean("word")) / noise.std("word")
    other = as_features(words, rng.normal(size=(len(words), 3)))
    narrow = F.stack({"length": F.length(words), "timing": F.timing(words, ["duration", "gap_before"])})
    rows = []
    for name, space in {"3 columns": narrow, "BERT, 768 columns": bert()}.items():
        for share in (0.01, 0.05, 0.2):
            signals = [one.values @ rng.normal(size=one.sizes["feature"]) for one in (space, other)]
            signal = sum(
                np.sqrt(part) * (one - one.mean()) / one.std()
                for part, one in zip((share, 0.05), signals, strict=True)
            )
            epochs = np.sqrt(0.95 - share) * noise + xr.DataArray(signal, dims="word")
            found = [unique(epochs.isel(session=0), space, other), mx.noise_ceiling(epochs).ceiling]
            found = [f"{one.mean():.4f} ± {one.std():.4f}" for one in found]
            rows.append([name, share, found[0], f"{share + 0.05:.2f}", found[1]])
    print_table(["Space", "Planted", "Unique variance", "Planted in all", "Ceiling"], rows)


if __name__ == "__main__":
    warnings.simplefilter("ignore", mx.AnalysisWarning)
    duration_alone()
    baseline()
    recovery()
