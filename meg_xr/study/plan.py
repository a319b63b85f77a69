"""The one plan of a study, which ``check`` rehearses and ``run`` carries out.

It joins the plans of the public functions, so that all models' fits and tests form one graph.
"""

import json
import warnings
from collections.abc import Mapping
from typing import Any

import pandas as pd
import xarray as xr

from meg_xr.encoding import merge_results
from meg_xr.encoding.fit import plan_scores
from meg_xr.encoding.lagged import LaggedPlanner
from meg_xr.encoding.models import Model
from meg_xr.encoding.outputs import plan_output
from meg_xr.encoding.overlap import find_overlaps
from meg_xr.encoding.plans import Planner
from meg_xr.encoding.problem import make_problem
from meg_xr.encoding.variance import plan_partition
from meg_xr.errors import AnalysisWarning, InputError
from meg_xr.inference import masked_curves, share_of_ceiling
from meg_xr.inference.ceiling import plan_ceiling
from meg_xr.inference.permutation import join_nuisances, plan_test
from meg_xr.inference.population import Population
from meg_xr.inference.slopes import NoSlopes, plan_slopes
from meg_xr.scheduling import Task, Work, run
from meg_xr.schema import VARIABLES, coords_on, text
from meg_xr.study.feature_units import plan_features
from meg_xr.study.options import Study
from meg_xr.study.publishing import group_name
from meg_xr.study.sources import Source

SLOPE_COLUMNS = 20
_TEST = {"n_permutations", "seed", "clusters", "cluster_threshold"}
_ACROSS_SUBJECTS = {"correction", "n_permutations", "seed", "confidence"}


def _without_slopes(model: Model, error: NoSlopes) -> None:
    warnings.warn(f"The model {model.name!r} has no slopes. {error}", AnalysisWarning, stacklevel=2)


