"""What no MPI on this machine can beat: copying memory, and starting Python."""

import statistics
import subprocess
import sys
import timeit


def measure():
    def median(work, number):
        return statistics.median(timeit.repeat(work, number=number, repeat=9)) / number

    for mebibytes in (4, 8):
        source, target = (memoryview(bytearray(b"x" * (mebibytes << 20))) for _ in range(2))
        copy = median(lambda s=source, t=target: t.__setitem__(slice(None), s), 20)
        yield f"memcpy of {mebibytes} MiB", copy
    yield "`python -c pass`", median(lambda: subprocess.run([sys.executable, "-c", "pass"]), 1)
