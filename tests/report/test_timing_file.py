import json

import pytest

PROGRAM = "from mpi4py import MPI; assert MPI.COMM_WORLD.size == 3; open('ran', 'w')"


def test_the_file_holds_what_orte_timing_prints(mpirun):
    flags = ("--mca", "orte_timing", 1, "--mca", "orte_timing_file", "t.json")
    printed = mpirun.check("-np", 3, "-q", *flags, program=PROGRAM).stderr.splitlines()
    timings = json.loads((mpirun.directory / "t.json").read_text())
    assert timings["version"] == 1
    for phase, line in zip(timings["phases"], printed, strict=True):
        assert phase["name"] in line and f"{1000 * phase['seconds']:.2f} ms" in line
    run = next(phase for phase in timings["phases"] if phase["name"] == "run")
    assert [each["rank"] for each in run["each"]] == [0, 1, 2]
    assert run["seconds"] == max(each["seconds"] for each in run["each"])


def test_a_failed_job_has_timings_too_and_none_is_printed(mpirun):
    job = mpirun.run("-np", 1, "--mca", "orte_timing_file", "t.json", program="exit(3)")
    assert job.returncode == 3 and "orte_timing" not in job.stderr
    assert json.loads((mpirun.directory / "t.json").read_text())["phases"][-1]["name"] == "total"


@pytest.mark.parametrize("path", ["absent/t.json", "."])
def test_a_bad_path_is_refused_before_the_job_runs(mpirun, path):
    job = mpirun.run("-np", 3, "--mca", "orte_timing_file", path, program=PROGRAM)
    assert job.returncode == 1 and f"cannot write the launch timings to {path!r}" in job.stderr
    assert not (mpirun.directory / "ran").exists()
