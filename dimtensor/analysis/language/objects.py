"""Reading an attribute of any value."""

from __future__ import annotations

from typing import Any

from dimtensor.analysis.declared import solving
from dimtensor.analysis.declared.given import Maker, is_foreign
from dimtensor.analysis.declared.hints import ANY, ClassHint, Solution
from dimtensor.analysis.language import (
    changes,
    classes,
    construction,
    functions,
    modules,
    repeats,
)
from dimtensor.analysis.machine import Machine
from dimtensor.analysis.ops import tensors
from dimtensor.analysis.reading import stores
from dimtensor.analysis.reading.surveys import ask
from dimtensor.analysis.reading.syntax import is_named
from dimtensor.analysis.state import unknowns
from dimtensor.analysis.state.joins import has_failed, join, renew
from dimtensor.analysis.state.origins import origin_of
from dimtensor.analysis.state.paths import Dead
from dimtensor.analysis.state.values import (
    MISSING,
    Array,
    Call,
    Choice,
    Class,
    Dict,
    External,
    Function,
    Instance,
    Invalid,
    List,
    Module,
    Native,
    Node,
    Partial,
    Record,
    Super,
    Unknown,
    Value,
    leaves,
    object_of,
)
from dimtensor.shapes.algebra import Poly, symbols
from dimtensor.shapes.spec import Kind, Run
from dimtensor.shapes.unknown import SOME_FLOAT, UNKNOWN, Symbolic

_SETTINGS = (int, bool, float, str, type(None), tuple)


def attribute(m: Machine, value: Value, name: str, node: Node) -> Value:
    """An attribute of a value that is no choice."""
    cls = type(value)
    found: Value = MISSING
    if cls is Instance:
        return _of_instance(m, value, name, node)
    if cls is External:
        return m.external(f"{value.name}.{name}")
    if cls is Module:
        return modules.member(m, value, name)
    if cls is Unknown:
        if not has_failed(value) and (array := tensors.recognized(m, value, name, node)):
            found = tensors.attribute(m, array, name, node)
        return unknowns.part_of(value, name, f".{name}") if found is MISSING else found
    if cls is Array:
        if (found := tensors.attribute(m, value, name, node)) is MISSING:
            if type(value.source) is Instance:
                return _of_shaped_object(m, value, name, node)
            return m.unknown(f"{name} of a tensor has no rule" if value.library else value.reason)
    elif cls is Super:
        receiver = value.receiver
        if name == "__init__" and type(receiver) is Instance:
            return Native(
                name, lambda m, call: construction.initialize(m, receiver, call, value.after)
            )
        own = object_of(receiver)
        heir = own.cls if type(own) is Instance else own
        if type(heir) is Class:
            found = _bound(m, classes.find(m, heir, name, value.after)[0], receiver, node)
    elif cls is Class or cls is ClassHint:
        owner = value if cls is Class else value.cls
        found = (
            owner.name if name == "__name__" else _bound(m, _member(m, owner, name), owner, node)
        )
    elif cls is Record and name in value.names:
        return value[value.names.index(name)]
    elif value is None:
        raise Invalid
    elif cls is slice and name in ("start", "stop", "step"):
        return getattr(value, name)
    elif cls is Native:
        return m.external(f"{value.name}.{name}")
    elif (method := m.external(f"{_type_name(value)}.{name}")) and type(method) is Native:
        return Partial(method, (value,))
    elif cls in (List, Dict):
        unknowns.escape(m, value, f"{name} may change it")
    return m.unknown(f"the attribute {name} is not followed") if found is MISSING else found


def _member(m: Machine, cls: Class, name: str) -> Value:
    """A member of a class or `MISSING`, unless it is assigned from outside."""
    member, owners = classes.find(m, cls, name)[0], m.patched.get(name)
    if owners and member is not MISSING:
        names = {base.name.rpartition(".")[2] for base in cls.order}
        if not owners.isdisjoint({"cls", *names}):
            return Unknown(f"{cls.name}.{name} is assigned anew", name, m.now)
    return member


