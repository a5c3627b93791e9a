"""The recurrent layers and their cells."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from dimtensor.analysis.libraries.torch.attention import sequence
from dimtensor.analysis.libraries.torch.conventions import flag, has_shape, ranked, torch
from dimtensor.analysis.libraries.torch.dense import Attributes
from dimtensor.shapes.rules.basics import unify
from dimtensor.shapes.spec import Kind, Spec
from dimtensor.shapes.unknown import UNKNOWN, Extent


def _state(given: Any, dims: Sequence[Extent], name: str = "the hidden state") -> Spec:
    has_shape(given, dims, name, "its batch is second, even with batch_first" * (len(dims) > 2))
    return Spec(dims, Kind.FLOAT)


def _states(hx: Any, hidden: Sequence[Extent], cell: Sequence[Extent]) -> tuple[Spec, Spec]:
    h, c = hx if isinstance(hx, tuple | list) and len(hx) == 2 else (None, None)
    return _state(h, hidden), _state(c, cell, "the cell state")


def _recurrent(
    input: Spec,
    hx: Any = None,
    *,
    input_size: Extent,
    hidden_size: Extent,
    num_layers: Extent,
    batch_first: Any,
    bidirectional: Any,
    proj_size: Extent,
    mode: Any,
) -> tuple[Spec, Any]:
    batch, _ = sequence(input, input_size, flag(batch_first), "the input")
    directions = 1 + flag(bidirectional)
    width = (proj_size or hidden_size) if isinstance(proj_size, int) else UNKNOWN
    output = Spec([*input.dims[:-1], directions * width], Kind.FLOAT)
    leading = [directions * num_layers, *batch]
    if mode == "LSTM":
        return output, _states(hx, [*leading, width], [*leading, hidden_size])
    return output, _state(hx, [*leading, width])


@torch.layer("nn.LSTM", _recurrent)
def lstm(
    input_size: Extent,
    hidden_size: Extent,
    num_layers: Extent = 1,
    bias: Any = True,
    batch_first: Any = False,
    dropout: Any = 0.0,
    bidirectional: Any = False,
    proj_size: Extent = 0,
    **_: Any,
) -> Attributes:
    return {"mode": "LSTM"}


@torch.layer("nn.GRU", _recurrent)
def gru(
    input_size: Extent,
    hidden_size: Extent,
    num_layers: Extent = 1,
    bias: Any = True,
    batch_first: Any = False,
    dropout: Any = 0.0,
    bidirectional: Any = False,
    **_: Any,
) -> Attributes:
    return {"mode": "GRU", "proj_size": 0}


@torch.layer("nn.RNN", _recurrent)
def rnn(
    input_size: Extent,
    hidden_size: Extent,
    num_layers: Extent = 1,
    nonlinearity: Any = "tanh",
    bias: Any = True,
    batch_first: Any = False,
    dropout: Any = 0.0,
    bidirectional: Any = False,
    **_: Any,
) -> Attributes:
    relu = isinstance(nonlinearity, str) and nonlinearity == "relu"
    return {"mode": "RNN_RELU" if relu else "RNN_TANH", "proj_size": 0}


def _cell(input: Spec, hx: Any = None, *, input_size: Extent, hidden_size: Extent) -> Spec:
    *batch, width = ranked(input, 1, 2)
    unify(width, input_size, "the input's last dim and input_size")
    return _state(hx, [*batch, hidden_size])


def _lstm_cell(
    input: Spec, hx: Any = None, *, input_size: Extent, hidden_size: Extent
) -> tuple[Spec, Spec]:
    dims = _cell(input, input_size=input_size, hidden_size=hidden_size).dims
    return _states(hx, dims, dims)


@torch.layer("nn.RNNCell nn.GRUCell", _cell)
@torch.layer("nn.LSTMCell", _lstm_cell)
def cell(input_size: Extent, hidden_size: Extent, *_: Any, **__: Any) -> None:
    return None
