"""Translates between mypy's types and dims.

A Const is a `Literal`, Dyn is `Any`, a symbol is a TypeVar, a subclass of `Dim` or a jaxtyping
`Axis`, and arithmetic is a tree of the classes in `dimtensor/symbolic.pyi`, in normal form.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeGuard

from mypy.maptype import map_instance_to_supertype
from mypy.types import (
    AnyType,
    Instance,
    LiteralType,
    ProperType,
    TupleType,
    Type,
    TypeOfAny,
    TypeVarId,
    TypeVarLikeType,
    TypeVarTupleType,
    TypeVarType,
    UnpackType,
    get_proper_type,
)

from dimtensor.dims import ConstDim, ShapeError
from dimtensor.mypy_plugin.internals import instance, note_of, with_note
from dimtensor.shapes import algebra
from dimtensor.shapes.algebra import Poly
from dimtensor.shapes.rules.basics import product
from dimtensor.shapes.spec import Kind, Run
from dimtensor.shapes.terms import Atom, Floor, Symbol, ordered_terms
from dimtensor.shapes.unknown import UNKNOWN, Extent

STUB = "dimtensor.symbolic"
TENSOR = "dimtensor.core.tensor.Tensor"
INT_TENSOR = "dimtensor.core.tensor.IntTensor"
BOOL_TENSOR = "dimtensor.core.tensor.BoolTensor"
GRADUAL_TENSOR = f"{STUB}.Tensor"
SIZE = f"{STUB}.Size"
SHAPE = f"{STUB}.Shape"
AXIS = f"{STUB}.Axis"
MODULE = "dimtensor.nn.module.Module"
DIM = "dimtensor.dims.Dim"

ARITHMETIC: dict[str, Callable[[Any, Any], Extent]] = {
    f"{STUB}.Add": operator.add,
    f"{STUB}.Sub": operator.sub,
    f"{STUB}.Mul": operator.mul,
    f"{STUB}.Div": algebra.exact_div,
    f"{STUB}.FloorDiv": algebra.floor_div,
}

_NAMELESS = {DIM, "dimtensor.dims.ConstDim", "dimtensor.dims.DynDim", SIZE}
_FACTORS = "<factors>"

Dims = list[Extent | Run]
Variables = Container[TypeVarId]


@dataclass(frozen=True)
class Origin:
    """The key of a symbol or a named run: its type, and whether a call is solving for it."""

    type: ProperType
    free: bool = False

    def __str__(self) -> str:
        """Orders symbols of one name, alike in every run of mypy."""
        if isinstance(self.type, TypeVarLikeType):
            return f"{self.type.id.namespace}{self.free}"
        return self.type.type.fullname if isinstance(self.type, Instance) else ""


_assumed: Mapping[Symbol, Extent] = {}


@contextmanager
def assuming(values: Mapping[Symbol, Extent]) -> Iterator[None]:
    """Read these symbols as those dims, and a run whose symbol is among them as any dims."""
    global _assumed
    before, _assumed = _assumed, values
    try:
        yield
    finally:
        _assumed = before


def _symbol(name: str, origin: Origin) -> Extent:
    dim = algebra.symbol(name, origin)
    return algebra.substitute(dim, _assumed) if _assumed else dim


def dyn() -> AnyType:
    return AnyType(TypeOfAny.special_form)


def is_a(typ: ProperType | None, fullname: str) -> TypeGuard[Instance]:
    """Whether `typ` is an instance of a class or of one derived from it."""
    return isinstance(typ, Instance) and typ.type.has_base(fullname)


def is_plain_tensor(typ: ProperType) -> TypeGuard[Instance]:
    """Whether `typ` is a tensor whose arguments are its dims, unlike a user's subclass."""
    names = (TENSOR, INT_TENSOR, BOOL_TENSOR, GRADUAL_TENSOR)
    return isinstance(typ, Instance) and typ.type.fullname in names


def is_arithmetic(typ: ProperType) -> TypeGuard[Instance]:
    return isinstance(typ, Instance) and typ.type.fullname in ARITHMETIC


