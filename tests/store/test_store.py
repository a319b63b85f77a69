import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr

import meg_xr as mx
from meg_xr.scheduling import Unit, run
from meg_xr.store import Folder, Output, digest, file_digest, remove_unused, write_dataset
from tests.arrays import computed

VALUES = np.arange(35.0).reshape(5, 7)


def unit(number=0):
    output = Output({"data": VALUES + number}, {"number": number}, {"data": (2, 4)})
    return Unit(lambda: output, kind="test", label=str(number), inputs={"number": number})


def stored(out):
    return run([one := unit()], out)[one]


def test_unit_is_a_plain_zarr_group(tmp_path):
    result = stored(tmp_path)
    np.testing.assert_array_equal(
        zarr.open_group(tmp_path / result.manifest["group"], mode="r")["data"][:], VALUES
    )
    np.testing.assert_array_equal(result.lazy("data")[1:4, 3:], VALUES[1:4, 3:])


def flip(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


DAMAGE = [flip, lambda path: path.unlink(), lambda path: path.write_bytes(path.read_bytes()[:-8])]


@pytest.mark.parametrize("damage", DAMAGE)
def test_damaged_chunk_is_never_read_and_is_redone(tmp_path, damage):
    result = stored(tmp_path)
    damage(tmp_path / result.manifest["group"] / "data" / "c.1.0")
    with pytest.raises(mx.WorkError, match="missing or damaged"):
        result.lazy("data").compute()
    with computed() as units:
        np.testing.assert_array_equal(stored(tmp_path).read("data"), VALUES)
    assert len(units) == 1


@pytest.mark.parametrize("damage", DAMAGE)
def test_damaged_manifest_is_redone(tmp_path, damage):
    stored(tmp_path)
    damage(next(tmp_path.glob("units/test/*.json")))
    with computed() as units:
        assert stored(tmp_path).attrs == {"number": 0}
    assert len(units) == 1


def test_cleaning_keeps_used_units_and_foreign_files(tmp_path):
    units = [unit(number) for number in range(3)]
    run(units, tmp_path)
    (notes := tmp_path / "units" / "test" / "notes.json").write_text("mine")
    assert remove_unused(Folder(tmp_path), {units[0].key})[0] == 2
    with computed() as redone:
        run(units, tmp_path)
    assert sorted(one.label for one in redone) == ["1", "2"]
    assert notes.read_text() == "mine"


def test_newer_format_is_refused(tmp_path):
    Folder.claim(tmp_path).write_record(".meg_xr-store.json", {"format": 2, "versions": {"meg_xr": "9"}})
    with pytest.raises(mx.InputError, match="upgrade meg_xr"):
        stored(tmp_path)


@pytest.mark.filterwarnings("error")
def test_dataset_is_replaced_whole_checksummed_and_never_written_over_other_files(tmp_path):
    path = tmp_path / "results.zarr"
    write_dataset(xr.Dataset({"old": ("x", [1.0])}), path)
    write_dataset(xr.Dataset({"new": ("x", [1.0, 2.0])}, coords={"x": ["a", "longer"]}), path)
    assert list(xr.open_zarr(path)) == ["new"]
    assert xr.open_zarr(path).new.compute().idxmax() == "longer"
    flip(path / "new" / "c" / "0")
    with pytest.raises(ValueError, match="checksum"):
        xr.open_zarr(path).load()
    with pytest.raises(mx.InputError, match="not written by meg_xr"):
        write_dataset(xr.Dataset(), tmp_path)


def test_digests_follow_content():
    table = pd.DataFrame({"text": ["a", "b"], "onset": [1.0, 2.0]})
    assert digest({"a": 30, "b": table}) == digest({"b": table.astype({"text": object}), "a": 30.0})
    different = [
        table,
        table[::-1],
        table.assign(text=["ab", ""]),
        VALUES,
        VALUES.T,
        ["1"],
        [1],
        [[1]],
        None,
        0.1,
    ]
    assert len({digest(value) for value in different}) == len(different)


def test_edited_large_file_gets_a_new_digest(tmp_path):
    (path := tmp_path / "raw.con").write_bytes(bytes(33_000_000))
    before = file_digest(path, tmp_path / "out")
    assert file_digest(path, tmp_path / "out") == before == file_digest(path)
    flip(path)
    assert file_digest(path, tmp_path / "out") != before
