"""Maps mypy's questions to the modules that answer them.

Those are loaded when a module first has tensors, so that other programs do not wait for them.
"""

from __future__ import annotations

import functools
import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

from mypy.errorcodes import MISC
from mypy.errors import ErrorInfo
from mypy.nodes import Context, MypyFile, TypeInfo
from mypy.options import Options
from mypy.plugin import AnalyzeTypeContext, Plugin, ReportConfigContext
from mypy.types import Type
from mypy.version import __version__ as mypy_version

from dimtensor.analysis.findings import Span
from dimtensor.mypy_plugin import codes, faults
from dimtensor.mypy_plugin.erasing import CHAIN, TENSOR, TENSORS, Eraser
from dimtensor.mypy_plugin.imports import Imports
from dimtensor.mypy_plugin.internals import FIRST_QUESTION, Annotation, Build, Checker
from dimtensor.mypy_plugin.stamps import Lists
from dimtensor.tools.exits import UsageError

if TYPE_CHECKING:
    from dimtensor.mypy_plugin.checks import Checked, Checks
    from dimtensor.mypy_plugin.results import Results
    from dimtensor.mypy_plugin.values import Record

T = TypeVar("T")
Hook = Callable[[Any], Any]

_TEXT, _HAS_TENSORS = "@dimtensor-text", "@dimtensor-tensors"
_ATTRIBUTES = {
    f"{TENSOR}.shape": "shape",
    f"{TENSOR}.dims": "shape",
    f"{CHAIN}.layers": "links",
    "dimtensor.compiler.compiling.Compiled.__call__": "compiled_call",
}


