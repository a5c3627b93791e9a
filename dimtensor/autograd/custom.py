"""Users' own ops, with their gradients."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

from dimtensor.autograd.recipe import CONTEXT, Recipe
from dimtensor.autograd.recording import Recording
from dimtensor.core.access import is_traced, is_tracked
from dimtensor.core.op import ACTIVE, Does, Kwargs, Op
from dimtensor.core.tensor import Tensor, tensor
from dimtensor.core.weights.derived import follow, only_weights
from dimtensor.core.weights.formulas import mapped

F = TypeVar("F", bound=Callable[..., Tensor | tuple[Any, ...]])


def custom_op(**gradients: Callable[..., Tensor | Sequence[Tensor] | None]) -> Callable[[F], F]:
    """Give a function its gradient, which a tape then uses in place of the function's steps.

    Each keyword is a parameter of the function. Its value maps the result's gradient to that
    parameter's, or to None if none flows. It is handed what it names, of `g` (the result's
    gradient), `out` (the result) and the function's parameters. The tape undoes broadcasting.

    The function keeps its type. Its arguments arrive detached, so it may hand them to NumPy.

    >>> @dt.custom_op(x=lambda g, out: g * out)
    ... def exp(x):
    ...     return dt.asarray(np.exp(np.asarray(x)))
    >>> x = dt.zeros((2,))
    >>> with dt.Tape() as tape:
    ...     tape.watch(x)
    ...     loss = exp(x).sum()
    >>> tape.gradients(loss)[x].tolist()
    [1.0, 1.0]
    """

    def define(function: F) -> F:
        name = getattr(function, "__name__", type(function).__name__)
        signature = inspect.signature(function)
        if taken := sorted({*CONTEXT, "out"}.intersection(signature.parameters)):
            raise TypeError(f"{name}: rename its parameter {taken[0]}, a name that gradients use")
        formulas: Any = gradients
        op = Op(name, signature, function, lambda **_: None, Does.ANYTHING, formulas)
        recipe = Recipe(op)

        @functools.wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            recording = ACTIVE.get()
            if recording and is_traced() and is_tracked(args, kwargs):
                return recording.dispatch(op, args, kwargs)  # whole, so that it keeps its gradients
            if not isinstance(recording, Recording) or not recording.open:
                if is_traced() or not only_weights(args, kwargs):
                    return function(*args, **kwargs)
                # Linked as a whole, so that a later tape takes the gradients that it was given.
                result = function(*mapped(args, _bare), **_each(kwargs, _bare))
                return follow(op, args, kwargs, mapped(result, _bare))

            def constant(x: Any) -> Any:
                return recording.detached(_bare(x)) if isinstance(x, Tensor) else x

            result = function(*mapped(args, constant), **_each(kwargs, constant))
            _check_result(name, recording, result)
            arguments = recipe.bind(args, kwargs)
            if tracked := recording.tracked_among(arguments):
                result = mapped(result, _bare)
                recording.record(recipe, arguments, tracked, result)
            return follow(op, args, kwargs, result) if only_weights(args, kwargs) else result

        op.function = call
        return cast(F, call)

    return define


def _check_result(name: str, recording: Recording, result: object) -> None:
    for item in result if isinstance(result, tuple) else (result,):
        if not isinstance(item, Tensor):
            found = type(item).__name__
            raise TypeError(f"{name}: an op returns a tensor or a tuple of them, got {found}")
    if recording.tracks(result):
        raise RuntimeError(
            f"{name}: its result depends on a tracked tensor that is not among its arguments, "
            "whose gradient would be lost; pass that tensor as an argument, or detach it"
        )


def _bare(value: Any) -> Any:
    return tensor(value._data, value.dims) if isinstance(value, Tensor) else value


def _each(kwargs: Kwargs, convert: Callable[[Any], Any]) -> Kwargs:
    return {name: mapped(value, convert) for name, value in kwargs.items()}
