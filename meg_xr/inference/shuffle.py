"""The test of Oota et al. 2023: shuffled predictions, and curves masked by significance."""

from itertools import starmap
from typing import Any

import numpy as np
import xarray as xr
from scipy import stats

from meg_xr.encoding.fit import fit_units
from meg_xr.encoding.folds import story_numbers
from meg_xr.encoding.outputs import stored_choice
from meg_xr.encoding.plans import Fitting, Planner, batches
from meg_xr.encoding.responses import Responses
from meg_xr.errors import InputError
from meg_xr.inference import draws
from meg_xr.inference.fdr import benjamini_hochberg
from meg_xr.kernels import ridge
from meg_xr.kernels.arrays import column_dots, to_numpy
from meg_xr.kernels.decompose import Plan
from meg_xr.kernels.shuffle import BLOCK_WORDS, Shuffler
from meg_xr.kernels.sums import as_rows
from meg_xr.kernels.tally import p_values
from meg_xr.scheduling import Table, in_memory
from meg_xr.schema import coords_on, labelled
from meg_xr.store import Output, Result, digest

# Share of null targets with p at or below each level: the row for BERT context 5 in docs/error-rates.md.
SHUFFLE_FALSE_POSITIVE_RATES = {0.05: 0.041, 0.01: 0.016, 0.001: 0.0036}


def _count(
    plan: Plan,
    responses: Responses,
    batch: int,
    device: str,
    fit: Result,
    parts: np.ndarray,
    seed: int,
    numbers: range,
) -> np.ndarray:
    """``parts`` numbers each row's story within its fold; blocks move only within a part."""
    folds: list[list[Any]] = [[] for _ in plan.outer[0]]  # each story's rows, counted within its fold
    orders = []
    for own, fold in zip(folds, plan.outer[0], strict=True):
        for part in np.unique(parts[fold.test]):
            rows = parts[fold.test] == part
            if (n_blocks := int(rows.sum()) // BLOCK_WORDS) > 1:
                # A short last block stays in place.
                own.append(as_rows(rows & (np.cumsum(rows) <= n_blocks * BLOCK_WORDS)))
                orders.append(draws.orders(seed, numbers, int(part), n_blocks))
    shuffler = Shuffler(orders, device)
    choice, counts = stored_choice(fit), np.empty(responses.n_targets, np.float32)
    for on_device, targets, cross, _, scale in batches(plan, responses, batch, device):
        values, stories = to_numpy(cross.right), []
        for own, (words, predicted, _) in zip(
            folds, ridge.predict(on_device, cross, choice[:, targets]), strict=True
        ):
            # The score is the mean of the folds' R², so each fold's products count against its own variance.
            held_out = values[as_rows(words)].T.astype(np.float32, order="C")
            held_out -= held_out.mean(axis=1, keepdims=True)
            squares = column_dots(held_out.T, held_out.T)
            held_out /= np.where(squares > 0, squares, np.inf)[:, None]
            stories += [(held_out[:, rows], predicted[:, rows]) for rows in own]
        counts[targets] = np.where(np.isnan(scale), np.nan, shuffler.count_exceedances(stories))
    return counts


def _shuffle(*arguments: Any) -> Output:
    """As ``_count``, for a span of several ranges."""
    calls = [(*arguments[:-1], numbers) for numbers in draws.ranges(arguments[-1], draws.SHUFFLE_RANGE)]
    return Output({"counts": np.sum(list(starmap(_count, calls)), axis=0)})


def _p_values(results: list[Result], n_draws: int, n_spans: int, n_times: int) -> dict[str, np.ndarray]:
    counts = [np.hstack([one.read("counts") for one in results[span::n_spans]]) for span in range(n_spans)]
    return {"p": p_values(np.sum(counts, axis=0, dtype=float), n_draws).reshape(-1, n_times)}


def shuffle_table(planner: Planner, n_draws: int, seed: int) -> Table:
    """Uncorrected p-values."""
    problem, spans = planner.problem, draws.spans(n_draws, draws.SHUFFLE_RANGE)
    if problem.epochs.sizes["session"] > 1:
        raise InputError("null='shuffle' takes one session. Select one, or average them.")
    parts = problem.folds.of_word + len(problem.folds.labels) * story_numbers(problem.words)
    by_subject = {subject: parts[subject.words] for subject in problem.subjects}
    if any(np.bincount(own).max() < 2 * BLOCK_WORDS for own in by_subject.values()):
        raise InputError(f"The shuffle needs a story with {2 * BLOCK_WORDS} words in one fold.")

    def cell(fitting: Fitting) -> tuple[Any, ...]:
        name = digest(own := by_subject[fitting.subject])
        units = [
            planner.unit(
                *(_shuffle, fitting, "predictions", block, fit, own, seed, span),
                kind="shuffle",
                label=f", {draws.describe(span)}",
                place={"draws": len(span)},
                inputs={"fit": fit.key, "stories": name, "seed": seed, "draws": [span.start, span.stop]},
                memory=2 * min(len(span), draws.SHUFFLE_RANGE) * len(own),
                size=8 * block.n_targets,
            )
            for block, fit in zip(fitting.subject.blocks, fit_units(planner, fitting), strict=True)
            for span in spans
        ]
        return units, n_draws, len(spans), problem.shape[3]

    return Table(
        _p_values, [[cell(fitting) for fitting in planner.fittings(model)] for model in problem.models]
    )


def masked_curves(scores: xr.Dataset, tests: xr.Dataset, *, level: float = 0.05) -> xr.Dataset:
    """The paper's curves and their t-tests, for reproducing its figures.

    ``curve`` is the fold-mean R², set to zero where ``p_fdr`` exceeds ``level``, averaged over sensors.
    Masking selects on the score, so ``p_curve`` has no valid error rate; ``population_test`` has.

    Parameters
    ----------
    scores, tests
        From ``encode`` and ``permutation_test``.
    level
        The largest ``p_fdr`` at which a score is kept.
    """
    score = scores.r2_fold.mean("fold")
    curve = in_memory(score.where((tests.p_fdr <= level) | score.isnull(), 0).mean("sensor"))
    values = curve.transpose("model", "subject", "time").values.astype(float)
    p = np.full((values.shape[0], values.shape[2]), np.nan)
    if (n_subjects := values.shape[1]) > 1:
        with np.errstate(divide="ignore", invalid="ignore"):
            t = values.mean(axis=1) / (values.std(axis=1, ddof=1) / np.sqrt(n_subjects))
        # Where nothing survives the mask in any subject, t is 0 / 0.
        p = np.stack(
            [benjamini_hochberg(2 * stats.t.sf(np.abs(row), n_subjects - 1)) for row in np.nan_to_num(t)]
        )
    return labelled({"curve": values, "p_curve": p}, coords_on(curve, "model", "subject", "time"))
