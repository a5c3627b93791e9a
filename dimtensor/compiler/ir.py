"""A computation whose sizes are all known: what rewrites work on, and what is replayed."""

from __future__ import annotations

import functools
import inspect
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from dimtensor.core.op import Args, Does, Kwargs, Op
from dimtensor.core.tensor import Tensor
from dimtensor.infer.placeholders import placeholder
from dimtensor.infer.trees import leaves, mapped
from dimtensor.shapes.spec import Kind, Spec, show_shape
from dimtensor.shapes.unknown import UNKNOWN

_kept_signature = functools.cache(inspect.signature)


def _signature_of(function: Callable[..., Any]) -> inspect.Signature:
    """Only a function that holds nothing, such as weights, may be a key for good."""
    lasting = inspect.isfunction(function) and "<locals>" not in function.__qualname__
    return _kept_signature(function) if lasting else inspect.signature(function)


class Object(Spec):
    """The spec of a value that is no tensor: a number of Python's, a cache, or `Gradients`."""

    __slots__ = ("dtype", "shape", "xp")

    def __init__(self, cls: type) -> None:
        super().__init__((), Kind.ANY)
        self.dtype, self.shape, self.xp = cls.__name__, (), np


@dataclass(eq=False)
class Value:
    """A tensor in a graph: an input, a tensor that the function captured, or a node's result."""

    spec: Any
    captured: Tensor | None = None
    node: Node | None = None
    fixed: bool = False  # whether `captured` is the graph's own, so that its values never change
    growing: tuple[int, ...] = ()  # the axes whose sizes follow a cache's length

    @property
    def label(self) -> str | None:
        """Its class, if it is no tensor."""
        return self.spec.dtype if type(self.spec) is Object else None

    @property
    def shape(self) -> tuple[int, ...]:
        shape: tuple[int, ...] = self.spec.shape
        return shape

    @property
    def dtype(self) -> Any:
        return self.spec.dtype


@dataclass(eq=False)
class Node:
    """A call of an op, or of a function of tensors that a rewrite put in place of several.

    Such a function must only compute, and give new memory.

    After a rewrite, a call may give other names and constness than the result's `spec`, which is
    what the function as written gives. `relabel` then puts those back.
    """

    function: Callable[..., Any]
    arguments: Kwargs
    results: list[Value]
    op: Op | None = None
    relabel: bool = False
    varies: bool = False  # whether it follows a cache's length, so that no rewrite may touch it
    on_cache: bool = False  # whether it reads or grows one

    def __post_init__(self) -> None:
        for value in self.results:
            value.node = self

    @classmethod
    def of(cls, op: Op, args: Args, kwargs: Kwargs, results: list[Value]) -> Node:
        return cls(op.function, op.bind(args, kwargs), results, op)

    @classmethod
    def over(cls, function: Any, inputs: Iterable[Value], results: Iterable[Value]) -> Node:
        """A call `function(*inputs)` in place of other nodes, which stay those of its results."""
        node = cls(function, {"inputs": tuple(inputs)}, [])
        node.results = list(results)
        return node

    @property
    def name(self) -> str:
        if self.op is not None and self.op.writes and self.op.symbol:
            return f"{self.op.name}_in_place"
        return self.op.name if self.op else self.function.__name__

    @property
    def writes(self) -> bool:
        return self.op is not None and self.op.writes

    @property
    def does(self) -> Does:
        return self.op.does if self.op else Does.COMPUTE

    @property
    def is_pure(self) -> bool:
        """Whether it only computes."""
        return not self.on_cache and (self.op is None or self.op.is_pure)

    @property
    def is_rewritable(self) -> bool:
        return self.is_pure and not self.varies

    @property
    def is_fresh(self) -> bool:
        """Whether it only computes, and its results are sure to be no views of an operand."""
        return not self.on_cache and (self.op is None or self.op.is_fresh)

    @property
    def fast(self) -> Callable[..., Any] | None:
        """An op's `fast`. Another function may have one as an attribute."""
        return self.op.fast if self.op else getattr(self.function, "fast", None)

    def operands(self) -> list[Value]:
        return values_in(self.arguments)

    def call(self) -> tuple[Args, Kwargs]:
        """The arguments, by position as far as can be, less the trailing defaults."""
        signature = self.op.signature if self.op else _signature_of(self.function)
        given = dict(self.arguments)
        for name, parameter in reversed([*signature.parameters.items()]):
            if given.get(name, parameter.default) is parameter.default:
                given.pop(name, None)
            elif parameter.kind is parameter.POSITIONAL_ONLY:
                break
        bound = inspect.BoundArguments(signature, given)
        return bound.args, bound.kwargs


def as_placeholder(item: Any) -> Any:
    """An argument of a node as its op's rule can take it."""
    return placeholder(item.spec) if isinstance(item, Value) else item


def substituted(tree: Any, new: dict[Value, Value]) -> Any:
    return mapped(tree, lambda item: new.get(item, item) if isinstance(item, Value) else item)


def values_in(tree: Any) -> list[Value]:
    return [item for item in leaves(tree) if isinstance(item, Value)]


@dataclass(eq=False)
class Graph:
    """Nodes in the order in which they run."""

    inputs: list[Value]
    nodes: list[Node] = field(default_factory=list)
    result: Any = None
    constants: dict[int, Value] = field(default_factory=dict)
    trains: bool = False  # whether it is a step of training, or a part of one

    def constant(self, x: Tensor) -> Value:
        return self.constants.setdefault(id(x), Value(x._spec, x))

    def uses(self) -> Counter[Value]:
        """How often each value is read, by nodes and by the caller."""
        return Counter(values_in([[node.arguments for node in self.nodes], self.result]))

    def listing(self) -> str:
        """The nodes, with the shape of each result."""
        return Text("\n".join(self._lines()))

    def _lines(self) -> Iterator[str]:
        used = self.uses()
        groups = {
            "x": [value for value in self.inputs if used[value] or not value.label],
            "c": [value for value in self.constants.values() if used[value]],
            "t": [value for node in self.nodes for value in node.results],
        }
        names = {v: f"{key}{i}" for key, group in groups.items() for i, v in enumerate(group)}

        def declared(value: Value) -> str:
            dims = [UNKNOWN if i in value.growing else x for i, x in enumerate(value.spec.dims)]
            return f"{names[value]}: {value.label or f'{value.dtype}{show_shape(dims)}'}"

        def written(tree: Any) -> str:
            return repr(mapped(tree, lambda item: Text(_written(item, names))))

        yield from (f"{declared(value)} = input" for value in groups["x"])
        for value in groups["c"]:
            yield f"{declared(value)} = {'constant' if value.fixed else 'captured'}"
        for node in self.nodes:
            args, kwargs = node.call()
            listed = [*map(written, args), *(f"{k}={written(v)}" for k, v in kwargs.items())]
            call = f"{node.name}({', '.join(listed)})"
            yield " = ".join(filter(None, [", ".join(map(declared, node.results)), call]))
        yield f"return {written(self.result)}"


class Text(str):
    """Shows without quotes at a prompt."""

    __repr__ = str.__str__


def _written(item: Any, names: dict[Value, str]) -> str:
    if isinstance(item, Value):
        return names[item]
    if isinstance(item, np.ndarray):
        return f"array{item.shape}"
    if callable(item) and not isinstance(item, type):
        return str(getattr(item, "__name__", item))
    return str(item) if isinstance(item, int | np.dtype) else repr(item)
