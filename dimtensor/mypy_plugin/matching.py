"""Matches the type that is wanted with the type that is given, dim by dim."""

from __future__ import annotations

from collections.abc import Sequence

from mypy.expandtype import expand_type
from mypy.maptype import map_instance_to_supertype
from mypy.subtypes import find_member, is_subtype
from mypy.typeops import tuple_fallback
from mypy.types import (
    AnyType,
    CallableType,
    FunctionLike,
    Instance,
    NoneType,
    ProperType,
    TupleType,
    Type,
    TypedDictType,
    TypeVarId,
    TypeVarLikeType,
    TypeVarTupleType,
    TypeVarType,
    UnionType,
    UnpackType,
    get_proper_type,
)

from dimtensor.dims import ShapeError
from dimtensor.mypy_plugin import dimtypes as dims
from dimtensor.mypy_plugin.axis_names import generalize
from dimtensor.mypy_plugin.branches import is_int, members, widened
from dimtensor.mypy_plugin.dimtypes import Dims, Origin, as_tensor, dims_of, is_a, read_dims
from dimtensor.mypy_plugin.equations import Equations, Mismatch, Site
from dimtensor.mypy_plugin.shaped import (
    argument_groups,
    canonical,
    dim_variables,
    erase_dims,
    is_shaped,
    normalize,
    parts,
    with_dyn_for,
)
from dimtensor.mypy_plugin.sizes import type_value
from dimtensor.shapes.algebra import Symbol, substitute
from dimtensor.shapes.spec import Kind, Run, show_shape
from dimtensor.shapes.unknown import UNKNOWN, Extent

MAX_DEPTH = 12

_CLASS_NAMES = {Kind.INT: "an IntTensor", Kind.BOOL: "a BoolTensor", Kind.ANY: "a Tensor"}


