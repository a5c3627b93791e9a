"""What all optimizers share: parameter groups, the learning rate, and state that can be saved."""

from __future__ import annotations

import abc
import math
import warnings
from collections.abc import Collection, Container, Iterable, Iterator, Mapping
from typing import Any, TypeAlias

import numpy as np

from dimtensor.autograd.gradients import Gradients
from dimtensor.autograd.staging import deferred
from dimtensor.core.access import before_write
from dimtensor.core.namespace import Array
from dimtensor.core.parameter import UNCLAIMED_ADAPTERS, Parameter
from dimtensor.core.tensor import Tensor, tensor
from dimtensor.core.weights.masters import in_step
from dimtensor.optim.state import checked_state
from dimtensor.shapes.spec import Kind
from dimtensor.system.interrupts import Uninterrupted

Group: TypeAlias = dict[str, Any]
Params: TypeAlias = Iterable[object]
"""Tensors, or groups. To mypy, a list of groups with different settings is a `list[object]`."""

_SWITCHES = frozenset({"amsgrad", "centered", "nesterov"})
_KIND = "kind."  # begins the key that names a state's algorithm; a state may have none
_MASTER = "master"  # the float32 values of a 16-bit parameter; a state may have none


class Optimizer(abc.ABC):
    """The base of the optimizers.

    `params` are tensors, or groups of them as in PyTorch: dicts with `"params"` and the settings
    in which the group differs, as in `{"params": biases, "weight_decay": 0.0}`.

    Attributes:
        parameters: Every tensor that is updated, in order. A tied one is there once.
        param_groups: The groups, with all their settings, which may be changed between steps.
    """

    _kind = "Optimizer"  # a user's subclass shares states with the class that it extends

    def __init__(self, params: Params, **defaults: Any) -> None:
        self._name = type(self).__name__
        self._settings = tuple(defaults)
        self._check(defaults)
        self.param_groups = [self._group(given, defaults) for given in self._as_groups(params)]
        self.parameters: list[Tensor] = [p for group in self.param_groups for p in group["params"]]
        if not self.parameters:
            raise ValueError(f"{self._name}: got no parameters")
        if len(set(map(id, self.parameters))) < len(self.parameters):
            raise ValueError(f"{self._name}: a parameter is in more than one group")
        self._lr = float(defaults["lr"])
        if not self._lr and any(group["lr"] for group in self.param_groups):
            raise ValueError(f"{self._name}: lr must be above 0, as groups keep their ratio to it")
        self._ratios = [g["lr"] / self._lr if self._lr else 1.0 for g in self.param_groups]
        self._counts = [0] * len(self.parameters)
        self._moments: dict[tuple[int, str], Array] = {}
        self.steps = 0
        own = set(map(id, self.parameters))
        for key, adapter in list(UNCLAIMED_ADAPTERS.items()):
            if id(adapter) in own:
                del UNCLAIMED_ADAPTERS[key]

    @property
    @deferred(gives=int)
    def steps(self) -> int:
        """How many steps have been taken."""
        steps: int = vars(self)["steps"]
        return steps

    @steps.setter
    @deferred()
    def steps(self, value: int) -> None:
        vars(self)["steps"] = value

    @property
    @deferred(gives=float)
    def lr(self) -> float:
        """The learning rate. When it is set, a group with its own rate keeps its ratio to it."""
        return self._lr

    @lr.setter
    @deferred()
    def lr(self, value: float) -> None:
        self._check_numbers({"lr": value})
        self._lr = float(value)
        for group, ratio in zip(self.param_groups, self._ratios, strict=True):
            group["lr"] = self._lr * ratio

    @deferred()
    def step(self, grads: Gradients) -> None:
        """Update the parameters in place, but for frozen ones and those the loss did not use."""
        if not isinstance(grads, Gradients):
            found = type(grads).__name__
            raise TypeError(f"{self._name}: step takes tape.gradients(loss), got {found}")
        if UNCLAIMED_ADAPTERS and any(
            UNCLAIMED_ADAPTERS.get(id(p)) in grads for p in self.parameters if _frozen(p)
        ):
            raise RuntimeError(
                f"{self._name}: LoRA has frozen its weights, and no optimizer has the adapters; "
                "make it after nn.LoRA, from lora.parameters()"
            )
        if not any(p in grads for p in self.parameters) and not all(map(_frozen, self.parameters)):
            warnings.warn(
                f"{self._name}: the loss used none of its parameters, so nothing is updated; "
                "was it made for another model, or before the layers were replaced?",
                stacklevel=3,
            )
        with Uninterrupted():
            for index, parameter, group in self._members():
                if not _frozen(parameter) and parameter in grads:
                    self._step_of(index, group, grads._unrounded(parameter)._data, grads._factor)
            self.steps += 1

    def _step_of(self, index: int, group: Group, gradient: Array, factor: float) -> None:
        """Update one parameter. No optimizer reaches its values in another way.

        Most updates are too small to change 16 bits, so they add up in a float32 master copy.
        """
        parameter = self.parameters[index]
        moments = {name: self._moment(index, name) for name in self._moment_names(group)}
        before_write(parameter)
        weights = stored = parameter._data
        xp = parameter._spec.xp
        if narrow := _is_narrow(parameter):
            weights = in_step(xp, self._moment(index, _MASTER), stored)
            self._moments[index, _MASTER] = weights
        elif xp is not np:  # `-=` would give it new memory, which the parameter's views do not see
            weights = xp.lift(stored.raw)
        gradient = xp.asarray(gradient, weights.dtype)
        count = self._counts[index] = self._counts[index] + 1
        if xp is not np or not self._in_one_kernel(
            weights, gradient, factor, moments, count, group
        ):
            self._update(
                weights, gradient if factor == 1 else gradient * factor, moments, count, group
            )
        if weights is not stored:
            stored[...] = weights
        if not narrow:
            self._moments.pop((index, _MASTER), None)

    def _in_one_kernel(
        self, w: Array, g: Array, factor: float, moments: dict[str, Array], count: int, group: Group
    ) -> bool:
        """Do as `_update` does with `g * factor`, on ndarrays; or do nothing, and return False."""
        return False

    @abc.abstractmethod
    def _moment_names(self, group: Group) -> list[str]:
        """The running values that are kept for each parameter of a group. They start at zero."""

    @abc.abstractmethod
    def _update(
        self, w: Array, g: Array, moments: dict[str, Array], count: int, group: Group
    ) -> None:
        """Change `w` and `moments` in place, but not `g`. `count` is 1 on the first update."""

    def _members(self) -> Iterator[tuple[int, Tensor, Group]]:
        pairs = [(parameter, group) for group in self.param_groups for parameter in group["params"]]
        if [id(parameter) for parameter, _ in pairs] != list(map(id, self.parameters)):
            raise RuntimeError(f"{self._name}: its parameters were changed; make a new optimizer")
        return ((index, *pair) for index, pair in enumerate(pairs))

    def _moment(self, index: int, name: str) -> Array:
        parameter = self.parameters[index]
        moment, spec = self._moments.get((index, name)), parameter._spec
        if type(moment) is np.ndarray and moment.dtype is spec.dtype and spec.xp is np:
            return moment
        dtype = _working_dtype(parameter)
        if moment is None or moment.dtype != dtype or moment.device != parameter.device:
            xp = spec.xp
            moment = (
                xp.zeros(parameter.shape, dtype) if moment is None else xp.asarray(moment, dtype)
            )
            self._moments[index, name] = moment
        return moment

    def state_dict(self) -> dict[str, Tensor]:
        """A copy of all that the next step depends on: moments, counts and settings.

        It has a 16-bit parameter's float32 copy too. A frozen parameter that was never updated has
        neither that nor moments.
        """
        held = {i for i, p in enumerate(self.parameters) if self._counts[i] or not _frozen(p)}
        masters = {i for i in held if _is_narrow(self.parameters[i])}
        return {key: tensor(array.copy()) for key, array in self._state(held, masters).items()}

    def _state_like(self, keys: Collection[str]) -> dict[str, Tensor]:
        """What a state with these keys must look like, whatever is frozen now. It is no copy."""
        return {key: tensor(array) for key, array in self._state_for(keys).items()}

    def _state_for(self, keys: Collection[str], updated: Iterable[int] = ()) -> dict[str, Array]:
        """The state, with those of its optional parts that are among these keys."""
        if others := _kinds_in(keys) - {self._kind}:
            raise ValueError(
                f"{self._name}: the state is that of {min(others)}; resume with that optimizer, "
                "or load the model alone and start a new one"
            )
        masters = {i for i in range(len(self.parameters)) if f"{i}.{_MASTER}" in keys}
        state = self._state(self._held_in(keys).union(updated), masters)
        if not _kinds_in(keys):
            del state[_KIND + self._kind]
        return state

    def _held_in(self, keys: Container[str]) -> set[int]:
        """The parameters that have moments among these keys."""
        return {
            index
            for index, _, group in self._members()
            if any(f"{index}.{name}" in keys for name in self._moment_names(group))
        }

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        """Take a `state_dict` of a like optimizer. If it does not fit, nothing is changed."""
        updated = {i for i in range(len(self.parameters)) if np.any(state.get(f"{i}.step", 0))}
        own = self._state_for(state, updated)
        given = checked_state(self._name, own, state)
        groups = [
            {name: _setting(given[f"group.{i}.{name}"]) for name in self._settings}
            for i in range(len(self.param_groups))
        ]
        for settings in groups:
            self._check(settings)
        with Uninterrupted():
            for index, _, group in self._members():
                self._counts[index] = int(given[f"{index}.step"])
                for name in (*self._moment_names(group), _MASTER):
                    if (key := f"{index}.{name}") in own:
                        own[key][...] = given[key]
                    else:
                        self._moments.pop((index, name), None)
            for group, settings in zip(self.param_groups, groups, strict=True):
                group.update(settings)
            self.steps, self._lr = int(given["steps"]), float(given["lr"])
            self._ratios = given["lr_ratios"].tolist()

    def _state(self, held: Container[int], masters: Container[int]) -> dict[str, Array]:
        """The state, with the moments and the master copies of the parameters at these places."""
        state = {
            _KIND + self._kind: np.array(True),
            "steps": np.array(self.steps, np.int64),
            "lr": np.array(self._lr),
            "lr_ratios": np.array(self._ratios),
        }
        for i, group in enumerate(self.param_groups):
            for name in self._settings:
                dtype = bool if name in _SWITCHES else float
                state[f"group.{i}.{name}"] = np.array(group[name], dtype)
        for index, _, group in self._members():
            state[f"{index}.step"] = np.array(self._counts[index], np.int64)
            for name in self._moment_names(group) if index in held else ():
                state[f"{index}.{name}"] = self._moment(index, name)
            if index in masters:
                state[f"{index}.{_MASTER}"] = self._moment(index, _MASTER)
        return state

    def _as_groups(self, params: Params) -> list[Mapping[str, Any]]:
        if isinstance(params, Tensor | Mapping | set) or not isinstance(params, Iterable):
            found = type(params).__name__
            raise TypeError(f"{self._name}: expected model.parameters() or a list, got {found}")
        items: list[Any] = list(params)
        grouped = items and all(isinstance(item, Mapping) for item in items)
        return items if grouped else [{"params": items}]

    def _group(self, given: Mapping[str, Any], defaults: Group) -> Group:
        if "params" not in given or given.keys() - {"params", *defaults}:
            raise ValueError(
                f"{self._name}: a group has params and may have {', '.join(defaults)}; "
                f"got {', '.join(given)}"
            )
        settings = {name: given.get(name, value) for name, value in defaults.items()}
        self._check(settings)
        params = [given["params"]] if isinstance(given["params"], Tensor) else list(given["params"])
        for p in params:
            if not isinstance(p, Tensor) or p._spec.kind is not Kind.FLOAT:
                found = f"{p.dtype} data" if isinstance(p, Tensor) else type(p).__name__
                raise TypeError(f"{self._name}: a parameter is a tensor of floats, got {found}")
        plain = {name: _setting(np.asarray(value)) for name, value in settings.items()}
        return {"params": list({id(p): p for p in params}.values()), **plain}

    def _check(self, settings: Group) -> None:
        """Raise unless a group's settings are valid."""
        self._check_numbers(settings)

    def _check_numbers(self, settings: Group) -> None:
        for name, value in settings.items():
            if callable(value):
                raise TypeError(
                    f"{self._name}: {name} must be a number; to follow a schedule, set "
                    "optimizer.lr = schedule(optimizer.steps) before each step"
                )
            numbers = np.asarray(value, float)
            if name == "betas":
                if numbers.shape != (2,) or not np.all((numbers >= 0) & (numbers < 1)):
                    raise ValueError(f"{self._name}: betas must be two in [0, 1), got {value}")
            elif numbers.ndim or not 0 <= numbers < math.inf:
                raise ValueError(f"{self._name}: {name} must be 0 or more, got {value}")


def _frozen(parameter: Tensor) -> bool:
    return isinstance(parameter, Parameter) and not parameter.trainable


def _setting(array: Array) -> Any:
    """A setting in Python's own numbers, which never widen an array."""
    return tuple(array.tolist()) if array.ndim else array.item()


def _kinds_in(keys: Iterable[str]) -> set[str]:
    return {key.removeprefix(_KIND) for key in keys if key.startswith(_KIND)}


def _is_narrow(parameter: Tensor) -> bool:
    return bool(parameter._spec.dtype.itemsize < 4)


def _working_dtype(parameter: Tensor) -> Any:
    """16 bits cannot hold the square of a gradient, or the usual `eps`."""
    return np.dtype(np.float32) if _is_narrow(parameter) else parameter.dtype
