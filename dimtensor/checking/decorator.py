"""`@checked`."""

from __future__ import annotations

import dataclasses
import functools
import inspect
import os
from collections.abc import Callable
from typing import Any, TypeVar

from dimtensor.checking.contract import Contract, check_fields
from dimtensor.checking.scope import Scope, enclosing_types

T = TypeVar("T")

# Checking a method reads the instance's attributes, which these would intercept.
_LEFT_ALONE = ("__getattr__", "__getattribute__", "__setattr__", "__delattr__", "__del__")


def checked(target: T, /) -> T:
    """Hold the arguments and the result of a function, or of a class's methods, to their shapes.

    Within a call each TypeVar and each named dim stands for one dim, by DimEq, and arithmetic is
    evaluated. The type parameters of a class are bound by its constructor's arguments. With
    `DIMTENSOR_CHECKED=0` in the environment, `target` is returned as it is.

    >>> from typing import TypeVar
    >>> N = TypeVar("N")
    >>> @dt.checked
    ... def move(x: dt.Tensor[N, dt.Const[3]], by: dt.Tensor[N]) -> dt.Tensor[N, dt.Const[3]]:
    ...     return x + by.reshape(-1, 1)
    >>> move(dt.zeros((2, 3)), dt.zeros(1))
    Traceback (most recent call last):
    dimtensor.dims.ShapeError: move: x (2, 3), by (1,): N is 2 in axis 0 of x, but 1 in axis 0 of by
    """
    if os.environ.get("DIMTENSOR_CHECKED") == "0":
        return target
    if isinstance(target, type):
        _check_class(target)
        return target
    result: T = _check_member(target, None, None)
    if result is target and not hasattr(target, "_checked"):
        raise TypeError(f"checked takes a function, a property or a class, not {target!r}")
    return result


def _check_class(cls: type) -> None:
    local = enclosing_types(cls)
    for name, member in list(vars(cls).items()):
        if name == "__init__" and dataclasses.is_dataclass(cls):
            setattr(cls, name, _check_fields_after(member))
        elif name in _LEFT_ALONE or name.startswith("__annotate"):
            continue
        elif (wrapped := _check_member(member, cls, local)) is not member:
            setattr(cls, name, wrapped)
    builder = next(base for base in cls.__mro__ if "__init__" in vars(base))
    inherited = vars(builder)["__init__"]
    generic = getattr(builder, "__parameters__", ()) and not dataclasses.is_dataclass(builder)
    if generic and (wrapped := _check_member(inherited, builder, local)) is not inherited:
        setattr(cls, "__init__", wrapped)  # noqa: B010  # it binds the instance's dims


def _check_member(member: Any, owner: type | None, local: dict[str, Any] | None) -> Any:
    """The checked form of what may stand in a class body. Anything else is returned as it is."""
    if isinstance(member, staticmethod | classmethod):
        return type(member)(_check_function(member.__func__, owner, local, takes_self=False))
    if isinstance(member, property):
        for part, replace in (("fget", "getter"), ("fset", "setter")):
            if function := getattr(member, part):
                member = getattr(member, replace)(_check_function(function, owner, local))
        return member
    if isinstance(member, functools.cached_property):
        cached = functools.cached_property(_check_function(member.func, owner, local))
        cached.attrname = member.attrname
        return cached
    wraps_function = owner is None and callable(member) and hasattr(member, "__wrapped__")
    if inspect.isfunction(member) or wraps_function:
        return _check_function(member, owner, local)
    return member


def _check_function(
    function: Any, owner: type | None, local: dict[str, Any] | None, *, takes_self: bool = True
) -> Any:
    if getattr(function, "_checked", None) is function:
        return function
    names = enclosing_types(function) if local is None else local
    contract: Contract | None = None

    def prepare(args: tuple[Any, ...]) -> Contract:
        # Done at the first call, when forward references and a method's class exist.
        nonlocal contract
        cls = owner or _class_of(function, args)
        method = takes_self and _takes_self(function)
        contract = Contract(function, Scope.of(function, cls, names), cls if method else None)
        return contract

    def check(*args: Any, **kwargs: Any) -> Any:
        terms = contract or prepare(args)
        if terms.idle:
            return function(*args, **kwargs)
        passed = terms.enter(args, kwargs)
        result = function(*args, **kwargs)
        terms.leave(passed, result)
        return result

    async def check_awaited(*args: Any, **kwargs: Any) -> Any:
        terms = contract or prepare(args)
        passed = terms.enter(args, kwargs)
        result = await function(*args, **kwargs)
        terms.leave(passed, result)
        return result

    wrapper: Any = check_awaited if inspect.iscoroutinefunction(function) else check
    functools.update_wrapper(wrapper, function)
    wrapper._checked = wrapper  # a decorator outside copies this, but is not this
    return wrapper


def _takes_self(function: Any) -> bool:
    first = next(iter(inspect.signature(function).parameters.values()), None)
    return first is not None and first.kind <= first.POSITIONAL_OR_KEYWORD


def _class_of(function: Any, args: tuple[Any, ...]) -> type | None:
    """The class of a method that was decorated alone, found among those of its `self`."""
    first = next(iter(inspect.signature(function).parameters.values()), None)
    if not args or first is None or (first.name != "self" and first.annotation is not first.empty):
        return None
    name = (function.__module__, function.__qualname__.rpartition(".")[0])
    return next((c for c in type(args[0]).__mro__ if (c.__module__, c.__qualname__) == name), None)


def _check_fields_after(init: Callable[..., None]) -> Callable[..., None]:
    """A dataclass's `__init__` lists inherited fields in their own class's TypeVars."""

    @functools.wraps(init)
    def check(self: Any, /, *args: Any, **kwargs: Any) -> None:
        init(self, *args, **kwargs)
        check_fields(self)

    return check
