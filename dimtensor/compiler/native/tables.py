"""What follows from sizes and from caches' lengths alone is computed ahead, and looked up.

A step of decoding pushes all of Python out of the CPU's caches. The few small ops that give its
positions and their rotations then take twenty times as long as they do when they follow each other.
"""

from __future__ import annotations

import contextlib
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from dimtensor.compiler import varying
from dimtensor.compiler.ir import Graph, Node, values_in
from dimtensor.compiler.replay import Replay
from dimtensor.compiler.rewrites.cleanup import escaping
from dimtensor.compiler.rewrites.stretches import is_barrier
from dimtensor.core.tensor import Tensor

STEPS_AHEAD = 64
MOST_BYTES = 1 << 18
"""A table is full once it holds so many."""


class Table:
    """Called with the lengths, it gives the graph's result."""

    __name__ = "table"

    def __init__(self, graph: Graph) -> None:
        self._replay = Replay(graph)
        self._rows: dict[tuple[int, ...], Any] = {}
        self._latest: tuple[int, ...] = ()  # the lengths in the last call
        self._gain: tuple[int, ...] = ()

    def __call__(self, *inputs: int) -> Any:
        latest, lengths, self._latest = self._latest, inputs, inputs
        if (row := self._rows.get(lengths)) is not None:
            return row
        row = self._replay(list(lengths))
        rows, gain = {lengths: row}, tuple(map(operator.sub, lengths, latest))
        room = MOST_BYTES // max(1, sum(x.nbytes for x in row if isinstance(x, Tensor)))
        if gain and gain == self._gain:
            # A length at which something is amiss is left until it is reached.
            with contextlib.suppress(Exception), np.errstate(all="raise", under="ignore"):
                for _ in range(min(STEPS_AHEAD, room)):
                    lengths = tuple(map(operator.add, lengths, gain))
                    rows[lengths] = self._replay(list(lengths))
        self._rows, self._gain = rows if room else {}, gain
        return row


def tabulated(graph: Graph, is_small: Callable[[Node], bool]) -> list[Node]:
    """The graph's nodes, with one `Table` for those that can be in it."""
    if any(map(is_barrier, graph.nodes)):  # it could change what is kept
        return graph.nodes
    reads = [node for node in graph.nodes if node.function is varying.length]
    lengths = [node.results[0] for node in reads]
    known, visible = set(lengths), escaping(graph)
    inside: list[Node] = []
    rest: list[Node] = []
    for node in graph.nodes:
        given = all(value in known or value.fixed for value in node.operands())
        if given and node.is_pure and is_small(node) and visible.isdisjoint(node.results):
            known.update(node.results)
            inside.append(node)
        elif node.function is not varying.length:
            rest.append(node)
    if not inside:
        return graph.nodes
    needed = {*values_in(graph.result), *[value for node in rest for value in node.operands()]}
    results = tuple(value for node in inside for value in node.results if value in needed)
    table = Node.over(Table(Graph(lengths, inside, results)), lengths, results)
    return [*reads, table, *rest]
