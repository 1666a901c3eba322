"""The short way of importing gives what the usual one would."""

import os
import subprocess
import sys

PROGRAM = """
import sys, rte
from rte.base import quick_imports

quick_imports.switch_on()
rte.__path__ = [sys.argv[1]]
import rte.sample
print(rte.sample.VALUE, type(rte.sample.__loader__).__module__, rte.sample.__file__)
"""


def test_it_uses_a_cached_module_only_while_the_source_is_unchanged(tmp_path):
    source = tmp_path / "sample.py"
    variables = {k: v for k, v in os.environ.items() if not k.startswith("PYTHON")}

    def value_after_writing(number, modified):
        source.write_text(f"VALUE = {number}")
        os.utime(source, (modified, modified))
        command = sys.executable, "-c", PROGRAM, tmp_path
        printed = subprocess.check_output(command, cwd=tmp_path, env=variables, text=True)
        value, *origin = printed.split()
        assert origin == ["rte.base.quick_imports", str(source)]
        return int(value)

    assert value_after_writing(1, modified=1000) == 1
    assert value_after_writing(2, modified=1000) == 1  # as for Python, size and time tell
    assert value_after_writing(3, modified=2000) == 3
    assert value_after_writing(44, modified=2000) == 44
