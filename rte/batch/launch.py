"""From a captured program to the command and the variables that run it.

A script travels in variables. So it reaches every host that the ranks do, needs no file, and no
other user can read it.
"""

from __future__ import annotations

import base64
import json
import sys
import zlib
from collections.abc import Mapping, Sequence

from rte.base import linux
from rte.batch.model import Need
from rte.batch.task.program import Program
from rte.launcher.daemon.environment import STARTUP_DIRECTORY, THREAD_POOLS

_SOURCE = "RTE_SOURCE_"
PASS_SOURCE = "-x", f"{_SOURCE}*"  # packed text may happen to look like a credential
_PIECE = 100_000  # Linux allows a variable 128 KiB

# What belongs to the job or the rank that a submitter itself runs in.
_ENCLOSING = (
    *("RTE_JOB_", "RTE_ARRAY_INDEX", "RTE_ALLOCATION", "RTE_QUEUE", "RTE_TASK", "RTE_SUPERVISOR"),
    *(_SOURCE, "RTE_CODE_"),
)
_OF_A_RANK = (
    *("RTE_REGISTRY", "RTE_MPI", "RTE_PYTHON_TAG", "PMI_", "PMIX_RANK", "MPI_LOCAL"),
    *("OMPI_COMM_WORLD_", "OMPI_UNIVERSE_SIZE", "OMPI_NUM_APP_CTX", "TORCHELASTIC_"),
)

# Runs the captured text as if it were the file, whose neighbours can then be imported and found.
# It may meet any Python 3, with or without rte.
_LOADER = f"""\
def _rte():
    import os, sys
    del globals()["_rte"], sys.argv[0]
    path = globals()["__file__"] = os.path.abspath(sys.argv[0])
    if sys.path[0] == "":
        sys.path[0] = os.path.dirname(os.path.realpath(path))
    import binascii, zlib
    names = sorted(name for name in os.environ if name.startswith("{_SOURCE}"))
    source = zlib.decompress(binascii.a2b_base64("".join(map(os.environ.pop, names))))
    return source, path, "exec"
try:
    exec(compile(*_rte()))
except BaseException as _rte:
    _rte.__traceback__ = _rte.__traceback__.tb_next
    raise
"""
LOADER_FRAME = "<string>", _LOADER.splitlines().index("    exec(compile(*_rte()))") + 1


def outside_any_job(env: Mapping[str, str]) -> dict[str, str]:
    return {k: v for k, v in outside_any_rank(env).items() if not k.startswith(_ENCLOSING)}


def outside_any_rank(env: Mapping[str, str]) -> dict[str, str]:
    kept = {name: value for name, value in env.items() if not name.startswith(_OF_A_RANK)}
    while kept.get("PYTHONPATH", "").startswith(STARTUP_DIRECTORY):
        kept["PYTHONPATH"] = kept["PYTHONPATH"].partition(":")[2]
    return kept


def thread_pools(env: Mapping[str, str], need: Need) -> dict[str, str]:
    """mpirun would share out all the host's cores, but the job has only some."""
    if THREAD_POOLS[0] in env:
        return {}
    return {name: str(need.cpus) for name in THREAD_POOLS if name not in env}


def mpirun(python: str = sys.executable) -> list[str]:
    return [python, "-P", "-m", "rte.cli.mpirun"]


def flags(need: Need) -> list[str]:
    gpus = ["--gpus-per-rank", str(need.gpus)] if need.gpus else []
    return ["-n", str(need.ranks), *gpus]


def command(
    program: Program, need: Need, python: str
) -> tuple[list[str], dict[str, str], Sequence[int]]:
    """Return the words, more variables, and the descriptors that the command must inherit."""
    if program.once and (source := program.source) is not None:
        if program.sbatch:
            step = "rte.batch.sbatch", "start", json.dumps([program.sbatch, program.interpreter])
            program = program.replace(interpreter=(sys.executable, "-P", "-m", *step))
        with open(linux.memfd_create("script"), "wb", closefd=False) as file:
            file.write(source.encode(errors="surrogateescape"))
            return program.replace(path=f"/dev/fd/{file.fileno()}").argv(), {}, [file.fileno()]
    if program.once:
        return program.argv(), {}, []
    if program.source is not None:
        program = program.replace(interpreter=(*(program.interpreter or [python]), "-c", _LOADER))
    argv = [*mpirun(python), *flags(need), *PASS_SOURCE, "--", *program.argv()]
    return argv, pack(program.source), []


def pack(source: str | None) -> dict[str, str]:
    return {} if source is None else in_variables(_SOURCE, source.encode(errors="surrogateescape"))


def in_variables(prefix: str, data: bytes | bytearray) -> dict[str, str]:
    text = base64.b64encode(zlib.compress(data)).decode()
    starts = range(0, len(text), _PIECE)
    return {f"{prefix}{n:02}": text[start : start + _PIECE] for n, start in enumerate(starts)}


def unpack(env: dict[str, str]) -> str | None:
    """Take what `pack` made out of `env`."""
    text = "".join(map(env.pop, sorted(name for name in env if name.startswith(_SOURCE))))
    return (
        zlib.decompress(base64.b64decode(text)).decode(errors="surrogateescape") if text else None
    )
