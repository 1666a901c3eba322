"""How a relay starts its children: by ssh or the user's agent, or by taking their calls under srun.

It logs in with what its own host has, and asks nobody anything. It tries once and briefly, since
whatever fails here is tried again by the head, which also words the error.
"""

from __future__ import annotations

import json
import marshal
import os
import shlex
import socket
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future
from functools import partial
from itertools import count
from typing import TYPE_CHECKING, Any

from rte.base.errors import RteError
from rte.base.loop import Loop, Mailbox
from rte.base.model import JobSpec, Node
from rte.base.params import Params, Setting
from rte.launcher.overlay import messages, ssh_view
from rte.launcher.pls import openssh
from rte.launcher.pls.bootstrap import PARENT_SECONDS
from rte.launcher.pls.command import login_options
from rte.launcher.pls.failure import HostFailure
from rte.launcher.pls.fanout import Fanout, Once, background
from rte.launcher.pls.handshake import Handshake
from rte.launcher.pls.link import Carrier, Link
from rte.launcher.pls.remote import Remote

if TYPE_CHECKING:
    from rte.launcher.pls.slurm.callers import Callers

Ask = Callable[[bytes, Callable[[bytes], object]], object]
OnLink = Callable[[Link, messages.Begin], object]


class FromAbove:
    """The head's cargo, for the threads that talk to children."""

    def __init__(self, mailbox: Mailbox, ask: Ask) -> None:
        self.directories: dict[str, str] = {}
        self._mailbox = mailbox
        self._ask = ask

    def checksum(self) -> int:
        return int(self._get("checksum"))

    def key(self, bundle: str, glibc: tuple[int, ...] | None) -> str:
        return str(self._get("key", bundle, glibc))

    def packed(self, bundle: str) -> Iterator[bytes]:
        indexes = count()
        return iter(lambda: self._get("bundle", bundle, next(indexes)), b"")

    def moves(self, python: str, workdir: str | None) -> dict[str, str]:
        return {}  # only the head needs them

    def _get(self, *query: object) -> Any:
        reply: Future[bytes] = Future()
        self._mailbox.post(lambda: self._ask(json.dumps(query).encode(), reply.set_result))
        if not reply.result():
            raise HostFailure("its files could not be had from mpirun", "")
        return marshal.loads(reply.result())


class Called(Carrier):
    """A task of srun. What it prints goes to the head."""

    def printed(self) -> bytes:
        return b""

    def release(self, deadline: float) -> None:
        return


class Starter:
    def __init__(self, loop: Loop, request: Mapping[str, Any], ask: Ask) -> None:
        self._mailbox = Mailbox(loop)
        self._settings = request["relay"]
        self._cargo = FromAbove(self._mailbox, ask)
        self._handshake = Handshake(dict(request), self._cargo)
        self._digest: Once[None, str] = Once()
        self._alike: Once[str, Remote] = Once()  # by the options that it logs in with
        self._remotes: list[Remote] = []
        self._callers: dict[str, Callers] = {}
        self._links: list[Link] = []

    def open_port(self, call: messages.OpenPort, parent_fd: int) -> tuple[str, int] | None:
        """Return our address on the network by which we have reached our own parent."""
        from rte.launcher.pls.slurm.callers import Callers

        ports = range(*call.ports) if call.ports else None
        try:
            with socket.socket(fileno=os.dup(parent_fd)) as to_parent:
                address = to_parent.getsockname()[0]
            callers = Callers(call.names, call.secret, ports, PARENT_SECONDS)
        except (OSError, RteError):
            return None
        self._callers |= dict.fromkeys(call.names, callers)
        return address, callers.port

    def start(self, call: messages.StartChild, on_link: OnLink) -> None:
        if call.directory is not None:
            self._cargo.directories[call.name] = call.directory
        background(self._start, call, on_link)

    def close(self, deadline: float) -> None:
        for link in self._links:
            link.hang_up()
        for link in self._links:
            link.carrier.release(deadline)
        for remote in self._remotes:
            remote.close(deadline)

    def _start(self, call: messages.StartChild, on_link: OnLink) -> None:
        node, timeout = Node(call.name, user=call.user, port=call.port), self._settings["timeout"]
        stream = None
        try:
            remote = self._remote_for(node)
            if callers := self._callers.pop(call.name, None):
                stream = _take_call(callers, call.name)
                link = remote.link(lambda *_: (stream, Called()), node, timeout)
            else:
                link = remote.start_one(node, timeout)
        except Exception as error:  # the head must hear of it, or it would wait for ever
            printed = error.last_lines()[-1:] if isinstance(error, HostFailure) else []
            failure = ": ".join([str(error), *printed])
            self._mailbox.post(partial(call.answer, {"failure": failure, "began": bool(stream)}))
        else:
            self._mailbox.post(lambda: self._started(call, link, on_link))

    def _started(self, call: messages.StartChild, link: Link, on_link: OnLink) -> None:
        self._links.append(link)
        on_link(link, messages.Begin(**call.begin))
        facts = {name: getattr(link, name) for name in messages.FACTS}
        call.answer({"link": facts, "printed": link.noise.decode(errors="replace")})

    def _remote_for(self, node: Node) -> Remote:
        texts = dict(self._settings["params"])
        if ssh := self._settings["ssh"]:
            program, *options = self._ssh_command(node, **ssh)
            texts |= {"plm_rsh_agent": shlex.quote(program), "plm_rsh_args": shlex.join(options)}
        return self._alike.get(texts["plm_rsh_args"], lambda: self._make_remote(texts))

    def _ssh_command(
        self, node: Node, command: list[str], sample: str, digest: str, is_default: bool
    ) -> list[str]:
        timeout = self._settings["timeout"]
        ours = self._digest.get(None, lambda: ssh_view.digest(command, sample, timeout))
        if not ours or ours != digest:
            raise HostFailure("ssh is missing there, or has other settings than mpirun's", "")
        program, *options = command
        if is_default:  # exchange keys as the built-in client would; ssh's own way takes 70 ms more
            found = openssh.settings(node.name, [*login_options(node), *options], timeout)
            allowed = found["kexalgorithms"][0].split(",")
            allowed.sort(key=lambda kind: kind != "curve25519-sha256")
            options.append(f"-oKexAlgorithms={','.join(allowed)}")
        briefly = f"-oConnectTimeout={PARENT_SECONDS}", "-oConnectionAttempts=1"
        return [program, "-oBatchMode=yes", *options, *briefly]

    def _make_remote(self, texts: Mapping[str, str]) -> Remote:
        params = Params({name: Setting(text, "mpirun") for name, text in texts.items()})
        remote = Remote(JobSpec((), params=params), "ssh", self._handshake, Fanout())
        if not self._handshake.request["call"]:
            remote.prepare([], self._settings["timeout"])
        self._remotes.append(remote)
        return remote


def _take_call(callers: Callers, name: str) -> socket.socket:
    if not isinstance(stream := callers.wait_for(name, PARENT_SECONDS), socket.socket):
        raise HostFailure("it did not call", "")
    stream.sendall(b"+")
    return stream
