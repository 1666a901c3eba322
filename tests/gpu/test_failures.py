"""A driver or a peer that fails while data is on its way."""

import pytest


@pytest.mark.usefixtures("stand_in", "paths")
@pytest.mark.parametrize(
    ("paths", "rank", "failure", "cause"),
    [
        ("default", 0, "'cuMemcpyAsync', ECC_ERROR, 3", "cuMemcpyAsync gave CUDA_ERROR_ECC"),
        ("default", 1, "'cuEventSynchronize', ECC_ERROR, 3", "cuEventSynchronize gave CUDA_ERROR"),
        ("default", 0, "'cuMemcpyAsync', KILLED, 3", "SIGKILL"),
        ("fast", 1, "'cuMemcpyAsync', KILLED", "SIGKILL"),
        ("fast", 1, "'cuModuleLoadData', OUT_OF_MEMORY", "gave CUDA_ERROR_OUT_OF_MEMORY"),
    ],
    indirect=["paths"],
)
def test_a_failure_in_mid_copy_ends_the_job_with_its_cause(mpirun, rank, failure, cause):
    program = f"""
        import numpy as np
        from gpu.arrays import *
        from rte import MPI

        comm = MPI.COMM_WORLD
        assert comm.size == 2
        array = Array(np.ones(1 << 20))
        if comm.rank == {rank}:
            fail({failure})
        comm.Send(array, 1) if comm.rank == 0 else comm.Recv(array)
        comm.Allreduce(MPI.IN_PLACE, array)
        print("went on")
    """
    job = mpirun.run("-np", 2, "--oversubscribe", program=program)
    assert job.returncode in (1, 137) and not job.stdout, job
    assert cause in job.stderr and f"rank {rank}" in job.stderr, job
