#!/usr/bin/env bash
# The driver of a study, as a job of its own; it submits the workers' jobs. On a login node:
#
#   meg-xr check pipelines/slurm.yaml      # also fetches the language models, for nodes that are offline
#   sbatch pipelines/slurm.sbatch pipelines/slurm.yaml
#
# If the wall time ends it, submit it again: the run resumes.
#SBATCH --job-name=meg-xr-driver
#SBATCH --time=04:00:00
#SBATCH --cpus-per-task=1
#SBATCH --mem=8G
#SBATCH --signal=B:TERM@60

export HF_HUB_OFFLINE=1
exec meg-xr run "$@"
