"""An append whose results only attention reads becomes a part of that. Unread ones are not made."""

from __future__ import annotations

from dimtensor.compiler import varying
from dimtensor.compiler.ir import Graph, Node, Value
from dimtensor.matmul.attention import attention


def fuse_appends(graph: Graph) -> None:
    uses = graph.uses()
    latest: dict[Value, Node] = {}  # the last node on each cache
    fused: set[Node] = set()
    for place, node in enumerate(graph.nodes):
        if node.on_cache:
            latest[node.arguments["cache"]] = node
        if node.function is varying.append and not any(uses[value] for value in node.results):
            graph.nodes[place] = Node(varying.extend, node.arguments, [], on_cache=True)
        if node.op is not attention.op:  # type: ignore[attr-defined]
            continue
        options = dict(node.arguments)
        q, k, v = map(options.pop, "qkv")
        append = getattr(k, "node", None)
        if not append or append.function is not varying.append or append.results != [k, v]:
            continue
        cache, keys, values = append.arguments.values()
        fixed = all(isinstance(x, Value) and not x.growing for x in (q, keys, values))
        plain = all(isinstance(x, Value) and x.label is None for x in node.operands())
        if not (fixed and plain and uses[k] == uses[v] == 1 and latest[cache] is append):
            continue
        arguments = {"cache": cache, "q": q, "keys": keys, "values": values, "options": options}
        graph.nodes[place] = Node(varying.cached_attention, arguments, node.results, on_cache=True)
        fused.add(append)
    graph.nodes = [node for node in graph.nodes if node not in fused]
