import random

import pytest

from dimtensor import ShapeError
from dimtensor.shapes import algebra
from dimtensor.shapes.algebra import Symbol, at_least, equal, exact_div, merged, solve_for
from dimtensor.shapes.unknown import UNKNOWN
from tests.shapes.expressions import A, B, C, assignment, at, expression


def samples(seed, count, depth=3):
    """Dims, each with an assignment and the value that Python computes for it."""
    rng = random.Random(seed)
    for _ in range(count):
        (dim, compute), values = expression(rng, depth), assignment(rng)
        try:
            yield dim, values, compute(values)
        except ZeroDivisionError:
            continue


def test_a_normal_form_has_the_value_of_its_expression():
    results = [(at(dim, values), wanted) for dim, values, wanted in samples(0, 1000)]
    known = [(found, wanted) for found, wanted in results if found is not UNKNOWN]
    assert len(known) > 0.9 * len(results)
    assert [found for found, _ in known] == [wanted for _, wanted in known]


def test_at_least_is_never_claimed_wrongly():
    claimed = [value for dim, _, value in samples(1, 1000) if at_least(dim, 0)]
    assert len(claimed) > 300
    assert min(claimed) >= 0


def test_dims_that_always_agree_are_never_called_different():
    rng = random.Random(2)
    for _ in range(150):
        a, b, c = (expression(rng, 2)[0] for _ in range(3))
        assert equal(a * (b + c), c * a + b * a) is not False
        assert equal((a + b) - b, a) is not False
        assert equal((2 * a + b) // 2, a + b // 2) is not False


@pytest.mark.parametrize(
    ("a", "b", "verdict"),
    [
        (B * exact_div(A, B), A, True),
        (exact_div(A * A - B * B, A + B), A - B, True),
        (A // 2 // 3, A // 6, True),
        ((4 * A + 2) // 2, 2 * A + 1, True),
        (2 * (A // 2), A, None),
        (A // B, exact_div(A, B), None),
        (A // 2, A - A // 2, None),
        (A, UNKNOWN, None),
        (A, B, False),
        (A, 3, False),
        (A + 1, A, False),
        (A // 2, A // 3, False),
        (A // B // 2, A // B, False),
    ],
)
def test_equality_answers_yes_no_or_unknown(a, b, verdict):
    assert equal(a, b) is verdict
    assert equal(b, a) is verdict


def test_constants_that_break_an_exact_division_are_an_error():
    assert at(exact_div(A, B), {"A": 768, "B": 12}) == 64
    with pytest.raises(ShapeError, match="768 is not divisible by 7"):
        at(exact_div(A, B), {"A": 768, "B": 7})


@pytest.mark.parametrize(
    "dim", [3 * A + 2, A * B + C, B - A, exact_div(A, 2), exact_div(24 * B, A), A * (B + C)]
)
def test_solving_gives_back_the_symbol(dim):
    others = {"B": 5, "C": 7}
    for value in (2, 4, 6):
        total = at(dim, {"A": value, **others})
        assert solve_for(Symbol("A"), at(dim, others), total) == value


def test_what_has_no_single_solution_is_unknown_and_what_has_none_an_error():
    for dim in (A * A, A // 2, A + A // 2):
        assert solve_for(Symbol("A"), dim, 4) is UNKNOWN
    with pytest.raises(ShapeError, match="7 is not divisible by 2"):
        solve_for(Symbol("A"), 2 * A, 7)


def test_the_order_of_a_merge_is_kept_but_is_no_part_of_the_value():
    one, other = merged(A * B, [A, B]), merged(A * B, [B, A])
    assert one == other
    assert (one.label(), other.label()) == ("A*B", "B*A")
    assert at(other, {"A": C}).factors == (B, C)


def test_each_limit_gives_unknown():
    degree, terms, nesting, coefficient = A, A, A, A
    for i in range(70):
        degree *= A
        terms += algebra.symbol(f"N{i}")
        nesting = (nesting * C + 1) // B
        coefficient *= 2
    assert degree is terms is nesting is coefficient is UNKNOWN
