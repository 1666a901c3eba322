"""The parameters of Open MPI's launchers that are not in `rte.base.params`.

Each stands for a flag, is refused, or cannot change a job. They are listed as Open MPI 4 spells
them, and a name that ends in ``*`` covers all that start so.
"""

from __future__ import annotations

from rte.base.errors import UsageError, closest, quoted
from rte.base.param_sources import is_for_launcher
from rte.base.params import BY_NAME, is_off
from rte.cli import grammar
from rte.cli.options import BY_SPELLING

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator, Mapping

    from rte.base.params import Params, Setting
    from rte.cli.given import Flag


def _by_name(rows: Mapping[str, str]) -> dict[str, str]:
    return {name: key for key, names in rows.items() for name in names.split()}


# The flag's own row says whether it is obeyed or refused.
AS_FLAGS = _by_name(
    {
        "--tag-output": "orte_tag_output iof_tag_output",
        "--timestamp-output": "orte_timestamp_output iof_timestamp_output",
        "--merge-stderr-to-stdout": """
            iof_base_redirect_app_stderr_to_stdout iof_redirect_app_stderr_to_stdout""",
        "--output-filename": "orte_output_filename",
        "--quiet": "orte_execute_quiet",
        "--dry-run": "orte_do_not_launch",
        "--display": "display",
        "--runtime-options": "rtos runtime_options",
        "--display-allocation": """
            orte_display_alloc orte_display_devel_alloc
            ras_base_display_alloc ras_base_display_devel_alloc""",
        "--display-map": """
            rmaps_base_display_map rmaps_base_display_devel_map
            rmaps_base_display_diffable_map rmaps_base_display_topo_with_map""",
        "--report-bindings": "hwloc_base_report_bindings",
        "--host": "orte_default_dash_host",
        "--pernode": "rmaps_base_pernode rmaps_ppr_pernode",
        "-N": "rmaps_base_n_pernode rmaps_ppr_n_pernode",
        "--npersocket": "rmaps_base_n_persocket rmaps_ppr_n_persocket",
        "--ppr": "rmaps_base_pattern rmaps_ppr_pattern",
        "--bynode": "rmaps_base_bynode",
        "--byslot": "rmaps_base_byslot",
        "--bycore": "rmaps_base_bycore",
        "--cpus-per-proc": "rmaps_base_cpus_per_proc rmaps_base_cpus_per_rank",
        "--bind-to-core": "hwloc_base_bind_to_core",
        "--bind-to-socket": "hwloc_base_bind_to_socket",
        "--cpu-set": """
            hwloc_base_cpu_list hwloc_base_cpu_set hwloc_base_slot_list hwloc_default_cpu_list""",
        "--max-restarts": "orte_max_restarts state_base_max_restarts",
        "--prepend-env": "plm_rsh_pass_libpath",
        "--continuous": "state_base_continuous state_base_autorestart",
        "--xml": "orte_xml_output orte_xml_file iof_xml_output",
        "--xterm": "orte_xterm orte_debugger_test_daemon orte_debugger_test_attach",
        "--ompi-server": "pmix_server_uri orte_server ess_singleton_server orte_report_events",
        "--max-vm-size": "orte_max_vm_size",
        "-membind": "hwloc_base_mem_alloc_policy hwloc_default_mem_alloc_policy",
    }
)

REFUSED = _by_name(
    {
        "write the command before the program": "orte_fork_agent odls_base_exec_agent",
        "a rank that leaves without Finalize would hang the rest": "orte_allowed_exit_without_sync",
        "signals go to a rank's whole process group": "odls_base_signal_direct_children_only",
        "set limits with ulimit": "opal_set_max_sys_limits orte_set_max_sys_limits",
        "copies keep their directories": "filem_raw_flatten_directory_trees",
        "give Spawn the info key map_by": "rmaps_base_inherit rmaps_default_inherit",
        "a rankfile's cores are numbered in logical order": "rmaps_rank_file_physical",
        "each host reports its own topology; HWLOC_SYNTHETIC replaces it": """
            rmaps_base_topology hwloc_base_topo_file hwloc_use_topo_file hwloc_base_use_topo_file
            ras_simulator_topo_files ras_simulator_topologies""",
        "name the hosts and their slots with --host or --hostfile": """
            orte_soft_locations orte_strip_prefix orte_set_default_slots_override
            rmaps_resilient_fault_grp_file ras_slurm_enable_dyn_alloc
            ras_slurm_use_entire_allocation ras_tm_smp ras_pbs_smp ras_testrm_hostfile""",
        "use --simulate": "ras_simulator_num_nodes ras_base_multiplier",
        "it tests Open MPI's own daemons": "orte_daemon_fail orte_daemon_spin",
    }
)

