"""Module: finds the parameters, buffers and layers among an object's attributes."""

from __future__ import annotations

import functools
import inspect
import itertools
import textwrap
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Mapping
from types import FunctionType
from typing import TYPE_CHECKING, Any, NamedTuple, Self, TypeAlias

import numpy as np

from dimtensor.backends.devices import namespace_on
from dimtensor.compiler.compiling import Compiled, uncompiled
from dimtensor.core.access import before_write, is_tracked
from dimtensor.core.dtypes import DTypeLike, kind_of
from dimtensor.core.parameter import Parameter
from dimtensor.core.tensor import CLASSES, Tensor
from dimtensor.core.weights.derived import Derived, weights_behind
from dimtensor.nn.holding import (
    captured_by,
    constructing,
    is_running_value,
    note_assigned,
    note_found,
    weights_to_save,
)
from dimtensor.nn.state import Buffer, Implied, adopt, buffer, imply
from dimtensor.shapes.spec import Kind, show, show_shape

__all__ = ["Module"]

_Named: TypeAlias = list[tuple[str, Tensor]]


class Module:
    """The base of layers and models. A subclass defines `__call__`, and need not call `super()`.

    Parameters, buffers and layers are found in its attributes, and in lists, tuples and dicts
    there. Their names are dotted, as in PyTorch.

    >>> class Stack(dt.nn.Module):
    ...     def __init__(self):
    ...         self.layers = [dt.nn.Linear(4, 4, bias=False) for _ in range(2)]
    >>> list(Stack().state_dict())
    ['layers.0.weight', 'layers.1.weight']
    """

    training: bool = True
    """Whether dropout drops, and batch norm uses the statistics of the batch."""

    _statistics: tuple[str, ...] = ()  # the buffers that 16 bits would spoil
    _delicate: tuple[str, ...] = ()  # the linear layers that 4 bits would spoil

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        for name in ("__init__", "__post_init__"):
            if inspect.isfunction(method := vars(cls).get(name)):
                setattr(cls, name, constructing(method))

    def named_parameters(self, *, trainable: bool | None = None) -> list[tuple[str, Tensor]]:
        """The `parameters` with their names. A tied one has its first name."""
        return [(name, x) for name, x in _parameters(self) if trainable in (None, x.trainable)]

    def parameters(self, *, trainable: bool | None = None) -> list[Tensor]:
        """Each parameter once. `trainable=True` leaves out the frozen ones, and False the rest."""
        return [x for _, x in self.named_parameters(trainable=trainable)]

    def state_dict(self, *, tied: bool = False) -> dict[str, Tensor]:
        """The parameters and buffers by name: the tensors themselves, not copies.

        A tied one is listed under its first name, or with `tied=True` under each of its names.
        """
        found = [*itertools.chain(*_state(self))]
        return dict(found if tied else _first_names(found))

    def named_modules(self) -> list[tuple[str, Module]]:
        """This module, under the name "", and each module inside it once."""
        return _first_names((name, x) for name, x in _walk(self) if isinstance(x, Module))

    def modules(self) -> list[Module]:
        """This module, and each module inside it once."""
        return [module for _, module in self.named_modules()]

    def train(self, mode: bool = True) -> Self:
        """Put this module and all inside it in training mode."""
        for module in self.modules():
            object.__setattr__(module, "training", mode)  # a frozen dataclass has a mode too
        return self

    def eval(self) -> Self:
        """Leave training mode: dropout stops, and batch norm uses its running statistics."""
        return self.train(False)

    def freeze(self) -> Self:
        """Keep tapes from tracking the parameters, so that they are not trained."""
        return self._set_trainable(False)

    def unfreeze(self) -> Self:
        """Undo `freeze`."""
        return self._set_trainable(True)

    def _set_trainable(self, trainable: bool) -> Self:
        for _, x in _parameters(self):
            x.trainable = trainable
        return self

    def astype(self, dtype: DTypeLike, /) -> Self:
        """Convert the float parameters and buffers, in place.

        float16 and bfloat16 halve the memory; the layers still take and give float32, and
        BatchNorm keeps its running statistics in that.
        """
        if kind_of(np.dtype(dtype)) is not Kind.FLOAT:
            raise TypeError(f"astype: a module's weights are real floats, not {np.dtype(dtype)}")
        statistics = {
            id(getattr(m, name, None)) for m in self.modules() for name in type(m)._statistics
        }
        for x in self.state_dict().values():
            wanted = np.promote_types(dtype, np.float32) if id(x) in statistics else dtype
            if x._spec.kind is Kind.FLOAT and x.dtype != wanted:
                adopt(x, x._data.astype(wanted))
        return self

    def to_device(self, device: Any, /) -> Self:
        """Move every parameter and buffer, as to "torch:cuda". Each stays the same object."""
        xp = namespace_on(device)
        for x in self.state_dict().values():
            if x._spec.xp is xp:
                continue
            if isinstance(x, Parameter) and (levels := x._levels()):
                plain = None if xp is np else xp.asarray(levels.values())
                before_write(x)
                x._hold(levels, plain)
            else:
                adopt(x, xp.asarray(x._data, copy=True))
        return self

    def _members(self) -> dict[str, Any]:
        """The attributes that are searched, those in slots too. Another thread may add one."""
        state: Any = object.__getstate__(self)
        own, slots = state if isinstance(state, tuple) else (state, {})
        return {**(own or {}), **slots}

    def _adds_to(self, holders: tuple[int, ...]) -> bool:
        """Whether the search goes into this module from the objects with these ids."""
        return True

    def __repr__(self) -> str:
        return _show(self, ())

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """A subclass gives this its own signature. Through a plain `Module`, nothing is checked."""
        fix = "rename forward to __call__" if hasattr(self, "forward") else "define __call__"
        raise TypeError(f"{type(self).__name__} cannot be called: {fix}")

    if not TYPE_CHECKING:  # a type checker would take it as leave to assign any attribute

        def __setattr__(self, name, value):
            # Without this, a weight that is assigned to would silently stop being trained or saved.
            if isinstance(value, Tensor) and not isinstance(value, Parameter | Buffer):
                held = getattr(self, name, None)
                if isinstance(held, Parameter):
                    raise TypeError(
                        f"{type(self).__name__}.{name} is a parameter: assign nn.parameter(value), "
                        f"or write into it with {name}[...] = value"
                    )
                if is_running_value(value, held):
                    raise RuntimeError(
                        f"{type(self).__name__}.{name} is computed again when its parameters "
                        "change, so it cannot keep a running value: start it as nn.buffer(x)"
                    )
                if isinstance(held, Implied):
                    # With another shape it is an activation, which no new model could load.
                    if value.shape == held.shape and type(copy := value.copy()) in CLASSES:
                        value = imply(copy)
                elif isinstance(held, Buffer):
                    if is_tracked(value):
                        raise RuntimeError(
                            f"{type(self).__name__}.{name} is a buffer, through which no gradient "
                            "flows: assign value.detach()"
                        )
                    value = buffer(value)
            note_assigned(value)
            super().__setattr__(name, value)


