#!/usr/bin/env bash
# Run a small study on a real one-node SLURM, inside a network namespace, and compare it with a run in one process.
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

PATH=$PWD/.venv/bin:$PATH timeout 300 python - "$dir" <<'END'
import subprocess
import sys
from pathlib import Path

import xarray as xr

from benchmarks.faults import Campaign, same

folder = Path(sys.argv[1]) / "study"
campaign = Campaign(folder)
with campaign.study.open("a") as file:
    file.write(f"  jobs: {{interface: lo, log_directory: {folder}/logs, shared_temp_directory: {folder}/keys}}\n")
batch = ["sbatch", "--wait", "--output", folder / "driver.log", "pipelines/slurm.sbatch"]
job = subprocess.run([*batch, campaign.study, "--out", folder / "slurm", "--cluster", "slurm", "--workers", "2"])
print((folder / "driver.log").read_text())
job.check_returncode()
same(xr.open_zarr(folder / "slurm" / "results.zarr").load(), campaign.expected)
print(f"A driver job and {len(list(folder.glob('logs/*.err')))} worker jobs gave the single-process result.")
END