class Plan:
    """Making it runs the steps whose content names the others: epochs and features, and the checks of the epochs.

    ``units`` then lists all that is left, and ``collect`` makes the results from theirs.
    """

    def __init__(
        self, study: Study, source: Source, words: pd.DataFrame, outlines: Mapping[str, xr.DataArray]
    ) -> None:
        self._study, self.units, test, fitted, out = study, list[Task](), study.test, study.fitted, source.out
        sessions = [study.data.session, *["all"] * study.encoding.ceiling]
        # Epochs go first, so that a worker does not cut them while it holds a language model.
        inputs: list[Work[Any]] = [source.epochs(words, session) for session in sessions]
        inputs.append(plan_features(study, words, outlines, out))
        results = run([unit for work in inputs for unit in work.units], out, keep_going=True)
        epochs, *repeats, spaces = (work.collect(results) for work in inputs)

        components = {name: space.components for name, space in fitted.items() if space.components}
        features = {name: spaces[name] for name in fitted}
        self.problem = make_problem(
            epochs, features, study.encoding.folds, components, study.compute.device, out
        )
        planner, models = Planner(self.problem, study.encoding.alphas), self.problem.models
        beyond = {name: spaces[space.beyond] for name, space in fitted.items() if space.beyond}
        nuisances = join_nuisances(beyond, self.problem)
        narrow = [model for model in models if study.encoding.slopes and model.n_features <= SLOPE_COLUMNS]
        overlaps = find_overlaps(
            epochs, self.problem, bool(narrow or test.method == "sign-flip") and test.deconvolve
        )
        self._population = None
        if len(self.problem.subjects) > 1 and test.method != "none":
            self._population = Population(self.problem.epochs, **test.model_dump(include=_ACROSS_SUBJECTS))

        self._scores, self._tests = self._add(plan_scores(planner, models)), None
        if test.method != "none":
            settings = test.model_dump(include=_TEST)
            self._tests = self._add(plan_test(planner, overlaps, nuisances, null=test.method, **settings))
        self._plan_across_subjects()
        self._slopes: list[tuple[Model, Work[xr.Dataset], Work[xr.Dataset] | None]] = []
        lagged = LaggedPlanner(overlaps, whole=True)
        for model in narrow:
            try:
                self._plan_slopes(
                    model, self._add(plan_slopes(self.problem, lagged, model, nuisances.get(model.name)))
                )
            except NoSlopes as error:
                _without_slopes(model, error)
        parted = (model for model in models if fitted[model.name].partition)
        self._partitions = [self._add(plan_partition(planner, model, spaces[model.name])) for model in parted]
        self._ceilings = [self._add(plan_ceiling(own, study.data.session, out)) for own in repeats]
        self._groups = {
            f"{kind}/{group_name(model.name, fitted)}": self._add(
                plan_output(kind, planner, model, epochs, spaces[model.name])
            )
            for model in models
            for kind in fitted[model.name].save or []
        }

    def _add(self, work: Work[Any]) -> Work[Any]:
        self.units += work.units
        return work

    def _plan_across_subjects(self) -> None:
        test, names = self._study.test, list(self._study.fitted)
        self._across, self._pairs = list[Work[xr.Dataset]](), list[Work[xr.Dataset]]()
        if self._population and self._tests and test.method == "sign-flip":
            statistics = {name: self._tests.table.maps(row, "statistic") for row, name in enumerate(names)}
            if test.population:
                self._across = [self._add(self._population.plan_test(list(statistics.items()), signed=False))]
            for pair in dict.fromkeys(test.compare):
                r2 = [self._scores.table.maps(names.index(name), "r2") for name in pair]
                self._pairs.append(
                    self._add(self._population.plan_comparison(r2, {name: statistics[name] for name in pair}))
                )
        elif test.compare:
            raise InputError("test.compare needs at least two subjects.")

    def _plan_slopes(self, model: Model, slopes: Work[xr.Dataset]) -> None:
        across = None
        if self._population and self._study.test.population:
            maps = [(f"{model.name}: {n}", slopes.table.maps(0, "slope", n)) for n in range(model.n_features)]
            across = self._add(self._population.plan_test(maps, signed=True))
        self._slopes.append((model, slopes, across))

    def _collect_slopes(self, results: dict[Any, Any]) -> list[xr.Dataset]:
        """Those of every narrow model along one ``feature`` dimension, with their test across subjects."""
        found, about = [], dict[str, Any]()
        for model, slopes, across in self._slopes:
            try:
                own = slopes.collect(results)
            except NoSlopes as error:
                _without_slopes(model, error)
                continue
            labels = (
                [model.name]
                if model.n_features == 1
                else [f"{model.name}: {column}" for column in model.columns]
            )
            own = merge_results(own, across.collect(results)) if across else own
            found.append(
                own.assign_coords(
                    feature=text(labels), feature_model=("feature", text([model.name] * len(labels)))
                )
            )
            about |= json.loads(own.attrs["slopes"])
        return [xr.concat(found, "feature").assign_attrs(slopes=json.dumps(about))] if found else []

    def collect(self, results: dict[Any, Any]) -> tuple[xr.Dataset, dict[str, xr.Dataset]]:
        """The results, lazily, and the weights and predictions asked for, by the group of the store that holds each."""
        parts = [scores := self._scores.collect(results)]
        if self._tests:
            parts.append(tests := self._tests.collect(results))
            parts += [masked_curves(scores, tests)] if self._study.test.method == "shuffle" else []
        parts += [work.collect(results).assign_coords(coords_on(scores, "model")) for work in self._across]
        for works, dim in ((self._pairs, "comparison"), (self._partitions, "space")):
            parts += [xr.concat([work.collect(results) for work in works], dim)] if works else []
        parts += self._collect_slopes(results)
        for work in self._ceilings:
            ceiling = work.collect(results).reindex(
                subject=scores.subject.values, sensor=scores.sensor.values
            )
            share = share_of_ceiling(scores, ceiling).assign_attrs(long_name=VARIABLES["r2_share"].meaning)
            parts.append(ceiling.assign(r2_share=share))
        # Results get shared, so the cluster's addresses and accounts stay out.
        settings = self._study.model_dump(mode="json", by_alias=True, exclude={"compute", "out"})
        groups = {name: work.collect(results).to_dataset() for name, work in self._groups.items()}
        return merge_results(*parts).assign_attrs(name=self._study.name, study=json.dumps(settings)), groups
