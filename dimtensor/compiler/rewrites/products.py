"""Matrix products take in the arithmetic around them."""

from __future__ import annotations

import re
from typing import Any

import numpy as np

from dimtensor import _api as dt
from dimtensor import kernels
from dimtensor.compiler.ir import Graph, Node, Value
from dimtensor.compiler.rewrites.arithmetic import Term, is_float, terms
from dimtensor.compiler.rewrites.broadcasts import expand
from dimtensor.compiler.rewrites.engine import Builder, made_by
from dimtensor.core.op import ACTIVE
from dimtensor.core.tensor import tensor
from dimtensor.infer.placeholders import Outline
from dimtensor.ops.neural import activation as activations
from dimtensor.ops.neural.linear import linear, linear_launch, native_linear

_PRODUCT = re.compile(r"(.*)(\w)(\w),(\1|)(\w\w)->\1\2(\w)")


def scaled_product(term: Term, builder: Builder) -> tuple[float, Value, Value] | None:
    """`alpha`, `a` and `b`, if a term is `alpha * (a @ b)` with the number anywhere in it."""
    alpha, value = term
    made = builder.private(value, "matmul", "dot")
    if (
        made
        and made_by(value, "dot")
        and any(len(getattr(x, "shape", ())) not in (1, 2) for x in made.values())
    ):
        return None  # `dot` is `@` only for vectors and matrices
    if (
        value is None
        or not made
        or not all(is_float(x) and x.dtype == value.dtype for x in made.values())
    ):
        return None
    operands = []
    for operand in made.values():
        match terms(operand, builder.private):
            case [(factor, Value() as plain)]:
                alpha, operand = alpha * factor, plain
        operands.append(operand)
    return alpha, operands[0], operands[1]


def einsum_to_matmul(node: Node, builder: Builder) -> Value | None:
    """An `einsum` that is `a @ b` or `a @ b.mT` is written so, for the other rewrites to find."""
    (result,) = node.results
    made = made_by(result, "einsum")
    if not made or len(made["operands"]) != 2:
        return None
    a, b = made["operands"]
    labels = _PRODUCT.fullmatch(made["subscripts"].replace(" ", ""))
    if not labels or not all(is_float(x) and x.dtype == result.dtype for x in (a, b)):
        return None
    batch, row, inner, _, right, column = labels.groups()
    distinct = batch.replace("...", ".") + row + inner + column
    if len(set(distinct)) < len(distinct) or right not in (inner + column, column + inner):
        return None
    if right[0] == column:
        *others, rows, columns = b.spec.dims
        b = builder.add(dt.matrix_transpose, Outline([*others, columns, rows], b.dtype), x=b)
    return builder.add(dt.matmul, result.spec, x1=a, x2=b)


def fuse_gemm(node: Node, builder: Builder) -> Value | None:
    """`beta * z + alpha * (a @ b)`, in any spelling, is one `gemm`."""
    (result,) = node.results
    if not made_by(result, "add", "subtract", "multiply", "divide", "negative"):
        return None
    products, rest = [], []
    for factor, value in terms(
        result, lambda x, name: (made_by if x is result else builder.private)(x, name)
    ):
        if gemm := builder.private(value, "gemm"):
            products.append((factor * gemm["alpha"], gemm["a"], gemm["b"]))
            rest += [] if gemm["z"] is None else [(factor * gemm["beta"], gemm["z"])]
        elif product := scaled_product((factor, value), builder):
            products.append(product)
        else:
            rest.append((factor, value) if value is not None else (1.0, factor))
    if len(products) != 1 or len(rest) > 1:
        return None
    (alpha, a, b), (beta, z) = products[0], rest[0] if rest else (1.0, None)
    if not all(is_float(x) and x.dtype == result.dtype for x in (a, b)):
        return None
    return builder.add(dt.gemm, result.spec, a=a, b=b, z=z, alpha=alpha, beta=beta)


