"""Creation, elementwise functions and reductions, with NumPy's dtypes on every library."""

from __future__ import annotations

import builtins
import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from dimtensor.backends.arrays import Array, Foreign
from dimtensor.backends.library import Library

_FOR_BOOLS = ("logical_", "bitwise_", "equal", "not_equal")  # the standard's other ones take none
_COMPARISONS = ("equal", "not_equal", "less", "less_equal", "greater", "greater_equal")
_DIVISIONS = ("floor_divide", "remainder")
_WHOLE_ALREADY = ("ceil", "floor", "trunc")
_NUMBERS = (int, float, complex, np.generic)


def as_shape(shape: Any) -> tuple[int, ...]:
    return tuple(map(int, shape)) if isinstance(shape, tuple | list) else (int(shape),)


def _holds_foreign(value: Any) -> bool:
    listed = isinstance(value, list | tuple)
    return builtins.any(map(_holds_foreign, value)) if listed else type(value) is Foreign


@functools.cache
def _loop(name: str, *given: Any) -> tuple[np.dtype[Any], ...]:
    """The dtypes in which NumPy would take these operands, and that of its result."""
    if name.startswith("logical_"):
        return (np.dtype(bool),) * (len(given) + 1)
    found: tuple[np.dtype[Any], ...] = getattr(np, name).resolve_dtypes((*given, None))
    return found


def _type_of(operand: Any) -> Any:
    """An operand's dtype, or its class if it is a Python number, which adapts to the others."""
    if hasattr(operand, "dtype") or isinstance(operand, bool):
        return getattr(operand, "dtype", np.dtype(bool))
    return next(cls for cls in (int, float, complex) if isinstance(operand, cls))


def _fits(value: Any, dtype: np.dtype[Any]) -> bool:
    whole = isinstance(value, int) and dtype.kind in "iu"
    return not whole or np.iinfo(dtype).min <= value <= np.iinfo(dtype).max


def _check_exponents(xp: Any, exponents: Array) -> None:
    if xp.any(exponents < 0):
        raise ValueError("Integers to negative integer powers are not allowed.")  # NumPy's words


