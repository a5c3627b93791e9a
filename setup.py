"""Builds the optional C extension. Everything else about the package is in pyproject.toml."""

from pathlib import Path

from setuptools import Extension, setup

SOURCE = Path("dimtensor/kernels/csrc")

# No flag names a CPU: each instruction set's file switches the compiler over itself.
FLAGS = ["-std=gnu11", "-O2", "-g0", "-fno-math-errno", "-fvisibility=hidden", "-pthread"]

setup(
    ext_modules=[
        Extension(
            "dimtensor.kernels._native",
            sources=sorted(path.as_posix() for path in SOURCE.glob("*.c")),
            depends=sorted(path.as_posix() for path in SOURCE.rglob("*.h")),
            extra_compile_args=FLAGS,
            extra_link_args=["-pthread"],
            libraries=["m"],
            py_limited_api=True,
            optional=True,  # without a compiler the install succeeds, and the portable path runs
        )
    ],
    options={"bdist_wheel": {"py_limited_api": "cp311"}},
)
