"""Sorts a graph's nodes into views, kernels and the rest, and strings the kernels into runs."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from dimtensor import kernels
from dimtensor.compiler.ir import Graph, Node, Value, values_in
from dimtensor.compiler.native.runs import Kernel, Run
from dimtensor.compiler.native.seeing import Seen
from dimtensor.compiler.native.tables import tabulated
from dimtensor.compiler.rewrites.stretches import is_barrier
from dimtensor.compiler.rewrites.weights import forms_of
from dimtensor.core.fast import OnTensors
from dimtensor.core.op import Does
from dimtensor.core.tensor import CLASSES, with_layout
from dimtensor.infer.trees import leaves, mapped
from dimtensor.kernels import Geometry, Launch, Part, StandIn, Whole

LARGEST_SMALL = 1 << 16
"""A node with up to so many elements is moved ahead of a run that it would else cut in two."""

_MAY_VIEW = (Does.VIEW, Does.INDEX, Does.CONVERT, Does.PICK)


def planned(graph: Graph, seen: dict[Value, Seen]) -> Graph:
    """A graph that computes the same, in which some nodes are `Run`s."""
    planner = _Planner(graph, seen)
    for node in tabulated(graph, _is_small):
        planner.add(node)
    return planner.finish()


class _Pending(NamedTuple):
    """A run's kernels, and the nodes that do their work in Python."""

    kernels: list[Kernel]
    nodes: list[Node]


