"""PMI-1 lines: ``key=value`` words, ``cmd=`` first, one request and then one reply.

Our daemons and our runtime add to it, and use the additions only with each other:

- A rank connects to the abstract Unix socket named by ``RTE_REGISTRY`` and first sends
  ``cmd=rte_claim rank=R``, with its status page attached as a descriptor. The reply is
  ``cmd=rte_claim_result rc=0 role=rank``; ``role=singleton`` for a descendant of the process
  that holds the rank; or ``rc=-1 msg=TEXT``. With ``recovers=1`` in it, the requests of
  `rte.protocol.recovery` are served.
- ``cmd=abort`` may carry ``rte_reason=TEXT``, which the launcher shows as the cause.
- ``cmd=rte_spawn request=TEXT`` starts a new world. TEXT is JSON: ``{"apps": [{"argv": [...],
  "count": N, "info": {...}}], "values": {key: value}}``. The info keys that count are those of
  `rte.mpi.dynamic.keys.FLAGS`, and the values are put in the new world's store. The reply, once
  the children have started, is ``cmd=rte_spawn_result rc=0 world=NAME``, or ``rc=-1 msg=TEXT``.
  In a job that outlives a failure, ``cmd=rte_spawn abandon=NAME reason=TEXT`` ends them again.
- ``RTE_OFFER`` lists the variables that invite other MPIs to join. The runtime unsets them once it
  has joined, since what a rank starts is not a rank.
- A key such as ``rte-address-7`` belongs to that rank. In a job of many hosts, it reaches another
  host only when a rank there gets it, or the key of a rank in the same block.
- ``rte-long-mapping`` stands in for a ``PMI_process_mapping`` that is too long for other clients.

PMI has no quoting, so each TEXT goes through `escape`.
"""

import os

ADDRESS_VARIABLE = "RTE_REGISTRY"
VISIT_SIGNAL = 62  # under --pdb, this real-time signal stops a rank in the debugger
STALL_SIGNAL = 61  # under pytest, this one announces a reply of `rte.launcher.head.stalls`
TEST_START_COMM = "pytest's start"  # the name of the next, until all ranks have begun pytest
TEST_RUN_COMM = "pytest's own"  # the communicator on which ranks wait for the end of a test
_RANKS_IN_BLOCK = 64


def encode(cmd: str, **fields: object) -> bytes:
    words = [f"cmd={cmd}", *(f"{key}={value}" for key, value in fields.items())]
    return " ".join(words).encode() + b"\n"


def decode(line: bytes) -> dict[str, str]:
    words = (word.partition("=") for word in line.decode(errors="replace").split())
    return {key: value for key, _, value in words}


def block_of(key: str) -> int | None:
    """Return None unless the key belongs to one rank."""
    rank = key.rpartition("-")[2]
    is_own = key.startswith("rte-") and rank.isdecimal() and len(rank) < 10
    return int(rank) // _RANKS_IN_BLOCK if is_own else None


def escape(text: str) -> str:
    return text.encode(errors="replace").hex()


def unescape(value: str) -> str:
    return bytes.fromhex(value).decode(errors="replace")


def file_identity(fd: int) -> str:
    """How two processes tell each other which file they have open."""
    status = os.fstat(fd)
    return f"{status.st_dev}:{status.st_ino}"
