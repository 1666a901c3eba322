"""``--mpi auto``, with a small extension that links a C MPI."""

import os
import random
import shlex
import shutil
import subprocess
import sys
import sysconfig

import pytest
from harness import BIN
from testbed.peers import PEERS, environment

from rte.base import elf
from rte.base.errors import UsageError
from rte.cli import grammar, jobspec
from rte.launcher import mpi_choice
from rte.launcher.mpi_choice import shell

NOTICE = "mpirun: using the system's MPI, since solver links "
REPORT = "print(MPI.COMM_WORLD.size, solver.size(), MPI.get_vendor()[0])"
PROGRAM = f"from mpi4py import MPI\nimport solver\n{REPORT}"


@pytest.fixture
def site(mpirun, solver, monkeypatch):
    """A directory of installed packages, `solver` among them."""
    directory = shutil.copytree(solver("MPICH 5"), mpirun.directory / "lib/site-packages")
    variables = {"PYTHONPATH": str(directory), "XDG_CACHE_HOME": str(mpirun.directory / "cache")}
    mpirun.env |= variables
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("PATH", mpirun.env["PATH"])
    monkeypatch.chdir(mpirun.directory)
    return directory


@pytest.fixture
def choice(mpirun, site):
    """Write files, of which "site/" names the installed, and return mpi4py's MPI."""

    def choose(command="prog.py", files=None, program=None):
        for name, text in {**(files or {}), **({"prog.py": program} if program else {})}.items():
            mpirun.write(name.replace("site/", "lib/site-packages/"), text)
        spec = jobspec.build(grammar.split(shlex.split(command)), os.environ)
        return "system" if mpi_choice.resolve(spec).mpi == "system" else "rte"

    return choose


@pytest.mark.parametrize("peer", ["MPICH 5", "Open MPI 4", "Open MPI 5"])
def test_a_job_runs_once_on_the_mpi_that_its_library_links(cluster, solver, peer):
    """mpi4py's wheel would by itself take the host's libmpi.so, which fits only one of these."""
    env = {"PYTHONPATH": solver(peer), "OMPI_MCA_pml": "ob1"}
    program = f"print('begun')\n{PROGRAM}"
    job = cluster.check("--host", "head,node1", program=program, env=env)
    assert job.lines == [f"2 2 {PEERS[peer].vendor}"] * 2 + ["begun"] * 2
    assert job.stderr.startswith(NOTICE) and job.stderr.count("\n") == 1


@pytest.mark.parametrize("by_hand", [False, True])
def test_mpich_receives_from_any_source_across_hosts(cluster, solver, by_hand):
    """With its default network module it hangs here."""
    program = """
        import os, solver
        from mpi4py import MPI

        comm = MPI.COMM_WORLD
        others = [rank for rank in range(comm.size) if rank != comm.rank]
        for tag in range(30):
            comm.Barrier()
            requests = [comm.Irecv(bytearray(4), MPI.ANY_SOURCE, tag) for _ in others]
            MPI.Request.Waitall(requests + [comm.Isend(b"abcd", rank, tag) for rank in others])
        print(comm.size, os.environ["MPIR_CVAR_CH4_NETMOD"])
    """
    env = {"PYTHONPATH": solver("MPICH 5")}
    words = ("--mpi", "system", environment("mpich") / "bin/python") if by_hand else ()
    job = cluster.check("--host", "head:2,node1:2", *words, program=program, env=env)
    assert job.lines == ["4 ofi"] * 4


def test_another_python_behind_a_shell(mpirun, solver):
    python = environment("mpich") / "bin/python"
    mpirun.write("prog.py", PROGRAM)
    env = {"PYTHONPATH": solver("MPICH 5")}
    job = mpirun.check("-n", 2, "sh", "-c", f"exec {python} -u prog.py", env=env)
    assert job.lines == ["2 2 MPICH"] * 2


