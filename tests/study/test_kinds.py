"""A kind of feature space is one function: the toolkit's own, or the user's through `kind: python`."""

import inspect
import pickle
import re
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd
import pytest
from pydantic import PositiveInt

from meg_xr import InputError, features
from meg_xr.features.arrays import as_features
from meg_xr.features.kinds import KINDS, kind
from meg_xr.study.feature_units import outline_features, plan_features
from meg_xr.study.loading import load_study
from meg_xr.study.reference import reference

ROOT = Path(__file__).parents[2]
WORDS = pd.DataFrame(
    {"text": ["the", "miller", "slept"], "onset": [0, 0.3, 0.6], "story": "a"},
    index=pd.Index(["a/0", "a/1", "a/2"], name="word"),
)


def load(folder, entry, **modules):
    folder.mkdir(exist_ok=True)
    for name, source in modules.items():
        (folder / f"{name}.py").write_text(source)
    (folder / "study.yaml").write_text(f"out: out\ndata: {{bids: .}}\nmodels:\n  mine: {entry}\n")
    return load_study(folder / "study.yaml")


def work_of(study):
    return plan_features(study, WORDS, outline_features(study, WORDS), study.out)


def units_of(study):
    return {unit.label: unit for unit in work_of(study).units}


def compute(study, name="mine"):
    return work_of(study).result(study.out)[name]


def letters(
    words: pd.DataFrame,
    listing: Path,
    *,
    weights: Sequence[float] = (1,),
    power: PositiveInt = 1,
    case: Literal["any", "lower"] = "any",
):
    """How many of the listed letters each word has.

    Parameters
    ----------
    listing
        A file of ``letters``,
        in one line.
    power : int
        An exponent.
    """
    counts = np.array([sum(letter in listing.read_text() for letter in word) for word in words["text"]])
    return as_features(words, np.outer(counts**power, weights))


@pytest.fixture
def registered(tmp_path):
    (tmp_path / "vowels.txt").write_text("aeiou")
    kind(grid=["power"])(letters)
    yield
    del KINDS["letters"]


def test_one_function_gives_a_kind_its_options_grid_and_stored_unit(registered, tmp_path):
    study = load(tmp_path, "{kind: letters, listing: vowels.txt, weights: 2, power: [1, 3]}")
    assert compute(study, "mine_power1").values.tolist() == [[2], [4], [2]]
    assert compute(study, "mine_power3").values.tolist() == [[2], [16], [2]]
    (tmp_path / "vowels.txt").write_text("l")
    assert compute(study, "mine_power1").values.tolist() == [[0], [4], [2]]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("power: 0", "greater than 0"),
        ("case: upper", "'any' or 'lower'"),
        ("pwer: 2", "Did you mean 'power'"),
    ],
)
def test_its_annotations_validate_a_study(registered, tmp_path, keys, message):
    with pytest.raises(InputError, match=f"line 4 .*{message}"):
        load(tmp_path, f"{{kind: letters, listing: vowels.txt, {keys}}}")


def test_its_docstring_is_its_reference(registered):
    section = reference().split("### `letters`")[1].split("###")[0]
    assert "How many of the listed letters each word has. Grid axes: `power`." in section
    assert "| `listing` | required | A file of `letters`, in one line. |" in section
    assert "| `power` | `1` | An exponent. |" in section


@pytest.mark.parametrize("name", features.__all__)
def test_public_feature_functions_document_every_parameter(name):
    function = getattr(features, name)
    described = re.findall(r"^([*\w, ]+)\n +\S", inspect.getdoc(function), re.MULTILINE)
    assert re.findall(r"\w+", " ".join(described)) == list(inspect.signature(function).parameters)


def test_the_manuals_example_in_a_new_file_is_a_kind_and_a_public_function(tmp_path):
    shutil.copytree(ROOT / "meg_xr", tmp_path / "meg_xr")
    example = re.search(
        r"^@kind.*?(?=^```)", (ROOT / "docs/features.md").read_text(), re.DOTALL | re.MULTILINE
    )[0]
    imports = "from .arrays import one_hot, pd, xr\nfrom .kinds import kind\nfrom .lexical import *\n"
    (tmp_path / "meg_xr/features/endings.py").write_text(imports + example)
    code = "import meg_xr.study.reference as r, meg_xr as mx; print(mx.features.endings, r.reference())"
    page = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True)
    assert page.startswith("<function endings")
    assert "| `letters` | `2` | The ending's length. |" in page


