"""All that the plugin takes from mypy beyond its plugin API, its nodes and its type functions."""

from __future__ import annotations

import functools
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any, cast

from mypy.checker import is_unreachable_map
from mypy.checker_state import checker_state
from mypy.errorcodes import ErrorCode
from mypy.errors import ErrorInfo, ErrorWatcher
from mypy.messages import format_type_bare, format_type_distinctly
from mypy.nodes import (
    Context,
    Expression,
    FuncDef,
    FuncItem,
    MypyFile,
    NameExpr,
    Node,
    Statement,
    SymbolNode,
    TypeInfo,
)
from mypy.plugin import AnalyzeTypeContext, Plugin
from mypy.server.subexpr import get_subexpressions
from mypy.server.trigger import make_wildcard_trigger
from mypy.subtypes import is_same_type
from mypy.types import (
    CallableType,
    Instance,
    PlaceholderType,
    ProperType,
    Type,
    get_proper_type,
)

from dimtensor.mypy_plugin.syntax import conditional_operands, statements

RECENT_TYPES = 64

_modules: dict[str, MypyFile] = {}


def use_modules(modules: dict[str, MypyFile]) -> None:
    """Look classes up in this build's modules from now on."""
    global _modules
    _modules = modules


def lookup(fullname: str) -> SymbolNode | None:
    """What a module defines under a name, if it has been analysed."""
    module, _, name = fullname.rpartition(".")
    symbol = _modules[module].names.get(name) if module in _modules else None
    return symbol.node if symbol else None


def instance(fullname: str, args: Sequence[Type] = ()) -> Instance:
    """An instance of a class that is known to be loaded."""
    info = lookup(fullname)
    assert isinstance(info, TypeInfo), fullname
    return Instance(info, list(args))


def with_note(typ: Instance, key: str, note: Type) -> Instance:
    """`typ` with a note that survives variables and the cache, but that no comparison sees."""
    return typ.copy_with_extra_attr(key, note)


def note_of(typ: Instance, key: str) -> ProperType | None:
    return get_proper_type(typ.extra_attrs.attrs.get(key)) if typ.extra_attrs else None


def expressions_in(node: Node) -> list[Expression]:
    return get_subexpressions(node)


class Analyzer:
    """The semantic analyser, at one annotation."""

    def __init__(self, ctx: AnalyzeTypeContext) -> None:
        self._type = ctx.type
        self._types: Any = ctx.api
        self._semantics: Any = cast(Any, ctx.api).api
        self.errors: Any = self._semantics.errors

    def analyze_as_usual(self) -> Type:
        """What mypy and the other plugins make of the annotation, if this plugin stands aside."""
        analyzed: Type = self._types.visit_unbound_type_nonoptional(self._type, False)
        return analyzed

    def analyze(self, typ: Type) -> Type:
        analyzed: Type = self._types.anal_type(typ)
        return analyzed

    def postpone(self, fullname: str) -> Type | None:
        """A placeholder for a type whose classes are not analysed yet, unless it is too late."""
        if self._semantics.final_iteration:
            return None
        self._semantics.defer()
        return PlaceholderType(fullname, [], self._type.line)

    @property
    def defining_alias(self) -> bool:
        return bool(self._types.defining_alias)

    @property
    def is_whole_alias(self) -> bool:
        return self.defining_alias and not self._types.nesting_level

    @property
    def in_module_scope(self) -> bool:
        return bool(self._semantics.is_module_scope())

    @property
    def statement(self) -> Statement | None:
        statement: Statement | None = getattr(self._semantics, "statement", None)
        return statement

    @property
    def functions(self) -> list[FuncItem]:
        """The functions whose signature or body holds the annotation."""
        own = [self.statement] if isinstance(self.statement, FuncDef) else []
        return [*getattr(self._semantics, "function_stack", ()), *own]

    def lookup(self, name: str) -> SymbolNode | None:
        symbol = self._semantics.lookup_qualified(name, self._type, suppress_errors=True)
        return symbol.node if symbol else None


