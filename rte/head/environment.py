"""Which of mpirun's variables go to the ranks of a host."""

from __future__ import annotations

import os
import re
from functools import cache

from rte.errors import RteError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from rte.model import App, JobSpec
    from rte.pls import Link

# What describes one host or one login. The far side's own values stay in force.
_OF_THIS_HOST = r"""
    HOME | USER | LOGNAME | SHELL | MAIL | HOST | HOSTNAME | OLDPWD | SHLVL | _
  | TMPDIR | TMP | TEMP | DISPLAY | WAYLAND_DISPLAY | XAUTHORITY | KRB5CCNAME | GPG_TTY
  | TMUX | TMUX_PANE | STY | SSH_\w+ | DBUS_\w+ | XDG_(RUNTIME_DIR|SESSION_\w+|SEAT|VTNR)
  | (CUDA|ROCR|HIP|NVIDIA)_VISIBLE_DEVICES | GPU_DEVICE_ORDINAL | ZE_AFFINITY_MASK
  | SLURMD_NODENAME | PBS_(NODENUM|VNODENUM|TASKNUM)
  | SLURM_(NODEID|PROCID|LOCALID|GTIDS|TASK_PID|STEP_?ID|STEP_\w+|TOPOLOGY_\w+|CPU_BIND\w*)
  | SLURM_(CPUS|GPUS)_ON_NODE | SLURM_JOB_GPUS
"""
_CREDENTIAL = r"""
    (^|_) (TOKEN|SECRETS?|PASSWORD|PASSWD|PASS|PASSPHRASE|CREDENTIALS?|KEY|APIKEY|JWT|AUTH) (_|$)
  | (PASSWORD|TOKEN|SECRET|_PWD)$
"""


def for_app(app: App, spec: JobSpec, link: Link) -> dict[str, str]:
    inherited = os.environ if link.node.local else _portable()
    return {**(inherited if app.inherit_env else {}), **spec.params.environment(), **app.env}


def working_directory() -> str:
    """Prefer the shell's name for it, since a link may lead elsewhere on another host."""
    try:
        actual = os.getcwd()
    except FileNotFoundError:
        raise RteError(
            "the working directory has been deleted.", remedy="Change to another, or pass --wdir."
        ) from None
    named = os.environ.get("PWD", "")
    return named if os.path.isabs(named) and os.path.realpath(named) == actual else actual


@cache
def _portable() -> dict[str, str]:
    """A name that looks like a credential's leaves this host only when -x asks."""
    return {
        name: value
        for name, value in os.environ.items()
        if not re.fullmatch(_OF_THIS_HOST, name, re.VERBOSE)
        and not re.search(_CREDENTIAL, name, re.VERBOSE | re.IGNORECASE)
    }
