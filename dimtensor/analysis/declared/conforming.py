"""Declarations that must agree with each other, in code that is written for dimtensor: a default
with its annotation, and a method with the one that it overrides."""

from __future__ import annotations

import ast
from typing import Any

from dimtensor.analysis.declared import hints, solving
from dimtensor.analysis.declared.given import Maker
from dimtensor.analysis.declared.hints import Solution
from dimtensor.analysis.declared.signatures import Parameter, Signature, signature_of
from dimtensor.analysis.declared.solving import Solver
from dimtensor.analysis.language import classes, construction
from dimtensor.analysis.language.functions import known_variables
from dimtensor.analysis.machine import Machine
from dimtensor.analysis.state.values import Array, Class, Function, Instance


def check_defaults(m: Machine, parameters: list[Parameter], known: Solution) -> None:
    """A default need only fit some sizes of the variables that each call solves anew."""
    for parameter in parameters:
        node, hint = parameter.default, parameter.hint
        if node and hints.is_ours(hint) and type(value := parameter.default_value(m)) is Array:
            solving.check(m, node, hint, value, f"the default of {parameter.name}", known)


def check_fields(m: Machine, cls: Class) -> None:
    """The values that a class's body gives its annotated attributes."""
    fields = {one.name: one for one in construction.record_signature(m, cls).named if cls.record}
    own = []
    for name, (statement, is_field) in classes.survey(cls).annotations.items():
        if is_field and statement.value and (declared := classes.declared(m, cls, name)):
            scope: Any = cls.scope
            own.append(fields.get(name) or Parameter(name, declared[0], statement.value, scope))
    check_defaults(m, own, {})


def check_parameters(
    m: Machine, method: Function, signature: Signature, instance: Instance
) -> None:
    """A method must take whatever the method that it overrides does."""
    assert method.owner is not None
    base = classes.find(m, method.owner, method.name, after=method.owner)[0]
    if type(base) is not Function or base.overloads or method.name in classes.CONSTRUCTORS:
        return
    if any(isinstance(one, ast.Attribute) for one in getattr(method.node, "decorator_list", ())):
        return  # a setter has the name of its property
    theirs = signature_of(m, base)
    by_name = {one.name: one for one in theirs.named}
    places = dict(enumerate(theirs.named[: theirs.positional]))
    maker, mark = Maker(m, known_variables(m, base, instance), True), m.mark()

    def work(solver: Solver) -> None:
        for place, ours in enumerate(signature.named):
            other = places.get(place) if place < signature.positional else by_name.get(ours.name)
            if other and other.hint.has_shapes and hints.is_ours(other.hint):
                solver.fit(ours.hint, maker.value(other.hint, other.name), ours.name)
        solver.finish()

    title = f"{method.name} overrides {base.owner and base.owner.name}.{base.name}"
    solving.solve(m, method.node, title, work, known_variables(m, method, instance))
    m.undo(mark)
