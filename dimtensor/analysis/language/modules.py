"""Names and imports. A global is worked out from its one statement, when it is first read."""

from __future__ import annotations

import ast
import builtins
import collections.abc
import typing
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from dimtensor import dims
from dimtensor.analysis.declared import hints
from dimtensor.analysis.language.changes import PLAIN
from dimtensor.analysis.libraries.natives import NATIVES
from dimtensor.analysis.machine import Machine
from dimtensor.analysis.reading import stores, surveys
from dimtensor.analysis.reading.loader import Loader
from dimtensor.analysis.reading.reads import ATTRIBUTES, INNER_IMPORTS, Part, words_in
from dimtensor.analysis.reading.surveys import ask
from dimtensor.analysis.reading.syntax import DEFINITIONS, bound_names, is_named
from dimtensor.analysis.state.paths import Dead
from dimtensor.analysis.state.values import (
    ITEMS,
    MISSING,
    Array,
    Cell,
    Choice,
    Class,
    Dict,
    External,
    Function,
    Instance,
    List,
    Many,
    Module,
    Native,
    Partial,
    Scope,
    Unknown,
    Value,
    leaves,
)

MAX_STARS = 40
"""The most modules that one name is looked for in, through `import *`."""

_TYPES = {module.__name__: module.__all__ for module in (collections.abc, typing)}
_TYPES["dimtensor"] = dims.__all__
"""The names for annotations that `import *` brings from modules whose source is not read."""

_IMPORTS = (ast.Import, ast.ImportFrom)


@dataclass
class Index:
    """The statements at the top level of a module that bind each name."""

    bindings: dict[str, list[ast.stmt]] = field(default_factory=dict)
    stars: list[ast.ImportFrom] = field(default_factory=list)


def index_of(module: Module) -> Index:
    if Index not in module.cache:
        index = module.cache[Index] = Index()
        if module.source is not None:
            for statement in top_level(module.source.tree.body):
                for name in bound_names(statement):
                    index.bindings.setdefault(name, []).append(statement)
            index.stars = index.bindings.pop("*", [])  # type: ignore[assignment]
    found: Index = module.cache[Index]
    return found


def top_level(body: Sequence[ast.stmt]) -> Iterator[ast.stmt]:
    """Each statement that is in no function or class, less what only run time sees."""
    for statement in body:
        if isinstance(statement, ast.If) and is_named(statement.test, "TYPE_CHECKING"):
            yield from top_level(statement.body)
        elif isinstance(statement, DEFINITIONS):
            yield statement
        else:
            yield statement
            cases = [*getattr(statement, "handlers", ()), *getattr(statement, "cases", ())]
            for part in ("body", "orelse", "finalbody"):
                yield from top_level(getattr(statement, part, ()))
            for case in cases:
                yield from top_level(case.body)


def scope_of(module: Module) -> Scope:
    """The scope of a module's functions. It has no slots, as `lookup` goes on to the globals."""
    if Scope not in module.cache:
        module.cache[Scope] = Scope(module, None, None)
    found: Scope = module.cache[Scope]
    return found


def lookup(m: Machine, name: str, scope: Scope) -> Value:
    inner: Scope | None = scope
    while inner is not None:
        if (value := inner.slots.get(name, MISSING)) is not MISSING:
            return value
        inner = inner.outer
    script, module = m.script, scope.module
    if script is not None and script.module is module and name in script.slots:
        return script.slots[name]
    if (value := global_value(m, module, name)) is not MISSING:
        return _unless_patched(m, module, name, value) if name in m.patched else value
    if hasattr(builtins, name) and not name.startswith("__"):
        return m.external(f"builtins.{name}")
    return m.unknown(f"{name} is not defined where the analysis can see")


def member(m: Machine, module: Module, name: str, reader: Part | None = None) -> Value:
    """An attribute of a module: one of its globals, or a submodule."""
    reader = reader or Part(module, ATTRIBUTES)
    m.loader.reads.note(reader, [Part(module, name)])
    value = global_value(m, module, name, stars=False)
    if value is MISSING or value is _PENDING:
        inner = m.loader.inside(reader, module.folders, name)
        value = _handed(m, inner, reader) if inner else global_value(m, module, name)
    if value is MISSING:
        return m.unknown(f"{module.name} has no {name} in its source")
    return _unless_patched(m, module, name, value) if name in m.patched else value


