"""Builds the compiled modules. Everything else about the package is in pyproject.toml."""

import os
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

ENGINE = Path("rte/mpi/engine")
BINDING = Path("rte/mpi/binding")
GENERATED = Path("build/cython")
SOURCES = sorted(Path("rte").rglob("*.pyx"))
HEADERS = sorted(map(str, ENGINE.rglob("*.h")))
FLAGS = ["-O2", "-ftree-vectorize", "-fno-plt", "-g0"]

# A plain shared library, which the binding's modules link to and which lies beside them.
library = Extension(
    "rte.mpi.binding.librte-engine",
    sorted(map(str, ENGINE.rglob("*.c"))),
    depends=HEADERS,
    extra_compile_args=[*FLAGS, "-std=gnu11", "-D_GNU_SOURCE", "-fvisibility=hidden"],
    extra_link_args=["-pthread", "-ldl", "-Wl,-Bsymbolic-functions"],
)


def module(source: Path) -> Extension:
    uses_engine = source.parts[1] in ("mpi", "sim")
    return Extension(
        ".".join(source.with_suffix("").parts),
        [str(source)],
        include_dirs=[str(ENGINE)],
        depends=HEADERS * uses_engine,
        libraries=["rte-engine"] * uses_engine,
        runtime_library_dirs=[f"$ORIGIN/{os.path.relpath(BINDING, source.parent)}"] * uses_engine,
        extra_compile_args=FLAGS,
    )


class BuildLibraryFirst(build_ext):
    def get_ext_filename(self, name: str) -> str:
        if name.endswith("librte-engine"):
            return name.replace(".", "/") + ".so"
        return super().get_ext_filename(name)

    def build_extensions(self) -> None:
        self.build_extension(library)
        self.compiler.add_library_dir(os.path.dirname(self.get_ext_fullpath(library.name)))
        everything = self.extensions
        self.extensions = [each for each in everything if each is not library]
        super().build_extensions()
        self.extensions = everything


jobs = len(os.sched_getaffinity(0))
# Cython does not notice that a module depends on what it gets by `from package cimport name`.
newest_declaration = max(path.stat().st_mtime for path in Path("rte").rglob("*.pxd"))
generated = [GENERATED / source.with_suffix(".c") for source in SOURCES]
modules = cythonize(
    list(map(module, SOURCES)),
    build_dir=str(GENERATED),
    force=any(path.exists() and path.stat().st_mtime < newest_declaration for path in generated),
    nthreads=jobs,
    compiler_directives={"language_level": 3, "cdivision": True, "auto_pickle": False},
)
setup(
    ext_modules=[library, *modules],
    cmdclass={"build_ext": BuildLibraryFirst},
    options={"build_ext": {"parallel": jobs}},
)
