"""What a job gets from outside its command line: parameters, and the flags that are implied."""

from __future__ import annotations

import os

from rte.base import param_sources
from rte.base.errors import UsageError, quoted
from rte.base.params import BY_NAME, Setting
from rte.cli.given import Given, contradiction
from rte.cli.grammar import spelled_out

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator, Mapping, Sequence

    from rte.base.params import Params
    from rte.cli.given import Flag

HYDRA_FILES = ("~/.mpiexec.hydra.conf", "/etc/mpiexec.hydra.conf")

# Flags that answer the same question, so that one of them outranks a default for any.
_RIVALS = (
    ("--host", "-hosts", "--hostfile", "-f"),
    ("--tag-output", "-prepend-pattern"),
    ("-genvall", "-genvnone", "-genvlist"),
    ("-envall", "-envnone", "-envlist"),
    ("-enable-x", "-disable-x"),
)
ADD_UP = ("--mca", "--tune", "-x", "-genv", "-env", "--prepend-env", "--append-env")
TOOLS = {
    "--profile": "mpi_profile",
    "--trace": "mpi_trace",
    "--trace-internals": "mpi_trace_internals",
    "--tool": "mpi_tools",
}
_RMKS = {"user": "none", "slurm": "slurm", "pbs": "pbs", "lsf": "lsf", "sge": "gridengine"}
_FAULT_TOLERANCE = {
    **dict.fromkeys(("ulfm", "mpi", "yes", "true", "1"), "1"),
    **dict.fromkeys(("no", "false", "0"), "0"),
}
_HANDLERS = ("mpi_errors_are_fatal", "mpi_errors_abort", "mpi_errors_return")
# Components of Open MPI that would change the hosts or the map, and that rte lacks.
_MISSING = {
    "ras": ("alps", "loadleveler", "simulator", "testrm"),
    "rmaps": ("mindist", "resilient"),
}


def gather(given: Sequence[Flag], env: Mapping[str, str]) -> tuple[Params, list[Flag], list[str]]:
    """Return the parameters, the implied flags that `given` leaves standing, and notices."""
    layers = list(_from_hydra(env))
    if words := env.get("RTE_JOB_FLAGS"):  # rte submit's --torch and --ship
        layers.insert(0, [flag for word in words.split() for flag in spelled_out(word, (), word)])
    params = _load([given, *layers], env)
    notices: list[str] = []
    if params.settings.keys() - BY_NAME.keys():
        from rte.cli import openmpi

        notices += openmpi.slips(params)
        layers.insert(0, list(openmpi.implied_flags(params, env)))
        if _settings(layers[0]):  # rtos may set parameters in its turn
            params = _load([given, *layers], env)
    standing: list[Flag] = []
    for flags in layers:
        standing[:0] = _not_outranked(flags, [*given, *standing])
    _check_choices(params)
    return _with_launcher_words(params, [*standing, *given], env), standing, notices


def parameters(env: Mapping[str, str]) -> Params:
    """Return what a job with no flags would get, without judging Open MPI's own."""
    return _with_launcher_words(_load([[], *_from_hydra(env)], env), [], env)


def _load(layers: Sequence[Sequence[Flag]], env: Mapping[str, str]) -> Params:
    """The first layer is the command line, and the others are ever weaker."""
    tunes = Given(flag for flags in layers[::-1] for flag in flags if flag.option.name == "--tune")
    implied = [pair for flags in layers[:0:-1] for pair in _settings(flags)]
    return param_sources.load(_settings(layers[0]), tunes.items("--tune"), env, implied)


def _not_outranked(flags: Iterable[Flag], stronger: Iterable[Flag]) -> list[Flag]:
    taken = {flag.option.name for flag in stronger}.difference(ADD_UP)
    taken.update(*(rivals for rivals in _RIVALS if taken.intersection(rivals)))
    return [flag for flag in flags if flag.option.name not in taken]