def _unless_patched(m: Machine, module: Module, name: str, value: Value) -> Value:
    """What the top level changes in place is followed, so there only an assignment counts."""
    owners = m.patched[name]
    is_changed = "" in owners and not m.script and isinstance(value, Cell | Array)
    if is_changed or module.name in owners:
        return Unknown(f"another module changes {module.name}.{name}", name, m.now)
    return value


def _handed(m: Machine, module: Module | External, reader: Part) -> Value:
    """A module as a value. Whoever has it may read any of its attributes."""
    if isinstance(module, Module):
        m.loader.reads.note(reader, [Part(module, ATTRIBUTES)])
    return module


_PENDING = Unknown("its definition refers to itself")


def global_value(m: Machine, module: Module, name: str, stars: bool = True) -> Value:
    if (value := module.values.get(name, MISSING)) is not MISSING:
        return value
    index = index_of(module)
    if name not in index.bindings:
        return _from_stars(m, module, name, set()) if stars and index.stars else MISSING
    note_mentions(m.loader, module, name)
    module.values[name] = _PENDING
    try:
        with m.apart(scope_of(module)) as other:
            value = _work_out(other, module, name, index)
    except Dead:
        value = Unknown(f"the definition of {name} raises")
    finally:
        del module.values[name]
    module.values[name] = aged(value)
    return value


def note_mentions(loader: Loader, module: Module, name: str) -> None:
    """A global depends on those that its statements name, whenever they come to be read."""
    index = index_of(module)
    statements = [s for s in index.bindings[name] if not isinstance(s, _IMPORTS)]
    if statements and module.source is not None:
        words = words_in(module.source, statements)
        names = words if index.stars else words & index.bindings.keys()
        loader.reads.note(Part(module, name), [Part(module, n) for n in (*names, INNER_IMPORTS)])


def _work_out(m: Machine, module: Module, name: str, index: Index) -> Value:
    statements = index.bindings[name]
    statement = statements[-1]
    is_wrapped = _is_wrapped_import(module, statements)
    is_rebound = name in ask(module, surveys.rebound_globals)
    if _are_alternatives(module, statements) and not is_rebound:
        return _one_of(m, module, name, statements)
    if not is_wrapped and (imports := [s for s in statements if isinstance(s, _IMPORTS)]):
        statement = imports[0]  # the others are for when it fails
    elif isinstance(statement, DEFINITIONS) and len(statements) > 1:
        *earlier, _ = statements
        if not all(_is_overload(other) for other in earlier):
            return Unknown(f"{name} has several definitions")
    elif (len(statements) > 1 and not is_wrapped) or is_rebound:
        return Unknown(f"the global {name} is assigned more than once")
    if module.name.startswith("dimtensor.") and any(
        is_named(d, "op") for d in getattr(statement, "decorator_list", ())
    ):
        return m.external(f"{module.name}.{name}")
    if isinstance(statement, DEFINITIONS):
        return m.define(statement, scope_of(module))
    if isinstance(statement, _IMPORTS):
        return dict(imported(m, statement, module, only=name)).get(name, _PENDING)
    if hasattr(statement, "body") or isinstance(statement, ast.Match):
        return Unknown(f"the global {name} is bound by a loop or a block")
    scope = Scope(module, None, None)
    m.execute(statements if is_wrapped else [statement], scope)
    value = scope.slots.get(name, _PENDING)
    steps = ask(module, stores.changes_to, name) if isinstance(value, Cell | Array) else frozenset()
    if type(value) in (List, Dict) and (steps or not value.slots[ITEMS]):
        return Unknown(f"the global {name} is filled as the program runs")
    if (
        value is None
        or (steps if type(value) is Instance else stores.SHAPE in steps)
        or (isinstance(value, PLAIN) and ask(module, stores.assigns_any_global))
        or (isinstance(value, PLAIN) and any(s.lineno > statement.lineno for s in index.stars))
    ):
        return Unknown(f"the global {name} is set as the program runs")
    if type(value) is Instance:
        value.slots["<changed>"] = True  # any of its methods may have run
    return value


