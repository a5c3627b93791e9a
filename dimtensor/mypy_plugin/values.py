"""Turns the arguments of an op into what its rule sees."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from typing import Any

from mypy.maptype import map_instance_to_supertype
from mypy.nodes import (
    CallExpr,
    ConditionalExpr,
    EllipsisExpr,
    Expression,
    ListComprehension,
    ListExpr,
    MemberExpr,
    OpExpr,
    RefExpr,
    SliceExpr,
    StarExpr,
    TupleExpr,
    UnaryExpr,
)
from mypy.types import (
    AnyType,
    CallableType,
    FunctionLike,
    Instance,
    LiteralType,
    NoneType,
    ProperType,
    TupleType,
    Type,
    TypeType,
    TypeVarType,
    UnpackType,
    get_proper_type,
)

from dimtensor.mypy_plugin import dimtypes as dims
from dimtensor.mypy_plugin.branches import common_tensor, members
from dimtensor.mypy_plugin.dimtypes import as_tensor, is_a
from dimtensor.mypy_plugin.internals import Checker, instance
from dimtensor.mypy_plugin.sizes import int_value, sizes_in, type_value
from dimtensor.mypy_plugin.spelling import Spelling, spelling_of
from dimtensor.shapes.algebra import Negated, Poly
from dimtensor.shapes.cases import OneOf
from dimtensor.shapes.spec import Kind, Pattern, Run, Spec
from dimtensor.shapes.unknown import SOME_COMPLEX, SOME_FLOAT, SOMETHING, UNKNOWN, Opaque

MAX_OPTIONS = 4
"""A union of more tensors than this counts as one, with what they have in common."""
MAX_DEPTH = 8

_SCALAR_KINDS = {
    "builtins.bool": Kind.BOOL,
    "numpy.bool": Kind.BOOL,
    "builtins.int": Kind.INT,
    "numpy.integer": Kind.INT,
    "builtins.float": Kind.FLOAT,
    "numpy.floating": Kind.FLOAT,
    "builtins.complex": Kind.COMPLEX,
    "numpy.complexfloating": Kind.COMPLEX,
}
_SCALARS = {
    Kind.BOOL: OneOf((False, True)),
    Kind.INT: UNKNOWN,
    Kind.FLOAT: SOME_FLOAT,
    Kind.COMPLEX: SOME_COMPLEX,
}


class Reader:
    """Reads arguments. A dtype that came from untyped code is read as the kind `guess`.

    A tensor's axes of size 1 count as written out from the spelling `enough` on.
    """

    def __init__(self, checker: Checker, guess: Kind, enough: Spelling) -> None:
        self._checker = checker
        self._guess, self._enough = guess, enough
        self.guessed = False
        self.spellings: set[Spelling] = set()

    def argument(self, expr: Expression, declared: Type | None = None) -> Any:
        """The value of an expression. Of `Any`, it is whatever the `declared` type allows."""
        checker = self._checker
        if isinstance(expr, TupleExpr):
            return tuple(self._items(expr.items))
        if isinstance(expr, ListExpr):
            return self._items(expr.items)
        if isinstance(expr, ListComprehension):
            return [Run(self.argument(expr.generator.left_expr))]
        if isinstance(expr, SliceExpr):
            return self._slice(expr.begin_index, expr.end_index, expr.stride)
        if isinstance(expr, EllipsisExpr):
            return ...
        if isinstance(expr, ConditionalExpr):
            arms = [arm for arm in (expr.if_expr, expr.else_expr) if checker.known_type(arm)]
            return _one_of([self.argument(arm, declared) for arm in arms])
        typ = checker.type_of(expr)
        if isinstance(typ, AnyType):
            return SOMETHING if declared is None else self._allowed_by(declared)
        if _scalar_kind(typ) is Kind.INT:
            return _plain(int_value(checker, expr))
        if (special := self._from_syntax(expr, typ)) is not None:
            return special
        self.spellings.add(spelling := spelling_of(checker, expr))
        return self.value(typ, spelled=spelling >= self._enough)

    def _from_syntax(self, expr: Expression, typ: ProperType) -> Any:
        """The value of an expression whose form says more than its type, or None."""
        checker = self._checker
        if isinstance(expr, MemberExpr) and expr.name == "dtype":
            if tensor := as_tensor(checker.known_type(expr.expr)):
                return self._kind(dims.kind_of(tensor))
        elif isinstance(expr, OpExpr) and expr.op == "+" and _is_sequence(typ):
            joined = [*self.unpacked(expr.left), *self.unpacked(expr.right)]
            return joined if is_a(typ, "builtins.list") else tuple(joined)
        elif isinstance(expr, CallExpr) and isinstance(expr.callee, RefExpr):
            plain = all(kind.is_positional() for kind in expr.arg_kinds)
            if expr.callee.fullname == "builtins.slice" and plain and 0 < len(expr.args) <= 3:
                return self._slice(*([None, *expr.args] if len(expr.args) == 1 else expr.args))
            if expr.callee.fullname == "builtins.tuple" and plain and len(expr.args) == 1:
                return tuple(self.unpacked(expr.args[0]))
        elif is_a(typ, "builtins.list") and (sizes := sizes_in(checker, expr)) is not None:
            return list(map(_plain, sizes))
        return None

    def unpacked(self, expr: Expression) -> list[Any]:
        """The items that `*expr` gives."""
        value = self.argument(expr)
        return list(value) if isinstance(value, tuple | list) else [Run(SOMETHING)]

    def _items(self, exprs: list[Expression]) -> list[Any]:
        items: list[Any] = []
        for expr in exprs:
            starred = expr.expr if isinstance(expr, StarExpr) else None
            items += self.unpacked(starred) if starred else [self.argument(expr)]
        return items

    def _slice(self, *bounds: Expression | None) -> slice:
        return slice(*(None if bound is None else self._bound(bound) for bound in bounds))

    def _bound(self, expr: Expression) -> Any:
        value = self.argument(expr)
        negated = isinstance(expr, UnaryExpr) and expr.op == "-" and isinstance(value, Poly)
        return Negated(value.terms) if negated else value

    def _allowed_by(self, declared: Type) -> Any:
        options = members(declared)
        if any(as_tensor(option) for option in options):
            return Spec([Run()], self._kind(None))
        if any(is_a(option, "numpy.dtype") for option in options):
            return self._kind(None)
        return self.value(declared)

    def _kind(self, kind: Kind | None) -> Kind:
        self.guessed |= kind is None
        return self._guess if kind is None else kind

    def value(self, typ: Type, *, spelled: bool = False, depth: int = 0) -> Any:
        """The value of any expression of a type."""
        options = members(typ)
        tensors = [tensor for option in options if (tensor := as_tensor(option))]
        ints = [option for option in options if _scalar_kind(option) is Kind.INT]
        rest = [option for option in options if not as_tensor(option) and option not in ints]
        if len(tensors) > MAX_OPTIONS:
            tensors = [common_tensor(tensors)]
        values: list[Any] = [
            Spec(dims.dims_of(tensor), self._kind(dims.kind_of(tensor)), spelled=spelled)
            for tensor in tensors
        ]
        literal = len(ints) <= MAX_OPTIONS and all(isinstance(i, LiteralType) for i in ints)
        values += [_plain(type_value(i)) for i in ints] if literal or len(ints) == 1 else [UNKNOWN]
        return _one_of(values + [self._other(option, depth + 1) for option in rest])

    def _other(self, typ: ProperType, depth: int) -> Any:
        if depth > MAX_DEPTH:
            return SOMETHING
        if isinstance(typ, Instance) and typ.last_known_value is not None:
            typ = typ.last_known_value
        if isinstance(typ, NoneType):
            return None
        if isinstance(typ, LiteralType) and typ.fallback.type.fullname.startswith("builtins."):
            return typ.value
        if isinstance(typ, TypeVarType):
            return self.value(typ.upper_bound, depth=depth)
        if isinstance(typ, TupleType):
            return tuple(self._tuple_item(item, depth) for item in typ.items)
        if isinstance(typ, FunctionLike) and typ.is_type_obj():
            # NumPy's scalar types have constructors that give arrays too.
            scalars = (
                c for c in typ.items if _scalar_kind(get_proper_type(c.ret_type)) is not None
            )
            return self._class(next(scalars, typ.items[0]))
        if isinstance(typ, TypeType):
            return self._kind(_scalar_kind(typ.item))
        return self._instance(typ, depth) if isinstance(typ, Instance) else SOMETHING

    def _tuple_item(self, item: Type, depth: int) -> Any:
        if not isinstance(item, UnpackType):
            return self.value(item, depth=depth)
        packed = get_proper_type(item.type)
        repeated = packed.args[0] if isinstance(packed, Instance) else dims.dyn()
        return Run(self.value(repeated, depth=depth))

    def _class(self, constructor: CallableType) -> Any:
        """A class as an argument is a dtype, or a tensor type to cast to."""
        made = get_proper_type(constructor.ret_type)
        if tensor := as_tensor(made):
            shape = [Run()] if constructor.variables else dims.dims_of(tensor)
            return Pattern(shape, self._kind(dims.kind_of(tensor)))
        kind = _scalar_kind(made)
        return SOMETHING if kind is None else kind

    def _instance(self, typ: Instance, depth: int) -> Any:
        if (kind := _scalar_kind(typ)) is not None:
            return _SCALARS[kind]
        if is_a(typ, "numpy.ndarray"):
            shape, dtype = map(get_proper_type, _as(typ, "numpy.ndarray").args)
            sizes = shape.items if isinstance(shape, TupleType) else [dims.any_number_of(shape)]
            unknown = [Run() if isinstance(size, UnpackType) else UNKNOWN for size in sizes]
            return Spec(unknown, self._dtype(dtype))
        if is_a(typ, "numpy.dtype"):
            return self._dtype(typ)
        if is_a(typ, dims.SHAPE):
            return tuple(map(_plain, dims.read_dims(typ.args)))
        if is_a(typ, "builtins.slice"):
            return slice(*(self.value(_loosened(arg), depth=depth) for arg in typ.args))
        if typ.type.fullname in ("types.EllipsisType", "builtins.ellipsis"):
            return ...
        if _is_sequence(typ):
            item = self.value(_loosened(_as(typ, "typing.Sequence").args[0]), depth=depth)
            return (Run(item),) if is_a(typ, "builtins.tuple") else [Run(item)]
        return SOMETHING

    def _dtype(self, dtype: ProperType) -> Kind:
        scalar = _as(dtype, "numpy.dtype").args[0] if is_a(dtype, "numpy.dtype") else dims.dyn()
        return self._kind(_scalar_kind(get_proper_type(scalar)))


def _as(typ: Instance, base: str) -> Instance:
    return map_instance_to_supertype(typ, instance(base).type)


def _loosened(item: Type) -> Type:
    """The items of a container may have been replaced by any int."""
    return dims.size_type(UNKNOWN) if is_a(get_proper_type(item), dims.DIM) else item


def _is_sequence(typ: ProperType) -> bool:
    if isinstance(typ, TupleType):
        return True
    return is_a(typ, "typing.Sequence") and not is_a(typ, "builtins.str")


def _scalar_kind(typ: ProperType) -> Kind | None:
    base = typ.fallback if isinstance(typ, LiteralType) else typ
    return next((kind for name, kind in _SCALAR_KINDS.items() if is_a(base, name)), None)


def _plain(value: Any) -> Any:
    """A constant as the plain int that the program passes."""
    return int(value) if isinstance(value, int) else value


def _one_of(options: list[Any]) -> Any:
    if not options or any(option is SOMETHING for option in options):
        return SOMETHING
    return options[0] if len(options) == 1 else OneOf(tuple(options))


def frozen(value: Any) -> Hashable:
    """A key that is equal for two values only if a rule cannot tell them apart."""
    cls = type(value).__name__
    if isinstance(value, tuple | list):
        return cls, *map(frozen, value)
    if isinstance(value, Spec):
        return cls, value.kind, value.spelled, *map(frozen, value.dims)
    if isinstance(value, Run):
        return cls, value.name, value.key, frozen(value.item)
    if isinstance(value, OneOf):
        return cls, frozen(value.options)
    if isinstance(value, slice):
        return cls, frozen((value.start, value.stop, value.step))
    if isinstance(value, Poly):
        return cls, value, value.factors
    return id(value) if isinstance(value, Opaque) else (cls, value)


def specs_in(values: Iterable[Any]) -> list[Spec]:
    """The tensors among some values, at any depth."""
    found = []
    for value in values:
        if isinstance(value, Spec):
            found.append(value)
        elif isinstance(value, tuple | list):
            found += specs_in(value)
        elif isinstance(value, OneOf):
            found += specs_in(value.options)
        elif isinstance(value, Run):
            found += specs_in([value.item])
    return found
