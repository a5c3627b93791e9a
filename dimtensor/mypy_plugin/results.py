"""The types that no signature can give: of `x.shape`, `x.item()` and some results of calls."""

from __future__ import annotations

from dataclasses import dataclass

from mypy.erasetype import erase_typevars
from mypy.nodes import (
    CallExpr,
    Context,
    IndexExpr,
    MemberExpr,
    OpExpr,
    RefExpr,
)
from mypy.operators import reverse_op_methods
from mypy.plugin import AttributeContext, FunctionContext, MethodContext
from mypy.subtypes import find_member, is_same_type
from mypy.types import (
    AnyType,
    CallableType,
    FunctionLike,
    Instance,
    LiteralType,
    Overloaded,
    ProperType,
    TupleType,
    Type,
    UnionType,
    flatten_nested_unions,
    get_proper_type,
    get_proper_types,
)

from dimtensor.mypy_plugin import values
from dimtensor.mypy_plugin.erasing import DIM, LINKS, TENSOR, TENSORS, Eraser, dyn, is_tensor
from dimtensor.mypy_plugin.internals import Build, Checker
from dimtensor.mypy_plugin.values import Options, Record
from dimtensor.shapes.spec import Kind, Run

Call = FunctionContext | MethodContext

_MODULE = "dimtensor.nn.module.Module"
_NUMBERS = {Kind.BOOL: "builtins.bool", Kind.INT: "builtins.int"}
_KINDS = {"IntTensor": Kind.INT, "BoolTensor": Kind.BOOL}
_FLOAT_FUNCTIONS = ("numpy.sqrt", "numpy.log", "numpy.exp")


def members(typ: Type) -> list[ProperType]:
    return get_proper_types(flatten_nested_unions([typ]))


def _is_a(typ: ProperType | None, *fullnames: str) -> bool:
    return isinstance(typ, Instance) and any(map(typ.type.has_base, fullnames))


