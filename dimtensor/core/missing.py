"""What a user is told who asks for one of NumPy's names that dimtensor does not have."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Callable
from typing import NoReturn

_INSTEAD = {
    "ndarray": "dt.Tensor",
    "asanyarray ascontiguousarray": "dt.asarray(x), or x.copy() for contiguous memory",
    "fromiter": "dt.asarray(list(items))",
    "copyto put putmask place": "x[...] = y, or x[key] = y",
    "compress extract": "x[mask]",
    "choose piecewise": "dt.select",
    "block": "dt.hstack and dt.vstack",
    "rollaxis": "dt.moveaxis",
    "ediff1d": "dt.diff",
    "divmod": "the built-in divmod",
    "fix": "dt.trunc",
    "bitwise_not": "dt.invert",
    "double float_": "dt.float64",
    "single": "dt.float32",
    "int_ long": "dt.int64",
    "issubdtype floating integer number": 'dt.isdtype(x.dtype, "real floating") and the like',
    "isscalar": "dt.ndim(x) == 0",
    "savez savez_compressed": "numpy.savez, which takes tensors",
    "lib": "numpy.lib, whose functions take tensors, and dt.asarray on the result",
    "multi_dot": "a @ b @ c",
    "RandomState": "dt.random.default_rng(seed)",
    "random_sample ranf sample": "dt.random.random",
    "assert_allclose assert_almost_equal assert_array_almost_equal assert_array_equal": (
        "dt.testing.assert_close, or numpy.testing, which takes tensors"
    ),
}


def no_attribute(module: str, name: str, instead: str | None = None) -> AttributeError:
    """The error for a name that `module` lacks, with what to use `instead` if there is anything."""
    message = f"module {module!r} has no attribute {name!r}"
    if instead is None:
        return AttributeError(message)
    # With `name` but no `obj`, a traceback adds no guess of its own, such as "array".
    return AttributeError(f"{message}; use {instead}", name=name)


def refuse(module: str, name: str) -> NoReturn:
    """Raise for a name that `module` lacks, with what to do if its twin in NumPy has it."""
    twin, instead = module.replace("dimtensor", "numpy"), None
    if name[0] != "_" and name in dir(importlib.import_module(twin)):
        usual = f"{twin}.{name}; NumPy's functions take tensors, and dt.asarray takes their result"
        instead = next((fix for names, fix in _INSTEAD.items() if name in names.split()), usual)
    raise no_attribute(module, name, instead)


def module_hooks(module: str) -> tuple[Callable[[str], NoReturn], Callable[[], list[str]]]:
    """The `__getattr__` and `__dir__` of a public submodule, which lists only what it exports."""
    return lambda name: refuse(module, name), lambda: sorted(sys.modules[module].__all__)