def _of_shaped_object(m: Machine, array: Array, name: str, node: Node) -> Value:
    """An attribute of an object whose annotation gives it a shape, which its methods then see."""
    instance: Any = array.source
    member = classes.find(m, instance.cls, name)[0]
    if name == "size" and member is not MISSING and getattr(member, "binding", "") != "property":
        return Partial(tensors.SIZE, (array,))
    if type(member) is Function and member.binding != "class" and name not in instance.slots:
        return _bound(m, member, array, node)
    return _of_instance(m, instance, name, node)


def _type_name(value: Value) -> str:
    for cls in (tuple, List, Dict, str):
        if isinstance(value, cls):
            return f"builtins.{cls.__name__.lower()}"
    return "builtins.object"


def _bound(m: Machine, member: Value, receiver: Value, node: Node) -> Value:
    """A member of a class, as it is read from an object or from the class."""
    if type(member) is Choice:
        return m.each(member, lambda one: _bound(m, one, receiver, node))
    is_object = type(receiver) is not Class
    if type(member) is Native:
        return Partial(member, (receiver,)) if is_object else member
    if type(member) is not Function or member.binding == "static":
        return member
    if member.binding == "class":
        return Partial(member, (receiver.cls if type(receiver) is Instance else receiver,))
    if member.binding == "property":
        return (
            m.call(member, Call(node, (receiver,))) if is_object else m.unknown("it is a property")
        )
    return Partial(member, (receiver,)) if is_object else member


def _of_instance(m: Machine, instance: Instance, name: str, node: Node) -> Value:
    if (value := instance.slots.get(name, MISSING)) is not MISSING:
        return _current(m, instance, name, value)
    if type(content := instance.slots.get("<content>")) is Dict and type(content.items) is tuple:
        for pair in content.items:  # the entries of a ModuleDict
            if type(pair) is tuple and pair[0] == name:
                return pair[1]
    if name == "__class__":
        return instance.cls
    if name == "_replace" and instance.cls.record == "tuple":
        return Partial(m.external("dataclasses.replace"), (instance,))
    if name in stores.TABLES:
        table = Instance(m.external("builtins.<attributes>"), m.now)
        table.slots["<owner>"] = instance
        if name == "_modules":
            m.exposed[instance] = None
        return table
    if name[:2] == "__" and classes.has_namesakes(instance.cls, name):
        return m.unknown(f"several classes have a {name} of their own")
    member = _member(m, instance.cls, name)
    if type(member) is Instance and classes.has_code(member.cls, "__get__"):
        return m.unknown(f"{name} is a descriptor")
    if changes.OPEN in instance.slots and isinstance(member, _SETTINGS):
        return m.unknown(f"{name} may be set by a name that is computed")
    if isinstance(member, Function | Native) and name not in instance.lazy:
        value = _bound(m, member, instance, node)
        if type(value) is not Partial and not instance.given and is_cached(member):
            m.set(instance, name, value)
        label = f"{instance.name}.{name}"
        if not (instance.given and unknowns.is_setting(label) and _is_an_unknown_int(m, value)):
            return value
        instance.lazy[name] = unknowns.as_size(Unknown("", label, instance.made_in, is_input=True))
    if name not in instance.lazy:
        annotation = classes.declared(m, instance.cls, name)
        if (
            instance.given
            and "<built>" not in instance.lazy
            and not instance.slots
            and not (annotation and annotation[0].has_shapes)
            and not name.startswith("__")
        ):
            construction.build(m, instance)
        if not (annotation and annotation[0].has_shapes):
            construction.complete(instance)
        if (value := instance.slots.get(name, MISSING)) is not MISSING:
            return _current(m, instance, name, value)
        value = _made_up(m, instance, name, member, annotation)
        if (
            type(value) is Unknown
            and name in classes.changeable(instance.cls)
            and not instance.given
        ):
            return value  # a method that was not followed has set it, and may do so again
        instance.lazy[name] = value
    return instance.lazy[name]


