"""Units of work for the sign-flip null, per subject and for the group."""

import warnings
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np

from meg_xr.encoding.folds import story_numbers
from meg_xr.encoding.lagged import Lagged, LaggedPlanner
from meg_xr.encoding.models import Model, Rows
from meg_xr.encoding.overlap import Overlap
from meg_xr.encoding.problem import Problem
from meg_xr.encoding.responses import Responses
from meg_xr.errors import AnalysisWarning, InputError
from meg_xr.inference import deconvolved, draws
from meg_xr.kernels import signflip
from meg_xr.kernels.arrays import normalise, to_device, to_numpy
from meg_xr.kernels.clusters import Clustering
from meg_xr.kernels.tally import Tally, draws_per_batch, p_values
from meg_xr.scheduling import Table, Task, Unit, Work, task_memory
from meg_xr.store import Output, Result, digest

_TASK_DRAWS = 10 * draws.SIGN_RANGE
_RUN = 6  # subjects whose Q is summed in turn; several such runs go on at once
_SUBJECT_NAMES = ("statistic", "p", "p_fwe", "p_cluster", "cluster")
_GROUP_NAMES = ("group_statistic", "p_group", "p_group_fwe", "p_group_cluster", "group_cluster")


@dataclass
class Products:
    """Studentised Q (target, pair) and the observed statistic, for one block of sensors."""

    values: np.ndarray
    observed: np.ndarray
    about: dict[str, Any]

    def __sizeof__(self) -> int:
        return self.values.nbytes


@dataclass
class Flipping:
    """What all units of one test share."""

    block_folds: np.ndarray
    seed: int
    clustering: Clustering | None
    device: str


def _whiten(
    rows: Rows,
    nuisance: Rows | None,
    words: np.ndarray,
    blocks: np.ndarray,
    test: Flipping,
    model: str,
    components: int | None,
    lagged: Lagged | None,
) -> signflip.Whitened | deconvolved.Separation:
    unwanted = None if nuisance is None else nuisance.load()
    cleaned, spread = signflip.clean(rows.load(), unwanted, words, blocks, test.block_folds)
    if np.count_nonzero(cleaned.kept) < 2:
        raise InputError(
            f"Cannot test {model} beyond the nuisance features: they have as many dimensions as most folds have "
            "words, so nothing is left to test. Use fewer nuisance features, or larger folds."
        )
    if lagged is None:
        return signflip.whiten(cleaned, components)
    return deconvolved.separate(cleaned, spread, lagged, rows, nuisance, blocks, test.block_folds)


def _products(
    whitened: signflip.Whitened | deconvolved.Separation, responses: Responses, batch: int, device: str
) -> Products:
    if isinstance(whitened, deconvolved.Separation):
        *found, withheld = deconvolved.pair_products(whitened, responses, device)
        return Products(found[0], found[1], whitened.about | {"withheld": withheld})
    on_device = to_device(whitened, device)
    parts = [
        signflip.pair_products(on_device, to_device(normalise(values, np.float32)[0], device))
        for values in responses.batches(batch)
    ]
    about = {"ranked": whitened.ranked, "kept": float(whitened.credit[whitened.credit > 0].mean())}
    values, observed = zip(*parts, strict=True)
    return Products(np.concatenate(values), np.concatenate(observed), about)


def _add(totals: list[Products], parts: list[Products]) -> list[Products]:
    """A target that one subject lacks is tested in the others."""
    sums = []
    for total, one in zip(totals, parts, strict=True):
        both = total.observed + one.observed
        observed = np.where(np.isnan(both), np.fmax(total.observed, one.observed), both)
        sums.append(Products(total.values + one.values, observed, {}))
    return sums


def _total(subjects: list[Any]) -> Any:
    """Summing as the subjects go by keeps few Q in memory, however many of them there are."""
    if len(subjects) > _RUN:
        subjects = [_total(subjects[start : start + _RUN]) for start in range(0, len(subjects), _RUN)]
    return reduce(lambda total, one: Task(_add, total, one), subjects)


