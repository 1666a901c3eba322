"""What a queued job has on every host: the variables of -x, no other credential, and the umask."""

import pytest

import rte
from rte.batch.task import exports
from rte.batch.task.program import Program

SECRETS = {"HF_TOKEN": "hf-value", "GH_PAT": "gh-value", "DB_PASSWORD": "db-value"}
SHOW = """
import os, sys
names = "HF_TOKEN GH_PAT DB_PASSWORD EOS_TOKEN MODE".split()
size = os.environ["OMPI_COMM_WORLD_SIZE"]
print("has", size, *(dict(os.environ).get(name, "-") for name in names), oct(os.umask(0)))
"""


def shown(lab, *words, **options):
    """Return what the ranks of a job print."""
    lab.write("show.py", SHOW)
    task = lab.result(*words, env=SECRETS | {"EOS_TOKEN": "</s>"}, umask=0o077, **options)
    lines = lab.check("logs", task["id"]).splitlines()
    assert task["status"] == 0, lines
    return lines


def stored(*folders):
    files = (path for folder in folders for path in folder.rglob("*") if path.is_file())
    return b"".join(path.read_bytes() for path in files)


def test_a_programs_ranks_on_other_hosts(lab):
    lab.pool("node1 slots=1\nnode2 slots=1")
    lab.write("prog.py", f"#RTE -x MODE=slow -x GH_PAT\n{SHOW}")
    lines = shown(lab, "-n", 2, "-x", "HF_*", "-x", "MODE=a b", "prog.py")
    assert lines == ["has 2 hf-value gh-value - </s> a b 0o77"] * 2
    assert b"-value" not in stored(lab.path)


def test_a_script_on_another_host(lab):
    lab.pool("node1 slots=1\nnode2 slots=1")
    script = """
        # mpirun -x DB_PASSWORD show.py
        echo "script $HF_TOKEN ${DB_PASSWORD-unset} $(umask)"
        mpirun \\
            -x GH_PAT show.py
    """
    notice, *lines = shown(lab, "-n", 2, "-x", "HF_TOKEN", lab.write("job.sh", script))
    assert "reads DB_PASSWORD, which is unset on node1" in notice and "-x DB_PASSWORD" in notice
    assert lines == ["script hf-value unset 0077", *["has 2 hf-value gh-value - </s> - 0o77"] * 2]


def test_through_a_login_host(lab, slurm):
    cluster = lab.runner
    profile = f"export SLURM_CONF={cluster.env.pop('SLURM_CONF')} MODE=login\n"
    (cluster.home / ".bash_profile").write_text(f"{profile}umask 002")
    script = lab.write("job.sh", "mpirun -x GH_PAT -x MODE show.py")
    lab.runner.env["MODE"] = "laptop"
    lines = shown(lab, "--via", "node4", "--nodes", 2, "-x", "HF_TOKEN", script)
    assert lines == ["has 2 hf-value gh-value - - login 0o77"] * 2
    assert (lab.directory / "rte-1.out").stat().st_mode & 0o777 == 0o600
    assert b"-value" not in stored(lab.path, cluster.home)


def test_slurm_passes_them_on_even_if_nothing_else(lab, slurm):
    words = ("--on", "slurm", "--directive=--export=NONE", "--nodes", 2, "-x", "HF_TOKEN")
    site = '{% extends "slurm.sh" %}{% block setup %}\nexport {{ conf }}\n{% endblock %}\n'
    conf = f"conf=PATH={lab.runner.env['PATH']}"
    lines = shown(lab, *words, "--template", lab.write("site.sh", site), "--set", conf, "show.py")
    assert lines == ["has 2 hf-value - - - - 0o77"] * 2


@pytest.mark.parametrize("command", [["show.py"], ["sh", "-c", "mpirun -n 1 show.py"]])
def test_a_printed_script_holds_only_values_that_were_typed(lab, command):
    lab.write("show.py", SHOW)
    words = ("--on", "lsf", "-x", "HF_TOKEN", "-x", "MODE=a 'b", *command)
    script = lab.check("submit", "--print", *words, env=SECRETS)
    env = SECRETS | {"LSB_HOSTS": "node1", "OMPI_MCA_plm": "ssh"}
    ran = lab.runner.command("bash", "-c", script, env=env, umask=0o022).wait()
    assert "-value" not in script and ran.lines == ["has 1 hf-value - - - a 'b 0o22"], ran


def test_from_python_and_a_name_that_is_not_set(api):
    job = rte.submit(["printenv", "MODE"], env={"MODE": "a=b"})
    assert (job.wait(60), job.output()) == (0, "a=b\n")
    assert "ABSENT is not set here" in api.run("submit", "--wait", "-x", "ABSENT", "true").stderr


@pytest.mark.parametrize(
    ("line", "names"),
    [
        ("mpirun -x A -x 'B' prog C", "AB"),
        ('mpirun -x A="$B" -x C=1 prog', "B"),
        ("mpiexec -genvlist A,B -genv X ${C} prog", "ABC"),
        ("mpirun --mca mca_base_env_list 'A;B' prog; echo $C", "AB"),
        ("mpirun -x 'A*' -x DISPLAY prog", "A"),
        ("set -x\nA=1 tar -xf B --max C", ""),
    ],
)
def test_the_names_that_a_script_passes_on(line, names):
    program = Program(("sh",), "job.sh", (), True, line)
    assert (
        "".join(sorted(exports.in_script(program, dict.fromkeys([*"ABC", "DISPLAY"], "")))) == names
    )
