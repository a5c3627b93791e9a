"""Matrix products on the kernels' own threads."""

from typing import Any, cast

from dimtensor.kernels._launch import Launch, StandIn, launch, launch_into
from dimtensor.kernels._memory import FLOAT32, Array, allocator
from dimtensor.kernels._packed import PackedMatrix
from dimtensor.kernels._rows import ACTIVATION_CODES, Activation


def linear(
    x: Array,
    weight: PackedMatrix | Array,
    bias: Array | None = None,
    activation: Activation | None = None,
    residual: Array | None = None,
) -> Array | None:
    """`activation(x @ weight.T + bias) + residual`.

    x is `[..., inputs]`, weight `[outputs, inputs]`, bias `[outputs]`, and residual has the shape
    of the result. All are float32, but for a packed weight, which may be of any format.
    """
    if not isinstance(weight, PackedMatrix):
        return matmul(x, weight.T, bias, activation, residual)
    outputs, inputs = weight.shape
    shape = x.shape
    if not shape or shape[-1] != inputs:
        raise ValueError(f"linear: x {shape} does not fit the weight {weight.shape}")
    if x.dtype != FLOAT32:
        return None
    out = allocator((*shape[:-1], outputs))()
    code = ACTIVATION_CODES[activation]
    done = weight.native.linear(out, x, bias, residual, code, weight.data, weight.code)
    return out if done else None


def linear_launch(
    x: StandIn,
    weight: StandIn,
    bias: StandIn | None,
    activation: Activation | None = None,
    residual: StandIn | None = None,
) -> Launch | None:
    """How to repeat `linear`. The weight's attribute holds a packed matrix's `operands`."""
    shape, code = (*x.shape[:-1], weight.shape[0]), ACTIVATION_CODES[activation]
    return cast("Launch | None", launch("linear", shape, x, bias, residual, code, weight))


def gather_launch(ids: StandIn, shape: tuple[int, ...], operands: StandIn) -> Any:
    """How to repeat `PackedMatrix.gather` on a matrix of this shape, with float32 for a result."""
    return launch_into("gather", allocator((*ids.shape, shape[1])), None, ids, shape[0], operands)


def matmul(
    a: Array,
    b: Array,
    bias: Array | None = None,
    activation: Activation | None = None,
    residual: Array | None = None,
) -> Array | None:
    """`activation(a @ b + bias) + residual`, for a `[..., K]` and one matrix b `[K, N]`.

    Either operand may be a transposed view, at no cost.
    """
    if b.dtype != FLOAT32 or a.ndim == 0 or b.ndim != 2:
        return None
    shape = (*a.shape[:-1], b.shape[1])
    return launch("matmul", shape, a, bias, residual, ACTIVATION_CODES[activation], b)
