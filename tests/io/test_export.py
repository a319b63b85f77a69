import mne
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import meg_xr as mx
from meg_xr.io import export
from meg_xr.io.sensors import sensor_coords


@pytest.fixture
def scores():
    info = mne.create_info(["Fz", "Cz", "Pz", "Oz"], 100, "eeg").set_montage("easycap-M1")
    values = np.random.default_rng(0).standard_normal((2, 4, 5)).astype(np.float32)
    values[:, 2] = np.nan
    models = np.array(["=cmd()", 'a,"b"'], dtype=object)
    coords = {"model": models, "time": np.arange(-2, 3) / 100, **sensor_coords(info)}
    dims = ("model", "sensor", "time")
    return xr.Dataset(
        {"r2": (dims, values), "r": (dims, -values)}, coords, {"done": True, "grid": {"a": None}}
    )


def test_evoked_has_the_values_times_and_places_and_can_be_saved(scores, tmp_path):
    mx.to_evoked(scores.r2.isel(model=[0]).transpose()).save(tmp_path / "r2-ave.fif", verbose="error")
    evoked = mne.read_evokeds(tmp_path / "r2-ave.fif", verbose="error")[0]
    np.testing.assert_allclose(evoked.data, scores.r2[0].fillna(0))
    np.testing.assert_allclose(evoked.times, scores.time, atol=1e-7)
    np.testing.assert_allclose([ch["loc"][1] for ch in evoked.info["chs"]], scores.sensor_y, atol=1e-7)
    assert evoked.info["bads"] == ["Pz"]


def test_evoked_refuses_what_is_not_one_even_grid(scores):
    with pytest.raises(mx.InputError, match="Select or average"):
        mx.to_evoked(scores.r2)
    with pytest.raises(mx.InputError, match="evenly spaced"):
        mx.to_evoked(scores.r2.isel(model=0, time=[0, 1, 4]))


@pytest.mark.parametrize("rows_at_once", [3, 7, 1000])
def test_csv_has_a_row_per_point_and_no_formula(scores, tmp_path, monkeypatch, rows_at_once):
    monkeypatch.setattr(export, "_ROWS_AT_ONCE", rows_at_once)
    table = pd.read_csv(mx.to_csv(scores.chunk(sensor=2), tmp_path / "scores.csv"))
    expected = scores.reset_coords(drop=True).to_dataframe(["model", "sensor", "time"]).reset_index()
    pd.testing.assert_frame_equal(table, expected.replace("=cmd()", "'=cmd()"), check_dtype=False)


def test_csv_keeps_what_was_selected_and_says_what_it_leaves_out(scores, tmp_path):
    point = pd.read_csv(mx.to_csv(scores.r2.isel(model=1, sensor=0, time=0), tmp_path / "point.csv"))
    assert point.iloc[0].to_dict() == pytest.approx(
        {"model": 'a,"b"', "sensor": "Fz", "time": -0.02, "r2": scores.r2.values[1, 0, 0]}
    )
    with pytest.warns(UserWarning, match="r2_fold"):
        mx.to_csv(scores.assign(r2_fold=scores.r2.expand_dims(fold=2)), tmp_path / "all.csv")


def test_netcdf_reads_back_whole(scores, tmp_path):
    with xr.open_dataset(mx.to_netcdf(scores.chunk(model=1), tmp_path / "scores.nc")) as read:
        xr.testing.assert_equal(read, scores)
        assert read.attrs == {"done": "true", "grid": '{"a": null}'}
    assert scores.attrs["done"] is True


@pytest.mark.parametrize("write", [export.to_csv, export.to_netcdf])
def test_no_file_is_replaced_unasked(scores, tmp_path, write):
    path = tmp_path / "mine"
    path.write_text("notes")
    with pytest.raises(mx.InputError, match="overwrite=True"):
        write(scores, path)
    assert path.read_text() == "notes"
    write(scores, path, overwrite=True)
    assert path.stat().st_size > 100 and list(tmp_path.iterdir()) == [path]
