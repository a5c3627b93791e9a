"""The table itself, and how NumPy reads the arguments that many of its functions share.

A NumPy scalar is an array with no axes. `Kind.ANY` covers strings, dates, records and objects too.
"""

from __future__ import annotations

import itertools
import re
from collections.abc import Sequence
from typing import Any

from dimtensor.analysis.libraries.table import Library
from dimtensor.shapes.cases import choose
from dimtensor.shapes.rules.basics import axis_index, dtype_kind, unify_shapes
from dimtensor.shapes.spec import Kind, Spec, operand, show_shape
from dimtensor.shapes.unknown import SOME_FLOAT, SOMETHING, UNKNOWN, Extent, Undecided, Unsure

numpy = Library(
    "numpy",
    tensor_types=("ndarray", "typing.NDArray"),
    wording={
        "concat": "concatenate",
        "tensor": "array",
        "tensors": "arrays",
        "a tensor": "an array",
        "is .mT missing": "is .T or .mT missing",
    },
)

_DTYPES = {
    Kind.BOOL: "bool bool_",
    Kind.INT: """int8 int16 int32 int64 uint8 uint16 uint32 uint64 byte ubyte short ushort intc
        uintc int_ uint long ulong longlong ulonglong intp uintp""",
    Kind.FLOAT: "float16 float32 float64 float128 half single double longdouble",
    Kind.COMPLEX: "complex64 complex128 complex256 csingle cdouble clongdouble",
}
for _kind, _names in _DTYPES.items():
    numpy.dtypes(_kind, _names)
numpy.constants |= dict.fromkeys(("pi", "e", "inf", "nan", "euler_gamma"), SOME_FLOAT)
numpy.constants |= {"newaxis": None}

_SPELLINGS = {
    Kind.BOOL: r"\?|b1",
    Kind.INT: r"int|[bBhHiIlLqQpPnN]|[iu][1248]",
    Kind.FLOAT: r"float|[efdg]|f\d+",
    Kind.COMPLEX: r"complex|[FDG]|c\d+",
    Kind.ANY: r"object|str|bytes|O|[SU]\d*|(datetime64|timedelta64|[Mm]8)(\[\w+\])?",
}
RECORD = "a record"
"""What `np.dtype` gives for a dtype with fields or with a shape of its own."""


def kind_of(dtype: Any, default: Kind) -> Kind:
    """The kind that a `dtype=` argument asks for. Records leave the shape unknown too."""
    if dtype is None or dtype is SOMETHING or isinstance(dtype, Kind):
        return dtype_kind(dtype, default)
    if isinstance(dtype, str):
        for kind, spelling in _SPELLINGS.items():
            if dtype in _DTYPES.get(kind, "").split() or re.fullmatch(
                f"[<>=|]?({spelling})", dtype
            ):
                return kind
    raise Undecided


def within(package: str, names: str) -> str:
    """Names of a subpackage, as the table takes them."""
    return " ".join(f"{package}.{name}" for name in names.split())


def flag(value: Any) -> bool:
    """A bool argument. One that is not known is tried both ways."""
    return choose((False, True)) if isinstance(value, Unsure | Spec) else bool(value)


def option(value: Any, *options: str) -> str:
    """An argument that is one of a few words. One that is not known is tried as each."""
    if isinstance(value, Unsure):
        return choose(options)
    if value not in options:
        raise Undecided
    return str(value)


def integer(value: Any) -> Any:
    """An argument that can only be one int."""
    return UNKNOWN if value is SOMETHING or isinstance(value, Spec) else value


def position(axis: Any, rank: int) -> int:
    """An argument that can only be one axis, as an index."""
    return axis_index(integer(axis), rank)


def axis_of(axis: Any, x: Spec) -> int:
    """An axis of `x`, where None would have meant that it is flattened."""
    if axis is SOMETHING:
        raise Undecided
    return position(axis, x.rank)


def length(items: Sequence[Any]) -> Extent:
    """The length of a list. One that repeats an item may stand for any number of them."""
    return UNKNOWN if any(a is b for a, b in itertools.pairwise(items)) else len(items)


def arraylike(value: Any) -> Spec:
    """An argument that was not read as a `Spec`, because its being a list or a tuple matters."""
    if not isinstance(value, list | tuple):
        return operand(value)
    items = [arraylike(item) for item in value] or [Spec((), Kind.FLOAT)]
    return Spec((length(value), *items[0].dims), max(item.kind for item in items))


def like(x: Spec, kind: Kind | None = None) -> Spec:
    """An array with the shape of `x`."""
    return Spec(x.dims, x.kind if kind is None else kind, spelled=x.spelled)


def vector(kind: Kind, size: Extent = UNKNOWN) -> Spec:
    return Spec([size], kind)


def into(out: Any, result: Spec) -> Spec:
    """The result of a call whose `out`, if it is given, must have the result's shape."""
    if not isinstance(out, Spec):
        return result if out is None else like(result, Kind.ANY)
    unify_shapes(result.dims, out.dims, f"out must be {show_shape(result.dims)}")
    return like(result, out.kind)


def element(x: Spec) -> Any:
    """A result that is an item of an array if it has no axes, and so may be any object."""
    return SOMETHING if not x.dims and x.kind is Kind.ANY else x


def number(kind: Kind) -> Any:
    """A Python number."""
    return UNKNOWN if kind is Kind.INT else SOME_FLOAT if kind is Kind.FLOAT else SOMETHING
