"""Rewrites of the whole graph: dead nodes, repeated nodes, and updates in place."""

from __future__ import annotations

from typing import Any

import numpy as np

import dimtensor as dt
from dimtensor.compiler.ir import Graph, Node, Value, values_in
from dimtensor.compiler.rewrites.broadcasts import FILLS, VIEWS
from dimtensor.compiler.rewrites.engine import is_elementwise
from dimtensor.infer.trees import leaves, mapped
from dimtensor.shapes.spec import Kind

_PURE_PACKAGES = ("dimtensor.compiler.", "dimtensor.matmul.", "dimtensor.ops.")

_UPDATES = ("add", "subtract", "multiply", "divide")
_FRESH_FAMILIES = ("activation", "attention", "linear", "normalization", "products", "softmax")


def is_pure(node: Node) -> bool:
    """Whether a node only computes. One that draws random numbers, or is a user's op, may not."""
    return node.module.startswith(_PURE_PACKAGES) and not node.writes


def is_fresh(node: Node) -> bool:
    """Whether a node's result is sure to be no view of an operand."""
    family = node.module.rpartition(".")[2]
    made = node.name in ("concat", "copy", "mean", *FILLS)
    return is_pure(node) and (made or family in _FRESH_FAMILIES or is_elementwise(node))


def _checks_data(node: Node) -> bool:
    """Whether a node may raise on its operands' values: a bad index, a singular matrix."""
    if node.name in ("broadcast_to", "expand", *FILLS, *VIEWS):
        return False
    if is_elementwise(node) and node.name != "pow":
        return False
    indexed = any(value.spec.kind is Kind.INT for value in node.operands())
    arrays = any(isinstance(item, np.ndarray | list) for item in node.arguments.values())
    return indexed or arrays or ".linalg" in node.module


def drop_dead(graph: Graph) -> None:
    """Remove each node whose results are not needed, unless running it can be noticed."""
    needed, kept = set(values_in(graph.result)), []
    for node in reversed(graph.nodes):
        if needed.intersection(node.results) or not is_pure(node) or _checks_data(node):
            kept.append(node)
            needed.update(node.operands())
    graph.nodes = kept[::-1]


def escaping(graph: Graph) -> set[Value]:
    """The values whose memory the caller may get."""
    found = set(values_in(graph.result))
    for node in reversed(graph.nodes):
        if found.intersection(node.results) and not is_fresh(node):
            found.update(node.operands())
    return found


def merge_repeats(graph: Graph) -> None:
    """Compute once what is computed twice, unless the caller would get one memory for two."""
    visible = escaping(graph)
    first: dict[object, Node] = {}
    same: dict[Value, Value] = {}

    def current(item: Any) -> Any:
        return same.get(item, item) if isinstance(item, Value) else item

    kept = []
    for node in graph.nodes:
        node.arguments = mapped(node.arguments, current)
        key = (node.function, repr(mapped(node.arguments, _identity)))
        earlier = first.setdefault(key, node)
        if earlier is node or not is_pure(node) or visible.intersection(node.results):
            kept.append(node)
        else:
            same.update(zip(node.results, earlier.results, strict=True))
    graph.nodes = kept


def _identity(item: Any) -> object:
    by_value = isinstance(item, int | float | complex | str | np.generic | np.dtype)
    return (id(type(item)), repr(item)) if by_value else id(item)


def replace_updates(graph: Graph) -> None:
    """Turn `x += y` into `x + y`, where the graph made `x` and nothing holds a view of it."""
    private: set[Value] = set()
    latest: dict[Value, Value] = {}

    def current(item: Any) -> Any:
        return latest.get(item, item) if isinstance(item, Value) else item

    for place, node in enumerate(graph.nodes):
        written = next(iter(node.arguments.values()), None)
        node.arguments = mapped(node.arguments, current)
        if node.op is not None and node.writes and node.op.name in _UPDATES:
            x, other = node.arguments.values()
            dtypes = {item.dtype for item in leaves(other) if hasattr(item, "dtype")}
            if x in private and dtypes <= {x.dtype}:
                pure, result = getattr(dt, node.op.name), Value(x.spec)
                arguments = pure.op.bind((x, other), {})
                node = graph.nodes[place] = Node(pure, arguments, [result], pure.op, relabel=True)
                latest[written] = result  # type: ignore[index]
        if is_fresh(node):
            private.update(node.results)
        elif not node.writes:
            private.difference_update(node.operands())
    graph.result = mapped(graph.result, current)
