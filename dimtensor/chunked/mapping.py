"""`map_chunks`: runs a function on NumPy, where the native kernels are, over a Dask batch."""

from __future__ import annotations

import uuid
import zlib
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar, cast

import numpy as np

from dimtensor.backends.devices import adopted
from dimtensor.backends.library import imported
from dimtensor.chunked.snapshots import Snapshot
from dimtensor.core.op import ACTIVE, Args, Kwargs, Op
from dimtensor.core.tensor import Tensor, tensor
from dimtensor.dims import Dim, DynDim, ShapeError
from dimtensor.infer.inference import Inference
from dimtensor.infer.placeholders import Outline, Placeholder, placeholder
from dimtensor.infer.trees import leaves, mapped
from dimtensor.shapes.rules.basics import unify
from dimtensor.shapes.spec import show_shape

__all__ = ["map_chunks"]

P = ParamSpec("P")
R = TypeVar("R", bound=Tensor)


def map_chunks(function: Callable[P, R], /, *args: P.args, **kwargs: P.kwargs) -> R:
    """`function(*args, **kwargs)`, lazily, as one task for each chunk of the batch.

    The batch is the first axis of the arguments that are on Dask, and of the result. `function`
    must treat its items independently. It and the other arguments stay on NumPy, and are one node
    of the graph, so a model's weights reach each worker once. A shape error is raised here, by
    `infer_shape`, before any work is sent. The function and its arguments are copied, so a later
    change to the weights leaves the result as it is.
    """
    if ACTIVE.get() is not None:
        raise RuntimeError("map_chunks: call it outside a tape, compile and infer_shape")
    batched = [x for x in leaves((args, kwargs)) if _on_dask(x)]
    batch = _batch_of(batched)
    snapshot = Snapshot()
    function = snapshot.of(function)
    args, kwargs = mapped((args, kwargs), lambda x: x if _on_dask(x) else snapshot.of(x))
    like, read = _result_of(function, args, kwargs, batch)
    copies = snapshot.copies()
    dask, da = imported("dask", "dask"), imported("dask.array", "dask")
    # The finest cut of the batch that any argument has, with every other axis in one piece.
    ends = {0}.union(*(np.cumsum(x._data.raw.chunks[0]).tolist() for x in batched))
    rows = tuple(np.diff(sorted(ends)).tolist()) or (0,)
    pieces = [x._data.raw.rechunk((rows, *[-1] * (x.ndim - 1))).to_delayed() for x in batched]
    job = _Job(function, args, kwargs, like, [x for x in read if id(x) not in copies])
    shipped = dask.delayed(job, name=f"function-{uuid.uuid4().hex}", traverse=False)
    results = [
        da.from_delayed(
            dask.delayed(_run)(shipped, *(blocks.flat[i] for blocks in pieces)),
            (count, *like.shape[1:]),
            like.dtype,
        )
        for i, count in enumerate(rows)
    ]
    return cast(R, tensor(adopted(da.concatenate(results)), (batch, *like.dims[1:])))


def _on_dask(value: object) -> bool:
    return isinstance(value, Tensor) and value.device == "dask"


def _batch_of(batched: list[Tensor]) -> Any:
    if not batched:
        raise TypeError(
            "map_chunks: no argument is on Dask; make one with "
            "dt.asarray(dask.array.from_array(data, chunks=...))"
        )
    try:
        if not all(x.ndim for x in batched):
            raise ShapeError("each needs a batch axis")
        batch: Any = batched[0].dims[0]
        for x in batched:
            batch = unify(batch, x.dims[0], "the batches")
    except ShapeError as reason:
        shapes = ", ".join(show_shape(x.dims) for x in batched)
        raise ShapeError(f"map_chunks: {shapes}: {reason}") from None
    return batch


class _Reading(Inference):
    """Notes the data that the ops are given."""

    def __init__(self, args: Args, kwargs: Kwargs) -> None:
        super().__init__(args, kwargs)
        self.read: dict[int, Any] = {}

    def dispatch(self, op: Op, args: Args, kwargs: Kwargs, /) -> Any:
        for x in leaves((args, kwargs)):
            if isinstance(x, Tensor | np.ndarray) and not isinstance(x, Placeholder):
                self.read[id(x)] = x
        return super().dispatch(op, args, kwargs)


def _result_of(
    function: Callable[..., Any], args: Any, kwargs: Any, batch: Dim
) -> tuple[Tensor, list[Any]]:
    """What `function` would return for the whole batch, without data; and the data it reads."""
    args, kwargs = mapped(
        (args, kwargs), lambda x: placeholder(Outline(x.dims, x.dtype)) if _on_dask(x) else x
    )
    inference = _Reading(args, kwargs)
    like = inference.run(function)
    if not isinstance(like, Tensor):
        raise TypeError(f"map_chunks: the function must return a tensor, not {type(like).__name__}")
    if like.device != "cpu":
        fix = 'keep its weights on NumPy, or move them with to_device("cpu")'
        raise TypeError(f'map_chunks: the function uses tensors on "{like.device}"; {fix}')
    dims = like._spec.dims
    if not all(isinstance(dim, int) for dim in dims):
        raise ShapeError(f"map_chunks: a size of the result, {show_shape(dims)}, depends on data")
    if dims[:1] != (batch,):
        found = f"the result, {show_shape(dims)}, must begin with the batch"
        raise ShapeError(f"map_chunks: {found}, {batch.label()}")
    return like, list(inference.read.values())


class _Chunk:
    """Stands in a job for an argument that is on Dask."""

    def __init__(self, dims: tuple[Dim, ...]) -> None:
        self.batch = DynDim if dims[0].is_const else type(dims[0])
        self.rest = dims[1:]


class _Job:
    """All that the tasks share."""

    def __init__(
        self, function: Callable[..., Any], args: Any, kwargs: Any, like: Tensor, shared: list[Any]
    ) -> None:
        self.function = function
        self.shared = [(x, _digest(x)) for x in shared]  # the data that could not be copied
        self.arguments = mapped((args, kwargs), lambda x: _Chunk(x.dims) if _on_dask(x) else x)
        self.shape, self.dtype = like.shape[1:], like.dtype


def _digest(x: Any) -> int:
    return zlib.crc32(np.asarray(x).tobytes())


def _run(job: _Job, *blocks: Any) -> Any:
    if any(_digest(x) != digest for x, digest in job.shared):
        raise RuntimeError(
            "map_chunks: the function reads a tensor that was written to after the call, and could "
            "not be copied; pass it, or the model that holds it, as an argument of map_chunks"
        )
    waiting = iter(blocks)

    def filled(item: Any) -> Any:
        if not isinstance(item, _Chunk):
            return item
        block = np.array(next(waiting))  # a copy, as Dask may use the block again
        return tensor(block, (item.batch(len(block)), *item.rest))

    args, kwargs = mapped(job.arguments, filled)
    result = np.asarray(job.function(*args, **kwargs), job.dtype)
    if result.shape != (len(blocks[0]), *job.shape):
        raise ShapeError(
            f"map_chunks: a chunk of {len(blocks[0])} gave {result.shape}; the function must keep "
            "the batch first, and no other size may depend on it"
        )
    return result
