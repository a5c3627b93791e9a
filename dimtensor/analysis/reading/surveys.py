"""Questions about a whole file. After an edit they are asked again, to see what it has changed.

A check that reads anything but the statements that it runs has to ask here.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Callable, Hashable
from typing import TypeVar

from dimtensor.analysis.reading.sources import Source
from dimtensor.analysis.reading.syntax import FUNCTIONS, is_named, statements
from dimtensor.analysis.state.values import Module

T = TypeVar("T")

_EMPTY = Source("", "", ast.Module([], []), "")
_WRITES = re.compile(r"(\.\w+)+\s*[-+*]?=[^=]")
_CHANGES = re.compile(
    r"(\[.*\]\s*[-+|]?=[^=]|\.(append|extend|insert|update|setdefault|pop|add|clear|remove)\()"
)
_UNLIKE_ARRAYS = re.compile(
    r"sparse|pandas|xarray|tensorflow|keras|LinearOperator|np\.(as)?mat(rix)?\("
)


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


def has_text(source: Source, text: str) -> bool:
    return text in source.text


def imported_libraries(source: Source) -> set[str]:
    return set(re.findall(r"(?m)^\s*(?:import|from) +(dimtensor|torch|numpy)\b", source.text))


def has_only_arrays(source: Source) -> bool:
    """Whether it never speaks of the things that have a shape but rules of their own."""
    return not _UNLIKE_ARRAYS.search(source.text)


def rebound_globals(source: Source) -> set[str]:
    """The names in `global` statements."""
    lists = re.findall(r"\n[ \t]+global +([\w, ]+)", source.text)
    return {name for names in lists for name in re.findall(r"\w+", names)}


def changes_items(source: Source, name: str) -> bool:
    return _is_followed_by(source.text, name, _CHANGES)


def writes_attributes(source: Source, name: str) -> bool:
    return _is_followed_by(source.text, name, _WRITES)


def _is_followed_by(text: str, name: str, pattern: re.Pattern[str]) -> bool:
    end = 0
    while (start := text.find(name, end)) >= 0:
        end = start + len(name)
        if pattern.match(text, end) and not re.match(r"\w", text[start - 1 : start]):
            return True
    return False


def assigned_members(source: Source) -> set[tuple[str, str]]:
    """Each `Name.attribute` that is assigned to."""
    return set(re.findall(r"(?m)^[ \t]*([A-Z]\w*)\.(\w+) *[-+*]?=(?!=)", source.text))


def assigned_attributes(source: Source) -> set[str]:
    """Those that are assigned other than through `self`."""
    return set(re.findall(r"(?m)^\s*(?!self\.\w+ )[\w.\[\]-]+\.(\w+) *[-+]?= ", source.text))


def overrides(source: Source) -> set[tuple[str, str]]:
    """The name of each base class, with that of each method of its subclasses."""
    return {
        (getattr(base.value if isinstance(base, ast.Subscript) else base, "id", ""), method.name)
        for node in statements(source.tree.body)
        if isinstance(node, ast.ClassDef)
        for base in node.bases
        for method in node.body
        if isinstance(method, FUNCTIONS)
    }


def arguments_of_calls(source: Source, name: str) -> list[dict[int | str | None, str]]:
    """For each call of a name, its arguments by place or keyword. A constant is ""."""
    return [
        {
            key: "" if type(value) is ast.Constant else ast.dump(value)
            for key, value in (*enumerate(node.args), *((k.arg, k.value) for k in node.keywords))
        }
        for node in ast.walk(source.tree)
        if type(node) is ast.Call and is_named(node, name)
    ]


def reads_what_changes(source: Source, node: ast.Assign, around: ast.AST | None) -> bool:
    """Whether a statement after this one assigns a name that its value reads."""
    names = [n for n in ast.walk(around or source.tree) if isinstance(n, ast.Name)]
    later = {n.id for n in names if type(n.ctx) is ast.Store and n.lineno > (node.end_lineno or 0)}
    own = [n for n in ast.walk(node.value) if isinstance(n, ast.Name)]
    return bool(later & {n.id for n in own} - {n.id for n in own if type(n.ctx) is ast.Store})


def annotated_variables(source: Source, function: ast.AST | None) -> dict[str, str]:
    """The annotation of each variable that has one, in a function or at the top level."""
    body = getattr(function or source.tree, "body", None)
    return {
        node.target.id: ast.unparse(node.annotation)
        for node in statements(body if isinstance(body, list) else ())
        if isinstance(node, ast.AnnAssign) and isinstance(node.target, ast.Name)
    }
