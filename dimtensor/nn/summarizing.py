"""A table of a model's layers, made without running it."""

from __future__ import annotations

import html
import sys
from dataclasses import dataclass, field
from types import FrameType
from typing import Any

from dimtensor.compiler.compiling import Compiled, uncompiled
from dimtensor.core.facts import count
from dimtensor.core.op import Args, Kwargs, Op
from dimtensor.core.tensor import Tensor
from dimtensor.infer.inference import Inference
from dimtensor.infer.trees import leaves
from dimtensor.nn.module import Module
from dimtensor.nn.stored import levels_of
from dimtensor.shapes.spec import show, show_shape
from dimtensor.shapes.unknown import Extent

__all__ = ["summary"]


@dataclass
class Layer:
    """One call of a module. Its figures include those of the modules inside it."""

    name: str
    kind: str
    depth: int
    parameters: int
    output: str = ""
    flops: Extent = 0
    output_bytes: Extent = 0


@dataclass
class Summary:
    """What `summary` returns. It prints as a table, in a notebook too."""

    layers: list[Layer] = field(repr=False)
    parameters: int
    parameter_bytes: int
    flops: Extent

    def _table(self) -> list[tuple[str, ...]]:
        rows = [
            (
                "  " * layer.depth + (f"{layer.name}: " if layer.name else "") + layer.kind,
                layer.output,
                *map(_number, (layer.parameters, layer.flops, layer.output_bytes)),
            )
            for layer in self.layers
        ]
        return [("Layer", "Output", "Parameters", "FLOPs", "Output bytes"), *rows]

    def _totals(self) -> str:
        memory = f"{self.parameter_bytes / 2**20:,.1f} MiB"
        return f"{self.parameters:,} parameters ({memory}), {_number(self.flops)} FLOPs"

    def __repr__(self) -> str:
        table = self._table()
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        line = "  ".join(f"{{:{side}{width}}}" for side, width in zip("<<>>>", widths, strict=True))
        return "\n".join([*(line.format(*row) for row in table), self._totals()])

    def _repr_html_(self) -> str:
        def row(cells: tuple[str, ...], tag: str) -> str:
            sides = ("left", "left", "right", "right", "right")
            return "".join(
                f'<{tag} style="white-space:pre;text-align:{side}">{html.escape(cell)}</{tag}>'
                for cell, side in zip(cells, sides, strict=True)
            )

        head, *body = self._table()
        rows = "".join(
            f"<tr>{cells}</tr>" for cells in [row(head, "th"), *(row(r, "td") for r in body)]
        )
        return f"<table>{rows}</table><p>{html.escape(self._totals())}</p>"


def _number(value: Extent) -> str:
    return f"{value:,}" if isinstance(value, int) else show(value)


class _Watcher(Inference):
    """Shape inference that also notes each module's call.

    A module defines `__call__` itself, so its calls can only be seen as a profiler sees them.
    """

    def __init__(self, model: Module, args: Args, kwargs: Kwargs) -> None:
        super().__init__(args, kwargs)
        self._model = model
        self._paths = {id(module): path for path, module in model.named_modules()}
        self._open: list[tuple[FrameType, Module, Layer, dict[Extent, int]]] = []
        self.layers: list[Layer] = []
        self.finished: list[Layer] = []  # the layers of the last run that returned

    def call(self, *args: Any, **kwargs: Any) -> Any:
        self.layers, earlier = [], sys.getprofile()
        sys.setprofile(self._event)
        try:
            result = self._model(*args, **kwargs)
        finally:
            sys.setprofile(earlier if callable(earlier) else None)
        self.finished = self.layers
        return result

    def _event(self, frame: FrameType, event: str, result: Any) -> None:
        if frame.f_code.co_name != "__call__":
            return
        if event == "call" and frame.f_code.co_argcount:
            module = frame.f_locals[frame.f_code.co_varnames[0]]
            if id(module) in self._paths and not (self._open and self._open[-1][1] is module):
                self._enter(frame, module)
        elif event == "return" and self._open and self._open[-1][0] is frame:
            self._leave(result)

    def _enter(self, frame: FrameType, module: Module) -> None:
        name = self._paths[id(module)]
        if self._open:
            name = name.removeprefix(self._paths[id(self._open[-1][1])] + ".")
        size = sum(x.size for x in module.parameters())
        self.layers.append(layer := Layer(name, type(module).__name__, len(self._open), size))
        self._open.append((frame, module, layer, {}))

    def _leave(self, result: Any) -> None:
        _, _, layer, work = self._open.pop()
        outputs = [x for x in leaves(result) if isinstance(x, Tensor)]
        layer.output = ", ".join(show_shape(x._spec.dims) for x in outputs)
        layer.output_bytes = sum(count(x) * x.itemsize for x in outputs)
        layer.flops = sum(amount * times for amount, times in work.items())
        self._add(layer.flops)

    def _add(self, amount: Extent) -> None:
        if self._open and amount != 0:
            work = self._open[-1][3]
            work[amount] = work.get(amount, 0) + 1

    def dispatch(self, op: Op, args: Args, kwargs: Kwargs, /) -> Any:
        sys.setprofile(None)  # no module is called in here
        try:
            result = super().dispatch(op, args, kwargs)
            self._add(op.cost(result, **op.bind(args, kwargs)))
        finally:
            sys.setprofile(self._event)
        return result


def summary(model: Module | Compiled[Any], /, *args: Any, **kwargs: Any) -> Summary:
    """Tabulate each layer's output shape, parameters, FLOPs and output memory, for these inputs.

    The inputs are specs, as for `dt.infer_shape`, and nothing is computed. Build a large model
    inside `nn.uninitialized()`, where its weights take no memory.

    >>> model = dt.nn.Sequential(dt.nn.Linear(8, 16), dt.nn.Linear(16, 2))
    >>> dt.nn.summary(model, dt.spec((Batch, 8)))
    Layer        Output       Parameters      FLOPs  Output bytes
    Sequential   (Batch, 2)          178  320*Batch       8*Batch
      0: Linear  (Batch, 16)         144  256*Batch      64*Batch
      1: Linear  (Batch, 2)           34   64*Batch       8*Batch
    178 parameters (0.0 MiB), 320*Batch FLOPs
    """
    model = uncompiled(model)
    if not isinstance(model, Module):
        raise TypeError(f"summary: expected a module, got {type(model).__name__}")
    watcher = _Watcher(model, args, kwargs)
    watcher.run(watcher.call)
    weights, layers = model.parameters(), watcher.finished
    total = layers[0].flops if layers else 0
    memory = sum((levels_of(x) or x).nbytes for x in weights)
    return Summary(layers, sum(x.size for x in weights), memory, total)
