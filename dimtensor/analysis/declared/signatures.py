"""A function's annotations, and the binding of a call's arguments to its parameters."""

from __future__ import annotations

import ast
from dataclasses import dataclass, field

from dimtensor.analysis.declared import hinting
from dimtensor.analysis.declared.hints import ANY, Hint
from dimtensor.analysis.language.modules import aged
from dimtensor.analysis.machine import Machine
from dimtensor.analysis.ops.operands import has_stretch, spelled_out
from dimtensor.analysis.reading.syntax import parameters
from dimtensor.analysis.state.paths import Dead
from dimtensor.analysis.state.values import (
    MISSING,
    Call,
    Dict,
    Function,
    Invalid,
    Many,
    Scope,
    Unknown,
    Value,
    is_stretch,
)


@dataclass
class Parameter:
    name: str
    hint: Hint
    default: ast.expr | None
    scope: Scope
    _value: Value = MISSING

    def default_value(self, m: Machine) -> Value:
        if self._value is MISSING and self.default is not None:
            if isinstance(self.default, ast.Constant):
                self._value = self.default.value
            else:
                self._value = Unknown("it is a default that refers to its own function")
                try:
                    with m.apart(self.scope) as other:
                        self._value = aged(other.evaluate(self.default, self.scope))
                except Dead:
                    pass
        return self._value


@dataclass
class Signature:
    named: list[Parameter]
    positional: int
    """How many of them can be passed by position."""
    star: Parameter | None = None
    stars: Parameter | None = None
    result: Hint = ANY
    has_shapes: bool = field(init=False)
    names: list[str] = field(init=False)

    def __post_init__(self) -> None:
        listed = [*self.named, *filter(None, [self.star])]
        self.has_shapes = self.result.has_shapes or any(p.hint.has_shapes for p in listed)
        self.names = [parameter.name for parameter in self.named]


def read(m: Machine, function: Function) -> Signature:
    """Evaluate a function's annotations, and report those that are malformed."""
    node, scope = function.node, function.scope

    def parameter(arg: ast.arg, default: ast.expr | None = None) -> Parameter:
        return Parameter(arg.arg, hinting.read(m, arg.annotation, scope), default, scope)

    arguments = node.args
    return Signature(
        [parameter(arg, default) for arg, default in parameters(arguments)],
        len(arguments.posonlyargs) + len(arguments.args),
        parameter(arguments.vararg) if arguments.vararg else None,
        parameter(arguments.kwarg) if arguments.kwarg else None,
        hinting.read(m, getattr(node, "returns", None), scope),
    )


def signature_of(m: Machine, function: Function) -> Signature:
    if function.signature is None:
        function.signature = Signature([], 0)  # an annotation may call the function
        with m.apart(function.scope) as other:
            function.signature = read(other, function)
    found: Signature = function.signature
    return found


def bind(m: Machine, signature: Signature, call: Call) -> tuple[dict[str, Value], set[str]]:
    """The arguments by name, and the parameters whose arguments are not known.

    One that is in neither has its default. Raises `Invalid` if the call does not fit.
    """
    args, names = call.args, signature.names
    certain = len(args)
    if has_stretch(args):
        args = spelled_out(m, args)
        certain = next((place for place, arg in enumerate(args) if is_stretch(arg)), len(args))
    bound = dict(zip(names[: min(certain, signature.positional)], args, strict=False))
    rest = args[len(bound) :]
    if signature.star:
        bound[signature.star.name] = (
            rest if len(bound) == signature.positional else (Many(Unknown("")),) * bool(rest)
        )
    elif certain > signature.positional:
        raise Invalid
    extra = []
    for name, value in call.kwargs.items():
        if name in names and name not in bound:
            bound[name] = value
        elif signature.stars:
            extra.append((name, value))
        else:
            raise Invalid
    unsure = set(names if call.more else names[: signature.positional] if rest else ())
    unsure.difference_update(bound)
    if signature.stars:
        others = [Many((Unknown(""), Unknown("it came through **")))] * call.more
        bound[signature.stars.name] = Dict((*others, *extra))
    for parameter in signature.named:
        if parameter.default is None and not (parameter.name in bound or parameter.name in unsure):
            raise Invalid
    return bound, unsure
