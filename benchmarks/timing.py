"""Time a call, watch its memory, and describe one stage beside its peer."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import psutil


@dataclass
class Measured:
    value: Any
    seconds: float
    added_mb: float  # peak resident memory of this process above its level at the start
    process_mb: float  # peak resident memory of the largest child process


@dataclass
class Row:
    stage: str
    peer: str
    seconds: float
    peer_seconds: float
    memory_mb: float
    peer_memory_mb: float
    agreement: str  # how closely the answers agree; a stage raises if they do not
    gflop: float = 0.0  # our arithmetic, in float32 equivalents
    note: str = ""  # for instance, what was extrapolated


def measure(call: Callable[[], Any]) -> Measured:
    """Run ``call`` once, sampling memory meanwhile."""
    me = psutil.Process()
    start_rss = me.memory_info().rss
    peaks = [start_rss, 0]
    finished = threading.Event()

    def watch() -> None:
        children: list[psutil.Process] = []
        tick = 0
        while not finished.wait(0.02):
            peaks[0] = max(peaks[0], me.memory_info().rss)
            with suppress(psutil.Error):
                if tick % 50 == 0:
                    children = me.children(recursive=True)
                peaks[1] = max([peaks[1], *(child.memory_info().rss for child in children)])
            tick += 1

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    start = time.perf_counter()
    try:
        value = call()
        seconds = time.perf_counter() - start
    finally:
        finished.set()
        watcher.join()
    return Measured(value, seconds, (peaks[0] - start_rss) / 1e6, peaks[1] / 1e6)
