"""``breakpoint()`` in a rank: pdb, whose prompts take turns on the user's terminal."""

from __future__ import annotations

import io
import pdb
import sys

from rte.daemon.agent import flush_output
from rte.registry import wire

TYPE_CHECKING = False
if TYPE_CHECKING:
    from rte.daemon.agent import Agent


class _Console(io.StringIO):
    """Keeps what pdb prints until it asks for a line, so that ranks do not talk over each other."""

    def __init__(self, agent: Agent) -> None:
        super().__init__()
        self._agent = agent

    def take(self) -> str:
        text = self.getvalue()
        self.seek(0)
        self.truncate()
        return text

    def readline(self, size: int = -1, /) -> str:  # type: ignore[override]
        flush_output()
        prompt = self.take()
        reply = self._agent.request("rte_ask", prompt=wire.escape(prompt))
        if reply.get("rc") == "0":
            return wire.unescape(reply["line"])
        print(prompt, end="", flush=True)  # there is no terminal, so a script may be answering
        return sys.stdin.readline()


class Debugger(pdb.Pdb):
    def __init__(self, agent: Agent, header: str | None) -> None:
        self._console = _Console(agent)
        super().__init__(stdin=self._console, stdout=self._console, nosigint=True)
        self.prompt = f"(Pdb rank {agent.rank}) "
        if header is not None:
            self.message(header)

    def postloop(self) -> None:
        print(self._console.take(), end="", flush=True)
