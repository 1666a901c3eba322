"""Route the ranks' output to the terminal and to files, and grant daemons the credit to send it."""

from __future__ import annotations

import os
import stat
import sys
import time
from functools import partial

from rte.launcher.head.lines import Merger, Source
from rte.launcher.head.sink import Sink
from rte.protocol.link import STDERR, STDOUT
from rte.protocol.messages import Credit

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from rte.base.loop import Loop
    from rte.base.model import JobSpec
    from rte.launcher.head.hosts import Host
    from rte.launcher.head.world import JobRank, World

    Route = tuple[Merger, Source, bool]  # and whether that source is alone there

_NAMES = {STDOUT: "stdout", STDERR: "stderr"}
_ALL_WINDOWS = 4 << 20  # bytes of one kind that may be on their way, from all hosts together
_LARGEST_WINDOW, _SMALLEST_WINDOW = 1 << 20, 1 << 14
# How long a line may stay open while other ranks have something to say.
_TERMINAL_PATIENCE, _FILE_PATIENCE = 1.0, 10.0


class Output:
    def __init__(self, loop: Loop, spec: JobSpec, on_error: Callable[[str, OSError], object]):
        self._loop = loop
        self._spec = spec
        self._on_error = on_error
        self._sinks: dict[int, Sink] = {}
        self._pipes: dict[str, Sink] = {}  # the files that are pipes, by path
        self._mergers: dict[int, Merger] = {}
        for kind in _NAMES:
            if kind == STDERR and os.path.sameopenfile(STDOUT, STDERR):
                self._sinks[kind], self._mergers[kind] = self._sinks[STDOUT], self._mergers[STDOUT]
                continue
            sink = self._sinks[kind] = Sink(kind, loop.wake)
            patience = _TERMINAL_PATIENCE if os.isatty(kind) else _FILE_PATIENCE
            self._mergers[kind] = Merger(loop, sink.write, patience, sink.full)
        self._files: dict[str, Merger] = {}
        self._routes: dict[tuple[JobRank | None, int], tuple[Route, ...]] = {}
        self._owed: dict[int, dict[Host, int]] = {kind: {} for kind in _NAMES}
        self._windows: dict[Host, int] = {}
        loop.on_wake(self._progress)

    @property
    def backlog(self) -> int:
        return sum(sink.backlog for _, sink in self._named_sinks())

    @property
    def written(self) -> int:
        return sum(sink.written for _, sink in self._named_sinks())

    def open(self, world: World, hosts_in_all: int) -> None:
        """Make a world's files, and give its hosts their first credit."""
        for rank in world.ranks:
            for kind in _NAMES:
                for path in self._paths(rank, kind):
                    self._file(path)
        window = min(_LARGEST_WINDOW, max(_SMALLEST_WINDOW, _ALL_WINDOWS // hosts_in_all))
        for host in set(world.hosts) - self._windows.keys():
            self._windows[host] = window
            for kind in _NAMES:
                host.link_end.send(Credit(kind, window))

    def take(self, host: Host, rank: JobRank | None, kind: int, data: bytes) -> None:
        """With no rank, it is what a fork server printed."""
        if data or (rank, kind) in self._routes:
            self.show(rank, kind, data)
        if not data and rank:
            self._routes.pop((rank, kind), None)
        owed = self._owed[kind]
        owed[host] = owed.get(host, 0) + len(data)
        self._repay(kind, host)

    def show(self, rank: JobRank | None, kind: int, data: bytes) -> None:
        if (rank, kind) not in self._routes:
            self._routes[rank, kind] = self._route(rank, kind)
        for merger, source, alone in self._routes[rank, kind]:
            merger.add(source, data, alone)

    def record(self, rank: JobRank, text: str) -> None:
        """Put a traceback that the head shows in its own way into the rank's files too."""
        kind = STDOUT if self._spec.merge_stderr else STDERR
        for path in self._paths(rank, kind):
            self._file(path).say(text.encode())

    def say(self, message: str) -> None:
        """What the locale cannot spell is escaped, as Python does on stderr."""
        text = f"mpirun: {message}\n".encode(sys.getfilesystemencoding(), "backslashreplace")
        self._mergers[STDERR].say(text)

    def line_ended(self) -> None:
        for kind, merger in self._mergers.items():
            if os.isatty(kind):
                merger.line_ended()

    def flush(self) -> None:
        for merger in (*self._mergers.values(), *self._files.values()):
            merger.flush()

    def check(self) -> None:
        for name, sink in self._named_sinks():
            if sink.error:
                self._on_error(name, sink.error)

    def close(self) -> None:
        """End the threads. Pipes stay open, for their readers to wait for another attempt."""
        for _, sink in self._named_sinks():
            sink.close()

    def _named_sinks(self) -> list[tuple[str, Sink]]:
        return [*((_NAMES[kind], sink) for kind, sink in self._sinks.items()), *self._pipes.items()]

    def _progress(self) -> None:
        self.check()
        for kind, owed in self._owed.items():
            for host in list(owed):
                self._repay(kind, host)

    def _repay(self, kind: int, host: Host) -> None:
        owed, sinks = self._owed[kind], (self._sinks[kind], *self._pipes.values())
        if owed[host] >= self._windows[host] // 4 and not any(map(Sink.full, sinks)):
            host.link_end.send(Credit(kind, owed.pop(host)))

    def _route(self, rank: JobRank | None, kind: int) -> tuple[Route, ...]:
        if rank is None:
            return ((self._mergers[kind], Source(), False),)
        path = self._own_file(rank, kind)
        merger = self._file(path) if path else self._mergers[kind]
        alone = len(rank.world.ranks) == 1 and not rank.world.index
        shown = merger, Source(self._tag(rank, kind)), alone
        copy = self._copy_file(rank, kind)
        return (shown, (self._file(copy), Source(), True)) if copy else (shown,)

    def _tag(self, rank: JobRank, kind: int) -> Callable[[], bytes] | None:
        spec = self._spec
        tag = f"[{rank.world.index + 1},{rank.number}]" if spec.tag_output else ""
        if spec.prepend_pattern is not None:
            tag = _fill(spec.prepend_pattern, rank)
        elif tag or spec.timestamp_output:
            tag += f"<{_NAMES[kind]}>: "
        if spec.timestamp_output:
            return lambda: os.fsencode(f"[{time.ctime()}]{tag}")
        return partial(os.fsencode, tag) if tag else None

    def _paths(self, rank: JobRank, kind: int) -> list[str]:
        return list(filter(None, (self._own_file(rank, kind), self._copy_file(rank, kind))))

    def _own_file(self, rank: JobRank, kind: int) -> str | None:
        pattern = self._spec.stdout_pattern if kind == STDOUT else self._spec.stderr_pattern
        return pattern and _fill(pattern, rank)

    def _copy_file(self, rank: JobRank, kind: int) -> str | None:
        """The layout is Open MPI 4's."""
        if not (directory := self._spec.output_filename):
            return None
        number = str(rank.number).zfill(len(str(len(rank.world.ranks))))
        return os.path.join(directory, str(rank.world.index + 1), f"rank.{number}", _NAMES[kind])

    def _file(self, path: str) -> Merger:
        if path not in self._files:
            self._files[path] = Merger(self._loop, self._create(path), _FILE_PATIENCE)
        return self._files[path]

    def _create(self, path: str) -> Callable[[bytes | memoryview], object]:
        """Return what writes to it. A pipe stays open, or its reader would see an end."""
        flags = os.O_WRONLY | os.O_CREAT | os.O_NONBLOCK  # a pipe may have no reader
        try:
            os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
            fd = os.open(path, flags if self._spec.restarts else flags | os.O_TRUNC, 0o666)
        except OSError as error:
            self._on_error(path, error)
            return lambda _: None
        if stat.S_ISFIFO(os.fstat(fd).st_mode):
            os.set_blocking(fd, True)
            self._pipes[path] = Sink(fd, self._loop.wake)
            return self._pipes[path].write
        os.close(fd)
        return partial(self._append, path)

    def _append(self, path: str, data: bytes | memoryview) -> None:
        """A file is open only while it is written, so that no job runs out of descriptors."""
        try:
            with open(path, "ab") as file:
                file.write(data)
        except OSError as error:
            self._on_error(path, error)


def _fill(pattern: str, rank: JobRank) -> str:
    """Fill in one of Hydra's patterns."""
    return "%".join(
        piece.replace("%r", str(rank.number))
        .replace("%g", str(rank.world.index))
        .replace("%h", rank.host_name)
        for piece in pattern.split("%%")
    )
