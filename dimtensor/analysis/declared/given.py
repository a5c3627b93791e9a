"""Values for annotations: the arguments of a function that is checked, and trusted results."""

from __future__ import annotations

import contextlib
import itertools
from dataclasses import dataclass, replace
from typing import Any

from dimtensor.analysis.declared import hinting, hints
from dimtensor.analysis.declared.hints import (
    ANY,
    NONE,
    CallableHint,
    ClassHint,
    Hint,
    ItemsHint,
    Literally,
    MappingHint,
    Plain,
    Signed,
    SizeHint,
    Solution,
    TensorHint,
    TupleHint,
    UnionHint,
    Variable,
    key_of,
)
from dimtensor.analysis.language import classes
from dimtensor.analysis.machine import Machine
from dimtensor.analysis.state.agreement import set_apart
from dimtensor.analysis.state.facts import set_default
from dimtensor.analysis.state.joins import with_symbols
from dimtensor.analysis.state.origins import (
    NAMELESS_RUN,
    Origin,
    Standing,
    new_run,
    new_size,
    origin_of,
)
from dimtensor.analysis.state.unknowns import DEFAULT, without_owner
from dimtensor.analysis.state.values import (
    ITEMS,
    MISSING,
    PAST,
    RETURNED,
    Array,
    Choice,
    Class,
    Dict,
    Function,
    Instance,
    List,
    Many,
    Native,
    Partial,
    Test,
    Unknown,
    Value,
)
from dimtensor.dims import ShapeError
from dimtensor.shapes.algebra import Poly, symbols
from dimtensor.shapes.spec import Run
from dimtensor.shapes.unknown import SOME_FLOAT, UNKNOWN

MAX_NESTED_DICTS = 3
LIKELY_BATCH = "<batch>"
"""In the solution of a run that tries ranks, what a `...` at the start of a result stands for."""
_BY_DEFAULT = {int: hints.INT, bool: hints.BOOL, float: Plain("float")}
_CALLABLES = (Class, Function, Native, Partial, Instance)


