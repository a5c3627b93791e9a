"""The recorded graph, and the pass that carries gradients back through it."""

from __future__ import annotations

import heapq
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from dimtensor import _api as dt
from dimtensor.autograd.placing import dimtensor_beside
from dimtensor.autograd.recipe import Formula, Needs
from dimtensor.autograd.saved import WRITTEN, Seal
from dimtensor.backends.devices import device_of
from dimtensor.core.namespace import Array
from dimtensor.core.op import Kwargs
from dimtensor.core.tensor import Tensor, tensor
from dimtensor.core.weights.formulas import tensors_in
from dimtensor.dims import ShapeError
from dimtensor.shapes.spec import Kind

Sources = Any
"""Where an argument came from: a `Node`, None if it is not tracked, or a list of those."""


class Step:
    """One recorded call of an op. It holds its inputs' nodes, and is held by its outputs'."""

    __slots__ = ("fault", "formulas", "name", "outputs", "saved", "seals", "sources", "time")

    def __init__(self, name: str, time: int, needs: Needs, sources: dict[str, Sources]) -> None:
        self.name = name
        self.time = time
        self.formulas = needs.formulas
        self.fault = needs.fault  # why no gradient can pass
        self.sources = sources  # of the tracked arguments
        self.saved: dict[str, Any] = {}
        self.seals: list[Seal] = []
        self.outputs: Sequence[Any] | None = None  # their outlines, if there are several

    def inputs(self) -> Iterator[Node]:
        return nodes_in(list(self.sources.values()))


class Node:
    """A tracked value. One without a step is a parameter or an input."""

    __slots__ = ("dtype", "index", "shape", "step", "watched", "xp")

    def __init__(self, value: Tensor, step: Step | None = None, index: int = 0) -> None:
        self.shape = value._spec.shape
        self.dtype = value._spec.dtype
        self.xp = value._spec.xp
        self.step = step
        self.index = index
        self.watched: tuple[Tensor, ...] = ()  # the tensors whose gradient is asked for


def nodes_in(sources: Sources) -> Iterator[Node]:
    if isinstance(sources, list):
        for item in sources:
            yield from nodes_in(item)
    elif sources is not None:
        yield sources


