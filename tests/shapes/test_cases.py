"""Running ops on arguments that are known only in part."""

import dimtensor as dt
from dimtensor.shapes.cases import OneOf, Verdict
from dimtensor.shapes.spec import Kind, Pattern, Run, Spec, show_shape
from dimtensor.shapes.unknown import SOMETHING, UNKNOWN
from tests.shapes.evaluating import evaluate
from tests.shapes.expressions import A, B, C

BATCH = Run(name="Bs", key="Bs")


def spec(*dims, kind=Kind.ANY):
    return Spec(dims, kind)


def shape(function, *args, **kwargs):
    return show_shape(evaluate(function, args, kwargs).result.dims)


def test_a_named_run_comes_through_whole():
    assert shape(dt.matmul, spec(BATCH, A), spec(A, B)) == "(*Bs, B)"
    assert shape(dt.sum, spec(BATCH, A), axis=-1, keepdims=True) == "(*Bs, 1)"


def test_what_works_only_for_an_empty_run_is_an_error():
    assert evaluate(dt.reshape, [spec(BATCH, A), (A,)], {}).error


def test_an_unknown_rank_keeps_the_ends_that_are_certain():
    assert shape(dt.add, spec(Run()), spec(A, B)) == "(..., A, B)"
    assert evaluate(dt.sum, [spec(Run())], {"axis": 20}).error is None


def test_an_unknown_axis_is_tried_in_each_position():
    assert shape(dt.sum, spec(A, A), axis=UNKNOWN) == "(A,)"
    assert shape(dt.sum, spec(A, B), axis=UNKNOWN) == "(Dyn,)"


def test_only_what_fails_for_every_option_is_an_error():
    either = OneOf((spec(A), spec(B)))
    assert shape(dt.add, either, spec(B)) == "(B,)"
    assert "differ" in evaluate(dt.add, [either, spec(C)], {}).error


def test_an_argument_of_which_nothing_is_known_gives_no_verdict():
    assert evaluate(dt.zeros, [SOMETHING], {}) == Verdict()


def test_a_list_of_ints_makes_an_int_tensor():
    result = evaluate(dt.asarray, [[Run([Run(UNKNOWN)])]], {}).result
    assert (result.kind, result.rank) == (Kind.INT, 2)


def test_the_run_of_a_pattern_keeps_the_dims_that_it_covers():
    assert shape(dt.Tensor.realize, spec(A, B), Pattern([Run(), C], Kind.ANY)) == "(A, C)"
