"""Dims at run time: DimEq, arithmetic, broadcasting, and where names survive."""

import copy
import doctest
import itertools
import operator
import pickle
from pathlib import Path

import numpy as np
import pytest

import dimtensor as dt
from dimtensor import Const, Dim, DimEq, dyn
from tests.checking.names import Batch, Seq, z

ONE, FOUR = z(1, 4).dims


@pytest.mark.parametrize(
    ("a", "b", "both"),
    [
        (FOUR, FOUR, "Const(4)"),
        (FOUR, dyn(4), "Const(4)"),
        (dyn(4), dyn(4), "Dyn(4)"),
        (Batch(4), dyn(4), "Batch(4)"),
        (Batch(4), FOUR, "Batch(4)"),
        (Batch(4), Batch(4), "Batch(4)"),
    ],
    ids=repr,
)
def test_dim_eq_gives_the_more_specific(a, b, both):
    assert isinstance(a, DimEq)
    assert repr(a.dim_eq(b)) == repr(b.dim_eq(a)) == both


def test_dim_eq_refuses_other_sizes_and_other_names():
    namesake = type("Batch", (Dim,), {})
    sizes = itertools.product([FOUR, dyn(4), Batch(4)], [ONE, dyn(1), Batch(1)])
    for a, b in [*sizes, (Batch(4), Seq(4)), (Batch(4), namesake(4))]:
        for left, right in ((a, b), (b, a)):
            with pytest.raises(dt.ShapeError, match="the dims differ"):
                left.dim_eq(right)


def test_dim_eq_asks_another_implementation():
    class Anything:
        def dim_eq(self, other):
            return Seq(other)

    assert repr(FOUR.dim_eq(Anything())) == "Seq(4)"


@pytest.mark.parametrize("apply", [operator.add, operator.sub, operator.mul, operator.floordiv])
def test_arithmetic_is_const_only_on_consts(apply):
    for a, b in itertools.product([FOUR, dyn(9), Batch(7)], [3, FOUR, dyn(2), Seq(5)]):
        const = a is FOUR and (b is FOUR or type(b) is int)
        for left, right in ((a, b), (b, a)):
            size = apply(int(left), int(right))
            assert repr(apply(left, right)) == f"{'Const' if const else 'Dyn'}({size})"


def test_a_dim_is_an_int():
    assert (f"{Batch(3)}", [0, 1, 2, 3][Batch(3)], Batch(3) / 2) == ("3", 3, 1.5)
    assert repr(Batch(np.int64(3))) == "Batch(3)"
    for dim in (Batch(3), FOUR, dyn(2)):
        assert repr(pickle.loads(pickle.dumps(dim))) == repr(copy.deepcopy(dim)) == repr(dim)


def test_what_is_not_a_size_is_refused():
    with pytest.raises(dt.ShapeError, match="negative"):
        Batch(-1)
    with pytest.raises(TypeError):
        Batch(2.0)
    for size in (-1, 2.0, True, "2"):
        with pytest.raises(TypeError, match="Const takes one size"):
            Const[size]


def test_shape_holds_plain_ints():
    assert [type(size) for size in z(Batch(2), 3, dyn(4)).shape] == [int] * 3


@pytest.mark.parametrize(
    ("a", "b", "result"),
    [
        (1, Batch(3), "Batch(3)"),
        (dyn(1), Batch(3), "Batch(3)"),
        (dyn(1), 3, "Const(3)"),
        (1, dyn(3), "Dyn(3)"),
        (1, dyn(1), "Dyn(1)"),
        (1, Batch(1), "Batch(1)"),
        (Batch(1), 3, None),
        (Batch(1), Batch(3), None),
        (Batch(1), Seq(1), None),
    ],
    ids=repr,
)
def test_broadcasting(a, b, result):
    for x, y in ((z(a), z(b)), (z(b), z(a))):
        if result is None:
            with pytest.raises(dt.ShapeError):
                x + y
        else:
            assert repr(*(x + y).dims) == result


def test_equal_sizes_do_not_share_a_cached_answer():
    for dim in [Batch(4), Seq(4), FOUR, dyn(4)] * 2:
        assert repr((z(dim, 2) * 2).sum(axis=1).reshape((dim, 1)).dims[0]) == repr(dim)


@pytest.mark.parametrize(
    ("compute", "dims"),
    [
        (lambda x: x.swapaxes(0, 1), "(Seq(3), Batch(3), Const(4))"),
        (lambda x: x.sum(axis=1), "(Batch(3), Const(4))"),
        (lambda x: x.reshape(3, 3, 2, 2), "(Batch(3), Seq(3), Const(2), Const(2))"),
        (lambda x: x.reshape(3, -1), "(Batch(3), Dyn(12))"),
        (lambda x: x.reshape(4, 3, 3), "(Const(4), Const(3), Const(3))"),
        (lambda x: x[:, 1:, 1:], "(Batch(3), Dyn(2), Const(3))"),
        (lambda x: dt.concat([x, x], axis=1), "(Batch(3), Dyn(6), Const(4))"),
        (lambda x: dt.asarray(np.asarray(x)), "(Dyn(3), Dyn(3), Dyn(4))"),
    ],
)
def test_a_name_survives_only_on_an_untouched_axis(compute, dims):
    assert repr(compute(z(Batch(3), Seq(3), 4)).dims) == dims


@pytest.mark.parametrize("page", ["dims.md", "checking.md"])
def test_the_manual_is_right(page):
    path = Path(__file__).parent.parent / "docs" / page
    failed, attempted = doctest.testfile(
        str(path), module_relative=False, optionflags=doctest.ELLIPSIS
    )
    assert attempted and not failed


def test_a_name_that_is_defined_again_is_the_same_name():
    def define(module):
        cell = {"__name__": module, "Dim": dt.Dim}
        exec("class Rows(Dim): ...", cell)
        return cell["Rows"]

    old, new, foreign = define("__main__"), define("__main__"), define("elsewhere")
    x = dt.zeros((old(2), 3))
    assert (x + dt.zeros((new(2), 3))).dims[0].name == "Rows"
    assert dt.concat([x, dt.zeros((new(2), 1))], axis=1).shape == (2, 4)
    assert isinstance(x, dt.Tensor[new, dt.Dyn])
    assert not isinstance(x, dt.Tensor[foreign, dt.Dyn])
    with pytest.raises(dt.ShapeError, match=r"__main__\.Rows=2 and elsewhere\.Rows=2"):
        x + dt.zeros((foreign(2), 3))


def test_each_call_of_a_function_makes_a_new_name():
    def fresh():
        class Rows(dt.Dim): ...

        return Rows(2)

    with pytest.raises(dt.ShapeError, match="from two runs of that function"):
        dt.zeros(fresh()) + dt.zeros(fresh())
