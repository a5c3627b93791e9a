"""The arguments of a function that is checked by itself: any that its signature allows."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable
from typing import Any

from dimtensor.analysis.declared import hints
from dimtensor.analysis.declared.given import Maker
from dimtensor.analysis.declared.hints import Hint, TensorHint
from dimtensor.analysis.declared.signatures import Parameter, Signature
from dimtensor.analysis.language import shaped
from dimtensor.analysis.machine import Machine
from dimtensor.analysis.state.agreement import set_apart
from dimtensor.analysis.state.origins import Standing, origin_of
from dimtensor.analysis.state.values import (
    MISSING,
    Array,
    Dict,
    Instance,
    Many,
    Scope,
    Unknown,
    Value,
)
from dimtensor.shapes.algebra import Symbol, as_atom

TWINS = "<twins>"
"""What an object keeps the parameters of its constructor under that get the value of another."""


def give(m: Machine, scope: Scope, signature: Signature, receiver: Value) -> tuple[Value, ...]:
    """Give each parameter a value. The result is those values, but for a plain receiver."""
    assert scope.function is not None
    maker, named = Maker(m, scope.types, True), signature.named
    own = named[0] if receiver is not MISSING and signature.positional else None
    for parameter in sorted(named, key=_tells_less):
        if parameter is own and not isinstance(own.hint, TensorHint):
            scope.slots[own.name] = receiver
        else:
            default = parameter.default_value(m)
            value = maker.value(parameter.hint, parameter.name, default)
            if scope.function.name == "__init__" and not parameter.hint.has_shapes:
                value = m.defaults.choose(parameter.name, default, value)
            scope.slots[parameter.name] = value
    if own and type(first := scope.slots[own.name]) is Array:
        first.source = receiver
        shaped.give_self(m, scope.function.node, first, getattr(own.hint, "cls", None))
    if scope.function.name == "__init__" and type(receiver) is Instance:
        scope.slots |= {name: scope.slots[other] for name, other in receiver.lazy[TWINS].items()}
    if signature.star:
        rest = hints.TupleHint((Many(signature.star.hint),))
        scope.slots[signature.star.name] = maker.value(rest, signature.star.name)
    if signature.stars:
        unknown = Unknown(f"it came through **{signature.stars.name}")
        scope.slots[signature.stars.name] = Dict((Many((unknown, unknown)),))
    _set_names_apart(scope, signature)
    callables = (p.hint for p in named if isinstance(p.hint, hints.CallableHint))
    typed = (signature.result, *filter(hints.is_ours, callables))
    for variable in (variable for hint in typed for variable in hint.variables):
        maker.dims((variable.dim,), "", Standing.RIGID)
    values = tuple(scope.slots[parameter.name] for parameter in named)
    return values[1:] if own and type(values[0]) is not Array else values


def _tells_less(parameter: Parameter) -> tuple[bool, bool]:
    """A name takes its standing where it first occurs, so what may be None or 1 comes last."""
    may_stretch = any(getattr(part, "lax", ()) for part in hints.walk(parameter.hint))
    return isinstance(parameter.hint, hints.UnionHint), may_stretch


def _set_names_apart(scope: Scope, signature: Signature) -> None:
    # A name that only one optional argument has is a blank, as n is in `mask: "b n" | None`.
    listed = [parameter.hint for parameter in signature.named]
    uses = Counter(key for hint in (*listed, signature.result) for key in _keys(hint))
    optional = [hint for hint in listed if hints.NONE in getattr(hint, "options", ())]
    blanks = {key for hint in optional for key in _keys(hint) if uses[key] == 1}
    names = [size for key, size in scope.types.items() if key not in blanks]
    set_apart(filter(_is_a_name, names), but_akin=True)
    ints = [p.name for p in signature.named if p.hint is hints.INT]
    set_apart(scope.slots[name] for name in ints if (name, False) in uses)


def _keys(hint: Hint) -> list[Hashable]:
    return [hints.key_of(part) for dim in hints.dims_in(hint) for part in hints.variables_in(dim)]


def _is_a_name(size: Any) -> bool:
    return isinstance(part := as_atom(size), Symbol) and origin_of(part).standing is Standing.NAMED
