"""Shapes that nothing was tuned for, on random data: ``python -m benchmarks.shapes``.

One thing differs at a time from 4,000 words, 100 features, 1,000 targets and 4 stories. himalaya is timed
on one outer fold and the loop on 20 draws, and both are scaled up.
"""

import sys
import warnings

import numpy as np
import xarray as xr

import meg_xr as mx
from benchmarks.inputs import hardware, print_table
from benchmarks.stage_fit import DRAWS, himalaya_ridge, matrix, peer_folds, shuffle_loop
from benchmarks.timing import measure

BASE = {"words": 4000, "features": 100, "targets": 1000, "stories": 4, "subjects": 1}
CHANGES = [
    {},
    *({"features": count} for count in (3, 50, 300)),
    {"features": 4096, "words": 2000},
    {"words": 500},
    {"words": 85_000},
    {"targets": 1},
    {"targets": 100_000},
    *({"stories": count} for count in (2, 10, 60)),
    {"subjects": 6},
]
# himalaya holds a (validation x training) matrix per alpha and its time grows with it, so beyond these it
# is timed on a part and scaled in proportion, which flatters it.
PEER_WORDS, PEER_TARGETS = 8500, 10_000


def random_problem(
    words: int, features: int, targets: int, stories: int, subjects: int
) -> tuple[xr.DataArray, xr.DataArray]:
    """With several subjects, each lacks a different tenth of the words."""
    rng, times = np.random.default_rng(0), min(targets, 50)
    coords = {"word": np.arange(words), "story": ("word", np.arange(words) * stories // words)}
    values = rng.standard_normal((words, targets // times, times, subjects), np.float32)
    for subject in range(subjects * (subjects > 1)):
        values[rng.random(words) < 0.1, ..., subject] = np.nan
    epochs = xr.DataArray(values, coords, ("word", "sensor", "time", "subject"))
    return epochs, xr.DataArray(
        rng.standard_normal((words, features), np.float32), coords, ("word", "feature")
    )


def row(change: dict[str, int]) -> list[str]:
    shape = BASE | change
    epochs, features = random_problem(**shape)
    fit = measure(lambda: mx.encode(epochs, features))
    flip = measure(lambda: mx.permutation_test(epochs, features, n_permutations=DRAWS))
    part = epochs.isel(
        subject=0, sensor=slice(PEER_TARGETS // 50), word=slice(None, None, -(-shape["words"] // PEER_WORDS))
    )
    part = part.dropna("word")
    y, stories = matrix(part), part.story.values
    scale = float(epochs.count()) / y.size
    peer = measure(lambda: next(peer_folds(features.sel(word=part.word).values, y, stories, himalaya_ridge)))
    ridge, loop = (
        peer.seconds * shape["stories"] * scale,
        shuffle_loop(y, y[::-1], stories)[1] * DRAWS * scale,
    )
    name = ", ".join(f"{count:,} {what}" for what, count in change.items()) or "Base"
    ours = [
        f"{fit.seconds:.2f}",
        f"{ridge / fit.seconds:.0f}x",
        f"{flip.seconds:.2f}",
        f"{loop / flip.seconds:.1f}x",
    ]
    return [name, *ours, f"{max(fit.added_mb, flip.added_mb):.0f}"]


def main() -> None:
    warnings.simplefilter("ignore")
    mx.permutation_test(*random_problem(200, 2, 2, 4, 1))  # loads the libraries
    rows = [row(CHANGES[int(number)]) for number in sys.argv[1:] or range(len(CHANGES))]
    print_table(["Shape", "`encode` (s)", "vs himalaya", "Sign flip (s)", "vs loop", "Memory (MB)"], rows)
    print(hardware())


if __name__ == "__main__":
    main()
