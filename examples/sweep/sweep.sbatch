#!/bin/bash
# The sweep of run.sh, as a plain script for Slurm. From a copy of this directory, any of:
#
#   sbatch sweep.sbatch
#   rte submit sweep.sbatch
#   rte submit --on slurm sweep.sbatch
#
#SBATCH --job-name=sweep
#SBATCH --array=1-4%3
#SBATCH --ntasks=2
#SBATCH --time=5
#SBATCH --output=sweep-%A_%a.log
set -e
mkdir -p sweep-results

mpirun -n "$SLURM_NTASKS" simulate.py "$SLURM_ARRAY_TASK_ID"

if [ "$SLURM_ARRAY_TASK_ID" = "$SLURM_ARRAY_TASK_MAX" ]; then
    sbatch --dependency="afterok:$SLURM_ARRAY_JOB_ID" --output=sweep-results/total.log \
        --wrap "python3 total.py"
fi
