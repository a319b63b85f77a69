from pathlib import Path

import pytest

import meg_xr as mx
from meg_xr.study.loading import load_study
from meg_xr.study.reference import reference

ROOT = Path(__file__).parents[2]
CLEAN = """\
out: results
data:
  bids: my data
  subjects: [01, 010, no]
  transcripts: bids::stimuli/text
preprocessing:
  l_freq: 0.1
models:
  bert{context}: {kind: contextual, context: [1, 5], lag: [0, 2], layer: 7}
encoding:
  alphas: [1e3, 10]
  folds: 5
test:
  null: shuffle
"""


def load(tmp_path, content):
    (path := tmp_path / "study.yaml").write_bytes(content if isinstance(content, bytes) else content.encode())
    return load_study(path)


def window(space):
    return space.layer, space.context, space.direction, space.lag


def test_values_take_their_options_types_and_grids_expand(tmp_path):
    study = load(tmp_path, CLEAN)
    assert study.data.subjects == ["01", "010", "no"]
    assert study.data.transcripts == tmp_path / "my data" / "stimuli" / "text"
    assert (study.encoding.alphas, study.encoding.folds, study.test.method) == ([1000, 10], 5, "shuffle")
    assert {name: window(space) for name, space in study.fitted.items()} == {
        "bert1_lag0": (7, 1, "past", 0),
        "bert5_lag0": (7, 5, "past", 0),
        "bert5_lag2": (7, 5, "past", 2),
    }


SAVED = [
    CLEAN.replace("\n", "\r\n"),
    CLEAN.encode("utf-8-sig"),
    CLEAN.encode("utf-16"),
    f"\n\n---\n{CLEAN}\n\n",
]


@pytest.mark.parametrize("content", [*SAVED, CLEAN.replace("0.1", '"0.1"')], ids=range(5))
def test_file_as_people_save_it_gives_the_same_study(tmp_path, content):
    assert load(tmp_path, content).science == load(tmp_path, CLEAN).science


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("l_freq", "lfreq", r"line 7 \(preprocessing.lfreq\): unknown key. Did you mean 'l_freq'"),
        ("models:", "MODELS:", "line 8 .* Did you mean 'models'"),
        ("layer:", "layers:", "line 9 .* Did you mean 'layer'"),
        ("contextual", "contextal", "line 9 .* Did you mean 'contextual'"),
        ("layer:", "beyound:", "line 9 .* Did you mean 'beyond'"),
        ("kind: contextual, ", "", "line 9 .* 'kind' is missing"),
        ("layer: 7", "layer: -1", r"line 9 \(models.bert{context}.layer\): .* greater than or equal to 0"),
        ("layer: 7", "layer: []", "line 9 .* at least 1 item"),
        ("layer: 7", "direction: left", "line 9 .* 'past' or 'future', not 'left'"),
        ("layer: 7", "device: cuda", "line 9 .* unknown key"),
        ("encoding:", "  a: {kind: static}\nencoding:", "line 10 .* 'vectors' is missing"),
        ("encoding:", "  a: length\nencoding:", "line 10 .* valid dictionary"),
        ("encoding:", "  a: {kind: python, function: a:b, c: !!python/name:os.sep }\nencoding:", "line 10"),
        ("0.1", "0,1", "line 7 .* valid number.*'0,1'"),
        ("0.1", ".nan", "line 7"),
        ("[1, 5]", "[1; 5]", "line 9 .* valid integer"),
        ("my data", '"my data', "line 3: not valid YAML"),
        ("out: results", "My study\nout: results", "line 2: not valid YAML"),
        ("  folds: 5", "  folds: 5\n  folds: 4", "line 13: 'folds' is given twice"),
        ("out: results\n", "", "'out' is missing"),
        ("layer: 7", "beyond: nuisance", "uses 'nuisance', which is not defined"),
        ("{kind: contextual, context: [1, 5], lag: [0, 2], layer: 7}", "{kind: length}", "placeholder"),
        (
            "encoding:",
            "  a: {kind: stack, of: b}\n  b: {kind: stack, of: a}\nencoding:",
            "made from each other",
        ),
        ("null: shuffle", "compare: [[bert5_lag0, bert]]", "names 'bert', which is not a model"),
        ("test:", "compute: {memory: 4}\ntest:", "with its unit"),
    ],
)
def test_mistake_is_named_with_its_line(tmp_path, old, new, message):
    with pytest.raises(mx.InputError, match=message):
        load(tmp_path, CLEAN.replace(old, new))


def test_python_tags_are_not_run(tmp_path):
    with pytest.raises(mx.InputError):
        load(tmp_path, CLEAN.replace("results", f"!!python/object/apply:os.mkdir ['{tmp_path}/made']"))
    assert not (tmp_path / "made").exists()


def test_aliases_cannot_expand_without_limit(tmp_path):
    lines = ["a0: &a0 [x, x]", *(f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]" for n in range(1, 12))]
    with pytest.raises(mx.InputError, match="holds over"):
        load(tmp_path, "\n".join(lines))


def test_paper_has_its_24_models():
    study = load_study(ROOT / "pipelines" / "paper.yaml")
    windows = {window(space)[1:] for space in study.fitted.values() if space.kind == "contextual"}
    assert windows == (
        {(context, "past", 0) for context in (1, 2, 3, 4, 5, 20)}
        | {(5, "future", 0), (20, "future", 0)}
        | {(5, direction, lag) for direction in ("past", "future") for lag in (1, 2, 3)}
    )
    assert sum(space.kind == "residual" for space in study.fitted.values()) == 6
    assert len(study.fitted) == 24


@pytest.mark.parametrize(
    "path", [*ROOT.glob("pipelines/*.yaml"), *ROOT.glob("meg_xr/study/*.yaml")], ids=lambda p: p.name
)
def test_shipped_studies_are_valid(path):
    assert load_study(path).fitted


def test_cluster_study_runs_unchanged_on_a_laptop():
    path = ROOT / "pipelines" / "slurm.yaml"
    cluster, laptop = load_study(path), load_study(path, {"compute.cluster": "local"})
    assert (cluster.compute.workers, laptop.compute.workers, laptop.compute.memory) == (20, None, None)
    assert cluster.science == laptop.science


def test_reference_page_is_current():
    assert (ROOT / "docs" / "study-file.md").read_text() == reference()
