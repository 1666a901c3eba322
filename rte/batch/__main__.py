"""The processes that the queue starts for itself. None of this is for users."""

from __future__ import annotations

import sys
from collections.abc import Sequence

from rte.base import shutdown
from rte.base.errors import RteError


def main(words: Sequence[str]) -> int:
    match words:
        case ["manage", queue, lock]:
            from rte.batch.embedded import manager

            manager.main(queue, int(lock))
        case ["check", queue, *hosts]:
            from rte.batch import store
            from rte.batch.embedded import manager_lock, pool

            with store.Store(queue) as opened:
                pool.check(opened, hosts)
            manager_lock.wake(queue)
        case ["link", _, login, listener]:
            from rte.batch.embedded import host_link

            host_link.serve(login, int(listener))
        case ["visit", program]:
            from rte.batch.embedded import remote_script

            remote_script.main(program)
        case ["look", what, *marks]:
            from rte.batch import inspection

            inspection.main(what, marks)
        case ["task", "1" | "2" | "3"]:
            from rte.batch.slurm import task

            return task.main()
        case _:
            raise RteError("the job is from another release of rte.", "Install the same one here.")
    return 0


if __name__ == "__main__":
    try:
        shutdown.exit_after(lambda: main(sys.argv[1:]))
    except RteError as error:
        sys.exit(f"rte: {error}")
