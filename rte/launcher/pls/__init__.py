"""PLS: start one daemon on each host, and hand the head a link to it.

A daemon on this host is forked. The components for other hosts are imported only when a job has
such hosts, since paramiko alone takes longer to import than a local job takes to run.
"""

from __future__ import annotations

import os
import time

from rte.base.errors import UsageError, quoted
from rte.launcher.pls import local
from rte.launcher.pls.link import CLOSE_SECONDS, Link

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence

    from rte.base.model import JobSpec, Node
    from rte.launcher.pls.copies import Copies
    from rte.launcher.pls.failure import HostFailure
    from rte.launcher.pls.remote import Remote
    from rte.launcher.pls.shipping import Cargo

    Start = Callable[[Sequence[Node]], dict[str, Link | HostFailure]]

__all__ = ["Launcher", "Link", "needs_agent", "select"]

COMPONENTS = {"local": "local", "ssh": "ssh", "slurm": "slurm"}
# What scripts for Open MPI and Hydra name. Under these schedulers our daemons start by SSH.
COMPONENTS |= dict.fromkeys(("rsh", "tm", "pbs", "lsf", "sge"), "ssh") | {"isolated": "local"}
_SLURM_STEPS = 0xFFFFFFF0  # higher ids are those of the batch script and of salloc's shell


class Launcher:
    """Starts the daemons of one job, in as many batches as the head likes, and owns their links.

    `entry` names the module whose ``main(read_fd, write_fd)`` runs on each host.
    """

    def __init__(self, spec: JobSpec, component: str, entry: str) -> None:
        self._spec = spec
        self.component = component
        self.srun_here = component == "slurm" and _slurm_signals_miss_us()
        self.entry = entry
        self._links: list[Link] = []
        self._remotes: dict[str, Remote] = {}  # by entry
        self._cargo: Cargo | None = None
        self._copies: Copies | None = None  # if the job has files to copy
        self._closers: list[Callable[[float], object]] = []
        # How a question to the user gets to the main thread, while that runs a loop.
        self.post: Callable[[Callable[[], object]], object] = lambda errand: errand()

    def start(self, nodes: Sequence[Node]) -> list[Link]:
        """Return a link for each node, in order, or raise one error that lists every failure."""
        outcomes = self.attempt(nodes)
        links = [outcome for outcome in outcomes if isinstance(outcome, Link)]
        if len(links) < len(nodes):
            from rte.launcher.pls.failure import launch_error

            pairs = zip(nodes, outcomes, strict=True)
            raise launch_error({n.name: why for n, why in pairs if not isinstance(why, Link)})
        return links

    def attempt(self, nodes: Sequence[Node], tree: Start | None = None) -> list[Link | HostFailure]:
        """Return each node's link, or why there is none. A `tree` starts those that are far."""
        outcomes: dict[str, Link | HostFailure] = {}
        if not _preloads_from_elsewhere(self._spec):  # fork now, before there are threads
            here = [n for n in nodes if self.is_here(n) and not needs_agent(self._spec, n.local)]
            outcomes = {node.name: local.start(node, self.entry) for node in here}
            self._links += [each for each in outcomes.values() if isinstance(each, Link)]
        others = [node for node in nodes if node.name not in outcomes]
        if singly := [node for node in others if not tree or self.is_here(node)]:
            outcomes |= (started := self._connect(singly, self.entry))
            self._follow_copies(started)
        if tree and (far := [node for node in others if node.name not in outcomes]):
            outcomes |= (started := tree(far))
            self._links += [each for each in started.values() if isinstance(each, Link)]
            self._follow_copies(started)
        return [outcomes[node.name] for node in nodes]

    def cargo(self) -> Cargo:
        from rte.launcher.pls.shipping import Cargo

        self._cargo = self._cargo or Cargo(self._spec)
        return self._cargo

    def remote(self, entry: str = "", beside: Remote | None = None, **changes: object) -> Remote:
        """Return a new way to start a module on other hosts, with `changes` to its request."""
        from rte.launcher.pls.fanout import Fanout
        from rte.launcher.pls.handshake import Handshake
        from rte.launcher.pls.remote import Remote, request_for

        handshake = Handshake(request_for(self._spec, entry, self.cargo()) | changes, self.cargo())
        fanout = beside.fanout if beside else Fanout(lambda errand: self.post(errand))
        return Remote(self._spec, self.component, handshake, fanout, beside)

    def on_close(self, closer: Callable[[float], object]) -> None:
        """Have something called once, with a deadline, when the links have been closed."""
        self._closers.append(closer)

    def lacks_checkpoints(self, nodes: Sequence[Node]) -> bool:
        """Whether a host would join the job without what its earlier attempts wrote."""
        return bool(self._copies and self._copies.lacks_checkpoints(self._links, nodes))

    def gather_checkpoints(self, nodes: Sequence[Node]) -> None:
        """Fetch them for those of `nodes` that are new. No daemon outlasts this."""
        if self._copies:
            self._copies.gather_checkpoints(self._links[:], self._reconnect, nodes)

    def close(self) -> None:
        """Close every link. It may then start daemons anew, in the same directories."""
        deadline = time.monotonic() + CLOSE_SECONDS
        links, remotes = self._links, self._remotes
        if self._copies:
            self._copies.ended(links)
        for link in links:
            link.hang_up()
        for link in links:
            link.close(deadline - time.monotonic())
        for closer in (*self._closers, *(remote.close for remote in remotes.values())):
            closer(deadline)
        self._links, self._remotes, self._closers = [], {}, []

    def finish(self) -> bool:
        """Fetch what ranks wrote in copied directories, and close. Return whether it all came."""
        try:
            return not self._copies or self._copies.fetch(self._links[:], self._reconnect)
        finally:
            self.close()

    def is_here(self, node: Node) -> bool:
        return (node.local and not (self.srun_here and node.cpus)) or self.component == "local"

    def _connect(self, nodes: Sequence[Node], entry: str) -> dict[str, Link | HostFailure]:
        if entry not in self._remotes:
            self._remotes[entry] = self.remote(entry)
        outcomes = self._remotes[entry].start(nodes, {n.name for n in nodes if self.is_here(n)})
        self._links += [each for each in outcomes.values() if isinstance(each, Link)]
        return outcomes

    def _reconnect(self, nodes: Sequence[Node]) -> dict[str, Link | HostFailure]:
        return self._connect(nodes, entry="")

    def _follow_copies(self, outcomes: dict[str, Link | HostFailure]) -> None:
        if self._cargo and self._cargo.root:
            from rte.launcher.pls.copies import Copies

            self._copies = self._copies or Copies(self._spec, self._cargo)
            self._copies.started(outcomes)


