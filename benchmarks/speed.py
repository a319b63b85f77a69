"""Every stage beside its peer, at the study's size.

    python -m benchmarks.speed [ridge nulls clusters epochs bert study banded]

``study`` adds up the peers of ridge, nulls, epochs and bert, so it needs those before it.
"""

import os

# Some machines preset these to a slower kernel. They must go before NumPy loads, for the peers too.
for variable in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
    os.environ.pop(variable, None)

import json
import sys
from dataclasses import asdict

import numpy as np

from benchmarks import stage_bert, stage_epochs, stage_fit, stage_study
from benchmarks.inputs import SCRATCH, hardware, print_table, real_words
from benchmarks.timing import Row, measure

HEADINGS = [
    "Stage",
    "Peer",
    "Ours (s)",
    "Peer (s)",
    "Ratio",
    "Arithmetic (s)",
    "Memory (MB), ours / peer",
    "Agreement",
    "Note",
]


def matmul_rate() -> float:
    """GFLOP/s in float32."""
    square = np.ones((3000, 3000), np.float32)
    return 54 / min(measure(lambda: square @ square).seconds for _ in range(4))


def saved(stage: str) -> list[Row]:
    return [Row(**row) for row in json.loads((SCRATCH / f"speed-{stage}.json").read_text())]


def main() -> None:
    stages = {
        "ridge": stage_fit.ridge_rows,
        "nulls": stage_fit.null_rows,
        "clusters": stage_fit.cluster_rows,
        "epochs": lambda: stage_epochs.rows(SCRATCH),
        "bert": lambda: stage_bert.rows(real_words()),
        "study": lambda: stage_study.rows(
            {"ridge": saved("ridge")[0]} | {name: saved(name)[-1] for name in ("nulls", "epochs", "bert")}
        ),
        "banded": stage_fit.banded_rows,
    }
    SCRATCH.mkdir(parents=True, exist_ok=True)
    rate, table = matmul_rate(), []
    for name in sys.argv[1:] or stages:
        rows = stages[name]()
        (SCRATCH / f"speed-{name}.json").write_text(json.dumps([asdict(row) for row in rows]))
        for row in rows:
            times = [
                f"{row.seconds:.1f}",
                f"{row.peer_seconds:.1f}",
                f"{row.peer_seconds / row.seconds:.1f}x",
            ]
            memory = f"{row.memory_mb:.0f} / {row.peer_memory_mb:.0f}"
            table.append(
                [row.stage, row.peer, *times, f"{row.gflop / rate:.1f}", memory, row.agreement, row.note]
            )
    print_table(HEADINGS, table)
    print(f"{hardware()}; float32 matmul at {rate:.0f} GFLOP/s")


if __name__ == "__main__":
    main()
