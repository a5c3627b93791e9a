"""Forgets what code may have changed, where the analysis cannot follow it or tell its target."""

from __future__ import annotations

import ast
import functools
import os
from collections.abc import Callable, Iterator, Mapping

from dimtensor.analysis.machine import Machine
from dimtensor.analysis.reading import stores
from dimtensor.analysis.reading.reads import INNER_IMPORTS, Part
from dimtensor.analysis.reading.surveys import ask
from dimtensor.analysis.reading.syntax import bound_names, statements
from dimtensor.analysis.state import unknowns
from dimtensor.analysis.state.store import Mark
from dimtensor.analysis.state.values import (
    ITEMS,
    MISSING,
    Array,
    Cell,
    Dict,
    Function,
    Instance,
    List,
    Many,
    Module,
    Scope,
    Unknown,
    Value,
    leaves,
)
from dimtensor.shapes.algebra import Poly

PLAIN = (int, bool, float, str, tuple, type(None), Poly)
"""The classes of the values that settings have."""
LISTED = "listed"
"""In `Machine.interned`, the models whose parameters have been handed out."""
OPEN = "<open>"
"""The slot of an object that may have been given any attribute."""


def patched_by(m: Machine, module: Module) -> dict[str, set[str]]:
    """`Machine.patched`, for a file and for the modules beside it that it imports whole."""
    if "patched" not in module.cache:
        reader, folders = Part(module, INNER_IMPORTS), (os.path.dirname(module.path),)
        names = sorted(ask(module, stores.plain_imports))
        beside = [m.loader.inside(reader, folders, name) for name in names]
        module.cache["patched"] = [ask(one, stores.patched) for one in (module, *beside) if one]
    found: dict[str, set[str]] = {}
    for pairs in module.cache["patched"]:
        for owner, name in pairs:
            found.setdefault(name, set()).add(owner)
    return found


def cells_in(value: Value) -> Iterator[Cell]:
    """The objects, lists and dicts that a value is or holds, at any depth."""
    pending, seen = [value], set()
    while pending:
        for one in leaves(pending.pop()):
            if isinstance(one, Cell) and one not in seen:
                seen.add(one)
                pending += one.slots.values()
                yield one
            elif isinstance(one, tuple):
                pending += one
            elif type(one) is Many:
                pending.append(one.item)


def forget_attribute(m: Machine, target: Instance, name: str, reason: str) -> None:
    """The attributes that are made up for an object from elsewhere stand for any value anyway."""
    is_shared = not target.given and any(name in base.members for base in target.cls.order)
    if name in target.slots or is_shared:
        m.set(target, name, Unknown(reason, made_in=m.now))


def forget_attributes(
    m: Machine, target: Instance, may_be: Callable[[str, Value], bool], reason: str
) -> None:
    """After an attribute has been set whose name is not known."""
    for name, value in list(target.slots.items()):
        if type(name) is str and name[:1] != "<":
            is_meant = (may_be(name, leaf) for leaf in leaves(value))
            if value is None or (not target.given and any(is_meant)):
                m.set(target, name, m.unknown(reason))
    if not target.given:
        m.set(target, OPEN, True)


def forget_settings(m: Machine, script: Scope, reason: str) -> None:
    for name, value in list(script.slots.items()):
        if isinstance(value, PLAIN):
            m.set(script, name, Unknown(reason, name, m.now))


def is_setting(name: str, value: Value) -> bool:
    return isinstance(value, (*PLAIN, List))


def stores_of(function: Function) -> frozenset[stores.Path]:
    module = function.scope.module
    if (key := ("stores", function.node)) not in module.cache:
        text = stores.text_of(module.source, function.node) if module.source else ""
        module.cache[key] = frozenset(stores.stores_in(text))
    found: frozenset[stores.Path] = module.cache[key]
    return found


def forget_stores(m: Machine, function: Function, given: Mapping[str, Value], reason: str) -> None:
    """Forget what a function stores in the objects that it is given, and in the variables around
    it. What a method does to its own object is known from the survey of its class."""
    script = m.script if m.script and m.script.module is function.scope.module else None
    objects = (one for name, value in given.items() if name != "self" for one in leaves(value))
    if not (script or function.scope.function) and not any(
        type(one) is Instance and not one.given for one in objects
    ):
        return
    is_local = functools.cache(functools.partial(_is_local, function))
    for root, *steps in stores_of(function):
        scope: Scope | None = function.scope
        while scope is not None and root not in scope.slots:
            scope = scope.outer
        holder = scope or script
        if root in given:
            value = None if root == "self" else given[root]
        elif holder and root in holder.slots and not is_local(root):
            value = holder.slots[root]
        else:
            continue
        forget_store(m, value, steps[-1], reason, is_deep=len(steps) > 1)


def _is_local(function: Function, name: str) -> bool:
    body = function.node.body
    own = [*statements(body)] if isinstance(body, list) else []
    is_declared = any(name in s.names for s in own if isinstance(s, ast.Global | ast.Nonlocal))
    return not is_declared and any(name in bound_names(statement) for statement in own)


def forget_store(m: Machine, value: Value, step: str, reason: str, is_deep: bool) -> None:
    """Forget what the last step of a store changes in a value or, `is_deep`, in its parts."""
    for cell in [*cells_in(value)] if is_deep else leaves(value):
        if step == stores.ITEM and type(cell) in (List, Dict):
            if not is_deep or Instance not in map(type, cells_in(cell)):  # as it holds no layers
                unknowns.escape(m, cell, reason)
        elif step == stores.ANY and type(cell) is Instance:
            forget_attributes(m, cell, is_setting, reason)
        elif type(cell) is Instance:
            forget_attribute(m, cell, step, reason)


def forget_since(m: Machine, mark: Mark, reason: str) -> None:
    """Forget all that has been changed since a mark, in the objects and variables of that time."""
    for cell, key in m.changes(mark):
        if cell.born < mark.clock and cell is not m.known:
            if key is ITEMS:
                unknowns.escape(m, cell, reason)
            elif type(key) is str and key[0] != "<" and cell.slots.get(key) is not MISSING:
                m.set(cell, key, m.unknown(reason))


def forget_in_models(m: Machine, name: Value, new: Value) -> None:
    """An attribute of an unknown object is set. That may be a layer that a model has handed out."""
    reason = "it may be set in a loop over the layers of its model"
    is_layer = any(type(one) is Instance for one in leaves(new))
    for cell in [*cells_in(tuple(m.exposed))]:
        if type(name) is str:
            forget_store(m, cell, name, reason, is_deep=False)
        elif is_layer:  # which stands in the place of one that has no layers inside
            for key, held in list(cell.slots.items()):
                if key is ITEMS and any(map(_is_innermost, cells_in(cell))):
                    unknowns.escape(m, cell, reason)
                elif any(map(_is_innermost, leaves(held))):
                    m.set(cell, key, m.unknown(reason))


def forget_weights(m: Machine, models: Value) -> None:
    for cell in [*cells_in(models)]:
        for name, held in list(cell.slots.items()):
            if type(name) is str and name[0] != "<" and Array in map(type, leaves(held)):
                m.set(cell, name, m.unknown("a loop over its model may resize it"))


def _is_innermost(value: Value) -> bool:
    is_object = type(value) is Instance
    return is_object and any(type(one) is Array for one in value.slots.values())
