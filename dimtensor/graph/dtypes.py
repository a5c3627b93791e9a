"""The dtypes of an op's results, told without data. A rule gives only their kinds."""

from __future__ import annotations

from typing import Any

import numpy as np

from dimtensor.core.dtypes import kind_of
from dimtensor.core.op import Kwargs, Op, specs_in
from dimtensor.dims import ShapeError
from dimtensor.shapes.spec import Kind, KindError, Spec
from dimtensor.shapes.unknown import Undecided

_ACCUMULATING = frozenset(
    {"cumprod", "cumsum", "cumulative_prod", "cumulative_sum", "nansum", "prod", "sum", "trace"}
)
"""Ops that widen integers to 64 bits."""

_OPTIONAL_OPERANDS = frozenset({"bias", "q", "weight"})
"""Parameters that are converted to the dtype of the first argument, where that is another."""


def result_dtypes(op: Op, arguments: Kwargs, described: Kwargs, outputs: list[Spec]) -> list[Any]:
    """A `dtype` argument decides; else the inputs of the result's kind do; else the default."""
    asked = arguments.get("dtype")
    inputs = [
        spec
        for position, (name, value) in enumerate(described.items())
        if not position or name not in _OPTIONAL_OPERANDS or op.name == "embedding"
        for spec in specs_in(value)
    ]
    dtypes = []
    for index, output in enumerate(outputs):
        if asked is not None and output.kind in (kind_of(asked), Kind.ANY):
            dtypes.append(np.dtype(asked))
        elif output.kind is Kind.BOOL:
            dtypes.append(np.dtype(np.bool_))
        elif output.kind is Kind.INT:
            dtypes.append(_integer(op, arguments, described, index))
        else:
            dtypes.append(_inexact(op, inputs, output.kind))
    return dtypes


def _inexact(op: Op, inputs: list[Any], kind: Kind) -> Any:
    floats = [spec.dtype for spec in inputs if spec.kind >= Kind.FLOAT] or [np.float32]
    dtype = np.result_type(*floats)
    if kind is Kind.COMPLEX:
        return np.result_type(dtype, np.complex64)
    if op.name == "embedding":  # 16 bits are only how its rows are stored
        return np.result_type(dtype, np.float32)
    return np.finfo(dtype).dtype if dtype.kind == "c" else dtype


def _integer(op: Op, arguments: Kwargs, described: Kwargs, index: int) -> Any:
    """The inputs whose elements make up the result decide. An index or a count is int64."""
    dtypes = [
        dtype
        for name, value in described.items()
        if (found := _dtypes_in(value, arguments[name])) and _carries(op, described, name, index)
        for dtype in found
    ]
    dtype = np.result_type(*dtypes or [np.bool_])
    if dtype.kind == "u" and op.name in _ACCUMULATING:
        return np.dtype(np.uint64)
    return np.dtype(np.int64) if dtype.kind == "b" or op.name in _ACCUMULATING else dtype


def _dtypes_in(described: Any, argument: Any) -> list[Any]:
    if isinstance(argument, np.integer):
        return [argument.dtype]
    return [spec.dtype for spec in specs_in(described) if hasattr(spec, "dtype")]


def _carries(op: Op, described: Kwargs, name: str, index: int) -> bool:
    """Whether the rule no longer knows a result's kind once it does not know this argument's."""

    def blurred(value: Any) -> Any:
        if isinstance(value, tuple | list):
            return type(value)(map(blurred, value))
        return Spec(getattr(value, "dims", ()), Kind.ANY)

    try:
        outputs = op.rule(**{**described, name: blurred(described[name])})
    except (ShapeError, KindError, Undecided, TypeError):
        return False
    output = outputs[index] if isinstance(outputs, tuple | list) else outputs
    return getattr(output, "kind", None) is Kind.ANY
