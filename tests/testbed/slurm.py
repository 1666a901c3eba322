"""Real Slurm on a cluster: munged and slurmctld on the head, and slurmd on each node."""

import os
import subprocess

from harness import wait_until

from testbed.needs import require

CPUS = (2, 2, 1, 1)  # nominal, and uneven on purpose

CONFIG = """\
ClusterName=tests
SlurmctldHost=head({head})
SlurmUser=root
AuthInfo=socket={state}/munge.socket
StateSaveLocation={state}
SlurmdSpoolDir={state}/%n
SlurmctldPidFile={state}/slurmctld.pid
SlurmdPidFile={state}/%n.pid
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
KillWait=3
MailProg=/bin/true
PartitionName=all Nodes=ALL Default=YES
"""


class Slurm:
    """Slurm's commands work on any host of the cluster, given `environment`."""

    def __init__(self, cluster):
        require("munged", "slurmctld", "slurmd", "srun")
        self.cluster = cluster
        state = cluster.state / "slurm"
        state.mkdir()
        config = CONFIG.format(head=cluster.address("head"), state=state)
        for node, cpus in zip(cluster.nodes, CPUS, strict=True):
            config += f"NodeName={node} NodeAddr={cluster.address(node)} CPUs={cpus}\n"
        (state / "slurm.conf").write_text(config)
        (state / "munge.key").touch(mode=0o600)
        (state / "munge.key").write_bytes(os.urandom(128))
        self.environment = {"SLURM_CONF": str(state / "slurm.conf")}
        self._prefix = ["env", f"SLURM_CONF={state}/slurm.conf"]

        files = [f"--{kind}-file={state}/munge.{kind}" for kind in ("key", "pid", "seed")]
        self._serve("head", "munged", "-F", "--force", f"--socket={state}/munge.socket", *files)
        wait_until((state / "munge.socket").exists, "munged")
        self._serve("head", "slurmctld", "-D")
        for node in cluster.nodes:
            self._serve(node, "slurmd", "-D")
        wait_until(self._all_idle, "Slurm's nodes", seconds=40)
        for host in cluster.hosts:  # slurmctld has a helper process of its own
            cluster.services.update(cluster.pids(host))

    def command(self, *words):
        return self.cluster.on("head", *self._prefix, *words)

    def cancel_all(self):
        self.command("scancel", "--user=root")
        wait_until(lambda: not self.command("squeue", "--noheader"), "Slurm's jobs to end")

    def _serve(self, host, *words):
        self.cluster.serve(host, *self._prefix, *words, lasting=True)

    def _all_idle(self):
        sinfo = [*self.cluster.enter("head"), *self._prefix, "sinfo", "--noheader", "--format=%T"]
        return subprocess.run(sinfo, capture_output=True).stdout == b"idle\n"
