"""What mpirun can copy to a host that lacks it.

The bundles "rte", "psutil" and "env" are cached there under a digest of their content. The bundle
"files" holds what ``--ship`` and the ``--preload`` flags name, and lasts for one job,
restarts included.
"""

from __future__ import annotations

import hashlib
import marshal
import os
import re
import stat
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from rte.base.errors import RteError, UsageError
from rte.base.model import JobSpec
from rte.launcher.pls import bootstrap, cache, programs, worktree
from rte.launcher.pls.failure import HostFailure
from rte.launcher.pls.fanout import Once
from rte.launcher.pls.jobdir import version

CHUNK = 1 << 18
NAMES_SHOWN = 12
SITE_PACKAGES = "lib/python{}.{}{}/site-packages".format(
    *sys.version_info[:2], "t" * ("t" in sys.abiflags)
)

Files = dict[str, str]  # a name within the bundle -> its path here


class Cargo:
    """The bundles of one job. Each is listed and hashed once, and only if a host asks for it."""

    def __init__(self, spec: JobSpec) -> None:
        self._environment = _active_environment() if spec.ship_env else None
        self._tree = worktree.files() if spec.ship else {}
        self._preloaded = _preloaded_files(spec)
        self._programs = _programs(spec) if spec.preload_binary else {}
        self._secrets = list(filter(worktree.is_secret, self._tree))
        for name in (*self._secrets, *_parents(self._preloaded)):  # a parent may be a link
            self._tree.pop(name, None)
        self._began_ns = time.time_ns()
        if spec.ship:
            # A clone of this disk or image has even the same inodes, but does not see this.
            with suppress(OSError):
                os.utime(".")
                self._began_ns = os.stat(".").st_ctime_ns  # a file server has its own clock
            self._tree = {".": os.getcwd()} | _ignored_programs(spec) | self._tree
        self._spec = spec
        self._checkpoints: Files = {}  # what earlier attempts wrote, for hosts that join later
        self._keys: Once[str, tuple[str, tuple[int, ...]]] = Once()
        self._checksum: Once[None, int] = Once()
        self._stamp = bootstrap.stamp(self._site_packages()) if self._environment else 0
        self.root = os.getcwd() if (files := self._files("files")) else ""
        self.directories: dict[str, str] = {}  # by host: its copy, or "" if it needed none
        self.sent_versions: dict[str, list[int]] = {}  # of the files that a result may replace
        self._expected: list[tuple[str, int, int, int, bool]] = []
        for name, path in files.items():
            self._note(name, path)

    def manifest(self) -> dict[str, object]:
        """Describe the bundles, so that a host can tell which of them it sees already."""
        return {
            "rte": (root := _package_directory("rte"), bootstrap.stamp(root)),
            "env": self._environment and (self._site_packages(), self._stamp),
            "files": self._expected,
            "restarts": self._spec.max_restarts > 0,
        }

    def checksum(self) -> int:
        return self._checksum.get(None, lambda: bootstrap.checksum(_package_directory("rte")))

    def omissions(self) -> Iterator[str]:
        """Say what ``--ship`` leaves out that a job might look for."""
        if not self._spec.ship:
            return
        sent = {*self._files("files"), *(f"{name}/" for name in _parents(self._preloaded))}
        for what, names in (
            ("what git ignores", worktree.ignored()),
            ("what may hold secrets", self._secrets),
        ):
            if left := sorted(set(names) - sent, key=lambda name: (name.count("/", 0, -1), name)):
                shown = ", ".join(n if n.isprintable() else ascii(n) for n in left[:NAMES_SHOWN])
                more = f" and {len(left) - NAMES_SHOWN:,} more" if left[NAMES_SHOWN:] else ""
                yield f"--ship left out {what}: {shown}{more}. --preload-files would send them."

    def written_here(self) -> dict[str, os.stat_result]:
        """Return what has been written in the shipped directory since the job began."""
        return worktree.written_since(self._began_ns) if self._spec.ship else {}

    def add_checkpoints(self, files: Files) -> None:
        """Also drop what the job has deleted here, such as an older checkpoint."""
        self._tree, self._checkpoints = (
            {name: path for name, path in each.items() if os.path.lexists(path)}
            for each in (self._tree, self._checkpoints | files)
        )

    def moves(self, python: str, workdir: str | None) -> dict[str, str]:
        """Map paths here to the copies on a host that reported this interpreter and directory."""
        moves = {}
        if workdir:
            named = self._preloaded | self._programs
            moves = {path: os.path.join(workdir, name) for name, path in named.items()}
            if self._tree:
                moves[os.getcwd()] = workdir
        if self._environment and f"/{bootstrap.CACHE_FORMAT}/env-" in python:
            moves[self._environment] = os.path.dirname(os.path.dirname(python))
        return moves

    def key(self, bundle: str, glibc: tuple[int, ...] | None) -> str:
        digest, needed = self._keys.get(bundle, lambda: self._examine(bundle))
        if glibc and glibc < needed:
            has, needs = (".".join(map(str, version)) for version in (glibc, needed))
            raise HostFailure(
                f"it has glibc {has}, but this build of {bundle} needs {needs}",
                "Install rte on the host with the oldest system, and start mpirun there.",
            )
        return digest

    def packed(self, bundle: str) -> Iterator[bytes]:
        """Yield what `bootstrap.Head.receive` reads."""
        return map(marshal.dumps, self._pieces(bundle))

    def _pieces(self, bundle: str) -> Iterator[tuple[str, int, int] | str | bytes | None]:
        for name, path in self._files(bundle).items():
            try:
                keep_link = bundle == "files" and self._keeps_link(name)
                status = os.stat(path, follow_symlinks=not keep_link)
                yield name, status.st_mode, status.st_mtime_ns
                if stat.S_ISLNK(status.st_mode):
                    yield os.readlink(path)
                elif stat.S_ISREG(status.st_mode):
                    yield from _chunks(path, bundle == "env" and name.startswith("bin/"))
                    yield b""
            except OSError as error:
                raise _unreadable(error) from None
        yield None

    def _keeps_link(self, name: str) -> bool:
        """For a link that the user named, the job needs what it leads to."""
        named = name in self._preloaded or name in self._programs
        return not named or name in self._checkpoints

    def _note(self, name: str, path: str) -> None:
        try:
            status = os.lstat(path)
        except FileNotFoundError:  # it has gone since it was listed
            self._tree.pop(name, None)
            return
        home = os.path.join(self.root, name)
        kept_link = stat.S_ISLNK(status.st_mode) and self._keeps_link(name)
        if path == home and (kept_link or stat.S_ISREG(status.st_mode)):
            self.sent_versions[name] = version(status)
        # What a job writes in a host's own copy of the tree would never come home.
        copy_will_do = name not in self._tree
        there = home if name in self._preloaded else path
        self._expected.append(
            (there, status.st_size, status.st_mtime_ns, status.st_ino, copy_will_do)
        )

    def _site_packages(self) -> str:
        return f"{self._environment}/{SITE_PACKAGES}"

    def _files(self, bundle: str) -> Files:
        if bundle == "files":
            files = self._tree | self._preloaded | self._programs
            for name in _parents(self._checkpoints):  # the job may have put it in a link's place
                files.pop(name, None)
            return files | self._checkpoints
        if bundle == "env":
            names = [f"{SITE_PACKAGES}/{name}" for name in bootstrap.walk(self._site_packages())]
            names += [f"bin/{name}" for name in _python_scripts(f"{self._environment}/bin")]
            files = {name: f"{self._environment}/{name}" for name in names}
            return {name: path for name, path in files.items() if os.path.isfile(path)}
        if bundle not in ("rte", "psutil"):
            raise HostFailure(
                "it asked for files that are not on offer", "Check its login scripts."
            )
        root = _package_directory(bundle)
        return {f"{bundle}/{name}": f"{root}/{name}" for name in bootstrap.package_files(root)}

    def _examine(self, bundle: str) -> tuple[str, tuple[int, ...]]:
        """Return a bundle's digest, and the glibc that the daemon's own libraries need."""
        files = self._files(bundle)
        try:
            if bundle == "env":
                return self._remembered_digest(files), ()
            libraries = [Path(path).read_bytes() for path in files.values() if path.endswith(".so")]
            versions = re.findall(rb"GLIBC_(\d+)\.(\d+)", b"".join(libraries))
            return _digest(files), max((tuple(map(int, pair)) for pair in versions), default=())
        except OSError as error:
            raise _unreadable(error) from None

    def _remembered_digest(self, files: Files) -> str:
        """An environment can hold gigabytes, so it is read again only when a file has changed."""
        state = [(path, bootstrap.signature(path)) for path in files.values()]
        name = hashlib.sha256(ascii(state).encode()).hexdigest()[:32]
        memo = Path(bootstrap.private_directory("digests"), name)
        if memo.exists() and (digest := memo.read_text()):
            return digest
        digest = _digest(files)
        memo.write_text(digest)
        cache.evict_notes(str(memo.parent))
        return digest


