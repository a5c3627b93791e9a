"""A graph that changes tensors is rewritten in stretches, between the nodes that may do so."""

from __future__ import annotations

from collections.abc import Callable

from dimtensor.compiler.ir import Graph, Node, Value, substituted, values_in
from dimtensor.core.op import Does


def is_barrier(node: Node) -> bool:
    """Whether any tensor may have other values after the node than before it."""
    return node.does in (Does.WRITE, Does.ANYTHING)


def in_stretches(graph: Graph, rewrite: Callable[[Graph], None]) -> None:
    """Show `rewrite` each stretch as a graph, whose result is all that later nodes use."""
    if not any(map(is_barrier, graph.nodes)):
        return rewrite(graph)
    given, graph.nodes = graph.nodes, []
    last_use = {value: place for place, node in enumerate(given) for value in node.operands()}
    last_use |= dict.fromkeys(values_in(graph.result), len(given))
    new: dict[Value, Value] = {}
    start = 0
    for end in [*(place for place, node in enumerate(given) if is_barrier(node)), len(given)]:
        for node in (stretch := given[start:end]):
            node.arguments = substituted(node.arguments, new)
        if stretch:
            kept = [x for node in stretch for x in node.results if last_use.get(x, -1) >= end]
            _rewrite_apart(part := Graph([], stretch, kept, graph.constants), rewrite)
            new.update(zip(kept, part.result, strict=True))
            graph.nodes += part.nodes
        for barrier in given[end : end + 1]:
            barrier.arguments = substituted(barrier.arguments, new)
            graph.nodes.append(barrier)
        start = end + 1
    graph.result = substituted(graph.result, new)


def _rewrite_apart(part: Graph, rewrite: Callable[[Graph], None]) -> None:
    """Meanwhile what was made earlier passes for an input, so that no pattern looks into it."""
    own = set(part.nodes)
    earlier = {x: x.node for node in part.nodes for x in node.operands() if x.node not in own}
    for value in earlier:
        value.node = None
    rewrite(part)
    for value, node in earlier.items():
        value.node = node
