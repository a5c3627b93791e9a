"""Turns a call's arguments into what a rule sees, as `libraries/table.py` describes."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from dimtensor.analysis.declared.hints import TensorHint
from dimtensor.analysis.state import unknowns
from dimtensor.analysis.state.facts import Facts
from dimtensor.analysis.state.joins import join_all, renew
from dimtensor.analysis.state.origins import NAMELESS_RUN, Origin, Standing, new_run, origin_of
from dimtensor.analysis.state.values import (
    ITEMS,
    PAST,
    Array,
    Call,
    Choice,
    Class,
    External,
    Instance,
    Invalid,
    List,
    Many,
    Module,
    Native,
    Partial,
    Quotient,
    Range,
    Test,
    Unknown,
    Value,
    is_stretch,
    leaves,
)
from dimtensor.shapes.algebra import ONE, Poly, symbols
from dimtensor.shapes.cases import OneOf, Tie
from dimtensor.shapes.spec import Kind, Pattern, Run, Spec
from dimtensor.shapes.terms import is_whole, single
from dimtensor.shapes.unknown import (
    SOME_COMPLEX,
    SOME_FLOAT,
    SOMETHING,
    UNKNOWN,
    Extent,
    Opaque,
    Symbolic,
)

MAX_LISTED = 64
"""A longer stretch of like items is not spelled out."""

_BUILTIN_KINDS = {"bool": Kind.BOOL, "int": Kind.INT, "float": Kind.FLOAT, "complex": Kind.COMPLEX}
_NO_INT = "a tensor that stands for an int must be an IntTensor with no axes"
_ANY = Kind.ANY
_EITHER = OneOf((False, True))
_STRETCHES = frozenset({Many, Run})
_AS_THEY_ARE = frozenset({type(None), type(...), int, bool, str, Kind, Opaque})
_SCALARS = {int: Spec((), Kind.INT), Poly: Spec((), Kind.INT), float: Spec((), Kind.FLOAT)}
_STAND_INS = [new_run(NAMELESS_RUN, Origin(Standing.FREE)) for _ in range(8)]
"""Rules see these for runs that have no name, so that their answers can be used again."""


class Undivided(Exception):
    """An argument is a choice, so the call has to be made once for each side."""

    def __init__(self, choice: Choice) -> None:
        self.choice = choice


@dataclass(frozen=True)
class Parameters:
    """How each parameter of a rule reads its argument: by a method of `Reader`, or not at all."""

    positional: tuple[str, ...]
    named: dict[str, str]
    from_object: tuple[str, ...]
    """The keyword-only parameters."""
    star: str | None
    stars: str | None
    required: frozenset[int | str] = frozenset()
    """The parameters, by place and by name, for which None is no argument."""


_MODES = {
    "Spec": "tensor",
    "Specs": "tensors",
    "Extent": "size",
    "Bound": "bound",
    "Shape": "shape",
}
_MODES |= {"Sizes": "sizes", "float": "number", "Operand": "operand", "Tensors": "operands"}
_MODES |= {"Count": "count"}


@functools.cache
def parameters_of(rule: Callable[..., Any]) -> Parameters:
    positional: list[Any] = []
    named, keywords = {}, []
    rest: dict[Any, str] = {}
    required: set[int | str] = set()
    for name, parameter in inspect.signature(rule).parameters.items():
        text = str(parameter.annotation).removesuffix(" | None")
        mode = "" if name == "_" else _MODES.get(text, "plain")
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            rest[parameter.kind] = "" if name.startswith("_") else mode
            continue
        named[name] = mode
        if str(parameter.annotation) in ("Spec", "Specs", "Extent", "Shape"):
            required |= (
                {name} if parameter.kind is parameter.KEYWORD_ONLY else {name, len(positional)}
            )
        if parameter.kind is parameter.KEYWORD_ONLY:
            keywords.append(name)
        else:
            positional.append(mode)
    star, stars = map(rest.get, (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD))
    return Parameters(tuple(positional), named, tuple(keywords), star, stars, frozenset(required))


def as_extent(facts: Facts, value: Value) -> Extent | None:
    """An int as a size, with one symbol for a choice of sizes. None if it is no such thing."""
    if type(value) is Choice and type(value := facts.narrow(value)) is Choice:
        yes, no = as_extent(facts, value.yes), as_extent(facts, value.no)
        if yes is None or no is None or any(type(s) is int and s < 0 for s in (yes, no)):
            return None
        if yes is UNKNOWN or no is UNKNOWN or yes == no:
            return yes if yes == no else UNKNOWN
        return facts.either(Choice(value.test, yes, no, name=value.name))
    if type(value) is Unknown:
        return facts.resolve(unknowns.as_size(value))  # type: ignore[no-any-return]
    if isinstance(value, Symbolic):
        return facts.resolve(value) if isinstance(value, Poly) else UNKNOWN
    return int(value) if type(value) in (int, bool) else None


def _are_sizes(value: Value) -> bool:
    """Whether it is a size, or a choice of sizes."""
    if type(value) is Choice:
        return _are_sizes(value.yes) and _are_sizes(value.no)
    return isinstance(value, Extent)


def has_stretch(items: tuple[Value, ...]) -> bool:
    return not _STRETCHES.isdisjoint(map(type, items))


def spelled_out(facts: Facts, items: tuple[Value, ...]) -> tuple[Value, ...]:
    """Items, with each stretch whose length has become known written out."""
    if not has_stretch(items):
        return items
    found: list[Value] = []
    for item in items:
        if type(item) is Run:
            found += facts.resolve_all([item])
        elif type(item) is Many and type(count := facts.resolve(item.count)) is int:
            found += (
                [renew(facts, item.item) for _ in range(count)] if count <= MAX_LISTED else [item]
            )
        else:
            found.append(item)
    return tuple(found)


def _is_method_of_tensor(value: Value) -> bool:
    is_native = type(value) is Partial and type(value.function) is Native
    return is_native and [*map(type, value.args)] == [Array]


class Reader:
    """Reads the arguments of one call."""

    def __init__(self, facts: Facts, library: str, may_split: bool) -> None:
        self.facts, self.library, self.may_split = facts, library, may_split
        self.arrays: list[Array] = []
        self.shapes: list[tuple[Any, ...]] = []
        """The dims of each of those, resolved."""
        self.unknowns: list[Unknown] = []
        self.written: list[Extent] = []
        """The sizes that the call writes out."""
        self.counts: list[Extent] = []
        """The lengths of the stretches of tensors."""
        self.runs: dict[Run, Run] = {}
        self.guess = _ANY
        """The kind of a tensor whose dtype is not known."""
        self.copies = 0
        """If not 0, how many items a stretch of tensors has."""
        self.trusts_held = True
        self.refusal = ""
        self.supposed: list[Unknown] = []
        """Unknown operands that are taken for numbers, by their names or by a comparison."""

    def arguments(self, parameters: Parameters, call: Call) -> tuple[list[Any], dict[str, Any]]:
        given, count = call.args, len(parameters.positional)
        if has_stretch(given) and has_stretch((given := spelled_out(self.facts, given))[:count]):
            raise Invalid
        if call.more:
            raise Invalid
        args: list[Any] = []
        required, modes = parameters.required, parameters.positional
        if parameters.star == "size" and given[count:] and modes[-1:] == ("plain",):
            modes = (*modes[:-1], "size")  # before more sizes, as in `Tensor(n, m)`, it is one
        for mode, value in zip(modes, given):  # noqa: B905
            read = getattr(self, mode)(value) if mode and value is not None else None
            if read is None and len(args) in required:
                raise Invalid
            args.append(read)
        if rest := given[count:]:
            if parameters.star == "tensor" and len(rest) == 1 and self.library == "torch":
                rest = self._sequence(self._one(rest[0])) or rest
            if parameters.star == "shape":
                sizes = self.shape(rest[0] if len(rest) == 1 and not is_stretch(rest[0]) else rest)
                if sizes is None:
                    raise Invalid
                args += sizes
            elif parameters.star is None or (
                self.library == "dimtensor"
                and parameters.star == "plain"
                and self._may_be_tuple(rest)
            ):
                raise Invalid
            elif parameters.star:
                args += self._items(rest, getattr(self, parameters.star))
                if parameters.star == "size":
                    self.written += [size for size in args[count:] if isinstance(size, Poly)]
        kwargs = {}
        for name, value in call.kwargs.items():
            if (mode := parameters.named.get(name, parameters.stars)) is None:
                raise Invalid
            if mode:
                read = kwargs[name] = None if value is None else getattr(self, mode)(value)
                if read is None and name in required:
                    raise Invalid
        return args, kwargs

    def _may_be_tuple(self, values: tuple[Value, ...]) -> bool:
        first = self.facts.narrow(values[0])
        return len(values) == 1 and type(first) is Unknown and not unknowns.is_one_size(first)

    def _one(self, value: Value) -> Value:
        """A value that is no choice."""
        if type(value) is Choice and type(value := self.facts.narrow(value)) is Choice:
            if self.may_split:
                raise Undivided(value)
            options = [leaf for leaf in leaves(value) if leaf is not None]
            value = join_all(self.facts, options)
            return Unknown("it is one of too many things") if type(value) is Choice else value
        return unknowns.settled(self.facts, value) if type(value) is Unknown else value

    def _sequence(self, value: Value) -> tuple[Value, ...] | None:
        if type(value) is List:
            if value.form in ("iterator", "collection") and self.library == "numpy":
                raise Invalid  # NumPy takes it for one object
            value = self._one(value.items)
            return (Many(value),) if type(value) is Unknown else spelled_out(self.facts, value)
        if type(value) is Instance and "<tuple>" in value.slots:
            return tuple(value.slots[name] for name in value.slots["<tuple>"])
        if type(value) is Unknown:
            return value.derived.get(ITEMS)
        if type(value) is Range:
            start, stop, step = map(self.facts.resolve, (value.start, value.stop, value.step))
            if {type(start), type(stop), type(step)} == {int} and step:
                numbers = range(start, stop, step)
                if not numbers[MAX_LISTED:]:
                    return tuple(numbers)
            return (Many(UNKNOWN, stop if (start, step) == (0, 1) else UNKNOWN),)
        return spelled_out(self.facts, value) if isinstance(value, tuple) else None

    def _items(self, items: tuple[Value, ...], read: Callable[[Value], Any]) -> list[Any]:
        found: list[Any] = []
        for item in items:
            if type(item) is Run:
                found.append(self._run(item))
            elif type(item) is not Many:
                found.append(read(item))
                if found[-1] is None and read in (self.tensor, self.size):
                    raise Invalid
            elif isinstance(like := read(self._anonymous(item.item)), Spec):
                self.counts.append(self.facts.resolve(item.count))
                found += [like] * self.copies or [Run(like)]
            elif read == self.size and not isinstance(like, int | Symbolic):
                found.append(Run())
            else:
                found.append(Run(like, key=None if item.is_extra else self._by_rank(item.count)))
        return found

    def _by_rank(self, count: Extent) -> Tie | None:
        """How a number of items follows from a rank, as that of `[1] * (x.ndim - 1)` does."""
        size = self.facts.resolve(count)
        if len(symbols(size)) != 1 or not is_whole(size.terms):
            return None
        (part,) = size.symbols
        run, (term,) = origin_of(part).rank_of, single(part)
        if run is None or not run.loose or not size.terms.keys() <= {term, ONE}:
            return None
        own = self._run(run)
        return Tie(own, int(size.terms[term]), int(size.terms.get(ONE, 0))) if own.name else None

    def _anonymous(self, item: Value) -> Value:
        """Each item of a stretch of unknown values is another one."""
        if type(item := self.facts.narrow(item)) is Choice:  # the items need not be on one side
            item = join_all(self.facts, list(leaves(item)))
            if type(item) is Choice:
                return Unknown("its items are of several kinds", made_in=PAST)
        if type(item) is Unknown and ITEMS not in item.derived:
            return Unknown(item.reason, made_in=PAST)
        return item

    def _run(self, run: Run) -> Run:
        if run.name is None or origin_of(run).standing > Standing.FREE:
            return run
        if run not in self.runs:
            if len(self.runs) == len(_STAND_INS):
                return Run()
            self.runs[run] = _STAND_INS[len(self.runs)]
        return self.runs[run]

    def original(self, run: Run) -> Run:
        """The run that one in a rule's answer stands for."""
        for own, stand_in in self.runs.items():
            if stand_in is run:
                return own
        return run

    def spec(self, array: Array) -> Spec:
        self.arrays.append(array)
        if self.facts.choose_rank:
            for dim in self.facts.resolve_all(array.dims):
                if type(dim) is Run:
                    self.facts.choose_rank(dim)
        self.shapes.append(dims := self.facts.resolve_all(array.dims))
        for axis, dim in enumerate(dims):
            if type(dim) is Run:
                dims = (*dims[:axis], self._run(dim), *dims[axis + 1 :])
        kind = self.guess if array.untyped and array.kind is _ANY else array.kind
        return Spec(dims, kind, spelled=array.spelled and (self.trusts_held or not array.held))

    # The modes.

    def operand(self, value: Value) -> Any:
        """As `plain`, but what is not known is a tensor."""
        if type(value) is Array:
            return self.spec(value)
        if (items := self._sequence(value := self._one(value))) is not None:
            return (tuple if isinstance(value, tuple) else list)(self._items(items, self.operand))
        if self.library == "torch" and type(value) is Module:
            self.refusal = f"expected a tensor, got the module {value.name}"
        elif self.library == "torch" and _is_method_of_tensor(value):
            self.refusal = f"expected a tensor, got its method {value.function.name}; call it"
        if type(value) is Unknown and unknowns.is_number(value):
            self.supposed.append(value)
            return as_extent(self.facts, value) if unknowns.is_one_size(value) else SOME_FLOAT
        if type(value) is Unknown:
            return self.spec(unknowns.as_tensor(self.facts, value))
        if type(value) is Test and self.facts.decide(value) is None:
            self.supposed.append(Unknown("what was compared may be a tensor"))
        return self.plain(value)

    def operands(self, value: Value) -> Any:
        """As `operand`, but what is not known is a list of tensors."""
        return self.tensors(value) if type(self._one(value)) is Unknown else self.operand(value)

    def tensor(self, value: Value) -> Any:
        if type(value) is Array:
            return self.spec(value)
        if type(value) in _SCALARS:
            return _SCALARS[type(value)]
        if (items := self._sequence(value := self._one(value))) is not None:
            first = self.facts.narrow(items[0]) if items else None
            if (
                self.library == "torch"
                and isinstance(value, tuple)
                and type(first) is Array
                and (len(first.dims) > 1 or type(value) is not tuple)
            ):
                self.refusal = "expected a tensor, got a tuple of them; pick one, as with [0]"
            return self._measured(items)
        read = self.operand(value)
        if isinstance(read, Spec) or read is None:
            return read
        if isinstance(read, int | Symbolic | OneOf) and not isinstance(read, Kind):
            return Spec((), Kind.BOOL if isinstance(read, bool | OneOf) else Kind.INT)
        if read is SOME_FLOAT or read is SOME_COMPLEX:
            return Spec((), Kind.FLOAT if read is SOME_FLOAT else Kind.COMPLEX)
        return Spec([Run()], self.guess)

    def _measured(self, items: tuple[Value, ...]) -> Spec:
        """Nested lists, as the tensor that they make."""
        length: Extent = 0
        parts = []
        for item in items:
            count = UNKNOWN if type(item) is Run else item.count if type(item) is Many else 1
            length = length + self.facts.resolve(count)
            item = self._anonymous(item.item) if type(item) is Many else item
            part = self.tensor(UNKNOWN if type(item) is Run else item)
            if type(item) is Array and item.library == self.library == "torch":
                part = Spec((), part.kind)  # PyTorch takes its one element
            parts.append(part or Spec([Run()], Kind.ANY))
        fixed = [part for part in parts if Run not in map(type, part.dims)]
        kind = max((part.kind for part in parts), default=Kind.FLOAT)
        if not fixed or any(part.rank != fixed[0].rank for part in fixed):
            return Spec([length, Run()] if parts else [0], kind)
        columns = zip(*(part.dims for part in fixed), strict=True)
        return Spec(
            [length, *(c[0] if c.count(c[0]) == len(c) else UNKNOWN for c in columns)], kind
        )

    def tensors(self, value: Value) -> Any:
        items = self._sequence(value := self._one(value))
        if type(value) is Array and value.dims and type(value.dims[0]) is not Run:
            items = (Many(Array(value.dims[1:], value.kind, value.library), value.dims[0]),)
        elif items is None:
            self.unknowns += [value] * (type(value) is Unknown)
            items = (Many(Unknown("")),)
        return self._items(items, self.tensor)

    def size(self, value: Value) -> Any:
        if type(value) is int or type(value) is Poly:
            return self.facts.resolve(value)
        if (size := as_extent(self.facts, value)) is not None:
            self.unknowns += [v for v in leaves(value) if type(v) is Unknown]
            return size
        value = self._one(value)
        if type(value) is Array and value.dims and not value.run and self.library == "dimtensor":
            return self.spec(value)
        if type(value) is not Array:
            return self.plain(value)
        if value.kind is Kind.FLOAT and value.library == self.library == "dimtensor":
            self.refusal = _NO_INT * (not value.untyped) or self.refusal
        if value.dims or value.kind is Kind.FLOAT or self.library == "dimtensor":
            return UNKNOWN
        if value.item is not None:
            return self.facts.resolve(value.item)
        if (key := ("item", value)) not in self.facts.interned:
            self.facts.interned[key] = size = self.facts.size()
            origin_of(size.atom).varies = True  # type: ignore[arg-type]
        return self.facts.resolve(self.facts.interned[key])

    def count(self, value: Value) -> Any:
        """A size, which a tensor can give only if it is one int."""
        tensor = self.facts.narrow(value)
        if type(tensor) is Array and tensor.library == "dimtensor":
            dims = [dim for dim in self.facts.resolve_all(tensor.dims) if type(dim) is not Run]
            if dims or (tensor.kind >= Kind.FLOAT and not tensor.untyped):
                self.refusal = _NO_INT
        return self.size(value)

    def bound(self, value: Value) -> Any:
        return value if type(value) is float else self.size(value)

    def shape(self, value: Value) -> Any:
        value = self.facts.narrow(value)
        if _are_sizes(value):
            value = (value,)
        if (value := self._one(value)) is None:
            return None
        if self.library == "dimtensor" and Array in map(type, leaves(value)):
            self.count(value)
        if (items := self._sequence(value)) is None:
            if (
                (type(value) is Unknown and unknowns.is_one_size(value))
                or isinstance(value, int | Symbolic)
                or (type(value) is Array and not value.dims)
            ):
                items = (value,)
            else:
                self.unknowns += [value] * (type(value) is Unknown)
                return (Run(),)
        sizes = tuple(self._items(items, self.size))
        self.written += [size for size in sizes if isinstance(size, int | Poly) and size != -1]
        return sizes

    def sizes(self, value: Value) -> Any:
        value = self.facts.narrow(value)
        if not _are_sizes(value):
            if (items := self._sequence(value := self._one(value))) is not None:
                return tuple(self._items(items, self._size_or_none))
            if type(value) is Unknown and not unknowns.is_one_size(value):
                self.unknowns.append(value)
                return UNKNOWN
        return None if value is None else self.size(value)

    def _size_or_none(self, value: Value) -> Any:
        return self.size(value)

    def number(self, value: Value) -> Any:
        if (items := self._sequence(value := self._one(value))) is not None:
            return tuple(self._items(items, self.number))
        return value if type(value) is float else self.plain(value)

    def plain(self, value: Value) -> Any:
        if type(value) in _AS_THEY_ARE:
            return value
        if type(value) is slice:
            return slice(self._bound(value.start), self._bound(value.stop), self._bound(value.step))
        value = self.facts.narrow(value)
        if type(value) is Choice and Poly in map(type, leaves(value)) and _are_sizes(value):
            value = value if (size := as_extent(self.facts, value)) is None else size
        cls = type(value := self._one(value))
        if cls is Array:
            return self.spec(value)
        if cls in _AS_THEY_ARE:
            return value
        if isinstance(value, Symbolic):
            return as_extent(self.facts, value)
        if cls in (float, complex, Quotient):
            return SOME_COMPLEX if cls is complex else SOME_FLOAT
        if cls is Test:
            return _EITHER if (known := self.facts.decide(value)) is None else known
        if cls is slice:
            return self.plain(value)
        if (items := self._sequence(value)) is not None:
            return (tuple if isinstance(value, tuple) else list)(self._items(items, self.plain))
        if cls is Unknown and value.name.endswith("device"):
            return "device"  # and so no dtype
        if cls is Unknown:
            self.unknowns.append(value)
            return as_extent(self.facts, value) if unknowns.is_size(value) else SOMETHING
        if (
            type(value := value.cache.get(TensorHint, value) if cls is Class else value)
            is TensorHint
        ):
            if value.variables:
                advice = "in generic code, pass the sizes: x.realize((n, d))"
                what = "is a type variable, which has no value at run time"
                self.refusal = f"{value.variables[0]} {what}; {advice}"
            return Pattern([Run()] if value.dims is None else value.dims, value.kind)
        if cls in (Native, External):
            return _BUILTIN_KINDS.get(value.name.removeprefix("builtins."), SOMETHING)
        return SOMETHING

    def _bound(self, value: Value) -> Any:
        if value is None:
            return None
        value = self.facts.narrow(value)
        if type(value) is Unknown and unknowns.FORMULA in value.derived:
            return self.size(value)
        bound = self.plain(value)
        return UNKNOWN if bound is SOMETHING or isinstance(bound, Spec) else bound
