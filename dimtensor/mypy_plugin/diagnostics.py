"""Reviews the errors that mypy raises itself, at a return, an assignment or an unhooked call.

mypy compares dims as it does any types, and offers no hook there. So each such error is looked at
before it is recorded. If the two types differ only by arithmetic or by Dyn, it is dropped; if they
differ in a dim, it is reworded and gets the code `shape`; any other error is left as it is.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from contextlib import suppress

from mypy.errors import ErrorInfo
from mypy.meet import is_overlapping_types
from mypy.nodes import (
    AssertTypeExpr,
    ClassDef,
    DictExpr,
    Expression,
    FuncDef,
    ListExpr,
    MemberExpr,
    RefExpr,
    ReturnStmt,
    SetExpr,
    TupleExpr,
)
from mypy.subtypes import is_subtype
from mypy.types import CallableType, ProperType, Type, UnionType, get_proper_type, get_proper_types

from dimtensor.mypy_plugin import codes
from dimtensor.mypy_plugin import dimtypes as dims
from dimtensor.mypy_plugin.axis_names import generalize
from dimtensor.mypy_plugin.branches import widened
from dimtensor.mypy_plugin.calls import late_signature
from dimtensor.mypy_plugin.equations import Mismatch
from dimtensor.mypy_plugin.guards import branches_on_shape, passes_if_guarded
from dimtensor.mypy_plugin.internals import Checker, expressions_in
from dimtensor.mypy_plugin.matching import Matcher, matcher_for, without_dims
from dimtensor.mypy_plugin.overrides import review_implementation, review_override
from dimtensor.mypy_plugin.shaped import canonical, erase_dims, is_shaped, normalize, parts
from dimtensor.mypy_plugin.syntax import statements
from dimtensor.mypy_plugin.variables import (
    after_a_pass,
    assigned_at,
    statement_at,
    widen,
    widen_attribute,
)

_PAIR = re.compile(
    r'(?:got|has type|incompatible type|item type|actual type|is of type) "(.*?)".*"(.*?)"'
)
_ENTRY = re.compile(r'incompatible type "[^"]*": "(.*?)"; expected "[^"]*": "(.*?)"')
_COMPREHENSION = re.compile(r"incompatible type \w+\[(.*)\]; expected \w+\[(.*)\]$")
_QUALIFIER = re.compile(r"(?:\w+\.)+|@[\w.]+")
_MENTIONS_DIMS = re.compile(r"\b(?:\w*Tensor|Size|Shape)\b")
_UNSETTLED = re.compile(r"\b(?:(?:Add|Sub|Mul|Div|FloorDiv)\[|Never\b)")
_CANNOT_INFER = re.compile(r"Cannot infer (?:type argument|value of type parameter)")
_BASE_OF_TENSOR = re.compile(r'"(?:dimtensor\.core\.\w+\.)?Tensor(?:Methods|Operators)"')
_INTS = re.compile(r"int|tuple\[int(?:, int)*\]")
_SUBJECTS = {
    "return-value": "the result",
    "assignment": "the value",
    "arg-type": "the argument",
    "list-item": "the item",
    "dict-item": "the entry",
    "typeddict-item": "the entry",
    "misc": "the value",
}


class Review:
    """Called with each error; returns whether to drop it."""

    def __init__(self, running: Callable[[], Checker | None]) -> None:
        self._running = running
        self._handled: tuple[int, object] | None = None

    def __call__(self, error: ErrorInfo) -> bool:
        dropped = self._drops(error)
        error.message = _BASE_OF_TENSOR.sub('"Tensor"', error.message)
        return dropped

    def _drops(self, error: ErrorInfo) -> bool:
        if error.severity == "note":
            return self._handled == (error.line, error.code) and "Revealed" not in error.message
        self._handled, code = None, error.code
        name = code.code if code else ""
        if error.message == "Cannot call function of unknown type":
            checker = self._running()
            return checker is not None and _lists_shaped_functions(checker)
        if name not in (*_SUBJECTS, "assert-type", "comparison-overlap", "override"):
            return False
        if "[" not in error.message and name not in ("override", "misc"):
            return False
        checker = self._running()
        dropped = checker is not None and _review(checker, error, name)
        if dropped or error.code is not code:
            self._handled = error.line, code
        return dropped


def _review(checker: Checker, error: ErrorInfo, code: str) -> bool:
    message = error.message
    if code == "override":
        return review_override(checker, error)
    if message.startswith("Overloaded function implementation"):
        return review_implementation(checker, error)
    if code == "comparison-overlap":  # sizes of different names may well be equal
        return "Size[" in message and _overlap_without_dims(checker, error)
    if message.startswith("Cannot use a covariant type variable"):  # see `let_layers_join`
        return checker.active_class is not None and checker.active_class.has_base(dims.MODULE)
    if _is_solved_late(checker, error, code):
        return True
    texts = _ENTRY.search(message) or _COMPREHENSION.search(message) or _PAIR.search(message)
    if texts and code == "assignment" and _is_default_size(checker, message, *texts.groups()):
        return True
    if code == "assignment" and _is_default_tensor(checker, error):
        return True
    pair = texts and _find_types(checker, error, *texts.groups())
    if not pair:
        return texts is not None and _may_be_equal(*texts.groups())
    given, wanted = pair
    if not is_shaped(given) and not is_shaped(wanted):
        return False
    if code == "assert-type":
        return _are_the_same(checker, given, wanted)
    named = get_proper_type(wanted)
    if dims.is_named_dim(named) and dims.read_dim(given) == dims.read_dim(named):
        return True  # an item of `x.dims` is an instance of its name
    if code == "assignment" and any(
        attempt(checker, error.line, given, wanted) for attempt in (widen, widen_attribute)
    ):
        return True

    several = any(isinstance(part, UnionType) for part in parts(given))

    def matched(given: Type = given) -> Matcher:
        matcher = Matcher(each=not (several and branches_on_shape(checker, error.line)))
        matcher.match(wanted, given, _SUBJECTS[code])
        matcher.finish()
        return matcher

    try:
        matcher = matched()
    except Mismatch as mismatch:
        if passes_if_guarded(checker, error.line, lambda: matched().understood, joined=several):
            return True
        with suppress(Mismatch):
            if several and matched(after_a_pass(checker, error.line, given)).understood:
                return True
        column = None if isinstance(named, CallableType) else error.column
        if checker.has_reported(error.line, column, codes.SHAPE):
            return True  # in an earlier pass over a loop, or inside a lambda
        error.code = codes.SHAPE
        advice = _advice(checker, error, wanted) if code == "assignment" else ""
        mismatch.hint = advice or mismatch.hint
        error.message = f"{_heading(checker, error, code)}: {mismatch}"
        return False
    fits = is_subtype(without_dims(given), without_dims(wanted))
    return fits and (matcher.understood or is_subtype(normalize(given), normalize(wanted)))


def _may_be_equal(given: str, wanted: str) -> bool:
    """With only their text to go by: whether two types differ in dims that mypy cannot compare."""
    if given == "int":
        return wanted.startswith("Size[")
    both_shaped = _MENTIONS_DIMS.search(given) and _MENTIONS_DIMS.search(wanted)
    return bool(both_shaped and _UNSETTLED.search(given + wanted))


def _is_default_size(checker: Checker, message: str, given: str, wanted: str) -> bool:
    """`stride: Size[St] = 1` does not say that St is 1, but that it is so by default."""
    is_field = checker.function is None and checker.active_class is not None
    is_default = is_field or message.startswith("Incompatible default")
    return is_default and "Size[" in wanted and bool(_INTS.fullmatch(given))


def _is_default_tensor(checker: Checker, error: ErrorInfo) -> bool:
    """`scale: Tensor[D] = ones(3)` need only fit some D, if each call solves D anew."""
    named = re.match(r'Incompatible default for \w+ "(\w+)"', error.message)
    around = statements(checker.module.defs, error.line)
    function = next(reversed([s for s in around if isinstance(s, FuncDef)]), None)
    if not named or not function or not isinstance(function.type, CallableType):
        return False
    signature = generalize(function.type)
    if function.name == "__init__" and function.info:
        signature = signature.copy_modified(
            variables=[*function.info.defn.type_vars, *signature.variables]
        )
    for argument, wanted in zip(function.arguments, signature.arg_types, strict=True):
        if argument.variable.name == named[1] and argument.initializer and dims.as_tensor(wanted):
            matcher = matcher_for(signature)
            with suppress(Mismatch):
                matcher.match(wanted, checker.infer(argument.initializer), "the default")
                matcher.finish()
                return matcher.understood
    return False


def _lists_shaped_functions(checker: Checker) -> bool:
    """Whether the module has a display of functions that only their dims keep mypy from joining.

    mypy then knows no signature for an item, and the result of calling one is `Any`.
    """
    for expr in expressions_in(checker.module):
        items = expr.items if isinstance(expr, ListExpr | SetExpr | TupleExpr) else []
        items = [value for _, value in expr.items] if isinstance(expr, DictExpr) else items
        nodes = [item.node if isinstance(item, RefExpr) else None for item in items]
        types = get_proper_types([getattr(node, "type", None) for node in nodes])
        functions = [typ for typ in types if isinstance(typ, CallableType) and is_shaped(typ)]
        if len(functions) > 1 and len({function.min_args for function in functions}) == 1:
            return True
    return False


def _heading(checker: Checker, error: ErrorInfo, code: str) -> str:
    callee = re.search(r'to "(\w+)"(?: of "(\w+)")?', error.message)
    if code == "arg-type" and callee:
        return ".".join(filter(None, callee.groups()[::-1]))
    if code == "return-value" or isinstance(statement_at(checker, error.line), ReturnStmt):
        return "return"
    return "yield" if "yield" in error.message else "assignment"


def _advice(checker: Checker, error: ErrorInfo, wanted: Type) -> str:
    targets = assigned_at(checker, error.line)
    if any(isinstance(target, MemberExpr) for target in targets):
        loose = "as int" if dims.is_a(get_proper_type(wanted), dims.SIZE) else "with Dyn there"
        return f"if it may change, annotate it {loose}"
    if targets and not checker.allows_redefinition:
        return "to let a variable change its shape, set allow_redefinition"
    return ""


def _expressions(checker: Checker, error: ErrorInfo) -> list[Expression]:
    """The expressions of the statement in error, those at the error's own place first."""
    statement = statement_at(checker, error.line)
    if statement is None or isinstance(statement, ClassDef):
        return []
    near = [e for e in expressions_in(statement) if e.line <= error.end_line]
    return sorted(near, key=lambda e: (e.line, e.column) != (error.line, error.column))


