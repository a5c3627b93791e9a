"""Checks the `Div`s of a layer, and of the layers inside it, where its sizes are given."""

from __future__ import annotations

from mypy.expandtype import expand_type_by_instance
from mypy.maptype import map_instance_to_supertype
from mypy.types import FunctionLike, Instance, Type, get_proper_type

from dimtensor.dims import ShapeError
from dimtensor.mypy_plugin import dimtypes as dims
from dimtensor.mypy_plugin.equations import Mismatch
from dimtensor.mypy_plugin.internals import Checker
from dimtensor.mypy_plugin.shaped import has_dims, member_types, normalize, parts
from dimtensor.shapes.spec import show

MAX_LAYERS = 256
"""How many distinct layer types are looked at. A class may hold ever larger versions of itself."""


def check_promises(checker: Checker, typ: Type) -> None:
    """Raise `Mismatch` if an attribute or a method of a layer in `typ` cannot have its type."""
    pending = [(layer, layer.type.name) for layer in _layers(typ)]
    seen: set[Instance] = set()
    while pending and len(seen) < MAX_LAYERS:
        layer, path = pending.pop(0)
        if layer not in seen:
            seen.add(layer)
            pending += _inner_layers(checker, layer, path)


def _layers(typ: Type) -> list[Instance]:
    return [
        part
        for part in parts(typ, certain=True)
        if isinstance(part, Instance)
        and has_dims(part)
        and not part.type.fullname.startswith((dims.STUB, "dimtensor.core."))
    ]


def _inner_layers(checker: Checker, layer: Instance, path: str) -> list[tuple[Instance, str]]:
    found = []
    for base in layer.type.mro:
        if not base.type_vars or base.module_name in ("builtins", "typing"):
            continue
        checker.depend_on(base)
        mapped = map_instance_to_supertype(layer, base)
        for name, declared in member_types(base, inferred=True):
            # An optional attribute may never be there, but a constructor states its terms.
            for part in parts(declared, certain=name != "__init__"):
                if dims.is_arithmetic(part):
                    _check(part, mapped, f"{path}.{name}")
            for inner in (
                _layers(declared) if not isinstance(get_proper_type(declared), FunctionLike) else ()
            ):
                solved = _layers(normalize(expand_type_by_instance(inner, mapped)))
                found += [(each, f"{path}.{name}") for each in solved[:1]]
    return found


def _check(arithmetic: Instance, layer: Instance, path: str) -> None:
    try:
        dims.evaluate_dim(expand_type_by_instance(arithmetic, layer))
    except ShapeError as error:
        raise Mismatch(f"{error}, but {path} needs {show(dims.read_dim(arithmetic))}") from None
