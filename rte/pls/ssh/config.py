"""How to reach a host, by the user's SSH configuration as ``ssh -G`` resolves it."""

from __future__ import annotations

import os
import pwd
import re
import shutil
import socket
import subprocess
import threading
from collections.abc import Sequence
from dataclasses import dataclass

import paramiko

from rte.pls.failure import HostFailure, timed_out

Options = dict[str, list[str]]

_FEW_AT_A_TIME = threading.Semaphore(16)  # each ssh costs a process and six descriptors


@dataclass(frozen=True)
class Target:
    hostname: str
    port: int
    user: str
    identity_files: tuple[str, ...]
    identities_only: bool
    key_alias: str | None
    user_known_hosts: tuple[str, ...]
    global_known_hosts: tuple[str, ...]
    checking: str  # yes, ask, accept-new or no
    hash_known_hosts: bool
    batch: bool
    proxy_jump: str | None
    proxy_command: str | None

    @property
    def key_name(self) -> str:
        """The name under which known_hosts lists it."""
        if self.key_alias:
            return self.key_alias
        name = self.hostname.lower()
        return name if self.port == 22 else f"[{name}]:{self.port}"


def resolve(host: str, arguments: Sequence[str], timeout: float) -> Target:
    """`arguments` are options of ssh's command line."""
    if shutil.which("ssh"):
        with _FEW_AT_A_TIME:
            return _target(host, _ask_ssh(host, arguments, timeout))
    try:
        return _target(host, _read_config(host, arguments))
    except (ImportError, OSError, ValueError, paramiko.SSHException) as error:
        remedy = "Mend it, or install OpenSSH's client, which understands more."
        raise HostFailure("~/.ssh/config cannot be read", remedy, str(error)) from None


def _ask_ssh(host: str, arguments: Sequence[str], timeout: float) -> Options:
    argv = ["ssh", "-G", "-T", *arguments, "--", host]
    try:
        done = subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, timeout=timeout)
    except subprocess.TimeoutExpired:
        remedy = "See what `ssh -G HOST` waits for."
        raise timed_out("the SSH configuration was not read", timeout, remedy) from None
    if done.returncode:
        raise HostFailure(
            "ssh rejects its configuration",
            "Mend ~/.ssh/config or plm_rsh_args, until `ssh -G HOST` works.",
            done.stderr.decode(errors="replace"),
        )
    options: Options = {}
    for line in os.fsdecode(done.stdout).splitlines():
        name, _, value = line.partition(" ")
        options.setdefault(name, []).append(value)
    return options


def _read_config(host: str, arguments: Sequence[str]) -> Options:
    """Without OpenSSH, as in many containers, paramiko reads the file; it knows no Include."""
    path = os.path.expanduser("~/.ssh/config")
    config = paramiko.SSHConfig.from_path(path) if os.path.exists(path) else paramiko.SSHConfig()
    options = {k: v if isinstance(v, list) else [v] for k, v in config.lookup(host).items()}
    names = {"-l": "user", "-p": "port", "-J": "proxyjump"}
    if len(arguments) % 2 or not names.keys() >= set(arguments[::2]):
        raise HostFailure("plm_rsh_args needs the ssh program", "Install OpenSSH's client.")
    pairs = zip(arguments[::2], arguments[1::2], strict=True)
    return options | {names[flag]: [value] for flag, value in pairs}


def _target(host: str, options: Options) -> Target:
    def first(name: str, default: str = "") -> str:
        value = options.get(name, [default])[0]
        return "" if value == "none" else value

    def choice(name: str, default: str) -> str:
        value = first(name, default).lower()
        return {"true": "yes", "false": "no", "off": "no"}.get(value, value)

    def expand(text: str) -> str:
        return re.sub("%(.)", lambda match: tokens.get(match[1], match[0]), text)

    def path(text: str) -> str:
        return os.path.expandvars(expand(re.sub("^~/", "%d/", text)))

    def paths(name: str, default: str) -> tuple[str, ...]:
        return tuple(path(each) for each in re.split(" (?=[/~])", first(name, default)) if each)

    login, home = _account()
    hostname, port, user = first("hostname", host), first("port", "22"), first("user", login)
    tokens = {"%": "%", "d": home, "h": hostname, "n": host, "p": port, "r": user, "u": login}
    tokens |= {"i": str(os.getuid()), "l": socket.gethostname()}
    usual_keys = [f"~/.ssh/id_{kind}" for kind in ("rsa", "ecdsa", "ed25519")]
    return Target(
        hostname=hostname,
        port=int(port),
        user=user,
        identity_files=tuple(map(path, options.get("identityfile", usual_keys))),
        identities_only=choice("identitiesonly", "no") == "yes",
        key_alias=first("hostkeyalias") or None,
        user_known_hosts=paths("userknownhostsfile", "~/.ssh/known_hosts"),
        global_known_hosts=paths("globalknownhostsfile", "/etc/ssh/ssh_known_hosts"),
        checking=choice("stricthostkeychecking", "ask"),
        hash_known_hosts=choice("hashknownhosts", "no") == "yes",
        batch=choice("batchmode", "no") == "yes",
        proxy_jump=first("proxyjump") or None,
        proxy_command=expand(first("proxycommand")) or None,
    )


def _account() -> tuple[str, str]:
    """Return the login name and home directory; like ssh, from passwd and not from $HOME."""
    try:
        entry = pwd.getpwuid(os.getuid())
    except KeyError:
        raise HostFailure(
            f"SSH needs a user name, and user {os.getuid()} has none here",
            "Add the user to /etc/passwd.",
        ) from None
    return entry.pw_name, entry.pw_dir
