"""Which word of a command line is the program, and where that lies once it has been shipped."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Mapping

from rte.base.model import App

PATH_VARIABLES = ("PATH", "PYTHONPATH", "LD_LIBRARY_PATH", "VIRTUAL_ENV", "RTE_CODE_ROOT")


def physical(path: str) -> str:
    """Spell a path as `os.getcwd` would its directory; the last part may be a link."""
    directory, name = os.path.split(os.path.abspath(path))
    return os.path.join(os.path.realpath(directory), name)


def shipped_name(path: str) -> str:
    """A file under mpirun's directory keeps its place there; any other arrives at the top."""
    name = os.path.relpath(physical(path))
    return os.path.basename(path) if name.split("/")[0] == ".." else name


def find(app: App) -> tuple[int, str] | None:
    """Return the index in `argv` and the path of the program, or of Python's script."""
    index = 0
    if re.fullmatch(r"python[\d.]*", os.path.basename(app.argv[0])):
        index = 1
        while index < len(app.argv) and app.argv[index].startswith("-"):
            if app.argv[index][:2] in ("-c", "-m"):
                return None
            index += 2 if app.argv[index] in ("-W", "-X") else 1
    if index >= len(app.argv):
        return None
    path = os.path.abspath(os.path.join(app.wdir or "", app.argv[index]))
    if os.path.isfile(path):
        return index, path
    on_path = _which(app) if index == 0 else None
    return (0, on_path) if on_path else None


def relocate(app: App, moves: Mapping[str, str], workdir: str | None) -> App:
    """Return the app as it must be started on a host where some paths have moved."""

    def moved(path: str) -> str:
        for spelling in (path, physical(path), os.path.realpath(path)) if path[:1] == "/" else ():
            inside = [old for old in moves if f"{spelling}/".startswith(f"{old}/")]
            if old := max(inside, key=len, default=None):
                return moves[old] + spelling[len(old) :]
        return path

    argv = list(app.argv)
    if (command := _which(app)) and moved(command) != command:
        argv[0] = moved(command)
    if (found := find(app)) and (workdir or moved(found[1]) != found[1]):
        argv[found[0]] = moved(found[1])
    wdir = moved(os.path.abspath(app.wdir)) if app.wdir else workdir
    env = dict(app.env)
    for name in PATH_VARIABLES:
        value = env.get(name) or (os.environ.get(name, "") if app.inherit_env else "")
        if (new := ":".join(map(moved, value.split(":")))) != value:
            env[name] = new
    return app.replace(argv=tuple(argv), wdir=wdir, env=env)


def restore(app: App, workdir: str) -> App:
    """Undo `relocate` for an app that a rank has worded in its host's copy of the directory."""

    def at_home(path: str) -> str:
        return os.getcwd() + path[len(workdir) :] if f"{path}/".startswith(f"{workdir}/") else path

    app = app.replace(wdir=app.wdir and at_home(app.wdir))
    argv = list(app.argv)
    if found := find(app.replace(argv=tuple(map(at_home, argv)))):
        argv[found[0]] = at_home(argv[found[0]])
    return app.replace(argv=tuple(argv))


def _which(app: App) -> str | None:
    search = os.pathsep.join([*app.path, app.env.get("PATH") or os.environ.get("PATH", "")])
    found = shutil.which(app.argv[0], path=search)
    return found and os.path.abspath(found)
