"""What a rule knows of a tensor: its dims and the kind of its dtype."""

from __future__ import annotations

import enum
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from typing import Any

from dimtensor.dims import ConstDim, Dim
from dimtensor.shapes.unknown import (
    SOME_COMPLEX,
    SOME_FLOAT,
    UNKNOWN,
    Extent,
    Symbolic,
    Undecided,
    Unsure,
)


class KindError(TypeError):
    """A rule's refusal of a dtype kind or a type. The analysis reports it too."""


class Kind(enum.IntEnum):
    """A family of dtypes, in the order of promotion. `ANY` is all that a plain `Tensor` tells."""

    BOOL = 0
    INT = 1
    FLOAT = 2
    COMPLEX = 3
    ANY = 4


@dataclass(eq=False, slots=True)
class Run:
    """Any number of dims in a shape, or of `item`s in a tuple or a list.

    With a name it is a TypeVarTuple, the same wherever its `key` appears. A rule is never handed
    one (see `cases`), but may return one among its outputs when their number is not known.
    """

    item: Any = UNKNOWN
    name: str | None = None
    key: Hashable = None
    loose: bool = False
    """Whether its axes may be of any sizes, and it may well be empty."""
    count: Extent = UNKNOWN
    """How many items there are, where a rule returns it and knows."""

    def label(self) -> str:
        return f"*{self.name}" if self.name not in (None, "...") else "..."


class Spec:
    """A tensor without its data.

    `spelled` says that the expression which made it wrote out its axes of size 1, as `x[:, None]`
    does, so that stretching them is deliberate.
    """

    __slots__ = ("dims", "kind", "spelled")

    def __init__(self, dims: Iterable[Any], kind: Kind, *, spelled: bool = False) -> None:
        self.dims: tuple[Extent, ...] = tuple(dims)
        for dim in self.dims:
            if type(dim) is int:
                self.dims = tuple([ConstDim(d) if type(d) is int else d for d in self.dims])
                break
        self.kind = kind
        self.spelled = spelled

    @property
    def rank(self) -> int:
        return len(self.dims)

    def __repr__(self) -> str:
        return f"{self.kind.name.lower()}{show_shape(self.dims)}"


class Pattern(Spec):
    """A tensor type that is passed as an argument. A rule is handed its `Run`s as they are."""

    __slots__ = ()


def show(dim: Extent | Run) -> str:
    """A dim as messages write it."""
    return dim.label() if isinstance(dim, (Dim, Symbolic, Run)) else str(dim)


def show_shape(dims: Iterable[Extent | Run]) -> str:
    """A shape as messages write it: `(Batch=2, 768)`."""
    labels = [show(dim) for dim in dims]
    return f"({', '.join(labels)}{',' * (len(labels) == 1)})"


def operand(value: Any) -> Spec:
    """The spec of a tensor, a Python scalar, or nested lists of those."""
    if isinstance(value, Spec):
        return value
    if isinstance(value, list | tuple):
        items = [operand(item) for item in value] or [Spec((), Kind.FLOAT)]
        return Spec((UNKNOWN, *items[0].dims), max(item.kind for item in items))
    if isinstance(value, int | Symbolic):
        return Spec((), Kind.BOOL if isinstance(value, bool) else Kind.INT)
    if value is SOME_FLOAT or value is SOME_COMPLEX:
        return Spec((), Kind.FLOAT if value is SOME_FLOAT else Kind.COMPLEX)
    if isinstance(value, Unsure):
        raise Undecided
    raise KindError(f"expected a tensor or a number, got {type(value).__name__}")
