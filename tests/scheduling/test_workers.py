import os
import signal

import pytest
import xarray as xr

import meg_xr as mx
from meg_xr.scheduling import Task, Unit, run, workers
from meg_xr.store import Output
from tests.arrays import computed, problem

pytestmark = pytest.mark.filterwarnings("ignore::meg_xr.AnalysisWarning")


@pytest.fixture(scope="module")
def client():
    with mx.local_cluster(workers=2, memory=1e9) as started:
        yield started


def unit(function, *args, label="one", **options):
    return Unit(function, *args, kind="test", label=label, inputs={"label": label}, **options)


def analyse(epochs, features, out=None):
    calls = (mx.encode, lambda *args, out: mx.permutation_test(*args, n_permutations=3000, out=out))
    return xr.merge([call(epochs, features, out=out) for call in calls], compat="equals")


EPOCHS, FEATURES = problem(sensors=40, times=64, subjects=2)


@pytest.fixture(scope="session")
def alone():
    return analyse(EPOCHS, FEATURES)


@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize("stored", [False, True])
def test_workers_give_the_single_process_result(alone, client, tmp_path, lazy, stored):
    before = client.run(lambda dask_worker: dask_worker.state.executed_count)
    results = analyse(EPOCHS.chunk(word=70) if lazy else EPOCHS, FEATURES, tmp_path if stored else None)
    xr.testing.assert_allclose(results, alone, atol=1e-6)
    after = client.run(lambda dask_worker: dask_worker.state.executed_count)
    assert all(after[worker] > before[worker] for worker in before)


def test_arrays_persisted_on_the_cluster_are_used_there(alone, client):
    results = analyse(EPOCHS.chunk(sensor=16).persist(), FEATURES.chunk().persist())
    xr.testing.assert_allclose(results, alone, atol=1e-6)


def test_unit_that_cannot_fit_is_refused_with_the_amount(client):
    with pytest.raises(mx.InputError, match=r"needs workers of 3\.7 GB, and the limit is 1\.0 GB"):
        run([unit(dict, memory=3e9)])


def test_failure_stops_only_the_units_that_need_it(client, tmp_path):
    broken = Task(int, "x")
    with computed() as units, pytest.raises(mx.WorkError, match="unit for bad failed: ValueError"):
        run([unit(Output, broken, label="bad"), unit(Output, {}, label="good")], tmp_path)
    assert len(units) == 2
    assert len(list(tmp_path.glob("units/test/*.json"))) == 1


def test_worker_with_another_version_is_refused(client, monkeypatch):
    monkeypatch.setattr(workers, "__version__", "0.0.0")
    with pytest.raises(mx.InputError, match="has meg_xr .*, not 0.0.0"):
        run([unit(Output, {})])


def test_worker_that_cannot_see_the_store_is_refused(client):
    with pytest.raises(mx.InputError, match="cannot see memory://mine"):
        run([unit(Output, {})], "memory://mine")


def test_paused_workers_become_a_message(client, monkeypatch):
    from distributed import Status

    def set_status(dask_worker, status):
        dask_worker.status = status

    monkeypatch.setattr(workers, "_STALL_SECONDS", 0.1)
    client.run(set_status, status=Status.paused)
    try:
        with pytest.raises(mx.WorkError, match="paused near its memory limit"):
            run([unit(Output, {})])
    finally:
        client.run(set_status, status=Status.running)


def test_task_that_kills_its_workers_becomes_a_message(client):
    with pytest.raises(mx.WorkError, match=r"workers died repeatedly .* memory limit \(1\.0 GB\)"):
        run([unit(lambda: os.kill(os.getpid(), signal.SIGKILL))])
