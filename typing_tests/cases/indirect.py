"""Code that runs later or may fail, and dims that come by way of another type."""

import functools
import itertools
import random
from collections.abc import Callable, Generator, Iterable
from typing import Any, Generic, TypeGuard, TypeVar, assert_type, cast

import dimtensor as dt
import pytest
from dimtensor import BoolTensor, Const, IntTensor, Tensor, nn

from typing_tests.cases.names import B, D, H

Three = Tensor[Const[3]]
Four = Tensor[Const[4]]


def needs_three(x: Three) -> None: ...
def keep(f: Callable[..., object]) -> None: ...


THREE, FOUR = dt.zeros(3), dt.zeros(4)
keep(lambda: THREE + FOUR)  # E: shape: differ, 3 and 4
keep(lambda: needs_three(FOUR))  # E: shape: differ, 3 and 4
called = lambda: THREE + FOUR  # noqa: E731  # E: shape: differ, 3 and 4
called()  # type: ignore[no-untyped-call]


def lambdas(x: Tensor[B, D], w: Tensor[D, H], hooks: list[Callable[..., object]]) -> None:
    hooks.append(lambda: x @ w.T)  # E: shape: differ, D and H
    hooks.append(lambda t: t + x @ w.T)  # E: shape: differ, D and H
    hooks.append(lambda: lambda: x @ x)  # E: shape: differ, D and B
    hooks.extend(lambda: w @ w for _ in range(2))  # E: shape: differ, H and D
    hooks.append(lambda x, *w: x @ x @ w[0])
    hooks.append(lambda t: (t @ x, t[0] @ w))
    pytest.raises(dt.ShapeError, lambda: x @ x)  # noqa: RUF061
    y = x
    hooks.append(lambda: y @ x)
    y = x.T


class Hooked(nn.Module, Generic[D, H]):
    def __init__(self, width: dt.Size[D], hidden: dt.Size[H]) -> None:
        self.later = lambda: self.grown() @ dt.zeros(hidden)
        self.weight = dt.zeros((width, hidden))

    def grown(self) -> Tensor[D, H]:
        return self.weight


class Tables:
    row = dt.zeros(3)
    row = row[None]
    fine = row[0, 0]
    wrong = row + FOUR  # E: shape: differ, 3 and 4

    def get(self, x: Tensor = row @ row) -> None: ...  # E: shape: differ, 3 and 1


def by_default(x: Tensor = THREE + FOUR) -> None: ...  # E: shape: differ, 3 and 4
def messages(x: Tensor[B, D], f: Callable[[Tensor[D]], Tensor[H]]) -> None:
    assert_type(f(x[0]), Tensor[H])
    assert x.any(), x @ x  # E: shape: differ, D and B
    raise ValueError(x @ x)  # E: shape: differ, D and B


def guarded(x: Tensor[B, D], w: Tensor[D, H], path: str) -> Tensor[B, H] | None:
    try:
        y = x @ w.T  # E: shape: differ, D and H
        return nn.relu(y)
    except dt.ShapeError:
        print("bad data")
    try:
        dt.load(path)
        x @ x  # E: shape: differ, D and B
    except Exception:
        print("anything")
    try:
        x @ x  # E: shape: differ, D and B
    except RuntimeError:
        print("this is no base of ShapeError")
    try:
        x.reshape(x.shape[::-1])  # E: shape-reshape: moves data across axes
    except dt.ShapeError:
        print("it raises nothing")
    return None


def expected(x: Tensor[B, D], w: Tensor[H, D], either: Tensor[D] | Tensor[B, D]) -> Any:
    try:
        y = w * 2
        z = x @ y
        print(z)
        raise AssertionError
    except dt.ShapeError as error:
        print(error)
    try:
        x @ w  # type: ignore[shape]
    except Exception as error:
        print(error)
    with pytest.raises(dt.ShapeError):
        x @ w  # type: ignore[shape]
    try:
        column = either[:, 0]
        print(column * 2)
        column.sum()
    except IndexError:
        print(either[0])
    x @ w.T  # type: ignore[shape]  # E: unused-ignore: Unused
    try:
        return x @ w
    except ValueError:
        return x @ w.T


Short = TypeVar("Short", bound=Three)
Quoted = TypeVar("Quoted", bound="Tensor[Const[3]]")
Ids = TypeVar("Ids", bound=IntTensor)
Whole = TypeVar("Whole", bound=Tensor)
Tree = TypeVar("Tree", bound="Node[Any, Any]")


