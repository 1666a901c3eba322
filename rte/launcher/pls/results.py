"""Put what a job wrote on other hosts into mpirun's directory, without losing anything there.

Names come from other hosts, so each is checked, and each directory is opened from its parent's
descriptor without following links.
"""

from __future__ import annotations

import hashlib
import json
import os
import stat
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import count, dropwhile
from pathlib import Path
from typing import NamedTuple

from rte.base import linux
from rte.launcher.pls import bootstrap, cache
from rte.launcher.pls.jobdir import version

Versions = Mapping[str, list[int]]

_DIRECTORY = os.O_PATH | os.O_DIRECTORY | os.O_NOFOLLOW


class Change(NamedTuple):
    """A file, a link or a directory that is new or changed on a host."""

    name: str
    mode: int
    size: int
    mtime_ns: int
    content: str  # a file's SHA-256, a link's target, or why it could not be read


class Damaged(Exception):
    """The bytes that came are not those that were listed."""


class Results:
    """`sent` has the version of each file here that the hosts got a copy of.

    `sent_later` has the same by host, for the checkpoints that a spare got from here.
    """

    def __init__(self, root: str, sent: Versions, sent_later: Mapping[str, Versions] = {}) -> None:
        self.root = root
        self.notes: dict[str, str] = {}  # by name: why there are now two, and where
        self.written: list[str] = []
        self._sent = sent
        self._sent_later = sent_later
        self._earlier = self._read_record()
        self._placed: dict[str, list[int]] = {}
        self._file_systems: dict[int, str] = {}  # by device, a directory with results on it

    def refusal(self, change: Change) -> str:
        """Say why this must never be written here, if there is a reason."""
        if reason := _forbidden(change.name):
            return reason
        if stat.S_ISLNK(change.mode):
            path = os.path.join(self.root, os.path.dirname(change.name), change.content)
            # A step back from a link that has yet to come could lead anywhere.
            inward = dropwhile(lambda part: part in ("", ".", ".."), change.content.split("/"))
            if (
                "\0" in path
                or ".." in inward
                or (
                    (target := os.path.relpath(os.path.realpath(path), self.root)) != "."
                    and _forbidden(target)
                )
            ):
                return "a link that may lead out of the directory, or into .git"
        return ""

    def has(self, change: Change) -> bool:
        """Whether the very same is here already, as when the job only touched a file."""
        *parents, last = change.name.split("/")
        with suppress(OSError), self._open(parents, host=None) as (parent, _):
            return _holds(parent, last, change)
        return False

    def make_directory(self, change: Change, host: str) -> None:
        with self._open(change.name.split("/"), host, change.mode & 0o777 | 0o700):
            return

    def put(self, change: Change, host: str, disputed: bool, pieces: Iterable[bytes]) -> None:
        """Write a file or a link. It is `disputed` if another host has other content for it."""
        *parents, last = change.name.split("/")
        with self._open(parents, host) as (parent, directory):
            name = os.path.join(directory, last)
            temporary = f".rte-{os.urandom(6).hex()}"
            try:
                _write(parent, temporary, change, pieces)
                if disputed:
                    other = _move_aside(parent, temporary, last, f"from-{host}", change)
                    note = self.notes.get(name, "hosts wrote it differently")
                    self.notes[name] = f"{note}; {host}'s is {other}"
                else:
                    self._settle(parent, temporary, name, change, host)
                self.written.append(name)
            finally:
                with suppress(FileNotFoundError):
                    os.unlink(temporary, dir_fd=parent)

    def sync(self) -> None:
        """Put all results on the disk. An fsync for each would be slow for many small files."""
        for name in self._file_systems.values():
            fd = os.open(os.path.join(self.root, name), os.O_RDONLY | os.O_DIRECTORY)
            try:
                linux.syncfs(fd)
            finally:
                os.close(fd)

    def remember(self) -> None:
        """Record what was fetched, so that the next job can tell it from the user's own files."""
        if self._placed:
            with suppress(OSError):
                record = self._record()
                known = self._read_record() | self._placed
                there = {n: v for n, v in known.items() if os.path.lexists(f"{self.root}/{n}")}
                record.write_text(json.dumps(there))
                cache.evict_notes(str(record.parent))

    def _settle(self, parent: int, temporary: str, name: str, change: Change, host: str) -> None:
        last = os.path.basename(name)
        here = None
        with suppress(FileNotFoundError, PermissionError):
            here = bootstrap.fresh_status(last, parent)
        sent = self._sent_later.get(host, {}).get(name) or self._sent.get(name)
        if here and version(here) == sent:
            if stat.S_ISREG(here.st_mode) and stat.S_ISREG(change.mode):
                runnable = os.lstat(temporary, dir_fd=parent).st_mode & 0o111
                mode = here.st_mode & 0o666 | runnable & here.st_mode >> 2
                os.chmod(temporary, mode, dir_fd=parent)
            os.rename(temporary, last, src_dir_fd=parent, dst_dir_fd=parent)
        elif here and not sent and version(here) == self._earlier.get(name):
            # The job never saw it, and might have added to it.
            other = _move_aside(parent, last, last, "earlier", None)
            os.rename(temporary, last, src_dir_fd=parent, dst_dir_fd=parent)
            self.notes[name] = f"it is the new result; an earlier job's is now {other}"
        elif sent or not _move_if_free(parent, temporary, last):
            other = _move_aside(parent, temporary, last, f"from-{host}", change)
            why = "it changed here meanwhile" if sent else "there is another here"
            self.notes[name] = f"{why}; {host}'s is {other}"
            return
        self._placed[name] = version(os.lstat(last, dir_fd=parent))

    @contextmanager
    def _open(
        self, parts: list[str], host: str | None, mode: int = 0o777
    ) -> Iterator[tuple[int, str]]:
        """Yield a directory and its name. For a host it is made, beside any link or file."""
        fd, name = os.open(self.root, _DIRECTORY), ""
        try:
            for index, part in enumerate(parts, 1):
                for candidate in _candidates(part, host):
                    if host:
                        with suppress(FileExistsError):
                            os.mkdir(candidate, mode if index == len(parts) else 0o777, dir_fd=fd)
                    with suppress(NotADirectoryError):
                        inner = os.open(candidate, _DIRECTORY, dir_fd=fd)
                        break
                else:
                    raise NotADirectoryError
                os.close(fd)
                if candidate != part:
                    note = f"here it is a link or a file; the job's directory is {candidate}"
                    self.notes[os.path.join(name, part)] = note
                fd, name = inner, os.path.join(name, candidate)
            self._file_systems.setdefault(os.fstat(fd).st_dev, name)
            yield fd, name
        finally:
            os.close(fd)

    def _record(self) -> Path:
        name = hashlib.sha256(os.fsencode(self.root)).hexdigest()[:32]
        return Path(bootstrap.private_directory("fetched"), name)

    def _read_record(self) -> dict[str, list[int]]:
        try:
            return dict(json.loads(self._record().read_text()))
        except (OSError, ValueError):
            return {}


