"""What a user is told who asks for a name of NumPy's or PyTorch's that dimtensor does not have."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Callable
from typing import NoReturn

_INSTEAD = {
    "ndarray": "dt.Tensor",
    "asanyarray ascontiguousarray": "dt.asarray(x), or x.copy() for contiguous memory",
    "fromiter": "dt.asarray(list(items))",
    "copyto put putmask place": "x[...] = y, or x[key] = y",
    "compress extract": "x[mask]",
    "choose piecewise": "dt.select",
    "block": "dt.hstack and dt.vstack",
    "rollaxis": "dt.moveaxis",
    "ediff1d": "dt.diff",
    "divmod": "the built-in divmod",
    "fix": "dt.trunc",
    "bitwise_not": "dt.invert",
    "double float_": "dt.float64",
    "single": "dt.float32",
    "int_ long": "dt.int64",
    "issubdtype floating integer number": 'dt.isdtype(x.dtype, "real floating") and the like',
    "isscalar": "dt.ndim(x) == 0",
    "savez savez_compressed": "numpy.savez, which takes tensors",
    "lib": "numpy.lib, whose functions take tensors, and dt.asarray on the result",
    "multi_dot": "a @ b @ c",
    "RandomState": "dt.random.default_rng(seed)",
    "random_sample ranf sample": "dt.random.random",
    "assert_allclose assert_almost_equal assert_array_almost_equal assert_array_equal": (
        "dt.testing.assert_close, or numpy.testing, which takes tensors"
    ),
}


def no_attribute(module: str, name: str, instead: str | None = None) -> AttributeError:
    """The error for a name that `module` lacks, with what to use `instead` if there is anything."""
    message = f"module {module!r} has no attribute {name!r}"
    if instead is None:
        return AttributeError(message)
    # With `name` but no `obj`, a traceback adds no guess of its own, such as "array".
    return AttributeError(f"{message}; use {instead}", name=name)


def refuse(module: str, name: str) -> NoReturn:
    """Raise for a name that `module` lacks, with what to do if its twin in NumPy has it."""
    twin, instead = module.replace("dimtensor", "numpy"), None
    if name[0] != "_" and name in dir(importlib.import_module(twin)):
        usual = f"{twin}.{name}; NumPy's functions take tensors, and dt.asarray takes their result"
        instead = next((fix for names, fix in _INSTEAD.items() if name in names.split()), usual)
    raise no_attribute(module, name, instead)


def module_hooks(module: str) -> tuple[Callable[[str], NoReturn], Callable[[], list[str]]]:
    """The `__getattr__` and `__dir__` of a public submodule, which lists only what it exports."""
    return lambda name: refuse(module, name), lambda: sorted(sys.modules[module].__all__)


_FOR_TORCH = {
    "Parameter": "nn.parameter(tensor)",
    "Buffer": "nn.buffer(tensor)",
    "ModuleList": "a list",
    "ParameterList": "a list",
    "ModuleDict": "a dict",
    "ParameterDict": "a dict",
    "functional": "nn itself, as in nn.gelu(x)",
    "utils": "the methods of the gradients, as in grads.clip_norm(1.0)",
    "CrossEntropyLoss": "the function nn.cross_entropy",
    "NLLLoss": "the function nn.nll_loss",
    "MSELoss": "the function nn.mse_loss",
    "L1Loss": "the function nn.l1_loss",
    "SmoothL1Loss": "the function nn.smooth_l1_loss",
    "HuberLoss": "the function nn.huber_loss",
    "BCELoss": "the function nn.binary_cross_entropy",
    "BCEWithLogitsLoss": "the function nn.binary_cross_entropy_with_logits",
    "KLDivLoss": "the function nn.kl_div",
    "LSTMCell": "nn.LSTM on one step, x[:, None]",
    "GRUCell": "nn.GRU on one step, x[:, None]",
    "one_hot": "dt.one_hot",
    "pad": "dt.pad, whose widths start at the first axis",
    "scaled_dot_product_attention": "dt.attention",
    "cosine_similarity": "dt.vecdot(nn.normalize(a), nn.normalize(b))",
}


def refuse_layer(name: str) -> NoReturn:
    """Raise for a name that `dimtensor.nn` lacks, with what stands here for that of `torch.nn`."""
    raise no_attribute("dimtensor.nn", name, _FOR_TORCH.get(name))
