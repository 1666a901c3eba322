"""A job's directory on a host that got a copy of its files, and the process that looks after it.

That process is the daemon's parent. Once the daemon has ended, it serves `fetching` on their link:

    head: the greeting, on a line      host: the same, then a line for each `Change`, then `null`,
                                             then a directory that an earlier job left, or ""
    head: the names that it wants      host: each file as pieces, ending with an empty one
    head: the names that are safe      host: `null`, once it has removed those and what it was sent

Lines are JSON, and a piece follows the line with its size. An empty line only shows life.
Beside the directory lies its manifest, which tells what was sent and is locked while it is in use.
"""

from __future__ import annotations

import fcntl
import hashlib
import json
import os
import shutil
import signal
import stat
import time
from contextlib import suppress

from rte.launcher.pls.link import KEPT, readable

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from typing import Any, BinaryIO

CHUNK = 1 << 18
MANIFEST = ".manifest"
UNREADABLE = 0  # in place of a mode
_WAIT_SECONDS = 600  # a head that comes later must connect again
_ABANDONED_SECONDS = 24 * 3600  # no restart takes so long


def greeting(root: str) -> bytes:
    """Either stream may still hold a part of a frame, which ends before this line."""
    return f"@rte-fetch@ {root!a}\n".encode()


def version(status: os.stat_result) -> list[int]:
    """What any write changes, even one that puts the size and the time back."""
    if stat.S_ISDIR(status.st_mode):
        return []
    return [status.st_size, status.st_mtime_ns, status.st_ctime_ns]


def enter(
    directory: Directory, reader: BinaryIO, write_fd: int, resumed: bool, restarts: bool
) -> str:
    """Return the directory, in a child. This process stays to hand over what the job wrote."""
    if (child := os.fork()) == 0:
        os.close(directory.manifest)
        return directory.root
    signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    try:
        if done := os.waitpid(child, 0)[1] == 0:
            with suppress(OSError, EOFError):
                if readable(reader.fileno(), _WAIT_SECONDS):
                    Server(directory, reader, write_fd).serve()
                    os._exit(0)
                restarts = True  # in that the head may come back
        if restarts and (done or resumed or directory.has_results()):
            os.utime(directory.root + MANIFEST)
        else:
            directory.tidy()
        if os.path.exists(directory.root):
            os.write(2, KEPT)
    finally:
        os._exit(0)


def _lock(fd: int) -> None:
    with suppress(OSError):  # the file system may have no locks
        fcntl.flock(fd, fcntl.LOCK_EX)


class Directory:
    def __init__(self, root: str, manifest: int, sent: dict[str, list[int]]) -> None:
        self.root = root
        self.manifest = manifest
        self.at_home = sent  # the version of each file that the head has too

    @classmethod
    def receive(cls, jobs: str, fill: Callable[[str], object]) -> Directory:
        jobs = os.path.realpath(jobs)  # as ranks will spell it
        root = os.path.join(jobs, f"job-{os.urandom(6).hex()}")
        manifest = os.open(root + MANIFEST, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600)
        try:
            _lock(manifest)
            os.mkdir(root, 0o700)
            fill(root)
            sent = {name: version(status) for name, status in scan(root)}
            return cls(root, manifest, sent).record()
        except BaseException:
            shutil.rmtree(root, ignore_errors=True)
            os.unlink(root + MANIFEST)
            raise

    @classmethod
    def resume(cls, root: str) -> Directory | None:
        """Wait for the last attempt's process to leave. Return None if the directory has gone."""
        if not os.path.isdir(root):
            return None
        manifest = os.open(root + MANIFEST, os.O_RDWR | os.O_CREAT, 0o600)
        _lock(manifest)
        with open(manifest, closefd=False) as file:
            text = file.read()
        if not os.path.isdir(root):
            return None
        # With no manifest it has been tidied, so all that is left is the job's.
        return (
            cls(root, manifest, json.loads(text)[1]) if text else cls(root, manifest, {}).record()
        )

    def record(self) -> Directory:
        with open(self.manifest, "w", closefd=False) as file:
            json.dump([os.uname().nodename, self.at_home], file)
        return self

    def has_results(self) -> bool:
        return any(self.at_home.get(name) != version(status) for name, status in scan(self.root))

    def tidy(self, progress: Callable[[], object] = lambda: None) -> None:
        """Remove what the head has. Anything else is the user's, and stays until they remove it."""
        found = []  # all first, since to remove a file changes the version of its other names
        for entry in scan(self.root):
            found.append(entry)
            progress()
        for name, status in reversed(found):
            progress()
            path = os.path.join(self.root, name)
            with suppress(OSError):
                if stat.S_ISDIR(status.st_mode):
                    _remove_directory(path)
                elif self.at_home.get(name) == version(status):
                    os.unlink(path)
        with suppress(OSError):
            _remove_directory(self.root)
        with suppress(OSError):
            os.unlink(self.root + MANIFEST)


