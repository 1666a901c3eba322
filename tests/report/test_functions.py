"""What the analysis makes of sampled stacks, on made-up jobs whose times are known exactly."""

import re

import pytest
from report import model, programs
from report.programs import STEP, jitter, noise, solver

from rte.report import remedies
from rte.report.analysis import Analysis
from rte.report.loading import analyse_trace
from rte.report.summary import summarise
from rte.report.trace.model import Site
from rte.report.trace.reader import read_trace

SVD = "/env/site-packages/numpy/linalg.py:svd", "/env/site-packages/numpy/linalg.py:_convert"


@pytest.fixture
def analyse(tmp_path):
    return lambda *job: Analysis(read_trace(model.write(tmp_path, *job)))


def named(finding):
    """Return each function that a finding names, with its milliseconds and the remarks."""
    found = re.findall(r"(\w+) at solver.py:\d+ \(([\d.]+) ms(.*?)\)", finding.evidence)
    return {name: (pytest.approx(float(time), rel=0.1), remarks) for name, time, remarks in found}


def test_the_function_is_that_of_the_extra_time_and_not_of_the_most_or_of_the_wait(analyse):
    (finding,) = analyse(solver, 4).findings
    assert finding.ranks == (2,) and named(finding) == {"refine": (400, ", called from step")}


def test_libraries_and_sleep_count_for_the_function_that_called_them(analyse):
    async def program(me):
        for _ in range(40):
            me.compute(STEP, "smooth")
            if me.rank == 1:
                me.compute(STEP, "refine", *SVD)
                me.compute(STEP / 2, "save", asleep=True)
            await me.collective()

    (finding,) = analyse(program, 3).findings
    assert named(finding) == {"refine": (400, ", in svd"), "save": (200, ", asleep or blocked")}


def test_a_comprehension_is_part_of_its_function(analyse):
    async def program(me):
        for _ in range(40):
            me.compute(STEP, "smooth")
            if me.rank == 1:
                me.compute(STEP, "refine", "refine.<locals>.<genexpr>")
                me.compute(STEP / 2, "refine")
            await me.collective()

    (finding,) = analyse(program, 3).findings
    assert named(finding) == {"refine": (600, "")}


def test_each_fault_of_a_rank_has_its_own_function(analyse):
    async def program(me):
        me.compute(0.6 if me.rank == 0 else 0, "load")
        await me.collective("Bcast")
        for _ in range(40):
            me.compute(STEP * (1 if me.rank else 2), "smooth")
            await me.collective()

    alone, slow = analyse(program, 4).findings
    assert (named(alone), named(slow)) == ({"load": (600, "")}, {"smooth": (400, "")})


def test_ranks_on_another_branch_are_still_the_measure(analyse):
    async def program(me):
        for _ in range(40):
            me.compute(2 * STEP, "smooth")
            if me.rank == 3:
                me.compute(STEP, "refine")
                await me.collective("Barrier")
            else:
                await me.collective("Barrier")

    (finding,) = analyse(program, 4).findings
    assert named(finding) == {"refine": (400, "")}


def test_the_function_that_varies_from_step_to_step(analyse):
    async def program(me):
        for step in range(80):
            me.compute(3 * STEP * (noise(me, step) > 0.8), "refine")
            me.compute(2 * STEP, "smooth")
            await me.collective()

    (finding,) = analyse(program, 8).findings
    assert finding.kind == "uneven" and "extra time is in refine at" in finding.evidence
    assert "smooth" not in finding.evidence


def test_a_long_job_keeps_all_its_samples(tmp_path):
    analysis = analyse_trace(model.write(tmp_path, lambda me: solver(me, 400), 4), 2000)
    assert analysis.span.seen < analysis.seconds / 2
    assert "extra time is in refine at solver.py" in analysis.findings[0].evidence
    assert len(analysis.activity.moments[2]) > 0.99 * analysis.seconds / model.PERIOD


