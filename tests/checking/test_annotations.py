"""`Tensor[...]` as a run-time object."""

import copy
import pickle
import typing
from typing import Any, Generic, Optional, Unpack, get_args, get_type_hints

import numpy as np
import pytest
from typing_extensions import TypeAliasType

import dimtensor as dt
from dimtensor import Add, BoolTensor, Const, Div, Dyn, FloorDiv, IntTensor, Mul, Size, Sub, Tensor
from tests.checking.names import B, Batch, Bs, D, H, S, Seq, z

Two = Const[2]
Half = TypeAliasType("Half", Div[D, Two], type_params=(D,))


@pytest.mark.parametrize(
    ("annotation", "fits", "misfits"),
    [
        (Tensor[Batch, Const[3]], [z(Batch(2), 3), z(2, 3), z(dt.dyn(0), 3)], [z(Seq(2), 3), z(2)]),
        (Tensor[()], [z()], [z(1), 1.0]),
        (Tensor[Dyn, Any], [z(Seq(2), 5)], [z(2), np.zeros((2, 5))]),
        (Tensor[D, D], [z(3, 3), z(Seq(3), 3)], [z(3, 1), z(Batch(3), Seq(3))]),
        (Tensor[Batch, Batch], [z(3, 3)], [z(Batch(3), Batch(2))]),
        (Tensor[Mul[D, H], D, H], [z(6, 2, 3), z(0, 0, 3)], [z(5, 2, 3)]),
        (Tensor[Mul[Two, D], Add[D, Two]], [z(6, 5)], [z(7, 5), z(6, 4)]),
        (Tensor[Add[D, Two]], [z(2)], [z(1)]),
        (Tensor[Mul[D, D]], [z(49), z(0)], [z(50)]),
        (Tensor[Div[Const[12], H]], [z(4)], [z(5), z(0)]),
        (Tensor[D, H, Div[D, H]], [z(6, 2, 3)], [z(7, 2, 3)]),
        (Tensor[FloorDiv[D, Two], D], [z(3, 7), z(3, 6)], [z(4, 7)]),
        (Tensor[Add[D, H], Sub[D, H], D], [z(5, 1, 3)], [z(5, 1, 4)]),
        (Tensor[Add[D, H], Sub[D, H]], [z(5, 1)], [z(5, 2), z(1, 5)]),
        (Tensor[Mul[D, H], Mul[H, D]], [z(6, 6)], [z(6, 8)]),
        (Tensor[*Bs, Two], [z(2), z(5, 7, 2)], [z(), z(2, 5)]),
        (Tensor[D, Unpack[tuple[Two, ...]], D], [z(3, 3), z(3, 2, 2, 3)], [z(3, 1, 3), z(3)]),  # noqa: UP044
        (Tensor[*tuple[D, D]], [z(3, 3)], [z(3, 2)]),
        (Tensor[S, Half[S]], [z(6, 3)], [z(7, 3)]),
        (IntTensor[D], [z(2, dtype=dt.uint8)], [z(2), z(2, dtype=dt.bool)]),
        (BoolTensor[D], [z(2, dtype=dt.bool)], [z(2, dtype=dt.int32)]),
        (Tensor[Two] | Tensor[Two, Two] | None, [z(2), z(2, 2), None], [z(3)]),
        (Optional[Tensor[Two]], [z(2), None], [z(3)]),  # noqa: UP045
    ],
    ids=lambda value: None if isinstance(value, list) else str(value),
)
def test_isinstance(annotation, fits, misfits):
    if typing.get_origin(annotation) is typing.Union:  # its own isinstance asks issubclass
        annotation = get_args(annotation)
    assert [isinstance(value, annotation) for value in fits] == [True] * len(fits)
    assert [isinstance(value, annotation) for value in misfits] == [False] * len(misfits)


@pytest.mark.parametrize(
    ("params", "advice"),
    [
        ((B, 768), r"write Const\[768\]"),
        (Mul[H, 64], r"write Const\[64\]"),
        (Batch(2), "without a size, Batch"),
        ((..., D), r"\*tuple\[Dyn, \.\.\.\]"),
        ((Bs, D), r"write \*Bs"),
        (Size[D], "in a shape, write D"),
        ("batch seq", "not a dim"),
        ([B, D], "not a dim"),
        ((*Bs, *tuple[Dyn, ...]), "only one variadic"),
    ],
)
def test_what_is_not_a_dim_is_refused_with_advice(params, advice):
    with pytest.raises(TypeError, match=advice):
        Tensor[params]


def test_substitution():
    assert Tensor[B, D][Batch, Two] == Tensor[Batch, Two]
    assert Tensor[*Bs, D][Batch, Seq, Two] == Tensor[Batch, Seq, Two]
    assert tuple[Tensor[B, D], IntTensor[B]][S, Two] == tuple[Tensor[S, Two], IntTensor[S]]
    assert (Tensor[B] | None)[Two] == Tensor[Two] | None
    doubled = Tensor[Mul[Two, D]][Const[3]]
    assert isinstance(z(6), doubled)
    assert not isinstance(z(4), doubled)


def test_equality_tells_classes_and_dims_apart():
    assert len({Tensor[B], Tensor[B], IntTensor[B], Tensor[D], Tensor[B, B]}) == 4
    assert Tensor[B] != IntTensor[B]


def test_type_hints_resolve_strings():
    def f(a: "Tensor[B, Two]", b: Tensor[Batch, Two], c: "list[IntTensor[*Bs]] | None"): ...

    expected = [Tensor[B, Two], Tensor[Batch, Two], list[IntTensor[*Bs]] | None]
    assert list(get_type_hints(f).values()) == expected


def test_generic_bases():
    class Holder(Generic[D]): ...

    class Rows(Holder[Tensor[B, D]]): ...

    assert Rows.__parameters__ == (B, D)
    assert IntTensor.__mro__[:2] == (IntTensor, Tensor)


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_copies_are_equal(clone):
    for annotation in (Tensor[Batch, Mul[Two, D]], IntTensor[*Bs, Dyn], Tensor[()]):
        assert clone(annotation) == annotation
    assert not isinstance(z(3), clone(Tensor[Two]))