def _forbidden(name: str) -> str:
    parts = name.split("/")
    if "\0" in name or {"", ".", ".."} & set(parts):
        return "not a name inside the directory"
    # Some file systems ignore case, and dots and spaces at the end.
    return "in .git" if any(part.casefold().rstrip(". ") == ".git" for part in parts) else ""


def _candidates(name: str, host: str | None) -> Iterator[str]:
    yield name
    if host:
        yield from _other_names(name, f"from-{host}")


def _other_names(name: str, label: str) -> Iterator[str]:
    """The extension stays last, so that programs and .gitignore still know the file."""
    stem, extension = os.path.splitext(name)
    label = label.replace("/", "-")
    yield f"{stem}.{label}{extension}"
    for number in count(2):
        yield f"{stem}.{label}.{number}{extension}"


def _write(parent: int, name: str, change: Change, pieces: Iterable[bytes]) -> None:
    if stat.S_ISLNK(change.mode):
        os.symlink(change.content, name, dir_fd=parent)
        return
    digest = hashlib.sha256()
    flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
    with open(os.open(name, flags, change.mode & 0o777 | 0o400, dir_fd=parent), "wb") as file:
        for piece in pieces:
            digest.update(piece)
            file.write(piece)
    if digest.hexdigest() != change.content:
        raise Damaged
    os.utime(name, ns=(change.mtime_ns, change.mtime_ns), dir_fd=parent)


def _holds(parent: int, name: str, change: Change) -> bool:
    status = os.lstat(name, dir_fd=parent)
    if stat.S_IFMT(status.st_mode) != stat.S_IFMT(change.mode):
        return False
    if stat.S_ISLNK(change.mode):
        return os.readlink(name, dir_fd=parent) == change.content
    if status.st_size != change.size:
        return False
    with open(os.open(name, os.O_RDONLY | os.O_NOFOLLOW, dir_fd=parent), "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest() == change.content


def _move_if_free(parent: int, source: str, name: str) -> bool:
    """Claim the name first: a rename would replace, and not every file system has hard links."""
    try:
        os.close(os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=parent))
    except FileExistsError:
        return False
    os.rename(source, name, src_dir_fd=parent, dst_dir_fd=parent)
    return True


def _move_aside(parent: int, source: str, name: str, label: str, change: Change | None) -> str:
    """Return the first name with that label that was free, or holds this `change` already."""
    return next(
        other
        for other in _other_names(name, label)
        if _move_if_free(parent, source, other) or (change and _holds(parent, other, change))
    )