def test_the_summary_lists_where_a_balanced_job_computes(analyse):
    *_, title, first, second = summarise(analyse(lambda me: solver(me, late=None), 4)).splitlines()
    assert title == "  Functions that compute longest:"
    assert re.fullmatch(r" +7\d%  smooth at solver.py:\d+ +called from step", first)
    assert re.fullmatch(r" +2\d%  norm at solver.py:\d+ +called from step", second)


def test_time_that_is_paused_has_no_functions(analyse):
    async def program(me):
        me.call("Pcontrol", "local", tag=0)
        me.compute(1, "warm_up")
        me.call("Pcontrol", "local", tag=1)
        await solver(me)

    text = summarise(analyse(program, 4))
    assert "refine" in text and "warm_up" not in text


@pytest.mark.parametrize("where", ["computing", "in the call"])
def test_a_rank_without_a_core_is_not_late_and_its_call_is_not_slow(analyse, where):
    async def program(me, queued):
        for step in range(40):
            me.compute(STEP * jitter(me, step), "smooth")
            if where == "computing":
                me.compute(STEP * (me.rank == 1), "smooth", queued=queued)
            await me.collective(delay=STEP * (where == "in the call"), queued=queued * me.rank)

    (mistaken,) = analyse(lambda me: program(me, False), 2).findings
    assert mistaken.kind == ("slow" if where == "computing" else "latency")
    analysis = analyse(lambda me: program(me, True), 2)
    (finding,) = analysis.findings
    assert finding.headline == "rank 1 waits for a core on n1"
    assert finding.share == pytest.approx(0.5, abs=0.04)
    assert re.search(r"waiting for a core 2\d%", summarise(analysis))


def test_a_rank_with_more_work_is_late_on_a_busy_host_too(analyse):
    async def program(me):
        for _ in range(40):
            work = STEP * (2 if me.rank == 3 else 1)
            me.compute(work, "smooth")
            me.compute(3 * work, "smooth", queued=True)
            await me.collective()

    crowded, slow = analyse(program, 4, [0]).findings
    assert "4 ranks share 1 CPU on n1" in crowded.remedy
    assert (slow.kind, slow.ranks) == ("slow", (3,))


def test_ranks_that_outnumber_the_cpus_but_never_lack_one_are_not_told_so(analyse):
    async def program(me):
        for step in range(40):
            me.compute(STEP * programs.erratic(me, step), "read", asleep=True)
            await me.collective()

    assert [finding.kind for finding in analyse(program, 4, [0]).findings] == ["uneven"]


def test_ranks_that_take_turns_at_a_sendrecv_are_not_told_to_use_one(analyse):
    async def program(me):
        for _ in range(10):
            if me.rank:
                await me.sendrecv(me.left, me.left)
            me.compute(STEP)
            if me.right:
                await me.sendrecv(me.right, me.right)
            await me.collective()

    finding = analyse(program, 8).findings[0]
    assert "take turns at the Sendrecv" in finding.headline and "Sendrecv" not in finding.remedy


@pytest.mark.parametrize(
    ("kind", "names", "needless"),
    [
        ("p2p", "Sendrecv sendrecv Sendrecv_replace", "Sendrecv"),
        ("p2p", "Isend Irecv Isendrecv Start Startall Send_init", "Isend|Irecv|nonblocking"),
        ("completion", "Wait Waitall waitany Test", "Isend|Irecv|Waitall|nonblocking"),
        ("collective", "Iallreduce Ibcast Bcast_init", "nonblocking"),
        ("collective", "Gather Gatherv gather Allgather", "Gather"),
        ("collective", "Scan Exscan", "Scan"),
        ("file", "File.Write_at_all File.Iread_all File.Write_ordered", "_all|MPI.File"),
        ("window", "Win.Fence Win.Put Win.Rget", "nonblocking"),
    ],
)
def test_no_remedy_is_what_the_call_does_already(kind, names, needless):
    for site in (Site(name, kind, "prog.py", 1, "") for name in names.split()):
        advice = [remedies.for_volume(site), remedies.for_latency(site)]
        advice += [remedies.for_chain(site, has_coordinator) for has_coordinator in (False, True)]
        assert not re.search(needless, " ".join(advice)), site