class Node(Generic[Tree, D]):
    def __init__(self, width: dt.Size[D]) -> None:
        self.weight = dt.zeros(width)


def short(x: Short, other: Quoted | None = None) -> Short:
    x + FOUR  # E: shape: differ, 3 and 4
    return x


def same_ids(ids: Ids) -> Ids:
    FOUR[ids]
    return ids


def whole(x: Whole) -> Whole:
    return x


def bounds(ids: IntTensor[B]) -> None:
    assert_type(short(THREE), Three)
    short(FOUR)  # E: shape: differ, 3 and 4
    short(THREE, FOUR)  # E: shape: differ, 3 and 4
    assert_type(same_ids(ids), IntTensor[B])
    same_ids(THREE)  # E: shape: to be an IntTensor
    assert_type(whole(ids), IntTensor[B])
    assert_type(Node[Any, Const[3]](3).weight, Three)


def talks() -> Generator[int, Four, Three]:
    sent = yield 1
    needs_three(sent)  # E: shape: differ, 3 and 4
    return FOUR  # E: shape: differ, 3 and 4


def delegates() -> Generator[int, Four, Three]:
    result = yield from talks()
    result + FOUR  # E: shape: differ, 3 and 4
    return result


def any_ids(ids: IntTensor) -> None: ...
def bare(x: Tensor, untyped: Any, embed: nn.Embedding[H, D]) -> None:
    any_ids(x)  # E: shape: to be an IntTensor
    embed(x)  # E: shape: to be an IntTensor
    any_ids(x.astype(int))
    any_ids(x.realize(IntTensor))
    any_ids(cast(IntTensor, x))
    any_ids(dt.asarray(untyped))
    if isinstance(x, IntTensor):
        any_ids(x)
        embed(x)
    if isinstance(x, BoolTensor):
        FOUR[x]


def asserted(x: Tensor[B], y: Tensor) -> IntTensor:
    assert isinstance(x, IntTensor)
    any_ids(x)
    if not isinstance(y, IntTensor):
        y = y.astype(int)
    return y


def asks(rows: list[Tensor[B]], layer: Hooked[D, H], x: Tensor[B, D]) -> None:
    [FOUR[row] for row in rows if isinstance(row, IntTensor | BoolTensor)]
    if isinstance(layer.weight, IntTensor):
        any_ids(layer.weight)
    if isinstance(x, IntTensor):
        x @ x  # E: shape: differ, D and B


def is_ids(x: Tensor) -> TypeGuard[IntTensor]:
    return isinstance(x, IntTensor)


def narrowed(x: Tensor[B], y: Tensor[B], z: Tensor[B]) -> None:
    if is_ids(x):
        any_ids(x)
        any_ids(z)  # E: shape: to be an IntTensor
    match y:
        case IntTensor():
            any_ids(y)


def sizes(x: Tensor[B], ids: IntTensor[B], untyped: Any) -> None:
    dt.zeros(x.sum())  # E: shape: must be an IntTensor with no axes
    dt.zeros(ids)  # E: shape: must be an IntTensor with no axes
    x.reshape(x)  # E: shape: must be an IntTensor with no axes
    dt.zeros((THREE.sum(), 2))  # E: shape: must be an IntTensor with no axes
    dt.zeros(ids.max())
    dt.zeros((ids.max(), 2))
    dt.zeros(dt.asarray(untyped))


def items(rows: list[Four], more: Iterable[Four], nested: list[list[Four]]) -> None:
    for a in itertools.chain(rows, more):
        needs_three(a)  # E: shape: differ, 3 and 4
    for b in itertools.chain(*nested):
        needs_three(b)  # E: shape: differ, 3 and 4
    for c in itertools.chain.from_iterable(nested):
        needs_three(c)  # E: shape: differ, 3 and 4
    for d in itertools.islice(itertools.cycle(more), 5):
        needs_three(d)  # E: shape: differ, 3 and 4
    for e, _ in itertools.product(rows, "ab"):
        needs_three(e)  # E: shape: differ, 3 and 4
    needs_three(random.choice(rows))  # E: shape: differ, 3 and 4
    needs_three(next(itertools.islice([FOUR, THREE], 1, None)))
    needs_three(functools.reduce(dt.add, itertools.takewhile(bool, rows)))  # E: shape: 3 and 4
