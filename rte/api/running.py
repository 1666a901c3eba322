"""``rte.run``. mpirun is a process of its own, so the caller's signals are left alone."""

from __future__ import annotations

import codecs
import os
import selectors
import subprocess
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import closing
from typing import TypedDict, TypeVar, Unpack, overload

from rte.api.results import JobError, Result
from rte.api.words import Word, word, words
from rte.base import linux
from rte.batch import launch
from rte.batch.reports import Reports

Value = TypeVar("Value")


class Options(TypedDict, total=False):
    np: int | None
    hostfile: Word | None
    hosts: Sequence[str]
    env: Mapping[str, str] | None
    cwd: Word | None
    timeout: float | None
    flags: Sequence[Word]
    echo: bool


@overload
def run(
    target: Sequence[Word],
    /,
    *,
    args: Sequence[object] = (),
    check: bool = True,
    **options: Unpack[Options],
) -> Result: ...


@overload
def run(
    target: Callable[..., Value],
    /,
    *,
    args: Sequence[object] = (),
    as_is: bool = False,
    **options: Unpack[Options],
) -> list[Value]: ...


def run(
    target: Sequence[Word] | Callable[..., Value],
    /,
    *,
    args: Sequence[object] = (),
    check: bool = True,
    as_is: bool = False,
    np: int | None = None,
    hostfile: Word | None = None,
    hosts: Sequence[str] = (),
    env: Mapping[str, str] | None = None,
    cwd: Word | None = None,
    timeout: float | None = None,
    flags: Sequence[Word] = (),
    echo: bool = True,
) -> Result | list[Value]:
    """Run a command or a function on `np` ranks, and wait for it.

    A command, such as ``["prog.py", "input"]``, returns a `Result`; if it fails and `check` is on,
    `JobError` is raised. A function is called with `args`, and returns each rank's value in rank
    order, or raises the exception of the first rank to fail. A copy of the caller's rank or size in
    it becomes each rank's own or is refused, unless `as_is` is on.

    `env` adds variables for the ranks, and `flags` are more words for mpirun. With `echo`, output
    also goes to `sys.stdout` and `sys.stderr` as it comes.
    """
    named = {"-n": np, "--hostfile": hostfile, "--wdir": cwd, "--timeout": timeout}
    named["--host"] = (hosts if isinstance(hosts, str) else ",".join(hosts)) or None
    options = [word(each) for pair in named.items() if pair[1] is not None for each in pair]
    options += [each for name in env or () for each in ("-x", name)]  # values stay out of `ps`
    options += words(flags, "flags")
    if not callable(target):
        argv = [*options, "--", *words(target, "the command"), *words(args, "args")]
        result, cause = _launch(argv, env, b"", bytes, echo)
        if check and result.status:
            raise JobError(cause, result.status, result)
        return result

    if isinstance(args, str | bytes) or not isinstance(args, Iterable):
        raise TypeError(f"args must be a list of the function's arguments, such as [{args!r}]")

    from rte.api import call_imports, calls

    call = calls.Call(target, args, as_is)
    argv = [*options, "--stdin", "all", sys.executable, "-P", "-m", calls.__name__]
    env = {**(env or {}), **call_imports.variables(call_imports.names(target, args))}
    result, cause = _launch(argv, env, call.stdin, call.sift, echo)
    if result.status == 1 and (error := call.failure()):
        raise error
    if result.status or (values := call.values()) is None:
        cause = cause or "a rank exited before its function had returned."
        raise JobError(f"{cause}\n{call.traceback()}".strip(), result.status or 1, result)
    return values


def _launch(
    argv: Sequence[str],
    env: Mapping[str, str] | None,
    stdin: bytes,
    sift: Callable[[bytes], bytes],
    echo: bool,
) -> tuple[Result, str]:
    """Return the result, and the first cause if it is a failure."""
    added = {name: word(value) for name, value in (env or {}).items()}
    with closing(Reports()) as reports, open(linux.memfd_create("stdin"), "r+b") as given:
        given.write(stdin)
        given.seek(0)
        with subprocess.Popen(
            [*launch.mpirun(), *argv],
            stdin=given,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            env={**os.environ, **added, **reports.variables},
            start_new_session=True,  # an interrupt is for the caller, who then ends the job
        ) as mpirun:
            try:
                stdout, stderr = _read(mpirun, sift, echo)
            except BaseException:
                mpirun.terminate()
                mpirun.communicate()
                raise
        status = 128 - mpirun.returncode if mpirun.returncode < 0 else mpirun.returncode
        cause = reports.cause(status)
        if status and not cause:
            refusal = "" if reports.launches else stderr.strip().removeprefix("mpirun: ")
            cause = refusal or f"mpirun ended with status {status}."
    return Result(status, stdout, stderr), cause


def _read(mpirun: subprocess.Popen[bytes], sift: Callable[[bytes], bytes], echo: bool) -> list[str]:
    texts: dict[str, list[str]] = {"stdout": [], "stderr": []}
    decoders = {name: codecs.getincrementaldecoder("utf-8")("replace") for name in texts}
    with selectors.DefaultSelector() as selector:
        for name in texts:
            selector.register(getattr(mpirun, name), selectors.EVENT_READ, name)
        while selector.get_map():
            # A Ctrl-C just before the system call does not end it, and is raised only afterwards.
            for (pipe, fd, _, name), _ in selector.select(timeout=0.5):
                if not (data := os.read(fd, 1 << 20)):
                    selector.unregister(pipe)
                text = decoders[name].decode(sift(data) if name == "stdout" else data, not data)
                texts[name].append(text)
                if echo and text:
                    print(text, end="", file=getattr(sys, name), flush=True)
    return ["".join(pieces) for pieces in texts.values()]
