"""Run the real head and the real relays for a job of stand-in hosts, and print what the head needs.

    python benchmarks/stand_in_hosts.py HOSTS RANKS_PER_HOST

Only logins and daemons are stand-ins. Each child of the head is a process that holds all relays
below it. A daemon speaks for its ranks: they join, publish an address, look up the peers of an
Allreduce, print a line, wait for `rte ps` and `rte stacks`, finalize and exit.
"""

import json
import os
import resource
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from functools import partial

from rte.base.loop import Loop, Outbox
from rte.base.model import Node
from rte.launcher.overlay import messages as tree_messages
from rte.launcher.overlay.relay import Relay
from rte.launcher.pls import Launcher
from rte.launcher.pls.command import Process
from rte.launcher.pls.fanout import Fanout
from rte.launcher.pls.link import Carrier, Link
from rte.protocol import messages, pmi_wire
from rte.protocol.link import STDERR, STDOUT, LinkEnd
from rte.protocol.pmi_server import Store

PLACE = {"call": "Allreduce", "file": "solver.py", "line": 88, "c": None}
STACK = json.dumps([PLACE, [[["solver.py", line, "step"] for line in range(10)]]])
# Here thousands of hosts share the head's CPUs, and so may answer late.
PATIENT_RTE = """
from rte.cli.main import main
from rte.launcher.head import client
client._ANSWER_SECONDS = 300
main()
"""


def address(rank):
    return f"{0x1234567890ABCDEF:x}-4026531840/{30000 + rank % 30000}/10.1.{rank % 251}.1,127.0.0.1"


class Daemon:
    def __init__(self, loop, stream):
        self.stream, self.looks = stream, 0
        fd = stream.fileno()
        self.link = LinkEnd(loop, fd, fd, self.obey, print, lambda _: loop.after(0, stream.close))

    def obey(self, message):
        match message:
            case messages.Outline():
                self.size = message.plan["size"]
            case messages.Prepare():
                self.ranks = [each["rank"] for each in message.plan["ranks"]]
                message.answer(None)
            case messages.Release():
                message.answer(None)
                self.init()
            case messages.LeaveFence():
                self.store.finish_fence(message.values, message.held_back)
            case messages.Stacks():
                message.answer({STACK: list(range(len(self.ranks)))})
                self.finalize_once_looked_at()
            case messages.Measure():
                rows = [(rank, 1000 + rank, 99 << 20, 1.5, 100, 0) for rank in self.ranks]
                message.answer({"places": [PLACE], "rows": rows})
                self.finalize_once_looked_at()
            case messages.Stop():
                message.answer(None)
                self.link.send(messages.Reaped([], 0.0, 0))
                self.link.send(messages.Done())
                self.link.outbox.when_empty(partial(self.link.close, "done"))
            case messages.Call():
                message.answer(None)

    def init(self):
        self.store = Store(
            "job",
            {},
            1,
            self.size,
            lambda values: self.link.send(messages.EnterFence(0, values)),
            lambda version, block, then: self.link.call(messages.LookUp(0, version, block), then),
        )
        for rank in self.ranks:
            self.link.send(messages.Joined(rank, "rte's runtime"))
            put = {"cmd": "put", "key": f"rte-address-{rank}", "value": address(rank)}
            self.store.serve(put, 0, id)
        self.store.serve({"cmd": "barrier_in"}, 0, lambda _: self.look_up(1))

    def look_up(self, distance):
        """The first rank speaks for all, whose peers are on the same hosts."""
        peer = (self.ranks[0] + distance) % self.size

        def check(reply):
            assert pmi_wire.decode(reply)["value"] == address(peer)
            self.look_up(2 * distance)

        if distance < self.size:
            self.store.serve({"cmd": "get", "key": f"rte-address-{peer}"}, 0, check)
            return
        for rank in self.ranks:
            self.link.send_data(STDOUT, rank, f"rank {rank:07} is here\n".encode())

    def finalize_once_looked_at(self):
        self.looks += 1
        if self.looks == 2:
            self.store.serve({"cmd": "barrier_in"}, 0, lambda _: self.exit())

    def exit(self):
        for rank in self.ranks:
            self.link.send_data(STDOUT, rank, b"")
            self.link.send_data(STDERR, rank, b"")
            self.link.send(messages.Exited(rank, 0, True, False, "", {}))


class NoProcess(Carrier):
    def printed(self):
        return b""

    def release(self, deadline):
        pass


