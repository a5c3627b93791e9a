"""The values that the interpreter computes with.

Python's own stand for themselves: None, bools, ints, floats, strs, tuples and slices. An int that
is not known is a `Poly` or `UNKNOWN`, a float `SOME_FLOAT`, a dtype a `Kind`. Among the items of a
tuple or a list, a `Run` stands for the sizes of any number of axes, and a `Many` for other items.
"""

from __future__ import annotations

import ast
import itertools
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeAlias

from dimtensor.shapes.spec import Kind, Run
from dimtensor.shapes.unknown import UNKNOWN, Extent

if TYPE_CHECKING:
    from dimtensor.analysis.reading.sources import Source

Value: TypeAlias = Any
Node: TypeAlias = ast.expr | ast.stmt
Definition: TypeAlias = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda

CLOCK = itertools.count()


class _Missing:
    def __repr__(self) -> str:
        return "<missing>"


MISSING: Any = _Missing()


class Pass:
    """One run of a loop's body. Once it is over, what was made in it stands for every pass."""

    __slots__ = ("depth", "over")

    def __init__(self, depth: int, over: bool = False) -> None:
        self.depth, self.over = depth, over


OUTSIDE = Pass(0)
PAST = Pass(0, over=True)


class Unknown:
    """A value that the analysis cannot follow, and why. It has an identity, so that two uses of
    `config.hidden` are one size."""

    __slots__ = ("derived", "is_input", "made_in", "name", "reason", "variable")

    def __init__(
        self, reason: str, name: str = "", made_in: Pass = OUTSIDE, is_input: bool = False
    ) -> None:
        self.reason = reason
        self.name = name
        self.variable = ""
        """The first variable that held it, if it has no name of its own."""
        self.made_in = made_in
        self.is_input = is_input
        """Whether it is a parameter of the function that is checked, or a part of one."""
        self.derived: dict[Hashable, Any] = {}
        """Its attributes and items, and what it is as a size, a tensor or a test."""

    def __repr__(self) -> str:
        return f"<unknown {self.name or self.reason}>"


@dataclass(eq=False, slots=True)
class Array:
    """A tensor of any library. Its dims are `Extent`s, and at most one `Run`."""

    dims: tuple[Any, ...]
    kind: Kind
    library: str
    """"dimtensor", "torch", "numpy", or "" where that is not known."""
    reason: str = ""
    """Why its rank or a dim is not known."""
    untyped: bool = False
    """Whether its dtype came from code that was not followed, so that any kind may be wanted."""
    spelled: bool = False
    """Whether its axes of size 1 were written out, as by `x[:, None]`."""
    held: bool = False
    """Whether it has been in a variable since."""
    source: object = None
    """The same for tensors that differ only by such axes, and `POSITIONS` for a range.
    For an object of another class that has a shape, its `Instance`."""
    alias: Array | None = None
    """The tensor that it may be, as the result of `x.contiguous()` may be `x`."""
    item: Extent | None = None
    """For an int without axes that has been in a variable, the size that it is."""

    @property
    def run(self) -> Run | None:
        for dim in self.dims:
            if type(dim) is Run:
                return dim
        return None


POSITIONS = object()


def object_of(value: Value) -> Value:
    """The object that a value is, if its annotation has given it a shape. Else the value."""
    return value.source if type(value) is Array and type(value.source) is Instance else value


@dataclass(eq=False, slots=True)
class Many:
    """`count` items in a row, each like `item`."""

    item: Value
    count: Extent = UNKNOWN
    is_extra: bool = False
    """Whether they are what only some paths have added to a list: maybe none, or one."""


