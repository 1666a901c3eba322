"""Follow imports from module to module, and note which of them need rte's runtime or a C MPI."""

from __future__ import annotations

import os

from rte.launcher.mpi_choice import search, source
from rte.launcher.mpi_choice.files import names_in
from rte.launcher.mpi_choice.program import HANDLE_WORDS, WITHOUT_C_MPI, contents

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator

    from rte.base.elf import Libraries, Loader
    from rte.launcher.mpi_choice.program import Program

    Finding = tuple[str, str, Libraries]  # a kind, the module, and the MPIs that it links

NEEDS_RTE, NEEDS_C = "rte", "c"

_RUNTIME = ("rte.MPI.", "rte.tools.", "rte.declare_cost.", "rte.__main__.")
_POOL_MODULE = "mpi4py.futures"


class Walk:
    """Reads each module that an import is sure to run."""

    def __init__(self, program: Program, finder: search.Finder) -> None:
        self.program = program
        self.finder = finder
        self._loader: Loader | None = None
        self._read: dict[str, tuple[list[str], list[Finding]]] = {}

    @property
    def loader(self) -> Loader:
        if self._loader is None:
            from rte.base.elf import Loader

            self._loader = Loader(self.program.env, self.program.python)
        return self._loader

    def through(self, imports: Iterable[str]) -> Iterator[Finding]:
        pending = list(imports)
        seen = set()
        for name in pending:
            if name not in seen:
                seen.add(name)
                if name not in self._read:
                    self._read[name] = self.visit(name)
                more, findings = self._read[name]
                pending += more
                yield from findings

    def visit(self, name: str) -> tuple[list[str], list[Finding]]:
        """Return what importing a name imports in turn, and what it needs itself."""
        if f"{name}.".startswith(_RUNTIME):
            return [], [(NEEDS_RTE, name, ())]
        if self.is_skipped(name.partition(".")[0]):
            return [], []
        parent = name.rpartition(".")[0]
        file, directories = self.finder.locate(name)
        imports: list[str] = []
        findings: list[Finding] = []
        if file.endswith(".py"):
            summary = self.summarize(file)
            imports, findings = self.interpret(summary, name, name if directories else parent)
            file = self._extension_behind(file)
        if file and (libraries := self.loader.mpi_libraries(file)):
            findings.append((NEEDS_C, name.partition(".")[0], libraries))
        return [parent, *imports] if parent else imports, findings

    def is_skipped(self, top: str) -> bool:
        return top in WITHOUT_C_MPI

    def summarize(self, file: str) -> source.Summary:
        return source.summarize(contents(file), optional=False, main=False)

    def interpret(
        self, summary: source.Summary, name: str, package: str
    ) -> tuple[list[str], list[Finding]]:
        imports, words, _ = summary
        findings: list[Finding] = []
        if HANDLE_WORDS.intersection(words):
            findings.append((NEEDS_C, name.partition(".")[0] if package else name, ()))
        # mpirun can spawn only on its own runtime.
        pool_spawns = source.POOL_WORD in words and self.program.runner != _POOL_MODULE
        if pool_spawns or source.SPAWN_WORDS.intersection(words):
            findings.append((NEEDS_RTE, name, ()))
        return list(filter(None, (_absolute(each, package) for each in imports))), findings

    def _extension_behind(self, file: str) -> str:
        """petsc4py's PETSc.py, like its relatives, loads lib/ARCH/PETSc.so by hand."""
        directory, name = os.path.split(file.removesuffix(".py"))
        if name == "__init__" or not os.path.isdir(lib := f"{directory}/lib"):
            return ""
        stems = [os.path.join(lib, arch, name) for arch in ("", *names_in(lib))]
        found = self.finder.first_of(stems)[0]
        return found if found.endswith(".so") else ""


def _absolute(name: str, package: str) -> str:
    if not (level := len(name) - len(name.lstrip("."))):
        return name
    parts = package.split(".") if package else []
    return ".".join([*parts[: len(parts) - level + 1], name[level:]]) if level <= len(parts) else ""
