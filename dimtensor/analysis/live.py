"""A project that outlives edits. It checks again only what they may have changed."""

from __future__ import annotations

import ast
import dataclasses
import math
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from dimtensor.analysis import recording
from dimtensor.analysis.declared.hints import SizeHint
from dimtensor.analysis.findings import Report, Span
from dimtensor.analysis.interpreter import Interpreter
from dimtensor.analysis.language import classes, modules
from dimtensor.analysis.project import Project, Result, units_of, with_room
from dimtensor.analysis.reading import edits, surveys
from dimtensor.analysis.reading.loader import Loader
from dimtensor.analysis.reading.reads import TEXT, Part, words_in
from dimtensor.analysis.reading.sources import Source
from dimtensor.analysis.reading.syntax import FUNCTIONS, first_line, statements
from dimtensor.analysis.state import values
from dimtensor.analysis.state.origins import Standing, origin_of
from dimtensor.analysis.state.values import Class, Module, Scope, Value
from dimtensor.shapes.algebra import Poly, symbols
from dimtensor.shapes.spec import Run

STATEMENTS_AHEAD = 20
"""How far past an edit a sketch runs the top level."""

Place = tuple[int | None, int]
"""A cell, if any, and a line."""


class Sketch(NamedTuple):
    """A report on some parts of a file."""

    report: Report
    covers: Callable[[Span], bool]
    """Whether a stretch of source is in those parts."""
    is_hurried: bool
    """Whether it ran out of steps, and so may lack findings and shapes."""


class LiveProject(Project):
    """After each `update`, `check` gives what a new `Project` would.

    Args:
        is_overtaken: Asked often. If it holds, the check under way raises `recording.Overtaken`,
            and the next one goes on from the last function or class that was finished.
    """

    def __init__(
        self, paths: Sequence[str] = (), is_overtaken: Callable[[], bool] = lambda: False
    ) -> None:
        super().__init__(paths)
        self._is_overtaken = is_overtaken
        self._allowance: recording.Allowance | None = None

    def update(self, unsaved: Mapping[str, bytes | str]) -> set[str]:
        """Take these contents in place of the files', and look for changes on the disk.

        The result is the changed files. A report stays true if it has read none of them.
        """
        loader = self._loader
        earlier, loader.unsaved = loader.unsaved, dict(unsaved)
        files = [module for path, module in loader.modules.items() if path == module.path]
        touched = [
            module
            for module in files
            if unsaved.get(module.path) != earlier.get(module.path)
            or (module.path not in unsaved and loader.is_touched(module.path))
        ]
        ours = {module.path for path, module in loader.modules.items() if path != module.path}
        changed = {module.path for module in touched if self._take_up(module)}
        if changed & ours or loader.is_outdated():
            self._loader = Loader(loader.paths, loader.unsaved)
            self._results.clear()
            return {module.path for module in files}
        return changed

    def sketch(
        self,
        source: Source,
        places: Iterable[Place],
        describe: recording.Describe | None = None,
        whole: bool = False,
        steps: float = math.inf,
    ) -> Sketch:
        """Check just the functions or methods around some lines, in any text of a file.

        With `whole`, all of a class or of the top level is checked. After `steps` expressions,
        calls are not followed. No result is kept. As the rest of the file is left out, `check` may
        now and then differ.
        """
        real = self._loader.load(source.path)
        twin = Module(real.name, real.path, source, real.folders)
        lines = {source.line_number(*place) for place in places}
        _, *units = units_of(source)
        chosen = [unit for unit in units if _holds(unit, lines)]
        inside = _lines_of(chosen)
        top = [s for s in source.tree.body if not isinstance(s, (*FUNCTIONS, ast.ClassDef))]
        hit = [place for place, statement in enumerate(top) if _holds(statement, lines - inside)]
        has_script = bool(hit) or real.path in self._leaving_traces
        skipped = top[hit[-1] + 1 + STATEMENTS_AHEAD :] if hit and not whole else []
        skipped += [
            member
            for unit in chosen
            if isinstance(unit, ast.ClassDef) and not whole
            for member in statements(unit.body)
            if isinstance(member, FUNCTIONS) and member.name not in classes.CONSTRUCTORS
            if not _holds(member, lines)
        ]
        if has_script:
            inside |= _lines_of(top) - _lines_of(units)
        inside -= _lines_of(skipped)

        def covers(span: Span) -> bool:
            return source.line_number(span.cell, span.line) in inside

        def work() -> Report:
            wanted = [source.tree] * has_script + chosen
            known = self._precedents_before(real, getattr(wanted[0], "name", "")) if wanted else {}
            results = self._check_units(twin, wanted, describe, known, frozenset(skipped))
            self._allowance = None  # the report may check parts of other files, which are kept
            return self._report(twin, results)

        self._allowance = allowance = recording.Allowance(steps)
        try:
            return Sketch(with_room(work), covers, allowance.steps < 0)
        finally:
            self._allowance = None
            self._results.pop(twin, None)
            self._loader.reads.drop(twin)

    def _interpreter(self, describe: recording.Describe | None) -> Interpreter:
        m = recording.Recorder(self._loader)
        m.describe, m.is_overtaken, m.allowance = describe, self._is_overtaken, self._allowance
        return m

    def _check_file(
        self, module: Module, describe: recording.Describe | None
    ) -> dict[ast.AST, Result]:
        """Checks add to what is known of the sizes in globals, and that cannot be undone. So if any
        part is checked again, those globals are made anew, and all parts that read them go too."""
        assert module.source is not None
        _, *units = everything = [*units_of(module.source)]
        kept = self._results[module]
        if not describe and all(unit in kept for unit in everything):
            return super()._check_file(module, describe)
        while True:
            self._forget(self._holding_sizes())
            for name in {unit.name for unit in units if unit not in kept}:
                modules.note_mentions(self._loader, module, name)
            earlier = dict(kept)
            results = super()._check_file(module, describe)
            reused = [unit for unit in everything if results[unit] is earlier.get(unit)]
            readers = self._loader.reads.readers_of(self._holding_sizes()).get(module, set())
            if not any(_is_among(unit, readers) for unit in reused):
                return results

    def _precedents_before(self, module: Module, name: str) -> dict[Any, Any]:
        """The calls that had come to nothing when a function or a class was last checked."""
        found: dict[Any, Any] = {}
        for unit in units_of(module.source) if module.source else ():
            if getattr(unit, "name", "") == name:
                break
            if result := self._results[module].get(unit):
                found |= result.precedents.written
        return found

    def _take_up(self, module: Module) -> bool:
        """Read a file again, and forget what depends on its changes, if it has any."""
        old, index = module.source, modules.index_of(module)
        failure = self._loader.failures.get(module.path)
        self._loader.read(module)
        new = module.source
        if old and new and (old.text, old.cells) == (new.text, new.cells):
            module.source = dataclasses.replace(old, digest=new.digest)
            return False
        if not (old or new):
            return not failure or failure.finding != self._loader.failures[module.path].finding
        gone = edits.carry_over(old, new) if old and new else []
        del module.cache[modules.Index]
        before, after = index.bindings, modules.index_of(module).bindings
        names = {name for name in (*before, *after) if before.get(name) != after.get(name)}
        dead = {node for statement in gone for node in ast.walk(statement)}
        for key in [key for key in module.answers if not dead.isdisjoint(key) or key[-1] in names]:
            del module.answers[key]
        stars = modules.index_of(module).stars
        if not (old and new and index.stars == stars and surveys.still_hold(module)):
            names |= {*before, TEXT}
            module.answers.clear()
        elif added := after.keys() - before.keys():
            names |= {name for name, own in after.items() if added & words_in(new, own)}
        for node in dead.intersection(module.cache):
            del module.cache[node]
        self._forget([Part(module, name) for name in (*names, "")])
        for results in self._results.values():
            for key in [key for key, result in results.items() if _is_adrift(result, module)]:
                del results[key]
        return True

    def _forget(self, parts: Iterable[Part]) -> None:
        """Drop the values and the results of some globals, and of all that have read them."""
        for module, names in self._loader.reads.readers_of(parts).items():
            self._loader.reads.drop(module, names)
            bindings = modules.index_of(module).bindings
            stale = [statement for name in names for statement in bindings.get(name, ())]
            for name in names:
                module.values.pop(name, None)
            for key in [key for key in module.cache if key not in (modules.Index, Scope)]:
                if not isinstance(key, ast.AST) or any(
                    _holds(statement, [vars(key)["lineno"]]) for statement in stale
                ):
                    del module.cache[key]
            results = self._results[module]
            for unit in [unit for unit in results if _is_among(unit, names)]:
                del results[unit]

    def _holding_sizes(self) -> list[Part]:
        """The project's globals that hold sizes. Those of installed packages are left alone."""
        found: list[Part] = []
        for path, module in self._loader.modules.items():
            if path == module.path and f"-packages{os.sep}" not in path:
                found += (Part(module, n) for n, value in module.values.items() if _has_size(value))
        return found


