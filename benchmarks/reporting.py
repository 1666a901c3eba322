"""How quick `rte report` is to write and to use, and how much memory `--profile` needs.

    python benchmarks/reporting.py page [RANKS [CALLS]]
    python benchmarks/reporting.py profile [CALLS...]

`page` needs Chromium, its driver, and the test extra.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

HERE = Path(__file__).resolve().parent
BIN = Path(sys.executable).parent
CALLS_A_STEP = 6

# A frame is drawn in the first callback after the click, so the second sees its whole cost.
ZOOM = """
const [factor, done] = arguments;
let began;
requestAnimationFrame(() => (began = performance.now()));
document.querySelector(`[data-zoom="${factor}"]`).click();
requestAnimationFrame(() => done(performance.now() - began));
"""


def measure(*command):
    """Return a command's seconds, and the MiB of the largest of its processes."""
    began = time.monotonic()
    process = subprocess.Popen(map(str, command), stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        sys.exit(f"{command[0]} failed")
    return time.monotonic() - began, usage.ru_maxrss / 1024


def run(ranks, calls, *flags):
    steps = -(-calls // (CALLS_A_STEP * ranks))
    return measure(BIN / "mpirun", "-q", "-np", ranks, *flags, HERE / "programs/stencil.py", steps)


def page(ranks=256, calls=1_000_000):
    sys.path.append(str(HERE.parent / "tests"))
    from report import browser as chromium

    with tempfile.TemporaryDirectory() as directory:
        run(ranks, calls, "--trace", directory)
        seconds, memory = measure(BIN / "rte", "report", directory)
        path = Path(directory, "report.html")
        print(
            f"written in {seconds:.1f} s with {memory:.0f} MiB: {path.stat().st_size / 1e6:.1f} MB"
        )
        with chromium.start() as browser:
            began = time.monotonic()
            chromium.load(browser, path)
            print(f"opened in {time.monotonic() - began:.1f} s")
            print(browser.find_element("css selector", ".facts").text)
            frames = [browser.execute_async_script(ZOOM, each) for each in [0.5] * 12 + [2] * 12]
            print(f"a zoom takes {median(frames):.0f} ms, and at most {max(frames):.0f} ms")


def profile(*counts):
    for calls in counts or (1_000_000, 10_000_000):
        plain, _ = run(2, calls)
        seconds, memory = run(2, calls, "--profile")
        print(
            f"{calls:,} calls: {plain:.1f} s plain, {seconds:.1f} s and {memory:.0f} MiB profiled"
        )


if __name__ == "__main__":
    if sys.argv[1:2] not in (["page"], ["profile"]):
        sys.exit(__doc__)
    {"page": page, "profile": profile}[sys.argv[1]](*map(int, sys.argv[2:]))
