"""Views on other libraries. JAX and Dask have none, so a write is passed on to the base by hand."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from dimtensor.core.arguments import unwrap
from dimtensor.core.tensor import Tensor
from dimtensor.core.weights.derived import (
    Derived,
    View,
    is_true_view,
    link_view,
    results_in,
    view_of,
)

if TYPE_CHECKING:
    from dimtensor.core.op import Args, Kwargs, Op


def is_basic(key: Any) -> bool:
    """Whether a key has only ints, slices, None and `...`, and so selects a view."""
    return all(
        entry is None
        or entry is ...
        or (isinstance(entry, int | np.integer | slice) and type(entry) is not bool)
        for entry in (key if isinstance(key, tuple) else (key,))
    )


def with_ellipsis(key: Any) -> tuple[Any, ...]:
    """The basic key that selects the same, as a view even if that has no axes."""
    entries = key if isinstance(key, tuple) else (key,)
    return entries if any(entry is ... for entry in entries) else (*entries, ...)


def link_views(op: Op, args: Args, kwargs: Kwargs, result: Any) -> None:
    """Link an op's results to its first argument, if NumPy would have made views of that."""
    if not (args and isinstance(args[0], Tensor)):
        return
    for index, x in results_in(result):
        if op.indexes:
            key = args[1]
            viewing = is_basic(key) and bool(x.ndim or key is ... or with_ellipsis(key) is key)
        else:
            viewing = (op.views and not kwargs.get("copy")) or x._data is args[0]._data
        if viewing:
            link_view(op, args, kwargs, index, x)


def written_view(x: Tensor) -> View | None:
    """How `x` is a view that a write must be passed on through, if it is one."""
    if not isinstance(x, Derived) or (view := view_of(x)) is None:
        return None
    if not is_true_view(x):
        x._forget()
        return None
    if view.op.name == "broadcast_to" and x._layout.shape != view.base.shape:
        raise ValueError("assign: the tensor is read-only, as a broadcast one is; copy it first")
    return view


def key_of(view: View) -> Any:
    """The key that selects a view from its base; or None if it is all of it, in order."""
    if view.op.indexes:
        return unwrap(view.args[0])
    if view.op.name in ("detach", "realize", "reshape", "ravel", "asarray", "astype"):
        return None
    shape = view.base.shape
    places = view.of_array(np.arange(view.base.size).reshape(shape))
    whole = np.array_equal(places.ravel(), np.arange(view.base.size))
    return None if whole else np.unravel_index(places, shape)


def way_to_base(x: Tensor) -> list[tuple[View, Any]]:
    """Each view from `x` down to the owner of its memory, with the data of that view's base."""
    way = []
    while view := written_view(x):
        way.append((view, view.base._data))
        x = view.base
    return way


def _may_run_backwards(view: View) -> bool:
    if not view.op.views:
        return view.op.indexes
    strides = view.of_array(np.empty(view.base.shape, view.base.dtype)).strides
    return any(stride < 0 for stride in strides)


def pass_on(data: Any, way: list[tuple[View, Any]], *, in_place: bool) -> None:
    """Carry a write to a view's data down its `way_to_base`.

    Where arrays are changed `in_place`, only a view that runs backwards may have been a copy.
    """
    for view, base in way:
        if base is not data and (not in_place or _may_run_backwards(view)):
            key = key_of(view)
            if key is None:
                base[...] = data.xp.reshape(data, base.shape)
            else:
                base[key] = data
        data = base
