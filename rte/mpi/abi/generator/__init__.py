"""Writes mpi.h and libmpi's entry points from ../functions.txt. Only the build runs it."""

from pathlib import Path

from rte.mpi.abi.generator import entry_points, header, table


def generate(directory: Path) -> None:
    """Write mpi.h and entry_points.c. A file that would not change keeps its time."""
    functions = table.read(Path(__file__).parents[1] / "functions.txt")
    directory.mkdir(parents=True, exist_ok=True)
    for name, text in (
        ("mpi.h", header.write(functions)),
        ("entry_points.c", entry_points.write(functions)),
    ):
        if not (path := directory / name).exists() or path.read_text() != text:
            path.write_text(text)
