"""A function call on every rank, as ``rte.run`` makes it: both ends of the way there and back.

The call goes down each rank's stdin. An answer comes back in marked lines of stdout, so the hosts
need share no files, and the function need not use MPI.
"""

from __future__ import annotations

import base64
import os
import pickle
import re
import sys
from collections.abc import Callable, Sequence
from typing import Any

import cloudpickle

from rte.api import call_pickles

_LINE = 3000  # so that a pipe takes each in one piece


class Call:
    def __init__(
        self, function: Callable[..., object], args: Sequence[object], as_is: bool
    ) -> None:
        self._mark = b"\0" + os.urandom(4).hex().encode()
        self._answer = re.compile(self._mark + rb" (\d+) (\d+) (\S*)\r?\n")
        self._held = b""
        self._attempt = b"0"
        self._pieces: dict[int, list[bytes]] = {}
        self._answers: dict[int, bytes] = {}  # in the order of their arrival
        with call_pickles.sending_module_of(function):
            call = call_pickles.dumps((function, tuple(args)), as_is)
        self.stdin = pickle.dumps((self._mark, sys.path, call))

    def sift(self, data: bytes) -> bytes:
        """Take the answers out of the next bytes of stdout, and return the rest."""
        data = self._answer.sub(self._take, self._held + data)
        start = data.rfind(b"\0")
        partial = start >= 0 and self._mark.startswith(data[start : start + len(self._mark)])
        cut = start if partial and b"\n" not in data[start:] else len(data)
        self._held = data[cut:]
        return data[:cut]

    def failure(self) -> BaseException | None:
        """Return the first exception that a rank raised, unless it cannot be rebuilt here."""
        for rank, answer in self._answers.items():
            if answer.startswith(b"E"):
                pickled, text = pickle.loads(answer[1:])
                return call_pickles.load_exception(pickled, text, rank)
        return None

    def traceback(self) -> str:
        failed = (answer for answer in self._answers.values() if answer.startswith(b"E"))
        return next((pickle.loads(answer[1:])[1] for answer in failed), "")

    def values(self) -> list[Any] | None:
        """Return None unless every rank has answered."""
        answers = [pickle.loads(self._answers[rank][1:]) for rank in sorted(self._answers)]
        complete = answers and answers[0][0] == len(answers)
        return [value for _, value in answers] if complete else None

    def _take(self, line: re.Match[bytes]) -> bytes:
        attempt, rank, piece = line[1], int(line[2]), line[3]
        if attempt != self._attempt:  # with --max-restarts, only the last one counts
            self._attempt, self._pieces, self._answers = attempt, {}, {}
        if piece:
            self._pieces.setdefault(rank, []).append(piece)
        else:
            self._answers[rank] = base64.b64decode(b"".join(self._pieces.pop(rank)))
        return b""


def main() -> None:
    """Be one rank."""
    rank, size = (int(os.environ[f"OMPI_COMM_WORLD_{name}"]) for name in ("RANK", "SIZE"))
    attempt = int(os.environ.get("RTE_RESTART_COUNT", 0))
    mark, path, call = pickle.loads(sys.stdin.buffer.read())
    sys.path[:] = dict.fromkeys([*path, *sys.path])
    stdout, failed = os.dup(1), False
    try:
        function, args = call_pickles.loads(call)
        answer = b"V" + cloudpickle.dumps((size, function(*args)))
    except Exception as error:
        failed, answer = True, b"E" + pickle.dumps(call_pickles.dump_exception(error))
    sys.stdout.flush()
    encoded = base64.b64encode(answer)
    for start in range(0, len(encoded) + _LINE, _LINE):  # an empty piece ends it
        os.write(stdout, b"%s %d %d %s\n" % (mark, attempt, rank, encoded[start : start + _LINE]))
    if failed:  # at once: a thread of the function's must not keep the other ranks waiting
        sys.stderr.flush()
        os._exit(1)


if __name__ == "__main__":
    if sys.argv[1:]:  # mpirun knows a function's ranks by this module's name
        from rte.api import stored_calls

        stored_calls.main(sys.argv[1])
    else:
        main()
