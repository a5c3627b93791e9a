"""Runs a library's rule for a call, until it passes or the sizes that it refuses are at fault."""

from __future__ import annotations

import itertools
from typing import Any

from dimtensor.analysis.libraries.table import Effect, Entry, Library
from dimtensor.analysis.machine import Machine
from dimtensor.analysis.ops import forms
from dimtensor.analysis.ops.aliases import rebind
from dimtensor.analysis.ops.operands import Reader, Undivided, parameters_of
from dimtensor.analysis.ops.reporting import fail, note_looseness, refuse, warn
from dimtensor.analysis.ops.results import conclude
from dimtensor.analysis.ops.uses import Use, symbols_in, with_sizes
from dimtensor.analysis.ops.verdicts import mapped, verdict_of
from dimtensor.analysis.state.agreement import are_mixed_up, may_be_equal, reconcile, set_apart
from dimtensor.analysis.state.display import if_equal, provenance, shape_text
from dimtensor.analysis.state.joins import FAILED, has_failed
from dimtensor.analysis.state.origins import is_nameless, origin_of
from dimtensor.analysis.state.values import (
    Call,
    Invalid,
    Value,
)
from dimtensor.shapes.algebra import (
    Need,
    Poly,
    Symbol,
    at_fault,
    substitute,
    symbol,
    symbols,
)
from dimtensor.shapes.cases import Verdict, is_axis_of_run
from dimtensor.shapes.spec import Kind, KindError, Run, Spec
from dimtensor.shapes.unknown import UNKNOWN, Undecided

MAX_SPLITS = 3
"""How many choices among its arguments one call is made separately for."""
MAX_RETRIES = 8
_GUESSES = (Kind.ANY, Kind.INT, Kind.BOOL)
"""The kinds that are tried for a tensor whose dtype is not known."""


def apply(library: Library, entry: Entry, m: Machine, call: Call) -> Value:
    """The result of a call of a library's function or method."""
    if "out" in call.kwargs and library.name == "torch" and type(call.kwargs["out"]) is tuple:
        for out in call.kwargs["out"]:
            rebind(m, out, m.unknown(f"{entry.name} may resize it"))
    return _split(Use(m, library, entry, call, parameters_of(entry.rule)), 0)


def _unchecked(m: Machine, reader: Reader) -> str:
    """The shape of an operand that has an unknown size, and must fit another."""
    shapes = [array.dims for array in reader.arrays if array.dims]
    vague = (dims for dims in shapes if any(map(is_nameless, m.resolve_all(dims))))
    return shape_text(m, first) if shapes[1:] and (first := next(vague, None)) else ""


def _split(use: Use, depth: int) -> Value:
    try:
        return _run(use, depth < (MAX_SPLITS if use.m.steps < use.m.budget else 1))
    except Undecided:  # something that is not known stands where a size should
        raise Invalid from None
    except Undivided as undivided:
        return use.m.split(undivided.choice, lambda: _split(use, depth + 1))


def _run(use: Use, may_split: bool) -> Value:
    """Try the rule until it passes, or until the sizes that it refuses are set apart."""
    m, entry = use.m, use.entry
    overlooked: set[Symbol] = set()
    trusted, tells = "", use.library.name == "dimtensor" and m.is_showing
    guess, read_at = 0, None
    for attempt in range(MAX_RETRIES):
        if read_at != (now := (len(m.trail), guess)):  # or else nothing has been learned since
            read_at = now
            reader, exact = use.read(may_split, _GUESSES[guess])
        if entry.effect is Effect.ALIKE and not attempt and _share_runs(m, reader):
            continue
        if tells:
            trusted, tells = _unchecked(m, reader), False
        if FAILED in [value.reason for value in reader.unknowns + reader.arrays]:
            return m.unknown(FAILED)
        if reader.refusal:
            return m.report(use.call.node, "shape", reader.refusal)
        if forms.lacks_keepdims(use, reader):
            advice = "reduce with keepdims=True, or add one with [..., None]"
            reason = f"axes line up from the last: {advice}"
            return refuse(use, "shape", reason, exact)
        if entry.name == "expand" and forms.puts_last_axes_first(reader, exact[0][1:]):
            return refuse(use, "shape", "axes line up from the last: put the new ones first", exact)
        arguments = _loosened(exact, overlooked) if overlooked else exact
        verdict = verdict_of(entry, arguments)
        m.steps += 4 + verdict.cases
        if not verdict.fails:
            if verdict.failures and (more := _doubted(use, verdict) - overlooked):
                overlooked |= more
            elif verdict.ranks and _learn_ranks(use, reader, verdict):
                overlooked.clear()  # at the one rank that is left, they may be at fault
            else:
                break
            continue
        if all(isinstance(failure, KindError) for failure in verdict.failures):
            if use.library.name != "dimtensor":
                raise Invalid
            if guess + 1 < len(_GUESSES) and any(array.untyped for array in reader.arrays):
                guess += 1
                continue
        if pair := next(filter(None, map(at_fault, verdict.failures)), None):
            a, b = _firmed(pair[:2], overlooked)
            if (more := _settle(use, reader, a, b, pair[2])) is not None:
                overlooked |= more
                continue
            failed = fail(use, verdict, arguments, provenance(a, b) + if_equal(a, b))
            if has_failed(failed) or not (more := symbols_in((a, b)) - overlooked):
                return failed
            overlooked |= more  # no run may take this path, so what follows is checked too
            continue
        if reader.supposed:
            return m.unknown(reader.supposed[0].reason)
        blank = verdict_of(entry, with_sizes(exact, dict.fromkeys(symbols_in(exact), UNKNOWN)))
        if blank.fails:
            return fail(use, verdict if blank.error else blank, arguments, "")
        verdict = blank
        break
    else:
        verdict = Verdict()
    if reader.supposed and not reader.arrays and getattr(verdict.result, "dims", None) == ():
        return m.number(reader.supposed[0].reason)
    if verdict.warnings or reader.arrays[1:]:
        warn(use, verdict, reader, arguments)
    if trusted:
        m.report(use.call.node, "shape-dyn", f"only run time checks the operand of shape {trusted}")
    if reader.written:
        set_apart(reader.written)
    result = (reader.counts and _counted(use, reader, verdict.result)) or verdict.result
    if verdict.cases > 2:
        result = mapped(result, _with_products, reader)
    return conclude(use, reader, _firmed(result, overlooked) if overlooked else result)


