"""Batch jobs: the embedded queue, Slurm, and schedulers' scripts. See docs/queue-internals.md.

``rte submit`` is run in loops, so what it imports avoids `typing`, `dataclasses` and typer.
"""
