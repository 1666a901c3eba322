"""Writes mpi.h: mpi.h.in, with the runtime's own constants and the table's prototypes."""

import re
import runpy
from collections.abc import Iterator
from pathlib import Path
from textwrap import fill

from rte.mpi.abi.generator.table import HANDLES, Function

_RUNTIME = Path(__file__).parents[2]
_KIND_BITS = 0x3C000000
_IN_TEMPLATE = {"UNWEIGHTED", "WEIGHTS_EMPTY", "MAX_PORT_NAME", "FILE_NULL"}
_C_NAMES = {
    "INT_INT": "MPI_2INT",
    "FLOAT16_T": "MPIX_C_FLOAT16",
    "BFLOAT16_T": "MPIX_BFLOAT16",
    "ERR_PROC_FAILED": "MPIX_ERR_PROC_FAILED",
    "ERR_PROC_FAILED_PENDING": "MPIX_ERR_PROC_FAILED_PENDING",
    "ERR_REVOKED": "MPIX_ERR_REVOKED",
    "ERRORS_THROW_EXCEPTIONS": "MPIR_ERRORS_THROW_EXCEPTIONS",
}


def write(functions: list[Function]) -> str:
    defines = [
        f"#define {_C_NAMES.get(name, f'MPI_{name}')} {value}"
        for name, value in (*_integers(), *_handles())
        if name not in _IN_TEMPLATE
    ]
    prototypes = [
        fill(f"{each.prototype(prefix)};", 100, subsequent_indent="    ")
        for prefix in ("", "P")
        for each in functions
        if each.is_public
    ]
    template = Path(__file__).with_name("mpi.h.in").read_text()
    return template.replace("@CONSTANTS@", "\n".join(defines)).replace(
        "@FUNCTIONS@", "\n".join(prototypes)
    )


def _integers() -> Iterator[tuple[str, str]]:
    """They are read as text, since the runtime cannot be imported until it is built."""
    wildcards = re.findall(r"RTE_(\w+) = (-\d+)", (_RUNTIME / "engine/handles.h").read_text())
    others = re.findall(
        r"(?m)^(\w+): Final = (-?\d\w*)", (_RUNTIME / "base/constants.py").read_text()
    )
    for name, value in wildcards + others:
        yield name, f"({value})" if value.startswith("-") else value


def _handles() -> Iterator[tuple[str, str]]:
    values = runpy.run_path(str(_RUNTIME / "base/handle_values.py"))["HANDLE_VALUES"]
    kinds = {values[f"{kind.upper()}_NULL"]: kind for kind in HANDLES - {"Message"}}
    for name, value in values.items():
        kind = "Message" if name.startswith("MESSAGE") else kinds[value & _KIND_BITS]
        yield name, f"((MPI_{kind}){value:#010x})"
