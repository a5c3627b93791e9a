"""`@checked`."""

from __future__ import annotations

import dataclasses
import functools
import inspect
import os
import types
from collections.abc import Callable
from typing import Any, TypeVar

from dimtensor.checking.contract import Contract, check_fields
from dimtensor.checking.scope import Scope, enclosing_types

T = TypeVar("T")

# Checking a method reads the instance's attributes, which these would intercept.
_LEFT_ALONE = ("__getattr__", "__getattribute__", "__setattr__", "__delattr__", "__del__")
_AFTER_INIT = ("__post_init__", "__attrs_post_init__")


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
        if _is_generated(cls, name, member):
            setattr(cls, name, _check_fields_after(member))
        elif name in _LEFT_ALONE or name.startswith("__annotate"):
            continue
        elif (wrapped := _check_member(member, cls, local)) is not member:
            setattr(cls, name, wrapped)
    if "__init__" not in vars(cls) and not issubclass(cls, tuple) and inspect.get_annotations(cls):
        for hook in _AFTER_INIT:  # a decorator above this one may yet write the `__init__`
            setattr(cls, hook, _check_fields_in(hook, vars(cls).get(hook)))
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
    if isinstance(member, functools.partialmethod):
        inner = _check_member(member.func, owner, local)
        return functools.partialmethod(inner, *member.args, **member.keywords)
    if isinstance(member, functools.singledispatchmethod):
        for kind, variant in list(member.dispatcher.registry.items()):
            member.dispatcher.register(kind, _check_member(variant, owner, local))
        return member
    wraps = callable(member) and hasattr(member, "__wrapped__")
    if inspect.isfunction(member) or (wraps and owner is None):
        return _check_function(member, owner, local)
    binds = hasattr(type(member), "__get__") and not isinstance(member, _Method)
    if wraps and binds and inspect.isfunction(inspect.unwrap(member)):
        return _Method(member, _check_function(member, owner, local))
    return member


class _Method:
    """A method that is an object, as under `compile` or `lru_cache`. It keeps its attributes."""

    def __init__(self, member: Any, check: Callable[..., Any]) -> None:
        self.__wrapped__, self._check = member, check

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._check(*args, **kwargs)

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "__wrapped__"), name)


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
        if owner and args and takes_self and not isinstance(args[0], owner):
            cls = _namesake(args[0], owner.__module__, owner.__qualname__) or owner  # slots=True
        method = takes_self and _takes_self(function)
        contract = Contract(function, Scope.of(function, cls, names), cls if method else None)
        return contract

    def check(*args: Any, **kwargs: Any) -> Any:
        terms = contract or prepare(args)
        if terms.idle:
            return function(*args, **kwargs)
        passed = terms.enter(args, kwargs)
        if terms.streams:
            args, kwargs = terms.watch(passed, args, kwargs)
        return terms.leave(passed, function(*args, **kwargs), args, kwargs)

    async def check_awaited(*args: Any, **kwargs: Any) -> Any:
        terms = contract or prepare(args)
        passed = terms.enter(args, kwargs)
        if terms.streams:
            args, kwargs = terms.watch(passed, args, kwargs)
        return terms.leave(passed, await function(*args, **kwargs), args, kwargs)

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
    return _namesake(args[0], function.__module__, function.__qualname__.rpartition(".")[0])


def _namesake(instance: Any, *name: str) -> type | None:
    return next((c for c in type(instance).__mro__ if (c.__module__, c.__qualname__) == name), None)


def _is_generated(cls: type, name: str, member: Any) -> bool:
    """Whether a member is the constructor that `dataclass` or `NamedTuple` has written."""
    if name == "__new__":
        return "_fields" in vars(cls) and issubclass(cls, tuple)
    if name != "__init__" or not dataclasses.is_dataclass(cls):
        return False
    code = getattr(inspect.unwrap(member), "__code__", None)
    return code is None or not code.co_qualname.endswith(f"{cls.__name__}.__init__")


def _check_fields_after(build: Callable[..., Any]) -> Callable[..., Any]:
    """A generated constructor lists inherited fields in their own class's TypeVars."""

    @functools.wraps(build)
    def check(first: Any, /, *args: Any, **kwargs: Any) -> Any:
        made = build(first, *args, **kwargs)
        check_fields(first if made is None else made)
        return made

    return check


def _check_fields_in(hook: str, own: Callable[..., None] | None) -> Callable[..., None]:
    """The method `hook`, which runs the class's `own` or the inherited one, and then the check."""

    def check(self: Any, /, *args: Any, **kwargs: Any) -> None:
        if own:
            own(self, *args, **kwargs)
        else:
            holder = next(cls for cls in type(self).__mro__ if vars(cls).get(hook) is check)
            if inherited := getattr(super(holder, self), hook, None):
                inherited(*args, **kwargs)
        check_fields(self)

    return check
