"""Makes the end of a step cheap: the norm joins the kernels, and the optimizer clips."""

from __future__ import annotations

from typing import Any

import numpy as np

from dimtensor import kernels
from dimtensor.autograd.gradients import Gradients, root_of
from dimtensor.compiler.ir import Graph, Node, Value
from dimtensor.compiler.rewrites.engine import made_by
from dimtensor.compiler.rewrites.stretches import is_barrier
from dimtensor.compiler.training import marks
from dimtensor.core.namespace import Namespace
from dimtensor.core.op import Does, Grad, op, op_of
from dimtensor.core.tensor import AnyTensor, Tensor
from dimtensor.infer.placeholders import Outline
from dimtensor.ops.accumulation import sum_of_squares
from dimtensor.shapes.spec import Kind, Spec


@op(lambda **_: Spec((), Kind.FLOAT), Does.REDUCE, grad=Grad.MISSING, fast=kernels.squares)
def add_squares(xp: Namespace, x: Tensor, total: Tensor | None, /) -> AnyTensor:
    """`total`, plus the sum of the squares of `x`. It may overflow without a warning."""
    with np.errstate(over="ignore"):
        squares = sum_of_squares(xp, x, None, False)
        return squares if total is None else squares + total


def simplify_updates(graph: Graph) -> None:
    """Each `Gradients` that the caller does not get is made for the one call that follows it."""
    uses, nodes = graph.uses(), list[Node]()
    for node, user in zip(graph.nodes, [*graph.nodes[1:], None], strict=True):
        if node.name == marks.GATHER and user and node.results[0] in user.operands():
            count, _, *items = node.arguments["args"]
            tensors, gradients, factor = items[:count], items[count : 2 * count], 1.0
            if user.name == marks.STEP:
                gradients, factor = _unscaled(gradients, nodes, uses)
            gradients = list(map(_as_computed, gradients))
            node.arguments["args"] = count, factor, *tensors, *gradients
            if user.name == marks.NORM and {x.dtype for x in gradients} == {np.dtype(np.float32)}:
                total = _squares(gradients, nodes)
                root = marks.call(_norm, None, total, node.results[0])
                user.function, user.arguments = root.function, root.arguments
        nodes.append(node)
    graph.nodes = nodes


def _as_computed(gradient: Value) -> Value:
    """Neither the norm nor an optimizer looks at dims."""
    made = made_by(gradient, "realize")
    return made["x"] if made else gradient


def _unscaled(gradients: list[Value], before: list[Node], uses: Any) -> tuple[list[Value], Any]:
    """The gradients as they were before all were multiplied by one number, and that."""
    recent = set()
    for node in reversed(before):
        if is_barrier(node):
            break
        recent.add(node)
    products = [made_by(x, "multiply") for x in gradients if x.node in recent and uses[x] == 1]
    if not gradients or len(products) < len(gradients) or not all(products):
        return gradients, 1.0
    factor = products[0]["x2"]
    for made, x in zip(products, gradients, strict=True):
        plain = isinstance(made["x1"], Value) and made["x1"].dtype == x.dtype
        if not plain or made["x2"] is not factor:
            return gradients, 1.0
    if type(factor) is not float and not (isinstance(factor, Value) and not factor.shape):
        return gradients, 1.0
    return [made["x1"] for made in products], factor


def _squares(gradients: list[Value], nodes: list[Node]) -> Any:
    total = None
    for x in gradients:
        result = Value(Outline((), np.float32))
        nodes.append(Node.of(op_of(add_squares), (x, total), {}, [result]))
        total = result
    return total


def _norm(squares: Tensor, gradients: Gradients) -> float:
    root = root_of(float(squares))
    return gradients.norm() if root is None else root
