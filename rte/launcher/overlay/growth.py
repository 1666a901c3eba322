"""Who starts whom. A relay starts its children; the head starts those that a relay cannot.

All but `Growth.start` runs on the router's thread, and each of the head's logins on one of its own.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from itertools import count
from typing import TYPE_CHECKING, Any

from rte.base.model import JobSpec, Node
from rte.launcher.overlay import messages, shape, ssh_view
from rte.launcher.overlay.member import Member, RoutedLink
from rte.launcher.overlay.router import Router
from rte.launcher.pls import Launcher, command
from rte.launcher.pls.failure import HostFailure
from rte.launcher.pls.fanout import background, settle
from rte.launcher.pls.link import Link
from rte.launcher.pls.remote import SECONDS_PER_HOST, Remote, allow_files, step_timeout
from rte.launcher.pls.slurm import Srun

if TYPE_CHECKING:
    from rte.launcher.overlay.messages import Started

_ALL_WINDOWS = 64 << 20  # bytes that may be on their way to the head, from all hosts together
_LARGEST_WINDOW, _SMALLEST_WINDOW = 1 << 20, 1 << 16
_MOST_PATIENCE = 60.0  # seconds for which the ranks of a host that has lost its parent run on
_PASSED_ON = ("plm_rsh_agent", "plm_rsh_args", "heartbeat_timeout")


class Growth:
    """`log` is told, on any thread, why a host is not where it should be in the tree."""

    def __init__(
        self, spec: JobSpec, launcher: Launcher, router: Router, log: Callable[[str], object]
    ) -> None:
        self._spec = spec
        self._launcher = launcher
        self._router = router
        self._log = log
        self._radix = spec.params.integer("routed_radix")
        self._remote: Remote | None = None
        self._visitors: list[Remote] = []
        self._srun: Srun | None = None
        self._step_timeout = step_timeout(spec)  # for srun, which starts a whole batch at once
        self._window = _LARGEST_WINDOW
        self._numbers = count()
        self._name = f"rte-relay-{os.urandom(8).hex()}"
        self._futures: dict[str, Future[Link]] = {}
        self._links: list[Link] = []  # the head's own
        self._logins = 0  # how many the head has begun
        router.on_orphans = partial(self._visit, self._adopted)
        router.on_link_closed = self._dismiss
        router.on_crash = self._abandon

    def start(self, nodes: Sequence[Node], room: int) -> dict[str, Link | HostFailure]:
        """Start hosts, with at most `room` links from the head if the hosts can start the rest."""
        self._step_timeout = self._timeout_among(len(nodes))
        share = _ALL_WINDOWS // (len(nodes) + len(self._router.members))
        self._window = min(_LARGEST_WINDOW, max(_SMALLEST_WINDOW, share))
        if not self._remote:
            settings = self._relay_settings(nodes[0])
            self._remote = self._launcher.remote(self._launcher.entry, relay=settings)
        component = self._remote.prepare(nodes, self._step_timeout)
        self._srun = component if isinstance(component, Srun) else None
        self._futures = futures = {node.name: Future[Link]() for node in nodes}
        begin = partial(self._router.post, partial(self._place, nodes, room))
        return self._remote.fanout.wait(futures, begin, self._spec.quiet)

    def close(self, deadline: float) -> None:
        """Once the router's thread has ended."""
        for link in self._links:
            link.close(0)
        for remote in filter(None, (*self._visitors, self._remote)):
            remote.close(deadline)

    def _abandon(self, error: Exception) -> None:
        """The router's thread has failed, so `start` must wait no longer."""
        for future in self._futures.values():
            if not future.done():
                future.set_exception(error)

    def _timeout_among(self, hosts: int) -> float:
        return step_timeout(self._spec) + SECONDS_PER_HOST * hosts

    def _relay_settings(self, sample: Node) -> dict[str, Any]:
        params = self._spec.params
        ssh: dict[str, object] | None = None
        if self._launcher.component != "slurm":
            is_default = not command.has_agent(params)
            words = ["ssh"] if is_default else command.agent(params)
            words += command.words(params, "plm_rsh_args")
            if os.path.basename(words[0]) == "ssh":
                digest = ssh_view.digest(words, sample.name, step_timeout(self._spec))
                ssh = {"command": words, "sample": sample.name, "digest": digest}
                ssh["is_default"] = is_default
        return {
            "module": "rte.launcher.overlay.relay",
            "ssh": ssh,
            "params": {name: params.text(name) for name in _PASSED_ON},
            "timeout": self._timeout_among(self._radix),
            "patience": min(step_timeout(self._spec), _MOST_PATIENCE),
            "heartbeat_timeout": params.number("heartbeat_timeout"),
        }

    # Placing

    def _place(self, nodes: Sequence[Node], room: int) -> None:
        for node in nodes:
            if node.local:  # it is here under srun, and calls the head in any case
                self._log_in(node, (), None)
        far = [node for node in nodes if not node.local]
        if (room := room - len(self._router.children.links)) > 0:
            self._grow(far, None, room)
        else:
            self._graft(far, 1)

    def _graft(self, nodes: Sequence[Node], room: int) -> None:
        """Hang hosts on the highest relay that can take more, or else on the head, with `room`."""
        members = (each for each in self._router.members.values() if self._room(each) > 0)
        parent = min(members, key=lambda each: each.depth, default=None) if nodes else None
        self._grow(nodes, parent, self._room(parent) if parent else room)

    def _room(self, member: Member) -> int:
        taken = len(member.children) + member.starting
        return 0 if member.repair or member.link.node.local else self._radix - taken

    def _grow(self, nodes: Sequence[Node], parent: Member | None, room: int) -> None:
        branches = shape.branches(nodes, self._radix, room)
        if not (parent and parent.control.open):
            for root, *rest in branches:
                self._log_in(root, rest, None)
        elif self._srun and branches:
            ports = (span.start, span.stop) if (span := self._srun.ports) else None
            call = messages.OpenPort([each[0].name for each in branches], self._srun.secret, ports)
            parent.control.call(call, partial(self._port_opened, parent, branches))
        else:
            for root, *rest in branches:
                self._delegate(root, rest, parent)

    def _port_opened(
        self, parent: Member, branches: Sequence[Sequence[Node]], place: tuple[str, int] | None
    ) -> None:
        if place and self._srun:
            self._srun.direct([branch[0].name for branch in branches], place)
        for root, *rest in branches:
            (self._delegate if place else self._log_in)(root, rest, parent)

    # Starting

    def _delegate(self, node: Node, rest: Sequence[Node], parent: Member) -> None:
        begin = self._begin(next(self._numbers), is_far=True)

        def answered(started: Started | None) -> None:
            parent.starting -= 1
            if started and "link" in started:
                if self._srun:
                    self._srun.forget(node.name)
                facts = {name: started["link"][name] for name in messages.FACTS}
                self._admit(node, rest, parent, begin, facts, started["printed"].encode())
                return
            why = started["failure"] if started else "it was lost"
            self._log(f"{parent.link.node.name} could not start {node.name} ({why})")
            self._log_in(node, rest, parent, anew=not started or started["began"])

        parent.starting += 1
        directory = self._launcher.cargo().directories.get(node.name)
        call = messages.StartChild(node.name, node.user, node.port, directory, begin.as_dict())
        parent.control.call(call, answered)

    def _log_in(
        self, node: Node, rest: Sequence[Node], parent: Member | None, anew: bool = False
    ) -> None:
        """If it fails, `parent` starts the rest. It is begun `anew` if srun's task is used up."""
        self._logins += 1
        remote, logins, outcome = self._remote, self._logins, Future[Link]()
        assert remote

        def work() -> Link:
            if logins.bit_count() == 1:  # for as many again
                allow_files(logins)
            timeout = self._step_timeout if self._srun else self._timeout_among(2 * self._logins)
            if anew:
                remote.prepare([node], timeout)
            return remote.start_one(node, timeout)

        def finish() -> None:
            if error := outcome.exception():
                self._futures[node.name].set_exception(error)
                if parent:
                    self._grow(rest, parent, self._radix)
                else:
                    self._graft(rest, self._radix)
                return
            self._links.append(link := outcome.result())
            begin = self._begin(next(self._numbers), is_far=False)
            self._router.children.add(link, begin)
            facts = {name: getattr(link, name) for name in messages.FACTS}
            self._admit(node, rest, None, begin, facts, link.noise)

        outcome.add_done_callback(lambda _: self._router.post(finish))
        if self._router.leave_by is None:
            background(settle, outcome, work)

    def _begin(self, number: int, is_far: bool) -> messages.Begin:
        return messages.Begin(number, self._window, f"{self._name}-{number}" if is_far else "")

    def _admit(
        self,
        node: Node,
        rest: Sequence[Node],
        parent: Member | None,
        begin: messages.Begin,
        facts: dict[str, Any],
        noise: bytes,
    ) -> None:
        link = RoutedLink(node, begin.number, self._router, facts)
        link.noise, link.moves = noise, self._launcher.cargo().moves(link.python, link.workdir)
        link.started_by = parent.link.node.name if parent else ""
        member = Member(link, parent, begin.window)
        self._router.admit(member)
        self._grow(rest, member, self._radix)
        self._futures[node.name].set_result(link)

    # After a loss

    def _visit(
        self, then: Callable[[Member, Future[Link]], object], members: Sequence[Member]
    ) -> None:
        """Log in to hosts whose relays have lost their parent, and wait for the head."""
        module = "rte.launcher.overlay.adoption"
        self._visitors.append(remote := self._launcher.remote(module, self._remote, files=[]))
        nodes, prepared = [member.link.node for member in members], Future[object]()

        def reach(node: Node) -> Link:
            prepared.result()
            return remote.start_one(node, step_timeout(self._spec))

        def report(member: Member, outcome: Future[Link]) -> None:
            self._router.post(partial(then, member, outcome))

        background(settle, prepared, partial(remote.prepare, nodes, step_timeout(self._spec)))
        for member in members:
            outcome = Future[Link]()
            outcome.add_done_callback(partial(report, member))
            background(settle, outcome, partial(reach, member.link.node))

    def _become_parent(self, member: Member, link: Link, below: Iterable[Member]) -> None:
        self._links.append(link)
        with suppress(OSError):  # then the link is seen to end
            os.write(link.write_fd, f"{self._name}-{member.number}\n".encode())
        begin = messages.Begin(member.number, member.window, "")
        self._router.children.add(link, begin, (each.number for each in below))

    def _adopted(self, orphan: Member, outcome: Future[Link]) -> None:
        if error := outcome.exception():
            self._router.child_lost(orphan.number, str(error), str(error))
            return
        self._log(f"took over {orphan.link.node.name} from {orphan.cut_off_by}")
        self._become_parent(orphan, outcome.result(), orphan.descendants())
        self._router.begin_resuming(orphan)

    def _dismiss(self, lost: Member) -> None:
        """If only its link broke, it takes its parent for the lost one, and keeps its ranks."""
        if not self._srun:  # whose step ends them
            self._router.dismissals += 1
            self._visit(self._dismissed, [lost])

    def _dismissed(self, lost: Member, outcome: Future[Link]) -> None:
        self._router.dismissals -= 1
        if not outcome.exception():
            self._become_parent(lost, outcome.result(), ())
            self._router.children.links[lost.number].send(messages.Dismiss())
