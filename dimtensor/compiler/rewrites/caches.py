"""Attention to all that a cache holds becomes one kernel, which appends too."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from dimtensor import _api as dt
from dimtensor.compiler import varying
from dimtensor.compiler.ir import Graph, Node, Value
from dimtensor.compiler.rewrites.attention import formula_at, untransposed
from dimtensor.compiler.rewrites.engine import Builder, apply
from dimtensor.core.op import op_of
from dimtensor.matmul.attention import attention


def fuse_formulas(graph: Graph) -> None:
    """Attention to a cache that is written as a formula becomes the op, at every length."""
    opened = {x for x in graph.nodes if x.varies and not any(v.label for v in x.operands())}
    before = graph.uses()
    for node in opened:  # a pattern may look into them, as only their tensors' lengths vary
        node.varies = False
    apply(graph, _fuse_formula)
    for node in opened:
        node.varies = True
    uses, kept = graph.uses(), []
    for node in reversed(graph.nodes):  # one that was unused before is a check of its shape
        was_used = node in opened and any(before[value] for value in node.results)
        if was_used and node.is_pure and not any(uses[value] for value in node.results):
            uses.subtract(node.operands())
        else:
            kept.append(node)
    graph.nodes = kept[::-1]


def _fuse_formula(node: Node, builder: Builder) -> Value | None:
    if not (found := formula_at(node, builder)) or found.get("fill", -math.inf) != -math.inf:
        return None
    q, k, v, bias = found["q"], untransposed(found["keys"]), found["v"], found["bias"]
    result, mask = node.results[0], found.get("mask")
    if not (v.growing and v.node and v.node.on_cache and v.node.results == [k, v]):
        return None
    if result.growing or q.growing or (mask and mask.dtype != np.bool_):
        return None
    start = len(builder.nodes)
    if mask and not found["keep"]:
        hidden, mask = mask, Value(mask.spec, growing=mask.growing)
        builder.nodes.append(Node.of(op_of(dt.logical_not), (hidden,), {}, [mask]))
    if mask or bias:
        given = {"answer": True, "function": _shows_a_key, "operands": (mask, bias)}
        builder.nodes.append(Node(varying.expect, given, []))
    options = {"mask": mask, "bias": bias, "scale": found["scale"]}
    options = {name: value for name, value in options.items() if value is not None}
    fused = builder.add(attention, result.spec, q=q, k=k, v=v, **options)
    for made in builder.nodes[start:]:
        made.varies = True
    return fused


def _shows_a_key(mask: Any, bias: Any) -> bool:
    """Whether each query has one. For any other the op gives zeros, and the formula NaN."""
    shown: Any = True if bias is None else bias._data > -math.inf
    return bool((shown if mask is None else shown & mask._data).any(axis=-1).all())


def fuse_appends(graph: Graph) -> None:
    """An append that only attention reads becomes a part of that. An unread one has no result."""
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
        graph.nodes[place] = Node(
            varying.cached_attention, arguments, node.results, relabel=node.relabel, on_cache=True
        )
        fused.add(append)
    graph.nodes = [node for node in graph.nodes if node not in fused]
