"""A NumPy-like tensor library in which a shape bug is a type error.

>>> import dimtensor as dt
>>> class Batch(dt.Dim): ...
>>> (dt.zeros((Batch(2), 3)) @ dt.zeros((3, 5))).dims
(Batch(2), Const(5))
"""

import sys as _sys

# `python -m dimtensor` puts the current folder first on the path. It holds the code to check, whose
# own typing.py or numpy.py must not run, so it goes before anything is imported.
if _sys.argv[:1] == ["-m"] and not _sys.flags.safe_path:  # noqa: SIM102
    if _sys.orig_argv[-len(_sys.argv)] in ("dimtensor", "-mdimtensor"):
        del _sys.path[0]

import importlib as _importlib
import typing as _typing

if _typing.TYPE_CHECKING:
    from dimtensor import fft as fft
    from dimtensor import linalg as linalg
    from dimtensor import nn as nn
    from dimtensor import optim as optim
    from dimtensor import random as random
    from dimtensor import testing as testing
    from dimtensor._api import *  # noqa: F403
    from dimtensor._tools import *  # noqa: F403
else:
    # The names are loaded on first use. mypy imports this package to reach the plugin, and must
    # not wait for NumPy when it checks code without tensors.
    from dimtensor import _moved, matmul
    from dimtensor.system import forks as _forks

    # `matmul` is a package and a function. Python binds a package's name here on its first import
    # alone, which is now over, so the name is free for the function.
    del matmul

    _sys.meta_path.append(_moved.Finder())

    _SUBMODULES = ("fft", "linalg", "models", "nn", "optim", "random", "testing", "text")
    _PARTS = ("_api", "_tools")

    def _may_be_exported(name):
        return not name.startswith("_") or name.startswith("__array_")

    @_forks.imports
    def _exports(parts=_PARTS):
        names = {}
        for part in parts:
            names |= vars(_importlib.import_module(f"dimtensor.{part}"))
        return {name: value for name, value in names.items() if _may_be_exported(name)}

    @_forks.imports
    def __getattr__(name):
        # Ops import `kernels` while they load, when the names are not all there yet.
        if name in _SUBMODULES or name == "kernels":
            return _importlib.import_module(f"dimtensor.{name}")
        if name == "__all__":
            return [*sorted(n for n in _exports() if n[0] != "_"), *_SUBMODULES]
        if _may_be_exported(name):
            for part in _PARTS:
                globals().update(_exports([part]))
                if name in globals():
                    return globals()[name]
        _importlib.import_module("dimtensor._missing").refuse(__name__, name)

    def __dir__():
        return sorted({*_exports(), *_SUBMODULES, "__version__"})

    def load_ipython_extension(shell):
        """What `%load_ext dimtensor` calls."""
        _importlib.import_module("dimtensor.tools.ipython").load(shell)

    def unload_ipython_extension(shell):
        _importlib.import_module("dimtensor.tools.ipython").unload(shell)


__version__ = "0.1.0"