class Checker:
    """The type checker of one module, and what the plugin remembers while that is checked."""

    def __init__(self, api: Any) -> None:
        self.api = api
        self.errors: Any = api.errors
        self.memory: dict[object, Any] = {}
        self.recent_types: deque[Type] = deque(maxlen=RECENT_TYPES)  # those handed to mypy

    @functools.cached_property
    def imports_dimtensor(self) -> bool:
        names = (symbol.fullname or "" for symbol in self.module.names.values())
        return any(name.partition(".")[0] == "dimtensor" for name in names)

    @property
    def body(self) -> list[Statement]:
        """The statements of the outermost function that is being checked, or of the module."""
        return self.function.body.body if self.function else self.module.defs

    @property
    def plugins(self) -> Plugin:
        """All plugins, mypy's own included, as one."""
        chain: Plugin = self.api.plugin
        return chain

    @property
    def module(self) -> MypyFile:
        tree: MypyFile = self.api.tree
        return tree

    @property
    def function(self) -> FuncDef | None:
        """The outermost function that is being checked."""
        scopes = [*self.api.scope.stack, self.api.tscope.function]
        return next((scope for scope in scopes if isinstance(scope, FuncDef)), None)

    @property
    def parameters(self) -> dict[str, ProperType]:
        """The declared type of each of that function's parameters."""
        signature = self.function.type if self.function else None
        if self.function is None or not isinstance(signature, CallableType):
            return {}
        pairs = zip(self.function.arguments, signature.arg_types, strict=False)
        return {argument.variable.name: get_proper_type(typ) for argument, typ in pairs}

    @property
    def active_class(self) -> TypeInfo | None:
        classes: list[TypeInfo] = self.api.tscope.classes
        return classes[-1] if classes else None

    @property
    def return_types(self) -> list[Type]:
        return list(self.api.return_types)

    @property
    def allows_redefinition(self) -> bool:
        return bool(self.api.options.allow_redefinition)

    def known_type(self, expr: Expression) -> ProperType | None:
        """The type that an expression had when it was last checked."""
        return get_proper_type(self.api.lookup_type(expr)) if self.api.has_type(expr) else None

    def type_of(self, expr: Expression) -> ProperType:
        """The type of an expression that has just been checked."""
        known = self.known_type(expr)
        if isinstance(known, Instance) and known.args and isinstance(expr, NameExpr):
            # Of two types that differ only in their notes, mypy keeps a variable's first.
            latest = self.assigned_type(expr)
            return latest if latest is not None and is_same_type(latest, known) else known
        return self.infer(expr) if known is None else known

    def infer(self, expr: Expression, context: Type | None = None) -> ProperType:
        """Check an expression ahead of mypy, which will report its errors."""
        with self.api.msg.filter_errors():
            inferred: Type = self.api.get_expression_type(expr, context)
        return get_proper_type(inferred)

    def item_type(self, iterable: Expression) -> Type:
        """The type of what a loop over an expression gives."""
        with self.api.msg.filter_errors():
            item: Type = self.api.analyze_iterable_item_type(iterable)[1]
        return item

    def assigned_type(self, expr: Expression) -> ProperType | None:
        """What a variable was last given, before mypy fits that to the variable's own type."""
        assigned: Type | None = self.api.binder.get(expr)
        return get_proper_type(assigned)

    def narrow(self, expr: Expression, typ: Type) -> None:
        self.api.binder.put(expr, typ)

    def depend_on(self, info: TypeInfo) -> None:
        """Have this code checked again when a class changes that it does not itself mention."""
        self.api.module_refs.add(info.module_name)
        targets = self.module.plugin_deps.setdefault(make_wildcard_trigger(info.fullname), set())
        targets.add(self.api.tscope.current_target())

    def as_callable(self, typ: Type, context: Context) -> CallableType | None:
        with self.api.msg.filter_errors():
            signature: CallableType | None = self.api.extract_callable_type(typ, context)
        return signature

    def spell(self, typ: Type) -> str:
        """A type as mypy's messages write it."""
        return format_type_bare(typ, self.api.options)

    def spell_apart(self, a: Type, b: Type) -> tuple[str, ...]:
        return format_type_distinctly(a, b, options=self.api.options, bare=True)

    def is_enabled(self, code: ErrorCode) -> bool:
        return bool(self.errors.is_error_code_enabled(code))

    def has_reported(self, line: int, column: int | None, code: ErrorCode) -> bool:
        reported = self.errors.error_info_map.get(self.errors.file, ())
        return any(
            e.line == line and column in (None, e.column) and e.code is code for e in reported
        )

    def report(self, message: str, context: Context, code: ErrorCode) -> None:
        """Report once, and without mypy's noticing.

        mypy would take the error for a failed attempt: it would try the reflected operator or the
        next overload, and go on with `Any`, which draws further errors.
        """
        if self.has_reported(context.line, context.column, code) or self._is_skipped(context):
            return
        watchers, self.errors._watchers = self.errors._watchers, []
        try:
            self.api.fail(message, context, code=code)
        finally:
            self.errors._watchers = watchers

    def _is_skipped(self, node: Context) -> bool:
        """Whether `node` is in an operand that cannot run, which mypy checks with errors muted.

        So it is with `f(y)` in `x if y is None else f(y)`, on the first pass over a loop.
        """
        for statement in statements(self.body, node.line):
            for expr in expressions_in(statement):
                for condition, holds, operand in conditional_operands(expr):
                    if node in expressions_in(operand) and self.known_type(condition):
                        narrowed = self.api.find_isinstance_check(condition)[0 if holds else 1]
                        if is_unreachable_map(narrowed):
                            return True
        return False


class Reviewer:
    """Shows `review` each error that mypy is about to record; it may reword it, or drop it."""

    def __init__(self, review: Callable[[ErrorInfo], bool]) -> None:
        self._review = review
        self._errors: Any = None
        self._watcher: ErrorWatcher | None = None

    def attach(self, errors: Any) -> None:
        if errors is not self._errors:
            self._errors = errors
            self._watcher = ErrorWatcher(errors, filter_errors=lambda _, info: self._review(info))
        self.is_attached()

    def is_attached(self) -> bool:
        """Whether errors are seen. The daemon forgets all watchers between runs; this mends it."""
        if self._errors is None:
            return False
        watchers = self._errors._watchers
        if not watchers or watchers[0] is not self._watcher:
            watchers.insert(0, self._watcher)
        return True

    def running_checker(self) -> Any:
        """The type checker that raised the error under review, or None before checking begins."""
        return checker_state.type_checker
