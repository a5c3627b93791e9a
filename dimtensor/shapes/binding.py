"""Matches the sizes that a program has against dims written with names, TypeVars and arithmetic."""

from __future__ import annotations

import math
from collections.abc import Sequence
from fractions import Fraction
from typing import Any

from dimtensor.dims import ConstDim, Dim, DynDim, ShapeError, same_name
from dimtensor.shapes.algebra import Poly, as_atom, at_least, substitute, symbols
from dimtensor.shapes.axis_strings import Formula
from dimtensor.shapes.spec import Run, show, show_shape
from dimtensor.shapes.terms import ONE, Monomial, Symbol, is_whole
from dimtensor.shapes.unknown import UNKNOWN, Extent

Pattern = Sequence[Any]
"""The dims of an annotation: `Extent`s, and at most one `Run`."""

_Row = dict[Monomial, Fraction]
"""An equation: terms that sum to zero."""


def name_of(variable: Symbol) -> type[Dim] | None:
    """The class of a named dim. Any other symbol is a TypeVar."""
    key = variable.key
    return key if isinstance(key, type) and issubclass(key, Dim) else None


def align(pattern: Pattern, rank: int, owner: str = "") -> list[Any]:
    """The item of `pattern` that each of the `rank` axes of `owner` falls under."""
    runs = [place for place, item in enumerate(pattern) if isinstance(item, Run)]
    fixed = len(pattern) - len(runs)
    if rank < fixed or (rank > fixed and not runs):
        wanted = f"{fixed}{' or more' * len(runs)}"
        raise ShapeError(f"the rank{f' of {owner}' if owner else ''} is {rank}, not {wanted}")
    if not runs:
        return list(pattern)
    (at,) = runs
    return [*pattern[:at], *[pattern[at]] * (rank - fixed), *pattern[at + 1 :]]


