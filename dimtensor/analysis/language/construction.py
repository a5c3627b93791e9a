"""Making objects: constructors, dataclasses, and an `__init__` that is put off."""

from __future__ import annotations

import ast
import contextlib

from dimtensor.analysis.declared import solving
from dimtensor.analysis.declared.given import Maker
from dimtensor.analysis.declared.hints import ANY, ClassHint, Solution
from dimtensor.analysis.declared.signatures import Parameter, Signature, bind
from dimtensor.analysis.declared.solving import Solver
from dimtensor.analysis.language import (
    calls,
    classes,
    functions,
    modules,
)
from dimtensor.analysis.machine import Machine
from dimtensor.analysis.reading.syntax import is_named
from dimtensor.analysis.state import unknowns
from dimtensor.analysis.state.joins import has_failed
from dimtensor.analysis.state.origins import Standing, origin_of
from dimtensor.analysis.state.paths import Dead
from dimtensor.analysis.state.values import (
    FIELDS,
    MISSING,
    Call,
    Class,
    Dict,
    Function,
    Instance,
    Invalid,
    List,
    Native,
    Value,
    leaves,
)
from dimtensor.shapes.algebra import Poly, symbols


def construct(m: Machine, cls: Class | ClassHint, call: Call) -> Value:
    hint = cls if isinstance(cls, ClassHint) else ClassHint(cls)
    if hint.cls.record == "dict":
        made = m.call(m.external("builtins.dict"), call)
        return solving.check(m, call.node, hint, made, hint.cls.name, m.frame.scope.types)
    if isinstance(cls, ClassHint):
        instance = Maker(m, dict(m.frame.scope.types), False).value(cls)
        instance.given, cls = False, cls.cls
    else:
        new = classes.find(m, cls, "__new__")[0]
        if type(new) is Function and not functions.is_ours(new):
            return m.unknown(f"{cls.name} has a __new__")
        if type(new) is Native and (made := m.call(new, call.after(cls))) is not MISSING:
            return made
        instance = Instance(cls, m.now)
    m.made.append(instance)
    result = initialize(m, instance, call)
    return result if has_failed(result) else instance


def initialize(m: Machine, instance: Instance, call: Call, after: Class | None = None) -> Value:
    """Run the `__init__` that an object has, or that comes next after a class's."""
    order = instance.cls.order
    for base in order[order.index(after) + 1 :] if after in order else order:
        if "__init__" in base.members:
            return m.call(classes.own_member(m, base, "__init__"), call.after(instance))
        if base.record:
            return _fill_record(m, instance, instance.cls if after is None else base, call)
    if instance.cls.is_open:  # as pydantic's models, which take their fields as keywords
        for name in call.kwargs.keys() & classes.fields(instance.cls).keys():
            m.set(instance, name, call.kwargs[name])
        instance.given = True
    return None


def record_signature(m: Machine, cls: Class) -> Signature:
    if Signature not in cls.cache:
        named: list[Parameter] = []
        by_keyword: list[Parameter] = []
        for name, (statement, owner) in classes.fields(cls).items():
            default = statement.value
            if isinstance(default, ast.Call) and is_named(default, "field", "Field"):
                options = {keyword.arg: keyword.value for keyword in default.keywords}
                if getattr(options.get("init"), "value", True) is False:
                    continue
                factory = options.get("default_factory") or options.get("factory")
                default = (
                    ast.copy_location(ast.Call(factory, [], []), default)
                    if factory
                    else options.get("default")
                )
            hint = classes.declared(m, cls, name)
            parameter = Parameter(name, hint[0] if hint else ANY, default, owner.scope)  # type: ignore[arg-type]
            (by_keyword if classes.is_keyword_only(owner, statement) else named).append(parameter)
        cls.cache[Signature] = Signature(named + by_keyword, len(named))
    found: Signature = cls.cache[Signature]
    return found


