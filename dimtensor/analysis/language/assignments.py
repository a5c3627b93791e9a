"""Binding a value to a name, an attribute, an item or several of those."""

from __future__ import annotations

import ast
import contextlib

from dimtensor.analysis.declared import solving
from dimtensor.analysis.declared.given import Maker
from dimtensor.analysis.declared.hints import ClassHint, Hint
from dimtensor.analysis.declared.signatures import signature_of
from dimtensor.analysis.language import (
    changes,
    classes,
    expecting,
    functions,
    objects,
    operators,
    sequences,
)
from dimtensor.analysis.machine import Machine
from dimtensor.analysis.ops.aliases import rebind
from dimtensor.analysis.ops.items import with_item
from dimtensor.analysis.reading import stores
from dimtensor.analysis.reading.syntax import is_named, is_shape, text_of
from dimtensor.analysis.state import unknowns
from dimtensor.analysis.state.agreement import are_mixed_up, may_be_equal, set_apart
from dimtensor.analysis.state.display import shape_text
from dimtensor.analysis.state.joins import FAILED, has_failed, join, renew
from dimtensor.analysis.state.origins import Standing, origin_of
from dimtensor.analysis.state.values import (
    CONTENT,
    MISSING,
    Array,
    Call,
    Choice,
    Class,
    Dict,
    Function,
    Instance,
    Invalid,
    List,
    Many,
    Module,
    Node,
    Scope,
    Unknown,
    Value,
    is_stretch,
    object_of,
)
from dimtensor.shapes.algebra import Poly, equal, symbols
from dimtensor.shapes.spec import show
from dimtensor.shapes.terms import is_whole
from dimtensor.shapes.unknown import UNKNOWN

ON_SET = "<set>"
"""The member of a built-in class that is called before one of its attributes is set."""
_SPLITTERS = ("chunk", "split", "unbind", "unstack", "tensor_split", "array_split")


def assign(
    m: Machine, target: ast.expr, value: Value, scope: Scope, source: ast.expr | None = None
) -> None:
    """`source` is the expression that gave the value."""
    try:
        if isinstance(target, ast.Name):
            # To the caller, `x.shape[0]` is about the argument, and not what a callee made of it.
            if not (m.in_callee and type(value) is Unknown and target.id in scope.slots):
                value = _named(m, value, target.id, source)
            set_name(m, target.id, value, scope)
        elif isinstance(target, ast.Attribute):
            named = _named(m, value, target.attr, source)
            m.each(
                m.evaluate(target.value, scope),
                lambda one: set_attribute(m, one, target.attr, named, target, scope),
            )
        elif isinstance(target, ast.Subscript):
            base, index = m.evaluate(target.value, scope), m.evaluate(target.slice, scope)
            m.each(base, lambda one: operators.assign_item(m, one, index, value, target))
        elif isinstance(target, ast.Tuple | ast.List):
            items = value.items if type(value := m.narrow(value)) is List else value
            m.each(items, lambda one: _unpack(m, target, one, scope, source))
    except Invalid:
        for part in getattr(target, "elts", ()):
            assign(
                m,
                getattr(part, "value", part) if type(part) is ast.Starred else part,
                m.unknown("it does not unpack"),
                scope,
            )
    m.note(target, value)


def set_name(m: Machine, name: str, value: Value, scope: Scope) -> None:
    if name in scope.declared:
        holder = scope.declared[name] or (
            m.script if m.script and m.script.module is scope.module else None
        )
        if holder is not None:
            m.set(holder, name, value)
        else:  # outside the top level, each call under way has its own copy of a global
            for one in {scope, *(frame.scope for frame in m.frames)}:
                if one.module is scope.module and one.declared.get(name, one) is None:
                    m.set(one, name, value)
    else:
        m.set(scope, name, value)


def _named(m: Machine, value: Value, name: str, source: ast.expr | None) -> Value:
    """A size that has no name yet takes that of its variable."""
    if name.strip("_") == "":
        return value
    if value is UNKNOWN:
        return m.size(name)
    if type(value) is Unknown and not value.name and not value.is_input:
        value.name = name
    elif type(value) in (Unknown, Choice):
        unknowns.call_it(value, name)
    elif type(value) is Array and not value.dims:
        return with_item(m, value, name)
    elif isinstance(value, Poly):
        m.christen(value, name, source)
    return value


