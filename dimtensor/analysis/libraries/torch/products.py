"""Products of vectors and matrices."""

from __future__ import annotations

from typing import Any

from dimtensor.analysis.libraries.table import Specs
from dimtensor.analysis.libraries.torch.conventions import (
    like,
    position,
    ranked,
    torch,
    unless_empty,
)
from dimtensor.analysis.libraries.torch.elementwise import fits, together
from dimtensor.analysis.libraries.torch.reductions import reduced
from dimtensor.dims import ShapeError
from dimtensor.shapes.rules import einsum as subscripts
from dimtensor.shapes.rules import matmul as products
from dimtensor.shapes.rules.basics import need_rank, promoted, unify
from dimtensor.shapes.rules.broadcasting import broadcast, broadcast_dim
from dimtensor.shapes.spec import Kind, Spec
from dimtensor.shapes.unknown import Undecided


def _shared(result: Spec, *operands: Spec) -> Spec:
    """The operands of a product have one dtype, so any that is known is the result's."""
    return like(result, min(operand.kind for operand in operands))


@torch.function("matmul linalg.matmul", method=True)
@torch.method("__matmul__")
def matmul(input: Spec, other: Spec, *, out: Any = None) -> Spec:
    return _shared(products.matmul(input, other), input, other)


@torch.method("__rmatmul__")
def reflected_matmul(input: Spec, other: Spec) -> Spec:
    return matmul(other, input)


def _of_ranks(left: Spec, right: Spec, ranks: tuple[int, int]) -> Spec:
    ranked(left, ranks[0], what="the left operand")
    ranked(right, ranks[1], what="the right operand")
    return matmul(left, right)


@torch.function("mm", method=True)
def mm(input: Spec, mat2: Spec, *, out: Any = None) -> Spec:
    return _of_ranks(input, mat2, (2, 2))


@torch.function("mv", method=True)
def mv(input: Spec, vec: Spec) -> Spec:
    return _of_ranks(input, vec, (2, 1))


@torch.function("dot vdot", method=True)
def dot(input: Spec, other: Spec) -> Spec:
    return _of_ranks(input, other, (1, 1))


@torch.function("bmm", method=True)
def bmm(input: Spec, mat2: Spec, *, out: Any = None) -> Spec:
    result = _of_ranks(input, mat2, (3, 3))
    batch = unify(input.dims[0], mat2.dims[0], "the batch sizes", "matmul broadcasts them")
    return Spec([batch, *result.dims[1:]], result.kind)


@torch.function("outer ger", method=True)
def outer(input: Spec, vec2: Spec) -> Spec:
    return products.outer(input, vec2)


def _added(input: Spec, product: Spec) -> Spec:
    fits(input, product, "what is added")
    return product


@torch.function("addmm", method=True)
@torch.method("addmm_")
def addmm(input: Spec, mat1: Spec, mat2: Spec, **_: Any) -> Spec:
    return _added(input, mm(mat1, mat2))


@torch.function("addmv", method=True)
def addmv(input: Spec, mat: Spec, vec: Spec, **_: Any) -> Spec:
    unless_empty(mat)
    return _added(input, mv(mat, vec))


@torch.function("baddbmm", method=True)
@torch.method("baddbmm_")
def baddbmm(input: Spec, batch1: Spec, batch2: Spec, **_: Any) -> Spec:
    return _added(input, bmm(batch1, batch2))


@torch.function("inner", method=True)
def inner(input: Spec, other: Spec) -> Spec:
    return products.inner(input, other)


@torch.function("kron", method=True)
def kron(input: Spec, other: Spec) -> Spec:
    return products.kron(input, other)


@torch.function("tensordot")
def tensordot(a: Spec, b: Spec, dims: Any = 2) -> Spec:
    """A summed axis of size 1 stretches."""
    if not isinstance(dims, int | tuple | list):
        raise Undecided
    left, right = list(a.dims), list(b.dims)
    for i, j in zip(*products.contracted_axes(a.rank, b.rank, dims), strict=True):
        left[i] = right[j] = broadcast_dim(left[i], right[j], f"the summed axes {i} and {j}")
    return products.tensordot(Spec(left, a.kind), Spec(right, b.kind), dims)


@torch.function("einsum")
def einsum(equation: Any, *operands: Spec) -> Spec:
    """The axes of a `...` that the output lacks are summed over."""
    text = subscripts.pattern_text(equation)
    inputs, arrow, output = text.partition("->")
    if len(operands) == 1 and "," in inputs:
        raise Undecided  # the operands are in a list
    if not arrow or "..." not in inputs or "..." in output:
        return subscripts.einsum(text, operands)
    kept = subscripts.einsum(f"{text}...", operands)
    return Spec(kept.dims[: sum(map(str.isalpha, output))], kept.kind)


@torch.function("linalg.multi_dot")
def multi_dot(tensors: Specs) -> Spec:
    if len(tensors) < 2:
        raise Undecided
    result = tensors[0]
    for tensor in tensors[1:]:
        result = matmul(result, tensor)
    return result


@torch.function("linalg.vecdot")
def vecdot(x: Spec, y: Spec, *, dim: Any = -1) -> Spec:
    dim = -1 if x.rank == y.rank == 1 else dim
    return reduced(together(promoted, x, y), dim, False, promoted(x.kind, y.kind))


@torch.function("cosine_similarity")
def cosine_similarity(x1: Spec, x2: Spec, dim: Any = 1, eps: Any = None) -> Spec:
    return reduced(Spec(broadcast(x1.dims, x2.dims), Kind.FLOAT), dim, False, Kind.FLOAT)


@torch.function("cdist")
def cdist(x1: Spec, x2: Spec, p: Any = 2, compute_mode: Any = None) -> Spec:
    need_rank(x1, 2, "x1")
    need_rank(x2, 2, "x2")
    unify(x1.dims[-1], x2.dims[-1], "the numbers of coordinates")
    return Spec([*broadcast(x1.dims[:-2], x2.dims[:-2]), x1.dims[-2], x2.dims[-2]], Kind.FLOAT)


@torch.function("linalg.cross")
def cross(input: Spec, other: Spec, *, dim: Any = -1) -> Spec:
    if input.rank != other.rank:
        raise ShapeError(f"the ranks differ, {input.rank} and {other.rank}")
    need_rank(input, 1)
    if dim is not None:
        axis = position(dim, input.rank)
        for vectors in (input, other):
            unify(vectors.dims[axis], 3, "the vectors' length and that of a cross product")
    return Spec(broadcast(input.dims, other.dims), promoted(input.kind, other.kind))


@torch.function("cross", method=True)
def cross_on_first_fit(input: Spec, other: Spec, dim: Any = None) -> Spec:
    return cross(input, other, dim=dim)
