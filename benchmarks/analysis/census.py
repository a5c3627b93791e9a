"""The share of the calls to PyTorch, NumPy and einops that the analysis has an entry for.

A function counts where the imports show whose it is. A receiver's type is not known, so a method
counts if the library's tensors have one of that name, and Python's own containers have not.
"""

from __future__ import annotations

import ast
import re
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np
import torch

from benchmarks.analysis import corpus
from dimtensor.analysis.interpreter import Interpreter
from dimtensor.analysis.ops import tensors
from dimtensor.analysis.reading.loader import Loader
from dimtensor.analysis.state.values import MISSING, Array, External
from dimtensor.shapes.spec import Kind

LIBRARIES = ("torch", "numpy", "einops")
METHODS = {
    library: set(dir(cls)).difference(*map(dir, (str, list, dict, set)))
    for library, cls in (("torch", torch.Tensor), ("numpy", np.ndarray))
}
NO_TENSOR = re.compile(
    r"torch\.(cuda|distributed|jit|fx|onnx|optim|backends|compiler|_\w+|utils\.data|hub|amp|testing"
    r"|no_grad|enable_grad|inference_mode|autocast|device|manual_seed|save|nn\.init|[fi]info"
    r"|[gs]et_\w+)\b|numpy\.(testing|errstate|[fi]info|issubdtype|dtype|random\.seed)\b"
)
"""Calls that neither compute a tensor nor constrain a shape."""


def calls(tree: ast.Module) -> Iterator[tuple[str, str]]:
    """Each call's library and name. A method's name starts with a dot."""
    nodes, imported = list(ast.walk(tree)), {}
    for node in nodes:
        if isinstance(node, ast.Import):
            for alias in node.names:
                top = alias.name.partition(".")[0]
                imported[alias.asname or top] = alias.name if alias.asname else top
        elif isinstance(node, ast.ImportFrom):
            origin = "." * node.level + (node.module or "")
            imported |= {one.asname or one.name: f"{origin}.{one.name}" for one in node.names}
    used = {name.partition(".")[0] for name in imported.values()}
    owner = next((library for library in METHODS if library in used), None)
    for callee in (node.func for node in nodes if isinstance(node, ast.Call)):
        root, parts = callee, list[str]()
        while isinstance(root, ast.Attribute):
            parts.insert(0, root.attr)
            root = root.value
        if isinstance(root, ast.Name) and root.id in imported:
            name = ".".join([imported[root.id], *parts])
            if (library := name.partition(".")[0]) in LIBRARIES:
                yield library, name
        elif owner and parts and parts[-1] in METHODS[owner] and not parts[-1].startswith("_"):
            assert isinstance(callee, ast.Attribute)
            if ast.unparse(callee.value) not in ("self", "cls", "super()"):
                yield owner, f".{parts[-1]}"


def has_entry(library: str, name: str) -> bool:
    m = Interpreter(Loader([], {}))
    if name.startswith("."):
        array = Array((1, 1), Kind.ANY, library)
        return tensors.attribute(m, array, name[1:], ast.Name("x")) is not MISSING
    return not isinstance(m.external(name), External)


def run(names: Sequence[str], show: bool) -> None:
    counts = {library: Counter[str]() for library in LIBRARIES}
    for path in (path for name in names for path in corpus.files(name)):
        if "tests" in path.parts:
            continue
        try:
            with warnings.catch_warnings(action="ignore"):
                tree = ast.parse(path.read_bytes())
        except (SyntaxError, ValueError):
            continue
        for library, name in calls(tree):
            counts[library][name] += 1
    for library, every in counts.items():
        lacking = Counter({name: n for name, n in every.items() if not has_entry(library, name)})
        aside = Counter({name: n for name, n in every.items() if NO_TENSOR.match(name)})
        missed, counted = lacking - aside, every - aside
        of_tensors = corpus.share(counted.total() - missed.total(), counted.total())
        of_all = corpus.share(every.total() - lacking.total(), every.total())
        print(f"{library}: an entry for {of_tensors} tensor calls, and for {of_all} of all")
        if missed:
            most = missed.most_common(100 if show else 10)
            print("  most often lacking:", ", ".join(f"{name} {n}" for name, n in most))
