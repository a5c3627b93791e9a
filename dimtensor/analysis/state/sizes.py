"""What is known of sizes on the current path: which are equal, and how many axes a run has."""

from __future__ import annotations

import abc
import ast
import math
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import replace
from typing import Any, cast

from dimtensor.analysis.reading.syntax import text_of
from dimtensor.analysis.state.origins import (
    NAMELESS,
    NAMELESS_RUN,
    Origin,
    Standing,
    labelled,
    new_run,
    new_size,
    origin_of,
)
from dimtensor.analysis.state.store import Store
from dimtensor.analysis.state.values import OUTSIDE, Cell, Choice, Pass, Test
from dimtensor.dims import ShapeError
from dimtensor.shapes.algebra import (
    Floor,
    Negated,
    Poly,
    Symbol,
    as_atom,
    assume_exact,
    atoms,
    floors_in,
    from_terms,
    merged,
    solve_for,
    substitute,
    symbol,
    symbols,
    terms_of,
)
from dimtensor.shapes.spec import Run
from dimtensor.shapes.terms import Sum, is_whole, show_dim, show_operand
from dimtensor.shapes.unknown import UNKNOWN, Extent

_EXACT = "exact"
_SIGNS = {"mod": "%", "pow": "**"}
MAX_LABEL = 40
MAX_RANK = 32
MAX_TERMS, MAX_NESTING = 6, 3
MAX_CHOICE_DEPTH = 4