# With any of these values, as with an empty one, a parameter asks for nothing.
_IDLE = {
    "orte_max_vm_size": ("-1",),
    "orte_daemon_fail": ("-1", "-2", "-4"),
    "orte_default_dash_host": ("none",),
    "ras_base_multiplier": ("1",),
    "rmaps_base_cpus_per_proc": ("1",),
    "rmaps_base_cpus_per_rank": ("1",),
}

IGNORED = _by_name(
    {
        "it only asks for a report": """
            orte_debug* orte_report_silent_errors orte_report_launch_progress orte_base_help_*
            orte_leave_session_attached orte_output_debugger_proctable orte_show_resolved_nodenames
            orte_map_stddiag_* orte_progress_thread_debug orte_stat_history_size orte_signal
            orte_stacktrace_output orte_timeout_for_stack_trace orte_silence_shared_fs
            plm_slurm_warning ras_gridengine_show_jobid state_base_show_launch_progress
            state_base_check_fds""",
        "rte keeps no session directory": """
            orte_tmpdir_base orte_local_tmpdir_base orte_remote_tmpdir_base orte_no_session_dirs
            orte_create_session_dirs orte_top_session_dir orte_jobfam_session_dir""",
        "it tunes how Open MPI's daemons start and talk": """
            errmgr* ess filem hwloc iof odls rtc* schizo* state state_novm_select orte_no_vm
            oob* rml* routed* grpcomm* regx* orte_if_* orte_net_private_ipv4 orte_do_not_resolve
            orte_fwd_mpirun_port orte_coll_transports orte_mgmt_transports orte_hostname_*
            orte_retain_aliases orte_hetero_nodes orte_use_regexp orte_enable_instant_on_support
            orte_daemon_cores orte_progress_thread_cpus orte_bind_progress_thread_reqd
            orte_do_not_barrier orte_assume_same_shell plm_rsh_assume_same_shell plm_rsh_chdir
            plm_rsh_num_concurrent plm_rsh_delay plm_rsh_force_*
            plm_rsh_disable_* plm_rsh_daemonize_* plm_rsh_pass_environ_mca_params plm_alps_*
            plm_base_node_regex_threshold plm_tm_want_path_check ras_alps_* ras_tm_nodefile_dir
            ras_base_launch_orted_on_hn ras_lsf_skip_affinity_file odls_base_max_threads
            odls_base_num_threads odls_base_cutoff odls_default_maxfd iof_base_output_limit
            iof_output_limit mca_base_component_* mca_component_* mca_base_suppress_override_warning
            pmix_server_max_* pmix_server_usock_connections pmix_session_server pmix_system_*
            pmix_wait_for_server pmix_tool_support pmix_remote_connections pmix_no_foreign_tools""",
        "it only refines something that is refused": """
            orte_base_user_debugger orte_daemon_fail_delay rmaps_dist_device ras_simulator_*
            ras_slurm_config_file ras_slurm_dyn_allocate_timeout ras_slurm_enable_rolling_alloc
            hwloc_base_mem_bind_failure_action hwloc_default_mem_bind_failure_action""",
        "Open MPI's ranks read it, or its launcher sets it for them": """
            ess_base_* ess_tool_* ess_singleton_isolated orte_ess_* orte_app_* orte_num_* orte_cpu_*
            orte_hnp_uri orte_parent_uri orte_local_daemon_uri orte_node_regex orte_launch
            orte_precondition_transports orte_bound_at_launch orte_base_applied_binding
            orte_externally_bound orte_in_parallel_debugger""",
    }
)
_IGNORED_ENDS = ("_verbose", "_priority", "_debug", "_version")

