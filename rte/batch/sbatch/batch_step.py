"""Become a Slurm script, on the first host of its job in the embedded queue."""

from __future__ import annotations

import fcntl
import json
import os
import shlex
import signal
import time

from rte.base import linux
from rte.base.errors import RteError
from rte.batch.model import NO_INDEX, Seat
from rte.batch.sbatch.job import COMMANDS, LEADING_TO_A_CLUSTER, Job, Submitted
from rte.launcher import gpus
from rte.launcher.daemon.environment import STARTUP_DIRECTORY, THREAD_POOLS

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence
    from typing import NoReturn

_FIRST_DESCRIPTOR = 137  # scripts use low ones, and round ones, for their own ends
_LOGIN_SECONDS = 120
_OF_THE_JOB = ("RTE_", gpus.CUDA, gpus.ROCR, gpus.HIP, *THREAD_POOLS)
_OF_A_LOGIN = ("HOME", "USER", "LOGNAME", "SHELL")
_BOURNE_SHELLS = {"sh", "bash", "dash", "ksh", "zsh"}


def start(words: Sequence[str]) -> NoReturn:
    """The words are JSON, the path of a descriptor with the script, and the script's arguments."""
    described, script, *arguments = words
    options, interpreter = json.loads(described)
    submitted = Submitted(**options)
    with open(script, "rb") as file:
        copy = _lasting_file("slurm_script", file.read())
    os.close(int(os.path.basename(script)))
    job = Job(
        submitted,
        int(os.environ["RTE_JOB_ID"]),
        int(os.environ.get("RTE_ARRAY_INDEX", NO_INDEX)),
        [Seat(**seat) for seat in json.loads(os.environ["RTE_ALLOCATION"])],
        _lasting_file("steps", b""),
    )
    restarts = int(os.environ["RTE_JOB_ATTEMPT"]) - 1
    _redirect(job, append=submitted.append or restarts > 0)

    try:
        os.chdir(submitted.directory)
    except OSError as error:
        raise RteError(f"cannot enter {submitted.directory!r}: {error.strerror}.") from None
    env = dict(os.environ) if submitted.exported is None else _exported(submitted.exported)
    env = {name: value for name, value in env.items() if not name.startswith(LEADING_TO_A_CLUSTER)}
    env |= job.variables() | {"PWD": submitted.directory}
    env.setdefault("TMPDIR", "/tmp")
    env["SLURM_JOB_START_TIME"] = str(now := int(time.time()))
    if submitted.seconds:
        env["SLURM_JOB_END_TIME"] = str(now + int(submitted.seconds))
    if restarts:
        env["SLURM_RESTART_COUNT"] = str(restarts)
    env["PATH"] = f"{COMMANDS}:{env.get('PATH', os.defpath)}"
    if _is_login_shell(interpreter):  # its profile may set PATH anew
        interpreter += ["-c", f'PATH={shlex.quote(COMMANDS)}:$PATH; . "$0"']
    become([*interpreter, copy, *arguments], env)


def become(argv: Sequence[str], env: Mapping[str, str]) -> NoReturn:
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores them, and exec keeps that
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvpe(argv[0], list(argv), env)
    except OSError as error:
        status = 127 if isinstance(error, FileNotFoundError) else 126
        raise RteError(f"{argv[0]} could not be run: {error.strerror}.", status=status) from None


def open_output(path: str, append: bool) -> int:
    """Slurm too makes the directory, since 23.02."""
    try:
        os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
        flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND | os.O_TRUNC * (not append)
        return os.open(path, flags, 0o666)
    except OSError as error:
        raise RteError(f"cannot write to {path!r}: {error.strerror}.") from None


def open_input(path: str) -> int:
    try:
        return os.open(path, os.O_RDONLY)
    except OSError as error:
        raise RteError(f"cannot read the input {path!r}: {error.strerror}.") from None


def _redirect(job: Job, append: bool) -> None:
    """The queue has opened the output."""
    submitted = job.submitted
    output, error, given = (
        pattern and submitted.path(pattern, job.id, job.index, job.seats[0].host)
        for pattern in (submitted.output, submitted.error, submitted.input)
    )
    if given:
        os.dup2(open_input(given), 0)
    if error and error != output:
        os.dup2(open_output(error, append), 2)


def _lasting_file(name: str, content: bytes) -> str:
    """Return a path that holds for all processes of this host, for as long as the script runs."""
    with open(linux.memfd_create(name), "wb") as file:
        file.write(content)
        return f"/proc/{os.getpid()}/fd/{fcntl.fcntl(file, fcntl.F_DUPFD, _FIRST_DESCRIPTOR)}"


def _is_login_shell(interpreter: Sequence[str]) -> bool:
    flags = (word for word in interpreter if word.startswith("-"))
    return any(os.path.basename(word) in _BOURNE_SHELLS for word in interpreter) and any(
        word == "--login" or ("l" in word and word[1] != "-") for word in flags
    )


def _exported(names: Sequence[str]) -> dict[str, str]:
    """Without ``--export=ALL``, a job has these variables and what a login gives."""
    env = _login_environment(os.environ)
    env |= {k: v for k, v in os.environ.items() if k in names or k.startswith(_OF_THE_JOB)}
    if os.environ.get("PYTHONPATH", "").startswith(STARTUP_DIRECTORY):  # for the captured code
        env["PYTHONPATH"] = ":".join(filter(None, [STARTUP_DIRECTORY, env.get("PYTHONPATH")]))
    return env


def _login_environment(env: Mapping[str, str]) -> dict[str, str]:
    import subprocess

    shell = env.get("SHELL") or "/bin/sh"
    try:
        printed = subprocess.run(
            [f"-{os.path.basename(shell)}", "-c", r"printf '\0'; env -0"],
            executable=shell,
            env={name: env[name] for name in _OF_A_LOGIN if name in env} | {"PATH": os.defpath},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_LOGIN_SECONDS,
        ).stdout
    except (OSError, subprocess.TimeoutExpired) as error:
        raise RteError(f"the variables of a login could not be had: {error}.") from None
    pairs = (each.partition("=") for each in os.fsdecode(printed).split("\0")[1:-1])
    return {name: value for name, _, value in pairs}
