"""Lists the names that the user docs show. `python -m tests.surface` records it in surface.txt."""

import ast
import dataclasses
import functools
import importlib
import inspect
import re
import textwrap
import typing
from pathlib import Path

import dimtensor

RECORD = Path(__file__).with_name("surface.txt")
SUBMODULES = ("fft", "linalg", "models", "nn", "nn.init", "optim", "random", "testing", "text")
PACKAGE = str(Path(dimtensor.__file__).parent)
MANUAL = Path(__file__).parents[1] / "docs"
PLUMBING = re.compile(r"__(getstate|post_init|reduce|repr|setattr|setstate|str)__")


def _default(value):
    if value is ...:
        return "..."
    return value.__name__ if callable(value) and hasattr(value, "__name__") else repr(value)


class _Text(str):
    __repr__ = str.__str__


def _is_ours(value):
    return getattr(value, "__module__", "").startswith("dimtensor")


def _parameters(function):
    """Its parameters, with the keys of a `**options: Unpack[Options]` in place of that."""
    for p in inspect.signature(function).parameters.values():
        if p.kind is p.VAR_KEYWORD and (found := re.match(r"Unpack\[(\w+)\]", str(p.annotation))):
            keys = function.__globals__[found[1]].__annotations__
            yield from (inspect.Parameter(key, p.KEYWORD_ONLY, default=...) for key in keys)
        else:
            yield p


def _signature(function):
    parameters = [
        p.replace(
            annotation=p.empty,
            default=p.empty if p.default is p.empty else _Text(_default(p.default)),
        )
        for p in _parameters(function)
    ]
    return str(inspect.Signature(parameters))


def _type_parameters(cls):
    """Users write these by position, as in `nn.Linear[In, Out]`."""
    names = ", ".join(p.__name__ for p in vars(cls).get("__parameters__", ()))
    return f"[{names}]" if names else ""


def _attributes(cls):
    """The names that a class's own source annotates, or assigns to `self`."""
    (tree,) = ast.parse(textwrap.dedent(inspect.getsource(cls))).body
    yield from (node.target.id for node in tree.body if isinstance(node, ast.AnnAssign))
    for node in ast.walk(tree):
        match node:
            case ast.Attribute(ast.Name("self"), name, ast.Store()):
                yield name


def _is_public(name, value):
    """Of the special methods, those that we wrote: what Python generates varies by version."""
    if not name.startswith("_") or name in ("__init__", "__call__"):
        return inspect.getmodule(value) is not typing
    if PLUMBING.match(name) or not name.endswith("__") or not inspect.isfunction(value):
        return False
    return inspect.getfile(inspect.unwrap(value)).startswith(PACKAGE)


@functools.cache
def _attributes_in_the_manual():
    pages = [p for p in MANUAL.glob("*.md") if p.stem not in ("architecture", "contributing")]
    return {n for page in pages for n in re.findall(r"\w\.(\w+)", page.read_text(encoding="utf-8"))}


def _is_shown(path, cls, name):
    """Outside the top namespace, the reference leaves out what repeats the constructor."""
    repeats = path.count(".") > 1 and name in inspect.signature(cls.__init__).parameters
    return not repeats or dataclasses.is_dataclass(cls) or name in _attributes_in_the_manual()


def _members(path, cls):
    """What the class defines or inherits, but for what every Module or Tensor has."""
    common = {c for b in cls.__mro__[1:] if b.__name__ in ("Module", "Tensor") for c in b.__mro__}
    members = {}
    for base in reversed([b for b in cls.__mro__ if _is_ours(b) and b not in common]):
        members |= dict.fromkeys(_attributes(base)) | dict(vars(base))
    for name, value in sorted(members.items()):
        if _is_ours(type(value)) and hasattr(value, "__get__"):
            value = getattr(cls, name)  # a method with a descriptor of our own
        if _is_public(name, value) and _is_shown(path, cls, name):
            has_signature = inspect.isfunction(getattr(value, "__func__", value))
            is_special = name.endswith("__") and name not in ("__init__", "__call__")
            shown = _signature(getattr(cls, name)) if has_signature and not is_special else ""
            yield f"{path}.{name}{shown}"


def surface():
    """One line for each exported name, with its parameters, and for each member of a class."""
    for module_name in ("dimtensor", *(f"dimtensor.{name}" for name in SUBMODULES)):
        module = importlib.import_module(module_name)
        for name in sorted(module.__all__):
            value, path = getattr(module, name), f"{module_name}.{name}"
            if inspect.isclass(value) and value.__name__ == name and _is_ours(value):
                yield path + _type_parameters(value)
                yield from _members(path, value)
            else:  # the parameters of what is NumPy's own follow its version
                yield path + (
                    _signature(value) if inspect.isfunction(value) and _is_ours(value) else ""
                )


if __name__ == "__main__":
    RECORD.write_text("\n".join(surface()) + "\n")
