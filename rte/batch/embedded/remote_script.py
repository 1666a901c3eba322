"""Run a script on its first host where `remote_task` will not do, as when files must be shipped.

It goes there as the one rank of an mpirun, which brings the login, the heartbeat and the clean-up.
That rank is a supervisor again. The script's output takes its stdout, and its outcome its stderr.
"""

from __future__ import annotations

import json
import os
import re
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from subprocess import DEVNULL

from rte.base import linux
from rte.base.params import Params
from rte.batch import launch
from rte.batch.embedded import manager_lock
from rte.batch.model import Need, Outcome, Seat
from rte.batch.task import attempt, exports, snapshot
from rte.batch.task.program import Program
from rte.batch.task.supervisor import Supervisor, kill_grace

_MARK = b"@rte-outcome-1@"
_GRACE = "OMPI_MCA_kill_grace"
_ANY_GRACE = "1000000"  # only the supervisor there knows what the script's mpiruns were given


def on(seat: Seat, python: str, *step: str, more: Sequence[str] = ()) -> list[str]:
    """Return the command that runs a step of `rte.batch.__main__` on a host of RTE_ALLOCATION."""
    host = f"[{seat.host}]" if ":" in seat.host else seat.host
    flags = ["-n", "1", "--host", host, "--quiet", *more]
    return [*launch.mpirun(python), *flags, *manager_lock.helper(*step, python=python)]


def ships(program: Program, env: Mapping[str, str]) -> bool:
    """If a script's mpirun ships the directory, the script itself must be given it first."""
    in_script = re.search(r"\b(mpirun|mpiexec|rte)\b.* --?ship(?!\S)", exports.script_text(program))
    return "--ship" in env.get(attempt.FLAGS, "") or in_script is not None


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
    flags += ["--ship"] if ships(program, env) else ["--wdir", env["PWD"]]
    flags += ["-x", f"{attempt.FLAGS}={env.get(attempt.FLAGS, '')}"]  # for its mpiruns, not ours
    described = json.dumps(program.replace(source=None, code={}).as_dict())
    argv = on(seat, python, "visit", described, more=flags)
    with open(linux.memfd_create("stderr"), "r+b") as errors:
        code = snapshot.variables(program.code, env, env["PWD"])
        env = {**env, **launch.pack(program.source), **code}
        env[attempt.FLAGS] = ""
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
    for notice in exports.missed(program, env):
        attempt.say(1, notice)
    outcome = attempt.run(Supervisor(), program, Need(), sys.executable, env, 0, output=1)
    os.write(2, _MARK + json.dumps(outcome.as_dict()).encode() + b"\n")
