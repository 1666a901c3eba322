"""What a host is told about the apps: their commands, directories and variables."""

from __future__ import annotations

import os
import sys

from rte.base.errors import deleted_directory

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping

    from rte.base.model import App, JobSpec
    from rte.launcher.pls import Link
    from rte.protocol.plan import AppPlan, AppsPlan

# What describes one host or one login. The far side's own values stay in force.
OF_THIS_HOST = r"""
    HOME | USER | LOGNAME | SHELL | MAIL | HOST | HOSTNAME | OLDPWD | SHLVL | _
  | TMPDIR | TMP | TEMP | DISPLAY | WAYLAND_DISPLAY | XAUTHORITY | KRB5CCNAME | GPG_TTY
  | TMUX | TMUX_PANE | STY | SSH_\w+ | DBUS_\w+ | XDG_(RUNTIME_DIR|SESSION_\w+|SEAT|VTNR)
  | (CUDA|ROCR|HIP|NVIDIA)_VISIBLE_DEVICES | GPU_DEVICE_ORDINAL | ZE_AFFINITY_MASK
  | SLURMD_NODENAME | PBS_(NODENUM|VNODENUM|TASKNUM)
  | SLURM_(NODEID|PROCID|LOCALID|GTIDS|TASK_PID|STEP_?ID|STEP_\w+|TOPOLOGY_\w+|CPU_BIND\w*)
  | SLURM_(CPUS|GPUS)_ON_NODE | SLURM_JOB_GPUS
"""

# All ranks must walk a set of strings in one order. 0 would turn randomization off.
_HASH_SEED = str(int.from_bytes(os.urandom(4)) or 1)


def plan(spec: JobSpec, link: Link | None) -> AppsPlan:
    """With no link, it is for this host."""
    remote = link is not None and not link.node.local
    inherited, withheld = _portable() if remote else (dict(os.environ), [])
    if withheld:
        inherited["RTE_WITHHELD"] = " ".join([*withheld, inherited.get("RTE_WITHHELD", "")])
    return {
        "apps": [_app_plan(app, inherited, spec, link) for app in spec.apps],
        "remote": remote,
        "umask": umask() if remote else None,
        "package_path": link.package_path if link else (),
        "mpi": spec.mpi,
        "fork_server": spec.params.flag("fork_server"),
    }


def _app_plan(app: App, inherited: Mapping[str, str], spec: JobSpec, link: Link | None) -> AppPlan:
    there = link.relocate(app) if link else app
    env = {**(inherited if app.inherit_env else {}), **spec.params.environment()}
    if spec.max_restarts:
        env["RTE_RESTART_COUNT"] = str(spec.restarts)
    if spec.pdb:
        env["RTE_PDB"] = "1"
    if spec.verbose and spec.mpi != "system":  # the runtime then names its transports
        env.setdefault("OMPI_MCA_btl_base_verbose", "1")
    env |= there.env
    if env.get("PYTHONHASHSEED", "") in ("", "random"):
        env["PYTHONHASHSEED"] = _HASH_SEED
    wdir = there.wdir or ""
    if not os.path.isabs(wdir):
        wdir = os.path.join(working_directory(), wdir)
    return {
        "argv": there.argv,
        "wdir": wdir if ".." in wdir else os.path.normpath(wdir),  # ".." may follow a link
        "wdir_given": app.wdir is not None,
        "path": app.path,
        "env": env,
        "own_python": bool(
            link and not link.node.local and _is_own_python(app, {**env, **app.env})
        ),
    }


def _is_own_python(app: App, env: Mapping[str, str]) -> bool:
    """Tell whether the program is mpirun's interpreter, for which each host has a stand-in."""
    import shutil

    found = shutil.which(app.argv[0], path=":".join([*app.path, env.get("PATH", os.defpath)]))
    return (
        found is not None
        and os.path.samefile(found, sys.executable)
        and os.path.samefile(os.path.dirname(found) or ".", os.path.dirname(sys.executable))
    )


def working_directory() -> str:
    """Prefer the shell's name for it, since a link may lead elsewhere on another host."""
    try:
        actual = os.getcwd()
    except FileNotFoundError:
        raise deleted_directory() from None
    named = os.environ.get("PWD", "")
    return named if os.path.isabs(named) and os.path.realpath(named) == actual else actual


def _portable() -> tuple[dict[str, str], list[str]]:
    """Return the variables that other hosts get, and the names of the credentials left out."""
    import re

    from rte.launcher.credentials import is_credential

    own = re.compile(OF_THIS_HOST, re.VERBOSE).fullmatch
    env = {name: value for name, value in os.environ.items() if not own(name)}
    withheld = [name for name, value in env.items() if is_credential(name, value)]
    return {name: value for name, value in env.items() if name not in withheld}, withheld


def umask() -> int:
    """os.umask can only read it by changing it, under the feet of other threads."""
    with open("/proc/self/status", "rb") as lines:
        return next(int(line.split()[1], 8) for line in lines if line.startswith(b"Umask:"))
