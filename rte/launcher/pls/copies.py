"""Follow the hosts' copies of a job's files through its attempts, and bring its results home.

`fetching` talks to one host, and `results` decides where a file goes here.
"""

from __future__ import annotations

import os
import signal
import stat
import sys
import time
from collections import Counter
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from tempfile import TemporaryDirectory, mkdtemp

from rte.base.errors import RteError
from rte.base.loop import is_repeated
from rte.base.model import JobSpec, Node
from rte.base.text import counted
from rte.launcher.pls import bootstrap, jobdir
from rte.launcher.pls.failure import HostFailure, listed
from rte.launcher.pls.fetching import Source
from rte.launcher.pls.link import CLOSE_SECONDS, Link
from rte.launcher.pls.remote import step_timeout
from rte.launcher.pls.results import Results, Versions
from rte.launcher.pls.shipping import Cargo

HOSTS_AT_ONCE = 32
NAMES_SHOWN = 8
PATIENCE = (
    1.0  # seconds; a scheduler may kill mpirun soon, so it must have said where the files are
)

Outcomes = Mapping[str, Link | HostFailure]


class Copies:
    def __init__(self, spec: JobSpec, cargo: Cargo) -> None:
        self._spec = spec
        self._cargo = cargo
        self._results: Results | None = None
        self._nodes: dict[str, Node] = {}  # that have a copy
        self._used: set[str] = set()  # where ranks may have run
        self._had_ranks: set[str] = set()
        self._unreachable: dict[str, str] = {}  # and why
        self._sources: dict[str, Source] = {}
        self._announced = False
        self._ended: set[Link] = set()  # those of the latest attempt that ran
        self._has_checkpoints = False  # of that attempt
        self._staging: TemporaryDirectory[str] | None = None
        self._staged: dict[str, str] = {}  # by name, the content of a checkpoint in the cargo
        self._inherited: dict[str, dict[str, str]] = {}  # by host, those that it was sent
        self._from_home: Versions = {}  # the checkpoints in the cargo that lie in our directory
        self._sent_later: dict[str, Versions] = {}  # by host, those that it was sent

    def started(self, outcomes: Outcomes) -> None:
        directories = self._cargo.directories
        for host, link in outcomes.items():
            if not isinstance(link, Link):
                self._unreachable[host] = link.cause
                continue
            self._unreachable.pop(host, None)
            former = directories.get(host)
            if former and former != link.workdir and host in self._used:
                _say(f"{host} no longer has {former}, the job's directory of the last attempt.")
            if link.workdir and link.workdir != former:
                self._inherited[host], self._sent_later[host] = self._staged, self._from_home
            directories[host] = link.workdir or ""
            if link.workdir:
                self._nodes[host] = link.node
        if self._nodes and not self._results:
            self._results = Results(self._cargo.root, self._cargo.sent_versions, self._sent_later)
            for notice in self._cargo.omissions():
                self._notify(notice)

    def ended(self, links: Iterable[Link]) -> None:
        """Take note of how an attempt ended, before its links are closed."""
        ran = {link for link in links if link.done or link.lost}
        if fresh := ran - self._ended:
            self._ended, self._has_checkpoints = ran, False
            self._had_ranks |= {link.node.name for link in fresh if link.had_ranks}
        for link in (link for link in fresh if link.workdir):
            self._used.add(link.node.name)
            if link.lost and not link.left_results():  # or else only its daemon died
                self._unreachable[link.node.name] = "the host was lost"

    def lacks_checkpoints(self, links: Sequence[Link], nodes: Sequence[Node]) -> bool:
        self.ended(links)
        is_new = any(not (node.local or node.name in self._had_ranks) for node in nodes)
        return bool(self._used or self._at_home()) and is_new and not self._has_checkpoints

    def _at_home(self) -> set[str]:
        """Return the hosts whose ranks have worked in the directory that ``--ship`` copies."""
        return self._had_ranks - self._nodes.keys() if self._spec.ship else set()

    def gather_checkpoints(
        self,
        links: Sequence[Link],
        reconnect: Callable[[list[Node]], Outcomes],
        nodes: Sequence[Node],
    ) -> None:
        """Add what the job has written so far to the cargo. The hosts keep their own."""
        try:
            with _interruptible():
                self._read_changes([link for link in links if link.workdir and link.done])
                self._try_again(links, reconnect)
                self._remove_idle()
                self._stage(leaving=self._sources.keys() - {node.name for node in nodes})
        except OSError as error:
            raise RteError(
                f"cannot keep the job's checkpoints for a new host: {error.strerror}.",
                remedy="Make room in ~/.cache/rte, or set XDG_CACHE_HOME.",
            ) from None
        finally:
            for source in self._sources.values():
                source.break_off()
                source.close()
            self._sources, self._announced = {}, False
        self._has_checkpoints = True

    def _remove_idle(self) -> None:
        """A host that was only probed has a copy too. If it joins, it gets a new one."""
        idle = [self._sources.pop(host) for host in self._sources.keys() - self._had_ranks]
        self._each(Source.discard, idle)
        for source in idle:
            source.close()
        for host in self._nodes.keys() - self._had_ranks:
            del self._nodes[host], self._cargo.directories[host]
            self._used.discard(host)

    def _stage(self, leaving: Container[str]) -> None:
        """Of files of one name, the newest wins, unless one is from a host that is replaced."""
        cache = bootstrap.private_directory("checkpoints")
        self._staging = self._staging or TemporaryDirectory(prefix="job-", dir=cache)
        staged = Results(mkdtemp(dir=self._staging.name), sent={})
        offers = [
            (source, change)
            for source in self._sources.values()
            for change in (() if source.trouble else source.changes.values())
            if change.mode != jobdir.UNREADABLE and not staged.refusal(change)
        ]
        offers.sort(key=lambda offer: (offer[0].host in leaving, offer[1].mtime_ns))
        chosen = {change.name: (source, change) for source, change in offers}
        at_home = self._cargo.written_here() if self._at_home() else {}
        for name in chosen.keys() & at_home.keys():
            source, change = chosen[name]
            is_preferred = source.host in leaving or change.mtime_ns > at_home[name].st_mtime_ns
            del (at_home if is_preferred else chosen)[name]
        for source, change in chosen.values():
            if stat.S_ISDIR(change.mode):
                staged.make_directory(change, source.host)
            else:
                source.wanted.append((change, False))
        self._each(lambda source: source.download(staged))
        paths = {name: os.path.join(staged.root, name) for name in chosen}
        here = {name: path for name, path in paths.items() if os.path.lexists(path)}
        home = {name: os.path.join(self._cargo.root, name) for name in at_home}
        self._cargo.add_checkpoints(home | here)
        self._from_home = {
            name: jobdir.version(status)
            for name, status in at_home.items()
            if not stat.S_ISDIR(status.st_mode)
        }
        self._staged = self._staged | {name: chosen[name][1].content for name in here}
        count = counted(len(staged.written) + len(self._from_home), "file")
        self._notify(f"new hosts get {count} that the job wrote.")
        heard = {host for host, source in self._sources.items() if source.downloaded}
        if missed := sorted((self._used | self._had_ranks) - heard - self._at_home()):
            _say(f"new hosts lack what the job wrote on {listed(missed)}.")
        if failed := {n: why for each in self._sources.values() for n, why in each.failed.items()}:
            _say(f"new hosts lack these files:{_rows(failed)}")

    def fetch(self, links: Sequence[Link], reconnect: Callable[[list[Node]], Outcomes]) -> bool:
        """Return whether all is here. `reconnect` reaches hosts' directories with no daemon."""
        if not (results := self._results):
            return True
        self.ended(links)
        try:
            with _interruptible():
                self._read_changes([link for link in links if link.workdir and link.done])
                self._try_again(links, reconnect)
                self._download(results)
                self._sync(results)
                self._each(Source.release)
        finally:
            results.remember()
            complete = self._report(results)
            for source in self._sources.values():
                source.close()
            if self._staging:
                self._staging.cleanup()
        return complete

    def _read_changes(self, links: Iterable[Link]) -> None:
        fresh = [Source(link, step_timeout(self._spec)) for link in links]
        for source in fresh:
            if broken := self._sources.get(source.host):
                broken.close()
            self._sources[source.host] = source
        self._each(Source.read_changes, fresh)

    def _try_again(
        self, links: Sequence[Link], reconnect: Callable[[list[Node]], Outcomes]
    ) -> None:
        """Reach the hosts that only an earlier attempt used, as when a restart could not start."""
        heard = {host for host, source in self._sources.items() if not source.trouble}
        others = [link for link in links if link.workdir and link.node.name not in heard]
        for link in others:
            link.hang_up()
        deadline = time.monotonic() + CLOSE_SECONDS
        for link in others:
            link.close(0 if link.lost else deadline - time.monotonic())
            if link.left_results():
                self._used.add(link.node.name)
        hosts = sorted(self._used - heard - self._unreachable.keys())
        if not hosts:
            return
        try:
            outcomes = reconnect([self._nodes[host] for host in hosts])
        except RteError as error:
            self._unreachable |= dict.fromkeys(hosts, error.message.rstrip("."))
            return
        reached = []
        for host, outcome in outcomes.items():
            if not isinstance(outcome, Link):
                self._unreachable[host] = outcome.cause
            elif outcome.workdir:
                reached.append(outcome)
            else:
                self._unreachable[host] = "the directory is no longer there"
        self._read_changes(reached)

    def _download(self, results: Results) -> None:
        """Each content comes once, from the first host that has it."""
        holders: dict[tuple[str, int, str], list[Source]] = {}
        outdated = self._outdated()
        for source in self._sources.values():
            for name, change in () if source.trouble else source.changes.items():
                if change.mode == jobdir.UNREADABLE:
                    source.failed[name] = change.content
                elif reason := results.refusal(change):
                    source.refused[name] = reason
                elif stat.S_ISDIR(change.mode):
                    try:
                        results.make_directory(change, source.host)
                    except OSError as error:
                        source.failed[name] = error.strerror or str(error)
                elif (source.host, name) not in outdated:
                    key = name, stat.S_IFMT(change.mode), change.content
                    holders.setdefault(key, []).append(source)
        contents = Counter(name for name, _, _ in holders)
        for (name, _, _), (first, *_) in holders.items():
            first.wanted.append((first.changes[name], contents[name] > 1))
        self._each(lambda source: source.download(results))
        for (name, _, _), (first, *others) in holders.items():
            reason = first.failed.get(name) or ("" if first.downloaded else "the copy broke off")
            for source in others if reason else ():
                source.failed[name] = reason

    def _outdated(self) -> set[tuple[str, str]]:
        """Return the hosts and names of files that a spare took over, and has since rewritten."""
        last_hosts = {link.node.name for link in self._ended if link.had_ranks}
        sources = [source for source in self._sources.values() if not source.trouble]
        rewritten = {
            (name, content)
            for source in sources
            for name, content in self._inherited.get(source.host, {}).items()
            if (change := source.changes.get(name))
            and stat.S_ISREG(change.mode)
            and change.content != content
        }
        return {
            (source.host, name)
            for source in sources
            for name, change in source.changes.items()
            if source.host not in last_hosts and (name, change.content) in rewritten
        }

    def _sync(self, results: Results) -> None:
        """A host keeps its copy until ours would outlast a crash."""
        try:
            results.sync()
        except OSError as error:
            reason = f"it may not have reached the disk here: {error.strerror}"
            for source in self._sources.values():
                source.failed = dict.fromkeys(source.changes, reason) | source.failed

    def _each(self, step: Callable[[Source], None], among: Iterable[Source] | None = None) -> None:
        def take(source: Source) -> None:
            try:
                step(source)
            except TimeoutError:
                source.trouble = source.trouble or "it fell silent"
            except (OSError, EOFError):
                source.trouble = source.trouble or "the connection broke off"
            except (TypeError, ValueError, OverflowError):
                source.trouble = source.trouble or "it answered in an unknown way"

        sources = [s for s in (self._sources.values() if among is None else among) if not s.trouble]
        with ThreadPoolExecutor(HOSTS_AT_ONCE) as pool:
            try:
                futures = [pool.submit(take, source) for source in sources]
                if wait(futures, PATIENCE).not_done:
                    self._announce()
                for future in futures:
                    future.result()
            except BaseException:
                for source in sources:
                    source.break_off()
                raise

    def _announce(self) -> None:
        if not self._announced:
            self._announced = True
            places = [self._place(host) for host in self._sources]
            self._notify(f"fetching what the job wrote from {', '.join(places)}")

    def _place(self, host: str) -> str:
        user = self._nodes[host].user
        return _printable(f"{user + '@' if user else ''}{host}:{self._cargo.directories[host]}")

    def _report(self, results: Results) -> bool:
        sources = self._sources.values()
        if results.written:
            hosts = listed([source.host for source in sources if source.changes])
            self._notify(f"fetched {counted(len(results.written), 'file')} from {hosts}.")
        if results.notes:
            _say(f"nothing was overwritten, so these have two names or more:{_rows(results.notes)}")
        if hosts := listed([source.host for source in sources if source.earlier]):
            host, path = next((each.host, each.earlier) for each in sources if each.earlier)
            self._notify(
                f"results of earlier jobs were never fetched from {hosts}, such as "
                f"{host}:{_printable(path)}. They stay until you remove them."
            )
        complete, last_hosts = True, {link.node.name for link in self._ended}
        for host in sorted(self._used):
            source = self._sources.get(host)
            if source and source.downloaded:
                if left := source.refused | source.failed:
                    _say(f"these were not fetched, and stay in {self._place(host)}:{_rows(left)}")
                complete &= not source.failed
            else:
                complete &= host not in last_hosts  # or the job has gone on without it
                why = self._unreachable.get(host) or (source and source.trouble)
                _say(
                    f"could not fetch from {host}: {why or 'mpirun was interrupted'}.\n"
                    f"  Whatever the job wrote there is in {self._place(host)}"
                )
        return complete

    def _notify(self, text: str) -> None:
        if not self._spec.quiet:
            _say(text)


@contextmanager
def _interruptible() -> Iterator[None]:
    """Even when it is told to end, mpirun first says where the results are."""

    def leave(number: int, _: object) -> None:
        if not is_repeated(number):
            raise SystemExit(128 + number)

    endings = signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT
    obeyed = [number for number in endings if signal.getsignal(number) != signal.SIG_IGN]
    former = {number: signal.signal(number, leave) for number in obeyed}
    try:
        yield
    finally:
        for number, handler in former.items():
            signal.signal(number, handler)


def _rows(reasons: Mapping[str, str]) -> str:
    """Leave out what lies in a directory that is named itself."""
    names = [
        name for name in sorted(reasons) if reasons.get(os.path.dirname(name)) != reasons[name]
    ]
    rows = [_printable(f"{name}: {reasons[name]}") for name in names[:NAMES_SHOWN]]
    if more := len(names) - len(rows):
        rows.append(f"and {more:,} more")
    return "".join(f"\n  {row}" for row in rows)


def _printable(text: str) -> str:
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def _say(text: str) -> None:
    with suppress(OSError):  # the terminal may have gone, and the files must come all the same
        print(f"mpirun: {text}", file=sys.stderr, flush=True)
