"""A mask that depends on sizes alone, such as a causal one, is computed once."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from dimtensor.compiler.ir import Graph, Node, Value, values_in
from dimtensor.compiler.rewrites.cleanup import escaping
from dimtensor.core.tensor import tensor
from dimtensor.infer.trees import leaves, mapped
from dimtensor.shapes.spec import Kind

LARGEST_KEPT = 1 << 20  # elements


def fold_masks(graph: Graph) -> None:
    """Make constants of such masks, and remove the nodes that only they needed."""
    fixed: dict[Node, None] = {}  # in order
    for node in graph.nodes:
        if node.is_pure and all(_is_fixed(item, fixed) for item in leaves(node.arguments)):
            fixed[node] = None
    visible = escaping(graph)
    masks = [
        value
        for value in dict.fromkeys(v for n in graph.nodes if n not in fixed for v in n.operands())
        if value.node in fixed and value not in visible and _is_small_mask(value)
    ]
    computed = _computed(masks, list(fixed))
    for value in masks:
        value.captured, value.fixed = computed[value], True
        graph.constants[id(value.captured)] = value
    needed, kept = set(values_in(graph.result)), []
    for node in reversed(graph.nodes):
        wanted = any(value in needed and not value.fixed for value in node.results)
        if wanted or computed.keys().isdisjoint(node.results):
            kept.append(node)
            needed.update(node.operands())
    graph.nodes = kept[::-1]
    for value in masks:
        value.node = None


def _is_fixed(item: Any, fixed: dict[Node, None]) -> bool:
    return item.node in fixed if isinstance(item, Value) else not isinstance(item, np.ndarray)


def _is_small_mask(value: Value) -> bool:
    alone = value.node is not None and len(value.node.results) == 1
    return alone and value.spec.kind is Kind.BOOL and 1 < math.prod(value.shape) <= LARGEST_KEPT


def _computed(wanted: list[Value], nodes: list[Node]) -> dict[Value, Any]:
    """The tensors for these values, and for those that they are made of."""
    needed = set(wanted)
    for node in reversed(nodes):
        if needed.intersection(node.results):
            needed.update(node.operands())
    known: dict[Value, Any] = {}
    for node in nodes:
        if needed.intersection(node.results):
            args, kwargs = mapped(node.call(), lambda x: known[x] if isinstance(x, Value) else x)
            result = node.function(*args, **kwargs)
            results = result if isinstance(result, tuple) else (result,)
            for value, x in zip(node.results, results, strict=True):
                known[value] = tensor(x._data, value.spec.dims) if node.relabel else x
    return known
