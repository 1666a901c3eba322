"""What ``--ship`` copies: the working directory, less what git ignores."""

from __future__ import annotations

import os
import shutil
import subprocess
import tempfile

from rte.errors import RteError, UsageError

UNTRACKED = ("ls-files", "-z", "--others", "--exclude-standard")


def files() -> dict[str, str]:
    """Map each name to its path. Git also lists what was deleted, and pipes cannot be copied."""
    here = os.getcwd()
    if here in ("/", os.path.realpath(os.path.expanduser("~"))):
        raise UsageError(
            f"--ship would copy all of {here}.",
            remedy="Run from the project's own directory, or name files with --preload-files.",
        )
    if not shutil.which("git"):
        raise RteError(
            "--ship needs git to tell which files are ignored.",
            remedy="Install git, or name the files with --preload-files.",
        )
    names = [name for name in _unignored(here) if "__pycache__" not in name.split("/")]
    marks = [name for name in names if name.endswith("/pyvenv.cfg")]
    environments = tuple(mark.removesuffix("pyvenv.cfg") for mark in marks)
    paths = {name: os.path.join(here, name) for name in names if not name.startswith(environments)}
    kinds = (os.path.isfile, os.path.islink, os.path.isdir)
    return {name: path for name, path in paths.items() if any(kind(path) for kind in kinds)}


def _unignored(root: str) -> list[str]:
    """A name that ends in a slash is a directory, listed because it may be empty."""
    listed, directories = _ask_git(root)
    if not listed:  # there is no repository, or one that ignores this whole directory
        with tempfile.TemporaryDirectory() as empty:
            options = (f"--git-dir={empty}", f"--work-tree={root}")
            _git(root, *options, "init", "--quiet")
            listed, directories = _ask_git(root, *options)
    names = directories
    for name in listed:
        path = os.path.join(root, name)
        if os.path.isdir(path) and not os.path.islink(path):  # a repository of its own
            names += [os.path.join(name, inner) for inner in _unignored(path)]
        else:
            names.append(name)
    return names


def _ask_git(root: str, *options: str) -> tuple[list[str], list[str]]:
    tops = _git(root, *options, *UNTRACKED, "--directory")
    directories = [name for name in tops if name.endswith("/") and name != "./"]
    names = _git(root, *options, *UNTRACKED, "--cached")
    return [name for name in names if name != "./"], directories  # as an absent submodule has it


def _git(root: str, *words: str) -> list[str]:
    output = subprocess.run(["git", *words], cwd=root, capture_output=True).stdout
    return os.fsdecode(output).split("\0")[:-1]
