"""Python's builtins and standard library, as far as shapes pass through them."""

from dimtensor.analysis.libraries.python import (
    containers,
    functional,
    iteration,
    numbers,
    records,
    reflection,
    typing_names,
)

__all__ = [
    "containers",
    "functional",
    "iteration",
    "numbers",
    "records",
    "reflection",
    "typing_names",
]
