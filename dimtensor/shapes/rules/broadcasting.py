"""Broadcasting, and the rules of elementwise ops.

It is NumPy's, but a named dim never stretches, so that a batch of one cannot hide a bug.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from dimtensor.dims import ConstDim, Dim, DynDim, ShapeError
from dimtensor.shapes.algebra import Need, equal
from dimtensor.shapes.cases import warn, warnings
from dimtensor.shapes.rules.basics import is_one, promoted, unify
from dimtensor.shapes.spec import Kind, KindError, Spec, operand, show_shape
from dimtensor.shapes.unknown import UNKNOWN, Extent, Symbolic


def broadcast_dim(a: Extent, b: Extent, what: str, hint: str = "") -> Extent:
    """The dim of one axis on which two operands meet."""
    if a is b and isinstance(a, Symbolic):
        return a
    if is_one(b):
        return b if is_one(a) and isinstance(a, ConstDim) else a  # a Dyn stays Dyn
    if is_one(a):
        return b
    return unify(a, b, what, _never_stretches(a, b) or hint, Need.OR_ONE)


def _never_stretches(a: Extent, b: Extent) -> str:
    named_one = ((isinstance(a, Dim) and a == 1) or (isinstance(b, Dim) and b == 1)) and a != b
    return "a named dim never stretches: to broadcast it, drop its name with realize" * named_one


def broadcast(*shapes: Sequence[Extent]) -> list[Extent]:
    """The shape that all of `shapes` stretch to."""
    result = list(shapes[0]) if shapes else []
    for shape in shapes[1:]:
        long, short = sorted((result, list(shape)), key=len, reverse=True)
        hint = ""
        if len(short) < len(long) and short == long[: len(short)]:
            hint = (
                "axes line up from the last: reduce with keepdims=True, or add one with [..., None]"
            )
        met = [
            broadcast_dim(result[axis], shape[axis], f"the dims of axis {axis}", hint)
            for axis in range(-len(short), 0)
        ]
        result = long[: len(long) - len(short)] + met
    return result


def stretch(shape: Sequence[Extent], target: Sequence[Extent]) -> None:
    """Raise unless `shape` broadcasts to `target`, which itself does not stretch."""
    if len(shape) > len(target):
        raise ShapeError(f"{show_shape(shape)} has more axes than {show_shape(target)}")
    for axis in range(-len(shape), 0):
        have, want = shape[axis], target[axis]
        if not is_one(have):
            hint = "" if is_one(want) else _never_stretches(have, want)
            if equal(have, want) is False and list(shape) == list(target)[::-1]:
                hint = "is a transpose missing?"
            need = Need.EQUAL if is_one(want) else Need.OR_ONE
            unify(have, want, f"the dims of axis {axis}", hint, need)


def _measured(value: Any) -> Spec:
    """`operand`, but at run time a list has its lengths, so that they are checked too."""
    if type(value) is Spec:
        return value
    spec = operand(value)
    if not isinstance(value, (list, tuple)) or warnings() is not None:
        return spec
    return Spec((DynDim(len(value)), *(_measured(value[0]).dims if value else ())), spec.kind)


def broadcast_operands(*values: Any) -> list[Extent]:
    """The shape of an elementwise result, with a warning where operands stretch each other."""
    specs = [*map(_measured, values)]
    dims = broadcast(*[spec.dims for spec in specs])
    if warnings() is not None:
        for high in specs:
            for low in specs:
                is_open = not high.spelled and len(high.dims) > len(low.dims)
                if is_open and _accidental_outer_product(high.dims, low.dims):
                    warn(
                        "shape-broadcast",
                        f"the operands stretch each other, to {show_shape(dims)}; give them one "
                        "rank, or write the new axis in place, as in x[:, None]",
                    )
    return dims


def _accidental_outer_product(high: Sequence[Extent], low: Sequence[Extent]) -> bool:
    """Whether shapes of different rank stretch each other, as (N, 1) and (N,) do.

    Shapes that share an axis, as a padding mask (B, 1, 1, S) and a causal mask (S, S) do, were
    lined up on purpose, unless the result has an axis twice, as from (B, 1, D) and (B, D).
    """
    extra = len(high) - len(low)
    leading = [dim for dim in high[:extra] if not is_one(dim)]
    if not leading:
        return False
    pairs = [(a, b) for a, b in zip(high[extra:], low, strict=True) if not is_one(b)]
    stretching = [b for a, b in pairs if is_one(a)]
    if len(stretching) < len(pairs):
        return any(dim is not UNKNOWN and dim in leading for dim in stretching)
    return bool(stretching)


def elementwise(kind: Callable[..., Kind]) -> Callable[..., Spec]:
    """The rule of an op whose arguments all broadcast. `kind` maps their kinds to the result's."""

    def rule(**arguments: Any) -> Spec:
        specs = [*map(_measured, arguments.values())]
        dims = broadcast_operands(*specs)
        if spelled := any(s.spelled for s in specs):
            # Where all operands have a 1, one that did not write it out may not know of it.
            ones = [axis for axis in range(-len(dims), 0) if dims[axis] == 1]
            spelled = all(s.spelled for s in specs if ones and s.rank >= -ones[0])
        return Spec(dims, kind(*[s.kind for s in specs]), spelled=spelled)

    return rule


def update(x: Spec, result: Spec) -> Spec:
    """The rule of `x += y` and its kin, given the result of `x + y`: that must fit in `x`."""
    if result.rank > x.rank or any(
        is_one(a) and equal(b, 1) is False for a, b in zip(x.dims, result.dims, strict=True)
    ):
        raise ShapeError(f"the result, {show_shape(result.dims)}, does not fit in place")
    if x.kind < promoted(x.kind, result.kind) < Kind.ANY:
        kinds = f"a {result.kind.name.lower()} result does not fit in {x.kind.name.lower()} data"
        raise KindError(f"{kinds}; the plain operator makes a new tensor")
    return Spec(x.dims, x.kind)
