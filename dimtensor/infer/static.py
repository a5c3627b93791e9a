"""Evaluates one call of an op, or of a method that forwards to one, on what mypy knows of it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from dimtensor.core.arguments import describe
from dimtensor.core.op import ACTIVE, Args, Kwargs, Op
from dimtensor.core.tensor import CLASSES
from dimtensor.shapes.cases import Verdict, explore, warnings
from dimtensor.shapes.spec import Run, Spec


def evaluate(function: Callable[..., Any], args: Sequence[Any], kwargs: Kwargs) -> Verdict:
    """Call `function` with each op cut down to its rule.

    The arguments are what rules see (`Spec`, `Kind`, `Poly`, `UNKNOWN`, `SOME_FLOAT`, `SOMETHING`,
    literals, and tuples, lists and slices of those), with a `Run` or a `OneOf` anywhere among them.
    The result is a `Spec`, a tuple of `Spec`s and `Run`s, or None.
    """

    try:
        return explore(as_rule(function), args, kwargs)
    except (TypeError, AttributeError):  # a call that mypy rejects itself, or one that needs data
        return Verdict()


def as_rule(function: Callable[..., Any]) -> Callable[..., Any]:
    """A function of ops, as a rule that takes and returns `Spec`s."""

    def rule(*args: Any, **kwargs: Any) -> Any:
        named = {name: _placeholder(value) for name, value in kwargs.items()}
        token = ACTIVE.set(_RulesOnly())
        try:
            return describe(function(*_placeholder(args), **named))
        finally:
            ACTIVE.reset(token)

    return rule


class _RulesOnly:
    def dispatch(self, op: Op, args: Args, kwargs: Kwargs, /) -> Any:
        noted = warnings() or {}
        earlier = set(noted)
        outputs = op.infer(args, kwargs)
        noted = warnings() or {}
        for code in noted.keys() - earlier:
            described = {name: describe(value) for name, value in op.bind(args, kwargs).items()}
            noted[code] = f"{op.subject(described)}: {noted[code]}"
        return _placeholder(outputs)


def _placeholder(value: Any) -> Any:
    """`value` with a tensor that has no data in place of each spec."""
    if isinstance(value, Spec):
        placeholder: Any = object.__new__(CLASSES[value.kind])
        placeholder._spec = value
        return placeholder
    if isinstance(value, tuple | list) and not any(isinstance(item, Run) for item in value):
        return (list if isinstance(value, list) else tuple)(map(_placeholder, value))
    return value
