import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Generic, NamedTuple, ParamSpec, Protocol, TypeAlias, assert_type, overload

import dimtensor as dt
from dimtensor import Add, Const, Div, Dyn, FloorDiv, IntTensor, Mul, Size, Sub, Tensor, nn

from typing_tests.cases.names import B, Batch, Bs, D, E, H, N, S, Seq, T

three, six, grid = dt.zeros(3), dt.zeros(6), dt.zeros((Batch(2), 6))


def double(x: Tensor[N]) -> Tensor[Mul[Const[2], N]]:
    return dt.concat([x, x])


def half(x: Tensor[Mul[Const[2], N]]) -> Tensor[N]:
    return x[::2]


def heads(x: Tensor[B, Mul[H, D]], h: Size[H]) -> Tensor[B, H, D]:
    return x.reshape(len(x), h, -1)


def pair(a: Tensor[*Bs, D], b: Tensor[*Bs]) -> Tensor[*Bs]:
    return a.sum(axis=-1) + b


def shorter(x: Tensor[N], by: Size[S] = 1) -> Tensor[Sub[N, S]]:
    return x[by:]


def solving(x: Tensor[B, S, D], free: Tensor, some: Tensor[Dyn, Const[6]], n: int) -> None:
    assert_type(double(three), Tensor[Const[6]])
    assert_type(half(six), Tensor[Const[3]])
    half(three)  # E: shape: 3 is not divisible by 2
    assert_type(heads(grid, 2), Tensor[Batch, Const[2], Const[3]])
    assert_type(heads(h=12 // 4, x=grid), Tensor[Batch, Const[3], Const[2]])
    assert_type(heads(grid, n), Tensor[Batch, Dyn, Dyn])
    assert_type(heads(*(grid, 2)), Tensor[Batch, Const[2], Const[3]])
    heads(grid, 4)  # E: shape: 6 is not divisible by 4
    heads(x, 4)  # E: shape: the ranks differ, 2 and 3
    heads(grid, "4")  # E: arg-type: Argument 2 to "heads" has incompatible type "str"
    assert_type(pair(x, x[..., 0]), Tensor[B, S])
    assert_type(pair(free, x[0]), Tensor[S, D])
    assert_type(pair(some, three), Tensor[Const[3]])
    pair(x, x[0])  # E: shape: *Bs is (B, S) in a, but (S, D) in b
    assert_type(shorter(six), Tensor[Const[5]])
    assert_type(shorter(six, 4), Tensor[Const[2]])
    assert_type(shorter(six, n), Tensor[Dyn])
    shorter(six, 7)  # E: shape: too small


def swapped(x: Tensor[B, S], again: bool) -> Tensor[S, B]:
    return swapped(x.T, False).T if again else x.T


def wrong_result(x: Tensor[B, S]) -> Tensor[S, B]:
    return x  # E: shape: expected the result to be (S, B), got (B, S)


def wrong_kind(x: Tensor[B]) -> IntTensor[B]:
    return x * 2  # E: shape: IntTensor


def wrong_item(x: Tensor[B, S]) -> tuple[Tensor[B], Tensor[B]]:
    return x[:, 0], x[0]  # E: shape: (S,)


def wrong_yield(x: Tensor[B, S]) -> Iterator[Tensor[B]]:
    yield x[:, 0]
    yield x[0]  # E: shape: differ, B and S


def not_a_shape_error(x: Tensor[B]) -> tuple[Tensor[B], str]:
    return x, 1  # E: return-value: Incompatible return value type (got


def exact_or_not(x: Tensor[D], h: Size[H]) -> list[Tensor[Div[D, H]]]:
    return [x[: len(x) // h]]


def floor_is_not_exact(x: Tensor[D]) -> Tensor[FloorDiv[D, Const[2]]]:
    return x[: len(x) // 3]  # E: shape: differ, D//2 and D//3


def assignments(x: Tensor[B, S], n: int) -> None:
    right: Tensor[S, B] = x.T
    wrong: Tensor[S, B] = x  # E: shape: (S, B), got (B, S)
    size: Size[B] = n
    other: Size[B] = x.shape[1]  # E: shape: differ, B and S
    items: list[Tensor[B, S]] = [x, x.T]  # E: shape: differ, B and S
    table: dict[str, Tensor[B, S]] = {"a": x.T}  # E: shape: differ, B and S
    items.append(x.T)  # E: shape: differ, B and S
    print(right, wrong, size, other, table)


Heads: TypeAlias = Tensor[B, H, Div[D, H]]


def aliased(x: Heads[Batch, Const[2], Const[6]]) -> Tensor[Batch, Const[2], Const[3]]:
    assert_type(x[0], Tensor[Const[2], Const[3]])
    return x


def optional(x: Tensor[B, D], bias: Tensor[D] | None = None) -> Tensor[B, D]:
    return x if bias is None else x + bias


def total(items: Sequence[Tensor[N]], *more: Tensor[N]) -> Tensor[N]:
    return dt.stack([*items, *more]).sum(axis=0)


def filled(shape: tuple[Size[B], Size[D]]) -> Tensor[B, D]:
    return dt.ones(shape)


def containers(maybe: Tensor[Const[6]] | None, wrong: Tensor[Const[3]] | None) -> None:
    assert_type(optional(grid), Tensor[Batch, Const[6]])
    assert_type(optional(grid, maybe), Tensor[Batch, Const[6]])
    optional(grid, three)  # E: shape: D is 6 in x, but 3 in bias
    optional(grid, wrong)  # E: shape: D is 6 in x, but 3 in bias
    assert_type(total([six, double(three)], six), Tensor[Const[6]])
    total([six, three])  # E: shape: N is 6 in item 0 of items, but 3 in item 1 of items
    total([six], three)  # E: shape: N is 6 in item 0 of items, but 3 in item 0 of more
    assert_type(filled((Seq(2), 2 * 4)), Tensor[Seq, Const[8]])
    assert_type(filled(grid.shape), Tensor[Batch, Const[6]])


def apply(f: Callable[[Tensor[D]], Tensor[E]], x: Tensor[D]) -> Tensor[E]:
    return f(x)


def twice(f: Callable[[Tensor[D]], Tensor[D]], x: Tensor[D]) -> Tensor[D]:
    f(double(x))  # E: shape: differ, D and 2*D
    return f(f(x))


class Stage(Protocol[D, E]):
    def __call__(self, x: Tensor[D], /) -> Tensor[E]: ...


def staged(stage: Stage[D, E], x: Tensor[D]) -> Tensor[E]:
    return stage(x)


def callables() -> None:
    assert_type(apply(double, three), Tensor[Const[6]])
    assert_type(apply(lambda x: x[1:], three), Tensor[Const[2]])
    assert_type(apply(nn.Linear(3, 4), three), Tensor[Const[4]])
    assert_type(apply(dt.exp, three), Tensor[Dyn])
    assert_type(staged(nn.Linear(3, 4), three), Tensor[Const[4]])
    apply(nn.Linear(3, 4), six)  # E: shape: In is 3 in the layer, but 6 in x
    twice(double, three)  # E: shape: D is 3 in x, but 6 in the result of f
    twice(lambda x: x * 2, three)
    right: Callable[[Tensor[Const[3]]], Tensor[Const[6]]] = double
    wrong: Callable[[Tensor[Const[3]]], Tensor[Const[5]]] = double  # E: shape: differ, 5 and 6
    layer: Callable[[Tensor[Const[3]]], Tensor[Const[4]]] = nn.Linear(3, 4)
    alias = double
    assert_type(alias(three), Tensor[Const[6]])
    print(right, wrong, layer)


def widening(width: Size[D]) -> Callable[[Tensor[D]], Tensor[Mul[Const[2], D]]]:
    if width:
        return lambda x: x  # E: shape: differ, 2*D and D
    return lambda x: dt.concat([x, x])


def partials() -> None:
    two_heads = functools.partial(heads, h=2)
    assert_type(two_heads(grid), Tensor[Batch, Const[2], Const[3]])
    functools.partial(heads, h=4)(grid)  # E: shape: 6 is not divisible by 4
    assert_type(functools.partial(heads, h=3)(grid), Tensor[Batch, Const[3], Const[2]])
    biased = functools.partial(optional, grid)
    biased(three)  # E: shape: D is 6 in x, but 3 in bias
    wide = functools.partial(nn.Linear, 3, bias=False)
    assert_type(wide(8)(three), Tensor[Const[8]])
    print(two_heads.func, functools.partial(dt.sum, axis=0)(grid))
    assert_type(functools.partial(int, base=2)("1"), int)


P = ParamSpec("P")


def timed(f: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
    return f(*args, **kwargs)


def tiled(x: Tensor[D], times: Size[N]) -> Tensor[Mul[D, N]]:
    return dt.tile(x, (times,))


def named(size: Batch, x: Tensor[Batch, Seq]) -> Tensor[Batch]:
    named(x.dims[0], x)
    named(x.dims[1], x)  # E: shape: expected size to be Batch, got Seq
    timed(tiled, three, 2)
    return dt.zeros(size)


@overload
def pooled(x: Tensor[N]) -> Tensor[()]: ...
@overload
def pooled(x: Tensor[B, N]) -> Tensor[Add[B, Const[1]]]: ...
def pooled(x: Tensor) -> Tensor:
    return x


def overloads(x: Tensor[B, S, D], z: Tensor) -> None:
    assert_type(pooled(three), Tensor[()])
    assert_type(pooled(grid), Tensor[Add[Batch, Const[1]]])
    pooled(x)  # E: shape: the ranks differ, 1 and 3
    assert_type(pooled(z), Tensor)


class Split(NamedTuple, Generic[N]):
    left: Tensor[N]
    both: Tensor[Mul[Const[2], N]]


def tagged(x: Tensor[N], tag: T) -> tuple[Split[N], T]:
    return Split(x, double(x)), tag


def other_variables(z: Any) -> None:
    split, tag = tagged(three, [1])
    assert_type(tag, list[int])
    assert_type(split.both, Tensor[Const[6]])
    assert_type(double(z), Tensor[Dyn])
    Split(three, three)  # E: shape: differ, 6 and 3
