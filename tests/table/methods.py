"""Tensor's operators, methods and computed attributes, against those of an ndarray."""

import functools

import numpy as np

from dimtensor import Tensor
from tests.table.elementwise import as_float32, one, several, with_bounds
from tests.table.row import Row, call

SAME, INTS, BOOLS = "Tensor[B, S, D]", "IntTensor[B, S, D]", "BoolTensor[B, S, D]"


def method(name, draw, expression, typed, reference=None):
    function, theirs = getattr(Tensor, name), getattr(np.ndarray, name, None)
    if isinstance(function, property):
        function, theirs = function.fget, theirs.__get__
    return Row(function, reference or theirs, draw, (expression, typed), 1e-4)


def on_a_copy(function):
    return functools.wraps(function)(lambda x, *args: function(x.copy(), *args))


def fitting(kinds, **bounds):
    def draw_call(draw):
        x = draw.array(dtype=kinds, **bounds)
        return call(x, draw.array(draw.broadcastable(x.shape), x.dtype, **bounds))

    return draw_call


def operator(name, symbol, kinds, typed=INTS, **bounds):
    """The rows of a binary operator: plain, reflected and in place."""
    convert = as_float32 if typed == SAME else lambda function: function
    for special, expression in (("", f"int_bsd {symbol} int_d"), ("r", f"2 {symbol} int_bsd")):
        dunder = f"__{special}{name}__"
        reference = convert(getattr(np.ndarray, dunder))
        yield method(dunder, several(2, kinds, **bounds), expression, typed, reference)
    in_place = fitting("fc" if typed == SAME else kinds, **bounds)
    yield writing(f"__i{name}__", in_place, f"bsd.__i{name}__(int_d)", SAME)


def writing(name, draw, *typed):
    return Row(on_a_copy(getattr(Tensor, name)), on_a_copy(getattr(np.ndarray, name)), draw, typed)


def squares(draw):
    shape, dtype = (*draw.shape(0, 1), *[draw.size()] * 2), draw.dtype("if")
    return call(draw.array(shape, dtype), draw.array(shape[-2:], dtype))


def along(kinds="if", **options):
    """Draws a tensor and one of its axes."""

    def draw_call(draw):
        x = draw.array(draw.shape(1, 3, least=2), kinds)
        return call(x, draw.axis(x.ndim), **{k: draw.choice(*v) for k, v in options.items()})

    return draw_call


def of_rank(least, most, make=lambda draw, x: ()):
    def draw_call(draw):
        x = draw.array(draw.shape(least, most, least=1), "if")
        return call(x, *make(draw, x))

    return draw_call


def order(draw, x):
    axes = tuple(int(axis) for axis in draw.rng.permutation(x.ndim))
    return draw.choice((), axes, (axes,))


COMPARISONS = {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}
KEEP = (False, True)
OFFSET = of_rank(2, 3, lambda draw, x: (draw.integer(-1, 1), -1, 0))

