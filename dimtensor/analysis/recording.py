"""The interpreter for editors and mypy: it can record every value, and can be stopped."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from dimtensor.analysis.interpreter import Interpreter
from dimtensor.analysis.machine import Machine
from dimtensor.analysis.reading.syntax import parameters
from dimtensor.analysis.state import unknowns
from dimtensor.analysis.state.paths import Dead
from dimtensor.analysis.state.values import MISSING, Scope, Value

Describe = Callable[[Machine, Any, Value], Any]
"""What to keep of the value of a node, or None. Sizes and branches can be resolved only during
this call, which must leave the machine as it is."""


class Overtaken(BaseException):
    """A check has given way to newer work."""


class Noted(NamedTuple):
    """What was kept of one node, on one path."""

    node: ast.AST
    kept: Any


@dataclass
class Allowance:
    """The expressions that a check in a hurry may still evaluate. Then it follows no more calls."""

    steps: float


class Recorder(Interpreter):
    """Its notes go among the shapes that are shown, and so are taken back as those are."""

    describe: Describe | None = None
    is_overtaken: Callable[[], bool] | None = None
    allowance: Allowance | None = None
    """An interpreter that works out a global has none of these, so no value is left half made."""

    def evaluate(self, node: Any, scope: Scope) -> Value:
        if self.allowance:
            self.allowance.steps -= 1
            if self.allowance.steps < 0:
                self.budget = self.limit = self.ceiling = 0
        value = super().evaluate(node, scope)
        if self.describe:
            self.note(node, value)
        return value

    def widen_budget(self) -> None:
        if not (self.allowance and self.allowance.steps < 0):
            super().widen_budget()

    def execute(self, body: Sequence[Any], scope: Scope) -> None:
        if self.is_overtaken and self.is_overtaken():
            raise Overtaken
        if scope is self.script and not self.skipped.isdisjoint(body):
            raise Dead
        if self.describe and (function := scope.function) and function.node.body is body:
            for argument, _ in parameters(function.node.args):
                self.note(argument, scope.slots.get(argument.arg, MISSING))
        super().execute(body, scope)

    def note(self, node: ast.AST, value: Value) -> None:
        if self.describe and self.is_checking and not self.is_guessing and value is not MISSING:
            kept = self.describe(self, node, unknowns.settled(self, self.narrow(value)))
            if kept is not None:
                self.shown.append(Noted(node, kept))


def by_node(notes: Iterable[Noted]) -> dict[Any, list[Any]]:
    """What was kept on each path, but for the nodes of quoted annotations."""
    found: dict[ast.AST, list[Any]] = {}
    for note in notes:
        found.setdefault(note.node, []).append(note.kept)
    return {node: found[node] for node in found if "is_quoted" not in vars(node)}
