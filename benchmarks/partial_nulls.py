"""How often the test marks a time at which nothing was planted, on MEG-MASC's real onsets.

    python -m benchmarks.partial_nulls [--groups N] [--columns N ...] [CASE ...]

Continuous signals are simulated, passed through MNE's 0.5-30 Hz filter and cut. A group is 20 new subjects of
two sensors, each a dataset of its own. Exits with 1 if the deconvolved test exceeds its level beyond chance.
"""

import argparse
import json
import os
import sys
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from multiprocessing import get_context
from typing import Any

import mne
import numpy as np
import pandas as pd
import xarray as xr
from scipy import stats
from scipy.signal import oaconvolve

import meg_xr as mx
from benchmarks.error_rates import space
from benchmarks.inputs import SCRATCH, hardware, print_table, real_words
from meg_xr.simulate.helmet import helmet
from meg_xr.simulate.noise import noise_chunks

SFREQ, SUBJECTS, DRAWS = 100, 20, 999
STEPS = np.arange(-20, 61)
SIZE, WEAK_SIZE = 1 / 3, 1 / 8  # in noise SDs at the peak
WIDTH = 0.05  # s
GAINS = np.array([1, 0.5])  # of the two sensors
COMMON = ((0.1, 0.025, 0.8), (0.2, 0.04, -0.4), (0.4, 0.1, 0.3))  # latency, width, and size in noise SDs
SPACES = {1: "length", 17: "17 levels", 768: "bert5"}


@dataclass
class Case:
    peaks: tuple[tuple[float, float], ...] = ((0.3, 1),)  # the features' response: latency and sign
    nuisance: str | None = None  # has a response at 300 ms, and is controlled for
    missing: float = 0
    untimed: float = 0
    transcript: bool = False
    unselected: bool = False
    baseline: bool = False
    even: bool = False
    noise: str = "1/f"
    weak: bool = False  # and without the common response, whose leak would add to the plain test's peak
    features: str | None = None  # in place of the three widths


CASES = {
    "An effect at 300 ms": Case(),
    "The common response alone": Case(()),
    "A nuisance alone": Case((), nuisance="timing"),
    "20% of epochs missing": Case(missing=0.2),
    "17% of words untimed": Case(untimed=0.17),
    "The same, with a transcript": Case(untimed=0.17, transcript=True),
    "Only the longer words selected": Case(unselected=True),
    "A response at 750 ms": Case(((0.75, 1),)),
    "400 ms, and a second lobe at 720 ms": Case(((0.4, 1), (0.72, -1))),
    "A baseline": Case(baseline=True),
    "Evenly spaced events": Case(even=True),
    "BERT as the nuisance": Case((), nuisance="bert5", features="length"),
    "A rare feature, skewed noise": Case(noise="skewed", features="rare"),
    "Drifting feature and noise": Case(noise="drifting", features="drifting"),
    "An effect at 500 ms beyond BERT's at 300": Case(((0.5, 1),), nuisance="bert5", features="length"),
    "A weak effect alone": Case(weak=True),
}


def waveform(peaks: list[tuple[float, float, float]]) -> np.ndarray:
    times = np.arange(-150, 151) / SFREQ
    return sum((size * np.exp(-0.5 * ((times - at) / width) ** 2) for at, width, size in peaks), 0 * times)


def simulate(case: Case, features: xr.DataArray, seed: int) -> tuple[xr.DataArray, pd.DataFrame]:
    """A group's epochs, and the table of the words that are timed."""
    rng, words = np.random.default_rng(seed), real_words()[["text", "onset", "story", "duration"]].copy()
    if case.even:
        words = words.assign(onset=0.4 * words.groupby("story").cumcount(), duration=0.3)
    ends = words.groupby("story", sort=False)["onset"].max() + 20
    clock = words["onset"] + words["story"].map(ends.cumsum() - ends) + 10
    samples = np.round(clock.to_numpy() * SFREQ).astype(int)
    causes = [] if case.weak else [(np.ones(len(words)), list(COMMON))]
    for source, peaks in ((features, case.peaks), (case.nuisance and space(case.nuisance), ((0.3, 1),))):
        if source is not None and peaks:
            shape = [(at, WIDTH, sign * (WEAK_SIZE if case.weak else SIZE)) for at, sign in peaks]
            causes.append((mx.simulate.Effect(source).amplitudes(words, rng), shape))
    length = samples.max() + 10 * SFREQ
    response = sum(
        oaconvolve(np.bincount(samples, x, length), waveform(shape), "same") for x, shape in causes
    )
    n_series = SUBJECTS * len(GAINS)
    options = {"n_samples": length, "sfreq": SFREQ, "filtered": False, "seed": (seed,)}
    signal = np.vstack(list(noise_chunks(case.noise, helmet(n_series), range(3), **options))).astype(float)
    signal += np.outer(np.outer(rng.lognormal(0, 0.1, SUBJECTS), GAINS), response)
    if case.noise != "drifting":  # which stands for a recording without a high-pass
        signal = mne.filter.filter_data(signal, SFREQ, 0.5, 30, verbose="error")
    timed = rng.random(len(words)) >= case.untimed
    timed[words.groupby("story").cumcount() == 0] = True
    data = signal.astype(np.float32)[:, samples[timed, None] + STEPS].reshape(
        SUBJECTS, len(GAINS), -1, len(STEPS)
    )
    if case.baseline:
        data -= data[..., STEPS <= 0].mean(axis=-1, keepdims=True)
    data[:, :, rng.random(data.shape[2]) < case.missing] = np.nan
    words = words.assign(onset=samples / SFREQ)[timed]
    dims, l_freq = ("subject", "sensor", "word", "time"), None if case.noise == "drifting" else 0.5
    epochs = mx.from_array(data, words, dims=dims, times=STEPS / SFREQ, l_freq=l_freq)
    return epochs.isel(word=(words["text"].str.len() > 3).to_numpy()) if case.unselected else epochs, words


