"""The layers of einops, for PyTorch."""

from __future__ import annotations

from typing import Any

from dimtensor.analysis.libraries.einops.functions import einops, rearrange, reduce, transformed
from dimtensor.analysis.libraries.table import Sizes
from dimtensor.dims import ShapeError
from dimtensor.shapes.rules.basics import as_size, floating
from dimtensor.shapes.rules.einsum import pattern_text
from dimtensor.shapes.rules.shaping.rearranging import Verb, items_of, names_in, parsed
from dimtensor.shapes.spec import Kind, Spec
from dimtensor.shapes.unknown import Extent, Undecided


def _kept(pattern: Any, verb: Verb | None, axes_lengths: dict[str, Extent]) -> dict[str, Any]:
    """The sizes as attributes. As in einops, a bad pattern is refused when the layer is made."""
    try:
        if verb and isinstance(pattern, str):
            parsed(pattern, verb)
    except ShapeError as error:
        raise ShapeError(f"in {pattern!r}, {error}") from None
    return {"axis_names": " ".join(axes_lengths), "lengths": tuple(axes_lengths.values())}


def _sizes(axis_names: Any, lengths: Any) -> dict[str, Extent]:
    names = pattern_text(axis_names).split()
    if not isinstance(lengths, tuple) or len(lengths) != len(names):
        raise Undecided
    return dict(zip(names, lengths, strict=True))


def _rearrange(input: Spec, *, pattern: Any, axis_names: Any, lengths: Sizes) -> Spec:
    return rearrange(input, pattern, **_sizes(axis_names, lengths))


@einops.layer("layers.torch.Rearrange", _rearrange)
def rearrange_layer(pattern: Any, **axes_lengths: Extent) -> dict[str, Any]:
    return _kept(pattern, "rearrange", axes_lengths)


def _reduce(input: Spec, *, pattern: Any, reduction: Any, axis_names: Any, lengths: Sizes) -> Spec:
    return reduce(input, pattern, reduction, **_sizes(axis_names, lengths))


@einops.layer("layers.torch.Reduce", _reduce)
def reduce_layer(pattern: Any, reduction: Any, **axes_lengths: Extent) -> dict[str, Any]:
    reduces = isinstance(reduction, str) and reduction not in ("rearrange", "repeat")
    return _kept(pattern, "reduce" if reduces else None, axes_lengths)


def _mix(input: Spec, *, pattern: Any, axis_names: Any, lengths: Sizes) -> Spec:
    """The input is reduced to the axes that stay, and those are repeated along the new ones."""
    left, _, right = pattern_text(pattern).partition("->")
    sizes, old, new = _sizes(axis_names, lengths), items_of(left), names_in(items_of(right))
    staying = " ".join(name for name in names_in(old) if name in new)
    if 1 in input.dims or 1 in sizes.values():  # between the input and the weight, a 1 stretches
        raise Undecided
    given = {name: size for name, size in sizes.items() if name in names_in(old)}
    kept = transformed(input, f"{left}-> {staying}", given, "reduce")
    added = {name: size for name, size in sizes.items() if name not in given}
    return Spec(
        transformed(kept, f"{staying} ->{right}", added, "repeat").dims, floating(kept.kind)
    )


@einops.layer("layers.torch.EinMix", _mix)
def mix_layer(
    pattern: Any, weight_shape: Any, bias_shape: Any = None, **axes_lengths: Extent
) -> dict[str, Any]:
    names = pattern_text(weight_shape).split()
    if missing := [name for name in names if name.isidentifier() and name not in axes_lengths]:
        raise ShapeError(f"the weight's axis {missing[0]!r} needs a size, as in {missing[0]}=2")
    weight = Spec([as_size(axes_lengths.get(name, 1)) for name in names], Kind.FLOAT)
    return _kept(pattern, None, axes_lengths) | {"weight": weight}