class Matcher:
    """Solves `variables` so that given types fit wanted ones, or raises `Mismatch`.

    All but dims and kinds is left to mypy. With `each`, every member of a given union must fit;
    without, only what the members have in common.
    """

    def __init__(self, variables: Sequence[TypeVarLikeType] = (), *, each: bool = False) -> None:
        self.variables = {variable.id: variable for variable in variables}
        self.equations = Equations()
        self.understood = True
        self._each = each
        self._later: list[tuple[ProperType, ProperType, str, int]] = []

    def wants(self, typ: Type) -> bool:
        """Whether there is anything to match in a wanted type."""
        return is_shaped(typ) or any(map(self._is_variable, parts(typ)))

    def _is_variable(self, typ: ProperType) -> bool:
        return isinstance(typ, TypeVarLikeType) and typ.id in self.variables

    def match(self, wanted: Type, given: Type, name: str, depth: int = 0) -> None:
        want, have = get_proper_type(wanted), get_proper_type(given)
        if depth > MAX_DEPTH or not self.wants(want):
            return
        options = members(have) if self._each else widened(have)
        if len(options) > 1 or isinstance(want, CallableType):
            self._later.append((want, have, name, depth))  # these gain from what others tell
        else:
            self._match_one(want, options[0], name, depth + 1)

    def match_sizes(self, wanted: Sequence[Type], given: Dims, name: str) -> None:
        """Match the items of a tuple of sizes."""
        self.equations.match(Site(name, read_dims(wanted, self.variables), given))

    def finish(self) -> None:
        """Solve what had to wait for the other arguments."""
        self.equations.solve()
        while self._later:
            want, have, name, depth = self._later.pop(0)
            options = members(have) if self._each else widened(have)
            self._fork([(want, option) for option in options], name, depth + 1, need_all=True)

    def _fork(
        self, pairs: list[tuple[ProperType, ProperType]], name: str, depth: int, *, need_all: bool
    ) -> None:
        """Match several pairs apart, and keep what those that fit have in common."""
        base, waiting = self.equations, self._later
        passed, failures, fitted = [], [], False
        for want, have in pairs:
            self.equations, self._later = base.fork(), []
            try:
                self._match_one(want, have, name, depth)
                self.finish()
                passed.append(self.equations)
                fitted |= not isinstance(have, NoneType)
            except Mismatch as mismatch:
                failures.append(mismatch)
        self.equations, self._later = base, waiting
        if failures and (not fitted or (need_all and self._each)):
            raise failures[0]
        if len(passed) == 1:
            self.equations = passed[0]
        else:
            base.merge(passed)

    def _match_one(self, want: ProperType, have: ProperType, name: str, depth: int) -> None:
        if isinstance(have, TypeVarType):
            have = get_proper_type(have.upper_bound)
        if isinstance(have, AnyType) or (isinstance(have, Instance) and have.type.fallback_to_any):
            self._unknown(want)
        elif isinstance(want, UnionType):
            self._match_union(want, have, name, depth)
        elif is_a(want, dims.SIZE) or self._is_variable(want) or dims.is_arithmetic(want):
            given = type_value(have) if is_int(have) else UNKNOWN
            wanted = read_dims([want], self.variables)
            self.equations.match(Site(name, wanted, [given], is_shape=False))
        elif is_a(want, dims.TENSOR):
            self._match_tensor(want, have, name)
        elif isinstance(want, TupleType):
            self._match_tuple(want, have, name, depth)
        elif isinstance(want, CallableType):
            self._match_callable(want, have, name, depth)
        elif isinstance(want, Instance):
            self._match_instance(want, have, name, depth)
        elif isinstance(want, TypedDictType) and isinstance(have, TypedDictType):
            for key in want.items.keys() & have.items.keys():
                self.match(want.items[key], have.items[key], f"{name}[{key!r}]", depth)
        else:
            self._give_up(want)

    def _unknown(self, want: Type) -> None:
        """Something was given for these variables, so they are Dyn and do not take a default."""
        for part in filter(self._is_variable, parts(want)):
            if isinstance(part, TypeVarType):
                self.equations.values.setdefault(_symbol(part), UNKNOWN)

    def forget(self, typ: Type) -> None:
        """Make the variables in a type Dyn, whatever has been solved for them."""
        for part in filter(self._is_variable, parts(typ)):
            if isinstance(part, TypeVarType):
                self.equations.values[_symbol(part)] = UNKNOWN
            else:
                self.equations.runs[Origin(part, True)] = [Run()]

    def _give_up(self, want: Type) -> None:
        self.understood = False
        self._unknown(want)

    def _match_union(self, want: UnionType, have: ProperType, name: str, depth: int) -> None:
        bare = erase_dims(have)
        options = [item for item in members(want) if is_subtype(bare, self.erased(item))]
        if not options and isinstance(have, TupleType):  # a list that was written in place
            options = [item for item in members(want) if is_a(item, "typing.Iterable")]
        if not options:
            self._give_up(want)
        elif all(map(self.wants, options)):
            self._fork([(item, have) for item in options], name, depth, need_all=False)
        elif not isinstance(have, NoneType):
            self._unknown(want)

    def _match_tensor(self, want: Instance, have: ProperType, name: str) -> None:
        if (tensor := as_tensor(have)) is None:
            self._give_up(want)
            return
        kind, given = dims.kind_of(want), dims.kind_of(tensor)
        if kind in (Kind.INT, Kind.BOOL) and given is not None and given is not kind:
            found = f"{_CLASS_NAMES[given]} {show_shape(dims_of(tensor))}"
            hint = "convert it with astype, or check its dtype with realize"
            raise Mismatch(f"expected {name} to be {_CLASS_NAMES[kind]}, got {found}; {hint}")
        self.equations.match(Site(name, dims_of(want, self.variables), dims_of(tensor)))

    def _match_tuple(self, want: TupleType, have: ProperType, name: str, depth: int) -> None:
        packs = [get_proper_type(item.type) for item in want.items if isinstance(item, UnpackType)]
        if any(map(self._is_variable, packs)) or is_a(have, dims.SHAPE):
            self.match_sizes(want.items, _sizes(have), name)
        elif not isinstance(have, TupleType) or packs or len(want.items) != len(have.items):
            self._give_up(want)
        else:
            for i, (wanted, given) in enumerate(zip(want.items, have.items, strict=True)):
                self.match(wanted, given, f"{name}[{i}]", depth)

    def _match_instance(self, want: Instance, have: ProperType, name: str, depth: int) -> None:
        if isinstance(have, TupleType):
            if is_a(want, "typing.Iterable") and len(want.args) == 1:
                for i, item in enumerate(have.items):
                    packed = get_proper_type(item.type) if isinstance(item, UnpackType) else None
                    given = packed.args[0] if isinstance(packed, Instance) else item
                    self.match(want.args[0], given, f"{name}[{i}]", depth)
                return
            have = tuple_fallback(have)
        if is_a(have, want.type.fullname):
            self._match_arguments(want, map_instance_to_supertype(have, want.type), name, depth)
        elif want.type.is_protocol and isinstance(have, Instance | CallableType):
            for member in want.type.protocol_members:
                wanted = find_member(member, want, want)
                found = find_member(member, have, have) if isinstance(have, Instance) else have
                if wanted is not None and found is not None:
                    self.match(wanted, found, f"{name}.{member}", depth + MAX_DEPTH // 3)
        else:
            self._give_up(want)

    def _match_arguments(self, want: Instance, have: Instance, name: str, depth: int) -> None:
        wanted: Dims = []
        given: Dims = []
        groups = zip(argument_groups(want), argument_groups(have), strict=True)
        for (is_dim, want_args), (_, have_args) in groups:
            if is_dim:
                wanted += read_dims(want_args, self.variables)
                given += read_dims(have_args)
            elif len(want_args) == len(have_args):
                for want_arg, have_arg in zip(want_args, have_args, strict=True):
                    self.match(want_arg, have_arg, name, depth)
        if wanted or given:
            self.equations.match(Site(name, wanted, given, False, want.type.name))

    def _match_callable(self, want: CallableType, have: ProperType, name: str, depth: int) -> None:
        if not isinstance(have, CallableType):
            if options := signatures_of(have):
                self._fork([(want, option) for option in options], name, depth, need_all=False)
            else:
                self._give_up(want)
            return
        pairs = zip(want.arg_types, want.arg_kinds, strict=True)
        inputs = [typ for typ, kind in pairs if kind.is_positional()]
        have = generalize(have)
        own = {variable.id for variable in have.variables}
        for wanted, taken in zip(inputs, have.arg_types, strict=False):
            if any(map(self._is_variable, parts(wanted))):  # what it takes tells what it is given
                self.match(wanted, with_dyn_for(taken, own), f"the parameter of {name}", depth)
        result = apply(have, [self.solved(typ) for typ in inputs], f"{name}'s ")
        self.match(want.ret_type, result, f"the result of {name}", depth)

    def _default(self, variable: TypeVarLikeType, values: dict[Symbol, Extent]) -> Extent:
        unknown = {_symbol(other): UNKNOWN for other in self.variables.values()}
        return substitute(dims.read_dim(variable.default, self.variables), unknown | values)

    def take_defaults(self, omitted: Type, earlier: Sequence[Type], name: str) -> None:
        """An argument is left out, so the variables that it would introduce have their defaults."""
        mentioned = {part for typ in earlier for part in parts(typ)}
        for part in parts(omitted):
            if isinstance(part, TypeVarType) and self._is_variable(part) and part not in mentioned:
                default = self._default(self.variables[part.id], self.equations.values)
                if default is not UNKNOWN:
                    wanted = read_dims([part], self.variables)
                    self.equations.match(Site(name, wanted, [default], is_shape=False))

    def environment(self, *, partial: bool = False) -> dict[TypeVarId, Type]:
        """A type for each variable. One that nothing was given for takes its default, or Dyn."""
        found: dict[TypeVarId, Type] = {}
        values = dict(self.equations.values)
        for variable in self.variables.values():
            if isinstance(variable, TypeVarTupleType):
                run = self.equations.runs.get(Origin(variable, True))
                if run is not None or not partial:
                    items = dims.write_dims([Run()] if run is None else run)
                    found[variable.id] = TupleType(items, variable.tuple_fallback)
            elif (symbol := _symbol(variable)) in values or not partial:
                values.setdefault(symbol, self._default(variable, values))
                found[variable.id] = dims.write_dim(values[symbol])
        return found

    def solved(self, typ: Type) -> Type:
        """`typ` with what is known so far in place of the variables."""
        return normalize(expand_type(typ, self.environment()))

    def result(self, typ: Type) -> Type:
        """A return type, solved. A dim that the arguments make impossible is a `Mismatch`."""
        self.equations.give_up()
        try:
            expanded = expand_type(typ, self.environment())
            for part in parts(expanded):
                if dims.is_arithmetic(part):
                    dims.evaluate_dim(part)
        except ShapeError as error:
            raise Mismatch(f"in the result, {error}") from None
        solved = canonical(expanded)
        for tensor in filter(None, map(as_tensor, parts(solved))):
            if any(isinstance(dim, int) and dim < 0 for dim in dims_of(tensor)):
                shape = show_shape(dims_of(tensor))
                raise Mismatch(f"the result would be {shape}; the input is too small")
        return solved

    def erased(self, typ: Type, *, keep_kinds: bool = False) -> Type:
        """A wanted type with nothing left in it that this matcher checks."""
        return with_dyn_for(erase_dims(typ, keep_kinds=keep_kinds), set(self.variables))


def _symbol(variable: TypeVarLikeType) -> Symbol:
    return Symbol(variable.name, Origin(variable, True))


def _sizes(typ: ProperType) -> Dims:
    if is_a(typ, dims.SHAPE):
        return read_dims(typ.args)
    if isinstance(typ, TupleType):
        return [Run() if isinstance(item, UnpackType) else type_value(item) for item in typ.items]
    return [Run()]


def signatures_of(typ: ProperType) -> list[CallableType]:
    """The ways in which a function or a layer can be called."""
    if isinstance(typ, Instance):
        typ = get_proper_type(find_member("__call__", typ, typ, is_operator=True)) or typ
    return list(typ.items) if isinstance(typ, FunctionLike) else []


def matcher_for(signature: CallableType) -> Matcher:
    """A matcher for those variables of a signature that are dims."""
    used = dim_variables([*signature.arg_types, signature.ret_type])
    return Matcher([variable for variable in signature.variables if variable.id in used])


def apply(signature: CallableType, given: Sequence[Type], prefix: str = "") -> Type:
    """The result of calling a function with positional arguments of these types."""
    matcher = matcher_for(signature)
    plain: dict[TypeVarId, Type] = {
        v.id: dims.dyn()
        for v in signature.variables
        if isinstance(v, TypeVarType) and v.id not in matcher.variables
    }
    for i, (wanted, typ) in enumerate(zip(signature.arg_types, given, strict=False)):
        if isinstance(variable := get_proper_type(wanted), TypeVarType) and variable.id in plain:
            plain[variable.id] = typ
        matcher.match(wanted, typ, prefix + (signature.arg_names[i] or "argument"))
    matcher.finish()
    return expand_type(matcher.result(signature.ret_type), plain)


def without_dims(typ: Type) -> Type:
    """`typ` with no dims, and if it is a function with no variables for them either."""
    function = get_proper_type(typ)
    if not isinstance(function, CallableType):
        return erase_dims(typ)
    matcher = matcher_for(function)
    rest = [variable for variable in function.variables if variable.id not in matcher.variables]
    return matcher.erased(function.copy_modified(variables=rest))
