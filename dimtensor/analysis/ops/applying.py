"""Runs a library's rule for a call, until it passes or the sizes that it refuses are at fault."""

from __future__ import annotations

import ast
import itertools
import re
from typing import Any

from dimtensor.analysis.libraries.table import Effect, Entry, Library
from dimtensor.analysis.machine import Machine
from dimtensor.analysis.ops.operands import Reader, Undivided, parameters_of
from dimtensor.analysis.ops.reporting import fail, note_looseness, refuse, warn
from dimtensor.analysis.ops.results import conclude
from dimtensor.analysis.ops.uses import Use, symbols_in, with_sizes
from dimtensor.analysis.ops.verdicts import verdict_of
from dimtensor.analysis.reading.syntax import is_named
from dimtensor.analysis.state.agreement import are_mixed_up, may_be_equal, reconcile, set_apart
from dimtensor.analysis.state.display import if_equal, provenance
from dimtensor.analysis.state.joins import FAILED
from dimtensor.analysis.state.origins import Standing, is_nameless, origin_of
from dimtensor.analysis.state.values import (
    Call,
    Invalid,
    Value,
)
from dimtensor.shapes.algebra import (
    Poly,
    Symbol,
    as_atom,
    at_fault,
    symbol,
    symbols,
)
from dimtensor.shapes.cases import Verdict
from dimtensor.shapes.spec import Kind, KindError, Run, Spec
from dimtensor.shapes.unknown import UNKNOWN, Undecided

MAX_SPLITS = 3
"""How many choices among its arguments one call is made separately for."""
MAX_RETRIES = 8
_PRODUCTS = frozenset({"matmul", "mm", "bmm", "Linear", "linear"})
_ARITHMETIC = re.compile(r"__[ir]?(add|sub|mul|truediv)__")


def apply(library: Library, entry: Entry, m: Machine, call: Call) -> Value:
    """The result of a call of a library's function or method."""
    return _split(Use(m, library, entry, call, parameters_of(entry.rule)), 0)


def _split(use: Use, depth: int) -> Value:
    try:
        return _run(use, depth < (MAX_SPLITS if use.m.steps < use.m.budget else 1))
    except Undecided:  # something that is not known stands where a size should
        raise Invalid from None
    except Undivided as undivided:
        return use.m.split(undivided.choice, lambda: _split(use, depth + 1))


def _run(use: Use, may_split: bool) -> Value:
    """Try the rule until it passes, or until the sizes that it refuses are set apart."""
    m = use.m
    overlooked: set[Symbol] = set()
    guesses = [Kind.BOOL, Kind.INT, Kind.ANY]
    for _ in range(MAX_RETRIES):
        reader, exact = use.read(may_split, guess=guesses[-1])
        if FAILED in [value.reason for value in reader.unknowns + reader.arrays]:
            return m.unknown(FAILED)
        if reader.refusal:
            return m.report(use.call.node, "shape", reader.refusal)
        if _lacks_keepdims(use, reader):
            advice = "reduce with keepdims=True, or add one with [..., None]"
            reason = f"axes line up from the last: {advice}"
            return refuse(use, "shape", reason, exact)
        loose = {part: symbol(part.name, part.key, loose=True) for part in overlooked}
        verdict = verdict_of(use.entry, arguments := with_sizes(exact, loose))
        m.steps += 4 + verdict.cases
        if not verdict.fails:
            if more := _doubted(use, verdict) - overlooked:
                overlooked |= more
            elif not _learn_ranks(use, reader, verdict):
                break
            continue
        if all(isinstance(failure, KindError) for failure in verdict.failures):
            if use.library.name != "dimtensor":
                raise Invalid
            if len(guesses) > 1 and any(array.untyped for array in reader.arrays):
                guesses.pop()
                continue
        if pair := next(filter(None, map(at_fault, verdict.failures)), None):
            firm = {Symbol(s.name, s.key, True): symbol(s.name, s.key) for s in overlooked}
            a, b = with_sizes(pair[:2], firm)
            if (more := _settle(use, reader, verdict, a, b, pair[2])) is not None:
                overlooked |= more
                continue
            return fail(use, verdict, arguments, provenance(a, b) + if_equal(a, b))
        if reader.supposed:
            return m.unknown(reader.supposed[0].reason)
        blank = verdict_of(use.entry, with_sizes(exact, dict.fromkeys(symbols_in(exact), UNKNOWN)))
        if blank.fails:
            return fail(use, verdict if blank.error else blank, arguments, "")
        verdict = blank
        break
    else:
        verdict = Verdict()
    if reader.supposed and not reader.arrays and getattr(verdict.result, "dims", None) == ():
        return m.number(reader.supposed[0].reason)
    warn(use, verdict, reader, arguments)
    set_apart(reader.written)
    firm = {Symbol(s.name, s.key, True): symbol(s.name, s.key) for s in overlooked}
    result = _counted(use, reader, verdict.result) or verdict.result
    return conclude(use, reader, with_sizes(result, firm))


