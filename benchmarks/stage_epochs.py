"""Epochs from a raw file: ``make_epochs`` beside MNE's load, filter and Epochs, on simulated noise."""

import multiprocessing
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import joblib
import mne
import numpy as np
import pandas as pd

from benchmarks.timing import Row, measure

RATE, SENSORS, SECONDS, WORDS = 1000, 208, 27 * 60, 3753  # about MEG-MASC's longest story
TOLERANCE = 1e-4


class _Noise(mne.io.BaseRaw):
    """White noise that is made as it is saved."""

    def __init__(self, seconds: int) -> None:
        info = mne.create_info([f"MEG {i + 1:03d}" for i in range(SENSORS)], RATE, "mag")
        super().__init__(info, last_samps=[seconds * RATE - 1], verbose="error")

    def _read_segment_file(self, data: np.ndarray, idx: Any, fi: int, start: int, *_: Any) -> None:
        data[:] = 1e-13 * np.random.default_rng(start).standard_normal(data.shape, dtype=np.float32)


def _write(folder: Path, seconds: int, n_words: int) -> None:
    meg = folder / "bids/sub-01/meg"
    meg.mkdir(parents=True)
    _Noise(seconds).save(meg / "sub-01_task-story_meg.fif", verbose="error")
    gaps = np.random.default_rng(0).uniform(0.3, 1.7, n_words)
    onsets = np.round(2 + np.cumsum(gaps) * (seconds - 5) / gaps.sum(), 3)
    words = pd.DataFrame({"onset": onsets, "duration": 0.2, "word": [f"w{i}" for i in range(n_words)]})
    words.to_csv(meg / "sub-01_task-story_events.tsv", sep="\t", index=False)


def _ours(folder: Path) -> tuple[float, float, float]:
    import mne_bids  # noqa: F401  (neither side's imports are timed)

    from meg_xr import make_epochs

    measured = measure(lambda: make_epochs(folder / "bids"))
    np.save(folder / "ours.npy", measured.value.values[..., 0])
    return measured.seconds, measured.added_mb, 0.0


def _peer(folder: Path, n_jobs: int) -> tuple[float, float, float]:
    import scipy.signal  # noqa: F401

    def epochs() -> np.ndarray:
        meg = folder / "bids/sub-01/meg"
        onsets = pd.read_csv(meg / "sub-01_task-story_events.tsv", sep="\t")["onset"].to_numpy()
        raw = mne.io.read_raw_fif(meg / "sub-01_task-story_meg.fif", preload=True)
        raw.filter(0.5, 30, n_jobs=n_jobs)
        samples = np.round(onsets * RATE).astype(int)
        events = np.c_[samples, np.zeros_like(samples), np.ones_like(samples)]
        cut = mne.Epochs(raw, events, None, -0.2, 0.6, baseline=None, decim=RATE // 100, preload=True)
        return cut.get_data(copy=False)

    # Threads are faster here than joblib's default of processes, which copy the signal.
    with mne.use_log_level("error"), joblib.parallel_config(backend="threading"):
        measured = measure(epochs)
    error = np.abs(np.load(folder / "ours.npy") - measured.value).max() / measured.value.std()
    return measured.seconds, measured.added_mb, float(error)


def _in_fresh_process(function: Callable[..., Any], *args: Any) -> Any:
    with ProcessPoolExecutor(1, mp_context=multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *args).result()


def rows(scratch: Path, seconds: int = SECONDS, n_words: int = WORDS) -> list[Row]:
    """Both sides read the same cached file and end with the epochs in memory."""
    scratch.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=scratch) as name:
        folder = Path(name)
        _write(folder, seconds, n_words)
        ours, memory, _ = _in_fresh_process(_ours, folder)
        peers = {n_jobs: _in_fresh_process(_peer, folder, n_jobs) for n_jobs in (1, -1)}
    best = min(peers, key=lambda n_jobs: peers[n_jobs][0])
    error = peers[best][2]
    if not error < TOLERANCE:
        raise AssertionError(f"The epochs differ from MNE's by {error:.1e} of their spread.")
    # Two real FFTs of about 2**16 points per block, at 2.5 n log2(n) each, with an eighth of overlap.
    gflop = 2 * 2.5 * 16 * SENSORS * seconds * RATE * 8 / 7 / 1e9
    return [
        Row(
            stage="Epochs from a raw file",
            peer="MNE load, filter and Epochs",
            seconds=ours,
            peer_seconds=peers[best][0],
            memory_mb=memory,
            peer_memory_mb=min(peer[1] for peer in peers.values()),
            agreement=f"within {error:.0e} of their spread",
            gflop=gflop,
            note=f"MNE at its faster n_jobs ({best}), and at its lower memory",
        )
    ]
