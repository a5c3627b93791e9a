"""`isinstance`, `getattr`, `super` and copying."""

from __future__ import annotations

import ast
import re
from dataclasses import replace

from dimtensor.analysis.declared.hints import ClassHint, Plain, TensorHint, UnionHint
from dimtensor.analysis.language import (
    assignments,
    changes,
    classes,
    conditions,
    construction,
    sequences,
    shaped,
)
from dimtensor.analysis.libraries.natives import NATIVES, native, native_class
from dimtensor.analysis.libraries.python.containers import dictionary
from dimtensor.analysis.machine import Machine
from dimtensor.analysis.reading import stores
from dimtensor.analysis.reading.surveys import ask
from dimtensor.analysis.reading.syntax import is_named
from dimtensor.analysis.state import unknowns
from dimtensor.analysis.state.facts import set_default
from dimtensor.analysis.state.values import (
    CONTENT,
    ITEMS,
    MISSING,
    Array,
    Call,
    Cell,
    Choice,
    Class,
    Dict,
    External,
    Function,
    Instance,
    Invalid,
    List,
    Many,
    Native,
    Node,
    Partial,
    Quotient,
    Scope,
    Super,
    Test,
    Unknown,
    Value,
    is_stretch,
    leaves,
    object_of,
)
from dimtensor.shapes.spec import Kind
from dimtensor.shapes.unknown import SOME_FLOAT, Symbolic

NATIVES["builtins.Ellipsis"] = ...
NATIVES["typing.TYPE_CHECKING"] = False

_WORD = re.compile(r"^[A-Za-z_]+")
_SEQUENCE = {"Sequence", "Iterable", "Collection", "Sized"}
_FORMS = {"iterator": {"Iterable"}, "collection": _SEQUENCE - {"Sequence"}, "deque": _SEQUENCE}
_NUMBER = {"Number", "Real", "Complex"}
_TYPES = {
    "tuple",
    "list",
    "dict",
    "str",
    "int",
    "float",
    "bool",
    "slice",
    "Mapping",
    "Integral",
    "Size",
}
_TYPES |= _SEQUENCE | _NUMBER | {"Tuple", "List", "Dict", "None"}


def _types_of(value: Value) -> set[str] | None:
    """The built-in types that a value is an instance of, or None if that is not known."""
    if value is None:
        return {"None"}
    if isinstance(value, bool | Test):
        return {"bool", "int", "Integral", *_NUMBER}
    if type(value) is int or isinstance(value, Symbolic):
        return {"int", "Integral", *_NUMBER}
    if type(value) in (float, Quotient) or value is SOME_FLOAT:
        return {"float", *_NUMBER}
    if isinstance(value, tuple):
        return {"tuple", "Tuple", *_SEQUENCE}
    if type(value) is List and value.form != "list":
        return _FORMS[value.form]
    if type(value) in (str, List):
        return {"str", *_SEQUENCE} if type(value) is str else {"list", "List", *_SEQUENCE}
    if type(value) is Dict:
        return {"dict", "Dict", "Mapping", "Iterable", "Collection", "Sized"}
    if type(value) is Array and value.library:
        return {"Iterable", "Sized", "Collection"}
    return {"slice"} if type(value) is slice else None


