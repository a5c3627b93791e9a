"""jaxtyping's `Float[Tensor, "batch seq d"]`, held to DimEq like any other annotation.

Only the annotation's attributes are read, so jaxtyping itself is never imported.
"""

from __future__ import annotations

import functools
from typing import Any

from dimtensor.checking.call import CALL
from dimtensor.checking.checks import Check
from dimtensor.core.tensor import Tensor
from dimtensor.dims import DynDim, ShapeError
from dimtensor.shapes import algebra
from dimtensor.shapes.axis_strings import Axis, Formula
from dimtensor.shapes.binding import Bindings, align
from dimtensor.shapes.rules.basics import is_one
from dimtensor.shapes.rules.broadcasting import broadcast, stretch
from dimtensor.shapes.spec import KindError, Run, show_shape
from dimtensor.shapes.unknown import UNKNOWN


def is_jaxtyping(hint: Any) -> bool:
    """Whether `hint` is one of jaxtyping's array annotations."""
    return type(hint).__module__.startswith("jaxtyping.") and hasattr(hint, "dim_str")


class JaxtypingCheck(Check):
    """A name acts as a TypeVar, and `*name` as a TypeVarTuple. The array may be of any library."""

    def __init__(self, hint: Any) -> None:
        self.accepts = object if hint.array_type is Any else hint.array_type
        # `dtypes` is narrower than `dtype` in `Shaped[Float[Tensor, "d"], "b"]`.
        any_shape = hint.dtype[hint.array_type, "..."]
        self.any_shape = type(hint)(hint.__name__, (any_shape,), {"dtypes": hint.dtypes})
        self.words = hint.dim_str.split()

    def key(self, value: Any, /) -> object:
        if isinstance(value, Tensor):
            return value._spec
        return type(value), tuple(value.shape), value.dtype

    def match(self, value: Any, bindings: Bindings, where: str) -> list[Bindings]:
        if reason := self.any_shape.__instancecheck_str__(value):
            raise KindError(f"{where}: {reason}")
        dims = value.dims if isinstance(value, Tensor) else tuple(map(DynDim, value.shape))
        call = CALL.get()
        axes = [_axis(call.fill(word) if "{" in word else word, call.leaf) for word in self.words]
        pattern = [axis.dim for axis in axes]
        align(pattern, len(dims), where)
        extra, place = len(dims) - len(pattern), 0
        for at, axis in enumerate(axes):
            if isinstance(axis.dim, Run):
                if axis.stretches:
                    _stretch_run(axis.dim, dims[at : at + extra + 1], bindings, where)
                    pattern[at] = Run()
                place = extra
            elif axis.stretches and is_one(dims[at + place]):
                pattern[at] = UNKNOWN
            elif axis.formula:
                bindings.match_formula(
                    axis.formula, dims[at + place], f"axis {at + place} of {where}"
                )
        bindings.match_shape(pattern, dims, where)
        for axis in axes:
            if isinstance(axis.dim, Run):
                _compare_runs(axis.dim, bindings)
        return [bindings]


def _stretch_run(run: Run, dims: Any, bindings: Bindings, where: str) -> None:
    """Broadcast `dims` with all that `*#name` has stood for."""
    known, source = bindings.runs.get(("#", run.key), ((), where))
    try:
        joint: Any = tuple(broadcast(known, dims))
    except ShapeError:
        found = f"{show_shape(known)} in {source}, but {show_shape(dims)} in {where}"
        raise ShapeError(f"*#{run.name} is {found}, which do not broadcast") from None
    bindings.runs["#", run.key] = joint, source


def _compare_runs(run: Run, bindings: Bindings) -> None:
    """What `*#name` stands for must stretch to what `*name` does."""
    if run.key in bindings.runs and ("#", run.key) in bindings.runs:
        (loose, here), (exact, there) = bindings.runs["#", run.key], bindings.runs[run.key]
        try:
            stretch(loose, exact)
        except ShapeError:
            found = f"{show_shape(loose)} in {here}, which does not stretch to {show_shape(exact)}"
            raise ShapeError(f"*#{run.name} is {found} in {there}") from None


class _Axis(Axis):
    """A word of a dim string, with the dim or the run that it binds."""

    def __init__(self, word: str, leaf: str) -> None:
        super().__init__(word)
        if self.per_leaf and not leaf:
            raise TypeError(f'the axis {word!r} needs a PyTree with a structure, PyTree[..., "T"]')
        if self.per_leaf:
            self.text, self.anonymous = f"{self.text} of {leaf}", False
        self.dim: Any
        if self.variadic:
            self.dim = Run() if self.anonymous else Run(name=self.text, key=self.text)
        else:
            self.dim = _named(self.text) if self.per_leaf else self.extent(_named)
        self.formula = Formula(self.text) if self.dim is UNKNOWN and not self.anonymous else None


_axis = functools.lru_cache(maxsize=4096)(_Axis)


def _named(name: str) -> algebra.Poly:
    return algebra.symbol(name, name)