def _unpack(
    m: Machine, target: ast.Tuple | ast.List, value: Value, scope: Scope, source: ast.expr | None
) -> None:
    parts = [part.value if isinstance(part, ast.Starred) else part for part in target.elts]
    star = next((i for i, part in enumerate(target.elts) if isinstance(part, ast.Starred)), None)
    names = [getattr(part, "id", "").strip("_") and getattr(part, "id", "") for part in parts]
    value = unknowns.settled(m, value)
    if value is None or (isinstance(source, ast.Call) and _is_a_tuple_after_all(m, value)):
        raise Invalid
    values: list[Value] | None
    if type(value) is Unknown and star is None:
        values = [unknowns.part_of(value, ("item", i), f"[{i}]") for i in range(len(parts))]
        values = [value] * len(parts) if has_failed(value) else values
    else:
        items = sequences.items_of(m, value, target)
        values = sequences.unpack(m, items, names, star)
        if star is None and [*map(type, items)] == [Many]:
            _check_count(m, items[0], len(parts), target)
    if values is None:
        count = sum(not is_stretch(item) for item in items)
        if is_shape(source) and source is not None:
            what = f"{text_of(source)} is {shape_text(m, items)}, of {count} axes"
        elif type(value) is Array:
            what = f"{shape_text(m, value.dims)}: axis 0 has {count} items"
        elif (split := _split_in(source)) and all(type(item) is Array for item in items):
            what = f"{text_of(split)} gives {count} tensors"
        else:
            raise Invalid
        m.report(target, "shape", f"{what}, but there are {len(parts)} names")
        values = [m.unknown(FAILED) for _ in parts]
    sources = getattr(source, "elts", ())
    for place, (part, item) in enumerate(zip(parts, values, strict=True)):
        assign(m, part, item, scope, sources[place] if len(sources) == len(parts) else None)
    if is_shape(source):
        named = [m.resolve(item) for item, name in zip(values, names, strict=True) if name]
        if expecting.is_strict(scope.module):  # a Dyn fits any number
            named = [size for size in named if type(size) is not int]
        set_apart(named, of_one_tensor=True)


def _split_in(source: ast.expr | None) -> ast.expr | None:
    """The call that cuts a tensor, if an expression has one item for each of its parts."""
    match source:
        case ast.GeneratorExp(generators=[loop]) | ast.ListComp(generators=[loop]) if not loop.ifs:
            return _split_in(loop.iter)
        case ast.Call(func=ast.Name("map" | "list" | "tuple"), args=[*_, last]):
            return _split_in(last)
    return source if source and is_named(source, *_SPLITTERS) else None


def _check_count(m: Machine, rows: Many, wanted: int, target: ast.expr) -> None:
    """Report an axis that is unpacked, if its length cannot be the number of names."""
    if type(rows.item) is not Array or rows.item.library == "dimtensor":
        return
    count = m.resolve(rows.count)
    if not (isinstance(count, Poly) and is_whole(count.terms)):
        return
    shape = (count, *rows.item.dims)
    if are_mixed_up(m, count, wanted, [shape]) or not may_be_equal(m, count, wanted):
        parts = f"{show(count)} tensors of shape {shape_text(m, rows.item.dims)}"
        m.report(target, "shape", f"there are {wanted} names for {parts}")


def _is_a_tuple_after_all(m: Machine, result: Value) -> bool:
    """Whether a result is unpacked that was only annotated as a tensor, with no fixed length."""
    is_declared = type(result) is Array and result.held and result.library != "dimtensor"
    return is_declared and not any(isinstance(dim, int) for dim in m.resolve_all(result.dims)[:1])


def delete(m: Machine, target: ast.expr, scope: Scope) -> None:
    if isinstance(target, ast.Name):
        set_name(m, target.id, MISSING, scope)
    elif isinstance(target, ast.Subscript):
        base, index = m.evaluate(target.value, scope), m.evaluate(target.slice, scope)
        if type(base) in (List, Dict) and type(index) is not slice:
            with contextlib.suppress(Invalid):
                m.call(m.attribute(base, "pop", target), Call(target, (index,)))
        else:
            held = base.slots.get(CONTENT, base) if type(base) is Instance else base
            unknowns.escape(m, held, "an item was deleted")
    else:
        assign(m, target, m.unknown("it was deleted"), scope)


