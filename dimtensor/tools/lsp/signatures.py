"""Writes the shapes that a function's body needs and gives as its annotations."""

from __future__ import annotations

import ast
import io
import re
import tokenize
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from dimtensor.analysis.findings import Report
from dimtensor.analysis.live import LiveProject
from dimtensor.analysis.machine import Machine
from dimtensor.analysis.reading.sources import Source
from dimtensor.analysis.reading.syntax import (
    FUNCTIONS,
    bound_names,
    first_line,
    is_generator,
    is_named,
    parameters,
    statements,
)
from dimtensor.analysis.state import unknowns
from dimtensor.analysis.state.origins import Standing, origin_of
from dimtensor.analysis.state.values import Array, Value, leaves
from dimtensor.shapes.algebra import Poly, Symbol, as_atom, substitute, symbol, symbols
from dimtensor.shapes.spec import Kind, Run, show
from dimtensor.tools.lsp.drafts import Cell, Draft, Edit
from dimtensor.tools.lsp.fixes import Fix

_TYPES = {"torch": "Tensor", "numpy": "ndarray", "dimtensor": "Tensor"}
_JAXTYPING = {Kind.BOOL: "Bool", Kind.INT: "Int", Kind.FLOAT: "Float", Kind.COMPLEX: "Complex"}
_OURS = {Kind.BOOL: "BoolTensor", Kind.INT: "IntTensor"}
_ARITHMETIC = {ast.Add: "Add", ast.Sub: "Sub", ast.Mult: "Mul", ast.Div: "Div"}
_ARITHMETIC |= {ast.FloorDiv: "FloorDiv"}


class Form(NamedTuple):
    library: str
    kind: Kind
    dims: tuple[Any, ...]


class Unwritable(Exception):
    """A name that an annotation needs is taken, or a size has no spelling."""


def annotating(project: LiveProject, draft: Draft, cell: Cell, line: int) -> Fix | None:
    """For the function whose `def` is on a line, if that brings no finding."""
    assert draft.source is not None
    source, number = draft.source, draft.source.line_number(cell, line)
    if not re.match(r"\s*(async\s+)?def\b", source.lines[number - 1]):
        return None
    found = (n for n in ast.walk(source.tree) if isinstance(n, FUNCTIONS) and n.lineno == number)
    if (function := next(found, None)) is None or is_generator(function):
        return None
    is_script = any(is_named(one, "script", "script_method") for one in function.decorator_list)
    if is_script or "jit.script(" in source.text:
        return None  # TorchScript reads annotations, and refuses these
    before, forms, result = _infer(project, source, function, (cell, line))
    writer = _Writer(source, function, forms, result)
    try:
        edits = [*writer.edits()]
    except Unwritable:
        return None
    if not edits:
        return None
    imports = writer.imports(cell)
    if (edited := draft.edited([*imports, *edits])) is None:
        return None
    place = cell, line + sum(edit.text.count("\n") for edit in imports)
    after = project.sketch(edited, [place], whole=True).report
    if Counter(f.code for f in after.findings) - Counter(f.code for f in before.findings):
        return None
    note = " (imports jaxtyping)" * ("jaxtyping" in writer.missing)
    return Fix(f"Annotate {function.name} with its shapes{note}", [*imports, *edits])


def _infer(
    project: LiveProject, source: Source, function: Any, place: tuple[Cell, int]
) -> tuple[Report, dict[ast.arg, Form], Any]:
    """What all `return`s agree on, of the parameters and of the result."""
    own = dict(parameters(function.args))
    returns = [s for s in statements(function.body) if isinstance(s, ast.Return)]
    given: dict[ast.arg, Value] = {}

    def describe(m: Machine, node: Any, value: Value) -> Any:
        if node in own and own[node] is None:
            given[node] = value
        elif any(node is one.value for one in returns):
            return {arg: _form(m, one) for arg, one in given.items()}, _form(m, value)
        return None

    report = project.sketch(source, [place], describe, whole=True).report
    paths = [one for kept in report.values.values() for one in kept]
    agreed = {arg: _only([forms.get(arg) for forms, _ in paths]) for arg in given}
    is_whole = _ends(function.body) and len(report.values) == len(returns)
    result = _only([result for _, result in paths]) if is_whole else None
    if any(map(_may_be_number, [result] if type(result) is Form else result or ())):
        result = None
    return report, {arg: form for arg, form in agreed.items() if type(form) is Form}, result


def _may_be_number(form: Form) -> bool:
    """NumPy gives a scalar, which is no `ndarray`, for most results that have no axis."""
    return form.library == "numpy" and all(type(dim) is Run for dim in form.dims)


def _only(options: Sequence[Any]) -> Any:
    return options[0] if options and all(one == options[0] for one in options) else None


