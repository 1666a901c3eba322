"""The job's daemons, as the head sees them: started once, asked together, and watched."""

from __future__ import annotations

from functools import partial

from rte.base.loop import Loop, Mailbox
from rte.launcher.pls import Link
from rte.protocol import messages
from rte.protocol.link import LinkEnd, broadcast, call_each

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
    from concurrent.futures import Future
    from typing import Any, Protocol, TypeVar

    from rte.base.errors import RteError
    from rte.base.model import JobSpec, Node
    from rte.launcher.overlay.tree import Tree
    from rte.launcher.pls import Launcher
    from rte.launcher.pls.failure import HostFailure
    from rte.launcher.pls.heartbeat import Heartbeat
    from rte.protocol.link import Conversation

    Result = TypeVar("Result")
    Kind = TypeVar("Kind", bound=messages.Message)
    Answers = Mapping["Host", Result | None]  # None from a host that was lost
    Outcomes = list[Link | HostFailure]

    class Log(Protocol):
        def follow_host(self, host: Host) -> None: ...
        def note(self, text: str) -> None: ...


class Host:
    link_end: Conversation

    def __init__(self, link: Link) -> None:
        self.link = link
        self.name = link.node.name
        self.first_id = 0  # of its first rank
        self.reaped = False  # none of the job's processes is left there
        self.usage = (0.0, 0)  # once reaped: their CPU seconds, and the largest one's peak bytes
        self.loss = ""  # why its daemon left too early


