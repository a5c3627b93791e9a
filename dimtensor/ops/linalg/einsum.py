"""`einsum`, as a series of matrix products of two operands each."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeAlias

from dimtensor.core.dtypes import kind_of
from dimtensor.core.facts import dims_of
from dimtensor.core.namespace import Array, Namespace
from dimtensor.core.op import Does, Grad, op
from dimtensor.core.promotion import promote
from dimtensor.core.tensor import AnyTensor, Operand
from dimtensor.matmul.blas import product
from dimtensor.ops.accumulation import total
from dimtensor.ops.shaping.diagonals import diagonal_of
from dimtensor.shapes.rules import einsum as rules
from dimtensor.shapes.rules.einsum import Labels
from dimtensor.shapes.spec import Kind
from dimtensor.shapes.unknown import Extent

__all__ = ["einsum"]

Step: TypeAlias = Callable[[Namespace, list[Array]], None]
"""One step of a plan. It replaces one or two of the operands in the list with its result."""


def _flops(out: Any, subscripts: str, operands: tuple[Any, ...], **_: Any) -> Extent:
    """Operands are multiplied in pairs, the cheapest first where the sizes tell."""
    shapes = [dims_of(x) for x in operands]
    inputs, output = rules.labelled(subscripts, tuple(map(len, shapes)))
    pairs = (pair for x in zip(inputs, shapes, strict=True) for pair in zip(*x, strict=True))
    sizes = {label: dim for label, dim in pairs if dim != 1}
    terms = [set(labels) for labels in inputs]

    def work(labels: set[str]) -> Any:
        return math.prod(sizes.get(label, 1) for label in labels)

    def rank(pair: tuple[int, int]) -> tuple[bool, float]:
        a, b = (terms[i] for i in pair)
        return a.isdisjoint(b), work(a | b) if isinstance(work(a | b), int) else math.inf

    total = work(terms[0]) if len(terms) == 1 and terms[0] != set(output) else 0
    while len(terms) > 1:
        i, j = min(itertools.combinations(range(len(terms)), 2), key=rank)
        joined = terms.pop(j) | terms.pop(i)
        total += 2 * work(joined)
        terms.append(joined & set(output).union(*terms))
    return total


@op(rules.einsum, Does.PICK, grad=Grad.DERIVED, cost=_flops)
def einsum(
    xp: Namespace, subscripts: str, /, *operands: Operand, optimize: bool | str = True
) -> AnyTensor:
    """Multiply the operands along the axes that share a label, and sum those not in the output.

    The subscripts are NumPy's, with `...` for batch axes. The result is typed if they are a
    literal. Operands are contracted two at a time, by matrix products and in an order that keeps
    the intermediate results small, whatever `optimize` says.

    >>> q, k = dt.zeros((Batch(2), 5, 8)), dt.zeros((Batch(2), Seq(7), 8))
    >>> dt.einsum("bqd,bkd->bqk", q, k).dims
    (Batch(2), Const(5), Seq(7))
    """
    values = promote(xp, *operands)
    dtype = xp.result_type(*values)
    arrays = [xp.asarray(value, dtype=dtype) for value in values]
    for step in _plan(subscripts, tuple(tuple(x.shape) for x in arrays)):
        step(xp, arrays)
    return arrays[0]


@functools.lru_cache(maxsize=1024)
def _plan(subscripts: str, shapes: tuple[tuple[int, ...], ...]) -> list[Step]:
    inputs, output = rules.labelled(subscripts, tuple(map(len, shapes)))
    sizes = {label: int(dim) for label, dim in rules.label_dims(inputs, shapes).items()}
    # An axis of size 1 that stretches is left out: the operand is the same all along it.
    terms = [
        tuple(label for label, size in zip(labels, shape, strict=True) if size == sizes[label])
        for labels, shape in zip(inputs, shapes, strict=True)
    ]
    steps: list[Step] = []
    for i, labels in enumerate(terms):
        shape = tuple(sizes[label] for label in labels)
        steps.append(_alone(i, terms, shape, _needed(terms, output, i)))
    while len(terms) > 1:
        pairs = itertools.combinations(range(len(terms)), 2)
        i, j = min(pairs, key=lambda pair: _cost(terms, output, sizes, *pair))
        steps.append(_contraction(i, j, terms, sizes, _needed(terms, output, i, j)))
    order = tuple(map(terms[0].index, output))
    return [*steps, lambda xp, arrays: arrays.append(xp.permute_dims(arrays.pop(), order))]


def _needed(terms: Sequence[Labels], output: Labels, *taken: int) -> set[str]:
    """The labels that must outlive a step on the operands at `taken`."""
    return set(output).union(*(labels for i, labels in enumerate(terms) if i not in taken))


def _count(labels: Iterable[str], sizes: Mapping[str, int]) -> int:
    return math.prod(sizes[label] for label in labels)


def _cost(
    terms: Sequence[Labels], output: Labels, sizes: Mapping[str, int], i: int, j: int
) -> tuple[int, ...]:
    """Ranks a pair: outer products come last, then by the memory that it adds, then by work."""
    a, b = set(terms[i]), set(terms[j])
    growth = _count((a | b) & _needed(terms, output, i, j), sizes) - _count(a, sizes)
    return a.isdisjoint(b), growth - _count(b, sizes), _count(a | b, sizes)


def _alone(i: int, terms: list[Labels], shape: tuple[int, ...], needed: set[str]) -> Step:
    """Take the diagonals and the sums that concern operand `i` alone, and update its term."""
    labels, diagonals = list(terms[i]), []
    while repeated := [label for label in labels if labels.count(label) > 1]:
        first, second, *_ = (axis for axis, label in enumerate(labels) if label == repeated[0])
        diagonals.append((first, second))
        del labels[second]
        labels.append(labels.pop(first))
    summed = tuple(axis for axis, label in enumerate(labels) if label not in needed)
    terms[i] = tuple(label for label in labels if label in needed)

    def step(xp: Namespace, arrays: list[Array]) -> None:
        x = arrays[i] if arrays[i].ndim == len(shape) else xp.reshape(arrays[i], shape)
        for axes in diagonals:
            x = diagonal_of(xp, x, 0, *axes)
        whole = kind_of(x.dtype) < Kind.FLOAT  # which `sum` would widen
        arrays[i] = total(xp, x, summed, dtype=x.dtype if whole else None) if summed else x

    return step


def _contraction(
    i: int, j: int, terms: list[Labels], sizes: Mapping[str, int], needed: set[str]
) -> Step:
    """Multiply two operands as `[*batch, rows, inner] @ [*batch, inner, columns]`.

    The result takes the place of operand `i`, in `terms` as well.
    """
    b, a = terms.pop(j), terms[i]
    batch = [label for label in a if label in b and label in needed]
    inner = [label for label in a if label in b and label not in needed]
    rows, columns = (
        [label for label in a if label not in b],
        [label for label in b if label not in a],
    )
    terms[i] = (*batch, *rows, *columns)
    shape = tuple(sizes[label] for label in terms[i])

    def as_matrices(labels: Labels, *sides: list[str]) -> Callable[[Namespace, Array], Any]:
        order = tuple(map(labels.index, itertools.chain(batch, *sides)))
        folded = (*shape[: len(batch)], *(_count(side, sizes) for side in sides))
        return lambda xp, x: xp.reshape(xp.permute_dims(x, order), folded)

    left, right = as_matrices(a, rows, inner), as_matrices(b, inner, columns)

    def step(xp: Namespace, arrays: list[Array]) -> None:
        y, x = right(xp, arrays.pop(j)), left(xp, arrays[i])
        arrays[i] = xp.reshape(product(xp, x, y) if inner else x * y, shape)

    return step
