"""The layers whose code is running, read from the stack so that calling a layer costs nothing."""

from __future__ import annotations

import inspect
from typing import Any


def running_layers(method: str | None = None) -> list[Any]:
    """The modules that are in a call of this method, or else of any, outermost first."""
    found, frame = [], inspect.currentframe()
    while frame is not None:
        code = frame.f_code
        first = code.co_varnames[0] if code.co_argcount else ""
        if code.co_name == (method or "__call__") or (method is None and first == "self"):
            owner = frame.f_locals.get(first)
            if hasattr(type(owner), "named_modules"):
                found.append(owner)
        frame = frame.f_back
    return found[::-1]


def with_layer_path(message: str) -> str:
    """An error's message, which ends with the path of the layer being called, if there is one."""
    layers = running_layers("__call__") and running_layers()
    if not layers:
        return message
    root = layers[0]
    try:
        paths = {id(layer): path for path, layer in root.named_modules()}
    except AttributeError:  # it is only half built
        return message
    path = next(paths[id(layer)] for layer in reversed(layers) if id(layer) in paths)
    place = f" (in {type(root).__name__}{'.' * bool(path)}{path})"
    return message.replace(place, "") + place  # a message may quote another
