"""``permutation_test``: does each model predict each sensor and time?"""

from collections.abc import Mapping
from typing import Any, Literal

import numpy as np
import xarray as xr

from meg_xr.encoding.models import Components, Features, Model, join
from meg_xr.encoding.overlap import Deconvolve, check_deconvolve, find_overlaps
from meg_xr.encoding.plans import Planner
from meg_xr.encoding.problem import Problem, make_problem
from meg_xr.errors import InputError
from meg_xr.inference.clusters import make_clustering
from meg_xr.inference.draws import check_draws, warn_if_too_few
from meg_xr.inference.fdr import benjamini_hochberg
from meg_xr.inference.shuffle import shuffle_test
from meg_xr.inference.signflip import sign_flip_test
from meg_xr.schema import labelled, text
from meg_xr.store import Location


def _join_nuisance(nuisance: Features | None, problem: Problem, out: Location | None) -> dict[str, Model]:
    names = [model.name for model in problem.models]
    by_model = nuisance if isinstance(nuisance, Mapping) else dict.fromkeys(names, nuisance)
    joined: dict[int, Model] = {}
    for name, array in by_model.items():
        if name not in names:
            raise InputError(
                f"nuisance names {name!r}, which is not a model. The models are: {', '.join(names)}."
            )
        if array is not None and id(array) not in joined:
            label = str(getattr(array, "name", None) or "nuisance")
            joined[id(array)] = join(label, array, problem.words, problem.subjects, out)
    return {name: joined[id(array)] for name, array in by_model.items() if array is not None}


def permutation_test(
    epochs: xr.DataArray,
    features: Features,
    *,
    folds: Any = "story",
    null: Literal["sign-flip", "shuffle"] = "sign-flip",
    n_permutations: int = 5000,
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
    clusters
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
    n_permutations, seed = int(n_permutations), int(seed)
    if null not in ("sign-flip", "shuffle"):
        raise InputError(f"null must be 'sign-flip' or 'shuffle', not {null!r}.")
    check_deconvolve(deconvolve)
    if null == "shuffle" and (nuisance is not None or clusters or deconvolve is True):
        raise InputError("nuisance, clusters and deconvolve=True need null='sign-flip'.")
    problem = make_problem(epochs, features, folds, components, device, out)
    overlaps = find_overlaps(epochs, problem, null != "shuffle" and deconvolve, out)
    coords = problem.coords() | {"deconvolved": ("model", np.full(len(problem.models), bool(overlaps)))}
    about: dict[str, Any] = {"null": null, "n_permutations": n_permutations, "seed": seed}
    if null == "shuffle":
        p = shuffle_test(Planner(problem, alphas, band_weights), n_permutations, seed, out)
        values, family = {"p": p, "p_fdr": benjamini_hochberg(p)}, p
    else:
        nuisances = _join_nuisance(nuisance, problem, out)
        clustering = make_clustering(problem.epochs, adjacency, cluster_threshold) if clusters else None
        values, found = sign_flip_test(problem, nuisances, overlaps, n_permutations, seed, clustering, out)
        values["p_fdr"], family = np.stack([benjamini_hochberg(p) for p in values["p"]]), values["p"][0]
        about |= found | {"cluster_threshold": cluster_threshold if clusters else None}
        if nuisances:
            beyond = (
                nuisances[model.name].name if model.name in nuisances else "" for model in problem.models
            )
            coords["nuisance"] = ("model", text(beyond))
            about["nuisance"] = {space.name: space.contents for space in nuisances.values()}
    warn_if_too_few(1 / (1 + n_permutations), int(np.isfinite(family).sum()), "Use more permutations.")
    return labelled(values, coords).assign_attrs(problem.attrs(test=about))
