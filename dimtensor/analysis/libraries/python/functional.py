"""Functions of functions: `partial`, `reduce`, and the decorators that change no shape."""

from __future__ import annotations

from dataclasses import replace

from dimtensor.analysis.language import sequences
from dimtensor.analysis.libraries.natives import NATIVES, native
from dimtensor.analysis.libraries.python.numbers import folded
from dimtensor.analysis.machine import Machine
from dimtensor.analysis.state.joins import join_all, renew
from dimtensor.analysis.state.values import (
    MISSING,
    Array,
    Call,
    Invalid,
    List,
    Many,
    Partial,
    Value,
    is_stretch,
)
from dimtensor.shapes.spec import Run


@native("functools", "lru_cache cache total_ordering")
@native("abc", "abstractmethod")
@native("typing", "final override no_type_check overload runtime_checkable")
@native("warnings", "deprecated")
@native("typing", "deprecated")
@native("beartype", "beartype")
@native("typeguard", "typechecked")
@native("jaxtyping", "jaxtyped")
@native("numba", "jit njit")
@native("torch", "no_grad enable_grad inference_mode autocast compile compiler.disable")
@native("torch", "jit.script jit.ignore jit.unused jit.export jit.script_if_tracing fx.wrap")
@native("torch", "amp.autocast amp.custom_fwd amp.custom_bwd cuda.amp.autocast autograd.no_grad")
@native("torch.nn", "DataParallel parallel.DistributedDataParallel utils.weight_norm")
@native(
    "torch.nn.utils", "spectral_norm parametrizations.weight_norm parametrizations.spectral_norm"
)
@native("dimtensor", "checked compile composite")
def same_function(m: Machine, call: Call) -> Value:
    """A decorator that changes no shape, or a call that makes one."""
    first = call.get(0, default=None)
    return NATIVES["functools.cache"] if first is None or isinstance(first, int | str) else first


@native("functools", "wraps")
@native("dimtensor", "custom_op")
def _decorator(m: Machine, call: Call) -> Value:
    return NATIVES["functools.cache"]


@native("functools", "update_wrapper")
@native("builtins", "staticmethod")
def _first(m: Machine, call: Call) -> Value:
    return Partial(call.get(0), ())


@native("functools", "partial")
def _partial(m: Machine, call: Call) -> Value:
    if call.more:
        return m.unknown("it is a partial with keywords that are not known")
    return Partial(call.get(0), call.args[1:], call.kwargs)


@native("torch.utils.checkpoint", "checkpoint")
def _checkpoint(m: Machine, call: Call) -> Value:
    own = ("use_reentrant", "preserve_rng_state", "context_fn", "determinism_check", "debug")
    kwargs = {name: value for name, value in call.kwargs.items() if name not in own}
    return m.call(call.get(0), Call(call.node, call.args[1:], kwargs, call.more))


@native("numpy", "apply_along_axis")
def _along_axis(m: Machine, call: Call) -> Value:
    """The axes of what the function makes of one line take that line's place."""
    as_array = m.external("numpy.asarray")
    axis, array = call.get(1, "axis"), m.call(as_array, call.passing(call.get(2, "arr")))
    dims = m.resolve_all(array.dims) if type(array) is Array else ()
    if type(axis) is not int or not -len(dims) <= axis < len(dims) or Run in map(type, dims):
        return m.unknown(getattr(array, "reason", "") or "the axis is not known")
    axis %= len(dims)
    named = {k: v for k, v in call.kwargs.items() if k not in ("func1d", "axis", "arr")}
    line = Call(call.node, (replace(array, dims=(dims[axis],)), *call.args[3:]), named, call.more)
    made = m.call(as_array, call.passing(m.call(call.get(0, "func1d"), line)))
    if type(made) is not Array:
        return m.unknown(getattr(made, "reason", "") or "its function gives one of several shapes")
    return replace(made, dims=(*dims[:axis], *made.dims, *dims[axis + 1 :]), spelled=False)


def _start(m: Machine, items: tuple[Value, ...], initial: Value) -> tuple[Value, tuple[Value, ...]]:
    if initial is not MISSING:
        return initial, items
    if not items or type(items[0]) is Run:
        raise Invalid
    return (renew(m, items[0].item), items) if is_stretch(items[0]) else (items[0], items[1:])


@native("functools", "reduce")
def _reduce(m: Machine, call: Call) -> Value:
    items = sequences.items_of(m, call.get(1), call.node)
    first, rest = _start(m, items, call.args[2] if call.args[2:] else MISSING)
    total = folded(m, rest, first, lambda a, b: m.call(call.get(0), call.passing(a, b)))
    may_be_alone = rest is items and not call.args[2:]
    return renew(m, join_all(m, [total, first])) if may_be_alone else total


@native("itertools", "accumulate")
def _accumulate(m: Machine, call: Call) -> Value:
    items = sequences.items_of(m, call.get(0), call.node)
    first, rest = _start(m, items, call.kwargs.get("initial", MISSING))
    function, totals = call.get(1, "func", m.external("operator.add")), List((first,))

    def step(total: Value, item: Value) -> Value:
        total = m.call(function, call.passing(total, item))
        sequences.update(m, totals, lambda earlier: (*earlier, total))
        return total

    folded(m, rest, first, step)
    is_open = any(map(is_stretch, items))
    return (
        List((Many(join_all(m, sequences.items_of(m, totals, call.node))),)) if is_open else totals
    )
