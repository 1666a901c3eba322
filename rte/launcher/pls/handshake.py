"""The head's side of starting another host: the command to run there, and the talk that follows.

The command is a small ``sh`` script that says hello and tries interpreters until one is our version
of CPython. That one reads `bootstrap` from its standard input.
"""

from __future__ import annotations

import ast
import marshal
import shlex
import socket
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from importlib.machinery import SourceFileLoader
from typing import Any, Protocol

from rte.launcher.pls import bootstrap
from rte.launcher.pls.bootstrap import MARKER
from rte.launcher.pls.failure import HostFailure, timed_out
from rte.launcher.pls.link import PRINTED_LIMIT, Link, readable
from rte.launcher.pls.shipping import CHUNK

VERSION = "{}.{}".format(*sys.version_info) + sys.abiflags
WRONG_PYTHON = 86
LINE_LIMIT = 1 << 16

# Any Python, however old, must be able to parse this.
CHECK_PYTHON = (
    "import marshal,sys;"
    f'sys.version_info[:2]=={sys.version_info[:2]} and sys.implementation.name=="cpython"'
    f' and sys.abiflags=="{sys.abiflags}"'
    f" or sys.exit({WRONG_PYTHON});"
)
NO_INPUT = "The connection from mpirun has closed."
FIRST_LINE = (
    f'{CHECK_PYTHON}sys.stdin.buffer.peek(1) or sys.exit("{NO_INPUT}");'
    "exec(marshal.load(sys.stdin.buffer))"
)
# One line, for csh's sake. $0 is a name for ps, $1 the line above, and the rest are interpreters.
SCRIPT = (
    "trap : HUP INT TERM USR1 USR2; "  # a scheduler may signal every process of its job
    f"code=$1; found=; shift; echo {MARKER} hello; "
    'for p; do case $p in "~/"*) p=$HOME${p#?};; esac; '
    'command -v "$p" >/dev/null || continue; "$p" -c "$code"; s=$?; '
    f"case $s in {WRONG_PYTHON}|126|127) ;; *) exit $s;; esac; "
    'found="$found; $p: $("$p" -V 2>&1)"; done; '
    f"echo {MARKER} no-python $found"
)
# Packed, since one variable holds no more than 128 KiB, and runtimes may mangle odd characters.
ENTER_AGENT = f'export {bootstrap.OUTSIDE}="$(env | gzip | base64)"; exec "$@"'

# By the last word that was heard: what silence means, what the end of the stream means, what to do.
STAGES = {
    "": (
        "the login did not get as far as running a command",
        "the connection ended before rte had started",
        "See that `ssh HOST true` works, and that no login script exits or waits for input.",
    ),
    "hello": (
        "Python did not answer",
        "Python exited before rte had started",
        "Mend that Python, or name another with --remote-python.",
    ),
    "send": (
        "the copy made no progress",
        "the connection ended during the copy",
        "Check the network, and the host's disks.",
    ),
}


class NoInput(HostFailure):
    """Python heard nothing from us, so what started it may pass no standard input."""


class Supplier(Protocol):
    """Where the answers to a host's questions come from: `Cargo`, or a relay's way to it."""

    directories: dict[str, str]

    def checksum(self) -> int: ...
    def key(self, bundle: str, glibc: tuple[int, ...] | None) -> str: ...
    def packed(self, bundle: str) -> Iterator[bytes]: ...
    def moves(self, python: str, workdir: str | None) -> dict[str, str]: ...


