"""All that the plugin takes from mypy beyond its plugin API, its nodes and its type functions."""

from __future__ import annotations

import gc
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, cast

from mypy.build import BuildManager
from mypy.checker_state import checker_state
from mypy.errorcodes import ErrorCode
from mypy.errors import ErrorInfo, ErrorWatcher
from mypy.lookup import lookup_fully_qualified
from mypy.modulefinder import BuildSource
from mypy.nodes import (
    GDEF,
    Block,
    ClassDef,
    Context,
    Expression,
    FuncDef,
    MypyFile,
    SymbolNode,
    SymbolTable,
    SymbolTableNode,
    TypeInfo,
    Var,
)
from mypy.plugin import AnalyzeTypeContext, Plugin
from mypy.server.subexpr import get_subexpressions
from mypy.server.trigger import make_trigger
from mypy.types import Instance, ProperType, Type, TypeAliasType, UnboundType, get_proper_type

from dimtensor.analysis.findings import Span

FIRST_QUESTION = "builtins.str"
"""mypy offers no hook for a module as a whole. But it starts on each by declaring `__name__`, and
asks plugins about this type for that: in a worker too, and whenever the daemon goes over it."""


class Build:
    """One run of mypy, one of its workers, or one daemon."""

    def __init__(self, plugin: Plugin) -> None:
        """Plugins are handed nothing that leads to mypy's state, but it leads to their options."""
        holders = gc.get_referrers(plugin.options)
        managers: list[Any] = [one for one in holders if isinstance(one, BuildManager)]
        (self._manager,) = [one for one in managers if plugin in one.plugin._plugins]
        self._others = [other for other in self._manager.plugin._plugins if other is not plugin]
        self._semantics: Any = self._manager.semantic_analyzer
        self._errors: Any = self._manager.errors
        self._watchers: object = None
        self.modules: dict[str, MypyFile] = self._manager.modules
        self.texts = self._texts()
        """The code that mypy has in place of a file's: that of `-c` and `--shadow-file`."""

    def _texts(self) -> dict[str, bytes]:
        shadows = self._manager.options.shadow_file or ()
        texts = {str(Path(path).absolute()): Path(other).read_bytes() for path, other in shadows}
        for one in gc.get_objects() if self._manager.source_set.source_text_present else ():
            if type(one) is BuildSource and one.text is not None:
                texts[str(Path(one.path or "<string>").absolute())] = one.text.encode()
        return texts

    # Modules.

    def module_that_starts(self) -> MypyFile | None:
        """The module for which `FIRST_QUESTION` is asked, if it is asked for that reason."""
        if checker_state.type_checker is not None:
            return None
        tree: MypyFile = self._semantics.cur_mod_node
        declared = tree.names.get("__name__")
        return None if declared and isinstance(declared.node, Var) else tree

    @property
    def analyzed_module(self) -> str:
        """The module whose annotations are being read."""
        checker: Any = checker_state.type_checker
        return str(self._semantics.cur_mod_id if checker is None else checker.tree.fullname)

    @property
    def checker(self) -> Checker | None:
        """The type checker at work, or None while annotations are read."""
        api = checker_state.type_checker
        return None if api is None else Checker(api)

    def imports_of(self, module: str) -> Iterable[str]:
        """Those that mypy has found and follows."""
        imports: set[str] = self._manager.import_map.get(module, set())
        return imports

    @property
    def search_paths(self) -> tuple[Sequence[str], Sequence[str]]:
        """`mypy_path`, and where packages are installed."""
        return self._manager.search_paths.mypy_path, self._manager.search_paths.package_path

    def lookup(self, fullname: str) -> SymbolNode | None:
        symbol = lookup_fully_qualified(fullname, self.modules)
        return symbol.node if symbol else None

    def instance(self, fullname: str, *args: Type) -> Instance:
        info = self.lookup(fullname)
        assert isinstance(info, TypeInfo), fullname
        return Instance(info, args)

    def hook_of_others(self, getter: str, fullname: str) -> Callable[[Any], Type] | None:
        """mypy calls only the first plugin's hook for a name. This one would be next."""
        return next(filter(None, (getattr(one, getter)(fullname) for one in self._others)), None)

    # Errors.

    def watch(self, review: Callable[[ErrorInfo], bool]) -> bool:
        """Show `review` each message that mypy records, and drop it if that gives True.

        The result is whether a round of checks has begun since the last call. The daemon has one
        for each changed file, and starts it without errors or watchers.
        """
        if self._watchers is self._errors._watchers:
            return False
        self._watchers = self._errors._watchers
        watcher = ErrorWatcher(self._errors, filter_errors=lambda _, info: review(info))
        self._errors._watchers.insert(0, watcher)
        return True

    def is_silent(self, tree: MypyFile) -> bool:
        """Whether mypy reports nothing in a module: it is installed, say, or ignored as a whole."""
        is_skipped = all(isinstance(one, Block) and one.is_unreachable for one in tree.defs)
        return is_skipped or self._errors.file in self._errors.ignored_files

    def report(
        self,
        span: Span,
        message: str,
        code: ErrorCode,
        is_note: bool = False,
        is_firm: bool = False,
    ) -> None:
        """Report in the current module. No comment silences what `is_firm`."""
        if is_note and not self._errors.options.hide_error_codes:
            message += f"  [{code.code}]"
        watchers, self._errors._watchers = self._errors._watchers, []  # as it is no failed attempt
        try:
            self._errors.report(
                span.line,
                span.column - 1,
                message,
                code,
                severity="note" if is_note else "error",
                origin_span=[-2] if is_firm else None,
                end_line=span.end_line,
                end_column=span.end_column - 1,
            )
        finally:
            self._errors._watchers = watchers

    def use_ignores(self, lines: Iterable[int], code: ErrorCode) -> None:
        """Note that each `type: ignore` with a code on some lines has silenced an error."""
        file = self._errors.file
        for line in lines:
            if code.code in self._errors.ignored_lines.get(file, {}).get(line, ()):
                self._errors.used_ignored_lines[file][line].append(code.code)

    # The daemon checks code again when a name that it depends on changes its type.

    def publish(self, tree: MypyFile, name: str, value: str | None) -> None:
        """Give a module a name that no program can see, with a value that `depend` can watch."""
        if value is None:
            tree.names.pop(name, None)
        else:
            variable = Var(name, UnboundType(value))
            variable._fullname = f"{tree.fullname}.{name}"
            hidden = {"module_public": False, "module_hidden": True, "no_serialize": True}
            tree.names[name] = SymbolTableNode(GDEF, variable, **hidden)

    def depend(self, targets: Iterable[str], module: str, name: str) -> None:
        self._manager.fg_deps.setdefault(make_trigger(f"{module}.{name}"), set()).update(targets)


