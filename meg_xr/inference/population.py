"""Claims about new listeners: flip the signs of whole subjects."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any, Literal

import numpy as np
import xarray as xr
from scipy import stats

from meg_xr.encoding import merge_results
from meg_xr.errors import InputError
from meg_xr.inference import draws
from meg_xr.inference.clusters import make_clustering
from meg_xr.inference.fdr import benjamini_hochberg
from meg_xr.kernels.clusters import Clustering
from meg_xr.kernels.tally import Tally, p_values
from meg_xr.scheduling import Maps, Task, Unit, Work
from meg_xr.schema import SLOPE_NAMES, check_dims, coords_on, labelled, text
from meg_xr.store import Output, digest

Correction = Literal["fdr", "max", "cluster"]
CONFIDENCE = 0.95
_BATCH_VALUES = 400_000  # a batch of null maps that stays in cache
_MAP = ("subject", "sensor", "time")
_NAMES = ("{}_mean", "{}_low", "{}_high", "{}_t", "p_{}", "p_{}_corrected", "{}_cluster")


class _Sample:
    """A (subject, sensor, time) array to test against zero. A target needs two subjects."""

    def __init__(self, maps: np.ndarray, clustering: Clustering | None, two_sided: bool) -> None:
        values = np.asarray(maps, float).reshape(len(maps), -1)
        self.counts = np.isfinite(values).sum(axis=0).astype(float)
        self.counts[self.counts < 2] = np.nan
        values = np.where(np.isfinite(values), values, 0)
        self.mean, self.size = (
            values.sum(axis=0) / self.counts,
            np.sqrt((values**2).sum(axis=0) / self.counts),
        )
        self._scaled = values / (self.counts * np.where(self.size > 0, self.size, 1))
        self._root_freedom, self._sides = np.sqrt(self.counts - 1), (clustering, two_sided)
        self.observed = self._t_values(np.ones(len(values)))

    def _t_values(self, signs: np.ndarray) -> np.ndarray:
        mean = signs @ self._scaled  # in units of the root mean square, which no flip changes
        spread = np.square(mean)
        np.subtract(1 + 1e-9, spread, out=spread)  # identical subjects get a huge t, not an infinite one
        mean /= np.sqrt(spread, out=spread)
        mean *= self._root_freedom
        return mean

    def tally(self, numbers: range, seed: int | None) -> Tally:
        """Without a seed, flip ``i`` is the binary digits of ``i + 1``."""
        tally, n_subjects = Tally(self.observed, *self._sides), len(self._scaled)
        if seed is None:
            signs = 1.0 - 2 * (np.array(numbers)[:, None] + 1 >> np.arange(n_subjects) & 1)
        else:
            start = numbers.start // draws.SIGN_RANGE * draws.SIGN_RANGE
            signs = draws.signs(seed, range(start, numbers.stop), n_subjects)[numbers.start - start :]
        for first in range(0, len(signs), step := max(8, _BATCH_VALUES // len(self.observed))):
            tally.add(self._t_values(signs[first : first + step]))
        return tally


def _conclude(
    sample: _Sample, tallies: list[Tally], n_draws: int, correction: str, confidence: float
) -> Output:
    """A row for each of ``_NAMES``."""
    p, p_max, p_cluster = p_values(np.sum([tally.counts for tally in tallies], axis=0), n_draws)
    error = np.sqrt(np.maximum(sample.size**2 - sample.mean**2, 0) / (sample.counts - 1))
    margin = error * stats.t.isf((1 - confidence) / 2, sample.counts - 1)
    corrected = benjamini_hochberg(p) if correction == "fdr" else p_max if correction == "max" else p_cluster
    rows = [sample.mean, sample.mean - margin, sample.mean + margin, sample.observed, p, corrected]
    return Output({"maps": np.array(rows + [tallies[0].clusters] * (correction == "cluster"))})


@dataclass(eq=False)
class Population:
    """Plans tests across the subjects of ``labels``, which is anything with the data's subjects, sensors and times."""

    labels: Any
    correction: Correction
    n_permutations: int
    seed: int
    confidence: float
    cluster_threshold: float | None = None
    adjacency: Any = None

    def __post_init__(self) -> None:
        draws.check_draws(self.n_permutations, self.seed)
        if self.correction not in ("fdr", "max", "cluster"):
            raise InputError(f"correction must be 'fdr', 'max' or 'cluster', not {self.correction!r}.")
        if not 0 < self.confidence < 1:
            raise InputError(f"confidence must be between 0 and 1, not {self.confidence!r}.")
        self._n_subjects, *self._grid = (self.labels.sizes[dim] for dim in _MAP)
        if self._n_subjects < 2:
            raise InputError("A test across subjects needs at least two of them.")
        self._is_exact = 2**self._n_subjects - 1 <= self.n_permutations
        self._n_draws = int(min(2**self._n_subjects - 1, self.n_permutations))  # besides the data as observed
        self._units, self._clustering = dict[tuple[str, bool], Unit](), cache(self._make_clustering)

    def _make_clustering(self, two_sided: bool) -> Clustering | None:
        usual = stats.t.isf(draws.LEVEL / (1 + two_sided), self._n_subjects - 1)
        threshold = usual if self.cluster_threshold is None else self.cluster_threshold
        return (
            make_clustering(self.labels, self.adjacency, threshold) if self.correction == "cluster" else None
        )

    def _unit(self, label: str, maps: Maps, two_sided: bool) -> Unit:
        if (label, two_sided) not in self._units:
            clustering, seed = self._clustering(two_sided), None if self._is_exact else self.seed
            sample, size = (
                Task(_Sample, maps.values, clustering, two_sided),
                8 * self._grid[0] * self._grid[1],
            )
            parts = draws.ranges(
                range(self._n_draws), draws.SIGN_RANGE // (4 if self._n_draws < 20_000 else 1)
            )
            settings = {"draws": self._n_draws, "correction": self.correction, "confidence": self.confidence}
            inputs = {"maps": maps.content, "seed": seed, "two_sided": two_sided}
            self._units[label, two_sided] = Unit(
                _conclude,
                sample,
                [Task(_Sample.tally, sample, part, seed) for part in parts],
                *settings.values(),
                kind="population",
                label=label,
                inputs=inputs | settings | {"clusters": clustering and digest(vars(clustering))},
                memory=size * (4 * self._n_subjects + 5 * len(parts)),
                size=size * len(_NAMES),
            )
        return self._units[label, two_sided]

    def _values(self, results: list[Any], stem: str) -> dict[str, np.ndarray]:
        tables = np.stack([result.read("maps") for result in results], axis=1)
        return {
            name.format(stem): row.reshape(-1, *self._grid) for name, row in zip(_NAMES, tables, strict=False)
        }

    def _record(self, two_sided: bool) -> str:
        smallest = max(1 / (1 + self._n_draws), (1 + two_sided) / 2**self._n_subjects)
        remedy = f"{self._n_subjects} subjects are too few." if self._is_exact else "Use more permutations."
        draws.warn_if_too_few(
            smallest, self._grid[0] * self._grid[1] if self.correction == "fdr" else 1, remedy
        )
        n_flips = self._n_draws + self._is_exact
        return json.dumps(
            {"correction": self.correction, "n_permutations": n_flips, "confidence": self.confidence}
        )

    def plan_test(self, maps: list[tuple[str, Maps]], signed: bool) -> Work[xr.Dataset]:
        """Of each model's statistic or, if ``signed``, each feature's slope. The caller adds their labels."""
        units, stem = (
            [self._unit(*one, signed) for one in maps],
            "slope_population" if signed else "population",
        )

        def collect(results: dict[Any, Any]) -> xr.Dataset:
            values = self._values([results[unit] for unit in units], stem)
            return labelled(values, coords_on(self.labels, *_MAP[1:])).assign_attrs(
                {stem: self._record(signed)}
            )

        return Work(units, collect)

    def plan_comparison(self, r2: list[Maps], statistics: Mapping[str, Maps]) -> Work[xr.Dataset]:
        """Of two models."""
        label = " - ".join(statistics)
        difference = Maps(Task(_difference, *(one.values for one in r2)), digest([one.content for one in r2]))
        units = [
            self._unit(label, difference, True),
            *(self._unit(*one, False) for one in statistics.items()),
        ]

        def collect(results: dict[Any, Any]) -> xr.Dataset:
            values = self._values([results[units[0]]], "difference")
            own = self._values([results[unit] for unit in units[1:]], "own")["p_own_corrected"]
            better = np.where(values["difference_mean"] > 0, *own)
            values["p_better"] = np.maximum(values["p_difference_corrected"], better)
            coords: dict[Any, Any] = coords_on(self.labels, *_MAP[1:]) | {"comparison": text([label])}
            for name, model in zip(("first_model", "second_model"), statistics, strict=True):
                coords[name] = ("comparison", text([model]))
            return labelled(values, coords).assign_attrs(comparison=self._record(True))

        return Work(units, collect)


