"""beartype and jaxtyping on tensors, and jaxtyping's annotations under `@checked`."""

import numpy as np
import pytest
from beartype import beartype
from beartype.door import is_bearable
from beartype.roar import BeartypeCallHintViolation
from jaxtyping import Bool, Float, Int, Shaped, TypeCheckError, jaxtyped

import dimtensor as dt
from dimtensor import Const, IntTensor, Size, Tensor
from tests.checking.names import B, Batch, D, Seq, passes, refuses, z

# ruff: noqa: F722, F821


def test_beartype_checks_dims():
    @beartype
    def f(x: Tensor[Batch, Const[3]], n: Size[D], ids: IntTensor | None = None) -> Tensor[B, D]:
        return x

    passes(f, z(Batch(2), 3), 5)
    passes(f, z(2, 3), Seq(5), z(1, dtype=dt.int64))
    violation = {"error": BeartypeCallHintViolation}
    refuses("axis 1 is 4, not 3", f, z(2, 4), 5, **violation)
    refuses("Seq=2, not Batch", f, z(Seq(2), 3), 5, **violation)
    refuses("parameter n", f, z(2, 3), "5", **violation)
    refuses("parameter ids", f, z(2, 3), 5, z(1), **violation)


def test_beartype_looks_into_containers_and_strings():
    assert is_bearable([z(3)], list[Tensor[Const[3]]])
    assert not is_bearable([z(4)], list[Tensor[Const[3]]])
    assert not is_bearable((z(3), z(3)), tuple[Tensor[D], IntTensor[D]])

    @beartype
    def f(x: "Tensor[D, D] | None"): ...

    passes(f, z(2, 2))
    refuses("parameter x", f, z(2, 3), error=BeartypeCallHintViolation)


def test_jaxtyped_checks_tensors():
    @jaxtyped(typechecker=beartype)
    def f(x: Float[Tensor, "b d"], ids: Int[Tensor, "b"]) -> Float[Tensor, "d b"]:
        return x.swapaxes(0, 1)

    passes(f, z(Batch(2), 3), z(2, dtype=dt.int32))
    refuses("ids", f, z(2, 3), z(3, dtype=dt.int32), error=TypeCheckError)
    refuses("ids", f, z(2, 3), z(2), error=TypeCheckError)


SIGNATURES = [
    ("a b", "b a"),
    ("*batch d", "*batch"),
    ("... d", "d ..."),
    ("a #b", "#a b"),
    ("a b", "a+b"),
    ("a _", "2*a a//2"),
    ("rows=2 _x", "_x 3"),
    ("*#batch", "*#batch"),
    ("*batch", "*#batch"),
    ("#*batch 2", "*batch"),
    ("*b #d", "d"),
    ("in out", "out"),
    ("", "1"),
]
SHAPES = [(), (1,), (2,), (3,), (1, 2), (2, 1), (2, 2), (2, 3), (3, 2), (4, 1), (3, 1, 2)]


@pytest.mark.parametrize(("first", "second"), SIGNATURES)
def test_checked_gives_jaxtypings_own_verdict(first, second):
    def f(x: Shaped[Tensor, first], y: Shaped[Tensor, second]): ...

    def verdicts(function, error):
        for x in SHAPES:
            for y in SHAPES:
                try:
                    function(z(*x), z(*y))
                    yield x, y
                except error:
                    pass

    def reference(x, y):
        with jaxtyped("context"):
            if not all(map(isinstance, (x, y), f.__annotations__.values())):
                raise LookupError

    expected = list(verdicts(reference, LookupError))
    assert expected
    assert list(verdicts(dt.checked(f), dt.ShapeError)) == expected


def test_checked_adds_names_and_checks_dtypes_and_other_arrays():
    @dt.checked
    def f(x: Float[Tensor, "b"], y: Float[Tensor, "b"], mask: Bool[np.ndarray, "b"] | None): ...

    passes(f, z(Batch(2)), z(2), np.ones(2, bool))
    refuses("b is Batch=2", f, z(Batch(2)), z(Seq(2)), None)
    refuses("but 3 in axis 0 of mask", f, z(2), z(2), np.ones(3, bool))
    refuses("x: .*dtype int32", f, z(2, dtype=dt.int32), z(2), None, error=TypeError)
