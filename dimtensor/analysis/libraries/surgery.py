"""Changes to a PyTorch model that has been built: through its list of layers, and by hooks."""

from __future__ import annotations

import ast

from dimtensor.analysis.language import changes, functions
from dimtensor.analysis.libraries.layers import TORCH_MODULE
from dimtensor.analysis.libraries.natives import native
from dimtensor.analysis.libraries.python.reflection import set_attribute
from dimtensor.analysis.machine import Machine
from dimtensor.analysis.reading import stores
from dimtensor.analysis.reading.syntax import is_named, parameters, statements
from dimtensor.analysis.state import unknowns
from dimtensor.analysis.state.values import Call, Definition, Function, Instance, Partial, Value


@native(TORCH_MODULE.name, "apply")
def _apply_to_layers(m: Machine, call: Call) -> Value:
    model, given = call.get(0), m.narrow(call.get(1, "fn"))
    if type(function := given.function if type(given) is Partial else given) is Function:
        unknowns.escape(m, function, f"{function.name} may change it")
        if stores.resizes(function.scope.module.source, function.node):
            changes.forget_weights(m, model)
        names = {one.arg for one, _ in parameters(function.node.args)} - {"self"}
        for root, *steps in changes.stores_of(function):
            if root in names and steps[-1] != stores.ITEM:
                reason = f"{function.name} may change it"
                changes.forget_store(m, model, steps[-1], reason, is_deep=True)
            if root in names and steps[-1] == stores.ANY:
                _hand_out_layers(m, call)
                changes.forget_in_models(m, None, model)
    return model


@native(TORCH_MODULE.name, "modules named_modules children named_children get_submodule")
def _hand_out_layers(m: Machine, call: Call) -> Value:
    if type(model := call.get(0)) is Instance:
        m.exposed[model] = None
    return m.unknown("the layers of a model are not listed")


@native(TORCH_MODULE.name, "parameters named_parameters")
def _hand_out_parameters(m: Machine, call: Call) -> Value:
    if type(model := call.get(0)) is Instance:
        m.interned.setdefault(changes.LISTED, {})[model] = None
    return m.unknown("the parameters of a model are not listed")


@native(TORCH_MODULE.name, "set_submodule")
def _set_layer(m: Machine, call: Call) -> None:
    _hand_out_layers(m, call)
    changes.forget_in_models(m, None, call.get(2, "module"))


@native(TORCH_MODULE.name, "register_forward_hook register_forward_pre_hook")
def _add_hook(m: Machine, call: Call) -> Value:
    """What a hook returns takes the place of the layer's input or result."""
    layer, hook = call.get(0), m.narrow(call.get(1, "hook"))
    functions.hand_over(m, hook, "a hook may change it")
    function = hook.function if type(hook) is Partial else hook
    if type(layer) is Instance and not (type(function) is Function and _only_looks(function.node)):
        m.set(layer, "__call__", m.unknown("a hook may change what the layer takes or gives"))
    return m.unknown("it is the handle of a hook")


def _only_looks(hook: Definition) -> bool:
    if isinstance(hook, ast.Lambda):
        return is_named(hook.body, "append", "update", "setattr", "__setitem__", "print")
    results = (one.value for one in statements(hook.body) if type(one) is ast.Return)
    return all(getattr(result, "value", result) is None for result in results)


@native("torch.nn.utils.parametrize", "register_parametrization")
def _parametrize(m: Machine, call: Call) -> Value:
    """Only an unsafe one may change the tensor's shape."""
    if call.kwargs.get("unsafe", False) is not False:
        set_attribute(m, call.passing(call.get(0), call.get(1), m.unknown("it is parametrized")))
    return call.get(0)