def _candidates(checker: Checker, error: ErrorInfo) -> Iterator[Type | None]:
    for expr in _expressions(checker, error):
        yield expr.type if isinstance(expr, AssertTypeExpr) else checker.known_type(expr)
        if (expr.line, expr.column) == (error.line, error.column) and not checker.known_type(expr):
            yield checker.infer(expr)  # mypy was trying it out, and has not kept its type
        if isinstance(expr, DictExpr):  # nor those of a display's entries
            yield from (checker.infer(value) for _, value in expr.items)
    yield from (*checker.return_types, *checker.recent_types)
    yield checker.function.type if checker.function else None
    yield from (getattr(target.node, "type", None) for target in assigned_at(checker, error.line))


def _find_types(
    checker: Checker, error: ErrorInfo, given: str, wanted: str
) -> tuple[Type, Type] | None:
    """An error holds only text. These are the types nearby that mypy would spell so."""
    texts = [_QUALIFIER.sub("", text) for text in (given, wanted)]
    found: list[list[ProperType]] = [[], []]
    nearby = [typ for typ in _candidates(checker, error) if typ is not None]
    everything = dict.fromkeys(part for typ in nearby for part in parts(typ))
    if not any(map(is_shaped, everything)):
        return None
    for typ in everything:
        spelled = _QUALIFIER.sub("", checker.spell(typ))
        for text, matches in zip(texts, found, strict=True):
            if spelled == text:
                matches.append(typ)
    pairs = [(a, b) for a in found[0] for b in found[1] if a is not b]
    exact = [pair for pair in pairs if checker.spell_apart(*pair) == (given, wanted)]
    failing = [(a, b) for a, b in exact if not is_subtype(a, b)]
    return next(iter(failing or exact or pairs), None)


