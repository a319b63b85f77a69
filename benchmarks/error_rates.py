"""False-positive rates and power of every test, on simulated responses over MEG-MASC's real onsets.

    python -m benchmarks.error_rates [--replicates N] [--overlap] [CASE ...]

A replicate is 12 new subjects of 20 sensors x 20 times, tested as three groups of four with their own
draws, and as one population. Exits with 1 if a default test exceeds its nominal rate beyond chance.
"""

import argparse
import json
import os
import sys
import time
import warnings
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from functools import cache
from multiprocessing import get_context
from typing import Any

import numpy as np
import xarray as xr
from scipy import stats

import meg_xr as mx
from benchmarks.inputs import SCRATCH, as_features, bert, hardware, print_table, real_words
from meg_xr.io.sensors import adjacency

LEVELS = (0.05, 0.01, 0.001)
POINTWISE = ("p", "p_group", "p_population", "shuffle")
FAMILIES = ("p_fdr", "p_fwe", "p_cluster", "p_group_fwe", "p_group_cluster")
FAMILIES += ("population max", "population cluster", "p_better", "shuffle FDR")
DRAWS = 999


@dataclass
class Case:
    features: str = "three"
    noise: str = "1/f"
    nuisance: str | None = None  # has a real effect, and is removed
    missing: float = 0
    shared: bool = False  # all subjects share a response that is unrelated to the features
    one_story: bool = False
    strength: float = 0  # of an effect of the features themselves
    slow: bool = field(init=False)

    def __post_init__(self) -> None:
        self.slow = "bert" in self.features + (self.nuisance or "")


CASES = {
    "Three columns, 1/f noise, four stories": Case(),
    "BERT context 5": Case("bert5"),
    "BERT context 20": Case("bert20"),
    "One-hot": Case("one-hot"),
    "Rare feature": Case("rare"),
    "Drifting feature": Case("drifting"),
    "Drifting noise": Case(noise="drifting"),
    "Heavy-tailed noise": Case(noise="heavy-tailed"),
    "Skewed noise": Case(noise="skewed"),
    "Spatially correlated noise": Case(noise="correlated"),
    "Rare feature, skewed noise": Case("rare", "skewed"),
    "Drifting feature and noise": Case("drifting", "drifting"),
    "Narrow nuisance alone": Case("bert5", nuisance="three"),
    "Wide nuisance alone": Case(nuisance="bert5"),
    "Missing words": Case(missing=0.2),
    "Missing words, shared response": Case(missing=0.2, shared=True),
    "One story": Case(one_story=True),
    "Power: three columns": Case(strength=0.001),
    "Power: BERT context 5": Case("bert5", strength=0.005),
}


@cache
def space(name: str) -> xr.DataArray:
    words = real_words()
    if name.startswith("bert"):
        return bert(int(name[4:]))
    if name == "three":
        parts = {"length": mx.features.length(words), "frequency": mx.features.frequency(words)}
        return mx.features.stack(parts | {"duration": mx.features.timing(words, ["duration"])})
    if name == "length":
        return mx.features.length(words)
    if name == "timing":
        return mx.features.stack(
            {"timing": mx.features.timing(words), "frequency": mx.features.frequency(words)}
        )
    if name == "17 levels":  # the commonest dependency labels, and the rest as one
        labels = mx.features.dep(words)
        common = labels.values[:, np.argsort(-labels.values.sum(axis=0), kind="stable")[:16]]
        return as_features(words, np.c_[common, 1 - common.sum(axis=1)])
    if name == "one-hot":
        return mx.features.pos(words)
    if name == "rare":
        return as_features(words, np.random.default_rng(0).permutation(len(words)) < 30)
    return as_features(words, words.groupby("story").cumcount().to_numpy())


def simulate(case: Case, seed: int, overlap: bool) -> xr.DataArray:
    words = real_words()
    unrelated = as_features(words, np.random.default_rng(seed).normal(size=len(words)))
    words = words[words["story"] == words["story"].iloc[-1]] if case.one_story else words
    cause = space(case.nuisance) if case.nuisance else unrelated if case.shared else None
    effects = [] if cause is None else [mx.simulate.Effect(cause, 0.3, 0.1, strength=0.3, spread=0.2)]
    if case.strength:
        effects = [mx.simulate.Effect(space(case.features), 0.3, strength=case.strength)]
    size = {"subjects": 12, "n_sensors": 20, "tmin": 0.2, "tmax": 0.39, "seed": seed}
    return mx.simulate.epochs(words, effects, noise=case.noise, missing=case.missing, overlap=overlap, **size)


