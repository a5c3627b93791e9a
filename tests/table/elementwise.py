"""Elementwise ops. The references spell out the one way in which promotion is not NumPy's."""

import math

import numpy as np

import dimtensor as dt
from dimtensor.ops.shaping.casting import detach
from tests.table.row import Row, call


def as_float32(function):
    """`function`, with whole numbers read as float32."""
    return lambda *xs: function(*(x if x.dtype.kind in "fc" else x.astype("f4") for x in xs))


def one(kinds, **bounds):
    return lambda draw: call(draw.array(dtype=kinds, **bounds))


def several(count, kinds, **bounds):
    def draw_call(draw):
        shape, dtype = draw.shape(), draw.dtype(kinds)
        return call(*(draw.array(draw.broadcastable(shape), dtype, **bounds) for _ in range(count)))

    return draw_call


def unary(name, kinds="ifc", result="IntTensor", reference=None, **bounds):
    """The row of an op that gives `result` for integers."""
    reference = reference or getattr(np, name)
    typed = (f"dt.{name}(int_bs)", f"{result}[B, S]")
    reference = as_float32(reference) if result == "Tensor" else reference
    return Row(getattr(dt, name), reference, one(kinds, **bounds), typed)


def binary(name, kinds="ifc", result="IntTensor", **bounds):
    reference = as_float32(getattr(np, name)) if result == "Tensor" else getattr(np, name)
    typed = (f"dt.{name}(int_bsd, int_d)", f"{result}[B, S, D]")
    return Row(getattr(dt, name), reference, several(2, kinds, **bounds), typed)


def with_bounds(draw):
    x, low, high = several(3, "if")(draw).args
    return call(x, *draw.choice((low, high), (low, None), (None, high), (-1, 1), (None, None)))


def with_named_bounds(draw):
    x, low, high = with_bounds(draw).args
    return draw.choice(call(x, low, high), call(x, a_min=low, a_max=high))


def with_condition(draw):
    x1, x2, third = several(3, "bifc")(draw).args
    return call(draw.array(third.shape, "b"), x1, x2)


def with_conditions(draw):
    *choices, default = several(3, "if")(draw).args
    return call(
        [draw.array(choice.shape, "b") for choice in choices], choices, draw.choice(0, default)
    )


def with_gaps(draw):
    x = np.array(draw.array())
    for value in (np.nan, np.inf, -np.inf):
        x[draw.rng.random(x.shape) < (0 if draw.smooth else 0.15)] = value
    return x


def pair_with_gaps(draw):
    x = with_gaps(draw)
    return call(*draw.choice((x, np.flip(x).copy()), (x, 0.5), (0.5, x)))


def nearly_equal(draw):
    x = draw.array()
    return call(x, np.asarray(x + draw.choice(0, 1e-7, 1e-3) * draw.array(x.shape, x.dtype)))


def erf(x):
    return np.vectorize(math.erf, otypes=[x.dtype])(x)


SMOOTH = "exp exp2 expm1 sin cos tan atan sinh cosh tanh asinh"
SAME = "Tensor[B, S, D]"

ROWS = [
    *(binary(name, "bifc") for name in ("add", "multiply")),
    binary("subtract", "iufc"),
    binary("divide", result="Tensor", low=0.5),
    *(binary(name, "if") for name in ("floor_divide", "remainder", "fmod", "maximum", "minimum")),
    *(binary(name, "iu", low=-30, high=30) for name in ("gcd", "lcm")),
    *(
        Row(getattr(dt, name), getattr(np, name), pair_with_gaps, (f"dt.{name}(bsd, d)", SAME))
        for name in ("fmax", "fmin")
    ),
    binary("pow", low=0.1),
    *(binary(name, "if", "Tensor") for name in ("copysign", "hypot", "atan2", "logaddexp")),
    *(binary(name, "if", "Tensor") for name in ("heaviside", "nextafter")),
    *(unary(name) for name in ("negative", "positive", "abs", "sign", "square")),
    *(unary(name) for name in ("real", "imag", "conj")),
    *(unary(name, "if") for name in ("floor", "ceil", "trunc")),
    *(unary(name, result="Tensor") for name in (*SMOOTH.split(), "angle")),
    *(unary(name, result="Tensor", low=0.1) for name in ("log", "log1p", "log2", "log10")),
    *(unary(name, result="Tensor", low=0.1) for name in ("sqrt", "reciprocal")),
    *(unary(name, result="Tensor", low=-0.9, high=0.9) for name in ("asin", "acos", "atanh")),
    unary("rsqrt", result="Tensor", reference=lambda x: x**-0.5, low=0.1),
    unary("acosh", result="Tensor", low=1.1),
    *(
        unary(name, "if", "Tensor")
        for name in ("cbrt", "fabs", "rint", "sinc", "deg2rad", "rad2deg")
    ),
    unary("erf", "if", "Tensor", erf),
    *(binary(name, "bifc", "BoolTensor") for name in ("equal", "not_equal")),
    *(binary(name, "bif", "BoolTensor") for name in ("less", "less_equal")),
    *(binary(name, "bif", "BoolTensor") for name in ("greater", "greater_equal")),
    *(binary(f"logical_{name}", "b", "BoolTensor") for name in ("and", "or", "xor")),
    unary("logical_not", "b", "BoolTensor"),
    unary("signbit", "if", "BoolTensor"),
    *(binary(f"bitwise_{name}", "biu") for name in ("and", "or", "xor")),
    *(binary(f"bitwise_{name}_shift", "iu", low=0) for name in ("left", "right")),
    unary("bitwise_invert", "biu"),
    *(
        Row(
            getattr(dt, name),
            getattr(np, name),
            lambda draw: call(with_gaps(draw)),
            (f"dt.{name}(bs)", "BoolTensor[B, S]"),
        )
        for name in ("isnan", "isinf", "isposinf", "isneginf", "isfinite")
    ),
    Row(
        dt.nan_to_num,
        np.nan_to_num,
        lambda draw: call(with_gaps(draw), nan=1.0, posinf=2.0, neginf=-2.0),
        ("dt.nan_to_num(bsd)", SAME),
    ),
    Row(
        dt.round,
        np.round,
        lambda draw: call(draw.array(dtype="ifc", high=30), draw.integer(-1, 2)),
        ("dt.round(bsd, 2)", SAME),
    ),
    Row(dt.isclose, np.isclose, nearly_equal, ("dt.isclose(bsd, d)", "BoolTensor[B, S, D]")),
    Row(dt.allclose, np.allclose, nearly_equal, ("dt.allclose(bsd, d)", "bool")),
    Row(dt.array_equal, np.array_equal, nearly_equal, ("dt.array_equal(bsd, n)", "bool")),
    Row(dt.where, np.where, with_condition, ("dt.where(bool_d, bsd, 0)", SAME)),
    Row(dt.select, np.select, with_conditions, ("dt.select([bool_d], [bsd])", SAME)),
    Row(dt.clip, np.clip, with_named_bounds, ("dt.clip(int_bsd, 0.5, d)", SAME)),
    Row(
        dt.astype,
        np.astype,
        lambda draw: call(draw.array(dtype="bif"), draw.dtype("bifc")),
        ("dt.astype(bs, dt.int32)", "IntTensor[B, S]"),
    ),
    Row(dt.copy, np.copy, one("bifc"), ("dt.copy(bool_bs)", "BoolTensor[B, S]")),
    Row(detach, np.asarray, one("bifc"), ("bsd.detach()", SAME)),
]
