"""Results and their report are replaced as one, and what the user put beside or inside them is kept."""

import errno
import fcntl
import json
import multiprocessing
import os
import signal
import time
import uuid
from concurrent.futures import ThreadPoolExecutor

import dask
import dask.array as da
import mne
import numpy as np
import pytest
import xarray as xr
import zarr

import meg_xr as mx
from meg_xr.store import Folder, locked, locks, open_local_dataset, write_dataset
from meg_xr.study import publishing
from meg_xr.study.publishing import group_name, open_results, report_again, write_report, write_results
from meg_xr.study.status import clean
from tests.arrays import computed

pytestmark = pytest.mark.filterwarnings(
    "ignore::UserWarning", "ignore::FutureWarning", "ignore::DeprecationWarning"
)

OLD = xr.Dataset(
    {"r2": (("model", "time"), [[1.0, 2.0]]), "p": ("time", [np.nan, np.nan]), "n": 3},
    {"model": ["old"], "time": [0, 1]},
    {"name": "old"},
)
NEW = xr.Dataset(
    {"r2": (("model", "time"), [[3.0, 4.0], [5.0, 6.0]]), "r": ("time", [7.0, 8.0]), "n": 4},
    {"model": ["new", "newer"], "time": [0, 1]},
    {"name": "new"},
)


@pytest.fixture(autouse=True)
def quick_drawing(monkeypatch):
    def render(results):
        name = results.attrs["name"]
        return dict.fromkeys(["report.html", "figures/both.png", f"figures/{name}.png"], name.encode())

    monkeypatch.setattr(mx.viz, "render", render)


def publish(results, out):
    folder = Folder.claim(out)
    with locked(folder):
        write_results(results, {f"weights/{results.attrs['name']}": results[["n"]]}, folder)
        write_report(folder)


def opened(out, **options):
    return xr.open_zarr(f"{out}/results.zarr", chunks=None, **options).load()


@pytest.mark.parametrize("remote", [False, True], ids=["disk", "object store"])
def test_after_every_step_of_publishing_all_is_of_one_run_and_a_rerun_finishes(tmp_path, monkeypatch, remote):
    """A copy taken between two steps is what a kill there would leave."""
    base = f"memory://{uuid.uuid4().hex}" if remote else str(tmp_path)
    publish(OLD, out := f"{base}/out")
    zarr.open_group(f"{out}/results.zarr", mode="r+", use_consolidated=False)["r2"].attrs["mine"] = 1
    folder, states = Folder(out), []

    def copying(method):
        def step(self, *args, **options):
            method(self, *args, **options)
            names = [name for name in folder.files() if not name.startswith(("units", "journal", ".meg_xr-"))]
            if (state := {name: folder.read(name) for name in names}) not in states[-1:]:
                states.append(state)

        return step

    with monkeypatch.context() as patch:
        for name in ("write", "take", "remove"):
            patch.setattr(Folder, name, copying(getattr(Folder, name)))
        publish(NEW, out)
    seen = []
    for number, state in enumerate(states):
        left = Folder.claim(f"{base}/{number}")
        for name, content in state.items():
            left.write(name, content)
        found = opened(left.location)
        seen.append(name := found.attrs["name"])
        expected = {"old": OLD, "new": NEW}[name]
        xr.testing.assert_equal(found, expected)
        assert {content for file, content in state.items() if file.startswith(("report", "figures"))} <= {
            name.encode()
        }
        if number % 6 == 3 * remote:
            xr.testing.assert_equal(open_results(left), expected)
            for variable, array in zarr.open_group(
                left.url("results.zarr"), mode="r", use_consolidated=False
            ).arrays():
                np.testing.assert_array_equal(array[...], expected[variable])
            publish(NEW, left.location)
            xr.testing.assert_equal(after := opened(left.location), NEW)
            assert after.r2.attrs["mine"] == 1
            assert len(left.files("results.zarr")) == len(folder.files("results.zarr"))
    assert seen == sorted(seen, reverse=True) and set(seen) == {"old", "new"}


def test_all_that_the_user_added_survives(tmp_path):
    publish(OLD, tmp_path)
    store = tmp_path / "results.zarr"
    xr.Dataset({"rating": ("item", [3, 5])}).to_zarr(store, group="weights/old/mine")
    opened(tmp_path).assign(window=("time", [True, False])).drop_attrs().to_zarr(store, mode="a")
    root = zarr.open_group(store, mode="r+", use_consolidated=False)
    root.attrs["reviewed"], root["r2"].attrs["scale"] = "yes", 2
    root.create_array("nameless", data=np.arange(3))
    for name in ("notes.txt", "2024", "p/why.txt"):
        (store / name).write_text("mine")
    xr.testing.assert_equal(found := open_results(Folder(tmp_path)), OLD)
    assert found.attrs == {"name": "old", "reviewed": "yes"}
    for results in (NEW, OLD, NEW):
        publish(results, tmp_path)
    found = opened(tmp_path)
    xr.testing.assert_equal(found, NEW.assign(window=("time", [True, False])))
    assert (found.attrs["reviewed"], found.r2.attrs["scale"]) == ("yes", 2)
    assert opened(tmp_path, group="weights/old/mine").rating.values.tolist() == [3, 5]
    assert zarr.open_array(store / "nameless")[:].tolist() == [0, 1, 2]
    assert [(store / name).read_text() for name in ("notes.txt", "2024", "p/why.txt")] == ["mine"] * 3
    xr.testing.assert_equal(open_results(Folder(tmp_path)), NEW)


