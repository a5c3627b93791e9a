"""Ops that make a tensor of existing data."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from typing import Any, TypeVar, cast

import numpy as np

from dimtensor.backends.arrays import Foreign
from dimtensor.backends.devices import adopted, namespace_on
from dimtensor.core.arguments import unmasked
from dimtensor.core.dtypes import DTypeLike
from dimtensor.core.facts import as_data
from dimtensor.core.namespace import Array, Namespace
from dimtensor.core.narrowing import needs_float64
from dimtensor.core.op import ACTIVE, Does, op, op_of
from dimtensor.core.sharing import borrowed
from dimtensor.core.tensor import AnyTensor, Tensor, tensor
from dimtensor.dims import DynDim, ShapeError
from dimtensor.shapes.rules import creation as rules
from dimtensor.shapes.spec import Spec
from dimtensor.shapes.unknown import Unsure

__all__ = ["array", "asarray", "from_dlpack"]

F = TypeVar("F", bound=Callable[..., Any])

_NUMBERS = frozenset({bool, int, float, complex})


def _arrays_in(obj: Any) -> Iterator[Any]:
    """The leaves of nested lists that are not Python numbers."""
    if not isinstance(obj, list | tuple):
        if isinstance(obj, np.generic) or not isinstance(obj, int | float | complex | range):
            yield obj
    elif not _NUMBERS.issuperset(map(type, obj)):
        for item in obj:
            yield from _arrays_in(item)


def _with_tensors(obj: Any) -> Any:
    """Nested lists, with a tensor for each array of a library that tensors can hold."""
    if isinstance(obj, list | tuple):
        return list(map(_with_tensors, obj))
    return obj if (data := adopted(obj)) is obj else tensor(data)


def _over(data: Array) -> AnyTensor:
    """A tensor of converted data. If that is a view, its giver can still write to it."""
    return tensor(data if getattr(data, "base", None) is None else borrowed(data))


def _reads_any_data(general: F) -> F:
    """Convert data that holds no tensor at once: it has no dims to check and nothing to record.

    Such data may be a buffer or another library's array, which a rule cannot read. In the analysis
    the arguments are tensors, placeholders, and ints that the rule reads as the conversion would.
    """
    body = op_of(general).body

    @functools.wraps(general)
    def entry(obj: Any, /, *args: Any, **kwargs: Any) -> Any:
        if type(obj) is np.ndarray and ACTIVE.get() is None and "device" not in kwargs:
            return _over(body(np, obj, *args, **kwargs))
        leaves = list(_arrays_in(obj))
        if any(adopted(leaf) is not leaf for leaf in leaves):
            return general(_with_tensors(obj), *args, **kwargs)
        if any(isinstance(leaf, Tensor | Unsure) for leaf in leaves):
            return general(obj, *args, **kwargs)
        if leaves and hasattr(obj, "__array__") and not isinstance(obj, np.ndarray | np.generic):
            obj = np.asanyarray(obj)  # a file's variable, as netCDF's, may give a masked array
            leaves = [obj]
        for leaf in leaves:
            unmasked(leaf)
        if ACTIVE.get() is None:
            device = kwargs.get("device")
            return _over(body(np if device is None else namespace_on(device), obj, *args, **kwargs))
        borrowed(obj)
        readable = all(isinstance(leaf, np.ndarray | np.generic | str) for leaf in leaves)
        return general(obj if readable else np.asarray(obj), *args, **kwargs)

    return cast(F, entry)


def _converted(xp: Namespace, obj: Any, dtype: Any, device: Any, copy: bool | None) -> Array:
    try:
        data: Array = xp.asarray(obj, dtype=dtype, device=device, copy=copy)
    except ValueError as error:
        if "inhomogeneous" not in str(error):
            raise
        raise ShapeError("asarray: the items of a list must have one shape") from error
    if data is obj:
        data = data[...]  # a view, so that setting the array's shape leaves the tensor's alone
    elif dtype is None and data.dtype in (xp.float64, xp.complex128):
        data = xp.astype(data, _narrowest(xp, obj, data), copy=False)
    if isinstance(data, np.ndarray) and not data.dtype.isnative and copy is not False:
        data = data.astype(data.dtype.newbyteorder("="))
    return data


def _narrowest(xp: Namespace, obj: Any, data: Array) -> Any:
    """The dtype of data that NumPy read as 64-bit floats: Python numbers and ints never widen."""
    dtypes = {(x if type(x) is Foreign else np.asarray(x)).dtype for x in _arrays_in(obj)}
    floats = [dtype for dtype in dtypes if dtype.kind in "fc"]
    if not floats and data.dtype == xp.float64 and _are_too_fine(obj, data):
        return xp.float64
    return xp.result_type(*floats or [xp.float32], *[xp.complex64] * (data.dtype == xp.complex128))


def _are_too_fine(obj: Any, data: Array) -> bool:
    if type(data) is np.ndarray:
        return needs_float64(data)
    on_host = not any(type(x) is Foreign for x in _arrays_in(obj))
    return on_host and needs_float64(np.asarray(obj, np.float64))


def as_operand(xp: Namespace, value: Any) -> Array:
    """An op's argument as an array, where numbers and lists are read as `asarray` reads them."""
    is_array = hasattr(value, "shape") and not isinstance(value, np.generic)
    return value if is_array else _converted(xp, value, None, None, None)