def _fill_record(m: Machine, instance: Instance, cls: Class, call: Call) -> Value:
    signature = record_signature(m, cls)
    names = {parameter.name for parameter in signature.named}
    others = {name: value for name, value in call.kwargs.items() if name not in names}
    own = {name: value for name, value in call.kwargs.items() if name in names}
    bound, unsure = bind(m, signature, Call(call.node, call.args, own, call.more))

    def work(solver: Solver) -> Value:
        calls.fit_arguments(solver, signature, bound, unsure)
        calls.keep_arguments(solver, instance, cls, signature)
        return None

    if signature.has_shapes and has_failed(
        failed := solving.solve(m, call.node, cls.name, work, {})
    ):
        return failed
    instance.given |= bool(unsure)
    for parameter in signature.named:
        if parameter.name not in unsure:
            value = bound[parameter.name] if parameter.name in bound else parameter.default_value(m)
            m.set(instance, parameter.name, value)
    for name, value in others.items():
        m.set(instance, name, value)
    if any(base.record == "tuple" for base in cls.order) and not unsure:
        m.set(instance, "<tuple>", tuple(parameter.name for parameter in signature.named))
    if classes.is_output(cls) and "__post_init__" not in cls.members:
        m.set(instance, FIELDS, tuple(parameter.name for parameter in signature.named))
    elif classes.has_code(instance.cls, "__post_init__"):
        passed = [m.attribute(instance, name, call.node) for name in classes.init_variables(cls)]
        try:
            m.call(m.attribute(instance, "__post_init__", call.node), call.passing(*passed))
        except Invalid:
            instance.given = True
    return None


def replaced(m: Machine, call: Call) -> Value:
    """`dataclasses.replace`."""

    def one(old: Value) -> Value:
        if type(old) is not Instance or call.more:
            return m.unknown("it is a changed copy of something that is not known")
        names = [parameter.name for parameter in record_signature(m, old.cls).named]
        kept = {name: m.attribute(old, name, call.node) for name in names}
        return construct(m, old.cls, Call(call.node, (), kept | call.kwargs))

    return m.each(call.get(0), one)


def complete(instance: Instance) -> None:
    """Run an object's `__init__`, if that was put off."""
    if pending := instance.pending:
        instance.pending = None
        with contextlib.suppress(Dead, Invalid):
            pending()
        modules.aged(tuple(instance.slots.values()), instance.born)


def build(m: Machine, instance: Instance) -> None:
    """Plan to run `__init__` on any arguments, for an object that came from elsewhere."""
    instance.lazy["<built>"] = True
    init, owner = classes.find(m, instance.cls, "__init__")
    if type(init) is not Function or any(
        base.record for base in instance.cls.order[: instance.cls.order.index(owner)]
    ):
        return

    if init.node in m.within:
        return  # as for a tree, whose constructor makes more of its kind

    def later() -> None:
        with m.apart(init.scope) as other:
            other.within = (*m.within, init.node)
            other.now = instance.made_in
            call = Call(init.node, (instance,), {}, more=True)
            known = functions.known_variables(m, init, instance)
            functions.follow(other, init, call, known)
            for made in (instance, *other.made):
                made.slots["<changed>"] = True
            loosen(known, instance)

    instance.pending = later


def loosen(known: Solution, instance: Instance) -> None:
    """After a constructor, its own type variables are sizes like any that it was given."""
    kept = {key for own in instance.arguments.values() for key in own}
    for key, size in known.items():
        if key not in kept and isinstance(size, Poly):
            for part in symbols(size):
                origin_of(part).standing = min(origin_of(part).standing, Standing.SETTING)


def share_containers(m: Machine, owner: Instance, part: Instance) -> None:
    """Forget what a list or a dict holds that an object has handed to one that changes it."""
    for name in classes.changeable(part.cls):
        held = part.slots.get(name.removesuffix("[]")) if name.endswith("[]") else None
        for leaf in leaves(held):
            if type(leaf) in (List, Dict) and any(leaf is own for own in owner.slots.values()):
                unknowns.escape(m, leaf, f"{part.cls.name} may change it")
