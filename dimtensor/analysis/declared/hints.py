"""Annotations, as far as they tell of shapes. They are evaluated as any expression is."""

from __future__ import annotations

import ast
import dataclasses
import functools
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from dimtensor.analysis.reading.syntax import is_named
from dimtensor.analysis.state.values import MISSING, Class, Many, Scope
from dimtensor.dims import ShapeError
from dimtensor.shapes.algebra import Poly, Symbol, as_atom, substitute, symbol, symbols
from dimtensor.shapes.spec import Kind, Run
from dimtensor.shapes.unknown import UNKNOWN, Extent

VALUE = "value"
AXIS = "axis"
"""The key of a symbol that is a name in a jaxtyping string."""
KINDS = {"Bool": Kind.BOOL, "Complex": Kind.COMPLEX, "Float": Kind.FLOAT, "BFloat": Kind.FLOAT}
KINDS |= dict.fromkeys(("Int", "UInt", "Integer"), Kind.INT)
KINDS |= dict.fromkeys(("Shaped", "Num", "Real", "Inexact"), Kind.ANY)
"""What jaxtyping calls each kind of dtype."""


class Hint:
    """An annotation. This base, as `ANY`, tells nothing."""

    @functools.cached_property
    def inner(self) -> list[Hint]:
        """All the hints that are inside it."""
        if not dataclasses.is_dataclass(self) or isinstance(self, Variable | TensorHint | DimHint):
            return []
        return walk(tuple([getattr(self, part.name) for part in dataclasses.fields(self)]))

    @functools.cached_property
    def has_shapes(self) -> bool:
        return any(part.is_shaped for part in walk(self))

    @functools.cached_property
    def is_checked(self) -> bool:
        """Whether a value can fail to fit it: by a shape, a dtype kind or a member."""
        return self.has_shapes or any(map(_asks_more, walk(self)))

    @property
    def is_shaped(self) -> bool:
        """Whether it tells of shapes itself, and not through a hint inside it."""
        return isinstance(self, SizeHint | DimHint)

    @functools.cached_property
    def variables(self) -> tuple[Variable, ...]:
        """Its type variables, in the order in which they first stand."""
        found = (part.key for dim in dims_in(self) for part in variables_in(dim))
        return tuple(dict.fromkeys(key for key in found if isinstance(key, Variable)))

    @functools.cached_property
    def names(self) -> frozenset[Hashable]:
        """The keys of the single axes that its jaxtyping strings name."""
        parts = variables_in(tuple(dims_in(self)))
        return frozenset(key_of(p) for p in parts if p.key is AXIS and type(p) is not Run)


ANY = Hint()


@dataclass(eq=False)
class Variable(Hint):
    """A TypeVar or a TypeVarTuple."""

    name: str
    is_variadic: bool = False
    default: Any = None
    """The expression of its default, in `scope`."""
    scope: Scope | None = None
    bound: Hint | None = None
    """Its upper bound, if that asks something of dimtensor's tensors."""

    @functools.cached_property
    def dim(self) -> Any:
        return Run(name=self.name, key=self) if self.is_variadic else symbol(self.name, self)

    def __str__(self) -> str:
        return self.name


@dataclass(eq=False)
class Plain(Hint):
    """`int`, `float`, `bool`, `str`, `None` or `Self`."""

    name: str


@dataclass(eq=False)
class Literally(Hint):
    """`Literal[...]`, and so `Const[n]`."""

    values: tuple[Any, ...]


@dataclass(eq=False)
class TensorHint(Hint):
    dims: tuple[Any, ...] | None
    """Sizes in terms of variables, and at most one `Run`; None for a bare class."""
    kind: Kind
    library: str
    untyped: bool = True
    lax: frozenset[int] = frozenset()
    """The places of the dims that may also be 1."""
    cls: Class | None = None
    """Its class, if that is no tensor but has a shape."""

    @property
    def is_shaped(self) -> bool:
        return self.dims is not None


@dataclass(eq=False)
class SizeHint(Hint):
    """An int whose value is a dim."""

    dim: Extent


@dataclass(eq=False)
class DimHint(Hint):
    """Dims, as the argument of a generic class."""

    dims: tuple[Any, ...]


@dataclass(eq=False)
class UnionHint(Hint):
    options: tuple[Hint, ...]


@dataclass(eq=False)
class TupleHint(Hint):
    items: tuple[Any, ...]
    """Hints, each alone or in a `Many`."""


@dataclass(eq=False)
class ItemsHint(Hint):
    """A list or any other iterable. A generator may also be sent values, and return one."""

    item: Hint
    sent: Hint = ANY
    returned: Hint = ANY


@dataclass(eq=False)
class MappingHint(Hint):
    item: Hint


@dataclass(eq=False)
class ClassHint(Hint):
    cls: Class
    arguments: tuple[Hint, ...] = ()

    @property
    def is_shaped(self) -> bool:
        return bool(self.arguments) and self.cls.has_dims


@dataclass(eq=False)
class CallableHint(Hint):
    parameters: tuple[Hint, ...] | None
    result: Hint


@dataclass(eq=False)
class Alias(Hint):
    """A type alias whose parameters are listed."""

    value: Hint
    parameters: tuple[Variable, ...]


