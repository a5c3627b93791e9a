"""Follows a trace with the rules alone, for one call's inputs, and so makes its `Graph`.

A cache's length must not be fixed in that graph, as it is another in each call. So all that follows
from it is worked out twice, the second time for caches that are one longer. A number that does so
is computed by a node, and a test of it made by one. An op that takes such a number, or a tensor
whose shape came out different, `varies`: it is run as it was written, and its results are checked.
"""

from __future__ import annotations

from collections.abc import Callable, Collection
from typing import Any

import numpy as np

from dimtensor.compiler import varying
from dimtensor.compiler.ir import Graph, Node, Object, Value
from dimtensor.compiler.proof.known import Unprovable
from dimtensor.compiler.trace import (
    Arithmetic,
    Call,
    Guard,
    OnCache,
    Slot,
    Staged,
    Trace,
    dim_at,
    results_of,
    size_at,
)
from dimtensor.core.growing import Growing
from dimtensor.core.tensor import Tensor
from dimtensor.dims import DynDim, ShapeError
from dimtensor.infer.placeholders import Outline, placeholder
from dimtensor.infer.trees import leaves, mapped

Axes = Collection[tuple[int, int]]
"""Of inputs, those that grow with the caches, as a mask's does: a place, and an axis."""


class _AnotherPath(Exception):
    pass


def specialized(trace: Trace, inputs: list[Any], growing: Axes = ()) -> Graph | None:
    """The graph for these inputs, or None if the function would take another path.

    A mismatch is another path too: tracing anew raises it as the function itself would.
    """
    try:
        graph = _Following(trace, inputs, growing).graph()
    except (ShapeError, ArithmeticError, _AnotherPath):
        return None
    if trace.finish:
        trace.finish(graph)
    return graph


def grown(fitted: Callable[..., Any], held: list[Any], keys: Any, values: Any) -> list[Outline]:
    """What a cache holds after an append, all as specs."""
    dims = fitted(held, keys, values)
    length = DynDim(keys.shape[2] + (held[0].shape[2] if held else 0))
    return [Outline((batch, heads, length, size), keys.dtype) for batch, heads, size in dims]


def _longer(spec: Any, axes: Collection[int]) -> Outline:
    dims = [type(dim)(dim + 1) if axis in axes else dim for axis, dim in enumerate(spec.dims)]
    return Outline(dims, spec.dtype, spec.xp)


