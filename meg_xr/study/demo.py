"""A whole study on simulated MEG, for a first look."""

from importlib.resources import files
from pathlib import Path

import meg_xr as mx
from meg_xr.store import Folder

_MODEL = "google-bert/bert-base-uncased"


def packaged(name: str) -> bytes:
    return files("meg_xr.study").joinpath(name).read_bytes()


def prepare_demo(path: Path) -> Path:
    """Write the simulated dataset and its study file into ``path``, and return the file.

    Three listeners respond, 300 ms after each word and over left temporal sensors, to BERT's vector for it.
    """
    mx.features.fetch_model(_MODEL)
    folder = Folder.claim(path)
    folder.reserve(["bids", "study.yaml"])
    words = mx.simulate.stories()
    effect = mx.simulate.Effect(
        mx.features.contextual(words, _MODEL), 0.3, place="left temporal", strength=0.3
    )
    mx.simulate.bids(path / "bids", words, effect, subjects=3, sfreq=200, n_sensors=104, seed=4)
    if not folder.exists("study.yaml"):  # the user may have edited it
        folder.write("study.yaml", packaged("demo.yaml"))
    return path / "study.yaml"
