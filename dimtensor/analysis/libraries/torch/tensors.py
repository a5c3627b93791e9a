"""What a tensor tells of itself, and its conversions."""

from __future__ import annotations

from typing import Any

from dimtensor.analysis.libraries.torch.conventions import like, single, torch, within
from dimtensor.shapes.rules.basics import need_rank, product
from dimtensor.shapes.rules.elementwise import real_part
from dimtensor.shapes.spec import Kind, Run, Spec
from dimtensor.shapes.unknown import SOME_FLOAT, SOMETHING, UNKNOWN, Extent, Undecided


@torch.method("stride")
def stride(input: Spec, dim: Any = None) -> Extent | tuple[Extent, ...]:
    return (UNKNOWN,) * input.rank if dim is None else UNKNOWN


@torch.function("numel", method=True)
@torch.method("nelement")
def numel(input: Spec) -> Extent:
    return product(input.dims)


def _number(kind: Kind) -> Any:
    return {Kind.INT: UNKNOWN, Kind.FLOAT: SOME_FLOAT}.get(kind, SOMETHING)


@torch.method("item")
def item(input: Spec) -> Any:
    single(input)
    return _number(input.kind)


@torch.method("tolist")
def tolist(input: Spec) -> Any:
    items = _number(input.kind)
    for _ in input.dims:
        items = [Run(items)]
    return items


@torch.function("clone detach detach_ conj conj_physical resolve_conj resolve_neg", method=True)
@torch.function("nn.Parameter nn.Buffer autograd.Variable")
@torch.method("contiguous cpu cuda xpu pin_memory share_memory_ requires_grad_ to_dense coalesce")
@torch.method("zero_ fill_ fill_diagonal_ normal_ uniform_ random_ bernoulli_ exponential_")
@torch.method("geometric_ cauchy_ log_normal_")
def unchanged(data: Spec, *_: Any, **__: Any) -> Spec:
    return like(data)


@torch.function(within("nn.init", "uniform_ normal_ trunc_normal_ constant_ ones_ zeros_"))
def initialized(tensor: Spec, *_: Any, **__: Any) -> Spec:
    return like(tensor)


@torch.function(within("nn.init", "xavier_uniform_ xavier_normal_ orthogonal_"))
@torch.function(within("nn.init", "kaiming_uniform_ kaiming_normal_"))
def initialized_by_fan(tensor: Spec, *_: Any, **__: Any) -> Spec:
    if 0 not in tensor.dims:
        need_rank(tensor, 2, "the tensor")
    return like(tensor)


@torch.attribute("data")
def data(input: Spec) -> Spec:
    return like(input)


@torch.attribute("real imag")
@torch.function("real imag")
def part(input: Spec) -> Spec:
    return like(input, real_part(input.kind))


def _enter_cast(names: str, kind: Kind) -> None:
    @torch.method(names)
    def cast(input: Spec, **_: Any) -> Spec:
        return like(input, kind)


_enter_cast("bool", Kind.BOOL)
_enter_cast("long int short char", Kind.INT)
_enter_cast("byte", Kind.ANY)
_enter_cast("float double half bfloat16", Kind.FLOAT)
_enter_cast("cfloat cdouble", Kind.COMPLEX)


@torch.method("to")
def to(input: Spec, *targets: Any, dtype: Any = None, other: Any = None, **_: Any) -> Spec:
    """A target is a device, a dtype, or a tensor that has both."""
    given = [dtype, other, *targets[:2]]
    for target in given:
        if isinstance(target, Kind | Spec):
            return like(input, target if isinstance(target, Kind) else target.kind)
    return like(input, Kind.ANY if any(target is SOMETHING for target in given) else None)


@torch.method("type_as")
def type_as(input: Spec, other: Any) -> Spec:
    return like(input, other.kind if isinstance(other, Spec) else Kind.ANY)


@torch.method("type")
def type_(input: Spec, dtype: Any = None, *_: Any, **__: Any) -> Spec:
    if dtype is None:
        raise Undecided  # the name of the type
    return like(input, dtype if isinstance(dtype, Kind) else Kind.ANY)


@torch.kit("finfo", {})
def float_limits(type: Any = None) -> dict[str, Any]:
    return dict.fromkeys(("min", "max", "eps", "tiny", "smallest_normal", "resolution"), SOME_FLOAT)


@torch.kit("iinfo", {})
def int_limits(type: Any) -> dict[str, Any]:
    return {"min": UNKNOWN, "max": UNKNOWN}
