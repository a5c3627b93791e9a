"""Runs a library's rule for a call, and turns its answer into a value or a finding."""

from __future__ import annotations

import ast
import functools
import operator
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from dimtensor.analysis.libraries.table import Effect, Entry, Library, Object
from dimtensor.analysis.machine import Machine
from dimtensor.analysis.ops.operands import Parameters, Reader, Undivided, parameters_of
from dimtensor.analysis.ops.verdicts import Arguments, mapped, parts, specs_in, verdict_of
from dimtensor.analysis.state.agreement import note_together, reconcile, set_apart
from dimtensor.analysis.state.display import provenance
from dimtensor.analysis.state.joins import FAILED, with_symbols
from dimtensor.analysis.state.origins import NAMELESS, Standing, is_nameless, origin_of
from dimtensor.analysis.state.values import (
    MISSING,
    POSITIONS,
    Array,
    Call,
    Cell,
    Dict,
    Instance,
    Invalid,
    List,
    Many,
    Record,
    Unknown,
    Value,
)
from dimtensor.dims import ShapeError
from dimtensor.shapes.algebra import (
    Negated,
    Poly,
    Symbol,
    as_atom,
    assume_exact,
    at_fault,
    substitute,
    symbol,
    symbols,
)
from dimtensor.shapes.rules.basics import product
from dimtensor.shapes.spec import Kind, KindError, Run, Spec, show, show_shape
from dimtensor.shapes.unknown import SOMETHING, UNKNOWN, Symbolic
from dimtensor.shapes.worlds import Verdict

MAX_SPLITS = 3
"""How many choices among its arguments one call is made separately for."""
MAX_RETRIES = 8

_PRODUCTS = frozenset({"matmul", "mm", "bmm", "Linear", "linear"})
_ARITHMETIC = re.compile(r"__[ir]?(add|sub|mul|truediv)__")
_PICKS = frozenset({"argmax", "argmin", "gather", "max", "min"})
"""An axis of 1 that these keep was not put there to be stretched."""
_SKEWS = "<skews>"
"""A slot in the scope of a function that pads and reshapes to shift each row."""
_RANGES = frozenset({"arange", "linspace"})
_SIGNS = {"add": "+", "sub": "-", "mul": "*", "truediv": "/", "matmul": "@", "floordiv": "//"}
_SIGNS |= {"mod": "%", "pow": "**", "and": "&", "or": "|", "xor": "^", "eq": "==", "ne": "!="}
_SIGNS |= {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "getitem": "", "setitem": ""}


def apply(library: Library, entry: Entry, m: Machine, call: Call) -> Value:
    """The result of a call of a library's function or method."""
    return _Application(m, library, entry, call, parameters_of(entry.rule)).split(0)


def _with_sizes(arguments: Any, sizes: dict[Symbol, Any]) -> Any:
    def change(part: Any) -> Any:
        if not (isinstance(part, Poly) and symbols(part) & sizes.keys()):
            return part
        try:
            return -substitute(-part, sizes) if type(part) is Negated else substitute(part, sizes)
        except ShapeError:
            return UNKNOWN

    return mapped(arguments, change) if sizes else arguments


def _symbols_in(arguments: Any) -> set[Symbol]:
    found = (s for part in parts(arguments) if isinstance(part, Poly) for s in symbols(part))
    return {part for part in found if origin_of(part).standing < Standing.RIGID}


