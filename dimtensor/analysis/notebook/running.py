"""Runs the top level of a cell, and keeps track of which live values still hold."""

from __future__ import annotations

import ast
import re
import time
import types
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from dimtensor.analysis.declared import hints
from dimtensor.analysis.declared.signatures import signature_of
from dimtensor.analysis.interpreter import Interpreter
from dimtensor.analysis.language import functions, modules
from dimtensor.analysis.machine import Machine
from dimtensor.analysis.notebook import layers
from dimtensor.analysis.notebook.kernel import Kernel
from dimtensor.analysis.notebook.names import has_table
from dimtensor.analysis.reading.syntax import targets
from dimtensor.analysis.state import unknowns
from dimtensor.analysis.state.display import record
from dimtensor.analysis.state.values import (
    CONTENT,
    MISSING,
    Array,
    Call,
    Class,
    Dict,
    External,
    Function,
    Instance,
    List,
    Module,
    Native,
    Node,
    Scope,
    Unknown,
    Value,
    leaves,
)
from dimtensor.shapes.algebra import symbol, symbols
from dimtensor.shapes.unknown import UNKNOWN

_MAGIC = re.compile(r"\s*(?:[\w., ]+=\s*)?%(\w+)")
_HARMLESS = {"cd", "config", "env", "load_ext", "ls", "matplotlib", "pip", "pwd", "time", "timeit"}
"""The magics that are known to rebind no variable."""
_REBINDERS = ("exec", "get_ipython", "globals", "locals")
_OPENERS = ("builtins.setattr", "builtins.vars")


class OutOfTime(BaseException):
    """It ends the whole check, so the guard around each statement must not catch it."""


class Timed(Interpreter):
    deadline = float("inf")
    """In this thread's CPU time."""

    def execute(self, body: Sequence[Any], scope: Scope) -> None:
        if time.thread_time() > self.deadline:
            raise OutOfTime
        super().execute(body, scope)


class Present(Kernel):
    """The kernel as the statements of the cell leave it."""

    def start(self) -> Scope:
        """The cell's variables. Those that it names are there from the start, so that a branch
        or a loop that assigns one knows what it was before."""
        self.main.cache[modules.Index] = modules.Index()  # so statements bind names as they run
        self.scope = Scope(self.main, None, None)
        self.lost: dict[type, str] = {}
        """The kinds of live values that no longer hold, and why."""
        named = {node.id for node in ast.walk(self.script.cell.tree) if type(node) is ast.Name}
        for name in sorted(named | self.rebound):
            if (value := self.variable(name)) is not MISSING:
                self.scope.slots[name] = value
        if any(type(self.namespace.get(name)) is types.GeneratorType for name in named):
            self.lose_track(self.machine, "a generator may change it")
        return self.scope

    def variable(self, name: str) -> Value:
        if name in self.scope.slots:
            return self.scope.slots[name]
        value = super().variable(name)
        reason = self.lost.get(type(value)) or self.lost.get(object)
        return Unknown(reason) if reason and _is_data(value) else value

    def lose_track(self, m: Machine, reason: str) -> None:
        self.lost |= {List: reason, Dict: reason}
        for name, value in list(self.scope.slots.items()):
            unknowns.escape(m, value, reason)
            if name in self.rebound:
                m.set(self.scope, name, m.unknown(reason))

    def lose_all(self, m: Machine, reason: str) -> None:
        self.lost[object] = reason
        for name, value in list(self.scope.slots.items()):
            if _is_data(value):
                m.set(self.scope, name, m.unknown(reason))


def _is_data(value: Value) -> bool:
    """Whether it is not a library's name, which any code that rebinds it leaves as it was."""
    return value is not MISSING and type(value) is not External


