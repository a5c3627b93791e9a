"""Native fast paths over NumPy arrays. Internal: users reach them through ops and layers.

A kernel takes float32 arrays with any strides and returns a new array. It returns None when it does
not apply, because kernels are off or a dtype is another, and the caller then takes its portable
path. Shapes that do not fit each other raise ValueError. docs/kernels.md has the rest.
"""

from dimtensor.kernels._attention import attention, attention_backward, self_attention
from dimtensor.kernels._convolution import convolution, convolution_images, convolution_weight
from dimtensor.kernels._launch import Launch, StandIn, are_planned
from dimtensor.kernels._linear import gather_launch, linear, linear_launch, matmul
from dimtensor.kernels._memory import empty_on_lines
from dimtensor.kernels._packed import GROUP, PackedMatrix, pack, packed_levels, packed_zeros
from dimtensor.kernels._program import Geometry, Part, Program, Whole, kinds_of
from dimtensor.kernels._quantized import Quantized
from dimtensor.kernels._rounding import DIRECTIONS, GRIDS, Guide, round_rows
from dimtensor.kernels._rows import (
    Activation,
    activate,
    arithmetic,
    layer_norm,
    lookup,
    rms_norm,
    rotary,
    softmax,
    swiglu,
)
from dimtensor.kernels._runtime import (
    get_num_threads,
    guard_checker,
    path,
    repeater,
    set_num_threads,
    why_off,
)
from dimtensor.kernels._training import (
    activate_backward,
    adamw,
    column_sums,
    cross_entropy,
    cross_entropy_backward,
    join,
    lookup_backward,
    norm_backward,
    squares,
    swiglu_backward,
    total_cross_entropy,
)

__all__ = [
    "DIRECTIONS",
    "GRIDS",
    "GROUP",
    "Activation",
    "Geometry",
    "Guide",
    "Launch",
    "PackedMatrix",
    "Part",
    "Program",
    "Quantized",
    "StandIn",
    "Whole",
    "activate",
    "activate_backward",
    "adamw",
    "are_planned",
    "arithmetic",
    "attention",
    "attention_backward",
    "column_sums",
    "convolution",
    "convolution_images",
    "convolution_weight",
    "cross_entropy",
    "cross_entropy_backward",
    "empty_on_lines",
    "gather_launch",
    "get_num_threads",
    "guard_checker",
    "join",
    "kinds_of",
    "layer_norm",
    "linear",
    "linear_launch",
    "lookup",
    "lookup_backward",
    "matmul",
    "norm_backward",
    "pack",
    "packed_levels",
    "packed_zeros",
    "path",
    "repeater",
    "rms_norm",
    "rotary",
    "round_rows",
    "self_attention",
    "set_num_threads",
    "softmax",
    "squares",
    "swiglu",
    "swiglu_backward",
    "total_cross_entropy",
    "why_off",
]
