"""mypy's types have no dims. It must raise no false error for that, and still raise its own.

Each place where the plugin overrules mypy stands beside a mistake that is still reported.
"""

import functools
from collections.abc import Callable
from typing import (
    Any,
    Generic,
    NamedTuple,
    Protocol,
    TypeAlias,
    TypeVar,
    assert_type,
    cast,
    overload,
)

import dimtensor as dt
import numpy as np
from dimtensor import Const, Dim, IntTensor, Mul, Size, Tensor, nn
from typing_extensions import TypeAliasType, TypeForm

from typing_tests.cases.names import B, Batch, D, N, S, T


def casts(x: Tensor[B], y: Tensor[S], n: int) -> None:
    cast(Tensor[S], x)
    cast(Size[S], n)
    cast(int, n)  # E: redundant-cast: "int"


def assertions(x: Tensor[B], n: int) -> None:
    assert_type(x.dims[0], Size[B])
    assert_type(x, list[Tensor[B]])  # E: assert-type: Expression is of type
    assert_type(x.dims[0], int)  # E: assert-type: Expression is of type
    assert_type(n, str)  # E: assert-type: Expression is of type


@overload
def norm(x: Tensor[N]) -> float: ...
@overload
def norm(x: Tensor[B, N]) -> Tensor[B]: ...
def norm(x: Tensor) -> float | Tensor:
    return x.sum(axis=-1) if x.ndim > 1 else float(x.sum())


@overload
def twice(n: int) -> int: ...
@overload
def twice(n: int) -> int: ...  # E: overload-cannot-match: will never be matched
def twice(n: int) -> int:
    return 2 * n


def overloads(row: Tensor[D], rows: Tensor[B, D]) -> None:
    assert_type(norm(row), float)
    assert_type(norm(rows), Tensor[B])
    norm("rows")  # E: call-overload: "str"


def numbers(x: Tensor[B], ids: IntTensor[B], untyped: Any) -> float:
    assert_type(x.sum().item(), float)
    assert_type((ids > 0).any().item(), bool)
    print([1, 2][ids.max().item()], [1, 2][dt.asarray(untyped).item()])
    range(x.sum().item())  # E: call-overload: "float"
    return dt.asarray(untyped).item()


def takes_a_pair(shape: tuple[int, int]) -> None: ...


def shapes(x: Tensor[B, S], y: Tensor[B, S, D]) -> None:
    takes_a_pair(x.shape)
    takes_a_pair(y.shape[1:])
    takes_a_pair(y.shape)  # E: arg-type: tuple[int, int, int]
    _, _ = y.shape  # E: shape: y.shape is (B, S, D), of 3 axes, but there are 2 names
    print(x.shape == (Batch, 3))
    print(x.shape == ("rows", 3))  # E: comparison-overlap: Non-overlapping
    *_none, size = x[0].shape
    count = x.dims[0]
    count += size
    shape = y.shape
    shape = shape[1:]
    assert_type(dt.zeros(shape), Tensor[S, D])


def by_class(ids: IntTensor[B] | list[int], x: Tensor[B] | list[int]) -> None:
    if not isinstance(ids, IntTensor):
        ids.append(1)
    if not isinstance(x, IntTensor):
        x.append(1)  # E: union-attr: "append"


def scaled(x: Tensor[B], d: int) -> Tensor[B]:
    assert_type(d**0.5, float)
    return np.float32(2) * x / d**0.5 / np.sqrt(d)


def without_tensors(d: int) -> float:
    return d**0.5  # E: no-any-return: "float"


def sums(rows: list[Tensor[B]]) -> Tensor[B]:
    return sum(rows)


class Holder(nn.Module, Generic[T, D]):
    """D is a dim, though only its last line says so. T is a type like any other."""

    def same(self, other: "Holder[T, Mul[Const[1], D]]", later: "Later[D]") -> "Holder[T, D]":
        return other

    def __init__(self, value: T, width: Size[D]) -> None:
        self.value = value


class Early(Generic[D]):
    def __init__(self, later: "Later[D]") -> None:
        self.later = later


Row: TypeAlias = Tensor[N]


class Later(Generic[D]):
    def __init__(self, row: Row[D]) -> None:
        self.row = row


def parameters(holder: Holder[int, D]) -> Holder[object, D]:
    early = Early(Later(dt.zeros(3)))
    early = Early(Later(dt.zeros(4)))
    assert_type(early.later.row, Tensor[Const[4]])
    holders = [Holder(1, 3), Holder(2, 4), functools.partial(Holder, 3)(5)]
    holders.append(Holder("a", 3))  # E: arg-type: "str"
    return holder  # E: return-value: Holder[int, Any]


In = TypeVar("In", contravariant=True)


class Sink(Protocol[In, D]):
    def __call__(self, tag: In, x: Tensor[D]) -> Tensor[D]: ...


class Source(Protocol[T]):  # E: misc: Invariant type variable "T"
    def __call__(self) -> T: ...


class Pair(NamedTuple, Generic[D]):
    rows: Tensor[B, D]  # E: valid-type: "typing_tests.cases.names.B" is unbound
    ids: IntTensor[D]


def flip(x: Tensor[B, S]) -> Tensor[S, B]:
    return x.T


def total(x: Tensor[B, S]) -> Tensor[B]:
    return x.sum(axis=1)


def functions(x: Tensor[B, S], others: list[Callable[[int], int]]) -> None:
    for step in [flip, total]:
        step(x)
        step(x, 1)  # E: call-arg: Too many arguments
    others.append(flip)  # E: arg-type: Callable[[int], int]


class Heads(Dim):
    def per_group(self, groups: int) -> int:
        return int(self) // groups


def names(batch: Batch, heads: Heads, number: Tensor[B, 768]) -> None:  # E: valid-type: Literal[768]
    print(batch.name, heads.per_group(2))
    batch.per_group(2)  # E: attr-defined: "per_group"


def kinds(ids: IntTensor[B, S], embed: nn.Embedding[N, D]) -> Tensor[B, S, D]:
    x = ids
    x = embed(x)
    x = "x"  # E: assignment: "str"
    return embed(ids)


def any_layer(x: Tensor[B], layer: nn.Module) -> Tensor[B]:
    print(layer(x).logits)
    return layer(x)


def any_function(x: Tensor[B], function: Callable[..., Any]) -> Tensor[B]:
    return function(x)  # E: no-any-return: "Tensor


form: TypeForm[list[Tensor]] = list[Tensor[Batch]]
plain_form: TypeForm[str] = str
other_form: TypeForm[int] = Tensor[Batch]  # E: assignment: TypeForm[int]


@functools.singledispatch
def dispatched(value: int) -> None: ...


@dispatched.register(str)
def _(value: str) -> None: ...  # E: misc: Dispatch type "str" must be subtype


State = TypeAliasType("State", Tensor[B, D], type_params=(B, D))


def stepped(x: Tensor[B, D]) -> tuple[Row[B], State[B, D]]:
    _rows, state = stepped(x)
    return x[:, 0], state
