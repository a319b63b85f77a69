import json
import shutil

import numpy as np
import pandas as pd
import pytest
import xarray as xr
import yaml

import meg_xr as mx
from meg_xr.schema import VARIABLES
from meg_xr.study import running
from meg_xr.study.loading import load_study
from meg_xr.study.status import clean, status
from tests.arrays import computed
from tests.studies import same, write_study

pytestmark = pytest.mark.filterwarnings("ignore::meg_xr.AnalysisWarning")

SMALL_BERT = "sentence-transformers/all-MiniLM-L6-v2"


@pytest.fixture
def rerun(campaign, tmp_path, monkeypatch):
    """Runs a copy of the finished study with some settings changed, and gives the labels of the new units."""
    monkeypatch.setattr(running, "write_report", lambda *_: None)
    for name in ("bids", "reference"):
        shutil.copytree(campaign.folder / name, tmp_path / name)
    settings = yaml.safe_load(campaign.study.read_text()) | {"compute": {"cluster": "threads"}}

    def run(**changes):
        for section, values in changes.items():
            settings[section] = settings.get(section, {}) | values
        with computed() as units:
            mx.run_study(write_study(tmp_path / "study.yaml", **settings))
        units[:] = [unit for unit in units if unit.kind != "check"]
        return units

    return run


def edit_events(root, column, change):
    path = sorted(root.glob("bids/sub-02/**/*_events.tsv"))[0]
    events = pd.read_csv(path, sep="\t", keep_default_na=False)
    events.loc[20, column] = change(events.loc[20, column])
    events.drop(columns="sample", errors="ignore").to_csv(path, sep="\t", index=False)


def test_study_equals_the_calls_it_stands_for(campaign):
    words, epochs = mx.read_words(campaign.folder / "bids"), mx.make_epochs(campaign.folder / "bids")
    models = {"length": mx.features.length(words), "random": mx.features.random_vectors(words, 8)}
    parts = [mx.encode(epochs, models), mx.permutation_test(epochs, models, n_permutations=2600)]
    parts.append(xr.concat([mx.slopes(epochs, features) for features in models.values()], "feature"))
    same(mx.merge_results(*parts), campaign.expected)
    assert list(campaign.expected.feature[:2]) == ["length", "random: 0"]
    truth, r2 = (
        mx.simulate.truth(campaign.folder / "bids"),
        campaign.expected.r2.sel(model="length").mean("subject"),
    )
    peak = r2.isel(r2.argmax(...))
    assert peak.sensor == truth.peak_sensor.item()
    assert abs(peak.time - 0.3) <= 0.021


def test_each_change_computes_exactly_what_depends_on_it(rerun, tmp_path):
    assert rerun() == []
    assert rerun(test={"n_permutations": 5000}).kinds == {"null": 4, "group": 2}
    assert rerun(models={"frequency": {"kind": "frequency"}}).kinds == {
        "features": 1,
        "fit": 4,
        "null": 4,
        "group": 2,
        "slopes": 4,
    }
    assert rerun(encoding={"alphas": [1, 100]}).kinds == {"fit": 12}
    assert "alphas changed" in (tmp_path / "reference" / "run.log").read_text()
    assert rerun(data={"subjects": ["01"]}) == []
    edit_events(tmp_path, "onset", lambda onset: onset + 0.02)
    units = rerun(data={"subjects": ["01", "02"]})
    assert units.kinds == {"epochs": 1, "fit": 6, "null": 6, "group": 6, "slopes": 6}
    assert all("02" in unit.label for unit in units if unit.kind != "group")


