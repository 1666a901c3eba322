"""Builds the compiled modules. Everything else about the package is in pyproject.toml."""

import os
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup

ENGINE = Path("rte/mpi/engine")
GENERATED = Path("build/cython")
SOURCES = sorted(Path("rte").rglob("*.pyx"))
C_SOURCES = {"collective": ["kernels.c"]}

extensions = [
    Extension(
        ".".join(source.with_suffix("").parts),
        [str(source), *(str(ENGINE / name) for name in C_SOURCES.get(source.stem, []))],
        include_dirs=[str(ENGINE)],
        depends=[str(header) for header in ENGINE.glob("*.h")],
        extra_compile_args=["-O2", "-ftree-vectorize", "-fno-plt", "-g0"],
    )
    for source in SOURCES
]
jobs = len(os.sched_getaffinity(0))
# Cython does not notice that a module depends on what it gets by `from . cimport name`.
newest_header = max(header.stat().st_mtime for header in ENGINE.glob("*.pxd"))
generated = [GENERATED / source.with_suffix(".c") for source in SOURCES]
is_stale = any(path.exists() and path.stat().st_mtime < newest_header for path in generated)
setup(
    ext_modules=cythonize(
        extensions,
        build_dir=str(GENERATED),
        force=is_stale,
        nthreads=jobs,
        compiler_directives={"language_level": 3, "cdivision": True, "auto_pickle": False},
    ),
    options={"build_ext": {"parallel": jobs}},
)