def _form(m: Machine, value: Value) -> Form | list[Form] | None:
    def one(leaf: Value) -> Any:
        if type(leaf := unknowns.settled(m, leaf)) is Array and leaf.library:
            return Form(leaf.library, leaf.kind, m.resolve_all(leaf.dims))
        items = [_form(m, item) for item in leaf] if type(leaf) is tuple else []
        return items if items and all(type(item) is Form for item in items) else None

    found: Form | list[Form] | None = _only([one(leaf) for leaf in leaves(m.narrow(value))])
    return found


def _ends(body: Sequence[ast.stmt]) -> bool:
    """Whether a block cannot run to its end."""
    match body:
        case [*_, ast.If(body=yes, orelse=no)]:
            return _ends(yes) and _ends(no)
        case [*_, ast.With(body=inner)]:
            return _ends(inner)
    return bool(body) and isinstance(body[-1], ast.Return | ast.Raise)


def _is_open(annotation: ast.expr | None) -> bool:
    """Whether there is none, or only the class of tensors."""
    is_name = isinstance(annotation, ast.Name | ast.Attribute)
    return annotation is None or (is_name and is_named(annotation, *_TYPES.values()))


def _shape_strings(arguments: ast.arguments) -> Iterator[str]:
    for node in ast.walk(arguments):
        match node:
            case ast.Subscript(slice=ast.Tuple(elts=[_, ast.Constant(value=str(text))])):
                yield text