def test_bad_recording_fails_the_run_by_name_after_the_other_subjects(rerun, campaign, tmp_path):
    out = tmp_path / "reference"
    signal = max(tmp_path.glob("bids/sub-01/**/*_meg.*"), key=lambda path: path.stat().st_size)
    signal.write_text("/annex/objects/SHA256E-s205344516--2b52.con\n")
    with pytest.raises(mx.InputError, match=f"Subject 01: .*{signal.name}"):
        rerun(models={"frequency": {"kind": "frequency"}})
    partial = mx.open_partial(out)
    assert list(partial.subject) == ["02"]
    assert partial.test_done.all()
    np.testing.assert_allclose(partial.p.sel(model="length", subject="02"), campaign.expected.p[0, 1])
    assert status(out).state == "failed"
    same(xr.open_zarr(out / "results.zarr").load(), campaign.expected)
    with pytest.raises(mx.InputError, match="has not finished"):
        clean(out, None)


def test_clean_removes_only_what_the_study_no_longer_uses(rerun, tmp_path):
    rerun(encoding={"alphas": [1, 100]})
    (tmp_path / "reference" / "notes.txt").write_text("mine")
    with pytest.raises(mx.InputError, match="study has changed"):
        clean(tmp_path / "reference", "another digest")
    clean(tmp_path / "reference", load_study(tmp_path / "study.yaml").science)
    assert rerun() == []
    assert rerun(encoding={"alphas": None}).kinds == {"fit": 8}
    assert (tmp_path / "reference" / "notes.txt").read_text() == "mine"


def test_users_report_is_not_overwritten(campaign, tmp_path):
    (campaign.fresh(tmp_path) / "report.html").write_text("mine")
    with pytest.raises(mx.InputError, match="report.html was not written by meg_xr"):
        campaign.finish(tmp_path)
    assert (tmp_path / "report.html").read_text() == "mine"


def test_every_control_and_test_reaches_the_store_and_the_report(tmp_path):
    words = mx.simulate.stories().groupby("story").head(110)
    effect = mx.simulate.Effect(mx.features.length(words), strength=0.4)
    size = {"subjects": 6, "sessions": 2, "n_sensors": 16, "tmin": 0.25, "tmax": 0.35}
    epochs = mx.simulate.epochs(words, effect, out=tmp_path / "epochs.zarr", **size)
    np.save(tmp_path / "mine.npy", words["duration"].to_numpy()[:, None])
    bert = {"kind": "contextual", "model": SMALL_BERT, "layer": 1}
    study = write_study(
        tmp_path / "study.yaml",
        out="out",
        data={"epochs": "epochs.zarr", "score": {"text": "(?!the$).*"}},
        features={"timing": {"kind": "timing"}, "around": {"kind": "neighbours", "of": "timing"}},
        models={
            "length": {"kind": "length", "beyond": "timing", "save": ["weights", "predictions"]},
            "mine": {"kind": "table", "source": "mine.npy"},
            "bert{context}": bert | {"context": [1, 2], "components": 5},
            "rest": {"kind": "residual", "of": "bert2", "removed": "bert1"},
            "joint": {"kind": "joint", "of": ["length", "around"], "partition": True},
        },
        encoding={"ceiling": True},
        test={
            "n_permutations": 200,
            "clusters": True,
            "correction": "cluster",
            "compare": [["length", "bert1"]],
        },
        compute={"cluster": "threads"},
    )
    mx.run_study(study)
    results = xr.open_zarr(tmp_path / "out" / "results.zarr").load()
    assert set(results) == set(VARIABLES) - {"curve", "p_curve"}
    scored = epochs.isel(session=0, word=epochs.text != "the")
    direct = mx.encode(scored, mx.features.contextual(words, SMALL_BERT, layer=1, context=2), components=5)
    np.testing.assert_allclose(mx.select(results, kind="contextual", context=2).r2, direct.r2, atol=1e-5)
    assert results.p_better.min() <= 0.05
    assert results.unique.mean(["subject", "time"]).max("sensor").idxmax() == "joint: length"
    predicted = xr.open_zarr(tmp_path / "out" / "results.zarr", group="predictions/length").predictions
    evoked = predicted.mean("word").transpose("subject", "sensor", "time")
    np.testing.assert_allclose(evoked, results.evoked_predicted[0], atol=1e-18)
    assert json.loads(results.attrs["study"])["test"]["n_permutations"] == 200
    figures = {path.stem for path in (tmp_path / "out" / "figures").glob("*.pdf")}
    assert {"clusters", "population", "comparisons", "beyond_nuisance", "variance", "ceiling"} <= figures