class Arithmetic(Library):
    """A name that is not defined here is NumPy's if it concerns dtypes, else the library's."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        found: Any = getattr(np, name, None)
        is_dtype = isinstance(found, type) and issubclass(found, np.generic)
        if isinstance(found, np.ufunc):
            found = functools.partial(self.elementwise, name)
        elif not is_dtype and name not in ("finfo", "iinfo", "isdtype"):
            found = functools.partial(self.call, name)
        setattr(self, name, found)
        return found

    def result_type(self, *values: Any) -> np.dtype[Any]:
        return np.result_type(*(v.dtype if type(v) is Foreign else v for v in values))

    def alike(self, *values: Any) -> list[Array]:
        """Arrays and numbers, as arrays of one dtype."""
        operands = [v if isinstance(v, _NUMBERS) else self.asarray(v) for v in values]
        dtype = self.result_type(*operands)
        return [self.asarray(operand, dtype=dtype) for operand in operands]

    # Creation. The namespace is bound to its device, so `device` says nothing new.

    def asarray(
        self, obj: Any, dtype: Any = None, *, device: Any = None, copy: Any = None
    ) -> Array:
        if type(obj) is Foreign and obj.xp is self:
            if copy is False and dtype is not None and self.stored(dtype) != obj.dtype:
                raise ValueError("asarray: a change of dtype needs a copy, but copy is False")
            return self.astype(obj, obj.dtype if dtype is None else dtype, copy=builtins.bool(copy))
        if copy is False:
            raise ValueError(f"asarray: a move to {self.label} needs a copy, but copy is False")
        if type(obj) is Foreign:
            return self.asarray(self.lift(self.transfer(obj)), dtype)
        if _holds_foreign(obj):
            items = [self.asarray(item, dtype) for item in obj]
            if len({item.shape for item in items}) > 1:
                raise ValueError("the items of the list are inhomogeneous")
            return self.call("stack", self.alike(*items))
        return self.lift(self.from_host(np.asarray(obj, dtype)))

    def astype(self, x: Any, dtype: Any, *, copy: Any = True, device: Any = None) -> Array:
        x, dtype = x if type(x) is Foreign and x.xp is self else self.asarray(x), self.stored(dtype)
        if x.dtype == dtype:
            return self.call("astype", x, dtype, copy=True) if copy else x
        if x.dtype.kind == "c" and dtype.kind != "c":
            x = x != 0 if dtype.kind == "b" else self.call("real", x)
        return self.call("astype", x, dtype)

    def full(self, shape: Any, value: Any, dtype: Any = None, *, device: Any = None) -> Array:
        if not isinstance(value, _NUMBERS):
            return self.broadcast_to(self.asarray(value, dtype), as_shape(shape)).copy()
        dtype = self.stored(np.result_type(value) if dtype is None else dtype)
        filling = np.full((), value, dtype).item()
        return self.call("full", as_shape(shape), filling, dtype=dtype, **self.placed())

    def zeros(self, shape: Any, dtype: Any = float, *, device: Any = None) -> Array:
        return self.full(shape, 0, dtype)

    def ones(self, shape: Any, dtype: Any = float, *, device: Any = None) -> Array:
        return self.full(shape, 1, dtype)

    empty = zeros

    def zeros_like(self, x: Array, dtype: Any = None) -> Array:
        return self.full(x.shape, 0, x.dtype if dtype is None else dtype)

    def ones_like(self, x: Array, dtype: Any = None) -> Array:
        return self.full(x.shape, 1, x.dtype if dtype is None else dtype)

    def arange(
        self, start: Any, stop: Any = None, step: Any = 1, dtype: Any = None, *, device: Any = None
    ) -> Array:
        given: Any = (0, start, step) if stop is None else (start, stop, step)
        bounds = [bound.item() if hasattr(bound, "dtype") else bound for bound in given]
        if not builtins.all(isinstance(bound, int) for bound in bounds) or not range(*bounds):
            return self.asarray(np.arange(bounds[0], bounds[1], bounds[2], dtype=dtype))
        whole = self.call("arange", *bounds, dtype=np.int64, **self.placed())
        return self.asarray(whole, dtype)

    def linspace(self, *args: Any, device: Any = None, **options: Any) -> Array:
        return self.asarray(np.linspace(*args, **options))

    # Elementwise functions.

    def elementwise(self, name: str, *operands: Any) -> Array:
        """One of NumPy's ufuncs. The library gets operands of one dtype, and promotes nothing."""
        values = [v if isinstance(v, _NUMBERS) else self.asarray(v) for v in operands]
        *inputs, output = _loop(name, *map(_type_of, values))
        if name in _WHOLE_ALREADY and output.kind in "biu":
            return self.asarray(values[0], copy=True)
        if name in _COMPARISONS and (
            len(set(inputs)) > 1
            or not builtins.all(_fits(value, self.stored(inputs[0])) for value in values)
        ):
            inputs = [np.dtype(np.float64)] * 2  # no integer dtype holds both
        elif inputs[0].kind == "b" and not name.startswith(_FOR_BOOLS):
            inputs = [np.dtype(np.int32)] * len(inputs)
        if builtins.all(isinstance(value, _NUMBERS) for value in values):
            values[0] = self.asarray(values[0], inputs[0])
        if name == "pow" and output.kind == "i":
            values[1] = self.checked(self.asarray(values[1], inputs[1]), _check_exponents)
        divisor = values[-1]
        if name in _DIVISIONS and output.kind in "iu" and (type(divisor) is Foreign or not divisor):
            zero = self.asarray(divisor) == 0  # NumPy gives 0, where others raise or give anything
            values[-1] = self.where(zero, 1, self.asarray(divisor, inputs[-1]))
            return self.where(zero, 0, self._applied(name, values, inputs, output))
        return self._applied(name, values, inputs, output)

    def _applied(self, name: str, values: list[Any], inputs: list[Any], output: Any) -> Array:
        raws = [
            self.astype(value, dtype, copy=False).raw
            if type(value) is Foreign
            else self.scalar(np.asarray(value, self.stored(dtype))[()])
            for value, dtype in zip(values, inputs, strict=True)
        ]
        result = self.function(name)(*raws)
        return self.astype(self.lift(result), output, copy=result is raws[0])

    def where(self, condition: Any, x1: Any, x2: Any) -> Array:
        return self.call("where", self.asarray(condition, bool), *self.alike(x1, x2))

    def clip(self, x: Array, min: Any = None, max: Any = None) -> Array:
        for bound, pick in ((min, self.maximum), (max, self.minimum)):
            if bound is not None and not _fits(bound, x.dtype):  # it may lie beyond the dtype
                bound = np.clip(bound, np.iinfo(x.dtype).min, np.iinfo(x.dtype).max).item()
            x = x if bound is None else pick(x, bound)
        return x

    def real(self, x: Array) -> Array:
        return self.call("real", x) if x.dtype.kind == "c" else x

    # Reductions.

    def reduced(self, name: str, x: Any, axis: Any, keepdims: Any, **options: Any) -> Array:
        x = self.asarray(x)
        axes = normalize_axis_tuple(range(x.ndim) if axis is None else axis, x.ndim)
        if not axes:  # libraries disagree on what no axes mean
            x, axes, keepdims = x[..., None], (x.ndim,), False
        return self.call(name, x, axis=axes, keepdims=keepdims, **options)

    def accumulated(self, x: Any, dtype: Any, function: Callable[..., Array]) -> Array:
        """A sum or a product. Integers are counted in int64, which wraps as the others do."""
        x = self.asarray(x, dtype)
        result = np.empty(0, x.dtype).sum(dtype=dtype).dtype
        working = np.int64 if result.kind in "biu" else result
        return self.asarray(function(self.asarray(x, working)), result)

    def sum(self, x: Any, axis: Any = None, dtype: Any = None, keepdims: Any = False) -> Array:
        return self.accumulated(x, dtype, lambda x: self.reduced("sum", x, axis, keepdims))

    def prod(self, x: Any, axis: Any = None, dtype: Any = None, keepdims: Any = False) -> Array:
        return self.accumulated(x, dtype, lambda x: self.reduced("prod", x, axis, keepdims))

    def running(
        self, name: str, x: Array, axis: Any = None, dtype: Any = None, include_initial: Any = False
    ) -> Array:
        x, axis = x if x.ndim else x[None], axis or 0
        totals = self.accumulated(x, dtype, lambda x: self.call(name, x, axis=axis))
        if not include_initial:
            return totals
        shape = [1 if i == axis % x.ndim else size for i, size in enumerate(x.shape)]
        first = self.full(shape, int(name == "cumulative_prod"), totals.dtype)
        return self.concat([first, totals], axis=axis)

    cumulative_sum = functools.partialmethod(running, "cumulative_sum")
    cumulative_prod = functools.partialmethod(running, "cumulative_prod")

    def numeric(self, x: Any) -> Array:
        """`x`, with integers for bools, which the standard does not order."""
        x = self.asarray(x)
        return x.astype(np.int8) if x.dtype.kind == "b" else x

    def extreme(self, name: str, x: Array, axis: Any = None, keepdims: Any = False) -> Array:
        return self.asarray(self.reduced(name, self.numeric(x), axis, keepdims), x.dtype)

    max = functools.partialmethod(extreme, "max")
    min = functools.partialmethod(extreme, "min")

    def position(self, name: str, x: Array, axis: Any = None, keepdims: Any = False) -> Array:
        line = self.numeric(self.reshape(x, (-1,)) if axis is None else x)
        found = self.call(name, line, axis=axis or 0, keepdims=keepdims)
        return self.reshape(found, (1,) * x.ndim) if keepdims and axis is None else found

    argmax = functools.partialmethod(position, "argmax")
    argmin = functools.partialmethod(position, "argmin")

    def truth(self, name: str, x: Any, axis: Any = None, keepdims: Any = False) -> Array:
        return self.reduced(name, self.asarray(x, bool), axis, keepdims)

    any = functools.partialmethod(truth, "any")
    all = functools.partialmethod(truth, "all")

    def count_nonzero(self, x: Array, axis: Any = None, keepdims: Any = False) -> Array:
        return self.sum(self.asarray(x, bool), axis, keepdims=keepdims)

    def mean(self, x: Array, axis: Any = None, keepdims: Any = False) -> Array:
        if not x.size:
            return self.sum(x, axis, keepdims=keepdims) * math.nan
        return self.reduced("mean", x, axis, keepdims)

    def var(self, x: Array, axis: Any = None, correction: Any = 0, keepdims: Any = False) -> Array:
        wide = self.asarray(x, np.result_type(x.dtype, np.float32))
        squares = self.square(abs(wide - self.mean(wide, axis, True)))
        total = self.sum(squares, axis, keepdims=keepdims)
        freedom = builtins.max(x.size // builtins.max(total.size, 1) - float(correction), 0.0)
        return self.asarray(total / freedom, x.dtype if x.dtype.kind != "c" else None)

    def std(self, x: Array, **options: Any) -> Array:
        return self.sqrt(self.var(x, **options))
