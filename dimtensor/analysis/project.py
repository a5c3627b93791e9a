"""The way in: checks files, and shares what it has read between them."""

from __future__ import annotations

import ast
import contextlib
import gc
import os
import sys
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from dimtensor.analysis import checking, recording
from dimtensor.analysis.findings import OFF_BY_DEFAULT, Finding, Report, Shown
from dimtensor.analysis.interpreter import Interpreter
from dimtensor.analysis.language import changes, modules
from dimtensor.analysis.machine import Problem, Site
from dimtensor.analysis.reading.loader import Loader
from dimtensor.analysis.reading.sources import Source
from dimtensor.analysis.reading.sources import installed_paths as installed_paths
from dimtensor.analysis.reading.syntax import FUNCTIONS, statements
from dimtensor.analysis.state.display import Seen
from dimtensor.analysis.state.values import Module

T = TypeVar("T")

RECURSION_LIMIT = 3000


class Precedents(dict[Hashable, Any]):
    """The calls that came to nothing in a file, as one of its parts finds and leaves them."""

    def __init__(self, known: Mapping[Hashable, Any]) -> None:
        super().__init__(known)
        self.read: dict[Hashable, Any] = {}
        self.written: dict[Hashable, Any] = {}

    def get(self, key: Hashable, default: Any = None) -> Any:
        self.read.setdefault(key, found := super().get(key))
        return default if found is None else found

    def __setitem__(self, key: Hashable, value: Any) -> None:
        super().__setitem__(key, value)
        self.written[key] = value


class Result(NamedTuple):
    """That of the top level of a module, or of one of its functions or classes."""

    problems: list[Problem]
    shown: list[Any]
    precedents: Precedents
    is_whole: bool

    def holds_with(self, precedents: Mapping[Hashable, Any]) -> bool:
        return all(precedents.get(key) == found for key, found in self.precedents.read.items())


class Project:
    """Source files that may import each other. Each is read once: `LiveProject` follows edits.

    Args:
        paths: Where absolute imports are looked for, after the importing file's own root.
        unsaved: The content to use in place of some files', by absolute path.
    """

    def __init__(
        self, paths: Sequence[str] = (), unsaved: Mapping[str, bytes | str] | None = None
    ) -> None:
        self._loader = Loader([os.path.abspath(path) for path in paths], unsaved or {})
        self._results: defaultdict[Module, dict[Any, Result]] = defaultdict(dict)
        """By unit. One that was checked without the rest of its file is under `(unit,)`."""
        self._leaving_traces: set[str] = set()
        """The files whose top level changes an object that it imports."""

    def source(self, path: str | os.PathLike[str]) -> Source | None:
        """A file's text and tree, if it has been parsed."""
        return self._loader.load(os.path.abspath(path)).source

    def check(
        self, path: str | os.PathLike[str], describe: recording.Describe | None = None
    ) -> Report:
        """All that the analysis finds in one file. With `describe`, also `Report.values`."""
        module = self._loader.load(os.path.abspath(path))
        if module.source is None:
            return Report([self._loader.failures[module.path].finding], read={module.path: None})
        report = with_room(lambda: self._report(module, self._check_file(module, describe)))
        report.read = self._loader.reads.files(module)
        return report

    def release(self, path: str) -> None:
        """Give back the memory of a file's results, as it will not be checked again."""
        self._results.pop(self._loader.load(os.path.abspath(path)), None)

    def check_definition(self, path: str, line: int, method: str = "") -> Report:
        """Check only the function or the class that starts on a line, or one of its methods."""
        module = self._loader.load(os.path.abspath(path))
        if module.source is None:
            return self.check(path)
        units = [unit for unit in units_of(module.source) if getattr(unit, "lineno", 0) == line]
        members = (member for unit in units for member in statements(unit.body))
        others = (one for one in members if isinstance(one, FUNCTIONS) and one.name != method)
        skipped = frozenset(others if method else ())
        return with_room(
            lambda: self._report(module, self._check_units(module, units, None, {}, skipped))
        )

    def _check_file(
        self, module: Module, describe: recording.Describe | None
    ) -> dict[ast.AST, Result]:
        assert module.source is not None
        return self._check_units(module, units_of(module.source), describe, {})

    def _check_units(
        self,
        module: Module,
        units: Iterable[Any],
        describe: recording.Describe | None,
        precedents: dict[Hashable, Any],
        skipped: frozenset[ast.AST] = frozenset(),
    ) -> dict[ast.AST, Result]:
        """What the top level does to an imported object holds for this file, and for no other."""
        kept, results, has_traces = self._results[module], {}, False
        with contextlib.ExitStack() as at_end:
            for unit in units:
                result = kept.get(unit)
                if describe or result is None or not result.holds_with(precedents):
                    m = self._interpreter(describe)
                    m.skipped = skipped
                    if isinstance(unit, ast.Module):
                        at_end.callback(m.undo, m.mark())
                    result = _run(m, module, unit, precedents)
                    if isinstance(unit, ast.Module):
                        self._leaving_traces.discard(module.path)
                        if has_traces := any(cell.born < 0 for cell, _, _ in m.trail):
                            self._leaving_traces.add(module.path)
                            kept.clear()
                    if not (describe or has_traces or skipped):
                        kept[unit] = result
                precedents |= result.precedents.written
                results[unit] = result
        return results

    def _interpreter(self, describe: recording.Describe | None) -> Interpreter:
        if describe is None:
            return Interpreter(self._loader)
        m = recording.Recorder(self._loader)
        m.describe = describe
        return m

    def _report(self, module: Module, results: Mapping[ast.AST, Result]) -> Report:
        source = module.source
        assert source is not None
        problems = [problem for result in results.values() for problem in result.problems]
        found = [(_finding(p), p) for p in problems if not self._is_repeated(p, results)]
        firsts = {
            (f.span.cell, f.span.line, f.code, _subject(f)): (f, p) for f, p in reversed(found)
        }.values()
        findings = sorted([*source.broken, *(f for f, _ in firsts)], key=lambda f: f.span)
        seen = [one for result in results.values() for one in result.shown]
        report = Report(findings, _shapes(source, (one for one in seen if type(one) is Seen)))
        report.remedies = {f: p.remedy for f, p in firsts if p.remedy and len(p.sites) == 1}
        if notes := [one for one in seen if type(one) is not Seen]:
            by_node = recording.by_node(notes)
            report.values = {source.span(node): kept for node, kept in by_node.items()}
        return report

    def _is_repeated(self, problem: Problem, at_hand: Mapping[ast.AST, Result]) -> bool:
        """Whether a fault in a callee is there whoever calls it, and so is reported there."""
        return any(
            other.sites[-1].node is problem.sites[-1].node and other.sites[0].node is site.node
            for site in problem.sites[1:]
            for other in self._problems_around(site, at_hand)
            if _weight(other) >= _weight(problem)
        )

    def _problems_around(self, site: Site, at_hand: Mapping[ast.AST, Result]) -> list[Problem]:
        source, line = site.module.source, site.node.lineno
        if source is None or site.module.name.startswith("dimtensor."):
            return []
        for unit in [*units_of(source)][1:]:
            if unit.lineno <= line <= unit.end_lineno:
                if unit in at_hand and at_hand[unit].is_whole:
                    return at_hand[unit].problems
                kept = self._results[site.module]
                if (unit,) not in kept:
                    kept[unit,] = _run(self._interpreter(None), site.module, unit, {})
                return kept[unit,].problems
        return at_hand[source.tree].problems if source.tree in at_hand else []


