"""Lets a test's body run on the ranks of a real job.

    @on_ranks(2, 3, over=EVERY_TRANSPORT)
    def test_something(MPI, comm): ...

Under pytest that becomes one job for each size and transport. Each rank runs this file as its
program, imports the test's module, and calls the body.
"""

import contextlib
import runpy
import sys

TRANSPORTS = {
    "shared-memory": [],
    "no-direct-copy": ["--mca", "btl_sm_single_copy_mechanism", "none"],
    "tcp": ["--mca", "btl", "tcp,self"],
    "ofi": ["--mca", "btl", "ofi,self", "-x", "FI_PROVIDER=tcp", "-x", "FI_TCP_IFACE=lo"],
}
EVERY_TRANSPORT = tuple(TRANSPORTS)
PASSED = "passed in a world of"


def on_ranks(*sizes, over=("shared-memory",), options=(), timeout=60):
    def decorate(body):
        if "pytest" not in sys.modules:
            return body
        import pytest
        from testbed.fabric import require_libfabric

        @pytest.mark.parametrize("transport", over)
        @pytest.mark.parametrize("size", sizes)
        def test(mpirun, size, transport):
            if transport == "ofi":
                require_libfabric()
            program = [__file__, body.__code__.co_filename, body.__name__]
            flags = ["-np", str(size), "--oversubscribe", *TRANSPORTS[transport], *options]
            job = mpirun.run(*flags, *program, timeout=timeout)
            assert job.returncode == 0, job.stderr
            assert job.stdout.count(f"{PASSED} {size}\n") == size

        return test

    return decorate


def run_across_hosts(cluster, size, path, name, options=()):
    """Run the body `name` of a test file, with its ranks dealt to two hosts in turn."""
    flags = "-np", size, "--host", f"node1:{size},node2:{size}", "--map-by", "node"
    job = cluster.check(*flags, *options, __file__, path, name, timeout=110)
    assert job.stdout.count(f"{PASSED} {size}\n") == size


@contextlib.contextmanager
def fails_with(error_class, saying=""):
    from rte import MPI

    try:
        yield
    except MPI.Exception as error:
        assert error.Get_error_class() == error_class, error
        assert saying in str(error), error
    else:
        raise AssertionError("no MPI.Exception was raised")


def main(path, name):
    sys.path[0] = __file__.rsplit("/", 2)[0]  # tests/, as under pytest
    from rte import MPI

    size = MPI.COMM_WORLD.size
    runpy.run_path(path)[name](MPI, MPI.COMM_WORLD)
    print(PASSED, size)


if __name__ == "__main__":
    main(*sys.argv[1:])
