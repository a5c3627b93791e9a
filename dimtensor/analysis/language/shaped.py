"""Objects that are no tensors but have a shape, as `self: Float[Operator, "*batch m n"]` says.

Such a class is mostly made of others of its kind. Those have no annotation, but are known by
the members that are read from it, and get their sizes from the way that `shape` is computed.
"""

from __future__ import annotations

import ast
import itertools
from typing import Any

from dimtensor.analysis.declared import solving
from dimtensor.analysis.declared.matching import Matcher
from dimtensor.analysis.language import classes, construction
from dimtensor.analysis.machine import Machine
from dimtensor.analysis.ops import tensors
from dimtensor.analysis.reading.syntax import nodes_in
from dimtensor.analysis.state import unknowns
from dimtensor.analysis.state.agreement import set_apart
from dimtensor.analysis.state.joins import has_failed
from dimtensor.analysis.state.origins import origin_of
from dimtensor.analysis.state.values import (
    MISSING,
    Array,
    Class,
    Instance,
    Node,
    Test,
    Unknown,
    Value,
    leaves,
    object_of,
)
from dimtensor.shapes.algebra import Poly, symbols
from dimtensor.shapes.spec import Kind, Run

_FAMILY = "<family>"
"""The fact that holds the class which the checked method gives `self`, and its axes after `...`."""
_ASKED = "<asked>"
"""What an object keeps the tests of `isinstance` under, by subclass."""
_COMMON = {"shape", "size", "ndim", "dim", "ndimension", "dtype", "device", "numpy"}
_OF_MATRICES = ("mT", "matmul", "to_dense")
"""What such a class has in the same sense as a tensor, if at all."""


def give_self(m: Machine, node: Any, shaped: Array, declared: Class | None) -> None:
    """Start on a method whose `self` has a shape, and is annotated as of the `declared` class.

    A subclass may keep some of its axes equal, if its `shape` cannot be read or comes from other
    such objects. And a diagonal is seldom taken of what is not square.
    """
    if type(instance := shaped.source) is not Instance:
        return
    if declared is not None:
        has_batch = bool(shaped.dims) and type(shaped.dims[0]) is Run
        m.set(m.known, _FAMILY, (declared, (len(shaped.dims) - 1) * has_batch))
    is_tied = _tie(m, node, shaped.dims, instance)
    _set_hidden_axes_apart(m, shaped.dims, instance)
    has_parts = declared is not None and bool(_parts(instance.cls, declared))
    if "diagonal" in node.name or (instance.cls is not declared and (has_parts or not is_tied)):
        sizes = dict.fromkeys(d for d in m.resolve_all(shaped.dims) if type(d) is not Run)
        for a, b in itertools.combinations(sizes, 2):
            m.note_compared(a, b)


def _tie(m: Machine, node: Node, dims: tuple[Any, ...], instance: Instance) -> bool:
    """Give these sizes to what an object's `shape` is computed from. Return whether all are."""
    if family := m.known.slots.get(_FAMILY):
        for name in _parts(instance.cls, family[0]):
            if (part := _as_part(m, instance, name)) is not None:
                m.set(instance, name, part)
    for name, value in list(instance.slots.items()):
        options = leaves(value)  # what the constructor makes by default is one such argument
        given = [one for one in options if type(one) is Unknown and one.is_input]
        if len(given) == 1 and Array in map(type, options):
            m.set(instance, name, given[0])
    is_given, instance.given = instance.given, False  # it is of just this class
    try:
        found = solving.shape_of(m, node, instance)
    finally:
        instance.given = is_given
    is_tied = Matcher(m, node, {}).tie(m.resolve_all(dims), found)
    library = "torch" * ("torch" in tensors.libraries_in(m.frame.scope.module))
    for value in instance.slots.values():
        tensor = value.derived.get(Array) if type(value) is Unknown else None
        if tensor and any(dim in dims for dim in m.resolve_all(tensor.dims)):
            unknowns.as_tensor(m, value, library)
    return is_tied


def _set_hidden_axes_apart(m: Machine, dims: tuple[Any, ...], instance: Instance) -> None:
    """A caller cannot match the axes of a part that are not in the shape of the whole."""
    own, held = m.resolve_all(dims), instance.slots.values()
    parts = [part for part in held if type(part) is Array and type(part.source) is Instance]
    hidden = [d for part in parts for d in m.resolve_all(part.dims) if type(d) is Poly]
    if any(dim in own for dim in hidden):  # or else nothing says which they are
        names = [size for size in m.frames[m.base].scope.types.values() if type(size) is Poly]
        for pair in itertools.product(hidden, names):
            if not (pair[0] in own or m.resolve(pair[1]) in own):
                set_apart(pair, of_one_tensor=True)


def _is_own_member(family: Class, name: str) -> bool:
    """Whether a class has a member that neither tensors nor containers have."""
    is_there = any(name in base.members for base in family.order if base.node)
    torch = tensors.library_named("torch")
    is_shared = name in _COMMON or name in tensors.OF_CONTAINERS
    is_shared |= name in torch.methods or name in torch.properties
    return is_there and not (is_shared or name.startswith("__"))


