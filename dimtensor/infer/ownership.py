"""Whose a module or a class is: a library's, dimtensor's, or the user's."""

import sys


def package_of(module: object) -> str:
    return str(module).partition(".")[0]


def is_library(module: object) -> bool:
    """Whether a module is Python's or NumPy's, whose classes are taken to stay as they are."""
    return package_of(module) in sys.stdlib_module_names or package_of(module) == "numpy"


def is_machinery(cls: type) -> bool:
    """Whether a class is dimtensor's, and holds no setting of a user's as a layer does."""
    module = str(cls.__module__)
    users = (
        "dimtensor.nn.",
        "dimtensor.models.",
        "dimtensor.optim.",
        "dimtensor.compiler.compiling",
    )
    return package_of(module) == "dimtensor" and not module.startswith(users)
