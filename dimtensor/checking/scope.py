"""Evaluates postponed annotations, as the place where they were written would have."""

from __future__ import annotations

import collections.abc
import functools
import inspect
import re
import sys
import types
import typing
from dataclasses import dataclass
from typing import Any, TypeVar

from dimtensor import dims
from dimtensor.core import tensor

# What a name most likely is when it was imported only under `TYPE_CHECKING`.
_LIKELY = {
    name: getattr(module, name)
    for module in (typing, collections.abc, dims, tensor)
    for name in vars(module)["__all__"]
    if name in vars(module)
}
_TYPING_MODULES = ("typing", "typing_extensions")
# The text of an annotation that has a shape: ours, or jaxtyping's on any array.
_SHAPED = re.compile(
    r"(Tensor|\bSize)(\[|, *['\"])"
    r"|\b(B?Float|U?Int|Integer|Complex|Bool|Shaped|Num|Real|Inexact)\d*\[[\w.]+, *\\?['\"]"
)


@dataclass(frozen=True)
class Scope:
    """The names that an annotation may use."""

    module: dict[str, Any]
    local: dict[str, Any]

    @staticmethod
    def of(
        definition: Any, owner: type | None = None, local: dict[str, Any] | None = None
    ) -> Scope:
        """The scope of a class or a function. `owner` is a method's class."""
        module = vars(sys.modules.get(definition.__module__, types))
        names = dict(local or {})
        for holder in filter(None, (owner, definition)):
            if isinstance(holder, type):
                names |= {holder.__name__: holder, **_types_among(vars(holder))}
            for attribute in ("__parameters__", "__type_params__"):
                names |= {p.__name__: p for p in getattr(holder, attribute, ())}
        return Scope(getattr(inspect.unwrap(definition), "__globals__", module), names)

    def evaluate(self, annotation: Any) -> Any:
        """`annotation` with no strings left in it. A name that is not defined acts as a TypeVar."""
        holder = types.SimpleNamespace(__annotations__={"it": annotation})
        missing: dict[str, Any] = {}
        while True:
            try:
                return typing.get_type_hints(holder, self.module, self.local | missing)["it"]
            except NameError as error:
                if not error.name or error.name in missing:
                    raise
                missing[error.name] = _LIKELY.get(error.name) or _placeholder(error.name)
            except (TypeError, AttributeError, SyntaxError) as error:
                if not _SHAPED.search(str(annotation)):
                    return Any  # it is valid only to a type checker, and no shape is lost
                if unknown := [name for name in missing if name not in _LIKELY]:
                    reason = f"{annotation!r} uses {unknown[-1]}, which is not defined at run time"
                    raise TypeError(reason) from None
                raise TypeError(f"{annotation!r}: {error}") from error


@functools.lru_cache(maxsize=1024)
def _placeholder(name: str) -> Any:
    return typing.cast(Any, TypeVar)(name)


def enclosing_types(definition: Any) -> dict[str, Any]:
    """The types local to the functions and class bodies in which `definition` is being made."""
    names: dict[str, Any] = {}
    frame = inspect.currentframe() if "." in definition.__qualname__ else None
    while frame is not None:
        inside = definition.__qualname__.startswith(frame.f_code.co_qualname + ".")
        if inside and frame.f_globals.get("__name__") == definition.__module__:
            names = _types_among(frame.f_locals) | names
        frame = frame.f_back
    return names


def _types_among(names: collections.abc.Mapping[str, Any]) -> dict[str, Any]:
    """Only what an annotation can use, so that no tensor is kept alive."""
    kinds = (type, types.ModuleType, types.GenericAlias, types.UnionType)
    return {
        name: value
        for name, value in names.items()
        if isinstance(value, kinds) or type(value).__module__ in _TYPING_MODULES
    }
