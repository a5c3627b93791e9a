"""Memory that both NumPy and ops touch. NumPy does so while tracing, and ops only afterwards."""

from __future__ import annotations

from typing import Any

import numpy as np

from dimtensor.compiler.ir import Graph, Value, values_in
from dimtensor.compiler.proof.captured import Captured
from dimtensor.compiler.proof.known import Unprovable
from dimtensor.core.op import Does
from dimtensor.infer.trees import leaves


def check_sharing(graph: Graph, state: Captured) -> None:
    """Raise if an op writes where NumPy may have read, or calls would return the same memory."""
    sources: dict[Value, list[Any]] = {}  # the ndarrays and captured tensors that each may view
    copies: set[Value] = set()  # those that view a copy of them, which each replay makes

    def viewed(item: Any) -> list[Any]:
        if isinstance(item, Value):
            return sources.get(item, []) if item.captured is None else [item.captured]
        return [item] if isinstance(item, np.ndarray) else []

    for node in graph.nodes:
        given = (x for x in node.arguments.values() if not isinstance(x, str))  # as `einsum` has
        first = [item for item in leaves(next(given, None)) if viewed(item)]
        found = [source for item in first for source in viewed(item)]
        if node.writes and any(_numpy_sees(source, state) for source in found):
            raise Unprovable("writes into a tensor that shares its memory with an ndarray")
        copied = node.does is Does.CONVERT and node.arguments.get("copy")
        if copied or all(isinstance(item, Value) and item in copies for item in first):
            copies.update(node.results)
        if not node.is_fresh:
            sources.update(dict.fromkeys(node.results, found))
    for value in values_in(graph.result):
        arrays = [x for x in viewed(value) if isinstance(x, np.ndarray)]
        if value not in copies and not all(map(state.shares_memory_with, arrays)):
            raise Unprovable("returns a view of an ndarray that it makes")


def _numpy_sees(source: Any, state: Captured) -> bool:
    if isinstance(source, np.ndarray):
        return True
    return bool(state.arrays) and source._spec.xp is np and state.shares_memory_with(source._data)
