import os
import shutil

import pytest

SYSTEM_PATH = os.environ["PATH"] + ":/usr/sbin:/sbin"


def unavailable(reason):
    """Skip the test; but CI is meant to have everything, so there it fails."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def require(*programs, root=False):
    if root and os.geteuid() != 0:
        unavailable("needs root")
    if missing := [name for name in programs if not shutil.which(name, path=SYSTEM_PATH)]:
        unavailable(f"needs {', '.join(missing)}")
