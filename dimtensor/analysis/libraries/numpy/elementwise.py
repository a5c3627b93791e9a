"""Operators, ufuncs and their methods, and the other functions of each element."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from dimtensor.analysis.libraries.numpy.conventions import kind_of, like, numpy, position, within
from dimtensor.analysis.libraries.numpy.reductions import reduced
from dimtensor.analysis.libraries.table import Sizes, Specs
from dimtensor.dims import ShapeError
from dimtensor.shapes.rules import broadcasting
from dimtensor.shapes.rules.basics import floating, listed, need_rank, product, promoted
from dimtensor.shapes.rules.elementwise import boolean, numeric, real_part
from dimtensor.shapes.rules.searching import nonzero
from dimtensor.shapes.rules.shaping.joining import with_dim
from dimtensor.shapes.spec import Kind, Spec, show_shape
from dimtensor.shapes.unknown import SOMETHING, UNKNOWN, Extent, Undecided

KindRule = Callable[..., Kind]
_OBJECT = Spec((), Kind.ANY)


def together(kind: KindRule, *operands: Spec | None) -> Spec:
    """The result of operands that broadcast. None is an operand like any other object."""
    return broadcasting.elementwise(kind)(**{str(i): x or _OBJECT for i, x in enumerate(operands)})


def fits(value: Spec, target: Spec, what: str) -> None:
    """Raise unless `value` broadcasts to `target`."""
    try:
        broadcasting.stretch(value.dims, target.dims)
    except ShapeError as error:
        raise ShapeError(f"{what} does not fit {show_shape(target.dims)}: {error}") from None


def _finished(result: Spec, out: Any, where: Spec | None = None, dtype: Any = None) -> Spec:
    """A ufunc's result, which `where` and `out` may stretch further."""
    result = like(result, kind_of(dtype, result.kind))
    if where is not None:
        result = like(together(promoted, result, where), result.kind)
    (out,) = out if isinstance(out, tuple) and len(out) == 1 else (out,)
    if out is None:
        return result
    if not isinstance(out, Spec):
        raise Undecided
    fits(result, out, "for out, the result")
    return like(out)


def _operators(names: str, prefix: str = "") -> str:
    return " ".join(f"__{prefix}{name}__" for name in names.split())


def _enter_unary(kind: KindRule, names: str, methods: str = "") -> None:
    @numpy.function(names)
    @numpy.method(methods)
    def unary(
        x: Spec, out: Any = None, *, where: Spec | None = None, dtype: Any = None, **_: Any
    ) -> Spec:
        return _finished(like(x, kind(x.kind)), out, where, dtype)


def _enter_binary(kind: KindRule, names: str, operators: str = "") -> None:
    def each(method: str) -> str:
        return " ".join(f"{name}.{method}" for name in names.split())

    @numpy.function(names)
    @numpy.method(_operators(operators))
    def binary(
        x1: Spec,
        x2: Spec,
        out: Any = None,
        *,
        where: Spec | None = None,
        dtype: Any = None,
        **_: Any,
    ) -> Spec:
        return _finished(together(kind, x1, x2), out, where, dtype)

    @numpy.function(each("outer"))
    def outer(A: Spec, B: Spec, *, out: Any = None, dtype: Any = None) -> Spec:
        return _finished(Spec(A.dims + B.dims, kind(A.kind, B.kind)), out, None, dtype)

    def accumulated(x: Spec, dtype: Any) -> Kind:
        """Some of these count booleans, and some do not."""
        is_sure = x.kind is not Kind.BOOL or kind is not promoted
        return kind_of(dtype, kind(x.kind) if is_sure else Kind.ANY)

    @numpy.function(each("reduce"))
    def reduce(
        array: Spec,
        axis: Any = 0,
        dtype: Any = None,
        out: Any = None,
        keepdims: Any = False,
        **_: Any,
    ) -> Spec:
        return reduced(array, axis, keepdims, accumulated(array, dtype), out)

    @numpy.function(each("accumulate"))
    def accumulate(array: Spec, axis: Any = 0, dtype: Any = None) -> Spec:
        position(axis, array.rank)
        return like(array, accumulated(array, dtype))

    @numpy.function(each("reduceat"))
    def reduceat(array: Spec, indices: Spec, axis: Any = 0, dtype: Any = None) -> Spec:
        need_rank(indices, 1, "indices")
        result = with_dim(array, position(axis, array.rank), indices.dims[0])
        return like(result, accumulated(array, dtype))

    if kind is not boolean:  # Python reflects a comparison by its opposite

        @numpy.method(_operators(operators, "r"))
        def reflected(x2: Spec, x1: Spec) -> Spec:
            return together(kind, x1, x2)

        @numpy.method(_operators(operators, "i"))
        def update(x1: Spec, x2: Spec) -> Spec:
            if not x1.rank:  # a scalar cannot change, so its name is given a new value
                return together(kind, x1, x2)
            fits(x2 or _OBJECT, x1, "in place, the operand")
            return like(x1)


def _rounded(kind: Kind) -> Kind:
    """Before NumPy 2.1, rounding made floats of whole numbers."""
    return kind if kind >= Kind.FLOAT else Kind.ANY


