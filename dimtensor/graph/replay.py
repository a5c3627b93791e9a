"""Runs a graph. Each tensor is dropped after its last use, or lends its memory to a result."""

from __future__ import annotations

import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from dimtensor.core.layout import Layout, layout_of
from dimtensor.core.op import ACTIVE, Args, Kwargs
from dimtensor.core.tensor import Tensor, tensor
from dimtensor.graph.ir import Graph, Node, Value, values_in
from dimtensor.graph.rewrites.cleanup import is_pure
from dimtensor.graph.trees import mapped

REUSE_FROM = 4096
"""Below this many elements a new array costs less than finding one to reuse."""

_UFUNCS: dict[str, Any] = {
    ufunc.__name__: ufunc
    for ufunc in (np.add, np.subtract, np.multiply, np.divide, np.square, np.sqrt, np.exp, np.tanh)
}


@dataclass(slots=True)
class _Step:
    node: Node
    args: Args
    kwargs: Kwargs
    nested: bool  # whether a value stands inside a tuple or a list
    last_uses: list[Value]
    donors: list[Value]  # operands whose memory the result could take
    layout: Layout | None = None  # of a result that is relabelled, once it has been seen


class Replay:
    """A graph, made ready to be called with its input tensors."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self._constants = {value: value.captured for value in graph.constants.values()}
        self._steps: list[_Step] = []
        live = set(values_in(graph.result))
        for node in reversed(graph.nodes):
            args, kwargs = node.call()
            dying = [v for v in dict.fromkeys(node.operands() + node.results) if v not in live]
            live.update(dying)
            direct = sum(isinstance(item, Value) for item in (*args, *kwargs.values()))
            nested = direct != len(node.operands())
            donors = [value for value in dying if _may_donate(value, node)]
            self._steps.insert(0, _Step(node, args, kwargs, nested, dying, donors))

    def __call__(self, inputs: list[Tensor]) -> Any:
        held: dict[Value, Any] = dict(zip(self.graph.inputs, inputs, strict=True))
        held.update(self._constants)

        def fetched(item: Any) -> Any:
            return held[item] if type(item) is Value else item

        reuse = ACTIVE.get() is None  # a tape may need any operand later
        for step in self._steps:
            if not (reuse and step.donors and _run_in_place(step, held)):
                _run(step, held, fetched)
            for value in step.last_uses:
                del held[value]
        return mapped(self.graph.result, fetched)


def _run(step: _Step, held: dict[Value, Any], fetched: Callable[[Any], Any]) -> None:
    node = step.node
    if step.nested:
        args, kwargs = mapped((step.args, step.kwargs), fetched)
    else:
        args = [held[x] if type(x) is Value else x for x in step.args]
        kwargs = step.kwargs and {k: fetched(v) for k, v in step.kwargs.items()}
    result = node.function(*args, **kwargs)
    if node.relabel:
        if step.layout is None or step.layout.dtype is not result._spec.dtype:
            step.layout = layout_of(result._data, node.results[0].spec.dims)
        result._spec = step.layout
    if isinstance(result, Tensor) and node.results:
        held[node.results[0]] = result
    elif node.results:
        held.update(zip(node.results, result, strict=True))


def _may_donate(value: Value, node: Node) -> bool:
    """Whether the node is plain float arithmetic, whose result is laid out like `value`."""
    if node.name not in _UFUNCS or not is_pure(node) or value.node is None or value in node.results:
        return False
    (result,) = node.results
    plain = all(
        item.dtype == result.dtype if isinstance(item, Value) else type(item) in (int, float)
        for item in node.arguments.values()
    )
    large = np.prod(result.shape) >= REUSE_FROM
    return bool(plain and large and result.dtype.kind == "f" and value.shape == result.shape)


def _run_in_place(step: _Step, held: dict[Value, Any]) -> bool:
    """Compute into a dying operand, if the reference counts show that nothing else can see it."""
    for donor in step.donors:
        if _references(held, donor) == _UNSHARED and _owns_its_memory(held[donor]._data):
            operands = [held[x]._data if type(x) is Value else x for x in step.args]
            data = _UFUNCS[step.node.name](*operands, out=held[donor]._data)
            (result,) = step.node.results
            held[result] = tensor(data, result.spec.dims)
            return True
    return False


def _references(held: dict[Any, Any], key: Any) -> tuple[int, int]:
    return sys.getrefcount(held[key]), sys.getrefcount(held[key]._data)


def _owns_its_memory(data: Any) -> bool:
    return type(data) is np.ndarray and data.flags.owndata and data.flags.writeable


_UNSHARED = _references({None: tensor(np.zeros(1))}, None)
