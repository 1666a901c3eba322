"""Counting GPUs from made-up /dev, /proc and /sys, and handing them to ranks."""

import random
from collections import Counter

import pytest

from rte.base.model import HostFacts
from rte.launcher import gpus
from rte.launcher.gpus import CUDA, HIP, ROCR
from rte.launcher.rmaps.gpu_shares import share


@pytest.fixture
def amd(tmp_path):
    """Two processors and four GPUs."""
    (tmp_path / "dev/dri").mkdir(parents=True)
    for number, units in enumerate([0, 0, 440, 440, 440, 440]):
        node = tmp_path / f"sys/class/kfd/kfd/topology/nodes/{number}"
        node.mkdir(parents=True)
        minor = 126 + number if units else 0
        (node / "properties").write_text(f"simd_count {units}\ndrm_render_minor {minor}\n")
        if units:
            (tmp_path / f"dev/dri/renderD{minor}").touch()
    return f"{tmp_path}/"


@pytest.mark.parametrize(
    ("env", "seen"),
    [
        ({}, "0 1 2 3"),
        ({ROCR: "3,GPU-ab"}, "3 GPU-ab"),
        ({HIP: "2,1"}, "2 1"),
        ({CUDA: "2"}, "2"),
        ({HIP: "1", CUDA: "2"}, "1"),
        ({ROCR: "2,3", HIP: "1"}, "3"),
        ({ROCR: "2,3", CUDA: "2,3", "GPU_DEVICE_ORDINAL": "2,3"}, "2 3"),
        ({ROCR: ""}, ""),
        ({HIP: "-1"}, ""),
    ],
)
def test_amds_gpus(amd, env, seen):
    facts = gpus.facts(env, amd)
    assert (facts["gpus"], facts["all_gpus"]) == (seen.split(), not env)
    for gpu in facts["gpus"]:
        assert gpus.facts(env | gpus.variables([gpu], env, amd), amd)["gpus"] == [gpu]


def test_a_container_with_some_of_the_devices(amd, tmp_path):
    (tmp_path / "dev/dri/renderD128").unlink()
    facts = gpus.facts({}, amd)
    assert (facts["gpus"], facts["all_gpus"]) == (["0", "1", "2"], False)


def test_nvidias_gpus_go_before_one_in_the_processor(amd, tmp_path):
    for name in ("nvidia4", "nvidia7", "nvidiactl"):
        (tmp_path / "dev" / name).touch()
    assert gpus.facts({ROCR: "0"}, amd)["gpus"] == ["0", "1"]
    assert gpus.variables(["1"], {ROCR: "0"}, amd) == {CUDA: "1"}


def test_hips_variable_picks_from_what_the_host_allows(plan):
    plan.gpus, plan.facts = list("4567"), {"rocm_gpus": list("4567")}
    ranks = plan.map(f"-H a:2 --gpus-per-rank 1 -x {HIP}=3,1").ranks
    assert [rank.gpus for rank in ranks] == [("7",), ("5",)]


def test_ranks_get_amds_variables(mpirun):
    show = f"echo $OMPI_COMM_WORLD_SIZE ${ROCR} ${HIP} ${CUDA}"
    env = {ROCR: "4,5,6,7,8", HIP: "1,2,3,4", CUDA: None}
    job = mpirun.check("-n", 2, "--gpus-per-rank", 2, "sh", "-c", show, env=env)
    assert job.lines == ["2 5,6 0,1 0,1", "2 7,8 0,1 0,1"]


@pytest.fixture
def nvidia(tmp_path):
    """Four GPUs. The first two on the bus are near the second package, and have the last minors."""
    for bus, minor, cpus in ("1b", 2, "4-7"), ("3d", 3, "4-7"), ("88", 0, "0-3"), ("b2", 1, "0-3"):
        address = f"0000:{bus}:00.0"
        files = {
            f"dev/nvidia{minor}": "",
            f"sys/bus/pci/devices/{address}/local_cpulist": f"{cpus}\n",
            "sys/module/nvidia/version": "580.65.06\n",
            f"proc/driver/nvidia/gpus/{address}/information": f"Model: \t\t NVIDIA H100\n"
            f"GPU UUID: \t GPU-{bus}00-11\nBus Location: \t {address}\nDevice Minor: \t {minor}\n",
        }
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)
    return f"{tmp_path}/"