class Sizes(Store, abc.ABC):
    """`known` maps a `Test` to True, a `Symbol` to its size and a run's `Origin` to its dims."""

    def __init__(self, tests: dict[Hashable, Any] | None = None) -> None:
        super().__init__()
        self.known = Cell()
        self.interned: dict[Hashable, Any] = {} if tests is None else tests
        self.compared: set[Symbol] = set()
        """The symbols of which a test has shown something, on any path."""
        self.now: Pass = OUTSIDE
        self.choose_rank: Callable[[Run], None] | None = None
        """In a search, it gives an input its axes as an op first needs them."""

    @abc.abstractmethod
    def decide(self, test: Test) -> bool | None:
        """Whether a test holds here, if that is known."""

    def size(self, name: str = "", is_axis: bool = False, like: Origin | None = None) -> Poly:
        """A size that nothing is known of yet. It is as old as `like`."""
        made = like.made_in if like else self.now
        of_input = like is not None and like.of_input
        return new_size(name, Origin(Standing.FREE, "", made, is_axis=is_axis, of_input=of_input))

    def run(self, name: str = "", like: Origin | None = None) -> Run:
        """Axes that nothing is known of yet. `name` is that of their tensor."""
        origin = Origin(Standing.FREE, name, like.made_in if like else self.now)
        origin.of_input = like is not None and like.of_input
        return new_run(NAMELESS_RUN, origin)

    def resolve(self, dim: Any) -> Any:
        """A size, in terms of the symbols that are still open."""
        if not isinstance(dim, Poly):
            return dim
        slots = self.known.slots
        if type(part := dim.atom) is Symbol and type(dim) is Poly:  # by far the commonest case
            if (value := slots.get(part)) is not None:
                return int(value) if isinstance(value, int) else self.resolve(value)
            origin = part.key
            if type(origin) is Origin and not (origin.choice or origin.made_in.over):
                return dim
        values: dict[Symbol, Extent] = {}
        for part in dim.symbols:
            value = slots.get(part)
            if value is None:
                if type(origin := part.key) is not Origin:
                    continue
                if origin.made_in.over:
                    return UNKNOWN
                if origin.choice is None or (side := self.decide(origin.choice.test)) is None:
                    continue
                value = origin.choice.yes if side else origin.choice.no
            values[part] = self.resolve(value)
        if not values:
            return dim if dim.nesting == 1 else self._divided(dim)
        try:
            found = -substitute(-dim, values) if type(dim) is Negated else substitute(dim, values)
        except ShapeError:
            return UNKNOWN
        return int(found) if isinstance(found, int) else self._divided(found)

    def _divided(self, dim: Any) -> Any:
        """A size in which each division that is known to come out even is exact."""
        exact = self.known.slots.get(_EXACT)
        if not exact or type(dim) is not Poly or dim.nesting == 1:
            return dim
        if (floors := floors_in(dim)).isdisjoint(exact):
            return dim
        found = assume_exact(dim, but=floors - exact)
        return merged(found, [self._divided(factor) for factor in dim.factors])

    def assume_even(self, size: Extent) -> None:
        """Take each division in a size to leave no remainder."""
        self.set(self.known, _EXACT, self.known.slots.get(_EXACT, frozenset()) | floors_in(size))

    def resolve_all(self, dims: Iterable[Any]) -> tuple[Any, ...]:
        """Dims, or any items of a tuple, with each run whose axes are known spelled out."""
        found: list[Any] = []
        slots = self.known.slots
        for dim in dims:
            if type(dim) is not Run:
                found.append(self.resolve(dim) if isinstance(dim, Poly) else dim)
            elif (axes := slots.get(dim.key)) is not None:
                found += self.resolve_all(axes)
            else:
                found.append(Run() if origin_of(dim).made_in.over else dim)
        return tuple(found)

    def bind(self, variable: Symbol, value: Extent) -> None:
        origin = origin_of(variable)
        if self._is_picked_by(value, variable):  # to resolve either would need the other
            return self.note_compared(symbol(*variable), value)
        self.set(self.known, variable, value)
        for other in symbols(value) if origin.apart else ():
            origin_of(other).apart += [p for p in origin.apart if p not in origin_of(other).apart]
        if (default := self.default_of(variable)) is not None:
            heir = as_atom(value)
            if isinstance(heir, Symbol) and self.default_of(heir) is None:
                self.set(self.known, ("default", heir), default)
        if origin.standing is Standing.SETTING and type(name := as_atom(value)) is Symbol:
            self.set(self.known, ("setting", name), True)
        if origin.quotient is not None and value == 0:
            self.assume_even(self.resolve(origin.quotient))
        if origin.choice is not None:
            self.note_compared(origin.choice.yes, origin.choice.no)
        if origin.rank_of and isinstance(value, int) and 0 <= value <= MAX_RANK:
            self.learn_rank(origin.rank_of, value)

    def _is_picked_by(self, size: Extent, variable: Symbol) -> bool:
        """Whether a size holds a choice whose sides, or whose test, speak of a symbol."""
        pending: list[Any] = [part for part in symbols(size) if origin_of(part).choice]
        seen = set()
        while pending:
            if (item := pending.pop()) in seen:
                continue
            seen.add(item)
            if type(item) is Test:
                sizes: list[Any] = [*(item.equal or ()), item.at_least]
                pending += (item.negated, *item.parts)
            else:
                sizes = [self.known.slots.get(item)]
                if choice := origin_of(item).choice:
                    sizes += choice.yes, choice.no
                    pending.append(choice.test)
            pending += (part for one in sizes for part in symbols(one))
        return variable in seen

    def is_setting(self, part: Symbol) -> bool:
        """Whether it is one, or has taken the place of one."""
        return origin_of(part).standing is Standing.SETTING or ("setting", part) in self.known.slots

    def christen(self, size: Extent, name: str, source: ast.expr | None = None) -> None:
        """Give a name to a size that has none. `source` is the expression that it came from."""
        if isinstance(part := as_atom(self.resolve(size)), Symbol):
            origin, is_axis = origin_of(part), ".shape[" in part.name
            is_plain = origin.standing is Standing.FREE and not (origin.rank_of or origin.choice)
            if is_plain and (is_axis or part.name == NAMELESS):
                where = part.name if is_axis else text_of(source) if source else ""
                self.bind(part, new_size(name, replace(origin, where=where, apart=[])))

    def learn_rank(self, run: Run, rank: int, names: Sequence[str] = ()) -> None:
        """Take a run to have so many axes from now on."""
        origin = origin_of(run)
        if origin in self.known.slots:
            return
        axes = []
        for axis in range(rank):
            name = f"{origin.where}.shape[{origin.ahead + axis}]" * bool(origin.where)
            if origin.standing > Standing.FREE:
                name = f"{run.name}[{axis}]"
            where = f"axis {origin.ahead + axis} of {origin.where}" * bool(origin.where)
            made = Origin(Standing.FREE, where, origin.made_in, is_axis=True)
            made.of_input, made.is_declared = origin.of_input, origin.is_declared
            axes.append(new_size(names[axis] if names and names[axis] else name, made))
        self.bind_run(run, axes)

    def bind_run(self, run: Run, dims: Sequence[Any]) -> None:
        origin = origin_of(run)
        self.set(self.known, origin, tuple(dims))
        for axis, size in origin.axes.items():
            if type(dims[0] if dims else None) is Run and dims[0].name and dims[0].loose:
                origin_of(dims[0]).axes.setdefault(axis, size)
            elif axis < len(dims) and Run not in map(type, dims[: axis + 1]):
                self.assume_equal(size, dims[axis])
        if origin.rank is not None and as_atom(origin.rank) not in self.known.slots:
            self.set(self.known, as_atom(origin.rank), self.rank(dims))

    def rank(self, dims: Iterable[Any]) -> Extent:
        """The number of axes."""
        total: Extent = 0
        for dim in self.resolve_all(dims):
            if type(dim) is not Run:
                total = total + 1
            elif dim.name is None:
                return UNKNOWN
            else:
                origin = origin_of(dim)
                if origin.rank is None:
                    counted = Origin(Standing.FREE, made_in=origin.made_in, rank_of=dim)
                    origin.rank = new_size("", counted)
                total = total + origin.rank
        return total

    def simple(self, dim: Any) -> Any:
        """A size, or a symbol for it if it has grown too intricate to work with."""
        if not isinstance(dim, Poly):
            return int(dim) if isinstance(dim, int) else UNKNOWN
        is_simple = (
            max(len(dim.terms), len(dim.symbols)) <= MAX_TERMS and dim.nesting <= MAX_NESTING
        )
        if is_simple or all(origin_of(part).standing is Standing.RIGID for part in dim.symbols):
            return dim
        return self.opaque("size", dim)

    def opaque(self, name: str, *sizes: Extent) -> Extent:
        """A function of sizes that the algebra has no term for. It is one symbol each time."""
        if UNKNOWN in sizes:
            return UNKNOWN
        if (key := (name, *sizes)) not in self.interned:
            newest = deepest([made_in(size) for size in sizes])
            origin = Origin(Standing.FREE, made_in=newest, label=_formula(name, sizes))
            origin.quotient = sizes[0] // sizes[1] if name == "mod" else None
            self.interned[key] = new_size("", origin)
        return self.resolve(self.interned[key])  # type: ignore[no-any-return]

    def elements(self, run: Run) -> Extent:
        """The product of some axes, if an annotation declares them."""
        origin = origin_of(run)
        if origin.standing > Standing.FREE:
            label = run.label()
        elif origin.is_declared and origin.where:
            label = f"{origin.where}.shape[{origin.ahead or ''}:{-origin.behind or ''}]"
        else:
            return UNKNOWN
        if (key := ("elements", origin)) not in self.interned:
            label = f"prod({label.removesuffix('[:]')})"
            made = Origin(Standing.FREE, made_in=origin.made_in, is_axis=True, label=label)
            self.interned[key] = new_size("", made)
        return self.resolve(self.interned[key])  # type: ignore[no-any-return]

    def default_of(self, variable: Symbol) -> int | None:
        origin = origin_of(variable)
        if (choice := origin.choice) is not None:
            side = choice.test.default
            return None if side is None else self.by_default(choice.yes if side else choice.no)
        inherited: int | None = self.known.slots.get(("default", variable))
        return inherited if origin.default is None else origin.default

    def by_default(self, dim: Extent) -> int | None:
        """What a size is when every setting has its default, if they all have one."""
        defaults: dict[Symbol, Any] = {}
        for part in symbols(dim):
            if defaults.setdefault(part, self.default_of(part)) is None:
                return None
        try:
            value = substitute(dim, defaults)
        except ShapeError:
            return None
        return int(value) if isinstance(value, int) else None

    def either(self, choice: Choice) -> Poly:
        """One symbol for a choice of two sizes, so that shapes need not fork with it."""
        sides = (choice.yes, choice.no)
        factors: list[Any] = [
            n for s in sides for n in (s.terms.values() if isinstance(s, Poly) else [1])
        ]
        if all(type(n) is int for n in factors) and (common := math.gcd(*factors)) > 1:
            # so that `2*a or 2*b` is known to be even
            yes, no = (side // common for side in sides)
            name = choice.name and f"({choice.name}/{common})"
            return cast(Poly, common * self.either(Choice(choice.test, yes, no, name=name)))
        key = (choice.test, choice.yes, choice.no)
        if key not in self.interned:
            passes = [choice.test.made_in, made_in(choice.yes), made_in(choice.no)]
            origin = Origin(Standing.FREE, made_in=deepest(passes), label=choice.name)
            parts = (part for size in (*sides, *_compared(choice.test)) for part in symbols(size))
            depth = 1 + max((origin_of(part).depth for part in parts), default=0)
            if depth <= MAX_CHOICE_DEPTH:  # the time to resolve it is exponential in that
                origin.choice, origin.depth = choice, depth
            self.interned[key] = new_size(
                one_of(sides[:: -1 if choice.test.default else 1]), origin
            )
        size: Poly = self.interned[key]
        return size

    def solutions(self, a: Extent, b: Extent) -> Iterable[tuple[Symbol, Extent | None]]:
        """For each symbol, least firm first, the size that makes `a` equal `b`: None if there is
        none, and `UNKNOWN` if it cannot be found."""
        difference = without_common_factor(a - b)
        found: list[tuple[Any, Symbol, Extent | None]] = []
        for part in symbols(difference):
            value: Extent | None
            try:
                alone = b if as_atom(a) == part else a if as_atom(b) == part else None
                is_alone = alone is not None and part not in symbols(alone)
                value = alone if is_alone else solve_for(part, difference, 0)
            except ShapeError:
                value = None
            is_plain = isinstance(value, Poly) and type(value.atom) is Symbol
            if isinstance(value, Poly) and not is_plain and _is_reciprocal(value):
                value = UNKNOWN  # `h * w == 1` is no reason to write `1/h` for w
            origin = origin_of(part)
            awkward = value is None or value is UNKNOWN or not (is_plain or _is_plain(value))
            order = (-origin.made_in.depth, awkward, origin.standing, part.name != "?")
            found.append(((*order, -origin.serial), part, value))
        return [(part, value) for _, part, value in sorted(found, key=lambda row: row[0])]

    def assume_equal(self, a: Extent, b: Extent) -> None:
        a, b = self.resolve(a), self.resolve(b)
        if a != b and assume_exact(a) == assume_exact(b) is not UNKNOWN:
            self.assume_even(a - b)  # as `heads * (d // heads) == d` shows
            return
        if isinstance(as_atom(a), Floor) or isinstance(as_atom(b), Floor):
            if 0 in (a, b) or len(symbols(a) | symbols(b)) == 1:
                return self.note_compared(a, b)  # `k // 2 == 1` holds for 3 as well as for 2
            a, b = assume_exact(a), assume_exact(b)
        product = a if b == 1 else b if a == 1 else 0
        if (
            isinstance(product, Poly)
            and len(product.terms) == 1
            and _is_plain(product)
            and all(isinstance(atom, Symbol) for atom in atoms(product))
        ):
            for part in symbols(product):
                self.bind(part, 1)
            return
        for variable, value in self.solutions(a, b):
            if value is not None and value is not UNKNOWN:
                self.bind(variable, value)
                return
        self.note_compared(a, b)

    def note_compared(self, a: Extent, b: Extent) -> None:
        """A test may have made two sizes equal, in a way that cannot be written down."""
        parts = symbols(self.resolve(a)) | symbols(self.resolve(b))
        for part in parts:
            if (earlier := self.known.slots.get(("tested", part), parts)) is not True:
                self.set(self.known, ("tested", part), earlier | parts)

    def was_tested(self, variable: Symbol) -> bool:
        """Whether a test that could not be solved may have made a symbol equal to another."""
        return ("tested", variable) in self.known.slots

    def tested_together(self, a: Extent, b: Extent) -> set[Symbol]:
        """The symbols through which such a test may have made two sizes equal."""
        found = set()
        for part in symbols(a) | symbols(b):
            if (others := self.known.slots.get(("tested", part))) is True:
                found.add(part)
            elif others:
                now = {s for other in others for s in symbols(self.resolve(symbol(*other)))}
                if all(now & side for side in (symbols(a), symbols(b)) if side):
                    found.add(part)
        return found


def one_of(sizes: Iterable[Extent]) -> str:
    """What to call a size that is one of some, if they have at most two short names."""
    labels = [*dict.fromkeys(s.label() if isinstance(s, Poly) else str(s) for s in sizes)]
    name = f"({' or '.join(labels)})" if labels[1:] else labels[0]
    return name * (len(name) < 60 and NAMELESS not in name and name.count(" or ") < 2)


def _compared(test: Test) -> list[Extent]:
    """The sizes that a test is about."""
    if not test.compares:
        return []
    own = test.equal or test.negated.equal or (() if test.at_least is None else (test.at_least,))
    return [*own, *(s for part in test.parts or test.negated.parts for s in _compared(part))]


def _formula(name: str, sizes: Sequence[Extent]) -> str:
    """A function of sizes as Python writes it, if that is short and all of them have names."""
    texts = [*map(show_operand if name in _SIGNS else show_dim, map(labelled, sizes))]
    text = _SIGNS[name].join(texts) if name in _SIGNS else f"{name}({','.join(texts)})"
    is_plain = name in (*_SIGNS, "min", "max") and NAMELESS not in text and len(text) < MAX_LABEL
    return (f"({text})" if name in _SIGNS else text) * is_plain


def made_in(dim: Extent) -> Pass:
    return deepest([origin_of(part).made_in for part in symbols(dim)])


def deepest(passes: list[Pass]) -> Pass:
    return max(passes, key=lambda made: (made.over, made.depth), default=OUTSIDE)


def without_common_factor(size: Extent) -> Extent:
    """What must be 0 for a sum to be, where no symbol is."""
    if not isinstance(size, Poly) or len(size.terms) < 2:
        return size
    shared = frozenset.intersection(*size.terms)
    return from_terms({m - shared: c for m, c in size.terms.items()}) if shared else size


def _is_reciprocal(size: Poly) -> bool:
    """Whether it is 1 over some sizes, or divides by a sum."""
    if any(type(atom) is Sum for term in size.terms for atom, _ in term):
        return True
    return all(n == 1 and t and all(power < 0 for _, power in t) for t, n in size.terms.items())


def _is_plain(size: Extent) -> bool:
    terms = terms_of(size)
    return is_whole(terms) and all(c > 0 for c in terms.values())
