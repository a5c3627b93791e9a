"""Turns what a rule objects to into findings, in the library's own words."""

from __future__ import annotations

import ast
import functools
import itertools
import re
from collections.abc import Callable
from typing import Any

from dimtensor.analysis.declared import hints
from dimtensor.analysis.findings import Remedy
from dimtensor.analysis.language import classes
from dimtensor.analysis.libraries.table import Library
from dimtensor.analysis.ops.operands import Reader
from dimtensor.analysis.ops.uses import Use, symbols_in, with_sizes
from dimtensor.analysis.ops.verdicts import Arguments, parts, specs_in, verdict_of
from dimtensor.analysis.state.origins import NAMELESS, Standing, origin_of
from dimtensor.analysis.state.values import (
    POSITIONS,
    Value,
)
from dimtensor.shapes.algebra import (
    ONE,
    Poly,
    Symbol,
    as_atom,
    assume_exact,
    need_of,
)
from dimtensor.shapes.cases import Verdict
from dimtensor.shapes.rules.basics import product
from dimtensor.shapes.spec import Kind, Run, Spec, show, show_shape
from dimtensor.shapes.unknown import UNKNOWN

_SKEWS = "<skews>"
"""A slot in the scope of a function that pads and reshapes to shift each row."""
_SIGNS = {"add": "+", "sub": "-", "mul": "*", "truediv": "/", "matmul": "@", "floordiv": "//"}
_SIGNS |= {"mod": "%", "pow": "**", "and": "&", "or": "|", "xor": "^", "eq": "==", "ne": "!="}
_SIGNS |= {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "getitem": "", "setitem": ""}


def note_looseness(use: Use, a: Any, b: Any) -> None:
    """Warn of a name in an annotation that an op has just needed to be a number."""
    for name, number in ((a, b), (b, a)):
        is_name = (
            isinstance(part := as_atom(name), Symbol) and origin_of(part).standing is Standing.NAMED
        )
        if is_name and isinstance(number, int) and use.m.is_checking and not use.m.open:
            text = f"this works only if {show(name)} is {number}, which is not annotated"
            use.m.report(use.call.node, "shape-annotation", text, "warning")


def fail(use: Use, verdict: Verdict, arguments: Arguments, origins: str) -> Value:
    if verdict.error is None:  # it fails at the ranks that were tried, each for another reason
        return use.m.unknown(f"the rank of an operand of {use.entry.name} is not known")
    of_sizes = bool(need_of(verdict.failures[0]))
    reason = verdict_of(use.entry, arguments, named=True).error or verdict.error
    return refuse(use, "shape", reason, arguments, origins, of_sizes)


def refuse(
    use: Use,
    code: str,
    reason: str,
    arguments: Arguments,
    origins: str = "",
    of_sizes: bool = False,
) -> Value:
    message = worded(use, _with_exact_advice(use, reason, arguments), arguments) + origins
    message, remedy = message.replace("?; ", "? Or, "), _remedy(use, arguments)
    operands = frozenset(symbols_in(arguments))
    return use.m.report(use.call.node, code, message, "error", remedy, of_sizes, operands)


def _with_exact_advice(use: Use, reason: str, arguments: Arguments) -> str:
    """A rule's advice on two operands, made to fit their shapes."""
    shapes = sorted((spec.dims for spec in specs_in(arguments[0]) if spec.dims), key=len)
    if len(shapes) != 2 or any(Run in map(type, dims) for dims in shapes):
        return reason
    if (lack := len(shapes[1]) - len(shapes[0])) > 1:
        reason = reason.replace("one with [..., None]", f"{lack} with [...{', None' * lack}]")
    if _is_left_turned(use, arguments) and "the inner dims" in reason and "?" not in reason:
        return f"{reason}; is .mT missing on the left?"
    return reason


def _is_left_turned(use: Use, arguments: Arguments) -> bool:
    """Whether a product would fit if its left operand were transposed."""
    shapes = [spec.dims for spec in specs_in(arguments[0])]
    if use.entry.name.strip("_") not in ("matmul", "mm", "bmm", "dot") or len(shapes) != 2:
        return False
    left, right = shapes
    return len(left) > 1 and (left[-2],) == right[-2:][:1] != (left[-1],)


def _remedy(use: Use, arguments: Arguments) -> Remedy | None:
    """For two operands: a transpose of the right one, or the axes that one of them has lost."""
    name, specs = use.entry.name.strip("_"), [*specs_in(arguments[0])]
    if len(specs) != 2:
        return None
    if name in ("matmul", "mm", "bmm"):
        left, right = (spec.dims for spec in specs)
        is_turned = len(right) > 1 and left[-1:] == right[-1:] != right[-2:-1]
        if is_turned or _is_left_turned(use, arguments):
            return Remedy(int(is_turned), ".mT")
        return None
    short, long = sorted((spec.dims for spec in specs), key=len)
    if len(short) == len(long) or not use.entry.name.startswith("__"):
        return None
    is_mirrored = name not in _SIGNS and name[0] == "r"
    is_start = short == long[: len(short)]
    suffix = f"[...{', None' * (len(long) - len(short))}]" * is_start
    keyword = _translator(use.library)("keepdims=True").removesuffix("=True")
    return Remedy(int((short is specs[1].dims) != is_mirrored), suffix, keyword)


