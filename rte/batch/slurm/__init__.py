"""Jobs that Slurm runs. They have ids and rows like any other, brought up to date when asked about.

Slurm forgets a job minutes after its end, unless the site keeps accounts. So each task also writes
a run file, under the home directory of the cluster: see `task`.
"""
