"""How many of the edits that fail when run are flagged by the analysis."""

from __future__ import annotations

import ast
import functools
import json
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from unittest import mock

from benchmarks.analysis import corpus
from benchmarks.analysis.patience import TooSlow, within
from benchmarks.analysis.verdicts import Mutant, Verdicts
from dimtensor.analysis import checking
from dimtensor.analysis.findings import OFF_BY_DEFAULT
from dimtensor.analysis.project import Project
from dimtensor.analysis.reading import loader, sources

MISSED = corpus.CACHE / "missed.json"

_read = functools.lru_cache(maxsize=500)(sources.read)
"""Most of a small check is the parsing of what the file imports."""


def _errors(path: str, content: bytes, line: int = 0, method: str = "") -> set[tuple[int, str]]:
    """The errors in a file, in the definition at a line, or in one method of that."""
    with mock.patch.object(loader, "read", _read), mock.patch.object(checking, "STRICT", True):
        project = Project(corpus.search_path(), {path: content})
        report = project.check_definition(path, line, method) if line else project.check(path)
    errors = [
        one for one in report.findings if one.severity == "error" and one.code not in OFF_BY_DEFAULT
    ]
    return {(one.span.line, one.code) for one in errors}


@functools.cache
def _original_errors(path: str, line: int = 0, method: str = "") -> set[tuple[int, str]]:
    return _errors(path, Path(path).read_bytes(), line, method)


@functools.cache
def _affected(path: str, name: str) -> list[int]:
    """The line of a definition, then those of the others that use it, however indirectly."""
    body = ast.parse(Path(path).read_bytes()).body
    units = [node for node in body if isinstance(node, (ast.FunctionDef, ast.ClassDef))]
    uses = {unit: {n.id for n in ast.walk(unit) if isinstance(n, ast.Name)} for unit in units}
    found = [unit for unit in units if unit.name == name]
    for used in found:
        found += [unit for unit in units if used.name in uses[unit] and unit not in found]
    return [unit.lineno for unit in found]


def new_codes(mutant: Mutant, is_annotated: bool) -> set[str]:
    """The codes of errors that the edited file has, and the original has not.

    For speed, only what the edit can affect is checked, nearest first. In a model, a check of the
    whole file must then find it too, as that has summaries of layers in place of some runs.
    Callers trust a signature with shapes, so an edit beneath one is seen there or nowhere.
    """
    path, (outer, _, method) = mutant.path, mutant.function.partition(".")
    content = mutant.edit.apply(Path(path).read_bytes())
    own, *users = _affected(path, outer)
    steps = [(own, method)] * (method != "__init__")
    if not (is_annotated and steps):
        steps += [(own, "")] * bool(method) + [(line, "") for line in users]
    for line, only in steps:
        errors = _errors(path, content, line, only)
        if errors and (new := errors - _original_errors(path, line, only)):
            if not is_annotated:
                new = _errors(path, content) - _original_errors(path)
            return {code for _, code in new}
    return set()


def describe(mutant: Mutant) -> str:
    edit = mutant.edit
    return (
        f"{mutant.path}:{edit.line}: {mutant.function} [{edit.kind}]\n"
        f"    - {edit.old}\n    + {edit.new}\n    {mutant.failure}"
    )


def run(
    subjects: Mapping[str, Verdicts], show: bool, again: bool, match: str, patience: float
) -> None:
    missed = set(json.loads(MISSED.read_text())) if MISSED.exists() else set()
    results: dict[str, list[tuple[Mutant, bool]]] = {}
    for name, verdicts in subjects.items():
        results[name] = []
        for mutant in verdicts.mutants:
            text = describe(mutant)
            if not re.search(match, text) or (again and text not in missed):
                continue
            try:
                with within(patience):
                    codes = new_codes(mutant, name not in corpus.ALL_MODELS)
            except TooSlow:
                codes = {"slow"}
            except Exception as error:
                error.add_note(f"The analysis failed on {text}")
                raise
            is_flagged = bool(codes - {"slow", "syntax"})
            results[name].append((mutant, is_flagged))
            (missed.discard if is_flagged else missed.add)(text)
            if not is_flagged and (codes or show) and name not in corpus.HELD_OUT:
                print("missed", *(f"({code})" for code in codes), text, flush=True)
        print(
            f"{name}: flagged {_flagged(results[name])}; ran {verdicts.reached} of "
            f"{verdicts.functions} functions, and {verdicts.tried} edits",
            flush=True,
        )
        MISSED.write_text(json.dumps(sorted(missed)))
    groups = {
        "Annotated": corpus.ANNOTATED,
        "Annotated, held out": corpus.HELD_OUT_PACKAGES,
        "Unannotated": corpus.MODELS,
        "Unannotated, held out": corpus.HELD_OUT_MODELS,
    }
    for title, names in groups.items():
        if rows := [row for name in names for row in results.get(name, ())]:
            print(f"\n{title}: flagged {_flagged(rows)}")
            for kind, _ in Counter(mutant.edit.kind for mutant, _ in rows).most_common():
                print(f"  {kind:12} {_flagged([row for row in rows if row[0].edit.kind == kind])}")


def _flagged(rows: Sequence[tuple[Mutant, bool]]) -> str:
    return corpus.share(sum(is_flagged for _, is_flagged in rows), len(rows))
