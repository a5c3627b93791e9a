"""The table itself, and how PyTorch reads the arguments that many of its functions share."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from dimtensor.analysis.libraries.table import Library
from dimtensor.dims import ShapeError
from dimtensor.shapes.algebra import at_least
from dimtensor.shapes.cases import choose
from dimtensor.shapes.rules.basics import axis_index, listed, unify_shapes
from dimtensor.shapes.spec import Kind, Spec, show, show_shape
from dimtensor.shapes.unknown import SOME_FLOAT, SOMETHING, UNKNOWN, Extent, Undecided, Unsure

torch = Library(
    "torch",
    tensor_types=(
        "Tensor",
        "FloatTensor",
        "DoubleTensor",
        "HalfTensor",
        "BFloat16Tensor",
        "LongTensor",
        "IntTensor",
        "ShortTensor",
        "ByteTensor",
        "BoolTensor",
        "nn.Parameter",
    ),
    wording={
        "keepdims=True": "keepdim=True",
        "swapaxes or transpose": "transpose or permute",
        "swapaxes": "transpose",
        "concat": "cat",
        "astype": "to",
        "start_axis": "start_dim",
        "end_axis": "end_dim",
        "array_split": "tensor_split",
    },
)

torch.dtypes(Kind.BOOL, "bool")
torch.dtypes(Kind.INT, "int8 int16 int32 int64 short int long uint16 uint32 uint64")
torch.dtypes(Kind.ANY, "uint8")  # as an index it is a mask, so it cannot count as an int
torch.dtypes(Kind.FLOAT, "float16 float32 float64 bfloat16 half float double")
torch.dtypes(Kind.FLOAT, "float8_e4m3fn float8_e4m3fnuz float8_e5m2 float8_e5m2fnuz")
torch.dtypes(Kind.COMPLEX, "complex32 complex64 complex128 chalf cfloat cdouble")
torch.constants |= dict.fromkeys(("pi", "e", "inf", "nan"), SOME_FLOAT) | {"newaxis": None}


def within(package: str, names: str) -> str:
    """Names of a subpackage, as the table takes them."""
    return " ".join(f"{package}.{name}" for name in names.split())


def in_place(names: str) -> str:
    """The names of the functions that write into their first argument."""
    return " ".join(f"{name}_" for name in names.split() if "." not in name)


def flag(value: Any) -> bool:
    """A bool argument. One that is not known is tried both ways."""
    return choose((False, True)) if isinstance(value, Unsure | Spec) else bool(value)


def position(dim: Any, rank: int) -> int:
    """A `dim` argument as an index. A scalar accepts 0 and -1, as if it were a vector."""
    if isinstance(dim, Unsure | Spec):
        dim = UNKNOWN
    elif not isinstance(dim, int):
        raise Undecided
    return axis_index(dim, max(rank, 1))


def positions(dims: Any, rank: int) -> list[int]:
    """One `dim` or several, as distinct indices."""
    found = [position(dim, rank) for dim in listed(dims)]
    for axis in found:
        if found.count(axis) > 1:
            raise ShapeError(f"axis {axis} is given twice")
    return found


def spread(values: Sequence[Any], named: Any = None) -> Sequence[Any]:
    """The items of `f(a, b)`, of `f((a, b))` or of `f(name=(a, b))`."""
    if named is not None:
        return listed(named)
    return listed(values[0]) if len(values) == 1 else values


def whole_number(value: Any) -> Extent:
    """An int argument, which may be negative."""
    if value is SOMETHING or isinstance(value, Spec):
        return UNKNOWN
    if not isinstance(value, Extent):
        raise Undecided
    return value


def like(x: Spec, kind: Kind | None = None) -> Spec:
    """A tensor with the shape of `x`."""
    return Spec(x.dims, x.kind if kind is None else kind, spelled=x.spelled)


def resized(x: Spec, axis: int, dims: Iterable[Extent]) -> Spec:
    """`x` with one axis replaced by any number of others."""
    return Spec([*x.dims[:axis], *dims, *x.dims[axis + 1 :]], x.kind, spelled=x.spelled)


def ranked(x: Spec, *ranks: int, what: str = "the input") -> tuple[Extent, ...]:
    """The dims of a tensor that must have one of these ranks."""
    if x.rank not in ranks:
        counts = " or ".join(map(str, ranks))
        raise ShapeError(f"{what} must have {counts} {'axis' if ranks == (1,) else 'axes'}")
    return x.dims


def no_more(count: Extent, limit: Extent, what: str) -> None:
    """Raise if `count` is certain to exceed `limit`."""
    if at_least(count, limit + 1):
        raise ShapeError(f"{what} is {show(count)}, but can be at most {show(limit)}")


def unless_empty(*tensors: Spec) -> None:
    """End a rule for empty operands, where PyTorch returns early with a shape of its own."""
    if any(0 in tensor.dims for tensor in tensors):
        raise Undecided


def single(x: Spec) -> None:
    """Raise if a tensor is certain not to hold exactly one element."""
    if any(isinstance(dim, int) and dim != 1 for dim in x.dims):
        raise ShapeError("the tensor must have one element; reduce it first, or use tolist()")


def functional(names: str) -> str:
    return within("nn.functional", names)


def held(present: Any, *dims: Extent) -> Any:
    """A layer's tensor that a flag may leave out. A constructor does not try both."""
    if isinstance(present, Unsure | Spec):
        return SOMETHING
    return Spec(dims, Kind.FLOAT) if present else None


def has_shape(value: Any, dims: Sequence[Extent], what: str, hint: str = "") -> None:
    """Raise if an optional argument is a tensor of another shape."""
    if isinstance(value, Spec):
        try:
            unify_shapes(value.dims, dims, hint)
        except ShapeError as error:
            raise ShapeError(f"{what} must be {show_shape(dims)}: {error}") from None
