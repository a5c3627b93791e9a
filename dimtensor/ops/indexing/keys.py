"""`x[key]`, assignment to it, and the ops that pick elements by their positions."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import Any, NoReturn, TypeVar, cast

import numpy as np

from dimtensor.backends.devices import checked
from dimtensor.backends.indexing import check_range
from dimtensor.core.access import before_write
from dimtensor.core.dtypes import kind_of
from dimtensor.core.facts import by_trial
from dimtensor.core.layout import Cache, Layout, layout_of
from dimtensor.core.namespace import Array, Namespace
from dimtensor.core.op import ACTIVE, OPEN_TAPES, Does, Grad, op, op_of
from dimtensor.core.tensor import CLASSES, AnyTensor, Data, Tensor
from dimtensor.core.weights.derived import follow
from dimtensor.dims import ConstDim, Dim, DynDim, ShapeError, ShapeIndexError
from dimtensor.ops.indexing.scatter import scatter_add
from dimtensor.shapes.rules import indexing as rules
from dimtensor.shapes.rules.grids import line_shape
from dimtensor.shapes.spec import Kind

__all__ = ["take", "take_along_axis"]

F = TypeVar("F", bound=Callable[..., Any])


def along(axis: int, rank: int, index: Any) -> tuple[Any, ...]:
    """The key that applies `index` to one axis."""
    return (*[slice(None)] * (axis % rank), index, ...)


def _form(key: Any) -> object:
    """All that decides the names in `x[key]`, but not its sizes. None unless the key is basic.

    Keys in a loop differ in their ints only, so they share a form.
    """
    cls = type(key)
    if cls is int or key is None or key is ...:
        return cls
    if cls is slice:
        start, stop, step = key.start, key.stop, key.step
        if (
            type(start) in _UNNAMED
            and type(stop) in _UNNAMED
            and (step is None or type(step) is int)
        ):
            return type(start), start == 0, type(stop), step
    elif cls is tuple:
        forms = tuple([None if type(entry) is tuple else _form(entry) for entry in key])
        return None if None in forms else (tuple, forms)
    return int if isinstance(key, Dim | np.integer) else None


_UNNAMED = frozenset({int, type(None), ConstDim, DynDim, np.int64})


def _quick_on_basic_keys(general: F) -> F:
    """Run the rule once for each form of key. NumPy finds the sizes and checks the bounds."""
    latest: Cache[object, Layout] = Cache()
    this = op_of(general)

    def by_rule(x: Any, key: Any) -> Any:
        result = general(x, key)
        if key is ... or (type(key) is tuple and any(entry is ... for entry in key)):
            result._scalar = False  # as in NumPy, `x[..., 0]` is a view even with no axes
        return result

    @functools.wraps(general)
    def entry(x: Any, key: Any, /) -> Any:
        if ACTIVE.get() is not None or OPEN_TAPES:
            return by_rule(x, key)
        if (form := _form(key)) is None or x._spec.xp is not np:
            return by_rule(x, key)
        case = (x._spec, form)
        if (layout := latest.get(case)) is None:
            result = by_rule(x, key)
            latest.keep(case, result._spec)
            return result
        try:
            data = x._data[key]
        except IndexError:
            return general(x, key)  # raises, in the rule's words
        wrapped: Any = object.__new__(CLASSES[layout.kind])
        if type(data) is not np.ndarray:
            data, wrapped._scalar = np.asarray(data), True
        if data.shape != layout.shape:
            pairs = zip(layout.dims, data.shape, strict=True)
            dims = tuple([int.__new__(cast("type[Dim]", type(dim)), size) for dim, size in pairs])
            layout = latest[case] = layout_of(data, dims)
        wrapped._data = data
        wrapped._spec = layout
        return follow(this, (x, key), {}, wrapped) if x._is_weight else wrapped

    return cast(F, entry)


def _refuse_index(name: str, x: Array, error: IndexError) -> NoReturn:
    """Reword a fault that only the data shows, such as an index tensor that is out of range."""
    if isinstance(error, ShapeIndexError):
        raise error
    raise ShapeIndexError(f"{name}: {tuple(x.shape)}: {str(error).strip()}") from None


def _put_back(g: Any, x: Any, key: Any) -> Any:
    # Only the outline of `x` is read, so a tape need not keep its data.
    return unindex(g, x.dims, key)


@_quick_on_basic_keys
@op(
    rules.getitem,
    Does.INDEX,
    name="index",
    grad={"x": _put_back},
    sizes=by_trial,
    complex_grad=True,
)
def getitem(xp: Namespace, x: Any, key: Any, /) -> AnyTensor:
    """`x[key]`, as in NumPy. An axis that a mask selects from is Dyn.

    >>> dt.zeros((Batch(2), Seq(5), 8))[:, -1, None, ::2].dims
    (Batch(2), Const(1), Const(4))
    """
    try:
        picked: AnyTensor = x[key]
    except IndexError as error:
        _refuse_index("index", x, error)
    return picked


@op(rules.unindex, Does.COMPUTE, grad={"values": lambda g, key: g[key]})
def unindex(xp: Namespace, values: Tensor, shape: tuple[int, ...], key: Any, /) -> AnyTensor:
    """The gradient of `x[key]`: zeros of the `shape` of `x`, plus `values` at `key`."""
    total: AnyTensor = scatter_add(xp, shape, key if isinstance(key, tuple) else (key,), values)
    return total


def _through_a_view(general: F) -> F:
    """Assign to the whole of the view `x[key]`, so that keys in a loop share the rule's answer."""
    fitting: Cache[object, bool] = Cache()
    body = op_of(general).body

    @functools.wraps(general)
    def entry(x: Any, key: Any, value: Any, /) -> Any:
        is_tensor = isinstance(value, Tensor)
        plain = is_tensor or type(value) in (int, float, bool)
        if not plain or OPEN_TAPES or ACTIVE.get() is not None:
            return general(x, key, value)
        if x._spec.xp is not np or _form(key) is None:
            return general(x, key, value)
        entries = key if type(key) is tuple else (key,)
        try:
            view = getitem(x, entries if ... in entries else (*entries, ...))
        except ShapeError:
            return general(x, key, value)  # raises, under its own name
        case = (view._spec, value._spec if is_tensor else None)
        if case in fitting:
            target, source = view._data, value._data if is_tensor else value
            before_write(view)
            body(np, target, ..., source)
        else:
            general(x, key, value)
            fitting.keep(case, True)
        return x

    return cast(F, entry)