@dataclass(eq=False)
class Signed:
    """A callable of which only the annotation is known, and what its variables stand for."""

    hint: CallableHint
    solution: Solution = field(default_factory=dict)


NONE, INT, BOOL, SELF = Plain("None"), Plain("int"), Plain("bool"), Plain("Self")

Solution: TypeAlias = dict[Hashable, Any]
"""By `key_of`: a size for each variable and dims for each run. A variable that is no dim has its
value under `(VALUE, variable)`."""


def _asks_more(hint: Hint) -> bool:
    if isinstance(hint, TensorHint):
        return hint.library == "dimtensor" and hint.kind < Kind.FLOAT
    if isinstance(hint, Variable):
        return hint.bound is not None
    return isinstance(hint, ClassHint) and hint.cls.has_dims and is_structural(hint.cls)


def is_structural(cls: Class) -> bool:
    """Whether a value fits a class by its members: those of a typed dict or a protocol."""
    bases = cls.node.bases if cls.node else ()
    written = (base.value if isinstance(base, ast.Subscript) else base for base in bases)
    return cls.record == "dict" or any(is_named(base, "Protocol") for base in written)


def is_ours(hint: Hint) -> bool:
    """Whether it asks something of dimtensor's tensors. Such an annotation binds more firmly than a
    jaxtyping string on another library's, which is often loose."""
    tensors = [part for part in walk(hint) if isinstance(part, TensorHint)]
    return hint.is_checked and bool(tensors) and all(one.library == "dimtensor" for one in tensors)


def key_of(item: Any) -> Hashable:
    """What a `Solution` has a variable, a symbol or a run under."""
    if isinstance(item, Variable):
        return item
    key: Hashable = item.key if isinstance(item.key, Variable) else (item.name, type(item) is Run)
    return key


def is_variable(item: Symbol | Run) -> bool:
    return isinstance(item.key, Variable) or item.key is AXIS


def variables_in(dim: Any) -> list[Any]:
    if isinstance(dim, tuple):
        return [part for one in dim for part in variables_in(one)]
    parts = [dim] if type(dim) is Run else sorted(symbols(dim), key=lambda part: part.name)
    return [part for part in parts if is_variable(part)]


def walk(hint: Any) -> list[Hint]:
    """A hint and all that are inside it."""
    if isinstance(hint, Hint):
        return [hint, *hint.inner]
    if isinstance(hint, tuple):
        return [part for item in hint for part in walk(item)]
    return walk(hint.item) if isinstance(hint, Many) else []


def dims_in(hint: Hint) -> Iterator[Any]:
    for part in walk(hint):
        if isinstance(part, TensorHint | DimHint):
            yield from part.dims or ()
        elif isinstance(part, SizeHint | Variable):
            yield part.dim


def as_dims(hint: Hint) -> tuple[Any, ...]:
    """What a hint stands for among the dims of a tensor."""
    if isinstance(hint, DimHint):
        return hint.dims
    if isinstance(hint, Variable | SizeHint):
        return (hint.dim,)
    if isinstance(hint, Literally) and [*map(type, hint.values)] == [int]:
        return hint.values
    return (UNKNOWN,)


def filled(dims: tuple[Any, ...], solution: Mapping[Hashable, Any]) -> tuple[Any, ...]:
    """Dims with the variables that are solved replaced. A broken `Div` raises `ShapeError`."""
    found: list[Any] = []
    for dim in dims:
        if type(dim) is Run:
            known = solution.get(key_of(dim), MISSING) if is_variable(dim) else MISSING
            found += known if isinstance(known, tuple) else [dim]
        elif isinstance(dim, Poly):
            sizes = {part: solution.get(key_of(part)) for part in variables_in(dim)}
            values = {p: v for p, v in sizes.items() if isinstance(v, int | Poly) or v is UNKNOWN}
            size = substitute(dim, values) if values else dim
            found.append(int(size) if isinstance(size, int) else size)
        else:
            found.append(dim)
    return tuple(found)


def replaced(hint: Any, arguments: Mapping[Variable, Hint]) -> Any:
    """A hint with other hints for its variables, as subscripting an alias gives."""
    if isinstance(hint, Variable):
        return arguments.get(hint, hint)
    if isinstance(hint, tuple):
        return tuple(replaced(item, arguments) for item in hint)
    if isinstance(hint, Many):
        return Many(replaced(hint.item, arguments))
    if not (isinstance(hint, Hint) and dataclasses.is_dataclass(hint)):
        return hint
    solution: Solution = {
        variable: as_dims(given) if variable.is_variadic else as_dims(given)[0]
        for variable, given in arguments.items()
    }
    try:
        if isinstance(hint, TensorHint | DimHint):
            return dataclasses.replace(hint, dims=hint.dims and filled(hint.dims, solution))
        if isinstance(hint, SizeHint):
            return SizeHint(filled((hint.dim,), solution)[0])
    except ShapeError:
        return ANY
    parts = {f.name: replaced(getattr(hint, f.name), arguments) for f in dataclasses.fields(hint)}
    return dataclasses.replace(hint, **parts)


def lone_variable(dim: Any) -> Symbol | None:
    atom = as_atom(dim)
    return atom if isinstance(atom, Symbol) and is_variable(atom) else None