def test_loading_a_study_imports_no_model_library():
    code = "import sys; from meg_xr.study.loading import load_study; load_study(sys.argv[1]); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code, ROOT / "pipelines/paper.yaml"], text=True)
    assert not {"torch", "transformers", "spacy", "gensim"} & set(loaded.split())


def test_a_study_can_be_pickled_for_a_worker():
    study = load_study(ROOT / "pipelines/paper.yaml")
    assert pickle.loads(pickle.dumps(study)).spaces == study.spaces


def test_a_users_function_gets_typed_keys_and_a_copy_of_the_table(tmp_path):
    source = """
def f(table, **keys):
    assert keys == dict(n=2, x=0.001, on=True, more=[1, "b", {"c": None}], text="01", words="w", device=0), keys
    keys["more"].clear()
    table["onset"] *= keys["n"]
    return table[["onset"]].rename(columns={"onset": "late"})
"""
    keys = "<<: {n: 2}, x: 1e-3, on: true, more: [1, b, {c: null}], text: '01', words: w, device: 0"
    study = load(tmp_path, f"{{kind: python, function: own:f, components: 1, {keys}}}", own=source)
    for _ in range(2):
        np.testing.assert_allclose(compute(study).sel(feature="late"), [0, 0.6, 1.2])
    assert WORDS["onset"].tolist() == [0, 0.3, 0.6]
    assert study.fitted["mine"].components == 1
    assert not (tmp_path / "__pycache__").exists()


def test_the_manuals_function_gives_its_series(tmp_path):
    page = (ROOT / "docs/features.md").read_text()
    entry, source = re.search(r"vowels: (.*)", page)[1], re.search(r"# my_features.py[^`]*", page)[0]
    np.testing.assert_allclose(
        compute(load(tmp_path, entry, my_features=source))[:, 0], [1 / 3, 2 / 6, 1 / 5]
    )


def test_a_users_function_enters_by_what_it_returns(tmp_path):
    source = "from scale import N\ndef f(words): return words['onset'].to_numpy() * N"
    study = load(tmp_path, "{kind: python, function: own:f}", own=source, scale="N = 1")
    first = units_of(study)["mine"].key
    (tmp_path / "scale.py").write_text("N = 2")
    assert units_of(study)["mine"].key != first
    np.testing.assert_allclose(compute(study)[:, 0], [0, 0.6, 1.2])
    renamed = load(tmp_path, "{kind: python, function: new:g}", new="def g(words): return [0, 0.3, 0.6]")
    assert units_of(renamed)["mine"].key == first


def test_modules_of_one_name_in_two_folders_stay_apart(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "own", earlier := object())
    path, entry = list(sys.path), "{kind: python, function: own:f}"
    studies = [load(tmp_path / str(n), entry, own=f"def f(words): return [{n}] * 3") for n in (1, 2)]
    assert [compute(study).values[0, 0] for study in studies * 2] == [1, 2, 1, 2]
    assert (sys.modules["own"], sys.path) == (earlier, path)


def test_an_installed_function_gives_real_values_even_to_an_outline(tmp_path):
    study = load(tmp_path, "{kind: python, function: meg_xr.features:random_vectors, dimensions: 2}")
    np.testing.assert_array_equal(compute(study), features.random_vectors(WORDS, 2))


def test_a_function_may_lie_in_a_folder_below_the_study(tmp_path):
    (tmp_path / "lab").mkdir()
    (tmp_path / "lab" / "own.py").write_text("def f(words): return [1, 2, 3]")
    assert compute(load(tmp_path, "{kind: python, function: lab.own:f}")).values.tolist() == [[1], [2], [3]]
    assert "lab" not in sys.modules


@pytest.mark.parametrize(
    ("function", "source", "cause"),
    [
        ("own:f", "def f(words): return 1 / 0", "ZeroDivisionError: division by zero"),
        ("own:f", "def f(words): raise SystemExit(3)", "SystemExit: 3"),
        ("own:f", "def f(words:", "SyntaxError"),
        ("own:f", "def f(words): return [1, 2]", "2 rows for 3 words"),
        ("own:f", "def f(words): pass", "must hold numbers"),
        ("own:f", "def f(words, n): pass", "missing 1 required"),
        ("own:g", "", "no attribute 'g'"),
        ("absent:f", "", "No module named 'absent'"),
        ("own", "", "with its module"),
    ],
)
def test_a_failure_names_the_space_the_function_and_the_cause(tmp_path, function, source, cause):
    study = load(tmp_path, f"{{kind: python, function: {function}}}", own=source)
    with pytest.raises(InputError, match=f"Feature space 'mine': .*{function}.*{cause}"):
        outline_features(study, WORDS)
