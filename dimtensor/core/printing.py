"""How a tensor is shown."""

from __future__ import annotations

import numpy as np

from dimtensor.core.layout import Layout
from dimtensor.core.namespace import Array
from dimtensor.shapes.spec import show_shape


def show_tensor(name: str, data: Array, layout: Layout) -> str:
    """A tensor's repr. The values follow NumPy's print options."""
    prefix = f"{name}("
    values, device = "...", ""  # showing a lazy tensor does not compute it
    if layout.xp is np or layout.xp.has_values(data.raw):
        values = np.array2string(np.asarray(data), separator=", ", prefix=prefix, suffix=",")
    if layout.xp is not np:
        device = f", device={data.device!r}"
    head = f"{prefix}{values},"
    tail = f"dims={show_shape(layout.dims)}, dtype={layout.dtype}{device})"
    fits = len(head.rpartition("\n")[2]) + len(tail) < np.get_printoptions()["linewidth"]
    return head + (" " if fits else "\n" + " " * len(prefix)) + tail
