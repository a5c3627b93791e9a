"""`@checked` on functions. Each call is made twice, since the second is answered from a cache."""

import asyncio
import gc
import inspect
import weakref
from collections.abc import Iterable, Sequence
from typing import Annotated, Generic, Literal, NamedTuple, NotRequired, Optional, TypedDict

import numpy as np
import pytest
from typing_extensions import TypeAliasType

import dimtensor as dt
from dimtensor import Add, Const, Div, IntTensor, Mul, Size, Tensor
from dimtensor.checking.contract import Contract
from dimtensor.checking.scope import Scope
from tests.checking.names import B, Batch, Bs, D, H, S, Seq, passes, refuses, z


@dt.checked
def project(x: Tensor[B, D], w: Tensor[D, H], *, bias: Tensor[H] | None = None) -> Tensor[B, H]:
    """A docstring."""
    return z(x.dims[0], w.dims[1])


def test_type_variables_agree_across_arguments():
    passes(project, z(2, 3), z(3, 5))
    passes(project, w=z(3, 5), x=z(2, 3), bias=z(5))
    message = r"^project: x \(2, 3\), w \(4, 5\): D is 3 in axis 1 of x, but 4 in axis 0 of w$"
    refuses(message, project, z(2, 3), z(4, 5))
    refuses("D is 5 in axis 1 of x, but 2", project, w=z(2, 3), x=z(3, 5))
    refuses("H is 5 .* but 1 in axis 0 of bias", project, z(2, 3), z(3, 5), bias=z(1))
    refuses("the rank of x is 1, not 2", project, z(3), z(3, 5))


def test_names_are_compared_even_at_equal_sizes():
    passes(project, z(2, Seq(3)), z(Seq(3), 5))
    passes(project, z(2, Seq(3)), z(3, 5))
    refuses("D is Seq=3 .* but Batch=3", project, z(2, Seq(3)), z(Batch(3), 5))

    @dt.checked
    def f(a: Tensor[Batch], b: Tensor[Batch]): ...

    passes(f, z(Batch(2)), z(2))
    refuses("Seq=2, not Batch", f, z(Batch(2)), z(Seq(2)))
    refuses("Batch is 2 .* but 3", f, z(Batch(2)), z(3))


def test_the_class_is_checked():
    @dt.checked
    def f(ids: IntTensor[B]): ...

    passes(f, z(2, dtype=dt.int64))
    refuses("ids is a tensor of float32, not IntTensor", f, z(2), error=TypeError)
    refuses("ids is ndarray.*asarray", f, np.zeros(2, int), error=TypeError)
    refuses("ids is None", f, None, error=TypeError)
    refuses("missing a required argument", f, error=TypeError)


def test_the_result_is_checked_on_every_call():
    results = [z(2), z(2), z(3)]

    @dt.checked
    def f(x: Tensor[B]) -> Tensor[B]:
        return results.pop(0)

    passes(f, z(2))
    with pytest.raises(dt.ShapeError, match="but 3 in axis 0 of the result"):
        f(z(2))


def test_arithmetic_is_solved_in_any_order():
    @dt.checked
    def f(x: Tensor[Mul[H, D], Add[S, H]], s: Size[S], out) -> Tensor[D]:
        return out

    passes(f, z(12, 5), 2, z(4))
    refuses("D is 4 .* but 3", f, z(12, 5), 2, z(3))
    refuses(r"12, which is not D\*H where H is 5 for any D", f, z(12, 5), 0, z(4))


