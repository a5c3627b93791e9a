"""What a stretch of source changes in place, read off its text so that nothing need be parsed.

A store is a path: `self.head.bias = b` gives `("self", "head", "bias")`. The functions that take a
`Source` are questions for `surveys.ask`.
"""

from __future__ import annotations

import ast
import functools
import re
import weakref
from collections.abc import Iterator

from dimtensor.analysis.reading.sources import Source
from dimtensor.analysis.reading.syntax import FUNCTIONS, parameters, statements

Path = tuple[str, ...]

MAX_PATH = 200
"""How many characters before a method its receiver is looked for in."""
ITEM = "[]"
"""An item. At the end of a path, any change to a list or a dict."""
ANY = "*"
"""An attribute whose name is computed."""
SHAPE = "shape"
"""Any change to the shape of a tensor."""
TABLES = ("__dict__", "_modules", "_parameters", "_buffers")
"""The attributes that hold an object's others."""
RECONFIGURES = re.compile(r"_?(set|reset|resize|prune|tie|init|load)_")
"""Methods that leave an object as its constructor could have made it."""

_PATH = r"\w++(?:\.\w++|\[[^\]\n]*+\]++)*+"
_STEP = re.compile(r"\[[^\]]*\]+|\w+")
_TARGETS = re.compile(
    rf"[\n;][ \t]*+(?=[\w, ]*+[.\[])"
    rf"(?:del +({_PATH})|({_PATH}(?:, *{_PATH})+ |{_PATH}) *([-+*/|]|//)?=(?!=))"
)
_METHODS = re.compile(
    r"\.(?:(append|extend|insert|update|setdefault|pop|add|clear|remove|sort|reverse)"
    r"|(?:un)?squeeze_|t_|transpose_|resize_|resize_as_|set_)\("
)
_PATHS = re.compile(_PATH)
_RECEIVER = re.compile(rf"(?<![\w.\])]){_PATH}$")
_SETTERS = re.compile(
    rf"""(?:setattr(?:__)?|patch\.object)\(\s*({_PATH}),\s*(?:["'](\w+)["']|(?!f?["']))"""
)
_VARS = re.compile(rf"vars\(({_PATH})\)")
_PATCHES = re.compile(r"""patch\(\s*["'][\w.]*?(\w+)\.(\w+)["']""")
_RESIZES = re.compile(r"(\w+)\.data = .*\b(\1(\.data)?\[|(cat|pad|index_select|narrow|repeat)\()")
_WEIGHT = re.compile(r"(\.(weight|bias)(\.data)?|^(weight|bias)\.data)(\.\[\])?$")
_ON_GLOBALS = re.compile(r"globals\(\)(\.update\(|\[.*\] *=[^=])|\nexec\(")
_CHILDREN = weakref.WeakKeyDictionary[ast.Module, dict[str, list[ast.ClassDef]]]()


def stores_in(text: str) -> Iterator[Path]:
    text = "\n" + _VARS.sub(r"\1.__dict__", text)
    text = text.replace("type(self).", "cls.").replace("self.__class__.", "cls.")
    for deleted, assigned, operator in _TARGETS.findall(text):
        for path in map(_path, _PATHS.findall(deleted or assigned)):
            if path[1:] and not _only_fills(path, operator):
                yield _plain(path)
    for call in _METHODS.finditer(text):
        end = call.start()
        start = max(end - MAX_PATH, 0)
        if receiver := _RECEIVER.search(text, max(text.rfind("\n", start, end), start), end):
            yield _plain((*_path(receiver[0]), ITEM if call[1] else SHAPE))
    for target, name in _SETTERS.findall(text) if "setattr" in text or "patch." in text else ():
        yield *_path(target), name or ANY


def _only_fills(path: Path, operator: str) -> bool:
    """Whether it gives a layer's tensor new numbers in place, as `fc.weight.data *= 0.1` does."""
    steps = path[1:] if path[0] == "self" else path
    return bool(operator or path[-1] == ITEM) and bool(_WEIGHT.search(".".join(steps)))


def _path(text: str) -> Path:
    if "[" not in text:
        return tuple(text.split("."))
    return tuple(ITEM if step[0] == "[" else step for step in _STEP.findall(text))


def _plain(path: Path) -> Path:
    if path[-1] == ITEM and path[-2] in TABLES and path[2:]:
        return *path[:-2], ANY
    return (*path[:-1], SHAPE) if path[-1] == "data" and path[2:] else path


def text_of(source: Source, node: ast.stmt | ast.expr) -> str:
    return "\n".join(source.lines[node.lineno - 1 : node.end_lineno])


def resizes(source: Source | None, node: ast.stmt | ast.expr) -> bool:
    """Whether some lines give a tensor new data that is cut from the old, or joined to it."""
    return source is not None and bool(_RESIZES.search(text_of(source, node)))


