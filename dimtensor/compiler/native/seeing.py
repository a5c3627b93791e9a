"""What a plan knows of a tensor: all but its values and its address."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from dimtensor.core.layout import Layout
from dimtensor.core.parameter import Parameter
from dimtensor.core.tensor import Tensor
from dimtensor.kernels import Geometry


class Seen(NamedTuple):
    cls: type
    layout: Layout
    scalar: bool | None  # its `_scalar`, if it has no axes
    attribute: str | None  # that holds its array; None if it is packed
    geometry: Geometry | None
    transposed: bool = False  # whether it is its transpose that is packed
    quantized: bool = False  # whether it has levels beside its array

    def like(self, data: Any) -> Any:
        """Such a tensor, of this array."""
        made: Any = object.__new__(self.cls)
        made._data, made._spec = data, self.layout
        if self.scalar is not None:
            made._scalar = self.scalar
        return made


def see(x: object) -> Seen | None:
    """None for what no kernel can take. A weight keeps its form, and a plan never changes that."""
    if not isinstance(x, Tensor) or x._spec.xp is not np or 0 in x._spec.shape:
        return None
    if isinstance(x, Parameter) and (packed := x._packed) is not None:
        x._settle()
        return Seen(type(x), x._spec, None, None, None, packed[1])
    attribute = "_plain" if isinstance(x, Parameter) else "_data"
    if (data := getattr(x, attribute)) is None:
        return None
    scalar, quantized = getattr(x, "_scalar", None), bool(getattr(x, "_quantized", None))
    return Seen(type(x), x._spec, scalar, attribute, Geometry.of(data), quantized=quantized)
