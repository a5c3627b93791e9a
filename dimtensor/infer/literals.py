"""Sizes that a rule leaves open, though they follow from plain Python arguments.

A rule reads neither a list's length nor a float's value, as mypy cannot know them.
"""

from __future__ import annotations

import contextlib
import math
from typing import Any

import numpy as np

from dimtensor.core.op import Args, Kwargs, Op
from dimtensor.dims import DynDim, ShapeError
from dimtensor.infer.trees import leaves
from dimtensor.shapes.spec import KindError, Spec
from dimtensor.shapes.unknown import UNKNOWN


def with_literal_sizes(op: Op, args: Args, kwargs: Kwargs, result: Any) -> Any:
    """The `result` of an op's rule, with those sizes filled in."""
    if not isinstance(result, Spec) or not any(dim is UNKNOWN for dim in result.dims):
        return result
    if op.name in ("array", "asarray"):
        added = result.rank - op.infer(args[:1], {}).rank  # by `ndmin`
        lengths = [*[1] * added, *_lengths(args[0])]
        return Spec([*map(DynDim, lengths), *result.dims[len(lengths) :]], result.kind)
    if op.name == "arange":
        start, stop, step, *_ = op.bind(args, kwargs).values()
        start, stop = (0, start) if stop is None else (start, stop)
        if all(_is_number(x) and math.isfinite(x) for x in (start, stop, step)) and step:
            return Spec([DynDim(max(0, math.ceil((stop - start) / step)))], result.kind)
    with contextlib.suppress(ShapeError, KindError):
        return op.infer(_as_arrays(args), {k: _as_arrays(v) for k, v in kwargs.items()})
    return result


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float | np.integer | np.floating)


def _lengths(data: Any) -> list[int]:
    if not isinstance(data, list | tuple | range):
        return []
    return [len(data), *(_lengths(data[0]) if data else ())]


def _as_arrays(value: Any) -> Any:
    if type(value) is tuple:
        return tuple(map(_as_arrays, value))
    numbers = type(value) is list and value and all(map(_is_number, leaves(value)))
    return np.asarray(value) if numbers or type(value) is range else value
