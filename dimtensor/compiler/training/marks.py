"""The nodes of a training step that are no ops on tensors. No rewrite reaches across one."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from dimtensor.autograd.gradients import Gradients
from dimtensor.compiler.ir import Node, Value
from dimtensor.core.op import Does, Grad, Op
from dimtensor.core.tensor import Tensor
from dimtensor.infer.placeholders import Outline
from dimtensor.shapes.spec import Spec


def _unused(*args: Any, **kwargs: Any) -> None:
    raise AssertionError("a mark of a tape was left in a graph")


@functools.cache
def _named(name: str) -> Op:
    op = Op(name, inspect.signature(_unused), _unused, _unused, Does.ANYTHING, Grad.ZERO)
    op.function = _unused
    return op


OPEN, WATCH, CLOSE, GRADIENTS = map(_named, ("tape", "watch", "end_of_tape", "gradients"))
GATHER, NORM, STEP = "gathered", "Gradients.norm", "Optimizer.step"  # the names of some calls


def mark(op: Op, *, tape: int, tensors: list[Value], **others: Any) -> Node:
    """A use of the tape with this number. `GRADIENTS` gives the gradient of each of its tensors."""
    results = [Value(gradient_spec(x.spec)) for x in tensors] if op is GRADIENTS else []
    return Node(_unused, {"tape": tape, "tensors": tensors, **others}, results, op)


def gradient_spec(spec: Any) -> Outline:
    """The gradient of a 16-bit tensor is kept in float32."""
    return Outline(spec.dims, np.float32 if spec.dtype.itemsize == 2 else spec.dtype)


def gathered(count: int, factor: Any, *items: Tensor) -> Gradients:
    """`items` are so many tensors, their gradients, and then all that were watched."""
    pairs = zip(items[:count], items[count : 2 * count], strict=True)
    gradients = Gradients(pairs, watched=items[2 * count :])
    gradients._factor = float(factor)
    return gradients


def call(function: Callable[..., Any], spec: Spec | None, /, *args: Any, **kwargs: Any) -> Node:
    """A call of Python that each replay makes, whose result has this spec."""

    def run(*args: Any, **kwargs: Any) -> tuple[Any]:
        return (function(*args, **kwargs),)

    op = _named(function.__qualname__.rpartition("<locals>.")[2].lstrip("_"))
    results = [] if spec is None else [Value(spec)]
    return Node(run, {"args": args, "kwargs": kwargs}, results, op)
