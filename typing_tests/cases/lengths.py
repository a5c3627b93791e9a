"""Slices whose bounds have no plain sign, lengths that clamp, and two ways of rounding."""

from typing import TypeVar, assert_type

from dimtensor import Add, Const, Dyn, FloorDiv, Mul, Size, Sub, Tensor, nn

B = TypeVar("B")
C = TypeVar("C")
K = TypeVar("K")
N = TypeVar("N")
S = TypeVar("S")


def differences(x: Tensor[S], n: Size[N]) -> None:
    extra = len(x) - n
    assert_type(x[-extra:], Tensor[Sub[S, N]])
    assert_type(x[:-extra], Tensor[N])
    assert_type(x[extra:], Tensor[N])
    assert_type(x[: n - len(x)], Tensor[Dyn])
    assert_type(x[extra // 2 : extra // 2 + n], Tensor[N])


def causal(x: Tensor[Add[S, Mul[Sub[K, Const[1]], N]]], k: Size[K], n: Size[N]) -> Tensor[S]:
    padding = (k - 1) * n
    assert_type(x[:-padding], Tensor[S])
    return x[:padding]  # E: shape: differ, S and K*N-N


def clamps(x: Tensor[S]) -> None:
    assert_type(x[1:][1:], Tensor[Dyn])
    assert_type(x[: len(x) - 2], Tensor[Dyn])
    assert_type(x[: len(x) // 2 + 2], Tensor[Dyn])


def strided(
    x: Tensor[B, C, S], c: Size[C], n: Size[N]
) -> Tensor[B, C, Add[FloorDiv[Sub[S, Const[1]], N], Const[1]]]:
    if x.any():
        return nn.Conv1d(c, c, 5, stride=n, padding=1)(x)  # E: shape: differ, (S-1)//N+1 and (S-3)//N+1
    return nn.Conv1d(c, c, 5, stride=n, padding=2)(x)


def quartered(x: Tensor[B, C, S], c: Size[C]) -> Tensor[B, C, FloorDiv[Add[S, Const[3]], Const[4]]]:
    if x.any():
        return nn.Conv1d(c, c, 3, stride=4)(x)  # E: shape: differ, (S+3)//4 and (S+1)//4
    return nn.Conv1d(c, c, 3, stride=4, padding=1)(x)


def rebound(x: Tensor[B, S], n: int, y: Tensor[*tuple[Dyn, ...], Const[5]]) -> Tensor[B, Const[3]]:
    x = x[:, n:]
    x = y
    return x  # E: shape: differ, 3 and 5
