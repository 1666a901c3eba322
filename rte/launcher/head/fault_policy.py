"""What a job does about a fault: abort, restart or continue. These functions change nothing."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Final, Literal

    from rte.base.model import JobSpec
    from rte.launcher.head.hosts import Host
    from rte.launcher.head.state import JobState
    from rte.launcher.head.world import JobRank

    Verdict = Literal["abort", "restart", "continue"]

ABORT: Final = "abort"
RESTART: Final = "restart"
CONTINUE: Final = "continue"


def rank_ends(spec: JobSpec, state: JobState, rank: JobRank, code: int) -> Verdict:
    return ABORT if has_failed(spec, state, rank, code) and not can_spare(spec, rank) else CONTINUE


def has_failed(spec: JobSpec, state: JobState, rank: JobRank, code: int) -> bool:
    """`code` is what it has exited with, or is about to. A signal's is negative."""
    deserts = rank.programs > 0 and not rank.finalized and len(state.ranks) > 1
    fails = code > 0 and spec.params.flag("orte_abort_on_non_zero_status")
    return code < 0 or deserts or fails


def can_spare(spec: JobSpec, rank: JobRank) -> bool:
    """Within Init the others wait for it in ways that nothing can interrupt.

    The job can do without all of a spawned world, but not without the first.
    """
    return spec.params.recovers and (not rank.is_in_init or rank.world.index > 0)


def fails_spawn(spec: JobSpec, rank: JobRank) -> bool:
    """Whether its end means that the job goes on without its world, and that Spawn raises."""
    return spec.params.recovers and rank.world.index > 0 and (rank.is_in_init or not rank.programs)


def forgives_kills(spec: JobSpec) -> bool:
    """Under ULFM the program has been told of a kill, so the survivors' statuses speak for it."""
    return spec.params.flag("mpi_ft_enable")


def program_vanished(state: JobState) -> Verdict:
    """A lone rank's wrapper may deal with its program's death, since nobody waits for it."""
    return ABORT if len(state.ranks) > 1 else CONTINUE


def host_lost(state: JobState, host: Host) -> Verdict:
    """Even if its ranks have exited, some of their output may be missing."""
    had_ranks = any(rank.host is host and not rank.world.cancelled for rank in state.ranks)
    return ABORT if had_ranks else CONTINUE


def output_failed(state: JobState, error: OSError) -> Verdict:
    """A reader that leaves once the job is stopping has seen enough."""
    return CONTINUE if state.stopped_at and isinstance(error, BrokenPipeError) else ABORT


def attempt_over(spec: JobSpec, state: JobState) -> Verdict:
    if not state.status:
        return CONTINUE
    return RESTART if not state.final and spec.restarts < spec.max_restarts else ABORT
