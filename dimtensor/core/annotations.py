"""What `Tensor[Batch, Const[3]]` is at run time, and the dims that it spells."""

from __future__ import annotations

import functools
import types
import typing
from collections.abc import Iterator
from typing import Any, ForwardRef, Literal, TypeVar, TypeVarTuple, get_args, get_origin

import typing_extensions

from dimtensor.dims import Add, ConstDim, Dim, Div, DynDim, FloorDiv, Mul, ShapeError, Size, Sub
from dimtensor.shapes import algebra
from dimtensor.shapes.binding import Bindings
from dimtensor.shapes.spec import Kind, Run, Spec, show_shape
from dimtensor.shapes.unknown import UNKNOWN, Extent

_OPERATORS: dict[Any, Any] = {
    Add: lambda a, b: a + b,
    Sub: lambda a, b: a - b,
    Mul: lambda a, b: a * b,
    Div: algebra.exact_div,
    FloorDiv: algebra.floor_div,
}
_ALIASES = (typing_extensions.TypeAliasType, getattr(typing, "TypeAliasType", ()))
(_ANY_DIMS,) = typing.cast(Any, tuple)[Any, ...]  # *tuple[Any, ...]
_KINDS = {"BoolTensor": Kind.BOOL, "IntTensor": Kind.INT}


class TensorType(type):
    """The class that stands behind one annotation, and whose instances are the tensors that fit.

    beartype drops the arguments of a generic alias and checks against its origin, so the origin
    knows the dims. The annotation itself cannot be this class: `typing` looks for no TypeVars
    inside a class, so `list[Tensor[B, D]]` would not be generic.
    """

    tensor_class: type
    spec: Spec

    def __instancecheck__(cls, value: object) -> bool:
        return not cls.__instancecheck_str__(value)

    def __instancecheck_str__(cls, value: Any) -> str:
        """Why `value` does not fit, or "" if it does. beartype puts this in its message."""
        if not isinstance(value, cls.tensor_class):
            return f"it is {type(value).__name__}, not {cls.tensor_class.__name__}"
        return _mismatch(cls.spec, value._spec)  # type: ignore[attr-defined]

    def __getitem__(cls, params: Any) -> Any:  # `get_type_hints` rebuilds an alias this way
        return subscript(cls.tensor_class, params)


@functools.lru_cache(maxsize=4096)
def _mismatch(wanted: Spec, found: Spec) -> str:
    try:
        Bindings().match_shape(wanted.dims, found.dims)
    except ShapeError as reason:
        return f"{show_shape(found.dims)} is not {show_shape(wanted.dims)}: {reason}"
    return ""