def _parents(files: Files) -> set[str]:
    return {str(parent) for name in files for parent in Path(name).parents}


def _unreadable(error: OSError) -> HostFailure:
    return HostFailure(
        f"{error.filename} could not be copied there: {error.strerror}",
        "Make it readable, or list it in .gitignore if the job does not need it.",
    )


def _chunks(path: str, skip_first_line: bool) -> Iterator[bytes]:
    with open(path, "rb") as file:
        if skip_first_line:
            file.readline()
        yield from iter(lambda: file.read(CHUNK), b"")


def _digest(files: Files) -> str:
    total = hashlib.sha256()
    for name, path in files.items():
        with open(path, "rb") as file:
            total.update(os.fsencode(name) + hashlib.file_digest(file, "sha256").digest())
    return total.hexdigest()[:24]


def _package_directory(name: str) -> str:
    directory = bootstrap.package_directory(name)
    if directory is None:
        raise RteError(f"{name} is not installed beside mpirun.", remedy="Install rte again.")
    return directory


def _active_environment() -> str:
    root = os.environ.get("VIRTUAL_ENV") or sys.prefix
    if not os.path.exists(f"{root}/pyvenv.cfg"):
        raise UsageError(
            "--ship-env needs a virtual environment, but none is active.",
            remedy="Activate one, or run the mpirun that is installed in one.",
        )
    if not os.path.isdir(f"{root}/{SITE_PACKAGES}"):
        raise UsageError(
            f"the active environment, {root}, is for another version of Python than mpirun's.",
            remedy="Install rte in that environment, and use its mpirun.",
        )
    return os.path.abspath(root)