def is_cached(member: Value) -> bool:
    """Whether it is a property whose first value becomes a plain attribute."""
    decorators = getattr(member.node, "decorator_list", ()) if type(member) is Function else ()
    return any(is_named(one, "cached_property", "lazy_property") for one in decorators)


def _is_an_unknown_int(m: Machine, value: Value) -> bool:
    """A config's property that gives one is a setting, like its fields."""
    sizes = [m.resolve(leaf) for leaf in leaves(value) if leaf is not None]
    parts = [part for size in sizes for part in symbols(size)]
    is_open = any(size is UNKNOWN for size in sizes) or any(
        not origin_of(s).standing for s in parts
    )
    return is_open and all(isinstance(size, int | Symbolic) for size in sizes)


def _made_up(m: Machine, instance: Instance, name: str, member: Value, annotation: Any) -> Value:
    """An attribute that nothing has set: that of the class, or any that fits its annotation."""
    is_open = instance.given or name in classes.changeable(instance.cls)
    if member is not MISSING and not is_open:
        return member
    if member is not MISSING and not (annotation or isinstance(member, _SETTINGS)):
        is_fixed = type(member) not in (List, Dict) and name not in classes.changeable(instance.cls)
        return member if is_fixed else m.unknown(f"{name} may be changed")
    hint, owner = annotation or (ANY, instance.cls)
    known: Solution = dict(solving.arguments_of(m, instance, owner))
    label = f"{instance.name or 'self'}.{name}"
    is_derived = any(
        name in classes.survey(base).writes.get("__post_init__", ()) for base in instance.cls.order
    )
    default = MISSING if is_derived or type(member) is Unknown else member
    now, m.now = m.now, instance.made_in
    try:
        is_setting = name not in classes.changeable(instance.cls)
        if hint.has_shapes:
            is_setting &= bool(owner.record) and is_foreign(hint) and not instance.made_in.over
            if is_setting:  # the fields of a record share their names
                known = instance.lazy.setdefault("<names>", known)
                is_setting = bool(instance.name)
        reason = (
            ""
            if annotation and instance.name != "self"
            else f"{label} is not set where the analysis can see"
        )
        value = Maker(m, known, is_setting, reason).value(hint, label, default)
        if type(value) is Unknown and "<skipped>" in instance.lazy and instance.name != "self":
            value.derived[unknowns.TIED] = True
        return modules.aged(value, instance.born)
    finally:
        m.now = now


def _current(m: Machine, instance: Instance, name: str, value: Value) -> Value:
    """An attribute's value, unless other methods may have run since it was set."""
    if "<changed>" not in instance.slots or ("set", name) in instance.slots:
        return value
    cls, changeable = instance.cls, classes.changeable(instance.cls)
    is_container = any(type(leaf) in (List, Dict) for leaf in leaves(value))
    writers = changeable.get(name) or (changeable.get(f"{name}[]") if is_container else None)
    if type(value) in (int, tuple) and not writers and not _keep_sizes(changeable.get(stores.ANY)):
        writers = changeable[stores.ANY]
    if f"{name}." in changeable:
        for key, methods in changeable.items():
            if key.startswith(f"{name}.") and not _keep_sizes(methods):
                reason = f"{methods[0]} may change it"
                changes.forget_store(m, value, key.partition(".")[2], reason, is_deep=True)
        m.set(instance, ("set", name), True)
    is_placeholder = value is None or (type(value) is Array and 0 in value.dims and not writers)
    is_placeholder |= isinstance(value, _SETTINGS) and classes.is_set_from_outside(cls, name)
    if _keep_sizes(writers) and not (isinstance(value, _SETTINGS) or _has_no_size(value)):
        is_resized = bool(writers) and instance.given and _has_literal_size(value)
        writers = None  # sizes that are symbols stand for those after such a call too
    else:
        is_resized = False
    is_replaced = not (writers or is_placeholder) and (
        is_resized or _may_be_replaced(m, instance, name, value)
    )
    if not (writers or is_placeholder or is_replaced):
        return value
    annotation = classes.declared(m, cls, name)
    if is_replaced:
        if annotation and annotation[0].has_shapes:
            return value
        where = "the constructor" if is_resized else "its class"
        other = m.unknown(f"self.{name} is replaced outside {where}")
        is_likely = instance.name == "self" and not _is_stand_in(value)
        value = m.likely(value, other) if is_likely else other
    elif type(value) is Array and writers and not (annotation and annotation[0].has_shapes):
        value = _steady(m, instance, name, value)
    elif annotation and annotation[0].has_shapes:
        known = dict(solving.arguments_of(m, instance, annotation[1]))
        value = Maker(m, known, False, f"self.{name} changes").value(annotation[0])
    else:
        value = Unknown(f"self.{name} is set outside the constructor", made_in=m.now)
    m.set(instance, name, value)
    m.set(instance, ("set", name), True)
    return value


