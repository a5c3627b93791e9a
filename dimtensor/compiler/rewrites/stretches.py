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
    if _order_matters(graph):
        return None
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


def _order_matters(graph: Graph) -> bool:
    """Whether a result is both written to and viewed.

    A rewrite may lay it out in another order, and the order decides whether a reshape copies.
    """
    made_of: dict[Value, set[Value]] = {}  # the results that each value may lie in
    written: set[Value] = set()
    viewed: set[Value] = set()
    for node in graph.nodes:
        first = next(iter(node.operands()), None)
        sources = set() if first is None else made_of.get(first, set())
        if node.does in (Does.WRITE, Does.VIEW):
            (written if node.writes else viewed).update(sources)
        for value in node.results:
            made_of[value] = {value} if node.is_fresh else {value, *sources}
    return not written.isdisjoint(viewed)


def _rewrite_apart(part: Graph, rewrite: Callable[[Graph], None]) -> None:
    """Meanwhile what was made earlier passes for an input, so that no pattern looks into it."""
    own = set(part.nodes)
    earlier = {x: x.node for node in part.nodes for x in node.operands() if x.node not in own}
    for value in earlier:
        value.node = None
    rewrite(part)
    for value, node in earlier.items():
        value.node = node
