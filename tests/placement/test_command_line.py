"""From words to a JobSpec."""

import shlex

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from rte.base.errors import RteError
from rte.cli import grammar, jobspec
from rte.cli.options import BY_SPELLING, IGNORED, SECTIONS

OPTIONS = [option for options in SECTIONS.values() for option in options]
SAMPLES = {
    "--map-by": "node",
    "--ppr": "2:node",
    "--rank-by": "node",
    "--bind-to": "core",
    "--mpi": "system",
    "--pmi": "none",
    "--with-ft": "ulfm",
    "--display": "map",
    "--output": "tag",
    "--runtime-options": "donotlaunch",
    "--tune": "tuning",
    "-x": "A=1",
    "-launcher": "fork",
    "-rmk": "user",
    "--initial-errhandler": "mpi_errors_return",
}
COMPANIONS = {"--trace-internals": "--trace out"}
DEFAULTS = ("-genvall", "-envall", "--byslot", "--bind-to-none")
ACTIONS = ("--app", "--help", "--version", "--queue", "--report-pid")


def sample(option):
    count = len(option.values.split())
    return f"{option.name} {SAMPLES.get(option.name, ['', '3', 'A 3'][count])}"


@pytest.mark.parametrize(
    "option",
    [option for option in OPTIONS if option.name not in DEFAULTS + ACTIONS],
    ids=lambda option: option.name,
)
def test_no_flag_is_dropped_before_or_after_a_colon(plan, option):
    plan.write(tuning="btl = tcp")
    needed = COMPANIONS.get(option.name, "")
    plain = plan.spec(f"{needed} prog : prog")
    before = plan.spec(f"{needed} {sample(option)} prog : prog")
    after = plan.spec(f"{needed} prog : {sample(option)} prog")
    assert before != plain
    if option.per_app:
        assert after.apps[0] == plain.apps[0] and after.apps[1] != plain.apps[1]
    else:
        assert after.replace(notices=()) == before.replace(notices=())
        assert f"{option.name} holds for the whole job, not only for prog." in after.notices


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("-np 3", "--n=3"),
        ("-np3", "-c 3"),
        ("-map-by SOCKET:pe=2,span", "--map-by=pack:SPAN --cpus-per-proc 2"),
        ("--map-by :OVERSUBSCRIBE", "-oversubscribe"),
        ("--map-by ppr:2:node", "-npernode 2"),
        ("--cpu-list 1,2 --bind-to cpu-list:ordered", "--map-by pe-list=1-2:ordered"),
        ("--display MAP,bind", "--display-map --report-bindings"),
        ("--output timestamp,dir=a=b", "--timestamp-output --output-filename a=b"),
        ("--ppr 2:socket", "--npersocket 2"),
        ("-genv A=b=c", "-genv A b=c"),
        ("-genv A -n", "-x A=-n"),
        ("-n 2 -n 2 --", "-n 2"),
        ("--rtos max-restarts=2,show-progress,recoverable=false", "--max-restarts 2"),
        ("--pmixmca gds hash", "-genv PMIX_MCA_gds hash"),
        ("--bind-to core:REPORT", "--bind-to core --report-bindings"),
        ("-membind none --personality ompi -usize system", ""),
        (" ".join(f"{flag} {each.values}" for each in IGNORED for flag in each.flags.split()), ""),
    ],
)
def test_spellings_that_mean_the_same(plan, one, other):
    assert plan.spec(one) == plan.spec(other)


@given(
    st.lists(
        st.text('-:= a\n"é').filter(lambda word: word != ":") | st.sampled_from(["-n", "--help"])
    )
)
@settings(derandomize=True, deadline=None)
def test_parsing_stops_at_the_program(arguments):
    [segment] = grammar.split(["-n", "2", "prog", *arguments])
    assert segment.argv == ("prog", *arguments) and len(segment.flags) == 1


WORDS = [f"-{flag}" for flag in BY_SPELLING] + ["", ":", "2", "prog", "core", "ppr:", "a=b", "{}"]


