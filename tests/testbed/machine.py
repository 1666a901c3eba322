"""An emulated machine with a kernel of its own, for what few CI hosts allow.

It sees this one's files, read-only, and has no network but its loopback. /run can be written.
"""

import platform
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

from testbed.needs import SYSTEM_PATH, require, unavailable

TREE = Path(__file__).parents[2] / ".venv-nfs"

_MODULES = ["virtio_pci", "9pnet_virtio", "9p"]

_INIT = """#!/busybox sh
for module in {modules}; do /busybox insmod /$module; done
/busybox mount -t 9p -o ro,trans=virtio,cache=loose,msize=262144 files /host
/busybox mount -t tmpfs run /host/run
/busybox cp /session /host/run
/busybox chroot /host /bin/sh -e /run/session
echo "the session ended with status $?"
/busybox poweroff -f
"""

_SESSION = """
export PATH={tree}/sbin:{tree}/usr/sbin:/usr/sbin:/usr/bin TMPDIR=/run HOME=/run
mount -t proc proc /proc
mount -t sysfs sys /sys
mount -t devtmpfs dev /dev
ip link set lo up
{setup}
{command}
"""


def start(runner, modules, setup, command):
    """Load the kernel's `modules`, and run the shell's lines `setup` and then the words `command`.

    Return it as a job of this `harness.Mpirun`.
    """
    if platform.machine() != "x86_64":
        pytest.skip("the machine is made only on x86-64")
    require("qemu-system-x86_64", "modprobe")
    if not TREE.exists():
        unavailable("needs the kernel that .ci/nfs unpacks")
    [kernel] = TREE.glob("boot/vmlinuz-*")
    session = _SESSION.format(
        tree=shlex.quote(str(TREE)), setup=setup, command=shlex.join(map(str, command))
    )
    release = kernel.name.removeprefix("vmlinuz-")
    initramfs = _make_initramfs(runner.directory, release, [*_MODULES, *modules], session)
    return runner.command(
        *("qemu-system-x86_64", "-nodefaults", "-no-reboot", "-display", "none", "-m", 1024),
        *("-cpu", "max", "-serial", "stdio", "-kernel", kernel, "-initrd", initramfs),
        *("-append", "console=ttyS0 loglevel=1 panic=-1 no_timer_check mitigations=off"),
        *(
            "-virtfs",
            "local,path=/,mount_tag=files,readonly=on,security_model=none,multidevs=remap",
        ),
    )


def succeeded(job):
    return "the session ended with status 0" in job.stdout


def _make_initramfs(directory, release, wanted, session):
    root = directory / "initramfs"
    (root / "host").mkdir(parents=True)
    busybox = shutil.copy(TREE / "bin/busybox", root)
    modprobe = [shutil.which("modprobe", path=SYSTEM_PATH), "-d", TREE, "-S", release]
    steps = subprocess.check_output([*modprobe, "--show-depends", "--all", *wanted], text=True)
    paths = dict.fromkeys(line.split()[1] for line in steps.splitlines() if "insmod" in line)
    modules = [Path(shutil.copy(path, root)).name for path in paths]
    (root / "init").write_text(_INIT.format(modules=" ".join(modules)))
    (root / "init").chmod(0o755)
    (root / "session").write_text(session)
    names = "\n".join(entry.name for entry in root.iterdir()).encode()
    archive = directory / "initramfs.cpio"
    subprocess.run(
        [busybox, "cpio", "-oH", "newc", "-F", archive], input=names, cwd=root, check=True
    )
    return archive
