"""How much of a response repeats when the story does, and so could be predicted at all."""

from dataclasses import replace
from typing import Any, Literal

import numpy as np
import xarray as xr
from scipy import stats

from meg_xr.encoding.folds import heard_order, story_numbers
from meg_xr.encoding.responses import Responses, read_subjects, standard_epochs
from meg_xr.errors import InputError
from meg_xr.inference.fdr import within_rows
from meg_xr.kernels.arrays import normalise
from meg_xr.kernels.signflip import cut_blocks
from meg_xr.scheduling import Unit, Work, task_memory
from meg_xr.schema import coords_on, labelled
from meg_xr.store import Location, Output

_FEWEST_WORDS = 40


def _ceiling(responses: Responses, repeats: np.ndarray, blocks: np.ndarray, of: str, batch: int) -> Output:
    """``repeats`` is (session, word): the rows of the words that all of this subject's sessions have."""
    starts, n_sessions = np.flatnonzero(np.r_[True, np.diff(blocks) != 0]), len(repeats)
    parts = []
    for values in responses.batches(batch):
        sessions = normalise(values, np.float32)[0][repeats]
        sessions -= sessions.mean(axis=1, keepdims=True)
        total, squares = sessions.sum(axis=0) ** 2, np.einsum("swt,swt->wt", sessions, sessions)
        # Noise is independent between sessions, so the product of two sessions estimates the signal's power.
        signal = np.add.reduceat(total - squares, starts, dtype=float) / (n_sessions * (n_sessions - 1))
        power = {"first": sessions[0] ** 2, "mean": total / n_sessions**2, "all": squares / n_sessions}[of]
        with np.errstate(divide="ignore", invalid="ignore"):
            # Neighbouring words share noise, so the standard error comes from blocks.
            t = signal.mean(axis=0) / (signal.std(axis=0, ddof=1) / np.sqrt(len(starts)))
            parts.append(
                [signal.sum(axis=0) / power.sum(axis=0, dtype=float), stats.t.sf(t, len(starts) - 1)]
            )
    return Output({"ceiling": np.hstack(parts)})


def noise_ceiling(
    epochs: xr.DataArray, *, of: Literal["first", "mean", "all"] = "first", out: Location | None = None
) -> xr.Dataset:
    """The highest ``r2`` that any model of the stimulus could reach, from epochs made with ``session="all"``.

    Parameters
    ----------
    epochs
        With the dimension ``session``. A subject with one session has ``n_sessions`` 1 and a NaN ceiling.
    of
        What the models were fitted to: the first session, the sessions' mean, or all sessions as rows.
    out
        As for ``encode``.
    """
    return plan_ceiling(epochs, of, out).result(out)


def plan_ceiling(epochs: xr.DataArray, of: str, out: Location | None) -> Work[xr.Dataset]:
    if of not in ("first", "mean", "all"):
        raise InputError(f"of must be 'first', 'mean' or 'all', not {of!r}.")
    full = standard_epochs(epochs)
    if "session" not in epochs.dims:
        raise InputError("A noise ceiling needs repeated sessions. Make the epochs with session='all'.")
    order = heard_order(full.indexes["word"])
    stories = story_numbers(xr.Dataset(coords=coords_on(full, "word")))[order]
    word_blocks, _ = cut_blocks(stories, stories)
    n_subjects, n_words, n_sessions, n_sensors, n_times = full.shape
    values, counts, work = np.full((2, n_subjects, n_sensors, n_times), np.nan), np.ones(n_subjects), []
    memory = task_memory()
    for position, subject in enumerate(read_subjects(full, order, out)):
        rows = np.full((n_sessions, n_words), -1)
        rows[subject.rows % n_sessions, subject.words] = np.arange(len(subject.words))
        rows = rows[(rows >= 0).any(axis=1)]
        counts[position], repeated = len(rows), (rows >= 0).all(axis=0)
        if len(rows) < 2 or repeated.sum() < _FEWEST_WORDS:
            continue
        shape = replace(subject.shape, words=2 * n_words * n_sessions)
        settings = (rows[:, repeated], word_blocks[repeated], of)
        for block in subject.blocks:
            unit = Unit(
                *(_ceiling, block.read, *settings, shape.batch(memory, "cpu")),
                kind="ceiling",
                label=f"subject {subject.label}, {block.name}",
                inputs={"epochs": block.content, "repeats": settings},
                memory=shape.least,
            )
            work.append((position, block.sensors, unit))

    def collect(results: dict[Any, Any]) -> xr.Dataset:
        for position, sensors, unit in work:
            values[:, position, sensors] = results[unit].read("ceiling").reshape(2, -1, n_times)
        found = {"ceiling": values[0], "p_ceiling": within_rows(values[1]), "n_sessions": counts}
        return labelled(found, coords_on(full, "subject", "sensor", "time"))

    return Work([unit for *_, unit in work], collect)


def share_of_ceiling(scores: xr.Dataset, ceiling: xr.Dataset, *, level: float = 0.05) -> xr.DataArray:
    """``r2`` as a share of the ceiling. NaN where the ceiling is not reliably above zero, or is unknown.

    Parameters
    ----------
    scores, ceiling
        From ``encode`` and ``noise_ceiling``.
    level
        The largest ``p_ceiling`` that counts as reliable.
    """
    reliable = ceiling.ceiling.where(ceiling.p_ceiling <= level)
    return (scores.r2 / reliable.reindex_like(scores.r2)).rename("r2_share").drop_attrs(deep=False)