def changes_to(source: Source, name: str) -> frozenset[str]:
    """The last step of each store into what a variable holds, in the file's helpers too."""
    text, lines, end = source.text, [], 0
    while (start := text.find(name, end)) >= 0:
        end = text.find("\n", start) % (len(text) + 1)
        lines.append(text[text.rfind("\n", 0, start) + 1 : end])
    steps = {path[-1] for path in stores_in("\n".join(lines)) if name in path[:-1]}
    helpers = {call[1] for line in lines if (call := re.match(rf" *(\w+)\(.*\b{name}[,)]", line))}
    for node in source.tree.body if helpers else ():
        if isinstance(node, FUNCTIONS) and node.name in helpers:
            given = {one.arg for one, _ in parameters(node.args)}
            steps |= {path[-1] for path in stores_in(text_of(source, node)) if path[0] in given}
    return frozenset(steps)


def assigns_any_global(source: Source) -> bool:
    """Whether it may do so by a name that is computed, as scripts do to take their settings."""
    is_suspect = "globals()" in source.text or "\nexec(" in source.text
    return is_suspect and bool(_ON_GLOBALS.search(source.text))


@functools.lru_cache(maxsize=4)
def _from_outside(text: str) -> list[tuple[str, Path]]:
    """Each store but those to an attribute of `self`, with the name of the `def` before it."""
    parts = ["", *re.split(r"\n[ \t]*def +(\w+)", text)]
    return [
        (function, path)
        for function, body in zip(parts[::2], parts[1::2], strict=True)
        for path in stores_in(body)
        if path[0] != "self" or path[2:]
    ]


def patched(source: Source) -> frozenset[tuple[str, str]]:
    """The name of each module or class whose member it assigns, with that of the member.

    The name "" stands for any module whose global it changes in place, and "cls" for any class.
    """
    names = {"cls": "cls"}
    for statement in statements(source.tree.body):
        if isinstance(statement, ast.ClassDef):
            names[statement.name] = statement.name
        elif isinstance(statement, ast.Import | ast.ImportFrom):
            for alias in statement.names:
                first, last = alias.name.partition(".")[0], alias.name.rpartition(".")[2]
                names[alias.asname or first] = last if alias.asname else first
    found = set(_PATCHES.findall(source.text))
    for function, (root, *steps) in _from_outside(source.text):
        if root in names:
            path = names[root], *steps
            found.add((path[-2], path[-1]))
            found.update(("", step) for step in path[:-1] if function)
    return frozenset(found)


def replaced_parts(source: Source) -> frozenset[str]:
    """The attributes that it assigns or changes in any object but `self`."""
    return frozenset(
        path[-2] if path[-1] in (ITEM, SHAPE) else path[-1]
        for function, path in _from_outside(source.text)
        if (path[2:] or path[-1] not in (ITEM, SHAPE)) and not RECONFIGURES.match(function)
        if path[0] != "self" or path[3:] or path[-1] not in (ITEM, SHAPE)
    )


def _children(tree: ast.Module) -> dict[str, list[ast.ClassDef]]:
    """The classes that have a base of each name."""
    if tree not in _CHILDREN:
        found = _CHILDREN[tree] = {}
        for node in statements(tree.body):
            for base in node.bases if isinstance(node, ast.ClassDef) else ():
                name = getattr(base.value if isinstance(base, ast.Subscript) else base, "id", "")
                found.setdefault(name, []).append(node)
    return _CHILDREN[tree]


def _heirs(source: Source, name: str) -> set[ast.ClassDef]:
    children, found, pending = _children(source.tree), set[ast.ClassDef](), [name]
    while pending:
        new = {*children.get(pending.pop(), ())} - found
        found |= new
        pending += (node.name for node in new)
    return found


def set_by_heirs(source: Source, name: str) -> frozenset[str]:
    """The attributes that the subclasses of a class assign."""
    paths = (path for node in _heirs(source, name) for path in stores_in(text_of(source, node)))
    return frozenset(path[1] for path in paths if path[0] == "self" and not path[2:])


def overridden(source: Source, name: str) -> frozenset[str]:
    """The methods of the subclasses of a class."""
    members = (member for node in _heirs(source, name) for member in node.body)
    return frozenset(member.name for member in members if isinstance(member, FUNCTIONS))


def plain_imports(source: Source) -> frozenset[str]:
    """The modules that it imports whole, as one does those that are there for their effect."""
    return frozenset(
        alias.name
        for one in source.tree.body
        if isinstance(one, ast.Import)
        or (isinstance(one, ast.ImportFrom) and one.level == 1 and not one.module)
        for alias in one.names
    )
