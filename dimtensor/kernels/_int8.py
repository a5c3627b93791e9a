"""The values that the int8 format can hold: for each 32 inputs, 255 levels of one scale."""

import numpy as np

from dimtensor.kernels._memory import Array
from dimtensor.kernels._packed import GROUP, PIECE_WEIGHTS, PackedMatrix, pack

LIMIT = 127
SMALLEST_NORMAL = 0x00800000  # the bits of a float32


def rounded_to_int8(weight: Array) -> Array:
    """`pack(weight, int8=True).unpack()`, without the kernels."""
    rounded = weight.astype(np.float32)
    for start in range(0, weight.shape[1], GROUP):
        group = rounded[:, start : start + GROUP]
        bits = (np.abs(group).max(axis=1, keepdims=True) / np.float32(LIMIT)).view(np.uint32)
        carry = np.where(bits < SMALLEST_NORMAL, np.uint32(0xFFFF), np.uint32(0x8000))
        scale = ((bits + carry) & np.uint32(0xFFFF0000)).view(np.float32)  # a bfloat16
        with np.errstate(all="ignore"):
            levels = np.where(scale == 0, 0, np.rint(group / scale))
            group[...] = levels * scale
    return rounded


def pack_exactly_as_int8(weight: Array) -> PackedMatrix | None:
    """`weight` in the int8 format, or None if that would change a value."""
    if (packed := pack(weight, int8=True)) is None:
        return None
    step = max(1, PIECE_WEIGHTS // max(1, weight.shape[1]))
    for start in range(0, len(weight), step):
        rows = weight[start : start + step]
        found = packed.gather(np.arange(start, start + len(rows)))
        if found is None or not np.array_equal(found, rows):
            return None
    return packed