def _parts(cls: Class, family: Class) -> list[str]:
    """The attributes of a class from which it reads members that only a `family` has."""
    if ("parts", family) not in cls.cache:
        bases = (base for base in cls.order if base is not family)
        nodes = (n for base in bases for one in classes.methods(base) for n in nodes_in(one))
        reads = (n for n in nodes if isinstance(n, ast.Attribute))
        owners = (read.value for read in reads if _is_own_member(family, read.attr))
        held = (one for one in owners if isinstance(one, ast.Attribute))
        names = {one.attr for one in held if getattr(one.value, "id", "") == "self"}
        cls.cache["parts", family] = sorted(names - classes.changeable(cls).keys())
    found: list[str] = cls.cache["parts", family]
    return found


def _as_part(m: Machine, instance: Instance, name: str) -> Array | None:
    """An attribute as one object with a shape, unless more than that is known of it."""
    family, _ = m.known.slots[_FAMILY]
    options = leaves(m.narrow(instance.slots.get(name, MISSING)))
    if any(type(object_of(one)) not in (Unknown, Instance) for one in options):
        return None
    first = object_of(options[0])
    if len(options) == 1 and type(first) is Instance and family in first.cls.order:
        return None
    known = {one.dims if type(one) is Array else None for one in options}
    dims = known.pop() if len(known) == 1 else None
    value = Unknown(f"self.{name} has no shape in its annotation", name, m.now)
    return _member(m, value, dims, is_part=True)


def _member(m: Machine, value: Unknown, dims: Any = None, is_part: bool = False) -> Array:
    """An unknown value as an object of the family, with as many axes as `self` at least.

    Those of a part of `self` differ, unless `shape` shows them to be equal.
    """
    family, count = m.known.slots[_FAMILY]
    if dims is None:
        dims = unknowns.as_tensor(m, value).dims
        if count and len(run := m.resolve_all(dims)) == 1 and type(run[0]) is Run and run[0].name:
            names = [f"{value.name}.shape[{i}]" * bool(value.name) for i in range(-count, 0)]
            axes = [m.size(name, is_axis=True, like=origin_of(run[0])) for name in names]
            rest = m.run(value.name, like=origin_of(run[0]))
            origin_of(rest).behind = count
            m.bind_run(run[0], (rest, *axes))
            set_apart(axes * is_part, of_one_tensor=True)
    if Instance not in value.derived:
        instance = value.derived[Instance] = Instance(family, value.made_in)
        instance.given, instance.name = True, value.name
    return Array(dims, Kind.ANY, "", value.reason, True, source=value.derived[Instance])


def attribute(m: Machine, value: Value, name: str, node: Node) -> Value:
    """An attribute of any value, which reading it may show to be of the family or of a subclass."""
    if (found := m.known.slots.get(_FAMILY)) is None:
        return m.attribute(value, name, node)
    return m.each(value, lambda x: m.attribute(_recognized(m, x, found[0], name, node), name, node))


def _recognized(m: Machine, value: Value, family: Class, name: str, node: Node) -> Value:
    if type(value) is Unknown and not has_failed(value):
        if _is_own_member(family, name) or Instance in value.derived:
            return _member(m, value)
        is_shared = name in family.members and name in _OF_MATRICES
        return unknowns.as_tensor(m, value, "torch") if is_shared else value
    if type(value) is Array and type(instance := value.source) is Instance:
        for cls, test in instance.lazy.get(_ASKED, {}).items():
            if m.decide(test) and classes.find(m, instance.cls, name)[0] is MISSING:
                return _as_subclass(m, value, cls, node)
    return value


def _as_subclass(m: Machine, shaped: Array, cls: Class, node: Node) -> Array:
    if (key := (shaped.source, cls)) not in m.known.slots:
        instance = Instance(cls, m.now)
        instance.given = True
        construction.build(m, instance)
        construction.complete(instance)
        is_tied = _tie(m, node, shaped.dims, instance)
        _set_hidden_axes_apart(m, shaped.dims, instance)
        m.set(m.known, key, (instance, is_tied))
    return Array(shaped.dims, shaped.kind, "", shaped.reason, source=m.known.slots[key][0])


def is_of_subclass(m: Machine, shaped: Array, cls: Value, test: Test) -> bool | Test:
    """`isinstance` of an object with a shape, for a subclass that may keep some axes equal."""
    instance: Any = shaped.source
    dims = m.resolve_all(shaped.dims)
    if type(cls) is Class and cls.node and _FAMILY in m.known.slots:
        mark, sizes = m.mark(), [dim for dim in dims if type(dim) is not Run]
        _as_subclass(m, shaped, cls, cls.node)
        is_tied = m.known.slots[instance, cls][1]
        pairs = [p for p in itertools.combinations(sizes, 2) if m.equals(*p) is True]
        m.undo(mark)
        if is_tied:
            test = instance.lazy.setdefault(_ASKED, {}).setdefault(cls, test)
            return m.all_of([test, *(m.equals(*pair) for pair in pairs)])
    test.frees = frozenset(part for dim in dims for part in symbols(dim))
    return test
