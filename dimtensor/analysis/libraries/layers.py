"""Layers: `nn.Module` and its containers, and the classes that are made from a table's kits."""

from __future__ import annotations

import functools
import inspect
from dataclasses import replace
from typing import Any

from dimtensor.analysis.language import classes, loops, sequences
from dimtensor.analysis.language.assignments import ON_SET
from dimtensor.analysis.libraries import packing
from dimtensor.analysis.libraries.natives import native, native_class, new_object, open_class
from dimtensor.analysis.libraries.python.containers import wrapper
from dimtensor.analysis.libraries.python.reflection import set_attribute
from dimtensor.analysis.libraries.table import Entry, Kit, Library
from dimtensor.analysis.machine import Machine
from dimtensor.analysis.ops.applying import apply
from dimtensor.analysis.ops.operands import as_extent, parameters_of
from dimtensor.analysis.reading.syntax import is_named, text_of
from dimtensor.analysis.state import unknowns
from dimtensor.analysis.state.agreement import set_apart, set_sides_apart
from dimtensor.analysis.state.joins import has_failed
from dimtensor.analysis.state.values import (
    CONTENT,
    MISSING,
    Array,
    Call,
    Class,
    Dict,
    Instance,
    Invalid,
    List,
    Many,
    Native,
    Scope,
    Test,
    Unknown,
    Value,
    is_stretch,
    leaves,
)
from dimtensor.shapes.spec import Kind, Run

TORCH_MODULE = native_class("torch.nn.Module")
OUR_MODULE = native_class("dimtensor.nn.Module")


@native("torch.nn.Module", "__init__ zero_grad load_state_dict")
@native("dimtensor.nn.Module", "__init__")
def _nothing(m: Machine, call: Call) -> None:
    return None


@native("torch.nn.Module", "to cpu cuda float double half bfloat16 type train eval requires_grad_")
@native("dimtensor.nn.Module", "train eval freeze unfreeze astype to_device")
def _itself(m: Machine, call: Call) -> Value:
    return call.get(0)


native_class("<layer>", TORCH_MODULE)


@native("<layer>", "__init__")
def _of_unknown_base(m: Machine, call: Call) -> None:
    """It stands for a base whose source is not there, which may set any attribute."""
    if type(instance := call.get(0)) is Instance:
        instance.given = True


@native("torch.nn.Module", "__call__")
def _forward(m: Machine, call: Call) -> Value:
    return m.call(m.attribute(call.get(0), "forward", call.node), call.rest())


native("torch.nn.Module", "register_buffer register_parameter")(set_attribute)


@native("torch.nn.Module", "add_module register_module")
def _add_module(m: Machine, call: Call) -> None:
    set_attribute(m, call.passing(call.get(0), call.get(1, "name"), call.get(2, "module")))


for _name in ("ModuleList", "ParameterList"):
    wrapper(f"torch.nn.{_name}", List, TORCH_MODULE)
for _name in ("ModuleDict", "ParameterDict"):
    wrapper(f"torch.nn.{_name}", Dict, TORCH_MODULE)
wrapper("torch.nn.Sequential", List, TORCH_MODULE)
_SEQUENTIAL = wrapper("dimtensor.nn.Sequential", List, OUR_MODULE)
native_class("dimtensor.nn.Residual", _SEQUENTIAL)


@native("torch.nn.Sequential", "__init__")
def _chain(m: Machine, call: Call) -> None:
    chain, links = call.get(0), call.args[1:]
    if len(links) == 1 and type(named := m.narrow(links[0])) is Dict:
        pairs = sequences.flattened(m, named.items)
        links = sequences.column(pairs, 1)
        for pair in pairs:
            if type(pair) is not Many and type(pair[0]) is str:
                m.set(chain, pair[0], pair[1])
    m.set(chain, CONTENT, List(links))


@native("dimtensor.nn.Sequential", "__init__")
def _checked_chain(m: Machine, call: Call) -> Value:
    """Links that do not fit each other are an error whatever the input."""
    _chain(m, call)
    m.set(call.args[0], "layers", call.args[1:])
    mark = m.mark()
    anything = Array((m.run(),), Kind.ANY, "dimtensor", untyped=True)
    result = _run_chain(m, call.passing(call.args[0], anything))
    m.undo(mark)
    return result if has_failed(result) else None


@native("torch.nn.Sequential", "add_module register_module")
@native("torch.nn.ModuleList", "add_module register_module")
def _add_link(m: Machine, call: Call) -> None:
    if type(m.narrow(call.get(1, "name"))) is str:
        _add_module(m, call)
    else:
        _set_link(m, call.passing(call.get(0), "", call.get(2, "module")))


