"""The names under which the tables know a library's real functions, classes and constants."""

from __future__ import annotations

import functools
import sys
import types

from dimtensor.analysis.notebook import peeking
from dimtensor.analysis.reading.loader import BY_TABLE

_PUBLIC = """
    dimtensor dimtensor.fft dimtensor.linalg dimtensor.nn dimtensor.random
    einops einops.layers.torch einx jaxtyping typing typing_extensions
    numpy numpy.fft numpy.linalg numpy.random
    torch torch.autograd torch.fft torch.linalg torch.nn torch.nn.functional torch.utils.data
"""
"""Where users import from. An object's own `__module__` is often a private one."""


def has_table(module: str) -> bool:
    """Whether the source of a module is left alone, as the analysis has it built in."""
    package = module.partition(".")[0]
    return package in BY_TABLE or package in sys.stdlib_module_names


class Names:
    def of(self, thing: object) -> list[str]:
        """The dotted names that an object has in such modules."""
        module, name = _own_name(thing)
        own = [f"{module}.{name}"] if name and has_table(module) else []
        public = [*map(".".join, self._public.get(id(thing), ()))]
        return own if module == "builtins" and own else [*public, *own]

    @functools.cached_property
    def _public(self) -> dict[int, list[tuple[str, str]]]:
        found: dict[int, list[tuple[str, str]]] = {}
        for module in _PUBLIC.split():
            for name, value in list(peeking.globals_of(sys.modules.get(module)).items()):
                if name[0] != "_":
                    found.setdefault(id(value), []).append((module, name))
        return found


def _own_name(thing: object) -> tuple[str, str]:
    if peeking.is_a(thing, type):
        return peeking.name_of(thing)  # type: ignore[arg-type]
    if type(thing) is types.FunctionType:
        return peeking.home_of(thing), thing.__code__.co_qualname
    if type(thing) is types.BuiltinFunctionType and type(thing.__module__) is str:
        return thing.__module__.removeprefix("_"), thing.__name__
    return "", ""