@pytest.mark.parametrize(
    ("edit", "named"),
    [
        (
            lambda root: root.create_array("rank", data=np.ones(1), dimension_names=["model"]),
            "rank runs along 'model'",
        ),
        (
            lambda root: root.create_array("r", data=np.ones(2), dimension_names=["time"]),
            "zarr/r was not written",
        ),
        (lambda root: root["r2"].__setitem__((0, 0), 9), "r2 has been changed"),
        (lambda root: root.create_array("r2", data=np.ones(4), overwrite=True), "r2 has been changed"),
        (lambda root: root.attrs.update(name="mine"), "attribute 'name'"),
        (lambda root: root["p"].attrs.update(note="mine"), "attribute 'note'"),
        (
            lambda root: (root.store.root.parent / "figures/old.png").write_text("mine"),
            "old.png was not written",
        ),
    ],
)
def test_what_cannot_survive_stops_the_run_by_name_and_nothing_changes(tmp_path, edit, named):
    publish(OLD, tmp_path)
    edit(zarr.open_group(tmp_path / "results.zarr", mode="r+", use_consolidated=False))
    before = {name: Folder(tmp_path).read(name) for name in Folder(tmp_path).files()}
    with pytest.raises(mx.InputError, match=named):
        publish(NEW, tmp_path)
    assert {name: Folder(tmp_path).read(name) for name in Folder(tmp_path).files()} == before


@pytest.mark.parametrize("file", ["r2/c/0/0", "model/c/0", "n/c", "zarr.json"])
@pytest.mark.parametrize("kept", [None, 5], ids=["deleted", "cut"])
def test_damage_is_never_reported_and_a_rerun_mends_it(tmp_path, file, kept):
    publish(OLD, tmp_path)
    path = tmp_path / "results.zarr" / file
    path.unlink() if kept is None else path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(mx.WorkError, match=f"results.zarr/{file.split('/')[0]}.* is missing or damaged"):
        report_again(Folder(tmp_path))
    publish(OLD, tmp_path)
    xr.testing.assert_identical(open_results(Folder(tmp_path)), OLD)


def test_unchanged_variables_stay_readable_through_a_lazy_handle(tmp_path):
    publish(OLD, tmp_path)
    handle = xr.open_zarr(tmp_path / "results.zarr")
    publish(OLD.assign(r=NEW.r), tmp_path)
    xr.testing.assert_equal(handle.load(), OLD)


def scores(read=lambda block, model: block):
    """Lazy, with two variables that come from one read for each model and subject; and the same in memory."""
    values = np.random.default_rng(0).normal(size=(4, 3, 2, 5, 6))
    source = da.from_array(values, (1, 1, -1, -1, -1))
    source = source.map_blocks(lambda block, block_id: read(block, block_id[0]), meta=values)
    dims = ["model", "subject", "fold", "sensor", "time"]
    folds = [xr.DataArray(array, dims=dims) for array in (source, values)]
    return [xr.Dataset({"r2_fold": x, "r2": x.isel(fold=0)}, attrs={"name": "lazy"}) for x in folds]


def test_lazy_results_are_read_once_by_model_and_never_on_the_cluster(tmp_path, monkeypatch):
    monkeypatch.setattr(publishing, "_CHUNK_BYTES", 1000)
    models = []
    lazy, loaded = scores(lambda block, model: models.append(model) or block)
    with dask.config.set(
        {"scheduler": lambda *_, **__: pytest.fail("cluster"), "array.rechunk.method": "p2p"}
    ):
        write_results(lazy, {"one": xr.Dataset({"n": ((), da.ones(()))})}, Folder.claim(tmp_path))
    assert models == np.repeat(range(4), 3).tolist()
    xr.testing.assert_equal(found := opened(tmp_path), loaded)
    assert (found.r2.encoding["chunks"], found.r2_fold.encoding["chunks"]) == ((1, 3, 5, 6), (1, 2, 2, 5, 6))
    assert opened(tmp_path, group="one").n == 1


def test_a_rerun_stages_only_the_chunks_that_changed_and_draws_only_other_results(tmp_path, monkeypatch):
    lazy, loaded = scores()
    write_results(lazy, {}, folder := Folder.claim(tmp_path))
    write_report(folder)
    written, write = [], Folder.write
    monkeypatch.setattr(Folder, "write", lambda *args: written.append(args[1]) or write(*args))
    for changed in ([], ["r2/c/2/0/0/0"]):
        loaded["r2"] = loaded.r2.copy()
        loaded.r2[2] += len(changed)
        with computed() as units:
            write_results(loaded, {}, folder)
            write_report(folder)
        assert [name for name in written if name.startswith(("r2/c", "r2_fold/c"))] == changed
        assert len(units) == len(changed)
        xr.testing.assert_equal(open_results(folder), loaded)


