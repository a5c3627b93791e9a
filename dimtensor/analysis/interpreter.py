"""The interpreter: it sends each node, and each call, to the part that knows it."""

from __future__ import annotations

import ast
import re
from collections.abc import Sequence
from typing import Any

from dimtensor.analysis import checking
from dimtensor.analysis.declared.hints import ClassHint, Signed
from dimtensor.analysis.language import (
    assignments,
    calls,
    changes,
    construction,
    definitions,
    functions,
    objects,
)
from dimtensor.analysis.language.expressions import EVALUATORS
from dimtensor.analysis.language.statements import EXECUTORS
from dimtensor.analysis.libraries import externals
from dimtensor.analysis.machine import MAX_STEPS, Machine, TooLong
from dimtensor.analysis.ops import tensors
from dimtensor.analysis.reading.syntax import text_of
from dimtensor.analysis.state import unknowns
from dimtensor.analysis.state.joins import has_failed
from dimtensor.analysis.state.values import (
    Array,
    Call,
    Choice,
    Class,
    External,
    Function,
    Instance,
    Invalid,
    Native,
    Node,
    Partial,
    Scope,
    Unknown,
    Value,
    leaves,
)
from dimtensor.shapes.spec import Kind

_READERS = ("builtins.", "logging.", "warnings.", "json.", "os.", "numpy.", "torch.", "pprint.")
"""Libraries whose functions leave the lists and dicts that they are given as they are."""


_KEEPS_SHAPE = re.compile(
    r"(^|_)(act|activation|nonlinearity|dropout|drop_path)(_fn|_function)?\d?$"
)


class Interpreter(Machine):
    def evaluate(self, node: Any, scope: Scope) -> Value:
        self.steps += 1
        evaluator = EVALUATORS.get(type(node))
        try:
            return evaluator(self, node, scope) if evaluator else self.unknown("it is not followed")
        except Invalid:
            return self.unknown(f"{text_of(node)} would raise, or is not followed")

    def execute(self, body: Sequence[Any], scope: Scope) -> None:
        for statement in body:
            if self.steps > self.budget + MAX_STEPS:
                raise TooLong
            if executor := EXECUTORS.get(type(statement).__name__):
                if not self.in_callee:
                    self.statement = statement
                executor(self, statement, scope)

    def assign(self, target: Any, value: Value, scope: Scope) -> None:
        assignments.assign(self, target, value, scope)

    def attribute(self, value: Value, name: str, node: Node) -> Value:
        if type(value) is Choice:
            if methods := tensors.method_of_each(self, value, name, node):
                return methods
            return self.each(value, lambda one: objects.attribute(self, one, name, node))
        return objects.attribute(self, value, name, node)

    def define(self, node: Any, scope: Scope) -> Value:
        return definitions.define(self, node, scope)

    def external(self, name: str) -> Value:
        return externals.value_of(name, self)

    def check_nested(self, node: Any, scope: Scope) -> None:
        checking.check_nested(self, node, scope)

    def call(self, callee: Value, call: Call) -> Value:
        cls = type(callee)
        if cls is Partial:
            kwargs = callee.kwargs | call.kwargs if callee.kwargs else call.kwargs
            return self.call(
                callee.function, Call(call.node, (*callee.args, *call.args), kwargs, call.more)
            )
        if cls is Native:
            return callee.apply(self, call)
        if cls is Function:
            return calls.call_function(self, callee, call)
        if cls is Instance:
            return self.call(self.attribute(callee, "__call__", call.node), call)
        if cls is Class or cls is ClassHint:
            return construction.construct(self, callee, call)
        if cls is Choice:
            return self.each(callee, lambda one: self.call(one, call))
        if cls is Signed:
            return calls.call_signed(self, callee, call)
        if cls is Kind:  # a NumPy scalar type
            return self.call(
                self.external("numpy.asarray"), call.passing(call.get(0, default=0), dtype=callee)
            )
        if callee is None:
            raise Invalid
        return self._call_unknown(callee, call)

    def _call_unknown(self, callee: Value, call: Call) -> Value:
        if has_failed(callee):
            return callee
        name = text_of(call.node.func) if isinstance(call.node, ast.Call) else "a function"
        if type(callee) is External:
            package = callee.name.lstrip(".").partition(".")[0]
            reason = f"{callee.name} has no rule"
            if package not in externals.TABLES:
                reason = f"{name} comes from {package}, which has no rules"
        else:
            reason = callee.reason if type(callee) is Unknown else f"{name} is not known"
        if not (type(callee) is External and callee.name.startswith(_READERS)):
            for value in (*call.args, *call.kwargs.values()):
                functions.hand_over(self, value, reason)
        if type(target := call.kwargs.get("namespace")) is Instance:  # as argparse fills one
            changes.forget_attributes(self, target, changes.is_setting, reason)
        if self.exposed and name.endswith(".add_module") and call.args:
            changes.forget_in_models(self, None, call.args[-1])
        if type(callee) is Unknown:
            unknowns.call_method(callee)
        usual = _usual_result(call) if type(callee) is Unknown else None
        return self.unknown(reason) if usual is None else self.likely(usual, self.unknown(reason))


def _usual_result(call: Call) -> Value:
    """What an activation that is chosen by name gives, or a look-up with a function as default."""
    name = getattr(
        function := getattr(call.node, "func", None), "attr", getattr(function, "id", "")
    )
    if name == "get" and len(call.args) == 2 and type(call.args[1]) is Function:
        return call.args[1]
    is_tensor = len(call.args) == 1 and Array in map(type, leaves(call.args[0]))
    return call.args[0] if is_tensor and not call.kwargs and _KEEPS_SHAPE.search(name) else None
