"""Spawning, and the names of ports."""

from __future__ import annotations

from rte.mpi.abi.calls import communicators
from rte.mpi.abi.calls.arguments import text
from rte.mpi.abi.pointers import Array, load, load_string
from rte.mpi.base.constants import ERR_PORT
from rte.mpi.base.errors import error
from rte.mpi.comm.communicator import Comm, Intracomm
from rte.mpi.runtime.info import INFO_NULL, Info

_LONGEST_PORT_NAME = 255  # in MPICH's ABI
_whole_names: dict[str | None, str] = {}


def _words(argv: int) -> list[str]:
    words: list[str] = []
    while argv and (word := load_string(load(argv + 8 * len(words), 8))) is not None:
        words.append(word)
    return words


def spawn(
    command: str | None,
    argv: Array,
    most: int,
    info: Info,
    root: int,
    comm: Intracomm,
    codes: Array,
) -> tuple[Comm, list[int] | None]:
    """Only the root's description counts, so no other is read."""
    errcodes: list[int] = []
    words = _words(argv.address) if comm.rank == root else []
    children = comm.Spawn(command or "", words, most, info, root, errcodes)
    return communicators.inheriting(children, comm), errcodes if codes else None


def spawn_multiple(
    count: int,
    commands: Array,
    argvs: int,
    most: Array,
    infos: Array,
    root: int,
    comm: Intracomm,
    codes: Array,
) -> tuple[Comm, list[int] | None]:
    errcodes: list[list[int]] = []
    if comm.rank == root:
        words = list(map(_words, Array(argvs, 8, int)[:count] if argvs else [0] * count))
        made = comm.Spawn_multiple(
            commands[:count], words, most[:count], infos[:count], root, errcodes
        )
    else:
        made = comm.Spawn_multiple([], None, None, INFO_NULL, root, errcodes)
    flat = [code for each in errcodes for code in each]
    return communicators.inheriting(made, comm), flat if codes else None


def short_name(name: str) -> bytes:
    """A name ends with its host's addresses, best first. Those that do not fit are left out."""
    short = (
        name
        if len(name) <= _LONGEST_PORT_NAME
        else name[: _LONGEST_PORT_NAME + 1].rpartition(",")[0]
    )
    if not short:
        raise error(ERR_PORT, f"its name has more than {_LONGEST_PORT_NAME} characters")
    if short != name:
        _whole_names[short] = name
    return text(short)


def whole_name(name: str | None) -> str | None:
    return _whole_names.get(name, name)
