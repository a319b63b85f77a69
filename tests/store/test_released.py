"""A folder that version 0.1.0 wrote, by released/make.py."""

import tarfile
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
import zarr

import meg_xr as mx
from meg_xr.store import Folder, write_dataset
from meg_xr.study import running
from meg_xr.study.publishing import open_results, report_again
from meg_xr.study.status import status

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")


@pytest.fixture
def out(tmp_path):
    with tarfile.open(Path(__file__).parent / "released" / "0.1.0.tar.xz") as tar:
        tar.extractall(tmp_path, filter="data")
    return tmp_path / "out"


def test_it_opens_reports_and_reruns_keeping_the_users_additions(out, monkeypatch):
    store = out / "results.zarr"
    before = xr.open_zarr(store).load()
    xr.testing.assert_equal(open_results(Folder(out)), before)
    np.testing.assert_array_equal(mx.open_partial(out).r2, before.r2)
    assert status(out).state == "finished"

    before[["r2"]].rename(r2="my_copy").to_zarr(store, mode="a")
    zarr.open_group(store, mode="r+").attrs["reviewed"] = "yes"
    report_again(Folder(out))
    assert "length" in (out / "report.html").read_text()

    monkeypatch.setattr(running, "write_report", lambda *_: None)
    mx.run_study(out.with_name("study.yaml"))
    after = xr.open_zarr(store)
    np.testing.assert_allclose(after.r2, before.r2, atol=1e-6)
    np.testing.assert_array_equal(after.my_copy, before.r2)
    assert after.attrs["reviewed"] == "yes"
    assert xr.open_zarr(store, group="weights/length").weights.notnull().all()


@pytest.mark.parametrize("has_units", [True, False])
def test_a_lost_chunk_is_told_from_those_that_were_never_written(out, has_units):
    if not has_units:
        Folder(out).remove("units")
    assert not (out / "results.zarr/layer/c").exists()
    assert open_results(Folder(out)).layer.isnull().all()
    Folder(out).remove("results.zarr/p_fwe/c")
    with pytest.raises(mx.WorkError, match="p_fwe/c/0/0/0/0 is missing"):
        open_results(Folder(out))


def test_a_fit_that_it_stored_for_the_wrong_data_is_not_served(out):
    epochs = mx.from_mne(out.with_name("one-epo.fif"), out=out)
    length = mx.features.length(mx.to_words(epochs))
    served, truth = (mx.encode(epochs, length, folds=5, out=folder).r2 for folder in (out, None))
    assert truth.max() > 0.4
    np.testing.assert_allclose(served, truth, atol=1e-6)


def test_its_simulated_epochs_are_replaced_whole(out):
    write_dataset(xr.Dataset({"other": ("x", [1.0])}), store := out.with_name("sim.zarr"))
    assert sorted(path.name for path in store.iterdir()) == ["other", "zarr.json"]
