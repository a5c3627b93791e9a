"""Operators, and the functions of each element."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from dimtensor.analysis.libraries.table import Sizes
from dimtensor.analysis.libraries.torch.conventions import in_place, like, torch, within
from dimtensor.dims import ShapeError
from dimtensor.shapes.rules import broadcasting
from dimtensor.shapes.rules.basics import floating, listed, promoted
from dimtensor.shapes.rules.elementwise import boolean, real_part
from dimtensor.shapes.spec import Kind, Spec, show_shape
from dimtensor.shapes.unknown import SOMETHING, UNKNOWN, Extent, Undecided

KindRule = Callable[..., Kind]


def together(kind: KindRule, *operands: Spec | None) -> Spec:
    """The result of operands that broadcast. One that is None is left out."""
    given = {str(i): spec for i, spec in enumerate(operands) if spec is not None}
    return broadcasting.elementwise(kind)(**given)


def fits(value: Spec, target: Spec, what: str) -> None:
    """Raise unless `value` broadcasts to `target`."""
    try:
        broadcasting.stretch(value.dims, target.dims)
    except ShapeError as error:
        raise ShapeError(f"{what} does not fit {show_shape(target.dims)}: {error}") from None


def updated(input: Spec, *operands: Spec | None) -> Spec:
    """The result of an op in place, whose first operand cannot stretch."""
    for operand in operands:
        if operand is not None:
            fits(operand, input, "in place, the operand")
    return like(input)


def _operators(names: str, prefix: str = "") -> str:
    return " ".join(f"__{prefix}{name}__" for name in names.split())


def _enter_unary(kind: KindRule, names: str, operators: str = "") -> None:
    @torch.function(names, method=True)
    @torch.method(_operators(operators))
    def unary(input: Spec, *_: Any, **__: Any) -> Spec:
        return like(input, kind(input.kind))


def _enter_binary(kind: KindRule, names: str, operators: str = "") -> None:
    @torch.function(names, method=True)
    @torch.method(_operators(operators))
    def binary(input: Spec, other: Spec, **_: Any) -> Spec:
        return together(kind, input, other)


_SAME = "neg negative sign sgn ceil floor round trunc fix frac nan_to_num bitwise_not relu"
_REAL = """sin cos tan asin acos atan arcsin arccos arctan sinh cosh tanh asinh acosh atanh arcsinh
    arccosh arctanh exp exp2 expm1 log log2 log10 log1p sqrt rsqrt reciprocal sigmoid logit erf erfc
    erfinv lgamma digamma sinc i0 deg2rad rad2deg"""
_SPECIAL = """erf erfc erfcx erfinv expit logit exp2 expm1 log1p gammaln digamma psi entr i0 i0e i1
    i1e ndtr ndtri log_ndtr sinc"""
_enter_unary(promoted, f"{_SAME} positive", "neg pos invert")
_enter_unary(floating, f"{_REAL} {within('special', _SPECIAL)}")
_enter_unary(real_part, "abs absolute", "abs")
_enter_unary(lambda kind: max(kind, Kind.INT), "square")
_enter_unary(lambda _: Kind.FLOAT, "angle")
_enter_unary(boolean, "isnan isinf isfinite isposinf isneginf isreal signbit logical_not")


@torch.function("relu_ sigmoid_ tanh_ exp_ log_ sqrt_ abs_ neg_ nan_to_num_")
@torch.method(in_place(f"{_SAME} {_REAL} abs square logical_not"))
def unary_update(input: Spec, *_: Any, **__: Any) -> Spec:
    return like(input)


_ARITHMETIC = """add sub subtract mul multiply floor_divide remainder fmod gcd lcm bitwise_and
    bitwise_or bitwise_xor bitwise_left_shift bitwise_right_shift nextafter heaviside"""
_QUOTIENTS = "true_divide atan2 arctan2 hypot copysign xlogy ldexp"
_TESTS = """eq ne lt le gt ge not_equal less less_equal greater greater_equal logical_and logical_or
    logical_xor"""
_OPERATORS = "add sub mul floordiv mod pow and or xor lshift rshift"
_enter_binary(promoted, f"{_ARITHMETIC} maximum minimum fmax fmin", _OPERATORS)
_enter_binary(floating, f"{_QUOTIENTS} logaddexp logaddexp2", "truediv")
_enter_binary(floating, within("special", "xlogy xlog1py zeta gammainc gammaincc"))
_enter_binary(boolean, _TESTS, "eq ne lt le gt ge")


@torch.method(_operators(_OPERATORS, "r"))
def reflected(input: Spec, other: Spec) -> Spec:
    return together(promoted, other, input)


@torch.method("__rtruediv__")
def reflected_quotient(input: Spec, other: Spec) -> Spec:
    return together(floating, other, input)


@torch.method(_operators(f"{_OPERATORS} truediv", "i"))
@torch.method(in_place(f"{_ARITHMETIC} {_QUOTIENTS} {_TESTS} div divide pow"))
def update(input: Spec, other: Spec, **_: Any) -> Spec:
    return updated(input, other)


@torch.method("copy_")
def copy(input: Spec, src: Spec, non_blocking: Any = False) -> Spec:
    fits(src, input, "the source")
    return like(input)


@torch.function("div divide", method=True)
def divide(input: Spec, other: Spec, *, rounding_mode: Any = None, out: Any = None) -> Spec:
    if rounding_mode is SOMETHING:
        return like(together(floating, input, other), Kind.ANY)
    return together(floating if rounding_mode is None else promoted, input, other)


@torch.function("pow", method=True)
def power(input: Spec, exponent: Spec, **_: Any) -> Spec:
    return together(promoted, input, exponent)


@torch.function("complex")
def complex_(real: Spec, imag: Spec) -> Spec:
    return together(lambda *_: Kind.COMPLEX, real, imag)


@torch.function("polar")
def polar(abs: Spec, angle: Spec) -> Spec:
    return complex_(abs, angle)


@torch.function("isclose", method=True)
def isclose(input: Spec, other: Spec, *_: Any, **__: Any) -> Spec:
    return together(boolean, input, other)


@torch.function("allclose", method=True)
def allclose(input: Spec, other: Spec, *_: Any, **__: Any) -> Any:
    isclose(input, other)
    return SOMETHING


@torch.function("isin")
def isin(elements: Spec, test_elements: Any, **_: Any) -> Spec:
    return like(elements, Kind.BOOL)


@torch.function("clamp clip clamp_min", method=True)
def clamp(input: Spec, min: Spec | None = None, max: Spec | None = None, **_: Any) -> Spec:
    return together(promoted, input, min, max)


@torch.function("clamp_max", method=True)
def clamp_max(input: Spec, max: Spec) -> Spec:
    return together(promoted, input, max)


@torch.function("clamp_ clip_ clamp_min_ clamp_max_", method=True)
def clamp_(input: Spec, min: Spec | None = None, max: Spec | None = None) -> Spec:
    return updated(input, min, max)


@torch.function("lerp", method=True)
def lerp(input: Spec, end: Spec, weight: Spec) -> Spec:
    return together(promoted, input, end, weight)


@torch.method("lerp_")
def lerp_(input: Spec, end: Spec, weight: Spec) -> Spec:
    return updated(input, end, weight)


@torch.function("addcmul addcdiv", method=True)
def addcmul(input: Spec, tensor1: Spec, tensor2: Spec, **_: Any) -> Spec:
    return together(promoted, input, tensor1, tensor2)


@torch.method("addcmul_ addcdiv_")
def addcmul_(input: Spec, tensor1: Spec, tensor2: Spec, *, value: Any = 1) -> Spec:
    return updated(input, tensor1, tensor2)


@torch.function("masked_fill", method=True)
def masked_fill(input: Spec, mask: Spec, value: Any) -> Spec:
    return like(together(promoted, input, mask), input.kind)


@torch.function("masked_scatter", method=True)
def masked_scatter(input: Spec, mask: Spec, source: Any) -> Spec:
    return masked_fill(input, mask, source)


@torch.method("masked_fill_ masked_scatter_")
def masked_fill_(input: Spec, mask: Spec, *_: Any, **__: Any) -> Spec:
    fits(mask, input, "the mask")
    return like(input)


@torch.function("broadcast_shapes")
def broadcast_shapes(*shapes: Sizes) -> tuple[Extent, ...]:
    if any(shape is UNKNOWN for shape in shapes):
        raise Undecided
    return tuple(broadcasting.broadcast(*map(listed, shapes)))


@torch.function("broadcast_tensors")
def broadcast_tensors(*tensors: Spec) -> tuple[Spec, ...]:
    dims = broadcasting.broadcast(*(tensor.dims for tensor in tensors))
    return tuple(Spec(dims, tensor.kind, spelled=True) for tensor in tensors)
