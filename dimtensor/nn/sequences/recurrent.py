"""LSTM and GRU. `L` is the number of layers, and `Ways` that of directions.

A state has a row for each layer and direction, in that order, and the batch second.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Generic, Literal, cast, overload

from typing_extensions import TypeVar

import dimtensor as dt
from dimtensor.core.tensor import AnyTensor, BoolTensor, Tensor
from dimtensor.dims import Const, Dyn, Mul, Size
from dimtensor.nn import checks, defaults
from dimtensor.nn.dropping import dropout, probability
from dimtensor.nn.module import Module
from dimtensor.ops.neural.linear import linear
from dimtensor.ops.neural.recurrence import gru, lstm

__all__ = ["GRU", "LSTM"]

B = TypeVar("B")
S = TypeVar("S")
In = TypeVar("In", default=Dyn)
H = TypeVar("H", default=Dyn)
L = TypeVar("L", default=Const[1])
Ways = TypeVar("Ways", default=Const[1])


class _Recurrent(Module, Generic[In, H, L, Ways]):
    _gates: int

    def _build(
        self,
        input_size: Size[In],
        hidden_size: Size[H],
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = True,
        dropout: float = 0.0,
        bidirectional: bool = False,
    ) -> None:
        checks.batch_first(batch_first)
        checks.positive(self, input_size=input_size, hidden_size=hidden_size, num_layers=num_layers)
        self.input_size = input_size
        self.hidden_size = hidden_size
        self.num_layers: Size[L] = num_layers
        self.bias = bias
        self.dropout = probability(dropout)
        self.bidirectional = bidirectional
        self._ways: Size[Ways] = cast("Size[Ways]", 2 if bidirectional else 1)
        gates = self._gates * hidden_size
        for layer in range(num_layers):
            width = 2 * hidden_size if bidirectional else hidden_size  # 1 * would drop a name
            shapes: dict[str, tuple[int, ...]] = {
                "weight_ih": (gates, width if layer else input_size),
                "weight_hh": (gates, hidden_size),
            }
            shapes |= {"bias_ih": (gates,), "bias_hh": (gates,)} if bias else {}
            for suffix in self._suffixes(layer):
                for name, shape in shapes.items():
                    setattr(self, name + suffix, defaults.by_fan_in(shape, hidden_size))

    if TYPE_CHECKING:  # the weights' names, such as `weight_ih_l1_reverse`, follow the arguments

        def __getattr__(self, name: str) -> AnyTensor: ...

    def _suffixes(self, layer: int) -> list[str]:
        return [f"_l{layer}", f"_l{layer}_reverse"][: self._ways]

    def _states(self, *args: Any, **options: Any) -> tuple[Tensor, ...]:
        """Each part of the state after each step, of one layer in one direction."""
        raise NotImplementedError

    def _run(self, x: Tensor, first: Any, mask: BoolTensor | None) -> Any:
        """The output, and each part of the last state."""
        checks.expect(self, x, batch=None, length=None, input_size=self.input_size)
        batch, length, _ = x.dims
        rows = self.num_layers * self._ways
        for part in first:
            checks.expect(
                self, part, "the state", layers=rows, batch=batch, hidden=self.hidden_size
            )
        if mask is not None:
            checks.expect(self, mask, "the mask", batch=batch, length=length)
            x = _without_padding(x, mask)
        last: list[list[Tensor]] = []
        for layer in range(self.num_layers):
            x = dropout(x, self.dropout, self.training) if layer else x
            outputs: list[Tensor] = []
            for suffix in self._suffixes(layer):
                weight_ih, weight_hh = (getattr(self, f"weight_{n}h{suffix}") for n in "ih")
                bias_ih, bias_hh = (getattr(self, f"bias_{n}h{suffix}", None) for n in "ih")
                start, reverse = [part[len(last)] for part in first], bool(outputs)
                gates = linear(x, weight_ih, bias_ih)
                states = self._states(gates, weight_hh, bias_hh, *start, mask=mask, reverse=reverse)
                outputs.append(states[0])
                last.append([part[:, 0 if reverse else -1] for part in states])
            x = dt.concat(outputs, axis=-1) if self.bidirectional else outputs[0]
        stacked = (dt.stack(parts) for parts in zip(*last, strict=True))
        state = [part.realize((rows, batch, self.hidden_size)) for part in stacked]
        return x if mask is None else _without_padding(x, mask), *state


def _without_padding(x: Tensor, mask: BoolTensor) -> AnyTensor:
    if not isinstance(mask, BoolTensor):
        raise TypeError("the mask must be a BoolTensor, in which True marks a real step")
    return dt.where(mask[:, :, None], x, 0.0)


class LSTM(_Recurrent[In, H, L, Ways]):
    """Long short-term memory over sequences `[B, S, In]`, with PyTorch's weights.

    `dropout` applies between layers.

    >>> y, (h, c) = dt.nn.LSTM(3, 4, bidirectional=True)(dt.zeros((Batch(5), Seq(7), 3)))
    >>> y.dims, h.dims
    ((Batch(5), Seq(7), Const(8)), (Const(2), Batch(5), Const(4)))
    """

    _gates = 4

    @overload
    def __init__(
        self: LSTM[In, H, L, Const[1]],
        input_size: Size[In],
        hidden_size: Size[H],
        num_layers: Size[L] = 1,
        bias: bool = True,
        batch_first: Literal[True] = True,
        dropout: float = 0.0,
        bidirectional: Literal[False] = False,
    ) -> None: ...
    @overload
    def __init__(
        self: LSTM[In, H, L, Const[2]],
        input_size: Size[In],
        hidden_size: Size[H],
        num_layers: Size[L] = 1,
        bias: bool = True,
        batch_first: Literal[True] = True,
        dropout: float = 0.0,
        *,
        bidirectional: Literal[True],
    ) -> None: ...
    @overload
    def __init__(
        self: LSTM[In, H, L, Dyn],
        input_size: Size[In],
        hidden_size: Size[H],
        num_layers: Size[L] = 1,
        bias: bool = True,
        batch_first: Literal[True] = True,
        dropout: float = 0.0,
        bidirectional: bool = False,
    ) -> None: ...
    def __init__(self, *args: Any, **options: Any) -> None:
        self._build(*args, **options)

    def __call__(
        self,
        x: Tensor[B, S, In],
        hx: tuple[Tensor[Mul[L, Ways], B, H], Tensor[Mul[L, Ways], B, H]] | None = None,
        *,
        mask: BoolTensor[B, S] | None = None,
    ) -> tuple[
        Tensor[B, S, Mul[Ways, H]], tuple[Tensor[Mul[L, Ways], B, H], Tensor[Mul[L, Ways], B, H]]
    ]:
        """The last layer's hidden state at each step, and the last hidden and cell states.

        `hx` has the first ones, by default zeros. Where `mask` is False, a step is skipped and its
        output is zeros, so a padded row gives what it gives alone.
        """
        if hx is not None and not (isinstance(hx, tuple | list) and len(hx) == 2):
            raise TypeError("LSTM: the state must be a pair, (h, c)")
        y, h, c = self._run(x, hx or (), mask)
        return y, (h, c)

    def _states(self, *args: Any, **options: Any) -> tuple[Tensor, ...]:
        return lstm(*args, **options)


class GRU(_Recurrent[In, H, L, Ways]):
    """Gated recurrent units. It is as `LSTM`, but its state is one tensor.

    >>> dt.nn.GRU(3, 4, num_layers=2)(dt.zeros((Batch(5), 7, 3)))[1].dims
    (Const(2), Batch(5), Const(4))
    """

    _gates = 3

    @overload
    def __init__(
        self: GRU[In, H, L, Const[1]],
        input_size: Size[In],
        hidden_size: Size[H],
        num_layers: Size[L] = 1,
        bias: bool = True,
        batch_first: Literal[True] = True,
        dropout: float = 0.0,
        bidirectional: Literal[False] = False,
    ) -> None: ...
    @overload
    def __init__(
        self: GRU[In, H, L, Const[2]],
        input_size: Size[In],
        hidden_size: Size[H],
        num_layers: Size[L] = 1,
        bias: bool = True,
        batch_first: Literal[True] = True,
        dropout: float = 0.0,
        *,
        bidirectional: Literal[True],
    ) -> None: ...
    @overload
    def __init__(
        self: GRU[In, H, L, Dyn],
        input_size: Size[In],
        hidden_size: Size[H],
        num_layers: Size[L] = 1,
        bias: bool = True,
        batch_first: Literal[True] = True,
        dropout: float = 0.0,
        bidirectional: bool = False,
    ) -> None: ...
    def __init__(self, *args: Any, **options: Any) -> None:
        self._build(*args, **options)

    def __call__(
        self,
        x: Tensor[B, S, In],
        hx: Tensor[Mul[L, Ways], B, H] | None = None,
        *,
        mask: BoolTensor[B, S] | None = None,
    ) -> tuple[Tensor[B, S, Mul[Ways, H]], Tensor[Mul[L, Ways], B, H]]:
        y, h = self._run(x, () if hx is None else (hx,), mask)
        return y, h

    def _states(self, *args: Any, **options: Any) -> tuple[Tensor, ...]:
        return (gru(*args, **options),)
