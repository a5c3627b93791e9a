"""Puts the ops of the backward pass in place of a tape's marks.

It is the tape's own pass, run on tensors without data, so each op's gradient is written once.
"""

from __future__ import annotations

import contextvars
import functools
import itertools
from typing import Any

import numpy as np

from dimtensor import _api as dt
from dimtensor.autograd import backward
from dimtensor.autograd.backward import Backward, Sources, Step
from dimtensor.autograd.placing import dimtensor_beside
from dimtensor.autograd.recipe import Formula, recipe_of
from dimtensor.autograd.saved import outline, without_names
from dimtensor.compiler.ir import Graph, Node, Value, substituted
from dimtensor.compiler.proof.known import Unprovable
from dimtensor.compiler.rewrites import fuse_into_ops
from dimtensor.compiler.rewrites.cleanup import replace_updates
from dimtensor.compiler.rewrites.stretches import in_stretches
from dimtensor.compiler.trace import results_of
from dimtensor.compiler.training import marks
from dimtensor.compiler.training.aliases import may_share_memory
from dimtensor.core.access import RECORDER, TraceError
from dimtensor.core.op import ACTIVE, Args, Grad, Kwargs, Op
from dimtensor.core.tensor import Tensor, tensor
from dimtensor.dims import DynDim
from dimtensor.infer.placeholders import Outline, Placeholder, placeholder
from dimtensor.infer.trees import leaves, mapped
from dimtensor.shapes.spec import Kind


def differentiate(graph: Graph) -> None:
    """Change `graph` in place, or raise `Unprovable` if only a real tape can do what it asks."""
    try:
        contextvars.copy_context().run(_differentiate, graph)
    except Exception as error:
        raise Unprovable(f"has a backward pass that cannot be traced: {error}") from error


def _differentiate(graph: Graph) -> None:
    replace_updates(graph)
    if all(x.spec.xp is np for node in graph.nodes for x in node.operands()):
        in_stretches(graph, fuse_into_ops)
    graph.trains = True
    given, graph.nodes = graph.nodes, []
    ACTIVE.set(writer := _Writer(graph))
    RECORDER.set(None)
    last = {x.arguments["tape"]: x for x in given if x.op is marks.GRADIENTS}
    tapes: dict[int, _Tape] = {}  # those that will still be asked for gradients
    found: dict[Value, Value] = {}
    for node in given:
        node.arguments = arguments = substituted(node.arguments, found)
        if node.op not in (marks.OPEN, marks.WATCH, marks.CLOSE, marks.GRADIENTS):
            _add(node, writer, list(tapes.values()))
            continue
        number = arguments["tape"]
        if node.op is marks.OPEN and number in last:
            tapes[number] = _Tape(writer)
        if (tape := tapes.get(number)) is None:
            continue
        if node.op is marks.GRADIENTS:
            gradients = tape.gradients(arguments["loss"], arguments["tensors"])
            found.update(zip(node.results, gradients, strict=True))
        else:
            tape.open = node.op is not marks.CLOSE
            tape.watch(arguments["tensors"])
        if node is last[number]:
            del tapes[number]
    graph.result = substituted(graph.result, found)


def _add(node: Node, writer: _Writer, tapes: list[_Tape]) -> None:
    for tape in tapes:
        tape.before(node)
    recording = next((tape for tape in tapes if tape.open), None)
    if recording is None or not (tracked := recording.tracked_by(node)):
        writer.graph.nodes.append(node)
    elif node.op and node.op.grad is Grad.DERIVED:
        for part in writer.body_of(node):
            _add(part, writer, tapes)
    else:
        writer.graph.nodes.append(node)
        recording.record(node, tracked)


