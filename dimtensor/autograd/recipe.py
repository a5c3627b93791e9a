"""Reads an op's `grad=` once, so that recording a call of it takes few steps."""

from __future__ import annotations

import dis
import functools
import inspect
import itertools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from dimtensor.core.op import Args, Grad, Kwargs, Op

CONTEXT = ("xp", "g", "wanted")
"""What a formula may ask for that is known only in the backward pass."""

_OUTLINE = frozenset({"dims", "dtype", "ndim", "shape", "size"})


@dataclass(frozen=True, slots=True)
class Formula:
    """One of an op's gradient functions, and the names that it asks for."""

    function: Callable[..., Any]
    inputs: tuple[str, ...]  # the parameters whose gradients it returns
    joint: bool
    values: tuple[str, ...]  # arguments, and `out`, whose elements it may read
    outlines: tuple[str, ...]  # those of which it reads only the shape or the dtype
    context: tuple[str, ...]  # of `xp`, `g` and `wanted`


class Recipe:
    """An op's formulas, by parameter."""

    def __init__(self, op: Op) -> None:
        self._op = op
        parameters = op.signature.parameters.values()
        self._variadic = any(p.kind in (p.VAR_POSITIONAL, p.VAR_KEYWORD) for p in parameters)
        self._names = tuple(p.name for p in parameters)
        self._defaults = {p.name: p.default for p in parameters if p.default is not p.empty}
        entries = {} if isinstance(op.grad, Grad) else op.grad
        self.formulas = [self._formula(key, function) for key, function in entries.items()]
        self.covered = frozenset(name for formula in self.formulas for name in formula.inputs)

    def bind(self, args: Args, kwargs: Kwargs) -> Kwargs:
        """As `Op.bind`, but quicker, for a call that is known to be valid."""
        if self._variadic:
            return self._op.bind(args, kwargs)
        bound = {**self._defaults, **kwargs}
        bound.update(zip(self._names, args, strict=False))
        return bound

    def _formula(self, key: str | tuple[str, ...], function: Callable[..., Any]) -> Formula:
        inputs = (key,) if isinstance(key, str) else key
        asked = inspect.signature(function).parameters
        context = tuple(name for name in asked if name in CONTEXT)
        saved = [name for name in asked if name == "out" or name in self._names]
        required = [name for name, p in asked.items() if p.default is p.empty]
        if unknown := {*inputs, *required} - {*self._names, *context, "out"}:
            names = ", ".join(sorted(unknown))
            raise TypeError(f"{self._op.name}: its gradient names {names}, which it does not take")
        outlines = tuple(name for name in saved if _reads_only_outline(function, name))
        values = tuple(name for name in saved if name not in outlines)
        return Formula(function, inputs, not isinstance(key, str), values, outlines, context)


recipe_of = functools.lru_cache(maxsize=4096)(Recipe)


def _reads_only_outline(function: Callable[..., Any], name: str) -> bool:
    """Whether each use of a parameter is like `x.shape`, so that its data need not be kept."""
    if not inspect.isfunction(function) or hasattr(function, "__wrapped__"):
        return False
    if name in function.__code__.co_cellvars:
        return False
    for this, following in itertools.pairwise(dis.get_instructions(function)):
        # From Python 3.13, one instruction may load two locals.
        loaded = this.argval if isinstance(this.argval, tuple) else (this.argval,)
        if "FAST" in this.opname and name in loaded:
            outline = following.opname == "LOAD_ATTR" and following.argval in _OUTLINE
            if not outline or name in loaded[:-1]:
                return False
    return True
