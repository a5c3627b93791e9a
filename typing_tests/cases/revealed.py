"""What `reveal_type` shows."""

from collections.abc import Callable, Iterator
from typing import Any, Generic, NamedTuple, reveal_type

import dimtensor as dt
from dimtensor import Const, Div, IntTensor, Mul, Size, Tensor, nn
from jaxtyping import Float

from typing_tests.cases.names import B, Batch, Bs, D, H, S, T

x = dt.zeros((Batch(2), 8))
reveal_type(x)  # R: Tensor[Batch, Const[8]]
reveal_type(x.sum())  # R: Tensor[()]
reveal_type(x > 0)  # R: BoolTensor[Batch, Const[8]]
reveal_type(x[x > 0])  # R: Tensor[Dyn]
reveal_type(x.shape)  # R: tuple[Size[Batch], Size[Const[8]]]
reveal_type(x.dims[0])  # R: Size[Batch]
reveal_type(nn.Linear(8, 4))  # R: Linear[Const[8], Const[4]]
reveal_type(nn.Sequential(nn.Linear(8, 4), nn.ReLU()).layers[0])  # R: Linear[Const[8], Const[4]]
print("größe", reveal_type(x.T))  # R: Tensor[Const[8], Batch]


def generic(x: Tensor[B, S, D], h: Size[H], rest: Tensor[*Bs, D], n: int, z: Any) -> None:
    reveal_type(x)  # R: Tensor[B, S, D]
    reveal_type(x.reshape(len(x), -1, h))  # R: Tensor[B, Div[Mul[D, S], H], H]
    reveal_type(x[:, 1:])  # R: Tensor[B, Sub[S, Const[1]], D]
    reveal_type(x[:n])  # R: Tensor[Dyn, S, D]
    reveal_type(rest[..., None])  # R: Tensor[*Bs, D, Const[1]]
    reveal_type(2 * h)  # R: Size[Mul[Const[2], H]]
    reveal_type(dt.asarray(z))  # R: Tensor
    reveal_type(dt.add(x, z))  # R: Tensor[*tuple[Dyn, ...], B, S, D]


def without_dims(n: int, names: list[str], z: Any) -> None:
    three = 3
    reveal_type(three)  # R: int
    reveal_type(n)  # R: int
    reveal_type(names)  # R: list[str]
    reveal_type(z)  # R: Any


def containers(rows: list[Tensor[D]], maybe: IntTensor[B] | None, flag: bool) -> None:
    reveal_type(rows)  # R: list[Tensor[D]]
    reveal_type({"a": rows[0]})  # R: dict[str, Tensor[D]]
    reveal_type((rows[0], 1.5))  # R: tuple[Tensor[D], float]
    reveal_type(maybe)  # R: IntTensor[B] | None
    reveal_type(rows[0] if flag else rows[0][None])  # R: Tensor[D] | Tensor[Const[1], D]
    for row in rows:
        reveal_type(row)  # R: Tensor[D]


def callables(f: Callable[[Tensor[D]], Tensor[H]], x: Tensor[D]) -> Callable[[], Tensor[D]]:
    reveal_type(f)  # R: def (Tensor[D]) -> Tensor[H]
    reveal_type(f(x))  # R: Tensor[H]
    reveal_type(callables(f, x))  # R: def () -> Tensor[D]
    return lambda: x


def strings(x: Float[Tensor, "*batch d"]) -> None:  # noqa: F722
    reveal_type(x)  # R: Tensor[*batch, d]


class Pair(NamedTuple, Generic[D]):
    one: Tensor[D]
    two: Tensor[Mul[Const[2], D]]


class Tagged(nn.Module, Generic[D, T]):
    def __init__(self, width: Size[D], tag: T) -> None:
        self.weight, self.tag = dt.zeros(width), tag

    def rows(self, x: Tensor[B, D]) -> Iterator[Tensor[Div[D, Const[2]]]]:
        reveal_type(self)  # R: Tagged[D, T]
        reveal_type(self.weight)  # R: Tensor[D]
        yield x[0].reshape(2, -1)[0]


def flip(x: Tensor[B, S]) -> Tensor[S, B]:
    return x.T


reveal_type(Tagged(8, "a"))  # R: Tagged[Const[8], str]
reveal_type(Tagged(8, "a").rows(x))  # R: Iterator[Tensor[Const[4]]]
reveal_type(Pair(x[0], dt.zeros(16)).two)  # R: Tensor[Const[16]]
reveal_type(flip)  # R: def [B, S] (x: Tensor[B, S]) -> Tensor[S, B]
