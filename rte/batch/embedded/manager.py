"""The process that starts tasks. It keeps nothing in memory, so it may be killed at any moment.

A turn is one transaction: record what has ended, ask the policy, and for each start lock a new run
file and call the task running. Task runners are forked after the commit, and inherit those locks.
"""

from __future__ import annotations

import os
import select
import signal
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from itertools import islice
from sqlite3 import Row

from rte.base.errors import RteError
from rte.base.processes import reap
from rte.batch import transitions
from rte.batch.embedded import manager_lock, policy, pool, results, task_runner
from rte.batch.model import LOCAL, Host, Need, Seat
from rte.batch.store import Store, Unusable
from rte.batch.task.runfile import RunFile

TICK_SECONDS = 1.0  # also how long it stays once there is nothing to do
STARTS_PER_TURN = 64  # each holds a descriptor until the commit

# Tasks that wait only for room come in groups, whose members differ only in their index.
_GROUP = "nice", "job", "time_limit", "avoid"
_KEY = ", ".join(_GROUP)
_READY = """FROM tasks INDEXED BY tasks_ready JOIN jobs ON id = job
    WHERE state = 'pending' AND held = 0 AND blocked = 0"""
_IN_GROUP = f"{_READY} AND ({_KEY}) = (?, ?, ?, ?) ORDER BY number LIMIT ?"
_NEXT_GROUP = f"""SELECT * {_READY} AND ({_KEY}, number) > (?, ?, ?, ?, {1 << 62})
    ORDER BY {_KEY}, number LIMIT 1"""


def main(queue: str, lock: int | None) -> None:
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGCHLD):
        signal.signal(number, signal.SIG_DFL)  # jobs would inherit what our parent ignored
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    with Store(queue) as store:
        while lock is not None:
            os.set_inheritable(lock, False)
            Manager(store, lock).serve()
            os.close(lock)
            with store.reading():
                lock = manager_lock.claim(queue) if transitions.has_work(store) else None