def is_instance(m: Machine, value: Value, cls: Value) -> bool | Test:
    if isinstance(cls, tuple | UnionHint):
        options = cls.options if isinstance(cls, UnionHint) else cls
        return m.any_of([is_instance(m, value, option) for option in options])
    value = unknowns.settled(m, value)
    cls = cls.cls if isinstance(cls, ClassHint) else cls
    if (instance := object_of(value)) is not value and not instance.cls.is_open:
        verdict = is_instance(m, instance, cls)
        return shaped.is_of_subclass(m, value, cls, verdict) if type(verdict) is Test else verdict
    tensor = (
        cls
        if isinstance(cls, TensorHint)
        else cls.cache.get(TensorHint)
        if type(cls) is Class
        else None
    )
    name = cls.name.rpartition(".")[2] if isinstance(cls, Native | External | Class | Plain) else ""
    is_builtin = name in _TYPES and not (type(cls) is Class and cls.node)
    if type(value) is Unknown and str in value.derived:
        value = ""
    if type(value) is Unknown:
        if tensor is not None and ITEMS in value.derived:
            return False
        default = unknowns.default_of(value)
        by_default = None if default is MISSING else is_instance(m, default, cls)
        is_key = isinstance(cls, Native | External | Class | Plain)
        if not is_key:
            return m.test(vague=True)
        test = unknowns.as_test(
            value, ("is a", cls), by_default if type(by_default) is bool else None
        )
        test.asks_type = test.negated.asks_type = True
        if is_builtin and name == "slice":
            value.derived[slice] = test
        return test
    if type(value) is Instance:
        if cls in value.cls.order:
            return True
        if name in ("Dict", "dict") and not value.cls.is_open:
            return any(base.name == "builtins.dict" for base in value.cls.order)
        is_open = value.cls.is_open or value.given or "<tuple>" in value.slots
        is_plain = type(cls) is Class or name in ("int", "float", "str", "tuple", "bool", "None")
        return ((is_open and tensor is None) or not is_plain) and m.test(vague=True)
    own = _types_of(value)
    if own is None:
        return m.test(vague=True)
    if tensor is not None:
        if type(value) is not Array or value.library != tensor.library:
            return False
        is_exact = (
            tensor.dims is None and tensor.kind is Kind.ANY and name in ("Tensor", "ndarray", "")
        )
        return (is_exact and (value.library != "numpy" or bool(value.dims))) or m.test(vague=True)
    if (name == "Size" and isinstance(value, tuple)) or (
        type(value) is Array and not value.dims and value.library == "numpy"
    ):
        return m.test(vague=True)
    if is_builtin:
        return name in own
    return type(cls) is not Class and m.test(vague=True)


@native("builtins", "isinstance")
def _isinstance(m: Machine, call: Call) -> Value:
    cls = m.narrow(call.get(1))
    if type(call.node) is ast.Call and call.node.args:
        conditions.open_kind(m, call.node.args[0], cls)
    return conditions.for_each(m, call.get(0), lambda value: is_instance(m, value, cls))


@native("torch", "is_tensor")
def _is_tensor(m: Machine, call: Call) -> Value:
    return _isinstance(m, call.passing(call.get(0), m.external("torch.Tensor")))


@native("numpy", "isscalar")
def _is_scalar(m: Machine, call: Call) -> Value:
    def ask(value: Value) -> bool | Test:
        if type(value := unknowns.settled(m, value)) is Unknown:
            return unknowns.as_test(value, "scalar")
        may_be_item = type(value) is Array and all(map(is_stretch, m.resolve_all(value.dims)))
        own = None if may_be_item else _types_of(value)
        return m.test(vague=True) if own is None else not own.isdisjoint({"Number", "str"})

    return conditions.for_each(m, call.get(0), ask)


@native("builtins", "callable")
def _callable(m: Machine, call: Call) -> Value:
    def ask(value: Value) -> bool | Test:
        if type(value) is Unknown:
            return unknowns.as_test(value, "callable")
        is_function = isinstance(value, Function | Native | Partial | Class)
        return is_function or (_types_of(value) is None and m.test(vague=True))

    return conditions.for_each(m, call.get(0), ask)


