"""Why a job ended, in words: one function for each kind of fault."""

from __future__ import annotations

import errno
import signal

from rte.base.errors import limit_remedy
from rte.base.processes import ending, signal_name
from rte.base.record import Record
from rte.launcher.daemon.program import NOT_FOUND
from rte.launcher.head import wording
from rte.protocol import pmi_wire

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Mapping, Sequence

    from rte.launcher.head.hosts import Host
    from rte.launcher.head.world import JobRank
    from rte.protocol.messages import Refusal

    End = Callable[["Cause"], object]  # how a watcher ends the job

TIMED_OUT = 110  # ETIMEDOUT, as Open MPI exits


class Cause(Record):
    """With no message, the job ends in silence."""

    status: int
    message: str = ""
    detail: str = ""  # shown as it is: a traceback, a stack, or what a host printed
    remedy: str = ""
    final: bool = False  # another attempt is not wanted, or cannot go better

    def __str__(self) -> str:
        parts = (self.message, self.detail.rstrip("\n"), self.remedy and f"  {self.remedy}")
        return "\n".join(filter(None, parts))


def raised(rank: JobRank, kind: str, traceback: str) -> Cause:
    remedy = _shipping(rank, "Install it") if kind == "ModuleNotFoundError" else ""
    if rank.world.spec.torch and rank.world.spec.policy.gpus_per_rank and _lacks_device(traceback):
        remedy = (
            "With --gpus-per-rank a rank sees only its own GPUs, numbered from 0, so LOCAL_RANK "
            "is out of range. Leave that flag out, or call set_device(0)."
        )
    status = 128 + signal.SIGINT if kind == "KeyboardInterrupt" else 1
    message = f"{wording.placed(rank)} raised an exception:"
    return Cause(status, message, traceback, remedy, final=kind == "BdbQuit")  # pdb's `quit`


def _lacks_device(traceback: str) -> bool:
    """In CUDA's and HIP's words, or in those of PyTorch's own checks."""
    return any(
        "invalid device ordinal" in line or ("device" in line and "out of range" in line)
        for line in traceback.lower().splitlines()
    )


def _shipping(rank: JobRank, install: str) -> str:
    if rank.host.link.node.local:
        return ""
    return f"{install} on {rank.host.name}, or copy it there with --ship or --ship-env."


def exit_status(code: int) -> int:
    return 128 - code if code < 0 else code


def exited(rank: JobRank, code: int, out_of_memory: bool, crash: str, pmi: str) -> Cause:
    who, status = wording.placed(rank), exit_status(code)
    if out_of_memory:
        return Cause(
            status,
            f"{who} was killed by the out-of-memory killer (SIGKILL).",
            remedy="Put fewer ranks on each host, or ask for more memory.",
        )
    if code:
        # A shell, the dynamic loader and `python -m` say what they lack, but raise nothing.
        lacks = not rank.joined and (code == NOT_FOUND or (code == 1 and "-m" in rank.app.argv))
        remedy = _shipping(rank, "If something was not found, install it") if lacks else ""
        if pmi == "pmi1" and not rank.joined and not lacks:
            remedy = "If it is a program of Open MPI, it needs PMIx: leave out --pmi."
        return Cause(status, f"{who} {ending(code)}.", crash, remedy)
    return left_unfinalized(rank, crash)


def left_unfinalized(rank: JobRank, crash: str) -> Cause:
    message = f"{wording.placed(rank)} ended without calling Finalize, which the others wait for."
    remedy = "Leave by returning or by sys.exit, not os._exit; a wrapper should pass on the status."
    return Cause(1, message, crash, "" if crash else remedy)


def exiting(rank: JobRank, status: int) -> Cause:
    message = f"{wording.placed(rank)} exited with status {status}, but Python waited for "
    return Cause(status, f"{message}{rank.awaits}.")


def left_before_init(rank: JobRank) -> Cause:
    if rank.programs:
        return Cause(
            1,
            f"{wording.placed(rank)} has exited, but others have started one more MPI program.",
            remedy="Run it on every rank, or set RTE_SINGLETON=1 for a program that works alone.",
        )
    return Cause(
        1,
        f"{wording.placed(rank)} exited without calling Init, which the others wait for.",
        remedy="If any rank of a job uses MPI, all must.",
    )