def _restudentise(totals: list[Products]) -> list[Products]:
    return [Products(*signflip.studentise(total.values.copy(), total.observed), {}) for total in totals]


def _draw(parts: list[Products], test: Flipping, numbers: range, others: list[Output]) -> Output:
    """``others`` have counted further draws."""
    observed = np.concatenate([part.observed for part in parts])
    tally = Tally(observed, test.clustering)
    pairs = signflip.cross_fold_pairs(test.block_folds)
    edges = np.cumsum([0, *(len(part.observed) for part in parts)])
    for some in draws.ranges(numbers, draws.SIGN_RANGE):
        signs = draws.signs(test.seed, some, len(test.block_folds))
        for batch in np.array_split(signs, -(-len(signs) // draws_per_batch(len(observed)))):
            pair_signs = to_device(signflip.pair_signs(batch, pairs), test.device)
            null = np.empty((len(batch), len(observed)), np.float32)
            for part, start, stop in zip(parts, edges, edges[1:], strict=False):
                # Flipping the blocks by s and refitting gives s'Qs.
                null[:, start:stop] = to_numpy(pair_signs @ to_device(part.values, test.device).T)
            tally.add(null)
    table = np.vstack(
        [observed, tally.counts + sum(one.read("tally")[1:4] for one in others), tally.clusters]
    )
    withheld = sum(part.about.get("withheld", 0) for part in parts)
    return Output({"tally": table.astype(np.float32)}, parts[0].about | {"withheld": withheld})


def _maps(results: list[Result], n_draws: int, names: tuple[str, ...], n_times: int) -> dict[str, np.ndarray]:
    """Statistic, three p-values and cluster numbers, as far as they are named."""
    tallies = np.array([result.read("tally") for result in results], float)
    rows = [tallies[0, 0], *p_values(tallies[:, 1:4].sum(axis=0), n_draws), tallies[0, 4]]
    return {name: row.reshape(-1, n_times) for name, row in zip(names, rows, strict=False)}


class SignFlipTest:
    def __init__(
        self,
        problem: Problem,
        overlaps: dict[str, Overlap],
        n_draws: int,
        seed: int,
        clustering: Clustering | None,
    ) -> None:
        self._problem, self._n_draws, self._planner = problem, n_draws, LaggedPlanner(overlaps)
        self._deconvolution: dict[str, dict[str, Any]] = {}
        blocks, block_folds = signflip.cut_blocks(problem.folds.of_word, story_numbers(problem.words))
        if not block_folds.max():
            raise InputError(f"The test needs two folds of ten or more words; there are {len(blocks)} words.")
        self._blocks = {subject: blocks[subject.words] for subject in problem.subjects}
        for subject, own in self._blocks.items():
            if np.ptp(block_folds[own]) == 0:
                raise InputError(
                    f"Cannot test subject {subject.label}: their words are in one fold's blocks."
                )
        self._test = Flipping(block_folds, seed, clustering, problem.device)
        self._settings = {"seed": seed, "clusters": clustering and digest(vars(clustering))}
        self._n_targets, self._memory = problem.shape[2] * problem.shape[3], task_memory()
        # A subject's Q, and with others the group's sum before and after it is added.
        self._held = 4 * self._n_targets * signflip.cross_fold_pairs(block_folds).shape[1]
        self._held *= 1 if len(problem.subjects) == 1 else 3

    def _units(
        self, kind: str, parts: Any, name: str, inputs: dict[str, Any], memory: float, **place: str
    ) -> list[Unit]:
        units = []
        for span in draws.spans(self._n_draws, draws.SIGN_RANGE):
            first, *others = draws.ranges(span, _TASK_DRAWS)
            unit = Unit(
                *(
                    _draw,
                    parts,
                    self._test,
                    first,
                    [Task(_draw, parts, self._test, one, []) for one in others],
                ),
                kind=kind,
                label=f"{name}, {draws.describe(span)}",
                inputs=inputs | self._settings | {"draws": [span.start, span.stop]},
                memory=memory,
                place=place | {"draws": len(span)},
                size=20 * self._n_targets,
            )
            units.append(unit)
        return units

    def _add_model(self, model: Model, nuisance: Model | None) -> list[list[Unit]]:
        """The units of each subject, and last those of the group."""
        test, plans = self._test, self._planner.plans(model, nuisance)
        whitened, units, members, products = dict[str, Task](), [], [], []
        for subject, blocks in self._blocks.items():
            name = f"{model.name}, subject {subject.label}"
            rows, unwanted = model.rows[subject.label], nuisance.rows[subject.label] if nuisance else None
            inputs = {
                "features": rows.content,
                "nuisance": unwanted and unwanted.content,
                "components": model.components,
                "folds": digest(blocks, test.block_folds, np.diff(subject.words) > 0),
            }
            shape = replace(
                subject.shape, features=model.n_features + (nuisance.n_features if nuisance else 0)
            )
            memory, holds = shape.null(self._held), shape.plan
            if lagged := plans.get(subject.label):
                solving, holds = lagged.memory(shape, 4)
                inputs["deconvolution"], memory = lagged.content, max(memory, solving)
                self._deconvolution[model.name] = lagged.describe(self._deconvolution.get(model.name))
            arguments = (rows, unwanted, subject.words, blocks, test, name, model.components, lagged)
            costs: dict[str, Any] = {"memory": memory, "one_thread": bool(lagged and lagged.is_narrow)}
            shared = whitened.setdefault(digest(inputs), Task(_whiten, *arguments, **costs))
            batch = shape.batch(self._memory - memory / 2, test.device)
            costs |= {"model": model.name, "holds": self._held + holds}
            products.append(
                [Task(_products, shared, one.read, batch, test.device, **costs) for one in subject.blocks]
            )
            inputs["epochs"] = digest([block.content for block in subject.blocks])
            units.append(
                self._units(
                    "null", products[-1], name, inputs, memory, model=model.name, subject=subject.label
                )
            )
            members.append(digest(inputs))
        if len(members) == 1:
            return [*units, units[0]]
        total = Task(_restudentise, _total(products))
        return [
            *units,
            self._units("group", total, model.name, {"subjects": digest(sorted(members))}, memory),
        ]

    def plan(self, nuisances: dict[str, Model]) -> Work[tuple[dict[str, Any], dict[str, Any]]]:
        """Its value is the bare result arrays by name, and what the report should say about the test."""
        models, n_times = self._problem.models, self._problem.shape[3]
        by_model = [self._add_model(model, nuisances.get(model.name)) for model in models]
        wanted, n_blocks = len(_SUBJECT_NAMES) if self._test.clustering else 3, len(self._test.block_folds)
        subjects, group = (
            Table(
                _maps,
                [
                    [(units, self._n_draws, names[:wanted], n_times) for units in own[part]]
                    for own in by_model
                ],
            )
            for names, part in ((_SUBJECT_NAMES, slice(-1)), (_GROUP_NAMES, slice(-1, None)))
        )
        about = {"n_blocks": n_blocks, "deconvolution": self._deconvolution}

        def collect(results: dict[Any, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
            ranked = []
            for model, own in zip(models, by_model, strict=True):
                found = [results[units[0]].attrs for units in own[:-1]]
                ranked += [model.name] * any(one["ranked"] for one in found)
                if (kept := min(one["kept"] for one in found)) < 0.5:
                    message = f"the nuisance features use {1 - kept:.0%} of each fold's words."
                    warnings.warn(
                        f"Power is low for {model.name!r}: {message}", AnalysisWarning, stacklevel=5
                    )
                deconvolved.warn_of_withheld_times(model.name, found)
            if 2.0 ** (1 - n_blocks) > draws.LEVEL:
                draws.warn_if_too_few(2.0 ** (1 - n_blocks), 1, f"The words make only {n_blocks} blocks.")
            values = subjects.arrays(results) | {
                name: own[:, 0] for name, own in group.arrays(results).items()
            }
            return values, about | {"ranked": ranked}

        return Work(subjects.units + group.units, collect, subjects)
