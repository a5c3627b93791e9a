"""Operators and ufuncs leave the work to another library's operand where an ndarray's do."""

import operator

import numpy as np
import pytest

import dimtensor as dt

ARITHMETIC = "add sub mul truediv floordiv mod pow matmul and or xor lshift rshift".split()  # noqa: SIM905
COMPARISONS = ["lt", "le", "gt", "ge", "eq", "ne"]
BINARY = [*(getattr(operator, f"__{name}__") for name in ARITHMETIC + COMPARISONS), divmod]
AUGMENTED = [getattr(operator, f"__i{name}__") for name in ARITHMETIC]

REFLECTED = {
    f"__{name}__": lambda self, other, name=name: name
    for name in [*(f"r{name}" for name in [*ARITHMETIC, "divmod"]), *COMPARISONS]
}
OptsOut = type("OptsOut", (), REFLECTED | {"__array_ufunc__": None})
Outranks = type("Outranks", (), REFLECTED | {"__array_priority__": 10.0})


class Overrides:
    def __array_ufunc__(self, ufunc, method, *inputs, **options):
        return ufunc.__name__, method, [x is self for x in inputs], list(options)


class WithUnits(Overrides, np.ndarray): ...


def outcome(function, *operands):
    try:
        return function(*operands)
    except TypeError:
        return TypeError


@pytest.mark.parametrize(
    "other", [OptsOut(), Outranks(), Overrides()], ids=lambda x: type(x).__name__
)
@pytest.mark.parametrize("function", BINARY, ids=lambda function: function.__name__)
def test_an_operator_defers(function, other):
    assert function(dt.ones(2), other) == function(np.ones(2), other)


@pytest.mark.parametrize("function", BINARY, ids=lambda function: function.__name__)
def test_a_reflected_operator_defers(function):
    assert function(Overrides(), dt.ones(2)) == function(Overrides(), np.ones(2))


@pytest.mark.parametrize("other", [OptsOut(), Overrides()], ids=["opts out", "overrides"])
@pytest.mark.parametrize("function", AUGMENTED, ids=lambda function: function.__name__)
def test_an_augmented_operator_never_falls_back_to_the_plain_one(function, other):
    found, expected = (outcome(function, x, other) for x in (dt.ones((2, 2)), np.ones((2, 2))))
    assert found is expected is TypeError or found[:3] == expected[:3]


@pytest.mark.parametrize(
    "call",
    [
        lambda x, other: np.add(x, other),
        lambda x, other: np.fmod(x, other, dtype=float),
        lambda x, other: np.add(x, x, out=other),
        lambda x, other: np.multiply.outer(x, other),
    ],
)
def test_a_ufunc_defers(call):
    assert call(dt.ones(2), Overrides()) == call(np.ones(2), Overrides())


def test_an_ndarrays_subclass_keeps_its_say():
    assert dt.ones(2) * np.ones(2).view(WithUnits) == np.ones(2) * Overrides()


def test_numpys_own_operands_do_not_take_over():
    class Plain(np.ndarray): ...

    for other in (np.float32(1), np.ones(2), np.ones(2).view(Plain)):
        assert type(dt.ones(2) + other) is type(np.add(dt.ones(2), other)) is dt.Tensor
