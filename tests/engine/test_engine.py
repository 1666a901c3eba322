"""The C library by itself: its cases are in the C files here. SOAK=full tries many more seeds."""

import ctypes
import fcntl
import hmac
import os
import random
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from testbed import require

HERE = Path(__file__).parent
PACKAGE = HERE.parents[1] / "rte"
ENGINE = PACKAGE / "mpi/engine"
SOURCES = sorted(ENGINE.rglob("*.c"))
STRICT = ["-std=gnu11", "-D_GNU_SOURCE", "-Wall", "-Wextra", "-Wshadow", "-Werror"]
WRAPPED = ["mmap", "send", "sendmsg", "recv", "sched_yield"]
WRAPPED += ["process_vm_readv", "process_vm_writev"]
BUILDS = {
    "asan": ["gcc", "-Og", "-g1", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"],
    "tsan": ["gcc", "-Og", "-g1", "-fsanitize=thread"],
    "musl": ["musl-gcc", "-O2"],
    "aarch64": ["aarch64-linux-gnu-gcc", "-O2"],
}
# QEMU has ARM's instructions and ABI, but orders memory as its host does.
EMULATORS = {"aarch64": ["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu"]}
OPTIONS = {
    # The search for leaks can crash on the thread-local data of a library that was loaded late.
    "ASAN_OPTIONS": "allocator_may_return_null=1:intercept_tls_get_addr=0",
    "TSAN_OPTIONS": "halt_on_error=1",
}
TRANSPORTS = ["shm", "shm-no-direct-copy", "tcp"]
SEEDS = range(int(os.environ.get("SOAK") == "full") * 19 + 1)
MOST_RANKS = 3

pytestmark = pytest.mark.timeout(120 * len(SEEDS))


def run(*words, **options):
    done = subprocess.run(words, capture_output=True, text=True, timeout=110, **options)
    assert done.returncode == 0, f"{words[:6]}\n{done.stderr[-8000:]}"
    return done.stdout


def compile_into(directory, compiler):
    cases = sorted(set(HERE.glob("*.c")) - {HERE / "main.c"})
    common = [*compiler, *STRICT, "-Wno-missing-field-initializers", "-pthread"]
    library = ["-shared", "-fPIC", "-fvisibility=hidden", "-Wl,-Bsymbolic", f"-I{ENGINE}"]
    library += [f"-Wl,--wrap={name}" for name in WRAPPED]
    run(*common, *library, *SOURCES, *cases, "-o", directory / "0.so")
    for rank in range(1, MOST_RANKS):
        shutil.copy(directory / "0.so", directory / f"{rank}.so")
    run(*common, HERE / "main.c", "-ldl", "-o", directory / "main")


@pytest.fixture
def case(tmp_path_factory):
    """``case(build, name, transport, ranks)`` runs a case. pytest's workers share each build."""
    base = tmp_path_factory.getbasetemp()
    shared = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base

    def run_case(build, name, transport, ranks):
        # The sanitizers of older compilers cannot cope with the address space of newer kernels.
        runner = EMULATORS.get(build, ["setarch", "-R"])
        require(BUILDS[build][0], runner[0])
        directory = shared / f"engine-{build}"
        directory.mkdir(exist_ok=True)
        with open(directory / "lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not (directory / "main").exists():
                compile_into(directory, BUILDS[build])
        libraries = [directory / f"{rank}.so" for rank in range(ranks)]
        for seed in SEEDS:
            words = [*runner, directory / "main", name, transport, str(seed), *libraries]
            assert run(*words, env=os.environ | OPTIONS) == f"passed in a world of {ranks}\n"

    return run_case


@pytest.mark.parametrize("compiler", [["gcc", "-O2", "-c"], ["clang", "-fsyntax-only"]])
def test_it_builds_with_no_warning(compiler, tmp_path):
    require(compiler[0])
    run(*compiler, *STRICT, *SOURCES, cwd=tmp_path)


def test_libmpi_builds_for_aarch64(tmp_path):
    """All but python.c, which needs the headers of a Python for that machine."""
    compiler = BUILDS["aarch64"][0]
    require(compiler)
    generate = f"from rte.mpi.abi.generator import *; generate(Path({str(tmp_path)!r}))"
    run(sys.executable, "-c", generate, cwd=PACKAGE.parent)  # no install has its table
    library = PACKAGE / "mpi/abi/src"
    sources = {*library.glob("*.c"), tmp_path / "entry_points.c"} - {library / "python.c"}
    includes = [f"-I{directory}" for directory in (ENGINE, library, tmp_path)]
    run(compiler, *STRICT, "-fsyntax-only", *includes, *sources)


def test_the_auditor_redirects_a_program_on_aarch64(tmp_path):
    compiler, emulator = BUILDS["aarch64"], EMULATORS["aarch64"]
    require(compiler[0], emulator[0])
    shared = *compiler, "-shared", "-fPIC"
    bare = "-ffreestanding", "-fno-stack-protector", "-nostdlib", "-Wl,--no-undefined"
    run(*shared, *STRICT, *bare, PACKAGE / "base/redirect.c", "-o", "auditor.so", cwd=tmp_path)
    for name in "libmpi.so.12", "ours.so":
        run(*shared, "-xc", "-", "-o", name, input=f'char *name = "{name}";', cwd=tmp_path)
    program = "#include <stdio.h>\nextern char *name; int main() { puts(name); }"
    link = "-L.", "-l:libmpi.so.12", f"-Wl,-rpath,{tmp_path}"
    run(*compiler, "-xc", "-", *link, input=program, cwd=tmp_path)
    variables = "-E", "LD_AUDIT=./auditor.so", "-E", "RTE_LIBMPI=./ours.so"
    assert run(*emulator, "a.out", cwd=tmp_path) == "libmpi.so.12\n"
    assert run(*emulator, *variables, "a.out", cwd=tmp_path) == "ours.so\n"


def test_lines_fit_in_100_columns():
    paths = [*ENGINE.rglob("*.[ch]"), *HERE.glob("*.[ch]")]
    assert [path for path in paths if max(map(len, path.read_text().splitlines())) > 100] == []


@pytest.mark.parametrize("name", ["traffic", "traffic_of_two_threads", "sum_round_a_ring"])
@pytest.mark.parametrize("transport", TRANSPORTS)
@pytest.mark.parametrize("build", BUILDS)
def test_messages_arrive_whole_and_in_order(case, build, transport, name):
    case(build, name, transport, 3)


@pytest.mark.parametrize("build", BUILDS)
def test_a_connection_may_break_at_any_byte(case, build):
    case(build, "traffic_under_resets", "tcp", 3)


@pytest.mark.parametrize("build", BUILDS)
def test_a_reply_that_finds_no_room_goes_with_no_further_call(case, build):
    case(build, "a_reply_that_finds_no_room_goes_with_no_further_call", "shm", 2)


@pytest.mark.parametrize("build", ["asan", "musl", "aarch64"])
def test_a_dead_writer_is_named_and_waited_for_asleep(case, build):
    case(build, "a_dead_writer_is_named_and_waited_for_asleep", "shm", 3)


@pytest.mark.parametrize(
    "name",
    ["fuzz_frames", "fuzz_callers", "fuzz_callees", "callers_that_prove_nothing_are_bounded"],
)
@pytest.mark.parametrize("build", ["asan", "musl", "aarch64"])
def test_bad_input_does_no_harm(case, build, name):
    case(build, name, "tcp", 1)


def test_hmac_agrees_with_python(tmp_path):
    require("gcc")
    run("gcc", "-shared", "-fPIC", ENGINE / "transport/tcp/sha256.c", "-o", tmp_path / "sha256.so")
    ours = ctypes.CDLL(tmp_path / "sha256.so").hmac_sha256
    ours.argtypes = [ctypes.c_char_p, ctypes.c_size_t] * 2 + [ctypes.c_char_p]
    draw, digest = random.Random(0), ctypes.create_string_buffer(32)
    for size in [*range(400), 100_000]:
        key, message = draw.randbytes(size % 65), draw.randbytes(size)
        ours(key, len(key), message, size, digest)
        assert digest.raw == hmac.digest(key, message, "sha256"), size
