"""The status page: shared memory on which a rank tells its daemon what it waits for.

A rank fills the page only once it has slept in one call for a tenth of a second, so the page
costs nothing while messages flow. The engine writes the header, and clears ``serial`` as soon as
anything happens.

The report that follows the header is a dict in the format of ``marshal``, which unlike ``json``
costs a rank no import:

``call``, ``file``, ``line``
    The MPI call and the place in the program. ``file`` is None once the program has ended and
    the rank waits in the Finalize that is implied at exit.
``c``
    None, unless compiled code made the call:
    ``{"binary": PATH, "offset": N, "function": NAME}``.
    The daemon adds its ``file`` and ``line``. The two above are then those of the Python that
    called the compiled code, if any did.
``comm``
    The communicator's name, or "".
``waits``
    Up to 16 of ``{"kind": "recv" | "send", "peer": R, "tag": T, "bytes": N}``. ``peer`` is a
    world rank, or None for any source or a process of another job. ``tag`` is -1 for any tag and
    None inside a collective. Under mpi_check, a standard send has the kind "unbuffered send", and
    a request has an ``origin``, such as "Isend at halo.py:5".
``unmatched``
    Up to 16 of ``{"peer": R, "tag": T}``: messages that have arrived and that nothing receives.
``wakers``
    What else could still unblock the rank, as phrases such as "another Python thread".
``holds``
    Present only if senders wait because the rank holds all the unreceived messages that it may:
    that limit, in bytes.
``open``
    True if one of those is another job, or a caller at a port. It may be absent.
``exception``
    The traceback of an exception that the rank has not finished with. It may be absent.
``unsure``
    Added by `read` while the rank renews its report, during which a signal handler may have begun.
"""

import marshal
import os
import struct
from collections import namedtuple

SIZE = 16384
# The serial, frames sent, frames received, the report's length, and which Python the wait runs.
HEADER = struct.Struct("QQQII")
_IN_HANDLERS, _IN_REPORT = 1, 2

Waiting = namedtuple("Waiting", ["serial", "sent", "received", "report"])
Waiting.__doc__ = """A rank at rest.

The same ``serial`` in two readings means that nothing happened in between. When all ranks rest
and the job's ``sent`` and ``received`` add up to the same number, nothing is in flight.
"""


def read(page: int) -> Waiting | None:
    """Return what the rank waits for, or None if it is running."""
    # One read's bytes are copied in no fixed order, so the report is read between two headers.
    serial, sent, received, length, _ = HEADER.unpack(os.pread(page, HEADER.size, 0))
    content = os.pread(page, SIZE, HEADER.size)
    *again, python = HEADER.unpack(os.pread(page, HEADER.size, 0))
    if not serial or again != [serial, sent, received, length]:
        return None
    report = marshal.loads(content[:length])
    if python == _IN_HANDLERS:
        report["wakers"].append("a signal handler that is running")
    elif python == _IN_REPORT:
        report["unsure"] = True
    return Waiting(serial, sent, received, report)
