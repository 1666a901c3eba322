"""Reading Slurm scripts, and laying out their steps. No job runs here."""

import random
from datetime import datetime
from pathlib import Path

import pytest

from rte.base.errors import RteError
from rte.batch import options, submission
from rte.batch.model import Seat
from rte.batch.sbatch import grammar, notation, steps, values
from rte.launcher.rds.hostlist import parse_list

MIB = 1 << 20


@pytest.fixture(autouse=True)
def directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def prepare(lines, *words, name="job.sh", start="#!/bin/bash\n"):
    Path(name).write_text(start + "".join(f"#SBATCH {line}\n" for line in lines) + "true\n")
    given = {}
    return submission.prepare(options.parse([*words, name], given), given)


def request(line, *words):
    return prepare([line], *words)[0]


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("-n4 -c 2 --mem-per-cpu=1G", {"ranks": 4, "cpus_per_rank": 2, "mem_per_rank": 2 << 30}),
        ("-N 2", {"ranks": 2, "nodes": 2}),
        ("-N3 -n2", {"ranks": 2, "nodes": 2}),
        ("-N2 --tasks-per-node=3", {"ranks": 6, "nodes": 2, "ranks_per_host": 3}),
        ("-n5 --ntasks-per-node 2", {"ranks": 5, "nodes": 3}),
        ("-n4 --gres=gpu --mem=1500K", {"gpus_per_host": 1, "mem_per_host": 2 * MIB}),
        ("-N2 -G4 --mem-per-gpu=10", {"gpus_per_host": 2, "mem_per_host": 20 * MIB}),
        ("-G4 --gpus-per-task=2", {"ranks": 2, "gpus_per_rank": 2}),
        ("-G2 --ntasks-per-gpu=3", {"ranks": 6, "nodes": 1, "gpus_per_host": 2}),
        ("--gres=gpu:2 --cpus-per-gpu=3", {"ranks": 1, "cpus_per_rank": 6}),
        ("-G4 --gpus-per-node=2", {"ranks": 2, "nodes": 2, "gpus_per_host": 2}),
        ("--mem=0", {"exclusive": True}),
        ("--exclusive=user", {"exclusive": False}),
        ("-w a[1-2] -x b", {"nodes": 2, "hosts": ("a1", "a2"), "exclude": ("b",)}),
        ("-d afterok:1:2,afterany:3_4,5", {"after": ("1", "2"), "after_any": ("3_4", "5")}),
        ("--nice -HQ --job='a b'#c", {"priority": -100, "hold": True, "name": "a b"}),
        ("--export=\"ALL,A='1,2',B\"", {"exports": ("A=1,2", "B")}),
        ("--hint=nomultithread --constraint= -t 0", {"time": None}),
    ],
)
def test_options(line, expected):
    found = request(line)
    assert {name: getattr(found, name) for name in expected} == expected


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ("--constraint=ib", "cannot honour '--constraint=ib'"),
        ("--hint=multithread", "cannot honour"),
        ("--gres=gpu:a100:2", "no types"),
        ("-N1 -G8 --gres=gpu:4", "each node is to have 4"),
        ("-N2 -G3", "evenly"),
        ("-d afterok:1?afterok:2", "--dependency takes"),
        ("--mem=1.5G", "--mem takes"),
        ("--mem=1G --mem-per-cpu=1G", "exclude each other"),
        ("-N1 -n4 --ntasks-per-node=2", "need more than --nodes=1"),
        ("-t 2h", "--time takes"),
        ("--ntask=2", "Did you mean --ntasks or"),
        ("--time = 5", "'5' is not an option"),
        ("\N{EN DASH}n 2", "typographic"),
        ("-J 'a", "never closed"),
        ("-n", "must be followed"),
        ("hetjob", "heterogeneous"),
        ("-D missing", "does not exist"),
    ],
)
def test_a_refusal_names_its_line(line, complaint):
    with pytest.raises(RteError, match=f"(?s)^job.sh:2: .*{complaint}"):
        request(line)


def test_what_is_skipped_is_named(capsys):
    request("-p gpu -A lab --qos=long --mail-type=END --mail-user=a@b")
    assert (
        "skips --partition, --account, --qos, --mail-type, --mail-user." in capsys.readouterr().err
    )


def test_variables_outrank_the_script_and_our_options_outrank_both(monkeypatch):
    monkeypatch.setenv("SBATCH_TIMELIMIT", "7")
    monkeypatch.setenv("SBATCH_MEM_PER_CPU", "5")
    found = request("-t 5 -n 2 --mem=1G --gres=gpu:a100", "-n", "3", "--gpus-per-rank", "1")
    assert (found.time, found.mem_per_host, found.mem_per_rank) == (420, 0, 5 * MIB)
    assert (found.ranks, found.gpus_per_rank) == (3, 1)
    assert found.sbatch["variables"]["SLURM_NTASKS"] == "3"
    assert request("-t 5", "--time", "3s").time == 3


def test_only_the_lines_that_sbatch_reads_count(capsys):
    lines = ["#!/bin/sh", "##SBATCH -n 2", "# SBATCH -n 3", "#SBATCH -J a", " #SBATCH -n 4", "ls"]
    Path("job.sh").write_text("\r\n".join([*lines, "#SBATCH -n 5"]), newline="")
    found = submission.prepare(["job.sh"], {})[0]
    assert (found.name, found.ranks) == ("a", 1)
    assert "job.sh:5 is a comment" in capsys.readouterr().err
    Path("job.sh").write_text("cat <<END\n#SBATCH -n 2\nEND\n")
    assert submission.prepare(["job.sh"], {})[0].sbatch is None and not capsys.readouterr().err


