import os
import uuid

import psutil
import pytest
import s3fs
import xarray as xr
from moto.server import ThreadedMotoServer

from tests.studies import COMMAND, dask_processes, same, started, wait_until


def finished(campaign, out, *flags, **options):
    with campaign.launch(out, *flags, **options) as run:
        output = run.communicate(timeout=180)[0]
    assert run.returncode == 0, output
    return xr.open_zarr(f"{out}/results.zarr").load()


def test_default_run_listens_on_loopback_only(campaign, tmp_path):
    out, hosts = campaign.fresh(tmp_path / "out"), []
    with campaign.launch(out) as run:
        wait_until(lambda: any(out.glob("units/epochs/*.json")))
        driver = psutil.Process(run.pid)
        for process in [driver, *driver.children(recursive=True)]:
            hosts += [one.laddr.ip for one in process.net_connections() if one.status == psutil.CONN_LISTEN]
        assert run.wait(180) == 0
    assert len(hosts) >= 5  # the scheduler, two nannies and two workers
    assert set(hosts) == {"127.0.0.1"}
    same(xr.open_zarr(out / "results.zarr").load(), campaign.expected)


@pytest.fixture
def bucket(monkeypatch):
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    endpoint = f"http://127.0.0.1:{server.get_host_and_port()[1]}"
    settings = {
        "AWS_ACCESS_KEY_ID": "test",
        "AWS_SECRET_ACCESS_KEY": "test",
        "AWS_DEFAULT_REGION": "us-east-1",
    }
    for name, value in (
        settings | {"AWS_ENDPOINT_URL": endpoint, "AWS_EC2_METADATA_DISABLED": "true"}
    ).items():
        monkeypatch.setenv(name, value)
    s3fs.S3FileSystem().mkdir(name := uuid.uuid4().hex)
    yield f"s3://{name}"
    server.stop()


def test_separate_scheduler_and_workers_writing_to_s3_give_the_single_process_result(
    campaign, tmp_path, bucket
):
    with dask_processes(tmp_path) as (address, _):
        same(finished(campaign, f"{bucket}/study", "--scheduler", address), campaign.expected)
    results, computed = campaign.finish(f"{bucket}/study")
    same(results, campaign.expected)
    assert computed == {}


def test_generated_slurm_job_runs_over_tls(campaign, tmp_path):
    """A shell stands in for the queue, and runs the script as dask-jobqueue wrote it."""
    programs = {
        "sbatch": f'cp "$1" {tmp_path}/job.sh\nbash {tmp_path}/job.sh >/dev/null 2>&1 &\necho $!',
        "scancel": 'kill "$1"',
        "squeue": "echo RUNNING",
    }
    for name, body in programs.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{body}\n")
        (tmp_path / name).chmod(0o755)
    jobs = f"  jobs: {{interface: lo, walltime: 1:00:00, shared_temp_directory: {tmp_path}/keys}}\n"
    study = campaign.study.with_name("slurm.yaml")
    study.write_text(campaign.study.read_text() + jobs)
    out, path = campaign.fresh(tmp_path / "out"), f"{tmp_path}{os.pathsep}{os.environ['PATH']}"
    with started(
        COMMAND,
        "run",
        study,
        "--out",
        out,
        "--cluster",
        "slurm",
        "--workers",
        1,
        env=os.environ | {"PATH": path},
    ) as run:
        output = run.communicate(timeout=180)[0]
    assert run.returncode == 0, output
    same(xr.open_zarr(out / "results.zarr").load(), campaign.expected)
    script = (tmp_path / "job.sh").read_text()
    assert "#SBATCH -t 1:00:00" in script
    assert "tls://127.0.0.1" in script
    assert "--nthreads 1" in script