def worded(use: Use, reason: str, arguments: Arguments) -> str:
    if use.library.name == "dimtensor" and not reason.startswith("axes line up"):
        return reason  # its rules name their operands
    shapes = [show_shape(spec.dims) for spec in specs_in(arguments[0])]
    for keyword, value in arguments[1].items():
        shapes += [f"{keyword} {show_shape(spec.dims)}" for spec in specs_in([value])]
    name, sign = use.entry.name.strip("_"), ""
    if use.entry.name.startswith("__"):
        form, name = (name[0], name[1:]) if name not in _SIGNS else ("", name)
        sign = _SIGNS.get(name, "") + "=" * (form == "i")
        shapes = shapes[::-1] if form == "r" else shapes
        name = {"getitem": "indexing", "setitem": "assignment"}.get(name, name)
    subject = (f" {sign} " if sign else ", ").join(shapes)
    if reason.startswith("reshaping to"):
        return f"{name}: {subject} {_translator(use.library)(reason.removeprefix('reshaping '))}"
    text = ": ".join(filter(None, (name, subject, _translator(use.library)(reason))))
    return text if use.library.name == "dimtensor" else re.sub(r"\bDyn\b", NAMELESS, text)


def warn(use: Use, verdict: Verdict, reader: Reader, arguments: Arguments) -> None:
    m, warnings, asked = use.m, verdict.warnings, arguments
    if m.muted:
        return
    has_held = len(reader.arrays) > 1 and any(a.spelled and a.held for a in reader.arrays)
    if has_held and _repeats_an_axis(use, reader, verdict):
        distrusted = use.read(trusts_held=False, guess=reader.guess)[1]
        strict = verdict_of(use.entry, distrusted)
        if "shape-broadcast" in strict.warnings and _repeats_an_axis(use, reader, strict):
            warnings, asked = strict.warnings, distrusted
    for code in warnings:
        if code == "shape-reshape" and (
            _skews(use, reader, verdict.result)
            or not _scrambles(use, arguments, verdict.result)
            or _is_only_storage(use)
        ):
            continue
        if code == "shape-order" and not _is_order_known(use, arguments):
            continue
        if code == "shape-transpose" and m.in_callee:
            continue
        if (
            code == "shape-broadcast"
            and use.library.name != "dimtensor"
            and not _repeats_an_axis(use, reader, verdict)
        ):
            continue
        message = verdict_of(use.entry, asked, named=True).warnings.get(code, warnings[code])
        if code == "shape-reshape" and (order := _order_that_fits(use, arguments)):
            swap = _reordering(use.library, order)
            message = worded(use, f"{message.rpartition(';')[0]}; call {swap} first", arguments)
            is_view = use.library.name == "torch" and use.entry.name in ("view", "view_as")
            m.report(
                use.call.node, code, message, remedy=Remedy(0, swap + ".contiguous()" * is_view)
            )
        else:
            refuse(use, code, message, arguments)


def _repeats_an_axis(use: Use, reader: Reader, verdict: Verdict) -> bool:
    """Whether operands that stretch each other give an axis twice, and not by design."""
    m, arrays = use.m, reader.arrays
    roots, table = [a.source or a for a in arrays], ("table", getattr(verdict.result, "dims", ()))
    if any(roots.count(a.source) > 1 for a in arrays if a.spelled):
        if symbols_in(table[1]):
            m.set(m.known, table, True)  # code that pairs items once does so again
        return False
    if table in m.known.slots or any(a.source is POSITIONS for a in arrays if a.spelled):
        return False
    is_mask = getattr(verdict.result, "kind", None) is Kind.BOOL
    if is_mask and any(a.source is POSITIONS and a.kind is Kind.INT for a in arrays):
        return False  # as `arange(n) < lengths`, for a column of lengths
    promised = [d for d in hints.dims_in(m.frame.result or hints.ANY) if isinstance(d, Poly)]
    if any(a == b for a, b in itertools.pairwise(promised)):
        return False
    if type(verdict.result) is not Spec or not verdict.result.dims:
        return True
    dims = verdict.result.dims
    twice = (d for d in dims if dims.count(d) > 1 and d not in (1, UNKNOWN))
    return any(all(shape.count(d) < dims.count(d) for shape in reader.shapes) for d in twice)