@dataclass
class Maker:
    """Makes values for hints that share their variables."""

    m: Machine
    solution: Solution
    is_input: bool
    """Whether a caller chooses the values. Their variables then stand for every size."""
    reason: str = ""
    receiver: Value = MISSING
    is_one: bool = True
    """Whether it makes one value, and not what many items have in common."""

    def value(self, hint: Hint, name: str = "", default: Value = MISSING) -> Value:
        if hint is ANY and type(default) in _BY_DEFAULT:
            hint = _BY_DEFAULT[type(default)] if default is True or default >= 0 else ANY
        if default is None and not _allows_none(hint) and hint is not ANY:
            hint = hinting.union([hint, NONE])
        match hint:
            case TensorHint():
                return self._tensor(hint, name)
            case SizeHint():
                return self.dims((hint.dim,), name, Standing.RIGID, is_axis=False)[0]
            case UnionHint():
                return self._union(hint, name, default)
            case Literally(values=(only,)):
                return only
            case Literally() if all(type(value) is int for value in hint.values):
                return self.value(hints.INT, name, default)
            case Plain():
                return self._plain(hint, name, default)
            case TupleHint():
                if [*map(type, hint.items)] == [Many]:
                    return (self._item(hint.items[0], name),)
                if len(hint.items) == 1 and not hint.has_shapes:  # often written for any length
                    return (self._item(Many(hint.items[0]), name),)
                return tuple(self._item(item, f"{name}[{i}]") for i, item in enumerate(hint.items))
            case ItemsHint() if hint.has_shapes or _has_dims(hint.item):
                made = List((self._item(Many(hint.item), name),))
                made.declared = hint.item, self.solution
                if hint.returned.has_shapes:
                    made.slots[RETURNED] = self.value(hint.returned, name)
                return made
            case MappingHint() if hint.has_shapes:
                item = self._item(Many(hint.item), name).item
                entries = Dict((Many((Unknown(self.reason), item)),))
                entries.declared = (hint.item, self.solution) if hints.is_ours(hint) else None
                return entries
            case ClassHint() if hint.cls.record == "dict":
                return self._typed_dict(hint.cls, name)
            case ClassHint() if hint.cls.node is not None or hint.cls.members:
                return self._instance(hint, name)
            case CallableHint() if hint.has_shapes:
                return Signed(hint, self.solution)
            case Variable() if (hints.VALUE, hint) in self.solution:
                return self.solution[hints.VALUE, hint]
            case Variable(bound=Hint() as bound):
                return self.value(bound, name)
            case ItemsHint() if isinstance(hint.item, Plain | ItemsHint):
                numbers = self._unknown(name, default)  # so that `widths[0]` is one size
                numbers.derived[ITEMS] = (self._item(Many(hint.item), name),)
                return numbers
        return self._unknown(name, default)

    def _unknown(self, name: str, default: Value = MISSING) -> Value:
        reason = self.reason or f"{name} has no shape in its annotation"
        made_in = self.m.now if self.is_one else PAST
        unknown = Unknown(reason, name * self.is_input, made_in, self.is_input)
        if default is not MISSING and type(default) is not Unknown:
            unknown.derived[DEFAULT] = default
        if isinstance(default, _CALLABLES):
            return Choice(self.m.usually(), default, unknown)
        return unknown

    def _plain(self, hint: Plain, name: str, default: Value) -> Value:
        if hint is NONE:
            return None
        if hint is hints.SELF and self.receiver is not MISSING:
            return self.receiver
        if hint is hints.INT and not (type(default) is int and default < 0):
            if not (self.is_input and self.is_one):
                return UNKNOWN
            where = name if "." in name else "a parameter"
            origin = Origin(Standing.SETTING, where, self.m.now)
            origin.default = default if type(default) is int else None
            return new_size(without_owner(name), origin)
        if hint is hints.INT:
            return UNKNOWN if default != -1 else self._unknown(name, default)
        if hint is hints.BOOL:
            test = self.m.test(vague=not (self.is_input and self.is_one))
            if type(default) is bool:
                set_default(test, default)
            return test
        if hint.name == "float":
            return SOME_FLOAT
        unknown = self._unknown(name, default)
        if type(unknown) is Unknown and hint.name == "str":
            unknown.derived |= {str: True, NONE: False}
        return unknown

    def _item(self, item: Any, name: str) -> Value:
        if type(item) is not Many:
            return self.value(item, name)
        count = self.m.size(f"len({name})" * bool(name), is_axis=True) if self.is_one else UNKNOWN
        return Many(replace(self, is_one=False).value(item.item, name), count)

    def _union(self, hint: UnionHint, name: str, default: Value) -> Value:
        options = [option for option in hint.options if option is not NONE]
        objects = [
            option for option in options if isinstance(option, ClassHint) and option.cls.node
        ]
        if len(objects) == 1 and all(
            o is ANY or isinstance(o, MappingHint) or o in objects for o in options
        ):
            hint = UnionHint(
                (*objects, *[NONE] * (NONE in hint.options))
            )  # a config, or a dict for one
            options = [*objects]
        is_followed = hint.has_shapes or (len(options) == 1 and _is_followed(options[0]))
        if not is_followed:
            unknown = self._unknown(name, default)
            if type(unknown) is Unknown and len(options) == len(hint.options):
                unknown.derived[NONE] = False
            if type(unknown) is Unknown and all(
                getattr(o, "name", "") in ("int", "float") for o in options
            ):
                unknown.derived[int if options == [hints.INT] else float] = True
            return unknown
        earlier = set(self.solution)
        options.sort(key=lambda option: not option.has_shapes)
        values = [self.value(option, name) for option in options]
        value = values.pop()
        for other in reversed(values):
            is_first = other is values[0] and is_foreign(options[0])
            is_main = self.is_input and self.is_one and is_first
            test = self.m.usually() if is_main else self._test(vague=True)
            test.is_option = is_main
            value = Choice(test, other, value)
        if len(options) < len(hint.options):
            is_none = self._test(vague=False)
            is_none.negated.is_option = self.is_input and self.is_one and is_foreign(options[0])
            own = (size for key, size in self.solution.items() if key not in earlier)
            is_none.frees = frozenset(part for size in own for part in symbols(size))
            if default is not MISSING:
                set_default(is_none, default is None)
            value = Choice(is_none, None, value, frozenset(f.test for f in self.m.forks()))
        return value

    def _test(self, vague: bool) -> Test:
        return self.m.test(vague=vague or not (self.is_input and self.is_one))

    def _tensor(self, hint: TensorHint, name: str) -> Array:
        lack = (
            "has no shape in its annotation" if hint.dims is None else "is annotated only in part"
        )
        reason = self.reason or f"{name} {lack}"
        standing = Standing.RIGID if hint.library == "dimtensor" else Standing.NAMED
        dims = (Run(),) if hint.dims is None else self.dims(hint.dims, name, standing, hint.lax)
        if self.is_input and self.is_one:
            own = Origin(Standing.FREE, name, self.m.now, is_declared=hint.dims is not None)
            own.ahead = next((axis for axis, dim in enumerate(dims) if _is_blank(dim)), 0)
            own.behind = len(dims) - own.ahead - 1
            dims = tuple(new_run(NAMELESS_RUN, own) if _is_blank(d) else d for d in dims)
            if hint.library != "dimtensor":
                dims = tuple(
                    self._axis(name, i, dims) if d is UNKNOWN else d for i, d in enumerate(dims)
                )
        elif (
            hint.dims
            and hint.dims[1:]
            and _is_blank(hint.dims[0])
            and LIKELY_BATCH in self.solution
        ):
            dims = (*self.solution[LIKELY_BATCH], *dims[1:])
        array = Array(dims, hint.kind, hint.library, reason, hint.untyped, held=True)
        if hint.cls:
            array.source = self._instance(ClassHint(hint.cls), name)
        return with_symbols(self.m, array) if self.is_one else array

    def _axis(self, name: str, place: int, dims: tuple[Any, ...]) -> Any:
        """An axis that an annotation leaves without a name. A lone one is like no other."""
        is_free = dims.count(UNKNOWN) == 1
        place -= len(dims) * (Run in map(type, dims[:place]))
        size = self.m.size(f"{name}.shape[{place}]", is_axis=True)
        for dim in dims if is_free else ():
            set_apart([size, dim] * (type(dim) is Poly), of_one_tensor=True)
        return size

    def dims(
        self,
        dims: tuple[Any, ...],
        name: str,
        standing: Standing,
        lax: frozenset[int] = frozenset(),
        is_axis: bool = True,
    ) -> tuple[Any, ...]:
        """Some dims of an annotation, with new symbols for the variables that are not solved."""
        new: list[Any] = []
        for axis, dim in enumerate(dims):
            for part in hints.variables_in(dim):
                if key_of(part) in self.solution:
                    continue
                is_named = self.is_input or part.key is hints.AXIS
                firm = standing if self.is_input and axis not in lax else Standing.FREE
                place = axis - len(dims) * (Run in map(type, dims[:axis]))
                where = f"axis {place} of {name}" * bool(name and self.is_input and is_axis)
                made_in = self.m.now if self.is_one or self.is_input else PAST
                if type(part) is Run:
                    origin = Origin(max(firm, Standing.SETTING) if is_named else firm, "", made_in)
                    origin.is_declared = self.is_input
                    self.solution[key_of(part)] = (new_run((is_named and part.name) or "", origin),)
                else:
                    origin = Origin(firm, where * (firm < Standing.RIGID), made_in, is_axis=is_axis)
                    origin.behind = len(dims) - axis - 1
                    self.solution[key_of(part)] = size = new_size(part.name * is_named, origin)
                    new += [size] * (part.key is hints.AXIS and axis not in lax)
        try:
            found = hints.filled(dims, self.solution)
        except ShapeError:
            return tuple(dim if type(dim) is Run and not dim.name else UNKNOWN for dim in dims)
        if any(type(dim) is not Run and hints.variables_in(dim) for dim in found):
            found = tuple(
                UNKNOWN if type(d) is not Run and hints.variables_in(d) else d for d in found
            )
        for dim, size in zip(dims, found, strict=False) if len(dims) == len(found) else ():
            if (variable := hints.lone_variable(dim)) and variable.key is hints.AXIS:
                for part in symbols(size) if self.is_input or size in new else ():
                    origin_of(part).tensors |= {name}
        if self.is_input:
            set_apart(dim for axis, dim in enumerate(found) if axis not in lax)
        elif found:  # a size that only a result has is not that of its batch
            batch = len(found) - len(dims) + 1 if type(dims[0]) is Run else 1
            for pair in itertools.product(self.m.resolve_all(found[:batch]), new):
                set_apart(pair, of_one_tensor=True)
        return found

    def _typed_dict(self, cls: Class, name: str) -> Value:
        """It may lack a key or have others, so only its items are known."""
        whole = self._unknown(name)
        whole.derived[NONE] = False
        if name.count("[") < MAX_NESTED_DICTS:
            maker = replace(self, solution={})
            for key in classes.fields(cls):
                if declared := classes.declared(self.m, cls, key):
                    whole.derived["declared", key] = declared[0]
                    whole.derived["part", ("item", key)] = maker.value(
                        declared[0], f"{name}[{key!r}]"
                    )
        return whole

    def _instance(self, hint: ClassHint, name: str) -> Instance:
        instance = Instance(hint.cls, self.m.now if self.is_one else PAST)
        instance.given, instance.name = True, name
        own: Solution = {}
        listed = hinting.paired(hint.cls.parameters, hint.arguments)
        for parameter in hint.cls.parameters:
            if (argument := listed.get(parameter)) is None:
                with contextlib.suppress(ShapeError):  # a default's `Div` may not come out even
                    size = default_of(self.m, parameter, own) if hint.arguments else None
                    if size is not None:
                        own[parameter] = size
            elif isinstance(argument, TensorHint | ClassHint):
                own[hints.VALUE, parameter] = self.value(argument, name)
            else:
                dims = self.dims(hints.as_dims(argument), name, Standing.RIGID, is_axis=False)
                own[parameter] = dims if parameter.is_variadic else dims[0]
        instance.arguments[hint.cls] = own
        return instance


