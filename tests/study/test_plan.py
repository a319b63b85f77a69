import random
from collections import Counter

import pytest

import meg_xr as mx
from meg_xr.study import running
from meg_xr.study.loading import load_study
from meg_xr.study.status import clean, status
from tests.arrays import computed
from tests.studies import write_study

pytestmark = pytest.mark.filterwarnings("ignore::meg_xr.AnalysisWarning")

HELPERS = {
    "timing": {"kind": "timing"},
    "short": {"kind": "length"},
    "noise": {"kind": "random", "dimensions": 3},
}
MODELS = [
    {"kind": "length"},
    {"kind": "random", "dimensions": 22},
    {"kind": "neighbours", "of": "short"},
    {"kind": "stack", "of": ["timing", "noise"]},
    {"kind": "joint", "of": ["short", "timing", "noise"]},
    {"kind": "residual", "of": "noise", "removed": "short"},
]


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    folder, words = tmp_path_factory.mktemp("data"), mx.simulate.stories().groupby("story").head(45)
    size = {"subjects": 2, "sessions": 2, "n_sensors": 3}
    mx.simulate.bids(folder / "bids", words, [], sfreq=100, **size)
    mx.simulate.epochs(words, [], overlap=False, tmin=0, tmax=0.05, out=folder / "epochs.zarr", **size)
    return [{"bids": str(folder / "bids")}, {"epochs": str(folder / "epochs.zarr")}]


def random_study(rng, sources):
    def some(chance=0.25, **choices):
        return {name: rng.choice(values) for name, values in choices.items() if rng.random() < chance}

    extras = {
        "beyond": ["timing"],
        "components": [1, 2],
        "save": ["weights", "predictions"],
        "partition": [True],
    }
    models = {f"m{n}": rng.choice(MODELS) | some(0.12, **extras) for n in range(rng.randint(1, 2))}
    data = some(subjects=["01"], session=["all", "mean"], score=[{"text": ".{3,}"}, {"text": "the"}])
    test = some(null=["shuffle", "none"], deconvolve=[True, False], clusters=[True], population=[False])
    test |= some(0.15, compare=[[["m0", "m1"]]], correction=["fdr", "cluster"])
    return {
        "data": rng.choice(sources) | data,
        "features": HELPERS,
        "models": models,
        "encoding": some(folds=[2, 5, 60, "text"], alphas=[[10]], ceiling=[True], slopes=[False]),
        "test": test | {"n_permutations": rng.choice([20, 2600])},
        "compute": {"cluster": "threads"},
    }


@pytest.mark.parametrize("seed", range(12))
def test_a_run_does_what_check_lists(sources, tmp_path, monkeypatch, seed):
    monkeypatch.setattr(running, "write_report", lambda *_: None)
    rng, out = random.Random(seed), tmp_path / "out"
    while True:
        path = write_study(tmp_path / "study.yaml", out=str(out), **random_study(rng, sources))
        try:
            listed = running.inspect_study(study := load_study(path)).units
            break
        except mx.InputError:
            assert not out.exists()
    with computed() as units:
        mx.run_study(study)
    assert Counter(unit.kind for unit in units if unit.kind != "check") == listed
    counts = status(out).units
    assert not counts["pending"].any()
    assert all(0 < counts["done"][kind] <= count for kind, count in listed.items())
    assert clean(out, study.science, dry_run=True)[0] == 0


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"test": {"deconvolve": True}}, "cannot overlap"),
        ({"test": {"null": "shuffle"}, "data": {"session": "all"}}, "takes one session"),
        ({"test": {"null": "shuffle"}, "encoding": {"folds": 60}}, "needs a story with"),
        ({"data": {"score": {"text": "the", "story": "bees"}}}, "two folds"),
        ({"data": {"subjects": "01"}, "test": {"compare": [["m0", "m1"]]}}, "at least two subjects"),
        ({"compute": {"memory": "300MB", "workers": 1}}, "needs workers of"),
    ],
)
def test_check_refuses_what_would_fail_later(sources, tmp_path, changes, cause):
    settings = changes | {
        "data": sources[1] | changes.get("data", {}),
        "models": {"m0": MODELS[0], "m1": MODELS[1]},
    }
    with pytest.raises(mx.InputError, match=cause):
        running.inspect_study(load_study(write_study(tmp_path / "study.yaml", out="out", **settings)))
