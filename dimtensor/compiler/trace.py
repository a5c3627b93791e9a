"""A function's trace: its ops, its arithmetic on sizes, and the answers that it relied on.

A trace holds no size. `following.py` makes every check that the function would make, for one call's
inputs, and gives a `Graph` in which every size is a number.
"""

from __future__ import annotations

import contextvars
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from dimtensor.compiler.ir import Graph, Node
from dimtensor.core.access import RECORDER, TraceError
from dimtensor.core.facts import by_trial
from dimtensor.core.layout import Cache
from dimtensor.core.op import Args, Does, Kwargs, Op
from dimtensor.core.tensor import Tensor, tensor
from dimtensor.infer.inference import infer_shape
from dimtensor.infer.placeholders import Outline, outlines, placeholder
from dimtensor.infer.symbolic import fresh
from dimtensor.infer.trees import leaves, mapped


class Slot:
    """A tensor or a number that is not the same in every call."""

    __slots__ = ()


@dataclass
class Call:
    op: Op
    args: Args
    kwargs: Kwargs
    results: list[Slot]


@dataclass
class Arithmetic:
    function: Callable[..., Any]
    operands: Args
    result: Slot


@dataclass
class Guard:
    """A question about sizes that the function asked, and the answer that it went by."""

    function: Callable[..., Any]
    operands: Args
    answer: Any


@dataclass
class Staged:
    """A step that is no op, as an optimizer's is. `make` gives the node for its arguments."""

    make: Callable[..., Node]
    args: Args
    kwargs: Kwargs
    results: list[Slot]


@dataclass
class OnCache:
    """A call of the function of `varying.py` that is named `what`."""

    what: str
    cache: Slot
    tensors: Args
    results: list[Slot]


class CacheUse(NamedTuple):
    """What the function went by, of a cache that it uses. Both are None for an empty one."""

    slot: Slot
    dtype: Any
    twin: Slot | None  # the first cache of its length


@dataclass
class Trace:
    inputs: list[Slot] = field(default_factory=list)
    steps: list[Call | Staged | OnCache | Arithmetic | Guard] = field(default_factory=list)
    result: Any = None
    caches: list[CacheUse] = field(default_factory=list)
    captured_caches: list[Any] = field(default_factory=list)  # the last of the inputs
    takes: Callable[[list[Any]], bool] | None = None  # a test of inputs, beyond their specs
    finish: Callable[[Graph], None] | None = None  # completes a graph, or raises `Unprovable`


def size_at(x: Any, axis: int) -> Any:
    return x._spec.shape[axis]


def dim_at(x: Any, axis: int) -> Any:
    return x._spec.dims[axis]


_RESULTS: Cache[object, Any] = Cache()
_STATIC = frozenset({Op, str, type, type(None), type(...)})


def results_of(op: Op, args: Args, kwargs: Kwargs) -> Any:
    """The outlines of an op's results. A size that depends on data is no int."""
    if op.does is Does.ANYTHING or (key := _key_of((op, args, *kwargs.items()))) is None:
        return _results_of(op, args, kwargs)
    if (found := _RESULTS.get(key)) is None:  # a model asks the same in each layer
        found = _results_of(op, args, kwargs)
        if all(isinstance(dim, int) for spec in leaves(found) for dim in spec.dims):
            _RESULTS.keep(key, found)
    return found


def _key_of(value: Any) -> object:
    """None if there is more to an argument than a key can hold."""
    cls = type(value)
    if cls is tuple or cls is list or cls is slice:
        items = (value.start, value.stop, value.step) if cls is slice else value
        keys = tuple(map(_key_of, items))
        return None if None in keys else (cls, keys)
    if issubclass(cls, Tensor):
        spec = value._spec
        return spec.dims, tuple(map(type, spec.dims)), spec.dtype, spec.xp, spec.spelled
    if cls is float:
        return cls, value.hex()
    return (cls, value) if cls in _STATIC or issubclass(cls, int | np.dtype) else None


def _results_of(op: Op, args: Args, kwargs: Kwargs) -> Any:
    if op.does is Does.ANYTHING:
        apart = contextvars.copy_context()
        apart.run(RECORDER.set, None)
        args, kwargs = mapped(
            (args, kwargs), lambda x: placeholder(x._spec) if _is_tensor(x) else x
        )
        found = apart.run(infer_shape, op.body, *args, **kwargs)
    elif _needs_a_trial(op, args, kwargs):
        found = op.run(mapped(args, lambda x: _zeros_like(x) if _is_tensor(x) else x), kwargs)
    else:
        return outlines(op, args, kwargs, fresh)
    return mapped(found, lambda x: Outline(x._spec.dims, x.dtype, x._spec.xp))


def _is_tensor(value: Any) -> bool:
    return isinstance(value, Tensor)


def _zeros_like(x: Any) -> Tensor:
    return tensor(np.broadcast_to(np.zeros((), x.dtype), x._spec.shape), x._spec.dims)


def _needs_a_trial(op: Op, args: Args, kwargs: Kwargs) -> bool:
    """Whether a run on zeros would tell sizes that the rule leaves open, as for a NumPy mask."""
    if op.sizes is not by_trial or any(map(_is_tensor, leaves((args[1:], kwargs)))):
        return False
    try:
        found = leaves(outlines(op, args, kwargs, fresh))
    except TraceError:  # not even the number of results is known
        return True
    return not all(isinstance(dim, int) for spec in found for dim in spec.dims)
