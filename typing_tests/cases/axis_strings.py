# ruff: noqa: F722, F821
from typing import Annotated, assert_type

import dimtensor as dt
from dimtensor import Const, Dyn, IntTensor, Tensor, nn
from jaxtyping import Bool, Float, Int

from typing_tests.cases.names import Batch, Seq


def project(x: Float[Tensor, "*batch d"], w: Float[Tensor, "d e"]) -> Float[Tensor, "*batch e"]:
    x @ w.T  # E: shape: the inner dims differ, d and e
    return x @ w


def flipped(x: Float[Tensor, "batch seq"]) -> Float[Tensor, "seq batch"]:
    return x  # E: shape: (seq, batch), got (batch, seq)


def doubled(x: Float[Tensor, "n"]) -> Float[Tensor, "2*n-1"]:
    return dt.concat([x, x[1:]])


def unbound(x: Float[Tensor, "n d"]) -> Float[Tensor, "n out"]:
    hidden: Float[Tensor, "n wide"] = nn.Linear(x.shape[1], 10)(x)
    return hidden @ dt.zeros((10, 3))


def loose(ids: Int[Tensor, "... _ 3"], mask: Bool[Tensor, "#b rows=3"]) -> None: ...


def caller(x: Float[Tensor, "d e"], y: Float[Tensor, "e d"]) -> Float[Tensor, "d d"]:
    project(x, x)  # E: shape: d is e in x, but d in w
    return project(x, y)


def documented(x: Annotated[Tensor[Batch], "a b"], n: Annotated[int, "a"]) -> None:
    assert_type(x, Tensor[Batch])
    assert_type(n, int)


x = dt.zeros((Batch(2), Seq(3), 4))
assert_type(project(x, dt.zeros((4, 5))), Tensor[Batch, Seq, Const[5]])
assert_type(doubled(dt.zeros(3)), Tensor[Const[5]])
assert_type(unbound(x[0]), Tensor[Seq, Dyn])
project(x, dt.zeros((5, 5)))  # E: shape: d is 4 in x, but 5 in w
ids: IntTensor[Batch, Const[3]] = dt.zeros((Batch(2), 3), dtype=int)
loose(ids, ids > 0)
loose(ids, ids)  # E: shape: BoolTensor
loose(ids.T, ids > 0)  # E: shape
