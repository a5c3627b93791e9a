"""The rule of `realize`, the one checked cast."""

from __future__ import annotations

from typing import Any

from dimtensor.dims import DynDim, ShapeError
from dimtensor.shapes.algebra import Symbol, as_atom, symbols
from dimtensor.shapes.binding import Bindings, align, name_of
from dimtensor.shapes.cases import warnings
from dimtensor.shapes.rules.basics import as_shape, tensor_spec
from dimtensor.shapes.spec import Kind, KindError, Run, Spec, show
from dimtensor.shapes.unknown import SOMETHING, Extent, Undecided


def realize(x: Any, target: Any) -> Spec:
    """`x` with the dims of `target`: an annotation's spec, or a tuple of sizes.

    Only sizes are compared, so any name may become any other, and a size that is not known passes.
    """
    x = tensor_spec(x)
    if isinstance(target, Spec):
        return Spec(_as_annotated(x, target), _kind(x.kind, target.kind))
    if target is SOMETHING:
        raise Undecided
    if not isinstance(target, tuple | list):
        raise KindError("the target is a type, as Tensor[Batch, Const[3]], or a tuple of sizes")
    sizes = as_shape(target)
    for axis, (have, want) in enumerate(zip(x.dims, align(sizes, x.rank), strict=True)):
        if isinstance(have, int) and isinstance(want, int) and have != want:
            raise ShapeError(f"axis {axis} is {show(have)}, not {show(want)}")
    return Spec(sizes, x.kind)


def _kind(have: Kind, want: Kind) -> Kind:
    if Kind.ANY not in (have, want) and have is not want:
        names = f"{have.name.lower()}, not {want.name.lower()}"
        raise KindError(f"the dtype is {names}; realize never converts, astype does")
    return have if want is Kind.ANY else want


def _as_annotated(x: Spec, target: Spec) -> list[Extent]:
    running = warnings() is None
    if running:
        _refuse_type_variables(target)
    bindings = Bindings()
    dims: list[Extent] = []
    for axis, (have, want) in enumerate(zip(x.dims, align(target.dims, x.rank), strict=True)):
        if isinstance(have, int):
            bindings.match(want.item if isinstance(want, Run) else want, int(have), f"axis {axis}")
        if isinstance(want, Run):
            want = have
        elif running and isinstance(have, int) and not isinstance(want, int):
            name = name_of(atom) if isinstance(atom := as_atom(want), Symbol) else None
            want = (name or DynDim)(have)
        dims.append(want)
    return dims


def _refuse_type_variables(target: Spec) -> None:
    pattern: tuple[Any, ...] = target.dims
    names = [run.label() for run in pattern if isinstance(run, Run) and run.name]
    names += sorted(s.name for dim in pattern for s in symbols(dim) if not name_of(s))
    if names:
        hint = "in generic code, pass the sizes: x.realize((n, d))"
        raise KindError(f"{names[0]} is a type variable, which has no value at run time; {hint}")