def _from_hydra(env: Mapping[str, str]) -> Iterator[list[Flag]]:
    """Yield the flags of each source, the strongest first."""
    present = (path for path in map(os.path.expanduser, HYDRA_FILES) if os.access(path, os.R_OK))
    path = env.get("HYDRA_CONFIG_FILE") or next(present, None)
    if path or any(name.startswith(("HYDRA_", "MPICH_", "MPIR_")) for name in env):
        from rte.cli import hydra

        if path:
            yield hydra.from_file(path)
        yield from hydra.from_variables(env)


def _settings(flags: Iterable[Flag]) -> list[tuple[str, Setting]]:
    settings = []
    seen: dict[str, Flag] = {}
    for flag in _as_parameters(Given(flag for flag in flags if not flag.option.per_app)):
        name, value = flag.values
        if not name.replace("-", "_").replace(".", "_").isidentifier():
            raise UsageError(
                f"{quoted(name)} is not the name of a parameter.",
                remedy=f"Write {flag.typed} NAME VALUE, as two words.",
            )
        first = seen.setdefault(param_sources.canonical(name), flag)
        if first.values[1] != value:
            raise contradiction(first, flag)
        settings.append((name, Setting(value, flag.typed)))
    return settings


def _as_parameters(job: Given) -> Iterator[Flag]:
    """Yield each flag that sets a parameter, with its name and value."""
    yield from job.uses("--mca")
    for flag in job.uses("-launcher"):
        launcher = flag.values[0].lower()
        yield flag.replace(values=("plm", "local" if launcher == "fork" else launcher))
    for flag in job.uses("-rmk"):
        if (rmk := flag.values[0].lower()) not in _RMKS:
            raise UsageError(f"{flag.typed} takes one of {', '.join(_RMKS)}, not {quoted(rmk)}.")
        yield flag.replace(values=("ras", _RMKS[rmk]))
    for flag in job.uses("--with-ft"):
        if (kind := flag.values[0].lower()) not in _FAULT_TOLERANCE:
            raise UsageError(f"{flag.typed} takes ulfm or no, not {quoted(flag.values[0])}.")
        yield flag.replace(values=("mpi_ft_enable", _FAULT_TOLERANCE[kind]))
    for flag in job.uses("--enable-recovery"):
        yield flag.replace(values=("orte_enable_recovery", "1"))
    values = {"--trace": job.text("--trace"), "--tool": ",".join(job.items("--tool"))}
    for name in filter(job.__contains__, TOOLS):
        yield job.uses(name)[0].replace(values=(TOOLS[name], values.get(name, "1")))


def _check_choices(params: Params) -> None:
    for name, missing in _MISSING.items():
        if (text := params.text(name).strip().lower()) in missing:
            source = params.settings[name].source
            raise UsageError(f"{source}: rte has no {name} {text}.", BY_NAME[name].help)
    if (handler := params.text("mpi_initial_errhandler")) and handler.lower() not in _HANDLERS:
        raise UsageError(
            f"there is no error handler {quoted(handler)}.", f"Use one of: {', '.join(_HANDLERS)}."
        )


def _with_launcher_words(params: Params, flags: Sequence[Flag], env: Mapping[str, str]) -> Params:
    """Add what Hydra would put on the command line of ssh or srun."""
    x11 = [flag for flag in flags if flag.option.name in ("-enable-x", "-disable-x")]
    if x11 and x11[0].option != x11[-1].option:
        raise contradiction(x11[0], x11[-1])
    if x11:
        word = "-X" if x11[0].option.name == "-enable-x" else "-x"
        params = _extended(params, "plm_rsh_args", word, x11[0].typed)
    # Slurm sets it to this in every job, whichever launcher is then chosen.
    if extra := env.get("HYDRA_LAUNCHER_EXTRA_ARGS", "").replace("--external-launcher", "").strip():
        launcher = params.text("plm") or ("slurm" if "SLURM_JOB_ID" in env else "ssh")
        name = "plm_slurm_args" if launcher == "slurm" else "plm_rsh_args"
        params = _extended(params, name, extra, "HYDRA_LAUNCHER_EXTRA_ARGS")
    return params


def _extended(params: Params, name: str, words: str, source: str) -> Params:
    setting = Setting(f"{params.text(name)} {words}".strip(), source)
    return params.replace(settings={**params.settings, name: setting})
