"""A weight that each step of training also needs plain is not packed for its products."""

from __future__ import annotations

from collections import defaultdict

from dimtensor.compiler.ir import Graph, Node, Value
from dimtensor.core.op import op_of
from dimtensor.infer.placeholders import Outline
from dimtensor.ops.shaping.casting import detach


def forms_of(graph: Graph) -> dict[Value, set[object]]:
    """How each value is needed: "plain", or packed, and then whether it is transposed."""
    forms: dict[Value, set[object]] = defaultdict(set)
    for node in graph.nodes:
        weight = weight_of(node)
        for value in node.operands():
            if value is weight:
                forms[value].add(node.arguments.get("transposed", False))
            elif node.name != "embedding":  # which reads either form
                forms[value].add("plain")
    return forms


def keep_plain(graph: Graph) -> None:
    """Give the products a view of such a weight, which they cannot pack."""
    forms, nodes = forms_of(graph), []
    for node in graph.nodes:
        if (weight := weight_of(node)) and weight.node is None and len(forms[weight]) > 1:
            view = Value(Outline(weight.spec.dims, weight.dtype))
            nodes.append(Node.of(op_of(detach), (weight,), {}, [view]))
            node.arguments["weight"] = view
        nodes.append(node)
    graph.nodes = nodes


def weight_of(node: Node) -> Value | None:
    """The matrix that a product would pack, if it is a parameter."""
    weight = node.arguments["weight"] if node.name in ("linear", "fused_linear") else None
    return weight if isinstance(weight, Value) else None