CHECKED = {
    "orte_allocation_required": "Refuse to run outside a scheduler's allocation.",
    "orte_fwd_environment": "0 is the default for -genvnone.",
}

# Real parameters of Open MPI's library that look much like ours, and so are not slips.
_LIBRARY_STARTS = ("fbtl", "btl_openib_", "btl_usnic_", "btl_ofi_", "btl_uct_")


def as_in_4(name: str) -> str:
    for new, old in (("prte_", "orte_"), ("plm_ssh_", "plm_rsh_")):
        if name.startswith(new):
            return old + name.removeprefix(new)
    return name


def implied_flags(params: Params, env: Mapping[str, str]) -> Iterator[Flag]:
    """Yield the flags that parameters stand for, and refuse those that cannot be obeyed."""
    for typed, setting in params.settings.items():
        name, text = as_in_4(typed.lower()), setting.text.strip()
        where = typed if setting.source.startswith("-") else setting.source
        where = where if where.endswith(typed) else f"{typed} ({where})"
        flag = AS_FLAGS.get(name)
        if name == "orte_fwd_environment" and text and is_off(text):
            yield from grammar.spelled_out("-genvnone", [], where)
        if not text or text.lower() in _IDLE.get(name, ()) or _means_no(flag, name, text):
            continue
        if name in REFUSED:
            raise UsageError(f"{where} is not supported: {REFUSED[name]}.")
        if name == "orte_allocation_required" and not _in_allocation(env):
            raise UsageError(
                f"{where} allows jobs only inside a scheduler's allocation.",
                remedy="Start mpirun from a batch job.",
            )
        if flag == "--host" and _in_allocation(env):  # a grant outranks default hosts
            continue
        if flag == "--prepend-env":
            yield from grammar.spelled_out(flag, ["LD_LIBRARY_PATH[:]", text], where)
        elif flag:
            wanted = BY_SPELLING[flag.lstrip("-")].values
            yield from grammar.spelled_out(flag, [text] if wanted else [], where)


def _means_no(flag: str | None, name: str, text: str) -> bool:
    """0 is also the number of a core and of a rank, and may name a directory."""
    literal = flag in ("--cpu-set", "--output-filename") or name == "orte_xterm"
    return is_off(text) and not literal


def _in_allocation(env: Mapping[str, str]) -> bool:
    from rte.launcher.rds import SCHEDULERS

    return any(env.get(name) for _, variables in SCHEDULERS.values() for name in variables)


def _why_ignored(name: str) -> str | None:
    if name.endswith(_IGNORED_ENDS) and is_for_launcher(name):
        return "it tunes Open MPI's own components"
    patterns = (name, *(f"{name[:end]}*" for end in range(len(name), 0, -1)))
    return next((IGNORED[pattern] for pattern in patterns if pattern in IGNORED), None)


def describe(typed: str) -> str | None:
    """Say what becomes of a parameter, if it is one of the launchers'."""
    name = as_in_4(typed.lower())
    if flag := AS_FLAGS.get(name):
        option = BY_SPELLING[flag.lstrip("-")]
        return f"Refused: {option.help}." if option.refused else f"The default for {flag}."
    if name in REFUSED:
        return f"Refused: {REFUSED[name]}."
    if name in CHECKED:
        return CHECKED[name]
    return (reason := _why_ignored(name)) and f"Ignored: {reason}."


def slips(params: Params) -> Iterator[str]:
    """Point out unknown names. They cannot be errors, since they may be another MPI's."""
    for name, setting in params.settings.items():
        if name not in BY_NAME and not describe(name) and (notice := _slip(name, setting)):
            yield notice


def _slip(name: str, setting: Setting) -> str | None:
    if name.startswith(_LIBRARY_STARTS) or name.endswith(("_v6", *_IGNORED_ENDS)):
        return None
    notice = f"{setting.source}: rte has no parameter {quoted(name)}."
    if meant := closest(name.lower().replace("-", "_"), [*BY_NAME, *AS_FLAGS], cutoff=0.85):
        return f"{notice} Did you mean {meant}?"
    return f"{notice} Neither has Open MPI 4.1 or 5.0." if is_for_launcher(name) else None