def _keep_sizes(writers: list[str] | None) -> bool:
    return all(map(stores.RECONFIGURES.match, writers or ()))


def _may_be_replaced(m: Machine, instance: Instance, name: str, value: Value) -> bool:
    """Whether a subclass or other code in its class's file puts something else in its place."""
    cls = instance.cls
    if not instance.given or cls.scope is None or type(value) is Unknown:
        return False
    is_symbol = isinstance(value, Poly)  # which stands for the new size too
    return not is_symbol and (
        name in ask(cls.scope.module, stores.replaced_parts)
        or name in ask(cls.scope.module, stores.set_by_heirs, cls.name)
    )


def _has_literal_size(value: Value) -> bool:
    """Whether a layer's weight has one, in an axis that is no kernel's."""
    weight = value.slots.get("weight") if type(value) is Instance else None
    return type(weight) is Array and any(type(dim) is int and dim > 1 for dim in weight.dims[:2])


def _is_stand_in(value: Value) -> bool:
    """Whether it may be there only until it is replaced."""
    if type(value) is Array:
        return all(type(dim) is int for dim in value.dims)
    return type(value) is Instance and value.cls.name == "torch.nn.Identity"


def _has_no_size(value: Value) -> bool:
    """Whether it is an empty tensor, or a float, which may yet be spread over a tensor."""
    return (type(value) is Array and 0 in value.dims) or any(v is SOME_FLOAT for v in leaves(value))


def _steady(m: Machine, instance: Instance, name: str, first: Array) -> Value:
    """What a tensor keeps of its shape through the methods that replace it."""
    if ("steady", name) not in instance.lazy:
        instance.lazy["first", name] = first
        value = instance.lazy["steady", name] = first
        # What has lost its shape in one object is not tried in each other one of its class.
        key = ("unsteady", instance.cls.node, name, len(first.dims))
        is_own = instance.born >= 0  # a global is the same whichever file reads it first
        if is_own and m.precedents.get(key):
            reason = f"self.{name} is set outside the constructor"
            value = Array((Run(),), Kind.ANY, first.library, reason, untyped=True)
        else:
            with m.apart(m.frame.scope) as anywhere:  # it is kept for other paths and methods
                for _ in range(2):
                    before = value
                    for writer in classes.changeable(instance.cls)[name]:
                        value = join(anywhere, value, _after(m, instance, writer, name, value))
                    if value is before:
                        break
            if is_own and repeats.is_blank(m, value):
                m.precedents[key] = True
        instance.lazy["steady", name] = value
    return renew(m, instance.lazy["steady", name])


def _after(m: Machine, instance: Instance, writer: str, name: str, value: Value) -> Value:
    method = classes.find(m, instance.cls, writer)[0]
    if type(method) is not Function or method.binding == "property":
        return Unknown(f"self.{name} is set by {writer}")
    with m.apart(method.scope) as other:
        mark = other.mark()
        other.set(instance, name, renew(other, value))
        other.set(instance, ("set", name), True)
        call = Call(method.node, (instance,), {}, more=True)
        try:
            known = functions.known_variables(m, method, instance)
            functions.follow(other, method, call, known)
        except (Dead, Invalid):
            other.set(instance, name, Unknown(f"self.{name} is set by {writer}"))
        result = instance.slots.get(name, MISSING)
        other.undo(mark)
    return result