def _is_solved_late(checker: Checker, error: ErrorInfo, code: str) -> bool:
    """Whether the error is about the dims of a call that `calls.solve_late` checks again."""
    about_dims = code == "arg-type" and all(
        _MENTIONS_DIMS.search(text) or text == "int" for text in _last_two(error.message)
    )
    if not about_dims and not _CANNOT_INFER.match(error.message):
        return False
    signatures = (late_signature(checker, expr) for expr in _expressions(checker, error))
    names = [(s.name or "").replace(" of ", '" of "') for s in signatures if s is not None]
    return any(f'"{name}"' in error.message for name in names)


def _last_two(message: str) -> list[str]:
    return re.findall(r'"([^"]*)"', message)[-2:]


def _overlap_without_dims(checker: Checker, error: ErrorInfo) -> bool:
    a, b = _last_two(error.message) if error.message.count('"') >= 4 else ("", "")
    pair = _find_types(checker, error, a, b)
    return pair is not None and is_overlapping_types(erase_dims(pair[0]), erase_dims(pair[1]))


def _are_the_same(checker: Checker, a: Type, b: Type) -> bool:
    """For `assert_type`: a union is the one type that its members amount to."""
    spelled = [
        sorted(_QUALIFIER.sub("", checker.spell(item)) for item in widened(canonical(typ)))
        for typ in (a, b)
    ]
    return spelled[0] == spelled[1]
