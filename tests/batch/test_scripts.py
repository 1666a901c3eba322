"""Options, #RTE lines and templates."""

import os
import re
import subprocess
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rte.base.errors import RteError
from rte.batch import options, quoting, submission

NASTY = "a b'\"$(touch pwned)`touch pwned`\\\n#PBS -l x\n#BSUB -x\n#$ -x\n#SBATCH -x\r\udcff"
PREFIXES = {"slurm": "#SBATCH", "pbs": "#PBS", "lsf": "#BSUB", "gridengine": "#$"}


@pytest.fixture(autouse=True)
def here(api):
    api.write("job.sh", 'printf "%s|" "$1" "$RTE_JOB_NAME" "$PWD"')


def prepare(*words):
    given = {}
    return submission.prepare(options.parse(words, given), given)


def script(*words):
    return submission.script(*prepare(*words))


@pytest.mark.parametrize(
    ("flag", "field", "values"),
    [
        (
            "--time",
            "time",
            {"90s": 90, "5": 300, "1:30": 90, "1:00:01": 3601, "1-2": 93600, "1h30m": 5400},
        ),
        ("--mem-per-rank", "mem_per_rank", {"2": 2 << 20, "1.5G": 3 << 29, "4 kib": 4096}),
    ],
)
def test_values(flag, field, values):
    assert {text: getattr(prepare(flag, text, "job.sh")[0], field) for text in values} == values


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--time soon job.sh", "--time takes a time such as"),
        ("--array 5-1 job.sh", "--array takes"),
        ("--array 1-999999999 job.sh", "up to 100,000"),
        ("--array 1-3 --output log job.sh", "overwrite each other"),
        ("--nodes 3 -n 2 job.sh", "leave a host with none"),
        ("--tim 1 job.sh", "Did you mean --time?"),
        ("-N 2 job.sh", "Did you mean --nodes?"),
        ("--mem=2G job.sh", "Did you mean --mem-per-rank?"),
        ("--mca btl tcp job.sh", "submit 'mpirun FLAGS PROGRAM'"),
        ("--name --wait job.sh", "--name must be followed by NAME"),
        ("\N{EN DASH}n 2 job.sh", "typographic dash"),
        ("absent.py", "not found"),
        ("true a : b", "second program"),
        ("--on lsf --array 0-3 job.sh", "counts from 1"),
        ("--on lsf -n 5 --nodes 4 job.sh", "would take 3 hosts"),
        ("--on gridengine --after name job.sh", "numbers of whole jobs"),
        ("-x a.b job.sh", "-x takes NAME"),
        ("--partition a;b job.sh", "--partition takes"),
        ("bash /dev/stdin", "will have been closed"),
        ("job.sh /dev/fd/63", "will have been closed"),
        ("bash", "from stdin"),
        ("python3 - a", "from stdin"),
    ],
)
def test_refusals(words, message):
    with pytest.raises(RteError, match=re.escape(message)):
        script(*words.split())


@settings(max_examples=200, derandomize=True, database=None)
@given(st.sampled_from(sorted(options.BY_FLAG)), st.text("0123456789-:%,. smG\0=é", max_size=12))
def test_any_value_is_read_or_refused(flag, text):
    values = {}
    try:
        options.read(flag, text, values)
    except RteError as error:
        assert error.message.startswith(f"{flag} takes")
    else:
        assert list(values) == [options.BY_FLAG[flag].field]


def test_lines_in_a_script_yield_to_the_command_line():
    lines = ["\ufeff#!/bin/sh", "", "  #RTE\t-n=2 # two", "#RTE --name 'a #b' --retries 1"]
    Path("job.sh").write_text("\r\n".join([*lines, "# RTE is nice"]), newline="")
    request, program = prepare("--retries", "3", "job.sh")
    assert (request.ranks, request.name, request.retries, program.once) == (2, "a #b", 3, True)
    Path("job.sh").write_text("\n#RTE -n two\n")
    with pytest.raises(RteError, match=r"job\.sh:2: -n takes"):
        prepare("job.sh")


@pytest.mark.parametrize("flags", ["-e -x", "-euo pipefail", "--login -O extglob --"])
def test_a_script_is_captured_behind_its_shells_options(flags):
    Path("job.sh").write_text("#RTE -n 2\n")
    request, program = prepare("bash", *flags.split(), "job.sh", "a")
    assert (request.ranks, program.source, program.arguments) == (2, "#RTE -n 2\n", ("a",))
    assert prepare("bash", "-ec", "job.sh")[1].source is None


@pytest.mark.parametrize("opening", ["<<END", "<<- 'END'", "<<\\END"])
def test_lines_in_a_here_document_are_another_jobs(opening):
    inner = f"cat {opening} >inner.sh\n#RTE --array 1-100\nEND\n"
    Path("job.sh").write_text(f"echo $((1 << 4))\n#RTE -n 2\n{inner}#RTE --retries 1\n")
    request, _ = prepare("job.sh")
    assert (request.ranks, request.array, request.retries) == (2, None, 1)


@pytest.mark.parametrize(
    ("typed", "captured"), [("tr -d '\r'\r\nls\n", "tr -d '\r'\nls\n"), ("cd\rls\r", "cd\nls\n")]
)
def test_only_the_ends_of_a_scripts_lines_are_changed(typed, captured):
    Path("job.sh").write_text(typed, newline="")
    assert prepare("job.sh")[1].source == captured


