"""Finds which errors in a weight matter, from the inputs that it gets when its model runs.

A stand-in for the model is run, whose weights are read a few rows at a time, so the model need not
be in memory. It computes in float64, and the findings are rounded far more coarsely than that.
So they, and the quantized model, do not depend on the CPU or on the number of threads.
"""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from dimtensor.core.arguments import unwrap
from dimtensor.core.layout import layout_of
from dimtensor.core.namespace import NUMPY, Array
from dimtensor.core.op import ACTIVE, Args, Kwargs, Op, op_of
from dimtensor.core.parameter import Parameter
from dimtensor.core.tensor import Tensor, tensor
from dimtensor.core.weights.formulas import mapped
from dimtensor.kernels import DIRECTIONS, GROUP, Guide
from dimtensor.matmul.blas import product
from dimtensor.nn.module import Module
from dimtensor.nn.state import buffer
from dimtensor.nn.stored import Stored
from dimtensor.ops.neural.linear import check_ids, embedding, linear
from dimtensor.shapes.spec import Kind
from dimtensor.system.forks import uses_blas
from dimtensor.system.interrupts import Uninterrupted

_TOKENS_AT_ONCE = 128
# What is added to every input's energy, as text to come differs from the text seen: a share of the
# energy outside the main directions, and of all energy over the number of tokens.
_DOUBT, _DOUBT_OF_FEW = 0.3, 2.0


class Inputs(NamedTuple):
    """What is kept of the vectors that one matrix has been multiplied by."""

    vectors: int
    energy: Array  # the sum of their squares, `[inputs]`
    directions: Array  # their principal components, each as long as its energy's root

    @uses_blas
    def joined(self, x: Array) -> Inputs:
        """With the rows of `x` too.

        No vector counts for more than the median one. A first token's can be a thousand times as
        long, and all other tokens would pay for it.
        """
        lengths = np.sqrt(np.einsum("ij,ij->i", x, x))
        usable = np.isfinite(lengths) & (lengths > 0)
        if not usable.any():
            return self
        x = x[usable] * np.minimum(1, np.median(lengths[usable]) / lengths[usable, None])
        main = self.directions
        for start in range(0, len(x), _TOKENS_AT_ONCE):
            main = np.concatenate([main, x[start : start + _TOKENS_AT_ONCE]])
            main = np.linalg.eigh(main @ main.T)[1].T[::-1][: 4 * DIRECTIONS] @ main
        energy = self.energy + np.einsum("ij,ij->j", x, x)
        return Inputs(self.vectors + len(x), energy, main[:DIRECTIONS].copy())

    @uses_blas
    def guide(self) -> Guide:
        """How to round so that `sum(rest * error**2) + |directions @ error|**2` is small.

        That is a least-squares problem for the inputs yet to be rounded, given the `drift`,
        `directions @ error` so far. `left` is what they cannot make up for of a drift. Each input
        changes it by a matrix of rank one, and all groups take their steps together.
        """
        inputs = len(self.energy)
        rest = np.maximum(self.energy - (self.directions**2).sum(axis=0), 0)
        rest += _DOUBT * rest.mean() + _DOUBT_OF_FEW * self.energy.mean() / min(self.vectors, 256)
        padded = inputs + -inputs % GROUP
        own, along = np.ones(padded), np.zeros((padded, DIRECTIONS))
        own[:inputs] = _coarse(rest / rest.mean(), 12)
        along[:inputs, : len(self.directions)] = _coarse(self.directions.T / rest.mean() ** 0.5, 10)
        own, along = own.reshape(-1, GROUP), along.reshape(-1, GROUP, DIRECTIONS)
        shares = (along / own[..., None]).swapaxes(1, 2) @ along
        left = np.linalg.inv(np.eye(DIRECTIONS) + np.cumsum(shares[::-1], axis=0)[::-1] - shares)
        importance, remedies = np.empty_like(own), np.empty_like(along)
        for k in reversed(range(GROUP)):
            pull = (left @ along[:, k, :, None])[..., 0]
            importance[:, k] = own[:, k] + (pull * along[:, k]).sum(axis=1)
            remedies[:, k] = pull / importance[:, k, None]
            left -= pull[:, :, None] * remedies[:, k, None, :]
        parts = _coarse(importance, 10), along, _coarse(remedies, 20)
        return Guide(*(x.reshape(padded, *x.shape[2:])[:inputs].astype(np.float32) for x in parts))


