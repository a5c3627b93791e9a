"""Calls an annotated function on arguments drawn from its annotations."""

from __future__ import annotations

import collections.abc
import contextlib
import functools
import inspect
import random
import re
import types
import typing
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import jaxtyping
import numpy as np
import torch

PRIMES = (5, 7, 11, 13, 17, 19, 23, 29, 31, 37, 41, 43, 47, 53, 59, 61, 67, 71, 73, 79, 83, 89, 97)
BATCHES = ((2,), (2,), (2, 3))
EMPTY = inspect.Parameter.empty


class BrokenAnnotation(Exception):
    """A result that does not have the shape that its function declares."""


@dataclass(frozen=True)
class Recipe:
    """What a package's annotations leave unsaid."""

    modules: str = ""
    """A pattern for the modules to run. The default is all that have shape annotations."""
    unbuilt: tuple[str, ...] = ()
    """Classes that are slow to build, and that take no arguments drawn this way."""
    sizes: Mapping[str, int] = field(default_factory=dict)
    """The axes and int parameters that have to agree with a config, or with each other."""
    arguments: Mapping[str, Callable[[Draw], Any]] = field(default_factory=dict)
    """By a pattern for the parameter's name."""
    instances: Mapping[str, Callable[[Draw], Any]] = field(default_factory=dict)
    """By the name of the class. Any other is built from its constructor's annotations."""


@functools.cache
def hints(function: Any) -> dict[str, Any]:
    """The annotations that can be evaluated."""
    found = {}
    for name, hint in getattr(function, "__annotations__", {}).items():
        with contextlib.suppress(Exception):
            scope = inspect.unwrap(function).__globals__
            found[name] = eval(hint, scope) if isinstance(hint, str) else hint
    return found


def has_shape(hint: Any) -> bool:
    return _is_array(hint) or any(map(has_shape, typing.get_args(hint)))


def _is_array(hint: Any) -> bool:
    return isinstance(hint, type) and issubclass(hint, jaxtyping.AbstractArray)


def _is_union(hint: Any) -> bool:
    return typing.get_origin(hint) in (typing.Union, types.UnionType)


def _fits(value: Any, hint: Any) -> bool:
    parts = typing.get_args(hint)
    if _is_array(hint):
        return isinstance(value, hint)
    if _is_union(hint) and hasattr(value, "shape") and has_shape(hint):
        return any(_fits(value, part) for part in parts if _is_array(part))
    if _is_union(hint) and has_shape(hint) and isinstance(value, tuple):
        return any(_fits(value, part) for part in parts if typing.get_origin(part) is tuple)
    if typing.get_origin(hint) is tuple and isinstance(value, tuple) and ... not in parts:
        return len(value) == len(parts) and all(map(_fits, value, parts))
    return True


def call(function: Any, owner: type | None, recipe: Recipe, seed: int, is_strict: bool) -> None:
    """One call, the same for the same seed. If strict, the result must fit its annotation."""
    draw, declared = Draw(recipe, seed), hints(function)
    given: dict[str, Any] = {}
    first = next(iter(inspect.signature(function).parameters), "")
    if owner and first in ("self", "cls"):
        given[first] = owner if first == "cls" else draw.instance(owner)
        if _is_array(declared.get(first)):
            draw.bind(declared[first].dim_str, tuple(given[first].shape))
    arguments = draw.arguments(function, given)
    with jaxtyping.jaxtyped("context"):
        if not all(_fits(value, declared.get(name)) for name, value in arguments.items()):
            raise ValueError("the arguments do not fit their annotations")
        result = function(**arguments)
        if is_strict and not _fits(result, declared.get("return")):
            shapes = [
                getattr(x, "shape", x) for x in (result if type(result) is tuple else [result])
            ]
            raise BrokenAnnotation(f"returns {shapes}")


