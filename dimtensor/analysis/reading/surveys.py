"""Questions about a whole file. After an edit they are asked again, to see what it has changed.

A check that reads anything but the statements that it runs has to ask here.
"""

from __future__ import annotations

import ast
import itertools
import re
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

from dimtensor.analysis.reading.sources import Source
from dimtensor.analysis.reading.syntax import is_named, statements
from dimtensor.analysis.state.values import Definition, Module

T = TypeVar("T")

_EMPTY = Source("", "", ast.Module([], []), "")
_UNLIKE_ARRAYS = re.compile(
    r"sparse|pandas|xarray|tensorflow|keras|LinearOperator|np\.(as)?mat(rix)?\("
)

MAX_CALLERS = 3
"""How far up a chain of calls two arguments are traced."""
_CALLABLES = (ast.FunctionDef, ast.ClassDef)


def ask(module: Module, question: Callable[..., T], *about: Hashable) -> T:
    """`question(source, *about)`. The answer must hold no position, and compare by value."""
    if (key := (question, *about)) not in module.answers:
        module.answers[key] = question(module.source or _EMPTY, *about)
    answer: T = module.answers[key]
    return answer


def still_hold(module: Module) -> bool:
    """Whether a module's new source gives the answers that the old one did."""
    source = module.source or _EMPTY
    return all(key[0](source, *key[1:]) == answer for key, answer in module.answers.items())


def _line_starts(source: Source, pattern: str) -> set[Any]:
    """What a pattern finds after any indentation. A newline is found far faster than `^`."""
    return set(re.findall(rf"\n[^\S\n]*+{pattern}", f"\n{source.text}"))


def has_text(source: Source, text: str) -> bool:
    return text in source.text


def imported_libraries(source: Source) -> set[str]:
    lists = _line_starts(source, r"(?:import|from) +([\w.]+(?:(?: +as +\w+)? *, *[\w.]+)*)")
    names = (name for one in lists for name in re.findall(r"(?:^|,) *(\w+)", one))
    return {"dimtensor", "torch", "numpy"}.intersection(names)


def has_only_arrays(source: Source) -> bool:
    """Whether it never speaks of the things that have a shape but rules of their own."""
    return not _UNLIKE_ARRAYS.search(source.text)


def rebound_globals(source: Source) -> set[str]:
    """The names in `global` statements."""
    lists = re.findall(r"\n[ \t]+global +([\w, ]+)", source.text)
    return {name for names in lists for name in re.findall(r"\w+", names)}


def assigned_members(source: Source) -> set[tuple[str, str]]:
    """Each `Name.attribute` that is assigned to."""
    return _line_starts(source, r"([A-Z]\w*)\.(\w+) *[-+*]?=(?!=)")


def assigned_attributes(source: Source) -> set[str]:
    """Those that are assigned other than through `self`."""
    return _line_starts(source, r"(?!self\.\w+ )[\w.\[\]-]+\.(\w+) *[-+]?= ")


def twin_parameters(source: Source, name: str, depth: int = 0) -> frozenset[frozenset[str]]:
    """The pairs of parameters to which every call of a class or a function gives one variable, or
    two that are such a pair of the caller's."""
    own = {node.name: node for node in source.tree.body if isinstance(node, _CALLABLES)}
    if (function := _called(own.get(name))) is None or depth > MAX_CALLERS:
        return frozenset()
    listed = (*function.args.args[function is not own[name] :], *function.args.kwonlyargs)
    found: list[set[frozenset[str]]] = []
    for caller in source.tree.body:
        nodes = [*ast.walk(caller)]
        calls = [n for n in nodes if type(n) is ast.Call and is_named(n, name)]
        if calls:
            stored = {n.id for n in nodes if type(n) is ast.Name and type(n.ctx) is ast.Store}
            passed = twin_parameters(source, getattr(caller, "name", ""), depth + 1)
        for call in calls:
            given = dict(zip((one.arg for one in listed), call.args, strict=False))
            given |= {keyword.arg: keyword.value for keyword in call.keywords if keyword.arg}
            texts = {k: ast.unparse(v) for k, v in given.items() if type(v) is not ast.Constant}
            pairs = itertools.combinations(texts, 2)
            sides = ((frozenset((a, b)), frozenset((texts[a], texts[b]))) for a, b in pairs)
            found.append(
                {k for k, both in sides if len(both) == 1 or (both in passed and not both & stored)}
            )
    return frozenset(set.intersection(*found) if found else ())


def _called(node: ast.stmt | None) -> ast.FunctionDef | None:
    """A function, or the constructor of a class."""
    inside = node.body if type(node) is ast.ClassDef else ()
    found = next((one for one in inside if getattr(one, "name", "") == "__init__"), node)
    return found if isinstance(found, ast.FunctionDef) else None


def reads_what_changes(source: Source, node: ast.Assign, around: ast.AST | None) -> bool:
    """Whether a statement after this one assigns a name that its value reads."""
    names = [n for n in ast.walk(around or source.tree) if isinstance(n, ast.Name)]
    later = {n.id for n in names if type(n.ctx) is ast.Store and n.lineno > (node.end_lineno or 0)}
    own = [n for n in ast.walk(node.value) if isinstance(n, ast.Name)]
    return bool(later & {n.id for n in own} - {n.id for n in own if type(n.ctx) is ast.Store})


def is_read_twice(source: Source, name: str, function: Definition | None) -> bool:
    """Whether a function, or the file, has a name in two places besides its assignment."""
    lines = source.lines[function.lineno - 1 : function.end_lineno] if function else source.lines
    return len(re.findall(rf"\b{name}\b", "\n".join(lines))) > 2


def annotated_variables(source: Source, function: ast.AST | None) -> dict[str, str]:
    """The annotation of each variable that has one, in a function or at the top level."""
    body = getattr(function or source.tree, "body", None)
    return {
        node.target.id: ast.unparse(node.annotation)
        for node in statements(body if isinstance(body, list) else ())
        if isinstance(node, ast.AnnAssign) and isinstance(node.target, ast.Name)
    }