def needs_agent(spec: JobSpec, own_host: bool) -> bool:
    """Whether a daemon must start inside ``--launch-agent``, and so cannot be forked."""
    if spec.params.text("orte_launch_agent") in ("", "orted", "prted"):
        return False
    from rte.launcher.pls import launch_agent

    return bool(launch_agent.prefix(spec.params)) and not (own_host and launch_agent.in_container())


def _preloads_from_elsewhere(spec: JobSpec) -> bool:
    """Ranks look for such files in their directory, so even this host needs one made for them."""
    return any(os.path.relpath(path).split("/")[0] == ".." for path in spec.preload_files)


def select(spec: JobSpec, entry: str = "rte.launcher.daemon.main") -> Launcher:
    """Choose how daemons start: as ``--mca plm`` says, else by srun in a Slurm job, else SSH."""
    for path in spec.preload_files:  # even if no host needs them, the job does
        if not (os.path.isfile(path) or os.path.isdir(path)):
            raise UsageError(f"--preload-files: there is no file {path}.", "Check its path.")
    name = spec.params.text("plm").strip().lower()
    if not name or name.startswith("^"):
        name = "slurm" if "slurm" not in name and _can_use_srun() else "ssh"
    name = name.partition(",")[0]
    if name not in COMPONENTS:
        raise UsageError(f"there is no plm {quoted(name)}.", remedy="Use ssh, slurm or local.")
    return Launcher(spec, COMPONENTS[name], entry)


def _slurm_signals_miss_us() -> bool:
    """Slurm warns steps, and gives only them time to end. A step could not enter a container."""
    if (step := os.environ.get("SLURM_STEP_ID", "")).isdecimal() and int(step) < _SLURM_STEPS:
        return False
    under_salloc = os.environ.get("SLURM_SUBMIT_HOST") == os.uname().nodename
    script = f"/proc/{os.environ.get('SLURM_TASK_PID') or (under_salloc and os.getsid(0))}/ns/mnt"
    return os.path.exists(script) and os.path.samefile(script, "/proc/self/ns/mnt")


def _can_use_srun() -> bool:
    if "RTE_ALLOCATION" in os.environ:  # there a Slurm script has Slurm's variables, but no Slurm
        return False
    in_job = "SLURM_JOB_ID" in os.environ or "SLURM_JOBID" in os.environ
    return in_job and any(os.access(f"{path}/srun", os.X_OK) for path in os.get_exec_path())