def _python_scripts(directory: str) -> Iterator[str]:
    """Name an environment's console scripts, whose first line ties them to its interpreter."""
    for path in sorted(Path(directory).iterdir()):
        if path.is_file():
            with path.open("rb") as file:
                if re.match(rb"#!.*python|#!/bin/sh\n'''exec' .*python", file.read(4096)):
                    yield path.name


def _preloaded_files(spec: JobSpec) -> Files:
    files: Files = {}
    for typed in spec.preload_files:
        top = programs.physical(typed)
        for name, path in _contents(programs.shipped_name(top), top, ()):
            if files.setdefault(name, path) != path:
                raise UsageError(
                    f"--preload-files: {files[name]} and {path} would both arrive as {name}.",
                    remedy="Rename one, or name their directories.",
                )
    return files


def _contents(name: str, path: str, above: tuple[str, ...]) -> Iterator[tuple[str, str]]:
    """Yield files and empty directories. Links are followed, unless they lead back up."""
    if os.path.isfile(path):
        yield name, path
    elif os.path.isdir(path) and (real := os.path.realpath(path)) not in above:
        try:
            inner = sorted(set(os.listdir(path)) - {"__pycache__"})
        except OSError as error:
            raise UsageError(f"--preload-files: cannot read {path}: {error.strerror}.") from None
        if not inner:
            yield name, path
        for each in inner:
            yield from _contents(
                os.path.normpath(f"{name}/{each}"), f"{path}/{each}", (*above, real)
            )


def _programs(spec: JobSpec) -> Files:
    files = {}
    for app in spec.apps:
        if (found := programs.find(app)) is None:
            raise UsageError(
                f"--preload-binary: there is no program file in `{' '.join(app.argv[:3])}`.",
                remedy="Check its path; for a module or a package, use --ship.",
            )
        files[programs.shipped_name(found[1])] = found[1]
    return files


def _ignored_programs(spec: JobSpec) -> Files:
    """A compiled program is usually one of the files that git ignores, but the job needs it."""
    paths = [programs.physical(found[1]) for app in spec.apps if (found := programs.find(app))]
    return {os.path.relpath(path): path for path in paths if path.startswith(f"{os.getcwd()}/")}
