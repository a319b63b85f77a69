"""The manual's examples and the notebooks run as written."""

import re
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

import meg_xr as mx
from meg_xr.schema import VARIABLES
from scripts import write_reference

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def examples(page):
    return re.findall(
        r"(?<!<!-- not run -->\n)^```python\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE
    )


def run_page(page):
    names = {"__name__": "__main__"}
    for number, block in enumerate(examples(page), 1):
        exec(compile(block, f"{page.name}, example {number}", "exec"), names)
    return names


@pytest.mark.filterwarnings("ignore::meg_xr.AnalysisWarning")
@pytest.mark.parametrize(
    "page", [p for p in PAGES if examples(p) and p.stem != "real-data"], ids=lambda p: p.name
)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert "mx" in run_page(page)


def test_real_recordings_go_from_file_to_figure_in_twenty_lines(real_data, tmp_path, monkeypatch):
    page = ROOT / "docs" / "real-data.md"
    monkeypatch.chdir(tmp_path)
    (tmp_path / "data").symlink_to(real_data)
    names = run_page(page)
    assert [len(block.splitlines()) <= 20 for block in examples(page)] == [True, True]
    peak = names["r2"].isel(names["r2"].argmax(...))
    assert (peak.sensor.item(), peak.time.item(), peak.item()) == ("F4", 0.41, pytest.approx(0.48, abs=0.01))
    assert names["tests"].p_group.item() <= 0.001
    assert len(list(tmp_path.glob("*.png"))) == 3

    # The published regression also adjusts for each reader's own baseline.
    before = names["kept"].pivot(index="item", columns="subj_nr", values="baseline").sort_index()
    before = before.reindex(names["n400"].index).to_numpy()
    surprisal, epochs = names["features"]["surprisal"], names["epochs"]
    columns = {
        "surprisal": surprisal / surprisal.where(epochs[:, 0, 0].notnull()).std("word"),
        "others": names["nuisance"],
    }
    columns["baseline"] = (
        epochs[:, :, 0].copy(data=before[:, None]).reset_coords(drop=True).rename(sensor="feature")
    )
    group = mx.population_test(mx.slopes(epochs, mx.features.stack(columns))).isel(feature=0)
    assert group.population_mean.item() == pytest.approx(-0.176, abs=0.0005)
    assert group.population_t.item() == pytest.approx(-4.64, abs=0.005)


@pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda path: path.name)
def test_notebook_runs(path, tmp_path):
    notebook = NotebookClient(
        nbformat.read(path, 4), timeout=300, resources={"metadata": {"path": tmp_path}}
    ).execute()
    assert notebook.cells[-1].outputs


def test_links_lead_somewhere():
    for page in PAGES:
        for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"


def test_api_reference_is_current():
    assert write_reference.PAGE.read_text(encoding="utf-8") == write_reference.reference(), (
        "run: make reference"
    )


def test_links_to_the_api_reference_name_an_entry():
    index = write_reference.PAGE.read_text(encoding="utf-8")
    for page in PAGES:
        for anchor in re.findall(r"\breference\.md(#\w+)", page.read_text()):
            assert f"({anchor})" in index, f"{page.name} links to {anchor}"


def test_every_public_name_and_result_variable_is_documented():
    assert [name for name in mx.__all__ if f"`{name}" not in (ROOT / "docs" / "api.md").read_text()] == []
    assert [
        name for name in VARIABLES if f"`{name}`" not in (ROOT / "docs" / "data-model.md").read_text()
    ] == []
