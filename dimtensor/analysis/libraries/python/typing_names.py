"""The functions of `typing`."""

from __future__ import annotations

import ast
from dataclasses import replace

from dimtensor.analysis.declared import hinting, hints
from dimtensor.analysis.declared.assertions import assert_type
from dimtensor.analysis.declared.given import Maker
from dimtensor.analysis.libraries.natives import native
from dimtensor.analysis.machine import Machine
from dimtensor.analysis.reading.syntax import is_named
from dimtensor.analysis.state.values import Array, Call, Invalid, Value


@native("typing", "TypeVar TypeVarTuple")
def _variable(m: Machine, call: Call) -> Value:
    node, name = call.node, call.get(0)
    if not isinstance(node, ast.Call) or type(name) is not str:
        raise Invalid
    default = next((keyword.value for keyword in node.keywords if keyword.arg == "default"), None)
    scope, bound = m.frame.scope, call.kwargs.get("bound")
    variable = hinting.variable(m, name, is_named(node, "TypeVarTuple"), default, scope, node)
    # A quoted one may name a class that is generic in this very variable.
    if bound is not None and (type(bound) is not str or "Tensor" in bound):
        hinting.set_bound(variable, hinting.as_hint(m, bound, node, scope))
    return variable


@native("typing", "TypeAliasType")
def _alias(m: Machine, call: Call) -> Value:
    listed = call.kwargs.get("type_params", ())
    parameters = (
        tuple(v for v in listed if isinstance(v, hints.Variable)) if type(listed) is tuple else ()
    )
    return hints.Alias(
        hinting.as_hint(m, call.get(1, "value"), call.node, m.frame.scope), parameters
    )


@native("typing", "cast")
def _cast(m: Machine, call: Call) -> Value:
    hint = hinting.as_hint(m, call.get(0), call.node, m.frame.scope)
    if hint.has_shapes:
        return Maker(m, dict(m.frame.scope.types), False, "it was cast").value(hint)
    if isinstance(hint, hints.TensorHint) and hint.is_checked:  # a bare `IntTensor`
        return m.each(call.get(1), lambda v: replace(v, kind=hint.kind) if type(v) is Array else v)
    return call.get(1)


@native("typing", "assert_type")
def _assert_type(m: Machine, call: Call) -> Value:
    if m.is_checking:
        hint = hinting.as_hint(m, call.get(1), call.node, m.frame.scope)
        assert_type(m, call.get(0), hint, call.node)
    return call.get(0)


@native("typing", "reveal_type")
def _reveal_type(m: Machine, call: Call) -> Value:
    return call.get(0)