ROWS = [
    *operator("add", "+", "ifc"),
    *operator("sub", "-", "ifc"),
    *operator("mul", "*", "ifc"),
    *operator("truediv", "/", "ifc", SAME, low=0.5),
    *operator("floordiv", "//", "if", low=0.5),
    *operator("mod", "%", "if", low=0.5),
    *operator("pow", "**", "if", low=0.5),
    *operator("and", "&", "biu"),
    *operator("or", "|", "biu"),
    *operator("xor", "^", "biu"),
    *operator("lshift", "<<", "iu", low=0),
    *operator("rshift", ">>", "iu", low=0),
    method("__matmul__", squares, "bsd @ dn", "Tensor[B, S, N]"),
    method("__rmatmul__", squares, "dn.__rmatmul__(bsd)", "Tensor[B, S, N]"),
    writing("__imatmul__", squares, "bsd.__imatmul__(dd)", SAME),
    method("__divmod__", several(2, "if", low=0.5), "bsd.__divmod__(d)[0]", SAME),
    method("__rdivmod__", several(2, "if", low=0.5), "bsd.__rdivmod__(d)[1]", SAME),
    *(
        method(f"__{name}__", several(2, "if"), f"bsd {symbol} d", BOOLS)
        for name, symbol in COMPARISONS.items()
    ),
    method("__neg__", one("ifc"), "-int_bsd", INTS),
    method("__pos__", one("ifc"), "+bsd", SAME),
    method("__abs__", one("ifc"), "abs(bsd)", SAME),
    method("__invert__", one("bi"), "~bool_bsd", BOOLS),
    method("__getitem__", of_rank(1, 3, lambda draw, x: [(..., -1)]), "bsd[:, 0]", "Tensor[B, D]"),
    method("T", of_rank(2, 2), "sd.T", "Tensor[D, S]"),
    method("mT", of_rank(2, 3), "int_bds.mT", INTS),
    method("real", one("ifc"), "bsd.real", SAME),
    method("imag", one("ifc"), "bsd.imag", SAME),
    method("conj", one("ifc"), "bsd.conj()", SAME),
    method("copy", one("bifc"), "bool_bsd.copy()", BOOLS),
    method("detach", one("bifc"), "int_bsd.detach()", INTS, np.asarray),
    method(
        "realize",
        of_rank(0, 3, lambda draw, x: [x.shape]),
        "n.realize((size_d,))",
        "Tensor[D]",
        np.reshape,
    ),
    method("astype", of_rank(0, 3, lambda draw, x: [draw.dtype("bif")]), "bsd.astype(int)", INTS),
    method("clip", with_bounds, "int_bsd.clip(max=3)", INTS),
    method("round", of_rank(0, 3, lambda draw, x: [draw.integer(0, 2)]), "bsd.round(1)", SAME),
    method(
        "reshape",
        of_rank(1, 3, lambda draw, x: draw.choice((-1, 1), [x.shape[::-1]], [x.size])),
        "d.reshape(1, -1)",
        "Tensor[Const[1], D]",
    ),
    method("flatten", one("if"), "d[None].flatten()", "Tensor[D]"),
    method("ravel", one("if"), "int_d[None].ravel()", "IntTensor[D]"),
    method(
        "squeeze", lambda draw: call(draw.array()[..., None], -1), "d[None].squeeze(0)", "Tensor[D]"
    ),
    method("transpose", of_rank(1, 3, order), "dbs.transpose(1, 2, 0)", SAME),
    method("swapaxes", of_rank(2, 3, lambda draw, x: (0, -1)), "dsb.swapaxes(0, -1)", SAME),
    method(
        "repeat",
        of_rank(1, 3, lambda draw, x: (draw.size(), draw.choice(None, draw.axis(x.ndim)))),
        "s[:, None].repeat(size_d, axis=1)",
        "Tensor[S, D]",
    ),
    method(
        "take",
        of_rank(1, 3, lambda draw, x: (np.array([0, -1]), draw.choice(None, draw.axis(x.ndim)))),
        "bnd.take(int_s, axis=1)",
        SAME,
    ),
    method("diagonal", OFFSET, "ddb.diagonal()", "Tensor[B, D]"),
    method("trace", OFFSET, "ddb.trace()", "Tensor[B]"),
    method("nonzero", of_rank(1, 3), "bs.nonzero()[1]", "IntTensor[Dyn]"),
    method(
        "searchsorted",
        lambda draw: call(np.sort(draw.array(draw.shape(1, 1))), draw.array(), "right"),
        "n.searchsorted(bsd)",
        INTS,
    ),
    method("dot", squares, "sn.dot(nd)", "Tensor[S, D]"),
    *(
        method(name, along(keepdims=KEEP), f"int_bsd.{name}(1)", "IntTensor[B, D]")
        for name in ("sum", "prod", "min", "max", "argmin", "argmax")
    ),
    *(
        method(name, along("bi", keepdims=KEEP), f"bsd.{name}(axis=-1)", "BoolTensor[B, S]")
        for name in ("any", "all")
    ),
    method("mean", along("f", keepdims=KEEP), "int_bsd.mean()", "Tensor[()]"),
    *(
        method(name, along("f", ddof=(0, 1)), f"bsd.{name}((0, 1), ddof=1)", "Tensor[D]")
        for name in ("var", "std")
    ),
    method("argsort", along(stable=[True]), "bsd.argsort()", INTS),
    *(method(name, along(), f"bsd.{name}(1)", SAME) for name in ("cumsum", "cumprod")),
]
