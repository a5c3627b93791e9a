"""The way in: checks files, and shares what it has read between them."""

from __future__ import annotations

import ast
import contextlib
import gc
import os
import sys
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

from dimtensor.analysis import checking, recording
from dimtensor.analysis.findings import Finding, Report, Shown
from dimtensor.analysis.interpreter import Interpreter
from dimtensor.analysis.language import modules
from dimtensor.analysis.machine import Problem, Site
from dimtensor.analysis.reading.loader import Loader
from dimtensor.analysis.reading.sources import Source
from dimtensor.analysis.reading.sources import installed_paths as installed_paths
from dimtensor.analysis.reading.syntax import FUNCTIONS
from dimtensor.analysis.state.display import Seen
from dimtensor.analysis.state.values import Module

T = TypeVar("T")

RECURSION_LIMIT = 3000


class Project:
    """Source files that may import each other. Each is read once, so after an edit make another.

    Args:
        paths: Where absolute imports are looked for, after the importing file's own root.
        unsaved: The content to use in place of some files', by absolute path.
    """

    def __init__(
        self, paths: Sequence[str] = (), unsaved: Mapping[str, bytes] | None = None
    ) -> None:
        self._loader = Loader([os.path.abspath(path) for path in paths], unsaved or {})
        self._results: dict[Hashable, tuple[list[Problem], list[Any]]] = {}

    def source(self, path: str | os.PathLike[str]) -> Source | None:
        """A file's text and tree, if it has been parsed."""
        return self._loader.load(os.path.abspath(path)).source

    def check(
        self, path: str | os.PathLike[str], describe: recording.Describe | None = None
    ) -> Report:
        """All that the analysis finds in one file. With `describe`, also `Report.values`."""
        module = self._loader.load(os.path.abspath(path))
        if (source := module.source) is None:
            return Report([self._loader.failures[module.path].finding], read={module.path: None})
        fruitless: dict[Hashable, Any] = {}
        with _room():
            results = _on_one_block(
                lambda: [self._check(module, node, fruitless, describe) for node in _units(source)]
            )
            problems = [p for found, _ in results for p in found if not self._is_repeated(p)]
        findings = {
            (f.span.cell, f.span.line, f.code, _subject(f.message)): f
            for f in map(_finding, reversed(problems))
        }
        seen = [one for _, some in results for one in some]
        shapes = _shapes(source, (one for one in seen if type(one) is Seen))
        ordered = sorted([*source.broken, *findings.values()], key=lambda finding: finding.span)
        report = Report(ordered, shapes, self._loader.reads.files(module))
        if describe:
            notes = recording.by_node(source.tree, (one for one in seen if type(one) is not Seen))
            report.values = {source.span(node): kept for node, kept in notes.items()}
        return report

    def _check(
        self,
        module: Module,
        node: Any,
        fruitless: dict[Hashable, Any],
        describe: recording.Describe | None = None,
    ) -> tuple[list[Problem], list[Any]]:
        """Check the top level of a module, or one of its functions or classes."""
        if describe or node not in self._results:
            m = recording.Recorder(self._loader) if describe else Interpreter(self._loader)
            if describe and isinstance(m, recording.Recorder):
                m.describe = describe
            m.fruitless = fruitless
            if isinstance(node, ast.Module):
                checking.check_script(m, module)
            else:
                checking.check_definition(m, node, modules.scope_of(module))
            problems = [f.what for f in m.faults if f.is_certain()]
            self._results[node] = problems, [one for one in m.shown if type(one) is Seen]
            return problems, m.shown
        return self._results[node]

    def _is_repeated(self, problem: Problem) -> bool:
        """Whether a fault in a callee is there whoever calls it, and so is reported there."""
        return any(
            other.sites[-1].node is problem.sites[-1].node and other.sites[0].node is site.node
            for site in problem.sites[1:]
            for other in self._problems_around(site)
        )

    def _problems_around(self, site: Site) -> list[Problem]:
        source, line = site.module.source, site.node.lineno
        units = (
            [*_units(source)][1:]
            if source and not site.module.name.startswith("dimtensor.")
            else []
        )
        around = [node for node in units if node.lineno <= line <= node.end_lineno]
        return self._check(site.module, around[0], {})[0] if around else []


@contextlib.contextmanager
def _room() -> Iterator[None]:
    """A deep stack, and few collections: syntax trees are many objects, and no garbage."""
    limit, thresholds = sys.getrecursionlimit(), gc.get_threshold()
    sys.setrecursionlimit(max(limit, RECURSION_LIMIT))
    gc.set_threshold(200_000)
    try:
        yield
    finally:
        sys.setrecursionlimit(limit)
        gc.set_threshold(*thresholds)


def _on_one_block(work: Callable[[], T]) -> T:
    """CPython keeps frames in blocks of 16 KB, and maps and unmaps one whenever a call crosses an
    edge, which costs a deep recursion a tenth of its time. A frame of 1 MB gets a block of 2."""
    return work()


_on_one_block.__code__ = _on_one_block.__code__.replace(co_stacksize=2**17)


def _units(source: Source) -> Iterator[Any]:
    yield source.tree
    for statement in modules.top_level(source.tree.body):
        if isinstance(statement, (*FUNCTIONS, ast.ClassDef)):
            yield statement


def _subject(message: str) -> str:
    """A line gets one finding for each op, and one for all that goes wrong in its callees."""
    return "" if message.startswith("in ") else message.partition(": ")[0]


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
            )
        )
    return sorted(shapes, key=lambda shown: shown.span)
