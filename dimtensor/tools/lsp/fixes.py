"""Quick fixes. Each is offered only if a check of the edited text bears it out."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from dimtensor.analysis.findings import Finding, Remedy, Report, Span
from dimtensor.analysis.live import LiveProject
from dimtensor.analysis.machine import Machine
from dimtensor.analysis.reading.sources import Source
from dimtensor.analysis.reading.syntax import FUNCTIONS, bound_names, is_named, statements, text_of
from dimtensor.analysis.state.values import Array, External, Module, Value, leaves
from dimtensor.tools.ignores import Ignores
from dimtensor.tools.lsp.drafts import Draft, Edit
from dimtensor.tools.settings import ALWAYS_ON

MAX_REDUCTIONS = 4
"""The most that are tried for one finding, and that one fix changes."""
MAX_STATEMENT_LINES = 100

_REDUCTIONS = re.compile(
    r"(nan)?(sum|mean|prod|std|var|median|quantile|percentile|(a|arg)?(max|min))"
    r"|(vector_)?norm|logsumexp|average|any|all|ptp|count_nonzero"
)
_TRAILERS = (ast.Name, ast.Attribute, ast.Subscript, ast.Call)
_IGNORE_LIST = re.compile(r"#\s*dimtensor:\s*ignore\s*\[[^\]]*[^\]\s,]")
_TENSOR, _MODULE = "tensor", "module"


class Fix(NamedTuple):
    title: str
    edits: Sequence[Edit]


def ignoring(draft: Draft, finding: Finding) -> Fix | None:
    """A comment on the first line of the finding's statement that can hold one."""
    at, lines = finding.span, draft.texts[finding.span.cell].lines
    ends = range(at.line, min(at.line + MAX_STATEMENT_LINES, len(lines) + 1))
    for line in () if finding.code in ALWAYS_ON else ends:
        text = lines[line - 1]
        edit = Edit.at(at.cell, line, len(text) + 1, f"  # dimtensor: ignore[{finding.code}]")
        if listed := _IGNORE_LIST.search(text):
            edit = Edit.at(at.cell, line, listed.end() + 1, f", {finding.code}")
        source = draft.edited([edit])
        if source and len(source.broken) == len(draft.unparsed) and Ignores(source).covers(finding):
            return Fix(f"Ignore {finding.code} on this line", [edit])
    return None


def mending(project: LiveProject, draft: Draft, finding: Finding) -> Fix | None:
    """The edit that a finding's message advises."""
    assert draft.source is not None
    source, place = draft.source, (finding.span.cell, finding.span.line)

    def check(edits: Sequence[Edit]) -> Report | None:
        if (edited := draft.edited(edits)) is None:
            return None
        return project.sketch(edited, [place], _kind, whole=True).report

    before = project.sketch(source, [place], _kind, whole=True).report
    own = next((one for one in before.remedies if _key(one) == _key(finding)), None)
    if own is None or not (operand := _operand(source, own.span, before.remedies[own], before)):
        return None
    remedy, others = before.remedies[own], set(map(_key, before.findings)) - {_key(own)}

    def new_findings(after: Report | None) -> list[Finding]:
        """An edit that only makes a tensor unknown has mended nothing."""
        if after is None or _tensors(after) < _tensors(before):
            return [own]
        return [one for one in after.findings if _key(one) not in others]

    def with_keyword(operand: ast.expr, edits: list[Edit]) -> list[Edit] | None:
        """One reduction that lacks it can hide the next, as a mean does the variance."""
        found = []
        for call in [*_reductions(source, operand)][:MAX_REDUCTIONS]:
            if (edit := _setting(source, call, remedy.keyword)) and edit not in edits:
                left = new_findings(after := check(more := [*edits, edit]))
                if not left:
                    found.append(more)
                elif after and len(more) < MAX_REDUCTIONS and left[0] in after.remedies:
                    node = _operator_on(source, left[0], more, after.remedies[left[0]])
                    if node and node is not operand and (longer := with_keyword(node, more)):
                        found.append(longer)
        return found[0] if len(found) == 1 else None

    if remedy.keyword and (edits := with_keyword(operand, [])):
        return Fix(f"Add {remedy.keyword}=True", edits)
    for fix in _suffixes(source, operand, remedy.suffix) if remedy.suffix else ():
        if not new_findings(check(fix.edits)):
            return fix
    return None


def _key(finding: Finding) -> tuple[int | None, int, str]:
    """What the edits here leave as it is."""
    return finding.span.cell, finding.span.line, finding.code


def _kind(m: Machine, node: ast.AST, value: Value) -> str | None:
    kinds = set(map(type, leaves(value)))
    return _TENSOR if Array in kinds else _MODULE if kinds & {External, Module} else None


def _tensors(report: Report) -> int:
    return sum(_TENSOR in kinds for kinds in report.values.values())


