#!/usr/bin/env bash
# sbatch jobs/nightly.sbatch, from the repository's folder; scrontab can do it each night.
# This job is only the driver. It submits the workers' jobs itself.
#SBATCH --job-name=cosal
#SBATCH --cpus-per-task=2
#SBATCH --mem=8G
#SBATCH --time=10:00:00
#SBATCH --signal=B:TERM@60

exec .venv/bin/cosal run --job jobs/nightly.yaml --cluster cluster_configs/slurm.yaml