@given(st.lists(st.sampled_from(WORDS), max_size=5))
@settings(
    derandomize=True, deadline=None, max_examples=500, suppress_health_check=list(HealthCheck)
)
def test_any_words_give_a_job_or_a_message(plan, words):
    try:
        spec = jobspec.build(grammar.split([*words, "prog"]), {})
    except RteError as error:
        assert error.message.endswith(".")
    else:
        assert spec.apps[-1].argv[-1] == "prog"


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("--hostflie x", "Did you mean --hostfile?"),
        ("--tag_output", "Did you mean --tag-output?"),
        ("--nodes 2", "with --host or --hostfile"),
        ("--nproc_per_node=2", "on each host are -N"),
        ("-m", "python -m module"),
        ("--mpi pmi2", "--mpi takes auto, rte or system"),
        ("--mpi System --profile", "which --mpi system leaves out"),
        ("--zzzzz", "the program's own go after its name"),
        ("\N{EN DASH}np 2", "typographic dash"),
        ("-n", "-n takes a whole number from 0 to 1,000,000, not 'prog'"),
        ("-n --oversubscribe", "-n must be followed by N"),
        ("-n 2.5", "whole number"),
        ("-n 1000001", "to 1,000,000"),
        ("--hostfile ''", "an empty word"),
        ("--dry-run=1", "takes no value"),
        ("-n 1 -np 2", "'-n 1' and '-np 2' contradict"),
        ("--timeout 5 prog : --timeout 9 prog", "it holds for the whole job"),
        ("--bynode --map-by slot", "contradict"),
        ("--oversubscribe --map-by node:nooversubscribe", "contradict"),
        ("--rankfile r -N 2", "contradict"),
        ("-genvnone -genvall", "contradict"),
        ("--mca btl tcp --gmca btl self", "contradict"),
        ("-l --tag-output", "contradict"),
        ("--output dir=out:nocopy", "use -outfile-pattern"),
        ("--mca orte_timing", "since --mca takes 'prog' as its value"),
        ("--mca ras ^slrum", "Did you mean slurm?"),
        ("--mca btl=tcp -n 2", "as two words"),
        ("--map-by sockt", "Did you mean socket?"),
        ("--map-by n", "not known"),
        ("--map-by ppr:2", "Write it like ppr:2:node"),
        ("--map-by node:FILE=x", "only for seq and rankfile"),
        ("--cpu-set 3-1", "a list like"),
        ("--output xml", "--output xml is not supported"),
        ("--output json", "does not take 'json'"),
        ("--rtos timeout", "timeout must be followed by =SECONDS"),
        ("--rtos autorestart", "--rtos autorestart is not supported"),
        ("--map-by core:inherit", "Give Spawn the info key map_by"),
        ("--mca rmaps mindist", "rte has no rmaps mindist"),
        ("-rmk cobalt", "takes one of user, slurm"),
        ("--initial-errhandler return", "Use one of: mpi_errors_are_fatal"),
        ("-usize 0", "if not SYSTEM or INFINITE"),
        ("-enable-x -disable-x", "contradict"),
        ("--append-env PATH[ x", "a name like 'PATH[:]'"),
        ("--timeout nan", "number of seconds"),
        ("--continuous", "not supported"),
        ("prog :", "no program to run on one side"),
        ("--app apps prog", "not on the command line"),
    ],
)
def test_a_bad_command_line(plan, command, words):
    assert words in plan.error(command)


def test_variables(plan):
    plan.env = {"A": "1", "NCCL_X": "2", "NCCL_Y": "3", "B": "4"}
    spec = plan.spec("-x A -x NCCL_* -x UNSET -env C 5 prog : -x A=6 -envlist B prog")
    first, second = spec.apps
    assert first.env == {"A": "1", "NCCL_X": "2", "NCCL_Y": "3", "C": "5"} and first.inherit_env
    assert second.env == {"A": "6", "NCCL_X": "2", "NCCL_Y": "3", "B": "4"}
    assert not second.inherit_env
    assert spec.notices == ("UNSET is not set here, so it is not passed on.",)
    assert plan.spec("--mca mca_base_env_list 'A;D=7'").apps[0].env == {"A": "1", "D": "7"}


def test_the_timeout_may_come_from_the_environment(plan):
    plan.env = {"MPIEXEC_TIMEOUT": "30"}
    assert [plan.spec(flags).timeout for flags in ("", "--timeout .5", "--timeout 0")] == [
        30, 0.5, None,
    ]  # fmt: skip


def test_an_app_file_is_the_same_as_colons(plan):
    lines = (
        "\ufeff# first\r\n-n 1\tprog 'a b' c#d '#e' # note\r\n\r\n-n 2 \\\r\n -H x prog $HOME :\r\n"
    )
    plan.write(apps=lines)
    inline = (
        f"--tag-output -H y -n 1 prog {shlex.join(['a b', 'c#d', '#e'])} : -n 2 -H x prog $HOME"
    )
    assert plan.spec("--tag-output -H y --app apps") == plan.spec(inline)


@pytest.mark.parametrize("line", ["-n 2", "prog 'a", "--nope prog", "--app apps prog", "-n x prog"])
def test_a_bad_app_file_gets_its_line(plan, line):
    assert plan.error("--app apps", apps=f"-n 1 prog\n{line}\n").startswith("apps:2: ")
