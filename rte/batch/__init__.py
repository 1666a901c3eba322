"""Batch jobs: the embedded queue, Slurm, and the Python API. See docs/queue-internals.md.

``rte submit`` is run in loops, so what it imports avoids `typing`, `dataclasses` and typer.
"""
