"""Classes from source: their bases, members and fields."""

from __future__ import annotations

import ast
import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from dimtensor.analysis.declared import hinting, hints
from dimtensor.analysis.declared.hints import ANY, ClassHint, Hint, TensorHint, TupleHint
from dimtensor.analysis.language.modules import aged
from dimtensor.analysis.machine import Machine
from dimtensor.analysis.reading import outlines, stores, surveys
from dimtensor.analysis.reading.surveys import ask
from dimtensor.analysis.reading.syntax import (
    FUNCTIONS,
    bound_names,
    is_named,
    nodes_in,
    statements,
    targets,
)
from dimtensor.analysis.state.paths import Dead
from dimtensor.analysis.state.values import (
    MISSING,
    Class,
    External,
    Function,
    Scope,
    Unknown,
    Value,
)

CONSTRUCTORS = ("__init__", "__post_init__", "__new__")
_HARMLESS = {"builtins.object", "abc.ABC", "typing.Generic", "typing.Protocol"}
_ALIAS = re.compile(r"\n[ \t]+(\w+) = self\.(\w+)(?=\n)")
_NEW_PARAMETER = re.compile(r"[\w.]*Parameter\(\w+\.(empty|zeros|ones|randn?|\w*Tensor)\(")
_BUILDS = re.compile("init|reset")


def make_class(m: Machine, node: ast.ClassDef, scope: Scope) -> Class:
    outer, parameters = hinting.with_type_parameters(m, node, scope)
    bases: list[Class] = []
    cls = Class(node.name, node, outer)
    mentioned: list[hints.Variable] = []
    for expression in node.bases:
        base = m.evaluate(expression, outer)
        if isinstance(base, Hint):
            mentioned += base.variables
        if isinstance(base, TupleHint):  # Generic[...]
            parameters = parameters or base.variables
        elif isinstance(base, ClassHint):
            bases.append(base.cls)
            cls.base_arguments[base.cls] = base.arguments
        elif type(base) is Class and TensorHint not in base.cache:
            bases.append(base)
        elif type(base) is External and base.name.endswith(".TypedDict"):
            cls.record = "dict"
        elif type(base) is External and base.name.endswith(".NamedTuple"):
            cls.record = "tuple"
        else:
            name = base.name.replace("_extensions", "") if type(base) is External else ""
            cls.is_open |= name not in _HARMLESS
    if cls.is_open and not bases and _is_written_as_a_layer(node, scope):
        bases.append(m.external("<layer>"))
    cls.bases, cls.order = tuple(bases), (cls, *_linearized(bases))
    cls.parameters = parameters or tuple(dict.fromkeys(mentioned))
    cls.has_dims = ask(scope.module, surveys.has_text, "dimtensor")
    cls.has_dims |= any(base.has_dims for base in bases)
    cls.is_open |= any(base.is_open for base in bases)
    if any(base.record == "dict" for base in bases):
        cls.record = "dict"
    if any(is_named(d, "dataclass", "define", "frozen", "attrs") for d in node.decorator_list):
        cls.record = "dataclass"
    assigned: set[str] = set()
    for statement in statements(node.body):
        if not any(
            isinstance(d, ast.Attribute) and d.attr in ("setter", "deleter")
            for d in getattr(statement, "decorator_list", ())
        ):
            for name in bound_names(statement):
                is_again = type(statement) is ast.Assign and name in assigned
                twice = is_again and Unknown(f"{cls.name}.{name} is assigned more than once", name)
                cls.members[name] = twice or _Unread(statement)
                if getattr(statement, "value", None):
                    assigned.add(name)
    return cls


def _is_written_as_a_layer(node: ast.ClassDef, scope: Scope) -> bool:
    """Whether a class in PyTorch code has a `forward`, as one of a framework's modules has."""
    plain = (one for one in node.body if isinstance(one, FUNCTIONS) and not one.decorator_list)
    has_forward = any(method.name == "forward" for method in plain)
    return has_forward and "torch" in ask(scope.module, surveys.imported_libraries)


@dataclass(frozen=True)
class _Unread:
    statement: ast.stmt


