"""``permutation_test``: does each model predict each sensor and time?"""

from typing import Any, Literal

import numpy as np
import xarray as xr

from meg_xr.encoding.models import Components, Features, Model, by_model
from meg_xr.encoding.overlap import Deconvolve, Overlap, check_deconvolve, find_overlaps
from meg_xr.encoding.plans import Planner
from meg_xr.encoding.problem import Problem, make_problem
from meg_xr.errors import InputError
from meg_xr.inference.clusters import make_clustering
from meg_xr.inference.draws import N_DRAWS, check_draws, warn_if_too_few
from meg_xr.inference.fdr import benjamini_hochberg, within_rows
from meg_xr.inference.shuffle import shuffle_table
from meg_xr.inference.signflip import SignFlipTest
from meg_xr.scheduling import Work, in_memory
from meg_xr.schema import labelled, text
from meg_xr.store import Location


def join_nuisances(nuisance: Features | None, problem: Problem) -> dict[str, Model]:
    given = by_model(nuisance, problem.models, "nuisance")
    joined = {
        key: problem.join(array) for key, array in {id(array): array for array in given.values()}.items()
    }
    return {model.name: joined[id(array)] for model, array in given.items()}


def plan_test(
    planner: Planner,
    overlaps: dict[str, Overlap],
    nuisances: dict[str, Model],
    *,
    null: str,
    n_permutations: int,
    seed: int,
    clusters: bool,
    cluster_threshold: float,
    adjacency: Any = None,
) -> Work[xr.Dataset]:
    problem, is_shuffle = planner.problem, null == "shuffle"
    deconvolved = np.full(len(problem.models), bool(overlaps) and not is_shuffle)
    coords = problem.coords() | {"deconvolved": ("model", deconvolved)}
    about: dict[str, Any] = {"null": null, "n_permutations": n_permutations, "seed": seed}
    if is_shuffle:
        table = shuffle_table(planner, n_permutations, seed)
        work = Work(table.units, lambda results: (table.arrays(results), dict[str, Any]()))
    else:
        clustering = make_clustering(problem.epochs, adjacency, cluster_threshold) if clusters else None
        work = SignFlipTest(problem, overlaps, n_permutations, seed, clustering).plan(nuisances)
        about["cluster_threshold"] = cluster_threshold if clusters else None
    if nuisances:
        beyond = (nuisances[model.name].name if model.name in nuisances else "" for model in problem.models)
        coords["nuisance"] = ("model", text(beyond))
        about["nuisance"] = {space.name: space.contents for space in nuisances.values()}

    def collect(results: dict[Any, Any]) -> xr.Dataset:
        values, found = work.collect(results)
        values["p_fdr"] = (benjamini_hochberg if is_shuffle else within_rows)(values["p"])
        tests = labelled(values, coords).assign_attrs(problem.attrs(test=about | found))
        family = int(in_memory(tests.p[0]).count()) * (len(problem.models) if is_shuffle else 1)
        warn_if_too_few(1 / (1 + n_permutations), family, "Use more permutations.")
        return tests

    return Work(work.units, collect, work.table)


def permutation_test(
    epochs: xr.DataArray,
    features: Features,
    *,
    folds: Any = "story",
    null: Literal["sign-flip", "shuffle"] = "sign-flip",
    n_permutations: int = N_DRAWS,
    seed: int = 0,
    nuisance: Features | None = None,
    deconvolve: Deconvolve = "auto",
    clusters: bool = False,
    cluster_threshold: float = 2.0,
    adjacency: Any = None,
    components: Components = None,
    alphas: Any = None,
    band_weights: Any = None,
    device: str = "cpu",
    out: Location | None = None,
) -> xr.Dataset:
    """Test whether each model predicts each sensor and time in words that it was not fitted on.

    Parameters
    ----------
    epochs, features, folds, components, device, out
        As for ``encode``.
    null
        ``"sign-flip"`` flips blocks of words and refits. ``"shuffle"`` is the test of Oota et al. 2023,
        which shuffles held-out predictions and rejects too often at small p.
    n_permutations, seed
        With ``out``, asking later for more draws computes only the new ones.
    nuisance
        Features to remove first, so that the test is for prediction beyond them; a dict sets them by model.
    deconvolve
        Separate the responses to neighbouring words, so that a time means "evokes a response then" and not
        only "predicts the signal then". ``"auto"`` does so wherever the epochs overlap, except for the shuffle.
    clusters, cluster_threshold
        Also run cluster-mass tests, of the points whose statistic exceeds ``cluster_threshold``.
    adjacency
        A sensor x sensor matrix for the clusters. Default: MNE's, for these sensors.
    alphas, band_weights
        For ``"shuffle"``, which reuses the fit that ``encode`` stored. The sign flip sets its own penalty.

    Returns
    -------
    ``p``, ``p_fdr``, ``p_fwe`` and ``statistic`` per subject, and ``p_group``, ``p_group_fwe`` and
    ``group_statistic`` across subjects. The shuffle gives ``p``, and ``p_fdr`` pooled over models. The
    coordinate ``deconvolved`` says which test each model had.
    """
    check_draws(n_permutations, seed)
    if null not in ("sign-flip", "shuffle"):
        raise InputError(f"null must be 'sign-flip' or 'shuffle', not {null!r}.")
    check_deconvolve(deconvolve)
    if null == "shuffle" and (nuisance is not None or clusters or deconvolve is True):
        raise InputError("nuisance, clusters and deconvolve=True need null='sign-flip'.")
    problem = make_problem(epochs, features, folds, components, device, out)
    work = plan_test(
        Planner(problem, alphas, band_weights),
        find_overlaps(epochs, problem, null != "shuffle" and deconvolve),
        join_nuisances(nuisance, problem),
        null=null,
        n_permutations=int(n_permutations),
        seed=int(seed),
        clusters=clusters,
        cluster_threshold=cluster_threshold,
        adjacency=adjacency,
    )
    return in_memory(work.result(out))