@_through_a_view
@op(rules.setitem, Does.WRITE, name="assign", grad=Grad.MISSING)
def setitem(xp: Namespace, x: Any, key: Any, value: Any, /) -> AnyTensor:
    """`x[key] = value`, in place. The value broadcasts to `x[key]`.

    Floats go into an integer tensor only if they are whole: nothing is truncated silently.
    """
    if isinstance(x, np.ndarray) and not x.flags.writeable:
        raise ValueError("assign: the tensor is read-only, as a broadcast one is; copy it first")
    if kind_of(x.dtype) is Kind.INT and not isinstance(value, int):
        _check_whole(xp, xp.asarray(value), x.dtype)
    try:
        x[key] = value
    except IndexError as error:
        _refuse_index("assign", x, error)
    except ValueError as error:  # a list, or what a mask selects, has a size that no rule knows
        raise ShapeError(f"assign: {tuple(x.shape)}: {error}") from None
    return cast(AnyTensor, x)


def _check_whole(xp: Namespace, value: Array, dtype: Any) -> None:
    if kind_of(value.dtype) is Kind.FLOAT:
        with np.errstate(invalid="ignore"):
            if not xp.all(xp.astype(value, dtype) == value):
                fix = "make the tensor float, or convert the value with astype"
                raise TypeError(f"assign: the value does not fit in {dtype} data; {fix}")


def _untake(g: Any, x: Any, indices: Any, axis: int | None) -> Any:
    if axis is None:
        return unindex(g, (x.size,), (indices,)).reshape(x.dims)
    return unindex(g, x.shape, along(axis, x.ndim, indices))


@op(rules.take, Does.COMPUTE, grad={"x": _untake})
def take(
    xp: Namespace, x: Data, indices: Tensor | Sequence[int] | int, /, axis: int | None = None
) -> AnyTensor:
    """The items at `indices` along `axis`, or of the flattened `x`.

    A table `[V, D]` and indices `[B, S]` give `[B, S, D]` along axis 0.
    """
    source: Array = xp.reshape(x, (-1,)) if axis is None else x
    axis = (axis or 0) % source.ndim
    positions = xp.asarray(indices, dtype=xp.int64)
    picked = _within_range(xp, "take", source, xp.reshape(positions, (-1,)), axis)
    return xp.reshape(picked, (*source.shape[:axis], *positions.shape, *source.shape[axis + 1 :]))


def _within_range(xp: Namespace, name: str, x: Array, indices: Array, axis: int) -> AnyTensor:
    """Call the namespace's function `name`. Libraries other than NumPy may not check the range."""
    gather: Callable[..., AnyTensor] = getattr(xp, name)
    if isinstance(x, np.ndarray):
        with contextlib.suppress(IndexError):
            return gather(x, indices, axis=axis)
    check = functools.partial(check_range, f"{name}: {tuple(x.shape)}", axis, x.shape[axis])
    return gather(x, checked(xp, indices, check), axis=axis)


def along_lines(xp: Any, shape: Any, indices: Any, axis: int) -> tuple[Any, ...]:
    """The key that picks what `take_along_axis` does."""
    key = [xp.reshape(xp.arange(n), line_shape(n, i, len(shape))) for i, n in enumerate(shape)]
    key[axis] = indices
    return tuple(key)


def untake_along_axis(xp: Any, g: Any, shape: Any, indices: Any, axis: int) -> Any:
    """The gradient of `take_along_axis`."""
    return unindex(g, shape, along_lines(xp, shape, indices, axis))


@op(
    rules.take_along_axis,
    Does.COMPUTE,
    grad={"x": lambda xp, g, x, indices, axis: untake_along_axis(xp, g, x.shape, indices, axis)},
)
def take_along_axis(xp: Namespace, x: Tensor, indices: Tensor, /, axis: int = -1) -> AnyTensor:
    """The items at `indices` along `axis`, with other indices for each line of `x`.

    `[B, V]` and indices `[B, K]` give `[B, K]`. PyTorch equivalent: `gather`.
    """
    return _within_range(xp, "take_along_axis", x, indices, axis % x.ndim)
