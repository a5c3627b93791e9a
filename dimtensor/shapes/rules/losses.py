"""The rules of the losses. None of them broadcasts a prediction against its target."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from dimtensor.dims import ShapeError
from dimtensor.shapes.algebra import equal
from dimtensor.shapes.rules.basics import floating, need_rank, tensor_spec, unify, unify_shapes
from dimtensor.shapes.rules.broadcasting import stretch
from dimtensor.shapes.spec import Kind, KindError, Spec, operand, show_shape
from dimtensor.shapes.unknown import SOMETHING, Extent


def pointwise(reduction: Any, weight: Any = None, pos_weight: Any = None, **rest: Any) -> Spec:
    """The rule of a loss whose first two parameters are a prediction and a target of one shape."""
    prediction, target = (_real(value) for value in list(rest.values())[:2])
    hint = "" if prediction.rank == target.rank else "a loss never broadcasts: reshape one of them"
    dims = unify_shapes(prediction.dims, target.dims, hint)
    for factor in (weight, pos_weight):
        if factor is not None and factor is not SOMETHING:
            stretch(operand(factor).dims, dims)
    return _reduced(dims, floating(prediction.kind, target.kind), reduction)


def classification(target: Any, weight: Any, reduction: Any, **rest: Any) -> Spec:
    """The rule of a loss of scores `[*B, V]`, its first parameter, and class indices `[*B]`."""
    name, scores = next(iter(rest.items()))
    need_rank(_real(scores), 1, name)
    if tensor_spec(target).kind not in (Kind.INT, Kind.ANY):
        found = target.kind.name.lower()
        raise KindError(f"target must be class indices in an IntTensor, got {found} data")
    if scores.kind < Kind.FLOAT:
        raise KindError(f"{name} must be floats, got {scores.kind.name.lower()} data")
    *batch, classes = scores.dims
    if len(batch) != target.rank:
        wanted = show_shape(batch)
        raise ShapeError(f"target must be {wanted}, one class index for each row of {name}")
    dims = unify_shapes(batch, target.dims, _classes_first(scores, target))
    if weight is not None and weight is not SOMETHING:
        if _real(weight).rank != 1:
            raise ShapeError("weight must have one axis, with an entry for each class")
        unify(classes, weight.dims[0], "the numbers of classes and of weights")
    return _reduced(dims, scores.kind, reduction)


def _classes_first(scores: Spec, target: Spec) -> str:
    """A hint for scores in PyTorch's layout, `[B, V, ...]`."""
    if scores.rank < 3:
        return ""
    pairs = zip((scores.dims[0], *scores.dims[2:]), target.dims, strict=True)
    return "the classes go on the last axis" * all(equal(a, b) is True for a, b in pairs)


def _real(value: Any) -> Spec:
    spec = tensor_spec(value)
    if spec.kind is Kind.COMPLEX:
        raise KindError("a loss takes real numbers, got complex data")
    return spec


def _reduced(dims: Sequence[Extent], kind: Kind, reduction: Any) -> Spec:
    return Spec(dims if reduction == "none" else (), kind)
