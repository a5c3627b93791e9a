"""Reads values as annotations, and makes new ones by subscripting."""

from __future__ import annotations

import ast
from collections.abc import Callable
from typing import Any

from dimtensor.analysis.declared import hints
from dimtensor.analysis.declared.hints import (
    ANY,
    AXIS,
    NONE,
    Alias,
    CallableHint,
    ClassHint,
    DimHint,
    Hint,
    ItemsHint,
    Literally,
    MappingHint,
    Plain,
    SizeHint,
    TensorHint,
    TupleHint,
    UnionHint,
    Variable,
    as_dims,
)
from dimtensor.analysis.machine import Machine
from dimtensor.analysis.state.origins import Origin, Standing, new_size
from dimtensor.analysis.state.values import (
    ITEMS,
    Class,
    External,
    List,
    Many,
    Native,
    Node,
    Scope,
    Value,
)
from dimtensor.dims import ShapeError
from dimtensor.shapes.algebra import exact_div, floor_div, symbol
from dimtensor.shapes.axis_strings import MAX_AXIS_LENGTH, Axis
from dimtensor.shapes.spec import Kind, Run
from dimtensor.shapes.unknown import Extent

_SCALARS = {"int": hints.INT, "bool": hints.BOOL, "float": Plain("float"), "str": Plain("str")}
_SCALARS |= {"Self": hints.SELF}
_ITEMS = "list List Sequence MutableSequence Iterable Iterator Generator Collection deque Deque"
_ITEMS += " AsyncIterable AsyncIterator AsyncGenerator"
_MAPPINGS = "dict Dict Mapping MutableMapping OrderedDict defaultdict DefaultDict"
_WRAPPERS = "Annotated Final ClassVar Required NotRequired InitVar"
_STANDARD = ("builtins", "typing", "typing_extensions", "collections", "dataclasses")
_ARITHMETIC: dict[str, Callable[[Extent, Extent], Extent]] = {
    "Add": lambda a, b: a + b,
    "Sub": lambda a, b: a - b,
    "Mul": lambda a, b: a * b,
    "Div": exact_div,
    "FloorDiv": floor_div,
}


def read(m: Machine, node: ast.expr | None, scope: Scope) -> Hint:
    """The annotation that an expression is."""
    return ANY if node is None else as_hint(m, m.evaluate(node, scope), node, scope)


def _standard_name(value: Value) -> str:
    """The last part of a name in Python's own library, else ""."""
    if type(value) in (External, Native, Class) and value.name.partition(".")[0] in _STANDARD:
        return str(value.name.rpartition(".")[2]) * ("." in value.name)
    return ""


def as_hint(m: Machine, value: Value, node: Node, scope: Scope) -> Hint:
    if isinstance(value, Hint):
        return value.value if isinstance(value, Alias) else value
    if value is None:
        return NONE
    if type(value) is str:
        return _quoted(m, value, node, scope)
    if type(value) is int:
        return Literally((value,))
    if name := _standard_name(value):
        if name in ("tuple", "Tuple"):
            return TupleHint((Many(ANY),))
        return _SCALARS.get(name) or (ItemsHint(ANY) if name in ("list", "List") else ANY)
    if type(value) is Class:
        if (tensor := value.cache.get(TensorHint)) is not None:
            return tensor  # type: ignore[no-any-return]
        if any(base.name == "dimtensor.Dim" for base in value.order[1:]):
            return SizeHint(named_dim(value))
        return hints.INT if value.name == "dimtensor.Dim" else ClassHint(value)
    return ANY


def _quoted(m: Machine, text: str, node: Node, scope: Scope) -> Hint:
    """An annotation in a string. An alias that is one may name itself, and tells nothing there."""
    cache, key = scope.module.cache, ("reading", text)
    if key in cache:
        return ANY
    cache[key] = True
    try:
        return read(m, _parsed(text, node), scope)
    finally:
        del cache[key]


def named_dim(cls: Class) -> Extent:
    """The size that a subclass of `Dim` names."""
    if SizeHint not in cls.cache:
        cls.cache[SizeHint] = new_size(cls.name, Origin(Standing.RIGID, is_axis=True))
    size: Extent = cls.cache[SizeHint]
    return size