def _coarse(x: Array, bits: int) -> Array:
    return np.rint(x * 2.0**bits) / 2.0**bits


class _StandIn(Parameter):
    """A weight in float64, which is read anew for each use."""

    __slots__ = ("inputs", "source")

    def __init__(self, like: Tensor, source: Stored) -> None:
        dims: Any = like.dims
        spec = layout_of(np.broadcast_to(np.float64(0), like.shape), dims)
        super().__init__(like, blank=True)
        self._spec, self.source = spec, source
        self.inputs = Inputs(0, np.zeros(like.shape[1]), np.zeros((0, like.shape[1])))

    def _unpack(self, uses: int) -> Array:
        return self.source.read(np.float64)


class _Watcher:
    """Runs each op in float64, and notes the inputs of the products."""

    def __init__(self, twins: Mapping[int, Tensor]) -> None:
        self.twins = twins

    def dispatch(self, op: Op, args: Args, kwargs: Kwargs, /) -> Any:
        def operand(x: Any) -> Any:
            x = self.twins.get(id(x), x)  # a lambda in the copy still holds the original's layers
            return x if op.writes else _wide(x)

        args = mapped(args, operand)
        kwargs = {name: mapped(x, operand) for name, x in kwargs.items()}
        way: Any = {op_of(linear): _product, op_of(embedding): _lookup}.get(op)
        if way and isinstance((named := op.bind(args, kwargs))["weight"], _StandIn):
            first = named.pop(next(iter(named)))
            plan = op.plan((first,), named)
            return op.wrap(way(unwrap(first), **named), plan.outputs, plan)
        result = op.run(args, kwargs)
        return result if op.writes else _wide(result)


def _wide(x: Any) -> Any:
    if isinstance(x, np.ndarray) and x.dtype.kind == "f":
        return x.astype(np.float64, copy=False)
    if isinstance(x, Tensor) and x._spec.kind is Kind.FLOAT and x.dtype != np.float64:
        return tensor(np.asarray(x._data).astype(np.float64), x.dims)
    return x


def _product(x: Array, weight: _StandIn, bias: Tensor | None) -> Array:
    rows = x.reshape(-1, x.shape[-1])
    weight.inputs = weight.inputs.joined(rows)
    y = np.empty((len(rows), len(weight)))
    for start, block in weight.source.blocks(np.float64):
        y[:, start : start + len(block)] = product(np, rows, block.T)
    if bias is not None:
        y += bias._data
    return y.reshape(*x.shape[:-1], len(weight))


def _lookup(ids: Array, weight: _StandIn, padding_idx: int | None) -> Array:
    check_ids(NUMPY, ids, len(weight))
    rows = np.empty((*ids.shape, weight.shape[1]))
    for start, block in weight.source.blocks(np.float64):
        inside = (start <= ids) & (ids < start + len(block))
        rows[inside] = block[ids[inside] - start]
    return rows


def inputs_of(
    model: Module, sources: Mapping[int, Stored], run: Callable[..., object], example: Args
) -> dict[int, Inputs]:
    """What each matrix meets in `run(model, *example)`, in eval mode. Neither of them changes.

    `sources` has the values of its weights. It and the result are keyed by a weight's id.
    """
    twins: dict[int, Any] = {}
    for x in model.state_dict().values():
        if isinstance(x, Parameter) and x.ndim == 2 and x.size:
            twins[id(x)] = _StandIn(x, sources[id(x)])
        else:
            data = sources[id(x)].read(np.float64 if x._spec.kind is Kind.FLOAT else x.dtype)
            twins[id(x)] = (type(x) if isinstance(x, Parameter) else buffer)(tensor(data, x.dims))
    twin, example = copy.deepcopy((model, example), dict(twins))
    modes = [(layer, layer.training) for layer in model.modules()]
    token = ACTIVE.set(_Watcher(twins))
    try:
        Module.train(model, False)
        with np.errstate(all="ignore"):  # a weight that is not finite is refused when it is rounded
            run(twin.eval(), *map(_wide, example))
    finally:
        with Uninterrupted():
            ACTIVE.reset(token)
            for layer, mode in modes:
                object.__setattr__(layer, "training", mode)
    return {key: x.inputs for key, x in twins.items() if type(x) is _StandIn and x.inputs.vectors}