@dataclass
class _Application:
    m: Machine
    library: Library
    entry: Entry
    call: Call
    parameters: Parameters

    def split(self, depth: int) -> Value:
        try:
            return self.run(depth < (MAX_SPLITS if self.m.steps < self.m.budget else 1))
        except Undivided as undivided:
            return self.m.split(undivided.choice, lambda: self.split(depth + 1))

    def read(self, may_split: bool = False, **settings: Any) -> tuple[Reader, Arguments]:
        reader = Reader(self.m, self.library.name, may_split)
        vars(reader).update(settings)
        return reader, reader.arguments(self.parameters, self.call)

    def run(self, may_split: bool) -> Value:
        """Try the rule until it passes, or until the sizes that it refuses are set apart."""
        m = self.m
        overlooked: set[Symbol] = set()
        guesses = [Kind.BOOL, Kind.INT, Kind.ANY]
        for _ in range(MAX_RETRIES):
            reader, exact = self.read(may_split, guess=guesses[-1])
            if any(value.reason == FAILED for value in reader.unknowns + reader.arrays):
                return m.unknown(FAILED)
            if reader.refusal:
                return m.report(self.call.node, "shape", reader.refusal)
            if self._lacks_keepdims(reader):
                advice = "reduce with keepdims=True, or add one with [..., None]"
                reason = f"axes line up from the last: {advice}"
                return m.report(self.call.node, "shape", self._worded(reason, exact))
            loose = {part: symbol(part.name, part.key, loose=True) for part in overlooked}
            verdict = verdict_of(self.entry, arguments := _with_sizes(exact, loose))
            m.steps += 4 + verdict.cases
            if not verdict.fails:
                if more := self._doubted(verdict) - overlooked:
                    overlooked |= more
                elif not self._learn_ranks(reader, verdict):
                    break
                continue
            if all(isinstance(failure, KindError) for failure in verdict.failures):
                if self.library.name != "dimtensor":
                    raise Invalid
                if len(guesses) > 1 and any(array.untyped for array in reader.arrays):
                    guesses.pop()
                    continue
            if pair := next(filter(None, map(at_fault, verdict.failures)), None):
                firm = {Symbol(s.name, s.key, True): symbol(s.name, s.key) for s in overlooked}
                a, b = _with_sizes(pair[:2], firm)
                is_lost_axis = (
                    self.entry.name.lstrip("_r").rstrip("_") in _PRODUCTS
                    and 1 in (a, b)
                    and not pair[2]
                )
                is_lost_axis &= all(
                    origin_of(s).is_axis and s.name != NAMELESS and origin_of(s).standing
                    for s in _symbols_in((a, b))
                )
                if self._asks_for_a_square(reader, verdict, a, b):
                    m.bind(as_atom(b), a)
                    continue
                if not is_lost_axis and (more := reconcile(m, a, b, pair[2])) is not None:
                    overlooked |= more
                    self._note_looseness(a, b)
                    continue
                return self._fail(verdict, arguments, provenance(a, b))
            if reader.supposed:
                return m.unknown(reader.supposed[0].reason)
            blank = verdict_of(
                self.entry, _with_sizes(exact, dict.fromkeys(_symbols_in(exact), UNKNOWN))
            )
            if blank.fails:
                return self._fail(verdict if blank.error else blank, arguments, "")
            verdict = blank
            break
        else:
            verdict = Verdict()
        if reader.supposed and not reader.arrays and getattr(verdict.result, "dims", None) == ():
            number = m.unknown(reader.supposed[0].reason)
            number.derived[float] = True
            return number
        self._warn(verdict, reader, arguments)
        set_apart(reader.written)
        firm = {Symbol(s.name, s.key, True): symbol(s.name, s.key) for s in overlooked}
        result = self._counted(reader, verdict.result) or verdict.result
        return self._conclude(reader, _with_sizes(result, firm))

    def _asks_for_a_square(self, reader: Reader, verdict: Verdict, a: Any, b: Any) -> bool:
        """Whether the call itself says that two plain axes are equal, as `inv(x)` and `x + x.T`."""
        sides = [as_atom(a), as_atom(b)]
        if self.m.is_guessing or not all(
            isinstance(side, Symbol) and origin_of(side).standing is Standing.FREE for side in sides
        ):
            return False
        ends = {self.m.resolve_all(array.dims)[-2:] for array in reader.arrays}
        node, is_mirrored = self.call.node, False
        if ends == {(a, b), (b, a)} and isinstance(node, ast.BinOp):
            texts = sorted(map(ast.unparse, (node.left, node.right)), key=len)
            is_mirrored = bool(re.search(rf"\b{re.escape(texts[0])}(?!\w)", texts[1]))
        return is_mirrored or "must be square" in (verdict.error or "")

    def _lacks_keepdims(self, reader: Reader) -> bool:
        """Whether a tensor meets its own leading axes, as in `x - x.mean(-1)`."""
        if len(reader.arrays) != 2 or not _ARITHMETIC.fullmatch(self.entry.name):
            return False
        short, long = sorted((self.m.resolve_all(a.dims) for a in reader.arrays), key=len)
        if not short or short != long[:-1] or short[-1] in (1, long[-1]) or long[-1] == 1:
            return False
        if type(long[-1]) is Run or is_nameless(long[-1]):
            return False
        if type(short[-1]) is Run:
            is_firm = all(origin_of(part).standing for part in symbols(long[-1]))
            return bool(short[-1].name) and self.m.is_checking and is_firm
        parts = symbols(short[-1]) | symbols(long[-1])
        doubts = (self.m.was_tested(p) or origin_of(p).choice for p in parts)
        firm = any(origin_of(p).standing is Standing.SETTING for p in symbols(long[-1]))
        return firm and not any(doubts) and not is_nameless(short[-1]) and bool(symbols(short[-1]))

    def _doubted(self, verdict: Verdict) -> set[Symbol]:
        """The sizes over which some cases fail, though those sizes may well be equal."""
        found: set[Symbol] = set()
        for a, b, stretches in dict.fromkeys(filter(None, map(at_fault, verdict.failures))):
            mark = self.m.mark()
            if reconcile(self.m, a, b, stretches) is not None:
                found |= {part for part in _symbols_in((a, b)) if not part.loose}
            self.m.undo(mark)
        return found

    def _learn_ranks(self, reader: Reader, verdict: Verdict) -> bool:
        """Where the call works at one rank only, that is the rank."""
        originals = {stand_in: run for run, stand_in in reader.runs.items()}
        runs = {originals.get(run, run): rank for run, rank in verdict.ranks.items() if run.loose}
        for run, rank in runs.items():
            self.m.learn_rank(run, rank)
        return bool(runs)

    def _counted(self, reader: Reader, result: Any) -> Spec | None:
        """The result for a known number of like tensors, as the rule gives it for 1, 2 and 3."""
        if len(reader.counts) != 1 or reader.counts[0] is UNKNOWN or type(result) is not Spec:
            return None
        if UNKNOWN not in result.dims:
            return None
        specs = [verdict_of(self.entry, self.read(copies=n)[1]).result for n in (1, 2, 3)]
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

    # Findings.

    def _note_looseness(self, a: Any, b: Any) -> None:
        """Warn of a name in an annotation that an op has just needed to be a number."""
        for name, number in ((a, b), (b, a)):
            is_name = (
                isinstance(part := as_atom(name), Symbol)
                and origin_of(part).standing is Standing.NAMED
            )
            if is_name and isinstance(number, int) and self.m.is_checking and not self.m.open:
                text = f"this works only if {show(name)} is {number}, which is not annotated"
                self.m.report(self.call.node, "shape-annotation", text, "warning")

    def _fail(self, verdict: Verdict, arguments: Arguments, origins: str) -> Value:
        if verdict.error is None:  # it fails at the ranks that were tried, each for another reason
            return self.m.unknown(f"the rank of an operand of {self.entry.name} is not known")
        return self.m.report(
            self.call.node, "shape", self._worded(verdict.error, arguments) + origins
        )

    def _worded(self, reason: str, arguments: Arguments) -> str:
        if self.library.name == "dimtensor":
            return reason
        shapes = [
            show_shape(spec.dims) for spec in specs_in([arguments[0], *arguments[1].values()])
        ]
        name, sign = self.entry.name.strip("_"), ""
        if self.entry.name.startswith("__"):
            form, name = (name[0], name[1:]) if name not in _SIGNS else ("", name)
            sign = _SIGNS.get(name, "") + "=" * (form == "i")
            shapes = shapes[::-1] if form == "r" else shapes
            name = {"getitem": "indexing", "setitem": "assignment"}.get(name, name)
        subject = (f" {sign} " if sign else ", ").join(shapes)
        if reason.startswith("reshaping to"):
            return (
                f"{name}: {subject} {_translator(self.library)(reason.removeprefix('reshaping '))}"
            )
        return ": ".join(filter(None, (name, subject, _translator(self.library)(reason))))

    def _warn(self, verdict: Verdict, reader: Reader, arguments: Arguments) -> None:
        m, warnings = self.m, dict(verdict.warnings)
        if m.muted:
            return
        if len(reader.arrays) > 1 and any(a.spelled and a.held for a in reader.arrays):
            strict = verdict_of(self.entry, self.read(trusts_held=False, guess=reader.guess)[1])
            if "shape-broadcast" in strict.warnings and self._repeats_an_axis(reader, strict):
                warnings = strict.warnings
        for code, message in warnings.items():
            if code == "shape-reshape":
                if self._skews(reader) or not self._scrambles(arguments, verdict.result):
                    continue
                message = self._with_transpose(message, arguments)
            if code == "shape-order" and not self._is_order_known(arguments):
                continue
            if code == "shape-transpose" and m.in_callee:
                continue
            if (
                code == "shape-broadcast"
                and self.library.name != "dimtensor"
                and not self._repeats_an_axis(reader, verdict)
            ):
                continue
            m.report(self.call.node, code, self._worded(message, arguments))

    def _repeats_an_axis(self, reader: Reader, verdict: Verdict) -> bool:
        """Whether operands that stretch each other give an axis twice, and not by design."""
        arrays = reader.arrays
        if any(a.source is POSITIONS or a.source in arrays for a in arrays if a.spelled):
            return False
        if type(verdict.result) is not Spec or not verdict.result.dims:
            return True
        dims = verdict.result.dims
        most = [max(1, *(self.m.resolve_all(a.dims).count(dim) for a in arrays)) for dim in dims]
        return any(
            dims.count(d) > n and d not in (1, UNKNOWN) for d, n in zip(dims, most, strict=True)
        )

    def _is_order_known(self, arguments: Arguments) -> bool:
        """Whether the parts of a merged axis can be told apart, by the reader too."""
        names = [part.name for part in _symbols_in(arguments)]
        is_own = self.library.name == "dimtensor" or not self.m.in_callee
        return is_own and NAMELESS not in names and len(set(names)) == len(names)

    def _skews(self, reader: Reader) -> bool:
        """Whether the function moves data on purpose, as it shows by reshaping to `n + 1` rows."""
        scope = self.m.frame.scope
        if any(isinstance(as_atom(size - 1), Symbol) for size in reader.written):
            self.m.set(scope, _SKEWS, self.library.name != "dimtensor")
        return bool(scope.slots.get(_SKEWS))

    def _scrambles(self, arguments: Arguments, result: Any) -> bool:
        """Whether a reshape moves data whatever the sizes are that nothing is known of."""
        runs = [part for part in parts(arguments) if type(part) is Run]
        if runs or type(result) is not Spec or Run in map(type, result.dims):
            return not any(run.loose for run in runs) and self.library.name == "dimtensor"
        counts = [product(spec.dims) for spec in (next(specs_in(arguments[0]), result), result)]
        if UNKNOWN not in counts and assume_exact(counts[0]) != assume_exact(counts[1]):
            return False  # the sizes are related in some way that is not known
        own = _symbols_in([*specs_in(arguments[0])])
        sizes: dict[Symbol, Any] = dict.fromkeys(_symbols_in(arguments) - own, UNKNOWN)
        sizes |= {s: 1 for s in own if s.name == NAMELESS or origin_of(s).choice or s.loose}
        written = _symbols_in([arguments[0][1:], arguments[1]])
        sizes |= {s: 1 for s in own - written if ".shape[" in s.name}  # the code never speaks of it
        return "shape-reshape" in verdict_of(self.entry, _with_sizes(arguments, sizes)).warnings

    def _with_transpose(self, message: str, arguments: Arguments) -> str:
        """The advice on a reshape, naming two axes if exchanging them is enough."""
        x, *rest = arguments[0] or [None]
        for j in range(x.rank if type(x) is Spec and Run not in map(type, x.dims) else 0):
            for i in reversed(range(j)):
                dims = [*x.dims]
                dims[i], dims[j] = dims[j], dims[i]
                verdict = verdict_of(self.entry, ([Spec(dims, x.kind), *rest], arguments[1]))
                if verdict.result is not None and not verdict.warnings:
                    return f"{message.rpartition(';')[0]}; call .swapaxes({i}, {j}) first"
        return message

    # Results.

    def _conclude(self, reader: Reader, result: Any) -> Value:
        m = self.m
        originals = {stand_in: run for run, stand_in in reader.runs.items()}
        result = mapped(result, lambda part: originals.get(part, part)) if originals else result
        blamed: list[Any] = [
            a for a in reader.arrays if any(map(is_nameless, m.resolve_all(a.dims)))
        ]
        blamed += reader.unknowns
        reason = next((value.reason for value in blamed if value.reason), "")
        owner = (
            next((a.library for a in reader.arrays), "")
            if self.library.name in ("einops", "einx")
            else self.library.name
        )
        model = Array((), Kind.ANY, owner, reason or f"a size from {self.entry.name} is not known")
        model.untyped = self.library.name != "dimtensor" or any(a.untyped for a in reader.arrays)
        model.untyped |= bool(reader.unknowns)
        model.untyped &= "div" not in self.entry.name or "floor" in self.entry.name
        model.held = any(array.held and array.spelled for array in reader.arrays)
        model.held |= self.entry.name in _PICKS
        if self.entry.name in _RANGES:
            model.source = POSITIONS
        elif len(reader.arrays) == 1:
            (array,) = reader.arrays
            kept = array.spelled or array.source is POSITIONS
            model.source = array.source if kept and type(array.source) is not Instance else array
        if type(result) is Spec and result.rank > 3 and _is_blank_run(result.dims[0]):
            fixed = [
                dims for a in reader.arrays if Run not in map(type, dims := m.resolve_all(a.dims))
            ]
            batches = [d for d in fixed if d and any(origin_of(s).is_axis for s in symbols(d[0]))]
            if result.rank - 1 in map(len, batches) and len(fixed) < len(reader.arrays):
                m.lost_rank = True
                if m.is_guessing:  # a mask or a scale seldom has more axes than what it is for
                    result = Spec(result.dims[1:], result.kind)
        if result is None and self.entry.rule.__annotations__.get("return") == "Spec":
            result = Spec([Run()], Kind.ANY)
        value = self._value(result, model, reader.guess, True)
        if type(value) is Array and not blamed and any(map(is_nameless, value.dims)):
            m.note_unknown(self.call.node, value)
        if type(value) is Array and self.library.name == "dimtensor" and len(reader.arrays) == 1:
            _note_splits(m, m.resolve_all(reader.arrays[0].dims), value.dims)
        if self.entry.effect is Effect.RESHAPES:
            rebind(m, self.call.args[0], value)
        elif owner == "torch" and type(out := self.call.kwargs.get("out")) is Array:
            rebind(m, out, value)  # PyTorch resizes it
        return value

    def _value(self, result: Any, model: Array, guess: Kind, is_one: bool) -> Value:
        if isinstance(result, Spec):
            dims = tuple(map(self.m.simple, result.dims))
            kind = Kind.ANY if result.kind is guess else result.kind
            array = Array(
                dims, kind, model.library, model.reason, model.untyped, result.spelled, model.held
            )
            array.source = model.source if result.spelled or model.source is POSITIONS else None
            note_together(self.m, dims)
            return with_symbols(self.m, array) if is_one else array
        if type(result) is Run:
            return (
                result
                if result.name
                else Many(self._value(result.item, model, guess, False), result.count)
            )
        if isinstance(result, tuple | list):
            items = tuple(self._value(item, model, guess, is_one) for item in result)
            if names := getattr(result, "_fields", ()):
                items = Record(items)
                items.names = names
            return List(items) if type(result) is list else items
        if type(result) is dict:
            return Dict(tuple((k, self._value(v, model, guess, is_one)) for k, v in result.items()))
        if type(result) is Object:
            return Instance(self.m.external(f"{self.library.name}.{result.kit}"), self.m.now)
        if result is None or result is SOMETHING:
            return self.m.unknown(model.reason)
        is_number = isinstance(result, int) and not isinstance(result, bool | Kind)
        return int(result) if is_number else UNKNOWN if type(result) is Symbolic else result


