"""Dimensions as users write them, and as tensors carry them at run time."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Protocol, Self, SupportsIndex, TypeVar

from typing_extensions import TypeAliasType, runtime_checkable

__all__ = [
    "Add",
    "Const",
    "Dim",
    "DimEq",
    "Div",
    "Dyn",
    "FloorDiv",
    "Mul",
    "ShapeError",
    "Size",
    "Sub",
    "dyn",
]


class ShapeError(ValueError):
    """Shapes that do not fit. The message names the op, the shapes and the axes at fault."""

    # Adds the path of the running layer, once `nn` is in use.
    _placed: ClassVar[Callable[[str], str]] = str

    def __init__(self, *args: object) -> None:
        message = args[0] if len(args) == 1 else None
        super().__init__(*([ShapeError._placed(message)] if isinstance(message, str) else args))


class ShapeIndexError(ShapeError, IndexError):
    """An index or an axis that is out of range."""


@runtime_checkable
class DimEq(Protocol):
    """Decides whether two dims may be the same axis. Every item of `x.dims` implements it."""

    def dim_eq(self, other: Any, /) -> Any:
        """Return the dim that both are, or raise `ShapeError`."""


def _arithmetic(apply: Callable[[int, int], Any]) -> Callable[[Dim, Any], Any]:
    """An operator on dims: the result is Const if both operands are, else Dyn."""

    def method(self: Dim, other: Any) -> Any:
        if not isinstance(other, int):
            return NotImplemented
        value = apply(int(self), int(other))
        if not isinstance(value, int):  # a negative power
            return value
        const = self.is_const and (not isinstance(other, Dim) or other.is_const)
        return int.__new__(ConstDim if const else DynDim, value)

    return method


class Dim(int):
    """The size of an axis. Subclass it to name a size that is known only at run time.

    >>> class Batch(Dim): ...
    >>> Batch(32)
    Batch(32)
    >>> Batch(32).dim_eq(32)
    Batch(32)
    >>> Batch(32) * 2
    Dyn(64)
    """

    __slots__ = ()

    def __new__(cls, size: SupportsIndex, /) -> Self:
        self: Any = int.__new__(DynDim if cls is Dim else cls, operator.index(size))
        if self < 0 and self.name is not None:
            raise ShapeError(f"{self!r}: a size cannot be negative")
        return self  # type: ignore[no-any-return]

    @property
    def name(self) -> str | None:
        """The dim's name, or None for a Const or a Dyn."""
        return None if isinstance(self, ConstDim | DynDim) else type(self).__name__

    @property
    def is_const(self) -> bool:
        """Whether the size was fixed when the program was written."""
        return isinstance(self, ConstDim)

    @property
    def is_dyn(self) -> bool:
        """Whether the size is known only at run time and has no name."""
        return isinstance(self, DynDim)

    def dim_eq(self, other: int | DimEq, /) -> Dim:
        """Return the more specific of two dims that are the same axis, or raise `ShapeError`.

        The sizes must be equal, and so must the names if both have one. A name is more specific
        than a Const, and a Const than a Dyn.
        """
        if not isinstance(other, int):
            if isinstance(other, DimEq):
                agreed: Dim = other.dim_eq(self)
                return agreed
            other = DynDim(other)
        that = other if isinstance(other, Dim) else ConstDim(other)
        if self != that or (self.name and that.name and not same_name(type(self), type(that))):
            raise ShapeError(f"the dims differ, {contrast(self, that)}")
        return self if self.name or that.is_dyn else that

    def label(self) -> str:
        """The dim as it is written inside a shape: `Batch=32`, or `768`."""
        return f"{self.name}={self}" if self.name else str(self)

    def __repr__(self) -> str:
        return f"{self.name or ('Const' if self.is_const else 'Dyn')}({self})"

    def __str__(self) -> str:
        return int.__repr__(self)

    if not TYPE_CHECKING:  # To a type checker these are int's own.
        __add__ = __radd__ = _arithmetic(operator.add)
        __mul__ = __rmul__ = _arithmetic(operator.mul)
        __sub__ = _arithmetic(operator.sub)
        __rsub__ = _arithmetic(lambda a, b: b - a)
        __floordiv__ = _arithmetic(operator.floordiv)
        __rfloordiv__ = _arithmetic(lambda a, b: b // a)
        __mod__ = _arithmetic(operator.mod)
        __rmod__ = _arithmetic(lambda a, b: b % a)

        def __neg__(self):
            return 0 - self


def same_name(a: type[Dim], b: type[Dim]) -> bool:
    """Whether two classes name one axis, as they do if a notebook cell has defined it again.

    Each call of a function makes a new name, though.
    """
    return a is b or (_origin(a) == _origin(b) and a.__name__ == b.__name__ and not _is_local(a))


def contrast(a: Dim, b: Dim) -> str:
    """Two dims that differ, written so that the difference shows."""
    if a.label() != b.label():
        return f"{a.label()} and {b.label()}"
    first, second = _origin(type(a)), _origin(type(b))
    return f"{first}={a} and {second}={b}" + ", from two runs of that function" * (first == second)


def _origin(cls: type) -> str:
    return f"{cls.__module__}.{cls.__qualname__}"


def _is_local(cls: type) -> bool:
    return "<locals>" in cls.__qualname__


class ConstDim(Dim):
    """A size known when the program is written: `Const[768]` in a type."""

    __slots__ = ()

    def __class_getitem__(cls, size: int) -> object:
        if not isinstance(size, int) or isinstance(size, bool) or size < 0:
            raise TypeError(f"Const takes one size, an int of 0 or more, not {size!r}")
        return Literal.__getitem__(int(size))


class DynDim(Dim):
    """A size known only at run time: `Dyn` in a type, where it fits any dim."""

    __slots__ = ()


def dyn(size: SupportsIndex, /) -> int:
    """Mark a size as known only at run time, as a plain int passed as a size is Const.

    >>> dyn(5)
    Dyn(5)
    """
    return DynDim(size)


# These spellings raise no false error in a type checker: only the analysis reads their arguments.
if TYPE_CHECKING:
    from typing import Literal as Const
    from typing import TypeAlias

    Dyn: TypeAlias = Any
else:
    Const, Dyn = ConstDim, DynDim

_A = TypeVar("_A")
_B = TypeVar("_B")

Size = TypeAliasType("Size", int, type_params=(_A,))
"""`Size[D]` is an int whose value is the dim `D`."""
Add = TypeAliasType("Add", Any, type_params=(_A, _B))
"""`Add[A, B]` is the dim `A + B`."""
Sub = TypeAliasType("Sub", Any, type_params=(_A, _B))
"""`Sub[A, B]` is the dim `A - B`."""
Mul = TypeAliasType("Mul", Any, type_params=(_A, _B))
"""`Mul[A, B]` is the dim `A * B`."""
Div = TypeAliasType("Div", Any, type_params=(_A, _B))
"""`Div[A, B]` is the dim `A / B`, and promises that the division is exact."""
FloorDiv = TypeAliasType("FloorDiv", Any, type_params=(_A, _B))
"""`FloorDiv[A, B]` is the dim `A // B`."""