def _difference(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.subtract(first, second, dtype=float)


def _variable(results: Any, name: str, source: str, along: str = "model") -> xr.DataArray:
    if not isinstance(results, xr.Dataset) or name not in results:
        raise InputError(f"This test needs {name!r}, from {source}.")
    array = results[name] if along in results[name].dims else results[name].expand_dims(along)
    check_dims(array, f"The values of {name!r}", (along, *_MAP))
    return array.transpose(along, *_MAP)


def population_test(
    tests: xr.Dataset,
    *,
    correction: Correction = "max",
    n_permutations: int = draws.N_DRAWS,
    seed: int = 0,
    confidence: float = CONFIDENCE,
    cluster_threshold: float | None = None,
    adjacency: Any = None,
) -> xr.Dataset:
    """Would an effect hold in new listeners of these stories?

    Parameters
    ----------
    tests
        From ``permutation_test``, each model's ``statistic`` is tested one-sided; from ``slopes``, each feature's
        ``slope`` two-sided. Given both, it tests both, and names them as ``merge_results`` does.
    correction
        Over the sensors and times of one model or feature.
    n_permutations, seed
        Random flips of whole subjects. All flips are enumerated if there are at most that many.
    confidence
        Of the pointwise intervals.
    cluster_threshold
        A t-value, by default that of p = 0.05.
    adjacency
        As for ``permutation_test``.
    """
    given = [name for name in ("statistic", "slope") if name in getattr(tests, "data_vars", ())]
    parts = []
    for name in given or ["statistic"]:
        along, signed = ("feature", True) if name == "slope" else ("model", False)
        array = _variable(tests, name, "permutation_test with null='sign-flip', or from slopes", along)
        population = Population(
            array, correction, n_permutations, seed, confidence, cluster_threshold, adjacency
        )
        maps = [(str(number), Maps(values)) for number, values in enumerate(array.values)]
        part = (
            population.plan_test(maps, signed).result(None, here=True).assign_coords(coords_on(array, along))
        )
        if signed and len(given) == 1:
            part = part.rename({new: old for old, new in SLOPE_NAMES.items() if new in part.data_vars})
            part.attrs = {"population": part.attrs["slope_population"]}
        parts.append(part.assign_attrs(tests.attrs | part.attrs))
    return parts[0] if len(parts) == 1 else merge_results(*parts)


def compare_models(
    scores: xr.Dataset,
    tests: xr.Dataset,
    first: str,
    second: str,
    *,
    correction: Correction = "max",
    n_permutations: int = draws.N_DRAWS,
    seed: int = 0,
    confidence: float = CONFIDENCE,
    cluster_threshold: float | None = None,
    adjacency: Any = None,
) -> xr.Dataset:
    """Do two models differ in ``r2``? Paired across subjects, and two-sided.

    Two useless models can differ, because their null scores do. So report ``p_better``: the larger of the
    corrected p-values for the difference and for the better model's own effect.

    Parameters
    ----------
    scores, tests
        From ``encode``, and from ``permutation_test`` with the sign flip.
    first, second
        The models' names. The difference is first minus second.
    correction, n_permutations, seed, confidence, cluster_threshold, adjacency
        As for ``population_test``.
    """
    r2 = _variable(scores, "r2", "encode")
    statistic = _variable(tests, "statistic", "permutation_test with null='sign-flip'")
    known = [name for name in r2.model.values if name in statistic.indexes["model"]]
    if first == second or not {first, second} <= set(known):
        raise InputError(
            f"Cannot compare {first!r} with {second!r}. Name two of: {', '.join(map(str, known))}."
        )
    if not all(np.array_equal(r2[dim], statistic[dim]) for dim in _MAP):
        raise InputError("scores and tests must have the same subjects, sensors and times.")
    population = Population(r2, correction, n_permutations, seed, confidence, cluster_threshold, adjacency)
    work = population.plan_comparison(
        [Maps(r2.sel(model=name).values) for name in (first, second)],
        {name: Maps(statistic.sel(model=name).values) for name in (first, second)},
    )
    result = work.result(None, here=True)
    return result.assign_attrs(scores.attrs | result.attrs)