def _linearized(bases: Sequence[Class]) -> list[Class]:
    """Python's C3 order."""
    rows = [[*base.order] for base in bases] + [[*bases]]
    order = []
    while rows := [row for row in rows if row]:
        head = next(
            (r[0] for r in rows if not any(r[0] in other[1:] for other in rows)), rows[0][0]
        )
        order.append(head)
        rows = [[cls for cls in row if cls is not head] for row in rows]
    return order


def find(m: Machine, cls: Class, name: str, after: Class | None = None) -> tuple[Value, Class]:
    """A member, or `MISSING`, and the class that has it."""
    order = cls.order[cls.order.index(after) + 1 :] if after in cls.order else cls.order
    for base in order:
        if name in base.members:
            return own_member(m, base, name), base
    return MISSING, cls


def own_member(m: Machine, cls: Class, name: str) -> Value:
    unread = cls.members[name]
    if type(unread) is not _Unread:
        return unread
    assert cls.scope is not None
    cls.members[name] = Unknown(f"{cls.name}.{name} refers to itself")
    scope = body_scope(cls)
    statement = unread.statement
    is_assigned = (cls.name, name) in ask(scope.module, surveys.assigned_members)
    if cls.node and cls.node.decorator_list and not cls.record:
        is_assigned |= is_set_from_outside(cls, name)  # maybe by the decorator
    if is_assigned and not isinstance(statement, FUNCTIONS):
        cls.members[name] = Unknown(f"{cls.name}.{name} is assigned anew", name)
        return cls.members[name]
    try:
        with m.apart(scope) as other:
            for node in () if isinstance(statement, FUNCTIONS) else ast.walk(statement):
                if isinstance(node, ast.Name) and node.id in cls.members and node.id != name:
                    scope.slots[node.id] = own_member(m, cls, node.id)
            if not hasattr(statement, "body") or isinstance(statement, (*FUNCTIONS, ast.ClassDef)):
                other.execute([statement], scope)
    except Dead:
        pass
    cls.members[name] = aged(scope.slots.get(name, cls.members[name]))
    return cls.members[name]


def body_scope(cls: Class) -> Scope:
    assert cls.scope is not None
    scope = Scope(cls.scope.module, cls.scope, None)
    scope.slots[OWNER] = cls
    return scope


OWNER = "<class>"
"""A slot in the scope of a class's body."""


def methods(cls: Class) -> Iterator[ast.FunctionDef | ast.AsyncFunctionDef]:
    return (s for s in statements(cls.node.body if cls.node else ()) if isinstance(s, FUNCTIONS))


@dataclass
class Survey:
    """What the body of one class does with attributes."""

    annotations: dict[str, tuple[ast.AnnAssign, bool]] = field(default_factory=dict)
    """Each attribute's annotation, and whether that stands at the level of the class."""
    writes: dict[str, set[str]] = field(default_factory=dict)
    """For each method, the attributes that it assigns or changes."""
    calls: dict[str, set[str]] = field(default_factory=dict)
    """For each method, the other methods that it calls."""


def survey(cls: Class) -> Survey:
    if Survey not in cls.cache:
        found = cls.cache[Survey] = Survey()
        for statement in statements(cls.node.body if cls.node else ()):
            if isinstance(statement, ast.AnnAssign) and isinstance(statement.target, ast.Name):
                found.annotations[statement.target.id] = statement, True
        for method in methods(cls):
            _survey_method(method, found)
            if cls.scope and cls.scope.module.source:
                text = stores.text_of(cls.scope.module.source, method)
                found.writes[method.name].update(_written_in(text))
    result: Survey = cls.cache[Survey]
    return result


def _survey_method(method: ast.FunctionDef | ast.AsyncFunctionDef, found: Survey) -> None:
    writes, calls = (table.setdefault(method.name, set()) for table in (found.writes, found.calls))
    for statement in statements(method.body if outlines.may_have_name(method, "self") else ()):
        for target in targets(statement):
            is_item = isinstance(target, ast.Subscript)
            while isinstance(target, ast.Subscript):
                target = target.value
            if name := _own_attribute(target):
                writes.add(f"{name}[]" if is_item else name)
                if isinstance(statement, ast.AnnAssign) and not is_item:
                    found.annotations.setdefault(name, (statement, False))
        call = getattr(statement, "value", None)
        if isinstance(call, ast.Call) and isinstance(call.func, ast.Attribute):
            calls.add(called := _own_attribute(call.func))
            if called.startswith("register_") and call.args:
                writes.add(str(getattr(call.args[0], "value", "")))


