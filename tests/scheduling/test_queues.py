"""Shell scripts stand in for the queue's commands, and start real workers on loopback."""

import os
import signal
import time
from contextlib import suppress

import dask
import dask_jobqueue
import pytest

import meg_xr as mx
from meg_xr.scheduling import Task, Unit, queues, run, task_memory
from meg_xr.scheduling.workers import usable_memory
from meg_xr.store import Output

QUEUED = "echo 7"


@pytest.fixture
def slurm(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    for name in ("_TICK_SECONDS", "_GRACE_SECONDS", "_ENQUIRY_SECONDS"):
        monkeypatch.setattr(queues, name, 0.1)

    def start(sbatch, *, squeue="echo PENDING", workers=1):
        commands = {"sbatch": sbatch, "squeue": squeue, "scancel": 'echo "$1" >> cancelled'}
        for name, body in commands.items():
            (tmp_path / name).write_text(f"#!/bin/sh\ncd {tmp_path}\n{body}\n")
            (tmp_path / name).chmod(0o755)
        options = {"interface": "lo", "shared_temp_directory": str(tmp_path / "keys")}
        return queues.job_queue("slurm", workers=workers, cores=1, memory=2**30, options=options)

    yield start
    for pid in (tmp_path / "started").read_text().split() if (tmp_path / "started").exists() else []:
        with suppress(ProcessLookupError):
            os.killpg(int(pid), signal.SIGKILL)


def unit(*args, **options):
    return Unit(*args, kind="test", label="one", inputs={}, **options)


def test_a_job_that_expires_is_replaced(slurm, tmp_path):
    def expire_once():
        if not (tmp_path / "expired").exists():
            (tmp_path / "expired").touch()
            os.killpg(int((tmp_path / "started").read_text()), signal.SIGKILL)
        return {"answer": 42}

    with slurm('cp "$1" job.sh\nsetsid bash job.sh >/dev/null 2>&1 &\necho $! | tee -a started'):
        one = unit(Output, {}, Task(expire_once))
        assert run([one])[one].attrs == {"answer": 42}
    assert (tmp_path / "cancelled").read_text() == (tmp_path / "started").read_text()
    assert len((tmp_path / "started").read_text().split()) == 2


def test_a_refusal_ends_the_run_with_its_message_and_cancels_the_other_jobs(slurm, tmp_path):
    second_fails = (
        'if [ -e first ]; then echo "QOSMaxSubmitJobPerUserLimit" >&2; exit 1; fi\ntouch first\necho 7'
    )
    with (
        pytest.raises(mx.InputError, match="sbatch refused .*: QOSMaxSubmit"),
        slurm(second_fails, workers=2),
    ):
        pytest.fail("The run began.")
    assert (tmp_path / "cancelled").read_text() == "7\n"


def test_jobs_that_never_connect_end_any_wait(slurm):
    with (
        pytest.raises(mx.WorkError, match="3 jobs ended before their workers"),
        slurm(QUEUED, squeue=":") as client,
    ):
        client.submit(int).result(timeout=30)


def test_work_is_sized_for_jobs_that_are_still_queued_on_a_queue_that_does_not_answer(slurm, tmp_path):
    with slurm(QUEUED, squeue="echo 'Socket timed out' >&2; exit 1"):
        assert task_memory() == usable_memory(2**30)
        with pytest.raises(mx.InputError, match=r"the limit is 1\.1 GB"):
            run([unit(dict, memory=2e9)])
        time.sleep(0.5)
        assert not (tmp_path / "cancelled").exists()


def test_work_is_sized_by_the_first_worker_of_a_cluster_that_has_none_yet():
    with mx.local_cluster(workers=1, memory=1e9) as client:
        client.cluster.scale(0)
        while client.scheduler_info(n_workers=-1)["workers"]:
            time.sleep(0.02)
        client.cluster.adapt(minimum=0, maximum=1, interval="100ms", wait_count=100)
        assert task_memory() == usable_memory(1e9)


def script(kind, cores=None, memory=None, **options):
    chosen = queues.job_options(kind, *queues.job_worker_size(kind, cores, memory, options), options)
    for_the_cluster = {
        name: chosen.pop(name) for name in ("security", "shared_temp_directory", "scheduler_options")
    }
    job = getattr(dask_jobqueue, f"{kind.upper()}Cluster").job_cls("tls://127.0.0.1:1", name="job", **chosen)
    return job.job_script(), for_the_cluster


def test_the_users_jobqueue_yaml_is_respected_unless_the_study_says_otherwise():
    site = {
        "name": "lab",
        "cores": 8,
        "processes": 2,
        "memory": "32GiB",
        "queue": "long",
        "job-script-prologue": ["module load python"],
        "worker-extra-args": ["--worker-port", "9000:9100"],
        "scheduler-options": {"port": 9999},
        "shared-temp-directory": "/scratch/keys",
    }
    with dask.config.set({f"jobqueue.slurm.{name}": value for name, value in site.items()}):
        text, cluster = script("slurm", scheduler_options={"host": "127.0.0.1"})
        own, _ = script("slurm", 1, 2**30, processes=1, job_name="mine")
    for part in [
        "-J lab",
        "-p long",
        "task=8",
        "--mem=32G",
        "limit 16.00GiB",
        "module load python",
        "9000:9100",
    ]:
        assert part in text
    assert cluster["shared_temp_directory"] == "/scratch/keys"
    assert cluster["scheduler_options"] == {
        "dashboard_address": "127.0.0.1:0",
        "port": 9999,
        "host": "127.0.0.1",
    }
    assert all(part in own for part in ["-J mine", "task=1", "--mem=1G", "-p long"])


def test_sge_asks_for_memory_and_slots_unless_the_user_does():
    assert {"#$ -l mem_free=2048M", "#$ -pe smp 4"} <= set(script("sge", 4, 2**33)[0].splitlines())
    assert "-l arch=x86,mem_free=1024M" in script("sge", 1, 2**30, resource_spec="arch=x86")[0]
    own = script("sge", 4, 2**33, resource_spec="h_vmem=3G", job_extra_directives=["-pe threads 4"])[0]
    assert "h_vmem=3G" in own and "mem_free" not in own and "smp" not in own