class Test:
    """A bool that is not known. Tests of the same thing are the same object."""

    __slots__ = (
        "asks_type",
        "at_least",
        "compares",
        "default",
        "equal",
        "frees",
        "is_option",
        "is_tied",
        "made_in",
        "negated",
        "parts",
        "picks",
        "size",
        "vague",
    )

    def __init__(self, made_in: Pass = OUTSIDE, opposite: Test | None = None) -> None:
        self.made_in = made_in
        self.parts: tuple[Test, ...] = ()
        """Tests that all hold, exactly if this one does."""
        self.size = 1
        """How many simple tests it is made of."""
        self.compares = False
        """Whether it is about sizes or ranks."""
        self.asks_type = False
        """Whether it is about the class of a value that is not known."""
        self.equal: tuple[Extent, Extent] | None = None
        self.at_least: Extent | None = None
        """A size that is 0 or more, exactly if this holds."""
        self.picks: tuple[Unknown, str] | None = None
        """An unknown value, and the text that it is exactly if this holds."""
        self.frees: frozenset[Any] = frozenset()
        """Symbols that may be any size if this holds: those of an argument that is None, or, on
        both sides, those of the tensors that a call like `is_square(x)` asks about."""
        self.default: bool | None = None
        """What it is when every setting has its default."""
        self.is_option = False
        """Whether it picks the first shape of a union, which may not be meant for every branch."""
        self.is_tied = False
        """Whether it follows from other settings, in a way that is not known."""
        self.vague = False
        """Whether the analysis made it up, so that either side of it may never run."""
        self.negated: Test = opposite or Test(made_in, self)


@dataclass(eq=False, slots=True)
class Choice:
    """One of two values, by a test. `within` holds the tests that were open where it was made."""

    test: Test
    yes: Value
    no: Value
    within: frozenset[Test] = frozenset()
    name: str = ""
    """The variable or attribute in which the two met."""


def leaves(value: Value) -> tuple[Value, ...]:
    """Each value that a `Choice` may be, or else the value itself."""
    return leaves(value.yes) + leaves(value.no) if type(value) is Choice else (value,)


class Cell:
    """Anything that can change. It is written through `Store.set`, so that it can be undone."""

    __slots__ = ("born", "slots")

    def __init__(self, slots: dict[Any, Value] | None = None) -> None:
        self.born = next(CLOCK)
        self.slots: dict[Any, Value] = {} if slots is None else slots


class Container(Cell):
    """Its one slot is a tuple of items, or a `Choice` of those."""

    __slots__ = ("declared", "last_read")

    def __init__(self, items: Value = ()) -> None:
        super().__init__({ITEMS: items})
        self.last_read = 0
        self.declared: Any = None

    @property
    def items(self) -> Value:
        self.last_read = next(CLOCK)
        return self.slots[ITEMS]


class List(Container):
    """A list, or what gives items as one does."""

    __slots__ = ("form",)

    def __init__(self, items: Value = (), form: str = "list") -> None:
        Container.__init__(self, items)
        self.form = form
        """One of "list", "deque", "iterator", or "collection" for a set or a dict's view."""


class Dict(Container):
    """Its items are pairs of a key and a value."""

    __slots__ = ()


ITEMS = "<items>"
CONTENT = "<content>"
"""The slot in which an object keeps the list or the dict that it wraps."""
RETURNED = "<returned>"
"""The slot in which a generator keeps what it is declared to return."""
YIELDED = "<yielded>"
"""The slot of a list or a dict that a generator has given out."""
FIELDS = "<fields>"
"""The slot that names the fields of a model's output. Those that are not None are its items."""


class Scope(Cell):
    """The variables of a call, a class's body, a comprehension or a module."""

    __slots__ = ("declared", "function", "module", "outer", "types")

    def __init__(self, module: Module, outer: Scope | None, function: Function | None) -> None:
        super().__init__()
        self.module, self.outer, self.function = module, outer, function
        self.declared: dict[str, Scope | None] = {}
        """Where each `nonlocal` name lives, and None for each `global` one."""
        self.types: dict[Hashable, Any] = {} if outer is None else outer.types
        """The dims that the names in annotations stand for here."""


@dataclass(eq=False)
class Module:
    """A module that has been parsed, or a package without an `__init__.py`."""

    name: str
    path: str
    source: Source | None
    folders: tuple[str, ...] = ()
    """Where its submodules are."""
    values: dict[str, Value] = field(default_factory=dict)
    """Its globals, each worked out when it is first read."""
    cache: dict[Hashable, Any] = field(default_factory=dict)
    answers: dict[tuple[Any, ...], Any] = field(default_factory=dict)
    """What `reading/surveys.py` has been asked about it."""


@dataclass(frozen=True)
class External:
    """A name in a library that is known from a table, or not at all: `torch.nn.functional`."""

    name: str