def _written_in(text: str) -> Iterator[str]:
    """What a method changes by a call, in a closure, under another name or within a part."""
    aliases = dict(_ALIAS.findall(text))
    for root, *steps in stores.stores_in(text) if "self" in text else ():
        name, *rest = [aliases[root], *steps] if root in aliases else steps
        if root != "self" and root not in aliases:
            continue
        if rest in ([], [stores.SHAPE]):
            yield name
        elif inner := [step for step in rest if step not in (stores.ITEM, stores.SHAPE)]:
            yield from (f"{name}.", f"{name}.{inner[-1]}")
        else:
            yield f"{name}[]"


def _own_attribute(node: ast.AST) -> str:
    is_own = isinstance(node, ast.Attribute) and getattr(node.value, "id", "") == "self"
    return node.attr if is_own else ""  # type: ignore[attr-defined]


def reached_from(cls: Class, names: Sequence[str]) -> set[str]:
    """Some methods, and all that they call on `self`."""
    reached, pending = set(names), [*names]
    tables = [survey(base).calls for base in cls.order if base.node]
    while pending:
        name = pending.pop()
        called = {other for calls in tables if name in calls for other in calls[name]}
        pending += called - reached
        reached |= called
    return reached


def changeable(cls: Class) -> dict[str, list[str]]:
    """The attributes that change after construction, each with the methods that change it.

    `name[]` stands for the content of a list or a dict, `name.inner` for an attribute anywhere in
    a part, `name.` for any such, and `*` for a name that is computed.
    """
    if "changeable" not in cls.cache:
        writes = [row for base in cls.order for row in survey(base).writes.items()]
        building = reached_from(cls, CONSTRUCTORS)
        later = reached_from(cls, [method for method, _ in writes if method not in building])
        found: dict[str, list[str]] = {}
        for method, names in writes:
            for name in names if method in later and method not in CONSTRUCTORS else ():
                found.setdefault(name, []).append(method)
        cls.cache["changeable"] = found
    result: dict[str, list[str]] = cls.cache["changeable"]
    return result


def changed_by(cls: Class, method: str) -> tuple[list[str], set[str]]:
    """What a call of a method may change: of `changeable`, and of the other attributes."""
    if ("changed by", method) not in cls.cache:
        reached, later = reached_from(cls, [method]), changeable(cls)
        writes = (survey(base).writes for base in cls.order if base.node)
        written = {name for table in writes for helper in reached for name in table.get(helper, ())}
        again = [name for name, writers in later.items() if reached.intersection(writers)]
        cls.cache["changed by", method] = again, written - later.keys()
    found: tuple[list[str], set[str]] = cls.cache["changed by", method]
    return found


def is_called_by_setting(cls: Class, name: str) -> bool:
    """Whether a class calls a method, and only behind tests of its own attributes."""
    if "called freely" not in cls.cache:
        found = cls.cache["called freely"] = {}
        for method in methods(cls):
            nodes = nodes_in(method)
            spans = [
                (n.lineno, (method if _returns(n) else n).end_lineno or 0)
                for n in nodes
                if isinstance(n, ast.If | ast.IfExp) and any(map(_own_attribute, ast.walk(n.test)))
            ]
            for node in (n for n in nodes if isinstance(n, ast.Call)):
                is_free = not any(start <= node.lineno <= end for start, end in spans)
                called = _own_attribute(node.func)
                found[called] = found.get(called) or is_free
    return cls.cache["called freely"].get(name) is False


def is_only_reshaped(cls: Class, attribute: ast.expr) -> bool:
    """Whether `self.name` is a parameter of new numbers, which has no other use than this."""
    name, is_new, uses = _own_attribute(attribute), False, []
    for method in methods(cls) if name else ():
        for node in ast.walk(method):
            if type(node) is ast.Assign and _own_attribute(node.targets[0]) == name:
                is_new = bool(_NEW_PARAMETER.match(ast.unparse(node.value)))
            elif _own_attribute(node) == name and not _BUILDS.search(method.name):
                uses.append(node)
    return is_new and uses == [attribute]


