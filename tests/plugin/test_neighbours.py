"""The plugin stays out of the way."""

from testbed.peers import PEERS, environment


def packages_of(name):
    [packages] = environment(name).glob("lib/*/site-packages")
    return {"PYTHONPATH": packages}


def test_a_run_with_no_mpi_loads_nothing_else(project):
    project.write("rte.py", "own = True")
    project.write("test_it.py", """
        import sys

        def test_it():
            assert "rte_pytest" in sys.modules
            assert not [name for name in sys.modules if name.startswith(("rte.", "rte_pytest."))]
            import rte
            assert rte.own
    """)  # fmt: skip
    job = project.run("-W", "error")
    assert job.returncode == 0, job


def test_each_rank_reports_for_itself_on_another_mpi(project):
    project.write("test_it.py", """
        import pytest
        from mpi4py import MPI

        @pytest.mark.ranks(2, 3)
        def test_it(): assert MPI.COMM_WORLD.allreduce(1) == 2 and MPI.get_vendor()[0] == "MPICH"
    """)  # fmt: skip
    *flags, python = PEERS["MPICH 4"].python(project.runner.directory)
    job = project.runner.check("-n", 2, "--mpi", "system", *flags, python, "-m", "pytest", "-q")
    assert job.stdout.count("1 passed, 1 skipped") == 2, job


def test_each_rank_reports_for_itself_under_another_launcher(project):
    project.write("test_it.py", """
        import pytest
        from rte import MPI

        @pytest.mark.ranks(2, 3)
        def test_it(): assert MPI.COMM_WORLD.allreduce(1) == 2
    """)  # fmt: skip
    hydra = PEERS["MPICH 5"].command("mpiexec")
    job = project.runner.command(hydra, "-n", 2, "pytest", "-q").wait()
    assert job.returncode == 0 and job.stdout.count("1 passed, 1 skipped") == 2, job


def test_pytest_mpi(project):
    project.write_tests("""
        @pytest.mark.mpi(min_size=2)
        def test_path(mpi_tmp_path):
            assert comm.allgather(mpi_tmp_path) == [mpi_tmp_path] * 2 and mpi_tmp_path.is_dir()

        @pytest.mark.mpi(min_size=3)
        def test_larger(): pass

        @pytest.mark.mpi
        def test_fails():
            assert comm.rank == 0
            comm.Barrier()
    """)
    job = project.run("--with-mpi", ranks=2, env=packages_of("pytest-mpi"))
    assert "1 failed, 1 passed, 1 skipped" in job.stdout and "MPI Information" in job.stdout, job


def test_mpi_pytest(project):
    project.write_tests("""
        @pytest.mark.parallel(2)
        def test_theirs(): assert comm.allreduce(1) == 2

        @pytest.mark.parallel(2)
        def test_fails(): assert comm.rank == 0

        @pytest.mark.ranks(2)
        def test_ours(): assert comm.allreduce(1) == 2
    """)
    env = packages_of("mpi-pytest") | {"RTE_MPI": "rte"}  # even if the host has another MPI
    job = project.run("-m", "parallel[2]", ranks=2, env=env)
    assert job.returncode == 1 and job.stdout.count("1 failed, 1 passed") == 1, job
    job = project.run("-k", "not fails", env=env)
    assert job.returncode == 0 and "2 passed" in job.stdout, job