def set_attribute(
    m: Machine, target: Value, name: str, value: Value, node: Node, scope: Scope
) -> None:
    """`target.name = value`, where `target` is no choice."""
    target = object_of(unknowns.settled(m, target))
    if type(target) is Instance and name == "__dict__":
        changes.forget_attributes(m, target, lambda *_: True, "its __dict__ was replaced")
    elif type(target) is Instance:
        member = classes.find(m, target.cls, name)[0] if target.cls.node else MISSING
        if (
            type(member) is Function
            and member.binding == "property"
            and not objects.is_cached(member)
        ):
            _call_setter(m, target, member, value, node)
            return
        if type(member) is Instance and classes.has_code(member.cls, "__set__"):
            return
        annotation = classes.declared(m, target.cls, name) if target.cls.node else None
        if annotation and annotation[0].is_checked and not (value is None or _is_post_init(scope)):
            known = scope.types | solving.arguments_of(m, target, annotation[1])
            value = solving.check(m, node, annotation[0], value, f"self.{name}", known, holds=True)
        elif annotation and type(value) is Unknown and _is_a_record(annotation[0]):
            value = Maker(m, {}, True).value(annotation[0], name)
        elif "<changed>" in target.slots and type(value) is Array and target.name == "self":
            value = _keeping_dims(m, target, name, value, node, scope)
        if (hook := classes.find(m, target.cls, ON_SET)[0]) is not MISSING:
            m.call(hook, Call(node, (target, name, value)))
        if type(entries := target.slots.get(CONTENT)) is Dict and _shares_entries(target):
            entry = m.unknown(f"{name} may be an entry too")
            sequences.update(m, entries, lambda pairs: sequences.with_pair(pairs, name, entry))
        if name[:2] == "__" and classes.has_namesakes(target.cls, name):
            value = m.unknown(f"several classes have a {name} of their own")
        is_own = type(node) is ast.Attribute and is_named(node.value, "self")
        for one in (others := () if is_own else sequences.originals(m, target)):
            m.set(one, name, renew(m, join(m, one.slots.get(name, MISSING), value)))
        if target not in others:
            m.set(target, name, value)
        if "<changed>" in target.slots:
            m.set(target, ("set", name), True)
    elif type(target) is Array and name in ("shape", "data"):
        new = value if name == "data" else m.unknown("its shape was assigned")
        rebind(m, target, new)
    elif type(target) is Array and name == "dtype":
        rebind(m, target, m.unknown("its dtype was assigned"))
    elif type(target) in (Module, Class):
        m.patched.setdefault(name, set()).add(target.name.rpartition(".")[2])
    elif type(target) is Unknown:
        if m.exposed and not (target.is_input or unknowns.is_setting(f"{target.name}.{name}")):
            changes.forget_in_models(m, name, value)
        if name == "data" and stores.resizes(scope.module.source, node):
            changes.forget_weights(m, (*m.exposed, *m.interned.get(changes.LISTED, ())))
        target.derived["part", name] = Unknown(target.reason, made_in=m.now)
        if name == "shape":
            target.derived.pop(Array, None)


def _shares_entries(table: Instance) -> bool:
    """Whether the attributes of a dict may be its entries, as in many a class of configs."""
    return changes.OPEN in table.slots or classes.has_code(table.cls, "__setattr__")


def _is_a_record(hint: Hint) -> bool:
    """Whether it is a dataclass, such as a config that a library fills in from a file."""
    return type(hint) is ClassHint and hint.cls.record == "dataclass"


def _call_setter(m: Machine, target: Instance, getter: Function, value: Value, node: Node) -> None:
    """Hold what a property is given to the annotation of its setter, and forget what that sets."""
    owner, reason = getter.owner, f"the setter of {getter.name} is not followed"
    for method in classes.methods(owner) if owner else ():
        if method.name == getter.name and any(is_named(d, "setter") for d in method.decorator_list):
            setter = Function(method, getter.scope, owner)
            functions.forget(m, setter, {}, target)
            if owner and owner.has_dims:
                known = functions.known_variables(m, setter, target)
                for parameter in signature_of(m, setter).named[1:2]:
                    solving.check(m, node, parameter.hint, value, getter.name, known)
    m.set(target, f"_{getter.name}", m.unknown(reason))


def _keeping_dims(
    m: Machine, target: Instance, name: str, new: Array, node: Node, scope: Scope
) -> Value:
    """A dimtensor attribute keeps the constructor's dims, but for those that a method grows."""
    first = target.lazy.get(("first", name), target.slots.get(name))
    if (
        type(first) is not Array
        or not first.library == new.library == "dimtensor"
        or not scope.function
    ):
        return new
    old, dims = m.resolve_all(first.dims), m.resolve_all(new.dims)
    is_rigid = all(
        origin_of(s).standing is Standing.RIGID for d in (*old, *dims) for s in symbols(d)
    )
    reads = (n for n in ast.walk(scope.function.node) if isinstance(n, ast.Attribute))
    is_grown = any(read.attr == name and isinstance(read.ctx, ast.Load) for read in reads)
    if not is_rigid or first.run or new.run:
        return new
    pairs = zip(old, dims, strict=False)
    if is_grown:
        if len(old) != len(dims) or all(symbols(a) <= symbols(b) for a, b in pairs):
            return new
    elif len(old) == len(dims) and all(equal(a, b) is not False for a, b in pairs):
        return new
    shapes = f"{shape_text(m, old)}, got {shape_text(m, dims)}"
    advice = "if it is meant to change, annotate it with Dyn"
    m.report(node, "shape", f"expected self.{name} to stay {shapes}; {advice}")
    return target.slots[name] if is_grown else new


def _is_post_init(scope: Scope) -> bool:
    return scope.function is not None and scope.function.name == "__post_init__"
