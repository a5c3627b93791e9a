"""Random integer expressions, each as a symbolic dim and as plain Python."""

import operator

from dimtensor.shapes.algebra import Symbol, floor_div, substitute, symbol

NAMES = "ABC"
A, B, C = map(symbol, NAMES)

_OPERATORS = [
    (operator.add, operator.add),
    (operator.sub, operator.sub),
    (operator.mul, operator.mul),
    (floor_div, operator.floordiv),
]


def expression(rng, depth):
    """A dim, and the function that computes it from a dict of the symbols' values."""
    if depth == 0 or rng.random() < 0.2:
        if rng.random() < 0.4:
            number = rng.randint(1, 6)
            return number, lambda values: number
        name = rng.choice(NAMES)
        return symbol(name), lambda values: values[name]
    symbolic, plain = rng.choice(_OPERATORS)
    (a, f), (b, g) = expression(rng, depth - 1), expression(rng, depth - 1)
    return symbolic(a, b), lambda values: plain(f(values), g(values))


def assignment(rng, low=1, high=12):
    return {name: rng.randint(low, high) for name in NAMES}


def at(dim, values):
    """A dim's value where its symbols have these."""
    return substitute(dim, {Symbol(name): value for name, value in values.items()})
