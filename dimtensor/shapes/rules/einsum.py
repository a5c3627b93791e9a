"""The subscripts of `einsum`, and its rule."""

from __future__ import annotations

import functools
import re
from collections.abc import Sequence
from typing import Any

from dimtensor.dims import ShapeError
from dimtensor.shapes.algebra import Need
from dimtensor.shapes.rules.basics import promoted, unify
from dimtensor.shapes.rules.broadcasting import broadcast_dim
from dimtensor.shapes.spec import KindError, Spec, operand
from dimtensor.shapes.unknown import Extent, Undecided, Unsure

Labels = tuple[str, ...]

_TERM = re.compile(r"[A-Za-z]*(\.\.\.)?[A-Za-z]*")


def pattern_text(pattern: Any) -> str:
    """An argument that is a pattern. One that is not known leaves the result unknown."""
    if isinstance(pattern, Unsure):
        raise Undecided
    if not isinstance(pattern, str):
        raise KindError(f"the pattern must be a str, got {pattern!r}")
    return pattern


@functools.lru_cache(maxsize=1024)
def labelled(
    subscripts: str, ranks: tuple[int, ...], in_words: bool = False
) -> tuple[tuple[Labels, ...], Labels]:
    """A label for each axis of each operand, and of the result.

    The axes that `...` stands for are labelled from the last, as they broadcast: "...[-1]".
    `in_words` is einops' form, in which spaces part the labels and the output may leave out `...`.
    """
    left, arrow, right = (subscripts if in_words else "".join(subscripts.split())).partition("->")
    *terms, output = [_written(term, in_words) for term in (*left.split(","), right)]
    if len(terms) != len(ranks):
        raise ShapeError(f"{len(terms)} operands are named, but {len(ranks)} given")
    inputs = tuple(map(_operand_labels, left.split(","), terms, ranks))
    extra = max(sum(label[0] == "." for label in labels) for labels in inputs)
    named = [label for term in terms for label in term if label != "..."]
    if not arrow:
        output = ["...", *sorted(label for label in named if named.count(label) == 1)]
    if extra and "..." not in output and not in_words:
        raise ShapeError("the axes that ... stands for must be in the output too")
    for label in output:
        if label != "..." and (label not in named or output.count(label) > 1):
            fault = "is in no input" if label not in named else "is given twice"
            raise ShapeError(f"the output's label {label!r} {fault}")
    return inputs, _spelled_out(output, extra)


def _written(term: str, in_words: bool) -> list[str]:
    """The labels of a term as it has them, with `...` as one."""
    if in_words:
        return re.findall(r"\.\.\.|\w+", term)
    if not _TERM.fullmatch(term):
        raise ShapeError(f"{term!r} must be made of letters, one an axis, and at most one ...")
    return re.findall(r"\.\.\.|\w", term)


def _operand_labels(text: str, term: list[str], rank: int) -> Labels:
    extra = rank - len(term) + term.count("...")
    if extra < 0 or (extra and "..." not in term):
        raise ShapeError(f"{text.strip()!r} names {rank - extra} axes, but its operand has {rank}")
    return _spelled_out(term, extra)


def _spelled_out(term: list[str], extra: int) -> Labels:
    dots = [f"...[{axis}]" for axis in range(-extra, 0)]
    return tuple(part for label in term for part in (dots if label == "..." else [label]))


def label_dims(inputs: Sequence[Labels], shapes: Sequence[Sequence[Extent]]) -> dict[str, Extent]:
    """Each label's dim. As in NumPy, a 1 stretches between operands, but not within one."""
    dims: dict[str, Extent] = {}
    for labels, shape in zip(inputs, shapes, strict=True):
        own: dict[str, Extent] = {}
        for label, dim in zip(labels, shape, strict=True):
            hint = "a label that is repeated in one operand takes its diagonal"
            if label in own:
                dim = unify(own[label], dim, _what(label), hint, Need.SQUARE)
            own[label] = dim
        for label, dim in own.items():
            dims[label] = broadcast_dim(dims[label], dim, _what(label)) if label in dims else dim
    return dims


def _what(label: str) -> str:
    return f"the dims of {label!r}"


def einsum(subscripts: Any, operands: Any, in_words: bool = False, **_: Any) -> Spec:
    text, specs = pattern_text(subscripts), [operand(value) for value in operands]
    try:
        inputs, output = labelled(text, tuple(spec.rank for spec in specs), in_words)
        dims = label_dims(inputs, [spec.dims for spec in specs])
    except ShapeError as error:
        raise ShapeError(f"in {text!r}, {error}") from None
    return Spec([dims[label] for label in output], promoted(*(spec.kind for spec in specs)))
