"""Where rte's C library lies, and the variables that put it under a program of MPICH's."""

import os

_HOME = os.path.join(os.path.dirname(os.path.dirname(os.path.abspath(__file__))), "mpi", "abi")
HEADERS = f"{_HOME}/include"
DIRECTORY = f"{_HOME}/lib"
LIBRARY = f"{DIRECTORY}/libmpi.so.12"
DEBIAN_NAME = f"{DIRECTORY}/libmpich.so.12"
AUDITOR = f"{DIRECTORY}/librte-redirect.so"  # redirect.c
VARIABLE = "RTE_LIBMPI"  # tells the auditor of LIBRARY


def is_ours(directory: str) -> bool:
    """Also if it belongs to another installation, or another host's."""
    return directory.endswith("/rte/mpi/abi/lib")


def set_redirection(env: dict[str, str], is_on: bool) -> None:
    """That of an enclosing job goes in either case."""
    given = filter(None, env.pop("LD_AUDIT", "").split(":"))
    auditors = [each for each in given if not is_ours(os.path.dirname(each))]
    env.pop(VARIABLE, None)
    if is_on:
        env[VARIABLE] = LIBRARY
        auditors.append(AUDITOR)
    if auditors:
        env["LD_AUDIT"] = ":".join(auditors)
