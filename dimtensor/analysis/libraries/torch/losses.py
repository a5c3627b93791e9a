"""The losses, as functions and as layers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from dimtensor.analysis.libraries.torch.conventions import (
    functional,
    has_shape,
    ranked,
    torch,
    within,
)
from dimtensor.shapes.cases import choose, warn
from dimtensor.shapes.rules.basics import need_rank, unify_shapes
from dimtensor.shapes.rules.broadcasting import broadcast
from dimtensor.shapes.spec import Kind, Spec, show_shape
from dimtensor.shapes.unknown import Extent, Undecided

Losses = Callable[[Spec, Spec], Sequence[Extent]]
"""The shape of the losses of a prediction and its target, before they are reduced."""


def _reduced(dims: Sequence[Extent], reduction: Any, *deprecated: Any) -> Spec:
    if any(flag is not None for flag in deprecated):
        raise Undecided
    kept = reduction == "none" if isinstance(reduction, str) else choose((False, True))
    return Spec(dims if kept else (), Kind.FLOAT)


def _stretched(input: Spec, target: Spec) -> Sequence[Extent]:
    dims = broadcast(input.dims, target.dims)
    wide = sum(dim != 1 for dim in dims)
    each_grows = all(sum(dim != 1 for dim in x.dims) < wide for x in (input, target))
    if each_grows and (input.rank != target.rank or not (input.spelled or target.spelled)):
        warn(
            "shape-broadcast",
            f"the input and the target stretch each other, to {show_shape(dims)}; "
            "give them one shape, with squeeze or unsqueeze",
        )
    return dims


def _alike(input: Spec, target: Spec) -> Sequence[Extent]:
    has_shape(target, input.dims, "the target")
    return unify_shapes(input.dims, target.dims)


def _of_indices(input: Spec, target: Spec) -> Sequence[Extent]:
    """The classes are axis 1, or the only one."""
    need_rank(input, 1)
    if input.rank == 1 and target.rank == 1:
        has_shape(target, [1], "the target")
        return ()
    wanted = (*input.dims[:1], *input.dims[2:]) if input.rank > 1 else ()
    hint = "it holds one class index for each row"
    if input.rank > 2 and input.dims[:-1] == target.dims:
        hint = "the classes go on axis 1: flatten both, or pass input.movedim(-1, 1)"
    has_shape(target, wanted, "the target", hint)
    return unify_shapes(wanted, target.dims)


def _of_classes(input: Spec, target: Spec) -> Sequence[Extent]:
    """The target holds class indices, or else probabilities, in the input's shape."""
    soft = input.rank == target.rank > 0 and target.kind is not Kind.INT
    if not soft or (input.rank == 1 and target.dims == (1,)):
        return _of_indices(input, target)
    dims = _alike(input, target)
    return (dims[0], *dims[2:]) if input.rank > 1 else ()


def _forward(losses: Losses) -> Callable[..., Spec]:
    def forward(
        input: Spec, target: Spec, *, reduction: Any, size_average: Any, reduce: Any
    ) -> Spec:
        return _reduced(losses(input, target), reduction, size_average, reduce)

    return forward


@torch.function(functional("mse_loss l1_loss smooth_l1_loss kl_div"))
def distance(
    input: Spec,
    target: Spec,
    size_average: Any = None,
    reduce: Any = None,
    reduction: Any = "mean",
    *_: Any,
    **__: Any,
) -> Spec:
    return _reduced(_stretched(input, target), reduction, size_average, reduce)


@torch.layer(within("nn", "MSELoss L1Loss SmoothL1Loss KLDivLoss"), _forward(_stretched))
def distance_layer(
    size_average: Any = None, reduce: Any = None, reduction: Any = "mean", *_: Any, **__: Any
) -> None:
    return None


@torch.function(functional("huber_loss"))
def huber_loss(input: Spec, target: Spec, reduction: Any = "mean", *_: Any, **__: Any) -> Spec:
    return distance(input, target, reduction=reduction)


@torch.layer("nn.HuberLoss", _forward(_stretched))
def huber_layer(reduction: Any = "mean", *_: Any, **__: Any) -> dict[str, Any]:
    return {"size_average": None, "reduce": None}


@torch.function(functional("binary_cross_entropy binary_cross_entropy_with_logits"))
def binary_cross_entropy(
    input: Spec,
    target: Spec,
    weight: Any = None,
    size_average: Any = None,
    reduce: Any = None,
    reduction: Any = "mean",
    pos_weight: Any = None,
) -> Spec:
    return _reduced(_alike(input, target), reduction, size_average, reduce)