def test_a_chunk_lost_after_opening_does_not_read_as_nan(tmp_path):
    publish(OLD, tmp_path)
    results = open_results(Folder(tmp_path))
    (tmp_path / "results.zarr/r2/c/0/0").unlink()
    with pytest.raises(mx.WorkError, match="r2/c/0/0 is missing"):
        results.load()


def test_epochs_that_lost_a_chunk_do_not_read_as_bad_sensors(tmp_path):
    write_dataset(NEW, store := tmp_path / "a::b.zarr")
    xr.testing.assert_equal(open_local_dataset(store), NEW)
    (store / "r2/c/0/0").unlink()
    with pytest.raises(mx.InputError, match="r2/c/0/0 is missing"):
        open_local_dataset(store)


@pytest.mark.parametrize("name", ["a::b", "file:a", "a[12]*", "memory://{}/a::b", "memory://{}/a[12]"])
def test_a_folders_name_is_taken_literally(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    name = name.format(tmp_path.name)
    parent = Folder(name.rpartition("/")[0] or tmp_path)
    parent.write("a1/figures/old.png", b"mine")
    for results in (OLD, NEW):
        publish(results, name)
    xr.testing.assert_equal(open_results(Folder(name)), NEW)
    assert set(parent.names()) == {"a1", name.rpartition("/")[2]}
    assert parent.read("a1/figures/old.png") == b"mine"


def test_any_model_name_gets_a_group_of_its_own(tmp_path):
    plain = {"bert 5": "bert 5", "a/b.c": "a%2Fb%2Ec", "é": "%C3%A9", "n" * 255: "n" * 255}
    names = [
        *plain,
        "n" * 256,
        "n" * 257,
        "語" * 40,
        "",
        " ",
        "..",
        "zarr.json",
        "a\\b",
        "Case",
        "case",
        "\ud800",
    ]
    groups = {name: group_name(name, names) for name in names}
    assert plain.items() <= groups.items()
    assert len({group.lower() for group in groups.values()}) == len(names)
    parts = {f"weights/{group}": xr.Dataset({"w": number}) for number, group in enumerate(groups.values())}
    write_results(OLD, parts, Folder.claim(tmp_path))
    assert [opened(tmp_path, group=group).w.item() for group in parts] == list(range(len(names)))


def test_overlapping_runs_take_turns_without_flock(tmp_path, monkeypatch):
    def unsupported(*_):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr(fcntl, "flock", unsupported)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(publish, [OLD, NEW] * 2, [Folder.claim(tmp_path).location] * 4))
    found = open_results(Folder(tmp_path))
    xr.testing.assert_equal(found, {"old": OLD, "new": NEW}[(tmp_path / "report.html").read_text()])


def die_holding_the_lock(out):
    with locked(Folder(out)):
        os.kill(os.getpid(), signal.SIGKILL)


@pytest.mark.parametrize("here", [True, False], ids=["this machine", "another"])
def test_a_killed_runs_lock_is_broken(tmp_path, monkeypatch, here):
    process = multiprocessing.get_context("fork").Process(target=die_holding_the_lock, args=[tmp_path])
    process.start()
    process.join()
    assert len(list(tmp_path.iterdir())) == 1
    if not here:
        monkeypatch.setattr(locks.socket, "gethostname", lambda: "elsewhere")
        monkeypatch.setattr(locks, "_ABANDONED_SECONDS", 0.3)
    start = time.monotonic()
    with locked(Folder(tmp_path)):
        assert 0.3 * (not here) < time.monotonic() - start < 10
    assert not list(tmp_path.iterdir())


def test_clean_keeps_converted_epochs_and_what_calls_stored(tmp_path):
    words = mx.simulate.stories().groupby("story").head(30)
    values = np.random.default_rng(0).normal(size=(120, 2, 3))
    epochs = mne.EpochsArray(values, mne.create_info(2, 100, "mag"), metadata=words, verbose="error")
    epochs.save(tmp_path / "a-epo.fif", verbose="error")
    study = {
        "out": "out",
        "data": {"epochs": "a-epo.fif", "score": {"text": "(?!the$).*"}},
        "models": {"length": {"kind": "length"}},
        "test": {"null": "none"},
        "compute": {"cluster": "threads"},
    }
    (tmp_path / "study.yaml").write_text(json.dumps(study))
    mx.run_study(tmp_path / "study.yaml")
    mx.from_mne(tmp_path / "a-epo.fif", picks=["0"], out=(out := tmp_path / "out"))
    assert clean(out, None) == (0, 0)
    assert clean(out, None, everything=True)[0] == 1
    with computed() as units:
        mx.run_study(tmp_path / "study.yaml")
    assert units == []
