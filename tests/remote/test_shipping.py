"""Hosts that have only sshd and Python."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
import textwrap
from pathlib import Path

import psutil
import pytest
from harness import BIN
from testbed import require
from testbed.cluster import make_key
from testbed.needs import unavailable

import rte
from rte.base.model import App, JobSpec
from rte.launcher.pls.failure import HostFailure
from rte.launcher.pls.shipping import SITE_PACKAGES, Cargo

TWO = ("--host", "node1,node2")
SUM = """
from mpi4py import MPI
world = MPI.COMM_WORLD
print(world.size, world.allreduce(world.rank + 1))
"""
LIST = """
import os
names = [os.path.join(top, name)[2:] for top, _, names in os.walk(".") for name in names]
print(os.environ["OMPI_COMM_WORLD_SIZE"], *sorted(n for n in names if "__pycache__" not in n))
"""


def require_virtual_environment():
    if sys.prefix == sys.base_prefix:
        unavailable("needs rte to be installed in a virtual environment")


@pytest.fixture
def bare(cluster, hosts):
    """The cluster, with the install hidden from its nodes."""
    require_virtual_environment()
    cluster.hide(rte.__path__[0], sys.prefix)
    return cluster


def cached(cluster, kind="v1"):
    return sorted((cluster.home / ".cache/rte" / kind).iterdir())


def make_environment(path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", path], check=True)
    return path / SITE_PACKAGES


def test_what_a_host_sees_already_is_not_copied(cluster, hosts):
    require_virtual_environment()
    hosts.reach("node1", "--ship", "--ship-env", env={"VIRTUAL_ENV": None})
    assert not (cluster.home / ".cache").exists()


def test_rte_is_shipped_once_under_concurrent_launches(bare):
    bare.write("sum.py", SUM)
    for job in [bare.start(*TWO, "sum.py") for _ in range(3)]:
        assert job.wait().lines == ["2 3"] * 2, job
    copies = {path: path.stat().st_ino for path in cached(bare)}
    assert [path.name.split("-")[0] for path in copies].count("rte") == 1
    assert not any("partial" in path.name for path in copies)
    assert (bare.home / ".cache/rte").stat().st_mode & 0o077 == 0

    assert bare.check(*TWO, "python", "sum.py").lines == ["2 3"] * 2
    assert {path: path.stat().st_ino for path in cached(bare)} == copies


def test_an_install_that_differs_is_not_used(cluster, tmp_path):
    other = shutil.copytree(rte.__path__[0], tmp_path / "other")
    (other / "__init__.py").write_text("__version__ = '0.0.1'\n")
    cluster.mount("node1", rte.__path__[0], "--bind", other)
    job = cluster.check(*TWO, program="import rte; print(rte.__version__)" + SUM)
    assert job.lines == [rte.__version__] * 2 + ["2 3"] * 2


def test_a_read_only_home_and_a_cache_that_others_could_write_to(bare, hosts):
    bare.mount("node1", bare.home, "--bind", "-o", "ro", bare.home)
    scratch = bare.directory / "scratch"
    (bare.home / ".bashrc").write_text(f"export TMPDIR={scratch}")
    hosts.reach("node1")
    (scratch / "rte-cache-0").chmod(0o777)
    assert "others can write to it" in hosts.fail("node1")


def test_a_full_disk_is_named_and_leaves_no_part(bare, hosts):
    (bare.home / ".cache").mkdir()
    bare.mount("node1", bare.home / ".cache", "-t", "tmpfs", "-o", "size=64k", "small")
    message = hosts.fail("node1")
    assert "node1: files could not be copied there" in message and "No space left" in message
    assert bare.on("node1", "ls", bare.home / ".cache/rte/v1") == ""


def test_another_platform_is_refused_before_anything_is_copied(bare, hosts):
    pretend = "import _imp; _imp.extension_suffixes = lambda: ['.cpython-3x-riscv-linux-musl.so']"
    python = os.path.realpath(sys.executable)
    foreign = bare.write("foreign", f'#!/bin/sh\nexec {python} -c "{pretend}; $2"\n')
    message = hosts.fail("node1", "--remote-python", foreign)
    assert "its Python is cpython-3x-riscv-linux-musl" in message
    assert sysconfig.get_config_var("SOABI") in message
    assert not (bare.home / ".cache").exists()


def test_an_older_glibc_is_refused():
    cargo = Cargo(JobSpec((App(("true",)),)))
    assert cargo.key("rte", (2, 999))
    with pytest.raises(HostFailure, match=r"has glibc 2\.1, but this build of rte needs 2\."):
        cargo.key("rte", (2, 1))


def test_ship_with_both_the_install_and_the_directory_hidden(bare):
    require("git")
    bare.write(".gitignore", "*.log\nbuild/\n")
    for name in ("run.log", "build/x", "venv/pyvenv.cfg", "venv/lib/y", "data/a b.txt"):
        bare.write(name, "text")
    bare.write("lib/helper.py", SUM)
    (bare.directory / "link").symlink_to("data/a b.txt")
    bare.write("main.py", "import lib.helper\nassert open('link').read() == 'text'" + LIST)
    bare.hide(bare.directory.parent)
    job = bare.check("--ship", *TWO, "main.py")
    files = "2 .gitignore data/a b.txt lib/helper.py link main.py where.py"
    assert job.lines == [files] * 2 + ["2 3"] * 2
    assert bare.leftovers() == {} and cached(bare, "jobs") == []


def test_ship_from_inside_a_repository(cluster, hosts):
    require("git")
    subprocess.run(["git", "init", "-q", cluster.directory], check=True)
    cluster.write(".gitignore", "*.log\n*.sh\n")
    for name in ("app/new.txt", "app/old.log", "app/tracked.log"):
        cluster.write(name, "")
    cluster.write("app/run.sh", f"#!/bin/sh\nexec {sys.executable} list.py\n")
    cluster.write("app/list.py", LIST)
    subprocess.run(["git", "add", "-f", "app/tracked.log"], cwd=cluster.directory, check=True)
    (cluster.directory / "app/absent").mkdir()  # a submodule that was never checked out
    submodule = ["--add", "--cacheinfo", f"160000,{'1' * 40},app/absent"]
    subprocess.run(["git", "update-index", *submodule], cwd=cluster.directory, check=True)
    cluster.hide(cluster.directory)
    job = cluster.check("--ship", *TWO, "./run.sh", cwd=cluster.directory / "app")
    assert job.lines == ["2 list.py new.txt run.sh tracked.log"] * 2


def test_ship_keeps_empty_directories_and_paths_that_lead_into_the_tree(cluster, hosts):
    project = cluster.write("project/src/helper.py", SUM).parents[1]
    cluster.write("project/main.py", "import helper, os; assert os.path.isdir('results')")
    (project / "results").mkdir()
    (alias := cluster.directory / "alias").symlink_to(project)
    cluster.hide(cluster.directory)
    env = {"PYTHONPATH": alias / "src", "PWD": alias}
    job = cluster.check("--ship", *TWO, alias / "main.py", cwd=alias, env=env)
    assert job.lines == ["2 3"] * 2 and job.stderr == ""


def test_what_stays_at_home_is_named_and_can_be_asked_for(cluster, hosts):
    require("git")
    cluster.write(".gitignore", "data/\n*.log\n.venv\n")
    names = (".env", "app/.env.local", ".env.example", "data/set", "logs/a.log", ".venv/pyvenv.cfg")
    cluster.write(".pytest_cache/.gitignore", "*")
    for name in (*names, "crash.key", ".pytest_cache/CACHEDIR.TAG", ".pytest_cache/v/nodeids"):
        cluster.write(name, "text")
    make_key(key := cluster.directory / "deploy")
    (key.parent / "app/pod.yaml").write_text(f"key: |\n{textwrap.indent(key.read_text(), '  ')}")
    (key.parent / "app/service.json").write_text(json.dumps({"key": key.read_text()}))
    cluster.write("list.py", LIST)
    cluster.hide(cluster.directory)
    job = cluster.check("--ship", "--host", "node1", "list.py")
    assert job.stdout == "1 .env.example .gitignore crash.key deploy.pub list.py where.py\n"
    assert "left out what git ignores: data/, logs/a.log. " in job.stderr, job
    secrets = ".env, deploy, app/.env.local, app/pod.yaml, app/service.json. "
    assert f"left out what may hold secrets: {secrets}" in job.stderr, job

    job = cluster.check("--ship", "--preload-files", ".env,data,logs", *TWO, "list.py")
    assert "2 .env .env.example .gitignore crash.key data/set " in job.stdout
    assert "git ignores" not in job.stderr and "secrets: deploy, app" in job.stderr, job


def test_a_preloaded_directory_arrives_whole(cluster, hosts, tmp_path_factory):
    require("git")
    store = tmp_path_factory.mktemp("store")
    (store / "empty").mkdir()
    (store / "mesh").write_text("")
    (store / "loop").symlink_to(".")
    (cluster.directory / "input").mkdir()
    (cluster.directory / "input/linked").symlink_to(store)
    cluster.hide(cluster.directory, store)
    program = "import os; print(*sorted(os.listdir('input/linked')))"
    for flag in ("--ship", "--preload-binary"):
        job = cluster.check(flag, "--preload-files", "input", "--host", "node1", program=program)
        assert job.stdout == "empty mesh\n"


def test_a_missing_file_to_preload_is_refused_in_a_local_job(mpirun):
    job = mpirun.run("-np", 1, "--preload-files", "absent.csv", program="print('ran')")
    assert (job.returncode, job.stdout) == (2, "") and "no file absent.csv" in job.stderr, job


def test_the_cache_keeps_the_last_used_and_whatever_is_in_use(cluster, hosts, tmp_path_factory):
    venv = tmp_path_factory.mktemp("project") / "venv"
    module = make_environment(venv) / "physics.py"
    cluster.hide(venv)
    options = ("--ship-env", "--host", "node1")
    active = {"VIRTUAL_ENV": venv}
    module.write_text("G = 1")
    program = "print('waiting', flush=True); input(); import physics; print(physics.G)"
    running = cluster.start(*options, program=program, env=active, input=None).wait_for("waiting")
    in_use = cached(cluster)
    result = cluster.home / ".cache/rte/jobs/job-old/result"
    result.parent.mkdir(parents=True)
    result.write_text("42")
    store = in_use[0].parent
    for age, name in enumerate(("env-a", "env-b", "env-c", "env-d", "env-e", "partial-x"), 1):
        (store / name).mkdir()
        os.utime(store / name, (0, 1000 - age))
    for path in in_use:
        os.utime(path, (0, 0))

    module.write_text("G = 22")
    assert cluster.check(*options, "python", "-c", "import physics", env=active)
    names = [path.name for path in cached(cluster) if path not in in_use]
    assert [name for name in names if len(name) < 10] == ["env-a", "env-b", "env-c"]
    running.type("\n")
    assert running.wait().stdout == "waiting\n1\n" and result.read_text() == "42", running


def test_preload_files_and_binary(cluster, hosts, tmp_path_factory):
    outside = tmp_path_factory.mktemp("outside") / "table.csv"
    outside.write_text("1,2\n")
    cluster.write("input/mesh", "")
    cluster.write("list.py", LIST)
    cluster.hide(cluster.directory, outside.parent)
    files = ("--preload-files", f"input,{outside}")
    job = cluster.check("--preload-binary", *files, "--host", "head,node1", "python", "list.py")
    assert job.lines == ["2 input/mesh list.py table.csv"] * 2

    tool = shutil.copy(shutil.which("printenv"), outside.with_name("tool"))
    job = cluster.check("--preload-binary", *TWO, tool, "OMPI_COMM_WORLD_SIZE")
    assert job.lines == ["2", "2"]
    assert "no file absent.csv" in hosts.fail("node1", "--preload-files", "absent.csv")


def test_ship_env_is_cached_by_content(cluster, hosts, tmp_path_factory):
    venv = tmp_path_factory.mktemp("project") / "venv"
    packages = make_environment(venv)
    (packages / "extra").mkdir()
    (packages / "extra/physics.py").write_text("G = 9.8\n")
    (packages / "extra.pth").write_text("extra\n")
    program = "import physics; print(physics.G)" + SUM
    (venv / "bin/tool").write_text(f"#!{venv}/bin/python\n{program}")
    (venv / "bin/tool").chmod(0o755)
    cluster.hide(venv)
    active = {"VIRTUAL_ENV": venv, "PATH": f"{venv}/bin:{cluster.env['PATH']}"}

    job = cluster.run(*TWO, program=program, env=active)
    assert job.returncode and "--ship-env" in job.stderr, job

    def environments(*command, expected):
        job = cluster.check("--ship-env", *TWO, *command, env=active)
        assert job.lines == sorted(["2 3", expected] * 2)
        return sum(path.name.startswith("env-") for path in cached(cluster))

    assert environments("prog.py", expected="9.8") == 1
    (packages / "extra/physics.py").touch()
    assert environments("python", "prog.py", expected="9.8") == 1
    (packages / "extra/physics.py").write_text("G = 1.6\n")
    assert environments("tool", expected="1.6") == 2
    assert environments("sh", "-c", "python prog.py", expected="1.6") == 2

    (cluster.home / ".bashrc").write_text("export XDG_CACHE_HOME=~/'my cache'")
    assert environments("tool", expected="1.6") == 2
    assert (cluster.home / "my cache/rte").exists()


def test_an_install_path_with_a_space(cluster, hosts):
    venv = cluster.directory / "my tools/venv"
    packages = make_environment(venv)
    shutil.copytree(rte.__path__[0], packages / "rte")
    (packages / "dependencies.pth").write_text(str(Path(psutil.__file__).parents[1]))
    cluster.write("prog.py", "import rte, sys; print(sys.prefix, rte.__file__)" + SUM)
    job = cluster.command(venv / "bin/python", BIN / "mpirun", "--host", "head,node1", "prog.py")
    assert job.wait().lines == [f"{venv} {packages}/rte/__init__.py"] * 2 + ["2 3"] * 2, job
