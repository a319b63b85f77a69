"""Write 0.1.0.tar.xz, with version 0.1.0 (commit af2e71f) first on PYTHONPATH. All its data are simulated."""

import json
import os
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

import mne

import meg_xr as mx

STUDY = {
    "out": "out",
    "data": {"epochs": "one-epo.fif"},
    "models": {"length": {"kind": "length", "save": ["weights"]}},
    "test": {"n_permutations": 100},
    "compute": {"cluster": "threads"},
}
# That version took the second call's data for the first's, and stored their fit under the first's name.
POISONING = """
import sys, meg_xr as mx, step
epochs = mx.from_mne("one-epo.fif", out="out")
changed = epochs.copy(data=epochs.data.map_blocks(step.step, dtype="f4"))
mx.encode(changed, mx.features.length(mx.to_words(epochs)), folds=int(sys.argv[1]), out="out")
"""

if __name__ == "__main__":
    archive = Path(__file__).resolve().with_name("0.1.0.tar.xz")
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        words = mx.simulate.stories().groupby("story").head(50)
        effect = mx.simulate.Effect(mx.features.length(words), strength=0.7)
        epochs = mx.simulate.epochs(
            words, effect, subjects=1, n_sensors=3, tmin=0.28, tmax=0.31, out="sim.zarr"
        )
        info = mne.create_info(list(epochs.sensor.values), 100, "mag")
        mne.EpochsArray(epochs.values[..., 0], info, tmin=0.28, metadata=words).save("one-epo.fif")
        Path("study.yaml").write_text(json.dumps(STUDY))
        mx.run_study("study.yaml")
        for body, folds in [("values", "3"), ("values[::-1]", "5")]:
            Path("step.py").write_text(f"def step(values):\n    return {body}\n")
            subprocess.run([sys.executable, "-B", "-c", POISONING, folds], check=True)
        # The drawings would be nine tenths of the archive.
        drawn = [
            Path("out/report.html"),
            *Path("out").glob("figures/*"),
            *Path("out").glob("units/report/*/*/c.0"),
        ]
        for file in drawn:
            file.write_bytes(file.read_bytes()[:64])
        with tarfile.open(archive, "w:xz") as tar:
            for name in ("study.yaml", "one-epo.fif", "sim.zarr", "out"):
                tar.add(name)
