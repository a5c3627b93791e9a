"""PyTorch's packed sequences. Each is known by its padded tensor, with time first."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from dimtensor.analysis.libraries.natives import native, new_object, open_class
from dimtensor.analysis.machine import Machine
from dimtensor.analysis.ops.operands import as_extent
from dimtensor.analysis.state.values import Array, Call, Instance, Invalid, Value
from dimtensor.shapes.spec import Kind, Run
from dimtensor.shapes.unknown import UNKNOWN

_PACKED = open_class("<PackedSequence>")
_PADDED = "<padded>"


def is_packed(m: Machine, value: Value) -> bool:
    return type(value := m.narrow(value)) is Instance and value.cls is _PACKED


def _padded(m: Machine, packed: Value) -> tuple[Array, tuple[Value, ...]]:
    padded = m.narrow(packed).slots.get(_PADDED) if is_packed(m, packed) else None
    if type(padded) is not Array:
        raise Invalid
    return padded, m.resolve_all(padded.dims)


@native("torch.nn.utils.rnn", "pack_padded_sequence")
def _pack(m: Machine, call: Call) -> Value:
    tensor, batch_first = (
        m.narrow(call.get(0, "input")),
        m.narrow(call.get(2, "batch_first", False)),
    )
    if type(tensor) is not Array or call.more:
        return m.unknown("what is packed is not known")
    dims = m.resolve_all(tensor.dims)
    if Run in map(type, dims[:2]) or len(dims) < 2:  # a recurrent layer will take three axes
        is_whole = len(dims) > 1 and type(dims[-1]) is not Run and type(dims[0]) is Run
        if not is_whole:
            return m.unknown(tensor.reason)
        dims = (m.size(is_axis=True), m.size(is_axis=True), m.run(), dims[-1])
    batch = dims[not batch_first] if type(batch_first) is bool else m.size(is_axis=True)
    padded = replace(tensor, dims=(m.size("longest", is_axis=True), batch, *dims[2:]))
    return new_object(m, _PACKED, **{_PADDED: padded})


@native("torch.nn.utils.rnn", "pad_packed_sequence")
def _pad(m: Machine, call: Call) -> Value:
    padded, (length, batch, *rest) = _padded(m, call.get(0, "sequence"))
    batch_first, total = (
        m.narrow(call.get(1, "batch_first", False)),
        call.get(3, "total_length", None),
    )
    if total is not None:
        size = as_extent(m, total)
        length = m.size(is_axis=True) if size is None or size is UNKNOWN else size
    leading = (batch, length) if batch_first else (length, batch)
    if type(batch_first) is not bool or call.more:
        leading = m.size(is_axis=True), m.size(is_axis=True)
    return replace(padded, dims=(*leading, *rest)), Array((batch,), Kind.INT, "torch")


def through(m: Machine, call: Call, layer: Callable[[Call], Value]) -> Value:
    """The result of a recurrent layer for a packed input, on which `batch_first` has no effect."""
    named = {name: value for name, value in call.kwargs.items() if name != "input"}
    args = (call.get(0), _padded(m, call.get(1, "input"))[0], *call.args[2:])

    def packed(result: Value) -> Value:
        if type(result) is not tuple:
            return result
        return new_object(m, _PACKED, **{_PADDED: result[0]}), result[1]

    return m.each(layer(Call(call.node, args, named | {"batch_first": False}, call.more)), packed)