class _Writer:
    def __init__(
        self, source: Source, function: Any, forms: dict[ast.arg, Form], result: Any
    ) -> None:
        self.source, self.function = source, function
        self.result = result if _is_open(function.returns) else None
        self.forms = {arg: form for arg, form in forms.items() if _is_open(arg.annotation)}
        results = [self.result] if type(self.result) is Form else self.result or []
        self.uses = Counter(dim for form in (*self.forms.values(), *results) for dim in form.dims)
        every = (dim for form in (*forms.values(), *results) for dim in form.dims)
        parts = (part for dim in every for part in ([dim] if type(dim) is Run else symbols(dim)))
        self.names: dict[Any, str] = {
            part: part.name
            for part in parts
            if origin_of(part).standing > Standing.SETTING or origin_of(part).is_declared
            if part.name and part.name.isidentifier()
        }
        self.declared = set(re.findall(r"\w+", " ".join(_shape_strings(function.args))))
        """The names in the jaxtyping strings that the parameters have already."""
        self.axes = {as_atom(dim) for form in self.forms.values() for dim in form.dims}
        self.axes |= {part for part, name in self.names.items() if name in self.declared}
        """The sizes that jaxtyping will have bound when it comes to the result."""
        self.missing: dict[str, set[str]] = {}
        """The names to import, by module. An empty one stands for the module itself."""
        self.earlier = [s for s in source.tree.body if (s.end_lineno or 0) < function.lineno]

    def edits(self) -> Iterator[Edit]:
        for arg, form in self.forms.items():
            if text := self._annotation(form, arg.annotation, is_result=False):
                span = self.source.span(arg.annotation or arg)
                yield Edit(span, text) if arg.annotation else Edit.after(span, f": {text}")
        old, text = self.function.returns, ""
        if type(self.result) is Form:
            text = self._annotation(self.result, old, is_result=True)
        elif self.result and old is None:
            items = [self._annotation(f, None, True) or self._class(f, None) for f in self.result]
            text = f"tuple[{', '.join(items)}]"
        if text:
            yield Edit(self.source.span(old), text) if old else self._after_brackets(f" -> {text}")

    def imports(self, cell: Cell) -> list[Edit]:
        """After the imports that come before the function, in its own cell."""
        lines = []
        for module, names in sorted(self.missing.items(), key=lambda one: (bool(one[1]), one[0])):
            listed = ", ".join(sorted(names))
            lines.append(f"from {module} import {listed}\n" if listed else f"import {module}\n")
        line = 1 if cell else first_line(self.source.tree.body[0])
        for place, statement in enumerate(self.earlier):
            is_docstring = not place and ast.get_docstring(self.source.tree) is not None
            at = self.source.span(statement)
            if at.cell == cell and (
                is_docstring or type(statement) in (ast.Import, ast.ImportFrom)
            ):
                line = at.end_line + 1
        while cell and self.source.lines[self.source.line_number(cell, line) - 1].startswith("%%"):
            line += 1
        return [Edit.at(cell, line, 1, "".join(lines))] * bool(lines)

    def _annotation(self, form: Form, old: ast.expr | None, is_result: bool) -> str:
        """Nothing, if it would tell nothing."""
        parts = [p for dim in form.dims for p in ([dim] if type(dim) is Run else symbols(dim))]
        is_typed = all(origin_of(part).standing is Standing.RIGID for part in parts)
        is_typed &= self.declared.isdisjoint(part.name for part in parts)
        if form.library == "dimtensor" and is_typed and is_result:
            dims = ", ".join(map(self._typed_dim, form.dims)) or "()"
            return f"{self._spelling('dimtensor', _OURS.get(form.kind, 'Tensor'))}[{dims}]"
        axes = " ".join(self._axis(dim, is_result) for dim in form.dims)
        if axes == "...":
            return ""
        kind = self._spelling("jaxtyping", _JAXTYPING.get(form.kind, "Shaped"))
        return f'{kind}[{self._class(form, old)}, "{axes}"]'

    def _class(self, form: Form, old: ast.expr | None) -> str:
        return ast.unparse(old) if old else self._spelling(form.library, _TYPES[form.library])

    def _axis(self, dim: Any, is_result: bool) -> str:
        if type(dim) is Run:
            is_named = dim in self.names or (dim.name and self.uses[dim] > 1)
            return f"*{self._name(dim, 'batch')}" if is_named else "..."
        if not isinstance(dim, Poly):
            return str(int(dim)) if isinstance(dim, int) else "_"
        if type(part := as_atom(dim)) is Symbol:
            return self._name(part, part.name)
        if is_result and symbols(dim) <= self.axes and dim not in self.names:
            labels = {s: symbol(self._name(s, s.name), s.key) for s in symbols(dim)}
            if re.fullmatch(r"[\w+*-]+", text := show(substitute(dim, labels))):
                return text
        if is_result and self.uses[dim] == 1:
            return "_"
        return self._name(dim, re.sub("/+", "_per_", show(dim)))

    def _name(self, size: Any, label: str) -> str:
        if size not in self.names:
            stem = "_".join(re.findall(r"\w+", label.replace(".shape", ""))) or "n"
            name = stem = stem if stem[0].isalpha() else f"n{stem}"
            for count in range(2, len(self.names) + 2):
                name = f"{stem}_{count}" if name in self.names.values() else name
            self.names[size] = name
        return self.names[size]

    def _typed_dim(self, dim: Any) -> str:
        def written(node: ast.expr) -> str:
            match node:
                case ast.Name(id=name):
                    return self._dim_name(name)
                case ast.Constant(value=int(size)):
                    return f"{self._spelling('dimtensor', 'Const')}[{size}]"
                case ast.BinOp(left=left, op=op, right=right) if type(op) in _ARITHMETIC:
                    name = self._spelling("dimtensor", _ARITHMETIC[type(op)])
                    return f"{name}[{written(left)}, {written(right)}]"
            raise Unwritable

        if type(dim) is Run and dim in self.names:
            return f"*{self._dim_name(self.names[dim])}"
        if not isinstance(dim, int | Poly):
            raise Unwritable
        return written(ast.parse(show(dim), mode="eval").body)

    def _dim_name(self, name: str) -> str:
        """A dim as the function or its class writes it, if that is bound before the `def` runs."""
        line = self.function.lineno
        unit = next(s for s in self.source.tree.body if line <= (s.end_lineno or 0))
        nodes = [*ast.walk(self.function), *ast.walk(unit)]
        bound = {one for statement in statements(self.earlier) for one in bound_names(statement)}
        bound.update(one.name for node in nodes for one in getattr(node, "type_params", ()))
        for node in nodes:
            is_dim = isinstance(node, ast.Name | ast.Attribute) and is_named(node, name)
            if is_dim and (text := ast.unparse(node)).partition(".")[0] in bound:
                return text
        raise Unwritable

    def _spelling(self, module: str, name: str) -> str:
        """How the file can write one of a module's names. A missing import is noted."""
        for statement in self.earlier:
            for alias in getattr(statement, "names", ()):
                is_from = isinstance(statement, ast.ImportFrom) and not statement.level
                if is_from and (getattr(statement, "module", ""), alias.name) == (module, name):
                    return alias.asname or name
        for statement in self.earlier:
            for alias in statement.names if isinstance(statement, ast.Import) else ():
                if alias.name == module:
                    return f"{alias.asname or module}.{name}"
        is_whole = module in ("torch", "numpy")
        for statement in statements(self.source.tree.body):
            is_same = isinstance(statement, ast.Import) and is_whole
            is_same |= isinstance(statement, ast.ImportFrom) and statement.module == module
            if (module if is_whole else name) in bound_names(statement) and not is_same:
                raise Unwritable
        self.missing.setdefault(module, set()).update([name] * (not is_whole))
        return f"{module}.{name}" if is_whole else name

    def _after_brackets(self, text: str) -> Edit:
        first, depth = self.function.lineno, 0
        head = "\n".join(self.source.lines[first - 1 : self.function.end_lineno]) + "\n"
        for token in tokenize.generate_tokens(io.StringIO(head).readline):
            if token.type == tokenize.OP:
                depth += (token.string in ("(", "[", "{")) - (token.string in (")", "]", "}"))
                if token.string == ")" and not depth:
                    cell, line = self.source.place(first + token.end[0] - 1)
                    return Edit.at(cell, line, token.end[1] + 1, text)
        raise Unwritable
