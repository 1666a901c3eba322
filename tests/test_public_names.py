"""What users can reach stays for ever, so it is only what the manual names."""

import pickle
import sys
from pathlib import Path

from testbed.needs import unavailable

import rte
import rte.tools
from rte.mpi.hooks import events


def public(thing):
    return {name for name in dir(thing) if not name.startswith("_")}


def test_the_package_lists_its_names_before_they_are_loaded():
    assert public(rte) == {"Executor", "Job", "JobError", "Result", "declare_cost", "run", "submit"}


def test_a_tool_is_given_only_what_is_promised():
    assert public(events.Call) == rte.tools.Call.__annotations__.keys()
    assert public(events.Message) == rte.tools.Message.__annotations__.keys()


def test_the_classes_show_only_what_is_promised():
    controls = {"cancel", "hold", "release", "update", "rerun"}
    assert public(rte.Job("1")) == {"id", "state", "wait", "output", "result", *controls}
    assert public(rte.Executor()) == {"submit", "submit_array", "map", "shutdown"}
    assert public(rte.Result(0, "", "")) == {"status", "stdout", "stderr"}
    assert public(rte.JobError("")) - public(Exception()) == {"status", "result"}


def test_what_is_pickled_names_no_private_module():
    error = rte.JobError("cause", 3, rte.Result(3, "out", "err"))
    assert b"rte." not in pickle.dumps(error)
    copy = pickle.loads(pickle.dumps(error))
    assert (str(copy), vars(copy)) == ("cause", vars(error))


def test_importing_the_package_is_enough_for_its_tools(mpirun):
    code = "import rte; print(rte.tools.region.__name__); rte.MPI"
    done = mpirun.command(sys.executable, "-c", code).wait()
    assert done.stdout == "region\n" and "write 'from rte import MPI'" in done.stderr


def test_the_engines_sources_are_not_installed():
    """Its .pxd files would invite extensions to build on it."""
    package = Path(rte.__file__).parent
    if package.parent == Path(__file__).parent.parent:
        unavailable("an editable install is the source")
    sources = [path for path in package.rglob("*") if path.suffix in (".pyx", ".pxd", ".c", ".h")]
    assert {path.name for path in sources} == {"mpi.h", "mpi-ext.h"}
