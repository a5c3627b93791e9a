"""Nodes that follow each other, and are carried out by one `kernels.Program`."""

from __future__ import annotations

from collections.abc import Callable, Container
from functools import cached_property
from typing import Any, NamedTuple

from dimtensor.compiler.ir import Graph, Node, Value
from dimtensor.compiler.native.seeing import Seen
from dimtensor.compiler.replay import Replay
from dimtensor.compiler.rewrites.weights import weight_of
from dimtensor.core.parameter import FEWEST_OUTPUTS
from dimtensor.kernels import Geometry, Part, Program, Whole


class Kernel(NamedTuple):
    """A node as a kernel. Among its operands, a `Value` stands for a `Whole`'s place."""

    node: Node
    function: Callable[..., bool]
    operands: list[Any]
    append: tuple[Any, ...] = ()  # a cache, and the layouts of the keys and values that it gains


class Run:
    """Called with the graph's inputs, it gives its result: a tuple of what the kernels made.

    Where the program declines, as at an id that is out of range or a weight that was written to,
    the nodes run one by one. That is safe as no kernel has changed what was there before.
    """

    __name__ = "run"

    def __init__(
        self,
        graph: Graph,
        kernels: list[Kernel],
        geometries: dict[Value, Geometry],
        seen: dict[Value, Seen],
        packable: Container[Value],
    ) -> None:
        self.graph, self.kernels = graph, kernels
        self.declined = 0  # how many times running
        self._results = [seen[value] for value in graph.result]
        places = {value: place for place, value in enumerate(graph.inputs)}
        self._appends: list[Any] = [
            (places[x.append[0]], *x.append[1:]) for x in kernels if x.append
        ]
        loose = filter(None, [_loose_weight(x.node, seen) for x in kernels])
        self._loose = [(places[x], transposed) for x, transposed in loose if x in packable]
        bases: dict[Any, Geometry] = {}

        def placed(operand: Any) -> Any:
            if type(operand) is Whole:
                return operand._replace(place=places[operand.place])  # type: ignore[index]
            if type(operand) is not Part:
                return operand
            value: Any = operand.base
            base = Whole(places[value], seen[value].attribute) if value in places else value
            bases[base] = geometries[value]
            return Part(base, operand.geometry)

        instructions = [(x.function, list(map(placed, x.operands))) for x in kernels]
        self._program = Program(instructions, len(places), bases, list(graph.result), graph.trains)

    @cached_property
    def _one_by_one(self) -> Replay:
        return Replay(self.graph)

    def __call__(self, *inputs: Any) -> Any:
        for place, transposed in self._loose:  # once one is packed, the plan is made anew
            inputs[place]._for_product(transposed)
        for place, keys, values in self._appends:
            inputs[place]._reserve(keys, values)
        if (arrays := self._program(inputs)) is None:
            self.declined += 1
            return self._one_by_one(list(inputs))
        self.declined = 0
        for place, keys, _ in self._appends:
            inputs[place]._advance(keys.shape[2])
        return tuple(map(Seen.like, self._results, arrays))


def _loose_weight(node: Node, seen: dict[Value, Seen]) -> tuple[Value, bool] | None:
    """A parameter that was plain for the plan but that the op may pack, and whether transposed."""
    looks_up = node.name == "embedding"
    weight = node.arguments["weight"] if looks_up else weight_of(node)
    if weight not in seen or seen[weight].attribute != "_plain":
        return None
    transposed = node.arguments.get("transposed", False)
    wide = not looks_up and weight.shape[transposed] >= FEWEST_OUTPUTS
    return (weight, transposed) if wide or seen[weight].quantized else None
