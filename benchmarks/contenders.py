"""The MPIs that are compared, each with its best ordinary settings."""

import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

BINDING = ["mpi4py==4.1.2", "numpy"]
DEBIAN_OPEN_MPI = Path("/usr/bin/mpirun.openmpi")


@dataclass(frozen=True)
class Contender:
    name: str
    launcher: list[str]
    python: Path
    one_host: list[str]
    own_cores: list[str]  # when each rank has a core
    shared_cores: list[str]
    host_flag: str = "--host"
    many_hosts: tuple[str, ...] = ()


def rte():
    launcher = [str(Path(sys.executable).with_name("mpirun"))]
    return Contender("rte", launcher, Path(sys.executable), [], ["--bind-to", "core"], [])


def open_mpi(directory):
    programs = environment(directory / "openmpi", "openmpi")
    return _open_mpi("Open MPI 5", programs / "mpiexec", programs / "python", "sm")


def mpich(directory):
    programs = environment(directory / "mpich", "mpich")
    launcher = [str(programs / "mpiexec")]
    return Contender(
        "MPICH 5", launcher, programs / "python", [], ["-bind-to", "core"], [], "-hosts"
    )


def peers(directory):
    """Install each in an environment of its own under `directory`, unless it is there."""
    found = [open_mpi(directory), mpich(directory)]
    if DEBIAN_OPEN_MPI.exists():
        python = environment(directory / "debian") / "python"
        found.append(_open_mpi("Open MPI 4", DEBIAN_OPEN_MPI, python, "vader"))
    return found


def _open_mpi(name, launcher, python, shared_memory):
    # Naming the transports spares it the search for networks that are not there.
    return Contender(
        name,
        [str(launcher), "--allow-run-as-root", "--mca", "pml", "ob1"],
        python,
        one_host=["--mca", "btl", f"self,{shared_memory}"],
        own_cores=["--bind-to", "core"],
        shared_cores=["--oversubscribe", "--bind-to", "none", "--mca", "mpi_yield_when_idle", "1"],
        many_hosts=("--mca", "btl", "self,tcp", "--bind-to", "none"),
    )


def environment(path, *packages):
    if not list(path.glob("lib/*/site-packages/mpi4py")):
        print(f"installing {path}", file=sys.stderr)
        subprocess.run([sys.executable, "-m", "venv", path], check=True)
        subprocess.run([path / "bin/pip", "install", "-q", *packages, *BINDING], check=True)
    return path / "bin"