def test_div_must_be_exact():
    @dt.checked
    def split(x: Tensor[D], heads: Size[H] = 3) -> Tensor[H, Div[D, H]]:
        return z(heads, x.shape[0] // heads)

    passes(split, z(6))
    passes(split, z(8), np.int64(4))
    refuses("8 is not divisible by 3", split, z(8))
    refuses("heads is float, not int", split, z(6), 3.0, error=TypeError)


def test_sizes_keep_their_names():
    @dt.checked
    def f(n: Size[B], x: Tensor[B], seq: Seq = 1): ...

    passes(f, Batch(2), z(Batch(2)))
    refuses("B is Seq=2 in n", f, Seq(2), z(Batch(2)))
    refuses("seq is Batch=1, not Seq", f, 2, z(2), Batch(1))


def test_variadics():
    @dt.checked
    def f(logits: Tensor[*Bs, D], targets: Tensor[*Bs]): ...

    passes(f, z(2, 3, 5), z(2, 3))
    passes(f, z(5), z())
    refuses(r"\*Bs is \(2, 3\) in logits, but \(3,\) in targets", f, z(2, 3, 5), z(3))
    refuses(r"\*Bs", f, z(Batch(2), 5), z(Seq(2)))


def test_a_later_argument_decides_a_union():
    @dt.checked
    def f(x: Tensor[B, D] | Tensor[D, B], y: Tensor[B]): ...

    passes(f, z(2, 3), z(2))
    passes(f, z(2, 3), z(3))
    refuses("B is 2 .*; or B is 3", f, z(2, 3), z(4))


def test_unions_with_other_types():
    @dt.checked
    def f(x: Tensor[D], y: Optional[Tensor[D] | float | Literal["a"] | tuple[int, int]]): ...  # noqa: UP045

    for y in (z(2), None, 1, 0.5, np.float32(1), "a", (1, 2)):
        passes(f, z(2), y)
    refuses("D is 2", f, z(2), z(3))
    refuses("y is list", f, z(2), [], error=TypeError)


def test_containers():
    @dt.checked
    def f(
        xs: Sequence[Tensor[D]], by: dict[str, Tensor[D]], out
    ) -> tuple[Tensor[D], int, *tuple[Size[D], ...]]:
        return out

    passes(f, [z(2), z(2)], {"a": z(2)}, (z(2), 7))
    passes(f, (), {}, (z(2), 7, 2, 2))
    refuses(r"xs\[1\]", f, [z(2), z(3)], {}, (z(2), 7))
    refuses(r"by\['b'\]", f, [z(2), z(2)], {"b": z(3)}, (z(2), 7))
    refuses(r"the result\[3\]", f, (), {}, (z(2), 7, 2, 3))
    refuses("the length of the result is 1, not 2 or more", f, (), {}, (z(2),))


def test_an_iterator_is_not_used_up():
    @dt.checked
    def count(xs: Iterable[Tensor[D]]):
        return len(list(xs))

    assert count(z(n) for n in range(3)) == 3
    refuses("D is 2", count, [z(2), z(3)])


def test_star_arguments():
    @dt.checked
    def f(first: Tensor[D], *rest: Tensor[D], **named: Tensor[D, D]): ...

    passes(f, z(2), z(2), z(2), a=z(2, 2))
    refuses(r"rest\[1\]", f, z(2), z(2), z(3), a=z(2, 2))
    refuses("axis 1 of a", f, z(2), z(2), z(2), a=z(2, 3))


def test_aliases_and_named_tuples():
    pair = TypeAliasType("pair", tuple[Tensor[D], Tensor[B, D]], type_params=(B, D))

    class Output(NamedTuple):
        logits: Tensor[Batch, Const[3]]
        loss: Tensor[()]

    @dt.checked
    def f(p: Annotated[pair[S, Const[2]], "note"], out) -> Output:
        return out

    passes(f, (z(2), z(5, 2)), Output(z(4, 3), z()))
    refuses("is 5, not 2", f, (z(5), z(2, 5)), Output(z(4, 3), z()))
    refuses(r"the result\.loss", f, (z(2), z(5, 2)), Output(z(4, 3), z(4)))


def test_a_bare_generic_alias_has_any_dims():
    row = TypeAliasType("row", Tensor[D], type_params=(D,))

    @dt.checked
    def f(a: row, b: row, c: Tensor[D]): ...

    passes(f, z(1), z(2), z(3))
    refuses("the rank of a", f, z(), z(2), z(3))


def test_typed_dicts():
    class Example(TypedDict, Generic[B]):
        x: Tensor[B, Const[3]]
        y: NotRequired["Tensor[B]"]
        note: str

    @dt.checked
    def f(example: Example[S], weights: Tensor[S]): ...

    passes(f, {"x": z(2, 3), "y": z(2), "note": ""}, z(2))
    passes(f, {"x": z(2, 3), "note": ""}, z(2))
    refuses(r"S is 2 .* but 4 in axis 0 of example\['y'\]", f, {"x": z(2, 3), "y": z(4)}, z(2))
    refuses("weights", f, {"x": z(2, 3)}, z(4))


def test_a_coroutine_is_checked_when_it_ends():
    @dt.checked
    async def f(x: Tensor[D]) -> Tensor[D]:
        return z(2)

    assert inspect.iscoroutinefunction(f)
    assert asyncio.run(f(z(2))).shape == (2,)
    refuses("the result", lambda: asyncio.run(f(z(3))))


def test_it_looks_like_the_function():
    assert (project.__name__, project.__doc__) == ("project", "A docstring.")
    assert list(inspect.signature(project).parameters) == ["x", "w", "bias"]
    assert dt.checked(project) is project
    with pytest.raises(TypeError, match="takes a function"):
        dt.checked(3)


def test_it_can_be_switched_off(monkeypatch):
    def f(x: Tensor[D, D]): ...

    monkeypatch.setenv("DIMTENSOR_CHECKED", "0")
    assert dt.checked(f) is f


def test_the_cache_is_bounded_and_holds_no_tensor():
    def f(n: Size[D], x: Tensor): ...

    contract = Contract(f, Scope.of(f), None)
    x = z(2)
    for n in range(1500):
        contract.enter((n, x), {})
    assert 0 < len(contract.seen) <= 1024
    alive = weakref.ref(x)
    del x
    gc.collect()
    assert alive() is None
