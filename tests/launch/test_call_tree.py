"""The callers in a deadlock's report."""

import random
import textwrap
from types import SimpleNamespace

from rte.launcher.head import call_tree

SITE = "/venv/lib/python3.12/site-packages"


class Rank:
    world = SimpleNamespace(index=0)

    def __init__(self, number):
        self.number = number


def render(stacks):
    paths = [([Rank(number)], frames, "Recv") for number, frames in enumerate(stacks)]
    return call_tree.render(paths)


def own(function, line):
    return "/home/me/solver.py", line, function


def test_a_real_report_leads_past_the_wrapper(mpirun):
    program = """
        from mpi4py import MPI
        w = MPI.COMM_WORLD
        def receive(source):
            return w.recv(source=source)
        def descend(level):
            descend(level - 1) if level else receive(0)
        def test_step():
            assert w.size == 4
            if w.rank == 0:
                receive(1)
            elif w.rank < 3:
                descend(w.rank * 200)
            w.allreduce(1)
        import unittest
        unittest.FunctionTestCase(test_step).debug()
    """
    mpirun.write("solver.py", program)
    job = mpirun.run("-q", "-np", 4, "python", "-m", "solver")
    expected = """
        The calls of ranks 0-3, outermost first:
          <module> at solver.py:15
          (3 frames in unittest)
          Their paths part in test_step:
          - rank 0:
              test_step at solver.py:10
              receive at solver.py:4
              recv
          - ranks 1-2:
              test_step at solver.py:12
              descend at solver.py:6 (recursion, 201 deep in rank 1; 401 deep in rank 2)
              receive at solver.py:4
              recv
          - rank 3:
              test_step at solver.py:13
              allreduce
    """
    assert job.returncode == 1
    assert textwrap.indent(textwrap.dedent(expected), "  ") in job.stderr, job.stderr


def test_nothing_is_added_when_there_are_no_callers():
    assert render([[own("<module>", 3)], [own("<module>", 5)]]) == []


def test_hosts_may_keep_the_program_in_different_directories():
    stacks = [[(f"/{host}/a.py", 1, "f"), (f"/{host}/a.py", 2, "g")] for host in "xy"]
    assert render(stacks)[1:] == ["  f at a.py:1", "  g at a.py:2", "  Recv"]


def test_an_installed_program_shows_where_it_parts_and_where_it_waits():
    def stack(line):
        frames = [(f"{SITE}/gpaw/m.py", depth, f"f{depth}") for depth in range(20)]
        return [*frames[:10], (f"{SITE}/gpaw/scf/__init__.py", line, "step"), *frames[10:]]

    text = "\n".join(render([stack(41), stack(43)]))
    assert "step at scf/__init__.py:41\n      (7 frames in gpaw)\n      f17" in text
    assert "step at scf/__init__.py:43" in text


def test_mutual_recursion_to_many_depths_is_one_path():
    cycle = [own("smooth", 5), own("coarsen", 9)]
    lines = render([[own("main", 1), *cycle * depth, own("halo", 2)] for depth in range(1, 300)])
    assert lines[2:4] == [
        "  smooth at solver.py:5",
        "  coarsen at solver.py:9 (recursion of the last 2 lines, 1 to 299 deep)",
    ]
    assert len(lines) == 6


def test_the_odd_rank_of_thousands_is_shown():
    stacks = [[own("main", 1), own("step", 10 + number // 100)] for number in range(4000)]
    stacks[2345] = [own("main", 1), own("step", 99)]
    lines = render(stacks)
    assert lines[lines.index("  - rank 2345:") + 1] == "      step at solver.py:99"
    assert lines[-1].endswith("35 more paths")


def test_the_size_is_bounded_when_every_rank_has_its_own_deep_path():
    chance = random.Random(1)
    stacks = [[own("walk", chance.randrange(3)) for _ in range(100)] for _ in range(1000)]
    lines = render(stacks)
    assert len(lines) < 100
    assert max(map(len, lines)) < 300
