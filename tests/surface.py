"""Lists the public surface. `python -m tests.surface` records it in surface.txt."""

import importlib
import inspect
import typing
from pathlib import Path

RECORD = Path(__file__).with_name("surface.txt")
SUBMODULES = ("fft", "linalg", "models", "nn", "nn.init", "optim", "random", "testing")


def _default(value):
    return value.__name__ if callable(value) and hasattr(value, "__name__") else repr(value)


class _Text(str):
    __repr__ = str.__str__


def _signature(function):
    parameters = [
        p.replace(
            annotation=p.empty,
            default=p.empty if p.default is p.empty else _Text(_default(p.default)),
        )
        for p in inspect.signature(function).parameters.values()
    ]
    return str(inspect.Signature(parameters))


def _members(name, cls):
    """What the class itself, and its bases that are not public, define."""
    for member, value in sorted(inspect.getmembers_static(cls)):
        owner = next((base for base in cls.__mro__ if member in vars(base)), object)
        public = not member.startswith("_") or member in ("__init__", "__call__")
        inherited = any(
            b.__name__ in ("Module", "Tensor") and issubclass(b, owner) for b in cls.__mro__[1:]
        )
        if (
            public
            and not inherited
            and inspect.getmodule(value) is not typing
            and owner.__module__.startswith("dimtensor")
        ):
            is_function = inspect.isfunction(getattr(value, "__func__", value))
            yield f"{name}.{member}{_signature(getattr(cls, member)) if is_function else ''}"


def surface():
    """One line for each exported name, with its parameters, and for each member of a class."""
    for module_name in ("dimtensor", *(f"dimtensor.{name}" for name in SUBMODULES)):
        module = importlib.import_module(module_name)
        for name in sorted(module.__all__):
            value, path = getattr(module, name), f"{module_name}.{name}"
            yield path + (_signature(value) if inspect.isfunction(value) else "")
            if inspect.isclass(value) and value.__name__ == name:
                yield from _members(path, value)


if __name__ == "__main__":
    RECORD.write_text("\n".join(surface()) + "\n")
