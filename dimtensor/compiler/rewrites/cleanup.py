"""Rewrites of the whole graph: dead nodes, repeated nodes, and updates in place."""

from __future__ import annotations

from typing import Any

import numpy as np

from dimtensor.compiler.ir import Graph, Node, Value, substituted, values_in
from dimtensor.core.op import Does, op_of
from dimtensor.infer.trees import mapped
from dimtensor.shapes.spec import Kind


def _may_raise(node: Node) -> bool:
    """Whether a node may refuse its operands' values: a bad index, a singular matrix."""
    if node.varies:
        return True
    if (kind := node.op and node.op.validates) is not Kind.INT:
        return kind is Kind.ANY
    indexed = any(value.spec.kind is Kind.INT for value in node.operands())
    return indexed or any(isinstance(item, np.ndarray | list) for item in node.arguments.values())


def drop_dead(graph: Graph) -> None:
    """Remove each node whose results are not needed, unless running it can be noticed."""
    needed, kept = set(values_in(graph.result)), []
    for node in reversed(graph.nodes):
        if needed.intersection(node.results) or not node.is_pure or _may_raise(node):
            kept.append(node)
            needed.update(node.operands())
    graph.nodes = kept[::-1]


def escaping(graph: Graph) -> set[Value]:
    """The values whose memory the caller may get."""
    found = set(values_in(graph.result))
    for node in reversed(graph.nodes):
        if found.intersection(node.results) and not (node.is_fresh or node.on_cache):
            found.update(node.operands())
    return found


def merge_repeats(graph: Graph) -> None:
    """Compute once what is computed twice, unless the caller would get one memory for two."""
    visible = escaping(graph)
    first: dict[object, Node] = {}
    same: dict[Value, Value] = {}

    kept = []
    for node in graph.nodes:
        node.arguments = substituted(node.arguments, same)
        key = (node.function, repr(mapped(node.arguments, _identity)))
        earlier = first.setdefault(key, node)
        if earlier is node or not node.is_pure or visible.intersection(node.results):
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

    for place, node in enumerate(graph.nodes):
        written = next(iter(node.arguments.values()), None)
        node.arguments = substituted(node.arguments, latest)
        if (pure := node.op and node.op.out_of_place) and op_of(pure).does is Does.MAP:
            x, other = node.arguments.values()
            listed = isinstance(other, list | tuple | range)
            simple = x in private and not (listed or node.varies)
            if simple and getattr(other, "dtype", x.dtype) == x.dtype:
                arguments, result = op_of(pure).bind((x, other), {}), Value(x.spec)
                node = graph.nodes[place] = Node(
                    pure, arguments, [result], op_of(pure), relabel=True
                )
                latest[written] = result  # type: ignore[index]
        if node.is_fresh:
            private.update(node.results)
        elif not node.writes:
            private.difference_update(node.operands())
    graph.result = substituted(graph.result, latest)
