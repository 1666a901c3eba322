"""Finds the datatype for a buffer's format, or for a code such as "i" or "f8"."""

import sys

from rte.mpi.engine.layout import Layout
from rte.mpi.errorclasses import ERR_TYPE
from rte.mpi.errors import error

layouts: dict[str, Layout] = {}  # filled by rte.mpi.predefined

_OWN_ORDER, _OTHER_ORDER = ("<", ">!") if sys.byteorder == "little" else (">!", "<")


def lookup(code: str) -> Layout:
    bare = code.lstrip("@=|" + _OWN_ORDER)
    if bare in layouts:
        return layouts[bare]
    if bare[:1] and bare[0] in _OTHER_ORDER:
        raise error(ERR_TYPE, f"format {code!r} is not in this machine's byte order", BufferError)
    raise error(ERR_TYPE, f"no datatype matches format {code!r}; pass [buffer, datatype]", KeyError)
