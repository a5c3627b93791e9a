"""What the analysis says of a file: its findings, and the shapes on its lines."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Literal

CODES = {
    "shape": "dims, ranks or dtype kinds that do not fit",
    "shape-reshape": "a reshape that moves data across axes",
    "shape-order": "merged axes that meet with their factors in different orders",
    "shape-broadcast": "operands of different rank that stretch each other",
    "shape-transpose": "a transpose that changes nothing",
    "shape-annotation": "an annotation that is malformed, or looser than the code",
    "shape-dyn": "where checking stops: a result whose shape is first unknown",
    "assert-type": "an assert_type of a shape that does not hold",
    "syntax": "a file that Python cannot parse",
    "unreadable": "a file that cannot be read",
    "limit": "code that is past a bound, and so is checked in part",
    "internal": "a fault in dimtensor",
}
OFF_BY_DEFAULT = frozenset({"shape-dyn"})

Severity = Literal["error", "warning"]


@dataclass(frozen=True, order=True)
class Span:
    """A stretch of source. Lines and columns count from 1, columns in characters.

    `end_column` is just past the end. In a notebook, lines count within `cell`.
    """

    cell: int | None
    line: int
    column: int
    end_line: int
    end_column: int


@dataclass(frozen=True)
class Finding:
    span: Span
    code: str
    message: str
    severity: Severity = "error"


@dataclass(frozen=True)
class Remedy:
    """The edit that a message advises, to one operand of the call or operator at fault."""

    operand: int
    suffix: str = ""
    """What to write after it: `.transpose(1, 2)`."""
    keyword: str = ""
    """What to set to True in the reduction that it came from: `keepdim`."""


@dataclass(frozen=True)
class Shown:
    """The value of one assignment or return that is, or may be, a tensor or holds tensors."""

    span: Span
    text: str
    """`(b, heads, s, ?)`, `(b, d), (b,)` for a pair, `(b, d) | (b, 1, d)` for branches, or `?`."""
    known: bool
    """Whether every tensor in it has known axes."""
    is_tensor: bool
    """Whether it is certain to involve tensors. An unknown value may be anything."""
    reason: str = ""
    """Why it is not known."""
    annotated: bool = False
    """Whether its function has a shape in its signature."""
    each: str = ""
    """What each name gets, if a tensor is unpacked."""


@dataclass
class Report:
    """All that the analysis says of one file. Ignore comments and settings are not applied."""

    findings: list[Finding] = field(default_factory=list)
    shapes: list[Shown] = field(default_factory=list)
    read: dict[str, str | None] = field(default_factory=dict)
    """Each path that the result depends on, with the `sources.digest` of its content."""
    remedies: dict[Finding, Remedy] = field(default_factory=dict)
    values: dict[Span, list[Any]] = field(default_factory=dict)
    """On demand, what was kept of each expression, target and parameter, on each path."""