class Hosts:
    """What a daemon sends is dropped unless someone has asked for it."""

    def __init__(
        self, spec: JobSpec, launcher: Launcher, early: Link | None, log: Log | None = None
    ) -> None:
        self.loop = Loop()
        self.by_name: dict[str, Host] = {}
        self.connected: set[Host] = set()
        self.takes_more = True  # or else a daemon that was still starting is sent away
        self.on_data: Callable[[Host, int, int, bytes], object] = lambda *_: None
        self.on_lost: Callable[[Host], object] = lambda _: None
        self.look_up: Callable[[messages.LookUp], Mapping[str, str]] = lambda _: {}
        self._spec = spec
        self._log = log
        self._handlers: dict[type[messages.Message], list[Callable[[Host, Any], object]]] = {}
        self._launcher = launcher
        self._early = early
        self._beating = False
        self._heartbeat: Heartbeat | None = None
        self._tree: Tree | None = None
        self._far_links = 0  # those that are no part of the tree
        self._mailbox: Mailbox | None = None
        self._next_starts: list[Callable[[], object]] | None = None  # while one is under way

    # Starting

    def start(self, nodes: Sequence[Node]) -> list[Host]:
        """Return the nodes' hosts, after starting each daemon that is not running yet."""
        if failures := self.attempt(nodes):
            raise _launch_error(failures)
        return [self.by_name[node.name] for node in nodes]

    def attempt(self, nodes: Sequence[Node]) -> dict[str, HostFailure]:
        """Start the daemons that can be, and say why the others cannot. The loop must not run."""
        new = self._lacking(nodes)
        return self._add_all(new, self._starter(new)()) if new else {}

    def start_then(
        self,
        nodes: Sequence[Node],
        then: Callable[[list[Host]], object],
        on_error: Callable[[RteError], object],
    ) -> None:
        """As `start`, but the loop goes on meanwhile. Once the job stops, nobody is called."""
        if not (new := self._lacking(nodes)):
            then([self.by_name[node.name] for node in nodes])
        elif self._next_starts is not None:
            self._next_starts.append(lambda: self.start_then(nodes, then, on_error))
        elif self.takes_more:
            self._start_in_background(new, lambda: self.start_then(nodes, then, on_error), on_error)

    def _start_in_background(
        self,
        new: Sequence[Node],
        then: Callable[[], object],
        on_error: Callable[[RteError], object],
    ) -> None:
        from concurrent.futures import Future

        from rte.base.errors import RteError
        from rte.launcher.pls.fanout import background, settle

        def finish(outcomes: Future[Outcomes]) -> None:
            waiting, self._next_starts = self._next_starts or [], None
            try:
                if failures := self._add_all(new, outcomes.result()):
                    raise _launch_error(failures)
            except RteError as error:
                on_error(error)
            else:
                then()
            for start in waiting:
                start()

        post, outcomes = self._post_box(), Future["Outcomes"]()
        outcomes.add_done_callback(lambda _: post(lambda: finish(outcomes)))
        self._next_starts = []
        background(settle, outcomes, self._starter(new))

    def _lacking(self, nodes: Sequence[Node]) -> list[Node]:
        if self._early and (here := next((node for node in nodes if node.local), None)):
            self._early.node = here
            self._add(self._early)
            self._early = None
        return [node for node in nodes if self.by_name.get(node.name) not in self.connected]

    def _starter(self, nodes: Sequence[Node]) -> Callable[[], Outcomes]:
        """Return what starts these daemons: in a tree, if the head has no room for their links."""
        params, launcher = self._spec.params, self._launcher
        far = sum(not (node.local or launcher.is_here(node)) for node in nodes)
        if not far or not (radix := params.integer("routed_radix")):
            return partial(launcher.attempt, nodes)
        room = radix - self._far_links
        if params.flag("plm_rsh_no_tree_spawn") or (far <= room and not self._tree):
            return partial(launcher.attempt, nodes)
        if not self._tree:
            from rte.launcher.overlay.tree import Tree

            note = self._log.note if self._log else lambda _: None
            self._tree = Tree(self._spec, launcher, self.loop, lambda c: self.look_up(c), note)
            self._tree.promise(self._beating)
            self._post_box()
        return partial(launcher.attempt, nodes, partial(self._tree.start, room=room))

    def _post_box(self) -> Callable[[Callable[[], object]], None]:
        """Return how other threads reach the loop. Their questions to the user go that way too."""

        def ask_user(errand: Callable[[], object]) -> None:
            self._promise_pings(False)  # none leaves while the user thinks
            errand()
            self._promise_pings(self._beating)

        mailbox = self._mailbox = self._mailbox or Mailbox(self.loop)
        self._launcher.post = lambda errand: mailbox.post(partial(ask_user, errand))
        return mailbox.post

    def _add_all(self, nodes: Sequence[Node], outcomes: Outcomes) -> dict[str, HostFailure]:
        failures = {}
        for node, outcome in zip(nodes, outcomes, strict=True):
            if not isinstance(outcome, Link):
                failures[node.name] = outcome
            elif self.takes_more:
                self._add(outcome)
        return failures

    def _add(self, link: Link) -> None:
        host = self.by_name[link.node.name] = Host(link)
        self.connected.add(host)
        on_message, on_end = partial(self._take_message, host), partial(self._ended, host)
        on_data = partial(self._take_data, host)
        if self._tree and link.is_routed:
            host.link_end = self._tree.attach(link, on_message, on_data, on_end)
        else:
            fds = link.read_fd, link.write_fd
            host.link_end = link_end = LinkEnd(self.loop, *fds, on_message, on_data, on_end)
            if not link.node.local:
                self._far_links += 1
                self._watch(link, link_end)
        if self._log:
            self._log.follow_host(host)

    # Watching

    def start_heartbeat(self) -> None:
        self._beating = True
        self._promise_pings(True)

    def expect_silence(self, expected: bool) -> None:
        """Warn the tree that mpirun is to be suspended. `Pause` tells a daemon as much."""
        if self._tree:
            self._tree.promise(not expected)

    def _watch(self, link: Link, link_end: LinkEnd) -> None:
        if not self._heartbeat:
            from rte.launcher.pls.heartbeat import Heartbeat

            self._heartbeat = Heartbeat(self.loop, self._spec.params.number("heartbeat_timeout"))
            self._heartbeat.promise(self._beating)
        self._heartbeat.add(link, link_end)

    def _promise_pings(self, promised: bool) -> None:
        if self._heartbeat:
            self._heartbeat.promise(promised)
        if self._tree:
            self._tree.promise(promised)

    # Talking

    def on(self, kind: type[Kind], handler: Callable[[Host, Kind], object]) -> None:
        self._handlers.setdefault(kind, []).append(handler)

    def tell(self, message: messages.Message, hosts: Iterable[Host] | None = None) -> None:
        """Send a message to every daemon, or to those given."""
        broadcast((host.link_end for host in (self.connected if hosts is None else hosts)), message)

    def ask(
        self,
        call: messages.Call[Result],
        on_answers: Callable[[Answers[Result]], object],
        hosts: Iterable[Host] | None = None,
    ) -> None:
        """Call every daemon, or those given."""
        asked = list(self.connected if hosts is None else hosts)
        self.ask_each(((host, call) for host in asked), on_answers)

    def ask_each(
        self,
        calls: Iterable[tuple[Host, messages.Call[Result]]],
        on_answers: Callable[[Answers[Result]], object],
    ) -> None:
        answers: dict[Host, Result | None] = {}
        awaited = 1  # the hosts, and the end of the calls

        def count_down() -> None:
            nonlocal awaited
            if not (awaited := awaited - 1):
                on_answers(answers)

        def take(host: Host, answer: Result | None) -> None:
            answers[host] = answer
            count_down()

        def each() -> Iterator[tuple[Conversation, messages.Call[Result], Callable[..., None]]]:
            nonlocal awaited
            for host, call in calls:
                answers[host], awaited = None, awaited + 1
                yield host.link_end, call, partial(take, host)

        call_each(each())
        count_down()

    def _take_data(self, host: Host, kind: int, rank_id: int, data: bytes) -> None:
        self.on_data(host, kind, rank_id, data)

    def _take_message(self, host: Host, message: messages.Message) -> None:
        if isinstance(message, messages.Done):
            host.link.done = True
            host.link_end.close("")
        for handler in self._handlers.get(type(message), ()):
            handler(host, message)

    def _ended(self, host: Host, reason: str) -> None:
        self.connected.remove(host)
        host.loss = reason
        host.link.lost = bool(reason)
        if not self.connected:  # the loop ends, and mpirun may be suspended without a word
            self.expect_silence(True)
        if reason:
            self.loop.after(0, lambda: host.link.close(0))  # once the loop has let go of it
            self.on_lost(host)


def _launch_error(failures: Mapping[str, HostFailure]) -> RteError:
    from rte.launcher.pls.failure import launch_error

    return launch_error(failures)
