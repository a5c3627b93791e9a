"""Replays a graph: op by op at first and under a tape, and else by its plan."""

from __future__ import annotations

from typing import Any

from dimtensor import kernels
from dimtensor.compiler.ir import Graph, Value
from dimtensor.compiler.native.planning import planned
from dimtensor.compiler.native.runs import Run
from dimtensor.compiler.native.seeing import Seen, see
from dimtensor.compiler.replay import Replay
from dimtensor.core.op import ACTIVE, OPEN_TAPES
from dimtensor.core.parameter import PATIENCE

_LEAST_PATIENCE = 2 * PATIENCE
"""Within so many calls, a weight that was unpacked is packed again."""


class Runner:
    """A run that keeps declining shows that something has changed, and the plan is made anew."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.runs: list[Run] = []
        self._plain = Replay(graph)
        self._seen: dict[Value, Seen] | None = None
        self._planned: Replay | None = None
        self._patience = _LEAST_PATIENCE
        self._calls = 0  # since it was planned

    def __call__(self, inputs: list[Any]) -> Any:
        if ACTIVE.get() is not None or OPEN_TAPES or kernels.path() == "portable":
            return self._plain(inputs)
        self._calls += 1
        for run in self.runs:
            if run.declined > self._patience:
                self._seen, self._planned, self.runs = None, None, []
                paid = self._calls > 4 * self._patience
                self._patience, self._calls = _LEAST_PATIENCE if paid else 2 * self._patience, 0
                break
        if (replay := self._planned) is None:
            if (seen := self._seen) is None:
                return self._watched(inputs)
            replay = self._plan(dict(seen), inputs)
        return replay(inputs)

    def _watched(self, inputs: list[Any]) -> Any:
        seen: dict[Value, Seen] = {}
        result = self._plain(inputs, lambda value, x: _note(seen, value, x))
        self._seen = seen
        return result

    def _plan(self, seen: dict[Value, Seen], inputs: list[Any]) -> Replay:
        for value, x in zip(self.graph.inputs, inputs, strict=True):
            _note(seen, value, x)
        for value in self.graph.constants.values():
            _note(seen, value, value.captured)
        graph = planned(self.graph, seen)
        self.runs = [node.function for node in graph.nodes if isinstance(node.function, Run)]
        replay = self._planned = Replay(graph)
        return replay


def _note(seen: dict[Value, Seen], value: Value, x: Any) -> None:
    if (found := see(x)) is not None and (value.growing or found.layout.shape == value.shape):
        seen[value] = found
