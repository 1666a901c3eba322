"""The real array libraries, and the examples."""

import importlib.util
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"

# Each defines `late(values)`, an array behind slow work on a stream of its own, and `read(array)`.
LIBRARIES = {
    "cupy": """
        import cupy
        cupy.cuda.Stream(non_blocking=True).use()
        def late(values):
            array, square = cupy.asarray(values), cupy.ones((4000, 4000), "f4")
            return array + 0 * (square @ square)[0, 0]
        read = cupy.asnumpy
    """,
    "torch": """
        import torch
        torch.cuda.set_stream(torch.cuda.Stream())
        def late(values):
            array = torch.from_numpy(values).cuda()
            torch.cuda._sleep(10**8)
            return array.clone()
        read = lambda tensor: tensor.cpu().numpy()
    """,
    "numba": """
        from numba import cuda
        stream = cuda.stream()
        def late(values):
            array = cuda.device_array_like(values, stream)
            array.copy_to_device(values, stream)
            return array
        read = lambda array: array.copy_to_host()
    """,
    "jax": """
        import os
        os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
        import jax.numpy as jnp
        def late(values):
            square = jnp.ones((4000, 4000))
            return jnp.asarray(values) + 0 * (square @ square)[0, 0]
        read = np.asarray
    """,
}

EXCHANGE = """
        comm = MPI.COMM_WORLD
        for length in 5, 1_000_000:
            values = np.arange(length, dtype="f4")
            total, ours = late(0 * values), late(values * (comm.rank + 1))
            comm.Allreduce(ours, total)
            assert (read(total) == 3 * values).all()
            theirs = comm.sendrecv({"array": late(values + comm.rank)}, 1 - comm.rank)["array"]
            assert type(theirs) is type(ours) and (read(theirs) == values + 1 - comm.rank).all()
        print(comm.size)
"""


def need(library):
    if not importlib.util.find_spec(library):
        pytest.skip(f"needs {library}")


@pytest.mark.usefixtures("real_gpu", "paths")
@pytest.mark.parametrize("paths", ["default", "fast"], indirect=True)
@pytest.mark.parametrize("library", LIBRARIES)
def test_a_real_library(mpirun, library):
    need(library)
    imports = "        import numpy as np\n        from rte import MPI"
    program = imports + LIBRARIES[library] + EXCHANGE
    assert mpirun.check("-np", 2, "--oversubscribe", program=program).lines == ["2", "2"]


def run_example(mpirun, ranks, name, *arguments, **options):
    job = mpirun.check("-np", ranks, "--oversubscribe", EXAMPLES / name, *arguments, **options)
    assert f"{ranks} ranks" in job.stdout
    return job.stdout


@pytest.mark.parametrize("library", ["numpy", "cupy"])
def test_the_halo_solver_agrees_with_one_cpu(request, mpirun, library):
    if library == "cupy":
        request.getfixturevalue("real_gpu")
        need(library)
    alone = run_example(mpirun, 1, "gpu_halo.py", "numpy", 31, 60).splitlines()[0]
    assert run_example(mpirun, 4, "gpu_halo.py", library, 31, 60).splitlines()[0] == alone
    assert int(alone.split()[-1], 16)


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_the_gradient_exchange_agrees_with_one_cpu(request, mpirun, device):
    from testbed.peers import environment

    env = {}
    if device == "cuda":
        request.getfixturevalue("real_gpu")
        need("torch")
    else:
        env = {"PYTHONPATH": next(environment("torch").glob("lib/*/site-packages"))}
    alone, spread = (
        float(run_example(mpirun, ranks, "gpu_gradients.py", where, 40, env=env).split()[-1])
        for ranks, where in [(1, "cpu"), (2, device)]
    )
    assert spread == pytest.approx(alone, 1e-5) and alone < 0.1
