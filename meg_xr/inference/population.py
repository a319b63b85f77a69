"""Claims about new listeners: flip the signs of whole subjects."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import xarray as xr
from scipy import stats

from meg_xr.encoding import merge_results
from meg_xr.errors import InputError
from meg_xr.inference import draws
from meg_xr.inference.clusters import make_clustering
from meg_xr.inference.fdr import benjamini_hochberg
from meg_xr.kernels.tally import Tally, p_values
from meg_xr.scheduling import in_threads
from meg_xr.schema import SLOPE_NAMES, check_dims, coords_on, labelled, text

Correction = Literal["fdr", "max", "cluster"]
_BATCH_VALUES = 400_000  # a batch of null maps that stays in cache
_MAP = ("subject", "sensor", "time")


@dataclass
class _Settings:
    correction: Correction
    n_permutations: int
    seed: int
    confidence: float
    cluster_threshold: float | None
    adjacency: Any

    def __post_init__(self) -> None:
        draws.check_draws(self.n_permutations, self.seed)
        if self.correction not in ("fdr", "max", "cluster"):
            raise InputError(f"correction must be 'fdr', 'max' or 'cluster', not {self.correction!r}.")
        if not 0 < self.confidence < 1:
            raise InputError(f"confidence must be between 0 and 1, not {self.confidence!r}.")

    def n_draws(self, n_subjects: int) -> int:
        """Besides the data as observed."""
        return int(min(2**n_subjects - 1, self.n_permutations))

    def signs(self, n_subjects: int) -> Iterator[np.ndarray]:
        """Every flip where the subjects are few, and otherwise random ones."""
        n_draws = self.n_draws(n_subjects)
        for numbers in draws.ranges(n_draws, draws.SIGN_RANGE):
            if n_draws == 2**n_subjects - 1:
                yield 1.0 - 2 * (np.array(numbers)[:, None] + 1 >> np.arange(n_subjects) & 1)
            else:
                yield draws.signs(self.seed, numbers, n_subjects)

    def record(self, maps: xr.DataArray, two_sided: bool) -> str:
        n_subjects = maps.sizes["subject"]
        n_draws = self.n_draws(n_subjects)
        n_tests = maps.sizes["sensor"] * maps.sizes["time"] if self.correction == "fdr" else 1
        smallest = max(1 / (1 + n_draws), (1 + two_sided) / 2**n_subjects)
        few = n_draws == 2**n_subjects - 1
        draws.warn_if_too_few(
            smallest, n_tests, f"{n_subjects} subjects are too few." if few else "Use more permutations."
        )
        return json.dumps(
            {"correction": self.correction, "n_permutations": n_draws + few, "confidence": self.confidence}
        )


def _one_sample(maps: xr.DataArray, settings: _Settings, two_sided: bool) -> dict[str, np.ndarray]:
    """Test one (subject, sensor, time) array against zero. A target needs two subjects."""
    n_subjects = maps.sizes["subject"]
    if n_subjects < 2:
        raise InputError("A test across subjects needs at least two of them.")
    values = maps.transpose(*_MAP).values.astype(float).reshape(n_subjects, -1)
    counts = np.isfinite(values).sum(axis=0).astype(float)
    counts[counts < 2] = np.nan
    values = np.where(np.isfinite(values), values, 0)
    size = np.sqrt((values**2).sum(axis=0) / counts)
    scaled = values / (counts * np.where(size > 0, size, 1))
    root_freedom = np.sqrt(counts - 1)

    def t_values(signs: np.ndarray) -> np.ndarray:
        mean = signs @ scaled  # in units of the root mean square, which no flip changes
        spread = np.square(mean)
        np.subtract(1 + 1e-9, spread, out=spread)  # identical subjects get a huge t, not an infinite one
        mean /= np.sqrt(spread, out=spread)
        mean *= root_freedom
        return mean

    clustering = None
    if settings.correction == "cluster":
        usual = stats.t.isf(draws.LEVEL / (1 + two_sided), n_subjects - 1)
        threshold = usual if settings.cluster_threshold is None else settings.cluster_threshold
        clustering = make_clustering(maps, settings.adjacency, threshold)
    observed = t_values(np.ones(n_subjects))

    def count(signs: np.ndarray) -> np.ndarray:
        tally, step = Tally(observed, clustering, two_sided), max(8, _BATCH_VALUES // len(observed))
        for start in range(0, len(signs), step):
            tally.add(t_values(signs[start : start + step]))
        return tally.counts

    exceeding = np.zeros((3, len(observed)))
    for signs in settings.signs(n_subjects):
        exceeding += sum(in_threads(count, np.array_split(signs, -(-len(signs) // 320))))
    p, p_max, p_cluster = p_values(exceeding, settings.n_draws(n_subjects))
    mean = values.sum(axis=0) / counts
    error = np.sqrt(np.maximum(size**2 - mean**2, 0) / (counts - 1))
    margin = error * stats.t.isf((1 - settings.confidence) / 2, counts - 1)
    corrected = {"fdr": benjamini_hochberg(p), "max": p_max, "cluster": p_cluster}[settings.correction]
    found = {"{}_mean": mean, "{}_low": mean - margin, "{}_high": mean + margin, "{}_t": observed}
    found |= {"p_{}": p, "p_{}_corrected": corrected} | (
        {"{}_cluster": Tally(observed, clustering, two_sided).clusters * 1.0} if clustering else {}
    )
    return {name: flat.reshape(maps.sizes["sensor"], -1) for name, flat in found.items()}


def _variable(results: Any, name: str, source: str, along: str = "model") -> xr.DataArray:
    if not isinstance(results, xr.Dataset) or name not in results:
        raise InputError(f"This test needs {name!r}, from {source}.")
    array = results[name] if along in results[name].dims else results[name].expand_dims(along)
    check_dims(array, f"The values of {name!r}", (along, *_MAP))
    return array


def population_test(
    tests: xr.Dataset,
    *,
    correction: Correction = "max",
    n_permutations: int = 5000,
    seed: int = 0,
    confidence: float = 0.95,
    cluster_threshold: float | None = None,
    adjacency: Any = None,
) -> xr.Dataset:
    """Would an effect hold in new listeners of these stories?

    From ``permutation_test``, each model's ``statistic`` is tested one-sided; from ``slopes``, each feature's
    ``slope`` two-sided. Given both, it tests both, and names them as ``merge_results`` does.

    ``correction`` is over the sensors and times of one model or feature. All flips are enumerated if there are
    at most ``n_permutations``. ``cluster_threshold`` is a t-value, by default that of p = 0.05.
    """
    settings = _Settings(correction, n_permutations, seed, confidence, cluster_threshold, adjacency)
    given = [name for name in ("statistic", "slope") if name in getattr(tests, "data_vars", ())]
    parts = []
    for name in given or ["statistic"]:
        along, signed = ("feature", True) if name == "slope" else ("model", False)
        maps = _variable(tests, name, "permutation_test with null='sign-flip', or from slopes", along)
        found = [
            _one_sample(maps.isel({along: number}), settings, signed) for number in range(maps.sizes[along])
        ]
        stem = "slope_population" if signed else "population"
        values = {key.format(stem): np.stack([one[key] for one in found]) for key in found[0]}
        part = labelled(values, coords_on(maps, along, "sensor", "time"))
        if len(given) == 1:
            part = part.rename({new: old for old, new in SLOPE_NAMES.items() if new in part.data_vars})
        record = {stem if len(given) > 1 else "population": settings.record(maps, signed)}
        parts.append(part.assign_attrs(tests.attrs | record))
    return parts[0] if len(parts) == 1 else merge_results(*parts)


def compare_models(
    scores: xr.Dataset,
    tests: xr.Dataset,
    first: str,
    second: str,
    *,
    correction: Correction = "max",
    n_permutations: int = 5000,
    seed: int = 0,
    confidence: float = 0.95,
    cluster_threshold: float | None = None,
    adjacency: Any = None,
) -> xr.Dataset:
    """Do two models differ in ``r2``? Paired across subjects, two-sided; keywords as in ``population_test``.

    Two useless models can differ, because their null scores do. So report ``p_better``: the larger of the
    corrected p-values for the difference and for the better model's own effect.
    """
    settings = _Settings(correction, n_permutations, seed, confidence, cluster_threshold, adjacency)
    r2 = _variable(scores, "r2", "encode")
    statistic = _variable(tests, "statistic", "permutation_test with null='sign-flip'")
    known = [name for name in r2.model.values if name in statistic.indexes["model"]]
    if first == second or not {first, second} <= set(known):
        raise InputError(
            f"Cannot compare {first!r} with {second!r}. Name two of: {', '.join(map(str, known))}."
        )
    if not all(np.array_equal(r2[dim], statistic[dim]) for dim in _MAP):
        raise InputError("scores and tests must have the same subjects, sensors and times.")
    difference = r2.sel(model=first, drop=True).astype(float) - r2.sel(model=second, drop=True)
    values = {name.format("difference"): one for name, one in _one_sample(difference, settings, True).items()}
    own = [
        _one_sample(statistic.sel(model=name), settings, False)["p_{}_corrected"] for name in (first, second)
    ]
    values["p_better"] = np.maximum(
        values["p_difference_corrected"], np.where(values["difference_mean"] > 0, *own)
    )
    coords = coords_on(r2, "sensor", "time") | {
        "comparison": text([f"{first} - {second}"]),
        "first_model": ("comparison", text([first])),
        "second_model": ("comparison", text([second])),
    }
    result = labelled({name: one[None] for name, one in values.items()}, coords)
    return result.assign_attrs(scores.attrs | {"comparison": settings.record(r2, True)})
