"""The directives for the options that only Slurm, of the schedulers with a template, can obey."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from rte.base.errors import HostError, UsageError, quoted
from rte.batch.model import SUCCESS, Request


def of(
    request: Request,
    waits: Sequence[tuple[str, str]],
    all_nodes: Callable[[], list[str]] | None = None,
) -> list[str]:
    """`waits` has Slurm's ids. Those for success alone are the template's to write."""
    found = ["--hold"] * request.hold + ["--exclusive"] * request.exclusive
    if request.priority:
        found.append(f"--nice={-request.priority}")
    if request.singleton or any(kind != SUCCESS for kind, _ in waits):
        every = [f"{kind}:{name}" for kind, name in waits] + ["singleton"] * request.singleton
        found += [f"--dependency={','.join(every)}", "--kill-on-invalid-dep=yes"]
    return found + _placement(request, all_nodes)


def _placement(request: Request, all_nodes: Callable[[], list[str]] | None) -> list[str]:
    """--nodelist names hosts that a job must all have, not those that it may choose from."""
    hosts = [host for host in dict.fromkeys(request.hosts) if host not in request.exclude]
    found, excluded = [], list(request.exclude)
    if request.hosts and not hosts:
        raise UsageError("--exclude leaves the job none of its --host.")
    if hosts and len(hosts) == (request.nodes or 1):
        found = [f"--nodelist={','.join(hosts)}", f"--nodes={len(hosts)}"]
    elif hosts and all_nodes is None:
        raise UsageError(
            "a script for Slurm can name only hosts that the job is all to have.",
            remedy=f"Add --nodes {len(hosts)}, or submit with --on slurm and no --print.",
        )
    elif hosts and all_nodes:
        known = all_nodes()
        if unknown := [host for host in hosts if host not in known]:
            raise HostError(f"Slurm has no node {quoted(unknown[0])}.")
        excluded += sorted(set(known).difference(hosts))
    return found + [f"--exclude={','.join(excluded)}"] * bool(excluded)
