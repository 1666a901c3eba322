"""The advice that depends on the call at fault. None proposes what the call already does."""

from rte.report.charges import is_for_messages
from rte.report.trace.model import Site


def for_chain(site: Site, has_coordinator: bool) -> str:
    verb = _verb(site)
    if not is_for_messages(site):
        writing = site.kind == "file" or "gather" in verb
        order = " To write in order, use MPI.File, or Gather."
        return "Let all ranks do their work at once, before this call." + order * (not writing)
    if has_coordinator:
        return "Give every worker a task before you wait for a result, and take whichever is first."
    if "sendrecv" in verb or _is_nonblocking(site):
        first = "Let each rank compute and send before it waits for the rank before it."
    elif "send" in verb:
        return "Use Sendrecv, or post Irecv and Isend and then Waitall."
    else:
        first = "Compute and send before you receive, with Sendrecv or Isend and Irecv."
    return (
        f"{first} If each rank needs its neighbour's result, use Scan, or pass on smaller pieces."
    )


def for_volume(site: Site) -> str:
    if site.kind == "file":
        together = "_all" in site.name or "_ordered" in site.name
        advice = "Read and write less often, in larger pieces"
        return advice + ("." if together else ", with the calls ending in _all.")
    if site.name.rpartition(".")[2].islower():
        return "Lower-case calls pickle their data: pass arrays to the upper-case ones."
    if _is_nonblocking(site):
        return "Send less, or compute more between starting the transfer and completing it."
    if site.kind in ("p2p", "collective"):
        return "Send less, or start the transfer early with a nonblocking call."
    return "Move less data."


def for_latency(site: Site) -> str:
    if site.kind == "communicator":
        return "Do this once, and keep the communicator."
    if _is_nonblocking(site):
        return "Call it less often, or compute more between starting a request and completing it."
    if site.kind in ("p2p", "collective"):
        return "Call it less often, or use a nonblocking form and compute meanwhile."
    return "Call it less often."


def _verb(site: Site) -> str:
    return site.name.rpartition(".")[2].lower()


def _is_nonblocking(site: Site) -> bool:
    verb = _verb(site)
    return site.kind == "completion" or verb.startswith(("i", "start")) or verb.endswith("_init")
