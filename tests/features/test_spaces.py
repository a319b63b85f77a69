"""A study's feature spaces: `check` refuses what `run` would, and stored units follow their inputs."""

from importlib import metadata

import numpy as np
import pytest
import soundfile

from meg_xr import InputError
from meg_xr.study import building
from meg_xr.study.options import Study

SMALL = "sentence-transformers/all-MiniLM-L6-v2"


def study(**models):
    return Study.model_validate({"out": "out", "data": {"bids": "."}, "models": models})


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    soundfile.write("long.wav", np.zeros(40_000), 8000)
    soundfile.write("short.wav", np.zeros(8000), 8000)
    (tmp_path / "binary.txt").write_bytes(b"1 2\nold " + np.float32([0.1, 0.2]).tobytes())
    (tmp_path / "trees").mkdir()
    for story in ("mill", "boat"):
        (tmp_path / "trees" / f"{story}.mrg").write_text("(S (N cats) (V purr))")


@pytest.mark.parametrize(
    ("space", "message"),
    [
        ({"kind": "random", "dimensions": 20_000}, "dimensions must be"),
        ({"kind": "random", "seed": 2**63}, "seed must be"),
        ({"kind": "neighbours", "of": "length", "offsets": [-200]}, "offset must be"),
        ({"kind": "neighbours", "of": "length", "offsets": [2, 2]}, "distinct"),
        ({"kind": "syntactic_surprisal", "order": 11}, "order must be"),
        ({"kind": "pos", "sentence": "clause"}, "lacks the column 'clause'"),
        ({"kind": "complexity", "language": "gl"}, "no list for language='gl'"),
        ({"kind": "node_count", "trees": "trees"}, "are in the trees"),
        ({"kind": "static", "vectors": "binary.txt"}, "set binary="),
        ({"kind": "audio", "root": "long.wav", "n_mels": 65}, "n_mels must be"),
        ({"kind": "audio", "root": "long.wav", "edges": [0, 61]}, "within 60"),
        ({"kind": "audio", "root": "short.wav", "edges": [0, 1]}, "outside short.wav"),
        ({"kind": "surprisal", "model": SMALL}, "needs a causal model"),
        ({"kind": "surprisal", "model": "distilbert/distilgpt2", "context": "sentence"}, "needs sentences"),
    ],
)
def test_planning_refuses_what_building_does(words, space, message):
    plan = study(length={"kind": "length"}, tried=space)
    with pytest.raises(InputError, match=message):
        plan.spaces["tried"].width(words, {"length": 1})
    with pytest.raises(InputError, match=message):
        building.build_features(plan, words, {"length": 1, "tried": 1})


def test_planning_counts_the_tokens_of_long_windows(table):
    space = study(long={"kind": "contextual", "model": SMALL, "layer": 1, "context": 400}).spaces["long"]
    assert space.width(table(a=["harbour"] * 450), {}) == 384
    with pytest.raises(InputError, match="but the model takes 512"):
        space.width(table(a=["far-off"] * 450), {})


def test_a_stored_column_keeps_a_clocks_digits(words):
    words = words.assign(clock=1.8e9 + words["onset"])
    plan = study(clock={"kind": "columns", "names": "clock"}, both={"kind": "stack", "of": "clock"})
    stored = building.build_features(plan, words, {"clock": 1, "both": 1})
    np.testing.assert_array_equal(stored["both"].values[:, 0], words["clock"])


def test_a_new_version_of_a_library_redoes_its_units(words, tmp_path, monkeypatch):
    plan, widths = study(zipf={"kind": "frequency"}, length={"kind": "length"}), {"zipf": 1, "length": 1}
    version = metadata.version
    for number, n_units in [("3.1", 2), ("3.1", 2), ("3.2", 3)]:
        monkeypatch.setattr(
            metadata, "version", lambda name, n=number: n if name == "wordfreq" else version(name)
        )
        building.build_features(plan, words, widths)
        assert len(list(tmp_path.glob("out/units/features/*.json"))) == n_units
