"""Random draws in fixed ranges: draw i depends on the seed and on i, not on how many are asked for."""

import numbers
import warnings
from itertools import pairwise

import numpy as np

from meg_xr.errors import AnalysisWarning, InputError

N_DRAWS, MAX_DRAWS = 5000, 10_000_000
LEVEL = 0.05
SIGN_RANGE = 2500
SHUFFLE_RANGE = 5000  # larger, because each range builds its tables anew


def check_draws(n_permutations: int, seed: int) -> None:
    if not isinstance(n_permutations, numbers.Integral) or not 1 <= n_permutations <= MAX_DRAWS:
        raise InputError(
            f"n_permutations must be a whole number from 1 to {MAX_DRAWS:,}, not {n_permutations!r}."
        )
    if not isinstance(seed, numbers.Integral) or seed < 0:
        raise InputError(f"seed must be a whole number, zero or more, not {seed!r}.")


def ranges(draws: range, size: int) -> list[range]:
    return [draws[start : start + size] for start in range(0, len(draws), size)]


def spans(n_draws: int, size: int) -> list[range]:
    """The draws of each stored unit: ever longer, so that many draws leave few files, and ending at round numbers."""
    edges = [
        0,
        size,
        *(edge for power in range(3, 8) for step in (1, 2, 5) if (edge := step * 10**power) > size),
    ]
    return [range(start, min(stop, n_draws)) for start, stop in pairwise(edges) if start < n_draws]


def describe(draws: range) -> str:
    return f"draws {draws.start + 1}-{draws.stop}"


def signs(seed: int, draws: range, n_blocks: int) -> np.ndarray:
    """(draw, block) of +1 and -1, for one of ``ranges``."""
    uniform = np.random.default_rng([seed, draws.start]).random((len(draws), n_blocks))
    return np.where(uniform < 0.5, np.float32(1), np.float32(-1))


def orders(seed: int, draws: range, story: int, n_blocks: int) -> np.ndarray:
    """(draw, block) permutations, for one of ``ranges``."""
    return np.random.default_rng([seed, draws.start, story]).random((len(draws), n_blocks)).argsort(axis=1)


def warn_if_too_few(smallest_p: float, n_tests: int, remedy: str) -> None:
    """``n_tests`` is the size of an FDR family, or 1 for a correction by maxima."""
    needed = int(np.ceil(n_tests * smallest_p / LEVEL))
    if smallest_p > LEVEL:
        message = f"No p-value can be below {smallest_p:.3g}, so none can pass at {LEVEL}."
    elif needed > max(1, 0.01 * n_tests):
        message = (
            f"No p-value can be below {smallest_p:.3g}, so FDR at {LEVEL} finds nothing unless at least "
            f"{needed:,} of the {n_tests:,} tests have an effect."
        )
    else:
        return
    warnings.warn(f"{message} {remedy}", AnalysisWarning, stacklevel=4)
