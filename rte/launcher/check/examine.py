"""Survey the hosts, and judge what they say against the host that mpirun runs on."""

from __future__ import annotations

import json
import os
import secrets
import shlex
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rte.base import rdma
from rte.base.errors import UsageError
from rte.base.model import App, HostFacts, JobSpec, Node
from rte.launcher import hostinfo, pls, rds
from rte.launcher.check import survey
from rte.launcher.check.imports import required_packages
from rte.launcher.mpi_choice.commands import environment_of
from rte.launcher.pls import programs
from rte.launcher.pls.failure import HostFailure, listed
from rte.launcher.pls.link import readable
from rte.launcher.pls.remote import step_timeout

PEERS_TRIED = 32  # by each host, so that a large cluster is not called from end to end
FABRIC_VARIABLES = ("FI_", "LD_LIBRARY_PATH", "LD_PRELOAD")
SHIP = "Copy it there, or run mpirun with --ship."


@dataclass(frozen=True)
class Problem:
    problem: str
    fix: str


@dataclass
class Report:
    """One host's row. A field stays None if the host could not be asked."""

    host: str
    access: str = "failed"  # or how it was reached: local, ssh or slurm
    python: str | None = None
    rte: str | None = None  # the version installed there
    rte_shipped: bool | None = None
    cores: int | None = None
    load: float | None = None
    gpu_models: list[str] | None = None  # one for each GPU
    gpu_driver: str | None = None  # the version of NVIDIA's
    has_directory: bool | None = None
    reached: int | None = None
    unreachable: list[str] | None = None
    fabric: str | None = None  # the provider and the card; None is TCP
    fabric_reached: int | None = None
    fabric_unreachable: list[str] | None = None
    why_tcp: str | None = None  # if it has an RDMA port, or the user has asked for a fabric
    locked_memory: int | None = None  # bytes; -1 is no limit
    packages: dict[str, str | None] | None = None  # versions; None is missing
    problems: list[Problem] = field(default_factory=list)


def examine(spec: JobSpec) -> list[Report]:
    """What the job's shipping flags would mend is no problem; but nothing is shipped for them."""
    request = _request(spec)
    nodes = rds.discover(spec, _no_probe).nodes
    reports = {node.name: Report(node.name) for node in nodes}
    timeout = step_timeout(spec) + 2 * survey.REACH_SECONDS
    launcher = pls.select(
        JobSpec(spec.apps, params=spec.params, remote_python=spec.remote_python), survey.__name__
    )
    try:
        links = []
        for node, outcome in zip(nodes, launcher.attempt(nodes), strict=True):
            if isinstance(outcome, HostFailure):
                said = "".join(f"\n| {line}" for line in outcome.last_lines())
                problem = Problem(outcome.cause + said, outcome.remedy_for(node.name))
                reports[node.name].problems.append(problem)
            else:
                links.append(outcome)
        job = _fabric_request(spec, len(links))
        facts = _ask(
            {link: request | {"fabric": job | {"rank": rank}} for rank, link in enumerate(links)},
            timeout,
        )
        contacts = {link: found["contact"] for link, found in facts.items() if found["contact"]}
        fabrics = {link: each["fabric"] for link, each in facts.items() if "name" in each["fabric"]}
        peers = {
            link: {
                "tcp": _peers(link, contacts),
                "fabric": _peers(link, fabrics) if link in fabrics else {},
            }
            for link in facts
        }
        missed = _ask(peers, timeout)
    finally:
        launcher.close()

    ours = survey.package_versions(request["packages"])
    for link in links:
        report = reports[link.node.name]
        if link in missed:
            report.access = "local" if link.node.local else launcher.component
            _record(report, link, facts[link], len(peers[link]["tcp"]), missed[link]["tcp"])
            _record_fabric(report, facts[link], len(peers[link]["fabric"]), missed[link]["fabric"])
            if not (spec.ship or spec.preload_binary):
                report.problems += _place_problems(facts[link], request)
            report.problems += _package_problems(
                ours if spec.ship_env else facts[link]["packages"], ours, link.python
            )
            if job["choice"]["tcp"]:
                report.problems += _network_problems(
                    facts[link], missed[link]["tcp"], peers[link]["tcp"]
                )
            elif report.why_tcp:
                report.problems.append(Problem(report.why_tcp, "Allow tcp in --mca btl."))
                report.why_tcp = None
        else:
            said = link.printed().rpartition("\n")[2]
            fix = "Check its load, and its file systems."
            report.problems.append(Problem(f"it stopped answering {said}".strip(), fix))
    return list(reports.values())


def _no_probe(nodes: Sequence[Node]) -> dict[str, HostFacts]:
    """Only the names matter, and a host that is down must get its row: so ours stand in."""
    return dict.fromkeys((node.name for node in nodes), HostFacts.from_json(hostinfo.gather()))


def _request(spec: JobSpec) -> dict[str, Any]:
    files = list(filter(None, map(_program, spec.apps)))
    scripts = [Path(file).resolve() for file in files if file.endswith(".py")]
    lowest = spec.params.integer("btl_tcp_port_min_v4")
    count = (spec.params.integer("btl_tcp_port_range_v4") or 65536) if lowest else 1
    packages = {name for script in scripts for name in required_packages(script)}
    return {
        "directory": os.path.abspath(spec.apps[0].wdir or ""),
        "programs": files,
        "packages": sorted(packages | {"mpi4py"} if spec.mpi == "system" else packages),
        "python_path": list(filter(None, os.environ.get("PYTHONPATH", "").split(":"))),
        "interfaces": [spec.params.text(f"btl_tcp_if_{way}") for way in ("include", "exclude")],
        "ports": (lowest, min(lowest + count, 65536)),
    }


