"""One ``srun``, and the calls that come back from its tasks.

srun gives all its tasks the same standard input, so that carries only the bootstrap and a secret.
Each host then calls the head back. In a tree, the same input goes on to say whom each is to call.
"""

from __future__ import annotations

import marshal
import os
import queue
import re
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from importlib.machinery import SourceFileLoader
from typing import IO

from rte.base.model import Node
from rte.launcher.pls.bootstrap import MARKER
from rte.launcher.pls.command import stop
from rte.launcher.pls.failure import HostFailure
from rte.launcher.pls.fanout import background
from rte.launcher.pls.handshake import Handshake, parse
from rte.launcher.pls.link import PRINTED_LIMIT, Carrier
from rte.launcher.pls.slurm import request
from rte.launcher.pls.slurm import task as slurm_task
from rte.launcher.pls.slurm.callers import Callers

# Unlike the handshake's own script, this one leaves no shell between Slurm and `task`.
_TAG = sys.implementation.cache_tag + sys.abiflags
_IS_OURS = f"import sys;sys.exit(sys.implementation.cache_tag+sys.abiflags!={_TAG!r})"
SCRIPT = f"""\
code=$1; found=; shift; echo {MARKER} hello $SLURMD_NODENAME
for p; do
    case $p in "~/"*) p=$HOME${{p#?}};; esac
    command -v "$p" >/dev/null || continue
    "$p" -Sc "{_IS_OURS}" 2>/dev/null && exec "$p" -c "$code"
    found="$found; $p: $("$p" -V 2>&1)"
done
echo {MARKER} no-python $found
"""
TRY_SRUN = "See whether `srun -N1 -w HOST true` works, or pass --mca plm ssh."


class Task(Carrier):
    """One host's part of the step."""

    is_child = False

    def __init__(self, name: str) -> None:
        self.name = name
        self.output = b""

    def printed(self) -> bytes:
        return self.output

    def release(self, deadline: float) -> None:
        return


class Step:
    def __init__(
        self,
        handshake: Handshake,
        nodes: Sequence[Node],
        options: Sequence[str],
        callers: Callers,
        secret: str,
        grace: float | None,
    ) -> None:
        self.tasks = {node.name: Task(node.name) for node in nodes}
        self.complaints = ""  # srun's own
        self._handshake = handshake
        self.callers = callers
        self._undirected = set(self.tasks) if handshake.request["relay"] else set()
        self._input: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        count = len(nodes)
        where = [f"--nodes={count}", f"--ntasks={count}", f"--nodelist={','.join(self.tasks)}"]
        self._srun = subprocess.Popen(
            ["srun", *options, *where, *handshake.argv(SCRIPT)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env=request.environment(),
            start_new_session=True,
        )
        self._input.put(_task_code(nodes, grace) + handshake.opening((callers.port, secret)))
        self._end_input_when_done()
        background(_feed, self._srun.stdin, self._input)
        self._reader = background(self._read_output, self._srun.stdout)

    def direct(self, names: Sequence[str], parent: tuple[str, int] | None) -> None:
        """Tell some hosts of a tree where to call. With no parent, they call the head."""
        if not self._undirected.isdisjoint(names):
            self._input.put(marshal.dumps((list(names), parent)))

    def forget(self, name: str) -> None:
        """It has called someone, or is no longer expected to."""
        self.callers.forget(name)
        self._undirected.discard(name)
        self._end_input_when_done()

    def _end_input_when_done(self) -> None:
        if not self._undirected:
            self._input.put(b"")

    def close(self, deadline: float) -> None:
        """On SIGTERM srun cancels its step; SIGKILL alone would leave the step behind."""
        self._input.put(b"")
        try:
            self._srun.wait(max(0, deadline - time.monotonic()))
        except subprocess.TimeoutExpired:
            self._srun.terminate()
            stop(self._srun, time.monotonic() + 1)
        self._reader.join(1)

    def _read_output(self, output: IO[bytes]) -> None:
        """Sort srun's output by host. A task's label is its number; its hello gives the name."""
        by_label: dict[bytes, Task] = {}
        for line in output:
            label, _, text = line.lstrip().partition(b": ")
            _, marked, rest = text.partition(MARKER.encode())
            word, value = parse(rest) if marked else ("", "")
            if word == "hello" and value in self.tasks:
                by_label[label] = self.tasks[value]
            elif task := by_label.get(label):
                task.output = (task.output + text)[-PRINTED_LIMIT:]
                if word == "no-python":
                    self.callers.give_up(task.name, self._handshake.refusal(word, value, ""))
            else:
                self.complaints = (self.complaints + line.decode(errors="replace"))[-PRINTED_LIMIT:]
                if ended := re.match(rb"srun: error: (\S+): task \d+: ", line):
                    self._give_up(ended[1].decode(errors="replace"))
        for name in self.tasks:
            self._give_up(name)

    def _give_up(self, name: str) -> None:
        if task := self.tasks.get(name):
            printed = task.output.decode(errors="replace") or self.complaints
            failure = HostFailure("srun could not start rte there", TRY_SRUN, printed)
            self.callers.give_up(name, failure)


def _task_code(nodes: Sequence[Node], grace: float | None) -> bytes:
    code = SourceFileLoader(slurm_task.__name__, slurm_task.__file__).get_code(slurm_task.__name__)
    here = next((node.name for node in nodes if node.local), None)
    return marshal.dumps(code) + marshal.dumps((grace, here, os.sched_getaffinity(0), os.nice(0)))


def _feed(stdin: IO[bytes], pieces: queue.SimpleQueue[bytes]) -> None:
    with suppress(OSError), stdin:
        while piece := pieces.get():
            stdin.write(piece)
            stdin.flush()
