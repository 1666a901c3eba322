"""The table, the header and the exported names, against the runtime's and MPICH's own."""

import builtins
import dis
import re
import subprocess
import sys
from pathlib import Path

import pytest
from testbed.needs import require
from testbed.peers import environment

from rte.mpi.abi.generator import glue, table

SOURCE = Path(__file__).parents[2] / "rte/mpi/abi"
LACKING_CONST = {"MPI_Address", "MPI_Type_hindexed", "MPI_Type_struct"}  # in MPICH's header


@pytest.fixture(scope="module")
def functions():
    return table.read(SOURCE / "functions.txt")


def symbols(library, which):
    listing = subprocess.check_output(["nm", "-D", which, library], text=True)
    return {line.split()[-1].partition("@")[0] for line in listing.splitlines()}


def compile_against(include, text, *options):
    words = "gcc", "-Werror", f"-I{include}", "-xc", "-", *options
    subprocess.run(words, input=f"#include <mpi.h>\n{text}", text=True, check=True)


def test_each_name_in_the_python_expressions_exists(functions):
    """Most are compiled only when a program first calls them."""
    listing = """
from rte.mpi import api
from rte.mpi.abi import calls
owners = [calls, api, *(getattr(api, name) for name in dir(api)), *vars(calls).values()]
print(*vars(calls), "/", *{name for owner in owners for name in dir(owner)})
"""
    printed = subprocess.check_output([sys.executable, "-Pc", listing], text=True)
    names, attributes = (set(half.split()) for half in printed.split("/"))
    attributes |= {"obj", "function", "latest", "call_through", "address"}  # of instances
    for function in (each for each in functions if "py" in each.ways):
        code = compile(glue.write(function), function.name, "exec").co_consts[0]
        for step in dis.get_instructions(code):
            if step.opname == "LOAD_GLOBAL":
                assert step.argval in names or hasattr(builtins, step.argval), function.name
            elif step.opname in ("LOAD_ATTR", "LOAD_METHOD"):
                assert step.argval in attributes, function.name


def test_the_prototypes_are_mpichs(functions):
    prototypes = "".join(
        f"#undef {each.name}\n{each.prototype()};\n"
        for each in functions
        if each.is_public and each.name not in LACKING_CONST
    )
    compile_against(environment("mpich") / "include", prototypes, "-fsyntax-only")


def test_the_constants_are_mpichs(abi, tmp_path):
    defined = re.findall(r"(?m)^#define (MPIX?_\w+) ", (abi / "include/mpi.h").read_text())
    names = [each for each in defined if not re.search("DUP_FN|VERSION$|CLASS_LOGICAL", each)]
    lines = "".join(f'printf("{name} %lx\\n", (long){name});\n' for name in names)
    program = f"#include <stdio.h>\nint main(void) {{ {lines} }}"
    printed = []
    for include in abi / "include", environment("mpich") / "include":
        compile_against(include, program, "-o", tmp_path / "values")
        printed.append(subprocess.check_output(tmp_path / "values", text=True).splitlines())
    assert len(names) > 250 and printed[0] == printed[1]


@pytest.mark.parametrize("standard", ["c99", "c++11"])
def test_the_header_is_standard(abi, standard):
    require("g++")
    language = standard.rstrip("0123456789")
    words = f"-x{language}", f"-std={standard}", "-pedantic", "-Wall", "-Wextra", "-Werror"
    done = subprocess.run(["gcc", *words, "-fsyntax-only", abi / "include/mpi.h"], check=False)
    assert done.returncode == 0


@pytest.mark.parametrize("mpich", ["mpich", "conda"])
def test_all_of_mpichs_names_are_exported(abi, mpich):
    """Most programs bind every name that they use as they load."""
    directory = environment(mpich) / "lib"
    theirs = symbols(directory / "libmpi.so.12", "--defined-only")
    wanted = {name for name in theirs if re.match("P?MPIX?_", name)}
    for binding in ("libmpifort.so.12", "libmpicxx.so.12"):
        if (directory / binding).exists():
            wanted |= symbols(directory / binding, "--undefined-only") & theirs
    ours = symbols(abi / "lib/libmpi.so.12", "--defined-only")
    assert len(wanted) > 1400 and wanted <= ours
    assert not [name for name in ours if not re.match("P?MPI|rte_libmpi|_", name)]
