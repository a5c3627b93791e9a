"""The attributes and methods of tensors, by their library's table."""

from __future__ import annotations

import functools
import importlib
import re
from dataclasses import replace

from dimtensor.analysis.language import sequences
from dimtensor.analysis.libraries.table import Entry, Library
from dimtensor.analysis.machine import Machine
from dimtensor.analysis.ops.aliases import rebind
from dimtensor.analysis.ops.applying import apply
from dimtensor.analysis.reading import surveys
from dimtensor.analysis.reading.surveys import ask
from dimtensor.analysis.state import unknowns
from dimtensor.analysis.state.display import shape_text
from dimtensor.analysis.state.values import (
    MISSING,
    Array,
    Call,
    Choice,
    Function,
    Instance,
    Invalid,
    Module,
    Native,
    Node,
    Partial,
    Unknown,
    Value,
)
from dimtensor.shapes.spec import Kind

LIBRARIES = ("dimtensor", "torch", "numpy")
"""Where tensors of two meet, the operator is that of the first."""

SEARCHED = "searched"
"""What an argument is marked with whose rank is being searched."""

_LAYERS = {"torch.nn.Module": "torch", "dimtensor.nn.Module": "dimtensor"}
_SIGNS = {
    "torch": re.compile(r"\b(torch\.|F\.|dim=)"),
    "numpy": re.compile(r"\b(np\.|numpy\.|axis=)"),
}
OF_CONTAINERS = frozenset(name for cls in (str, list, dict, set, int) for name in dir(cls))
_OF_BATCHES = frozenset({"to", "cpu", "cuda", "clone", "detach", "pin_memory"})
"""Methods that a graph or another record of tensors often has too."""
_INPUTS = re.compile(r"x|input|hidden_states?|im(age|g)s?")
_ONLY_IN_TORCH = frozenset(
    [
        "view",
        "permute",
        "unsqueeze",
        "contiguous",
        "expand",
        "expand_as",
        "view_as",
        "masked_fill",
        "masked_fill_",
        "type_as",
        "new_zeros",
        "new_ones",
        "new_full",
        "new_empty",
        "chunk",
        "unbind",
        "dim",
        "numel",
        "narrow",
        "softmax",
    ]
)


@functools.cache
def library_named(name: str) -> Library:
    """A library's table, which is loaded when it is first needed."""
    found: Library = importlib.import_module(f"dimtensor.analysis.libraries.{name}").LIBRARY
    return found


@functools.cache
def function_of(library: Library, entry: Entry) -> Native:
    return Native(entry.name, functools.partial(apply, library, entry))


def libraries_in(module: Module) -> tuple[str, ...]:
    """The array libraries that a module imports."""
    found = ask(module, surveys.imported_libraries)
    return tuple([name for name in LIBRARIES if name in found])


def library_for(function: Function) -> str:
    """The library that the tensors of a function must be of, or ""."""
    if library := layer_library(function):
        return library
    used = libraries_in(module := function.scope.module)
    if used == ("torch", "numpy") and module.source:
        text = "".join(module.source.lines[function.node.lineno - 1 : function.node.end_lineno])
        used = tuple(name for name in used if _SIGNS[name].search(text))
    is_plain = len(used) == 1 and (used != ("numpy",) or ask(module, surveys.has_only_arrays))
    return used[0] if is_plain else ""


def layer_library(function: Function | None) -> str:
    """The library of the layer that a function is a method of, or ""."""
    order = function.owner.order if function and function.owner else ()
    return next((_LAYERS[base.name] for base in order if base.name in _LAYERS), "")


def is_tensor_method(method: str, library: str) -> bool:
    """Whether a method is one of a library's tensors, and of no container."""
    return method not in OF_CONTAINERS and method in library_named(library).methods


def as_layer_input(m: Machine, value: Value, is_clear: bool = True) -> Array | None:
    """The input of a layer as a tensor, where it is used like one. Unless that use `is_clear`, its
    name must be a tensor's too. Where ranks are searched, so is each of its other arguments."""
    if type(value) is not Unknown or not value.is_input:
        return None
    if Array not in value.derived and (SEARCHED not in value.derived or unknowns.is_number(value)):
        return None
    if not (is_clear or _INPUTS.fullmatch(value.name)):
        return None
    library = layer_library(m.frames[m.base].scope.function)
    return unknowns.as_tensor(m, value, library) if library else None