class Backward:
    """One backward pass. No tape may be recording."""

    def __init__(self, *, free: bool) -> None:
        self._free = free
        self._queue: list[tuple[int, Step]] = []
        self._waiting: dict[Step, list[Node]] = {}
        self._sums: dict[Node, Tensor] = {}
        self._owned: set[Node] = set()  # those whose sum is ours to add to in place
        self._watched: list[Node] = []

    def run(self, loss: Node, seed: Tensor) -> list[tuple[Any, Tensor]]:
        """Each watched tensor that the loss depends on, with its gradient, which may be wider."""
        self._add(loss, seed)
        while self._queue:
            _, step = heapq.heappop(self._queue)  # the latest, so all its uses are done
            self._pull(step)
            if self._free:
                step.saved.clear()
                step.seals.clear()
        return [(x, self._sums[node]) for node in self._watched for x in node.watched]

    def delivered(
        self, name: str, sources: Sources, gradients: Any, inputs: list[Node]
    ) -> list[Tensor]:
        """What each of an op's inputs gets of the result of one gradient function."""
        self._deliver(name, sources, gradients)
        return [self._sums[node] for node in inputs]

    def _unnamed(self, x: Tensor) -> Tensor:
        return tensor(x._data)

    def _added_to(self, total: Tensor, gradient: Tensor) -> Tensor:
        total._data += gradient._data
        return total

    def _add(self, node: Node, gradient: Tensor) -> None:
        if (total := self._sums.get(node)) is None:
            self._sums[node] = gradient
            if node.watched:
                self._watched.append(node)
            if (step := node.step) is not None:
                if step in self._waiting:
                    self._waiting[step].append(node)
                else:
                    self._waiting[step] = [node]
                    heapq.heappush(self._queue, (-step.time, step))
        elif node in self._owned:
            self._sums[node] = self._added_to(total, gradient)
        else:
            if total.itemsize == 2:  # a long sum would stall in 16 bits
                total = total.astype(np.float32)
            self._sums[node] = dt.add(total, gradient)
            self._owned.add(node)

    def _take(self, step: Step, node: Node) -> Tensor:
        """The gradient of a 16-bit value is rounded only where it meets that step's own values."""
        total = self._sums[node] if node.watched else self._sums.pop(node)
        if total.dtype != node.dtype and _reads_floats(step):
            return total.astype(node.dtype)
        return total

    def _gradient_of_result(self, step: Step, xp: Any) -> Any:
        nodes = self._waiting.pop(step)
        if step.outputs is None:
            return self._take(step, nodes[0])
        found = {node.index: self._take(step, node) for node in nodes}
        return tuple(
            found[i] if i in found else xp.zeros(output.shape, dtype=output.dtype)
            for i, output in enumerate(step.outputs)
        )

    def _pull(self, step: Step) -> None:
        """Pass the gradient of a step's result on to its inputs."""
        if step.fault or (step.seals and any(seal.is_broken() for seal in step.seals)):
            raise RuntimeError(f"gradients: {step.name}: {step.fault or WRITTEN}")
        xp = dimtensor_beside(self._waiting[step][0].xp)
        known = {**step.saved, "g": self._gradient_of_result(step, xp), "xp": xp}
        for formula in step.formulas:
            if formula.joint:
                sources = [step.sources.get(name) for name in formula.inputs]
                known["wanted"] = tuple([source is not None for source in sources])
            else:
                sources = step.sources[formula.inputs[0]]
            self._apply(step, formula, sources, {name: known[name] for name in formula.asked})

    def _apply(self, step: Step, formula: Formula, sources: Sources, asked: Kwargs) -> None:
        self._deliver(step.name, sources, formula.function(**asked))

    def _deliver(self, name: str, sources: Sources, gradient: Any) -> None:
        if sources is None or gradient is None:
            return
        if type(sources) is Node:
            self._add(sources, self._unnamed(self._fitted(name, sources, gradient)))
        elif len(gradient) != len(sources):
            raise ShapeError(f"{name}: got {len(gradient)} gradients for {len(sources)} inputs")
        else:
            for source, item in zip(sources, gradient, strict=True):
                self._deliver(name, source, item)

    def _fitted(self, name: str, node: Node, gradient: Tensor) -> Tensor:
        """A gradient with its input's shape and dtype, or float32 in place of 16 bits."""
        if not isinstance(gradient, Tensor):
            raise TypeError(f"{name}: a gradient must be a tensor, got {type(gradient).__name__}")
        if gradient._spec.shape != node.shape:
            gradient = _unbroadcast(name, self._unnamed(gradient), node.shape)
        if gradient._spec.xp is not node.xp:  # the step was a move
            gradient = gradient.to_device(device_of(node.xp))
        if gradient._spec.dtype != node.dtype:  # float16 would flush most of a weight's to 0
            dtype = np.float32 if node.dtype.itemsize == 2 else node.dtype
            if gradient._spec.kind is Kind.COMPLEX and node.dtype.kind != "c":
                gradient = dt.real(gradient)
            gradient = dt.astype(gradient, dtype, copy=False)
        return gradient


def _reads_floats(step: Step) -> bool:
    return any(x._spec.kind is Kind.FLOAT for x in tensors_in(tuple(step.saved.values())))


def _unbroadcast(name: str, gradient: Tensor, shape: tuple[int, ...]) -> Tensor:
    extra = gradient.ndim - len(shape)
    pairs = list(zip(gradient.shape, (1,) * extra + shape, strict=False))
    if extra < 0 or any(want not in (1, have) for have, want in pairs):
        raise ShapeError(f"{name}: its gradient has {gradient.shape}, its input {shape}")
    axes = tuple(axis for axis, (have, want) in enumerate(pairs) if have != want)
    return dt.reshape(dt.sum(gradient, axis=axes) if axes else gradient, shape)


def unshared(arrays: Sequence[Array], others: Sequence[Array] = ()) -> Iterator[Array]:
    """The arrays, copied where need be, so that each is plain memory of its own."""
    seen = {id(data if data.base is None else data.base) for data in others}
    for data in arrays:
        if isinstance(data, np.ndarray):
            owner = id(data if data.base is None else data.base)
            if owner in seen or not data.flags.carray:
                data = data.copy()
            seen.add(owner)
        else:
            data = data.copy()
        yield data
