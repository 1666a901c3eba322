"""The MCA parameters: one table, and the values that a job got for them."""

from __future__ import annotations

from rte.base.errors import UsageError, quoted
from rte.base.record import Record

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping

ENV_PREFIX = "OMPI_MCA_"


class Param(Record):
    """A row of the table. The default's type is the parameter's; numbers run from 0 to `most`."""

    name: str
    default: bool | int | float | str
    help: str
    aliases: tuple[str, ...] = ()
    most: int = 1_000_000_000


TABLE = (
    # Launch
    Param("orte_timing", 0, "Report where start-up time went: 1 sums up, 2 lists every rank."),
    Param("orte_timing_file", "", "Write the timings of the launch to this file, as JSON."),
    Param("fork_server", True, "Fork Python ranks from one interpreter on each host."),
    Param(
        "orte_abort_on_non_zero_status",
        True,
        "End the job when a rank exits with a status other than 0.",
        ("prte_abort_on_non_zero_status", "state_base_error_non_zero_exit"),
    ),
    Param(
        "orte_report_child_jobs_separately",
        False,
        "Keep the statuses of spawned ranks out of mpirun's, where they do not end the job.",
        ("prte_report_child_jobs_separately",),
    ),
    Param("mca_base_env_list", "", "Variables for the ranks, as for -x, separated by ';'."),
    Param("mca_base_env_list_delimiter", ";", "What separates those variables."),
    Param(
        "mca_base_param_files",
        "",
        "Files to read in place of the user's and the system's, or none. The first wins.",
        ("mca_param_files",),
    ),
    Param("mca_base_envar_file_prefix", "", "The same as --tune."),
    Param("mca_base_param_file_prefix", "", "The same as -am."),
    Param(
        "mca_base_param_file_path",
        "",
        "Directories in which to look for the files of --tune, with colons.",
        ("mca_base_param_file_path_force",),
    ),
    Param("pmix_server_library", "", "The libpmix that serves Open MPI; by default, its own."),
    # Faults
    Param("mpi_ft_enable", False, "The same as --with-ft ulfm."),
    Param(
        "orte_enable_recovery",
        False,
        "The same as --enable-recovery.",
        ("prte_enable_recovery", "state_base_recoverable", "state_base_notify_errors"),
    ),
    Param(
        "kill_grace",
        5.0,
        "Seconds that ranks get to handle SIGTERM or SIGINT before they are killed.",
        ("odls_base_sigkill_timeout",),
    ),
    Param(
        "ess_base_forward_signals",
        "",
        "More signals for mpirun to pass on, with commas; or all, or none.",
        ("ess_hnp_forward_signals",),
    ),
    Param(
        "heartbeat_timeout", 15.0, "Seconds of network outage that a job survives; 0 is no limit."
    ),
    Param("init_warning", 10.0, "Seconds until a rank late to Init or exit is named; 0 is never."),
    Param("deadlock_detection", True, "End a job whose ranks are all blocked in MPI for good."),
    # Remote hosts
    Param("plm", "", "How daemons start: ssh, slurm or local. By default, whichever fits."),
    Param(
        "plm_rsh_agent",
        "",
        "A command, such as ssh, to use in place of the built-in SSH client.",
        ("orte_rsh_agent", "plm_ssh_agent", "prte_ssh_agent", "pls_rsh_agent", "pls_ssh_agent"),
    ),
    Param("plm_rsh_args", "", "Options for SSH, such as '-p 2222'.", ("plm_ssh_args",)),
    Param(
        "orte_launch_agent",
        "",
        "The same as --launch-agent.",
        ("prte_launch_agent",),
    ),
    Param("plm_slurm_args", "", "Options for srun."),
    Param(
        "routed_radix",
        32,
        "Beyond so many hosts, daemons start each other: a tree with no more branches at a fork.",
        ("rml_base_radix",),
    ),
    Param(
        "plm_rsh_no_tree_spawn",
        False,
        "Have mpirun start every daemon itself, however many there are.",
        ("plm_ssh_no_tree_spawn",),
    ),
    Param(
        "plm_timeout",
        20.0,
        "Seconds that each step of starting a host may take; 0 is any.",
        ("orte_startup_timeout",),
    ),
    # Placement
    Param(
        "orte_default_hostfile",
        "",
        "The hostfile to use when the command names none.",
        ("prte_default_hostfile",),
    ),
    Param(
        "orte_set_default_slots",
        "cores",
        "Slots of a host that gives no count: a number, cores, hwthreads, packages or numas.",
        ("prte_set_default_slots",),
    ),
    Param(
        "orte_keep_fqdn_hostnames",
        True,
        "Use host names as written; 0 cuts off their domains.",
        ("prte_keep_fqdn_hostnames",),
    ),
    Param("ras", "", "Schedulers to heed: queue, slurm, pbs, lsf, gridengine; '^' first excludes."),
    Param("rmaps", "", "'seq' is the same as --map-by seq."),
    Param("rmaps_base_oversubscribe", False, "The same as --oversubscribe."),
    Param("rmaps_base_no_oversubscribe", False, "The same as --nooversubscribe."),
    Param("rmaps_base_no_schedule_local", False, "The same as --nolocal."),
    Param("rmaps_rank_file_path", "", "The default for --rankfile.", ("orte_rankfile",)),
    Param("hwloc_base_use_hwthreads_as_cpus", False, "The same as --use-hwthread-cpus."),
    Param(
        "rmaps_base_mapping_policy",
        "",
        "The default for --map-by.",
        ("rmaps_default_mapping_policy", "rmaps_base_schedule_policy", "mapby", "map_by"),
    ),
    Param(
        "rmaps_base_ranking_policy",
        "",
        "The default for --rank-by.",
        ("rmaps_default_ranking_policy", "rankby", "rank_by"),
    ),
    Param(
        "hwloc_base_binding_policy",
        "",
        "The default for --bind-to.",
        ("hwloc_default_binding_policy", "bindto", "bind_to"),
    ),
    # Runtime
    Param("mpi_check", False, "Find mistakes in the use of MPI that corrupt results in silence."),
    Param("mpi_check_buffering", True, "With mpi_check, find sends that work only if buffered."),
    Param("mpi_check_send_warning", 30.0, "Seconds until mpi_check names a send; 0 is never."),
    Param("coll_fixed_order", False, "Give reductions the same bits on any hosts, even if slower."),
    Param("mpi_param_check", True, "Refuse wrong arguments even where they endanger no memory."),
    Param("mpi_reorder", False, "Let a topology's 'reorder' put neighbours on one host."),
    Param(
        "mpi_initial_errhandler",
        "",
        "mpi_errors_return or mpi_errors_abort, where mpi4py.rc.errors is 'default'.",
    ),
    Param("btl", "", "Transports to use, of self, sm (or vader), ofi and tcp; '^' first excludes."),
    Param(
        "btl_ofi_warn_unused",
        True,
        "Say why a host uses TCP, though it has an RDMA port or one was asked for.",
    ),
    Param(
        "btl_sm_single_copy_mechanism",
        "",
        "'none' sends large messages through shared memory, not straight between processes.",
        ("btl_vader_single_copy_mechanism",),
    ),
    Param("btl_tcp_if_include", "", "The only interfaces for TCP, by name or CIDR, with commas."),
    Param("btl_tcp_if_exclude", "", "Interfaces that TCP must avoid, by name or CIDR."),
    Param(
        "btl_tcp_port_min_v4",
        0,
        "The lowest port that a rank listens on; 0 is any port.",
        most=65535,
    ),
    Param(
        "btl_tcp_port_range_v4",
        0,
        "How many ports, from the lowest, ranks may use; 0 is all.",
        most=65535,
    ),
    Param("cuda_ipc", False, "Copy large messages straight between GPUs. It has never run on one."),
    Param("cuda_kernels", False, "Reduce and pack on the GPU. It has never run on one."),
    # Tools
    Param("mpi_tools", "", "The same as --tool, with commas between several."),
    Param("mpi_profile", False, "The same as --profile."),
    Param("mpi_trace", "", "The same as --trace."),
    Param("mpi_trace_internals", False, "The same as --trace-internals."),
    Param("mpi_trace_stacks", True, "Sample Python's stacks under --trace and --profile."),
    Param("mpi_log_calls", False, "Print a line before and after each communication call."),
    Param(
        "pml_monitoring_enable",
        0,
        "Count the traffic between ranks: 1 all together, 2 with the program's own apart.",
    ),
    Param(
        "pml_monitoring_enable_output",
        0,
        "Where the counts go at Finalize: 1 stdout, 2 stderr, 3 files.",
    ),
    Param("pml_monitoring_filename", "", "The counts' files are named this, then .RANK.prof."),
    # Simulation
    Param("sim_computation", True, "Add CPU time to simulated time; 0 makes runs repeat exactly."),
    Param("sim_host_speed", "1Gf", "How fast a core of this machine is, in a platform's terms."),
)