def _with_products(size: Any, reader: Reader) -> Any:
    """A size of a rule's result, with the analysis's own symbol for the product of each run."""
    runs = {part: reader.original(part.key) for part in symbols(size) if type(part.key) is Run}
    if not runs:
        return size
    return substitute(size, {part: reader.facts.elements(run) for part, run in runs.items()})


def _loosened(value: Any, some: set[Symbol]) -> Any:
    """With symbols that may be equal to any size in place of some."""
    return with_sizes(value, {s: symbol(s.name, s.key, True) for s in some})


def _firmed(value: Any, some: set[Symbol]) -> Any:
    """The opposite of `_loosened`."""
    return with_sizes(value, {Symbol(s.name, s.key, True): symbol(s.name, s.key) for s in some})


def _share_runs(m: Machine, reader: Reader) -> bool:
    """Operands of one shape have the same axes, where they leave them open in the same place.

    The result says whether that is news.
    """
    shapes, is_news = [m.resolve_all(array.dims) for array in reader.arrays], False
    for first, other in itertools.pairwise(shapes):
        if [type(dim) is Run for dim in first] == [type(dim) is Run for dim in other]:
            for ours, theirs in zip(*map(m.resolve_all, (first, other)), strict=True):
                is_open = type(theirs) is Run and theirs.name and not origin_of(theirs).standing
                if is_open and ours.name and ours is not theirs:
                    m.bind_run(theirs, [ours])
                    is_news = True
    return is_news


def _settle(use: Use, reader: Reader, a: Any, b: Any, need: Need) -> set[Symbol] | None:
    """Let two sizes that a rule refuses be equal, unless the call shows a bug."""
    m, stretches = use.m, Need.OR_ONE in need
    if (
        forms.asks_for_a_square(use, reader, a, b, need)
        or forms.meets_a_square(use, reader, a, b)
        or forms.fixes_an_image(use, a, b)
        or forms.is_applied_twice(use, a, b)
    ):
        m.assume_equal(a, b)
        return set()
    if are_mixed_up(m, a, b, [array.dims for array in reader.arrays]):
        return None
    if any(map(is_axis_of_run, symbols(a) | symbols(b))):
        return (may_be_equal(m, a, b, stretches) and symbols_in((a, b))) or None
    if use.entry.effect is Effect.BOUNDS:
        return set(symbols(a)) if may_be_equal(m, a, b, stretches) else None
    if forms.is_own_fraction(use, a, b) or (
        not stretches and forms.is_lost_axis(use, reader, a, b)
    ):
        return None
    if (overlooked := reconcile(m, a, b, stretches)) is not None:
        note_looseness(use, a, b)
    return overlooked


def _doubted(use: Use, verdict: Verdict) -> set[Symbol]:
    """The sizes over which some cases fail, though those sizes may well be equal."""
    found: set[Symbol] = set()
    for a, b, need in dict.fromkeys(filter(None, map(at_fault, verdict.failures))):
        if may_be_equal(use.m, a, b, Need.OR_ONE in need):
            found |= {part for part in symbols_in((a, b)) if not part.loose}
    return found


def _learn_ranks(use: Use, reader: Reader, verdict: Verdict) -> bool:
    """Where the call works at one rank only, that is the rank."""
    runs = {reader.original(run): rank for run, rank in verdict.ranks.items() if run.loose}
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
