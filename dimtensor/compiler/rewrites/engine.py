"""Applies rewrites to a graph, and gives them the means to read and to build one."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from dimtensor.compiler.ir import Graph, Node, Value, as_placeholder, substituted
from dimtensor.dims import ShapeError
from dimtensor.infer.placeholders import Outline
from dimtensor.infer.trees import mapped
from dimtensor.shapes.spec import KindError


class Builder:
    """What a rewrite is handed beside its node. The nodes that it adds take that node's place."""

    def __init__(self, graph: Graph) -> None:
        self.uses = graph.uses()
        self.nodes: list[Node] = []

    def add(self, function: Callable[..., Any], spec: Any, /, **arguments: Any) -> Value:
        """A call of `function`, whose result has this spec. Arguments go by name."""
        result = Value(Outline(spec.dims, spec.dtype))
        op = getattr(function, "op", None)
        node = Node(function, arguments, [result], op, relabel=True)
        if op is not None:
            op.infer(*mapped(node.call(), as_placeholder))
        self.nodes.append(node)
        self.uses.update(node.operands())
        return result

    def retire(self, node: Node) -> None:
        """Stop counting the uses by a replaced node, and by all that only it needed."""
        for value in node.operands():
            self.uses[value] -= 1
            if value.node and not any(self.uses[result] for result in value.node.results):
                self.retire(value.node)

    def private(self, value: Any, *names: str) -> Any:
        """The arguments of the node that makes `value`, if it is so named and only used once."""
        return made_by(value, *names) if isinstance(value, Value) and self.uses[value] < 2 else None


Rewrite = Callable[[Node, Builder], Value | None]


def made_by(value: Any, *names: str) -> Any:
    """The arguments of the node that makes `value`, if it has one of these names, or else None."""
    node = value.node if isinstance(value, Value) else None
    return node.arguments if node and node.is_rewritable and node.name in names else None


def _offer(rewrite: Rewrite, node: Node, builder: Builder) -> Value | None:
    """What a rewrite makes of a node, unless that would bring together names that clash."""
    count = len(builder.nodes)
    try:
        return rewrite(node, builder) if len(node.results) == 1 and node.is_rewritable else None
    except (ShapeError, KindError):
        del builder.nodes[count:]
        return None


def apply(graph: Graph, *rewrites: Rewrite) -> None:
    """Offer each node, in order, to the rewrites, until one replaces it."""
    builder = Builder(graph)
    replaced: dict[Value, Value] = {}

    for node in graph.nodes:
        node.arguments = substituted(node.arguments, replaced)
        offers = (_offer(rewrite, node, builder) for rewrite in rewrites)
        if (value := next(filter(None, offers), None)) is None:
            builder.nodes.append(node)
            continue
        replaced[node.results[0]] = value
        builder.uses[value] += builder.uses[node.results[0]]
        builder.retire(node)
    graph.nodes, graph.result = builder.nodes, substituted(graph.result, replaced)
