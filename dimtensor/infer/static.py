"""An op, or a method that forwards to one, as a rule for the analysis to run."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from dimtensor.core.arguments import describe
from dimtensor.core.op import ACTIVE, Args, Kwargs, Op
from dimtensor.core.tensor import CLASSES
from dimtensor.shapes.cases import warnings
from dimtensor.shapes.spec import Run, Spec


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
