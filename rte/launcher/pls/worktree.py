"""What ``--ship`` copies: the working directory, less what git ignores and what holds secrets."""

from __future__ import annotations

import os
import re
import shutil
import stat
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager

from rte.base.errors import RteError, UsageError
from rte.launcher.pls import jobdir

UNTRACKED = ("ls-files", "-z", "--others", "--exclude-standard")

_SECRET_NAME = re.compile(
    r"""( [^/]*\.env | \.env[._-](?!(.*\.)?(example|sample|template|dist)$)[^/]* | \.envrc
        | [._]netrc | \.pypirc | \.npmrc | \.pgpass | \.git-credentials | [^/]*\.(p12|pfx|keytab)
        | id_(rsa|dsa|ecdsa|ed25519)(_sk)? | \.(ssh|gnupg|aws)/.* | \.kube/config
        | \.docker/config\.json )""",
    re.VERBOSE,
)
# In PEM, OpenSSH's, PGP's and PuTTY's forms, alone or as a value in JSON, YAML or a script.
_PRIVATE_KEY = re.compile(
    rb"-----BEGIN [A-Z0-9 ]*PRIVATE KEY( BLOCK)?-----(\s|\\[rn])+\w|\APuTTY-User-Key-File-"
)
_LARGEST_KEY = 1 << 15
_MAY_QUOTE_A_KEY = (".py", ".md", ".rst")
_MARKS_OF_NO_USE = ("pyvenv.cfg", "CACHEDIR.TAG")  # in a directory that no job would miss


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


def is_secret(name: str) -> bool:
    """Know a file of credentials by its name, and a private key by its text."""
    try:
        status = os.lstat(name)
        if not stat.S_ISREG(status.st_mode):
            return False
        parts = name.split("/")
        if any(_SECRET_NAME.fullmatch("/".join(parts[start:])) for start in range(len(parts))):
            return True
        if status.st_size > _LARGEST_KEY or name.endswith(_MAY_QUOTE_A_KEY):
            return False
        with open(name, "rb", buffering=0) as file:
            return bool(_PRIVATE_KEY.search(file.read()))
    except OSError:  # the copy will say so
        return False


def ignored() -> list[str]:
    """Name what git ignores, a whole directory as one, less what no job would miss."""
    names = [name for name in _ignored(os.getcwd()) if not _is_of_no_use(name)]
    # Git lists the entries of a directory that ignores them itself, as .pytest_cache does.
    parents = {name: os.path.dirname(name.rstrip("/")) for name in names}
    return [name for name, parent in parents.items() if not (parent and _is_of_no_use(parent))]


def written_since(ctime_ns: int) -> dict[str, os.stat_result]:
    """Return what is new or changed, ignored or not: git usually ignores a job's checkpoints."""
    return {
        name: status
        for name, status in jobdir.scan(os.getcwd(), leave_out=_is_of_no_use)
        if status.st_ctime_ns >= ctime_ns and not is_secret(name)
    }


def _is_of_no_use(name: str) -> bool:
    return not {"__pycache__", ".git"}.isdisjoint(name.split("/")) or any(
        os.path.exists(os.path.join(name, mark)) for mark in _MARKS_OF_NO_USE
    )


@contextmanager
def _repository(root: str) -> Iterator[tuple[list[str], list[str], tuple[str, ...]]]:
    """Yield git's files and directories, and the options that make it see them."""
    listed, directories = _ask_git(root)
    if listed:
        yield listed, directories, ()
        return
    with tempfile.TemporaryDirectory() as empty:  # there is none, or it ignores all of `root`
        options = (f"--git-dir={empty}", f"--work-tree={root}")
        _git(root, *options, "init", "--quiet")
        yield *_ask_git(root, *options), options


def _unignored(root: str) -> list[str]:
    """A name that ends in a slash is a directory, listed because it may be empty."""
    with _repository(root) as (listed, names, _):
        for name in listed:
            if _is_repository(path := os.path.join(root, name)):
                names += [os.path.join(name, inner) for inner in _unignored(path)]
            else:
                names.append(name)
    return names


def _ignored(root: str) -> list[str]:
    with _repository(root) as (listed, _, options):
        found = _git(root, *options, *UNTRACKED, "--ignored", "--directory")
    # Git names a directory that holds only ignored files, and then each of them too.
    parents = {os.path.dirname(name.rstrip("/")) + "/" for name in found}
    names = [name for name in found if name not in parents and name != "./"]
    for name in listed:
        if _is_repository(path := os.path.join(root, name)):
            names += [os.path.join(name, inner) for inner in _ignored(path)]
    return names


def _is_repository(path: str) -> bool:
    """Git lists a directory among its files only if that is a repository of its own."""
    return os.path.isdir(path) and not os.path.islink(path)


def _ask_git(root: str, *options: str) -> tuple[list[str], list[str]]:
    tops = _git(root, *options, *UNTRACKED, "--directory")
    directories = [name for name in tops if name.endswith("/") and name != "./"]
    names = _git(root, *options, *UNTRACKED, "--cached")
    return [name for name in names if name != "./"], directories  # as an absent submodule has it


def _git(root: str, *words: str) -> list[str]:
    output = subprocess.run(["git", *words], cwd=root, capture_output=True).stdout
    return os.fsdecode(output).split("\0")[:-1]