def _has(m: Machine, value: Value, name: Value) -> bool | Test:
    if type(name) is not str:
        return m.test(vague=True)
    if type(value) is Unknown:
        return unknowns.as_test(value, ("has attribute", name))
    if type(value) is Instance:
        if classes.find(m, value.cls, name)[0] is not MISSING:
            return True
        if (value, name) not in m.interned:
            m.interned[value, name] = m.test(vague=not value.given or name in value.slots)
            is_config = value.given and value.name not in ("", "self") and name not in value.slots
            if is_config and not classes.declared(m, value.cls, name):
                set_default(m.interned[value, name], False)
        test: Test = m.interned[value, name]
        is_set = name in value.slots and not value.given
        behind, kept = m.interned.get(("set behind", (value, name)), (True, MISSING))
        if is_set and kept is value.slots[name] and type(behind) is Test:
            return behind
        return is_set or test
    return (type(value) is Array and name == "shape") or (value is not None and m.test(vague=True))


@native("builtins", "hasattr")
def _hasattr(m: Machine, call: Call) -> Value:
    return conditions.for_each(m, call.get(0), lambda value: _has(m, value, call.get(1)))


@native("builtins", "getattr")
def _getattr(m: Machine, call: Call) -> Value:
    name = m.narrow(call.get(1))
    if type(name) is not str:
        m.exposed |= {one: None for one in leaves(call.args[0]) if type(one) is Instance}
        return m.unknown("the name of the attribute is not known")

    def one(value: Value) -> Value:
        has = len(call.args) < 3 or _has(m, value, name)
        return m.branch(has, lambda: m.attribute(value, name, call.node), lambda: call.get(2))

    return m.each(call.get(0), one)


@native("builtins", "setattr")
@native("builtins.object", "__setattr__")
def set_attribute(m: Machine, call: Call) -> None:
    name, new = m.narrow(call.get(1)), call.get(2, "tensor", None)

    def one(target: Value) -> None:
        if type(name) is str:
            assignments.set_attribute(m, target, name, new, call.node, m.frame.scope)
        elif type(target) is Instance:
            _set_some_attribute(m, target, new, call.node)
        elif type(target) is Unknown and not target.is_input:
            changes.forget_in_models(m, name, new)
            unknowns.forget_parts(target)

    m.each(call.get(0), one)


def _set_some_attribute(m: Machine, target: Instance, new: Value, node: Node) -> None:
    """It takes the place of one of its sort, though a constructor only adds layers and tensors."""
    reason, sorts = "it may be set by a name that is computed", {*map(type, leaves(new))}
    function, names = m.frame.scope.function, getattr(node, "args", [])[-2:-1]
    is_built = function is not None and function.name in classes.CONSTRUCTORS
    texts = (getattr(part, "value", None) for name in names for part in ast.walk(name))
    is_key = any(isinstance(name, ast.Subscript) for name in names)
    words = [word for text in texts if type(text) is str for word in _WORD.findall(text)]

    def may_be(name: str, old: Value) -> bool:
        if not (is_key or all(word in name for word in words)):
            return False
        if type(old) in (Instance, Array):
            return not is_built and bool(sorts & {type(old), Unknown})
        return changes.is_setting(name, old) and not sorts <= {Instance, Array}

    changes.forget_attributes(m, target, may_be, reason)
    if Instance in sorts and not is_built:
        unknowns.escape(m, target.slots.get(CONTENT), reason)


_ATTRIBUTES = native_class("builtins.<attributes>")
"""What `x.__dict__` is. It has only the methods that change `x`."""
_ATTRIBUTES.is_open = True


@native("builtins", "vars")
def _vars(m: Machine, call: Call) -> Value:
    return m.attribute(call.get(0), "__dict__", call.node)


@native(_ATTRIBUTES.name, "__setitem__")
def _set_entry(m: Machine, call: Call) -> None:
    set_attribute(m, call.rest().after(m.attribute(call.get(0), "<owner>", call.node)))


@native(_ATTRIBUTES.name, "update")
def _set_entries(m: Machine, call: Call) -> None:
    for pair in sequences.flattened(m, dictionary(m, call.rest()).items):
        parts = (sequences.part(pair.item if type(pair) is Many else pair, i) for i in (0, 1))
        _set_entry(m, call.passing(call.args[0], *parts))


