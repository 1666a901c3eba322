"""From mpirun's flags and programs to a JobSpec."""

from __future__ import annotations

import os

from rte.base.errors import UsageError, quoted
from rte.base.model import App, JobSpec, Policy
from rte.cli import defaults, grammar
from rte.cli.exports import Exports
from rte.cli.given import Given, contradiction, count

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence
    from typing import Literal

    from rte.base.params import Params
    from rte.cli.grammar import Segment


def build(segments: Sequence[Segment], env: Mapping[str, str] = os.environ) -> JobSpec:
    segments = _with_app_file(segments)
    flags = [flag for each in segments for flag in each.flags]
    typed = Given(flag for flag in flags if not flag.option.per_app)
    first = Given(flag for flag in segments[0].flags if flag.option.per_app)
    passed = ("=".join(flag.values) for flag in first.uses("-x") + typed.uses("-genv"))
    for_ranks = dict(word.split("=", 1) for word in passed if "=" in word)
    params, standing, notices = defaults.gather(flags, {**env, **for_ranks})

    implied = Given(standing)
    standing = [flag for flag in standing if flag.option.name not in defaults.ADD_UP]
    job = Given(flag for flag in (*standing, *flags) if not flag.option.per_app)
    own = [
        Given(flag for flag in (*standing, *each.flags) if flag.option.per_app) for each in segments
    ]
    hydra = "-ppn" in job or any("-f" in flags or "-hosts" in flags for flags in own)

    if "--tag-output" in job and "-prepend-pattern" in job:
        tags = job.uses("--tag-output", "-prepend-pattern")
        raise contradiction(tags[0], tags[-1])

    if (tools := job.uses(*defaults.TOOLS)) and _mpi(job) == "system":
        raise UsageError(f"{tools[0].typed} watches rte's MPI, which --mpi system leaves out.")
    if "--trace-internals" in job and not params.text("mpi_trace"):
        raise UsageError("--trace-internals adds to a trace.", "Pass --trace DIR too.")

    notices += [
        f"{flag.typed} holds for the whole job, not only for {segment.argv[0]}."
        for segment in segments[1:]
        for flag in segment.flags
        if not flag.option.per_app and flag not in segments[0].flags
    ]
    exports = Exports(job, own[0], implied, params, env)
    apps = [
        _app(segment.argv, flags, exports, own[0] if hydra else flags)
        for segment, flags in zip(segments, own, strict=True)
    ]
    policy = Policy(hydra=hydra)
    if params.settings or not all(flag.option.per_app for flag in (*standing, *flags)):
        from rte.cli.directives import build_policy  # a plain launch is spared it

        policy = build_policy(typed, implied, params, hydra=hydra)
    return JobSpec(
        apps=tuple(apps),
        policy=policy,
        params=params,
        notices=tuple(dict.fromkeys(notices + exports.notices)),
        quiet="--quiet" in job,
        verbose="--verbose" in job,
        display_allocation="--display-allocation" in job,
        display_map="--display-map" in job,
        report_bindings=_reports_bindings(job),
        dry_run="--dry-run" in job,
        mpi=_implied_mpi(job, params),
        pmi=_choice(job, "--pmi", "auto", "pmi1", "pmix", "none"),
        torch="--torch" in job,
        max_restarts=job.count("--max-restarts", least=0) or 0,
        fewest_ranks=_fewest_ranks(own),
        preload=job.items("--preload"),
        timeout=_timeout(job, env),
        pdb="--pdb" in job,
        simulate=job.text("--simulate"),
        universe_size=_universe_size(job.text("-usize") or "system"),
        stdin=_stdin(job.text("--stdin") or "0"),
        tag_output="--tag-output" in job,
        prepend_pattern=job.text("-prepend-pattern"),
        timestamp_output="--timestamp-output" in job,
        merge_stderr="--merge-stderr-to-stdout" in job,
        output_filename=_output_directory(job),
        stdout_pattern=job.text("-outfile-pattern"),
        stderr_pattern=job.text("-errfile-pattern"),
        remote_python=job.text("--remote-python"),
        preload_files=job.items("--preload-files"),
        preload_binary="--preload-binary" in job,
        ship="--ship" in job,
        ship_env="--ship-env" in job,
    )


def _with_app_file(segments: Sequence[Segment]) -> Sequence[Segment]:
    """Return segments that each have a program. The flags beside --app go to every line."""
    flags = [flag for each in segments for flag in each.flags]
    if path := Given(flag for flag in flags if flag.option.name == "--app").text("--app"):
        if segments[1:] or segments[0].argv:
            raise UsageError("with --app, the programs go in the file and not on the command line.")
        lines = []
        for line in grammar.read_app_file(path):
            own = {flag.option.name for flag in line.flags if flag.option.per_app}
            own.difference_update(defaults.ADD_UP)
            shared = [flag for flag in flags if flag.option.name not in own]
            lines.append(line.replace(flags=(*shared, *line.flags)))
        return lines
    if not all(segment.argv for segment in segments):
        where = " on one side of a ':'" if segments[1:] else ""
        if not where and flags and flags[-1].option.values not in ("", "N"):
            where = f", since {flags[-1].typed} takes {quoted(flags[-1].values[-1])} as its value"
        raise UsageError(
            f"there is no program to run{where}.",
            remedy="Try: mpirun -n 4 prog.py. 'mpirun --help' lists the flags.",
        )
    return segments


