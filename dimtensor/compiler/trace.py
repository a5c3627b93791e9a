"""A function's trace: its ops, its arithmetic on sizes, and the answers that it relied on.

A trace holds no size. Following it with the rules alone, for one call's inputs, makes every check
that the function would make, and gives a `Graph` in which every size is a number.
"""

from __future__ import annotations

import contextvars
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from dimtensor.compiler.ir import Graph, Node, Value, as_placeholder
from dimtensor.core.access import RECORDER, TraceError
from dimtensor.core.facts import by_trial
from dimtensor.core.op import Args, Does, Kwargs, Op
from dimtensor.core.tensor import Tensor, tensor
from dimtensor.dims import ShapeError
from dimtensor.infer.inference import infer_shape
from dimtensor.infer.placeholders import Outline, outlines, placeholder
from dimtensor.infer.symbolic import fresh
from dimtensor.infer.trees import leaves, mapped


class Slot:
    """A tensor or a number that is not the same in every call."""

    __slots__ = ()


@dataclass
class Call:
    op: Op
    args: Args
    kwargs: Kwargs
    results: list[Slot]


@dataclass
class Arithmetic:
    function: Callable[..., Any]
    operands: Args
    result: Slot


@dataclass
class Guard:
    """A question about sizes that the function asked, and the answer that it went by."""

    function: Callable[..., Any]
    operands: Args
    answer: Any


@dataclass
class Staged:
    """A step that is no op, as an optimizer's is. `make` gives the node for its arguments."""

    make: Callable[..., Node]
    args: Args
    kwargs: Kwargs
    results: list[Slot]


@dataclass
class Trace:
    inputs: list[Slot] = field(default_factory=list)
    steps: list[Call | Staged | Arithmetic | Guard] = field(default_factory=list)
    result: Any = None
    takes: Callable[[list[Any]], bool] | None = None  # a test of inputs, beyond their specs
    finish: Callable[[Graph], None] | None = None  # completes a graph, or raises `Unprovable`

    def specialized(self, inputs: list[Any]) -> Graph | None:
        """The graph for these inputs, or None if the function would take another path.

        A mismatch is another path too: tracing anew raises it as the function itself would.
        """
        try:
            return self._follow(inputs)
        except (ShapeError, ArithmeticError):
            return None

    def _follow(self, inputs: list[Any]) -> Graph | None:
        given = [Value(x._spec) if isinstance(x, Tensor) else x for x in inputs]
        known: dict[Slot, Any] = dict(zip(self.inputs, given, strict=True))
        graph = Graph([value for value in given if isinstance(value, Value)])

        def filled(item: Any) -> Any:
            if isinstance(item, Tensor):
                return graph.constant(item)
            return known[item] if isinstance(item, Slot) else item

        for step in self.steps:
            if isinstance(step, Call):
                args, kwargs = mapped((step.args, step.kwargs), filled)
                specs = results_of(step.op, *mapped((args, kwargs), as_placeholder))
                node = Node.of(step.op, args, kwargs, [Value(spec) for spec in leaves(specs)])
                if len(node.results) != len(step.results):
                    return None
                graph.nodes.append(node)
                known.update(zip(step.results, node.results, strict=True))
                continue
            if isinstance(step, Staged):
                args, kwargs = mapped((step.args, step.kwargs), filled)
                graph.nodes.append(node := step.make(*args, **kwargs))
                known.update(zip(step.results, node.results, strict=True))
                continue
            value = step.function(*mapped(step.operands, filled))
            if isinstance(step, Arithmetic):
                known[step.result] = value
            elif value != step.answer:
                return None
        graph.result = mapped(self.result, filled)
        if self.finish:
            self.finish(graph)
        return graph


def results_of(op: Op, args: Args, kwargs: Kwargs) -> Any:
    """The outlines of an op's results. A size that depends on data is no int."""
    if op.does is Does.ANYTHING:
        apart = contextvars.copy_context()
        apart.run(RECORDER.set, None)
        args, kwargs = mapped(
            (args, kwargs), lambda x: placeholder(x._spec) if _is_tensor(x) else x
        )
        found = apart.run(infer_shape, op.body, *args, **kwargs)
    elif _needs_a_trial(op, args, kwargs):
        found = op.run(mapped(args, lambda x: _zeros_like(x) if _is_tensor(x) else x), kwargs)
    else:
        return outlines(op, args, kwargs, fresh)
    return mapped(found, lambda x: Outline(x._spec.dims, x.dtype, x._spec.xp))


def _is_tensor(value: Any) -> bool:
    return isinstance(value, Tensor)


def _zeros_like(x: Any) -> Tensor:
    return tensor(np.broadcast_to(np.zeros((), x.dtype), x._spec.shape), x._spec.dims)


def _needs_a_trial(op: Op, args: Args, kwargs: Kwargs) -> bool:
    """Whether a run on zeros would tell sizes that the rule leaves open, as for a NumPy mask."""
    if op.sizes is not by_trial or any(map(_is_tensor, leaves((args[1:], kwargs)))):
        return False
    try:
        found = leaves(outlines(op, args, kwargs, fresh))
    except TraceError:  # not even the number of results is known
        return True
    return not all(isinstance(dim, int) for spec in found for dim in spec.dims)
