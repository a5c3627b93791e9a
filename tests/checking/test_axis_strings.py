"""Every word that jaxtyping allows in an axis string is checked, or else refused."""

import dataclasses
import itertools

import numpy as np
import pytest
from beartype import beartype
from jaxtyping import Float, Float32, Num, Shaped, TypeCheckError, jaxtyped

import dimtensor as dt
from dimtensor import Tensor
from tests.checking.names import Batch, passes, refuses, z

# ruff: noqa: F722, F821

WORDS = [
    *("a**2", "2**a", "a**b", "a%b", "-a+6", "-(-a//2)", "a/2", "min(a,b)", "max(a,b)+1"),
    *("abs(a-b)", "a<<1", "a&b", "(a,b)[a>b]", "int(a**0.5)", "#a%b", "rows=a**2"),
    *("{n}", "{n}+a", "{n+1}", "{n}*{n}", "#{n}", "{n/2}*a", "min(a,{n})", "{len(x)}", "{scale}"),
]


@pytest.mark.parametrize("word", WORDS)
def test_checked_gives_jaxtypings_verdict(word):
    def f(x: Float[Tensor, "a b"], n: int, y: Float[Tensor, word], scale=3): ...

    def verdicts(function, error):
        for a, b, n, size in itertools.product((1, 2), (1, 3), (1, 2), range(1, 5)):
            try:
                function(z(a, b), n, z(size))
                yield a, b, n, size
            except error:
                pass

    expected = list(verdicts(jaxtyped(typechecker=beartype)(f), TypeCheckError))
    assert expected
    assert list(verdicts(dt.checked(f), dt.ShapeError)) == expected


def test_a_formula_waits_for_its_names():
    @dt.checked
    def f(y: Float[Tensor, "... min(a,b)"], size: int) -> Float[Tensor, "a b"]:
        return z(3, size)

    passes(f, z(7, 2), 2)
    refuses(r"axis 1 of y is 2, which is not min\(a,b\) where a is 3 and b is 5", f, z(7, 2), 5)


def test_braces_are_read_on_every_call_and_for_the_result_after_it():
    class Log:
        count = 0

        @dt.checked
        def grow(self, x: Float[Tensor, "{self.count}"], by=1) -> Float[Tensor, "{self.count}"]:
            self.count += 1
            return z(len(x) + by)

    log = Log()
    log.grow(log.grow(z(0)))
    refuses("axis 0 of x is 1, not 2", log.grow, z(1))
    with pytest.raises(dt.ShapeError, match="the result is 4, not 3"):
        log.grow(z(2), 2)


def test_a_call_that_passed_says_nothing_of_another_value():
    @dt.checked
    def f(x: Float[Tensor, "{n}"], *rest, n=2, m=3) -> Float[Tensor, "{m}+{len(rest)}"]:
        return z(3)

    for _ in range(2):
        passes(f, z(2), n=2, m=3)
        refuses("x is 2, not 5", f, z(2), n=5, m=3)
        refuses("the result is 3, not 4", f, z(2), n=2, m=4)
        passes(f, z(2), None, m=2)


def test_braces_take_any_number_and_no_text():
    @dt.checked
    def f(x: Float[Tensor, "{n}"], n): ...

    for n in (Batch(2), np.int64(2), dt.asarray(2)):
        passes(f, z(2), n)
        refuses("is 3, not 2", f, z(3), n)
    refuses("is str, not a number", f, z(2), "1+1", error=TypeError)


@pytest.mark.parametrize(
    ("word", "message"),
    [
        ("min(n,size)", r"no axis is named size; for an argument's value, write \{size\}"),
        ("{width}", "name 'width' is not defined"),
        ("n+", "neither a name nor an expression"),
        ("ceil(n/2)", "name 'ceil' is not defined"),
        ("?n", "needs a PyTree"),
    ],
)
def test_what_cannot_be_checked_is_refused(word, message):
    @dt.checked
    def f(x: Float[Tensor, "n"], y: Float[Tensor, word], size=2): ...

    refuses(message, f, z(2), z(2), error=TypeError)


def test_a_nested_annotation_keeps_the_narrower_dtype():
    @dt.checked
    def f(x: Shaped[Float[Tensor, "d"], "b"], y: Num[Float32[Tensor, "d"], ""]): ...

    passes(f, z(2, 3), z(3))
    refuses("x: .*int32", f, z(2, 3, dtype=dt.int32), z(3), error=TypeError)
    refuses("y: .*float64", f, z(2, 3), z(3, dtype=dt.float64), error=TypeError)


def test_fields_share_their_names_with_those_of_a_base_and_see_each_other():
    @dataclasses.dataclass
    class Base:
        width: int
        points: Float[Tensor, "n {width}"]

    @dt.checked
    @dataclasses.dataclass
    class Cloud(Base):
        mass: Float[Tensor, "n"]

    passes(Cloud, 3, z(5, 3), z(5))
    refuses("axis 1 of self.points is 3, not 2", Cloud, 2, z(5, 3), z(5))
    refuses("n is 5", Cloud, 3, z(5, 3), z(4))


def test_an_annotation_that_run_time_cannot_read_is_refused():
    @dt.checked
    def f(x: "Int[Array, 'n']"): ...

    refuses("not defined at run time", f, z(2), error=TypeError)
