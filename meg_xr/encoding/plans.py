"""Tasks that decompose each training set, shared by all targets and by subjects with the same words."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np

from meg_xr.encoding.costs import Shape
from meg_xr.encoding.folds import Splits, make_splits
from meg_xr.encoding.models import Model, Rows
from meg_xr.encoding.problem import Problem
from meg_xr.encoding.responses import Block, Responses, Subject
from meg_xr.errors import InputError
from meg_xr.kernels.arrays import normalise, to_device
from meg_xr.kernels.decompose import (
    Design,
    Plan,
    Purpose,
    decompose_inner,
    decompose_outer,
    make_design,
    make_plan,
)
from meg_xr.kernels.sums import Products
from meg_xr.scheduling import Task, Unit, task_memory
from meg_xr.store import digest

DEFAULT_ALPHAS = np.logspace(0, 8, 17)
MAX_CANDIDATES = 1000
_NARROW, _MOST_PARTS = 64, 16  # a plan of more columns than the first is shared out in parts


def check_alphas(alphas: Any) -> np.ndarray:
    """The grid, largest first, so that a tie goes to the simpler model."""
    try:
        grid = np.unique(np.asarray(DEFAULT_ALPHAS if alphas is None else alphas, float))[::-1]
    except (TypeError, ValueError) as error:
        raise InputError(f"alphas must be numbers, not {alphas!r}.") from error
    if not 1 <= len(grid) <= MAX_CANDIDATES or not (np.isfinite(grid) & (grid > 0)).all():
        raise InputError(f"alphas must be 1 to {MAX_CANDIDATES} positive, finite numbers, not {alphas!r}.")
    return grid.copy()


def default_weightings(n_bands: int) -> np.ndarray:
    """All bands alike; each band ahead of the others by 10 and by 100, and alone; and each left out."""
    ahead = [np.where(np.eye(n_bands), 1, others) for others in (0.1, 0.01, 0)]
    return np.vstack([np.ones(n_bands), *ahead, *([1 - np.eye(n_bands)] if n_bands > 2 else [])])


def weightings(model: Model, given: Any) -> np.ndarray:
    """Candidate band weights, (candidate, band). A band's penalty is alpha / its weight."""
    if model.bands is None:
        return np.ones((1, 1))
    n_bands = int(model.bands.max()) + 1
    table = default_weightings(n_bands) if given is None else np.atleast_2d(np.asarray(given, float))
    if table.shape[1:] != (n_bands,) or not 1 <= len(table) <= MAX_CANDIDATES:
        raise InputError(
            f"band_weights must have 1 to {MAX_CANDIDATES} rows and a column for each of the {n_bands} bands of "
            f"{model.name!r}; its shape is {table.shape}."
        )
    if not (np.isfinite(table) & (table >= 0)).all():
        raise InputError("band_weights must be finite and not negative.")
    return table


@dataclass(eq=False)
class Fitting:
    """One model and one subject."""

    model: Model
    subject: Subject
    splits: Task
    folds: np.ndarray  # those that the subject has
    band_weights: np.ndarray
    shape: Shape
    inputs: dict[str, Any]  # all that determines the fit, but for the responses


def _design(rows: Rows, splits: Splits) -> Design:
    return make_design(rows.load(), splits.groups)