def _settle(
    use: Use, reader: Reader, verdict: Verdict, a: Any, b: Any, stretches: bool
) -> set[Symbol] | None:
    """Let two sizes that a rule refuses be equal, unless the call shows a bug."""
    m = use.m
    if _asks_for_a_square(use, reader, verdict, a, b) or _is_square_image(use, reader, a, b):
        m.assume_equal(a, b)
        return set()
    if are_mixed_up(m, a, b, [array.dims for array in reader.arrays]):
        return None
    if use.entry.effect is Effect.BOUNDS:
        return set(symbols(a)) if may_be_equal(m, a, b, stretches) else None
    if not stretches and _is_lost_axis(use, reader, a, b):
        return None
    if (overlooked := reconcile(m, a, b, stretches)) is not None:
        note_looseness(use, a, b)
    return overlooked


def _is_product(use: Use) -> bool:
    return use.entry.name.lstrip("_r").rstrip("_") in _PRODUCTS


def _is_lost_axis(use: Use, reader: Reader, a: Any, b: Any) -> bool:
    """Whether a product needs an axis to be 1 that has a name, or that stands beside a 1."""
    if not _is_product(use) or 1 not in (a, b):
        return False
    parts = symbols_in((a, b))
    if all(origin_of(part).is_axis and origin_of(part).standing for part in parts):
        return True
    shapes = [use.m.resolve_all(array.dims) for array in reader.arrays]
    is_known = not any(is_nameless(size) or use.m.tested_together(size, 1) for size in (a, b))
    return is_known and any(a in dims and b in dims for dims in shapes)


def _asks_for_a_square(use: Use, reader: Reader, verdict: Verdict, a: Any, b: Any) -> bool:
    """Whether the call itself says that two plain axes are equal, as `inv(x)` and `x + x.T`."""
    sides = [as_atom(a), as_atom(b)]
    origins = [origin_of(side) for side in sides if isinstance(side, Symbol)]
    if len(origins) < 2:
        return False
    is_plain = all(origin.standing is Standing.FREE for origin in origins)
    if not (
        any(origin.is_declared for origin in origins)
        or (is_plain and (use.m.choose_rank or not use.m.is_guessing))
    ):
        return False
    shapes = [use.m.resolve_all(array.dims) for array in reader.arrays]
    are_neighbours = all({(a, b), (b, a)} & {*itertools.pairwise(dims)} for dims in shapes)
    node, is_mirrored = use.call.node, False
    if are_neighbours and len({*map(len, shapes)}) == 1 and isinstance(node, ast.BinOp):
        texts = sorted(map(ast.unparse, (node.left, node.right)), key=len)
        has_itself = re.search(rf"\b{re.escape(texts[0])}(?!\w|\.shape|\.size)", texts[1])
        is_mirrored = bool(has_itself) and (shapes[0] != shapes[-1] or use.m.is_guessing)
    if set(shapes) in ({(a, b), (a, a)}, {(a, b), (b, b)}, {(b, a), (a, a)}, {(b, a), (b, b)}):
        is_mirrored |= is_plain and bool(re.search(r"\b(eye|identity)\(", ast.unparse(node)))
    return is_mirrored or "must be square" in (verdict.error or "")


