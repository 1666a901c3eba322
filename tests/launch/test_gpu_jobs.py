"""GPUs in running jobs. A variable names them, so none need exist."""

import json

import pytest

FOUR = {"CUDA_VISIBLE_DEVICES": "4,5,6,7"}

SPAWNER = """
    import os, sys
    from rte import MPI

    parent = MPI.Comm.Get_parent()
    if parent:
        parent.gather(os.environ["CUDA_VISIBLE_DEVICES"], 0)
        parent.Disconnect()
    else:
        assert MPI.COMM_WORLD.size == 1
        children = MPI.COMM_WORLD.Spawn(sys.executable, [__file__], int(sys.argv[1]))
        print(os.environ["CUDA_VISIBLE_DEVICES"], *children.gather(None, MPI.ROOT))
        children.Disconnect()
"""


def test_spawned_ranks_get_the_least_used_gpus(mpirun):
    flags = "-n", 1, "-H", "localhost:8", "--gpus-per-rank", 1, mpirun.write("spawn.py", SPAWNER)
    assert mpirun.check(*flags, 4, env=FOUR).stdout == "4 5 6 7 4\n"
    refused = mpirun.run("--nooversubscribe", *flags, 4, env=FOUR)
    assert refused.returncode and "no room for 1 rank" in refused.stderr


@pytest.mark.parametrize("flags", [["--gpus-per-rank", 1], []])
def test_a_local_rank_that_is_out_of_range(mpirun, flags):
    program = """
        import os
        assert os.environ["WORLD_SIZE"] == "2"
        if os.environ["LOCAL_RANK"] == "1":
            raise RuntimeError("CUDA error: invalid device ordinal\\nCompile with more checks.")
    """
    job = mpirun.run("-n", 2, "--oversubscribe", "--torch", *flags, program=program, env=FOUR)
    assert job.returncode == 1 and "invalid device ordinal" in job.stderr
    assert ("Leave that flag out, or call set_device(0)" in job.stderr) == bool(flags)


def test_rte_check_shows_them(mpirun):
    mpirun.env |= FOUR
    assert " 4 x NVIDIA" in mpirun.rte("check").stdout
    assert "gpu_driver" in json.dumps(json.loads(mpirun.rte("check", "--json").stdout))
