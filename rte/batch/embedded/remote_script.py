"""Run a script on its first host, when that is not the queue's own.

It goes there as the one rank of an mpirun, which brings the login, the heartbeat and the clean-up.
That rank is a supervisor again. The script's output takes its stdout, and its outcome its stderr.
"""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from subprocess import DEVNULL, STDOUT

from rte.base import linux
from rte.base.params import Params
from rte.batch import launch
from rte.batch.embedded import manager_lock
from rte.batch.model import Need, Outcome, Seat
from rte.batch.task import exports
from rte.batch.task.program import Program
from rte.batch.task.supervisor import Supervisor, kill_grace

_MARK = b"@rte-outcome-1@"
_GRACE = "OMPI_MCA_kill_grace"
_ANY_GRACE = "1000000"  # only the supervisor there knows what the script's mpiruns were given


def on(seat: Seat, directory: str, python: str, *step: str, more: Sequence[str] = ()) -> list[str]:
    """Return the command that runs a step of `rte.batch.__main__` on a host of RTE_ALLOCATION."""
    host = f"[{seat.host}]" if ":" in seat.host else seat.host
    flags = ["-n", "1", "--host", host, "--wdir", directory, "--quiet", *more]
    return [*launch.mpirun(python), *flags, *manager_lock.helper(*step, python=python)]


def run(
    supervisor: Supervisor,
    program: Program,
    seat: Seat,
    env: Mapping[str, str],
    python: str,
    output: int,
) -> Outcome:
    flags = [*launch.PASS_SOURCE, "--mca", "kill_grace", _ANY_GRACE]
    grace = kill_grace(env)
    flags += ["-x", f"{_GRACE}={'' if grace == Params().number('kill_grace') else grace}"]
    flags += [word for name in exports.in_script(program, env) for word in ("-x", name)]
    described = json.dumps(program.replace(source=None).as_dict())
    argv = on(seat, env["PWD"], python, "visit", described, more=flags)
    with open(linux.memfd_create("stderr"), "r+b") as errors:
        env = {**env, **launch.pack(program.source)}
        outcome = supervisor.run(argv, env, stdin=DEVNULL, stdout=output, stderr=errors)
        errors.seek(0)
        for line in errors:
            if not line.startswith(_MARK):
                with suppress(OSError):
                    os.write(output, line)
                continue
            theirs = Outcome(**json.loads(line.removeprefix(_MARK)))
            usage = {"cpu_seconds": theirs.cpu_seconds, "peak_memory": theirs.peak_memory}
            outcome = outcome.replace(**usage) if outcome.status else theirs
    return outcome


def main(described: str) -> None:
    env = launch.outside_any_rank(os.environ)
    if env.get(_GRACE) == "":
        del env[_GRACE]
    program = Program(**json.loads(described)).replace(source=launch.unpack(env))
    withheld = set(env.get("RTE_WITHHELD", "").split()) - env.keys()
    for name in sorted(withheld & exports.expanded(program)):
        print(
            f"rte: the script reads {name}, which is unset on {os.uname().nodename} because it is "
            f"a credential. `rte submit -x {name}` passes it on.",
            flush=True,
        )
    argv, _, fds = launch.command(program, Need(), sys.executable)
    outcome = Supervisor().run(argv, env, stdin=DEVNULL, stderr=STDOUT, pass_fds=fds)
    os.write(2, _MARK + json.dumps(outcome.as_dict()).encode() + b"\n")
