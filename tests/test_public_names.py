"""What users can reach stays for ever, so it is only what the manual names."""

import rte
import rte.tools
from rte.mpi.engine import events


def public(thing):
    return {name for name in dir(thing) if not name.startswith("_")}


def test_the_package_lists_its_names_before_they_are_loaded():
    assert public(rte) == {"Job", "JobError", "Result", "declare_cost", "run", "submit"}


def test_a_tool_is_given_only_what_is_promised():
    assert public(events.Call) == rte.tools.Call.__annotations__.keys()
    assert public(events.Message) == rte.tools.Message.__annotations__.keys()
