"""Whether ssh on another host takes a name to mean what it means to the head.

If a relay's ssh has other settings, a name could lead it to another machine or account, or it
could trust a key that the head would not. Asking ``ssh -G`` about each host would cost the head
more than the tree saves. So both compare the files that ssh reads, and its view of one host.
"""

from __future__ import annotations

import hashlib
import os
import re
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

_DECISIVE = re.compile(
    r"""^\s* ( hostname | port | user | proxy\w+ | hostkeyalias | canonical\w+ | setenv
             | stricthostkeychecking | \w+knownhostsfile | knownhostscommand | revokedhostkeys
             ) [\s=]""",
    re.IGNORECASE | re.MULTILINE | re.VERBOSE,
)
_READ = re.compile(r"^debug1: Reading configuration data (.*?)\r?$", re.MULTILINE)


def digest(command: Sequence[str], host: str, timeout: float) -> str:
    """`command` is ssh and the user's options. Where it cannot be run, the digest is empty."""
    try:
        done = subprocess.run(
            [*command, "-v", "-G", "-T", "--", host],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=timeout,
            check=True,
        )
    except (OSError, subprocess.SubprocessError):
        return ""
    settings, texts = os.fsdecode(done.stdout), []
    for path in dict.fromkeys(_READ.findall(os.fsdecode(done.stderr))):
        with suppress(OSError):
            lines = map(str.strip, os.fsdecode(Path(path).read_bytes()).splitlines())
            texts.append("\n".join(line for line in lines if line[:1] not in ("", "#")))
    resolved = re.findall(r"^(?:hostname|port|user) .*", settings, re.MULTILINE)
    decisive = ascii([*resolved, *filter(_DECISIVE.search, texts)])
    return hashlib.sha256(decisive.encode()).hexdigest()
