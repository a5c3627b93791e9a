"""Builds the optional C extension. Everything else about the package is in pyproject.toml."""

import sysconfig
from pathlib import Path

from setuptools import Extension, setup

SOURCE = Path("dimtensor/kernels/csrc")

# No flag names a CPU: each instruction set's file switches the compiler over itself.
FLAGS = ["-std=gnu11", "-O2", "-g0", "-fno-math-errno", "-fvisibility=hidden", "-pthread"]

# Free-threaded Python has no stable ABI: setuptools refuses the tag, and the extension is left out.
WHEEL = {} if sysconfig.get_config_var("Py_GIL_DISABLED") else {"py_limited_api": "cp311"}

setup(
    ext_modules=[
        Extension(
            "dimtensor.kernels._native",
            sources=sorted(path.as_posix() for path in SOURCE.rglob("*.c")),
            depends=sorted(path.as_posix() for path in SOURCE.rglob("*.h")),
            extra_compile_args=FLAGS,
            extra_link_args=["-pthread"],
            libraries=["m"],
            py_limited_api=True,
            optional=True,  # without a compiler the install succeeds, and the portable path runs
        )
    ],
    options={"bdist_wheel": WHEEL},
)
