"""``rte report``: one HTML file that needs nothing beside it."""

import hashlib
import shlex
import time
from base64 import b64encode
from importlib.resources import files
from pathlib import Path

import jinja2

from rte import __version__
from rte.base.errors import RteError
from rte.base.text import counted
from rte.report import figures, loading, tables
from rte.report.analysis import Analysis
from rte.report.drawing import drawing
from rte.report.summary import awaited

_SCRIPTS = ("columns", "figures", "lanes", "timeline", "flames", "matrix", "main")


def write_report(directory: Path, output: Path) -> None:
    with loading.uncollected():
        analysis = loading.analyse_trace(directory, loading.RECORDS_FOR_REPORT)
        page = _render(analysis, tables.launch_phases(directory))
    try:
        output.write_text(page, encoding="utf-8", errors="replace")
    except OSError as error:
        raise RteError(
            f"cannot write {output}: {error.strerror}.", "Name another file with --output."
        ) from None


def _render(analysis: Analysis, phases: list[tables.Phase]) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("rte", "templates/report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        duration=figures.duration,
        volume=figures.volume,
        percent=figures.percent,
        place=figures.place,
        awaited=awaited,
        counted=counted,
    )
    sources, job = files("rte") / "templates" / "report", analysis.trace.job
    script = "\n".join((sources / f"{name}.js").read_text("utf-8") for name in _SCRIPTS)
    return environment.get_template("page.html").render(
        version=__version__,
        command=" : ".join(map(shlex.join, job.get("command", ()))) or "An MPI job",
        started=time.localtime(job["started"]) if "started" in job else None,
        status=job.get("status"),
        analysis=analysis,
        lines=tables.by_line(analysis),
        calls=tables.by_call(analysis),
        regions=tables.by_region(analysis),
        sizes=tables.by_size(analysis),
        phases=phases,
        drawing=drawing(analysis),
        style=(sources / "style.css").read_text("utf-8"),
        script=script,
        script_hash=b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
