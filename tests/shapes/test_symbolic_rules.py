"""The basic rules on symbolic dims, against NumPy at random sizes."""

import itertools
import math
import random

import numpy as np
import pytest

from dimtensor import ShapeError
from dimtensor.shapes.algebra import exact_div
from dimtensor.shapes.cases import explore
from dimtensor.shapes.rules.broadcasting import broadcast, broadcast_operands
from dimtensor.shapes.rules.shaping.reshaping import reshape
from dimtensor.shapes.rules.slicing import sliced
from dimtensor.shapes.spec import Kind, Spec
from dimtensor.shapes.unknown import UNKNOWN
from tests.shapes.expressions import A, B, C, assignment, at


def spec(*dims):
    return Spec(dims, Kind.FLOAT)


def test_a_slice_of_a_symbolic_axis_is_right_or_unknown():
    bounds = [None, *range(-3, 4), B, -B, A // 2, A - B, B + 1]
    sizes = [{"A": 9, "B": 2}, {"A": 12, "B": 3}, {"A": 1, "B": 0}]
    known = 0
    for start, stop, step, values in itertools.product(bounds, bounds, (None, 2, -1), sizes):
        dim = sliced(A, slice(start, stop, step))
        length = len(range(values["A"])[at(start, values) : at(stop, values) : step])
        # A bound that is a size is assumed to lie within the axis, and a start before its stop.
        symbolic = not all(isinstance(bound, int | None) for bound in (start, stop))
        if dim is not UNKNOWN and not (symbolic and (values["A"] == 1 or not length)):
            known += 1
            assert at(dim, values) == length, (start, stop, step, values)
    assert known > 200


def test_a_slice_of_a_const_axis_clamps_exactly():
    rng = random.Random(0)
    for _ in range(500):
        size = rng.randint(0, 6)
        start, stop = (rng.choice([None, rng.randint(-8, 8)]) for _ in range(2))
        index = slice(start, stop, rng.choice([None, -2, -1, 1, 3]))
        assert sliced(spec(size).dims[0], index) == len(np.zeros(size)[index])


def test_broadcasting_agrees_with_numpy_where_no_two_symbols_are_equal():
    rng, values = random.Random(1), {"A": 5, "B": 7, "C": 11}
    for _ in range(500):
        shapes = [rng.choices([A, B, 1, 1, 3], k=rng.randint(0, 3)) for _ in range(2)]
        try:
            wanted = np.broadcast_shapes(*([at(d, values) for d in shape] for shape in shapes))
        except ValueError:
            with pytest.raises(ShapeError):
                broadcast(*(spec(*shape).dims for shape in shapes))
        else:
            found = broadcast(*(spec(*shape).dims for shape in shapes))
            assert tuple(at(dim, values) for dim in found) == wanted


def regrouped(rng, factors):
    """The factors in their order, with some neighbours merged."""
    cuts = sorted({0, len(factors), *rng.sample(range(len(factors)), k=rng.randint(0, 3))})
    return [math.prod(factors[i:j]) for i, j in itertools.pairwise(cuts)]


def test_splitting_and_merging_neighbours_draws_no_warning():
    rng = random.Random(2)
    for _ in range(200):
        factors = rng.choices([A, B, C, 2, 3, 1], k=4)
        source, target = regrouped(rng, factors), regrouped(rng, factors)
        asked = list(target)
        asked[rng.randrange(len(asked))] = -1
        verdict = explore(reshape, [spec(*source), tuple(asked)], {})
        assert (verdict.error, verdict.warnings) == (None, {})
        values = assignment(rng, 1, 3)
        array = np.zeros([at(d, values) for d in source]).reshape([at(d, values) for d in asked])
        assert tuple(at(dim, values) for dim in verdict.result.dims) == array.shape


@pytest.mark.parametrize(
    ("source", "target"),
    [
        ((A, B), (B, A)),
        ((A, 12, B, 64), (A, B, 768)),
        ((A, B, 768), (A, 12, B, 64)),
        ((A, C, B, exact_div(A, C)), (A, B, A)),
    ],
)
def test_a_reshape_that_moves_data_across_axes_draws_one(source, target):
    assert list(explore(reshape, [spec(*source), target], {}).warnings) == ["shape-reshape"]


def test_a_symbolic_reshape_counts_its_elements():
    assert "element counts differ" in explore(reshape, [spec(A, B), (A, B, 2)], {}).error
    exact = explore(reshape, [spec(A), (B, A // B)], {}).result
    assert exact.dims == (B, exact_div(A, B))


@pytest.mark.parametrize(
    ("high", "low", "warns"),
    [
        ((A, 1), (A,), True),
        ((A, 1, C), (A, C), True),
        ((A, B), (B,), False),
        ((A, 1), (1, A), False),
        ((A, 1, 1, B), (B, B), False),
    ],
)
def test_operands_of_different_rank_that_stretch_each_other(high, low, warns):
    verdict = explore(lambda *x: spec(*broadcast_operands(*x)), [spec(*high), spec(*low)], {})
    assert ("shape-broadcast" in verdict.warnings) is warns