def _app(argv: tuple[str, ...], own: Given, exports: Exports, fallback: Given) -> App:
    """Under Hydra the first program's directory is the job's: that is `fallback`."""
    env, inherit_env = exports.of(own)
    return App(
        argv=argv,
        np=_rank_range(own)[1] or None,
        hosts=tuple(flag.values[0] for flag in own.uses("--host", "-hosts")),
        hostfile=own.text("--hostfile", "-f"),
        env=env,
        inherit_env=inherit_env,
        wdir=own.text("--wdir") or fallback.text("--wdir"),
        path=own.items("--path", ":"),
    )


def _rank_range(own: Given) -> tuple[int | None, int | None]:
    """Return MIN and MAX of ``-n MIN:MAX``. A plain count is only a MAX."""
    fewest, colon, most = (text := own.text("-n") or "").partition(":")
    if not colon:
        return None, own.count("-n", least=0)
    typed = own.uses("-n")[0].typed
    bounds = count(fewest, f"MIN of {typed} MIN:MAX"), count(most, f"MAX of {typed} MIN:MAX")
    if bounds[0] > bounds[1]:
        raise UsageError(f"{typed} {text}: the smaller number comes first.")
    return bounds


def _fewest_ranks(own: Sequence[Given]) -> int | None:
    fewest = [_rank_range(flags)[0] for flags in own]
    if any(fewest) and own[1:]:
        raise UsageError("-n MIN:MAX is for a job of one program.", "Give each program one count.")
    return fewest[0]


def _reports_bindings(job: Given) -> bool:
    return "--report-bindings" in job or ":report" in (job.text("--bind-to") or "").lower()


def _output_directory(job: Given) -> str | None:
    directory = job.text("--output-filename")
    if directory and directory.lower().endswith((":nocopy", ":nojobid", ":raw")):
        raise UsageError(
            f"the qualifier of {quoted(directory)} is not supported.",
            remedy="For files with no copy on the terminal, use -outfile-pattern.",
        )
    return directory


def _choice(job: Given, flag: str, *choices: str) -> str:
    """The first is the default."""
    text = job.text(flag) or choices[0]
    if text.lower() not in choices:
        listed = f"{', '.join(choices[:-1])} or {choices[-1]}"
        raise UsageError(f"{flag} takes {listed}, not {quoted(text)}.")
    return text.lower()


def _implied_mpi(job: Given, params: Params) -> Literal["auto", "rte", "system"]:
    asked = {
        "--simulate": job.text("--simulate"),
        "--profile": params.flag("mpi_profile"),
        "--trace": params.text("mpi_trace"),
        "--tool": params.text("mpi_tools"),
        "mpi_check": params.flag("mpi_check"),
        "mpi_log_calls": params.flag("mpi_log_calls"),
        "--with-ft": params.flag("mpi_ft_enable"),
    }
    if params.recovers:
        flag = "--with-ft" if asked["--with-ft"] else "--enable-recovery"
        for rival in filter(asked.get, ("--simulate", "mpi_check")):
            raise UsageError(f"{rival} cannot follow a job that {flag} lets lose ranks.")
    name = next((name for name, value in asked.items() if value), "")
    if (choice := _mpi(job)) == "system" and name:
        raise UsageError(
            f"{name} works only with rte's own MPI, not --mpi system.", "Drop either flag."
        )
    is_implied = name or params.integer("pml_monitoring_enable")  # which Open MPI has too
    return "rte" if choice == "auto" and is_implied else choice


def _mpi(job: Given) -> Literal["auto", "rte", "system"]:
    choice = _choice(job, "--mpi", "auto", "rte", "system")
    return "auto" if choice == "auto" else "rte" if choice == "rte" else "system"


def _stdin(text: str) -> int | Literal["all", "none"]:
    if text.lower() in ("all", "none"):
        return "all" if text.lower() == "all" else "none"
    return count(text, "--stdin, if not all or none,", least=0)


def _universe_size(text: str) -> int | None:
    if text.lower() in ("system", "infinite"):
        return None if text.lower() == "system" else -1
    return count(text, "-usize, if not SYSTEM or INFINITE,")


def _timeout(job: Given, env: Mapping[str, str]) -> float | None:
    """0 means no limit, and so does Hydra's MPIEXEC_TIMEOUT=-1."""
    source = "--timeout" if "--timeout" in job else "MPIEXEC_TIMEOUT"
    text = job.text("--timeout") or env.get("MPIEXEC_TIMEOUT") or "0"
    try:
        seconds = 0.0 if text == "-1" else float(text)
    except ValueError:
        seconds = -1.0
    if not 0 <= seconds < 1e9:
        raise UsageError(f"{source} takes a number of seconds, not {quoted(text)}.")
    return seconds or None