_enter_unary(promoted, "negative positive sign invert bitwise_not", _operators("neg pos invert"))
_enter_unary(real_part, "abs absolute", "__abs__")
_enter_unary(numeric, "square reciprocal conj conjugate")
_enter_unary(_rounded, "floor ceil trunc fix")
_enter_unary(boolean, "isnan isinf isfinite isposinf isneginf signbit logical_not")
_enter_unary(
    floating,
    """sqrt cbrt exp exp2 expm1 log log2 log10 log1p sin cos tan arcsin arccos arctan asin acos atan
    sinh cosh tanh arcsinh arccosh arctanh asinh acosh atanh deg2rad rad2deg degrees radians rint
    fabs spacing sinc i0""",
)
_enter_binary(
    promoted,
    "add subtract multiply maximum minimum fmax fmin bitwise_and bitwise_or bitwise_xor gcd lcm",
    "add sub mul and or xor",
)
_enter_binary(
    numeric,
    "floor_divide mod remainder fmod power pow left_shift right_shift",
    "floordiv mod pow lshift rshift",
)
_enter_binary(
    floating,
    """divide true_divide float_power arctan2 atan2 hypot copysign nextafter logaddexp logaddexp2
    heaviside ldexp""",
    "truediv",
)
_enter_binary(
    boolean,
    "equal not_equal less less_equal greater greater_equal logical_and logical_or logical_xor",
    "eq ne lt le gt ge",
)


@numpy.function("divmod")
@numpy.method("__divmod__")
def divmod_(x1: Spec, x2: Spec) -> tuple[Spec, ...]:
    return (together(numeric, x1, x2),) * 2


@numpy.function("modf")
def modf(x: Spec) -> tuple[Spec, ...]:
    return (like(x, floating(x.kind)),) * 2


@numpy.function("frexp")
def frexp(x: Spec) -> tuple[Spec, Spec]:
    return like(x, Kind.FLOAT), like(x, Kind.INT)


@numpy.function("real imag")
@numpy.attribute("real imag")
def real(val: Spec) -> Spec:
    return like(val, real_part(val.kind))


@numpy.function("angle")
def angle(z: Spec, deg: Any = False) -> Spec:
    return like(z, Kind.FLOAT)


@numpy.function("isreal iscomplex")
def isreal(x: Spec) -> Spec:
    return like(x, Kind.BOOL)


@numpy.function(f"real_if_close {within('emath', 'sqrt log log2 log10')}")
def maybe_complex(a: Spec, tol: Any = 100) -> Spec:
    return like(a, Kind.ANY)


@numpy.function("nan_to_num")
@numpy.method("conj conjugate")
def nan_to_num(x: Spec, *_: Any, **__: Any) -> Spec:
    return like(x)


@numpy.function("round", method=True)
@numpy.function("around")
def round_(a: Spec, decimals: Any = 0, out: Any = None) -> Spec:
    return _finished(like(a, Kind.ANY if a.kind is Kind.BOOL else a.kind), out)


@numpy.function("clip", method=True)
def clip(
    a: Spec,
    a_min: Spec | None = None,
    a_max: Spec | None = None,
    out: Any = None,
    *,
    min: Spec | None = None,
    max: Spec | None = None,
) -> Spec:
    return _finished(together(promoted, a, *filter(None, (a_min, a_max, min, max))), out)


@numpy.function("isclose")
def isclose(a: Spec, b: Spec, rtol: Any = 0, atol: Any = 0, equal_nan: Any = False) -> Spec:
    return together(boolean, a, b, *(x for x in (rtol, atol) if isinstance(x, Spec)))


@numpy.function("allclose")
def allclose(a: Spec, b: Spec, *_: Any, **__: Any) -> Any:
    isclose(a, b)
    return SOMETHING


@numpy.function("where")
def where_(condition: Spec, *choices: Spec) -> Spec | tuple[Spec, ...]:
    if not choices:
        return nonzero(condition)
    return together(lambda _, *kinds: promoted(*kinds), condition, *choices)


@numpy.function("select")
def select(condlist: Specs, choicelist: Specs, default: Spec | None = None) -> Spec:
    choices = [*choicelist, default or Spec((), Kind.INT)]
    return like(together(promoted, *condlist, *choices), promoted(*(x.kind for x in choices)))


@numpy.function("piecewise")
def piecewise(x: Spec, *_: Any, **__: Any) -> Spec:
    return like(x)


@numpy.function("copyto")
def copyto(dst: Spec, src: Spec, casting: Any = None, where: Spec | None = None) -> None:
    fits(Spec(src.dims[max(src.rank - dst.rank, 0) :], src.kind), dst, "the source")
    fits(where or _OBJECT, dst, "where")


@numpy.function("broadcast_shapes")
def broadcast_shapes(*shapes: Sizes) -> tuple[Extent, ...]:
    if any(shape is UNKNOWN for shape in shapes):
        raise Undecided
    return tuple(broadcasting.broadcast(*map(listed, shapes)))


@numpy.kit("broadcast", {})
def broadcast(*args: Spec) -> dict[str, Any]:
    dims = tuple(broadcasting.broadcast(*(x.dims for x in args)))
    return {"shape": dims, "size": product(dims), "ndim": len(dims)}
