import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from pathlib import Path

from harness import wait_until

from testbed import keeper
from testbed.needs import SYSTEM_PATH, require, unavailable

NAMESPACES = ["--net", "--mount", "--uts", "--ipc"]
UNSHARE = ["unshare", *NAMESPACES]
PASSWORD = "open sesame"
PASSWORD_HASH = "$5$rte$0alRwf0M/ZdZUZycppHnuhY5arBXpiq2ypQD7cUMhQA"
SSHD_CONFIG = """\
PermitRootLogin yes
PasswordAuthentication no
KbdInteractiveAuthentication no
StrictModes no
UsePAM no
"""


def make_key(path, *options, passphrase=""):
    """Write a key pair, and return the public half as a line."""
    options = options or ("-t", "ed25519")
    command = ["ssh-keygen", "-q", *options, "-N", passphrase, "-C", "", "-f", path]
    subprocess.run(command, check=True)
    return Path(f"{path}.pub").read_text().strip() + "\n"


class Cluster:
    """The head is 10.88.0.1 and node N is 10.88.0.N+1. Root logs in by key, with `home` as home.

    The user ``cshuser`` is root too, but with tcsh as its shell. Whatever a test changes through
    these methods, or in `home`, is undone by `reset`.
    """

    def __init__(self, state, size):
        require("unshare", "nsenter", "ip", "ssh", "sshd", root=True)
        if subprocess.run([*UNSHARE, "true"], capture_output=True).returncode:
            unavailable("needs permission to make namespaces")
        self.state = Path(state)
        self.home = self.state / "home"
        self.nodes = [f"node{number}" for number in range(1, size + 1)]
        self.hosts = ["head", *self.nodes]
        self.host_keys = {}
        self.services = set()  # pids that `pids` leaves out
        self._keepers = {}
        self._children = []
        self._undo = ExitStack()
        try:
            self._write_files()
            self._boot()
        except BaseException:
            self.close()
            raise

    # Running things

    def address(self, host):
        return f"10.88.0.{self.hosts.index(host) + 1}"

    def enter(self, host, directory="/"):
        """Return the words that make a command run on a host, with no process in between."""
        target = f"--target={self._keepers[host].pid}"
        nsenter, env = map(shutil.which, ("nsenter", "env"))  # a test may change PATH
        return [nsenter, target, *NAMESPACES, env, f"-C{directory}"]

    def environment(self):
        """Return our environment as it would be on the head, with no agent and no scheduler."""
        foreign = ("SSH_", "SLURM_", "XDG_")
        kept = {name: value for name, value in os.environ.items() if not name.startswith(foreign)}
        return kept | {"HOME": str(self.home)}

    def on(self, host, *command, input=None):
        """Run a command on a host without SSH, so also when it is cut off. Return its output."""
        done = subprocess.run(
            [*self.enter(host), *map(str, command)],
            input=input or "",
            env=self.environment() | {"PATH": SYSTEM_PATH},
            capture_output=True,
            text=True,
            timeout=30,
        )
        assert done.returncode == 0, f"{command} failed on {host}: {done.stderr}"
        return done.stdout

    def serve(self, host, *command, lasting=False):
        """Start a server, which ends with the test unless it is `lasting`."""
        with open(self.state / f"{host}.log", "ab") as log:
            server = subprocess.Popen(
                [*self.enter(host), *map(str, command)],
                env=self.environment() | {"PATH": SYSTEM_PATH},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        self.services.add(server.pid)
        self._children.append(server)
        if not lasting:
            self._undo.callback(server.wait)
            self._undo.callback(server.kill)
        return server

    def sshd(self, host, port, *options):
        """Start another sshd for this test, with options such as ``PasswordAuthentication=yes``."""
        self._await_port(self._start_sshd(host, port, options, lasting=False), port)
        self.trust(host, f"[{host}]:{port}")

    def trust(self, host, name):
        with open(self.home / ".ssh/known_hosts", "a") as known_hosts:
            known_hosts.write(f"{name} {self.host_keys[host]}")

    def pids(self, host):
        """List a host's processes, less its services and the sshd of each open connection."""
        found = []
        for pid in set(keeper.residents(self._keepers[host].pid)) - self.services:
            with suppress(OSError):
                if not Path(f"/proc/{pid}/comm").read_text().startswith("sshd"):
                    found.append(pid)
        return sorted(found)

    def leftovers(self, seconds=10):
        """Wait for all hosts to be idle. Return the host and command line of all that remains."""
        deadline = time.monotonic() + seconds
        while True:
            left = {}
            for host in self.hosts:
                for pid in self.pids(host):
                    with suppress(OSError):
                        left[pid] = host, Path(f"/proc/{pid}/cmdline").read_bytes()[:200]
            if not left or time.monotonic() > deadline:
                return left
            time.sleep(0.05)

    # Faults and oddities

    def cut(self, host):
        """Unplug a node. Neighbours are static, so its peers get silence and not an error."""
        self.on("head", "ip", "link", "set", host, "nomaster")
        self._undo.callback(self.heal, host)

    def heal(self, host):
        self.on("head", "ip", "link", "set", host, "master", "eth0")

    def hide(self, *directories, hosts=None):
        """Make directories empty on the nodes."""
        for host in hosts or self.nodes:
            for directory in directories:
                if Path(f"/proc/{self._keepers[host].pid}/root/{directory}").is_dir():
                    self.mount(host, directory, "-t", "tmpfs", "hidden")

    def mount(self, host, target, *source):
        self.on(host, "mount", "--no-mtab", *source, target)
        self._undo.callback(self.on, host, "umount", "--no-mtab", "--lazy", target)

    def add_address(self, host, address):
        self.on(host, "ip", "address", "add", address, "dev", "eth0", "nodad")
        self._undo.callback(self.on, host, "ip", "address", "delete", address, "dev", "eth0")

    def decoy(self):
        """Give every host a dead-end docker0 of the same address, and its name at 127.0.1.1."""
        bridge = "link add docker0 up type bridge\naddr add 172.17.0.1/16 dev docker0\n"
        for host in self.hosts:
            self.on(host, "ip", "-batch", "-", input=bridge)
            self._undo.callback(self.on, host, "ip", "link", "delete", "docker0")
            self._write_hosts(host, own_address="127.0.1.1")
            self._undo.callback(self._write_hosts, host)

    def reset(self):
        for pid in self.leftovers(seconds=0):
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        self._undo.close()
        shutil.rmtree(self.home)
        shutil.copytree(self.state / "pristine", self.home)

    def close(self):
        for process in self._keepers.values():
            process.stdin.close()
        for process in [*self._keepers.values(), *self._children]:
            process.wait(30)
        for process in self._keepers.values():
            process.stdout.close()

    # Setting up

    def _write_files(self):
        keys = self.state / "pristine/.ssh"
        keys.mkdir(parents=True)
        (keys / "authorized_keys").write_text(make_key(keys / "id_ed25519"))
        self.host_keys = {host: make_key(self.state / f"{host}.key") for host in self.hosts}
        known = [f"{host},{self.address(host)} {key}" for host, key in self.host_keys.items()]
        (keys / "known_hosts").write_text("".join(known))
        shutil.copytree(keys.parent, self.home)

        shells = {"root": "/bin/bash", "cshuser": "/bin/tcsh"}
        users = [f"{name}:x:0:0::{self.home}:{shell}\n" for name, shell in shells.items()]
        users += Path("/etc/passwd").read_text().splitlines(keepends=True)[1:]
        shared = {
            "passwd": "".join(users),
            "shadow": "".join(f"{name}:{PASSWORD_HASH}:::::::\n" for name in shells),
            "nsswitch.conf": "passwd: files\ngroup: files\nshadow: files\nhosts: files\n",
        }
        for name, text in (shared | {"sshd_config": SSHD_CONFIG}).items():
            (self.state / name).write_text(text)
        for host in self.hosts:
            self._write_hosts(host)
            mounts = [f"{self.state}/{name} /etc/{name} none bind" for name in shared]
            mounts += [f"{self.state}/{host}.hosts /etc/hosts none bind"]
            mounts += [f"{host} /dev/shm tmpfs defaults"]
            (self.state / f"{host}.fstab").write_text("\n".join(mounts) + "\n")
        os.makedirs("/run/sshd", exist_ok=True)

    def _write_hosts(self, host, own_address=None):
        addresses = {name: self.address(name) for name in self.hosts}
        addresses[host] = own_address or addresses[host]
        lines = [f"{address} {name}\n" for name, address in addresses.items()]
        (self.state / f"{host}.hosts").write_text("127.0.0.1 localhost\n" + "".join(lines))

    def _boot(self):
        for host in self.hosts:
            self._keepers[host] = subprocess.Popen(
                [*UNSHARE, sys.executable, "-IS", keeper.__file__, host, f"{host}.fstab"],
                cwd=self.state,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                start_new_session=True,
            )
        for host, process in self._keepers.items():
            assert process.stdout.readline() == b"up\n", f"{host} did not start"
            self.services.add(process.pid)
        for host in self.hosts:
            self.on(host, "ip", "-batch", "-", input="\n".join(self._network(host)))
        for server in [self._start_sshd(host, 22, (), lasting=True) for host in self.hosts]:
            self._await_port(server, 22)

    def _network(self, host):
        """Yield commands for ip(8). The head's eth0 is a bridge, with a port for each node."""

        def mac(name):
            return f"02:00:00:00:00:{self.hosts.index(name) + 1:02x}"

        if host == "head":
            yield f"link add eth0 address {mac(host)} type bridge"
            for node in self.nodes:
                peer = f"eth0 address {mac(node)} netns {self._keepers[node].pid}"
                yield f"link add {node} type veth peer name {peer}"
                yield f"link set {node} addrgenmode none"
                yield f"link set {node} master eth0 up"
        yield "link set lo up"
        yield f"addr add {self.address(host)}/24 dev eth0"
        yield "link set eth0 up"
        for other in self.hosts:
            if other != host:
                yield f"neigh add {self.address(other)} lladdr {mac(other)} dev eth0"

    def _start_sshd(self, host, port, options, lasting):
        settings = [f"Port={port}", "PidFile=none", f"HostKey={self.state}/{host}.key", *options]
        sshd = [shutil.which("sshd", path=SYSTEM_PATH), "-De", "-f", self.state / "sshd_config"]
        return self.serve(host, *sshd, *(f"-o{each}" for each in settings), lasting=lasting)

    def _await_port(self, server, port):
        def listening():
            assert server.poll() is None, f"sshd has ended; see the logs in {self.state}"
            process = Path(f"/proc/{server.pid}")
            entered = (process / "comm").read_text() == "sshd\n"
            return entered and f":{port:04X} 00000000:0000 0A" in (process / "net/tcp").read_text()

        wait_until(listening, "sshd")
