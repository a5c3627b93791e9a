"""The kinds that elementwise ops accept and return, and the rules that do more than broadcast."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from dimtensor.dims import ShapeError
from dimtensor.shapes.cases import warnings
from dimtensor.shapes.rules.basics import dtype_kind, floating, listed, tensor_spec
from dimtensor.shapes.rules.broadcasting import broadcast_operands, elementwise
from dimtensor.shapes.rules.searching import nonzero
from dimtensor.shapes.spec import Kind, KindError, Spec, operand


def boolean(*_: Kind) -> Kind:
    """The kind of a comparison or a test."""
    return Kind.BOOL


def numeric(*kinds: Kind) -> Kind:
    """The kind of an op that reads booleans as 0 and 1."""
    return max(*kinds, Kind.INT)


def signed(*kinds: Kind) -> Kind:
    """The kind of an op that has no meaning for booleans alone, such as negation."""
    if max(kinds) is Kind.BOOL:
        raise KindError("booleans have no sign; use ~ or ^, or convert them with astype")
    return max(kinds)


def bitwise(*kinds: Kind) -> Kind:
    """The kind of `&`, `|`, `^` and `~`."""
    if Kind.FLOAT in kinds or Kind.COMPLEX in kinds:
        raise KindError("needs integers or booleans; put each comparison in parentheses")
    return Kind.INT if Kind.INT in kinds else max(kinds)


def integral(*kinds: Kind) -> Kind:
    """The kind of an op on integers, such as `<<`."""
    if Kind.FLOAT in kinds or Kind.COMPLEX in kinds:
        raise KindError("needs integers")
    return Kind.INT


def whole(*kinds: Kind) -> Kind:
    """The kind of an op on integers whose result has their dtype, such as `gcd`."""
    return max(*kinds, integral(*kinds))


def real_part(kind: Kind) -> Kind:
    """The kind of a part or the magnitude of a number."""
    return Kind.FLOAT if kind is Kind.COMPLEX else kind


def phase(_: Kind) -> Kind:
    return Kind.FLOAT


def _real_only(result: Callable[..., Kind]) -> Callable[..., Kind]:
    def kind(*kinds: Kind) -> Kind:
        if Kind.COMPLEX in kinds:
            raise KindError("is not defined for complex numbers")
        return result(*kinds)

    return kind


real_valued = _real_only(lambda *kinds: max(kinds))
real_numeric = _real_only(numeric)
real_float = _real_only(floating)
real_boolean = _real_only(boolean)


def of_x(kind: Callable[..., Kind]) -> Callable[..., Spec]:
    """The rule of an elementwise op of `x`, whose other arguments are settings."""
    return lambda x, **_: elementwise(kind)(x=x)


def where(condition: Any, x1: Any, x2: Any) -> Spec | tuple[Spec, ...]:
    if x1 is None and x2 is None:
        return nonzero(operand(condition))
    if x1 is None or x2 is None:
        raise KindError("give both values to choose between, or neither")
    if warnings() is not None and operand(condition).kind is not Kind.BOOL:  # only in the analysis
        raise KindError("expected the condition to be a BoolTensor; compare it, as in x != 0")
    return elementwise(lambda _, *kinds: max(kinds))(condition=condition, x1=x1, x2=x2)


def select(condlist: Any, choicelist: Any, default: Any) -> Spec:
    if isinstance(condlist, Spec) or isinstance(choicelist, Spec):
        raise KindError("the conditions and the choices go in two lists")
    conditions, choices = listed(condlist), listed(choicelist)
    if not 0 < len(conditions) == len(choices):
        raise ShapeError(f"there are {len(conditions)} conditions for {len(choices)} choices")
    kind = max(operand(value).kind for value in (*choices, default))
    return Spec(broadcast_operands(*conditions, *choices, default), kind)


def clip(x: Any, **bounds: Any) -> Spec:
    given = {name: bound for name, bound in bounds.items() if bound is not None}
    if any({name, f"a_{name}"} <= given.keys() for name in ("min", "max")):
        raise KindError("a_min and a_max are other names for min and max; give each bound once")
    return elementwise(real_valued)(x=x, **given)


def close(a: Any, b: Any, **_: Any) -> Spec:
    return elementwise(boolean)(a=a, b=b)


def all_close(a: Any, b: Any, **_: Any) -> None:
    close(a, b)


def any_operands(**arguments: Any) -> None:
    """The rule of an op that takes operands of any shapes, and returns no tensor."""
    for value in arguments.values():
        operand(value)


def unchanged(x: Any) -> Spec:
    return Spec(tensor_spec(x).dims, x.kind, spelled=x.spelled)


def cast(x: Any, dtype: Any, **_: Any) -> Spec:
    return Spec(tensor_spec(x).dims, dtype_kind(dtype, Kind.FLOAT), spelled=x.spelled)
