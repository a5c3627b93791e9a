"""`realize`, the one checked cast."""

from __future__ import annotations

from typing import Any

from dimtensor.core.annotations import tensor_type
from dimtensor.core.layout import Layout
from dimtensor.core.namespace import Namespace
from dimtensor.core.op import Does, op
from dimtensor.core.tensor import AnyTensor, Tensor
from dimtensor.shapes.rules.shaping import realizing
from dimtensor.shapes.spec import KindError, Spec

__all__ = ["realize"]


def _rule(x: Any, target: Any) -> Spec:
    if isinstance(target, Layout):
        raise KindError("the target is a tensor; to take its dims, write x.realize(y.dims)")
    annotated = None if isinstance(target, Spec) else tensor_type(target, Tensor)
    return realizing.realize(x, annotated.spec if annotated else target)


@op(_rule, Does.VIEW, grad={"x": lambda g, x: g.realize(x.dims)})
def realize(xp: Namespace, x: Tensor, /, target: Any) -> AnyTensor:
    """The same data with the dims of `target`, once its rank, sizes and dtype kind are checked.

    `target` is a tensor type, or in generic code a tuple of sizes. This is how data enters typed
    code, and how a name is changed or dropped.

    >>> x = dt.asarray(np.zeros((2, 768)))
    >>> realize(x, dt.Tensor[Batch, dt.Const[768]]).dims
    (Batch(2), Const(768))
    >>> realize(x, (Seq(2), 768)).dims
    (Seq(2), Const(768))
    """
    return x
