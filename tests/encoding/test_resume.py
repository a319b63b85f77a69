import logging

import pytest
import xarray as xr

import meg_xr as mx
from tests.arrays import computed, problem

pytestmark = pytest.mark.filterwarnings("ignore::meg_xr.AnalysisWarning")


def analyse(epochs, features, out, n_permutations=2500, **options):
    with computed() as units:
        scores = mx.encode(epochs, features, out=out, **options)
        tests = mx.permutation_test(epochs, features, n_permutations=n_permutations, out=out)
    work = {kind: count for kind, count in units.kinds.items() if kind != "check"}
    return xr.merge([scores, tests], compat="equals"), work


def test_only_new_work_is_computed(tmp_path):
    epochs, features = problem(subjects=3)
    two, one = epochs.isel(subject=[0, 1]), {"a": features}
    first, work = analyse(two, one, tmp_path)
    assert work == {"fit": 2, "null": 2, "group": 1}
    again, work = analyse(two, one, tmp_path)
    assert work == {}
    xr.testing.assert_identical(first, again)
    assert analyse(epochs, one, tmp_path)[1] == {"fit": 1, "null": 1, "group": 1}
    both = one | {"b": features**2}
    assert analyse(epochs, both, tmp_path)[1] == {"fit": 3, "null": 3, "group": 1}
    assert analyse(epochs, both, tmp_path, alphas=[1, 2])[1] == {"fit": 6}
    grown, work = analyse(epochs, both, tmp_path, n_permutations=5000)
    assert work == {"null": 6, "group": 2}
    xr.testing.assert_allclose(grown, analyse(epochs, both, None, n_permutations=5000)[0], atol=1e-6)


def test_one_changed_value_is_never_served_stale(tmp_path, caplog):
    epochs, features = problem(sensors=64, times=64, subjects=2)
    mx.encode(epochs, {"a": features}, out=tmp_path)
    epochs[5, 40, 3, 1] += 10
    with computed() as units, caplog.at_level(logging.INFO, "meg_xr"):
        scores = mx.encode(epochs, {"a": features}, out=tmp_path)
    assert [unit.label for unit in units if unit.kind == "fit"] == ["a, subject 02, sensors 33-64"]
    assert "sensors 33-64: epochs changed" in caplog.text
    xr.testing.assert_allclose(scores, mx.encode(epochs, {"a": features}), atol=1e-6)


def test_shuffle_predictions_and_weights_reuse_the_stored_fit(tmp_path):
    epochs, features = problem(subjects=2)
    mx.encode(epochs, features, out=tmp_path)
    with computed() as units:
        mx.permutation_test(epochs, features, null="shuffle", n_permutations=50, out=tmp_path)
        lazy = [call(epochs, features, out=tmp_path) for call in (mx.predictions, mx.weights)]
    assert "fit" not in units.kinds
    for array, call in zip(lazy, (mx.predictions, mx.weights), strict=True):
        assert array.chunks
        xr.testing.assert_allclose(array, call(epochs, features))
