"""`realize` at run time, and its rule on what mypy knows."""

import numpy as np
import pytest

import dimtensor as dt
from dimtensor import BoolTensor, Const, Dyn, IntTensor, Mul, Tensor
from dimtensor.shapes.algebra import symbol
from dimtensor.shapes.spec import Kind, Run, Spec
from dimtensor.shapes.unknown import UNKNOWN
from tests.checking.names import B, Batch, Bs, Seq, z
from tests.shapes.evaluating import evaluate


@pytest.mark.parametrize(
    ("target", "dims"),
    [
        (Tensor[Batch, Const[6]], "(Batch(2), Const(6))"),
        (Tensor[Dyn, Seq], "(Dyn(2), Seq(6))"),
        (Tensor[Batch, Mul[Batch, Const[3]]], "(Batch(2), Dyn(6))"),
        (Tensor[Dyn, Mul[Const[2], Const[3]]], "(Dyn(2), Const(6))"),
        (Tensor[*tuple[Dyn, ...], Batch], "(Seq(2), Batch(6))"),
        (Tensor, "(Seq(2), Dyn(6))"),
        ((Batch(2), 6), "(Batch(2), Const(6))"),
        ((2, dt.dyn(6)), "(Const(2), Dyn(6))"),
    ],
)
def test_the_dims_are_those_asked_for(target, dims):
    x = z(Seq(2), dt.dyn(6))
    y = x.realize(target)
    assert repr(y.dims) == dims
    assert np.shares_memory(np.asarray(x), np.asarray(y))
    assert repr(x.dims) == "(Seq(2), Dyn(6))"


@pytest.mark.parametrize(
    ("target", "error", "message"),
    [
        (Tensor[Batch], dt.ShapeError, r"realize: .*\(2, 6\).*the rank is 2, not 1"),
        (Tensor[Batch, Const[5]], dt.ShapeError, "axis 1 is 6, not 5"),
        (Tensor[Batch, Batch], dt.ShapeError, "Batch is 2 in axis 0, but 6 in axis 1"),
        (Tensor[Batch, Mul[Seq, Const[4]]], dt.ShapeError, r"not 4\*Seq for any Seq"),
        ((2, 5), dt.ShapeError, "axis 1 is 6, not 5"),
        ((2, -1), dt.ShapeError, "negative"),
        (IntTensor[Batch, Dyn], TypeError, "the dtype is float, not int.*astype"),
        (Tensor[B, Dyn], TypeError, "B is a type variable.*pass the sizes"),
        (Tensor[Dyn, Mul[B, Const[2]]], TypeError, "B is a type variable"),
        (Tensor[*Bs], TypeError, r"\*Bs is a type variable"),
        (z(2, 6), TypeError, r"y\.dims"),
        (np.ndarray, TypeError, "a tuple of sizes"),
    ],
)
def test_refusals(target, error, message):
    with pytest.raises(error, match=message):
        z(2, 6).realize(target)


def test_the_class_follows_the_data():
    assert type(z(2, dtype=dt.int32).realize(Tensor[Batch])) is IntTensor
    assert type(z(2, dtype=dt.bool).realize(BoolTensor[Batch])) is BoolTensor


def static(dims, target, kind=Kind.ANY, wanted=Kind.ANY):
    return evaluate(Tensor.realize, [Spec(dims, kind), Spec(target, wanted)], {})


def test_statically_any_rename_passes():
    n, m = symbol("N"), symbol("M")
    assert static([n, m], [m, m]).result.dims == (m, m)
    assert static([n + 1, 3], [n, UNKNOWN]).result.dims == (n, UNKNOWN)
    assert static([Run()], [n, 3], wanted=Kind.INT).result.dims == (n, 3)
    assert static([n], [3], wanted=Kind.INT).result.kind is Kind.INT


def test_statically_what_can_never_hold_is_refused():
    n = symbol("N")
    assert "the rank is 1, not 2" in static([n], [n, n]).error
    assert "N is 2 in axis 0, but 3" in static([2, 3], [n, n]).error
    assert "for any N" in static([5], [2 * n]).error
    assert "int, not bool" in static([n], [n], Kind.INT, Kind.BOOL).error