class _Following:
    def __init__(self, trace: Trace, inputs: list[Any], growing: Axes) -> None:
        self.trace, self.made = trace, Graph([])
        self.now: dict[Slot, Any] = {}  # a number, or a placeholder
        self.later: dict[Slot, Any] = {}  # the same for longer caches, where that may differ
        self.values: dict[Slot, Value] = {}
        for place, (slot, x) in enumerate(zip(trace.inputs, inputs, strict=True)):
            axes = [axis for where, axis in growing if where == place]
            if isinstance(x, Tensor):
                value = self._hold(slot, x._spec, _longer(x._spec, axes) if axes else None)
            else:
                self.now[slot], value = x, Value(Object(type(x)))
                if axes or isinstance(x, Growing):
                    self.values[slot] = value
                if axes:
                    self.later[slot] = type(x)(x + 1)
            self.made.inputs.append(value)
        self.held: dict[Slot, tuple[list[Any], list[Any]]] = {}  # specs, now and later
        for slot, dtype, twin in trace.caches:
            cache = self.now[slot]
            specs = [x._spec for x in cache._tensors()]
            if [str(x.dtype) for x in specs[:1] if x.xp is np] != [str(dtype)] * bool(twin):
                raise _AnotherPath
            if bool(specs) != bool(twin) or (twin and cache._length != self.now[twin]._length):
                raise _AnotherPath
            self.held[slot] = specs, [_longer(spec, [2]) for spec in specs]

    def graph(self) -> Graph:
        ways: dict[type, Callable[[Any], None]] = {
            Call: self._call,
            Staged: self._staged,
            OnCache: self._on_cache,
            Arithmetic: self._number,
            Guard: self._number,
        }
        for step in self.trace.steps:
            ways[type(step)](step)
        self.made.result = mapped(self.trace.result, self._in_graph)
        return self.made

    def _hold(self, slot: Slot, spec: Any, later: Any = None) -> Value:
        value = self.values[slot] = Value(spec)
        self.now[slot] = placeholder(spec)
        if later is not None:
            if later.rank != spec.rank or later.dtype != spec.dtype:
                raise Unprovable("has a tensor whose rank or dtype follows a KVCache's length")
            pairs = enumerate(zip(spec.dims, later.dims, strict=True))
            value.growing = tuple([axis for axis, pair in pairs if not varying.is_same(*pair)])
        if value.growing:
            self.later[slot] = placeholder(later)
        return value

    def _in_graph(self, item: Any) -> Any:
        if isinstance(item, Slot):
            return self.values.get(item) or self.now[item]
        return self.made.constant(item) if isinstance(item, Tensor) else item

    def _now(self, item: Any) -> Any:
        if isinstance(item, Slot):
            return self.now[item]
        return placeholder(item._spec) if isinstance(item, Tensor) else item

    def _later(self, item: Any) -> Any:
        return (
            self.later[item] if isinstance(item, Slot) and item in self.later else self._now(item)
        )

    def _varies(self, given: Any) -> bool:
        later = self.later
        return bool(later) and any(isinstance(x, Slot) and x in later for x in leaves(given))

    def _tried(self, function: Callable[..., Any], *given: Any) -> Any:
        try:
            return function(*given)
        except Exception as error:
            raise Unprovable(f"would fail with a longer KVCache: {error}") from None

    def _call(self, step: Call) -> None:
        given = step.args, step.kwargs
        specs = leaves(results_of(step.op, *mapped(given, self._now)))
        if len(specs) != len(step.results):
            raise _AnotherPath
        later = [None] * len(specs)
        if varies := self._varies(given):
            later = leaves(self._tried(results_of, step.op, *mapped(given, self._later)))
            if len(later) != len(specs):
                raise Unprovable("makes a tensor for each position of a KVCache")
        args, kwargs = mapped(given, self._in_graph)
        node = Node.of(step.op, args, kwargs, list(map(self._hold, step.results, specs, later)))
        node.varies = varies
        self.made.nodes.append(node)

    def _staged(self, step: Staged) -> None:
        args, kwargs = mapped((step.args, step.kwargs), self._in_graph)
        self.made.nodes.append(node := step.make(*args, **kwargs))
        for slot, value in zip(step.results, node.results, strict=True):
            self.values[slot] = value
            self.now[slot] = value if value.label else placeholder(value.spec)

    def _on_cache(self, step: OnCache) -> None:
        cache, (now, later) = self.now[step.cache], self.held[step.cache]
        if step.what == "length":
            results = [self._late(step.results[0], cache._length, cache._length + 1)]
        else:
            if step.what == "append":
                specs = [self._now(x)._spec for x in step.tensors]
                try:
                    now = grown(cache._fitted, now, *specs)
                except TypeError:
                    raise _AnotherPath from None
                specs = [self._later(x)._spec for x in step.tensors]
                later = self._tried(grown, cache._fitted, later, *specs)
                self.held[step.cache] = now, later
            results = list(map(self._hold, step.results, now, later))
        given = map(self._in_graph, (step.cache, *step.tensors))
        arguments = dict(zip(("cache", "keys", "values"), given, strict=False))
        function = getattr(varying, step.what)
        self.made.nodes.append(Node(function, arguments, results, on_cache=True))

    def _late(self, slot: Slot, now: Any, later: Any) -> Value:
        self.now[slot], self.later[slot] = now, later
        value = self.values[slot] = Value(Object(type(now)))
        return value

    def _number(self, step: Arithmetic | Guard) -> None:
        function, operands = step.function, step.operands
        now = function(*mapped(operands, self._now))
        if isinstance(step, Guard) and now != step.answer:
            raise _AnotherPath
        varies = self._varies(operands)
        if varies and function in (size_at, dim_at):  # the axes that do not grow are checked
            varies = operands[1] in self.values[operands[0]].growing
        if not varies:
            if isinstance(step, Arithmetic):
                self.now[step.result] = now
            return
        later = self._tried(function, *mapped(operands, self._later))
        given = {"function": function, "operands": mapped(operands, self._in_graph)}
        if isinstance(step, Arithmetic):
            node = Node(varying.compute, given, [self._late(step.result, now, later)], varies=True)
        elif later != now and type(now) is not bool:
            raise Unprovable("needs the length of a KVCache as a plain number, as range does")
        else:
            node = Node(varying.expect, {"answer": now, **given}, [], varies=True)
        self.made.nodes.append(node)
