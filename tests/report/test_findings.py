"""The analysis, on made-up jobs whose faults and their costs are known exactly."""

import linecache
import random

import pytest
from report import model, programs
from report.programs import erratic, farm, jitter, pipeline, slow, stencil, stepping

from rte.report.analysis import Analysis
from rte.report.faults import find_faults
from rte.report.summary import summarise
from rte.report.trace.reader import read_trace

EVERY = "all ranks"

FAULTY = {  # the program and its size; the kind, ranks, marked line and share of its one finding
    "late to a collective": (stepping(slow(3)), 8, "slow", (3,), "stepping", 0.44),
    "slightly late": (stepping(slow(5, factor=1.15), 60), 8, "slow", (5,), "stepping", 0.11),
    "late among many": (stepping(slow(77), 8), 128, "slow", (77,), "stepping", 0.5),
    "several are late": (stepping(slow(1, 2, 6)), 8, "slow", (1, 2, 6), "stepping", 0.33),
    "late sender, felt far away": (stencil(slow(6)), 16, "slow", (6,), "halo", 0.47),
    "late receiver": (programs.late_receiver, 2, "slow", (1,), "late_receiver", 0.33),
    "late on a branch": (
        lambda me: programs.even_and_odd(me, slow(3)),
        8,
        "slow",
        (3,),
        None,
        0.44,
    ),
    "a slower program": (programs.two_programs, 8, "slow", (4, 5, 6, 7), "two_programs", 0.27),
    "no communication": (programs.straggler, 4, "slow", (1,), None, 0.375),
    "serial start": (programs.serial_start, 8, "alone", (0,), "serial_start", 0.42),
    "busy master": (farm(collating=0.004), 8, "alone", (0,), "farm", 0.25),
    "never comes": (programs.never_comes, 4, "alone", (2,), "never_comes", 0.68),
    "varying steps": (stepping(erratic), 8, "uneven", (), "stepping", 0.34),
    "varying stencil": (stencil(erratic), 8, "uneven", (), "halo", 0.27),
    "ring": (programs.ring, 8, "chain", EVERY, "ring", 0.875),
    "ring of two": (programs.ring, 2, "chain", EVERY, "ring", 0.5),
    "chain after work": (programs.prefix_sum, 8, "chain", EVERY, "prefix_sum", 0.69),
    "blocking sends": (programs.blocking_shift, 8, "chain", None, "blocking_shift", None),
    "turns at a barrier": (programs.in_order, 4, "chain", EVERY, "in_order", 0.75),
    "short pipeline": (pipeline(8), 8, "pipeline", EVERY, "pipeline", 0.45),
    "one worker at a time": (farm(at_once=False), 5, "chain", None, "collect", 0.6),
    "tiny messages": (programs.flood, 3, "flood", (), "flood", 0.86),
    "tiny requests": (programs.flood_of_requests, 2, "flood", (), None, 0.8),
    "tiny reductions": (programs.flood_of_reductions, 2, "flood", (), "flood_of_reductions", 1),
    "much data": (programs.transpose, 4, "volume", (), "transpose", 0.48),
}

HEALTHY = {
    "collectives": (stepping(jitter), 16),
    "stencil": (stencil(jitter), 16),
    "branches": (programs.even_and_odd, 8),
    "long pipeline": (pipeline(200), 4),
    "farm": (farm(), 3),
    "paused": (programs.paused_start, 4),
    "one rank": (stepping(erratic), 1),
    "many small messages amid work": (stencil(lambda *_: 0.02, 2000), 2),
    "too short to tell": (stepping(slow(1), 2), 4),
}


@pytest.fixture
def analyse(tmp_path):
    return lambda *job: Analysis(read_trace(model.write(tmp_path, *job)))


@pytest.mark.parametrize("name", FAULTY)
def test_a_fault_is_named_with_its_line_ranks_and_cost(analyse, name):
    program, size, kind, ranks, mark, share = FAULTY[name]
    analysis = analyse(program, size)
    finding, *others = analysis.findings
    print(summarise(analysis))
    assert finding.kind == kind
    if ranks is not None:
        assert finding.ranks == (tuple(range(size)) if ranks is EVERY else ranks)
    if mark:
        assert linecache.getline(finding.site.file, finding.site.line).endswith(f"# {mark}\n")
    if share:
        assert finding.share == pytest.approx(share, abs=0.04) and not others


@pytest.mark.parametrize("name", HEALTHY)
def test_a_healthy_program_raises_no_alarm(analyse, name):
    assert analyse(*HEALTHY[name]).findings == []


def test_faults_are_ranked_by_cost(analyse):
    findings = analyse(programs.three_faults, 4).findings
    assert [finding.kind for finding in findings] == ["chain", "slow", "volume"]
    assert findings[1].ranks == (1,)


def test_ranks_that_share_cpus_are_not_told_to_balance_their_work(analyse):
    (finding,) = analyse(stepping(erratic), 4, [0, 1]).findings
    assert finding.headline.startswith("4 ranks share 2 CPUs on n1")


def test_the_summary_has_totals_the_finding_and_the_waiting_lines(analyse):
    lines = summarise(analyse(stepping(lambda me, _: 3 if me.rank == 3 else 1), 4)).splitlines()
    line = next(
        n for n, text in enumerate(linecache.getlines(programs.__file__), 1) if "# stepping" in text
    )
    assert lines[:5] == [
        "Profile of 4 ranks over 1.2 s",
        "  computing 50%, in MPI 50% (waiting for other ranks 50%, communicating <1%)",
        "  load imbalance 100% (rank 3's computing over the mean)",
        "",
        f"  1. rank 3 is late to the Allreduce at programs.py:{line}: 50% of the run",
    ]
    assert "It computes for 1.2 s where the others need 400 ms" in lines[5]
    assert lines[-1] == f"    50%  Allreduce at programs.py:{line}  for rank 3"


@pytest.mark.parametrize("seed", range(25))
def test_costs_add_up_to_the_time_in_mpi_in_any_program(analyse, seed):
    async def program(me):
        shared, own = random.Random(seed), random.Random(f"{seed} {me.rank}")
        for _ in range(12):
            me.compute(own.choice([0, own.random(), own.random() / 100]))
            step = shared.choice([type(me).collective, programs.halo, programs.pass_along])
            await step(me, size=10 ** shared.randrange(8))

    analysis = analyse(program, 2 + seed % 5)
    shares = analysis.shares
    faults = find_faults(analysis.lanes, analysis.ledger, analysis.seconds)
    assert shares.computing + shares.waiting + shares.working == pytest.approx(1)
    cost = sum(fault.cost for fault in faults) / analysis.seconds
    assert cost == pytest.approx(shares.waiting + shares.working)
