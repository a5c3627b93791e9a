"""What happens when one of NumPy's own functions is handed a tensor."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dimtensor import _api
from dimtensor.core.access import before_export, before_write
from dimtensor.core.arguments import describe, unmasked
from dimtensor.core.deferring import is_overridden
from dimtensor.core.op import Args, Kwargs, op_of
from dimtensor.core.sharing import lent
from dimtensor.core.tensor import Tensor, tensor
from dimtensor.dims import Dim, ShapeError
from dimtensor.shapes.rules.broadcasting import broadcast_operands
from dimtensor.shapes.spec import Spec, show_shape

_SAME_MEANING = frozenset(
    """
    all allclose any argmax argmin argsort around broadcast_to clip concatenate cumprod cumsum
    diagonal dot einsum expand_dims flip hstack imag isclose max mean median min moveaxis outer
    prod ravel real repeat reshape round sort stack std sum swapaxes take trace transpose
    var vstack where
    """.split()  # noqa: SIM905
)
"""NumPy's functions whose arguments mean the same to the op of that name."""

_SYNONYMS = {"amax": "max", "amin": "min"}

_ROUNDING = (np.add, np.subtract, np.multiply, np.divide, np.logaddexp, np.logaddexp2, np.hypot)

_READ_NO_VALUES = (np.shape, np.ndim, np.size, np.result_type, np.iscomplexobj, np.isrealobj)


def _op_for(function: Any) -> Any:
    """The op that has the name of a function in NumPy's main namespace, or None."""
    name = function.__name__
    if getattr(np, name, None) is not function:
        return None
    found = getattr(_api, _SYNONYMS.get(name, name), None)
    return found if hasattr(found, "op") else None


def apply_function(function: Callable[..., Any], args: Args, kwargs: Kwargs) -> Any:
    """Run the op of the same name if it takes these arguments; else run NumPy's on the data."""
    name = _SYNONYMS.get(function.__name__, function.__name__)
    if name in _SAME_MEANING and (ours := _op_for(function)):
        try:
            op_of(ours).plan(args, kwargs)
        except TypeError:  # such as `out=`, or a list in place of a tensor
            pass
        else:
            return ours(*args, **kwargs)
    how = None if function in _READ_NO_VALUES else f"np.{function.__name__}"
    return function(*_exported(args, how), **_exported(kwargs, how))


def apply_ufunc(ufunc: np.ufunc, method: str, inputs: Args, kwargs: Kwargs) -> Any:
    """Run a ufunc as the op of the same name. One that has no op is still checked."""
    if is_overridden(*inputs, *kwargs.get("out", ()), kwargs.get("where")):
        return NotImplemented  # so that NumPy asks that operand
    called = method == "__call__"
    if called and not kwargs and (ours := _op_for(ufunc)):
        return ours(*inputs)
    inputs, outs = tuple(map(unmasked, inputs)), kwargs.get("out", ())
    for x in (*inputs, *outs):
        if isinstance(x, Tensor) and x._spec.xp is not np:
            raise NotImplementedError(
                f"np.{ufunc.__name__}: {x._spec.xp.title} cannot do this, as no op stands for "
                'the call; x.to_device("cpu") moves a tensor to NumPy, which can'
            )
    dims = None
    if called and ufunc.signature is None:
        dims = _broadcast(ufunc.__name__, (*inputs, *outs, kwargs.get("where")))
    for written in inputs[:1] if method == "at" else outs:
        if isinstance(written, Tensor):
            before_write(written)
    how = f"np.{ufunc.__name__}"
    result = _run(ufunc, method, _exported(inputs, how), _exported(kwargs, how))
    if method == "at":
        return None
    results = result if isinstance(result, tuple) else (result,)
    wrapped = tuple(
        tensor(np.asarray(data), dims) if out is None else out
        for data, out in zip(results, outs or [None] * len(results), strict=True)
    )
    return wrapped if isinstance(result, tuple) else wrapped[0]


def _run(ufunc: np.ufunc, method: str, inputs: Args, kwargs: Kwargs) -> Any:
    """NumPy's result, but that a chain of floats is combined in float64 and rounded once."""
    function, dtype = getattr(ufunc, method), getattr(inputs[0], "dtype", np.dtype(bool))
    chained = method in ("reduce", "accumulate", "reduceat") and ufunc in _ROUNDING
    if chained and dtype.char in "eEf" and kwargs.get("dtype") is None and "out" not in kwargs:
        return function(*inputs, **kwargs | {"dtype": np.float64}).astype(dtype)
    return function(*inputs, **kwargs)


def _broadcast(name: str, operands: Args) -> tuple[int, ...]:
    specs: list[Spec] = [
        describe(value if isinstance(value, Tensor) else np.asarray(value))
        for value in operands
        if value is not None
    ]
    try:
        return tuple(dim for dim in broadcast_operands(*specs) if isinstance(dim, int))
    except ShapeError as reason:
        shapes = ", ".join(show_shape(spec.dims) for spec in specs)
        raise ShapeError(f"{name}: {shapes}: {reason}") from None


def _read_only(x: Tensor, how: str | None) -> np.ndarray[Any, Any]:
    """Another library's tensor for NumPy to read. A write might reach only a copy, so it fails."""
    return np.broadcast_to(np.asarray(x._data) if how else np.zeros((), x.dtype), x.shape)


def _exported(value: Any, how: str | None) -> Any:
    """`value` with ndarrays for its tensors. `how` names the reader of their values, if any."""
    if isinstance(value, Tensor):
        if how:
            before_export(value, how)
        return lent(value._data) if value._spec.xp is np else _read_only(value, how)
    if isinstance(value, dict):
        return {name: _exported(item, how) for name, item in value.items()}
    if isinstance(value, Sequence) and not isinstance(value, str | bytes | range):
        items = [_exported(item, how) for item in value]
        if any(new is not old for new, old in zip(items, value, strict=True)):
            return tuple(items) if isinstance(value, tuple) else items
    return int(value) if isinstance(value, Dim) else value