@pytest.mark.parametrize(
    ("flags", "given"),
    [
        ("-n 4 -g 1", "0 1 2 3"),
        ("-n 2 -g 1 --map-by core", "2 3"),
        ("-n 4 -g 1 --map-by package --rank-by span", "2 0 3 1"),
        ("-n 2 -g 2 --map-by package", "23 01"),
        ("-n 3 -g 1 --map-by core", "2 3 0"),
        ("-n 8 -g 1 --map-by core --oversubscribe", "2 3 2 3 0 1 0 1"),
        (f"-n 2 -g 1 --map-by package -x {CUDA}=GPU-1b,GPU-b2", "GPU-b2 GPU-1b"),
    ],
)
def test_bound_ranks_get_the_nearest(plan, nvidia, flags, given):
    plan.topology, plan.facts = "package:2 core:4 pu:1", gpus.facts({}, nvidia)
    binding = "--bind-to core" * ("--map-by" in flags)
    ranks = plan.map(f"-H a:8 {flags} {binding}").ranks
    assert " ".join("".join(rank.gpus) for rank in ranks) == given


def test_a_gpu_on_the_same_package_beats_one_on_another(plan):
    plan.topology, plan.gpus = "package:2 numa:2 core:2 pu:1", ["0", "1"]
    plan.facts = {"gpu_cpus": {"0": [6, 7], "1": [2, 3]}}
    ranks = plan.map("-H a:8 -n 2 -g 1 --map-by package --bind-to core").ranks
    assert [(rank.cpus, rank.gpus) for rank in ranks] == [((0,), ("1",)), ((4,), ("0",))]


def test_the_numbers_of_unlike_or_hidden_gpus(nvidia, tmp_path):
    assert gpus.describe({CUDA: "1,2"}, nvidia) == (["NVIDIA H100"] * 2, "580.65.06")
    (tmp_path / "dev/nvidia2").unlink()
    near = gpus.facts({}, nvidia)["gpu_cpus"]
    assert [near[number][0] for number in "012"] == [4, 0, 0]

    card = tmp_path / "proc/driver/nvidia/gpus/0000:3d:00.0/information"
    card.write_text(card.read_text().replace("H100", "T400"))
    assert "0" not in gpus.facts({}, nvidia)["gpu_cpus"]
    assert gpus.describe({"CUDA_DEVICE_ORDER": "PCI_BUS_ID"}, nvidia)[0][0] == "NVIDIA T400"


def test_amds_nearest_cpus(amd, tmp_path):
    (tmp_path / "sys/class/drm/renderD129/device").mkdir(parents=True)
    (tmp_path / "sys/class/drm/renderD129/device/local_cpulist").write_text("2-3\n")
    assert gpus.facts({}, amd)["gpu_cpus"] == {"1": [2, 3]}


def test_gpus_are_shared_evenly_wherever_the_ranks_are():
    choose = random.Random(0)
    for _ in range(500):
        pool = list(map(str, range(choose.randint(1, 8))))
        near = {gpu: [choose.randrange(3)] for gpu in pool}
        per_rank, users = choose.randint(1, len(pool)), Counter()
        ranks = [(pool, (choose.randrange(3),)) for _ in range(choose.randint(1, 12))]
        facts = HostFacts({"package": ((0, 1), (2,))}, gpu_cpus=near)
        shares = share(ranks, per_rank, facts, users)
        assert all(len(set(own)) == per_rank for own in shares)
        counts = [users[gpu] for gpu in pool]
        if len(ranks) * per_rank <= len(pool):
            assert max(counts) == 1
        assert per_rank > 1 or max(counts) - min(counts) <= 1
