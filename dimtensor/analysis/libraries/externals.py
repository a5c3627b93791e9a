"""The value of a dotted name in a library whose source is not followed."""

from __future__ import annotations

import functools
import importlib
import re

from dimtensor.analysis.declared.hints import TensorHint
from dimtensor.analysis.libraries import data, distributions, layers, python, surgery
from dimtensor.analysis.libraries.natives import NATIVES
from dimtensor.analysis.machine import Machine
from dimtensor.analysis.ops import tensors
from dimtensor.analysis.state.values import Class, External, Native, Value
from dimtensor.shapes.spec import Kind

__all__ = ["TABLES", "data", "distributions", "python", "surgery", "value_of"]

TABLES = ("dimtensor", "einops", "einx", "numpy", "torch")

_SYNONYMS = (
    (re.compile(r"^(typing_extensions|beartype\.typing)\."), "typing."),
    (re.compile(r"^torch\.nn\.(modules\.(\w+\.)?|parameter\.)(?=[A-Z])"), "torch.nn."),
    (re.compile(r"^numpy\.typing\.NDArray$"), "numpy.ndarray"),
    (re.compile(r"^torch\.cuda\.(?=\w+Tensor$)"), "torch."),
    (re.compile(r"^torch\.functional\.F\."), "torch.nn.functional."),
)


def value_of(name: str, m: Machine) -> Value:
    if not name.startswith("dimtensor."):
        return _value_of(name)
    ours = importlib.import_module("dimtensor.analysis.libraries.dimtensor")
    if name not in m.loader.ours:
        m.loader.ours[name] = NATIVES[name] if name in NATIVES else ours.value_of(name, m)
    return m.loader.ours[name]


@functools.lru_cache(maxsize=10_000)
def _value_of(name: str) -> Value:
    for pattern, other in _SYNONYMS:
        if pattern.match(name):
            return _value_of(pattern.sub(other, name))
    package, _, rest = name.partition(".")
    if name in NATIVES or package not in TABLES:
        return NATIVES.get(name, External(name))
    library = tensors.library_named(package)
    if rest in library.tensor_types:
        return _tensor_class(package, rest)
    if entry := library.functions.get(rest):
        return Native(name, tensors.function_of(library, entry).apply)
    if kit := library.kits.get(rest):
        return layers.class_of(library, rest, kit)
    return library.constants.get(rest, External(name))


@functools.cache
def _tensor_class(package: str, name: str) -> Class:
    library = tensors.library_named(package)
    cls = Class(f"{package}.{name}")
    # Annotations such as FloatTensor and LongTensor are used loosely, so no kind is read off them.
    cls.cache[TensorHint] = TensorHint(None, Kind.ANY, package)
    entry = library.functions.get(name)
    make = tensors.function_of(library, entry) if entry else External(cls.name)
    cls.members["__new__"] = Native(name, lambda m, call: m.call(make, call.rest()))
    return cls
