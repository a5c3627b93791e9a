"""Where the modules of release 0.1.0 are now. Its pickles name functions and classes by them."""

from __future__ import annotations

import importlib
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

_OPS = {
    "constructors": "creation data grids ranges",
    "elementwise": "arithmetic comparison complex_numbers exponentials logic rounding selection "
    "special trigonometry",
    "indexing": "index_add positions searching sets sorting",
    "io": "files text_files",
    "linalg": "einsum",
    "neural": "activation attention_weights class_losses convolution heads linear losses "
    "normalization pooling rectifiers resizing rotary",
    "reductions": "counting cumulative nan_reduction quantiles reduction softmax statistics",
    "shaping": "applying axes casting diagonals editing joining manipulation measuring realizing "
    "rearranging",
    "signals": "curves signal",
}
_MOVED = {
    **{f"ops.{m}": f"ops.{chapter}.{m}" for chapter, names in _OPS.items() for m in names.split()},
    "ops.piecewise": "ops.elementwise.selection",
    "ops.unit_length": "ops.neural.normalization",
    "core.libraries.arrays": "backends.arrays",
    "core.config": "system.config",
    "core.dtype_info": "ops.dtype_info",
    "graph.chunks": "chunked.mapping",
    "graph.compiling": "compiler.compiling",
    "graph.inference": "infer.inference",
    **{f"nn.{m}": f"nn.sequences.{m}" for m in ("attention", "cache", "positions", "transformer")},
    "nn.checkpoint": "nn.checkpoints.saving",
}
MOVED = {f"dimtensor.{old}": f"dimtensor.{new}" for old, new in _MOVED.items()}
_GONE_PACKAGES = ("dimtensor.core.libraries", "dimtensor.graph")


class Finder:
    """Asked last by `import`, it answers an old name with the module that has the new one."""

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        loader: Any = self
        if name in _GONE_PACKAGES:
            return ModuleSpec(name, None, is_package=True)
        return ModuleSpec(name, loader) if name in MOVED else None

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = importlib.import_module(MOVED[module.__name__])
