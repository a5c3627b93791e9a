"""Runs the rule of an op on what is known of its arguments, and reports what it says."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from typing import Any

from mypy.nodes import (
    ARG_POS,
    ARG_STAR,
    ArgKind,
    Context,
    Expression,
    NameExpr,
)
from mypy.types import (
    Type,
    TypeVarLikeType,
    get_proper_type,
)

from dimtensor.mypy_plugin import codes
from dimtensor.mypy_plugin import dimtypes as dims
from dimtensor.mypy_plugin.dimtypes import Origin, as_tensor
from dimtensor.mypy_plugin.internals import Checker
from dimtensor.mypy_plugin.results import common_result, result_type
from dimtensor.mypy_plugin.shaped import parts
from dimtensor.mypy_plugin.spelling import Spelling, remember
from dimtensor.mypy_plugin.values import Reader, frozen, specs_in
from dimtensor.mypy_plugin.variables import has_unknown_rank, kept_apart, last_value
from dimtensor.shapes.algebra import symbols
from dimtensor.shapes.cases import Verdict
from dimtensor.shapes.spec import Kind, Pattern, Run, Spec, show_shape

MAX_REMEMBERED = 4096

_verdicts: dict[Hashable, Verdict] = {}


@dataclass(frozen=True)
class Argument:
    expr: Expression
    kind: ArgKind = ARG_POS
    name: str | None = None
    declared: Type | None = None


@dataclass
class Outcome:
    """What the rules say of a call. `type` is None where they cannot tell."""

    type: Type | None = None
    error: str | None = None
    warnings: dict[str, str] = field(default_factory=dict)
    spelling: Spelling = Spelling.NONE
    operands: list[Spec] = field(default_factory=list)
    follows_error: bool = False


def run(
    checker: Checker, function: Callable[..., Any], arguments: list[Argument], declared: Type
) -> Outcome:
    """Run a function with rules only. `declared` is the type that it is declared to return."""
    outcomes = []
    for guess in (Kind.ANY, Kind.INT, Kind.BOOL):
        reader = Reader(checker, guess, Spelling.PLAIN)
        outcome = _outcome(function, *_read(reader, arguments), declared)
        if Spelling.EARLIER in reader.spellings:
            lenient = Reader(checker, guess, Spelling.EARLIER)
            _spare(outcome, _outcome(function, *_read(lenient, arguments), declared))
        outcomes.append(outcome)
        if not reader.guessed:
            break
    passed = [outcome for outcome in outcomes if outcome.error is None]
    if not passed:
        return outcomes[0]
    result = common_result([outcome.type for outcome in passed])
    # Its other operands may share an earlier mistake, so the result does not take their dims.
    if result and has_unknown_rank(result) and any(_has_failed(checker, a.expr) for a in arguments):
        return replace(passed[0], type=None, follows_error=True)
    return replace(passed[0], type=result)


def _has_failed(checker: Checker, expr: Expression) -> bool:
    """Whether a tensor has any shape because of an error, in it or in what it was made from."""
    failed = checker.memory.get(Outcome)
    if failed and isinstance(expr, NameExpr):
        return last_value(checker, expr.node, expr.line) in failed
    return bool(failed and expr in failed)


def _read(reader: Reader, arguments: list[Argument]) -> tuple[list[Any], dict[str, Any]]:
    args: list[Any] = []
    kwargs: dict[str, Any] = {}
    for argument in arguments:
        if argument.kind is ARG_STAR:
            args += reader.unpacked(argument.expr)
        elif argument.name is None:
            args.append(reader.argument(argument.expr, argument.declared))
        else:
            kwargs[argument.name] = reader.argument(argument.expr, argument.declared)
    return args, kwargs


def _spare(outcome: Outcome, lenient: Outcome) -> None:
    """Let axes that were written out earlier stretch, unless the result then has an axis twice."""
    outcome.spelling = outcome.spelling or min(lenient.spelling, Spelling.EARLIER)
    tensor = as_tensor(outcome.type)
    shape = dims.dims_of(tensor) if tensor else []
    if not any(
        shape.count(dim) > max(1, *(spec.dims.count(dim) for spec in outcome.operands))
        for dim in shape
        if dim != 1 and not dims.is_dynamic(dim)
    ):
        outcome.warnings = lenient.warnings


def _outcome(
    function: Callable[..., Any], args: list[Any], kwargs: dict[str, Any], declared: Type
) -> Outcome:
    from dimtensor.infer.static import evaluate

    operands = specs_in([*args, *kwargs.values()])
    if name := _type_variable_in(operands):
        hint = "in generic code, pass the sizes: x.realize((n, d))"
        return Outcome(error=f"{name} is a type variable, which has no value at run time; {hint}")
    key = function, frozen(args), frozen(list(kwargs.items()))
    if (verdict := _verdicts.get(key)) is None:
        if len(_verdicts) >= MAX_REMEMBERED:
            _verdicts.clear()
        verdict = _verdicts[key] = evaluate(function, args, kwargs)
    spelled = isinstance(verdict.result, Spec) and verdict.result.spelled
    spelling = Spelling.PLAIN if spelled else Spelling.NONE
    typ = result_type(verdict.result, get_proper_type(declared))
    return Outcome(typ, verdict.error, verdict.warnings, spelling, operands)


def _type_variable_in(operands: list[Spec]) -> str | None:
    """A type variable in a type that is passed as a value."""
    for dim in (dim for spec in operands if isinstance(spec, Pattern) for dim in spec.dims):
        for named in [dim] if isinstance(dim, Run) else sorted(symbols(dim), key=str):
            if isinstance(named.key, Origin) and isinstance(named.key.type, TypeVarLikeType):
                return named.name
    return None


def report(checker: Checker, node: Context, outcome: Outcome, default: Type) -> Type:
    failed: set[Context] = checker.memory.setdefault(Outcome, set())
    (failed.add if outcome.error or outcome.follows_error else failed.discard)(node)
    if outcome.error:
        checker.report(outcome.error, node, codes.SHAPE)
        return default
    for code, message in outcome.warnings.items():
        checker.report(message, node, codes.WARNINGS.get(code, codes.SHAPE))
    remember(checker, node, outcome.spelling)
    result = outcome.type or default
    if checker.is_enabled(codes.DYN):
        _report_dyn(checker, node, outcome.operands, result)
    return kept_apart(checker, node, result)


def _report_dyn(checker: Checker, node: Context, operands: list[Spec], result: Type) -> None:
    """Checking stops where Dyn is first made, and where it is trusted to fit another operand."""
    if any(isinstance(spec, Pattern) for spec in operands):
        return
    dynamic = [spec for spec in operands if any(map(dims.is_dynamic, spec.dims))]
    if dynamic and sum(bool(spec.dims) for spec in operands) > 1:
        shape = show_shape(dynamic[0].dims)
        checker.report(f"only run time checks the operand of shape {shape}", node, codes.DYN)
    elif not dynamic:
        report_new_dyn(checker, node, result)


def report_new_dyn(checker: Checker, node: Context, result: Type) -> None:
    for tensor in filter(None, map(as_tensor, parts(result))):
        if any(map(dims.is_dynamic, shape := dims.dims_of(tensor))):
            message = f"the result has the shape {show_shape(shape)}; realize would name its dims"
            checker.report(message, node, codes.DYN)
