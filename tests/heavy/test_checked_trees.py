"""jaxtyping's `PyTree`, which needs JAX, under `@checked`."""

import pytest
from jaxtyping import Float, PyTree

import dimtensor as dt
from dimtensor import Tensor
from tests.checking.names import passes, refuses, z

# ruff: noqa: F722, F821

pytest.importorskip("jax")


def test_every_leaf_is_checked():
    @dt.checked
    def f(tree: PyTree[Float[Tensor, "n"]], pairs: PyTree[tuple[Float[Tensor, "n"], int]]): ...

    passes(f, {"a": z(2), "b": [z(2), None]}, ((z(2), 1), (z(2), 2)))
    refuses(r"3 in axis 0 of tree\['b'\]\[0\]", f, {"a": z(2), "b": [z(3)]}, None)
    refuses("n is 2", f, z(2), [(z(3), 1)])


def test_trees_of_one_structure_agree_leaf_by_leaf():
    @dt.checked
    def f(a: PyTree[Float[Tensor, "?n"], "T"], b: PyTree[Float[Tensor, "?n"], "T"]): ...

    passes(f, [z(2), z(3)], [z(2), z(3)])
    refuses(r"n of T\[1\] is 3", f, [z(2), z(3)], [z(2), z(2)])
    refuses("T is", f, [z(2)], (z(2),))