def _fabric_request(spec: JobSpec, hosts: int) -> dict[str, Any]:
    values = {name: setting.text for name, setting in spec.params.settings.items()}
    variables = environment_of(spec.apps[0]).items()
    return {
        "choice": rdma.choose(lambda name: values.get(name, "")).as_dict(),
        "variables": {name: text for name, text in variables if name.startswith(FABRIC_VARIABLES)},
        "size": hosts,
        "secret": secrets.token_hex(40),
        "seconds": survey.REACH_SECONDS,
    }


def _program(app: App) -> str | None:
    """Return the path of an app's file, unless each host is to find its own on PATH."""
    found = programs.find(app)
    if found is None and (script := next((w for w in app.argv[:2] if w.endswith(".py")), None)):
        raise UsageError(f"there is no program {script}.", remedy="Check its path.")
    return found[1] if found and ("/" in app.argv[found[0]] or found[1].endswith(".py")) else None


def _ask(questions: Mapping[pls.Link, object], timeout: float) -> dict[pls.Link, Any]:
    """Put a question to each host, and return the answers of those that reply in time."""
    for link, question in questions.items():
        with suppress(OSError), open(link.write_fd, "w", closefd=False) as stream:
            print(json.dumps(question), file=stream)
    deadline = time.monotonic() + timeout
    answers = {}
    for link in questions:
        line = b""
        with suppress(OSError, ValueError):
            while not line.endswith(b"\n"):
                patience = max(deadline - time.monotonic(), 0.01)
                if not (data := readable(link.read_fd, patience) and os.read(link.read_fd, 65536)):
                    break
                line += data
            answers[link] = json.loads(line)
    return answers


def _peers(link: pls.Link, contacts: Mapping[pls.Link, Any]) -> dict[str, Any]:
    ring = list(contacts)
    place = ring.index(link) if link in contacts else -1
    others = [other for other in ring[place + 1 :] + ring[: place + 1] if other is not link]
    return {other.node.name: contacts[other] for other in others[:PEERS_TRIED]}


def _record(
    report: Report, link: pls.Link, facts: Mapping[str, Any], tried: int, missed: list[str]
) -> None:
    report.python, report.rte = facts["python"], facts["rte"]
    report.rte_shipped = any("/rte-" in path[path.rindex("/") :] for path in link.package_path)
    report.cores, report.load = facts["cores"], facts["load"]
    report.gpu_models, report.gpu_driver = facts["gpus"]
    report.has_directory = facts["directory"]
    report.reached, report.unreachable = tried - len(missed), sorted(missed)
    report.packages = {name: found and found[1] for name, found in facts["packages"].items()}


def _record_fabric(report: Report, facts: Mapping[str, Any], tried: int, missed: list[str]) -> None:
    report.locked_memory = -1 if facts["locked_memory"] is None else facts["locked_memory"]
    report.fabric, report.why_tcp = facts["fabric"].get("name"), facts["fabric"].get("failure")
    if report.fabric:
        report.fabric_reached, report.fabric_unreachable = tried - len(missed), sorted(missed)
    if missed:
        report.why_tcp = f"no message came back from {listed(missed)} by {report.fabric}"


def _place_problems(facts: Mapping[str, Any], request: Mapping[str, Any]) -> Iterator[Problem]:
    if not facts["directory"]:
        yield Problem(f"the working directory {request['directory']} is missing", SHIP)
    else:
        yield from (Problem(f"the program {path} is missing", SHIP) for path in facts["missing"])


def _package_problems(
    theirs: Mapping[str, Any], ours: Mapping[str, Any], python: str
) -> Iterator[Problem]:
    for name, found in theirs.items():
        if ours[name] is None:
            if found is None:
                yield Problem(
                    f"{name} is missing", f"Install the package that has it, for {python}."
                )
            continue
        distribution, version = ours[name]
        pinned = f"{distribution}=={version}" if version else distribution
        install = shlex.join([python, "-m", "pip", "install", pinned])
        fix = f"Run `{install}` there, or run mpirun with --ship-env."
        if found is None:
            yield Problem(f"{name} is missing", fix)
        elif found[1] != version:
            yield Problem(f"{name} is version {found[1] or '?'}, but {version or '?'} here", fix)


def _network_problems(
    facts: Mapping[str, Any], missed: Sequence[str], peers: Mapping[str, Any]
) -> Iterator[Problem]:
    ports = "--mca btl_tcp_port_min_v4 and btl_tcp_port_range_v4"
    if facts["contact"] is None:
        yield Problem("none of the ports for ranks is free", f"Choose others with {ports}.")
    for name in missed:
        if addresses := ", ".join(peers[name]["addresses"]):
            yield Problem(
                f"it cannot reach {name} (tried {addresses})",
                f"Let TCP through between the hosts; if only some ports are open, give {ports}.",
            )
        else:
            yield Problem(
                f"it cannot reach {name}, which offers no address but loopback",
                "Check that host's interfaces against btl_tcp_if_include and btl_tcp_if_exclude.",
            )