def test_any_text_is_one_word_on_one_line():
    texts = [NASTY, "", "~", "é\x85", *(chr(code) * 2 for code in range(1, 128))]
    line = quoting.words(texts)
    printed = subprocess.run(["bash", "-c", f"printf '%s\\0' {line}"], capture_output=True).stdout
    assert line.isprintable() and printed.decode(errors="surrogateescape").split("\0")[:-1] == texts


@pytest.mark.parametrize("on", PREFIXES)
def test_text_cannot_add_a_directive(on, api, monkeypatch):
    def directives(text):
        return [line.split()[0] for line in text.splitlines() if re.match(r"#\S", line)]

    plain = script("--on", on, "job.sh")
    (folder := api.directory / NASTY).mkdir()
    monkeypatch.chdir(folder)
    text = script("--on", on, "--name", NASTY, "--output", NASTY, "../job.sh", NASTY)
    assert directives(text) == directives(plain) and set(directives(text)[1:]) == {PREFIXES[on]}
    subprocess.run(["bash"], input=text.encode(), check=True, cwd=api.directory)
    output = (folder / NASTY).read_bytes().decode(errors="surrogateescape")
    assert output == f"{NASTY}|{NASTY}|{folder}|" and not list(api.directory.rglob("pwned"))


@pytest.mark.parametrize(
    ("on", "wanted"),
    [
        ("slurm", "--ntasks=4|--gpus-per-task=1|--mem-per-cpu=512M|--time=01:30:00|--array=1-9%2"),
        ("pbs", "-l select=2:ncpus=4:mpiprocs=2:ompthreads=2:ngpus=2:mem=2048mb|-J 1-9%2"),
        ("pbs", "-l walltime=01:30:00"),
        ("lsf", '-J "true[1-9]%2"|-n 4|-R "span[ptile=2]"|-W 90|-q big'),
        ("gridengine", "-pe mpi 8|-l h_vmem=512M|-l h_rt=01:30:00|-t 1-9|-tc 2"),
    ],
)
def test_each_schedulers_directives(on, wanted):
    each = "--cpus-per-rank 2 --gpus-per-rank 1 --mem-per-rank 1G --time 90m --array 1-9%2"
    lines = script(*f"--on {on} -n 4 --nodes 2 {each} --partition big true".split()).splitlines()
    assert {f"{PREFIXES[on]} {text}" for text in wanted.split("|")} <= set(lines)
    assert lines[0] == "#!/bin/bash"
    assert any(line.endswith(" mpirun -n 4 --gpus-per-rank 1 true") for line in lines)


def run(text, **env):
    done = subprocess.run(
        ["bash", "-c", text], env=os.environ | env, capture_output=True, text=True
    )
    return done.returncode, done.stdout


@pytest.mark.parametrize("indexes", ["5", "5-5", "5-9:7%2"])
def test_pbs_has_no_array_of_one_task(indexes):
    text = script(
        "--on", "pbs", "--array", indexes, "--output", "/o%a", "printenv", "RTE_ARRAY_INDEX"
    )
    assert "#PBS -J" not in text and "#PBS -o /o5\n" in text and run(text) == (0, "5\n")


def test_what_would_run_a_job_twice_or_leave_it_waiting():
    assert "#PBS -r n\n" in script("--on", "pbs", "true")
    assert "#PBS -r" not in script("--on", "pbs", "--array", "1-2", "true")  # it would be refused
    text = script("--on", "lsf", "--after", "7", "--array", "1-3,2,9", "true")
    assert {"#BSUB -ti", "#BSUB -rn", '#BSUB -J "true[1,2,3,9]"'} <= set(text.splitlines())


@pytest.mark.parametrize("on", PREFIXES)
def test_a_printed_script_retries_and_has_its_threads(on, monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    Path("job.sh").write_text("echo $OMP_NUM_THREADS $NUMBA_NUM_THREADS; exit 7")
    Path("slots").write_text("here 3\n")
    words = f"--on {on} --output /dev/null --retries 2 --cpus-per-rank 3 job.sh".split()
    assert run(script(*words), PE_HOSTFILE="slots", TMPDIR=".") == (7, "3 3\n" * 3)


def test_a_sites_template_extends_ours(api):
    site = '{% extends "slurm.sh" %}\n{% block setup %}\nmodule load {{ module }}\n{% endblock %}\n'
    api.write("slurm.sh", site)
    text = script("--template", "slurm.sh", "--set", "module=a $(b)", "job.sh")
    assert "#SBATCH --ntasks=1\n" in text and "\nmodule load 'a $(b)'\n" in text
    with pytest.raises(RteError, match=r"(?s)slurm\.sh:3: 'module' is undefined.*--set module="):
        script("--template", "slurm.sh", "job.sh")
    api.write("slurm.sh", "#\n{% if %}")
    with pytest.raises(RteError, match=r"slurm\.sh:2: "):
        script("--template", "slurm.sh", "job.sh")


def test_a_template_keeps_its_bytes_in_any_locale(api):
    api.write("site.sh", "# Zürich")
    plain = {"LC_ALL": "C", "PYTHONUTF8": 0}
    assert api.check("submit", "--print", "--template", "site.sh", "true", env=plain) == "# Zürich"
    api.write("site.sh", "")
    assert "is empty" in api.refuse("submit", "--print", "--template", "site.sh", "true")


def test_the_man_page_has_every_option():
    page = (Path(__file__).parents[2] / "man/rte-submit.1").read_text().replace("\\-", "-")
    headings = " ".join(re.findall(r"^\.TP\n(.*)", page, re.MULTILINE))
    assert set(re.findall(r"\\fB(-.*?)\\f", headings)) == set(options.BY_FLAG)
