"""What the runtime tells libmpi (rte.mpi.abi), if this process uses it."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Protocol

    from rte.mpi.binding.core.handle import Handle

    class CLibrary(Protocol):
        """It keeps the attributes of its own keys, since C asks for them after Python has ended."""

        def note_phase(self) -> None:
            """MPI has been started or finalized."""

        def prepare_exit(self) -> None:
            """The interpreter is about to shut down."""

        def prepare_abort(self) -> str:
            """Flush C's output, and return the name of the C call under way, if any."""

        def copy_attributes(self, original: Handle, duplicate: Handle) -> None: ...
        def release(self, handle: Handle) -> None:
            """The object is about to be freed: delete its attributes."""

        def owns_keyval(self, keyval: int) -> bool: ...
        def get_attribute(self, handle: Handle, keyval: int) -> int | None: ...


attached: CLibrary | None = None
