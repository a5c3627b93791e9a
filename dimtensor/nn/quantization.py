"""Weights in 8 or 4 bits: which get how many, and what guides their rounding."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, TypeAlias, TypeVar

import numpy as np

from dimtensor import kernels
from dimtensor.compiler.compiling import uncompiled
from dimtensor.core.access import before_write
from dimtensor.core.parameter import Parameter
from dimtensor.core.tensor import Tensor
from dimtensor.kernels import Guide, Quantized
from dimtensor.nn.calibration import Inputs, inputs_of
from dimtensor.nn.dense import Embedding, Linear
from dimtensor.nn.module import Module
from dimtensor.nn.norms import LayerNorm, RMSNorm
from dimtensor.nn.sequences.attention import MultiheadAttention
from dimtensor.nn.stored import Stored
from dimtensor.system.interrupts import Uninterrupted

__all__ = ["quantize"]

M = TypeVar("M", bound=Module)

Example: TypeAlias = Tensor | tuple[Any, ...] | None

_BLOCK_WEIGHTS = 1 << 22  # rounded at a time; NumPy takes a step for each input of a block


def quantize(model: M, /, bits: int = 8, *, example: Example = None) -> M:
    """Round the matrices of the linear and attention layers to 8.5 or 4.5 bits a weight, in place.

    Every 32 weights of a row share a scale, and each is one of 255 or 16 levels. The native kernels
    keep them at that size, and `save` writes them so. To all other code they are float32 tensors,
    and one that is changed afterwards goes back to full size.

    Args:
        bits: With 4, a language model's head and a router of experts keep 8, and embeddings are
            rounded too.
        example: A typical input of the model, or a tuple of its arguments. Weights are then rounded
            so that their errors cancel on such inputs, which matters most at 4 bits. The
            bundled models have one of their own for that.

    >>> layer = dt.nn.Linear(2, 1, bias=False)
    >>> layer.weight[...] = dt.asarray([[127.0, 1.3]])
    >>> dt.nn.quantize(layer).weight.tolist()
    [[127.0, 1.0]]
    """
    found = rounded("quantize", uncompiled(model), bits, example, {})
    with Uninterrupted():
        for x in model.parameters():
            if isinstance(x, Parameter) and id(x) in found:
                before_write(x)
                x._hold(found[id(x)])
    return model


def check_bits(who: str, bits: object) -> None:
    if not isinstance(bits, int | np.integer) or bits not in kernels.GRIDS:
        raise ValueError(f"{who}: bits must be 8 or 4, not {bits!r}")


def rounded(
    who: str, model: object, bits: int, example: Example, arriving: Mapping[int, Stored]
) -> dict[int, Quantized]:
    """The new values of the weights that `quantize` changes, by id. The model is not touched.

    `arriving` has the weights whose values are still in a checkpoint.
    """
    if not isinstance(model, Module):
        raise TypeError(f"{who}: expected a Module, got {type(model).__name__}")
    check_bits(who, bits)
    heads = _heads(model)
    widths = _widths(model, int(bits), heads)
    chosen = {
        name: x
        for name, x in model.named_parameters()
        if id(x) in widths and isinstance(x, Parameter) and x.ndim == 2
    }
    for name, x in chosen.items():
        if x._spec.xp is not np:
            raise NotImplementedError(
                f"{who}: {x._spec.xp.title} cannot do this, as only the native kernels read "
                'quantized weights; model.to_device("cpu") moves a model to NumPy'
            )
        if x.dtype.itemsize > 4:
            raise TypeError(f"{who}: {name} is {x.dtype}; call model.astype(dt.float32) first")
    sources = {id(x): arriving.get(id(x)) or Stored.within(x) for x in model.state_dict().values()}
    chosen = {name: x for name, x in chosen.items() if sources[id(x)].bits > widths[id(x)]}
    seen = _inputs(who, model, bits, example, sources) if chosen else {}
    found = {}
    for name, x in chosen.items():
        guide = seen.pop(id(x)).guide() if id(x) in seen else _by_gains(heads.get(id(x)), sources)
        levels = found[id(x)] = Quantized(x.shape, widths[id(x)])
        for start, block in sources[id(x)].blocks(np.float32, _BLOCK_WEIGHTS):
            if not np.isfinite(block).all():
                raise ValueError(f"{who}: {name} holds NaN or an infinity")
            levels.write(start, *kernels.round_rows(block, levels.bits, guide))
    return found


def _heads(model: Module) -> dict[int, Any]:
    """The weights that score the rows of an embedding, by id, each with the norm before it.

    That is one which is tied to an embedding, or the last of the model if it has one's shape.
    """
    layers = model.modules()
    tables = [layer.weight for layer in layers if isinstance(layer, Embedding)]
    last = [layer for layer in layers if isinstance(layer, Linear)][-1:]
    heads: dict[int, Any] = {}
    norm = None
    for layer in layers:
        if isinstance(layer, LayerNorm | RMSNorm):
            norm = layer
        elif isinstance(layer, Linear):
            x, is_last = layer.weight, layer is last[0]
            if any(x is table or (is_last and x.shape == table.shape) for table in tables):
                fits = norm and norm.weight is not None and norm.weight.shape == x.shape[1:]
                heads[id(x)] = norm if fits else None
    return heads


def _widths(model: Module, bits: int, heads: Mapping[int, Any]) -> dict[int, int]:
    """The bits for each weight that is to be rounded, by its id."""
    layers = model.modules()
    products = [layer for layer in layers if isinstance(layer, Linear | MultiheadAttention)]
    widths = {id(x): bits for layer in products for x in layer._members().values()}
    if bits == 8:
        return widths
    scored = [x.weight.shape for x in products if isinstance(x, Linear) and id(x.weight) in heads]
    for layer in layers:
        if isinstance(layer, Embedding):  # without a head of its own, it may serve as one
            widths[id(layer.weight)] = bits if layer.weight.shape in scored else 8
    delicate = [getattr(layer, name, None) for layer in layers for name in type(layer)._delicate]
    kept = [id(layer.weight) for layer in delicate if isinstance(layer, Linear)]
    return widths | dict.fromkeys([*heads, *kept], 8)


def _inputs(
    who: str, model: Module, bits: int, example: Example, sources: Mapping[int, Stored]
) -> dict[int, Inputs]:
    """A module's `_exercise` runs what is worth watching of it, by default on its own example."""

    def run(twin: Any, *args: Any) -> None:
        (getattr(twin, "_exercise", twin) if len(args) <= 1 else twin)(*args)

    parts, args = [model], example if isinstance(example, tuple) else (example,)
    if example is None:
        parts, args = [x for x in model.modules() if bits == 4 and hasattr(x, "_exercise")], ()
    try:
        seen = {key: x for part in parts for key, x in inputs_of(part, sources, run, args).items()}
    except Exception as error:
        error.add_note(f"{who} was running a float64 copy of the model on an example")
        raise
    if example is not None and not seen:
        raise ValueError(
            f"{who}: the example cannot guide the rounding, as no linear layer gets anything from "
            "it but zeros, NaN or an empty tensor; give a typical input, or none"
        )
    return seen


def _by_gains(norm: Any, sources: Mapping[int, Stored]) -> Guide | None:
    """GPT-2's last norm makes three features a hundred times as large as the others."""
    if norm is None:
        return None
    vectors = [sources.get(id(getattr(norm, name, None))) for name in ("weight", "bias")]
    energy = sum(x.read(np.float64) ** 2 for x in vectors if x)
    if not 0 < (most := np.max(energy)) < np.inf:
        return None
    return Guide(np.asarray(energy / most + 1e-4, np.float32))