def _is_order_known(use: Use, arguments: Arguments) -> bool:
    """Whether the parts of a merged axis can be told apart, by the reader too."""
    names = [part.name for part in symbols_in(arguments)]
    # `w * (n // w)` is one axis that was cut into windows and put together again.
    factors = (f for part in parts(arguments) for f in getattr(part, "factors", ()))
    is_restored = any(isinstance(factor, Poly) and factor.nesting > 1 for factor in factors)
    is_own = use.library.name == "dimtensor" or not (use.m.in_callee or is_restored)
    origins = map(origin_of, symbols_in(arguments))
    is_computed = any(not (one.standing or one.is_axis or one.choice) for one in origins)
    return is_own and not (is_computed or NAMELESS in names) and len(set(names)) == len(names)


def _skews(use: Use, reader: Reader, result: Any) -> bool:
    """Whether two sizes change places on purpose: in a function that pads one, or names a shift."""
    if use.library.name == "dimtensor" or type(result) is not Spec or not reader.arrays:
        return False
    scope, old = use.m.frame.scope, use.m.resolve_all(reader.arrays[0].dims)
    moved = [pair for pair in zip(old[::-1], result.dims[::-1], strict=False) if pair[0] != pair[1]]
    sizes = [size for pair in moved for size in pair if isinstance(size, Poly)]
    if len(moved) != 2:
        return False
    is_padded = any(size.terms.get(ONE) == 1 for size in sizes)
    if is_padded or (scope.function and re.search("shift(?!ed)|skew", scope.function.name)):
        use.m.set(scope, _SKEWS, True)
    return len(old) == result.rank and bool(scope.slots.get(_SKEWS))


def _is_only_storage(use: Use) -> bool:
    """Whether it reshapes a new parameter that its class uses in no other way, so that its first
    shape means nothing."""
    function, method = use.m.frame.scope.function, getattr(use.call.node, "func", None)
    if function is None or function.owner is None or type(method) is not ast.Attribute:
        return False
    return classes.is_only_reshaped(function.owner, method.value)


def _scrambles(use: Use, arguments: Arguments, result: Any) -> bool:
    """Whether a reshape moves data whatever the sizes are that nothing is known of."""
    runs = [part for part in parts(arguments) if type(part) is Run]
    if type(result) is Spec:
        sides: list[Any] = [spec.dims for spec in (next(specs_in(arguments[0]), result), result)]
        counts = [product([dim for dim in dims if type(dim) is not Run]) for dims in sides]
        is_known = UNKNOWN not in counts and len({Run in map(type, dims) for dims in sides}) == 1
        if is_known and assume_exact(counts[0]) != assume_exact(counts[1]):
            return False  # the sizes are related in some way that is not known
    if runs or type(result) is not Spec or Run in map(type, result.dims):
        return not any(run.loose for run in runs) and use.library.name == "dimtensor"
    own = symbols_in([*specs_in(arguments[0])])
    sizes: dict[Symbol, Any] = dict.fromkeys(symbols_in(arguments) - own, UNKNOWN)
    sizes |= {s: 1 for s in own if s.name == NAMELESS or origin_of(s).choice or s.loose}
    written = symbols_in([arguments[0][1:], arguments[1]])
    sizes |= {s: 1 for s in own - written if ".shape[" in s.name}  # the code never speaks of it
    return "shape-reshape" in verdict_of(use.entry, with_sizes(arguments, sizes)).warnings


def _order_that_fits(use: Use, arguments: Arguments) -> list[int] | None:
    """An order of the axes that keeps a reshape from moving data: one moved, or two swapped."""
    x, *rest = arguments[0] or [None]
    axes = range(x.rank if type(x) is Spec and Run not in map(type, x.dims) else 0)
    moves, swaps = [], []
    for i, j in sorted(itertools.permutations(axes, 2), key=lambda pair: abs(pair[0] - pair[1])):
        others = [axis for axis in axes if axis != i]
        moves.append([*others[:j], i, *others[j:]])
        swaps.append([{i: j, j: i}.get(axis, axis) for axis in axes])
    for order in moves + swaps:
        turned = Spec([x.dims[axis] for axis in order], x.kind)
        verdict = verdict_of(use.entry, ([turned, *rest], arguments[1]))
        if verdict.result is not None and not verdict.warnings:
            return order
    return None


def _reordering(library: Library, order: list[int]) -> str:
    """The call of a method that puts axes in this order."""
    moved = tuple(axis for axis, old in enumerate(order) if axis != old)
    if len(moved) == 2:
        return _translator(library)(f".swapaxes{moved}")
    return f".{'permute' if library.name == 'torch' else 'transpose'}{tuple(order)}"


@functools.cache
def _translator(library: Library) -> Callable[[str], str]:
    words = {"swapaxes": "swapaxes"} | dict(library.wording)
    phrases = "|".join(map(re.escape, sorted(words, key=len, reverse=True)))
    pattern = re.compile(rf"(?:(?<!\w)|(?=\W))(?:{phrases})(?:(?!\w)|(?<=\W))")
    return lambda text: pattern.sub(lambda found: words[found[0]], text)