class Runner(Timed):
    """A live size is a number, so one that is out of date gives a false error where a symbol
    would not. What code that is not followed could change is therefore forgotten."""

    loader: Any
    entered = 0

    def execute(self, body: Sequence[Any], scope: Scope) -> None:
        for statement in body:
            super().execute([statement], scope)
            for target in targets(statement):
                self._assigned(target, statement, scope)
            if scope is self.script:
                self._after_top_level(statement, scope)

    def _after_top_level(self, statement: ast.stmt, scope: Scope) -> None:
        scope.types.clear()  # `Batch` may be another number in the next annotation
        line = self.loader.script.cell.lines[statement.lineno - 1]
        if (magic := _MAGIC.match(line)) and magic[1] not in _HARMLESS:
            self.loader.lose_all(self, f"%{magic[1]} may have changed it")
        elif line.startswith("%%") and "=" in line:
            self.loader.lose_all(self, "the magic's own code may have changed it")
        elif type(statement) is ast.ImportFrom and statement.names[0].name == "*":
            self.loader.lose_all(self, "import * may have changed it")

    def evaluate(self, node: Any, scope: Scope) -> Value:
        value = super().evaluate(node, scope)
        if type(value) is Class and any(base.name == "dimtensor.Dim" for base in value.order[1:]):
            _make_plain(value)
        is_shown = type(self.statement) is ast.Expr and node is self.statement.value
        if is_shown and any(type(leaf) is Array for leaf in leaves(value)):
            record(self, self.statement, value)  # a cell often ends in what it is to show
        return value

    def attribute(self, value: Value, name: str, node: Node) -> Value:
        if name == "__dict__" or name.startswith("register_forward_"):
            self._hand_over([value], name)
        return super().attribute(value, name, node)

    def _assigned(self, target: Any, statement: ast.stmt, scope: Scope) -> None:
        if type(target) in (ast.Attribute, ast.Subscript) and _is_a_path(target.value):
            with self.quietly():
                holder = self.evaluate(target.value, scope)
            name, is_inner = getattr(target, "attr", ""), type(target.value) is ast.Attribute
            is_replaced = name in ("data", "shape") and type(statement) is ast.Assign
            if is_replaced and is_inner and type(holder) is Array:
                # `rebind` does not find a tensor that a live object has made on demand.
                self.assign(target.value, self.unknown(f"its {name} was assigned"), scope)
            for one in leaves(holder):
                self._write_to(one, name)

    def _write_to(self, holder: Value, name: str) -> None:
        """Forget what an attribute or, without `name`, an item changes besides itself."""
        if type(holder) is Module and name:
            self.loader.assigned.add(name)
        elif type(holder) is Class and holder.node and name:
            holder.members[name] = Unknown(f"{holder.name}.{name} is assigned anew")
        elif type(holder) is Instance and type(holder.slots.get(name)) is Instance:
            unknowns.escape(self, holder.slots.get(CONTENT), f"its {name} was assigned")
        elif type(holder) is Unknown and not name:
            self._hand_over([holder], "an item that is assigned")

    def inside(self, scope: Scope, call: Any = None) -> Any:
        self.entered += 1
        return super().inside(scope, call)

    def call(self, callee: Value, call: Call) -> Value:
        entered, cls = self.entered, type(callee)
        if cls is Native and callee.name.endswith("realize") and len(call.args) == 2:
            call = replace(call, args=(call.args[0], _as_found(*call.args)))
        result = super().call(callee, call)
        if cls is Function and entered == self.entered:
            if not (functions.is_ours(callee) or signature_of(self, callee).has_shapes):
                self._pass_over(callee, call)
        elif cls in (External, Native) and callee.name.removeprefix("builtins.") in _REBINDERS:
            self.loader.lose_all(self, f"{callee.name.rpartition('.')[2]}() may have changed it")
        elif cls is Native and callee.name.endswith((".Module.train", ".Module.eval")):
            mode = callee.name.endswith("train") and call.get(1, "mode", True)
            layers.set_training(self, call.get(0), mode)
        elif cls is External and callee.name == "importlib.reload":
            self.loader.reloaded.add(getattr(call.get(0), "path", ""))
        elif cls in (External, Native) and callee.name in _OPENERS:
            if callee.name.endswith(".vars") or type(call.get(0)) is Unknown:
                self._hand_over(call.args[:1], callee.name.rpartition(".")[2])
        elif cls is Unknown or (cls is External and not has_table(callee.name)):
            whole = callee.derived.get(unknowns.WHOLE) if cls is Unknown else None
            self._hand_over([whole, *call.args, *call.kwargs.values()])
        return result

    def _pass_over(self, function: Function, call: Call) -> None:
        if function.name not in ("forward", "__call__"):
            self._hand_over([*call.args, *call.kwargs.values()], function.name)
            self._hand_over([function], function.name)

    def _hand_over(self, values: Sequence[Value], to: str = "a call that is not followed") -> None:
        kernel, reason = self.loader, f"{to} may change it"
        for value in (leaf for one in values for leaf in leaves(one)):
            kernel.values.forget(value, reason, self.set)
            if type(value) is Function and value.scope.module is kernel.main:
                kernel.lose_track(self, reason)
                for name in {getattr(node, "id", "") for node in ast.walk(value.node)}:
                    kernel.values.forget(kernel.variable(name), reason, self.set)


def _is_a_path(node: ast.expr) -> bool:
    """Whether evaluating an expression once more changes nothing."""
    return not any(type(part) in (ast.Call, ast.NamedExpr) for part in ast.walk(node))


def _make_plain(cls: Class) -> None:
    """Let a named dim be the number that it is given, as the live ones are. In a signature it then
    stands for any one size, as a name in a jaxtyping string does."""
    if "__new__" not in cls.members:
        cls.members["__new__"] = _AS_GIVEN
        cls.cache[hints.SizeHint] = symbol(cls.name, hints.AXIS)


def _as_found(tensor: Value, target: Value) -> Value:
    """The target of `realize`, in which such a dim is the size that it finds."""
    if type(target) is not hints.TensorHint or (dims := target.dims) is None:
        return target
    found = tensor.dims if type(tensor) is Array and not tensor.run else ()
    pairs = zip(dims, found if len(found) == len(dims) else [UNKNOWN] * len(dims), strict=True)
    sizes = (size if any(s.key is hints.AXIS for s in symbols(dim)) else dim for dim, size in pairs)
    return replace(target, dims=tuple(sizes))


_AS_GIVEN = Native("Dim", lambda m, call: call.get(1))
