import os
import signal

import numpy as np
import pytest

import meg_xr as mx
from meg_xr.study.status import status
from tests.faults import FAULTS
from tests.studies import same, wait_until


@pytest.mark.parametrize("fault", [fault for fault in FAULTS if fault != "kill driver"])
def test_rerun_after_a_fault_gives_the_undisturbed_result(campaign, fault):
    campaign.trial(fault, seed=FAULTS.index(fault))


@pytest.mark.parametrize(
    ("number", "code", "state"),
    [
        (signal.SIGKILL, -9, "killed"),
        (signal.SIGINT, 130, "interrupted"),
        (signal.SIGTERM, 143, "interrupted"),
    ],
)
def test_stopped_run_is_marked_partial_and_redoes_only_unfinished_units(
    campaign, tmp_path, number, code, state
):
    out = campaign.fresh(tmp_path / "out")
    with campaign.launch(out) as run:
        wait_until(lambda: len(list(out.glob("units/fit/*.json"))) >= 2)
        os.killpg(run.pid, number) if number != signal.SIGTERM else run.terminate()
        output = run.communicate(timeout=60)[0]
    assert run.returncode == code
    assert "Traceback" not in output
    assert not (out / "results.zarr").exists()
    stopped, partial = status(out), mx.open_partial(out)
    assert stopped.state == state
    assert partial.attrs["partial"].startswith("PARTIAL")
    np.testing.assert_array_equal(partial.r2.notnull().all("time"), partial.fit_done)
    assert partial.fit_done.any()
    results, computed = campaign.finish(out)
    same(results, campaign.expected)
    pending = {kind: count for kind, count in stopped.units.pending.items() if count}
    assert {kind: count for kind, count in computed.items() if kind != "report"} == pending
