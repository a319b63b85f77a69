#!/usr/bin/env bash
# Run a small study on a real one-node SLURM, inside a network namespace, and compare it with a run in one process.
# Then run a longer one in jobs that expire after a minute, and one that the queue refuses.
# Needs root, and Debian's slurm-wlm, munge and iproute2. From the checkout: benchmarks/slurm.sh
set -euo pipefail
if [ "${1:-}" != inside ]; then
    exec unshare --net --uts --pid --fork --mount-proc "$0" inside
fi
ip link set lo up
# SLURM resolves no name on a host whose only address is loopback.
ip link add node type veth peer name peer
ip address add 192.0.2.1/32 dev peer
ip link set node up
ip link set peer up
hostname localhost

dir=$(mktemp -d)
trap 'rm -rf "$dir"' EXIT
chmod 755 "$dir"
mungekey --create --keyfile "$dir/munge.key"
munged --force --key-file "$dir/munge.key" --socket "$dir/munge" --pid-file "$dir/munge.pid" \
    --log-file "$dir/munge.log" --seed-file "$dir/munge.seed"
export SLURM_CONF=$dir/slurm.conf
cat >"$SLURM_CONF" <<END
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmUser=root
AuthInfo=socket=$dir/munge
StateSaveLocation=$dir/state
SlurmdSpoolDir=$dir/spool
SlurmctldPidFile=$dir/slurmctld.pid
SlurmdPidFile=$dir/slurmd.pid
SlurmctldLogFile=$dir/slurmctld.log
SlurmdLogFile=$dir/slurmd.log
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
NodeName=localhost NodeAddr=127.0.0.1 CPUs=4 RealMemory=16000
PartitionName=normal Nodes=localhost Default=YES State=UP
END
printf 'CgroupPlugin=cgroup/v1\n' >"$dir/cgroup.conf"
mkdir "$dir/state" "$dir/spool"
slurmctld
slurmd -N localhost
for _ in $(seq 30); do
    [ "$(sinfo --noheader --format %t)" = idle ] && break
    sleep 1
done
[ "$(sinfo --noheader --format %t)" = idle ] || { tail "$dir"/slurm*.log; exit 1; }

PATH=$PWD/.venv/bin:$PATH timeout 1200 python - "$dir" <<'END'
import subprocess
import sys
import time
from pathlib import Path

import xarray as xr
import yaml

import meg_xr as mx
from tests.faults import Campaign
from tests.studies import same
from meg_xr.study.loading import load_study

folder = Path(sys.argv[1]) / "study"
campaign = Campaign(folder)


def submit(name, draws=2600, **jobs):
    """The driver's exit code and output, and the study file."""
    settings = yaml.safe_load(campaign.study.read_text()) | {"out": name}
    settings["test"]["n_permutations"] = draws
    jobs |= {"interface": "lo", "log_directory": f"{folder}/{name}-logs", "shared_temp_directory": f"{folder}/keys"}
    settings["compute"] = {"cluster": "slurm", "workers": 2, "jobs": jobs}
    (study := folder / f"{name}.yaml").write_text(yaml.safe_dump(settings, sort_keys=False))
    job = subprocess.run(["sbatch", "--wait", "--output", folder / f"{name}.log", "pipelines/slurm.sbatch", study])
    print(said := (folder / f"{name}.log").read_text())
    return job.returncode, said, study


def results(name):
    return xr.open_zarr(folder / name / "results.zarr").load()


assert submit("plain")[0] == 0
same(results("plain"), campaign.expected)
print(f"A driver job and {len(list(folder.glob('plain-logs/*.err')))} worker jobs gave the single-process result.")

start = time.monotonic()
code, said, _ = submit("refused", queue="absent")
assert code == 2 and "invalid partition" in said.lower()
print(f"A refused job ended the run within {time.monotonic() - start:.0f} s, with sbatch's message.")

# The pause leaves each job little of its minute to work in.
code, _, study = submit("expiring", 150_000, walltime="00:01:00", job_script_prologue=["sleep 45"])
logs = [log.read_text() for log in folder.glob("expiring-logs/*.err")]
expired = sum("DUE TO TIME LIMIT" in log for log in logs)
assert code == 0 and expired >= 2, f"exit code {code}; {expired} jobs expired"
mx.run_study(load_study(study, {"out": str(folder / "alone"), "compute.cluster": "threads"}))
same(results("expiring"), results("alone"))
print(f"{expired} of {len(logs)} jobs reached their wall time, and the study gave the single-process result.")
END
