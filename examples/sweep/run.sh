#!/bin/sh
# A parameter sweep: an array of two-rank jobs, and then a job that sums them up.
#
#   examples/sweep/run.sh               on the embedded queue
#   examples/sweep/run.sh --on slurm    on Slurm
set -e
here=$(dirname "$0")
mkdir -p sweep-results

points=$(rte submit "$@" --array 1-4%3 --output sweep-results/%a.log "$here/simulate.py")
total=$(rte submit "$@" --after "$points" --output sweep-results/total.log "$here/total.py")
rte wait "$points" "$total"
rte logs "$total"
