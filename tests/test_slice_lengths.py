"""The static length of a slice of a symbolic axis is Python's own, or else Dyn."""

import itertools

import pytest

from dimtensor.shapes.algebra import substitute, symbol, symbols
from dimtensor.shapes.rules.slicing import sliced
from dimtensor.shapes.unknown import UNKNOWN

S = symbol("S")
BOUNDS = [None, *range(-3, 4)]


@pytest.mark.parametrize("dim", [S, S + 3, 2 * S], ids=str)
def test_literal_bounds(dim):
    for parts in itertools.product(BOUNDS, BOUNDS, [None, 2, -1, -2]):
        length = sliced(dim, slice(*parts))
        for size in range(1, 7) if length is not UNKNOWN else ():
            values = dict.fromkeys(symbols(S), size)
            expected = len(range(substitute(dim, values))[slice(*parts)])
            assert substitute(length, values) == expected, parts
