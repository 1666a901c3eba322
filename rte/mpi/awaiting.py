"""``await request`` for asyncio.

One thread waits in the engine for all the requests that tasks await, and wakes each task through
its event loop. Nothing polls, and the loops stay free.
"""

from asyncio import CancelledError, Future, get_running_loop
from contextlib import suppress
from functools import cache
from threading import Event
from typing import Any

from rte.mpi.engine import progress
from rte.mpi.engine.operation import Operation
from rte.mpi.engine.request import Request
from rte.mpi.threads import start_service

_awaited: dict[Future[None], Operation] = {}
_has_work = Event()


async def result_of(request: Request) -> Any:
    while True:
        done, result = request.test()
        if done:
            return result
        future, operation = get_running_loop().create_future(), request._state
        _awaited[future] = operation
        _start_watching()
        _has_work.set()
        progress.wake()
        try:
            await future
        except CancelledError:
            operation.cancel()  # or a receive that has timed out would swallow the next message
            raise
        finally:
            _awaited.pop(future, None)


@cache
def _start_watching() -> None:
    start_service(_watch)


def _watch() -> None:
    while _has_work.wait():
        _has_work.clear()
        progress.wait_until(_wake_those_done)


def _wake_those_done() -> bool:
    """Tell whether none is left."""
    for future, operation in _awaited.copy().items():
        failure = None
        try:
            if not operation.is_done():
                continue
        except Exception as finding:  # of mpi_check; it is the task's, and must not end this thread
            failure = finding
        _awaited.pop(future, None)
        with suppress(RuntimeError):  # its loop has closed
            future.get_loop().call_soon_threadsafe(_resolve, future, failure)
    return not _awaited


def _resolve(future: Future[None], failure: Exception | None) -> None:
    if future.done():
        return
    if failure:
        future.set_exception(failure)
    else:
        future.set_result(None)