def default_of(m: Machine, variable: Variable, solution: Solution) -> Any:
    """The size that a type variable has by default, given the others, or None."""
    if variable.default is None or variable.scope is None or variable.is_variadic:
        return None
    with m.quietly():
        dims = hints.as_dims(hinting.read(m, variable.default, variable.scope))
    (size,) = hints.filled(dims[:1], solution)
    return None if size is UNKNOWN or hints.variables_in(size) else size


def _allows_none(hint: Hint) -> bool:
    return hint is NONE or (isinstance(hint, UnionHint) and NONE in hint.options)


def _is_followed(hint: Hint) -> bool:
    """Whether a value of this type tells more than an unknown one, which can turn out an int."""
    is_object = isinstance(hint, ClassHint) and (hint.cls.node is not None or hint.cls.members)
    is_object = is_object or (isinstance(hint, ItemsHint) and _is_own(hint.item))
    return hint.has_shapes or isinstance(hint, TensorHint) or bool(is_object)


def _has_dims(hint: Hint) -> bool:
    return isinstance(hint, TensorHint) or _is_own(hint)


def _is_own(hint: Hint) -> bool:
    """Whether it is one of dimtensor's classes that have dims, as a cache or a layer."""
    if not (isinstance(hint, ClassHint) and hint.cls.has_dims and hint.cls.scope):
        return False
    return hint.cls.scope.module.name.startswith("dimtensor.")


def is_foreign(hint: Hint) -> bool:
    """Whether it has shapes, of another library's tensors."""
    tensors = [part for part in hints.walk(hint) if isinstance(part, TensorHint)]
    return hint.has_shapes and bool(tensors) and tensors[0].library != "dimtensor"


def _is_blank(dim: Any) -> bool:
    return type(dim) is Run and dim.name is None
