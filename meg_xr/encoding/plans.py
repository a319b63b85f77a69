"""Tasks that decompose each training set, shared by all targets and by subjects with the same words."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from meg_xr.encoding.costs import Shape
from meg_xr.encoding.folds import Splits, make_splits
from meg_xr.encoding.models import Model, Rows
from meg_xr.encoding.problem import Problem
from meg_xr.encoding.responses import Block, Subject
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
from meg_xr.scheduling import Task
from meg_xr.store import digest

DEFAULT_ALPHAS = np.logspace(0, 8, 17)
MAX_CANDIDATES = 1000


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


@dataclass
class Fitting:
    """One model and one subject."""

    index: tuple[int, int]
    model: Model
    subject: Subject
    splits: Splits
    alphas: np.ndarray
    band_weights: np.ndarray
    shape: Shape
    inputs: dict[str, Any]  # all that determines the fit, but for the responses

    def label(self, block: Block) -> str:
        return f"{self.model.name}, subject {self.subject.label}, {block.name}"


def _design(rows: Rows, groups: np.ndarray) -> Design:
    return make_design(rows.load(), groups)


class Planner:
    """Lists the fittings of a problem, and gives equal ones the same tasks."""

    def __init__(self, problem: Problem, alphas: Any, band_weights: Any) -> None:
        self.problem, self.alphas, self._band_weights = problem, check_alphas(alphas), band_weights
        self._plans: dict[str, Task] = {}

    def fittings(self) -> Iterator[Fitting]:
        problem = self.problem
        splits = [make_splits(problem.folds, one.words, one.label) for one in problem.subjects]
        names = [digest(own.outer, own.inner) for own in splits]
        for number, model in enumerate(problem.models):
            table = weightings(model, self._band_weights)
            for position, (subject, own) in enumerate(zip(problem.subjects, splits, strict=True)):
                inputs = {
                    "features": model.rows[subject.label].content,
                    "folds": names[position],
                    "alphas": self.alphas.tolist(),
                    "bands": None if model.bands is None else (model.bands, table),
                    "components": model.components,
                    "version": 1,
                }
                shape = Shape(
                    len(subject.words), model.n_features, len(own.folds), problem.shape[3], len(table)
                )
                yield Fitting((number, position), model, subject, own, self.alphas, table, shape, inputs)

    def plan(self, fitting: Fitting, purpose: Purpose) -> Task:
        """Only a plan for scores has the inner sets that choose alpha; the others take a stored choice."""
        key = digest(fitting.inputs, purpose)
        if key not in self._plans:
            model, splits, memory = fitting.model, fitting.splits, fitting.shape.design
            design = Task(_design, model.rows[fitting.subject.label], splits.groups, memory=memory)
            bands = np.zeros(model.n_features, int) if model.bands is None else model.bands
            has_choice = purpose == "scores" and len(self.alphas) * len(fitting.band_weights) > 1
            inner, outer = [], []
            for weights in fitting.band_weights[:, bands]:
                settings = (weights, model.components)
                sets = splits.inner if has_choice else []
                inner.append(
                    [
                        Task(decompose_inner, design, *one, *settings, self.alphas[-1], memory=memory)
                        for one in sets
                    ]
                )
                outer.append(
                    [
                        Task(decompose_outer, design, *one, *settings, purpose, memory=memory)
                        for one in splits.outer
                    ]
                )
            self._plans[key] = Task(make_plan, design, self.alphas, inner, outer, memory=fitting.shape.least)
        return self._plans[key]


def batches(
    plan: Plan, block: Block, most: int, device: str
) -> Iterator[tuple[Plan, slice, Products, np.ndarray, np.ndarray]]:
    """For each batch of targets: the plan on the device, the targets, their sums, shift and scale."""
    dtype, plan, start = plan.columns.dtype, to_device(plan, device), 0
    for values in block.batches(most):
        responses, shift, scale = normalise(values, dtype)
        targets = slice(start, start := start + len(shift))
        yield plan, targets, Products(plan.columns, to_device(responses, device), plan.groups), shift, scale
