"""Native fast paths over NumPy arrays. Internal: users reach them through ops and layers.

A kernel takes float32 arrays with any strides and returns a new array. It returns None when it does
not apply, because kernels are off or a dtype is another, and the caller then takes its portable
path. Shapes that do not fit each other raise ValueError. docs/kernels.md has the rest.
"""

from dimtensor.kernels._attention import attention
from dimtensor.kernels._linear import linear, matmul
from dimtensor.kernels._packed import PackedMatrix, pack, packed_zeros
from dimtensor.kernels._rows import Activation, activate, layer_norm, rms_norm, softmax
from dimtensor.kernels._runtime import get_num_threads, path, set_num_threads, why_off

__all__ = [
    "Activation",
    "PackedMatrix",
    "activate",
    "attention",
    "get_num_threads",
    "layer_norm",
    "linear",
    "matmul",
    "pack",
    "packed_zeros",
    "path",
    "rms_norm",
    "set_num_threads",
    "softmax",
    "why_off",
]