def test_another_program_of_the_environment_keeps_our_runtime(mpirun, site):
    mpirun.write("lib/site-packages/tool.py", "def solve():\n import solver")
    program = "import tool; from mpi4py import MPI; print(MPI.COMM_WORLD.size, MPI.get_vendor()[0])"
    job = mpirun.check("-n", 2, program=program)
    assert (job.lines, job.stderr) == (["2 rte"] * 2, "")


def test_rte_run(mpirun, site):
    program = """
        import rte

        def inner():
            from mpi4py import MPI
            import solver
            return MPI.COMM_WORLD.size, solver.size()

        def outer():
            return inner()

        def plain():
            from mpi4py import MPI
            return MPI.COMM_WORLD.size, MPI.get_vendor()[0]

        print(rte.run(outer, np=2), rte.run(plain, np=2))
    """
    job = mpirun.command("python", mpirun.write("caller.py", program)).wait()
    assert job.stdout == "[(2, 2), (2, 2)] [(2, 'rte'), (2, 'rte')]\n", job


def test_rte_submit(mpirun, site):
    mpirun.write("prog.py", PROGRAM)
    job = mpirun.rte("submit", "-n", 2, "--output", "log", "prog.py")
    assert job.returncode == 0 and mpirun.rte("wait", 1).returncode == 0, job
    assert (mpirun.directory / "log").read_text().count("2 2 MPICH\n") == 2


def test_rte_check_says_the_same_and_wants_mpi4py(mpirun, site):
    job = mpirun.rte("check", mpirun.write("prog.py", PROGRAM))
    assert NOTICE.removeprefix("mpirun: ") in job.stderr and "mpi4py 4" in job.stdout, job
    job = mpirun.rte("check", mpirun.write("prog.py", "from mpi4py import MPI"))
    assert (job.returncode, job.stderr) == (0, "") and "mpi4py" not in job.stdout


def test_a_program_that_spawns_keeps_our_runtime(mpirun, site):
    program = """
        import solver
        from mpi4py import MPI
        from mpi4py.futures import MPIPoolExecutor

        if __name__ == "__main__":
            with MPIPoolExecutor(1) as pool:
                print(MPI.COMM_WORLD.size, pool.submit(MPI.get_vendor).result()[0])
    """
    assert mpirun.check("-n", 1, program=program).lines == ["1 rte"]


@pytest.mark.parametrize(
    "files",
    [
        {"prog.py": "import numpy, solver as s"},
        {"prog.py": "from solver import*"},
        {"prog.py": "import os.path as p,solver"},
        {"prog.py": "x = 1; import os\nif x:import solver  # import os"},
        {"prog.py": "from solver \\\n import time"},
        {"prog.py": "print('#'); from solver import(os)"},
        {"prog.py": "x = '''\n# '''; import solver"},
        {"prog.py": "def main():\n from solver import size"},
        {"prog.py": "try:\n import solver\nexcept ImportError:\n pass"},
        {"prog.py": "if __name__ == '__main__':\n import solver"},
        {"prog.py": "import mine", "mine.py": "import prog\ndef f():\n import solver"},
        {"prog.py": "import code", "code.py": "import solver"},
        {"prog.py": "import code.run", "code/__init__.py": "", "code/run.py": "import solver"},
        {"prog.py": "import importlib; s = importlib.import_module('solver')"},
        {"prog.py": "import pytest\ndef test():\n pytest.importorskip('solver')"},
        {"prog.py": "from a import b", "a/b/__init__.py": "from ..c import d", "a/c.py": PROGRAM},
        {"prog.py": "import top.sub", "site/top/__init__.py": PROGRAM, "site/top/sub.py": ""},
        {"prog.py": "import one", "site/one.py": "import two", "site/two.py": "import one, solver"},
        {"prog.py": "import t", "site/t.py": "try:\n import solver\nexcept ImportError:\n raise"},
        {"prog.py": "import t", "site/t.py": "from mpi4py import MPI\nA = MPI._addressof(MPI.SUM)"},
        {
            "prog.py": "import edited",
            "site/__editable___edited_finder.py": "MAPPING = {'edited': 'src/edited'}",
            "src/edited/__init__.py": "import solver",
        },
        {"prog.py": "# coding: latin-1\r\nimport solver; '\\d'\r\n"},
    ],
)
def test_imports_that_count(choice, files, recwarn):
    assert choice(files=files) == "system" and not recwarn.list