def _note_splits(m: Machine, old: tuple[Any, ...], new: tuple[Any, ...]) -> None:
    """Remember into which parts an axis was split, until those are put in another order."""
    if len(new) == len(old) + 1 and Run not in map(type, (*old, *new)):
        axis = next((i for i, dim in enumerate(old) if dim != new[i]), None)
        if axis is not None and old[axis + 1 :] == new[axis + 2 :] and isinstance(old[axis], Poly):
            m.set(m.known, ("split", old[axis]), new[axis : axis + 2])
    elif len(new) == len(old) and new != old:
        for key in [key for key in m.known.slots if type(key) is tuple and key[0] == "split"]:
            if all(part in old and part in new for part in m.known.slots[key]):
                m.set(m.known, key, MISSING)


def rebind(m: Machine, old: Value, new: Value) -> None:
    """Give a tensor's new shape to the variables, attributes and lists that hold it."""
    scope = m.frame.scope
    new = replace(new, held=True) if type(new) is Array else new

    def renewed(value: Value) -> Value:
        if type(value) is tuple:
            items = tuple(map(renewed, value))
            return value if all(map(operator.is_, items, value)) else items
        tensor = value.derived.get(Array) if type(value) is Unknown else value
        if not type(tensor) is type(old) is Array:
            return value
        return new if tensor is old or (tensor.dims and tensor.dims is old.dims) else value

    for cell in (scope, *(one for one in scope.slots.values() if isinstance(one, Cell))):
        for name, value in list(cell.slots.items()):
            if (changed := renewed(value)) is not value:
                m.set(cell, name, changed)


@functools.cache
def _translator(library: Library) -> Callable[[str], str]:
    words = {"swapaxes": "swapaxes"} | dict(library.wording)
    phrases = "|".join(map(re.escape, sorted(words, key=len, reverse=True)))
    pattern = re.compile(rf"(?:(?<!\w)|(?=\W))(?:{phrases})(?:(?!\w)|(?<=\W))")
    return lambda text: pattern.sub(lambda found: words[found[0]], text)


def _is_blank_run(dim: object) -> bool:
    return type(dim) is Run and not dim.name
