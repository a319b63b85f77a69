from collections import Counter

import dask.array as da
import numpy as np
import pytest
import xarray as xr
from threadpoolctl import threadpool_info, threadpool_limits

import meg_xr as mx
from meg_xr.scheduling import Read, Task, Unit, run
from meg_xr.scheduling.graph import Graph
from meg_xr.store import Folder, Output
from tests.arrays import problem

pytestmark = pytest.mark.filterwarnings("ignore::meg_xr.AnalysisWarning")


@pytest.mark.parametrize("null", [None, "sign-flip", "shuffle"])
def test_eight_models_read_the_responses_as_often_as_one(null):
    epochs, features = problem(sensors=40, times=64, subjects=2)
    reads = []

    def counted(chunk):
        reads.append(chunk.size)
        return chunk

    lazy = epochs.chunk(sensor=16, subject=1)
    lazy = lazy.copy(data=lazy.data.map_blocks(counted, meta=lazy.data._meta))
    totals = []
    for n_models in (1, 8):
        models = {str(number): features ** (number + 1) for number in range(n_models)}
        options = {"null": null, "n_permutations": 20} if null else {}
        call = mx.permutation_test if null else mx.encode
        reads.clear()
        found = call(lazy, models, **options)
        totals.append(sum(reads) / epochs.size)
        xr.testing.assert_allclose(found, call(epochs, models, **options), atol=1e-6)
    assert totals == [2, 2]  # once to check them, and once for all the models


@pytest.mark.parametrize(("null", "kind"), [("sign-flip", "null"), ("shuffle", "shuffle")])
def test_a_hundred_times_the_draws_leave_few_more_files(tmp_path, null, kind):
    epochs, features = problem(sensors=1, times=2)
    found, files = {}, {}
    for draws in (5000, 500_000):
        out = tmp_path / str(draws)
        found[draws] = mx.permutation_test(
            epochs, features * 0 + features[::-1].values, null=null, n_permutations=draws, out=out
        )
        files[draws] = sum(path.is_file() for path in out.rglob("*"))
        assert (out / "units" / kind).is_dir()
    assert files[500_000] <= 5 * files[5000]
    np.testing.assert_allclose(found[500_000].p, found[5000].p, atol=0.03)


def sweeps(holds, budget, array):
    read = Read(np.asarray, array)
    units = [
        Unit(Output, read, kind="test", label=str(n), inputs={"n": n}, model=str(n), holds=size)
        for n, size in enumerate(holds)
    ]
    return [len(step.tasks) - 1 for step in Graph(units, {}, None, 2 * budget, owned=False).steps]


def test_a_read_serves_only_the_models_that_fit_in_memory():
    lazy = da.zeros(3)
    assert sweeps([4e8] * 5, 1e9, lazy) == [2, 2, 1]
    assert sweeps([2e9] * 2, 1e9, lazy) == [1, 1]
    assert sweeps([1e8] * 20, 1e12, lazy) == [8, 8, 4]
    assert sweeps([1e6] * 20, 1e12, lazy) == [20]
    assert sweeps([1e6] * 2, 1e12, np.zeros(3)) == [1, 1]


def test_keys_are_readable_and_the_same_in_every_run(tmp_path):
    def keys(folder):
        shared = Task(dict)
        units = [Unit(Output, shared, kind="fit", label=f"subject {n}", inputs={"n": n}) for n in (1, 2)]
        graph = Graph(units, {}, folder and Folder(folder), 0, owned=False)
        return [node.key for step in graph.steps for node in graph.nodes(step)]

    assert keys(tmp_path) == keys(tmp_path)
    assert Counter(key[0].split("-")[0] for key in keys(tmp_path)) == {"dict": 1, "fit": 2}
    assert keys(tmp_path)[-1][1] == "subject 2"
    # Equal keys would let a scheduler serve one store's result for another, or for data that have no name.
    assert not set(keys(tmp_path)) & set(keys(tmp_path / "other"))
    assert not set(keys(None)) & set(keys(None))


def test_tasks_on_any_thread_set_the_blas_limit_and_give_it_back():
    def limit(*_):
        return max(pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas")

    with threadpool_limits(2, "blas"):
        narrow = [Task(limit, one_thread=True) for _ in range(8)]
        lone = Task(limit, narrow)
        found = run([*narrow, lone])
        assert [found[task] for task in (*narrow, lone)] == [1] * 8 + [2]
        assert limit() == 2
