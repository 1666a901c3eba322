"""The first code to run on another host: find or fetch what the job needs, then start the daemon.

The head sends this module down standard input, so it may use only the standard library, and every
import here is paid for on each host. The far side leads: it says ``MARKER (word, value)`` on a
line, and the head answers some words with marshalled values. The last word is "ready".
"""

from __future__ import annotations

import _imp
import gc
import marshal
import os
import stat
import sys
import zlib

TYPE_CHECKING = False
if TYPE_CHECKING:
    import socket
    from collections.abc import Iterator
    from typing import Any, BinaryIO

    from rte.launcher.pls.jobdir import Directory

MARKER = "@rte-1@"
CACHE_FORMAT = "v1"
LOCK = ".lock"  # in a cached bundle; each job that uses it holds a shared lock
OUTSIDE = "RTE_OUTSIDE_AGENT"  # the environment before the launch agent, if that passes it on
PARENT_SECONDS = 5  # for a host and its parent in a tree to meet; then the head starts it itself
BUILD_INPUTS = (".c", ".h", ".pyx", ".pxd", ".pxi")


class Head:
    def __init__(self, reader: BinaryIO, write_fd: int) -> None:
        self.reader = reader
        self.write_fd = write_fd
        self.has_sent = False

    def say(self, word: str, value: object) -> None:
        with open(self.write_fd, "w", encoding="ascii", closefd=False) as stream:
            stream.write(f"{MARKER} {(word, value)!a}\n")

    def listen(self) -> Any:
        return marshal.load(self.reader)

    def ask(self, word: str, value: object) -> Any:
        self.say(word, value)
        return self.listen()

    def receive(self, bundle: str, root: str) -> None:
        self.say("send", bundle)
        self.has_sent = True
        while entry := self.listen():
            name, mode, mtime_ns = entry
            path = os.path.join(root, name)
            os.makedirs(os.path.dirname(path), exist_ok=True)
            if stat.S_ISDIR(mode):
                os.makedirs(path, exist_ok=True)
            elif stat.S_ISLNK(mode):
                os.symlink(self.listen(), path)
            else:
                with open(path, "xb") as file:
                    file.writelines(iter(self.listen, b""))
                os.chmod(path, mode & 0o777)
                os.utime(path, ns=(mtime_ns, mtime_ns))


def main() -> None:
    gc.set_threshold(50_000)  # collecting among fresh modules finds nothing
    request = marshal.load(sys.stdin.buffer)
    head = call_back(request) if request["call"] else take_standard_streams()
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    sys.path[:] = filter(None, sys.path)  # a stray file in the home directory must not be imported
    if abi() != request["abi"]:
        head.say("unfit", abi())
        return
    try:
        lacking = list(lacking_packages(head, *request["rte"]))
        if request["env"] and stamp(request["env"][0]) != request["env"][1]:
            sys.executable = os.path.join(cached(head, "env"), "bin", "python")
            lacking = ["rte", "psutil"]  # that interpreter cannot see this one's packages
        package_path = [cached(head, name) for name in lacking]
        sys.path[:0] = package_path
        from rte.base import quick_imports

        quick_imports.switch_on()
        if head.has_sent:
            from rte.launcher.pls import cache

            cache.evict_bundles(private_directory(CACHE_FORMAT), LOCK)
        directory, resumed = job_directory(head, request) if request["files"] else (None, False)
        if relay := request["relay"]:  # it takes the link, and leaves us one to itself
            split = __import__(relay["module"], fromlist=["split"]).split
            split(head.reader.fileno(), head.write_fd, request, directory and directory.manifest)
        workdir = None
        if directory:
            from rte.launcher.pls.jobdir import enter

            workdir = enter(directory, head.reader, head.write_fd, resumed, request["restarts"])
    except OSError as error:
        head.say("no-room", str(error))
        return
    except EOFError:  # the head has left, and knows why
        return
    agent_env = agent_variables() if request["agent"] else {}
    head.say("ready", (sys.executable, tuple(package_path), workdir, agent_env))
    if request["entry"]:  # or else the head has come only for what a job wrote
        __import__(request["entry"], fromlist=["main"]).main(head.reader.fileno(), head.write_fd)


def take_standard_streams() -> Head:
    """Move the link off descriptors 0 and 1, so that a stray print cannot spoil it."""
    return Head(open(os.dup(0), "rb"), os.dup(1))


