"""Tensors without data, and an op's results on them."""

from __future__ import annotations

import contextlib
import inspect
import math
from collections.abc import Callable, Iterable
from numbers import Real
from typing import Any, NoReturn

import numpy as np

from dimtensor.backends.devices import namespace_on
from dimtensor.core.access import TraceError as TraceError
from dimtensor.core.arguments import describe, namespaces_in
from dimtensor.core.dtypes import kind_of
from dimtensor.core.op import Args, Kwargs, Op, specs_in
from dimtensor.core.tensor import CLASSES, BoolTensor, IntTensor, Tensor
from dimtensor.dims import ShapeError
from dimtensor.infer.dtypes import result_dtypes
from dimtensor.infer.trees import leaves
from dimtensor.shapes.spec import KindError, Run, Spec, show_shape
from dimtensor.shapes.unknown import UNKNOWN, Extent, Undecided


class Outline(Spec):
    """A `Spec` with a dtype: all there is of a tensor without data."""

    __slots__ = ("dtype", "shape", "xp")

    def __init__(self, dims: Iterable[Extent], dtype: Any, xp: Any = np) -> None:
        super().__init__(dims, kind_of(dtype))
        self.xp = xp
        self.dtype = np.dtype(dtype) if xp is np else xp.stored(dtype)
        self.shape = tuple(int(dim) if isinstance(dim, int) else dim for dim in self.dims)


class Placeholder(Tensor):
    """A tensor without data. Its sizes may be stand-ins, and `origin` is its maker's to use."""

    __slots__ = ("_dims", "_shape", "origin")
    _dims: tuple[Any, ...]
    _shape: tuple[Any, ...]
    origin: Any

    @property
    def _data(self) -> NoReturn:
        raise TraceError(
            f"the values of a tensor of shape {show_shape(self._spec.dims)} are needed, but under "
            "infer_shape and compile a tensor has only a shape and a dtype; to choose by value use "
            "where, and read values (if, item, np.asarray) outside the function"
        )

    @property
    def shape(self) -> tuple[int, ...]:
        return self._shape

    @property
    def dims(self) -> tuple[Any, ...]:
        return self._dims

    @property
    def size(self) -> int:
        return math.prod(self._shape)

    def __len__(self) -> int:
        if not self._shape:
            raise TypeError("a scalar tensor has no length")
        return int(self._shape[0])

    def __bool__(self) -> NoReturn:
        raise self._data

    def __repr__(self) -> str:
        return f"spec({show_shape(self._spec.dims)}, dtype={self.dtype})"

    __str__ = __repr__


class _IntPlaceholder(Placeholder, IntTensor):
    __slots__ = ()


class _BoolPlaceholder(Placeholder, BoolTensor):
    __slots__ = ()


_BY_KIND = {Tensor: Placeholder, IntTensor: _IntPlaceholder, BoolTensor: _BoolPlaceholder}


def placeholder(spec: Any, shape: Any = None, dims: Any = None, origin: Any = None) -> Placeholder:
    """A tensor of an `Outline` or a `Layout`, which shows its own sizes unless given others."""
    made = object.__new__(_BY_KIND[CLASSES[spec.kind]])
    made._spec, made.origin = spec, origin
    made._shape = spec.shape if shape is None else tuple(shape)
    made._dims = spec.dims if dims is None else tuple(dims)
    return made


def _namespace(args: Args, kwargs: Kwargs) -> Any:
    """Where an op's results will be. A mix is left for the run to refuse: a `spec` is nowhere."""
    if (device := kwargs.get("device")) is not None:
        return namespace_on(device)
    found = (xp for value in (*args, *kwargs.values()) for xp in namespaces_in(value))
    return next((xp for xp in found if xp is not np), np)


def _with_literal_sizes(op: Op, args: Args, kwargs: Kwargs) -> Any:
    """The rule's answer, with the sizes that follow from plain Python arguments.

    A rule reads neither a list's length nor a float's value, so that one answer serves many calls.
    """
    specs = op.infer(args, kwargs)
    if op.sizes and _is_open(specs):
        specs = op.sizes(specs, **op.bind(args, kwargs))
    if isinstance(specs, Spec) and _is_open(specs):
        with contextlib.suppress(ShapeError, KindError):
            return op.infer(_as_arrays(args), {k: _as_arrays(v) for k, v in kwargs.items()})
    return specs


def _is_open(specs: Any) -> bool:
    return any(dim is UNKNOWN for spec in specs_in(specs) for dim in spec.dims)


def _as_arrays(value: Any) -> Any:
    if type(value) is tuple:
        return tuple(map(_as_arrays, value))
    numbers = type(value) is list and value and all(isinstance(x, Real) for x in leaves(value))
    return np.asarray(value) if numbers or type(value) is range else value


def outlines(op: Op, args: Args, kwargs: Kwargs, unknown: Callable[[], Extent]) -> Any:
    """The `Outline` of each result of an op, in the container that the op returns.

    One that writes in place has none. `unknown` is asked for each size that the rule leaves open.
    """
    try:
        specs = _with_literal_sizes(op, args, kwargs)
    except Undecided:
        raise TraceError(f"{op.name}: the result's shape cannot be told without data") from None
    if op.writes:
        return ()
    several = isinstance(specs, tuple | list)
    flat = list(specs) if several else [specs]
    if not all(isinstance(spec, Spec) and Run not in map(type, spec.dims) for spec in flat):
        raise TraceError(f"{op.name}: the result cannot be told without data")
    arguments = op.bind(args, kwargs)
    dtypes = result_dtypes(op, arguments, {k: describe(v) for k, v in arguments.items()}, flat)
    xp = _namespace(args, kwargs)
    found = [
        Outline([unknown() if dim is UNKNOWN else dim for dim in spec.dims], dtype, xp)
        for spec, dtype in zip(flat, dtypes, strict=True)
    ]
    record = inspect.unwrap(op.body).__globals__.get(str(op.signature.return_annotation))
    return getattr(record, "_make", tuple)(found) if several else found[0]
