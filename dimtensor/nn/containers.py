"""Layers made of other layers. The analysis follows the input through them, link by link."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, Generic, Unpack

from typing_extensions import TypeVarTuple

from dimtensor.core.tensor import AnyTensor, Tensor
from dimtensor.dims import ShapeError
from dimtensor.nn.module import Module
from dimtensor.shapes.rules.basics import unify_shapes
from dimtensor.shapes.spec import show_shape

__all__ = ["Residual", "Sequential"]

Layers = TypeVarTuple("Layers", default=Unpack[tuple[Any, ...]])


class Sequential(Module, Generic[*Layers]):
    """Calls each of its layers, or plain functions, on the result of the one before.

    >>> net = dt.nn.Sequential(dt.nn.Linear(4, 8), dt.nn.relu, dt.nn.Linear(8, 2))
    >>> net(dt.zeros((Batch(5), 4))).dims
    (Batch(5), Const(2))
    >>> list(net.state_dict())
    ['0.weight', '0.bias', '2.weight', '2.bias']
    """

    def __init__(self, *layers: *Layers) -> None:
        self.layers = layers
        for index, layer in enumerate(self):
            if isinstance(layer, type) or not callable(layer):
                raise TypeError(
                    f"{type(self).__name__}: link {index} must be a layer or a function, got "
                    f"{layer!r}; write nn.ReLU() for nn.ReLU, and *layers for a list"
                )

    def __call__(self, x: Tensor) -> AnyTensor:
        y: Any = x
        for index, layer in enumerate(self):
            try:
                y = layer(y)
            except ShapeError as error:
                name = getattr(layer, "__name__", type(layer).__name__)
                error.add_note(f"in link {index} of {type(self).__name__}, {name}")
                raise
        result: AnyTensor = y
        return result

    def __iter__(self) -> Iterator[Any]:
        return iter(self.layers)

    def __len__(self) -> int:
        return len(self.layers)

    def __getitem__(self, index: int | slice) -> Any:
        """One link, or a `Sequential` of several. `layers[index]` keeps a link's static type."""
        return Sequential(*list(self)[index]) if isinstance(index, slice) else list(self)[index]

    def _members(self) -> dict[str, Any]:
        others = {name: value for name, value in super()._members().items() if name != "layers"}
        return {**{str(index): layer for index, layer in enumerate(self)}, **others}


class Residual(Sequential[*Layers]):
    """`x + Sequential(*layers)(x)`. The layers must keep the shape: nothing is broadcast.

    >>> dt.nn.Residual(dt.nn.relu)(dt.asarray([-1.0, 2.0])).tolist()
    [-1.0, 4.0]
    """

    def __call__(self, x: Tensor) -> AnyTensor:
        y: Tensor = super().__call__(x)
        try:
            unify_shapes(x.dims, y.dims, "the layers must keep the shape")
        except ShapeError as reason:
            shapes = f"{show_shape(x.dims)} + {show_shape(y.dims)}"
            raise ShapeError(f"Residual: {shapes}: {reason}") from None
        total: Any = x + y
        result: AnyTensor = total
        return result
