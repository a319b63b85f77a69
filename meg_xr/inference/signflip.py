"""Units of work for the sign-flip null, per subject and for the group."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np

from meg_xr.encoding.costs import Shape
from meg_xr.encoding.folds import story_numbers
from meg_xr.encoding.lagged import Lagged, LaggedPlanner
from meg_xr.encoding.models import Model, Rows
from meg_xr.encoding.overlap import Overlap
from meg_xr.encoding.problem import Problem
from meg_xr.encoding.responses import Block
from meg_xr.errors import AnalysisWarning, InputError
from meg_xr.inference import deconvolved, draws
from meg_xr.kernels import signflip
from meg_xr.kernels.arrays import normalise, to_device, to_numpy
from meg_xr.kernels.clusters import Clustering
from meg_xr.kernels.tally import Tally, draws_per_batch, p_values
from meg_xr.scheduling import Task, Unit, run, task_memory
from meg_xr.store import Location, Output, Result, digest

_DECONVOLUTION_VERSION = 1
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
        if nuisance is None:
            raise InputError(f"Cannot test {model}: its words do not reach into two folds' blocks.")
        raise InputError(
            f"Cannot test {model} beyond the nuisance features: they have as many dimensions as most folds have "
            "words, so nothing is left to test. Use fewer nuisance features, or larger folds."
        )
    if lagged is None:
        return signflip.whiten(cleaned, components)
    return deconvolved.separate(cleaned, spread, lagged, rows, nuisance, blocks, test.block_folds)


def _products(
    whitened: signflip.Whitened | deconvolved.Separation, block: Block, batch: int, device: str
) -> Products:
    if isinstance(whitened, deconvolved.Separation):
        *found, withheld = deconvolved.pair_products(whitened, block, device)
        return Products(found[0], found[1], whitened.about | {"withheld": withheld})
    on_device = to_device(whitened, device)
    parts = [
        signflip.pair_products(on_device, to_device(normalise(values, np.float32)[0], device))
        for values in block.batches(batch)
    ]
    about = {"ranked": whitened.ranked, "kept": float(whitened.credit[whitened.credit > 0].mean())}
    values, observed = zip(*parts, strict=True)
    return Products(np.concatenate(values), np.concatenate(observed), about)


def _add(total: Products, one: Products) -> Products:
    """A target that one subject lacks is tested in the others."""
    both = total.observed + one.observed
    return Products(
        total.values + one.values, np.where(np.isnan(both), np.fmax(total.observed, one.observed), both), {}
    )


def _restudentise(total: Products) -> Products:
    return Products(*signflip.studentise(total.values.copy(), total.observed), {})


def _draw(parts: list[Products], test: Flipping, numbers: range) -> Output:
    observed = np.concatenate([part.observed for part in parts])
    tally = Tally(observed, test.clustering)
    pairs = signflip.cross_fold_pairs(test.block_folds)
    signs = draws.signs(test.seed, numbers, len(test.block_folds))
    edges = np.cumsum([0, *(len(part.observed) for part in parts)])
    for batch in np.array_split(signs, -(-len(signs) // draws_per_batch(len(observed)))):
        pair_signs = to_device(signflip.pair_signs(batch, pairs), test.device)
        null = np.empty((len(batch), len(observed)), np.float32)
        for part, start, stop in zip(parts, edges, edges[1:], strict=False):
            # Flipping the blocks by s and refitting gives s'Qs.
            null[:, start:stop] = to_numpy(pair_signs @ to_device(part.values, test.device).T)
        tally.add(null)
    table = np.vstack([observed, tally.counts, tally.clusters])
    withheld = sum(part.about.get("withheld", 0) for part in parts)
    return Output({"tally": table.astype(np.float32)}, parts[0].about | {"withheld": withheld})


def _reduce(results: list[Result], n_draws: int) -> np.ndarray:
    """Statistic, three p-values and cluster numbers, each over targets."""
    first = results[0].read("tally")
    counts = sum(result.read("tally")[1:4].astype(float) for result in results)
    return np.vstack([first[0], p_values(np.asarray(counts), n_draws), first[4]])


class SignFlipTest:
    def __init__(
        self,
        problem: Problem,
        overlaps: dict[str, Overlap],
        n_draws: int,
        seed: int,
        clustering: Clustering | None,
    ) -> None:
        self.problem, self.n_draws, self._planner = problem, n_draws, LaggedPlanner(overlaps)
        self.deconvolution: dict[str, dict[str, Any]] = {}
        self.blocks, block_folds = signflip.cut_blocks(problem.folds.of_word, story_numbers(problem.words))
        if not block_folds.max():
            raise InputError(
                f"The test needs two folds of ten or more words; there are {len(self.blocks)} words."
            )
        self.test = Flipping(block_folds, seed, clustering, problem.device)
        self._settings = {"seed": seed, "clusters": clustering and vars(clustering), "version": 1}
        self._memory = task_memory()
        self.tasks: list[Task] = []

    def _units(
        self, kind: str, parts: list[Task], name: str, inputs: dict[str, Any], memory: float, **place: str
    ) -> list[Unit]:
        units = [
            Unit(
                *(_draw, parts, self.test, numbers),
                kind=kind,
                label=f"{name}, {draws.describe(numbers)}",
                inputs=inputs | self._settings | {"draws": [numbers.start, numbers.stop]},
                memory=memory,
                place=place | {"draws": len(numbers)},
            )
            for numbers in draws.ranges(self.n_draws, draws.SIGN_RANGE)
        ]
        self.tasks += units
        return units

    def add_model(self, model: Model, nuisance: Model | None) -> list[list[Unit]]:
        """The units of each subject, and last those of the group."""
        problem, test = self.problem, self.test
        n_pairs = signflip.cross_fold_pairs(test.block_folds).shape[1]
        whitened: dict[str, Task] = {}
        units, members, totals = [], [], list[Task]()
        plans = self._planner.plans(model, nuisance)
        for subject in problem.subjects:
            name = f"{model.name}, subject {subject.label}"
            rows, unwanted = model.rows[subject.label], nuisance.rows[subject.label] if nuisance else None
            blocks = self.blocks[subject.words]
            inputs = {
                "features": rows.content,
                "nuisance": unwanted and unwanted.content,
                "components": model.components,
                "folds": digest(blocks, test.block_folds, np.diff(subject.words) > 0),
            }
            width = model.n_features + (nuisance.n_features if nuisance else 0)
            shape = Shape(len(subject.words), width, 0, problem.shape[3], weightings=0)
            memory = shape.null(problem.shape[2], n_pairs, len(problem.subjects))
            if lagged := plans.get(subject.label):
                inputs["deconvolution"] = digest(lagged.content, _DECONVOLUTION_VERSION)
                memory = max(memory, lagged.memory(shape, 4))
                self.deconvolution[model.name] = lagged.describe(self.deconvolution.get(model.name))
            arguments = (rows, unwanted, subject.words, blocks, test, name, model.components, lagged)
            narrow = bool(lagged and lagged.is_narrow)
            shared = whitened.setdefault(
                digest(inputs), Task(_whiten, *arguments, memory=memory, one_thread=narrow)
            )
            batch = shape.batch(self._memory - memory / 2, test.device)
            parts = [
                Task(_products, shared, block, batch, test.device, one_thread=narrow)
                for block in subject.blocks
            ]
            inputs["epochs"] = digest([block.content for block in subject.blocks])
            units.append(
                self._units("null", parts, name, inputs, memory, model=model.name, subject=subject.label)
            )
            # Summing as the subjects go by keeps one Q in memory, however many of them there are.
            totals = [Task(_add, *pair) for pair in zip(totals, parts, strict=True)] if totals else parts
            self.tasks += totals
            members.append(digest(inputs))
        if len(members) == 1:
            return [*units, units[0]]
        parts = [Task(_restudentise, total) for total in totals]
        return [
            *units,
            self._units("group", parts, model.name, {"subjects": digest(sorted(members))}, memory),
        ]


def sign_flip_test(
    problem: Problem,
    nuisances: dict[str, Model],
    overlaps: dict[str, Overlap],
    n_draws: int,
    seed: int,
    clustering: Clustering | None,
    out: Location | None,
) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
    """Bare result arrays by name, and what the report should say about the test."""
    test = SignFlipTest(problem, overlaps, n_draws, seed, clustering)
    by_model = [test.add_model(model, nuisances.get(model.name)) for model in problem.models]
    results = run(test.tasks, out)
    n_models, n_subjects, *grid = problem.shape
    table = np.empty((len(_SUBJECT_NAMES), n_models, n_subjects + 1, *grid))
    ranked = []
    for number, (model, by_subject) in enumerate(zip(problem.models, by_model, strict=True)):
        for position, units in enumerate(by_subject):
            table[:, number, position] = _reduce([results[unit] for unit in units], n_draws).reshape(
                -1, *grid
            )
        about = [results[units[0]].attrs for units in by_subject[:-1]]
        ranked += [model.name] * any(one["ranked"] for one in about)
        if (kept := min(one["kept"] for one in about)) < 0.5:
            message = f"Power is low for {model.name!r}: the nuisance features use {1 - kept:.0%} of each fold's words."
            warnings.warn(message, AnalysisWarning, stacklevel=3)
        deconvolved.warn_of_withheld_times(model.name, about)
    n_blocks = len(test.test.block_folds)
    if 2.0 ** (1 - n_blocks) > draws.LEVEL:
        draws.warn_if_too_few(2.0 ** (1 - n_blocks), 1, f"The words make only {n_blocks} blocks.")
    wanted = len(_SUBJECT_NAMES) if clustering else 3
    values = dict(zip(_SUBJECT_NAMES[:wanted], table[:, :, :-1], strict=False))
    values |= dict(zip(_GROUP_NAMES[:wanted], table[:, :, -1], strict=False))
    return values, {"n_blocks": n_blocks, "ranked": ranked, "deconvolution": test.deconvolution}
