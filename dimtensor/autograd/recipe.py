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
    asked: tuple[str, ...]
    values: tuple[str, ...]  # of the arguments and `out`, those whose elements it may read
    outlines: tuple[str, ...]  # those of which it reads only the shape or the dtype


@dataclass(frozen=True, slots=True)
class Needs:
    """What a call needs for the gradients of its tracked arguments, or why it has none."""

    formulas: tuple[Formula, ...] = ()
    values: frozenset[str] = frozenset()
    outlines: frozenset[str] = frozenset()
    fault: str | None = None


class Recipe:
    """An op's formulas, by parameter."""

    def __init__(self, op: Op) -> None:
        self.op = op
        parameters = op.signature.parameters.values()
        self._variadic = any(p.kind in (p.VAR_POSITIONAL, p.VAR_KEYWORD) for p in parameters)
        self._names = tuple(p.name for p in parameters)
        self._defaults = {p.name: p.default for p in parameters if p.default is not p.empty}
        entries = {} if isinstance(op.grad, Grad) else op.grad
        self._formulas = [self._formula(key, function) for key, function in entries.items()]
        self.needs = functools.cache(self._needs)

    def bind(self, args: Args, kwargs: Kwargs) -> Kwargs:
        """As `Op.bind`, but quicker, as it leaves it to the op to refuse a wrong call."""
        if self._variadic:
            return self.op.bind(args, kwargs)
        bound = {**self._defaults, **kwargs}
        for name, value in zip(self._names, args):  # noqa: B905 (a keyword would triple its cost)
            bound[name] = value
        return bound

    def _needs(self, *tracked: str) -> Needs:
        if self.op.grad is Grad.MISSING:
            return Needs(fault="this op has no gradient; detach its input if none is to flow")
        formulas = tuple(f for f in self._formulas if set(f.inputs).intersection(tracked))
        if missing := " or ".join(sorted(set(tracked).difference(*(f.inputs for f in formulas)))):
            return Needs(
                fault=f"this op has no gradient for {missing}; detach it if none is to flow"
            )
        values = frozenset(name for formula in formulas for name in formula.values)
        outlines = frozenset(name for formula in formulas for name in formula.outlines)
        return Needs(formulas, values, outlines - values)

    def _formula(self, key: str | tuple[str, ...], function: Callable[..., Any]) -> Formula:
        inputs = (key,) if isinstance(key, str) else key
        parameters = inspect.signature(function).parameters
        known = {*self._names, *CONTEXT, "out"}
        required = [name for name, p in parameters.items() if p.default is p.empty]
        if unknown := ", ".join(sorted({*inputs, *required} - known)):
            raise TypeError(f"{self.op.name}: its gradient names {unknown}, which it does not take")
        asked = tuple(name for name in parameters if name in known)
        saved = [name for name in asked if name not in CONTEXT]
        outlines = tuple(name for name in saved if _reads_only_outline(function, name))
        values = tuple(name for name in saved if name not in outlines)
        return Formula(function, inputs, not isinstance(key, str), asked, values, outlines)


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