@pytest.mark.parametrize(
    "edit",
    [
        "sys.path.append('src/model')",
        "sys.path.insert(0, os.path.join(os.path.dirname(__file__), '..', 'src', 'model'))",
        "sys.path.insert(0, os.path.dirname(__file__) + '/../src/model')",
        "ROOT = Path(__file__).parents[1]\nSRC = ROOT / 'src'\nsys.path += [str(SRC / 'model')]",
        "for each in ('other', 'src/model'):\n if each not in sys.path:\n  sys.path.append(each)",
        "sys.path[:0] = [os.environ['MODEL']]",
        "site.addsitedir(f'{os.getcwd()}/src/model')",
        "import paths",
    ],
)
def test_a_module_that_an_edit_of_the_path_finds(choice, edit):
    files = {
        "src/model/heat.py": "def main():\n import solver",
        "scripts/paths.py": "import sys; sys.path.append('src/model')",
        "scripts/run.py": f"{edit}\nimport heat",
        "scripts/unedited.py": "sys.path.append('other'); x = 'src/model'; import heat",
    }
    assert choice("-x MODEL=src/model scripts/run.py", files) == "system"
    assert choice("scripts/unedited.py") == "rte"


def test_the_users_modules_are_all_that_are_not_installed(choice, site):
    files = {"src/heat.py": "def main():\n import solver\ndef unused():\n comm.Spawn('x')"}
    command = f"-x PYTHONPATH=src:{site} scripts/run.py"
    assert choice(command, {**files, "scripts/run.py": "import heat"}) == "system"
    assert choice(command, {"src/heat-1.dist-info/METADATA": ""}) == "rte"


@pytest.mark.parametrize(
    ("command", "mpi"),
    [
        ("pytest", "system"),
        ("pytest -m mpi -x tests", "system"),
        ("python -m pytest tests/heat/test_heat.py::test_one", "system"),
        ("python -m mpi4py -m pytest -k one", "system"),
        ("pytest tests/fixtures/test_plain.py", "system"),
        ("python -m unittest discover -s tests", "system"),
        ("python -m unittest tests.heat.test_heat.Case", "system"),
        ("pytest tests/test_plain.py", "rte"),
        ("pytest --junitxml ../report.xml tests/test_plain.py", "rte"),
        ("python -m unittest tests.test_plain", "rte"),
        ("pytest --pyargs numpy", "rte"),
    ],
)
def test_suites(choice, command, mpi):
    files = {
        "model.py": "import solver",
        "tests/test_plain.py": "from mpi4py import MPI",
        "tests/heat/__init__.py": "",
        "tests/heat/test_heat.py": "from . import common",
        "tests/heat/common.py": "import model",
        "tests/fixtures/conftest.py": "import solver",
        "tests/fixtures/test_plain.py": "",
    }
    assert choice(command, files) == mpi


@pytest.mark.parametrize(
    ("script", "arguments"),
    [
        ('exec python "$@"', "job/run.py -v"),
        ("log=$1; shift; python -u $1 > $log", "log job/run.py"),
        ("${PYTHON:-python} ${1:-job/run.py}", ""),
        ('cd "$(dirname "$0")" && python run.py', ""),
        ("python `dirname $0`/run.py", ""),
        ('D="$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)"\npython "$D/run.py"', ""),
        ("export PYTHONPATH=$(pwd)/job:$PYTHONPATH\npython -m run", ""),
    ],
)
@pytest.mark.parametrize("start", ["job/start.sh", "bash job/start.sh"])
def test_shell_scripts(choice, start, script, arguments):
    files = {"job/start.sh": f"#!/bin/bash\n{script}", "job/run.py": "import solver"}
    assert choice(f"{start} {arguments}", files) == "system"


