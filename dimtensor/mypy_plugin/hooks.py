"""Maps each name that mypy asks about to the function that handles it.

Any function or class may have dims in its signature, so most names get a hook. mypy asks only the
first plugin that offers one, so these hooks pass on whatever they have nothing to say about.
"""

from __future__ import annotations

import functools
import os
import sys
from collections.abc import Callable
from typing import Any

from mypy.errors import ErrorInfo
from mypy.nodes import FuncDef, MypyFile, TypeAlias, TypeInfo
from mypy.operators import op_methods, reverse_op_methods
from mypy.plugin import AnalyzeTypeContext, AttributeContext, FunctionContext
from mypy.types import ANNOTATED_TYPE_NAMES, CallableType, TupleType, Type, get_proper_type

from dimtensor.mypy_plugin import (
    aliases,
    assignments,
    attributes,
    axis_strings,
    branches,
    builtin_calls,
    calls,
    chains,
    containers,
    folds,
    internals,
    op_calls,
    partials,
    shaped,
    sizes,
)
from dimtensor.mypy_plugin import dimtypes as dims
from dimtensor.mypy_plugin.diagnostics import Review
from dimtensor.mypy_plugin.internals import Analyzer, Checker, Reviewer
from dimtensor.mypy_plugin.syntax import OPERATORS, PROBE

Hook = Callable[[Any], Any]
Handler = Callable[[Checker, Any], Type]

_DEBUG = bool(os.environ.get("DIMTENSOR_PLUGIN_DEBUG"))
_WITHOUT_DIMS = sys.stdlib_module_names | {"_typeshed", "numpy", "typing_extensions"}
_CONTAINERS = ("builtins.dict.", "builtins.list.", "builtins.set.", "collections.deque.")
_WITH_DIMS = (*folds.FOLDS, "builtins.map", "dataclasses.replace")
_TENSOR_CLASSES = ("Tensor", "TensorMethods", "TensorOperators")
_DIM_ALIASES = {f"dimtensor.dims.{n}": n for n in ("Size", "Add", "Sub", "Mul", "Div", "FloorDiv")}
_INT_METHODS = {
    name
    for symbol in OPERATORS
    for name in (op_methods[symbol], reverse_op_methods[op_methods[symbol]])
}
_FUNCTIONS: dict[str, Handler] = {
    "builtins.abs": builtin_calls.absolute,
    "builtins.len": sizes.length,
    "builtins.list": sizes.list_of_sizes,
    "builtins.sum": folds.total,
    "builtins.enumerate": builtin_calls.iterate_together,
    "builtins.zip": builtin_calls.iterate_together,
    "dimtensor.ops.ufuncs.with_ufunc_methods": op_calls.with_methods,
    "math.prod": sizes.prod,
    PROBE: assignments.probe,
    **{
        f"builtins.{name}": functools.partial(builtin_calls.to_number, name)
        for name in ("complex", "float", "int")
    },
    **dict.fromkeys(chains.CHAINS, chains.build),
}


def _guarded(attempt: Callable[[], Any], otherwise: Any) -> Any:
    """A fault in the plugin or in a rule costs one expression its shape, and not the whole run."""
    try:
        return attempt()
    except Exception:
        if _DEBUG:
            raise
        return otherwise


def _may_have_dims(fullname: str) -> bool:
    package, dot, _ = fullname.partition(".")
    return not dot or package not in _WITHOUT_DIMS


