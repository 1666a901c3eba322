"""Turns the file system's errors into MPI's."""

import errno
from typing import Self

from rte.mpi.base import constants
from rte.mpi.base.constants import ERR_ACCESS, ERR_IO, ERR_READ_ONLY
from rte.mpi.base.errors import Error, error
from rte.mpi.runtime.errhandler import Fallible

_CLASS_OF_ERRNO = {
    errno.ENOENT: constants.ERR_NO_SUCH_FILE,
    errno.EEXIST: constants.ERR_FILE_EXISTS,
    errno.ENOSPC: constants.ERR_NO_SPACE,
    errno.EDQUOT: constants.ERR_QUOTA,
    errno.EROFS: ERR_READ_ONLY,
    **dict.fromkeys([errno.EACCES, errno.EPERM], ERR_ACCESS),
    **dict.fromkeys([errno.EBUSY, errno.ETXTBSY], constants.ERR_FILE_IN_USE),
    **dict.fromkeys(
        [errno.EISDIR, errno.ENOTDIR, errno.ENAMETOOLONG, errno.ELOOP], constants.ERR_BAD_FILE
    ),
}


def explain(raised: OSError | Error, path: str) -> Error:
    if isinstance(raised, Error):
        return raised
    code = _CLASS_OF_ERRNO.get(raised.errno or 0, ERR_IO)
    return error(code, f"{raised.filename or path}: {raised.strerror}")


class Reporting:
    """Around a call on a file, sends its errors through an error handler."""

    def __init__(self, handler: Fallible, path: str) -> None:
        self._handler, self.path = handler, path

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, raised: BaseException | None, traceback: object) -> None:
        if raised is not None and isinstance(raised, OSError | Error):
            failure = explain(raised, self.path)
            self._handler.errhandler.call(self._handler, failure)
            raise failure from None
