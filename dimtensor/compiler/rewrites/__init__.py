"""Rewrites of a graph. Each is a function that offers a replacement for one node."""

from __future__ import annotations

import functools

import numpy as np

from dimtensor.compiler.ir import Graph
from dimtensor.compiler.rewrites import attention, broadcasts, formulas, products
from dimtensor.compiler.rewrites.caches import fuse_appends, fuse_formulas
from dimtensor.compiler.rewrites.cleanup import drop_dead, merge_repeats, replace_updates
from dimtensor.compiler.rewrites.engine import apply
from dimtensor.compiler.rewrites.masks import fold_masks
from dimtensor.compiler.rewrites.stretches import in_stretches
from dimtensor.compiler.rewrites.weights import keep_plain

# A larger pattern comes before those that would take a part of it.
PASSES = (
    (broadcasts.drop_idle_broadcast, broadcasts.shrink_stretched_operands),
    (formulas.fuse_norm, formulas.fold_scale_and_shift, formulas.fuse_gelu),
    (formulas.fuse_softmax, formulas.fuse_relu, formulas.fuse_silu, products.einsum_to_matmul),
    (attention.fuse_attention,),
    (products.fuse_gemm,),
    (products.fuse_activation, products.fuse_residual),
)

_KEEP_GRADIENTS = (
    (formulas.fuse_norm, formulas.fold_scale_and_shift, formulas.fuse_gelu),
    (formulas.fuse_softmax, formulas.fuse_silu, products.einsum_to_matmul),
    (functools.partial(attention.fuse_attention, only_to_the_op=True),),
)


def rewrite(graph: Graph, *, exact: bool = False) -> Graph:
    """Make `graph` cheaper to run, in place. If `exact`, no bit of a result may change."""
    values = [value for node in graph.nodes for value in (*node.operands(), *node.results)]
    if any(value.spec.xp is not np for value in values):  # the rewrites lead to NumPy's kernels
        return graph
    replace_updates(graph)
    drop_dead(graph)
    in_stretches(graph, _rewrite_exactly if exact else _rewrite)
    if graph.trains:
        keep_plain(graph)
    return graph


def _tidy(graph: Graph) -> None:
    merge_repeats(graph)
    drop_dead(graph)
    fuse_appends(graph)
    fold_masks(graph)


def _rewrite_exactly(graph: Graph) -> None:
    _tidy(graph)
    if not any(node.name in ("matmul", "gemm") for node in graph.nodes):  # they would leave BLAS
        apply(graph, *PASSES[-1])
        drop_dead(graph)


def _rewrite(graph: Graph) -> None:
    if any(node.on_cache for node in graph.nodes):
        fuse_formulas(graph)
    _tidy(graph)
    for rewrites in PASSES:
        apply(graph, *rewrites)
        drop_dead(graph)
    if products.uses_native_kernels(graph):
        apply(graph, products.move_to_native_pool, products.negate_by_product)
        drop_dead(graph)


def fuse_into_ops(graph: Graph) -> None:
    """The rewrites that come before a backward pass, which then has the fused ops' gradients."""
    drop_dead(graph)
    fold_masks(graph)
    for rewrites in _KEEP_GRADIENTS:
        apply(graph, *rewrites)
        drop_dead(graph)