@pytest.mark.parametrize(
    ("line", "named"),
    [("echo ${SLURM_ARRAY_TASK_ID}", True), ("srun ls", True), ("echo ${SLURM_JOB_ID:-0}", False)],
)
def test_a_script_that_expects_slurm_and_has_no_directive_is_told(capsys, line, named):
    Path("job.sh").write_text(f"#!/bin/sh\n{line}\n")
    submission.prepare(["job.sh"], {})
    assert ("rte sbatch" in capsys.readouterr().err) == named


def test_a_script_of_any_language_runs_once():
    for name, interpreter in (("job.py", "python3"), ("job.R", "Rscript")):
        _, program = prepare(["-n 2"], name=name, start=f"#!/usr/bin/env {interpreter}\n")
        assert program.once and program.interpreter == ("/usr/bin/env", interpreter)
    with pytest.raises(RteError, match="no #! line"):
        prepare(["-n 2"], name="job.py", start="")


def test_a_space_makes_a_comment_of_our_own_line(capsys):
    Path("job.sh").write_text("# RTE --array 1-500\n##RTE -n 2\n")
    assert submission.prepare(["job.sh"], {})[0].array is None
    assert capsys.readouterr().err.count("is a comment") == 1


def test_slurm_gets_the_lines_as_they_are():
    lines = ["-N 2-4 --ntasks-per-node=2", "--of-a-plugin x -C 'a&b' # why", "-a 1-3"]
    text = submission.script(*prepare(lines, "--on", "slurm", "--cpus-per-rank", "2"))
    assert "".join(f"#SBATCH {line}\n" for line in lines) in text
    assert "--ntasks=" not in text and "--output" not in text and "--cpus-per-task=2" in text
    with pytest.raises(RteError, match="add --on slurm"):
        submission.script(*prepare(["-n 2"]))


@pytest.mark.parametrize(
    ("text", "minutes"),
    [("90", 90), ("1:01", 2), ("1:30:00", 90), ("1-1", 1500), ("1-0:2", 1442), ("0-0:0:1", 1)],
)
def test_time_limits(text, minutes):
    assert values.time_limit(text) == 60 * minutes


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("now+90", "2030-05-06 12:01:30"),
        ("now+2hours", "2030-05-06 14:00"),
        ("teatime", "2030-05-06 16:00"),
        ("9:15AM", "2030-05-07 09:15"),
        ("tomorrow", "2030-05-07"),
        ("01/20/31", "2031-01-20"),
        ("2031-01-20T12:34", "2031-01-20 12:34"),
    ],
)
def test_begin(text, expected):
    now = datetime(2030, 5, 6, 12).timestamp()
    assert values.moment(text, now) == datetime.fromisoformat(expected).timestamp()


def test_a_date_that_the_clock_lacks_is_refused_like_any_other():
    with pytest.raises(ValueError, match="a time such as"):
        values.moment("0001-01-01")


def test_file_names():
    codes = {"j": 7, "x": "a%j"}
    assert notation.file_name("%3j-%5x-%%j-%q-%", codes) == "007-a%j-%j-%q-%"
    assert notation.file_name("\\%j-%j", codes) == "%j-%j"


def test_a_list_of_hosts_reads_back_in_its_order():
    draw = random.Random(1)
    assert notation.host_list(["n08", "n09", "n10", "n3", "m"]) == "n[08-10,3],m"
    for _ in range(300):
        hosts = [
            draw.choice(["a", "a-b", "r1n"]) + draw.choice(["", "8", "9", "10", "09", "010", "0"])
            for _ in range(draw.randint(1, 8))
        ]
        assert [each.name for each in parse_list(notation.host_list(hosts), "")] == hosts


def test_any_line_is_read_or_refused():
    draw = random.Random(2)
    names = sorted(grammar.SBATCH._names)
    pieces = [
        "",
        "0",
        "1",
        "2",
        "3",
        "-1",
        "2-1",
        "1G",
        "gpu:2",
        "a",
        "'",
        "\\",
        "#",
        "%",
        "é",
        ":",
    ]
    for _ in range(1000):
        words = (f"--{draw.choice(names)}={''.join(draw.choices(pieces, k=2))}" for _ in range(2))
        line = " ".join(words)
        try:
            assert request(line).need().ranks >= 1
        except RteError as error:
            assert "job.sh:2" in error.message or "cannot read" in error.message, line


def test_a_step_takes_only_what_is_free():
    draw, placed = random.Random(3), 0
    for _ in range(1000):
        free = [
            Seat(host, False, None, None, 1, tuple(range(draw.randint(0, 4))), ("0", "1")[:gpus])
            for host, gpus in zip("abc", draw.choices(range(3), k=3), strict=True)
        ]
        nodes = draw.randint(1, 3)
        step = steps.Step(
            nodes + draw.randint(0, 3), nodes, draw.randint(1, 2), task_gpus=draw.randint(0, 1)
        )
        if taken := steps.place(step, free):
            placed += 1
            assert (len(taken), sum(seat.ranks for seat in taken)) == (nodes, step.tasks)
            for seat in taken:
                assert seat.ranks and len(seat.cores) == seat.ranks * step.cpus
                assert not step.task_gpus or len(seat.gpus) == seat.ranks
    assert placed > 100
