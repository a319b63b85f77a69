"""A study's feature spaces: `check` refuses what `run` would, and stored units follow their inputs."""

import gc
from importlib import metadata

import numpy as np
import pytest
import soundfile

from meg_xr import InputError, features
from meg_xr.errors import AnalysisWarning
from meg_xr.features import windows
from meg_xr.study.feature_units import outline_features, plan_features
from meg_xr.study.options import Study

SMALL = "sentence-transformers/all-MiniLM-L6-v2"


def study(**models):
    return Study.model_validate({"out": "out", "data": {"bids": "."}, "models": models})


def units_of(plan, words, out=None):
    return {unit.label: unit for unit in plan_features(plan, words, outline_features(plan, words), out).units}


def compute(plan, words):
    return plan_features(plan, words, outline_features(plan, words), plan.out).result(plan.out)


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
    with pytest.raises(InputError, match=f"Feature space 'tried': .*{message}"):
        outline_features(plan, words)
    with pytest.raises(InputError, match=message):
        plan.spaces["tried"].build({"length": features.length(words)}, words=words)


def test_planning_counts_the_tokens_of_long_windows(table):
    plan = study(long={"kind": "contextual", "model": SMALL, "layer": 1, "context": 400})
    assert outline_features(plan, table(a=["harbour"] * 450))["long"].shape == (450, 384)
    with pytest.raises(InputError, match="but the model takes 512"):
        outline_features(plan, table(a=["far-off"] * 450))


def test_outlines_have_the_labels_of_the_real_spaces_and_load_nothing(words, tmp_path, monkeypatch):
    (tmp_path / "vectors.txt").write_text("".join(f"{word} 1 2 3\n" for word in set(words["text"])))
    np.save("own.npy", np.ones((len(words), 2)))
    plan = study(
        bert={"kind": "contextual", "model": SMALL, "layer": 1},
        bits={"kind": "surprisal", "model": "distilbert/distilgpt2"},
        static={"kind": "static", "vectors": "vectors.txt"},
        cm={"kind": "complexity"},
        tags={"kind": "syntactic_surprisal"},
        random={"kind": "random", "dimensions": 5},
        own={"kind": "table", "source": "own.npy"},
        sound={"kind": "audio", "root": "long.wav", "n_mels": 2, "edges": [0, 0.1, 0.2]},
        gaps={"kind": "timing"},
        both={"kind": "stack", "of": ["cm", "gaps"]},
        near={"kind": "neighbours", "of": "both", "offsets": [-1, 2]},
        all={"kind": "joint", "of": ["near", "random"]},
        rest={"kind": "residual", "of": "all", "removed": "cm"},
    )
    with monkeypatch.context() as patch:
        for loader in ("windows.load_network", "causal.load_network", "syntax._parse_texts"):
            patch.setattr(f"meg_xr.features.{loader}", None)
        outlines = outline_features(plan, words)
        units = units_of(plan, words)
    assert not (tmp_path / "out").exists()
    assert min(units[name].memory for name in ("bits", "cm", "tags")) > 6e8 > units["both"].memory
    for name, real in compute(plan, words).items():
        assert outlines[name].coords.to_dataset().equals(real.coords.to_dataset()), name
        assert outlines[name].data.strides == (0, 0)


@pytest.mark.filterwarnings("ignore:.*lacks")
def test_a_unit_is_named_by_the_files_and_columns_that_it_reads(words, tmp_path):
    def keys(table):
        return {name: unit.key for name, unit in units_of(plan, table, plan.out).items()}

    def changed(table):
        return {name for name, key in keys(table).items() if key != before[name]}

    plan = study(
        static={"kind": "static", "vectors": "vectors.txt"},
        own={"kind": "table", "source": "own.npy"},
        sound={"kind": "audio", "root": "long.wav", "edges": [0, 0.1]},
        copy={"kind": "stack", "of": "own"},
    )
    (tmp_path / "vectors.txt").write_text("old 1 2")
    np.save("own.npy", np.ones(len(words)))
    before = keys(words)
    assert changed(words.assign(onset=words["onset"] + 0.1)) == {"sound"}
    np.save("own.npy", np.zeros(len(words)))
    assert changed(words) == {"own", "copy"}
    (tmp_path / "vectors.txt").write_text("old 1 3")
    soundfile.write("long.wav", np.full(40_000, 0.1), 8000)
    assert changed(words) == set(before)


def test_optional_audio_may_be_absent(words):
    with pytest.warns(AnalysisWarning, match="no audio under"):
        sound = compute(study(a={"kind": "audio", "root": "nowhere", "optional": True}), words)["a"]
    assert sound["feature"].values.tolist() == ["no audio"]


@pytest.mark.parametrize("model", [SMALL, "distilbert/distilgpt2"])
def test_a_pass_split_over_tasks_loads_the_model_once_and_equals_the_whole(table, rng, monkeypatch, model):
    vocabulary = [
        "the",
        "old",
        "miller",
        "counted",
        "unbelievably",
        "heavy",
        "sacks",
        "before",
        "none",
        "of",
        "them",
        "rowed",
        "home",
    ]
    words = table(a=rng.choice(vocabulary, 700), b=rng.choice(vocabulary, 400))
    plan = study(m={"kind": "contextual", "model": model, "layer": [0, 1], "context": [1, 3], "lag": [0, 2]})
    units = units_of(plan, words)
    shares = {task for unit in units.values() for task in unit.needs if task.memory}
    assert (len(units), len(shares)) == (6, 2 * 5)  # two window lengths, and a task per 250 words
    loaded, load = [], windows.load_network
    monkeypatch.setattr(windows, "load_network", lambda *args, **kw: loaded.append(1) or load(*args, **kw))
    split = compute(plan, words)
    assert len(loaded) == 1
    gc.collect()
    assert not windows._READERS
    asked = {name: features.Window(one.layer, one.context, lag=one.lag) for name, one in plan.spaces.items()}
    for name, whole in features.contextual_many(words, model, asked).items():
        np.testing.assert_allclose(split[name], whole, rtol=0, atol=1e-5)
        assert split[name].attrs == whole.attrs


def test_a_stored_column_keeps_a_clocks_digits(words):
    words = words.assign(clock=1.8e9 + words["onset"])
    plan = study(clock={"kind": "columns", "names": "clock"}, both={"kind": "stack", "of": "clock"})
    stored = compute(plan, words)
    np.testing.assert_array_equal(stored["both"].values[:, 0], words["clock"])


def test_a_new_version_of_a_library_redoes_its_units(words, tmp_path, monkeypatch):
    plan = study(zipf={"kind": "frequency"}, length={"kind": "length"})
    version = metadata.version
    for number, n_units in [("3.1", 2), ("3.1", 2), ("3.2", 3)]:
        monkeypatch.setattr(
            metadata, "version", lambda name, n=number: n if name == "wordfreq" else version(name)
        )
        compute(plan, words)
        assert len(list(tmp_path.glob("out/units/features/*.json"))) == n_units