class Handshake:
    """What one job says to each of its hosts. `remote.request_for` makes the `request`."""

    def __init__(self, request: dict[str, Any], cargo: Supplier) -> None:
        self.request = request
        self.cargo = cargo
        agent = request["agent"]
        self._agent = ["/bin/sh", "-c", ENTER_AGENT, "rte-agent", *agent] if agent else []
        self._pythons = request["pythons"]
        loader = SourceFileLoader(bootstrap.__name__, bootstrap.__file__)
        self._code = marshal.dumps(loader.get_code(bootstrap.__name__))

    def argv(self, script: str = SCRIPT, first_line: str = FIRST_LINE) -> list[str]:
        return [*self._agent, "/bin/sh", "-c", script, "rte-daemon", first_line, *self._pythons]

    def opening(self, call: tuple[int, str] | None = None) -> bytes:
        """Return what the interpreter must find on its standard input."""
        return self._code + marshal.dumps(self.request | {"call": call})

    def complete(self, link: Link, stream: socket.socket, timeout: float) -> None:
        """Answer the far side until it is ready, and fill in `link` with what it made."""
        word = ""
        stream.settimeout(timeout)
        try:
            while (heard := next_word(link, stream, timeout))[0] != "ready":
                word = heard[0]
                with suppress(ConnectionError):  # if the far side gave up, its next word says why
                    self._answer(*heard, link, stream)
        except TimeoutError:
            stalled, _, remedy = STAGES.get(word, STAGES["hello"])
            failure = timed_out(stalled, timeout, remedy, link.printed())
            if word == "hello":
                failure = NoInput(failure.cause, failure.remedy, failure.printed)
            raise failure from None
        except (EOFError, OSError):
            _, ended, remedy = STAGES.get(word, STAGES["hello"])
            if not word and self._agent:
                remedy = "See that the launch agent runs the command that follows it."
            # An agent that traces itself (set -x) prints these words within our command.
            if any(line.endswith(NO_INPUT) for line in link.printed().splitlines()):
                remedy = "Take -n out of plm_rsh_args, and StdinNull out of ~/.ssh/config."
                raise NoInput("Python got no standard input", remedy, link.printed()) from None
            raise HostFailure(ended, remedy, link.printed()) from None
        stream.settimeout(None)
        link.python, link.package_path, link.workdir, link.agent_env = heard[1]

    def _answer(self, word: str, value: Any, link: Link, stream: socket.socket) -> None:
        if word == "hello":  # from here on, no login script can swallow what we send
            stream.sendall(self.opening())
        elif word == "checksum":
            stream.sendall(marshal.dumps(self.cargo.checksum()))
        elif word == "key":
            stream.sendall(marshal.dumps(self.cargo.key(*value)))
        elif word == "directory":
            stream.sendall(marshal.dumps(self.cargo.directories.get(link.node.name)))
        elif word == "send":
            with stream.makefile("wb", CHUNK) as writer:
                writer.writelines(self.cargo.packed(value))
        else:
            raise self.refusal(word, value, link.printed())

    def refusal(self, word: str, value: object, printed: str) -> HostFailure:
        if word == "no-python":
            found = str(value).strip("; ")
            tried = f"found only {found}" if found else f"tried {', '.join(self._pythons)}"
            return HostFailure(
                f"there is no Python {VERSION} ({tried})",
                f"Install CPython {VERSION} there, or give its path with --remote-python.",
            )
        if word == "unfit":
            return HostFailure(
                f"its Python is {value}, but mpirun's is {bootstrap.abi()}",
                "All hosts need the same ABI, architecture and libc: name another Python with "
                "--remote-python, or start mpirun on a host of that kind.",
            )
        if word == "no-room":
            return HostFailure(
                "files could not be copied there",
                "Make room in ~/.cache/rte there, or have its login set XDG_CACHE_HOME.",
                str(value),
            )
        return HostFailure("it answered in an unknown way", "Check its login scripts.", printed)


def for_login_shell(argv: Sequence[str]) -> str:
    """csh expands ``!`` even between single quotes."""
    return "exec " + shlex.join(argv).replace("!", r"'\!'")


def parse(line: bytes) -> tuple[str, Any]:
    """Read what follows the marker: a pair from `bootstrap`, or plain words from the script."""
    text = line.decode(errors="replace").strip()
    try:
        word, value = ast.literal_eval(text)
    except (SyntaxError, TypeError, ValueError):
        word, _, value = text.partition(" ")
    return word, value


def next_word(link: Link, stream: socket.socket, timeout: float) -> tuple[str, Any]:
    """Read through the next marked line and no further, since the daemon's bytes may follow."""
    deadline = time.monotonic() + timeout
    marker = MARKER.encode()
    text = b""
    while readable(stream.fileno(), deadline - time.monotonic()):
        if not (ahead := stream.recv(LINE_LIMIT, socket.MSG_PEEK)):
            link.noise += text
            raise EOFError
        start = (text + ahead).find(marker)
        end = (text + ahead).find(b"\n", start) + 1 if start >= 0 else 0
        text += stream.recv(end - len(text) if end else len(ahead))
        if end:
            link.noise += text[:start][-PRINTED_LIMIT:]
            return parse(text[start + len(marker) :])
        text = text[-LINE_LIMIT:]
    link.noise += text
    raise TimeoutError
