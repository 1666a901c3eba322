"""Keeps libmpi up to date with the runtime. This is the `CLibrary` of rte.mpi.runtime.c_library."""

import os
import sys

from rte.mpi import api
from rte.mpi.abi import library, more_constants, shutdown
from rte.mpi.base import parameters
from rte.mpi.binding.core import handle as handles
from rte.mpi.binding.core.handle import Handle
from rte.mpi.environment import init
from rte.mpi.runtime import c_library, lifecycle


class _Library:
    def __init__(self) -> None:
        self._in_use: dict[int, object] = {}  # datatypes that were freed under a request of C's
        self._next_sweep = 0

    def note_phase(self) -> None:
        is_checked = parameters.flag("mpi_check", False)
        library.set_phase(
            init.Is_initialized(),
            init.Is_finalized(),
            init.is_running(),
            is_checked or parameters.wants_tools() or bool(lifecycle.simulation),
            init._thread_level or 0,
        )

    def prepare_exit(self) -> None:
        if not library.embeds_python():
            shutdown.prepare()

    def prepare_abort(self) -> str:
        library.flush_output()
        return library.current_call()

    def copy_attributes(self, original: Handle, duplicate: Handle) -> None:
        library.copy_attributes(original.toint(), duplicate.toint())

    def release(self, handle: Handle) -> None:
        library.delete_attributes(number := handle.toint())
        if len(self._in_use) > self._next_sweep:
            self._in_use = {key: it for key, it in self._in_use.items() if library.is_pinned(key)}
            self._next_sweep = 2 * len(self._in_use)
        if library.is_pinned(number):
            self._in_use[number] = handle._state

    def owns_keyval(self, keyval: int) -> bool:
        return library.owns_keyval(keyval)

    def get_attribute(self, handle: Handle, keyval: int) -> int | None:
        return library.find_attribute(handle.toint(), keyval)


def attach() -> None:
    if library.embeds_python():
        with open("/proc/self/cmdline", "rb") as words:
            sys.argv = sys.orig_argv = list(map(os.fsdecode, words.read().split(b"\0")[:-1]))
    handles.adopt = library.adopt
    handles.share_with_c()
    for value in (*vars(api).values(), *more_constants.DATATYPES):
        if isinstance(value, api.Datatype) and value:
            library.predefine_type(value.toint(), value._state.element or "")
    c_library.attached = _Library()
    c_library.attached.note_phase()