class _Captured(NamedTuple):
    """A weight that a function holds. The module most likely has a better name for it."""

    weight: Tensor


def _items(holder: object) -> Iterator[tuple[object, Any]]:
    if isinstance(holder, Module):
        yield from holder._members().items()
    elif isinstance(holder, Mapping):
        yield from holder.items()
    elif isinstance(holder, list | tuple | deque):
        yield from enumerate(holder)


def _walk(value: object, name: str = "", above: tuple[int, ...] = ()) -> Iterator[tuple[str, Any]]:
    """Every module and weight, under every name. A link back upwards is not followed."""
    if isinstance(value, FunctionType | functools.partial):
        yield from ((f"{name}.{key}", _Captured(x)) for key, x in captured_by(value))
    while isinstance(value, Compiled | functools.partial):
        value = value.__wrapped__ if isinstance(value, Compiled) else value.func
    if above and isinstance(value, Module) and not value._adds_to(above):
        return
    if isinstance(value, Module | Parameter | Buffer | Derived):
        yield name, value
    above = (*above, id(value))
    for key, item in _items(value):
        if not isinstance(item, int | float | str) and id(item) not in above:
            yield from _walk(item, f"{name}.{key}" if name else str(key), above)


def _state(module: Module) -> tuple[_Named, _Named]:
    """The parameters and buffers under every name; and those that are only reached indirectly."""
    found = list(_walk(module))
    direct: _Named = [x for x in found if isinstance(x[1], Parameter | Buffer)]
    indirect: _Named = []
    known = {id(x) for _, x in direct}
    for name, item in found:
        x = item.weight if isinstance(item, _Captured) else item
        if isinstance(x, Derived):
            note_found(x)
            named = [(f"{name}.source{i or ''}", w) for i, w in enumerate(weights_to_save(x))]
        else:
            named = [] if x is item else [(name, x)]
        indirect += [(key, weight) for key, weight in named if id(weight) not in known]
        known.update(id(weight) for _, weight in named)
    for name, count in Counter(name for name, _ in direct + indirect).most_common(1):
        if count > 1:
            raise ValueError(f"{type(module).__name__}: two tensors are named {name}; rename a key")
    return direct, indirect