class Annotation(types.GenericAlias):
    """A subscripted tensor class. Other attributes are those of its origin, a `TensorType`."""

    def __instancecheck__(self, value: object) -> bool:
        return isinstance(value, self.__origin__)  # type: ignore[arg-type]

    def __getitem__(self, params: Any) -> Any:
        return subscript(self.tensor_class, super().__getitem__(params).__args__)

    def __mro_entries__(self, bases: Any) -> tuple[type, ...]:
        return (self.tensor_class,)

    def __reduce__(self) -> tuple[Any, ...]:
        return subscript, (self.tensor_class, self.__args__)

    def __eq__(self, other: object) -> bool:
        same_class = isinstance(other, Annotation) and self.tensor_class is other.tensor_class
        return same_class and self.__args__ == get_args(other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return hash((self.tensor_class, self.__args__))


def subscript(cls: type, params: Any) -> Any:
    """`cls[params]`, for `Tensor` and its subclasses."""
    params = params if isinstance(params, tuple) else (params,)
    try:
        return _subscript(cls, params)
    except TypeError:  # if a parameter cannot be hashed, say what is wrong with it
        pattern_of(params)
        raise


@functools.lru_cache(maxsize=4096)
def _subscript(cls: type, params: tuple[Any, ...]) -> Annotation:
    spec = Spec(pattern_of(params), _kind_of(cls))
    attributes = {"tensor_class": cls, "spec": spec, "__module__": "dimtensor"}
    return Annotation(TensorType(cls.__name__, (), attributes), params)


def _kind_of(cls: type) -> Kind:
    return next((_KINDS[c.__name__] for c in cls.__mro__ if c.__name__ in _KINDS), Kind.ANY)


def tensor_type(annotation: Any, base: type) -> TensorType | None:
    """The `TensorType` of an annotation that is `base` or a subclass, subscripted or bare."""
    annotation = unalias(annotation)
    if isinstance(origin := get_origin(annotation), TensorType):
        annotation = subscript(origin.tensor_class, get_args(annotation))
    elif isinstance(annotation, type) and issubclass(annotation, base):
        annotation = subscript(annotation, _ANY_DIMS)
    else:
        return None
    return typing.cast(TensorType, annotation.__origin__)


def unalias(annotation: Any) -> Any:
    """What an alias made by a `type` statement stands for. Anything else is returned as it is."""
    while True:
        alias = get_origin(annotation) or annotation
        if not isinstance(alias, _ALIASES) or alias is Size or alias in _OPERATORS:
            return annotation
        annotation = specialize(alias.__value__, alias.__type_params__, get_args(annotation))


def specialize(hint: Any, declared: tuple[Any, ...], args: tuple[Any, ...]) -> Any:
    """`hint` with `args` in place of the type parameters `declared`. No `args` means any."""
    if not declared:
        return hint
    # Substitute through a tuple, which lists the parameters in the declared order.
    slots = [next(iter(p)) if isinstance(p, TypeVarTuple) else p for p in declared]
    anything = tuple(_ANY_DIMS if isinstance(p, TypeVarTuple) else Any for p in declared)
    return types.GenericAlias(tuple, (*slots, hint))[args or anything].__args__[-1]


def pattern_of(params: tuple[Any, ...]) -> list[Any]:
    """The dims that an annotation's arguments spell, with a `Run` for a variadic."""
    pattern = list(_flatten(params))
    if sum(isinstance(item, Run) for item in pattern) > 1:
        raise TypeError("a shape can have only one variadic part")
    return pattern


def _flatten(params: tuple[Any, ...]) -> Iterator[Extent | Run]:
    for param in params:
        if (inner := unpacked(param)) is None:
            yield dim_of(param)
        elif isinstance(inner, TypeVarTuple):
            yield Run(name=inner.__name__, key=inner)
        elif (items := get_args(inner))[1:] == (...,):
            yield Run(dim_of(items[0]))
        else:
            yield from _flatten(items)


def unpacked(param: Any) -> Any:
    """The TypeVarTuple or the tuple type in `*param`, or None if `param` is not starred."""
    if get_origin(param) in (typing.Unpack, typing_extensions.Unpack):
        return unalias(get_args(param)[0])
    return param if getattr(param, "__unpacked__", False) is True else None


def dim_of(param: Any) -> Extent:
    """The dim that one argument of an annotation spells. Its symbols' keys are what was written."""
    param = unalias(param)
    origin, args = get_origin(param), get_args(param)
    if any(param is dynamic for dynamic in (Any, DynDim, Dim, int)):
        return UNKNOWN
    if origin is Literal and len(args) == 1 and type(args[0]) is int and args[0] >= 0:
        return ConstDim(args[0])
    if origin in _OPERATORS and len(args) == 2:
        dim: Extent = _OPERATORS[origin](*map(dim_of, args))
        return dim
    named = isinstance(param, type) and issubclass(param, Dim) and param is not ConstDim
    if named or isinstance(param, TypeVar):
        return algebra.symbol(param.__name__, param)
    text = param.__forward_arg__ if isinstance(param, ForwardRef) else param
    if isinstance(text, str) and text.isidentifier():  # until it is resolved, it acts as a TypeVar
        return algebra.symbol(text, text)
    raise TypeError(f"{param!r} is not a dim: {_advice(param)}")


def _advice(param: Any) -> str:
    if isinstance(param, Dim) and param.name:
        return f"write the name without a size, {param.name}"
    if isinstance(param, int) and not isinstance(param, bool) and param >= 0:
        return f"write Const[{param}]"
    if param is ...:
        return "for any number of axes write *tuple[Dyn, ...], or unpack a TypeVarTuple"
    if isinstance(param, TypeVarTuple):
        return f"write *{param.__name__}"
    if get_origin(param) is Size:
        return "Size[D] is the type of an int; in a shape, write D"
    return "write Const[n], Dyn, a subclass of Dim, a TypeVar, or arithmetic such as Mul[A, B]"
