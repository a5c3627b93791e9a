"""Matches the sizes that a program has against dims written with names, TypeVars and arithmetic."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from dimtensor.dims import ConstDim, Dim, DynDim, ShapeError
from dimtensor.shapes.algebra import Poly, Symbol, as_atom, substitute, symbol, symbols
from dimtensor.shapes.spec import Run, show, show_shape
from dimtensor.shapes.unknown import UNKNOWN, Extent

Pattern = Sequence[Any]
"""The dims of an annotation: `Extent`s, and at most one `Run`."""


def name_of(variable: Symbol) -> type[Dim] | None:
    """The class of a named dim. Any other symbol is a TypeVar."""
    key = variable.key
    return key if isinstance(key, type) and issubclass(key, Dim) else None


def align(pattern: Pattern, rank: int) -> list[Any]:
    """The item of `pattern` that each of `rank` axes falls under."""
    runs = [place for place, item in enumerate(pattern) if isinstance(item, Run)]
    fixed = len(pattern) - len(runs)
    if rank < fixed or (rank > fixed and not runs):
        raise ShapeError(f"the rank is {rank}, not {fixed}{' or more' * len(runs)}")
    if not runs:
        return list(pattern)
    (at,) = runs
    return [*pattern[:at], *[pattern[at]] * (rank - fixed), *pattern[at + 1 :]]


class Bindings:
    """What each symbol is known to be, and where that was learned.

    Matching raises `ShapeError` on the first contradiction. Arithmetic whose symbols are not all
    known yet is kept until they are, so the order of the matches does not matter.
    """

    __slots__ = ("pending", "runs", "sizes")

    def __init__(self) -> None:
        self.sizes: dict[Symbol, tuple[Dim, str]] = {}
        self.runs: dict[object, tuple[tuple[Dim, ...], str]] = {}
        self.pending: list[tuple[Poly, Dim, str]] = []

    def copy(self) -> Bindings:
        other = Bindings()
        other.sizes, other.runs, other.pending = {**self.sizes}, {**self.runs}, [*self.pending]
        return other

    def match_shape(self, pattern: Pattern, dims: Sequence[Any], owner: str = "") -> None:
        """Match a tensor's dims. `owner` names the tensor in later messages."""
        items = list(zip(align(pattern, len(dims)), dims, strict=True))
        for run in pattern:
            if isinstance(run, Run) and run.name:
                self.match_run(run, [dim for item, dim in items if item is run], owner)
        for axis, (item, dim) in enumerate(items):
            where = f"axis {axis} of {owner}" if owner else f"axis {axis}"
            self.match(item.item if isinstance(item, Run) else item, dim, where)

    def match_run(self, run: Run, dims: Sequence[Dim], where: str) -> None:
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
            self.pending.append((wanted, dim, where))
        elif wanted is not UNKNOWN and wanted != dim:
            raise ShapeError(f"{where} is {dim.label()}, not {wanted}")
        self._settle()

    def _bind(self, variable: Symbol, dim: Dim, where: str) -> None:
        if (name := name_of(variable)) is not None:
            if dim.name and type(dim) is not name:
                hint = "if they are the same axis, rename one with realize"
                raise ShapeError(f"{where} is {dim.label()}, not {variable.name}; {hint}")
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
        while solved := [equation for equation in self.pending if self._solve(*equation)]:
            self.pending = [equation for equation in self.pending if equation not in solved]

    def _solve(self, wanted: Poly, dim: Dim, where: str) -> bool:
        """Whether `wanted == dim` has nothing more to tell."""
        known = {s: self.sizes[s][0] for s in symbols(wanted) if s in self.sizes}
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
        if len(unknowns := symbols(rest)) > 1:
            return False
        (variable,) = unknowns
        (first,) = symbol(variable.name, variable.key).terms
        varying = [monomial for monomial in rest.terms if monomial]
        powers = [power for atom, power in varying[0] if atom == variable]
        if len(varying) > 1 or len(varying[0]) > 1 or not powers:
            return False  # as S // 2, which many sizes satisfy
        # What is left is a * variable ** power + b.
        value = (int(dim) - rest.terms.get(frozenset(), 0)) / rest.terms[varying[0]]
        if powers[0] < 0 and not value:
            raise ShapeError(mismatch)
        power = abs(powers[0])
        value = 1 / value if powers[0] < 0 else value
        root = int(value) if varying[0] == first else round(abs(value) ** (1 / power))
        if root < 0 or root**power != value:
            raise ShapeError(f"{mismatch} for any {variable.name}")
        self._bind(variable, DynDim(root), f"{where} ({show(wanted)} is {dim})")
        return True
