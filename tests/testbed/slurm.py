"""Real Slurm on a cluster: munged and slurmctld on the head, and slurmd on each node."""

import itertools
import os
import stat
import subprocess
import time
from pathlib import Path

import pytest
from harness import wait_until

from testbed.needs import SYSTEM_PATH, require, unavailable

INSTALLED = "22.05"  # Debian 12's
UNPACKED = {"24.11": Path("/opt/slurm-24.11")}
each_slurm = pytest.mark.parametrize("slurm_version", [INSTALLED, *UNPACKED])

# The counts are nominal.
UNEVEN_NODES = ("CPUs=2", "CPUs=2", "CPUs=1", "CPUs=1")
GPU_NODES = ("Sockets=2 CoresPerSocket=4 ThreadsPerCore=1 RealMemory=8000 Gres=gpu:4",) * 2
SRUN_PORTS = "61001-61200"  # above those that the kernel hands out

CONFIG = """\
ClusterName=tests
SlurmctldHost=head({head})
SlurmctldPort={port}0
SlurmdPort={port}1
SrunPortRange={srun_ports}
SlurmUser=root
AuthInfo=socket={state}/munge.socket
StateSaveLocation={state}
SlurmdSpoolDir={state}/%n
SlurmctldPidFile={state}/slurmctld.pid
SlurmdPidFile={state}/%n.pid
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0
SelectType=select/cons_tres
SelectTypeParameters={consumable}
ProctrackType=proctrack/{tracking}
TaskPlugin=task/none
KillWait={kill_wait}
MailProg=/bin/true
PartitionName=all Nodes=ALL Default=YES
"""
GPU_CONFIG = "GresTypes=gpu\nDefMemPerCPU=100\n"
GRES = """\
Name=gpu File={state}/nvidia[0-1] Cores=0-3
Name=gpu File={state}/nvidia[2-3] Cores=4-7
"""


class Slurm:
    """Slurm's commands work on any host of the cluster, given `environment` and `path`.

    Each has ports of its own, so several can share a cluster. One without GPUs signals every
    process of a step. One with GPUs signals only a task's own process group, and kills what is left
    of that when the task ends: much as proctrack/cgroup does, which needs cgroups.
    """

    _ports = itertools.count(700)

    def __init__(self, cluster, version=INSTALLED, gpus=False):
        require("munged", "slurmctld", "slurmd", "srun")
        self.cluster = cluster
        self.version = version
        self.kill_wait = 12 if gpus else 3  # the first is well above mpirun's own grace
        self.path = ""  # to go before PATH
        port = next(self._ports)
        state = cluster.state / f"slurm{port}"
        state.mkdir()
        self.environment = {"SLURM_CONF": str(state / "slurm.conf")}

        config = CONFIG.format(
            head=cluster.address("head"),
            state=state,
            port=port,
            srun_ports=SRUN_PORTS,
            consumable="CR_Core_Memory" if gpus else "CR_CPU",
            kill_wait=self.kill_wait,
            tracking="pgid" if gpus else "linuxproc",
        )
        nodes = dict(zip(cluster.nodes, GPU_NODES if gpus else UNEVEN_NODES, strict=False))
        for node, resources in nodes.items():
            config += f"NodeName={node} NodeAddr={cluster.address(node)} {resources}\n"
        if gpus:
            config += GPU_CONFIG
            (state / "gres.conf").write_text(GRES.format(state=state))
            for number in range(4):  # Slurm grants any device that it is told is a GPU
                os.mknod(state / f"nvidia{number}", stat.S_IFCHR, os.stat(os.devnull).st_rdev)
        slurmd = ["slurmd", "-D"]
        if prefix := UNPACKED.get(version):
            if not prefix.exists():
                unavailable(f"needs Slurm {version}, which .ci/slurm unpacks")
            self.path = f"{prefix}/bin:"
            config += f"PluginDir={prefix}/plugins\n"
            (state / "cgroup.conf").write_text("CgroupPlugin=disabled\n")
            slurmd += ["-d", prefix / "bin/slurmstepd"]
        (state / "slurm.conf").write_text(config)
        self._prefix = ["env", f"SLURM_CONF={state}/slurm.conf", f"PATH={self.path}{SYSTEM_PATH}"]

        self._start_munge(state)
        self._serve("head", "slurmctld", "-D")
        for node in nodes:
            self._serve(node, *slurmd)
        wait_until(self._all_idle, "Slurm's nodes", seconds=40)
        for host in cluster.hosts:  # slurmctld has a helper process of its own
            cluster.services.update(cluster.pids(host))

    def command(self, *words):
        return self.cluster.on("head", *self._prefix, *words)

    def start_requeued(self, job):
        """Slurm makes a requeued job wait for two minutes."""
        time.sleep(2)  # slurmd refuses a launch in the second in which it revoked the job's last
        self.command("scontrol", "update", f"JobId={job}", "StartTime=now")

    def cancel_all(self):
        self.command("scancel", "--user=root")
        wait_until(lambda: not self.command("squeue", "--noheader"), "Slurm's jobs to end", 40)

    def _start_munge(self, state):
        (state / "munge.key").touch(mode=0o600)
        (state / "munge.key").write_bytes(os.urandom(128))
        files = [f"--{kind}-file={state}/munge.{kind}" for kind in ("key", "pid", "seed")]
        self._serve("head", "munged", "-F", "--force", f"--socket={state}/munge.socket", *files)
        wait_until((state / "munge.socket").exists, "munged")

    def _serve(self, host, *words):
        self.cluster.serve(host, *self._prefix, *words, lasting=True)

    def _all_idle(self):
        sinfo = [*self.cluster.enter("head"), *self._prefix, "sinfo", "--noheader", "--format=%T"]
        return subprocess.run(sinfo, capture_output=True).stdout == b"idle\n"
