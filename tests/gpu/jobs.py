import os
import sysconfig
from pathlib import Path

from runtime.ranks import on_ranks

PATHS = {
    "default": (),
    "ipc": ("cuda_ipc",),
    "kernels": ("cuda_kernels",),
    "fast": ("cuda_ipc", "cuda_kernels"),
}


def on_gpus(*sizes, paths=("default", "fast"), needs=(), **options):
    """Like `on_ranks`, once for each of `paths`. `needs` names more fixtures."""

    def decorate(body):
        test = on_ranks(*sizes, **options)(body)
        if test is body:
            return body
        import pytest

        test = pytest.mark.usefixtures(*needs, "paths")(test)
        return pytest.mark.parametrize("paths", paths, indirect=True)(test)

    return decorate


def toolkit(name):
    """A file of the CUDA toolkit, from NVIDIA's wheels or an installation."""
    from testbed.needs import unavailable

    wheels = Path(sysconfig.get_path("platlib"), "nvidia/cu13")
    for root in wheels, Path(os.environ.get("CUDA_HOME", "/usr/local/cuda")):
        if (root / name).exists():
            return root / name
    return unavailable(f"needs the CUDA toolkit's {name}")
