"""GPU arrays inside objects. test_libraries.py has those of the real libraries."""

import sys
import types

import numpy as np
from gpu.jobs import on_gpus


def imitate_cupy():
    """As much of it as pickling uses."""
    from gpu.arrays import InterfaceArray

    cupy = sys.modules["cupy"] = types.ModuleType("cupy")
    flags = {"C_CONTIGUOUS": True}
    cupy.ndarray = type("ndarray", (InterfaceArray,), {"__module__": "cupy", "flags": flags})
    cupy.empty = lambda shape, dtype, order: cupy.ndarray(np.ones(shape, dtype, order))
    cupy.cuda = types.SimpleNamespace(runtime=types.SimpleNamespace(is_hip=False))
    return cupy


@on_gpus(2, paths=["default"], over=("shared-memory", "tcp"))
def test_arrays_in_objects_arrive_on_the_current_device(MPI, comm):
    from gpu.arrays import current_device, pattern, use_device

    cupy, other = imitate_cupy(), 1 - comm.rank
    use_device(comm.rank)

    def values(rank):
        return [pattern(size, rank, "f4").reshape(-1, 2) for size in (6, 0, 400_000, 40_000)]

    def bundle():
        arrays = list(map(cupy.ndarray, values(comm.rank)))
        return {"arrays": arrays, "again": arrays[2], "host": np.arange(50_000)}

    request = comm.isend(bundle(), other)
    received = [comm.recv(), comm.allgather(bundle())[other], comm.bcast(bundle(), 1)]
    request.wait()
    for each, sender in zip(received, [other, other, 1], strict=True):
        assert each["again"] is each["arrays"][2] and each["host"][-1] == 49_999
        for array, expected in zip(each["arrays"], values(sender), strict=True):
            assert array.device == current_device() and array.dtype == "f4"
            assert np.array_equal(array.settled(), expected)