def _returns(branch: ast.If | ast.IfExp) -> bool:
    return isinstance(branch, ast.If) and isinstance(branch.body[-1], ast.Return)


def is_set_from_outside(cls: Class, name: str) -> bool:
    """Whether the class's module assigns an attribute of this name other than through `self`."""
    return cls.scope is not None and name in ask(cls.scope.module, surveys.assigned_attributes)


def declared(m: Machine, cls: Class, name: str) -> tuple[Hint, Class] | None:
    """The annotation of an attribute, and the class that has it."""
    for base in cls.order:
        if base.scope is not None and (found := survey(base).annotations.get(name)):
            if ("hint", name) not in base.cache:
                base.cache["hint", name] = ANY
                scope = _with_inner_classes(m, base, found[0].annotation)
                with m.apart(scope) as other:
                    base.cache["hint", name] = hinting.read(other, found[0].annotation, scope)
            return base.cache["hint", name], base
    return None


def _with_inner_classes(m: Machine, cls: Class, annotation: ast.expr) -> Scope:
    """The scope of an annotation in a class's body, which may name a class defined there."""
    assert cls.node is not None and cls.scope is not None
    if not (inner := {one.name for one in cls.node.body if isinstance(one, ast.ClassDef)}):
        return cls.scope
    scope = Scope(cls.scope.module, cls.scope, None)
    used = inner.intersection(getattr(node, "id", "") for node in ast.walk(annotation))
    scope.slots |= {name: own_member(m, cls, name) for name in used}
    return scope


def fields(cls: Class) -> dict[str, tuple[ast.AnnAssign, Class]]:
    """The parameters of a record's constructor, in order."""
    found = {}
    for base in reversed(cls.order):
        for name, (statement, is_field) in survey(base).annotations.items():
            is_shared = "ClassVar" in ast.unparse(statement.annotation)
            if is_field and not is_shared and (base.record or base.is_open) and name != "_":
                found[name] = statement, base
    return found


def is_keyword_only(owner: Class, statement: ast.AnnAssign) -> bool:
    """Whether a field says so, or else its dataclass, or a `KW_ONLY` above it."""
    for call in (statement.value, *getattr(owner.node, "decorator_list", ())):
        for keyword in getattr(call, "keywords", ()):
            if keyword.arg == "kw_only":
                return getattr(keyword.value, "value", False) is True
    mark = survey(owner).annotations.get("_")
    return mark is not None and mark[0].lineno < statement.lineno


def init_variables(cls: Class) -> list[str]:
    """The fields that `__post_init__` is given."""
    written = {name: statement.annotation for name, (statement, _) in fields(cls).items()}
    return [
        name
        for name, hint in written.items()
        if is_named(hint.value if isinstance(hint, ast.Subscript) else hint, "InitVar")
    ]


def twin_parameters(cls: Class) -> dict[str, str]:
    """The constructor's parameters that its module always passes the same variable as another."""
    init = next((method for method in methods(cls) if method.name == "__init__"), None)
    if init is None or cls.scope is None:
        return {}
    twins = ask(cls.scope.module, surveys.twin_parameters, cls.name)
    names = [arg.arg for arg in (*init.args.args[1:], *init.args.kwonlyargs)]
    return {b: a for a, b in itertools.combinations(names, 2) if frozenset((a, b)) in twins}


def is_output(cls: Class) -> bool:
    """Whether it is a dataclass that is a dict of its fields too, as the outputs of models are."""
    return cls.record == "dataclass" and any(base.name == "builtins.dict" for base in cls.order)


def has_code(cls: Class, name: str) -> bool:
    """Whether a class has a method of this name in source."""
    owner = next((base for base in cls.order if name in base.members), None)
    return owner is not None and owner.node is not None


def has_namesakes(cls: Class, name: str) -> bool:
    """Whether several of its bases have a `__private` name, which is another one in each."""
    if name.endswith("__"):
        return False
    written = ({*base.members}.union(*survey(base).writes.values()) for base in cls.order)
    return sum(name in names for names in written) > 1


def is_overridden(function: Function) -> bool:
    """Whether a subclass in the same module has its own version of a method."""
    owner, module = function.owner, function.scope.module
    return owner is not None and function.name in ask(module, stores.overridden, owner.name)