@dataclass
class Results:
    build: Build
    eraser: Eraser
    checker: Checker
    record: Record | None
    """None in a module that the analysis has not checked."""

    def _of(self, node: Context) -> Options:
        return self.record.of(node) if self.record else ()

    def _tensors(self, node: Context | None) -> list[values.Tensor]:
        return self.record.tensors(node) if self.record and node else []

    # Attributes.

    def shape(self, ctx: AttributeContext) -> Type:
        """`x.shape` and `x.dims` are tuples of a fixed length, if the rank is known."""
        node, usual, record = ctx.context, get_proper_type(ctx.default_attr_type), self.record
        tensors = self._tensors(node.expr if isinstance(node, MemberExpr) else None)
        ranks = {None if Run in map(type, one.dims) else len(one.dims) for one in tensors}
        rank = ranks.pop() if len(ranks) == 1 else None
        if rank is None or record is None or not isinstance(usual, Instance):
            return usual
        if record.needs_any_length(node.line, self.checker.allows_redefinition):
            return usual
        return TupleType([usual.args[0]] * rank, usual)

    def links(self, ctx: AttributeContext) -> Type:
        """`Sequential.layers`."""
        notes = ctx.type.extra_attrs if isinstance(ctx.type, Instance) else None
        return notes.attrs.get(LINKS, ctx.default_attr_type) if notes else ctx.default_attr_type

    def compiled_call(self, ctx: AttributeContext) -> Type:
        """A compiled module's `__call__`. `functools.partial` needs a function there."""
        module = get_proper_type(ctx.default_attr_type)
        found = isinstance(module, Instance) and find_member(
            "__call__", module, module, is_operator=True
        )
        return found or ctx.default_attr_type

    # Calls.

    def call(self, fullname: str, ctx: Call, usual: Type) -> Type:
        """The result of any call or operator. One of a constructor has its dims to lose."""
        result = get_proper_type(usual)
        owner, _, name = fullname.rpartition(".")
        if fullname == "builtins.isinstance":
            self._narrow_by_kind(ctx)
        elif fullname == "builtins.sum" and any(map(is_tensor, members(result))):
            # A list of tensors is taken not to be empty.
            return UnionType.make_union(
                [m for m in members(result) if not isinstance(m, LiteralType)]
            )
        elif (owner in TENSORS and name == "item") or fullname == "item of Tensor":
            return self._item(ctx.context)
        elif owner.startswith("numpy.") and name in reverse_op_methods:
            # NumPy's stubs claim `array + x`, but the tensor's reflected method runs.
            operands = [get_proper_type(typ) for types in ctx.arg_types for typ in types]
            return self.eraser.tensor() if any(map(is_tensor, operands)) else usual
        elif self._stays_a_dim(ctx, result):
            return self.build.instance(DIM)
        elif isinstance(result, AnyType) and (
            known := self._scale(ctx) or self._of_layer(name, ctx)
        ):
            return known
        elif owner.startswith("dimtensor.") and (made := self._of_op(ctx.context, name, result)):
            return made
        elif isinstance(ctx.context, CallExpr):
            usual = self._of_overload(ctx.context, result) or usual
        return self.eraser.erased(usual)

    def _stays_a_dim(self, ctx: Call, result: ProperType) -> bool:
        """Arithmetic on a `Dim` gives one, as `n += 1` needs. It is declared to give an int."""
        if not (isinstance(ctx, MethodContext) and isinstance(ctx.context, OpExpr)):
            return False
        is_wanted = _is_a(ctx.type, DIM) and _is_a(self.checker.wanted_type, DIM)
        return is_wanted and _is_a(result, "builtins.int")

    def _item(self, node: Context) -> Type:
        callee = node.callee if isinstance(node, CallExpr) else None
        kinds = {one.kind for one in self._tensors(getattr(callee, "expr", None))}
        if kinds and None not in kinds:
            widest = max(kind for kind in kinds if kind is not None)
            return self.build.instance(_NUMBERS.get(widest, "builtins.float"))
        wanted = members(self.checker.wanted_type or dyn())
        numbers = (one for one in wanted if _is_a(one, "builtins.int", "builtins.float"))
        return next(numbers, dyn())

    def _narrow_by_kind(self, ctx: Call) -> None:
        """A tensor that is known to be an `IntTensor` always passes `isinstance(x, IntTensor)`."""
        if [*map(len, ctx.args)] != [1, 1]:
            return
        (subject,), (cls,) = ctx.args
        test = self.checker.type_of(cls)
        if isinstance(cls, RefExpr) and cls.fullname in TENSORS and isinstance(test, CallableType):
            kinds = {one.kind for one in self._of(subject) if isinstance(one, values.Tensor)}
            if kinds == {_KINDS.get(cls.fullname.rpartition(".")[2], "")}:
                plain = self.eraser.tensor()
                as_plain = test.copy_modified(ret_type=plain, instance_type=plain, variables=[])
                self.checker.set_type(cls, as_plain)

    def _scale(self, ctx: Call) -> Type | None:
        """`d ** -0.5` and `np.sqrt(d)` are `Any` to mypy, and so would be each tensor that they
        scale. They are floats in a function or a class that has tensors."""
        node, numbers = ctx.context, ("builtins.int", "builtins.float")
        if isinstance(node, OpExpr) and node.op == "**":
            base, exponent = map(self.checker.type_of, (node.left, node.right))
            name = "builtins.float" * (_is_a(base, *numbers) and _is_a(exponent, "builtins.float"))
        elif (
            isinstance(node, CallExpr) and getattr(node.callee, "fullname", "") in _FLOAT_FUNCTIONS
        ):
            given = [get_proper_type(typ) for types in ctx.arg_types for typ in types]
            name = "numpy.float64" * (len(given) == 1 and _is_a(given[0], *numbers))
        else:
            return None
        if name and self.record and self.record.has_tensors(self.checker.outermost_definition):
            return self.build.instance(name)
        return None

    def _of_layer(self, name: str, ctx: Call) -> Type | None:
        """A plain `Module` may give anything, and so gives a tensor where one is wanted."""
        is_layer = isinstance(ctx, MethodContext) and _is_a(ctx.type, _MODULE)
        is_wanted = any(map(is_tensor, members(self.checker.wanted_type or dyn())))
        return self.eraser.tensor() if is_layer and name == "__call__" and is_wanted else None

    def _of_op(self, node: Context, name: str, declared: ProperType) -> Type | None:
        """An option may decide whether an op gives one tensor or several, and how many."""
        if not isinstance(node, IndexExpr if name == "__getitem__" else CallExpr):
            return None
        if name.startswith("__") and name not in ("__call__", "__getitem__"):
            return None  # as for `__iter__`, which mypy calls at the place of what is iterated
        if self._tensors(node):
            is_open = isinstance(declared, AnyType | TupleType | UnionType)
            return self.eraser.tensor() if is_open else None
        counts = {_count_of_tensors(known) for known in self._of(node)}
        count = counts.pop() if len(counts) == 1 else None
        is_open = is_tensor(declared) or _is_a(declared, "builtins.tuple")
        if count is None or not (is_open or isinstance(declared, AnyType | UnionType)):
            return None
        fallback = self.build.instance("builtins.tuple", self.eraser.tensor())
        return TupleType([self.eraser.tensor()] * count, fallback) if count else fallback

    def _of_overload(self, node: CallExpr, first: ProperType) -> Type | None:
        """Of overloads that differ only in their dims, mypy takes the first. The analysis knows."""
        callee = self.checker.type_of(node.callee)
        if not isinstance(callee, Overloaded) or callee.is_type_obj():
            return None
        for item in callee.items:
            if any(is_tensor(one) for typ in item.arg_types for one in members(typ)):
                twins = [other for other in callee.items if _take_the_same(item, other)]
                results = [get_proper_type(erase_typevars(twin.ret_type)) for twin in twins]
                if results[0] == first and any(result != first for result in results):
                    options = self._of(node)
                    fitting = {r: None for r in results if all(_may_be(r, o) for o in options)}
                    return next(iter(fitting)) if len(fitting) == 1 else dyn()
        return None


def named_for_tensor(signature: FunctionLike) -> FunctionLike:
    """Messages name `Tensor`, and not the base class that holds a method."""
    method = (signature.get_name() or "").partition(" of ")[0]
    return signature.with_name(f"{method} of {TENSOR.rpartition('.')[2]}") if method else signature


def _count_of_tensors(known: values.Known) -> int | None:
    """For a tuple of tensors, their number, or 0 if that is not known."""
    if not isinstance(known, values.Items) or not known.is_tuple or not known.items:
        return None
    if all(isinstance(one, values.Tensor) for item in known.items for one in item):
        return len(known.items) * known.is_counted
    return None


def _take_the_same(a: CallableType, b: CallableType) -> bool:
    return a.arg_kinds == b.arg_kinds and all(map(is_same_type, a.arg_types, b.arg_types))


def _may_be(typ: ProperType, known: values.Known) -> bool:
    if isinstance(known, values.Items):
        return isinstance(typ, TupleType) or (_is_a(typ, "typing.Iterable") and not is_tensor(typ))
    return is_tensor(typ) == isinstance(known, values.Tensor)