def _decompose(
    design: Design, splits: Splits, part: int, n_parts: int, table: np.ndarray, settings: dict[str, Any]
) -> tuple[list[list[Any]], list[list[Any]]]:
    """A part of the inner sets and of the outer, for each row of weights. Only scores need the inner."""
    alphas, components, purpose = settings["alphas"], settings["components"], settings["purpose"]
    inner, outer = (
        slice(part * n // n_parts, (part + 1) * n // n_parts) for n in (len(splits.inner), len(splits.outer))
    )
    sets = splits.inner[inner] if purpose == "scores" and len(alphas) * len(table) > 1 else []
    return (
        [
            [decompose_inner(design, *one, weights, components, alphas[-1]) for one in sets]
            for weights in table
        ],
        [
            [decompose_outer(design, *one, weights, components, purpose) for one in splits.outer[outer]]
            for weights in table
        ],
    )


def _plan(design: Design, alphas: np.ndarray, parts: list[Any]) -> Plan:
    inner, outer = (
        [[one for sets in own for one in sets] for own in zip(*side, strict=True)]
        for side in zip(*parts, strict=True)
    )
    return make_plan(design, alphas, inner, outer)


class Planner:
    """Lists the fittings of a problem, and gives equal ones the same tasks."""

    def __init__(self, problem: Problem, alphas: Any, band_weights: Any = None) -> None:
        self.problem, self.alphas, self._band_weights = problem, check_alphas(alphas), band_weights
        self._plans, self._memory = dict[Any, Task](), task_memory()
        self.fittings, self._splits = cache(self._list_fittings), cache(self._split)
        self.fits: dict[Fitting, list[Unit]] = {}

    def _split(self, subject: Subject) -> tuple[Task, np.ndarray, str]:
        """The masks grow with folds x words, so each task that needs them has them made again."""
        arguments = self.problem.folds, subject.words, subject.label
        splits = make_splits(*arguments)
        return Task(make_splits, *arguments), splits.folds, digest(splits.outer, splits.inner)

    def _list_fittings(self, model: Model) -> list[Fitting]:
        table, fittings = weightings(model, self._band_weights), []
        for subject in self.problem.subjects:
            splits, folds, name = self._splits(subject)
            inputs = {
                "features": model.rows[subject.label].content,
                "folds": name,
                "alphas": digest(self.alphas),
                "bands": None if model.bands is None else digest(model.bands, table),
                "components": model.components,
            }
            shape = replace(subject.shape, features=model.n_features, folds=len(folds), weightings=len(table))
            fittings.append(Fitting(model, subject, splits, folds, table, shape, inputs))
        return fittings

    def _plan(self, fitting: Fitting, purpose: Purpose) -> Task:
        key, model, shape = (*fitting.inputs.values(), purpose), fitting.model, fitting.shape
        if key not in self._plans:
            design = Task(_design, model.rows[fitting.subject.label], fitting.splits, memory=shape.design)
            table = fitting.band_weights[
                :, np.zeros(model.n_features, int) if model.bands is None else model.bands
            ]
            settings = {"alphas": self.alphas, "components": model.components, "purpose": purpose}
            n_parts = 1 if model.n_features <= _NARROW else min(_MOST_PARTS, shape.folds + 2)
            parts = [
                Task(_decompose, design, fitting.splits, part, n_parts, table, settings, memory=shape.design)
                for part in range(n_parts)
            ]
            self._plans[key] = Task(_plan, design, self.alphas, parts, memory=shape.least)
        return self._plans[key]

    def unit(
        self, function: Any, fitting: Fitting, purpose: Purpose, block: Block, *args: Any, **about: Any
    ) -> Unit:
        """The unit ``function(plan, responses, batch, device, *args)``. ``memory`` is what it needs beyond a fit."""
        model, subject, shape, device = fitting.model, fitting.subject, fitting.shape, self.problem.device
        sensors = [block.sensors.start, block.sensors.stop]
        about |= {
            "label": f"{model.name}, subject {subject.label}, {block.name}{about.get('label', '')}",
            "place": {"model": model.name, "subject": subject.label, "sensors": sensors}
            | about.get("place", {}),
            "memory": shape.least + about.get("memory", 0),
        }
        arguments = self._plan(fitting, purpose), block.read, shape.batch(self._memory, device), device
        return Unit(function, *arguments, *args, model=model.name, holds=shape.plan, **about)


def batches(
    plan: Plan, responses: Responses, most: int, device: str
) -> Iterator[tuple[Plan, slice, Products, np.ndarray, np.ndarray]]:
    """For each batch of targets: the plan on the device, the targets, their sums, shift and scale."""
    dtype, plan, start = plan.columns.dtype, to_device(plan, device), 0
    for values in responses.batches(most):
        scaled, shift, scale = normalise(values, dtype)
        targets = slice(start, start := start + len(shift))
        yield plan, targets, Products(plan.columns, to_device(scaled, device), plan.groups), shift, scale
