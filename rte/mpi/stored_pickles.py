"""Migrates the MPI objects in pickles that rte's first release wrote, as they are loaded.

Those name private modules that have since moved, and hold constants that have since changed. A
checkpoint of a solver often has its `COMM_WORLD`. Today's pickles name only ``rte.MPI``.
"""

from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from rte.mpi import api
from rte.mpi.base import errors

_ERROR_CLASSES = """
    BUFFER COUNT TYPE TAG COMM RANK REQUEST ROOT GROUP OP TOPOLOGY DIMS ARG UNKNOWN TRUNCATE
    OTHER INTERN PENDING IN_STATUS ACCESS AMODE ASSERT BAD_FILE BASE CONVERSION DISP DUP_DATAREP
    FILE_EXISTS FILE_IN_USE FILE INFO_KEY INFO_NOKEY INFO_VALUE INFO IO KEYVAL LOCKTYPE NAME
    NO_MEM NOT_SAME NO_SPACE NO_SUCH_FILE PORT QUOTA READ_ONLY RMA_ATTACH RMA_CONFLICT RMA_RANGE
    RMA_SHARED RMA_SYNC SERVICE SIZE SPAWN UNSUPPORTED_DATAREP UNSUPPORTED_OPERATION WIN
    RMA_FLAVOR PROC_ABORTED VALUE_TOO_LARGE SESSION ERRHANDLER ABI REVOKED PROC_FAILED
    PROC_FAILED_PENDING LASTCODE
"""  # numbered from 1
_RENUMBERED = {
    "source": {-1: api.ANY_SOURCE, -2: api.PROC_NULL},
    "error": {
        code: getattr(api, f"ERR_{name}") for code, name in enumerate(_ERROR_CLASSES.split(), 1)
    },
    "order": {0: api.ORDER_C, 1: api.ORDER_FORTRAN},
    "distribs": {0: api.DISTRIBUTE_BLOCK, 1: api.DISTRIBUTE_CYCLIC, 2: api.DISTRIBUTE_NONE},
    "dargs": {-1: api.DISTRIBUTE_DFLT_DARG},
}


def _renumbered(field: str, value: Any) -> Any:
    if field not in _RENUMBERED:
        return value
    if isinstance(value, list):
        return [_renumbered(field, each) for each in value]
    return _RENUMBERED[field].get(value, value)


def _migrated(fields: dict[str, Any]) -> dict[str, Any]:
    return {field: _renumbered(field, value) for field, value in fields.items()}


class _Status(api.Status):
    def __setstate__(self, state: dict[str, Any]) -> None:
        for field, value in _migrated(state).items():
            setattr(self, field, value)

    def __reduce__(self) -> str | tuple[Any, ...]:
        return api.Status(self).__reduce__()


class _DatatypeMaker:
    def __call__(self, constant: api.Datatype) -> api.Datatype:
        return api.Datatype(constant)

    def _rebuild(self, base: api.Datatype, combiner: str, given: dict[str, Any]) -> api.Datatype:
        return api.Datatype._rebuild(base, combiner, _migrated(given))


_REPLACED = {
    "Datatype": _DatatypeMaker(),
    "Status": _Status,
    "constant": lambda name: getattr(api, name),
    "error": lambda code, detail: errors.error(_renumbered("error", code), detail),
}


def look_up(name: str) -> Any:
    """What a name in any of the old modules stands for now."""
    if name.startswith("_"):
        raise AttributeError(name)
    return _REPLACED[name] if name in _REPLACED else getattr(api, name)


class _Loader:
    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__getattr__"] = look_up


def spec_of_moved_module(name: str) -> ModuleSpec:
    return ModuleSpec(name, _Loader(), is_package=True)  # type: ignore[arg-type]