def is_named_dim(typ: ProperType) -> TypeGuard[Instance]:
    return is_a(typ, DIM) and typ.type.fullname not in _NAMELESS


def axis_name(typ: ProperType) -> str | None:
    """The name that a jaxtyping `Axis` holds. That of a run begins with a star."""
    if is_a(typ, AXIS) and isinstance(name := get_proper_type(typ.args[0]), LiteralType):
        return str(name.value)
    return None


def axis_type(name: str) -> Instance:
    return instance(AXIS, [LiteralType(name, instance("builtins.str"))])


def evaluate_dim(typ: Type, free: Variables = ()) -> Extent:
    """The dim that a type stands for. A broken `Div` raises `ShapeError`."""
    typ = get_proper_type(typ)
    if isinstance(typ, LiteralType):
        return ConstDim(typ.value) if type(typ.value) is int else UNKNOWN
    if isinstance(typ, TypeVarType):
        return _symbol(typ.name, Origin(typ, typ.id in free))
    if not isinstance(typ, Instance):
        return UNKNOWN
    if typ.last_known_value is not None:
        return evaluate_dim(typ.last_known_value)
    if typ.type.fullname == SIZE:
        return evaluate_dim(typ.args[0], free)
    if apply := ARITHMETIC.get(typ.type.fullname):
        a, b = (evaluate_dim(arg, free) for arg in typ.args)
        return _with_factors(_bounded(apply(a, b)), note_of(typ, _FACTORS))
    if name := axis_name(typ):
        return _symbol(name, Origin(typ))
    if is_named_dim(typ):
        return _symbol(typ.type.name, Origin(Instance(typ.type, typ.args)))
    return UNKNOWN


def _bounded(dim: Extent) -> Extent:
    return UNKNOWN if isinstance(dim, int) and abs(dim) > algebra.MAX_COEFFICIENT else dim


def _with_factors(dim: Extent, note: ProperType | None) -> Extent:
    if not isinstance(note, TupleType):
        return dim
    factors = [read_dim(item) for item in note.items]
    # mypy substitutes type variables in the type but not in its note, which is then out of date.
    return algebra.merged(dim, factors) if product(factors) == dim else dim


def read_dim(typ: Type, free: Variables = ()) -> Extent:
    """The dim that a type stands for, or `UNKNOWN`."""
    try:
        return evaluate_dim(typ, free)
    except ShapeError:  # reported where the sizes that break it were given
        return UNKNOWN


def read_dims(args: Iterable[Type], free: Variables = ()) -> Dims:
    """The dims that type arguments, or the items of a tuple of sizes, stand for."""
    dims: Dims = []
    for arg in args:
        if not isinstance(arg, UnpackType):
            dims.append(read_dim(arg, free))
        elif isinstance(packed := get_proper_type(arg.type), TupleType):
            dims += read_dims(packed.items, free)
        else:
            run = _read_run(packed, free)
            dims.append(Run() if _assumed and Symbol(run.label(), run.key) in _assumed else run)
    return dims


def _read_run(packed: ProperType, free: Variables) -> Run:
    if isinstance(packed, TypeVarTupleType):
        return Run(name=packed.name, key=Origin(packed, packed.id in free))
    if isinstance(packed, Instance) and packed.args:
        item = get_proper_type(packed.args[0])
        if (name := axis_name(item)) and name.startswith("*"):
            return Run(name=name[1:], key=Origin(packed))
    return Run()


def write_dim(dim: Extent) -> Type:
    """The one type that stands for a dim."""
    if isinstance(dim, int):
        return LiteralType(int(dim), instance("builtins.int"))
    if not isinstance(dim, Poly):
        return dyn()
    total: Type | None = None
    for coefficient, powers in ordered_terms(dim.terms):
        top = [_write_atom(atom) for atom, power in powers for _ in range(power)]
        bottom = [_write_atom(atom) for atom, power in powers for _ in range(-power)]
        if abs(coefficient.numerator) != 1 or not top:
            top.insert(0, write_dim(abs(coefficient.numerator)))
        if coefficient.denominator != 1:
            bottom.insert(0, write_dim(coefficient.denominator))
        term = _apply("Div", _product(top), _product(bottom)) if bottom else _product(top)
        if coefficient < 0:
            total = _apply("Sub", write_dim(0) if total is None else total, term)
        else:
            total = term if total is None else _apply("Add", total, term)
    written = get_proper_type(total)
    assert written is not None
    if dim.factors and is_arithmetic(written):
        return with_note(written, _FACTORS, tuple_type(map(write_dim, dim.factors)))
    return written