@pytest.mark.parametrize("source", ["recordings", "epochs"])
def test_files_outside_bids_give_the_bids_result(campaign, tmp_path, monkeypatch, source):
    import mne

    monkeypatch.setattr(running, "write_report", lambda *_: None)
    raws = sorted(path for path in campaign.folder.glob("bids/sub-01/**/*_meg.*") if path.suffix != ".json")
    tables = [next(path.parent.glob(path.name.rpartition("_")[0] + "_events.tsv")) for path in raws]
    data = [{"raw": str(raw), "words": str(table)} for raw, table in zip(raws, tables, strict=True)]
    if source == "epochs":
        ours = mx.make_epochs(campaign.folder / "bids", subjects=["01"]).isel(subject=0)
        metadata = pd.DataFrame({"word": ours.text.values, "story": ours.story.values})
        info = mne.create_info(list(ours.sensor.values), 100, "mag")
        data = str(tmp_path / "sub-01-epo.fif")
        mne.EpochsArray(ours.values, info, tmin=-0.2, metadata=metadata, verbose="error").save(data)
    settings = {
        "models": {"length": {"kind": "length"}},
        "test": {"null": "none"},
        "compute": {"cluster": "threads"},
    }
    mx.run_study(write_study(tmp_path / "study.yaml", out="out", data={source: data}, **settings))
    r2 = xr.open_zarr(tmp_path / "out" / "results.zarr").r2
    np.testing.assert_allclose(r2[0, 0], campaign.expected.r2[0, 0], atol=1e-5)


def test_slopes_are_adjusted_as_the_test_is_and_a_dependent_model_goes_without(tmp_path):
    words = mx.simulate.stories().groupby("story").head(100)
    effect = mx.simulate.Effect(mx.features.length(words))
    epochs = mx.simulate.epochs(words, effect, n_sensors=2, out=tmp_path / "epochs.zarr")
    models = {
        "length": {"kind": "length", "beyond": "frequency"},
        "twice": {"kind": "stack", "of": ["length", "again"]},
        "wide": {"kind": "random", "dimensions": 21},
    }
    study = write_study(
        tmp_path / "study.yaml",
        out="out",
        data={"epochs": "epochs.zarr"},
        features={"frequency": {"kind": "frequency"}, "again": {"kind": "length"}},
        models=models,
        test={"n_permutations": 99, "deconvolve": False},
        compute={"cluster": "threads"},
    )
    mx.run_study(study)
    results = xr.open_zarr(tmp_path / "out" / "results.zarr").load()
    nuisance = mx.features.frequency(words)
    direct = mx.slopes(epochs, mx.features.length(words), nuisance=nuisance, deconvolve=False)
    np.testing.assert_allclose(results.slope, direct.slope, rtol=1e-5)
    assert not results.deconvolved.any() and not results.slope_deconvolved.any()
    assert "'twice' has no slopes" in results.notes


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        ({"kind": "joint", "of": ["length", "random"], "components": 2}, "penalty per band"),
        ({"kind": "joint", "of": ["length"], "partition": True}, "two or more bands"),
    ],
)
def test_check_refuses_bands_that_a_run_would(campaign, tmp_path, model, cause):
    settings = yaml.safe_load(campaign.study.read_text()) | {"data": {"bids": str(campaign.folder / "bids")}}
    settings["models"]["odd"] = model
    with pytest.raises(mx.InputError, match=cause):
        running.inspect_study(load_study(write_study(tmp_path / "study.yaml", **settings)))
