"""The job's states and its fault policy, with sockets in the place of daemons and no process."""

import json
import signal
import socket

import pytest

from rte.base.model import App, JobMap, JobSpec, Node, Placement
from rte.base.params import Params, Setting
from rte.launcher.head import events, fault_policy
from rte.launcher.head.causes import Cause
from rte.launcher.head.hosts import Hosts
from rte.launcher.head.job import Job
from rte.launcher.head.state import DRAINING, RUNNING, STOPPING, JobState
from rte.launcher.pls.link import Carrier, Link
from rte.protocol import messages
from rte.protocol.link import HEADER, MESSAGE, NO_RANK, VERSION, LinkEnd

SPEC = JobSpec((App(("prog",)),))
NODES = (Node("n1", local=True), Node("n2", local=True))  # local links need no heartbeat
MAP = JobMap(NODES, tuple(Placement(rank, 0, rank // 2, rank % 2) for rank in range(4)), 4)


class NoProcess(Carrier):
    def printed(self):
        return b""

    def release(self, deadline):
        pass


class Daemon:
    """Agrees to every call, and keeps what it hears."""

    def __init__(self, loop, node):
        self.near, self.far = socket.socketpair()
        self.link = Link(node, self.near, NoProcess())
        self.heard = []
        fd = self.far.fileno()
        self.link_end = LinkEnd(loop, fd, fd, self.hear, print, lambda _: None)

    def hear(self, message):
        self.heard.append(message)
        if isinstance(message, messages.Call):
            message.answer(None)

    def got(self, kind):
        return [message for message in self.heard if isinstance(message, kind)]

    def exit(self, rank, code):
        self.link_end.send(messages.Exited(rank, code, False, False, "", {}))

    def die(self):
        self.link_end.close("it died")
        self.far.close()


class Bench:
    def __init__(self, spec):
        self.daemons, self.phases = {}, []
        self.hosts = Hosts(spec, self, None)
        self.job = Job(spec, self.hosts)
        self.state = self.job.state
        self.job.events.on(events.PhaseChanged, lambda event: self.phases.append(event.phase))

    def attempt(self, nodes):
        self.daemons |= {node.name: Daemon(self.hosts.loop, node) for node in nodes}
        return [self.daemons[node.name].link for node in nodes]

    def until(self, finished):
        self.hosts.loop.run_until(finished)

    def running(self):
        self.hosts.start(NODES)
        self.job.start(MAP)
        self.until(lambda: all(self.daemons[name].got(messages.Release) for name in ("n1", "n2")))
        return self.daemons["n1"], self.daemons["n2"]


@pytest.fixture
def bench(request):
    bench = Bench(getattr(request, "param", SPEC))
    yield bench
    bench.hosts.loop.close()
    for daemon in bench.daemons.values():
        daemon.near.close()
        daemon.far.close()


def test_a_lost_host_stops_the_others_and_is_the_cause(bench):
    lost = []
    bench.job.events.on(events.HostLost, lambda event: lost.append(event.host.name))
    first, second = bench.running()
    second.exit(2, 0)
    bench.until(lambda: bench.state.ranks[2].exited)
    second.die()
    bench.until(lambda: first.got(messages.Stop))
    assert first.got(messages.Stop)[0].number == signal.SIGTERM
    assert (lost, bench.phases) == (["n2"], [STOPPING])

    first.exit(0, -signal.SIGTERM)
    first.link_end.send(messages.Reaped([], 0.0, 0))
    bench.until(lambda: bench.state.phase == DRAINING)
    cause = "lost the daemon on n2, and with it rank 3: its connection closed."
    assert (bench.state.status, bench.state.cause.message) == (1, cause)


def test_a_lost_host_with_no_ranks_ends_nothing(bench):
    bench.hosts.start([Node("spare", local=True)])
    bench.running()
    bench.daemons["spare"].die()
    bench.until(lambda: len(bench.hosts.connected) == 2)
    assert (bench.state.phase, bench.state.cause) == (RUNNING, None)


def test_a_watcher_can_keep_a_world_from_starting(bench):
    bench.job.events.on(events.WorldPlanned, lambda _: bench.job.end(Cause(7)))
    bench.hosts.start(NODES)
    bench.job.start(MAP)
    bench.until(lambda: all(daemon.heard for daemon in bench.daemons.values()))
    assert [type(daemon.heard[0]) for daemon in bench.daemons.values()] == [messages.Stop] * 2


TOLERANT = SPEC.replace(params=Params({"orte_abort_on_non_zero_status": Setting("0", "a test")}))


@pytest.mark.parametrize(
    ("bench", "code", "joined", "verdict"),
    [
        (SPEC, 0, False, "continue"),
        (SPEC, 0, True, "abort"),
        (SPEC, 3, False, "abort"),
        (TOLERANT, 3, False, "continue"),
        (TOLERANT, 3, True, "abort"),
        (TOLERANT, -signal.SIGSEGV, False, "abort"),
    ],
    indirect=["bench"],
)
def test_which_exits_abort_a_job(bench, code, joined, verdict):
    bench.running()
    rank = bench.state.ranks[0]
    rank.programs = int(joined)
    assert fault_policy.rank_ends(rank.world.spec, bench.state, rank, code) == verdict


@pytest.mark.parametrize(
    ("status", "final", "restarts", "verdict"),
    [
        (0, False, 0, "continue"),
        (1, False, 1, "restart"),
        (1, False, 2, "abort"),
        (1, True, 0, "abort"),
    ],
)
def test_which_attempts_are_followed_by_another(status, final, restarts, verdict):
    state = JobState()
    state.tolerated, state.final = status, final
    spec = SPEC.replace(max_restarts=2, restarts=restarts)
    assert fault_policy.attempt_over(spec, state) == verdict


def test_a_message_travels_as_its_name_and_its_fields(bench):
    first, _ = bench.running()
    payload = json.dumps(["Joined", {"rank_id": 1, "mpi": "Open MPI"}, 0]).encode()
    first.link_end.outbox.write(HEADER.pack(VERSION, MESSAGE, NO_RANK, len(payload)), payload)
    bench.until(lambda: bench.state.ranks[1].joined)
    assert bench.state.worlds[0].first_to_join == (bench.state.ranks[1], "Open MPI")