def as_known(features: xr.DataArray, words: pd.DataFrame, transcript: bool) -> xr.DataArray:
    """The features of the timed words. A transcript adds the others, labelled as ``align_transcripts`` does."""
    labels = pd.Series(features.word.values)
    timed = labels.isin(words.index)
    if not transcript:
        return features.isel(word=timed.to_numpy())
    anchors = labels.where(timed).ffill()
    added = anchors + "+" + anchors.groupby(anchors).cumcount().astype(str)
    return features.assign_coords(word=labels.where(timed, added).to_numpy(object))


def group(name: str, features: str, number: int) -> dict[str, Any]:
    start = time.process_time()
    warnings.simplefilter("ignore", mx.AnalysisWarning)
    case, seed = CASES[name], 1000 * list(CASES).index(name) + number
    epochs, words = simulate(case, space(features), seed)
    model, nuisance = (
        as_known(space(features), words, case.transcript),
        case.nuisance and space(case.nuisance),
    )
    null = {
        "time": np.all([np.abs(epochs.time.values - at) > 0.155 for at, _ in ((9, 0), *case.peaks)], axis=0)
    }
    found: dict[str, Any] = {}
    for test, deconvolve in (("plain", False), ("deconvolved", "auto")):
        tests = mx.permutation_test(
            epochs, model, nuisance=nuisance, deconvolve=deconvolve, n_permutations=DRAWS, seed=seed
        ).isel(model=0)
        assert bool(tests.deconvolved) == bool(deconvolve)
        found[test] = (tests.p_fwe.isel(null) <= 0.05).any(["sensor", "time"]).values.tolist()
        found[f"{test} peak"] = [
            float(tests.statistic.isel(sensor=0).sel(time=[at for at, _ in case.peaks if at < 0.6]).mean())
        ]
    found["group"] = [bool((tests.p_group_fwe.isel(null) <= 0.05).any())]
    population = mx.population_test(tests, n_permutations=DRAWS, seed=seed)
    found["population"] = [bool((population.p_population_corrected.isel(null) <= 0.05).any())]
    found["withheld"] = tests.statistic.isnull().any(["sensor", "time"]).values.tolist()
    if model.sizes["feature"] == 1:
        slopes = mx.population_test(
            mx.slopes(epochs, model, nuisance=nuisance), n_permutations=DRAWS, seed=seed
        )
        found["slopes"] = [bool((slopes.p_population_corrected.isel(null) <= 0.05).any())]
    return found | {"seconds": [time.process_time() - start]}


def run_case(name: str, features: str, groups: int, pool: ProcessPoolExecutor) -> dict[str, np.ndarray]:
    """Kept in the scratch folder, so that an interrupted table resumes."""
    file = SCRATCH / "partial_nulls" / f"{list(CASES).index(name)}-{features}-{groups}.json"
    if not file.exists():
        space(features), space(CASES[name].nuisance or features)
        done = list(pool.map(group, [name] * groups, [features] * groups, range(groups)))
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(json.dumps({key: [x for one in done for x in one[key]] for key in done[0]}))
    return {key: np.array(values, float) for key, values in json.loads(file.read_text()).items()}


def cell(datasets: np.ndarray | None) -> str:
    """Bold if the whole 99.9% interval lies above 0.05."""
    if datasets is None:
        return ""
    text = f"{datasets.sum():.0f}/{len(datasets)}"
    return (
        f"**{text}**"
        if stats.binomtest(int(datasets.sum()), len(datasets)).proportion_ci(0.999).low > 0.05
        else text
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", type=int, help="positions in the table; default all")
    parser.add_argument("--groups", type=int, default=10)
    parser.add_argument("--columns", type=int, nargs="*", default=list(SPACES))
    arguments = parser.parse_args()
    os.environ["OPENBLAS_NUM_THREADS"] = os.environ["OMP_NUM_THREADS"] = "1"
    rows, seconds = [], 0.0
    with ProcessPoolExecutor(mp_context=get_context("spawn")) as pool:
        for name in [list(CASES)[position] for position in arguments.cases] or CASES:
            for features in (
                [CASES[name].features] if CASES[name].features else map(SPACES.get, arguments.columns)
            ):
                found = run_case(name, features, arguments.groups, pool)
                kept = found["deconvolved peak"].mean() / found["plain peak"].mean()
                rates = [
                    cell(found.get(test))
                    for test in ("plain", "deconvolved", "group", "population", "slopes")
                ]
                peak = f"{kept:.0%}" if np.isfinite(kept) else ""
                rows.append(
                    [name, space(features).sizes["feature"], *rates, peak, f"{found['withheld'].sum():.0f}"]
                )
                seconds += found["seconds"].sum()
    headings = [
        "Case",
        "Columns",
        "Plain `p_fwe`",
        "`p_fwe`",
        "`p_group_fwe`",
        "Population",
        "Slopes",
        "Peak kept",
        "Withheld",
    ]
    print_table(headings, rows)
    print(f"{seconds / 60:.0f} core-minutes on {hardware()}")
    sys.exit(any("**" in text for row in rows for text in row[3:6]))


if __name__ == "__main__":
    main()
