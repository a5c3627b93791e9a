"""Repeats a call that has been checked, in a few steps of C: kernels/csrc/python/repeat.c.

Calls with one key, which holds all that a rule can see, have the same outputs but for their values.
The first goes the whole way and leaves a `Step`. Without the extension most go the whole way.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from dimtensor import kernels
from dimtensor.core.arguments import cache_key, unwrap
from dimtensor.core.fast import OnTensors, Way
from dimtensor.core.layout import Cache, Layout
from dimtensor.core.tensor import Tensor, with_layout
from dimtensor.core.weights.derived import Weight, follow, only_weights
from dimtensor.shapes.spec import Spec

if TYPE_CHECKING:
    from dimtensor.core.op import Args, Kwargs, Op


class Output(NamedTuple):
    cls: type
    layout: Layout
    dtype: Any
    shape: tuple[int, ...]
    scalar: bool | None  # the tensor's `_scalar`, if it has no axes


class Step(NamedTuple):
    """The first of four ways that gives a result computes the call."""

    launch: kernels.Launch | None
    packed: Callable[..., Any] | None  # takes tensors
    native: Callable[..., Any] | None
    body: Callable[..., Any]
    outputs: Output | tuple[Output, ...]


class Shortcuts(NamedTuple):
    """What `repeat` knows of one op."""

    steps: Cache[object, Step | None]  # None for calls that must go the whole way
    learn: Callable[[object, Args, Kwargs], Any]  # computes a call whose key is new
    compute: Callable[[Args, Kwargs], Any]
    mend: Callable[[Any, Args, Kwargs], Any]  # wraps data that is not like the step's outputs
    follow: Callable[[Args, Kwargs, Any], Any]  # is given the result of a call on weights alone
    by_type: bool  # whether to key on an int's type alone: no operator's rule reads its value
    tensor: type = Tensor
    weight: type = Weight
    cache_key: Callable[[Any], object] = cache_key
    unwrap: Callable[[Any], Any] = unwrap


def shortcuts_of(op: Op) -> Shortcuts:
    steps: Cache[object, Step | None] = Cache()

    def learn(key: object, args: Args, kwargs: Kwargs) -> Any:
        if op.with_tensors(args) is not args:
            return op.compute(args, kwargs)
        plan = op.plan(args, kwargs)
        result = op.carry_out(plan, args, kwargs)
        outputs = _outputs(result, plan.outputs) if plan.xp is np and not op.writes else None
        viewed = args if type(result) is tuple else args[:1]
        if not op.symbol and any(isinstance(x, np.ndarray) for x in viewed):
            outputs = None  # the result may be a view of the ndarray, which must be noted
        has_ndarray = any(isinstance(x, np.ndarray) for x in (*args, *kwargs.values()))
        steps.keep(key, outputs and _step(op, plan.fast, outputs, has_ndarray=has_ndarray))
        return result

    def mend(data: Any, args: Args, kwargs: Kwargs) -> Any:
        plan = op.plan(args, kwargs)
        return op.wrap(data, plan.outputs, plan)

    return Shortcuts(
        steps, learn, op.compute, mend, functools.partial(follow, op), op.symbol is not None
    )


def _outputs(result: Any, spec: Any) -> Any:
    """None unless each result is a tensor whose sizes do not depend on the data."""
    if type(result) is tuple and len(result) == len(spec):
        found = tuple(map(_outputs, result, spec))
        return found if found and all(type(x) is Output and x.shape for x in found) else None
    if not (isinstance(spec, Spec) and all(isinstance(n, int) for n in spec.dims)):
        return None
    layout = result._spec
    return Output(
        type(result), layout, layout.dtype, layout.shape, getattr(result, "_scalar", None)
    )


def _step(op: Op, way: Way, outputs: Any, *, has_ndarray: bool) -> Step | None:
    body = functools.partial(op.body, np)
    if type(outputs) is Output and not outputs.shape:  # NumPy gives a scalar, and we hold arrays
        if isinstance(way, OnTensors) or (way and not op.symbol):  # it may decline
            return None
        return Step(None, None, None, functools.partial(_as_array, way or body), outputs)
    # C finds a launch's operands in the attributes of tensors.
    if isinstance(way, OnTensors):
        return Step(None if has_ndarray else way.launch, way.function, None, body, outputs)
    if isinstance(way, kernels.Launch) and not has_ndarray:
        return Step(way, None, None, body, outputs)
    return Step(None, None, way, body, outputs)


def _as_array(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    return np.asarray(function(*args, **kwargs))


def _whole_way(shortcuts: Shortcuts, args: Args, kwargs: Kwargs) -> Any:
    result = shortcuts.compute(args, kwargs)
    return shortcuts.follow(args, kwargs, result) if only_weights(args, kwargs) else result


def _in_python(shortcuts: Shortcuts, args: Args, kwargs: Kwargs, /) -> Any:
    """`repeat` without the extension. Only operators, whose work may be tiny, take their steps."""
    if not (shortcuts.by_type and len(args) == 2 and not kwargs):
        return _whole_way(shortcuts, args, kwargs)
    a, b = args
    if not (isinstance(a, Tensor) and isinstance(b, Tensor)) or (a._is_weight and b._is_weight):
        return _whole_way(shortcuts, args, kwargs)
    if (step := shortcuts.steps.get(key := (a._spec, b._spec))) is None:
        return shortcuts.learn(key, args, kwargs)
    data = step.native(a._data, b._data) if step.native else None
    data = step.body(a._data, b._data) if data is None else data
    output: Any = step.outputs
    if data.dtype is not output.dtype or not output.shape:
        return shortcuts.mend(data, args, kwargs)
    return with_layout(data, output.layout)


repeat: Callable[[Shortcuts, Args, Kwargs], Any] = kernels.repeater() or _in_python