class Draw:
    """The choices of one call. Each name of a size has a prime of its own."""

    def __init__(self, recipe: Recipe, seed: int) -> None:
        self.recipe = recipe
        self.random = random.Random(seed)
        self.batch: tuple[int, ...] = self.random.choice(BATCHES)
        self.sizes = dict(recipe.sizes)
        self.unnamed: list[int] = []
        """Sizes given to constructors, which an axis may have under another name."""
        self.tensors: list[Any] = []
        self.optional = self.random.choice((0.0, 0.3, 0.7, 1.0))
        """How likely a parameter with a default is to be given."""
        self.option = self.random.choice((0, 0, 1, 2))
        """Which member of a union is taken, as parameters often have to agree in that."""
        torch.default_generator.manual_seed(seed)
        np.random.seed(seed)
        random.seed(seed)

    def size(self, name: str, is_last: bool = False) -> int:
        if name not in self.sizes:
            if is_last and self.unnamed and self.random.random() < 0.7:
                self.sizes[name] = self.unnamed.pop(self.random.randrange(len(self.unnamed)))
            else:
                self.sizes[name] = next(p for p in PRIMES if p not in self.sizes.values())
        return self.sizes[name]

    def bind(self, axes: str, shape: tuple[int, ...]) -> None:
        for axis, size in zip(reversed(axes.split()), reversed(shape), strict=False):
            self.sizes[axis.lstrip("#")] = size

    def shape(self, axes: str) -> tuple[int, ...]:
        shape: list[int] = []
        words = axes.replace("#", "").split()
        for word in words:
            if word == "..." or word.startswith("*"):
                shape += self.batch
            elif word.isidentifier():
                shape.append(self.size(word, word == words[-1]))
            else:
                shape.append(eval(re.sub(r"[A-Za-z_]\w*", lambda m: str(self.size(m[0])), word)))
        return tuple(shape)

    def instance(self, cls: type) -> Any:
        """An instance of a class, or of one of its subclasses."""
        family = [cls]
        for one in family:
            family += one.__subclasses__()
        known = [one for one in family if one.__name__ in self.recipe.instances]
        chosen = self.random.choice([*known[:1], self.random.choice(known)] if known else family)
        if known:
            return self.recipe.instances[chosen.__name__](self)
        return self.build(chosen)

    def build(self, cls: Any, **given: Any) -> Any:
        arguments = self.arguments(cls.__init__, {"self": None, **given})
        del arguments["self"]
        self.unnamed += sorted({v for v in arguments.values() if type(v) is int and v > 3})
        return cls(**arguments)

    def arguments(self, function: Any, given: dict[str, Any]) -> dict[str, Any]:
        declared, arguments = hints(function), dict(given)
        for name, parameter in inspect.signature(function).parameters.items():
            if name in given or parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
                continue
            hint, default = declared.get(name), parameter.default
            makers = [f for key, f in self.recipe.arguments.items() if re.fullmatch(key, name)]
            if type(default) is bool:
                arguments[name] = default != (self.random.random() < self.optional / 3)
            elif default is None and self.random.random() >= self.optional:
                continue
            elif name == "dim" and type(default) is int and default < 3:
                continue  # an axis, and not a size
            elif makers:
                arguments[name] = makers[0](self)
            elif name in self.recipe.sizes and not has_shape(hint):
                arguments[name] = self.sizes[name]
            elif default is EMPTY or (default is None and has_shape(hint)):
                arguments[name] = self.value(hint, name)
        return arguments

    def value(self, hint: Any, name: str) -> Any:
        origin, parts = typing.get_origin(hint), typing.get_args(hint)
        if _is_array(hint):
            return self._array(hint)
        if _is_union(hint):
            options = [p for p in parts if has_shape(p)] or [
                p for p in parts if p is not type(None)
            ]
            return self.value(options[self.option % len(options)], name)
        if origin is typing.Literal:
            return self.random.choice(parts)
        if origin is tuple and ... not in parts:
            return tuple(self.value(part, f"{name}{i}") for i, part in enumerate(parts))
        if origin in (list, tuple, collections.abc.Sequence):
            return [self.value(parts[0], name) for _ in range(2)]
        if hint is torch.Tensor or (hint is None and self.random.random() < 0.3):
            shapes: Sequence[Any] = [x.shape for x in self.tensors] or [(*self.batch, 3)]
            return torch.rand(self.random.choice(shapes))
        if hint in (int, None):
            return self.random.choice((0, -1)) if name in ("dim", "axis") else self.size(name)
        if hint is bool:
            return self.random.random() < 0.5
        plain = {float: 0.5, torch.Size: torch.Size(self.batch), torch.device: "cpu", str: "cpu"}
        return plain[hint] if hint in plain else self.instance(hint)

    def _array(self, hint: Any) -> Any:
        shape, kind = self.shape(hint.dim_str), hint.dtype.__name__
        if kind == "Bool":
            tensor = torch.rand(shape) < self.random.choice((0.8, 1.0))
        elif "Int" in kind:
            tensor = torch.randint(self.random.choice((0, 1)), 2, shape)
        else:
            tensor = torch.rand(shape) + 0.1
        self.tensors.append(tensor)
        if hint.array_type is np.ndarray:
            return tensor.numpy()
        wrap = self.recipe.arguments.get(f"<{hint.array_type.__name__}>")
        return wrap(self) if wrap else tensor
