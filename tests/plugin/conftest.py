import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

SUITES = Path(__file__).parent / "suites"
HEADER = "import os, time, pytest\nfrom rte import MPI\ncomm = MPI.COMM_WORLD\n"
QUICK = "-p no:hypothesispytest --junitxml report.xml"


class Project:
    """A user's directory of tests. ``ranks=None`` runs plain pytest."""

    def __init__(self, runner):
        self.runner = runner
        self.write = runner.write

    def write_tests(self, text, name="test_it.py"):
        path = self.write(name, text)
        path.write_text(HEADER + path.read_text())

    def copy_suite(self, name):
        self.write("test_it.py", (SUITES / name).read_text())

    def start(self, *arguments, ranks=None, flags=(), env=None, **options):
        command = sys.executable, "-m", "pytest", *QUICK.split(), *arguments
        env = {"CI": None, "PYTEST_XDIST_WORKER": None, "COLUMNS": 150, **(env or {})}
        if ranks:
            return self.runner.start("-n", ranks, *flags, *command, env=env, **options)
        return self.runner.command(*command, env=env, **options)

    def run(self, *arguments, **options):
        return self.start(*arguments, **options).wait(110)

    def cases(self):
        return list(ElementTree.parse(self.runner.directory / "report.xml").iter("testcase"))

    def outcomes(self):
        """Return each test's failure, error or skip with its message's first line, or ""."""
        found = {}
        for case in self.cases():
            for each in case:
                if each.tag in ("failure", "error", "skipped"):
                    message = each.get("message").partition("\n")[0]
                    found[case.get("name")] = f"{each.tag}: {message}"
            found.setdefault(case.get("name"), "")
        return found


@pytest.fixture
def project(mpirun):
    return Project(mpirun)


@pytest.fixture
def project_on_cluster(cluster):
    return Project(cluster)


@pytest.fixture(params=[3, None], ids=["under mpirun", "by the marker"])
def ranks(request):
    return request.param
