"""Builds the compiled modules. Everything else about the package is in pyproject.toml."""

import os
import sys
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

sys.path.insert(0, str(Path(__file__).parent))
from rte.mpi.abi.generator import generate

ENGINE = Path("rte/mpi/engine")
BINDING = Path("rte/mpi/binding")
ABI = Path("rte/mpi/abi")
GENERATED = Path("build/cython")
GENERATED_ABI = Path("build/abi")
SOURCES = sorted(Path("rte").rglob("*.pyx"))
HEADERS = sorted(map(str, ENGINE.rglob("*.h")))
ABI_HEADERS = [*HEADERS, *sorted(map(str, ABI.glob("src/*.h")))]
IS_LEVEL_GIVEN = any(flag.startswith("-O") for flag in os.environ.get("CFLAGS", "").split())
FLAGS = [*["-O2"] * (not IS_LEVEL_GIVEN), "-ftree-vectorize", "-fno-plt", "-g0"]
# We rely on the standard library's thread safety as of 3.14. Before that, the GIL comes back on.
MODULE_FLAGS = [*FLAGS, f"-DCYTHON_FREETHREADING_COMPATIBLE={int(sys.version_info >= (3, 14))}"]
C_FLAGS = [*FLAGS, "-std=gnu11", "-D_GNU_SOURCE", "-fvisibility=hidden"]


def run_path(user: Path, *directories: Path) -> list[str]:
    return [f"$ORIGIN/{os.path.relpath(each, user)}" for each in directories]


class Library(Extension):
    """A plain shared library, which is named by its path in the package."""

    def __init__(
        self, path: Path, sources: list[Path], link: list[str], flags: tuple = (), **options
    ) -> None:
        self.file_name = path.name
        super().__init__(
            ".".join((*path.parent.parts, path.name.partition(".")[0])),
            sorted(map(str, sources)),
            extra_compile_args=[*C_FLAGS, *flags],
            extra_link_args=[f"-Wl,-soname,{path.name}", *link],
            **options,
        )


generate(GENERATED_ABI)
# Each may link those before it, and the modules any.
LIBRARIES = [
    Library(
        BINDING / "librte-engine.so",
        [*ENGINE.rglob("*.c")],
        ["-pthread", "-ldl", "-Wl,-Bsymbolic-functions"],
        depends=HEADERS,
    ),
    Library(
        ABI / "lib/libmpi.so.12",
        [*ABI.glob("src/*.c"), GENERATED_ABI / "entry_points.c"],
        ["-pthread", "-ldl", "-lm", "-lrt", "-Wl,-z,nodelete"],
        depends=ABI_HEADERS,
        include_dirs=[str(ENGINE), str(ABI / "src"), str(GENERATED_ABI)],
        libraries=["rte-engine"],
        runtime_library_dirs=run_path(ABI / "lib", BINDING),
    ),
    Library(
        ABI / "lib/libmpich.so.12",
        [Path("rte/base/debian_soname.c")],
        ["-Wl,--no-as-needed", "-l:libmpi.so.12"],
        runtime_library_dirs=["$ORIGIN"],
    ),
    Library(
        ABI / "lib/librte-redirect.so",
        [Path("rte/base/redirect.c")],
        ["-nostdlib", "-Wl,--no-undefined"],
        flags=("-ffreestanding", "-fno-stack-protector"),
    ),
]


def module(source: Path) -> Extension:
    uses_engine = source.parts[1] in ("mpi", "sim")
    uses_libmpi = source.parent == ABI
    return Extension(
        ".".join(source.with_suffix("").parts),
        [str(source)],
        include_dirs=[str(ENGINE), *[str(ABI / "src")] * uses_libmpi],
        depends=ABI_HEADERS if uses_libmpi else HEADERS * uses_engine,
        libraries=["rte-engine"] * uses_engine + [":libmpi.so.12"] * uses_libmpi,
        runtime_library_dirs=run_path(
            source.parent, *[BINDING] * uses_engine, *[ABI / "lib"] * uses_libmpi
        ),
        extra_compile_args=MODULE_FLAGS,
    )


class BuildLibrariesFirst(build_ext):
    def get_ext_filename(self, name: str) -> str:
        for library in LIBRARIES:
            if f".{library.name}".endswith(f".{name}"):  # setuptools also asks by the last part
                return os.path.join(*name.split(".")[:-1], library.file_name)
        return super().get_ext_filename(name)

    def build_extensions(self) -> None:
        for library in LIBRARIES:
            self.build_extension(library)
            directory = os.path.dirname(self.get_ext_fullpath(library.name))
            self.compiler.library_dirs.insert(0, directory)  # before any other MPI's
        self.add_files_for_compilers(Path(self.build_lib))
        everything = self.extensions
        self.extensions = [each for each in everything if each not in LIBRARIES]
        super().build_extensions()
        self.extensions = everything

    def add_files_for_compilers(self, root: Path) -> None:
        self.mkpath(str(root / ABI / "include"))
        self.copy_file(str(GENERATED_ABI / "mpi.h"), str(root / ABI / "include"))
        # Programs for Open MPI find the MPIX_ names there.
        (root / ABI / "include/mpi-ext.h").write_text('#include "mpi.h"\n')
        # A linker script for -lrte-mpi. Build systems want a name in .so, and wheels hold no links.
        (root / ABI / "lib/librte-mpi.so").write_text("INPUT(libmpi.so.12 libmpich.so.12)\n")

    def copy_extensions_to_source(self) -> None:
        """For an editable install."""
        self.mkpath(str(ABI / "lib"))
        self.add_files_for_compilers(Path())
        super().copy_extensions_to_source()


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
    ext_modules=[*LIBRARIES, *modules],
    cmdclass={"build_ext": BuildLibrariesFirst},
    options={"build_ext": {"parallel": jobs}},
)
