"""The dtypes of an op's results, told without data. A rule gives only their kinds."""

from __future__ import annotations

import copy
from typing import Any

import numpy as np

from dimtensor.core.dtypes import kind_of
from dimtensor.core.narrowing import needs_float64
from dimtensor.core.op import Kwargs, Op, specs_in
from dimtensor.dims import ShapeError
from dimtensor.infer.trees import mapped
from dimtensor.shapes.spec import Kind, KindError, Spec
from dimtensor.shapes.unknown import Undecided

_INTEGERS = frozenset(np.dtype(code).type for code in np.typecodes["AllInteger"])

_NUMBERS = frozenset({bool, int, float})


def result_dtypes(op: Op, arguments: Kwargs, described: Kwargs, outputs: list[Spec]) -> list[Any]:
    """A `dtype` argument decides; else the op's `dtype`, from the inputs that make the result."""
    asked = arguments.get("dtype")
    # Each tensor gets a spec of its own, so that the rule can be asked about one at a time.
    described = mapped(described, lambda x: copy.copy(x) if isinstance(x, Spec) else x)
    inputs = [
        spec
        for name, value in described.items()
        if not _lists_floats(arguments[name])  # a long list has a spec, but no dtype of its own
        for spec in specs_in(value)
    ]

    def promoted(index: int, kind: Kind) -> Any:
        if kind is Kind.BOOL:
            return np.dtype(np.bool_)
        if kind is Kind.INT:
            sources: list[Any] = inputs if op.symbol else _sources(op, described, inputs, index)
            scalars = [x.dtype for x in arguments.values() if op.symbol and type(x) in _INTEGERS]
            return _integer([spec.dtype for spec in sources] + scalars)
        floats: list[Any] = [spec for spec in inputs if spec.kind >= Kind.FLOAT]
        if len({spec.dtype for spec in floats}) > 1:
            floats = _sources(op, described, floats, index) or floats
        lists = map(np.asarray, filter(_lists_floats, arguments.values()))
        if not floats and any(map(needs_float64, lists)):
            return _inexact([np.float64], kind)
        return _inexact([spec.dtype for spec in floats], kind)

    def dtype(index: int, output: Spec) -> Any:
        if asked is not None and output.kind in (kind_of(asked), Kind.ANY):
            return asked
        found = promoted(index, output.kind)
        declared = op.dtype(found, **arguments) if op.dtype else found
        return declared[index] if isinstance(declared, tuple) else declared

    return [np.dtype(dtype(index, output)) for index, output in enumerate(outputs)]


def _lists_floats(value: Any) -> bool:
    return type(value) in (list, tuple) and {float} <= _types_in(value) <= _NUMBERS


def _types_in(value: Any) -> set[type]:
    return set().union(*map(_types_in, value)) if type(value) in (list, tuple) else {type(value)}


def _inexact(sources: list[Any], kind: Kind) -> Any:
    dtype = np.result_type(*sources or [np.float32])
    if kind is Kind.COMPLEX:
        return np.result_type(dtype, np.complex64)
    return np.finfo(dtype).dtype if dtype.kind == "c" else dtype


def _integer(sources: list[Any]) -> Any:
    """An index or a count, which is made of no input's elements, is int64."""
    dtype = np.result_type(*sources or [np.bool_])
    return np.dtype(np.int64) if dtype.kind == "b" else dtype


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