class Annotation:
    """One name in an annotation, with its arguments."""

    def __init__(self, ctx: AnalyzeTypeContext) -> None:
        self.written = ctx.type
        self._types: Any = ctx.api
        # The type checker reads annotations too, in a `TypeForm`, and then there is no statement.
        self._semantics: Any = cast(Any, ctx.api).api
        self._statement = getattr(self._semantics, "statement", None)

    def read_as_usual(self) -> Type:
        """What mypy and the other plugins make of it. This plugin must stand aside for that."""
        analyzed: Type = self._types.visit_unbound_type_nonoptional(self.written, False)
        return analyzed

    @property
    def names_a_class(self) -> bool:
        """Whether it is a base class, or is given a new name, as in `Ids = IntTensor`."""
        is_bare = not (self.written.args or self.written.empty_tuple_index)
        is_alias = self._types.defining_alias and is_bare
        bases = self._statement.base_type_exprs if isinstance(self._statement, ClassDef) else ()
        is_base = any(base.line == self.written.line for base in bases)
        return (is_alias or is_base) and not self._types.nesting_level

    @property
    def overload(self) -> FuncDef | None:
        """The overload whose signature it is in."""
        if isinstance(function := self._statement, FuncDef):
            return None if self._semantics.current_overload_item is None else function
        return None


class Checker:
    """The type checker of one module."""

    def __init__(self, api: Any) -> None:
        self._api = api
        self.tree: MypyFile = api.tree

    @property
    def allows_redefinition(self) -> bool:
        return bool(self._api.options.allow_redefinition)

    @property
    def outermost_definition(self) -> Context | None:
        """The class or function at the module's top level that is being checked."""
        scopes = self._api.scope.stack[1:2]
        return next((one.defn if isinstance(one, TypeInfo) else one for one in scopes), None)

    @property
    def is_in_checked_function(self) -> bool:
        return bool(self._api.in_checked_function())

    @property
    def wanted_type(self) -> ProperType | None:
        """What the code around the current expression expects of it."""
        wanted: Type | None = self._api.expr_checker.type_context[-1]
        return get_proper_type(wanted)

    def type_of(self, expr: Expression) -> ProperType | None:
        """The type that an expression had when it was last checked."""
        return get_proper_type(self._api.lookup_type(expr)) if self._api.has_type(expr) else None

    def set_type(self, expr: Expression, typ: Type) -> None:
        self._api.store_type(expr, typ)

    def expressions_near(self, line: int) -> Iterator[Expression]:
        """The expressions of the top-level statements that may hold a line."""
        statements = self.tree.defs
        for statement, after in zip(statements, [*statements[1:], None], strict=True):
            if statement.line <= line and (after is None or line <= after.line):
                yield from get_subexpressions(statement)


def expressions_in(expr: Expression) -> list[Expression]:
    return get_subexpressions(expr)


def set_arguments(typ: Instance | TypeAliasType, args: list[Type]) -> None:
    """Change a type that an annotation has already been given."""
    if isinstance(typ, Instance):
        typ.args, typ._hash = tuple(args), -1
    else:
        typ.args = args


def printed_as(text: str) -> Instance:
    """A type that is good for nothing but to be printed."""
    info = TypeInfo(SymbolTable(), ClassDef(text, Block([])), "")
    info._fullname = text
    return Instance(info, [])