class Bindings:
    """What each symbol is known to be, and where that was learned.

    Matching raises `ShapeError` on the first contradiction. Arithmetic whose symbols are not all
    known yet is kept until they are, so the order of the matches does not matter.
    """

    __slots__ = ("formulas", "pending", "runs", "sizes", "structures")

    def __init__(self) -> None:
        self.sizes: dict[Symbol, tuple[Dim, str]] = {}
        self.runs: dict[object, tuple[tuple[Dim, ...], str]] = {}
        self.pending: list[tuple[Poly, Dim, str]] = []
        self.formulas: list[tuple[Formula, Dim, str]] = []
        self.structures: dict[str, tuple[object, str]] = {}  # how named PyTrees are nested

    def copy(self) -> Bindings:
        other = Bindings()
        other.sizes, other.runs, other.pending = {**self.sizes}, {**self.runs}, [*self.pending]
        other.formulas, other.structures = [*self.formulas], {**self.structures}
        return other

    def match_shape(self, pattern: Pattern, dims: Sequence[Any], owner: str = "") -> None:
        """Match a tensor's dims. `owner` names the tensor in later messages."""
        items = list(zip(align(pattern, len(dims), owner), dims, strict=True))
        for run in pattern:
            if isinstance(run, Run) and run.name:
                self._match_run(run, [dim for item, dim in items if item is run], owner)
        for axis, (item, dim) in enumerate(items):
            where = f"axis {axis} of {owner}" if owner else f"axis {axis}"
            self.match(item.item if isinstance(item, Run) else item, dim, where)

    def match_sizes(self, pattern: Pattern, dims: Sequence[Dim], where: str) -> None:
        """Match what a type parameter stands for: one dim, or the run of a TypeVarTuple."""
        if len(pattern) == len(dims) == 1 and not isinstance(pattern[0], Run):
            self.match(pattern[0], dims[0], where)
        else:
            self.match_shape(pattern, dims, where)

    def evaluate(self, pattern: Pattern) -> tuple[Dim, ...] | None:
        """The dims that `pattern` stands for, if all are known."""
        dims: list[Any] = []
        for item in pattern:
            if isinstance(item, Run):
                dims += self.runs.get(item.key, ([UNKNOWN],))[0]
            else:
                dims.append(substitute(item, self._known(item)))
        return tuple(dims) if all(isinstance(dim, Dim) for dim in dims) else None

    def _known(self, dim: Extent) -> dict[Symbol, Dim]:
        return {s: self.sizes[s][0] for s in symbols(dim) if s in self.sizes}

    def _match_run(self, run: Run, dims: Sequence[Dim], where: str) -> None:
        """Match the dims that a TypeVarTuple stands for."""
        known, source = self.runs.get(run.key, (tuple(dims), where))
        try:
            agreed = tuple(a.dim_eq(b) for a, b in zip(known, dims, strict=True))
        except ValueError:  # the dims differ, or their number does
            found = f"{show_shape(known)} in {source}, but {show_shape(dims)} in {where}"
            raise ShapeError(f"{run.label()} is {found}") from None
        self.runs[run.key] = agreed, source

    def match(self, wanted: Extent, size: int, where: str) -> None:
        """Match one size."""
        dim = size if isinstance(size, Dim) else ConstDim(size)
        if isinstance(variable := as_atom(wanted), Symbol):
            self._bind(variable, dim, where)
        elif isinstance(wanted, Poly):
            if not any((wanted, dim) == equation[:2] for equation in self.pending):
                self.pending.append((wanted, dim, where))
        elif wanted is not UNKNOWN and wanted != dim:
            raise ShapeError(f"{where} is {dim.label()}, not {wanted}")
        self._settle()

    def match_formula(self, wanted: Formula, dim: Dim, where: str) -> None:
        """Match one size, as soon as the names in `wanted` are known."""
        self.formulas.append((wanted, dim, where))
        self._settle()

    def require_settled(self) -> None:
        """Refuse a formula that could not be checked."""
        for formula, _, where in self.formulas:
            name = next(name for name in formula.names if Symbol(name, name) not in self.sizes)
            hint = f"for an argument's value, write {{{name}}}"
            raise TypeError(f"{where} is {formula.text}, but no axis is named {name}; {hint}")

    def _bind(self, variable: Symbol, dim: Dim, where: str) -> None:
        if (name := name_of(variable)) is not None:
            if dim.name and not same_name(type(dim), name):
                hint = "if they are the same axis, rename one with realize"
                wanted = (
                    f"{name.__module__}.{name.__qualname__}"
                    if dim.name == variable.name
                    else variable.name
                )
                raise ShapeError(f"{where} is {dim.label()}, not {wanted}; {hint}")
            dim = name(dim)
        known, source = self.sizes.get(variable, (dim, where))
        try:
            agreed = known.dim_eq(dim)
        except ShapeError:
            first, second = (str(d) if name else d.label() for d in (known, dim))
            found = f"{first} in {source}, but {second} in {where}"
            raise ShapeError(f"{variable.name} is {found}") from None
        self.sizes[variable] = agreed, where if agreed.name != known.name else source

    def _settle(self) -> None:
        """Check or solve all the arithmetic that can be."""
        while self.pending:
            known = len(self.sizes)
            self.pending = [equation for equation in self.pending if not self._solve(*equation)]
            if len(self.sizes) == known and len(self.pending) > 1:
                self._eliminate()
            if len(self.sizes) == known:
                break
        if self.formulas:
            self.formulas = [formula for formula in self.formulas if not self._compute(*formula)]

    def _compute(self, wanted: Formula, dim: Dim, where: str) -> bool:
        """Whether `wanted == dim` could be checked."""
        try:
            known = {name: self.sizes[Symbol(name, name)][0] for name in wanted.names}
        except KeyError:
            return False
        if (value := wanted.value(known)) != dim:
            given = " and ".join(f"{name} is {size}" for name, size in known.items())
            mismatch = f"{where} is {dim.label()}, which is not {wanted.text}"
            raise ShapeError(f"{mismatch}{f' where {given}' * bool(given)}, that is {value}")
        return True

    def _solve(self, wanted: Poly, dim: Dim, where: str) -> bool:
        """Whether `wanted == dim` has nothing more to tell."""
        known = self._known(wanted)
        given = " and ".join(sorted(f"{s.name} is {size}" for s, size in known.items()))
        mismatch = f"{where} is {dim.label()}, which is not {show(wanted)}"
        mismatch += f" where {given}" if given else ""
        try:
            rest = substitute(wanted, known)
        except ShapeError as reason:
            raise ShapeError(f"{mismatch}: {reason}") from None
        if isinstance(rest, int) and rest != dim:
            raise ShapeError(f"{mismatch}, that is {rest}")
        if not isinstance(rest, Poly):
            return True
        row = _row(rest, dim)
        return self._solve_row(row, f"{where} ({show(wanted)} is {dim})", mismatch)

    def _eliminate(self) -> None:
        """Combine equations that each have several unknowns, as `A + B` and `A - B` do."""
        facts = [f"{show(wanted)} is {dim} in {where}" for wanted, dim, where in self.pending]
        rests = [(substitute(wanted, self._known(wanted)), dim) for wanted, dim, _ in self.pending]
        rows = [_row(rest, dim) for rest, dim in rests if isinstance(rest, Poly)]
        for pivot in rows:
            if lead := next((monomial for monomial in pivot if monomial), None):
                for row in rows:
                    if row is not pivot and lead in row:
                        _subtract(row, pivot, row[lead] / pivot[lead])
        for row in rows:
            self._solve_row(row, " and ".join(facts), f"{' and '.join(facts)}, which cannot hold")

    def _solve_row(self, row: _Row, where: str, mismatch: str) -> bool:
        """Solve `a * symbol ** power + b == 0`, if that is the row's form."""
        varying = [monomial for monomial in row if monomial]
        if row and not varying:
            raise ShapeError(mismatch)
        if varying and _has_no_solution(row):
            names = sorted({s.name for s in symbols(Poly(row))})
            raise ShapeError(f"{mismatch} for any {' and '.join(names)}")
        if len(varying) != 1 or len(varying[0]) > 1:
            return False
        ((variable, power),) = varying[0]
        if not isinstance(variable, Symbol):
            return False  # as S // 2, which many sizes satisfy
        value = -row.get(ONE, Fraction(0)) / row[varying[0]]
        value = value if power > 0 else 1 / value if value else Fraction(-1)
        root = int(value) if abs(power) == 1 else round(abs(value) ** (1 / abs(power)))
        if root < 0 or root ** abs(power) != value:
            raise ShapeError(f"{mismatch} for any {variable.name}")
        self._bind(variable, DynDim(root), where)
        return True


def _row(wanted: Poly, size: int) -> _Row:
    row = {monomial: Fraction(c) for monomial, c in wanted.terms.items()}
    _subtract(row, {ONE: Fraction(1)}, Fraction(int(size)))
    return row


def _has_no_solution(row: _Row) -> bool:
    """Whether an equation is too small or out of step, as `A + B + 5 == 3` and `2*A*B == 7` are."""
    constant = row.get(ONE, Fraction(0))
    if constant > 0 and at_least(Poly({m: c for m, c in row.items() if m}), 0):
        return True
    return is_whole(row) and constant % math.gcd(*(int(c) for m, c in row.items() if m)) != 0


def _subtract(row: _Row, other: _Row, times: Fraction) -> None:
    for monomial, coefficient in other.items():
        if left := row.pop(monomial, 0) - times * coefficient:
            row[monomial] = left
