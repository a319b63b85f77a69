"""Break a real run at random, run it again, and compare with a run that nothing disturbed.

A trial passes if no wrong number can be read between the fault and the rerun, and the rerun gives the
undisturbed result.
"""

import resource
import shutil
import subprocess
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import xarray as xr

import meg_xr as mx
from meg_xr.study.loading import load_study
from tests.studies import COMMAND, PATIENCE, dask_processes, same, started, wait_until, write_study

FAULTS = (
    "kill driver",
    "kill worker",
    "kill scheduler",
    "full disk",
    "two runs",
    "delete",
    "truncate",
    "flip bit",
)


class Campaign:
    """A small simulated study, its undisturbed result, and trials on fresh output folders."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        words = mx.simulate.stories()
        effect = mx.simulate.Effect(mx.features.length(words), strength=0.2)
        mx.simulate.bids(folder / "bids", words, effect, subjects=2, n_sensors=40, sfreq=200)
        self.study = write_study(
            folder / "study.yaml",
            out="reference",
            data={"bids": "bids"},
            models={"length": {"kind": "length"}, "random": {"kind": "random", "dimensions": 8}},
            test={"n_permutations": 2600, "population": False},
            compute={"workers": 2},
        )
        self.expected = self.finish(folder / "reference")[0]

    def finish(self, out: Path | str) -> tuple[xr.Dataset, dict[str, int]]:
        """Run to the end in this process. Returns the results and the units that it took."""
        summary = mx.run_study(load_study(self.study, {"out": str(out), "compute.cluster": "threads"}))
        return xr.open_zarr(f"{out}/results.zarr").load(), summary["computed"]

    def fresh(self, out: Path) -> Path:
        """Empty but for the drawn report, which would otherwise take most of each trial's time."""
        for name in (".meg_xr-store.json", "units/report"):
            source = self.folder / "reference" / name
            out.mkdir(parents=True, exist_ok=True)
            (shutil.copytree if source.is_dir() else shutil.copy)(source, out / name)
        return out

    def launch(self, out: Path, *flags: Any, **options: Any) -> Any:
        return started(COMMAND, "run", self.study, "--out", out, *flags, **options)

    def at_random(self, out: Path, process: subprocess.Popen[str], rng: np.random.Generator) -> None:
        """Wait for a random share of the units, and then a little more."""
        wanted = rng.integers(1, len(list(self.folder.glob("reference/units/*/*.json"))))
        wait_until(lambda: len(list(out.glob("units/*/*.json"))) > wanted or process.poll() is not None)
        time.sleep(rng.uniform(0, 0.03))

    def check_readable(self, out: Path) -> None:
        with suppress(mx.InputError):
            same(mx.open_partial(out), self.expected, gaps=True)
        try:
            results = xr.open_zarr(out / "results.zarr").load()
        except (OSError, ValueError, TypeError):
            return
        same(results, self.expected, gaps=True)

    def trial(self, fault: str, seed: int) -> None:
        rng, out = np.random.default_rng(seed), self.folder / f"trial-{seed}"
        shutil.rmtree(out, ignore_errors=True)
        if fault.startswith("kill"):
            self._kill(fault.split()[1], self.fresh(out), rng)
        elif fault == "full disk":
            self._fill(out, rng)
        elif fault == "two runs":
            self.fresh(out)
            with self.launch(out, "--cluster", "threads") as one, self.launch(out, "--workers", 1) as other:
                self.at_random(out, one, rng)
                self.check_readable(out)
                for process in (one, other):
                    output = process.communicate(timeout=PATIENCE)[0]
                    assert process.returncode == 0, output
        else:
            self._damage(fault, shutil.copytree(self.folder / "reference", out), rng)
        self.check_readable(out)
        same(self.finish(out)[0], self.expected)
        shutil.rmtree(out)

    def _kill(self, victim: str, out: Path, rng: np.random.Generator) -> None:
        if victim == "scheduler":
            with (
                dask_processes(self.folder, 1) as (address, scheduler),
                self.launch(out, "--scheduler", address) as run,
            ):
                self.at_random(out, run, rng)
                scheduler.kill()
                output = run.communicate(timeout=PATIENCE)[0]
                assert run.returncode == 0 or (run.returncode == 1 and "scheduler was lost" in output), output
                assert "Traceback" not in output, output
            return
        with self.launch(out) as run:
            self.at_random(out, run, rng)
            if victim == "driver":
                run.kill()
                return
            with suppress(psutil.Error):
                children = psutil.Process(run.pid).children()
                for worker in [child for child in children if "spawn_main" in " ".join(child.cmdline())][:1]:
                    worker.kill()
            output = run.communicate(timeout=PATIENCE)[0]
            assert run.returncode == 0, output

    def _fill(self, out: Path, rng: np.random.Generator) -> None:
        """A small tmpfs where we may mount one, and otherwise a limit on the size of a file."""
        sizes = [file.stat().st_size for file in (self.folder / "reference").rglob("*") if file.is_file()]
        out.mkdir()
        mount = [
            "mount",
            "-t",
            "tmpfs",
            "-o",
            f"size={int(rng.uniform(0.05, 1) * sum(sizes))}",
            "tmpfs",
            str(out),
        ]
        mounted = bool(shutil.which("mount")) and subprocess.run(mount, capture_output=True).returncode == 0
        limit = int(rng.uniform(0.05, 0.9) * max(sizes))
        options = (
            {}
            if mounted
            else {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))}
        )
        try:
            with self.launch(self.fresh(out), "--cluster", "threads", **options) as run:
                output = run.communicate(timeout=PATIENCE)[0]
            kept = shutil.copytree(out, out.with_suffix(".kept"))
        finally:
            if mounted:
                subprocess.run(["umount", str(out)], check=True)
        shutil.rmtree(out)
        kept.rename(out)
        assert run.returncode == 1, output
        assert "No space left" in output or "File too large" in output, output

    def _damage(self, fault: str, out: Path, rng: np.random.Generator) -> None:
        """One chunk, from a kind of unit or from the results."""
        places = [*sorted(out.glob("units/*")), out / "results.zarr"]
        files = sorted(file for file in places[rng.integers(len(places))].rglob("*") if file.is_file())
        chunks = [file for file in files if file.suffix != ".json"]
        chunk = chunks[rng.integers(len(chunks))]
        content = bytearray(chunk.read_bytes())
        if fault == "delete":
            chunk.unlink()
        elif fault == "truncate":
            chunk.write_bytes(content[: rng.integers(len(content))])
        else:
            content[rng.integers(len(content))] ^= 1 << int(rng.integers(8))
            chunk.write_bytes(content)
