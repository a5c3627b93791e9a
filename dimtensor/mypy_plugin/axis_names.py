"""The names in jaxtyping's strings. They are fixed in a function's body, and free at each call."""

from __future__ import annotations

from collections.abc import Sequence

from mypy.expandtype import expand_type
from mypy.nodes import (
    Expression,
    RefExpr,
)
from mypy.types import (
    AnyType,
    CallableType,
    Instance,
    Parameters,
    ProperType,
    Type,
    TypeOfAny,
    TypeVarId,
    TypeVarLikeType,
    TypeVarTupleType,
    TypeVarType,
    UnpackType,
    get_proper_type,
    get_proper_types,
)

from dimtensor.mypy_plugin import dimtypes as dims
from dimtensor.mypy_plugin.dimtypes import axis_name
from dimtensor.mypy_plugin.internals import Checker, instance
from dimtensor.mypy_plugin.shaped import parts, rewrite


def names_in(typ: Type) -> set[str]:
    return {name for part in parts(typ) if (name := axis_name(part))}


def without_names(typ: Type, names: set[str]) -> Type:
    """`typ` with Dyn in place of some names."""
    return rewrite(typ, lambda t: dims.dyn() if axis_name(t) in names else None) if names else typ


def generalize(signature: CallableType, receiver: Type | None = None) -> CallableType:
    """A signature with a type variable for each name, as each call binds the names anew.

    Names in the receiver's own type are the caller's, and stay, unless it wraps a function.
    """
    names = sorted(names_in(signature) - (_callers_names(receiver) if receiver else set()))
    if not names:
        return signature
    variables = {name: _variable(name, i + 1) for i, name in enumerate(names)}

    def replace(part: ProperType) -> Type | None:
        if not isinstance(part, UnpackType):
            return variables.get(axis_name(part) or "")
        packed = get_proper_type(part.type)
        name = axis_name(get_proper_type(packed.args[0])) if isinstance(packed, Instance) else None
        return UnpackType(variables[name]) if name and name in variables else None

    general = get_proper_type(rewrite(signature, replace))
    assert isinstance(general, CallableType)
    return general.copy_modified(variables=[*signature.variables, *variables.values()])


def _callers_names(receiver: Type) -> set[str]:
    functions = [part for part in parts(receiver) if isinstance(part, CallableType | Parameters)]
    return names_in(receiver).difference(*(names_in(t) for f in functions for t in f.arg_types))


def passed_on(
    checker: Checker, signature: CallableType, actuals: Sequence[Sequence[Expression]]
) -> CallableType:
    """The signature of `map` or its like, given a function whose names mypy would take as fixed."""
    for i, formal in enumerate(get_proper_types(signature.arg_types)):
        if not isinstance(formal, CallableType) or formal.param_spec() or len(actuals[i]) != 1:
            continue
        result, (expr,) = get_proper_type(formal.ret_type), actuals[i]
        if not isinstance(result, TypeVarType) or not isinstance(expr, RefExpr):
            continue
        given = checker.as_callable(checker.infer(expr), expr)
        if given and not given.variables and (names := names_in(given)):
            solved = expand_type(signature, {result.id: without_names(given.ret_type, names)})
            formals = [dims.dyn() if at == i else typ for at, typ in enumerate(solved.arg_types)]
            rest = [variable for variable in signature.variables if variable.id != result.id]
            return solved.copy_modified(formals, variables=rest)
    return signature


def _variable(name: str, number: int) -> TypeVarLikeType:
    identity = TypeVarId(-number, namespace="jaxtyping")
    anything, no_default = instance("builtins.object"), AnyType(TypeOfAny.from_omitted_generics)
    if not name.startswith("*"):
        return TypeVarType(name, name, identity, [], anything, no_default)
    fallback = instance("builtins.tuple", [anything])
    return TypeVarTupleType(name[1:], name[1:], identity, fallback, fallback, no_default)
