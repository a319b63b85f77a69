"""Write a study file, start the processes that run it, and compare results."""

import json
import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
import yaml

COMMAND = str(Path(sys.executable).with_name("meg-xr"))
PATIENCE = 180


def write_study(path: Path, **sections: Any) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(yaml.safe_dump(sections, sort_keys=False))
    return path


@contextmanager
def started(*command: Any, **options: Any) -> Iterator[subprocess.Popen[str]]:
    """A process in a group of its own, all of which is gone afterwards."""
    output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True} | options
    with subprocess.Popen(list(map(str, command)), start_new_session=True, **output) as process:
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def wait_until(condition: Any) -> None:
    deadline = time.monotonic() + PATIENCE
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {PATIENCE} s")
        time.sleep(0.005)


@contextmanager
def dask_processes(
    folder: Path, workers: int = 2, **environment: str
) -> Iterator[tuple[str, subprocess.Popen[str]]]:
    """``dask scheduler`` and ``dask worker`` on loopback. Yields the address and the scheduler's process."""
    dask, file = Path(COMMAND).with_name("dask"), folder / "scheduler.json"
    file.unlink(missing_ok=True)
    closed = [
        "--host",
        "127.0.0.1",
        "--dashboard-address",
        "127.0.0.1:0",
        "--no-dashboard",
        "--scheduler-file",
        file,
    ]
    quiet = {"stdout": subprocess.DEVNULL, "env": os.environ | environment}
    with (
        started(dask, "scheduler", "--port", 0, *closed, **quiet) as scheduler,
        started(dask, "worker", "--nworkers", workers, "--nthreads", 1, *closed, **quiet),
    ):
        wait_until(lambda: file.exists() and file.read_text().rstrip().endswith("}"))
        yield json.loads(file.read_text())["address"], scheduler


def same(found: xr.Dataset, expected: xr.Dataset, *, gaps: bool = False) -> None:
    """Equal within float32 rounding. With ``gaps``, NaN in ``found`` stands for not known."""
    assert gaps or set(found) == set(expected)
    expected = expected.sel(subject=found.subject.values) if gaps else expected
    for name in set(found) & set(expected):
        ours, theirs = found[name].values, expected[name].values
        known = ~np.isnan(ours) if gaps else ...
        scale = (
            max(np.nanmax(np.abs(theirs)), 1e-30)
            if name.startswith(("evoked", "rms", "statistic", "group"))
            else 1
        )
        np.testing.assert_allclose(ours[known], theirs[known], rtol=0, atol=1e-6 * scale, err_msg=name)
