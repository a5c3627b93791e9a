"""The values of `def`, `lambda` and `class`, with their decorators."""

from __future__ import annotations

import ast
from typing import Any

from dimtensor.analysis.declared import hinting
from dimtensor.analysis.declared.signatures import signature_of
from dimtensor.analysis.language import classes
from dimtensor.analysis.machine import Machine
from dimtensor.analysis.reading.syntax import FUNCTIONS, is_named, nodes_in, statements
from dimtensor.analysis.state.values import (
    Call,
    Class,
    Function,
    Invalid,
    Scope,
    Unknown,
    Value,
    leaves,
)

_BINDINGS = {"staticmethod": "static", "classmethod": "class"}
_BINDINGS |= dict.fromkeys(("property", "cached_property", "lazy_property"), "property")
_SHAPING = frozenset({"reshape", "view", "stack", "flatten", "squeeze", "unsqueeze", "permute"})
_RESHAPERS = (
    "vmap",
    "pmap",
    "vectorize",
    "contextmanager",
    "fixture",
    "setter",
    "grad",
    "singledispatch",
    "command",
)


def define(m: Machine, node: Any, scope: Scope) -> Value:
    if isinstance(node, ast.ClassDef):
        return class_of(m, node, scope)
    function = function_of(m, node, scope)
    is_inner = scope.function is not None or type(node) is ast.Lambda
    if is_inner and any((*node.args.defaults, *node.args.kw_defaults)):
        for parameter in signature_of(m, function).named:  # variables may change before the call
            if parameter.default is not None:
                parameter._value = m.evaluate(parameter.default, scope)
    value: Value = function
    for decorator in reversed(getattr(node, "decorator_list", ())):
        if not is_named(decorator, *_BINDINGS):
            try:
                with m.quietly():
                    value = m.call(m.evaluate(decorator, scope), Call(decorator, (value,)))
            except Invalid:
                value = m.unknown(f"the decorator of {function.name} is not followed")
    if Unknown in map(type, leaves(value)):  # a decorator that is not followed keeps the shapes
        is_reshaped = any(_may_reshape(m, decorator, scope) for decorator in node.decorator_list)
        return m.unknown(f"a decorator changes {function.name}") if is_reshaped else function
    for leaf in leaves(value):
        if type(leaf) is Function and leaf is not function and leaf.scope.function is not None:
            leaf.binding = function.binding
    return value


def _may_reshape(m: Machine, decorator: ast.expr, scope: Scope) -> bool:
    """Whether a decorator is known to change shapes, or has source that handles them."""
    with m.quietly():
        maker = m.evaluate(getattr(decorator, "func", decorator), scope)
    return (type(maker) is Function and _handles_shapes(maker)) or is_named(decorator, *_RESHAPERS)


def _handles_shapes(function: Function) -> bool:
    cache, key = function.scope.module.cache, ("shaping", function.node)
    if key not in cache:
        attributes = (node for node in nodes_in(function.node) if type(node) is ast.Attribute)
        cache[key] = any(node.attr in _SHAPING for node in attributes)
    return bool(cache[key])


def function_of(m: Machine, node: Any, scope: Scope, alone: bool = False) -> Function:
    """A function without its decorators, and with its overloads unless it is wanted `alone`."""
    owner: Class | None = scope.slots.get(classes.OWNER)
    outer = scope.outer if owner and scope.outer else scope
    function = Function(node, hinting.with_type_parameters(m, node, outer)[0], owner)
    for decorator in getattr(node, "decorator_list", ()):
        function.binding = next(
            (b for name, b in _BINDINGS.items() if is_named(decorator, name)), function.binding
        )
    source = scope.module.source
    if (
        isinstance(node, FUNCTIONS)
        and not alone
        and (not _is_overload(node) or scope.module.path.endswith(".pyi"))
        and source
        and "overload" in source.text
    ):
        body = (
            owner.node.body if owner and owner.node else () if scope.function else source.tree.body
        )
        twins = [s for s in statements(body) if isinstance(s, FUNCTIONS) and s.name == node.name]
        function.overloads = tuple(
            function_of(m, twin, scope, alone=True) for twin in twins if _is_overload(twin)
        )
    return function


def _is_overload(node: ast.FunctionDef | ast.AsyncFunctionDef) -> bool:
    return any(is_named(decorator, "overload") for decorator in node.decorator_list)


def class_of(m: Machine, node: ast.ClassDef, scope: Scope) -> Class:
    """A class. Its decorators are taken to give it back."""
    if scope.function is not None:
        return classes.make_class(m, node, scope)
    cache = scope.module.cache
    if node not in cache:
        cache[node] = classes.make_class(
            m, node, scope.outer if classes.OWNER in scope.slots and scope.outer else scope
        )
    found: Class = cache[node]
    return found
