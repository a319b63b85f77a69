"""What the benchmarks share: MEG-MASC's real words, their BERT vectors, and a scratch folder."""

import os
import platform
import subprocess
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import psutil
import xarray as xr

import meg_xr as mx
from tests.studies import COMMAND

ROOT = Path(__file__).resolve().parents[1]
DATA = Path(os.environ.get("MEG_XR_DATA", ROOT.parent / "shared" / "data"))
SCRATCH = Path(os.environ.get("MEG_XR_SCRATCH", ROOT / "runs" / "benchmarks"))
BERT = "google-bert/bert-base-uncased"


@cache
def real_words() -> pd.DataFrame:
    return mx.read_words(DATA / "meg-masc")


def as_features(words: pd.DataFrame, values: np.ndarray) -> xr.DataArray:
    coords = {"word": words.index.to_numpy(), "story": ("word", words["story"].to_numpy())}
    return xr.DataArray(values.reshape(len(words), -1).astype(np.float32), coords, ("word", "feature"))


@cache
def bert(context: int = 5, direction: str = "past") -> xr.DataArray:
    """Layer 7 for the real words, computed once."""
    file = SCRATCH / f"bert-{direction}{context}.npy"
    if not file.exists():
        SCRATCH.mkdir(parents=True, exist_ok=True)
        np.save(file, mx.features.contextual(real_words(), BERT, context=context, direction=direction).values)
    return as_features(real_words(), np.load(file))


def command(*arguments: Any) -> str:
    """Run ``meg-xr`` and return what it printed."""
    return subprocess.run(
        [COMMAND, *map(str, arguments)], check=True, stdout=subprocess.PIPE, text=True
    ).stdout


def hardware() -> str:
    memory = psutil.virtual_memory().total / 2**30
    return f"{os.cpu_count()} cores ({platform.machine()}), {memory:.0f} GiB, NumPy {np.__version__}"


def print_table(headings: list[str], rows: list[list[Any]]) -> None:
    for row in (headings, ["---"] * len(headings), *rows):
        print(f"| {' | '.join(map(str, row))} |", flush=True)
    print()
