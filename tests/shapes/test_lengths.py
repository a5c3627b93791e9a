"""A static length is Python's own at every size that its assumptions allow, or else Dyn."""

import itertools
import random

import pytest

from dimtensor.shapes.algebra import equal, exact_div, fulfils
from dimtensor.shapes.ordering import clamped, surely
from dimtensor.shapes.rules.slicing import sliced
from dimtensor.shapes.unknown import UNKNOWN
from tests.shapes.expressions import A, B, C, assignment, at, expression

LITERALS = [None, *range(-3, 4)]
OWN = [A, A - 1, A - 2, 2 - A, A + 1, A // 2, A // 2 + 2, A // 2 - 1, -A // 2, -(-A // 3), -(A - 2)]


def value(dim, sizes):
    return dim if dim is None else at(dim, sizes)


@pytest.mark.parametrize(
    ("dim", "bounds"),
    [(dim, LITERALS) for dim in (A, A + 3, 2 * A, A - 1, A // 2, (A + 1) // 2)]
    + [(dim, [None, 1, -1, *OWN]) for dim in (A, 2 * A - 1)],
    ids=lambda dim: "" if isinstance(dim, list) else str(dim),
)
def test_bounds_that_need_no_other_size_are_exact(dim, bounds):
    known = 0
    for parts in itertools.product(bounds, bounds, [None, 2, -2]):
        length = sliced(dim, slice(*parts))
        known += length is not UNKNOWN
        for sizes in ({"A": size} for size in range(1, 7) if length is not UNKNOWN):
            index = slice(*(value(part, sizes) for part in parts))
            assert at(length, sizes) == len(range(at(dim, sizes))[index]), (parts, sizes)
    assert known > 15


def test_other_sizes_need_only_lie_within_the_axis_and_in_order():
    # Each bound, and whether it is meant to count from the end. None leaves that open.
    meant = [(None, None), (1, False), (-1, True), (B, False), (-B, True), (B - 1, False)]
    meant += [(A - B, False), ((A - B) // 2, False), (-(A - B), True), (-(B - C), True)]
    meant += [(B - A, None), (B - C, None), (1 - B, None), (4 - B, None), (B - 2, None)]
    meant += [(-((B - 1) * C), True), (-(-(B - C) // 2), None), (-B // 2, True)]
    meant += [(-(A // B) * B, None), (1 - A // B * B, None), (A // B * B - A, None)]
    compared = 0
    for (start, back), (stop, stop_back) in itertools.product(meant, meant):
        if (length := sliced(A, slice(start, stop))) is UNKNOWN:
            continue
        for a, b, c in itertools.product((1, 4, 7), (1, 2, 5), (1, 3)):
            sizes = {"A": a, "B": b, "C": c}
            first, last = value(start, sizes), value(stop, sizes)
            allowed = all(
                bound is None or (abs(bound) <= a and sign in (None, bound < 0))
                for bound, sign in ((first, back), (last, stop_back))
            )
            if allowed and (expected := len(range(a)[first:last])):
                compared += 1
                assert at(length, sizes) == expected, (start, stop, sizes)
    assert compared > 500


@pytest.mark.parametrize(
    ("dim", "index", "length"),
    [
        (A, slice(-(A - B), None), A - B),
        (A, slice(None, B - A), UNKNOWN),
        (A, slice(A - B, None), B),
        (A, slice(B, -B), A - 2 * B),
        (A, slice((A - B) // 2, (A - B) // 2 + B), B),
        (A, slice(A // 2, None), A - A // 2),
        (A, slice(None, None, B), (A + B - 1) // B),
        (A, slice(None, None, B - C), UNKNOWN),
        (A + (B - 1) * C, slice(None, -((B - 1) * C)), A),
        (A - 1, slice(1, None), UNKNOWN),
        (A + B, slice(2, None), UNKNOWN),
        (exact_div(A, B), slice(1, None), exact_div(A, B) - 1),
        (10, slice(2, B), UNKNOWN),
        (UNKNOWN, slice(-B, None), B),
        (UNKNOWN, slice(-1, None), 1),
        (UNKNOWN, slice(B, None), UNKNOWN),
    ],
    ids=str,
)
def test_common_slices(dim, index, length):
    assert sliced(dim, index) == length


@pytest.mark.parametrize("least", [0, 1])
def test_an_order_is_never_claimed_wrongly(least):
    rng, claimed = random.Random(least), 0
    for _ in range(500):
        dim, compute = expression(rng, 3)
        sure, length = surely(dim, 0, least=least), clamped(dim)
        claimed += sure
        for sizes in (assignment(rng, least, high) for high in (1, 2, 3, 3, 9, 9)):
            try:
                found = compute(sizes)
            except ZeroDivisionError:
                continue
            assert found >= 0 or not sure, (dim, sizes)
            if least and length is not UNKNOWN:
                assert at(length, sizes) == max(found, 0), (dim, sizes)
    assert claimed > 250


@pytest.mark.parametrize(
    ("found", "declared", "in_an_op", "in_a_signature"),
    [
        ((A - 3) // B, (A - 1) // B, False, False),
        ((A + 1) // B, A // B, False, False),
        ((A + B - 1) // B, exact_div(A, B), None, None),
        ((A + B - 1) // B, A // B, None, None),
        ((A - 3) // 4, (A - 1) // 4, None, False),
        ((A - 1) // 2, A // 2, None, False),
        (A // 2, (A + 1) // 2, None, False),
        ((A + 1) // 2, A // 2, None, None),
        (A - A // 2, (A + 1) // 2, None, None),
        (A + 2 * (B // 2) - B + 1, A, None, None),
    ],
    ids=str,
)
def test_two_ways_of_rounding(found, declared, in_an_op, in_a_signature):
    assert equal(found, declared) is in_an_op
    assert fulfils(found, declared) is in_a_signature
