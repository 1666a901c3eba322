"""The survey's questions about a host's fabric.

The runtime answers them in a process of its own, as libfabric must get a rank's variables.
"""

from __future__ import annotations

import json
import os
import subprocess
import sys
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from rte.base import rdma

_PROBE = "rte.mpi.environment.fabric_probe"


class Probe:
    _process: subprocess.Popen[str] | None = None

    def describe(self, request: Mapping[str, Any]) -> dict[str, Any]:
        """Return a ``name`` and an ``address``, a ``failure``, or nothing if none is wanted."""
        choice = rdma.Choice(**request["choice"])
        if not (choice.fabric and (choice.is_asked or rdma.active_devices())):
            return {}
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", _PROBE],
            env=os.environ | request["variables"] | {"PYTHONPATH": os.pathsep.join(sys.path)},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        return self._ask(request) or {"failure": "the process that tried to open it has died"}

    def unreached(self, contacts: Mapping[str, Any]) -> list[str]:
        missed = self._ask(contacts) if contacts else None
        return list(contacts if missed is None else missed)

    def close(self) -> None:
        if self._process:
            self._process.kill()
            self._process.wait()

    def _ask(self, question: object) -> Any:
        assert self._process and self._process.stdin and self._process.stdout
        with suppress(OSError):
            print(json.dumps(question), file=self._process.stdin, flush=True)
            for line in self._process.stdout:
                with suppress(ValueError):  # a provider may print, too
                    return json.loads(line)
        return None