def _parsed(text: str, at: Node) -> ast.expr | None:
    try:
        tree = ast.parse(text.strip(), mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None
    for node in ast.walk(tree):
        vars(ast.copy_location(node, at))["is_quoted"] = True
    return tree


def is_type(value: Value) -> bool:
    """Whether subscripting a value, or `|`, makes an annotation."""
    return isinstance(value, Hint | Class | External) or bool(_standard_name(value))


def union(options: list[Hint]) -> Hint:
    flat = [part for o in options for part in (o.options if isinstance(o, UnionHint) else [o])]
    return flat[0] if len(flat) == 1 else UnionHint(tuple(dict.fromkeys(flat)))


def subscript(m: Machine, base: Value, index: Value, node: Node, scope: Scope) -> Value:
    """`base[index]`, where `base` is a type."""
    values = index if isinstance(index, tuple) else (index,)
    full = base.name if type(base) in (External, Class) else ""
    name = _standard_name(base)
    if name == "Literal" or full == "dimtensor.Const":
        return Literally(values)
    if full.startswith("jaxtyping."):
        kind = hints.KINDS.get(full.removeprefix("jaxtyping.").rstrip("0123456789"))
        is_array = kind is not None and len(values) == 2 and type(values[1]) is str
        return _axis_string(m, values, kind, node, scope) if is_array else ANY
    if name in _WRAPPERS.split():
        return as_hint(m, values[0], node, scope) if values else ANY
    if name == "Callable" and len(values) == 2:
        listed = values[0].slots[ITEMS] if type(values[0]) is List else None
        taken = None if listed is None else tuple(as_hint(m, v, node, scope) for v in listed)
        return CallableHint(taken, as_hint(m, values[1], node, scope))
    items = [as_hint(m, value, node, scope) for value in values]
    if name:
        return _standard(name, values, items)
    try:
        return _with_dims(m, base, full, items, node, scope)
    except ShapeError as error:
        m.report(node, "shape", str(error))
        return ANY


def _standard(name: str, values: tuple[Value, ...], items: list[Hint]) -> Hint:
    if name in ("tuple", "Tuple"):
        return TupleHint((Many(items[0]),) if values[1:] == (...,) else tuple(items))
    if name in ("Generic", "Protocol"):
        return TupleHint(tuple(items))
    if not items:
        return ANY
    if name in ("Optional", "Union"):
        return union([*items, NONE] if name == "Optional" else items)
    if name in ("Awaitable", "Coroutine"):  # `await` passes a value on as it is
        return items[-1] if items[-1].has_shapes else ANY
    if name == "Unpack":
        return unpacked(items[0])
    if name in _MAPPINGS.split():
        return MappingHint(items[-1])
    if name in ("Generator", "AsyncGenerator"):
        return ItemsHint(items[0], *(one if hints.is_ours(one) else ANY for one in items[1:3]))
    return ItemsHint(items[0]) if name in _ITEMS.split() else ANY


def unpacked(hint: Hint) -> Hint:
    """What `*hint` gives among the arguments of a type."""
    if isinstance(hint, TupleHint):
        parts = [[Run()] if type(item) is Many else as_dims(item) for item in hint.items]
        return DimHint(tuple(dim for part in parts for dim in part))
    return hint


def _with_dims(
    m: Machine, base: Value, full: str, items: list[Hint], node: Node, scope: Scope
) -> Hint:
    dims = tuple(dim for item in items for dim in as_dims(item))
    name = full.removeprefix("dimtensor.") if full.startswith("dimtensor.") else ""
    sizes = [dim for dim in dims if type(dim) is not Run]
    if name == "Size" and len(sizes) == 1:
        return SizeHint(sizes[0])
    if name in _ARITHMETIC and len(sizes) == 2:
        size = _ARITHMETIC[name](*sizes)
        return DimHint((int(size) if isinstance(size, int) else size,))
    parameters = base.parameters if isinstance(base, Alias) else ()
    hint = as_hint(m, base, node, scope)
    if isinstance(hint, TensorHint) and hint.dims is None:
        if hint.library != "dimtensor" or len(dims) - len(sizes) > 1:
            return hint
        return TensorHint(dims, hint.kind, hint.library, untyped=False)
    if isinstance(hint, ClassHint) and not hint.arguments:
        return ClassHint(hint.cls, tuple(items))
    filled: Hint = hints.replaced(hint, paired(parameters or hint.variables, items))
    return filled


def paired(parameters: tuple[Variable, ...], items: Any) -> dict[Variable, Hint]:
    """Which of some arguments each type variable gets. A variadic one gets all that are spare."""
    found: dict[Variable, Hint] = {}
    rest = list(items)
    for place, parameter in enumerate(parameters):
        if parameter.is_variadic:
            count = max(len(rest) - (len(parameters) - place - 1), 0)
            found[parameter] = DimHint(tuple(d for item in rest[:count] for d in as_dims(item)))
            del rest[:count]
        elif rest:
            found[parameter] = rest.pop(0)
    return found


def _axis_string(
    m: Machine, values: tuple[Value, ...], kind: Any, node: Node, scope: Scope
) -> Hint:
    """`Float[Tensor, "batch d"]`."""
    inner = as_hint(m, values[0], node, scope)
    options = inner.options if isinstance(inner, UnionHint) else (inner,)
    if options[1:] and ClassHint in map(type, options):
        return union([_axis_string(m, (one, values[1]), kind, node, scope) for one in options])
    tensors = [option for option in options if isinstance(option, TensorHint)]
    libraries = {tensor.library for tensor in tensors}
    library = libraries.pop() if len(libraries) == 1 and len(tensors) == len(options) else ""
    nested = tensors[0].dims or () if len(options) == 1 and tensors else ()
    dims: list[Any] = []
    lax = set()
    for word in values[1].split():
        axis = Axis(word)
        if fault := _fault_in(word, axis):
            is_group = "(" in word and ")" not in word  # as einops writes it; jaxtyping lets it be
            m.report(
                node,
                "shape-annotation",
                f"in {values[1]!r}, {fault}",
                "warning" if is_group else "error",
            )
            return TensorHint(None, kind, library)
        if axis.stretches:
            lax.add(len(dims))
        if axis.variadic:
            dims.append(Run() if axis.anonymous else Run(name=axis.text, key=AXIS))
        else:
            size = axis.extent(lambda name: symbol(name, AXIS))
            dims.append(int(size) if isinstance(size, int) else size)
    if sum(type(dim) is Run for dim in (*dims, *nested)) > 1:
        m.report(node, "shape-annotation", f"in {values[1]!r}, only one * or ... is allowed")
        return TensorHint(None, kind, library)
    untyped = kind is Kind.ANY
    if library == "dimtensor" and kind is Kind.FLOAT:
        kind = Kind.ANY  # as a plain Tensor, which is the type of floats
    cls = inner.cls if isinstance(inner, ClassHint) else None
    return TensorHint((*dims, *nested), kind, library, untyped, frozenset(lax), cls)


def _fault_in(word: str, axis: Axis) -> str:
    """Why jaxtyping would refuse an axis, or ""."""
    if "," in word and "(" not in word:
        return "axes are separated by spaces, not commas"
    if word.endswith("#") or ("..." in word and word != "..."):
        return f"{word!r} is no axis: write #name, *name or ... alone"
    is_plain = axis.anonymous or axis.text.isidentifier() or len(axis.text) > MAX_AXIS_LENGTH
    if is_plain or "{" in word:
        return ""
    if axis.variadic or _parsed(axis.text, ast.Pass(lineno=1, col_offset=0)) is None:
        return f"{word!r} is neither a name nor an expression"
    return ""


def variable(
    m: Machine, name: str, is_variadic: bool, default: Any, scope: Scope, node: Any
) -> Variable:
    """A type variable. There is one for each place that defines one."""
    cache = scope.module.cache
    if node not in cache:
        cache[node] = Variable(name, is_variadic, default, scope)
    found: Variable = cache[node]
    return found


def set_bound(variable: Variable, bound: Hint) -> None:
    is_layer = isinstance(bound, ClassHint) and bound.has_shapes and not bound.variables
    variable.bound = bound if is_layer or hints.is_ours(bound) else None


def with_type_parameters(m: Machine, node: Any, scope: Scope) -> tuple[Scope, tuple[Variable, ...]]:
    """A scope that has the parameters of `def f[T]`, `class C[T]` or `type A[T]`, and those."""
    listed = getattr(node, "type_params", ())
    if not listed:
        return scope, ()
    inner = Scope(scope.module, scope, scope.function)
    for one in listed:
        is_variadic = type(one).__name__ == "TypeVarTuple"
        default = getattr(one, "default_value", None)
        inner.slots[one.name] = variable(m, one.name, is_variadic, default, inner, one)
        bound = getattr(one, "bound", None)
        # A class's may name the class itself, which cannot be read before it is made.
        if bound and (type(node) is not ast.ClassDef or "Tensor" in ast.unparse(bound)):
            with m.quietly():
                set_bound(inner.slots[one.name], read(m, bound, scope))
    return inner, tuple(inner.slots.values())
