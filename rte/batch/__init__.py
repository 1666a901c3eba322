"""Batch jobs: the embedded queue, Slurm, and schedulers' scripts. See docs/internals/queue.md.

``rte submit`` is run in loops, so what it imports avoids `typing`, `dataclasses` and typer.
"""