def replicate(name: str, number: int, overlap: bool) -> dict[str, list[list[float]]]:
    """For each test and each independent dataset, the share of targets rejected at each level, or whether any is."""
    start = time.process_time()
    warnings.simplefilter("ignore", mx.AnalysisWarning)
    case, seed = CASES[name], 1000 * list(CASES).index(name) + number
    epochs, models = simulate(case, seed, overlap), {"model": space(case.features)}
    peak = {"sensor": mx.simulate.truth(epochs).peak_sensor.item(), "time": 0.3} if case.strength else {}
    found = defaultdict(list)

    def note(test: str, p: xr.DataArray) -> None:
        if test in POINTWISE:
            found[test].append([float((p.sel(peak) <= level).mean()) for level in LEVELS])
        elif test.endswith(("fdr", "FDR")):
            found[test].append([float(p.min() <= 0.05)])
        else:
            found[test] += [[float(any_)] for any_ in (p.min(["sensor", "time"]) <= 0.05).values.ravel()]

    options: dict[str, Any] = {"n_permutations": DRAWS, "adjacency": adjacency(epochs)}
    groups = []
    for group in range(3):
        own = epochs.isel(subject=slice(4 * group, 4 * group + 4))
        nuisance = case.nuisance and space(case.nuisance)
        tests = mx.permutation_test(
            own, models, nuisance=nuisance, clusters=True, seed=3 * seed + group, **options
        )
        for test in ("p", "p_group", *FAMILIES[:5]):
            note(test, tests[test])
        groups.append(tests[["statistic"]])
    tests = xr.concat(groups, "subject")
    if not case.shared:  # a chance fit to a shared response does hold for new listeners of the same stories
        for correction in ("max", "cluster"):
            population = mx.population_test(tests, correction=correction, seed=seed, **options)
            note(f"population {correction}", population.p_population_corrected)
        note("p_population", population.p_population)
    if not case.nuisance and number % (1 if case.strength else 3) == 0:
        shuffled = mx.permutation_test(
            epochs[..., :4], models, null="shuffle", n_permutations=DRAWS, seed=seed
        )
        note("shuffle", shuffled.p)
        note("shuffle FDR", shuffled.p_fdr)
        if not case.shared:
            other = {
                "other": as_features(real_words(), np.random.default_rng(seed).normal(size=len(real_words())))
            }
            both = xr.concat(
                [tests, mx.permutation_test(epochs, other, n_permutations=1)[["statistic"]]], "model"
            )
            scores = mx.encode(epochs, models | other)
            note("p_better", mx.compare_models(scores, both, "model", "other", seed=seed, **options).p_better)
    return dict(found) | {"seconds": [[time.process_time() - start]]}


def cell(test: str, datasets: np.ndarray, is_null: bool) -> tuple[str, bool]:
    """The rates as text, and whether the whole 99.9% interval of one lies above its nominal level."""
    n, rates = len(datasets), datasets.mean(axis=0)
    if test in POINTWISE:
        over = rates - stats.t.isf(0.0005, n - 1) * stats.sem(datasets) > LEVELS
        digits = (3, 3, 4) if is_null else (2, 2, 2)
        texts = [f"{rate:.{places}f}" for rate, places in zip(rates, digits, strict=True)]
    else:
        over = np.array([stats.binomtest(int(datasets.sum()), n).proportion_ci(0.999).low > 0.05])
        texts = [f"{datasets.sum():.0f}/{n}"]
    over &= is_null
    return " ".join(f"**{text}**" if bad else text for text, bad in zip(texts, over, strict=True)), bool(
        over.any()
    )


def run_case(name: str, replicates: int, overlap: bool, pool: ProcessPoolExecutor) -> dict[str, Any]:
    """Kept in the scratch folder, so that an interrupted table resumes."""
    file = SCRATCH / "error_rates" / f"{list(CASES).index(name)}-{replicates}-{overlap}.json"
    if not file.exists():
        case, found = CASES[name], defaultdict(list)
        for needed in {case.features, case.nuisance or "three"}:
            space(needed)
        count = replicates // (3 if case.strength else 2 if case.slow else 1)
        for one in pool.map(replicate, [name] * count, range(count), [overlap] * count):
            for test, datasets in one.items():
                found[test] += datasets
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(json.dumps({"seconds": np.sum(found.pop("seconds")), "tests": found}))
    return json.loads(file.read_text())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", type=int, help="positions in the table; default all")
    parser.add_argument("--replicates", type=int, default=20)
    parser.add_argument(
        "--overlap", action="store_true", help="let responses overlap, so that they are deconvolved"
    )
    arguments = parser.parse_args()
    names = [list(CASES)[position] for position in arguments.cases] or list(CASES)
    os.environ["OPENBLAS_NUM_THREADS"] = os.environ["OMP_NUM_THREADS"] = "1"
    with ProcessPoolExecutor(mp_context=get_context("spawn")) as pool:
        done = {name: run_case(name, arguments.replicates, arguments.overlap, pool) for name in names}
    table = {name: result["tests"] for name, result in done.items() if not CASES[name].strength}
    table["All null cases"] = {
        test: [one for tests in table.values() for one in tests.get(test, [])]
        for test in POINTWISE + FAMILIES
    }
    table |= {name: result["tests"] for name, result in done.items() if CASES[name].strength}
    order = [*POINTWISE[:3], *FAMILIES[:-1], "shuffle", "shuffle FDR"]
    rows, failed = [], False
    for name, tests in table.items():
        rows.append([name])
        for test in order:
            text, over = (
                cell(test, np.array(tests[test]), "Power" not in name) if tests.get(test) else ("", False)
            )
            rows[-1].append(text)
            failed |= over and not test.startswith("shuffle")
    print_table(["Case", *order], rows)
    print(f"{sum(result['seconds'] for result in done.values()) / 60:.0f} core-minutes on {hardware()}")
    sys.exit(failed)


if __name__ == "__main__":
    main()