class _Planner:
    def __init__(self, graph: Graph, seen: dict[Value, Seen]) -> None:
        self.graph, self.seen = graph, seen
        self.geometries = _steady_geometries(graph, seen)
        self.views: dict[Value, Part] = {}  # Python makes these only where it needs them
        self.made: set[Value] = set()  # those of them that it has made
        self.steps: list[Node | _Pending] = []
        self.run: list[Kernel] = []
        self.filled: set[Value] = set()  # by that run: results, and caches
        self.last_use: dict[Value, Node | None] = {v: x for x in graph.nodes for v in x.operands()}
        self.last_use |= dict.fromkeys(values_in(graph.result))
        self.passed: set[Node] = set()
        forms = forms_of(graph)  # a weight that is needed in two would change back and forth
        given = [] if graph.trains else [*graph.inputs, *graph.constants.values()]
        self.packable = {x for x in given if len(forms[x]) < 2 and "plain" not in forms[x]}

    def add(self, node: Node) -> None:
        if views := self._as_views(node):
            self.views.update(views)
        elif kernel := self._as_kernel(node) or self._as_copy(node):
            if kernel.append and kernel.append[0] in self.filled:  # its length is read beforehand
                self._end_run()
            self.run.append(kernel)
            self.filled.update(node.results, kernel.append[:1])
        else:
            if not self._can_go_first(node):
                self._end_run()
            if is_barrier(node):  # whether a reshape copies depends on strides, which may change
                self._make_views(v for v in self.views if self.last_use.get(v) not in self.passed)
                self.views.clear()
            self._in_python(node)
        self.passed.add(node)

    def _can_go_first(self, node: Node) -> bool:
        """Nodes in Python keep their order, and so draws do."""
        movable = (node.is_pure or node.on_cache or node.does is Does.DRAW) and _is_small(node)
        return movable and self.filled.isdisjoint(map(self._base, node.operands()))

    def _base(self, value: Value) -> Any:
        return self.views[value].base if value in self.views else value

    def _in_python(self, node: Node) -> None:
        self._make_views(node.operands())
        self.steps.append(node)

    def _make_views(self, values: Iterable[Value]) -> None:
        self.steps += self._ways_to(values, self.made)

    def _ways_to(self, values: Iterable[Value], made: set[Value]) -> list[Node]:
        """The nodes that make such of these as are views, and are not yet `made`."""
        nodes: list[Node] = []
        for value in values:
            if value in self.views and value not in made and (node := value.node):
                nodes += [*self._ways_to(node.operands(), made), node]
                made.update(node.results)
        return nodes

    def _end_run(self) -> None:
        run, self.run, self.filled = self.run, [], set()
        if len(run) == 1 and not run[0].append:  # the op's own shortcut is as quick
            self._in_python(run[0].node)
        elif run:
            made: set[Value] = set()
            ways = [(self._ways_to(x.node.operands(), made), x.node) for x in run]
            self.steps.append(_Pending(run, [n for views, node in ways for n in (*views, node)]))

    def finish(self) -> Graph:
        self._end_run()
        self._make_views(values_in(self.graph.result))
        needed, nodes = set(values_in(self.graph.result)), []
        for step in reversed(self.steps):
            node = step if isinstance(step, Node) else self._node_for(step, needed)
            needed.update(node.operands())
            nodes.append(node)
        return Graph(self.graph.inputs, nodes[::-1], self.graph.result, self.graph.constants)

    def _node_for(self, run: _Pending, needed: set[Value]) -> Node:
        own = {value for node in run.nodes for value in node.results}
        inputs = [*dict.fromkeys(v for node in run.nodes for v in node.operands() if v not in own)]
        results = tuple(v for x in run.kernels for v in x.node.results if v in needed)
        graph = Graph(inputs, run.nodes, results, trains=self.graph.trains)
        function = Run(graph, run.kernels, self.geometries, self.seen, self.packable)
        return Node.over(function, inputs, results)

    def _part(self, value: Value) -> Part | None:
        if value in self.views:
            return self.views[value]
        return Part(value, self.geometries[value]) if value in self.geometries else None

    def _viewed(self, node: Node, geometry: Geometry) -> list[Geometry] | None:
        """Where the node's results lie in an operand that lies so. None if they are copies."""
        (x,) = node.operands()
        blank = geometry.blank(x.dtype)
        given = with_layout(blank, self.seen[x].layout)
        args, kwargs = mapped(node.call(), lambda item: given if item is x else item)
        arrays = [result._data for result in leaves(node.function(*args, **kwargs))]
        if not all(a.dtype == x.dtype and np.may_share_memory(a, blank) for a in arrays):
            return None
        start = blank.ctypes.data - geometry.offset
        return [Geometry(a.shape, a.strides, a.ctypes.data - start) for a in arrays]

    def _source(self, node: Node) -> Part | None:
        """The one tensor that a node may give views of."""
        if node.varies or node.does not in _MAY_VIEW or len(operands := node.operands()) != 1:
            return None
        if any(isinstance(item, np.ndarray) for item in leaves(node.arguments)):
            return None
        known = all(value in self.seen for value in (*operands, *node.results))
        return self._part(operands[0]) if known else None

    def _as_views(self, node: Node) -> dict[Value, Part] | None:
        if not (source := self._source(node)) or not (found := self._viewed(node, source.geometry)):
            return None
        return {v: Part(source.base, x) for v, x in zip(node.results, found, strict=True)}

    def _as_copy(self, node: Node) -> Kernel | None:
        """A reshape that has to copy does so by multiplying by one."""
        if node.does is not Does.VIEW or not (source := self._source(node)):
            return None
        (x,), result = node.operands(), node.results[0]
        times_one: Any = kernels.arithmetic("*", self._stand_in(x), 1.0, any_order=True)
        if not times_one or not self._can_be_filled(node):
            return None
        dense = Geometry.of(np.empty(x.shape, x.dtype))
        found = self._viewed(node, dense)
        if not found or len(found) > 1 or math.prod(result.shape) != math.prod(x.shape):
            return None
        if not _lies_alike(found[0], self.geometries[result]):
            return None
        return Kernel(node, times_one.kernel, [Part(result, dense), source, *times_one.sources[1:]])

    def _can_be_filled(self, node: Node) -> bool:
        """Not so for what is computed from weights alone, which follows them."""
        return all(
            value in self.geometries
            and self.seen[value].cls in CLASSES
            and value.dtype == np.float32
            for value in node.results
        )

    def _stand_in(self, item: Any) -> Any:
        if type(item) is not Value:
            return item
        if item.label:
            return StandIn(item)  # type: ignore[arg-type]
        seen, shape = self.seen[item], item.shape
        sizes = shape, seen.layout.dtype, len(shape), math.prod(shape)
        packing = {"packed": seen.attribute is None, "transposed": seen.transposed}
        return StandIn(item, seen.attribute, *sizes, planned=True, **packing)  # type: ignore

    def _as_kernel(self, node: Node) -> Kernel | None:
        able = (node.is_fresh and not node.varies) or node.on_cache
        if not (node.fast and able and node.results and self._can_be_filled(node)):
            return None
        if node.does is Does.MAP and not (self.run or _is_small(node)):
            return None  # by itself, large arithmetic is better off reusing its operands
        if not all(value in self.seen for value in node.operands()[node.on_cache :]):
            return None
        if any(isinstance(item, np.ndarray) for item in leaves(node.arguments)):
            return None
        args, kwargs = mapped(node.call(), self._stand_in)
        way = node.fast(*args, **kwargs)
        launch = way.launch if isinstance(way, OnTensors) else way
        if not isinstance(launch, Launch) or not (kinds := kernels.kinds_of(launch.kernel)):
            return None
        made = leaves(launch.allocate())
        arrays = [array for array in made if array is not None]
        if [array.shape for array in arrays] != [value.shape for value in node.results]:
            return None
        filled = dict(zip(node.results, map(Geometry.of, arrays), strict=True))
        if not all(_lies_alike(x, self.geometries[value]) for value, x in filled.items()):
            return None  # as where NumPy keeps the order of an operand
        results = iter(filled.items())
        operands: list[Any] = [None if array is None else Part(*next(results)) for array in made]
        for source in launch.sources:
            kind = kinds[sum(x.count if type(x) is Whole else 1 for x in operands)]
            if (operand := self._operand(source, kind, node)) is NotImplemented:
                return None
            operands.append(operand)
        if not node.on_cache:
            return Kernel(node, launch.kernel, operands)
        new = [self.seen[node.arguments[name]].layout for name in ("keys", "values")]
        return Kernel(node, launch.kernel, operands, (node.arguments["cache"], *new))

    def _operand(self, source: Any, kind: Any, node: Node) -> Any:
        """What a program takes for a launch's source, or else `NotImplemented`."""
        if type(source) is not tuple:
            fits = isinstance(source, int | kind) if kind in (int, float) else source is None
            return source if fits else NotImplemented
        value, attribute, count, transposed = source
        if attribute is None:  # the array of a weight that is packed
            return NotImplemented
        if value.label or attribute != self.seen[value].attribute:
            return Whole(value, attribute, count)
        if not isinstance(kind, np.dtype) or kind != self.seen[value].layout.dtype:
            return NotImplemented
        ordered = node.does is Does.MAP and value in self.geometries  # NumPy's result is ordered so
        if not (transposed or ordered or value in self.views or value in self.filled):
            return Whole(value, attribute)
        if (part := self._part(value)) is None:
            return NotImplemented
        base, geometry = part
        if transposed:
            geometry = Geometry(geometry.shape[::-1], geometry.strides[::-1], geometry.offset)
        return Part(base, geometry)


def _steady_geometries(graph: Graph, seen: dict[Value, Seen]) -> dict[Value, Geometry]:
    """Not those of what grows with a cache, nor of its views, whose strides do."""
    unsteady = {value for value in seen if value.growing}
    for node in graph.nodes:
        if not node.is_fresh and not node.on_cache and unsteady.intersection(node.operands()):
            unsteady.update(node.results)
    return {v: x.geometry for v, x in seen.items() if x.geometry and v not in unsteady}


def _is_small(node: Node) -> bool:
    sizes = [math.prod(value.shape) for value in node.results]
    return all(isinstance(size, int) and size <= LARGEST_SMALL for size in sizes)


def _lies_alike(a: Geometry, b: Geometry) -> bool:
    axes = zip(a.shape, a.strides, b.strides, strict=True)
    return a.offset == b.offset and all(size == 1 or x == y for size, x, y in axes)