def _unnest(g: Any, obj: Any) -> Any:
    if not isinstance(obj, list | tuple):
        return g
    return [_unnest(g[i], item) for i, item in enumerate(obj)]


def _unraise(g: Any, obj: Any) -> Any:
    """`_unnest`, once the axes that `ndmin` added are gone."""
    rank, first = 0, obj
    while isinstance(first, list | tuple) and first:
        rank, first = rank + 1, first[0]
    added = g.ndim - rank - getattr(first, "ndim", 0)
    return _unnest(g[(0,) * added] if added else g, obj)


def _list_sizes(spec: Spec, obj: Any, **_: Any) -> Spec:
    lengths = []
    while isinstance(obj, list | tuple | range):
        lengths.append(len(obj))
        obj = obj[0] if obj else None
    lengths = [1] * (spec.rank - len(lengths) - getattr(obj, "ndim", 0)) + lengths  # for `ndmin`
    return Spec([*map(DynDim, lengths), *spec.dims[len(lengths) :]], spec.kind)


@_reads_any_data
@op(rules.from_data, Does.CONVERT, grad={"obj": _unnest}, dtype=as_data("obj"), sizes=_list_sizes)
def asarray(
    xp: Namespace,
    obj: Any,
    /,
    dtype: DTypeLike | None = None,
    *,
    device: Any = None,
    copy: bool | None = None,
) -> AnyTensor:
    """A tensor of `obj`: a tensor, an array, a buffer, a number, or nested lists of those.

    An array keeps its dtype and shares its memory, unless `copy` is true. One of PyTorch, JAX, CuPy
    or Dask stays in its library, unless `device` is given. Python floats give float32,
    unless they are large and would lose digits that matter, as timestamps would.
    A tensor keeps its dims; any other data has Dyn ones, which `realize` names.

    >>> x = dt.asarray([[1.0, 2.0, 3.0]])
    >>> x.dims, x.dtype
    ((Dyn(1), Dyn(3)), dtype('float32'))
    """
    return _converted(xp, obj, dtype, device, copy)  # type: ignore[no-any-return]


@_reads_any_data
@op(rules.from_data, Does.CONVERT, grad={"obj": _unraise}, dtype=as_data("obj"), sizes=_list_sizes)
def array(
    xp: Namespace,
    obj: Any,
    /,
    dtype: DTypeLike | None = None,
    *,
    device: Any = None,
    copy: bool | None = True,
    ndmin: int = 0,
) -> AnyTensor:
    """As `asarray`, but the data is copied. Leading axes of size 1 bring the rank to `ndmin`."""
    data: AnyTensor = _converted(xp, obj, dtype, device, copy)
    return data[(None,) * (ndmin - data.ndim)] if ndmin > data.ndim else data


def from_dlpack(x: object, /, *, device: Any = None, copy: bool | None = None) -> AnyTensor:
    """A NumPy tensor that shares the memory of any library's array, by DLPack. Its dims are Dyn.

    >>> dt.from_dlpack(np.zeros((2, 3))).dims
    (Dyn(2), Dyn(3))
    """
    if device is not None and namespace_on(device) is not np:
        return asarray(x if adopted(x) is not x else from_dlpack(x), device=device, copy=copy)
    return tensor(borrowed(np.from_dlpack(unmasked(x), device=device, copy=copy)))
