"""The functions of einops. A result belongs to the library of its operand."""

from __future__ import annotations

import functools
import operator
from collections.abc import Mapping
from typing import Any

from dimtensor.analysis.libraries.table import Library, Operand, Specs
from dimtensor.dims import ShapeError
from dimtensor.shapes.rules import einsum as subscripts
from dimtensor.shapes.rules.basics import as_size, listed, product, promoted, tensor_spec, unify
from dimtensor.shapes.rules.einsum import pattern_text
from dimtensor.shapes.rules.shaping.joining import stack
from dimtensor.shapes.rules.shaping.rearranging import Verb, composed, items_of, names_in, solved
from dimtensor.shapes.rules.shaping.reshaping import reshape
from dimtensor.shapes.rules.shaping.resizing import merge
from dimtensor.shapes.spec import Kind, Spec
from dimtensor.shapes.unknown import UNKNOWN, Extent, Undecided

einops = Library(
    "einops",
    wording={"sum drops an axis, and broadcast_to or": "reduce drops an axis, and"},
)


def transformed(tensor: Any, pattern: Any, sizes: Mapping[str, Any], verb: Verb) -> Spec:
    """The shape that a pattern makes of a tensor, or of a list of them, which is stacked."""
    tensor = (
        stack(tensor, 0) if isinstance(tensor, list | tuple) and tensor else tensor_spec(tensor)
    )
    if any(isinstance(size, int) and size < 0 for size in sizes.values()):
        raise Undecided  # einops hands it on, and PyTorch gives -1 a meaning
    given = {name: as_size(size) for name, size in sizes.items()}
    _, right, known = solved(pattern_text(pattern), tensor.dims, given, verb)
    return Spec(composed(right, known), tensor.kind, spelled=True)


@einops.function("rearrange einops.rearrange")
def rearrange(tensor: Operand, pattern: Any, **axes_lengths: Extent) -> Spec:
    return transformed(tensor, pattern, axes_lengths, "rearrange")


@einops.function("repeat einops.repeat")
def repeat(tensor: Operand, pattern: Any, **axes_lengths: Extent) -> Spec:
    return transformed(tensor, pattern, axes_lengths, "repeat")


@einops.function("reduce einops.reduce")
def reduce(tensor: Operand, pattern: Any, reduction: Any, **axes_lengths: Extent) -> Spec:
    name = reduction if isinstance(reduction, str) else ""
    if name in ("rearrange", "repeat"):
        return (rearrange if name == "rearrange" else repeat)(tensor, pattern, **axes_lengths)
    result = transformed(tensor, pattern, axes_lengths, "reduce")
    # Whether booleans become counts, or numbers booleans, depends on there being axes to reduce.
    keeps = ("any", "all") if result.kind is Kind.BOOL else ("sum", "prod", "mean")
    return Spec(
        result.dims, result.kind if name in ("min", "max", *keeps) else Kind.ANY, spelled=True
    )


@einops.function("einsum einops.einsum")
def einsum(*tensors_and_pattern: Operand) -> Spec:
    *tensors, pattern = tensors_and_pattern or [None]
    if "->" not in (text := pattern_text(pattern)):
        raise ShapeError(f"in {text!r}, there must be one ->")
    if "(" in text:
        raise ShapeError(f"in {text!r}, einsum takes no parentheses; use rearrange for them")
    return subscripts.einsum(text, tensors, in_words=True)


@einops.function("parse_shape einops.parse_shape")
def parse_shape(x: Spec, pattern: Any) -> dict[str, Extent]:
    names = names_in(items_of(text := pattern_text(pattern)))
    if "(" in text or "->" in text:
        raise Undecided
    left = " ".join(f"_{i}" if name == "_" else name for i, name in enumerate(text.split()))
    known = solved(f"{left} ->", x.dims, {}, "reduce")[2]
    return {name: known[name] for name in names if name in known}


def _around_star(pattern: Any) -> tuple[list[str], list[str]]:
    names = pattern_text(pattern).split()
    if "*" not in names or len(set(names)) < len(names):
        raise ShapeError(f"{pattern!r} must have one *, and no name twice")
    return names[: names.index("*")], names[names.index("*") + 1 :]


@einops.function("pack packing.pack")
def pack(tensors: Specs, pattern: Any) -> tuple[Spec, list[tuple[Extent, ...]]]:
    before, after = _around_star(pattern)
    if not tensors:
        raise Undecided
    known: dict[str, Extent] = {}
    shapes = []
    for tensor in tensors:
        if (end := tensor.rank - len(after)) < len(before):
            raise ShapeError(f"{pattern!r} needs {len(before + after)} axes or more")
        shapes.append(tensor.dims[len(before) : end])
        kept = tensor.dims[: len(before)] + tensor.dims[end:]
        for name, dim in zip(before + after, kept, strict=True):
            known[name] = unify(known.get(name, dim), dim, f"the dims of {name!r}")
    known["*"] = functools.reduce(operator.add, (merge(*shape) for shape in shapes))
    kind = promoted(*(tensor.kind for tensor in tensors))
    return Spec([known[name] for name in (*before, "*", *after)], kind), shapes


@einops.function("unpack packing.unpack")
def unpack(tensor: Spec, packed_shapes: Any, pattern: Any) -> list[Spec]:
    before, after = _around_star(pattern)
    if tensor.rank != (rank := len(before + after) + 1):
        raise ShapeError(f"{pattern!r} names {rank} axes, but the input has {tensor.rank}")
    shapes = listed(packed_shapes)
    if not shapes or not all(isinstance(shape, tuple | list) for shape in shapes):
        raise Undecided
    free = [any(isinstance(size, int) and size == -1 for size in shape) for shape in shapes]
    # The part with a -1, or else the last, is given what the others leave of the axis.
    last = free.index(True) if any(free) else len(shapes) - 1
    if any(free[last + 1 :]):
        raise ShapeError("only one of the packed shapes may hold a -1")
    parts = [[] if i == last else list(map(as_size, shape)) for i, shape in enumerate(shapes)]
    axis = len(before)
    rest = tensor.dims[axis] - sum(product(part) for i, part in enumerate(parts) if i != last)
    if (isinstance(rest, int) and rest < 0) or len(set(map(id, shapes))) < len(shapes):
        rest = UNKNOWN  # a list of like shapes may stand for any number of them
    parts[last] = list(reshape(Spec([rest], tensor.kind), shapes[last]).dims)
    dims = tensor.dims
    return [Spec([*dims[:axis], *part, *dims[axis + 1 :]], tensor.kind) for part in parts]