def _apply(name: str, a: Type, b: Type) -> Type:
    return instance(f"{STUB}.{name}", [a, b])


def _product(factors: list[Type]) -> Type:
    return functools.reduce(functools.partial(_apply, "Mul"), factors)


def _write_atom(atom: Atom) -> Type:
    if isinstance(atom, Symbol):
        return atom.key.type if isinstance(atom.key, Origin) else dyn()
    if isinstance(atom, Floor):
        return _apply("FloorDiv", write_dim(atom.numerator), write_dim(atom.denominator))
    return write_dim(Poly(dict(atom.terms)))


def write_dims(dims: Iterable[Extent | Run]) -> list[Type]:
    """The type arguments that stand for a shape."""
    return [_write_run(dim) if isinstance(dim, Run) else write_dim(dim) for dim in _one_run(dims)]


def _one_run(shape: Iterable[Extent | Run]) -> Dims:
    """A type has room for one run, so several become one that also covers what lies between."""
    dims = list(shape)
    runs = [i for i, dim in enumerate(dims) if isinstance(dim, Run)]
    return dims if len(runs) < 2 else [*dims[: runs[0]], Run(), *dims[runs[-1] + 1 :]]


def _write_run(run: Run) -> UnpackType:
    return UnpackType(run.key.type) if isinstance(run.key, Origin) else any_number_of(dyn())


def any_number_of(item: Type) -> UnpackType:
    return UnpackType(instance("builtins.tuple", [item]))


def tuple_type(items: Iterable[Type]) -> TupleType:
    return TupleType(list(items), instance("builtins.tuple", [dyn()]))


def size_type(dim: Extent) -> Instance:
    """The type of an int whose value is `dim`."""
    return instance("builtins.int") if dim is UNKNOWN else instance(SIZE, [write_dim(dim)])


def tensor_type(dims: Sequence[Extent | Run], kind: Kind | None) -> Instance:
    """The type of a tensor. A kind of None is not known, and fits any."""
    names = {None: GRADUAL_TENSOR, Kind.INT: INT_TENSOR, Kind.BOOL: BOOL_TENSOR}
    return instance(names.get(kind, TENSOR), write_dims(dims))


def any_tensor() -> Instance:
    """The type of a tensor of which nothing is known."""
    return tensor_type([Run()], None)


def as_tensor(typ: Type | None) -> Instance | None:
    """`typ` if it is a tensor's, or its bound if it is a type variable for one."""
    proper = get_proper_type(typ)
    if isinstance(proper, TypeVarType):
        proper = get_proper_type(proper.upper_bound)
    return proper if is_a(proper, TENSOR) else None


def dims_of(tensor: Instance, free: Variables = ()) -> Dims:
    if not is_plain_tensor(tensor):
        tensor = map_instance_to_supertype(tensor, instance(TENSOR).type)
    return read_dims(tensor.args, free)


def kind_of(tensor: Instance) -> Kind | None:
    """The kind that a tensor's class tells, or None if it came from untyped code."""
    is_int, is_bool = is_a(tensor, INT_TENSOR), is_a(tensor, BOOL_TENSOR)
    if is_int and is_bool:
        return None
    return Kind.INT if is_int else Kind.BOOL if is_bool else Kind.ANY


def is_any_shape(shape: Dims) -> bool:
    """Whether not even the rank of a shape, or one of its dims, is known."""
    return len(shape) == 1 and isinstance(shape[0], Run) and shape[0].name is None


def is_dynamic(dim: Extent | Run) -> bool:
    """Whether a dim is Dyn, or a run of them."""
    return dim is UNKNOWN or (isinstance(dim, Run) and dim.name is None)
