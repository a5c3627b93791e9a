"""Runs a graph. Each tensor is dropped after its last use, or lends its memory to a result."""

from __future__ import annotations

import functools
import operator
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from dimtensor.compiler.ir import Graph, Node, Value, values_in
from dimtensor.compiler.varying import OtherPath, is_same
from dimtensor.core.arguments import unwrap
from dimtensor.core.layout import Layout, layout_of
from dimtensor.core.op import ACTIVE
from dimtensor.core.tensor import Tensor, tensor
from dimtensor.infer.trees import mapped

REUSE_FROM = 4096
"""Below this many elements a new array costs less than finding one to reuse."""

_UFUNCS: dict[str, Any] = {
    ufunc.__name__: ufunc
    for ufunc in (np.add, np.subtract, np.multiply, np.divide, np.square, np.sqrt, np.exp, np.tanh)
}


@dataclass(slots=True)
class _Step:
    """A node, with the places in a call's list of values that it reads and writes."""

    node: Node
    operands: Callable[[list[Any]], Sequence[Any]]  # the positional arguments, then the named ones
    names: tuple[str, ...]
    results: list[int]
    last_uses: list[int]
    donors: list[int]  # operands whose memory the result could take
    expected: list[tuple[int, list[Any]]]  # the dims of results, where its node varies
    layout: Layout | None = None  # of a result that is relabelled or checked, once it has been seen


class Replay:
    """A graph, made ready to be called with its input tensors."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self._places = {value: place for place, value in enumerate(graph.inputs)}
        self._rest: list[Any] = []  # what a call's values start as, after its inputs
        self._steps: list[_Step] = []
        live = set(values_in(graph.result))
        for value in live:
            self._place(value)
        for node in reversed(graph.nodes):
            args, kwargs = node.call()
            touched = dict.fromkeys(node.operands() + node.results)
            dying = [v for v in touched if v not in live and v.captured is None]
            live.update(dying)
            donors = [value for value in dying if _may_donate(value, node)]
            made, last, lent = ([*map(self._place, xs)] for xs in (node.results, dying, donors))
            operands = self._getter([*args, *kwargs.values()])
            checked = [v for v in node.results if node.varies and not v.label]
            expected = [(self._place(value), _expected(value)) for value in checked]
            self._steps.append(_Step(node, operands, tuple(kwargs), made, last, lent, expected))
        self._steps.reverse()

    def _place(self, item: Any) -> int:
        """Where a value is held, or a static argument is."""
        is_value = type(item) is Value
        if is_value and item in self._places:
            return self._places[item]
        place = len(self.graph.inputs) + len(self._rest)
        self._rest.append(item.captured if is_value else item)
        if is_value:
            self._places[item] = place
        return place

    def _getter(self, items: list[Any]) -> Callable[[list[Any]], Sequence[Any]]:
        nested = any(type(item) is not Value and values_in(item) for item in items)
        if nested or not items:
            for value in values_in(items):
                self._place(value)
            return functools.partial(_fetched, items, self._places)
        first, *rest = map(self._place, items)
        return (
            operator.itemgetter(first, *rest)
            if rest
            else operator.itemgetter(slice(first, first + 1))
        )

    def __call__(self, inputs: list[Any], see: Callable[[Value, Any], None] | None = None) -> Any:
        """The graph's result. `see` is shown each value that a node makes."""
        held = inputs + self._rest
        reuse = ACTIVE.get() is None  # a tape may need any operand later
        for step in self._steps:
            if not (reuse and step.donors and _run_in_place(step, held)):
                _run(step, held)
            if see:
                for value, place in zip(step.node.results, step.results, strict=True):
                    see(value, held[place])
            for place in step.last_uses:
                held[place] = None
        return _fetched(self.graph.result, self._places, held)


def _fetched(tree: Any, places: dict[Value, int], held: list[Any]) -> Any:
    return mapped(tree, lambda item: held[places[item]] if type(item) is Value else item)


def _run(step: _Step, held: list[Any]) -> None:
    node, operands = step.node, step.operands(held)
    if names := step.names:
        named = dict(zip(names, operands[-len(names) :], strict=True))
        result = node.function(*operands[: -len(names)], **named)
    else:
        result = node.function(*operands)
    if node.relabel:
        if step.layout is None or step.layout.dtype is not result._spec.dtype:
            step.layout = layout_of(result._data, node.results[0].spec.dims)
        result._spec = step.layout
    if isinstance(result, Tensor) and step.results:
        held[step.results[0]] = result
    elif step.results:
        for place, item in zip(step.results, result, strict=True):
            held[place] = item
    for place, dims in step.expected:
        if held[place]._spec is not step.layout or len(step.results) > 1:
            _check(held[place]._spec, dims)
            step.layout = held[place]._spec


def _check(layout: Layout, dims: list[Any]) -> None:
    pairs = zip(dims, layout.dims, strict=False)
    if len(dims) != layout.rank or not all(a is None or is_same(a, b) for a, b in pairs):
        raise OtherPath


def _expected(value: Value) -> list[Any]:
    return [None if axis in value.growing else dim for axis, dim in enumerate(value.spec.dims)]


def _may_donate(value: Value, node: Node) -> bool:
    """Whether the node is plain float arithmetic, whose result is laid out like `value`."""
    if node.name not in _UFUNCS or not node.is_pure or value.node is None or value in node.results:
        return False
    if node.varies:
        return False
    (result,) = node.results
    plain = all(
        item.dtype == result.dtype if isinstance(item, Value) else type(item) in (int, float)
        for item in node.arguments.values()
    )
    large = np.prod(result.shape) >= REUSE_FROM
    return bool(plain and large and result.dtype.kind == "f" and value.shape == result.shape)


def _run_in_place(step: _Step, held: list[Any]) -> bool:
    """Compute into a dying operand, if the reference counts show that nothing else can see it."""
    for donor in step.donors:
        if _references(held, donor) == _UNSHARED and _owns_its_memory(held[donor]._data):
            data = _UFUNCS[step.node.name](*map(unwrap, step.operands(held)), out=held[donor]._data)
            held[step.results[0]] = tensor(data, step.node.results[0].spec.dims)
            return True
    return False


def _references(held: list[Any], place: int) -> tuple[int, int]:
    return sys.getrefcount(held[place]), sys.getrefcount(held[place]._data)


def _owns_its_memory(data: Any) -> bool:
    return type(data) is np.ndarray and data.flags.owndata and data.flags.writeable


_UNSHARED = _references([tensor(np.zeros(1))], 0)
