"""Values that a rule is handed when it runs ahead of the program, as it does in the analysis."""

from __future__ import annotations

from typing import Any, NoReturn


class Undecided(Exception):
    """A rule needs a value that is not known. Its result is then unknown too, and not an error."""


class Unsure:
    """A value that is not known. Branching on it ends the rule, so no wrong branch is taken."""

    __slots__ = ()

    def _undecided(self, *_: object) -> NoReturn:
        raise Undecided

    __bool__ = __index__ = __float__ = _undecided
    __lt__ = __le__ = __gt__ = __ge__ = _undecided


class Symbolic(Unsure):
    """A dim, or any int, whose value is not known. It has the arithmetic and DimEq of a `Dim`."""

    __slots__ = ()

    def dim_eq(self, other: Extent, /) -> Extent:
        """Return the dim that both are, or raise `ShapeError`."""
        return other

    def label(self) -> str:
        """The dim as it is written inside a shape."""
        return "Dyn"

    def _unknown(self, other: Any, /) -> Extent:
        return UNKNOWN

    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = _unknown
    __floordiv__ = __rfloordiv__ = __mod__ = __rmod__ = _unknown

    def __neg__(self) -> Extent:
        return 0 - self

    def __repr__(self) -> str:
        return self.label()


class Opaque(Unsure):
    """A value of which nothing can be read, not even by comparing it: a float, a computed str."""

    __slots__ = ("_what",)

    def __init__(self, what: str) -> None:
        self._what = what

    __eq__ = __iter__ = __len__ = __contains__ = __hash__ = Unsure._undecided

    def __repr__(self) -> str:
        return f"<{self._what}>"


Extent = int | Symbolic
"""A dim in a rule: a `Dim`, a plain int (a Const), an expression over symbols, or `UNKNOWN`."""

UNKNOWN = Symbolic()
"""The static Dyn. In a rule's result at run time, it is a size that depends on the data."""

SOME_FLOAT = Opaque("float")
"""Every float argument, at run time too, so that a rule's cache does not grow with the values."""

SOME_COMPLEX = Opaque("complex")
SOMETHING = Opaque("unknown")