def fused_linear(
    x: Any,
    weight: Any,
    bias: Any = None,
    activation: Any = None,
    residual: Any = None,
    transposed: bool = False,
) -> Any:
    """`activation(linear(x, weight, bias)) + residual`. A `transposed` weight is `[In, Out]`."""
    if ACTIVE.get() is None:
        data = native_linear(x, weight, bias, activation, residual, transposed=transposed)
        if data is not None:
            return tensor(data)
    y = dt.gemm(x, weight, bias) if transposed else linear(x, weight, bias)
    if activation is not None:
        name, _, approximate = activation.partition("_")
        y = getattr(activations, name)(y, **{"approximate": approximate} if approximate else {})
    return y if residual is None else y + residual


fused_linear.fast = linear_launch  # type: ignore[attr-defined]


def _as_linear(value: Any, opens: Any) -> dict[str, Any] | None:
    """The arguments of `fused_linear` that give `value`, if it is a float32 linear map."""
    if not isinstance(value, Value) or value.dtype != np.float32:
        return None
    if made := opens(value, "linear", "fused_linear"):
        return dict(made)
    if made := opens(value, "matmul"):
        made = {"a": made["x1"], "b": made["x2"], "z": None, "alpha": 1, "beta": 1}
    if not (made := made or opens(value, "gemm")) or (made["alpha"], made["beta"]) != (1, 1):
        return None
    x, weight, z = made["a"], made["b"], made["z"]
    if not all(
        is_float(item) and item.dtype == value.dtype for item in (x, weight, x if z is None else z)
    ):
        return None
    if len(weight.shape) != 2 or value.shape != (*x.shape[:-1], weight.shape[1]):
        return None
    found = {"x": x, "weight": weight, "transposed": True}
    if stored := made_by(weight, "T", "matrix_transpose"):
        found = {"x": x, "weight": stored["x"]}
    if z is None or z.shape == weight.shape[1:]:
        return found | {"bias": z}
    return found | {"residual": z} if z.shape == value.shape else None


def fuse_activation(node: Node, builder: Builder) -> Value | None:
    """A linear map applies the GELU, ReLU or SiLU that follows it."""
    (result,) = node.results
    made = made_by(result, "gelu", "relu", "silu")
    found = made and _as_linear(made["x"], builder.private)
    if not found or found.get("activation") or found.get("residual"):
        return None
    activation = node.name + "_tanh" * (made.get("approximate") == "tanh")
    return builder.add(fused_linear, result.spec, **found | {"activation": activation})


def fuse_residual(node: Node, builder: Builder) -> Value | None:
    """A linear map adds the tensor of its own shape that is added to it."""
    (result,) = node.results
    made = made_by(result, "add") or {}
    for mapped, other in (made.values(), reversed(made.values())) if made else ():
        found = _as_linear(mapped, builder.private)
        if not found or not is_float(other) or other.dtype != mapped.dtype:
            continue
        if mapped.shape == other.shape and not found.get("residual"):
            return builder.add(fused_linear, result.spec, **found | {"residual": other})
        if other.shape == mapped.shape[-1:] and not (found.get("bias") or found.get("activation")):
            return builder.add(fused_linear, result.spec, **found | {"bias": other})
    return None


def uses_native_kernels(graph: Graph) -> bool:
    """The fast paths of operators and views are NumPy's, and the others are kernels."""
    ops = [node.op for node in graph.nodes if node.function is not expand]
    pooled = (op is None or (op.fast and not op.symbol and not op.views) for op in ops)
    return kernels.path() != "portable" and any(pooled)


def move_to_native_pool(node: Node, builder: Builder) -> Value | None:
    """Beside native kernels a product runs on their threads, which BLAS's would compete with."""
    (result,) = node.results
    found = _as_linear(result, made_by) if node.name in ("gemm", "matmul") else None
    return builder.add(fused_linear, result.spec, **found) if found else None


def negate_by_product(node: Node, builder: Builder) -> Value | None:
    """A product has a kernel, so that the `-x` of a rotation does not cut a native run in two."""
    (result,) = node.results
    made = made_by(result, "negative")
    if not made or result.dtype != np.float32 or not is_float(made["x"]):
        return None
    return builder.add(dt.multiply, result.spec, x1=made["x"], x2=-1.0)