def recognized(m: Machine, value: Unknown, name: str, node: Node) -> Array | None:
    """The tensor that an unknown value is, if reading this attribute shows that it is one."""
    scope = m.frame.scope
    used = libraries_in(scope.module)
    if (value, Array) in m.known.slots:
        return unknowns.as_tensor(m, value)
    if name not in ("shape", "ndim") and not getattr(node, "is_called", False):
        return None  # `args.dim` and `config.expand` are settings
    if not used:
        return unknowns.as_tensor(m, value) if name in ("shape", "ndim") else None
    if used == ("numpy",) and name == "shape" and ask(scope.module, surveys.has_only_arrays):
        return unknowns.as_tensor(m, value, "numpy")
    is_method = used[0] != "numpy" and is_tensor_method(name, used[0])
    if is_method and (tensor := as_layer_input(m, value, name not in _OF_BATCHES)):
        return tensor
    owner = scope.function and scope.function.owner
    in_a_layer = owner and any(base.name == f"{used[0]}.nn.Module" for base in owner.order)
    is_sure = used[0] != "numpy" and (in_a_layer or len(used) == 1)
    if (
        is_sure
        and name == "size"
        and scope.function
        and scope.function.name.endswith(("size", "shape"))
    ):
        return unknowns.as_tensor(m, value, used[0])  # it passes a tensor's size on as its own
    if used[0] == "torch" and name in _ONLY_IN_TORCH and (is_sure or name not in ("view", "dim")):
        return unknowns.as_tensor(m, value, "torch")
    if name in ("shape", "ndim") or (
        is_sure and name in ("size", "reshape", "transpose", "flatten")
    ):
        return unknowns.as_tensor(
            m, value, used[0] if (is_sure and name != "size") or in_a_layer else ""
        )
    return None


def _size(m: Machine, call: Call) -> Value:
    """PyTorch's `x.size()` and `x.size(axis)`."""
    dims, axis = m.resolve_all(call.get(0).dims), call.get(1, "dim", None)
    return dims if axis is None else m.each(axis, lambda one: axis_size(m, dims, one, call.node))


def axis_size(m: Machine, dims: tuple[Value, ...], axis: Value, node: Node) -> Value:
    try:
        return sequences.pick(m, dims, m.resolve(axis))
    except Invalid:
        return m.report(node, "shape", f"axis {axis} is out of range for {shape_text(m, dims)}")


SIZE = Native("size", _size)
_RANK = Native("dim", lambda m, call: m.rank(call.get(0).dims))


def attribute(m: Machine, array: Array, name: str, node: Node) -> Value:
    """An attribute of a tensor, or `MISSING`."""
    if name == "shape" or (name == "dims" and array.library == "dimtensor"):
        return m.resolve_all(array.dims)
    if name == "ndim":
        return m.rank(array.dims)
    if (
        array.library in ("torch", "")
        and name in ("size", "dim", "ndimension")
        and (array.library or name != "size")
    ):
        return Partial(SIZE if name == "size" else _RANK, (array,))
    if name == "dtype":
        return m.unknown("") if array.untyped and array.kind is Kind.ANY else array.kind
    if not array.library:
        return MISSING
    if name == "device":
        return Unknown("", name)
    if name == "numpy" and array.library == "torch":
        return Native(name, lambda m, call: replace(array, library="numpy"))
    if name in ("set_", "as_strided_", "swapaxes_", "swapdims_"):
        return Native(name, lambda m, call: _forget(m, array))
    library = library_named(array.library)
    if name == "item" and array.library == "dimtensor":
        return Partial(m.external("dimtensor.Tensor.item"), (array,))
    if entry := library.properties.get(name):
        return apply(library, entry, m, Call(node, (array,)))
    if entry := library.methods.get(name):
        return Partial(function_of(library, entry), (array,))
    return MISSING


def method_of_each(m: Machine, value: Value, name: str, node: Node) -> Value:
    """A method of each tensor that a value may be, or None. No path need be taken to tell it."""
    if type(value) is Choice:
        yes = method_of_each(m, value.yes, name, node)
        no = yes and method_of_each(m, value.no, name, node)
        return no and Choice(value.test, yes, no, value.within)
    library = type(value) is Array and value.library and library_named(value.library)
    is_method = library and name in library.methods and name not in library.properties
    return attribute(m, value, name, node) if is_method else None


def _forget(m: Machine, array: Array) -> Value:
    rebind(m, array, unknown := m.unknown("its shape was changed in place"))
    return unknown


def operate(m: Machine, name: str, node: Node, array: Array, *others: Value) -> Value:
    """Call an operator's method. A tensor whose library is not known only has a shape."""
    if array.library:
        library = library_named(array.library)
        if entry := library.methods.get(name):
            return apply(library, entry, m, Call(node, (array, *others)))
    if type(array.source) is Instance:
        return m.call(m.attribute(array, name, node), Call(node, others))
    return m.unknown(array.reason or "it is not a tensor of a library that has rules")
