"""MPI, with mpi4py's names and behaviour. Importing this module joins the job."""

from rte.mpi import api as _api
from rte.mpi.api import *
from rte.mpi.environment import compiled_code as _compiled_code
from rte.mpi.environment.internals import *
from rte.mpi.environment.rc import start_as_configured as _start

TYPE_CHECKING = False
if not TYPE_CHECKING:  # Some names, such as File and Win, load on first use.
    del TYPE_CHECKING

    def __dir__() -> list[str]:
        return list({*globals(), *dir(_api)})

    def __getattr__(name: str) -> object:
        if name == "__all__":
            return dir(_api)
        if name == "__pyx_capi__":  # what an extension's ``import_mpi4py()`` starts by asking for
            _compiled_code.allow_larger_objects()
            return _compiled_code.c_api().__pyx_capi__
        return globals().setdefault(name, getattr(_api, name))


_compiled_code.expect()
_start()