@torch.layer("nn.BCELoss nn.BCEWithLogitsLoss", _forward(_alike))
def binary_cross_entropy_layer(
    weight: Any = None,
    size_average: Any = None,
    reduce: Any = None,
    reduction: Any = "mean",
    pos_weight: Any = None,
) -> None:
    return None


def _enter_classification(function: str, layer: str, losses: Losses) -> None:
    @torch.function(functional(function))
    def classification(
        input: Spec,
        target: Spec,
        weight: Any = None,
        size_average: Any = None,
        ignore_index: Any = -100,
        reduce: Any = None,
        reduction: Any = "mean",
        label_smoothing: Any = None,
    ) -> Spec:
        dims = losses(input, target)
        has_shape(weight, input.dims[:2][-1:], "the weight")
        return _reduced(dims, reduction, size_average, reduce)

    @torch.layer(layer, _forward(losses))
    def classification_layer(
        weight: Any = None,
        size_average: Any = None,
        ignore_index: Any = -100,
        reduce: Any = None,
        reduction: Any = "mean",
        *_: Any,
        **__: Any,
    ) -> None:
        return None


_enter_classification("cross_entropy", "nn.CrossEntropyLoss", _of_classes)
_enter_classification("nll_loss", "nn.NLLLoss", _of_indices)


def _of_pairs(input1: Spec, input2: Spec, target: Spec) -> Sequence[Extent]:
    for other in (input2, target):
        ranked(other, input1.rank, what="each tensor")
    return broadcast(input1.dims, input2.dims, target.dims)


def _of_directions(input1: Spec, input2: Spec, target: Spec) -> Sequence[Extent]:
    ranked(target, 0, 1, what="the target")
    for one in (input1, input2):
        ranked(one, target.rank + 1, what="each input")
    return broadcast(broadcast(input1.dims, input2.dims)[:-1], target.dims)


def _of_triplets(anchor: Spec, positive: Spec, negative: Spec) -> Sequence[Extent]:
    for other in (positive, negative):
        ranked(other, anchor.rank, what="each tensor")
    return broadcast(*(broadcast(anchor.dims, other.dims)[:-1] for other in (positive, negative)))


def _enter_margin_loss(function: str, layer: str, losses: Callable[..., Sequence[Extent]]) -> None:
    """Only the margin is taken by position, as the settings after it differ between these."""

    def forward(first: Spec, second: Spec, third: Spec, *, reduction: Any) -> Spec:
        return _reduced(losses(first, second, third), reduction)

    @torch.function(functional(function))
    def loss(
        first: Spec,
        second: Spec,
        third: Spec,
        margin: Any = None,
        *,
        p: Any = None,
        swap: Any = None,
        reduction: Any = "mean",
    ) -> Spec:
        return forward(first, second, third, reduction=reduction)

    @torch.layer(layer, forward)
    def loss_layer(
        margin: Any = None, *, p: Any = None, swap: Any = None, reduction: Any = "mean"
    ) -> None:
        return None


_enter_margin_loss("margin_ranking_loss", "nn.MarginRankingLoss", _of_pairs)
_enter_margin_loss("cosine_embedding_loss", "nn.CosineEmbeddingLoss", _of_directions)
_enter_margin_loss("triplet_margin_loss", "nn.TripletMarginLoss", _of_triplets)


def _ctc(
    log_probs: Spec, targets: Spec, input_lengths: Spec, target_lengths: Spec, *, reduction: Any
) -> Spec:
    _, *batch, _ = ranked(log_probs, 2, 3, what="log_probs")
    hint = "log_probs is (time, batch, classes)"
    for name, lengths in (("input_lengths", input_lengths), ("target_lengths", target_lengths)):
        if batch and lengths.rank == 1:
            has_shape(lengths, batch, name, hint)
    return _reduced(batch, reduction)


@torch.function(functional("ctc_loss"))
def ctc_loss(
    log_probs: Spec,
    targets: Spec,
    input_lengths: Spec,
    target_lengths: Spec,
    blank: Any = 0,
    reduction: Any = "mean",
    zero_infinity: Any = False,
) -> Spec:
    return _ctc(log_probs, targets, input_lengths, target_lengths, reduction=reduction)


@torch.layer("nn.CTCLoss", _ctc)
def ctc_layer(blank: Any = 0, reduction: Any = "mean", zero_infinity: Any = False) -> None:
    return None
