"""The paper's null: held-out predictions shuffled in blocks of words, with no refitting."""

from collections.abc import Sequence

import numpy as np
from threadpoolctl import ThreadpoolController

from meg_xr.kernels.arrays import Array, to_device, to_numpy

BLOCK_WORDS = 10
_TARGETS = 48
_TABLE_ENTRIES = 14_000  # with _TARGETS, a piece of the table that stays in cache


class Shuffler:
    """``sum(responses * predictions)`` is the only part of R² that a shuffle changes. It is tabulated for
    each pair of blocks, so a draw adds one entry per block.

    ``orders`` holds each story's (draw, block) permutations.
    """

    def __init__(self, orders: Sequence[np.ndarray], device: str) -> None:
        import torch

        self._device, self._pieces = device, []
        for order in orders:
            n_blocks = order.shape[1]
            order = np.vstack([np.arange(n_blocks), order]).astype(np.int32)  # the observed sum goes first
            pieces = []
            for part in np.array_split(np.arange(n_blocks), min(n_blocks, 1 + n_blocks**2 // _TABLE_ENTRIES)):
                blocks = slice(part[0], part[-1] + 1)
                entries = torch.from_numpy(order[:, blocks] + n_blocks * np.arange(len(part), dtype=np.int32))
                pieces.append((blocks, entries.to(device) if device.startswith("cuda") else entries))
            self._pieces.append(pieces)

    def count_exceedances(self, stories: Sequence[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
        """How many draws reach the observed sum, per target.

        Each story has its responses and predictions as (target, word) in float32, cut to whole blocks.
        """
        import torch

        torch.get_num_threads()  # torch sets up a thread on first use, which would undo the limit below
        pools = ThreadpoolController()
        blas = pools.select(user_api="blas")
        counts = np.empty(len(stories[0][0]), np.int64)
        width = 1024 if self._device.startswith("cuda") else _TARGETS
        for start in range(0, len(counts), width):
            # BLAS has this task's share of the cores.
            threads = min((pool["num_threads"] for pool in blas.info()), default=1)
            with pools.select(user_api="openmp").limit(limits=threads):
                total = self._sums([[side[start : start + width] for side in story] for story in stories])
                counts[start : start + width] = to_numpy((total[1:] >= total[0]).sum(axis=0))
        return counts

    def _sums(self, stories: list[list[np.ndarray]]) -> Array:
        """(1 + draw, target)"""
        import torch

        total: Array = 0
        for story, pieces in zip(stories, self._pieces, strict=True):
            left, right = (side.reshape(len(side), -1, BLOCK_WORDS) for side in story)
            left, right = to_device([left, np.ascontiguousarray(right.mT)], self._device)
            for blocks, entries in pieces:
                table = (left[:, blocks] @ right).reshape(len(left), -1).T
                table = torch.from_numpy(table.copy()) if self._device == "cpu" else table.contiguous()
                total += torch.nn.functional.embedding_bag(entries, table, mode="sum")
        return total
