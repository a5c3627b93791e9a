"""One call of a library's function, and the sizes in its arguments."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from dimtensor.analysis.libraries.table import Entry, Library
from dimtensor.analysis.machine import Machine
from dimtensor.analysis.ops.operands import Parameters, Reader
from dimtensor.analysis.ops.verdicts import Arguments, mapped, parts
from dimtensor.analysis.state.origins import Standing, origin_of
from dimtensor.analysis.state.values import (
    Call,
)
from dimtensor.dims import ShapeError
from dimtensor.shapes.algebra import (
    Negated,
    Poly,
    Symbol,
    substitute,
    symbols,
)
from dimtensor.shapes.spec import Kind
from dimtensor.shapes.unknown import UNKNOWN


@dataclass(slots=True)
class Use:
    m: Machine
    library: Library
    entry: Entry
    call: Call
    parameters: Parameters

    def read(
        self,
        may_split: bool = False,
        guess: Kind = Kind.ANY,
        copies: int = 0,
        trusts_held: bool = True,
    ) -> tuple[Reader, Arguments]:
        reader = Reader(self.m, self.library.name, may_split)
        reader.guess, reader.copies, reader.trusts_held = guess, copies, trusts_held
        return reader, reader.arguments(self.parameters, self.call)


def with_sizes(arguments: Any, sizes: dict[Symbol, Any]) -> Any:
    return mapped(arguments, _substituted, sizes) if sizes else arguments


def _substituted(part: Any, sizes: dict[Symbol, Any]) -> Any:
    if not isinstance(part, Poly) or part.symbols.isdisjoint(sizes):
        return part
    try:
        return -substitute(-part, sizes) if type(part) is Negated else substitute(part, sizes)
    except ShapeError:
        return UNKNOWN


def symbols_in(arguments: Any) -> set[Symbol]:
    found = (s for part in parts(arguments) if isinstance(part, Poly) for s in symbols(part))
    return {part for part in found if origin_of(part).standing < Standing.RIGID}