BY_NAME = {name: param for param in TABLE for name in (param.name, *param.aliases)}

_TRUTH = dict.fromkeys(("true", "t", "yes", "y", "on", "enabled"), 1)
_TRUTH |= dict.fromkeys(("false", "f", "no", "n", "off", "disabled"), 0)


def is_off(text: str) -> bool:
    word = text.strip().lower()
    return word in ("", "0") or _TRUTH.get(word) == 0


class Setting(Record):
    """A value as it was typed, and where: ``--mca``, a variable, or a file and line."""

    text: str
    source: str
    alias: str | None = None  # the name as typed, if the table has another for it


class Params(Record):
    """What was set for a job, under the table's names. Other MPIs' parameters are kept too."""

    settings: Mapping[str, Setting] = {}
    exports: tuple[str, ...] = ()  # what follows each -x in the files

    def value(self, name: str) -> bool | int | float | str:
        param = BY_NAME[name]
        setting = self.settings.get(param.name)
        return param.default if setting is None else _convert(param, setting)

    def flag(self, name: str) -> bool:
        return bool(self.value(name))

    def integer(self, name: str) -> int:
        return int(self.value(name))

    def number(self, name: str) -> float:
        return float(self.value(name))

    def text(self, name: str) -> str:
        return str(self.value(name))

    @property
    def recovers(self) -> bool:
        """Whether the job outlives a rank or a host."""
        return self.flag("mpi_ft_enable") or self.flag("orte_enable_recovery")

    def environment(self) -> dict[str, str]:
        """Return the variables that carry every setting to the ranks."""
        return {
            ENV_PREFIX + spelling: setting.text
            for name, setting in self.settings.items()
            for spelling in (name, setting.alias or name)
        }


def _convert(param: Param, setting: Setting) -> bool | int | float | str:
    kind = type(param.default)
    if kind is str:
        return setting.text
    word = setting.text.strip().lower()
    if not word:
        return param.default
    if word in _TRUTH and (kind is bool or param.name == "orte_timing"):
        return kind(_TRUTH[word])
    try:
        number = float(word) if kind is float else int(word)
    except ValueError:
        number = -1
    if 0 <= number <= param.most:
        return kind(number)
    if param.name == "orte_timing":  # Open MPI turns it on for anything but zero.
        return 1
    span = f"from 0 to {param.most:,}"
    wanted = {bool: "0 or 1", int: f"a whole number {span}", float: f"a number {span}"}[kind]
    raise UsageError(
        f"{setting.source}: {param.name} must be {wanted}, not {quoted(setting.text)}.",
        remedy=f"{param.name}: {param.help}",
    )