class Branch:
    """A child of the head, and all hosts below it. It is their relays' starter too."""

    def __init__(self, request):
        self.loop, self.request, self.relays = Loop(), request, {}
        self.add(socket.socket(fileno=0))
        self.loop.every(0.02, self.close_those_that_left)
        self.loop.run_until(lambda: not self.relays)

    def add(self, to_parent):
        ours, theirs = socket.socketpair()
        Daemon(self.loop, theirs)
        fd = to_parent.fileno()
        relay = Relay(self.loop, fd, fd, ours, bytes, self.request)
        relay.starter, self.relays[relay] = self, to_parent

    def start(self, call, on_link):
        ours, theirs = socket.socketpair()
        self.add(theirs)
        link = Link(Node(call.name), ours, NoProcess())
        on_link(link, tree_messages.Begin(**call.begin))
        facts = {name: getattr(link, name) for name in tree_messages.FACTS}
        call.answer({"link": facts, "printed": ""})

    def close_those_that_left(self):
        for relay in [relay for relay in self.relays if relay.is_over()]:
            stream = self.relays.pop(relay)
            stream.shutdown(socket.SHUT_WR)
            stream.detach()  # the loop still watches it


class Logins:
    """What the head has in place of SSH."""

    def __init__(self, relay):
        self.fanout, self.request, self.count = Fanout(), json.dumps({"relay": relay}), 0

    def prepare(self, nodes, timeout):
        pass

    def start_one(self, node, timeout):
        self.count += 1
        process = Process([sys.executable, __file__, self.request])
        return Link(node, process.stream, process)

    def close(self, deadline):
        pass


class StandInLauncher(Launcher):
    def remote(self, entry, beside=None, *, relay):
        self.logins = Logins(relay)
        return self.logins


def count_traffic(counts):
    """The head's only links are those to its children."""
    receive, deliver, write = LinkEnd.receive, LinkEnd._deliver, Outbox.write

    def receiving(self, piece):
        counts["bytes in"] += len(piece)
        receive(self, piece)

    def delivering(self, *frame):
        counts["frames in"] += 1
        deliver(self, *frame)

    def writing(self, *pieces):
        if threading.current_thread() is not threading.main_thread():  # which answers `rte ps`
            counts["bytes out"] += sum(map(len, pieces))
            counts["writes"] += 1
        write(self, *pieces)

    LinkEnd.receive, LinkEnd._deliver, Outbox.write = receiving, delivering, writing


def look_into(ranks, output, counts):
    """Once every rank has printed its line. A command has no lines unless it shows one group."""
    while os.fstat(output.fileno()).st_size < ranks * len("rank 0000000 is here\n"):
        time.sleep(0.05)
    counts["threads"] = threading.active_count() - 1
    for command in ("ps", "stacks"):
        began = time.perf_counter()
        words = [sys.executable, "-P", "-c", PATIENT_RTE, command, str(os.getpid())]
        shown = subprocess.run(words, capture_output=True, text=True).stdout
        counts[f"{command} seconds"] = round(time.perf_counter() - began, 2)
        counts[f"{command} lines"] = len(shown.splitlines()) * (f" 0-{ranks - 1} " in shown)


def head(hosts, each):
    from rte.cli import grammar, jobspec
    from rte.launcher.head import pipeline

    names = ",".join(f"stand-in{number:05}:{each}" for number in range(hosts))
    words = [
        "--mca",
        "plm_rsh_agent",
        "false",
        "--mca",
        "heartbeat_timeout",
        "120",
        "--mca",
        "init_warning",
        "0",
    ]
    spec = jobspec.build(grammar.split([*words, "--stdin", "none", "--host", names, "solver"]))
    launcher, counts = StandInLauncher(spec, "ssh", ""), Counter()
    count_traffic(counts)
    with tempfile.TemporaryFile("w") as output, open(os.dup(1), "w") as ours:
        os.dup2(output.fileno(), 1)
        looker = threading.Thread(
            target=look_into, args=(hosts * each, output, counts), daemon=True
        )
        looker.start()
        began = time.perf_counter()
        assert pipeline.run(spec, launcher, None) == 0
        parents = {link.node.name: link.started_by for link in launcher._links}
        launcher.close()
        seconds = time.perf_counter() - began
        looker.join()

        def level(name):
            return 1 + level(parents[name]) if name else 0

        used = resource.getrusage(resource.RUSAGE_SELF)
        figures = {
            "ranks": hosts * each,
            "links": launcher.logins.count,
            "levels": max(map(level, parents)),
            "seconds": round(seconds, 1),
            "cpu seconds": round(used.ru_utime + used.ru_stime, 1),
            "peak MiB": used.ru_maxrss >> 10,
        }
        print(json.dumps(figures | counts), file=ours)
        assert counts["ps lines"] and counts["stacks lines"]


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_NOFILE, [resource.getrlimit(resource.RLIMIT_NOFILE)[1]] * 2)
    if sys.argv[1].isdecimal():
        head(int(sys.argv[1]), int(sys.argv[2]))
    else:
        Branch(json.loads(sys.argv[1]))