@dataclass(eq=False)
class Function:
    node: Definition
    scope: Scope
    owner: Class | None = None
    binding: str = "instance"
    """"instance", "static", "class" or "property"."""
    overloads: tuple[Function, ...] = ()
    signature: Any = None

    @property
    def name(self) -> str:
        return getattr(self.node, "name", "lambda")


@dataclass(eq=False)
class Class:
    """A class from source, or one that is built in, which has `members` and no `node`."""

    name: str
    node: ast.ClassDef | None = None
    scope: Scope | None = None
    members: dict[str, Value] = field(default_factory=dict)
    bases: tuple[Class, ...] = ()
    order: tuple[Class, ...] = ()
    """The method resolution order."""
    is_open: bool = False
    """Whether it has a base that is not known, and so may have any member."""
    record: str = ""
    """"dataclass", "tuple" or "dict", if its constructor is made from its fields."""
    parameters: tuple[Any, ...] = ()
    """Its type variables."""
    has_dims: bool = False
    """Whether those may be dims, as it is written for dimtensor."""
    base_arguments: dict[Class, tuple[Any, ...]] = field(default_factory=dict)
    cache: dict[Hashable, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.order = self.order or (self, *(c for base in self.bases for c in base.order))


class Instance(Cell):
    """An object, whose slots are its attributes."""

    __slots__ = ("arguments", "cls", "given", "lazy", "made_in", "name", "pending", "written")

    def __init__(self, cls: Class, made_in: Pass = OUTSIDE) -> None:
        super().__init__()
        self.cls = cls
        self.made_in = made_in
        self.name = ""
        self.given = False
        """Whether it came from a caller that is not known, and so may be of any subclass."""
        self.arguments: dict[Class, dict[Hashable, Any]] = {}
        """For each generic class among its own, the dims that the type variables stand for."""
        self.pending: Callable[[], object] | None = None
        """Runs `__init__`, where that was put off until an attribute is needed."""
        self.lazy: dict[Hashable, Value] = {}
        """Attributes that were never set here, and were made up when first read."""
        self.written: Node | None = None
        """For a library's layer, the call that made it, which messages quote."""


@dataclass(eq=False, slots=True)
class Partial:
    """A callable with some of its arguments: a bound method, or `functools.partial`."""

    function: Value
    args: tuple[Value, ...]
    kwargs: dict[str, Value] = field(default_factory=dict)


@dataclass(eq=False, slots=True)
class Native:
    """A function that the analysis has built in. It takes the interpreter and a `Call`."""

    name: str
    apply: Callable[[Any, Call], Value]


@dataclass(slots=True)
class Call:
    """The arguments of a call. `args` may hold a `Many` or a `Run`, as a tuple may."""

    node: Node
    args: tuple[Value, ...]
    kwargs: dict[str, Value] = field(default_factory=dict)
    more: bool = False
    """Whether there may be other keywords, from a `**` of something unknown."""

    def passing(self, *args: Value, **kwargs: Value) -> Call:
        """Another call from the same place."""
        return Call(self.node, args, kwargs)

    def after(self, *first: Value) -> Call:
        return Call(self.node, (*first, *self.args), self.kwargs, self.more)

    def rest(self) -> Call:
        return Call(self.node, self.args[1:], self.kwargs, self.more)

    def get(self, position: int, name: str = "", default: Value = MISSING) -> Value:
        """One argument. Raises `Invalid` if it is needed and missing, or has no certain place."""
        if any(map(is_stretch, self.args[: position + 1])):
            raise Invalid
        value = self.args[position] if position < len(self.args) else self.kwargs.get(name, default)
        if value is MISSING:
            raise Invalid
        return value


@dataclass(eq=False, slots=True)
class Super:
    after: Class
    receiver: Value


@dataclass(eq=False, slots=True)
class Range:
    start: Extent
    stop: Extent
    step: Extent


@dataclass(eq=False, slots=True)
class Quotient:
    """A float that is one size over another, as in `int(d / heads)`."""

    top: Extent
    bottom: Extent


class Record(tuple[Any, ...]):
    """A tuple whose items have names, as the result of `torch.max` has."""

    names: tuple[str, ...] = ()


class Invalid(Exception):
    """An operation that Python would refuse for a reason other than shapes, as `None + 1`."""


def is_stretch(item: Value) -> bool:
    """Whether an item of a tuple stands for any number of items."""
    return type(item) is Many or type(item) is Run