@native("torch.nn.Sequential", ON_SET)
@native("torch.nn.ModuleList", ON_SET)
def _set_link(m: Machine, call: Call) -> None:
    """An attribute that is a layer is a link, in the place of the one that had its name."""
    chain, name, new = call.args
    old = chain.slots.get(name, MISSING)
    if type(links := m.narrow(chain.slots.get(CONTENT))) is not List:
        return

    def changed(items: tuple[Value, ...]) -> tuple[Value, ...]:
        places = [place for place, item in enumerate(items) if item is old]
        if len(places) == 1:
            return (*items[: places[0]], new, *items[places[0] + 1 :])
        is_lost = name.isdigit() or (old is not MISSING and _may_be_layer(m, old))
        if is_lost or (type(new) is not Instance and _may_be_layer(m, new) and name):
            return (Many(m.unknown(f"{name} may be a link of the Sequential")),)
        return (*items, new) if not name or _may_be_layer(m, new) else items

    sequences.update(m, links, changed)


@native("torch.nn.ModuleDict", "add_module register_module")
@native("torch.nn.ModuleDict", ON_SET)
def _set_entry(m: Machine, call: Call) -> None:
    name, new = call.get(1, "name"), call.get(2, "module")
    if _may_be_layer(m, new):
        m.call(m.attribute(call.get(0), "__setitem__", call.node), call.passing(name, new))


def _may_be_layer(m: Machine, value: Value) -> bool:
    return any(
        (type(leaf) is Instance and (TORCH_MODULE in leaf.cls.order or leaf.cls.is_open))
        or (type(leaf) is Unknown and not (unknowns.is_number(leaf) or unknowns.is_one_size(leaf)))
        for leaf in leaves(m.narrow(value))
    )


@native("torch.nn.Sequential", "forward")
@native("dimtensor.nn.Sequential", "__call__")
def _run_chain(m: Machine, call: Call) -> Value:
    chain, cell = call.get(0), Scope(m.frame.scope.module, None, None)
    if type(chain) is not Instance or CONTENT not in chain.slots:
        return m.unknown("the layers of the Sequential are not known")
    cell.slots["x"] = call.get(1, "input")

    def link(numbered: Value) -> None:
        place, layer = numbered
        known = len(m.faults)
        try:
            m.set(cell, "x", m.call(layer, call.passing(cell.slots["x"])))
        except Invalid:
            m.set(cell, "x", m.unknown("a link of the Sequential is not followed"))
        name = f"link {place}" if type(place) is int else "a link"
        _reword(m, known, f"{name} of Sequential: ")

    def run(links: Value) -> Value:
        loops.over(m, m.call(m.external("builtins.enumerate"), call.passing(links)).items, link)
        return cell.slots["x"]

    return m.each(chain.slots[CONTENT], lambda links: m.each(getattr(links, "items", links), run))


def _reword(m: Machine, known: int, start: str, old: str = "") -> None:
    """Change how the latest faults' messages start, but for those in the user's own layers."""
    for fault in m.faults[known:]:
        inner = fault.what.sites[len(m.frames) - m.base :]
        if all(site.module.name.startswith("dimtensor.") for site in inner):
            fault.what = replace(fault.what, message=start + fault.what.message.removeprefix(old))


@native("dimtensor.nn.Residual", "__call__")
def _residual(m: Machine, call: Call) -> Value:
    x, y = call.get(1), _run_chain(m, call)
    stacked = m.call(m.external("dimtensor.stack"), call.passing((x, y)))
    return stacked if has_failed(stacked) else x


for _name in ("Identity", "TransformerEncoder", "TransformerDecoder"):
    native_class(f"torch.nn.{_name}", TORCH_MODULE)


@native("torch.nn.Identity", "forward")
def _identity(m: Machine, call: Call) -> Value:
    return call.get(1, "input")


@native("torch.nn.TransformerEncoder", "__init__")
@native("torch.nn.TransformerDecoder", "__init__")
def _stack(m: Machine, call: Call) -> None:
    name = "encoder_layer" if "encoder_layer" in call.kwargs else "decoder_layer"
    m.set(call.get(0), "<layer>", call.get(1, name))


@native("torch.nn.TransformerEncoder", "forward")
@native("torch.nn.TransformerDecoder", "forward")
def _run_stack(m: Machine, call: Call) -> Value:
    """The layers are copies of one, which keeps its input's shape."""
    named = {"src_mask" if name == "mask" else name: v for name, v in call.kwargs.items()}
    layer = m.attribute(call.get(0), "<layer>", call.node)
    return m.call(layer, Call(call.node, call.args[1:], named, call.more))


_OPTIMIZER = open_class("<Optimizer>")


@native("torch.optim", "SGD Adam AdamW Adamax Adagrad Adadelta NAdam RAdam RMSprop LBFGS")
def _optimizer(m: Machine, call: Call) -> Value:
    """It is no tensor, so it does not count as a value that could not be followed."""
    return new_object(m, _OPTIMIZER)


