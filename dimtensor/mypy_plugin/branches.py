"""Unions, as branches and loops leave them: the axes on which the members disagree are Dyn."""

from __future__ import annotations

from collections.abc import Sequence

from mypy.nodes import CONTRAVARIANT, COVARIANT
from mypy.plugin import ClassDefContext
from mypy.types import (
    Instance,
    ProperType,
    TupleType,
    Type,
    TypeVarType,
    UninhabitedType,
    UnionType,
    flatten_nested_unions,
    get_proper_type,
    get_proper_types,
)

from dimtensor.mypy_plugin import dimtypes as dims
from dimtensor.mypy_plugin.dimtypes import Dims, as_tensor, dims_of, is_dynamic, kind_of
from dimtensor.mypy_plugin.shaped import argument_groups
from dimtensor.shapes.algebra import factors_of
from dimtensor.shapes.rules.basics import unmerged
from dimtensor.shapes.spec import Kind, Run
from dimtensor.shapes.unknown import UNKNOWN, Extent


def members(typ: Type) -> list[ProperType]:
    """The alternatives of a type, less any tensor that another with more Dyn already covers.

    When a variable gets a value with Dyn, mypy keeps each earlier type that the value fits too.
    """
    proper = get_proper_type(typ)
    if not isinstance(proper, UnionType):
        return [proper]
    kept: list[ProperType] = []
    for item in get_proper_types(flatten_nested_unions(proper.relevant_items())):
        if not _is_impossible(item) and not any(_covers(other, item) for other in kept):
            kept = [other for other in kept if not _covers(item, other)] + [item]
    return kept or [proper]


def _is_impossible(typ: ProperType) -> bool:
    args = get_proper_types(list(typ.args)) if dims.is_a(typ, dims.TENSOR) else []
    return any(isinstance(arg, UninhabitedType) for arg in args)


def _covers(wide: ProperType, narrow: ProperType) -> bool:
    a, b = as_tensor(wide), as_tensor(narrow)
    if a is None or b is None or kind_of(a) not in (None, kind_of(b)):
        return False
    return _same_shape(common_shape([dims_of(a), dims_of(b)]), dims_of(a))


def same_dim(a: Extent | Run, b: Extent | Run) -> bool:
    if isinstance(a, Run) and isinstance(b, Run):
        return a.key == b.key
    return not isinstance(a, Run) and not isinstance(b, Run) and a == b


def _same_shape(a: Dims, b: Dims) -> bool:
    return len(a) == len(b) and all(map(same_dim, a, b))


def common_shape(shapes: Sequence[Dims]) -> Dims:
    """What several shapes have in common."""
    if len({tuple(isinstance(dim, Run) for dim in shape) for shape in shapes}) > 1:
        return _common_ends(shapes)
    return [_common_dim(column) for column in zip(*shapes, strict=True)]


def _common_dim(column: Sequence[Extent | Run]) -> Extent | Run:
    first = column[0]
    if not all(same_dim(first, dim) for dim in column):
        return Run() if isinstance(first, Run) else UNKNOWN
    orders = {factors_of(dim) for dim in column if not isinstance(dim, Run)}
    return first if isinstance(first, Run) or len(orders) == 1 else unmerged(first)


def _common_ends(shapes: Sequence[Dims]) -> Dims:
    """Shapes of different rank may still begin or end alike."""

    def agreed(rows: Sequence[Dims]) -> Dims:
        found: Dims = []
        for column in zip(*rows, strict=False):
            dim = _common_dim(column)
            if is_dynamic(dim) or isinstance(dim, Run):
                break
            found.append(dim)
        return found

    tail = agreed([shape[::-1] for shape in shapes])[::-1]
    return [*agreed([shape[: len(shape) - len(tail)] for shape in shapes]), Run(), *tail]


def common_tensor(tensors: Sequence[Instance]) -> Instance:
    """The one tensor type that says what all of these have in common."""
    if len(tensors) == 1:
        return tensors[0]
    kinds = {kind_of(tensor) for tensor in tensors}
    kind = None if None in kinds else kinds.pop() if len(kinds) == 1 else Kind.ANY
    return dims.tensor_type(common_shape([dims_of(tensor) for tensor in tensors]), kind)


def widened(typ: Type) -> list[ProperType]:
    """The alternatives of a type, with all tensors among them as one, and all ints as one."""
    items = members(typ)
    if len(items) == 1:
        return items
    tensors = [tensor for item in items if (tensor := as_tensor(item))]
    ints = [item for item in items if is_int(item)]
    rest = [item for item in items if not as_tensor(item) and not is_int(item)]
    if tensors:
        rest.append(common_tensor(tensors))
    if ints:
        rest.append(ints[0] if len(ints) == 1 else dims.size_type(UNKNOWN))
    return rest


def common_type(types: Sequence[Type]) -> Type | None:
    """One type, with Dyn where these have different dims; None if they differ in more than dims."""
    if all(typ == types[0] for typ in types):
        return types[0]
    first, *rest = (option for typ in types for option in members(typ))
    for option in rest:
        if (common := _common_pair(first, option)) is None:
            return None
        first = common
    return first


def _common_pair(first: ProperType, second: ProperType) -> ProperType | None:
    if dims.is_plain_tensor(first) and dims.is_plain_tensor(second):
        return common_tensor([first, second])
    if isinstance(first, TupleType) and isinstance(second, TupleType):
        items = _common_types(first.items, second.items)
        fallback: ProperType | None = first.partial_fallback
        if any(t.partial_fallback.type.fullname != "builtins.tuple" for t in (first, second)):
            fallback = _common_pair(first.partial_fallback, second.partial_fallback)
        if items is None or not isinstance(fallback, Instance):
            return None
        return first.copy_modified(items=items, fallback=fallback)
    if not (isinstance(first, Instance) and isinstance(second, Instance)):
        return None
    if first.type is not second.type:
        return None
    args: list[Type] = []
    groups = zip(argument_groups(first), argument_groups(second), strict=True)
    for (is_dim, ours), (_, theirs) in groups:
        if is_dim:
            args += dims.write_dims(common_shape([dims.read_dims(ours), dims.read_dims(theirs)]))
        elif (items := _common_types(ours, theirs)) is not None:
            args += items
        elif first.type.has_type_var_tuple_type and len(first.type.type_vars) == 1:
            args.append(dims.any_number_of(dims.dyn()))  # as for two chains of layers
        else:
            return None
    return Instance(first.type, args)


def _common_types(a: Sequence[Type], b: Sequence[Type]) -> list[Type] | None:
    found = [typ for typ in map(common_type, zip(a, b, strict=False)) if typ is not None]
    return found if len(found) == len(a) == len(b) else None


def let_layers_join(ctx: ClassDefContext) -> None:
    """Make a layer's parameters covariant, or `[Linear(3, 4), Linear(4, 5)]` is a `list[object]`.

    No dim is a subtype of another, so this admits only the dims of a join, which are read as Dyn.
    """
    variables = ctx.cls.type_vars
    for i, variable in enumerate(variables):
        if isinstance(variable, TypeVarType) and variable.variance != CONTRAVARIANT:
            variables[i] = covariant = variable.copy_modified()
            covariant.variance = COVARIANT


def is_int(typ: ProperType) -> bool:
    base = getattr(typ, "fallback", None) or getattr(typ, "upper_bound", typ)
    return dims.is_a(get_proper_type(base), "builtins.int")
