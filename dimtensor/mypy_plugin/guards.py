"""What the program's own tests tell of its sizes: under `if n == 1:`, `G*N` is `G`.

This only ever withdraws an error. A type that relied on a test would be wrong past its branch.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import suppress
from operator import eq, ge, gt, le, lt, ne

from mypy.nodes import (
    CallExpr,
    ComparisonExpr,
    Expression,
    ForStmt,
    IntExpr,
    ListExpr,
    MatchStmt,
    MemberExpr,
    NameExpr,
    SetExpr,
    TupleExpr,
)
from mypy.patterns import SequencePattern

from dimtensor.dims import ShapeError
from dimtensor.mypy_plugin import dimtypes as dims
from dimtensor.mypy_plugin.branches import members
from dimtensor.mypy_plugin.conditions import (
    Fact,
    facts_at,
    possible_facts,
    tested_for_none,
    tests_before,
)
from dimtensor.mypy_plugin.dimtypes import Dims
from dimtensor.mypy_plugin.equations import Mismatch
from dimtensor.mypy_plugin.internals import Checker, expressions_in
from dimtensor.mypy_plugin.matching import signatures_of
from dimtensor.mypy_plugin.shaped import is_shaped, parts
from dimtensor.mypy_plugin.sizes import int_value, sizes_in
from dimtensor.mypy_plugin.syntax import statements
from dimtensor.mypy_plugin.variables import targets_of, type_before
from dimtensor.shapes.algebra import Symbol, solve_for, substitute, symbols
from dimtensor.shapes.spec import Run
from dimtensor.shapes.unknown import UNKNOWN, Extent

Equation = tuple[Extent, Extent]

_COMPARISONS = {"==": eq, "!=": ne, "<": lt, "<=": le, ">": gt, ">=": ge}
_NEGATED = {"!=": "==", ">": "<=", "<": ">=", ">=": "<", "not in": "in"}


def passes_if_guarded(
    checker: Checker, line: int, attempt: Callable[[], bool], *, joined: bool = False
) -> bool:
    """Whether a check that has failed passes, given what was tested on the way to its line.

    If it is of a value that branches have `joined`, any of their tests for None may have held.
    """
    facts = facts_at(checker.body, line)
    if _is_for_later_passes(checker, line) or any(_is_for_another_rank(checker, *f) for f in facts):
        return True
    maybe = possible_facts(checker.body, line) if joined else []
    values: dict[Symbol, Extent] = {}
    equations = [*_equal_sizes(checker, facts), *_matched_sizes(checker, line)]
    for absent in filter(None, (tested_for_none(*fact) for fact in [*facts, *maybe])):
        equations += _like_identity(checker, absent)
        values |= dict.fromkeys(_own_symbols(checker, absent), UNKNOWN)
    for condition, _ in facts:
        values |= dict.fromkeys(_runs_tested(checker, condition), UNKNOWN)
    for a, b in equations:
        with suppress(ShapeError):
            values = _with_equation(values, substitute(a - b, values))
    if not values:
        return False
    with dims.assuming(values), suppress(Mismatch):
        return attempt()
    return False


def _is_for_later_passes(checker: Checker, line: int) -> bool:
    """Whether a line under `if step > 0:` is being checked with the seed that a loop starts from.

    mypy checks it again once the loop has given the variable other dims.
    """
    around = list(statements(checker.body, line))
    for loop in [statement for statement in around if isinstance(statement, ForStmt)]:
        counter = [target.node for target in targets_of(loop)[:1]]
        tested = [e for test, _ in facts_at(loop.body.body, line) for e in expressions_in(test)]
        if not any(isinstance(e, NameExpr) and e.node in counter for e in tested):
            continue
        for name in [e for e in expressions_in(around[-1]) if isinstance(e, NameExpr)]:
            seed = dims.as_tensor(type_before(checker, name, loop))
            if seed and seed == checker.known_type(name):
                shape = dims.dims_of(seed)
                if not shape or 0 in shape or 1 in shape:
                    return True
    return False


def branches_on_shape(checker: Checker, line: int) -> bool:
    """Whether an earlier branch tests a size or a rank, and so may rule out a member of a union."""
    tests = tests_before(checker.body, line)
    return any(_tells_of_shape(checker, e) for test in tests for e in expressions_in(test))


def _tells_of_shape(checker: Checker, expr: Expression) -> bool:
    if isinstance(expr, MemberExpr) and expr.name in ("ndim", "shape", "dims"):
        owner = checker.known_type(expr.expr)
        return owner is not None and is_shaped(owner)
    return dims.is_a(checker.known_type(expr), dims.SIZE)


def _equal_sizes(checker: Checker, facts: list[Fact]) -> Iterator[Equation]:
    at_most = [pair for fact in facts for pair in _bounds(checker, *fact)]
    # No size is 0 unless a test says so, and thus one that is not above 1 is 1.
    yield from ((a, b) for a, b in at_most if (b, a) in at_most or b in (0, 1))


def _bounds(checker: Checker, condition: Expression, holds: bool) -> Iterator[Equation]:
    """The pairs `a <= b` that a condition tells."""
    if not isinstance(condition, ComparisonExpr):
        if not holds and dims.is_a(checker.known_type(condition), dims.SIZE):
            yield int_value(checker, condition), 0
        return
    for operator, left, right in condition.pairwise():
        relation = operator if holds else _NEGATED.get(operator)
        is_choice = relation == "in" and isinstance(right, TupleExpr | ListExpr | SetExpr)
        for other in getattr(right, "items", []) if is_choice else [right]:
            for a, b in _pairs(checker, left, other):
                if is_choice or relation in ("==", "<="):
                    yield a, b
                if is_choice or relation in ("==", ">="):
                    yield b, a
                if relation == "<":
                    yield a, b - 1


def _pairs(checker: Checker, left: Expression, right: Expression) -> Iterator[Equation]:
    """The sizes that meet in a comparison of two sizes, or of two shapes."""
    if checker.known_type(left) and checker.known_type(right):
        a, b = (sizes_in(checker, e) or [int_value(checker, e)] for e in (left, right))
        yield from _aligned(a, b)


def _aligned(a: Dims, b: Dims) -> Iterator[Equation]:
    for x, y in zip(a, b, strict=True) if len(a) == len(b) else ():
        if not isinstance(x, Run) and not isinstance(y, Run):
            yield x, y


def _matched_sizes(checker: Checker, line: int) -> Iterator[Equation]:
    """What `match x.shape:` and `case (_, 1):` tell."""
    for match in statements(checker.body, line):
        if not isinstance(match, MatchStmt):
            continue
        sizes = sizes_in(checker, match.subject) or [int_value(checker, match.subject)]
        for pattern, block in zip(match.patterns, match.bodies, strict=True):
            if any(statements(block.body, line)):
                items = pattern.patterns if isinstance(pattern, SequencePattern) else [pattern]
                exprs = [getattr(item, "expr", None) for item in items]
                values: Dims = [int_value(checker, e) if e else UNKNOWN for e in exprs]
                yield from _aligned(sizes, values)


def _shape_measured(checker: Checker, expr: Expression) -> Dims | None:
    """The shape of `x`, given `x.ndim` or `len(x.shape)`."""
    is_len = isinstance(expr, CallExpr) and getattr(expr.callee, "name", "") == "len"
    member = expr.args[0] if isinstance(expr, CallExpr) and is_len and expr.args else expr
    if not isinstance(member, MemberExpr) or member.name != ("shape" if is_len else "ndim"):
        return None
    tensor = dims.as_tensor(checker.known_type(member.expr))
    return dims.dims_of(tensor) if tensor else None


def _is_for_another_rank(checker: Checker, condition: Expression, holds: bool) -> bool:
    """Whether a test such as `x.ndim == 3` cannot have this outcome."""
    if not isinstance(condition, ComparisonExpr) or len(condition.operands) != 2:
        return False
    (measure, rank), compare = condition.operands, _COMPARISONS.get(condition.operators[0])
    shape = _shape_measured(checker, measure)
    if shape is None or any(isinstance(dim, Run) for dim in shape):
        return False
    return bool(compare and isinstance(rank, IntExpr) and compare(len(shape), rank.value) != holds)


def _runs_tested(checker: Checker, condition: Expression) -> Iterator[Symbol]:
    """Under `if x.ndim == 2:`, the run in `x` is some particular dims."""
    for expr in expressions_in(condition):
        for dim in _shape_measured(checker, expr) or ():
            if isinstance(dim, Run) and dim.name:
                yield Symbol(dim.label(), dim.key)


def _like_identity(checker: Checker, absent: Expression) -> Iterator[Equation]:
    """A projection is left out where it would not change the shape."""
    for option in members(checker.known_type(absent) or dims.dyn()):
        for signature in signatures_of(option) if dims.is_a(option, dims.MODULE) else ():
            ends = [dims.as_tensor(t) for t in (*signature.arg_types[:1], signature.ret_type)]
            if len(shapes := [dims.dims_of(end) for end in ends if end]) == 2:
                yield from _aligned(*shapes)


def _own_symbols(checker: Checker, absent: Expression) -> set[Symbol]:
    """The dims that only one optional parameter gives. Without it they are Dyn, as to a caller."""
    found = {
        name: {symbol for part in parts(typ) for symbol in symbols(dims.read_dim(part))}
        for name, typ in checker.parameters.items()
    }
    own = found.pop(absent.name, set()) if isinstance(absent, NameExpr) else set()
    return own.difference(*found.values())


def _with_equation(values: dict[Symbol, Extent], zero: Extent) -> dict[Symbol, Extent]:
    for symbol in sorted(symbols(zero), key=lambda s: (s.name, str(s.key))):
        if (value := solve_for(symbol, zero, 0)) is not UNKNOWN:
            found = {symbol: value}
            return {other: substitute(dim, found) for other, dim in values.items()} | found
    return values