class DimtensorPlugin(Plugin):
    def __init__(self, options: Options) -> None:
        super().__init__(options)
        self._lists = Lists(options)
        self._started: dict[str, MypyFile] = {}
        self._checked: dict[str, Checked | None] = {}
        """For each module that the analysis is meant for, its result, or None if it failed."""
        self._stands_aside = False

    @functools.cached_property
    def _build(self) -> Build:
        try:
            return Build(self)
        except (AttributeError, ValueError) as error:
            raise faults.unsupported(mypy_version, repr(error)) from None

    @functools.cached_property
    def _eraser(self) -> Eraser:
        return Eraser(self._build)

    @functools.cached_property
    def _imports(self) -> Imports:
        return Imports(self._build)

    @functools.cached_property
    def _checks(self) -> Checks:
        from dimtensor.mypy_plugin.checks import Checks

        return Checks(self._build, self._lists.outcomes)

    def _guarded(self, place: Context | None, attempt: Callable[[], T], otherwise: T) -> T:
        """A fault of ours is an error where it happens, and mypy goes on."""
        line, column = (max(place.line, 1), max(place.column, 0) + 1) if place else (1, 1)
        try:
            return attempt()
        except UsageError as error:
            message, code = f"shapes are not checked: {error}", MISC
        except Exception as error:
            if faults.DEBUG:
                raise
            message, code = faults.message(error, mypy_version), codes.ENABLED["internal"]
        self._build.report(Span(None, line, column, line, column + 1), message, code, is_firm=True)
        return otherwise

    # Modules.

    def set_modules(self, modules: dict[str, MypyFile]) -> None:
        super().set_modules(modules)
        self._build  # noqa: B018  # a worker hides its objects from `gc` after this call

    def get_additional_deps(self, file: MypyFile) -> list[tuple[int, str, int]]:
        self._build  # noqa: B018  # it is found soonest while there are few objects
        return []

    def _start(self, tree: MypyFile) -> None:
        """Check a module, before mypy does."""
        name, build = tree.fullname, self._build
        if self._started.get(name) is not tree:
            self._eraser.forget(name)
        self._started[name] = tree
        earlier = self._checked.pop(name, None)
        if tree.is_stub or not tree.defs:
            return
        if build.is_silent(tree):
            # It needs a stamp all the same: by that its importers learn that they have tensors.
            if self._imports.is_of_the_project(name) and self._imports.reach_tensors(name):
                self._checked[name] = self._checks.skip(os.path.abspath(tree.path))
        elif self._imports.reach_tensors(name):
            self._checked[name] = None
            with_values = self._imports.reach_dimtensor(name)
            is_current = (
                earlier and with_values == bool(earlier.record) and self._checks.is_current(earlier)
            )
            path = os.path.abspath(tree.path)
            checked = earlier if earlier and is_current else self._checks.check(path, with_values)
            self._checks.report(checked)
            self._checked[name] = checked
        if self.options.fine_grained_incremental:
            self._watch_in_daemon(tree)

    def _watch_in_daemon(self, tree: MypyFile) -> None:
        """Have a module checked again when the text of one that the analysis read changes, or when
        one that it imports first has tensors."""
        from dimtensor.tools.cache import state_of

        name, build = tree.fullname, self._build
        build.publish(tree, _TEXT, state_of(tree.path))
        build.publish(tree, _HAS_TENSORS, self._imports.summary(name))
        checked = self._checked.get(name)
        targets = [name, *(f"{name}.{own}" for own in (checked.definitions if checked else ()))]
        for module in build.imports_of(name):
            build.depend(targets, module, _HAS_TENSORS)
        for module, other in build.modules.items() if checked else ():
            if checked and module != name and os.path.abspath(other.path) in checked.read:
                build.depend(targets, module, _TEXT)

    def report_config_data(self, ctx: ReportConfigContext) -> str | None:
        """A module's stamp: see `stamps`."""
        path = os.path.abspath(ctx.path)
        if ctx.is_check:
            try:
                listed = self._lists.get(ctx.id)
                return None if listed is None else self._checks.stamp(path, listed)
            except UsageError:
                return "the settings are wrong"
        if ctx.id not in self._started and path.endswith(".py"):
            raise faults.unsupported(mypy_version, f"it has not shown the plugin {ctx.id}")
        self._eraser.save(ctx.id)
        checked = self._checked.get(ctx.id)
        is_sound = checked is not None and not checked.outcome.is_our_fault
        self._lists.put(ctx.id, checked.read if checked and is_sound else None)
        if checked and is_sound:
            return self._checks.stamp(path, checked.read)
        return "check it again" if ctx.id in self._checked else None

    # Annotations.

    def get_type_analyze_hook(self, fullname: str) -> Hook | None:
        if self._stands_aside:
            self._stands_aside = False
            return None
        return self._guarded(None, lambda: self._annotation_hook(fullname), None)

    def _annotation_hook(self, fullname: str) -> Hook | None:
        build = self._build
        if build.watch(self._review):
            for view in ("_imports", "_checks") if self.options.fine_grained_incremental else ():
                vars(self).pop(view, None)
        if fullname == FIRST_QUESTION and (tree := build.module_that_starts()):
            self._guarded(None, lambda: self._start(tree), None)
        if not self._imports.reach_dimtensor(build.analyzed_module):
            return None
        node = build.lookup(fullname)
        if self._eraser.may_have_dims(node):
            home = node.module_name if isinstance(node, TypeInfo) else node.module
            if self._imports.reach_dimtensor(home):
                return self._annotation
        return None

    def _annotation(self, ctx: AnalyzeTypeContext) -> Type:
        annotation = Annotation(ctx)
        self._stands_aside = True  # for the one question that follows
        usual = annotation.read_as_usual()
        self._stands_aside = False
        return self._guarded(ctx.type, lambda: self._eraser.read(annotation, usual), usual)

    def get_customize_class_mro_hook(self, fullname: str) -> None:
        self._eraser.loosen_protocol(fullname)  # mypy has just made its type parameters anew

    # Expressions.

    def _checker(self) -> Checker | None:
        """The type checker, if it is in a module that may have dimtensor's types."""
        checker = self._build.checker
        return checker if checker and self._imports.reach_dimtensor(checker.tree.fullname) else None

    def _record(self, checker: Checker) -> Record | None:
        checked = self._checked.get(checker.tree.fullname)
        return checked.record if checked else None

    def _results(self, checker: Checker) -> Results:
        from dimtensor.mypy_plugin.results import Results

        return Results(self._build, self._eraser, checker, self._record(checker))

    def get_function_hook(self, fullname: str) -> Hook | None:
        return self._call_hook("get_function_hook", fullname)

    def get_method_hook(self, fullname: str) -> Hook | None:
        return self._call_hook("get_method_hook", fullname)

    def _call_hook(self, getter: str, fullname: str) -> Hook | None:
        checker = self._checker()
        return functools.partial(self._call, checker, getter, fullname) if checker else None

    def _call(self, checker: Checker, getter: str, fullname: str, ctx: Any) -> Type:
        other = self._build.hook_of_others(getter, fullname)
        usual: Type = other(ctx) if other else ctx.default_return_type
        results = self._results(checker)
        return self._guarded(ctx.context, lambda: results.call(fullname, ctx, usual), usual)

    def get_method_signature_hook(self, fullname: str) -> Hook | None:
        if fullname.rpartition(".")[0] not in TENSORS:
            return None
        from dimtensor.mypy_plugin.results import named_for_tensor

        return lambda ctx: named_for_tensor(ctx.default_signature)

    def get_attribute_hook(self, fullname: str) -> Hook | None:
        if fullname not in _ATTRIBUTES or not (checker := self._checker()):
            return None
        answer = getattr(self._results(checker), _ATTRIBUTES[fullname])
        return lambda ctx: self._guarded(ctx.context, lambda: answer(ctx), ctx.default_attr_type)

    def _review(self, error: ErrorInfo) -> bool:
        if not (checker := self._checker()):
            return False
        from dimtensor.mypy_plugin.review import review

        record = self._record(checker)
        return self._guarded(
            Context(error.line, error.column),
            lambda: review(error, checker, self._eraser, record, self.options),
            False,
        )
