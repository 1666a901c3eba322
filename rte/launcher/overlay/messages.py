"""The messages of the tree itself. Those of daemons are in `rte.protocol.messages`."""

from __future__ import annotations

from rte.protocol.messages import Call, Message

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence
    from typing import Any, TypedDict

    class Started(TypedDict, total=False):
        link: Mapping[str, Any]  # the `FACTS`
        printed: str
        failure: str  # in place of the others
        began: bool  # it failed after its first process had called


# What a handshake finds out, as the names of a `Link`'s attributes.
FACTS = ("python", "package_path", "workdir", "agent_env", "connect_seconds", "start_seconds")


# Between a relay and its parent


class Begin(Message):
    """A parent's first word."""

    number: int
    window: int  # so many of the daemon's bytes may be on their way to the head
    address: str  # where the head can reach the relay if its parent is lost; none if it is that


class Below(Message):
    """This host is now reached through the sender."""

    number: int


class Leave(Call[None]):
    """The parent goes. With no `patience`, so does the job; or else the head may yet come."""

    patience: float


class Dismiss(Message):
    """The head has given this host up, but comes for its children."""


# From the head to a relay


class OpenPort(Call["tuple[str, int] | None"]):
    """Under srun: say where these hosts are to call."""

    names: Sequence[str]
    secret: str
    ports: Sequence[int] | None  # the first, and one past the last


class StartChild(Call["Started"]):
    name: str
    user: str | None
    port: int | None
    directory: str | None  # its copy of the job's files, as in `Cargo.directories`
    begin: Mapping[str, Any]  # the fields of its `Begin`


class HangUp(Message):
    """End the stream towards the daemon."""


# From a relay to the head


class DaemonEnded(Message):
    reason: str
    printed: str


class ChildLost(Message):
    number: int
    reason: str
    printed: str