class Manager:
    def __init__(self, store: Store, lock: int) -> None:
        self._store = store
        self._lock = lock
        self._trouble: str | None = None
        self._checker = 0  # the pid of the process that is asking the hosts
        self._next_check = 0.0

    def serve(self) -> None:
        with suppress(FileExistsError):
            os.mkfifo(f"{self._store.path}/bell", 0o600)
        with open(f"{self._store.path}/bell", "r+b", buffering=0) as wakeup:
            while os.fstat(self._lock).st_nlink:
                busy = self._try_turn()
                if select.select([wakeup], [], [], TICK_SECONDS)[0]:
                    wakeup.read(1 << 16)
                elif not busy:
                    return
        raise SystemExit("The queue has been deleted.")

    def _try_turn(self) -> bool:
        """Return whether there is work left. A disk that is full now may have room later."""
        busy, trouble = True, ""
        try:
            reap(self._reaped)
            if self._trouble != "":  # a predecessor, or a turn that failed, may have left files
                with self._store.writing():
                    results.sweep(self._store)
            while self._turn() == STARTS_PER_TURN:
                continue
            with self._store.writing():
                busy = transitions.has_work(self._store)
                if not busy:
                    results.sweep(self._store)
        except Unusable:
            raise  # waiting would not help
        except (RteError, OSError) as error:
            trouble = error.message if isinstance(error, RteError) else f"{error}."
        if trouble != self._trouble:
            self._trouble = trouble
            manager_lock.note(self._lock, trouble)
        return busy

    def _turn(self) -> int:
        store = self._store
        with ExitStack() as held:
            with store.writing():
                results.collect(store)
                running = transitions.holders(store)
                for task in running:
                    if task["cancelled"] or task["recalled"]:
                        transitions.interrupt(store, task)
                starts = list(islice(self._starts(running, held), STARTS_PER_TURN))
            for task, run in starts:
                if run:
                    task_runner.fork(store, task, run)
        return len(starts)

    def _starts(self, running: list[Row], held: ExitStack) -> Iterator[tuple[Row, RunFile | None]]:
        store, now = self._store, time.time()
        hosts = {host.name: host for host in pool.hosts(store)}
        skip_busy = pool.skips_busy(store)
        if next(self._groups(), None):
            self._check([host.name for host in hosts.values() if pool.is_due(host, skip_busy, now)])
        taken = [seat for task in running for seat in transitions.seats_of(task)]
        rooms = pool.usable(hosts.values(), skip_busy, now)
        counts = Counter(task["job"] for task in running)
        groups: list[list[object]] = []

        def waiting() -> Iterator[policy.Waiting]:
            """Read no further into the queue than the policy looks."""
            most = sum(room.slots for room in rooms.values())
            for first in self._groups():
                groups.append([first[name] for name in _GROUP])
                limit = first["array_limit"]
                allowed = max(0, min(most, limit - counts[first["job"]])) if limit else most
                tasks = len(store.rows(f"SELECT 1 {_IN_GROUP}", *groups[-1], allowed))
                yield policy.Waiting(len(groups) - 1, _need(first, rooms), tasks)

        holdings = list(map(pool.holding, running))
        for group, placement in policy.schedule(rooms, holdings, waiting(), now):
            task = store.rows(f"SELECT * {_IN_GROUP}", *groups[group], 1)[0]
            counts[task["job"]] += 1
            seats = _seats(transitions.need_of(task), placement, hosts, taken)
            taken += seats
            name, run = task["run"], None  # an ``mpirun --queue`` is its own task runner
            if name is None:
                run = RunFile(store.run_file(name := os.urandom(8).hex()))
                held.callback(run.close)
            transitions.start(store, task, name, seats)
            yield store.rows(f"{transitions.TASKS} WHERE run = ?", name)[0], run

    def _groups(self) -> Iterator[Row]:
        """Yield the first task of each group, in the order in which they are to start."""
        last: list[object] = [-(1 << 62), 0, 0, ""]
        while found := self._store.rows(_NEXT_GROUP, *last):
            first, last = found[0], [found[0][name] for name in _GROUP]
            if first["scheduler"] == LOCAL and (first["not_before"] or 0) <= time.time():
                yield first

    def _check(self, names: list[str]) -> None:
        """Hosts are asked by another process: SSH can be slow, and needs threads."""
        if names and not self._checker and time.monotonic() >= self._next_check:
            self._next_check = time.monotonic() + TICK_SECONDS
            argv = manager_lock.helper("check", self._store.path, *names)
            self._checker = os.posix_spawn(argv[0], argv, os.environ)

    def _reaped(self, pid: int, _: int) -> None:
        if pid == self._checker:
            self._checker = 0


def _need(task: Row, rooms: policy.Rooms) -> Need:
    """A task keeps off the hosts that it lost, unless it cannot do without them."""
    need = transitions.need_of(task)
    if not task["avoid"]:
        return need
    wary = need.replace(exclude=(*need.exclude, *task["avoid"].split(",")))
    return wary if policy.place(wary, rooms) else need


def _seats(
    need: Need, placement: policy.Placement, hosts: Mapping[str, Host], taken: Sequence[Seat]
) -> list[Seat]:
    """Name the slots and GPUs. This host comes first, so that a script need not travel."""
    seats = []
    for name, ranks in placement.items():
        host, others = hosts[name], [seat for seat in taken if seat.host == name]
        used = {each for seat in others for each in (*seat.cores, *(seat.gpus or ()))}
        cores = [core for core in range(host.slots or 0) if core not in used]
        cores = cores if need.exclusive else cores[: ranks * need.cpus]
        gpus = [gpu for gpu in host.gpus or () if gpu not in used]
        gpus = gpus[: ranks * need.gpus + need.host_gpus]
        login = name, host.local, host.user, host.port
        seats.append(Seat(*login, ranks, tuple(cores), tuple(gpus) if host.gpus else None))
    return sorted(seats, key=lambda seat: not seat.local)
