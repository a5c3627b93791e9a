"""Writes one of mypy's types with the dims that the analysis knows, as a user would write it."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from mypy.types import (
    AnyType,
    CallableType,
    Instance,
    ProperType,
    TupleType,
    Type,
    TypeAliasType,
    TypeVarTupleType,
    TypeVarType,
    UnionType,
    get_proper_type,
)

from dimtensor.mypy_plugin import values
from dimtensor.mypy_plugin.erasing import DIM, LINKS, TENSORS, Eraser, groups_of
from dimtensor.mypy_plugin.internals import printed_as
from dimtensor.mypy_plugin.values import Options
from dimtensor.shapes.algebra import Poly
from dimtensor.shapes.spec import Kind, Run
from dimtensor.shapes.terms import Atom, Floor, Symbol, ordered_terms
from dimtensor.shapes.unknown import Extent

_CLASSES = {Kind.INT: "IntTensor", Kind.BOOL: "BoolTensor"}
_ANY_DIMS = "*tuple[Dyn, ...]"


def spell_dim(dim: Extent | Run) -> str:
    if isinstance(dim, Run):
        return f"*{dim.name}" if dim.name else _ANY_DIMS
    if not isinstance(dim, Poly):
        return f"Const[{int(dim)}]" if isinstance(dim, int) else "Dyn"
    total = ""
    for coefficient, powers in ordered_terms(dim.terms):
        top = [_spell_atom(atom) for atom, power in powers for _ in range(power)]
        bottom = [_spell_atom(atom) for atom, power in powers for _ in range(-power)]
        if abs(coefficient.numerator) != 1 or not top:
            top.insert(0, spell_dim(abs(coefficient.numerator)))
        if coefficient.denominator != 1:
            bottom.insert(0, spell_dim(coefficient.denominator))
        term = f"Div[{_product(top)}, {_product(bottom)}]" if bottom else _product(top)
        if coefficient < 0:
            total = f"Sub[{total or spell_dim(0)}, {term}]"
        else:
            total = f"Add[{total}, {term}]" if total else term
    return total


def _product(factors: Iterable[str]) -> str:
    return functools.reduce(lambda a, b: f"Mul[{a}, {b}]", factors)


def _spell_atom(atom: Atom) -> str:
    if isinstance(atom, Symbol):
        return atom.name
    if isinstance(atom, Floor):
        return f"FloorDiv[{spell_dim(atom.numerator)}, {spell_dim(atom.denominator)}]"
    return spell_dim(Poly(dict(atom.terms)))


def spell_tensor(tensor: values.Tensor) -> str:
    name = "Tensor" if tensor.kind is None else _CLASSES.get(tensor.kind, "Tensor")
    dims = ", ".join(map(spell_dim, tensor.dims))
    return name if dims == _ANY_DIMS else f"{name}[{dims or '()'}]"


def _union(texts: Iterable[str]) -> Type:
    return UnionType.make_union([printed_as(text) for text in dict.fromkeys(texts)])


@dataclass
class Speller:
    eraser: Eraser
    shows_constants: bool
    """Whether an int of known value is a size, as in an expression with a tensor or a layer."""
    has_dims: bool = False
    """Whether any type so far has been given dims."""

    def with_dims(self, typ: Type, options: Options) -> Type:
        """A type that prints as `typ` would with its dims."""
        if isinstance(typ, TypeAliasType) and typ.is_recursive:
            return typ
        proper = get_proper_type(typ)
        tensors = [known for known in options if isinstance(known, values.Tensor)]
        if isinstance(proper, UnionType):
            others = tuple(known for known in options if known is not None)
            return UnionType.make_union([self.with_dims(item, others) for item in proper.items])
        if isinstance(proper, AnyType) and tensors and len(tensors) == len(options):
            return self._spelled(map(spell_tensor, tensors))
        if isinstance(proper, TupleType):
            return self._tuple(proper, options)
        if isinstance(proper, CallableType):
            return self._function(proper, options)
        if not isinstance(proper, Instance):
            return proper
        if proper.type.fullname in TENSORS:
            is_known = tensors and None not in options
            return self._spelled(map(spell_tensor, tensors) if is_known else [proper.type.name])
        if proper.type.fullname in ("builtins.int", DIM):
            return self._size(proper, options)
        return self._generic(proper, options)

    def _spelled(self, texts: Iterable[str]) -> Type:
        self.has_dims = True
        return _union(texts)

    def _size(self, typ: Instance, options: Options) -> Type:
        sizes = [known.dim for known in options if isinstance(known, values.Size)]
        kinds = (Poly, int) if self.shows_constants else Poly
        if sizes and len(sizes) == len(options) and all(isinstance(dim, kinds) for dim in sizes):
            return self._spelled(f"Size[{spell_dim(dim)}]" for dim in sizes)
        return typ

    def _tuple(self, typ: TupleType, options: Options) -> Type:
        found = [one.fields if isinstance(one, values.Layer) else one for one in options]
        rows = [
            row.items if isinstance(row, values.Items) and row.is_counted else () for row in found
        ]
        items = [
            self.with_dims(
                item, _all(row[i] if len(row) == len(typ.items) else (None,) for row in rows)
            )
            for i, item in enumerate(typ.items)
        ]
        fallback = typ.partial_fallback
        if fallback.type.fullname != "builtins.tuple":
            fallback = self._generic(fallback, options)
        return typ.copy_modified(items=items, fallback=fallback)

    def _function(self, typ: CallableType, options: Options) -> Type:
        known = options[0] if len(options) == 1 else None
        if not isinstance(known, values.Function):
            known = values.Function((), ())
        declared = dict(known.parameters)
        pairs = enumerate(zip(typ.arg_names, typ.arg_types, strict=True))
        args = [self.with_dims(arg, declared.get(name or str(i), ())) for i, (name, arg) in pairs]
        return typ.copy_modified(args, ret_type=self.with_dims(typ.ret_type, known.result))

    def _generic(self, typ: Instance, options: Options) -> Instance:
        """A layer gets its dims. A container's items, or a dict's values, are its last argument."""
        dims = self.eraser.dims_of(typ.type)
        links = typ.extra_attrs and get_proper_type(typ.extra_attrs.attrs.get(LINKS))
        if isinstance(links, TupleType):
            return Instance(typ.type, [self.with_dims(link, ()) for link in links.items])
        place = -1 if typ.type.has_base("typing.Mapping") else 0
        args: list[Type] = []
        for variable, group in groups_of(typ.type.defn.type_vars, typ.args):
            if variable.name in dims:
                blank = _ANY_DIMS if isinstance(variable, TypeVarTupleType) else "Dyn"
                own = [get_proper_type(arg) for arg in group]
                args.append(self._spelled([_argument(variable.name, options, own) or blank]))
            else:
                inner = _items(options) if variable is typ.type.defn.type_vars[place] else ()
                args += [self.with_dims(arg, inner) for arg in group]
        return typ.copy_modified(args=args)


def _argument(name: str, options: Options, own: Sequence[ProperType]) -> str:
    """What a layer has for one of its dims on every path, or ""."""
    found = [dict(one.dims).get(name) if isinstance(one, values.Layer) else None for one in options]
    texts = {"" if dims is None else ", ".join(map(spell_dim, dims)) or "()" for dims in found}
    if len(texts) == 1 and "" not in texts:
        return texts.pop()
    return own[0].name if own and isinstance(own[0], TypeVarType) else ""


def _items(options: Options) -> Options:
    rows = (one.items if isinstance(one, values.Items) else ((None,),) for one in options)
    return _all(item for row in rows for item in row)


def _all(parts: Iterable[Options]) -> Options:
    return tuple(known for part in parts for known in part)
