"""The few messages whose subject is a type itself, which mypy has without its dims.

They are known by their code and their place. `reveal_type` gets the dims back. A claim that two
types are the same is dropped if either has lost dims, and so is one that no size equals a dim's
name. No other message is touched.
"""

from __future__ import annotations

from mypy import errorcodes
from mypy.errors import ErrorInfo
from mypy.nodes import AssertTypeExpr, ComparisonExpr, Context, RefExpr, RevealExpr, TypeInfo
from mypy.options import Options
from mypy.subtypes import is_same_type
from mypy.types import Instance, Type, TypeAliasType, TypeStrVisitor, TypeTranslator

from dimtensor.mypy_plugin.erasing import DIM, Eraser
from dimtensor.mypy_plugin.internals import Checker, expressions_in
from dimtensor.mypy_plugin.spelling import Speller
from dimtensor.mypy_plugin.values import Record

_OVERLOADS = (errorcodes.OVERLOAD_CANNOT_MATCH, errorcodes.OVERLOAD_OVERLAP)


def review(
    error: ErrorInfo, checker: Checker, eraser: Eraser, record: Record | None, options: Options
) -> bool:
    """Whether to drop a message."""
    if error.severity == "note" and error.code == errorcodes.MISC and not error.parent_error:
        _reveal(error, checker, eraser, record, options)
        return False
    if error.code == errorcodes.COMPARISON_OVERLAP:
        return _compares_with_names(error, checker)
    erased = eraser.lines[checker.tree.fullname]
    if error.code in _OVERLOADS:
        return error.line in erased
    if error.code not in (errorcodes.REDUNDANT_CAST, errorcodes.ASSERT_TYPE):
        return False
    if erased.isdisjoint(range(error.line, error.end_line + 1)):
        return False
    return error.code == errorcodes.REDUNDANT_CAST or _holds(error, checker, eraser)


def _is_at(node: Context | None, error: ErrorInfo) -> bool:
    place = error.line, error.column, error.end_line, error.end_column
    return node is not None and (node.line, node.column, node.end_line, node.end_column) == place


def _reveal(
    note: ErrorInfo, checker: Checker, eraser: Eraser, record: Record | None, options: Options
) -> None:
    near = checker.expressions_near(note.line) if checker.is_in_checked_function else ()
    subjects = (one.expr for one in near if isinstance(one, RevealExpr) and _is_at(one.expr, note))
    if (subject := next(subjects, None)) and (typ := checker.type_of(subject)):
        inside = map(checker.type_of, expressions_in(subject))
        is_shaped = any(isinstance(one, Instance) and eraser.dims_of(one.type) for one in inside)
        speller = Speller(eraser, shows_constants=is_shaped)
        typ_with_dims = speller.with_dims(typ, record.of(subject) if record else ())
        if speller.has_dims:
            text = typ_with_dims.accept(TypeStrVisitor(options=options))
            note.message = f'Revealed type is "{text}"'


def _holds(error: ErrorInfo, checker: Checker, eraser: Eraser) -> bool:
    """Whether an `assert_type` holds but for its dims, which the analysis has checked."""
    for node in checker.expressions_near(error.line):
        if isinstance(node, AssertTypeExpr) and (node.line, node.column) == (
            error.line,
            error.column,
        ):
            types = checker.type_of(node.expr), node.type
            plain = [eraser.erased(typ).accept(_SizesAsInts()) for typ in types if typ]
            return len(plain) == 2 and is_same_type(plain[0], plain[1])
    return False


def _compares_with_names(error: ErrorInfo, checker: Checker) -> bool:
    """Under `infer_shape` a size equals its name, as in `x.shape == (Batch, 10)`."""
    for node in checker.expressions_near(error.line):
        if isinstance(node, ComparisonExpr) and _is_at(node, error):
            items = (item for one in node.operands for item in getattr(one, "items", [one]))
            named = (item.node for item in items if isinstance(item, RefExpr))
            return any(isinstance(one, TypeInfo) and one.has_base(DIM) for one in named)
    return False


class _SizesAsInts(TypeTranslator):
    """An item of `x.dims` is a `Dim` to mypy, and `Size[D]` an `int`."""

    def visit_instance(self, t: Instance, /) -> Type:
        return t.type.bases[0] if t.type.fullname == DIM else super().visit_instance(t)

    def visit_type_alias_type(self, t: TypeAliasType, /) -> Type:
        return t.copy_modified(args=[arg.accept(self) for arg in t.args])
