"""The dtypes of an op's results, told without data. A rule gives only their kinds."""

from __future__ import annotations

import copy
from typing import Any

import numpy as np

from dimtensor.core.dtypes import kind_of
from dimtensor.core.narrowing import needs_float64
from dimtensor.core.op import Kwargs, Op, specs_in
from dimtensor.dims import ShapeError
from dimtensor.infer.trees import leaves, mapped
from dimtensor.ops.ranges import steps_need_float64
from dimtensor.shapes.spec import Kind, KindError, Spec
from dimtensor.shapes.unknown import Undecided

_ACCUMULATING = frozenset(
    {
        "cumprod",
        "cumsum",
        "cumulative_prod",
        "cumulative_sum",
        "nansum",
        "prod",
        "sum",
        "trace",
        "vander",
    }
)
"""Ops that widen integers to 64 bits."""

_INTEGERS = frozenset(np.dtype(code).type for code in np.typecodes["AllInteger"])

_NUMBERS = frozenset({bool, int, float})

_AS_DATA = ("obj", "fill_value")
"""Parameters for which even a single number is read as `asarray` reads it."""

_CONVERTED = frozenset({"bias", "q", "weight"})
"""Parameters that are converted to the dtype of the first argument, where that is another."""


def result_dtypes(op: Op, arguments: Kwargs, described: Kwargs, outputs: list[Spec]) -> list[Any]:
    """A `dtype` argument decides; else the inputs that a result is made of do; else the default."""
    asked = arguments.get("dtype")
    # Each tensor gets a spec of its own, so that the rule can be asked about one at a time.
    described = mapped(described, lambda x: copy.copy(x) if isinstance(x, Spec) else x)
    inputs: list[Any] = [
        spec
        for position, (name, value) in enumerate(described.items())
        if not position or name not in _CONVERTED or op.name == "embedding"
        if not _lists_floats(arguments[name])  # a long list has a spec, but no dtype of its own
        for spec in specs_in(value)
    ]
    dtypes: list[Any] = []
    for index, output in enumerate(outputs):
        if asked is not None and output.kind in (kind_of(asked), Kind.ANY):
            dtypes.append(np.dtype(asked))
        elif output.kind is Kind.BOOL:
            dtypes.append(np.dtype(np.bool_))
        elif output.kind is Kind.INT:
            sources = inputs if op.symbol else _sources(op, described, inputs, index)
            scalars = [x.dtype for x in arguments.values() if op.symbol and type(x) in _INTEGERS]
            dtypes.append(_integer(op, [spec.dtype for spec in sources] + scalars))
        else:
            floats = [spec for spec in inputs if spec.kind >= Kind.FLOAT]
            if len({spec.dtype for spec in floats}) > 1:
                floats = _sources(op, described, floats, index) or floats
            found = [spec.dtype for spec in floats]
            if not floats and _numbers_need_float64(op, arguments):
                found = [np.float64]
            dtypes.append(_inexact(op, found, output.kind))
    return dtypes


def _numbers_need_float64(op: Op, arguments: Kwargs) -> bool:
    """Whether Python's floats, with no float tensor beside them, are too fine for float32."""
    if op.name in ("arange", "linspace"):
        return steps_need_float64(**arguments)
    data = list(filter(_lists_floats, arguments.values()))
    data += [x for name, x in arguments.items() if name in _AS_DATA and isinstance(x, float)]
    return any(needs_float64(np.asarray(x)) for x in data)


def _lists_floats(value: Any) -> bool:
    return type(value) in (list, tuple) and {float} <= set(map(type, leaves(value))) <= _NUMBERS


def _inexact(op: Op, sources: list[Any], kind: Kind) -> Any:
    dtype = np.result_type(*sources or [np.float32])
    if kind is Kind.COMPLEX:
        return np.result_type(dtype, np.complex64)
    if op.name == "embedding":  # 16 bits are only how its rows are stored
        return np.result_type(dtype, np.float32)
    return np.finfo(dtype).dtype if dtype.kind == "c" else dtype


def _integer(op: Op, sources: list[Any]) -> Any:
    """An index or a count, which is made of no input's elements, is int64."""
    dtype = np.result_type(*sources or [np.bool_])
    if dtype.kind == "u" and op.name in _ACCUMULATING:
        return np.dtype(np.uint64)
    return np.dtype(np.int64) if dtype.kind == "b" or op.name in _ACCUMULATING else dtype


def _sources(op: Op, described: Kwargs, inputs: list[Any], index: int) -> list[Any]:
    """The inputs without whose kinds the rule no longer knows that of a result."""

    def needed(*hidden: Spec) -> bool:
        blurred = mapped(
            described, lambda x: Spec(x.dims, Kind.ANY) if any(x is h for h in hidden) else x
        )
        try:
            outputs = op.rule(**blurred)
        except (ShapeError, KindError, Undecided):
            return False
        return (outputs if isinstance(outputs, Spec) else outputs[index]).kind is Kind.ANY

    return [spec for spec in inputs if needed(spec)] or (inputs if needed(*inputs) else [])