def _holds(node: ast.stmt, lines: Iterable[int]) -> bool:
    first, last = first_line(node), node.end_lineno or 0
    return any(first <= line <= last for line in lines)


def _lines_of(nodes: Iterable[ast.stmt]) -> set[int]:
    return {line for node in nodes for line in range(first_line(node), (node.end_lineno or 0) + 1)}


def _is_among(key: Any, names: set[str]) -> bool:
    """Whether a result is that of one of some globals. That of the top level goes with any."""
    unit = key[0] if type(key) is tuple else key
    return bool(names) if type(unit) is ast.Module else unit.name in names


def _is_adrift(result: Result, edited: Module) -> bool:
    """Whether it points into a quoted annotation, whose nodes do not move with their lines."""
    sites = (site for problem in result.problems for site in problem.sites)
    return any(site.module is edited and "is_quoted" in vars(site.node) for site in sites)


def _has_size(value: Value) -> bool:
    pending, seen = [value], set()
    while pending:
        if id(one := pending.pop()) in seen:
            continue
        seen.add(id(one))
        if isinstance(one, Poly | Run):
            parts = [one] if isinstance(one, Run) else symbols(one)
            if any(origin_of(part).standing < Standing.RIGID for part in parts):
                return True
        elif type(one) is Class and SizeHint in one.cache:  # it differs from all others anyway
            for part in symbols(one.cache[SizeHint]):
                origin_of(part).apart.clear()
        pending += _inside(one)
    return False


def _inside(value: Value) -> Iterator[Value]:
    match value:
        case tuple():
            yield from value
        case values.Array():
            yield from value.dims
        case values.Unknown():
            yield from value.derived.values()
        case values.Choice():
            yield from values.leaves(value)
        case values.Many():
            yield from (value.item, value.count)
        case values.Partial():
            yield from (value.function, *value.args, *value.kwargs.values())
        case values.Cell():
            yield from (*value.slots.values(), *getattr(value, "lazy", {}).values())
        case values.Function():
            yield value.scope
            yield from (one._value for one in getattr(value.signature, "named", ()))
        case Class() if value.node:
            yield from value.members.values()
            yield from (
                p._value for kept in value.cache.values() for p in getattr(kept, "named", ())
            )