def _run(m: Interpreter, module: Module, unit: Any, known: Mapping[Hashable, Any]) -> Result:
    mark = m.mark()
    m.precedents = precedents = Precedents(known)
    m.patched = changes.patched_by(m, module)
    try:
        if isinstance(unit, ast.Module):
            checking.check_script(m, module)
        else:
            checking.check_definition(m, unit, modules.scope_of(module))
    except BaseException:
        m.undo(mark)
        raise
    precedents.clear()
    return Result([f.what for f in m.faults if f.is_certain()], m.shown, precedents, not m.skipped)


def with_room(work: Callable[[], T]) -> T:
    """With a deep stack, and few collections: syntax trees are many objects, and no garbage."""
    limit, thresholds = sys.getrecursionlimit(), gc.get_threshold()
    sys.setrecursionlimit(max(limit, RECURSION_LIMIT))
    gc.set_threshold(200_000)
    try:
        return _on_one_block(work)
    finally:
        sys.setrecursionlimit(limit)
        gc.set_threshold(*thresholds)


def _on_one_block(work: Callable[[], T]) -> T:
    """CPython keeps frames in blocks of 16 KB, and maps and unmaps one whenever a call crosses an
    edge, which costs a deep recursion a tenth of its time. A frame of 1 MB gets a block of 2."""
    return work()


_on_one_block.__code__ = _on_one_block.__code__.replace(co_stacksize=2**17)


def units_of(source: Source) -> Iterator[Any]:
    """What is checked by itself: the top level, and then each function and class in it."""
    yield source.tree
    for statement in modules.top_level(source.tree.body):
        if isinstance(statement, (*FUNCTIONS, ast.ClassDef)):
            yield statement


def _weight(problem: Problem) -> tuple[bool, bool]:
    """A finding that the user may not see, or may put up with, does not stand for a graver one."""
    return problem.code not in OFF_BY_DEFAULT, problem.severity == "error"


def _subject(finding: Finding) -> str:
    """A line gets one finding for each op and each malformed axis string, and one for all that goes
    wrong in its callees."""
    is_in_callee = finding.message.startswith("in ") and finding.message[3] not in "'\""
    return "" if is_in_callee else finding.message.partition(": ")[0]


def _finding(problem: Problem) -> Finding:
    first = problem.sites[0]
    last = [site for site in problem.sites if not site.module.name.startswith("dimtensor.")][-1]
    assert first.module.source is not None
    message = problem.message
    if last is not first and last.module.source is not None:
        span = last.module.source.span(last.node)
        place = f"cell {span.cell}, line {span.line}" if span.cell else f"line {span.line}"
        if last.module is not first.module:
            place = f"{os.path.basename(last.module.path)}:{span.line}"
        name = last.function.name if last.function else None
        if last.function and last.function.owner:
            name = f"{last.function.owner.name}.{name}"
        message = f"in {name} ({place}): {message}"
    return Finding(first.module.source.span(first.node), problem.code, message, problem.severity)


def _shapes(source: Source, seen: Iterable[Seen]) -> list[Shown]:
    """One line for each statement, from all the paths that ran it."""
    by_statement: dict[ast.stmt, list[Seen]] = {}
    for one in seen:
        by_statement.setdefault(one.node, []).append(one)
    shapes = []
    for node, paths in by_statement.items():
        texts = dict.fromkeys(text for one in paths for text in one.texts)
        reason = next((one.reason for one in paths if one.reason), "")
        is_tensor = any(one.is_tensor for one in paths)
        shapes.append(
            Shown(
                source.span(node),
                " | ".join(texts),
                not reason,
                is_tensor,
                reason,
                paths[0].annotated,
                paths[0].each * (len(texts) == 1),
            )
        )
    return sorted(shapes, key=lambda shown: shown.span)