def _nodes_on(source: Source, span: Span) -> Iterator[Any]:
    line = source.line_number(span.cell, span.line)
    around = (s for s in source.tree.body if s.lineno <= line <= (s.end_lineno or 0))
    return (n for s in around for n in ast.walk(s) if getattr(n, "lineno", None) == line)


def _operand(source: Source, span: Span, remedy: Remedy, report: Report) -> ast.expr | None:
    node = next(
        (n for n in _nodes_on(source, span) if _operands(n) and source.span(n) == span), None
    )
    operands = _operands(node)
    if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
        is_function = _MODULE in report.values.get(source.span(node.func.value), ())
        operands = [node.func.value] * (not is_function) + operands
    is_plain = remedy.operand < len(operands) and ast.Starred not in map(type, operands[:1])
    return operands[remedy.operand] if is_plain else None


def _operands(node: ast.AST | None) -> list[ast.expr]:
    match node:
        case ast.BinOp(left=left, right=right) | ast.AugAssign(target=left, value=right):
            return [left, right]
        case ast.Compare(left=left, comparators=[right]):
            return [left, right]
        case ast.Call():
            return [*node.args, *(keyword.value for keyword in node.keywords)]
    return []


def _operator_on(
    source: Source, finding: Finding, edits: Sequence[Edit], remedy: Remedy
) -> ast.expr | None:
    """The operand that a finding in the edited text is about, in the text before the edits."""

    def moved(line: int, column: int) -> int:
        earlier = [e for e in edits if (e.span.cell, e.span.line) == (finding.span.cell, line)]
        earlier = [e for e in earlier if e.span.column < column]
        return column + sum(len(e.text) - e.span.end_column + e.span.column for e in earlier)

    for node in _nodes_on(source, finding.span):
        if remedy.keyword and not isinstance(node, ast.Call) and _operands(node):
            at = source.span(node)
            start, end = moved(at.line, at.column), moved(at.end_line, at.end_column)
            if replace(at, column=start, end_column=end) == finding.span:
                return _operands(node)[remedy.operand]
    return None


def _reductions(source: Source, operand: ast.expr) -> Iterator[ast.Call]:
    """Those in an operand, and in the last assignments of the variables that it reads."""
    body: list[ast.stmt] = source.tree.body
    for node in ast.walk(source.tree):
        if isinstance(node, FUNCTIONS) and node.lineno <= operand.lineno <= (node.end_lineno or 0):
            body = node.body
    assignments = [s for s in statements(body) if isinstance(s, ast.Assign | ast.AnnAssign)]
    pending, seen = [operand], set()
    while pending:
        node = pending.pop(0)
        if node in seen:
            continue
        seen.add(node)
        if isinstance(node, ast.Name):
            earlier = [s for s in assignments if (s.end_lineno or 0) < node.lineno]
            pending += [s.value for s in earlier if s.value and node.id in bound_names(s)][-1:]
        elif isinstance(node, ast.Call) and _REDUCTIONS.fullmatch(getattr(node.func, "attr", "")):
            yield node
        else:
            pending += (one for one in ast.iter_child_nodes(node) if isinstance(one, ast.expr))


def _setting(source: Source, call: ast.Call, keyword: str) -> Edit | None:
    for given in call.keywords:
        if given.arg == keyword:
            is_off = isinstance(given.value, ast.Constant) and not given.value.value
            return Edit(source.span(given.value), "True") if is_off else None
    spans = [source.span(argument) for argument in _operands(call)]
    return Edit.after(max(spans), f", {keyword}=True") if spans else None


def _suffixes(source: Source, operand: ast.expr, suffix: str) -> Iterator[Fix]:
    """The ways to write it, the best first."""
    span = source.span(operand)
    if isinstance(operand, ast.Attribute) and operand.attr in ("T", "mT") and suffix == ".mT":
        start = span.end_column - len(operand.attr) - 1
        yield Fix(
            f"Remove .{operand.attr}", [Edit(replace(span, line=span.end_line, column=start), "")]
        )
    if isinstance(operand, ast.Call) and is_named(operand, "contiguous"):
        operand = getattr(operand.func, "value", operand)
        span, suffix = source.span(operand), suffix.removesuffix(".contiguous()")
    title = f"Add {suffix} to {text_of(operand)}"
    if isinstance(operand, _TRAILERS):
        yield Fix(title, [Edit.after(span, suffix)])
        return
    before = source.line_at(span)[: span.column - 1]
    last = source.lines[(operand.end_lineno or 0) - 1][span.end_column - 1 :]
    if re.search(r"(?<![\w)\]])\($", before) and last.startswith(")"):
        yield Fix(title, [Edit.at(span.cell, span.end_line, span.end_column + 1, suffix)])
    else:
        opening = Edit.at(span.cell, span.line, span.column, "(")
        yield Fix(title, [opening, Edit.after(span, f"){suffix}")])