def call_back(request: dict[str, Any]) -> Head:
    """Under srun all hosts share one standard input, so each opens a connection of its own."""
    import socket

    (head_port, secret), name = request["call"], os.environ["SLURMD_NODENAME"]
    for address, port in parents(name) if request["relay"] else ():
        try:
            with socket.create_connection((address, port), PARENT_SECONDS) as stream:
                stream.settimeout(None)
                stream.sendall(f"{secret} {name}\n".encode())
                if stream.recv(1):  # or it has given us up
                    return over(stream)
        except OSError:
            continue
    address = os.environ["SLURM_LAUNCH_NODE_IPADDR"]
    try:
        stream = socket.create_connection((address, head_port))
    except OSError as error:
        place = f"{address}, port {head_port}"
        sys.exit(f"mpirun could not be called back at {place}: {error.strerror}")
    stream.sendall(f"{secret} {name}\n".encode())
    return over(stream)


def parents(name: str) -> Iterator[tuple[str, int]]:
    """In a tree, the head tells all hosts whom each is to call, until that is the head itself."""
    while True:
        try:
            names, parent = marshal.load(sys.stdin.buffer)
        except EOFError:
            sys.exit()
        if name in names:
            if not parent:
                return
            yield parent


def over(stream: socket.socket) -> Head:
    import socket

    stream.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    fd = stream.detach()
    return Head(open(fd, "rb"), os.dup(fd))


# What is here already


def abi() -> str:
    """Name the interpreter's ABI, the architecture and the kind of libc."""
    return _imp.extension_suffixes()[0].split(".")[1]


def glibc() -> tuple[int, ...] | None:
    try:
        version = os.confstr("CS_GNU_LIBC_VERSION") or ""
        return tuple(map(int, version.removeprefix("glibc ").split(".")[:2]))
    except (OSError, ValueError):
        return None


def agent_variables() -> dict[str, str]:
    """Return what the launch agent has set or changed, such as a container's PATH."""
    import base64

    packed = base64.b64decode(os.environ.pop(OUTSIDE, ""))
    outside = b"\n" + zlib.decompressobj(wbits=31).decompress(packed)
    with open("/proc/self/environ", "rb") as file:  # without what Python has added
        changed = [each for each in file.read().split(b"\0") if b"\n%s\n" % each not in outside]
    pairs = [os.fsdecode(each).partition("=") for each in changed]
    return {name: value for name, _, value in pairs if name not in ("", "_", "SHLVL", OUTSIDE)}


def package_directory(name: str) -> str | None:
    for finder in sys.meta_path:
        if (spec := finder.find_spec(name, None)) and spec.origin:
            return os.path.dirname(spec.origin)
    return None


def lacking_packages(head: Head, head_root: str, head_stamp: int) -> Iterator[str]:
    """Most hosts see the head's very files, and then neither side needs to read them."""
    root = package_directory("rte")
    shared = root == head_root and stamp(root) == head_stamp
    if not shared and (root is None or checksum(root) != head.ask("checksum", None)):
        yield "rte"
    if package_directory("psutil") is None:
        yield "psutil"


def walk(root: str) -> list[str]:
    """List the files under `root`, relative to it and in a fixed order, less bytecode."""
    names = []
    for directory, subdirectories, files in os.walk(root):
        subdirectories[:] = [name for name in subdirectories if name != "__pycache__"]
        prefix = os.path.join(directory, "")[len(root) + 1 :]
        names += [prefix + name for name in files]
    return sorted(names)


def package_files(root: str) -> list[str]:
    return [name for name in walk(root) if not name.endswith(BUILD_INPUTS)]


def checksum(root: str) -> int:
    """Tell two builds of a small package apart, more cheaply than `hashlib` can be imported."""
    total = 0
    for name in package_files(root):
        with open(os.path.join(root, name), "rb", buffering=0) as file:
            total = zlib.crc32(file.read(), zlib.crc32(os.fsencode(name), total))
    return total


def signature(path: str) -> tuple[int, int] | None:
    """What a file has in common with itself as another host sees it."""
    try:
        status = os.lstat(path)
    except OSError:
        return None
    return status.st_size, status.st_mtime_ns


def stamp(root: str) -> int:
    """Recognise a tree that is too large to read."""
    files = [(name, signature(f"{root}/{name}")) for name in walk(root)]
    return zlib.crc32(ascii(files).encode())


def fresh_status(path: str, dir_fd: int | None = None) -> os.stat_result:
    """NFS may answer from its cache for a minute, but asks the server when a file is opened."""
    if stat.S_IFMT(os.lstat(path, dir_fd=dir_fd).st_mode) in (stat.S_IFREG, stat.S_IFDIR):
        os.close(os.open(path, os.O_RDONLY | os.O_NONBLOCK, dir_fd=dir_fd))
    return os.lstat(path, dir_fd=dir_fd)


