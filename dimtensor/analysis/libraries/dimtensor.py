"""dimtensor itself. Its ops run their own rules, and its layers are read from their source."""

from __future__ import annotations

import functools
import importlib
import inspect
import sys
from collections.abc import Callable
from typing import Any

from dimtensor.analysis.declared import hinting
from dimtensor.analysis.declared.hints import ANY, TensorHint
from dimtensor.analysis.language import modules
from dimtensor.analysis.libraries.natives import NATIVES, native, native_class
from dimtensor.analysis.libraries.python.numbers import only_element
from dimtensor.analysis.libraries.table import Entry, Library
from dimtensor.analysis.machine import Machine
from dimtensor.analysis.ops.applying import apply
from dimtensor.analysis.state.values import Call, Class, External, Module, Native, Value
from dimtensor.core import dtypes, tensor
from dimtensor.core.forwarding import ops
from dimtensor.infer.static import as_rule
from dimtensor.shapes.spec import Kind
from dimtensor.shapes.unknown import SOME_FLOAT, UNKNOWN

LIBRARY = Library("dimtensor")

_TYPES = ("Add", "Const", "Div", "FloorDiv", "Mul", "Size", "Sub")
_DATA = ("obj",)


def _entry(name: str, function: Callable[..., Any]) -> Entry:
    """An op, or a method that forwards to one, with the annotations that the table reads."""
    rule, signature = as_rule(function), inspect.signature(function)
    named = inspect.unwrap(function).__globals__.get(
        str(signature.return_annotation).partition("[")[0]
    )
    if hasattr(named, "_fields"):
        rule = functools.partial(_with_names, named, rule)
        vars(rule)["__annotations__"] = {}
    parameters = [p.replace(annotation=_reading(p)) for p in signature.parameters.values()]
    vars(rule)["__signature__"] = signature.replace(parameters=parameters)
    if signature.return_annotation in ("AnyTensor", "T"):
        rule.__annotations__ = {"return": "Spec"}
    return Entry(name, rule)


def _with_names(cls: Any, rule: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """An option, as `compute_uv` is, may leave one tensor of a named tuple."""
    result = rule(*args, **kwargs)
    return cls._make(result) if isinstance(result, tuple) else result


def _reading(parameter: inspect.Parameter) -> str:
    text, name = str(parameter.annotation).removesuffix(" | None"), parameter.name
    if name in _DATA:
        return "Spec"
    if text == "ShapeLike" or (name == "shape" and parameter.kind is parameter.VAR_POSITIONAL):
        return "Shape | None"
    if text == "Count":
        return "Count | None"
    if text in ("Sequence[Data]", "Sequence[Operand]"):
        return "Specs"
    is_tensor = any(word in text for word in ("Tensor", "Operand", "Data"))
    return "Operand" if (is_tensor and "int" not in text) or name == "self" else "Any"


for _name, _member in inspect.getmembers(tensor.Tensor):
    if isinstance(_member, property) and "AnyTensor" in str(inspect.signature(_member.fget)):  # type: ignore[arg-type]
        LIBRARY.properties[_name] = _entry(_name, _member.fget)  # type: ignore[arg-type]
    elif inspect.isfunction(_member) and _name != "__iter__":
        _result = str(inspect.signature(_member).return_annotation)
        if "Tensor" in _result or _result == "T" or _name == "__setitem__":
            LIBRARY.methods[_name] = _entry(_name, _member)

LIBRARY.attribute("size")(lambda x: functools.reduce(lambda a, b: a * b, x.dims, 1))
LIBRARY.methods["squeeze"] = _entry("squeeze", lambda self, axis=None: ops.squeeze(self, axis))
LIBRARY.method("to_device")(lambda x, *_, **_more: x)

for _name, _kind in (("Tensor", Kind.ANY), ("IntTensor", Kind.INT), ("BoolTensor", Kind.BOOL)):
    native_class(f"dimtensor.{_name}").cache[TensorHint] = TensorHint(
        None, _kind, "dimtensor", untyped=False
    )
NATIVES["dimtensor.AnyTensor"] = TensorHint(None, Kind.ANY, "dimtensor")
NATIVES["dimtensor.Dyn"] = ANY
NATIVES.update({f"dimtensor.{name}": External(f"dimtensor.{name}") for name in _TYPES})
_DIM = native_class("dimtensor.Dim")


@native("dimtensor.Dim", "__new__")
def _named_size(m: Machine, call: Call) -> Value:
    cls: Class = call.get(0)
    return call.get(1) if cls is _DIM else hinting.named_dim(cls)


@native("dimtensor", "dyn")
def _dyn(m: Machine, call: Call) -> Value:
    return UNKNOWN


@native("dimtensor.Tensor", "item")
def _item(m: Machine, call: Call) -> Value:
    return only_element(m, call.get(0), "item", call.node)


def value_of(name: str, m: Machine) -> Value:
    """What a dotted name in dimtensor is. Only dimtensor's own modules are imported to find out."""
    module_name, _, last = name.rpartition(".")
    for public in (f"dimtensor.{last}", f"dimtensor.nn.{last}"):
        if public in NATIVES and module_name.count(".") > (public.count(".") - 1) - (
            last != "Module"
        ):
            return NATIVES[public]
    found = _real(name)
    if inspect.isfunction(found) and hasattr(found, "op"):
        return _op(last, found)
    if dtypes.is_dtype(found):
        return dtypes.kind_of(found)
    if type(found) is float or found is None:
        return found and SOME_FLOAT
    home = (
        getattr(found, "__module__", "")
        if inspect.isclass(found) or inspect.isfunction(found)
        else ""
    )
    own = getattr(found, "__name__", last) if home else last
    is_object = type(found).__module__.startswith("dimtensor.") and module_name == "dimtensor"
    source = sys.modules.get(home or (type(found).__module__ if is_object else module_name))
    if (
        found is _ABSENT
        or inspect.ismodule(found)
        or not getattr(source, "__name__", "").startswith("dimtensor.")
    ):
        return External(name)
    return modules.member(m, _source_of(m, source), own)


_ABSENT = object()


def _real(name: str) -> Any:
    found: Any = importlib.import_module("dimtensor")
    for part in name.split(".")[1:]:
        inner = f"{getattr(found, '__name__', '')}.{part}"
        if (
            not inspect.ismodule(found)
            or part.startswith("__")
            or inner.startswith(("dimtensor.mypy_plugin", "dimtensor.tools"))
        ):
            return _ABSENT
        try:
            is_module = (inner == "dimtensor.matmul" and name != inner) or not hasattr(found, part)
            found = importlib.import_module(inner) if is_module else getattr(found, part)
        except ModuleNotFoundError as error:
            if error.name != inner:
                raise
            return _ABSENT
    return found


@functools.cache
def _op(name: str, function: Callable[..., Any]) -> Native:
    return Native(f"dimtensor.{name}", functools.partial(apply, LIBRARY, _entry(name, function)))


def _source_of(m: Machine, real: Any) -> Module:
    """One of dimtensor's modules, to be read like a user's. It is not that of a checked file."""
    key = f"<{real.__name__}>"
    if key not in m.loader.modules:
        module = m.loader.modules[key] = Module(real.__name__, real.__file__, None)
        module.source = m.loader.load(real.__file__, in_outline=True).source
    return m.loader.modules[key]
