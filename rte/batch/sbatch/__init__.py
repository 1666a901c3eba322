"""Slurm's scripts, run as they are. See docs/reference/sbatch.md.

`script` reads one at submission. Slurm gets its directives untouched; for the embedded queue,
`resources` turns them into a request. There `batch_step` starts the script with Slurm's variables,
and with `commands/` first on its PATH, which leads to `srun`, `submitting` and `control`.
Those files are for bash, since dash would drop the functions that a script has exported.
"""
