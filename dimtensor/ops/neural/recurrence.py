"""The loops of the recurrent layers. Each is one op, so a tape and a trace see one step.

A cell maps what the input and the last hidden state add to its gates, both `[B, gates * H]`, and
the parts of its state, each `[B, H]`, to the next state. Its adjoint takes the gradients of that
too, and gives those of all its arguments.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from dimtensor.core.arguments import unwrap
from dimtensor.core.facts import count, dims_of, like
from dimtensor.core.namespace import Array, Namespace
from dimtensor.core.op import Does, op
from dimtensor.core.tensor import AnyTensor, BoolTensor, Tensor, tensor
from dimtensor.dims import ShapeError
from dimtensor.ops.fused import as_rows, narrowed, widened
from dimtensor.shapes.rules.basics import tensor_spec, unify
from dimtensor.shapes.rules.layers import floats, of_rank, per_feature, weight_for
from dimtensor.shapes.spec import Kind, KindError, Spec
from dimtensor.shapes.unknown import Extent
from dimtensor.system.forks import uses_blas

__all__ = ["gru", "lstm"]

Cell = Callable[..., Sequence[Array]]


def _states(gates: int, x: Any, weight: Any, bias: Any, mask: Any, **state: Any) -> Spec:
    """The spec of one part of the state at all steps."""
    batch, steps, width = of_rank(floats(x), "batch, length, gates")
    rows, hidden = weight_for(x, weight, "gates, hidden")
    unify(rows, gates * hidden, f"the weight's rows and {gates} times its columns")
    per_feature(x, unify(width, rows, "the input's last dim and the weight's rows"), bias=bias)
    for name, part in state.items():
        if part is not None:
            items, size = weight_for(x, part, "batch, hidden", name)
            batch = unify(batch, items, f"the batch dims of the input and of {name}")
            hidden = unify(hidden, size, f"the hidden size and that of {name}")
    if mask is not None:
        if tensor_spec(mask).kind not in (Kind.BOOL, Kind.ANY):
            raise KindError("the mask must be a BoolTensor, in which True marks a real step")
        items, length = of_rank(mask, "batch, length", "the mask")
        batch = unify(batch, items, "the batch dims of the input and of the mask")
        steps = unify(steps, length, "the lengths of the input and of the mask")
    if steps == 0:
        raise ShapeError("a sequence needs at least one step")
    return Spec((batch, steps, hidden), Kind.FLOAT)


def _sigmoid(xp: Namespace, x: Array) -> Array:
    return 0.5 * xp.tanh(0.5 * x) + 0.5


def _parts(x: Array, number: int) -> list[Array]:
    size = x.shape[-1] // number
    return [x[:, i * size : (i + 1) * size] for i in range(number)]


def _lstm_gates(xp: Namespace, total: Array) -> tuple[Array, ...]:
    gates, size = _sigmoid(xp, total), total.shape[1] // 4
    new = xp.tanh(total[:, 2 * size : 3 * size])
    return gates[:, :size], gates[:, size : 2 * size], new, gates[:, 3 * size :]


def _lstm_cell(xp: Namespace, x: Array, fed: Array, h: Array, c: Array) -> Sequence[Array]:
    write, keep, new, read = _lstm_gates(xp, x + fed)
    c = keep * c + write * new
    return read * xp.tanh(c), c


def _lstm_adjoint(
    xp: Namespace, x: Array, fed: Array, h: Array, c: Array, gh: Array, gc: Array
) -> Sequence[Array]:
    write, keep, new, read = _lstm_gates(xp, x + fed)
    shown: Array = xp.tanh(keep * c + write * new)
    gc = gc + gh * read * (1 - shown * shown)
    gates = [
        gc * new * write * (1 - write),
        gc * c * keep * (1 - keep),
        gc * write * (1 - new * new),
        gh * shown * read * (1 - read),
    ]
    total = xp.concat(gates, axis=1)
    return total, total, xp.zeros_like(h), gc * keep


def _gru_gates(xp: Namespace, x: Array, fed: Array) -> tuple[Array, ...]:
    two = 2 * x.shape[1] // 3
    reset, keep = _parts(_sigmoid(xp, x[:, :two] + fed[:, :two]), 2)
    return reset, keep, xp.tanh(x[:, two:] + reset * fed[:, two:])


def _gru_cell(xp: Namespace, x: Array, fed: Array, h: Array) -> Sequence[Array]:
    _, keep, new = _gru_gates(xp, x, fed)
    return (new + keep * (h - new),)


def _gru_adjoint(xp: Namespace, x: Array, fed: Array, h: Array, gh: Array) -> Sequence[Array]:
    reset, keep, new = _gru_gates(xp, x, fed)
    inner = gh * (1 - keep) * (1 - new * new)
    gates = [inner * _parts(fed, 3)[2] * reset * (1 - reset), gh * (h - new) * keep * (1 - keep)]
    return xp.concat([*gates, inner], axis=1), xp.concat([*gates, inner * reset], axis=1), gh * keep


class _Loop:
    """One run of a cell along `[B, S, ...]`, and the run back through it."""

    def __init__(
        self, xp: Namespace, x: Array, weight: Array, bias: Array, mask: Array, reverse: bool
    ) -> None:
        self.xp, self.mask, self.reverse = xp, mask, reverse
        self.x, self.weight, self.bias = (widened(xp, array) for array in (x, weight, bias))
        self.columns = xp.matrix_transpose(self.weight)
        self.order = range(x.shape[1])[:: -1 if reverse else 1]

    @uses_blas
    def states(self, cell: Cell, *first: Array) -> list[Array]:
        """Each part of the state after each step."""
        state, found = self._start(first), []
        for t in self.order:
            following = cell(self.xp, self.x[:, t, :], self._fed(state[0]), *state)
            found.append(state := self._where_real(t, following, state))
        return self._stacked(found, self.reverse)

    @uses_blas
    def gradients(self, adjoint: Cell, first: Any, states: Any, g: Any) -> list[Array]:
        """Those of `x`, the weight, the bias and each part of the first state."""
        xp, first = self.xp, self._start(first)
        before = [self._delayed(*pair) for pair in zip(first, states, strict=True)]
        hidden = xp.reshape(before[0], as_rows(before[0]))
        fed: Array = xp.reshape(self._fed(hidden), self.x.shape)
        carried: Sequence[Array] = [xp.zeros_like(part) for part in first]
        found, nothing = [], xp.zeros_like(fed[:, 0, :])
        for t in reversed(self.order):
            after = [so_far + part[:, t, :] for so_far, part in zip(carried, g, strict=True)]
            back = adjoint(xp, *(each[:, t, :] for each in (self.x, fed, *before)), *after)
            gx, g_fed, gh, *others = self._where_real(t, back, [nothing, nothing, *after])
            carried = [gh + g_fed @ self.weight, *others]
            found.append((gx, g_fed))
        gx, g_fed = self._stacked(found, not self.reverse)
        rows = xp.reshape(g_fed, as_rows(g_fed))
        return [gx, xp.matrix_transpose(rows) @ hidden, rows, *carried]  # the tape sums the rows

    def _start(self, first: Sequence[Array]) -> Sequence[Array]:
        xp, x = self.xp, self.x
        zeros = xp.zeros((x.shape[0], self.weight.shape[1]), dtype=x.dtype, device=x.device)
        return [zeros if part is None else widened(xp, part) for part in first]

    def _fed(self, h: Array) -> Array:
        product = h @ self.columns
        return product if self.bias is None else product + self.bias

    def _where_real(self, t: int, real: Sequence[Array], padding: Sequence[Array]) -> Any:
        if self.mask is None:
            return real
        pairs = zip(real, padding, strict=True)
        return [self.xp.where(self.mask[:, t : t + 1], *pair) for pair in pairs]

    def _stacked(self, steps: list[Any], backwards: bool) -> list[Array]:
        parts = zip(*(steps[::-1] if backwards else steps), strict=True)
        return [self.xp.stack(part, axis=1) for part in parts]

    def _delayed(self, first: Array, states: Array) -> Array:
        """A part of the state before each step."""
        first, states = first[:, None, :], widened(self.xp, states)
        pieces = [states[:, 1:, :], first] if self.reverse else [first, states[:, :-1, :]]
        return self.xp.concat(pieces, axis=1)


def _backward(adjoint: Cell, g: Any, out: Any, first: Any, *given: Any) -> list[Tensor]:
    loop = _Loop(g[0]._spec.xp, *map(unwrap, given))
    arrays = ([*map(unwrap, parts)] for parts in (first, out, g))
    return [*map(tensor, loop.gradients(adjoint, *arrays))]


def _lstm_gradients(
    g: Any, out: Any, x: Any, weight: Any, bias: Any, h: Any, c: Any, mask: Any, reverse: bool
) -> Any:
    return _backward(_lstm_adjoint, g, out, (h, c), x, weight, bias, mask, reverse)


def _gru_gradients(
    g: Any, out: Any, x: Any, weight: Any, bias: Any, h: Any, mask: Any, reverse: bool
) -> Any:
    return _backward(_gru_adjoint, [g], [out], [h], x, weight, bias, mask, reverse)


def _cost(out: Any, x: Any, weight: Any, **_: Any) -> Extent:
    return 2 * count(x) * dims_of(weight)[1]


@op(
    lambda reverse, **tensors: (_states(4, **tensors),) * 2,
    Does.COMPUTE,
    grad={("x", "weight", "bias", "h", "c"): _lstm_gradients},
    cost=_cost,
    dtype=like("x"),
)
def lstm(
    xp: Namespace,
    x: Tensor,
    /,
    weight: Tensor,
    bias: Tensor | None = None,
    h: Tensor | None = None,
    c: Tensor | None = None,
    *,
    mask: BoolTensor | None = None,
    reverse: bool = False,
) -> tuple[AnyTensor, AnyTensor]:
    """The hidden and the cell state of an LSTM after each step, both `[B, S, H]`.

    Args:
        x: `[B, S, 4H]`, what the input adds to the input, forget, cell and output gates:
            `linear(input, weight_ih, bias_ih)`.
        weight: `[4H, H]`, PyTorch's `weight_hh`.
        bias: `[4H]`, its `bias_hh`.
        h: `[B, H]`, the first hidden state, by default zeros.
        c: `[B, H]`, the first cell state, by default zeros.
        mask: `[B, S]`. A step where it is False leaves the state as it is.
        reverse: Whether to go from the last step to the first.

    >>> dt.nn.lstm(dt.zeros((Batch(2), Seq(5), 12)), dt.zeros((12, 3)))[0].dims
    (Batch(2), Seq(5), Const(3))
    """
    hidden, cells = _Loop(xp, x, weight, bias, mask, reverse).states(_lstm_cell, h, c)
    return narrowed(xp, hidden, x), narrowed(xp, cells, x)


@op(
    lambda reverse, **tensors: _states(3, **tensors),
    Does.COMPUTE,
    grad={("x", "weight", "bias", "h"): _gru_gradients},
    cost=_cost,
    dtype=like("x"),
)
def gru(
    xp: Namespace,
    x: Tensor,
    /,
    weight: Tensor,
    bias: Tensor | None = None,
    h: Tensor | None = None,
    *,
    mask: BoolTensor | None = None,
    reverse: bool = False,
) -> AnyTensor:
    """The state of a GRU after each step, `[B, S, H]`. See `lstm`.

    `x`, `weight` and `bias` have `3H` for the reset, update and new gates.

    >>> dt.nn.gru(dt.zeros((1, 2, 3)), dt.zeros((3, 1)), h=dt.ones((1, 1))).tolist()
    [[[0.5], [0.25]]]
    """
    (hidden,) = _Loop(xp, x, weight, bias, mask, reverse).states(_gru_cell, h)
    return narrowed(xp, hidden, x)
