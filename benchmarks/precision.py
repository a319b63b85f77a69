"""What bfloat16 does to BERT's vectors and to scores on simulated MEG: ``python -m benchmarks.precision``."""

import numpy as np

import meg_xr as mx
from benchmarks.inputs import BERT
from benchmarks.timing import measure


def main() -> None:
    words = mx.simulate.stories().groupby("story").head(75)  # bfloat16 is very slow on processors without it
    mx.features.contextual(words.head(), BERT)
    runs = {
        name: measure(lambda name=name: mx.features.contextual(words, BERT, precision=name))
        for name in ("float32", "bfloat16")
    }
    exact, reduced = (run.value for run in runs.values())
    cosine = (exact * reduced).sum("feature") / np.sqrt(
        (exact**2).sum("feature") * (reduced**2).sum("feature")
    )
    epochs = mx.simulate.epochs(words, mx.simulate.Effect(exact, strength=0.3), n_sensors=16)
    r2 = mx.encode(epochs, {"exact": exact, "reduced": reduced}).r2
    change = abs(r2.diff("model"))
    print({name: f"{run.seconds:.1f} s" for name, run in runs.items()}, f"least cosine {cosine.min():.5f}")
    print(
        f"r2 peaks at {r2.max():.3f}; it changes by {change.median():.0e} in the median, {change.max():.0e} at most"
    )


if __name__ == "__main__":
    main()