def read_abort(request: Mapping[str, str]) -> tuple[int, str]:
    """Return its code, and its reason if the runtime has asked for it."""
    try:
        return int(request["exitcode"]), pmi_wire.unescape(request.get("rte_reason", ""))
    except (KeyError, ValueError):
        return 1, ""


def aborted(rank: JobRank, request: Mapping[str, str], is_test_run: bool) -> Cause:
    """The code of `Abort()` is 0, but tests that it cuts short have not passed."""
    code, reason = read_abort(request)
    what = f"ended the job: {reason}" if reason else f"called Abort with code {code}."
    status = code % 256 or int(code != 0 or is_test_run)
    return Cause(status, f"{wording.placed(rank)} {what}", remedy=limit_remedy(reason))


def unserved(rank: JobRank, reason: str, remedy: str) -> Cause:
    return Cause(1, f"{wording.placed(rank)} {reason}.", remedy=remedy, final=True)


def cannot_recover(rank: JobRank, mpi: str) -> Cause:
    reason = f"uses {mpi}, but only rte's own MPI can go on after a failure"
    return unserved(rank, reason, "Build it with `rte cc`, or leave out the flag.")


def within_init(cause: Cause) -> Cause:
    return cause.replace(message=f"{cause.message} A job cannot outlive a loss within Init.")


def abandoned(ranks: Sequence[JobRank], why: str) -> Cause:
    return Cause(1, f"ended {wording.placed(*ranks)}, since Spawn has failed: {why}.")


def left_before_agreeing(waiter: JobRank, finished: JobRank) -> Cause:
    return Cause(
        1,
        f"deadlock: {wording.placed(waiter)} waits in Agree or Shrink for "
        f"{wording.placed(finished)}, which has finished without calling it.",
        remedy="All living members must make that call, also on a communicator that is revoked.",
    )


def second_program_recorded(rank: JobRank) -> Cause:
    reason = "has started a second MPI program, but a trace, profile or simulation holds one"
    return unserved(rank, reason, "Give each an mpirun of its own.")


def mixed_mpis(one: tuple[JobRank, str], other: tuple[JobRank, str]) -> Cause:
    uses = [f"{wording.placed(rank)} uses {mpi}" for rank, mpi in (one, other)]
    remedy = "Build all programs with one MPI. --mpi system lets mpi4py use that one too."
    message = f"{uses[0]}, but {uses[1]}. They cannot talk to each other."
    return Cause(1, message, remedy=remedy, final=True)


def refused(refusals: Mapping[Host, Refusal]) -> Cause:
    """List every host that could not start its ranks, those with one reason together."""
    hosts: dict[str, list[str]] = {}
    for host, (reason, _, _) in refusals.items():
        hosts.setdefault(reason, []).append(host.name)
    lines = [f"on {wording.hosts(names)}, {reason}." for reason, names in hosts.items()]
    _, remedies, statuses = zip(*refusals.values(), strict=True)
    remedy = " ".join(filter(None, dict.fromkeys(remedies)))
    return Cause(statuses[0], "\n  ".join(lines), remedy=remedy, final=True)


def host_lost(host: Host, ranks: Sequence[JobRank]) -> Cause:
    with_it = f", and with it {wording.ranks(ranks)}" if ranks else ""
    remedy = ""
    if "silent" in host.loss:
        remedy = "Check the host and the network. --mca heartbeat_timeout SECONDS waits longer."
    printed = "".join(f"  {line}\n" for line in host.link.printed().splitlines())
    return Cause(1, f"lost the daemon on {host.name}{with_it}: {host.loss}.", printed, remedy)


def signalled(number: int, host: Host | None = None) -> Cause:
    who = f"the daemon on {host.name} got" if host else "ended by"
    return Cause(128 + number, f"{who} {signal_name(number)}.", final=True)


def parent_killed(pid: int, code: int) -> Cause:
    return Cause(1, f"process {pid}, which spawned these ranks, {ending(code)}.", final=True)


def timed_out(seconds: float, stacks: str) -> Cause:
    message = f"the job reached its timeout of {seconds:g} s. Its ranks were here:"
    return Cause(TIMED_OUT, message, stacks, final=True)


def unwritable(what: str, error: OSError) -> Cause:
    if isinstance(error, BrokenPipeError):  # the reader has seen enough, as `head` does
        return Cause(128 + signal.SIGPIPE, final=True)
    reason = "nothing reads it" if error.errno == errno.ENXIO else error.strerror
    return Cause(1, f"cannot write the ranks' output to {what}: {reason}.", final=True)
