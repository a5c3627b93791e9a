"""Where each symbolic size came from, and how firmly it stands apart from others."""

from __future__ import annotations

import enum
from collections.abc import Iterable
from dataclasses import dataclass, field

from dimtensor.analysis.state.values import CLOCK, OUTSIDE, Choice, Pass
from dimtensor.shapes.algebra import Poly, Symbol, substitute, symbol, symbols
from dimtensor.shapes.spec import Run
from dimtensor.shapes.unknown import Extent

NAMELESS = "?"
NAMELESS_RUN = "..."


class Standing(enum.IntEnum):
    """Of two symbols that must be equal, the lower is replaced by the higher."""

    FREE = 0
    """An axis without an annotation, or an int that is computed as the program runs."""
    SETTING = 1
    """An int parameter, or a field of a config."""
    NAMED = 2
    """A name in a jaxtyping string, on a tensor of PyTorch or NumPy."""
    RIGID = 3
    """A type variable or a name on a dimtensor tensor. Only a test makes it equal to another."""


@dataclass(eq=False, repr=False, slots=True)
class Origin:
    """The key of a symbol, or of a run of axes."""

    standing: Standing
    where: str = ""
    """Where it came from, for messages: "axis 1 of x"."""
    made_in: Pass = OUTSIDE
    default: int | None = None
    is_axis: bool = False
    """Whether it is the size of an axis, and so is not 0."""
    of_input: bool = False
    """Whether it belongs to an argument of the function that is checked."""
    may_be_setting: bool = False
    """Whether it is an axis of an input that is a table, such as a mask."""
    varies: bool = False
    """Whether it counts the items that a mask picks or the places of a window, or is an item."""
    is_declared: bool = False
    """Whether an argument's annotation has it, be it only as `...` or `_`."""
    label: str = ""
    """What to show for a size that has no name, as `n%w`."""
    tensors: frozenset[str] = frozenset()
    """The annotations that name it, each by the name of its value."""
    choice: Choice | None = None
    """The sizes that it is one of."""
    depth: int = 0
    """How many choices of sizes it takes, one within another, to tell which it is."""
    quotient: Extent | None = None
    """For a remainder, the division that leaves it."""
    rank_of: Run | None = None
    """The axes that it counts."""
    rank: Poly | None = None
    """For a run, the symbol that counts its axes."""
    axes: dict[int, Poly] = field(default_factory=dict)
    """For a run, those of its first axes that have been read."""
    ahead: int = 0
    behind: int = 0
    """How many axes of its tensor come before it, and after it."""
    apart: list[tuple[Extent, Extent]] = field(default_factory=list)
    """Pairs of sizes that the code sets apart, and that depend on this one."""
    serial: int = field(default_factory=CLOCK.__next__)

    def __str__(self) -> str:  # what orders the symbols of one name
        return f"{self.serial:012}"

    __repr__ = __str__


_FOREIGN = Origin(Standing.RIGID)


def origin_of(item: Symbol | Run) -> Origin:
    return item.key if type(item.key) is Origin else _FOREIGN


def new_size(name: str, origin: Origin) -> Poly:
    return symbol(name or NAMELESS, origin)


def new_run(name: str, origin: Origin) -> Run:
    return Run(name=name or NAMELESS_RUN, key=origin, loose=origin.standing < Standing.RIGID)


def labelled(size: Extent) -> Extent:
    """A size as it is shown: a symbol without a name has its label."""
    blank = (part for part in symbols(size) if part.name == NAMELESS and origin_of(part).label)
    return substitute(size, {part: symbol(origin_of(part).label, part.key) for part in blank})


def is_nameless(dim: Extent | Run) -> bool:
    """Whether nothing can be said of a size, or of a run of axes, in the user's own names."""
    return has_nameless((dim,))


def has_nameless(dims: Iterable[Extent | Run]) -> bool:
    for dim in dims:
        if isinstance(dim, Poly):
            for part in dim.symbols:
                if part.name == NAMELESS:
                    return True
        elif isinstance(dim, Run):
            if dim.name is None or origin_of(dim).standing is Standing.FREE:
                return True
        elif not isinstance(dim, int):
            return True
    return False