def _are_alternatives(module: Module, statements: list[ast.stmt]) -> bool:
    """Whether a name is defined once in each branch of an `if`."""
    return (
        len(statements) == 2
        and any(
            type(one) is ast.If and statements[0] in one.body and statements[1] in one.orelse
            for one in (module.source.tree.body if module.source else ())
        )
        and not any(
            isinstance(one, _IMPORTS) or type(one) in (ast.For, ast.With) for one in statements
        )
    )


def _one_of(m: Machine, module: Module, name: str, statements: list[ast.stmt]) -> Value:
    """If just one of two alternatives is a callable that can be followed, it stands for both."""
    values = []
    for statement in statements:
        m.execute([statement], scope := Scope(module, None, None))
        values.append(scope.slots.get(name))
    known = [value for value in values if isinstance(value, Function | Partial | Native | Class)]
    if len(known) == 2:
        return Choice(m.test(vague=True), known[0], known[1])
    return known[0] if known else Unknown(f"the global {name} is defined in two ways")


def _is_wrapped_import(module: Module, statements: list[ast.stmt]) -> bool:
    """Whether a name is imported, and then always assigned anew, as by `Float = Wrapper(Float)`."""
    first, *later = statements
    body = module.source.tree.body if module.source else []
    is_assigned = bool(later) and all(type(one) is ast.Assign and one in body for one in later)
    return is_assigned and isinstance(first, _IMPORTS)


def _is_overload(statement: ast.stmt) -> bool:
    return any(is_named(d, "overload") for d in getattr(statement, "decorator_list", ()))


def _from_stars(m: Machine, module: Module, name: str, seen: set[Module]) -> Value:
    if ("no star", name) in module.cache:
        return MISSING
    for statement in reversed(index_of(module).stars):
        if len(seen) > MAX_STARS:
            break
        other = m.loader.imported(Part(module, name), statement.module or "", statement.level)
        if isinstance(other, External):
            value = m.external(f"{other.name}.{name}")
            is_kind = other.name == "jaxtyping" and name.rstrip("0123456789") in hints.KINDS
            is_type = is_kind or name in _TYPES.get(other.name, ())
            is_known = is_type or not isinstance(value, External | Unknown)
            if is_known and not hasattr(builtins, name):
                return value
            continue
        m.loader.reads.note(Part(module, name), [Part(other, name)])
        if other not in seen:
            seen.add(other)
            value = global_value(m, other, name, stars=False)
            if value is not MISSING or (value := _from_stars(m, other, name, seen)) is not MISSING:
                return value
    module.cache["no star", name] = True
    return MISSING


def imported(
    m: Machine, statement: ast.Import | ast.ImportFrom, module: Module, only: str = ""
) -> Iterator[tuple[str, Value]]:
    """The names that an import statement binds, and their values."""
    for alias in statement.names:
        name = alias.asname or alias.name.partition(".")[0]
        if name == "*" or only not in ("", name):
            continue
        is_global = statement in index_of(module).bindings.get(name, ())
        reader = Part(module, name if is_global else INNER_IMPORTS)
        if isinstance(statement, ast.Import):
            whole = m.loader.imported(reader, alias.name if alias.asname else name)
            yield name, _handed(m, whole, reader)
            continue
        if not statement.level and (whole_name := f"{statement.module}.{alias.name}") in NATIVES:
            yield name, m.external(whole_name)  # whether or not its package has source
            continue
        source = m.loader.imported(reader, statement.module or "", statement.level)
        if isinstance(source, External):
            yield name, m.external(f"{source.name}.{alias.name}")
        else:
            yield name, member(m, source, alias.name, reader)


def aged(value: Value, born: int = -1) -> Value:
    """Make what a value holds count as older than any open branch, so that writes are undone."""
    pending: list[Any] = [value]
    while pending:
        for item in leaves(pending.pop()):
            if isinstance(item, Cell) and item.born > born:
                item.born = born
                pending += item.slots.values()
            elif isinstance(item, tuple):
                pending += item
            elif type(item) is Many:
                pending.append(item.item)
            elif type(item) is Partial:
                pending += item.args
    return value
