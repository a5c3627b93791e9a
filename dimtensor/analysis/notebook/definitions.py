"""Live functions and classes, from the source that they were made of.

The source gives the code. What it read when it ran, such as bases, defaults and closures, may have
been rebound since, and so is taken from the real object.
"""

from __future__ import annotations

import abc
import ast
import contextlib
import functools
import types
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

from dimtensor.analysis.declared.hints import TensorHint
from dimtensor.analysis.declared.signatures import signature_of
from dimtensor.analysis.language import classes, construction, definitions, modules
from dimtensor.analysis.notebook import peeking
from dimtensor.analysis.notebook.names import has_table
from dimtensor.analysis.notebook.peeking import home_of, is_one_of
from dimtensor.analysis.notebook.texts import Stretch
from dimtensor.analysis.reading.syntax import bound_names, statements
from dimtensor.analysis.state.values import MISSING, Class, Function, Module, Scope, Unknown, Value

if TYPE_CHECKING:
    from dimtensor.analysis.notebook.kernel import Kernel

NOWHERE = ast.Pass(lineno=1, col_offset=0)

_KEEP_SHAPES = (
    "dimtensor.checking.",
    "dimtensor.nn.",
    "jaxtyping.",
    "torch._dynamo.",
    "torch.amp.",
    "torch.utils._contextlib",
    "typeguard.",
)
"""The modules whose wrappers give what the function does. That of `torch.vmap` does not."""
_BINDINGS = {id(staticmethod): "static", id(classmethod): "class", id(property): "property"}
_BINDINGS[id(functools.cached_property)] = "property"


def unwrapped(function: types.FunctionType) -> types.FunctionType:
    """A function without those of its wrappers that leave its shapes as they are."""
    inner = dict.get(vars(function), "__wrapped__")
    is_kept = home_of(function).startswith(_KEEP_SHAPES)
    return unwrapped(inner) if is_kept and type(inner) is types.FunctionType else function


def function_of(kernel: Kernel, real: types.FunctionType, name: str) -> Value:
    module, node, _ = kernel.source_of(real)
    if node is None:
        return kernel.unfollowed(real, name)
    m, scope = kernel.machine, _enclosing(module, [real])
    function = kernel.values.keep(real, definitions.function_of(m, node, scope))
    function.binding = "instance"  # it is the function inside any `staticmethod`
    _fill_closures(kernel, scope, [real])
    _take_defaults(kernel, function, real)
    return function


def _enclosing(module: Module, functions: Iterable[types.FunctionType]) -> Scope:
    is_closure = any(set(real.__code__.co_freevars) - {"__class__"} for real in functions)
    scope = Scope(module, None, None) if is_closure else modules.scope_of(module)
    scope.born = -1
    return scope


def _fill_closures(kernel: Kernel, scope: Scope, functions: Iterable[types.FunctionType]) -> None:
    for real in functions:
        for name, cell in zip(real.__code__.co_freevars, real.__closure__ or (), strict=True):
            if name != "__class__":
                scope.slots[name] = Unknown(f"{name} is not set")
                with contextlib.suppress(ValueError):
                    scope.slots[name] = kernel.values.of(cell.cell_contents, name)


def _take_defaults(kernel: Kernel, function: Function, real: types.FunctionType) -> None:
    code = real.__code__
    names = reversed(code.co_varnames[: code.co_argcount])
    defaults = dict(zip(names, reversed(real.__defaults__ or ()), strict=False))
    if defaults := defaults | (real.__kwdefaults__ or {}):
        for parameter in signature_of(kernel.machine, function).named:
            if parameter.name in defaults:
                parameter._value = kernel.values.of(defaults[parameter.name], parameter.name)


def _function_in(member: Any) -> types.FunctionType | None:
    """The function of a method, a property or their kin."""
    if is_one_of(type(member), staticmethod, classmethod):
        member = member.__func__
    elif is_one_of(type(member), property, functools.cached_property):
        member = member.fget if type(member) is property else member.func
    return member if type(member) is types.FunctionType else None


def _innermost(function: types.FunctionType) -> types.FunctionType:
    for _ in range(10):
        if type(inner := dict.get(vars(function), "__wrapped__")) is types.FunctionType:
            function = inner
    return function


