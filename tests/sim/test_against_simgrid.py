"""Every rank's time is held against real SimGrid's, on generated platforms and patterns."""

import random
from pathlib import Path

import pytest
from sim import generate

PLAYER = Path(__file__).with_name("player.py")


def times(job, ranks):
    assert job.returncode == 0, job
    by_rank = dict(line.split() for line in job.lines)
    assert len(by_rank) == ranks
    return [float(by_rank[str(rank)]) for rank in range(ranks)]


def both_times(mpirun, c_player, xml, hosts, script):
    mpirun.write("platform.xml", generate.document(xml))
    mpirun.write("hosts", "\n".join(hosts) + "\n")
    mpirun.write("script", script)
    theirs = mpirun.command(
        *("smpirun", "-np", len(hosts), "-platform", "platform.xml", "-hostfile", "hosts"),
        *("--cfg=smpi/simulate-computation:no", c_player, "script"),
    ).wait()
    ours = mpirun.run(
        *("--simulate", "platform.xml", "--hostfile", "hosts", "--map-by", "seq"),
        *("--oversubscribe", "--mca", "sim_computation", 0, PLAYER, "script"),
    )
    return times(ours, len(hosts)), times(theirs, len(hosts))


@pytest.mark.parametrize("kind", ["cluster", "full", "floyd", "star", "nested"])
@pytest.mark.parametrize("seed", range(4, 6))
def test_random_patterns(mpirun, c_player, kind, seed):
    rng = random.Random(seed)
    xml, hosts = getattr(generate, kind)(rng)
    placed = rng.choices(hosts, k=rng.randint(4, 9))  # some share a host, and some its cores
    ours, theirs = both_times(mpirun, c_player, xml, placed, generate.script(rng, len(placed)))
    assert ours == pytest.approx(theirs, rel=1e-5)


def test_so_many_flows_that_sharing_is_not_exact(mpirun, c_player):
    rng, ranks = random.Random(0), range(28)
    xml = generate.tag(
        "cluster", id="c", prefix="n", suffix="", radical="0-27", speed="1Gf",
        bw="125MBps", lat="50us", bb_bw="2GBps", bb_lat="10us",
    )  # fmt: skip
    lines = [f"{rank} compute 0 0 {rng.randint(1, 10**7)}" for rank in ranks]
    lines += [f"{a} Irecv {b} 0 300000" for a in ranks for b in ranks if a != b]
    lines += [f"{a} Isend {b} 0 {rng.randint(1, 300000)}" for a in ranks for b in ranks if a != b]
    lines += [f"{rank} Waitall 0 0 0" for rank in ranks]
    ours, theirs = both_times(mpirun, c_player, xml, [f"n{n}" for n in ranks], "\n".join(lines))
    assert ours == pytest.approx(theirs, rel=0.003)
