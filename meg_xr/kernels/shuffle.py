"""The paper's null: held-out predictions shuffled in blocks of words, with no refitting."""

from collections.abc import Sequence

import numpy as np
from threadpoolctl import ThreadpoolController

from meg_xr.kernels.arrays import Array, to_device, to_numpy

BLOCK_WORDS = 10
_TARGETS = 32
_TABLE_ENTRIES = 10_000  # with _TARGETS, a piece of the table that stays in cache


def count_exceedances(
    responses: np.ndarray,
    predicted: np.ndarray,
    stories: Sequence[np.ndarray],
    orders: Sequence[np.ndarray],
    device: str,
) -> np.ndarray:
    """How many draws have ``sum(responses * shuffled predictions)`` at least the observed, per target.

    That sum is the only part of R² that a shuffle changes. It is tabulated for each pair of blocks, so a
    draw adds one entry per block. ``stories`` holds each story's rows, cut to whole blocks, and
    ``orders`` its (draw, block) permutations. Both arrays are (word, target) in float32.
    """
    import torch

    torch.get_num_threads()  # torch sets up a thread on first use, which would undo the limit below
    pools = ThreadpoolController()
    threads = min((pool["num_threads"] for pool in pools.select(user_api="blas").info()), default=1)
    where = "cpu" if device == "torch" else device
    pieces = []
    for order in orders:
        n_blocks = order.shape[1]
        order = np.vstack([np.arange(n_blocks), order])  # the observed sum takes the same route
        step = max(1, _TABLE_ENTRIES // n_blocks)
        parts = [slice(start, min(start + step, n_blocks)) for start in range(0, n_blocks, step)]
        entries = [order[:, part] + n_blocks * np.arange(part.stop - part.start) for part in parts]
        pieces.append(
            [
                (part, torch.tensor(e, dtype=torch.int32, device=where))
                for part, e in zip(parts, entries, strict=True)
            ]
        )
    counts = np.empty(responses.shape[1], np.int64)
    width = _TARGETS if where == "cpu" else 1024
    with pools.limit(limits=threads, user_api="openmp"):
        for start in range(0, len(counts), width):
            targets = slice(start, start + width)
            total: Array = 0
            for rows, story_pieces in zip(stories, pieces, strict=True):
                left, right = (
                    to_device(np.ascontiguousarray(array[rows, targets].T), device)
                    for array in (responses, predicted)
                )
                left, right = (side.reshape(len(side), -1, BLOCK_WORDS) for side in (left, right))
                for part, entries in story_pieces:
                    table = (left[:, part] @ right.mT).reshape(len(left), -1).T
                    table = (
                        torch.from_numpy(np.ascontiguousarray(table))
                        if device == "cpu"
                        else table.contiguous()
                    )
                    total += torch.nn.functional.embedding_bag(entries, table, mode="sum")
            counts[targets] = to_numpy((total[1:] >= total[0]).sum(axis=0))
    return counts