def class_of(kernel: Kernel, real: type) -> Value:
    home, title = peeking.name_of(real)
    if not is_one_of(type(real), type, abc.ABCMeta):
        return Unknown(f"{title} has a metaclass")
    members = dict(peeking.members_of(real))
    functions = {name: _innermost(f) for name in members if (f := _function_in(members[name]))}
    own = {
        name: function
        for name, function in functions.items()
        if function.__code__.co_qualname.startswith(f"{title}.") and not _is_generated(function)
    }
    module, node = _node_of(kernel, real, own.values())
    if module is None or node is None:
        return Unknown(kernel.why_not(title, home))

    scope = _enclosing(module, own.values())
    cls: Class = kernel.values.keep(real, classes.make_class(kernel.machine, node, scope))
    _fill_closures(kernel, scope, own.values())
    _take_bases(kernel, cls, real)
    for name, member in members.items():
        is_special = name.startswith("__") and name not in functions
        if name in own and name in cls.members and kernel.source_of(own[name])[2] is node:
            _take_own_defaults(kernel, cls, name, own[name])
        elif name in functions:
            if not (has_table(home_of(functions[name])) or _is_generated(functions[name])):
                cls.members[name] = _attached(kernel, cls, name, member)
        elif not is_special and peeking.member(type(member), "__get__") is MISSING:
            cls.members[name] = kernel.values.of(member, f"{cls.name}.{name}")
    if cls.record == "dataclass":
        for parameter in construction.record_signature(kernel.machine, cls).named:
            default = peeking.member(real, parameter.name)
            if default is not MISSING and peeking.member(type(default), "__get__") is MISSING:
                parameter._value = kernel.values.of(default, parameter.name)
    return cls


def _is_generated(function: types.FunctionType) -> bool:
    """Whether `dataclass` or its kin wrote a method, which the class's source then stands for."""
    return function.__code__.co_filename.startswith(("<string>", "<attrs "))


def _take_own_defaults(kernel: Kernel, cls: Class, name: str, real: types.FunctionType) -> None:
    """Only the user's own: a library does not rebind them, and its methods are many."""
    if (real.__defaults__ or real.__kwdefaults__) and kernel.is_own(home_of(real)):
        method = classes.own_member(kernel.machine, cls, name)
        if type(method) is Function and method.name == name:
            _take_defaults(kernel, method, real)


def _attached(kernel: Kernel, cls: Class, name: str, member: Any) -> Value:
    """A method that was set on its class afterwards."""
    function = kernel.values.of(_function_in(member), name)
    binding = _BINDINGS.get(id(type(member)), "instance")
    if type(function) is not Function:
        return function if binding == "instance" else Unknown(f"{name} is not followed")
    return Function(function.node, function.scope, cls, binding, signature=function.signature)


def _node_of(
    kernel: Kernel, real: type, methods: Iterable[types.FunctionType]
) -> tuple[Module | None, ast.ClassDef | None]:
    """A class does not know where it was made, but its methods do."""
    home, title = peeking.name_of(real)
    name, places = title.rpartition(".")[2], [kernel.source_of(method) for method in methods]
    if not all(node for _, node, _ in places):
        return None, None
    for module, _, owner in places:
        if owner is not None and owner.name == name:
            return module, owner
    holder, stretches = kernel.sources_in(home, name)
    nodes = (node for stretch in stretches for node in _classes_in(stretch, name))
    return holder, next((node for node in nodes if _describes(node, real)), None)


def _classes_in(stretch: Stretch, name: str) -> Iterator[ast.ClassDef]:
    nodes = (node for node, _ in reversed(stretch.definitions.values()))
    return (node for node in nodes if type(node) is ast.ClassDef and node.name == name)


def _describes(node: ast.ClassDef, real: type) -> bool:
    """Whether a class without methods has the members and the fields of some source."""
    members, body = peeking.members_of(real), list(statements(node.body))
    plain = {name for one in body if type(one) is not ast.AnnAssign for name in bound_names(one)}
    fields = [getattr(one.target, "id", "") for one in body if type(one) is ast.AnnAssign]
    annotations = members.get("__annotations__")  # Python 3.14 computes them when they are read
    return plain <= members.keys() and (type(annotations) is not dict or [*annotations] == fields)


def _take_bases(kernel: Kernel, cls: Class, real: type) -> None:
    """The name of a base may stand for another class by now."""
    order = [(base, kernel.values.of(base, "")) for base in peeking.order_of(real)[1:]]
    known = [one for _, one in order if type(one) is Class and TensorHint not in one.cache]
    if [one for one in known if one.node] != [one for one in cls.order[1:] if one.node]:
        cls.bases, cls.order = tuple(known), (cls, *known)
    taken = set(peeking.members_of(real))
    for base, value in order:
        members = peeking.members_of(base)
        if type(value) is Unknown:
            cls.is_open = True
            for name in members.keys() - taken:
                if type(members[name]) is types.FunctionType:
                    cls.members[name] = kernel.unfollowed(members[name], name)
        taken |= members.keys()
