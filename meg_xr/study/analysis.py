"""The calls of the public functions that a study stands for."""

import json
import warnings
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import xarray as xr

import meg_xr as mx
from meg_xr.errors import AnalysisWarning
from meg_xr.inference.slopes import NoSlopes
from meg_xr.schema import VARIABLES, text
from meg_xr.study.options import Study
from meg_xr.study.publishing import group_name

SLOPE_COLUMNS = 20
_ACROSS_SUBJECTS = {"correction", "n_permutations", "seed", "confidence"}

Stage = Callable[[str], AbstractContextManager[None]]


def _across_subjects(study: Study, scores: xr.Dataset, tests: xr.Dataset) -> list[xr.Dataset]:
    if tests.sizes["subject"] < 2:
        return []
    options = study.test.model_dump(include=_ACROSS_SUBJECTS)
    parts = [mx.population_test(tests, **options)] if study.test.population else []
    if pairs := [
        mx.compare_models(scores, tests, *pair, **options) for pair in dict.fromkeys(study.test.compare)
    ]:
        parts.append(xr.concat(pairs, "comparison"))
    return parts


def _slopes(study: Study, epochs: xr.DataArray, spaces: dict[str, xr.DataArray]) -> list[xr.Dataset]:
    """The slopes of every narrow model along one ``feature`` dimension, and their test across subjects."""
    found, about = [], dict[str, Any]()
    for name, space in study.fitted.items():
        if (width := spaces[name].sizes["feature"]) > SLOPE_COLUMNS:
            continue
        nuisance = spaces[space.beyond] if space.beyond else None
        try:
            own = mx.slopes(
                epochs, spaces[name], nuisance=nuisance, deconvolve=study.test.deconvolve, out=study.out
            )
        except NoSlopes as error:
            warnings.warn(f"The model {name!r} has no slopes. {error}", AnalysisWarning, stacklevel=2)
            continue
        labels = [name] if width == 1 else [f"{name}: {column}" for column in own["feature"].values]
        found.append(own.assign_coords(feature=text(labels), feature_model=("feature", text([name] * width))))
        about |= json.loads(own.attrs["slopes"])
    if not found:
        return []
    effects = xr.concat(found, "feature").assign_attrs(slopes=json.dumps(about))
    if effects.sizes["subject"] < 2 or not study.test.population or study.test.method == "none":
        return [effects]
    return [effects, mx.population_test(effects, **study.test.model_dump(include=_ACROSS_SUBJECTS))]


def analyse(
    study: Study,
    epochs: xr.DataArray,
    sessions: xr.DataArray | None,
    spaces: dict[str, xr.DataArray],
    stage: Stage,
) -> tuple[xr.Dataset, dict[str, xr.Dataset]]:
    """The results, and the weights and predictions asked for, by the group of the store that holds each.

    ``sessions`` is the epochs with all their sessions, for the ceiling.
    """
    fitted, test = study.fitted, study.test
    models = {name: spaces[name] for name in fitted}
    common: dict[str, Any] = {"folds": study.encoding.folds, "device": study.compute.device, "out": study.out}
    common["alphas"] = study.encoding.alphas
    components = {name: space.components for name, space in fitted.items() if space.components}
    with stage("fit"):
        parts = [scores := mx.encode(epochs, models, components=components, **common)]
    if test.method != "none":
        with stage("test"):
            nuisance = {name: spaces[space.beyond] for name, space in fitted.items() if space.beyond}
            options = test.model_dump(
                include={"n_permutations", "seed", "clusters", "cluster_threshold", "deconvolve"}
            )
            options |= {"null": test.method, "nuisance": nuisance or None, "components": components}
            tests = mx.permutation_test(epochs, models, **options, **common)
            more = (
                [mx.masked_curves(scores, tests)]
                if test.method == "shuffle"
                else _across_subjects(study, scores, tests)
            )
            parts += [tests, *more]
    if study.encoding.slopes:
        with stage("slopes"):
            parts += _slopes(study, epochs, spaces)
    if joints := [name for name, space in fitted.items() if space.partition]:
        with stage("partition"):
            partitions = [mx.partition_variance(epochs, spaces[name], name=name, **common) for name in joints]
            parts.append(xr.concat(partitions, "space"))
    if sessions is not None:
        with stage("ceiling"):
            ceiling = mx.noise_ceiling(sessions, of=study.data.session, out=study.out)  # type: ignore[arg-type]
            ceiling = ceiling.reindex(subject=scores.subject.values, sensor=scores.sensor.values)
            share = mx.share_of_ceiling(scores, ceiling).assign_attrs(long_name=VARIABLES["r2_share"].meaning)
            parts.append(ceiling.assign(r2_share=share))
    groups = {}
    for name, space in fitted.items():
        for kind in space.save or []:
            with stage(kind):
                array = getattr(mx, kind)(epochs, spaces[name], components=space.components, **common)
                groups[f"{kind}/{group_name(name, fitted)}"] = array.to_dataset()
    return mx.merge_results(*parts).assign_attrs(name=study.name, study=json.dumps(_portable(study))), groups


def _portable(study: Study) -> dict[str, Any]:
    """The settings, without the cluster's addresses and accounts: results get shared."""
    return study.model_dump(mode="json", by_alias=True, exclude={"compute", "out"})