def visible(path: str, size: int, mtime_ns: int, inode: int, copy_will_do: bool) -> bool:
    """Whether we see the head's file. A log may have grown meanwhile."""
    try:
        if (ours := os.lstat(path)).st_mtime_ns < mtime_ns:
            ours = fresh_status(path)
    except OSError:
        return False
    if ours.st_mtime_ns == mtime_ns:
        return ours.st_size == size and (copy_will_do or ours.st_ino == inode)
    return ours.st_ino == inode and ours.st_mtime_ns > mtime_ns


# What has to be fetched


def private_directory(name: str) -> str:
    """Return a directory in our cache, which moves to /tmp if the home directory is read-only."""
    cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    spare = os.path.join(os.environ.get("TMPDIR") or "/tmp", f"rte-cache-{os.getuid()}")
    try:
        return _claim(os.path.join(cache, "rte"), name)
    except OSError:
        return _claim(spare, name)


def _claim(root: str, name: str) -> str:
    os.makedirs(root, mode=0o700, exist_ok=True)
    # Code will run from here, so nobody else may be able to put any in.
    owners = {os.lstat(root).st_uid, os.stat(root).st_uid}
    if owners != {os.getuid()} or os.stat(root).st_mode & 0o022:
        raise PermissionError(f"{root} belongs to another user, or others can write to it")
    path = os.path.join(root, name)
    os.makedirs(path, mode=0o700, exist_ok=True)
    if not os.access(path, os.W_OK):
        raise PermissionError(f"{path} is read-only")
    return path


def cached(head: Head, bundle: str) -> str:
    """Return a bundle's directory. It appears by one rename, so nobody sees half of it."""
    key = head.ask("key", (bundle, glibc()))
    if bundle == "env":  # it links to this interpreter
        key += f"-{zlib.crc32(os.fsencode(os.path.realpath(sys.executable))):08x}"
    path = os.path.join(private_directory(CACHE_FORMAT), f"{bundle}-{key}")
    if use(path):
        return path

    import shutil
    import tempfile

    partial = tempfile.mkdtemp(prefix="partial-", dir=os.path.dirname(path))
    try:
        use(partial)
        head.receive(bundle, partial)
        if bundle == "env":
            make_environment(partial, path)
        os.rename(partial, path)
    except OSError:
        if not use(path):  # otherwise another launch got there first
            raise
    finally:
        shutil.rmtree(partial, ignore_errors=True)
    return path


def use(bundle: str) -> bool:
    """If the bundle is there, keep it from eviction for as long as this process lives."""
    path = os.path.join(bundle, LOCK)
    try:
        hold(lock := os.open(path, os.O_RDWR | os.O_CREAT, 0o600))
        os.utime(bundle)
        return os.path.samestat(os.fstat(lock), os.stat(path))
    except FileNotFoundError:
        return False


def hold(fd: int) -> None:
    """Where the file system has no locks, nothing can be evicted either."""
    import fcntl

    try:
        fcntl.flock(fd, fcntl.LOCK_SH)
    except OSError:
        return


def make_environment(root: str, final_root: str) -> None:
    """Turn shipped packages and scripts into a virtual environment on this host's Python."""
    python = os.path.realpath(sys.executable)
    scripts = os.path.join(root, "bin")
    os.makedirs(scripts, exist_ok=True)
    for name in os.listdir(scripts):  # they came without their first line
        with open(os.path.join(scripts, name), "r+b") as script:
            body = script.read()
            script.seek(0)
            script.write(first_lines(os.fsencode(f"{final_root}/bin/python")) + body)
    for name in ("python", "python3", f"python3.{sys.version_info.minor}"):
        os.symlink(python, os.path.join(scripts, name))
    with open(os.path.join(root, "pyvenv.cfg"), "w", encoding="utf-8") as config:
        config.write(f"home = {os.path.dirname(python)}\ninclude-system-site-packages = false\n")


def first_lines(python: bytes) -> bytes:
    """A #! line holds no space and no long path. Then sh starts Python, which reads a string."""
    if len(python) < 126 and b" " not in python:
        return b"#!%s\n" % python
    return b"""#!/bin/sh\n'''exec' "${0%/*}/python" "$0" "$@"\n' '''\n"""


def job_directory(head: Head, request: dict[str, Any]) -> tuple[Directory | None, bool]:
    """Return our copy, unless we see the head's files, and whether an earlier attempt made it."""
    former = head.ask("directory", None)
    if former == "" or (former is None and all(visible(*file) for file in request["files"])):
        return None, False  # a restart does as the first attempt did
    from rte.launcher.pls import jobdir

    if former and (directory := jobdir.Directory.resume(former)):
        return directory, True
    if not request["entry"]:
        return None, False  # the head has come only to fetch, and nothing is left
    jobs = private_directory("jobs")
    return jobdir.Directory.receive(jobs, lambda root: head.receive("files", root)), False


if __name__ == "__main__":
    main()
