"""What the analysis knows of an array library: a table from its names to shape rules.

An entry is a function with the library's own parameters, and a line or two onto a shared rule:

    @torch.function("unsqueeze", method=True)
    def unsqueeze(input: Spec, dim: Any) -> Spec:
        return axes.expand_dims(input, dim)

It is a rule like any other (see `dimtensor.shapes.rules`): pure, written for fixed ranks, and run
once for each case where less is known. A parameter's annotation says how its argument is read:

| Annotation | The entry gets | For a value that is not known |
|---|---|---|
| `Spec` | a tensor, a number or nested lists, as a `Spec` | a tensor of any shape |
| `Operand` | anything, as the last row has it | a tensor of any shape |
| `Specs` | a sequence of those; a tensor gives its items | any number of those |
| `Extent` | one size | its symbol |
| `Bound` | one size, or a float as it was written | its symbol |
| `Shape` | a tuple of sizes, from one or a sequence; `*size: Shape` takes both | any sizes |
| `Sizes` | one size, or a tuple of them, as it was written | `UNKNOWN` |
| `float` | a number as it was written, else `SOME_FLOAT` | `SOMETHING` |
| anything else | ints, strs, bools, None, tuples, lists and slices as they are, a `Spec` for a
  tensor, a `Kind` for a dtype, `SOME_FLOAT` for a float | `SOMETHING` |

None always stays None, so `Spec | None` reads as `Spec`. What a `*_` or `**_` takes is not read.

An entry returns a `Spec`, a size, `SOME_FLOAT`, `SOMETHING`, None, an `Object`, or a tuple, a
NamedTuple, a list or a dict of those, in which `Run(item)` stands for any number of items. It
raises `ShapeError` only for what the library itself refuses, and `Undecided` where it cannot tell.
A call that does not fit its parameters, and a `KindError`, give an unknown result and no error.
"""

from __future__ import annotations

import enum
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias, TypeVar

from dimtensor.analysis.state.origins import Standing, origin_of
from dimtensor.shapes.algebra import symbols
from dimtensor.shapes.spec import Kind, Spec
from dimtensor.shapes.unknown import UNKNOWN, Extent

Rule = Callable[..., Any]
F = TypeVar("F", bound=Rule)

Specs: TypeAlias = list[Spec]
Shape: TypeAlias = tuple[Extent, ...]
Bound: TypeAlias = Any
Sizes: TypeAlias = Any
Operand: TypeAlias = Any


def may_be_one(dim: Extent) -> bool:
    """Whether a size that is not the number 1 may well be 1, as one that has no annotation may."""
    return dim is UNKNOWN or any(origin_of(s).standing < Standing.NAMED for s in symbols(dim))


class Effect(enum.Enum):
    """What an entry does besides giving a result."""

    NONE = enum.auto()
    RESHAPES = enum.auto()
    """Its first argument has the result's shape from then on, as after `x.unsqueeze_(0)`."""
    ALIKE = enum.auto()
    """Its tensors all have one shape, as those of `stack` do."""
    BOUNDS = enum.auto()
    """Sizes that it compares need only be in order, so it does not show them to be equal."""


@dataclass(frozen=True, eq=False)
class Entry:
    """A function, a method or a property."""

    name: str
    rule: Rule
    effect: Effect = Effect.NONE


@dataclass(frozen=True, eq=False)
class Kit:
    """A class whose instances hold sizes: a layer, a distribution or a random generator.

    `init` takes the constructor's arguments, and returns attributes by name, or None. Each named
    argument is an attribute too. A method is an entry whose keyword-only parameters are filled from
    the attributes, as `weight` is in `def forward(input: Spec, *, weight: Spec)`.
    """

    name: str
    init: Entry
    methods: Mapping[str, Entry]
    is_module: bool


@dataclass(frozen=True)
class Object:
    """An entry's result that is an instance of the `Kit` of this name, with no attributes."""

    kit: str


@dataclass(eq=False)
class Library:
    """One library's table. Names are relative to its package, and several may share a string."""

    name: str
    tensor_types: tuple[str, ...] = ()
    """The classes of its tensors, as they are written in annotations and in `isinstance`."""
    wording: Mapping[str, str] = field(default_factory=dict)
    """Its own words for the phrases, written for dimtensor, in the rules' advice."""
    functions: dict[str, Entry] = field(default_factory=dict)
    methods: dict[str, Entry] = field(default_factory=dict)
    """Operators too: `__add__`, `__radd__`, `__iadd__`, `__getitem__` and `__setitem__`."""
    properties: dict[str, Entry] = field(default_factory=dict)
    """All but `shape`, `ndim` and `dtype`, which every tensor has."""
    kits: dict[str, Kit] = field(default_factory=dict)
    constants: dict[str, Any] = field(default_factory=dict)
    """A `Kind` for each dtype, `SOME_FLOAT` for `pi`, None for `newaxis`."""

    def function(
        self, names: str, *, method: bool = False, effect: Effect = Effect.NONE
    ) -> Callable[[F], F]:
        """Enter a rule for functions. With `method`, tensors have those without a dot too."""

        def enter(rule: F) -> F:
            for name in names.split():
                entry = self.functions[name] = Entry(name.rpartition(".")[2], rule, effect)
                if method and "." not in name:
                    self.methods[name] = entry
            return rule

        return enter

    def method(self, names: str, *, effect: Effect = Effect.NONE) -> Callable[[F], F]:
        """Enter a rule for methods of tensors."""
        return _enter(self.methods, names, effect)

    def attribute(self, names: str) -> Callable[[F], F]:
        """Enter a rule for properties of tensors."""
        return _enter(self.properties, names, Effect.NONE)

    def layer(self, names: str, forward: Rule) -> Callable[[F], F]:
        """Enter the constructor of subclasses of `torch.nn.Module`: see `Kit`."""
        return self._kit(names, {"forward": forward}, is_module=True)

    def kit(self, names: str, methods: Mapping[str, Rule]) -> Callable[[F], F]:
        """Enter the constructor of other classes: see `Kit`."""
        return self._kit(names, methods, is_module=False)

    def dtypes(self, kind: Kind, names: str) -> None:
        self.constants |= dict.fromkeys(names.split(), kind)

    def _kit(self, names: str, methods: Mapping[str, Rule], is_module: bool) -> Callable[[F], F]:
        def enter(init: F) -> F:
            for name in names.split():
                title = name.rpartition(".")[2]
                entries = {
                    method: Entry(title if method == "forward" else method, rule)
                    for words, rule in methods.items()
                    for method in words.split()
                }
                self.kits[name] = Kit(title, Entry(title, init), entries, is_module)
            return init

        return enter


def _enter(table: dict[str, Entry], names: str, effect: Effect) -> Callable[[F], F]:
    def enter(rule: F) -> F:
        table.update({name: Entry(name, rule, effect) for name in names.split()})
        return rule

    return enter
