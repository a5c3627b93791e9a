"""What an annotation asks of a value: a tensor's dims, a size, and containers of those."""

from __future__ import annotations

import abc
import collections
import operator
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence, ValuesView
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from dimtensor.core.annotations import TensorType
from dimtensor.core.tensor import Tensor
from dimtensor.dims import DynDim, ShapeError
from dimtensor.shapes.binding import Bindings
from dimtensor.shapes.spec import KindError
from dimtensor.shapes.unknown import Extent

MAX_READINGS = 64
"""Past this many ways to read a call's unions, a further union is checked but binds nothing."""

_IN_MEMORY = (list, tuple, set, frozenset, collections.deque, collections.UserList, ValuesView)


class Check(abc.ABC):
    """One annotation, compiled."""

    accepts: Any = object
    """The classes whose instances may fit."""

    drawn: Check | None = None
    """What is asked of each item, if the value is an iterator."""

    @abc.abstractmethod
    def key(self, value: Any, /) -> object:
        """Equal for two values only if `match` cannot tell them apart. It holds no data."""

    @abc.abstractmethod
    def match(self, value: Any, bindings: Bindings, where: str) -> list[Bindings]:
        """Each reading under which `value`, one of `accepts`, fits. It may change `bindings`."""


Job = tuple[Check, Any, str]
"""A check, its value, and what messages call the value."""


def match_all(jobs: Iterable[Job], readings: list[Bindings]) -> list[Bindings]:
    """The readings under which every value fits. If none is left, the reason is raised."""
    for check, value, where in jobs:
        readings = _match_any([check], value, where, readings)
    return readings


def _match_any(
    options: Sequence[Check], value: Any, where: str, readings: list[Bindings]
) -> list[Bindings]:
    fits: list[Bindings] = []
    errors: list[Exception] = []
    for check in options:
        for reading in readings if isinstance(value, check.accepts) else ():
            try:
                fits += check.match(value, reading.copy(), where)
            except (ShapeError, KindError) as error:
                errors.append(error)
    if fits:
        return fits if len(fits) <= MAX_READINGS else readings
    if errors:
        raise type(errors[0])("; or ".join(dict.fromkeys(map(str, errors))))
    wanted = " or ".join(dict.fromkeys(_class_name(check.accepts) for check in options))
    hint = "; convert it with asarray" if isinstance(value, np.ndarray) else ""
    found = f"a tensor of {value.dtype}" if isinstance(value, Tensor) else _class_name(type(value))
    raise KindError(f"{where} is {found}, not {wanted}{hint}")


def _class_name(classes: Any) -> str:
    if isinstance(classes, tuple):
        return _class_name(classes[0])
    name: str = classes.__name__
    return name.replace("NoneType", "None")


class TensorCheck(Check):
    """`Tensor[B, D]`."""

    key = staticmethod(operator.attrgetter("_spec"))

    def __init__(self, annotation: TensorType) -> None:
        self.accepts, self.pattern = annotation.tensor_class, annotation.spec.dims

    def match(self, value: Any, bindings: Bindings, where: str) -> list[Bindings]:
        bindings.match_shape(self.pattern, value.dims, where)
        return [bindings]


class SizeCheck(Check):
    """`Size[D]`."""

    accepts = (int, np.integer)

    def __init__(self, dim: Extent) -> None:
        self.dim = dim

    def key(self, value: Any, /) -> object:
        return type(value), value

    def match(self, value: Any, bindings: Bindings, where: str) -> list[Bindings]:
        bindings.match(self.dim, value if isinstance(value, int) else DynDim(value), where)
        return [bindings]


class Unchecked(Check):
    """A type that says nothing of shapes. In a union, its class tells whether it is meant."""

    key = staticmethod(type)

    def __init__(self, accepts: Any = object, *, in_a_union: Any = None) -> None:
        self.accepts, self.in_a_union = accepts, in_a_union or accepts

    def match(self, value: Any, bindings: Bindings, where: str) -> list[Bindings]:
        return [bindings]


class UnionCheck(Check):
    """`A | B`. Each member that fits gives a reading, so a later argument may decide among them."""

    def __init__(self, members: Sequence[Check]) -> None:
        self.members = [Unchecked(m.in_a_union) if isinstance(m, Unchecked) else m for m in members]
        self.drawn = next(filter(None, (member.drawn for member in members)), None)
        self.shaped = [member for member in members if not isinstance(member, Unchecked)]

    def key(self, value: Any, /) -> object:
        return type(value), *[m.key(value) for m in self.shaped if isinstance(value, m.accepts)]

    def match(self, value: Any, bindings: Bindings, where: str) -> list[Bindings]:
        return _match_any(self.members, value, where, [bindings])


class TupleCheck(Check):
    """`tuple[A, B]`, with at most one `*tuple[C, ...]` among the items, at the place `repeats`."""

    accepts = tuple

    def __init__(self, items: Sequence[Check], repeats: int | None) -> None:
        self.items, self.repeats = items, repeats

    def _spread(self, count: int) -> Sequence[Check]:
        if (at := self.repeats) is None or count < len(self.items) - 1:
            return self.items
        middle = [self.items[at]] * (count - len(self.items) + 1)
        return [*self.items[:at], *middle, *self.items[at + 1 :]]

    def key(self, value: Any, /) -> object:
        if not isinstance(value, tuple):
            return None
        checks = self._spread(len(value))
        return len(value), *[check.key(item) for check, item in zip(checks, value, strict=False)]

    def match(self, value: Any, bindings: Bindings, where: str) -> list[Bindings]:
        checks = self._spread(len(value))
        if len(checks) != len(value):
            wanted = len(checks) if self.repeats is None else f"{len(checks) - 1} or more"
            raise ShapeError(f"the length of {where} is {len(value)}, not {wanted}")
        places = [f"{where}[{place}]" for place in range(len(value))]
        return match_all(zip(checks, value, places, strict=True), [bindings])


class ItemsCheck(Check):
    """`list[A]`, `Sequence[A]`, `dict[K, A]`. What can be read only once is not read here."""

    def __init__(self, cls: type, item: Check) -> None:
        self.accepts, self.item = cls, item
        if issubclass(Generator, cls):
            # Under `@contextmanager`, a function keeps the annotation of its generator.
            self.accepts, self.drawn = (cls, AbstractContextManager), item
        self.entries: Callable[[Any], Iterable[tuple[Any, Any]]] = (
            operator.methodcaller("items") if issubclass(cls, Mapping) else _elements
        )

    def key(self, value: Any, /) -> object:
        if not isinstance(value, self.accepts):
            return None
        return tuple([self.item.key(item) for _, item in self.entries(value)])

    def match(self, value: Any, bindings: Bindings, where: str) -> list[Bindings]:
        jobs = ((self.item, item, f"{where}[{place!r}]") for place, item in self.entries(value))
        return match_all(jobs, [bindings])


class EntriesCheck(Check):
    """A `TypedDict`. An entry that is absent is not checked."""

    accepts = Mapping

    def __init__(self, entries: Mapping[str, Check]) -> None:
        self.entries = entries

    def key(self, value: Any, /) -> object:
        return type(value), *[(n, c.key(value[n])) for n, c in self.entries.items() if n in value]

    def match(self, value: Any, bindings: Bindings, where: str) -> list[Bindings]:
        jobs = ((c, value[n], f"{where}[{n!r}]") for n, c in self.entries.items() if n in value)
        return match_all(jobs, [bindings])


def _elements(value: Any) -> Iterable[tuple[int, Any]]:
    return enumerate(value if isinstance(value, _IN_MEMORY) else ())