native_class("torch.autograd.Function")


@native("torch.autograd.Function", "apply")
def _apply(m: Machine, call: Call) -> Value:
    node = getattr(getattr(call.node, "func", None), "value", None)
    cls = m.evaluate(node, m.frame.scope) if node else None
    if type(cls) is not Class:
        raise Invalid
    if not classes.has_code(cls, "setup_context"):
        call = call.after(m.unknown("it is a context"))
    return m.call(m.attribute(cls, "forward", call.node), call)


@native("torch.autograd", "grad")
def _gradients(m: Machine, call: Call) -> Value:
    if call.more or call.kwargs.keys() & {"allow_unused", "is_grads_batched"} or call.args[5:]:
        raise Invalid
    inputs = unknowns.settled(m, m.narrow(call.get(1, "inputs")))
    return (inputs,) if type(inputs) is Array else sequences.items_of(m, inputs, call.node)


_WITHOUT_EFFECT = ("device", "dtype", "bias", "eps", "inplace")
"""The parameters of layers that no shape depends on."""
_NOTHING = object()


@functools.cache
def class_of(library: Library, name: str, kit: Kit) -> Class:
    """The class that a kit describes."""
    cls = Class(f"{library.name}.{name}", bases=(TORCH_MODULE,) * kit.is_module)

    @functools.wraps(kit.init.rule)
    def attributes(*args: Any, **kwargs: Any) -> Any:
        found = kit.init.rule(*args, **kwargs) or {}
        return {name: _NOTHING if value is None else value for name, value in found.items()}

    cls.members["__init__"] = Native(
        kit.name, functools.partial(_construct, library, Entry(kit.name, attributes))
    )
    for method, entry in kit.methods.items():
        cls.members[method] = Native(entry.name, functools.partial(_use, library, entry))
    return cls


@functools.cache
def _signature(entry: Entry) -> inspect.Signature:
    return inspect.signature(entry.rule)


def _construct(library: Library, entry: Entry, m: Machine, call: Call) -> Value:
    instance, call = call.get(0), call.rest()
    known = [arg for arg in call.args if not is_stretch(arg)]
    try:
        bound = _signature(entry).bind(*known, **call.kwargs)
    except TypeError:
        return None
    if len(known) < len(call.args):
        return None
    for name in bound.signature.parameters.keys() - bound.arguments.keys() if call.more else ():
        if not name.startswith("_") and name not in _WITHOUT_EFFECT:
            if bound.signature.parameters[name].kind is inspect.Parameter.VAR_KEYWORD:
                return None
            bound.arguments[name] = m.unknown(f"the {name} of {entry.name} may come through **")
    if any(type(leaf) in (Test, Unknown) for leaf in leaves(bound.arguments.get("bias"))):
        bound.arguments["bias"] = True  # no shape depends on whether there is one
    given = Call(call.node, bound.args, bound.kwargs)
    if type(instance) is Instance and is_named(call.node, entry.name):
        instance.written = call.node
    bound.apply_defaults()
    for name, value in bound.arguments.items():
        if not name.startswith("_"):
            m.set(instance, name, value)

    sides = [
        bound.arguments[name] for name in ("input_size", "hidden_size") if name in bound.arguments
    ]
    set_apart(as_extent(m, side) for side in sides)

    def keep(found: Value) -> Value:
        if type(found) is Dict:
            for name, value in found.items:
                m.set(instance, name, None if value is _NOTHING else value)
                if name == "weight" and type(value) is Array and Run not in map(type, value.dims):
                    sides = value.dims[:2]
                    # A layer that is made only if its sides differ says that they may not.
                    if not (sides[1:] and m.are_known_to_differ(*sides)):
                        (set_sides_apart if entry.name == "Linear" else set_apart)(sides)
        return found if has_failed(found) else None

    try:
        return m.each(apply(library, entry, m, given), keep)
    except Invalid:
        return None


def _use(library: Library, entry: Entry, m: Machine, call: Call) -> Value:
    instance = call.get(0)
    if type(instance) is Instance and classes.has_code(instance.cls, "_conv_forward"):
        return m.unknown(f"{instance.cls.name} has its own _conv_forward")
    if "hx" in parameters_of(entry.rule).named and packing.is_packed(m, call.get(1, "input")):
        return packing.through(m, call, functools.partial(_use, library, entry, m))
    held = {
        name: m.attribute(instance, name, call.node)
        for name in parameters_of(entry.rule).from_object
        if name not in call.kwargs
    }
    known, given = len(m.faults), Call(call.node, call.args[1:], held | call.kwargs, call.more)
    try:
        return apply(library, entry, m, given)
    finally:
        if m.faults[known:] and type(instance) is Instance and instance.written:
            _reword(m, known, f"{text_of(instance.written, 70)}: ", f"{entry.name}: ")
