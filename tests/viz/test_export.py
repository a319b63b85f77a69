import base64
import io
import json
from html.parser import HTMLParser

import dask
import numpy as np
import pytest
import xarray as xr
import zarr
from PIL import Image

import meg_xr as mx
from meg_xr.inference import SHUFFLE_FALSE_POSITIVE_RATES
from meg_xr.store import Folder, write_dataset
from meg_xr.study.publishing import open_results, write_results
from meg_xr.viz import export, methods, tables
from meg_xr.viz.diagnostics import alpha_shares
from meg_xr.viz.summaries import summarised

HOSTILE = r"<script>alert(1)</script>$\foo$"


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.links, self.text = set(), [], ""
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.links += [value for name, value in attrs if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """Real outputs from a store, with markup as a word and as a model's name."""
    words = mx.simulate.stories()
    features = {HOSTILE: mx.features.length(words)}
    effect = mx.simulate.Effect(features[HOSTILE], strength=0.3)
    epochs = mx.simulate.epochs(words, effect, subjects=2, n_sensors=14, sfreq=20, missing=0.01)
    inventory = json.loads(epochs.attrs["inventory"])
    inventory[0]["dropped"].append({"word": "bees/0000", "text": "<b>bold</b>", "reason": "at the edge"})
    epochs.attrs["inventory"] = json.dumps(inventory)
    scores, tests = mx.encode(epochs, features), mx.permutation_test(epochs, features, clusters=True)
    results = xr.merge([scores, tests], compat="no_conflicts").assign_attrs(scores.attrs | tests.attrs)
    store = tmp_path_factory.mktemp("study") / "results.zarr"
    write_dataset(results.assign_attrs(name=HOSTILE), store)
    return xr.open_zarr(store), mx.simulate.truth(epochs).peak_sensor.item()


@pytest.fixture(scope="module")
def files(study):
    return mx.viz.render(study[0])


def test_render_gives_each_figure_that_applies_in_journal_form(files):
    names = ["curves", "topographies", "sensor_time", "clusters", "rms", "alphas"]
    assert set(files) == {"report.html"} | {
        f"figures/{name}.{kind}" for name in names for kind in ("png", "pdf")
    }
    for name in names:
        assert b"/FontFile2" in files[f"figures/{name}.pdf"] and b"/Type3" not in files[f"figures/{name}.pdf"]
        image = Image.open(io.BytesIO(files[f"figures/{name}.png"]))
        assert round(image.info["dpi"][0]) == 300
        pixels = np.asarray(image.convert("L"))
        assert pixels[[0, -1]].min() == pixels[:, [0, -1]].min() == 255, f"{name} is cut off"


def test_report_is_self_contained_and_users_text_stays_text(files):
    page = Page(files["report.html"].decode())
    assert not page.tags & {"script", "link", "b"}
    assert HOSTILE in page.text and "<b>bold</b>" in page.text and "These data are simulated" in page.text
    images = {
        base64.b64decode(link.removeprefix("data:image/png;base64,")) for link in page.links if link[0] != "#"
    }
    assert images == {data for name, data in files.items() if name.endswith(".png")}


def test_summary_and_cluster_table_name_the_planted_peak(study):
    results, sensor = study
    assert tables.summary(summarised(results)).rows[0][-2:] == [sensor, "300"]
    clusters = tables.details(results)[0]
    first = dict(zip(clusters.columns, clusters.rows[0], strict=True))
    assert (first["Test"], first["Peak sensor"], first["Peak (ms)"]) == ("group", sensor, "300")


def test_methods_follow_the_settings(study):
    results = study[0]
    text = methods.methods(results)
    assert all(
        part in text for part in ("2 subjects", "0.5 to 10 Hz", "No baseline", "5,000 draws", "Clusters")
    )
    assert "shuffling" not in text and "clipped" not in text and not methods.warnings(results)
    paper = results[["r2", "p_fdr"]].assign_attrs(
        preprocessing=json.dumps({"baseline": [-0.2, 0], "clip": [5, 95]}),
        test=json.dumps({"null": "shuffle"}),
    )
    text = methods.methods(paper)
    assert all(part in text for part in ("-200 ms to 0 ms", "percentiles 5 and 95", "shuffling"))
    assert "flipping" not in text
    assert f"{SHUFFLE_FALSE_POSITIVE_RATES[0.001]:g} at a nominal 0.001" in methods.warnings(paper)[0]


def test_alpha_shares_count_the_choices(planted):
    alpha = planted.alpha.where(planted.subject != "01")
    expected = (alpha == 1e6).sum(alpha.dims[1:]) / alpha.count(alpha.dims[1:])
    np.testing.assert_allclose(alpha_shares(planted.assign(alpha=alpha)).sel(penalty=1e6), expected)


def test_lazy_results_are_read_a_model_at_a_time(planted):
    sizes = []

    def scheduler(graph, keys, **options):
        chunks = dask.get(graph, keys)
        sizes.append(sum(chunk.nbytes for chunk in dask.core.flatten(chunks, (list, tuple))))
        return chunks

    few = planted[["r2", "p_fdr", "alpha"]].isel(model=[2, 4, 5])
    with dask.config.set(scheduler=scheduler):
        lazy = summarised(few.chunk(model=1))
        assert tables.summary(lazy) == tables.summary(summarised(few))
        assert tables.details(lazy) == tables.details(few)
    assert max(sizes) == few.alpha[0].nbytes


def test_stored_results_give_the_same_report_and_no_read_exceeds_one_models(planted, tmp_path, monkeypatch):
    results = planted.sel(model=["glove", "past1", "past5", "untrained", "gain"])
    results = results.assign(cluster=(results.p_fwe <= 0.05).astype(int), p_cluster=results.p_fwe)
    write_results(results.chunk(model=1, subject=1), {}, folder := Folder.claim(tmp_path))
    models_read, read = {}, zarr.Array.get_orthogonal_selection

    def counting(array, selection, **options):
        values = read(array, selection, **options)
        if array.ndim > 3 and array.metadata.dimension_names[0] == "model":
            count = np.size(values) / (array.size / len(results.model))
            models_read[array.name] = max(count, models_read.get(array.name, 0))
        return values

    monkeypatch.setattr(zarr.Array, "get_orthogonal_selection", counting)
    # Only drawing to pixels is left out, which takes most of the time.
    monkeypatch.setattr(export, "figure_bytes", lambda figure, _: {"png": drawn_values(figure)})
    with dask.config.set(scheduler=lambda *_, **__: pytest.fail("It would go to the cluster.")):
        assert mx.viz.report(open_results(folder)) == mx.viz.report(results)
    assert {"/r2", "/alpha", "/p_fwe", "/cluster", "/r2_share"} <= models_read.keys()
    assert max(models_read.values()) == 1


def drawn_values(figure):
    parts = [line.get_xydata() for axes in figure.axes for line in axes.lines]
    parts += [image.get_array().filled(0) for axes in figure.axes for image in axes.images]
    return b"".join(part.tobytes() for part in parts)


def test_only_our_own_files_are_replaced(planted, tmp_path):
    results = planted[["alpha"]].isel(model=[0], sensor=[0])
    for _ in range(2):
        assert [path.name for path in mx.viz.save_figures(results, tmp_path)] == ["alphas.png", "alphas.pdf"]
        assert mx.viz.report(results, tmp_path / "report.html") == (tmp_path / "report.html").read_text(
            "utf-8"
        )
    (tmp_path / "alphas.pdf").write_text("mine")
    with pytest.raises(mx.InputError, match="alphas.pdf"):
        mx.viz.save_figures(results, tmp_path)
    assert (tmp_path / "alphas.pdf").read_text() == "mine"