@pytest.mark.parametrize(
    "text",
    [
        "try:\n import solver\nexcept ImportError:\n solver = None",
        "try:\n import solver\nexcept (OSError, Exception):\n pass",
        "with contextlib.suppress(ImportError):\n import solver",
        "def solve():\n import solver",
        "class A:\n def solve(self):\n  return MPI._addressof(MPI.SUM)",
        "if os.environ.get('PARALLEL'):\n import solver",
        "if __name__ == '__main__':\n import solver",
        "'import solver'",
        "from .... import solver",
        "import solver\nthis is not Python (",
    ],
)
def test_a_packages_optional_imports_do_not_count(choice, text):
    files = {"site/tool/__init__.py": text, "site/tool/unused.py": "import solver"}
    assert choice(files=files, program="import tool") == "rte"


@pytest.mark.parametrize(
    ("flags", "program"),
    [
        ("", "if typing.TYPE_CHECKING:\n import solver"),
        ("", "import solver\nfrom rte import MPI"),
        ("", "import solver, rte.MPI"),
        ("", "import solver\nMPI.COMM_SELF.Spawn('worker')"),
        *(
            (flags, PROGRAM)
            for flags in (
                *("--mpi rte", "--profile", "--trace t", "--tool t", "--simulate hosts=2"),
                *("--mca mpi_check 1", "--mca pml_monitoring_enable 1", "--pmi none"),
                *("python -m rte", "cat", "python other.py"),
            )
        ),
    ],
)
def test_what_keeps_our_runtime(choice, flags, program):
    assert choice(f"{flags} prog.py", {"other.py": ""}, program) == "rte"


def test_a_flag_that_needs_our_runtime_is_refused_beside_the_systems(choice):
    with pytest.raises(UsageError, match="mpi_check works only with rte's own MPI"):
        choice("--mpi system --mca mpi_check 1 prog.py")


@pytest.mark.parametrize(
    "command",
    [
        "python -u -X dev -Wignore prog.py",
        "python3 -Bm prog",
        "python -m package",
        "python package",
        "python -c 'import prog'",
        "python -m mpi4py prog.py",
        "python -m mpi4py -c 'import solver'",
        "python -m mpi4py.futures pool.py",
        "python -m cProfile -o out -m prog",
        "pytest -q prog.py",
        "env A=b nice -n 5 python prog.py",
        "env PYTHONPATH=package:lib/site-packages python -m inner",
        "sh -c 'cd package && exec python inner.py'",
        "bash -e wrapper.sh",
        "./wrapper.sh",
        "./passes-on.sh python prog.py",
        "timeout 5 ./tool",
        "--wdir package inner.py",
        "--preload solver other.py",
        "other.py : prog.py",
    ],
)
def test_commands(choice, command):
    files = {
        "other.py": "",
        "pool.py": "import solver; MPIPoolExecutor()",
        "package/__init__.py": "",
        "package/__main__.py": "import solver",
        "package/inner.py": "import solver",
        "wrapper.sh": '#!/bin/sh\n# it\'s a wrapper\nP=python\n"$P" \\\n prog.py "$@"',
        "passes-on.sh": '#!/bin/sh\nexec "$@"',
        "tool": "#!/usr/bin/env python3\nimport solver",
    }
    assert choice(command, files, PROGRAM) == "system"


def test_a_wrapper_that_activates_another_environment(choice, site, monkeypatch):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", "other"], check=True)
    (packages,) = site.parents[1].glob("other/lib/*/site-packages")
    (packages / "ours.pth").write_text(f"{site}\n{sysconfig.get_path('platlib')}\n")
    monkeypatch.delenv("PYTHONPATH")
    assert choice("sh -c 'python prog.py'", program=PROGRAM) == "rte"
    assert choice("sh -c '. other/bin/activate; python prog.py'") == "system"


def test_an_extension_that_its_package_loads_by_hand(choice, site):
    (site / "tool/lib/arch").mkdir(parents=True)
    for name in ("solver.so", "libsolver.so"):
        (site / name).rename(site / "tool/lib/arch" / name)
    files = {"site/tool/__init__.py": "", "site/tool/solver.py": ""}
    assert choice(files=files, program="import tool") == "rte"
    assert choice(program="from tool import solver") == "system"