def _parameters(module: Module) -> list[tuple[str, Parameter]]:
    """One that is another module's own, and only reached from here, is that one's to train."""
    direct, indirect = _state(module)
    own = [(name, x) for name, x in direct if isinstance(x, Parameter)]
    loose = [(name, x) for name, x in indirect if isinstance(x, Parameter) and not x._held]
    return _first_names(own + loose)


def every_module(module: Module) -> list[tuple[str, Module]]:
    """`named_modules`, with a shared one under each of its names."""
    return [(name, x) for name, x in _walk(module) if isinstance(x, Module)]


def is_tied(module: Module, layer: Module, weight: Tensor) -> bool:
    """Whether `module` has a weight of `layer` elsewhere too: tied, as a view or in a result."""
    found = [x.weight if isinstance(x, _Captured) else x for _, x in _walk(module)]
    weights = [w for x in found if isinstance(x, Tensor) for w in weights_behind(x)]
    return sum(w is weight for w in weights) > sum(x is layer for x in found)


def implied_state(module: Module) -> set[str]:
    """The keys of `state_dict` that are there without being a declared parameter or buffer."""
    direct, indirect = _state(module)
    return {name for name, x in direct if isinstance(x, Implied)} | dict(indirect).keys()


def _first_names(found: Iterable[tuple[str, Any]]) -> list[tuple[str, Any]]:
    first: dict[int, tuple[str, Any]] = {}
    for name, value in found:
        first.setdefault(id(value), (name, value))
    return list(first.values())


def _show(holder: object, above: tuple[int, ...]) -> str:
    """A module or a container: its settings and shapes on one line, then a line for each layer."""
    above = (*above, id(holder))
    settings, layers = [], []
    for key, item in _items(holder):
        if key == "training" or str(key).startswith("_") or id(item) in above:
            continue
        if isinstance(item, Parameter | Buffer):
            settings.append(f"{key}: {show_shape(item.dims)}")
        elif any(not isinstance(x, Derived | _Captured) for _, x in _walk(item, above=above)):
            layers.append((key, _show(uncompiled(item), above)))
        elif callable(item) and hasattr(item, "__name__"):
            layers.append((key, item.__name__))
        elif isinstance(item, tuple) and len(item) <= 4 and all(isinstance(n, int) for n in item):
            settings.append(f"{key}={show_shape(item)}")
        elif isinstance(item, int | float | str):
            settings.append(f"{key}={show(item) if isinstance(item, int) else repr(item)}")
    body = ", ".join(settings)
    if layers:
        lines = filter(None, [body, *_without_repeats(layers)])
        body = "\n" + textwrap.indent("\n".join(lines), "  ") + "\n"
    return f"{type(holder).__name__}({body})" if isinstance(holder, Module) else f"[{body}]"


def _without_repeats(layers: list[tuple[object, str]]) -> Iterator[str]:
    """A line for each layer, or one for a numbered run of layers that look the same."""
    for (text, _), run in itertools.groupby(layers, lambda x: (x[1], str(x[0]).isdigit() or x[0])):
        keys = [key for key, _ in run]
        yield f"{keys[0]}-{keys[-1]}: {len(keys)} x {text}" if keys[1:] else f"{keys[0]}: {text}"