class _Writer:
    """The handler that makes each op a node of the graph. A tensor's `origin` is its value."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph

    def dispatch(self, op: Op, args: Args, kwargs: Kwargs, /) -> Any:
        results = mapped(results_of(op, args, kwargs), lambda spec: _tensor(Value(spec)))
        for x in leaves(results):
            if not all(isinstance(size, int) for size in x.shape):
                raise TraceError(f"{op.name}: the size of its result depends on the data")
            x._scalar = not x.ndim and op.gives_scalars
        self.graph.nodes.append(Node.of(op, *self.values((args, kwargs, leaves(results)))))
        return args[0] if op.writes else results

    def values(self, tree: Any) -> Any:
        def value(item: Any) -> Any:
            if isinstance(item, Placeholder):
                return item.origin
            return self.constant(item) if isinstance(item, Tensor) else item

        return mapped(tree, value)

    def constant(self, x: Tensor) -> Value:
        value = self.graph.constant(x)
        value.fixed = True
        return value

    def unnamed(self, x: Tensor | Any) -> Any:
        """As a tape hands it to a gradient: a tensor whose names cannot clash with another's."""
        if not isinstance(x, Placeholder):
            return _tensor(self.constant(tensor(np.array(x))))
        if any(dim.name for dim in x.dims):
            return x.realize(tuple(map(DynDim, x.shape)))
        return _tensor(x.origin)

    def body_of(self, node: Node) -> list[Node]:
        """The ops that a node whose gradient is derived stands for. They give its results."""
        assert node.op is not None
        nodes, start = self.graph.nodes, len(self.graph.nodes)
        args, kwargs = mapped(node.call(), _tensor)
        named = {name: without_names(value, self.unnamed) for name, value in kwargs.items()}
        inner = node.op.body(dimtensor_beside(np), *without_names(args, self.unnamed), **named)
        for x, result in zip(leaves(inner), node.results, strict=True):
            x = dt.astype(x, result.dtype) if x.dtype != result.dtype else x
            if result.shape or not node.op.gives_scalars:
                x.realize(result.spec.dims)
            else:
                dt.positive(x)  # a value, which `+=` replaces
            nodes[-1].results, result.node = [result], nodes[-1]
        body = Graph([], nodes[start:], node.results)
        del nodes[start:]
        replace_updates(body)
        return body.nodes


def _tensor(item: Any) -> Any:
    return placeholder(item.spec, origin=item) if isinstance(item, Value) else item


class _Tape:
    """What `Recording` is to tensors, for the values of a graph."""

    def __init__(self, writer: _Writer) -> None:
        self.open = True
        self._writer = writer
        self._nodes: dict[Value, backward.Node] = {}
        self._saved: list[Placeholder] = []
        self._clock = itertools.count()

    def watch(self, values: list[Value]) -> None:
        for value in values:
            x = _tensor(value)
            self._nodes.setdefault(value, backward.Node(x)).watched = (x,)

    def tracked_by(self, node: Node) -> dict[str, Sources]:
        if node.op is None or not node.op.is_smooth or node.writes:
            return {}
        return {name: found for name, x in node.arguments.items() if (found := self._sources(x))}

    def _sources(self, item: Any) -> Sources:
        if isinstance(item, tuple | list):
            return found if any(found := [self._sources(x) for x in item]) else None
        return self._nodes.get(item) if isinstance(item, Value) else None

    def record(self, node: Node, tracked: dict[str, Sources]) -> None:
        assert node.op is not None
        needs = (recipe := recipe_of(node.op)).needs(*tracked)
        step = Step(node.name, next(self._clock), needs, tracked)
        known = mapped(recipe.bind(*node.call()), _tensor)
        outputs = [_tensor(value) for value in node.results]
        if _gives_several(node):
            known["out"], step.outputs = tuple(outputs), list(map(outline, outputs))
        else:
            known["out"] = outputs[0]
        for index, x in enumerate(outputs):
            if x._spec.kind is Kind.COMPLEX:
                raise TraceError(f"{node.name} gives complex values")
            if x._spec.kind is Kind.FLOAT:
                self._nodes[x.origin] = backward.Node(x, step, index)
        step.saved = {name: outline(known[name]) for name in needs.outlines}
        for name in needs.values:
            step.saved[name] = without_names(known[name], self._save)

    def _save(self, x: Any) -> Any:
        self._saved.append(saved := self._writer.unnamed(x))
        return saved

    def before(self, node: Node) -> None:
        """Gradients are those of the values as they were used: some are copied before a write."""
        if node.name == marks.STEP:
            raise Unprovable("takes an optimizer's step before it has asked a tape for gradients")
        if not node.writes:
            return
        target, *others = node.operands()
        if (self.open and any(x in self._nodes for x in others)) or any(
            may_share_memory(target, value) for value in self._nodes
        ):
            raise Unprovable("writes in place to or from a tensor that its tape tracks")
        for x in self._saved:
            if may_share_memory(target, x.origin):
                x.origin = self._writer.values(dt.copy(x))

    def gradients(self, loss: Value, tensors: list[Value]) -> list[Value]:
        writer, start = self._writer, len(self._writer.graph.nodes)
        seed = writer.unnamed(np.ones((), loss.dtype))
        found = {x.origin: g for x, g in _Backward(writer).run(self._nodes[loss], seed)}
        if found.keys() != set(tensors):
            raise Unprovable("has a tensor that its loss depends on, and that gets no gradient")
        unused = {x for node in writer.graph.nodes[start:] if node.is_fresh for x in node.results}
        return [_handed_out(found[x], marks.gradient_spec(x.spec), unused) for x in tensors]


