"""Builds the engine. Everything else about the package is in pyproject.toml."""

import os
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup

ENGINE = Path("rte/mpi/engine")
C_SOURCES = {"collective": ["kernels.c"]}

extensions = [
    Extension(
        f"rte.mpi.engine.{source.stem}",
        [str(source), *(str(ENGINE / name) for name in C_SOURCES.get(source.stem, []))],
        include_dirs=[str(ENGINE)],
        depends=[str(header) for header in ENGINE.glob("*.h")],
        extra_compile_args=["-O2", "-ftree-vectorize", "-fno-plt", "-g0"],
    )
    for source in sorted(ENGINE.glob("*.pyx"))
]
jobs = len(os.sched_getaffinity(0))
setup(
    ext_modules=cythonize(
        extensions,
        build_dir="build/cython",
        nthreads=jobs,
        compiler_directives={"language_level": 3, "cdivision": True, "auto_pickle": False},
    ),
    options={"build_ext": {"parallel": jobs}},
)