class Hooks:
    """The hooks of one run of mypy, or of one daemon."""

    def __init__(self, modules: dict[str, MypyFile]) -> None:
        internals.use_modules(modules)
        self._aside = False
        self._prepared: FuncDef | None = None
        self._current: Checker | None = None
        self._review = Review(self._running_checker)
        self._reviewer = Reviewer(self._review_safely)

    def _review_safely(self, error: ErrorInfo) -> bool:
        return bool(_guarded(lambda: self._review(error), False))

    def _running_checker(self) -> Checker | None:
        api = self._reviewer.running_checker()
        return None if api is None else self._checker(api)

    def _checker(self, api: Any) -> Checker:
        if self._current is None or self._current.api is not api:
            self._current = Checker(api)
            shaped.forget_classes()
        self._reviewer.attach(self._current.errors)
        return self._current

    def _checker_at(self, ctx: Any) -> Checker:
        """The checker of a hook. The first hook in a scope prepares the rest of that scope."""
        checker = self._checker(ctx.api)
        function, line = checker.function, ctx.context.line
        if checker.imports_dimtensor and line > 0 and (PROBE, function) not in checker.memory:
            checker.memory[PROBE, function] = True
            _guarded(lambda: assignments.prepare(checker.body, function, line), None)
        return checker

    def _others(self, checker: Checker, getter: str, fullname: str) -> Hook | None:
        """The hook that the other plugins have for a name."""
        self._aside = True
        try:
            hook: Hook | None = getattr(checker.plugins, getter)(fullname)
        finally:
            self._aside = False
        return hook

    # Annotations.

    def annotation(self, fullname: str) -> Hook | None:
        if self._aside:
            self._aside = False
            return None
        if fullname in _DIM_ALIASES:
            read = functools.partial(aliases.dim_alias, _DIM_ALIASES[fullname])
            return functools.partial(self._with_dims, read)
        if fullname in (dims.TENSOR, dims.INT_TENSOR, dims.BOOL_TENSOR):
            return self._array
        if fullname == "dimtensor.core.tensor.AnyTensor":
            return aliases.any_tensor
        if fullname in ANNOTATED_TYPE_NAMES:
            return self._annotated
        node = internals.lookup(fullname)
        if (
            isinstance(node, TypeAlias)
            and _may_have_dims(fullname)
            and axis_strings.may_take_axes(node)
        ):
            return self._array
        # A module may have errors to review and yet call no hook, so the first chance is taken.
        is_first = not self._reviewer.is_attached() and isinstance(node, TypeInfo | TypeAlias)
        return self._as_usual if is_first else None

    def _with_dims(self, read: Hook, ctx: AnalyzeTypeContext) -> Any:
        """A function with dims in its signature may assign before it calls any other hook."""
        function = Analyzer(ctx).statement
        if isinstance(function, FuncDef) and function is not self._prepared:
            self._prepared = function
            _guarded(lambda: assignments.prepare(function.body.body, function, 0), None)
        return read(ctx)

    def _as_usual(self, ctx: AnalyzeTypeContext) -> Type:
        analyzer = Analyzer(ctx)
        self._reviewer.attach(analyzer.errors)
        self._aside = True  # for the one question that follows
        try:
            return analyzer.analyze_as_usual()
        finally:
            self._aside = False

    def _array(self, ctx: AnalyzeTypeContext) -> Any:
        usual = self._with_dims(self._as_usual, ctx)
        return _guarded(lambda: axis_strings.array(ctx, usual), usual)

    def _annotated(self, ctx: AnalyzeTypeContext) -> Type:
        usual = self._as_usual(ctx)
        read: Type = _guarded(lambda: axis_strings.annotated(ctx, usual), usual)
        return read

    def base_class(self, fullname: str) -> Hook | None:
        base = internals.lookup(fullname)
        is_layer = isinstance(base, TypeInfo) and base.has_base(dims.MODULE)
        return branches.let_layers_join if is_layer else None

    # Signatures.

    def function_signature(self, fullname: str) -> Hook | None:
        if self._aside or not (_may_have_dims(fullname) or fullname in _WITH_DIMS):
            return None
        return functools.partial(self._signature, "get_function_signature_hook", fullname)

    def method_signature(self, fullname: str) -> Hook | None:
        if self._aside or not (_may_have_dims(fullname) or fullname.startswith(_CONTAINERS)):
            return None
        return functools.partial(self._signature, "get_method_signature_hook", fullname)

    def _signature(self, getter: str, fullname: str, ctx: Any) -> Any:
        checker = self._checker_at(ctx)
        if other := self._others(checker, getter, fullname):
            if fullname == "dataclasses.replace":
                return _guarded(lambda: partials.replace(checker, ctx, other), None) or other(ctx)
            return other(ctx)
        signature: CallableType = ctx.default_signature
        receiver = get_proper_type(getattr(ctx, "type", None))

        def solve() -> CallableType:
            if fullname.startswith(_CONTAINERS):
                return containers.method(checker, fullname.rpartition(".")[2], ctx)
            if fullname.endswith("._replace") and isinstance(receiver, TupleType):
                return partials.with_new_fields(checker, ctx, signature, receiver.partial_fallback)
            if fullname in chains.CHAINS:
                return chains.signature(ctx)
            if fullname in folds.FOLDS:
                return folds.signature(checker, ctx)
            if op_calls.follows_a_rule(fullname, receiver):
                return signature
            return calls.solve_signature(checker, signature, ctx.args, ctx.context, receiver)

        return _guarded(solve, signature)

    # Results.

    def function(self, fullname: str) -> Hook | None:
        handler = _FUNCTIONS.get(fullname)
        if self._aside:
            return None
        if fullname == "functools.partial":
            return self._partial
        if handler is None and fullname.startswith("dimtensor."):
            handler = functools.partial(op_calls.call_function, fullname)
        elif handler is None and "." not in fullname:
            handler = _unnamed_tensor_method(fullname) or calls.solve_late
        return handler and functools.partial(self._result, "get_function_hook", fullname, handler)

    def method(self, fullname: str) -> Hook | None:
        handler = None if self._aside else self._method_handler(*fullname.rpartition(".")[::2])
        return handler and functools.partial(self._result, "get_method_hook", fullname, handler)

    def _method_handler(self, owner: str, name: str) -> Handler | None:
        if not owner:
            return _unnamed_tensor_method(name)
        if owner.startswith("builtins.") and name in ("__pow__", "__rpow__"):
            return sizes.power
        if owner.startswith("numpy.") and name == "__call__":
            return sizes.scalar_function
        if owner.startswith("numpy."):
            reflected = reverse_op_methods.get(name)
            return functools.partial(op_calls.call_reflected, reflected) if reflected else None
        if owner != "builtins.int" and not _may_have_dims(owner):
            return None
        if name in _INT_METHODS or name == "__neg__":
            return functools.partial(_operator, name)
        if owner == dims.SHAPE:
            return sizes.shape_item if name == "__getitem__" else None
        if name == "__call__":
            return chains.call
        return functools.partial(_method, owner, name)

    def _result(self, getter: str, fullname: str, handler: Handler, ctx: Any) -> Any:
        checker = self._checker_at(ctx)
        if other := self._others(checker, getter, fullname):
            ctx = ctx._replace(default_return_type=other(ctx))
        return _guarded(lambda: handler(checker, ctx), ctx.default_return_type)

    def _partial(self, ctx: FunctionContext) -> Any:
        checker = self._checker_at(ctx)
        usual = self._others(checker, "get_function_hook", "functools.partial")
        if usual is None:
            return ctx.default_return_type
        return _guarded(lambda: partials.partial(checker, ctx, usual), ctx.default_return_type)

    # Attributes.

    def attribute(self, fullname: str) -> Hook | None:
        if self._aside or not _may_have_dims(fullname):
            return None
        return functools.partial(self._attribute, fullname)

    def _attribute(self, fullname: str, ctx: AttributeContext) -> Any:
        checker = self._checker_at(ctx)
        other = self._others(checker, "get_attribute_hook", fullname)
        usual = other(ctx) if other else ctx.default_attr_type
        owner, _, name = fullname.rpartition(".")
        if owner == dims.TENSOR:
            return _guarded(lambda: attributes.of_tensor(name, checker, ctx), usual)
        return _guarded(lambda: attributes.of_object(name, checker, ctx, usual), usual)


def _unnamed_tensor_method(name: str) -> Handler | None:
    """Called on a union or a type variable, a method has only the name "sum of Tensor"."""
    method, _, owner = name.partition(" of ")
    return functools.partial(op_calls.call_method, method) if owner in _TENSOR_CLASSES else None


def _operator(name: str, checker: Checker, ctx: Any) -> Type:
    if dims.as_tensor(ctx.type):
        return op_calls.call_method(name, checker, ctx)
    if name in ("__pow__", "__rpow__"):
        return sizes.power(checker, ctx)
    return (sizes.negative if name == "__neg__" else sizes.arithmetic)(checker, ctx)


def _method(owner: str, name: str, checker: Checker, ctx: Any) -> Type:
    if not dims.as_tensor(ctx.type):
        return op_calls.call_function(f"{owner}.{name}", checker, ctx)
    if name == "__iter__":
        return builtin_calls.iterate(checker, ctx)
    if name == "item":
        return builtin_calls.to_number(name, checker, ctx)
    return op_calls.call_method(name, checker, ctx)