def _gives_several(node: Node) -> bool:
    """Whether its result is a tuple, which may have one item."""
    if len(node.results) != 1 or node.op is None:
        return True
    if not node.op.views:  # `split` and its kin
        return False
    return isinstance(node.op.infer(*mapped(node.call(), _tensor)), tuple | list)


def _handed_out(gradient: Any, spec: Outline, unused: set[Value]) -> Value:
    """A gradient in memory of its own, with its tensor's dims. It may take one of the `unused`."""
    value = gradient.origin
    while value.node and value.node.name in ("realize", "reshape"):
        value = value.node.operands()[0]
    if value not in unused or gradient.dtype != spec.dtype:
        gradient = gradient.astype(spec.dtype, copy=False).copy()
    unused.discard(value)
    result: Value = gradient.realize(spec.dims).origin
    return result


class _Backward(Backward):
    def __init__(self, writer: _Writer) -> None:
        super().__init__(free=False)
        self._writer = writer

    def _unnamed(self, x: Tensor) -> Any:
        return self._writer.unnamed(x)

    def _added_to(self, total: Tensor, gradient: Tensor) -> Any:
        return total + gradient

    def _apply(self, step: Step, formula: Formula, sources: Sources, asked: Kwargs) -> None:
        """A gradient function that needs its operands' values stays whole, as one node."""
        nodes = self._writer.graph.nodes
        start = len(nodes)
        try:
            gradients = formula.function(**asked)
        except TraceError:
            del nodes[start:]
            inputs = list(dict.fromkeys(backward.nodes_in(sources)))
            specs = [Outline(map(DynDim, x.shape), x.dtype) for x in inputs]
            results = [Value(marks.gradient_spec(spec)) for spec in specs]
            fixed = {name: asked.pop(name) for name in ("xp", "wanted") if name in asked}
            whole = _Whole(step, functools.partial(formula.function, **fixed), sources)
            arguments = {"of": whole, "known": self._writer.values(asked)}
            nodes.append(Node(gradient, arguments, results))
            for node, result in zip(inputs, results, strict=True):
                self._add(node, _tensor(result))
        else:
            self._deliver(step.name, sources, gradients)


class _Whole:
    """A gradient function that gives each input's gradient as the tape would fit it."""

    def __init__(self, step: Step, function: Any, sources: Sources) -> None:
        self.name, self.function = step.name, function
        # Nodes without a step, which keep nothing else alive.
        bare = {
            x: backward.Node(placeholder(Outline(x.shape, x.dtype)))
            for x in backward.nodes_in(sources)
        }
        self.sources, self.inputs = mapped(sources, bare.get), list(bare.values())

    def __repr__(self) -> str:
        return self.name


def gradient(of: _Whole, /, **known: Any) -> tuple[Tensor, ...]:
    known = {key: without_names(x, lambda x: tensor(x._data)) for key, x in known.items()}
    found = Backward(free=False).delivered(of.name, of.sources, of.function(**known), of.inputs)
    arrays = [x._data.astype(np.float32) if x.itemsize == 2 else x._data for x in found]
    given = [x._data for x in leaves(known) if isinstance(x, Tensor)]
    return tuple(map(tensor, backward.unshared(arrays, given)))