def test_without_an_mpi4py_for_that_mpi_only_our_runtime_can_work(choice, site, solver):
    """Debian's MPICH has a name that mpi4py's wheel does not link."""
    bare = site.parent / "bare"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", bare], check=True)
    assert choice(f"{bare}/bin/python prog.py", program=PROGRAM) == "rte"
    assert choice(f"-x PYTHONPATH={solver('MPICH 4')} prog.py") == "rte"


def test_the_cache_follows_edits_and_installs_and_survives_damage(choice, site, mpirun):
    long = "x = 1\n" * 5000
    assert choice(files={"site/tool.py": "", "big.py": long}, program="import big, tool") == "rte"
    assert choice(files={"big.py": long + "import solver"}) == "system"
    assert choice(files={"big.py": long}) == "rte"
    (site / "tool.py").unlink()
    assert choice(files={"site/tool/__init__.py": "import solver"}) == "system"
    files = list((mpirun.directory / "cache/rte/imports").iterdir())
    assert len(files) == 2
    for file in files:
        file.write_bytes(file.read_bytes()[:20])
    assert choice() == "system"


def test_what_a_launch_reads(mpirun, site):
    """The packages are never opened for a plain program, and only once for another."""
    watcher = """
        import sys
        from rte.launcher import mpi_choice
        from rte.cli import grammar, jobspec

        spec = jobspec.build(grammar.split(["prog.py"]))
        before, opened = set(sys.modules), []
        sys.addaudithook(lambda event, args: event == "open" and opened.append(str(args[0])))
        print(mpi_choice.resolve(spec).mpi, len(set(sys.modules) - before))
        print(*[file for file in opened if not file.endswith((".pyc", "_finder.py"))], sep="\\n")
    """
    mpirun.write("lib/site-packages/tool.py", "import json")
    command = BIN / "python", mpirun.write("watcher.py", watcher)
    program = mpirun.write("prog.py", "import os, numpy as np; from mpi4py import MPI")
    assert mpirun.command(*command).wait().stdout.split() == ["auto", "0", str(program)]
    mpirun.write("prog.py", "import tool")
    assert "tool.py" in mpirun.command(*command).wait().stdout
    _, _, *scripts, cache = mpirun.command(*command).wait().stdout.split()
    assert set(scripts) == {str(program)} and "/cache/rte/" in cache


def test_a_script_in_a_pipe_is_left_for_the_rank(mpirun):
    os.mkfifo(pipe := mpirun.directory / "pipe")
    mpirun.command("sh", "-c", "echo 'print(1)' > pipe")
    assert mpirun.check("-n", 1, "python", pipe).lines == ["1"]


def test_quoted_words_come_back_as_they_were():
    draw = random.Random(1)
    for _ in range(300):
        words = ["".join(draw.choices("ab '\"\\;#&\n$", k=draw.randint(1, 6))) for _ in "123"]
        assert list(shell.simple_commands(f"{shlex.join(words)} # it's\nx")) == [words, ["x"]]


def test_any_text_is_a_shell_script(choice):
    draw = random.Random(1)
    pieces = [*"$(){}`'\"\n @1", "$(", "dirname", ":-", "shift", "source ", "python ", "$@", "cd "]
    for _ in range(300):
        text = "".join(draw.choices(pieces, k=12))
        assert choice("sh any.sh", {"any.sh": text}) == "rte", text


def test_a_damaged_library_raises_nothing(solver, tmp_path):
    whole, draw = (solver("MPICH 5") / "solver.so").read_bytes(), random.Random(1)
    assert "libsolver.so" in elf.dynamic_entries(solver("MPICH 5") / "solver.so")[1]
    for _ in range(300):
        data = bytearray(whole[: draw.choice([draw.randrange(1, len(whole)), len(whole)])])
        for _ in range(20):
            data[draw.randrange(min(len(data), 700))] = draw.randrange(256)
        (tmp_path / "x.so").write_bytes(data)
        assert isinstance(elf.dynamic_entries(tmp_path / "x.so"), dict)