class Server:
    def __init__(self, directory: Directory, reader: BinaryIO, write_fd: int) -> None:
        self._directory = directory
        self._reader = reader
        self._writer = open(write_fd, "wb", CHUNK, closefd=False)  # noqa: SIM115
        self._spoke = time.monotonic()
        for fd in (reader.fileno(), write_fd):
            os.set_blocking(fd, True)

    def serve(self) -> None:
        directory = self._directory
        hello = greeting(directory.root)
        if not any(line.endswith(hello) for line in self._reader):
            raise EOFError
        self._writer.write(b"\n" + hello)
        versions = self._list_changes()
        self._say(_sweep(os.path.dirname(directory.root), self._show_life))
        for name in self._listen():
            self._send_file(os.path.join(directory.root, name))
        directory.at_home |= {name: versions[name] for name in self._listen()}
        directory.tidy(self._show_life)
        self._say(None)
        self._writer.flush()

    def _list_changes(self) -> dict[str, list[int]]:
        def unreadable(name: str, error: OSError) -> None:
            self._say([name, UNREADABLE, 0, 0, error.strerror])

        versions = {}
        for name, status in scan(self._directory.root, unreadable):
            self._show_life()
            if self._directory.at_home.get(name) != version(status):
                versions[name] = version(status)
                try:
                    content = self._content(os.path.join(self._directory.root, name), status)
                except OSError as error:
                    unreadable(name, error)
                else:
                    self._say([name, status.st_mode, status.st_size, status.st_mtime_ns, content])
        self._say(None)
        return versions

    def _content(self, path: str, status: os.stat_result) -> str:
        if stat.S_ISDIR(status.st_mode):
            return ""
        if stat.S_ISLNK(status.st_mode):
            target = os.readlink(path)
            if f"{target}/".startswith(f"{self._directory.root}/"):  # it has another name at home
                return os.path.relpath(target, os.path.dirname(path))
            return target
        digest = hashlib.sha256()
        with open(path, "rb", buffering=0) as file:
            while piece := file.read(CHUNK):
                digest.update(piece)
                self._show_life()
        return digest.hexdigest()

    def _send_file(self, path: str) -> None:
        """If it cannot be read to its end, the head finds that the digest differs."""
        with suppress(OSError), open(path, "rb", buffering=0) as file:
            while piece := file.read(CHUNK):
                self._say(len(piece))
                self._writer.write(piece)
        self._say(0)
        self._show_life()

    def _say(self, value: object) -> None:
        self._writer.write(json.dumps(value).encode() + b"\n")

    def _show_life(self) -> None:
        if time.monotonic() - self._spoke > 0.2:
            self._writer.write(b"\n")
            self._writer.flush()
            self._spoke = time.monotonic()

    def _listen(self) -> Any:
        self._writer.flush()
        if not (line := self._reader.readline()).endswith(b"\n"):
            raise EOFError
        return json.loads(line)


def scan(
    root: str,
    on_error: Callable[[str, OSError], object] = lambda *_: None,
    leave_out: Callable[[str], bool] = lambda _: False,
) -> Iterator[tuple[str, os.stat_result]]:
    """Yield files, links and directories, parents first. Bytecode and pipes are no results."""
    pending = [""]
    while pending:
        parent = pending.pop()
        try:
            with os.scandir(os.path.join(root, parent)) as entries:
                found = [(each.name, each.stat(follow_symlinks=False)) for each in entries]
        except OSError as error:
            on_error(parent or ".", error)
            continue
        for last, status in sorted(found):
            name, kind = os.path.join(parent, last), stat.S_IFMT(status.st_mode)
            if last == "__pycache__" or leave_out(name):
                continue
            if kind in (stat.S_IFREG, stat.S_IFLNK, stat.S_IFDIR):
                yield name, status
                if kind == stat.S_IFDIR:
                    pending.append(name)


def _remove_directory(path: str) -> None:
    """It fails if anything but bytecode, pipes and sockets is in it."""
    shutil.rmtree(os.path.join(path, "__pycache__"), ignore_errors=True)
    for name in os.listdir(path):
        if stat.S_IFMT(os.lstat(f"{path}/{name}").st_mode) in (stat.S_IFIFO, stat.S_IFSOCK):
            os.unlink(f"{path}/{name}")
    os.rmdir(path)


def _sweep(jobs: str, progress: Callable[[], object]) -> str:
    """Tidy after jobs that never came back. Return a directory that holds only results, if any."""
    for name in os.listdir(jobs):
        if name.endswith(MANIFEST):
            with (
                suppress(OSError, ValueError),
                open(path := os.path.join(jobs, name), "r+") as file,
            ):
                if time.time() - os.stat(path).st_mtime > _ABANDONED_SECONDS:
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    host, sent = json.load(file)
                    if host == os.uname().nodename:  # a shared home may hide other hosts' locks
                        Directory(path.removesuffix(MANIFEST), file.fileno(), sent).tidy(progress)
    paths = [os.path.join(jobs, name) for name in sorted(os.listdir(jobs))]
    return next((p for p in paths if os.path.isdir(p) and not os.path.exists(p + MANIFEST)), "")