def _is_square_image(use: Use, reader: Reader, a: Any, b: Any) -> bool:
    """Whether the height and the width of an input meet those of a square."""
    shapes = [use.m.resolve_all(array.dims) for array in reader.arrays]
    for side, axis in ((a, b), (b, a)):
        origins = [origin_of(part) for part in symbols(axis)]
        if (
            origins
            and not symbols(a) & symbols(b)
            and all(origin.standing is Standing.FREE for origin in origins)
            and any(dims[-2:] == (side, side) for dims in shapes)
            and any(
                len(dims) > 3 and axis in dims[-2:] and symbols_in(dims[-2:]) == symbols_in((a, b))
                for dims in shapes
            )
        ):
            return not _is_product(use) and use.entry.name not in ("Linear", "linear")
    return False


def _lacks_keepdims(use: Use, reader: Reader) -> bool:
    """Whether a tensor meets its own leading axes, as in `x - x.mean(-1)`."""
    if len(reader.arrays) != 2 or not _ARITHMETIC.fullmatch(use.entry.name):
        return False
    short, long = sorted((use.m.resolve_all(a.dims) for a in reader.arrays), key=len)
    if not short or short != long[:-1] or short[-1] in (1, long[-1]) or long[-1] == 1:
        return False
    if use.m.choose_rank and not use.m.in_callee and _is_own_reduction(use.call.node):
        return Run not in map(type, long) and not use.m.tested_together(*long[-2:])
    if type(long[-1]) is Run or is_nameless(long[-1]):
        return False
    if type(short[-1]) is Run:
        is_firm = all(origin_of(part).standing for part in symbols(long[-1]))
        return bool(short[-1].name) and use.m.is_checking and is_firm
    parts = symbols(short[-1]) | symbols(long[-1])
    doubts = (use.m.was_tested(p) or origin_of(p).choice for p in parts)
    firm = any(origin_of(p).standing is Standing.SETTING for p in symbols(long[-1]))
    return firm and not any(doubts) and not is_nameless(short[-1]) and bool(symbols(short[-1]))


def _is_own_reduction(node: Any) -> bool:
    """Whether an operator's right operand is computed from its left, as in `x / x.sum(1)`."""
    left = getattr(getattr(node, "left", None) or getattr(node, "target", None), "id", None)
    right = getattr(node, "right", None) or getattr(node, "value", None)
    if type(right) is not ast.Call or is_named(right, "diag", "diagonal"):
        return False
    return any(type(name) is ast.Name and name.id == left for name in ast.walk(right))


def _doubted(use: Use, verdict: Verdict) -> set[Symbol]:
    """The sizes over which some cases fail, though those sizes may well be equal."""
    found: set[Symbol] = set()
    for a, b, stretches in dict.fromkeys(filter(None, map(at_fault, verdict.failures))):
        if may_be_equal(use.m, a, b, stretches):
            found |= {part for part in symbols_in((a, b)) if not part.loose}
    return found


def _learn_ranks(use: Use, reader: Reader, verdict: Verdict) -> bool:
    """Where the call works at one rank only, that is the rank."""
    originals = {stand_in: run for run, stand_in in reader.runs.items()}
    runs = {originals.get(run, run): rank for run, rank in verdict.ranks.items() if run.loose}
    for run, rank in runs.items():
        use.m.learn_rank(run, rank)
    return bool(runs)


def _counted(use: Use, reader: Reader, result: Any) -> Spec | None:
    """The result for a known number of like tensors, as the rule gives it for 1, 2 and 3."""
    if len(reader.counts) != 1 or reader.counts[0] is UNKNOWN or type(result) is not Spec:
        return None
    if UNKNOWN not in result.dims:
        return None
    specs = [verdict_of(use.entry, use.read(copies=n)[1]).result for n in (1, 2, 3)]
    if not all(type(spec) is Spec and spec.rank == result.rank for spec in specs):
        return None
    dims = []
    for dim, one, two, three in zip(result.dims, *(spec.dims for spec in specs), strict=True):
        if (
            dim is UNKNOWN
            and all(isinstance(size, int | Poly) for size in (one, two, three))
            and three - two == two - one
        ):
            dim = one + (two - one) * (reader.counts[0] - 1)
        dims.append(dim)
    return Spec(dims, result.kind)