@native("builtins", "exec globals")
def _on_globals(m: Machine, call: Call) -> Value:
    script = m.script
    if script and ask(script.module, stores.assigns_any_global):
        changes.forget_settings(m, script, "it may be set by a name that is computed")
    return m.unknown("it is not followed")


@native("builtins", "super")
def _super(m: Machine, call: Call) -> Value:
    if len(call.args) == 2 and type(call.args[0]) is Class:
        return Super(call.args[0], m.narrow(call.args[1]))
    scope: Scope | None = m.frame.scope
    while scope is not None and not (scope.function and scope.function.owner):
        scope = scope.outer
    if scope is None or not scope.function or not scope.function.owner or call.args:
        raise Invalid
    arguments = scope.function.node.args
    first = next(iter([*arguments.posonlyargs, *arguments.args]), None)
    return Super(scope.function.owner, scope.slots.get(first and first.arg))


@native("builtins", "type")
def _type(m: Machine, call: Call) -> Value:
    is_known = len(call.args) == 1 and type(call.args[0]) is Instance and not call.args[0].given
    return call.args[0].cls if is_known else m.unknown("it is a type")


def _copied(m: Machine, value: Value, seen: dict[Cell, Cell], depth: int) -> Value:
    if isinstance(value, tuple) and type(value) is tuple and depth:
        return tuple(_copied(m, item, seen, depth) for item in value)
    if type(value) is Many:
        return Many(_copied(m, value.item, seen, depth), value.count, value.is_extra)
    if type(value) is Choice:
        yes, no = (_copied(m, side, seen, depth) for side in (value.yes, value.no))
        return Choice(value.test, yes, no, value.within)
    if depth and type(value) is Unknown and unknowns.is_setting(f"{value.name}.field"):
        config = Unknown(value.reason, value.name, value.made_in, value.is_input)
        config.derived = dict(value.derived)
        return config
    if depth and type(value) is Array:  # with dims of its own, as in `aliases`
        return replace(value, dims=(*value.dims,), alias=None)
    if not depth or type(value) not in (List, Dict, Instance):
        return value
    if value not in seen:
        twin = seen[value] = (
            Instance(value.cls, value.made_in) if type(value) is Instance else type(value)()
        )
        if type(value) is Instance:
            if value.pending:
                return value
            twin.given, twin.name, twin.lazy = value.given, value.name, value.lazy
            twin.arguments = value.arguments
        twin.slots = {key: _copied(m, item, seen, depth - 1) for key, item in value.slots.items()}
    return seen[value]


@native("copy", "copy")
def _copy(m: Machine, call: Call) -> Value:
    return _copied(m, call.get(0), {}, 1)


@native("copy", "deepcopy")
def _deepcopy(m: Machine, call: Call) -> Value:
    return _copied(m, call.get(0), {}, 8)


@native("dataclasses", "replace")
def _replace(m: Machine, call: Call) -> Value:
    return construction.replaced(m, call)


@native("dataclasses", "field")
def _field(m: Machine, call: Call) -> Value:
    return call.kwargs.get("default", Unknown("it is made by a default_factory"))


@native("numpy", "shape ndim")
def _measure(m: Machine, call: Call) -> Value:
    array = m.call(m.external("numpy.asarray"), call)
    return m.attribute(array, "ndim" if is_named(call.node, "ndim") else "shape", call.node)


@native("torch", "_assert _check")
def _insist(m: Machine, call: Call) -> None:
    holds = conditions.truth(m, call.get(0), call.node)
    if isinstance(holds, Test) and m.decide(holds) is None:
        m.assume(holds)


native_class("types.SimpleNamespace")
NATIVES["argparse.Namespace"] = NATIVES["types.SimpleNamespace"]


@native("types.SimpleNamespace", "__init__")
def _namespace(m: Machine, call: Call) -> None:
    for name, value in call.kwargs.items():
        m.set(call.get(0), name, value)
