"""Dask. No op may compute: a check of values joins the graph, and a size must be known now."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import numpy as np

from dimtensor.backends.arrays import Array, Foreign
from dimtensor.backends.functions import Functions
from dimtensor.backends.library import Check, imported

da = imported("dask.array", "dask")

_IN_OP = ContextVar("dimtensor_in_dask_op", default=False)

_MATRIX_FUNCTIONS = {
    "cholesky": "(n,n)->(n,n)",
    "det": "(n,n)->()",
    "eig": "(n,n)->(n),(n,n)",
    "eigh": "(n,n)->(n),(n,n)",
    "eigvals": "(n,n)->(n)",
    "eigvalsh": "(n,n)->(n)",
    "inv": "(n,n)->(n,n)",
    "qr": "(m,n)->(m,k),(k,n)",
    "slogdet": "(n,n)->(),()",
    "solve": "(n,n),(n,r)->(n,r)",
    "svd": "(m,n)->(m,k),(k),(k,n)",
    "svdvals": "(m,n)->(k)",
}
_COMPLETE = {"qr": "(m,n)->(m,m),(m,n)", "svd": "(m,n)->(m,m),(k),(n,n)"}


def _whole(x: Array, *axes: int) -> Array:
    """`x` with one chunk along `axes`, and chunks of the usual size along the others."""
    if all(x.numblocks[axis] == 1 for axis in axes):
        return x
    return x.rechunk(dict.fromkeys(range(x.ndim), "auto") | {a % x.ndim: -1 for a in axes})


def _of_host(data: Any) -> Array:
    return da.from_array(np.asarray(data), chunks="auto" if data.size else -1)


def _factorize(name: str, options: dict[str, Any], *matrices: Array) -> Any:
    found = getattr(np.linalg, name)(*matrices, **options)
    parts = found if isinstance(found, tuple) else (found,)
    if name in ("eig", "eigvals"):  # NumPy's dtype would depend on the values
        parts = tuple(part.astype(np.result_type(part, np.complex64)) for part in parts)
    return tuple(parts) if isinstance(found, tuple) else parts[0]


def _by_matrix(name: str, *matrices: Array, **options: Any) -> Any:
    """NumPy's linalg function on each matrix of a batch. A matrix must fit in one task."""
    complete = options.get("full_matrices") or options.get("mode") == "complete"
    function = functools.partial(_factorize, name, options)
    if not all(x.size for x in matrices):  # Dask would divide by a size; no value matters
        eyes = (np.broadcast_to(np.eye(*x.shape[-2:], dtype=x.dtype), x.shape) for x in matrices)
        found = function(*eyes)
        return tuple(map(_of_host, found)) if isinstance(found, tuple) else _of_host(found)
    sample = function(*(np.ones((1, 1), x.dtype) for x in matrices))
    dtypes = [part.dtype for part in sample] if isinstance(sample, tuple) else sample.dtype
    return da.apply_gufunc(
        function,
        _COMPLETE[name] if complete else _MATRIX_FUNCTIONS[name],
        *(_whole(x, -2, -1) for x in matrices),
        output_dtypes=dtypes,
        output_sizes={"k": min(matrices[0].shape[-2:])},
        allow_rechunk=True,
    )


def _transform(name: str, x: Array, **options: Any) -> Array:
    """NumPy's Fourier transform, on chunks that are whole along its axes."""
    axes = [axis % x.ndim for axis in options.get("axes", [options.get("axis")])]
    function = functools.partial(getattr(np.fft, name), **options)
    sizes = options.get("s") or [options.get("n")] * len(axes)
    x = _whole(x, *axes)
    chunks = list(x.chunks)
    for axis, size in zip(axes, sizes, strict=True):
        chunks[axis] = (size or x.shape[axis],)
    if name in ("rfft", "rfftn", "ihfft"):
        chunks[axes[-1]] = (chunks[axes[-1]][0] // 2 + 1,)
    elif name in ("irfft", "irfftn", "hfft") and not sizes[-1]:
        chunks[axes[-1]] = (2 * (x.shape[axes[-1]] - 1),)
    real = name in ("irfft", "irfftn", "hfft")
    dtype = np.finfo(x.dtype).dtype if real else np.result_type(x.dtype, np.complex64)
    return x.map_blocks(function, chunks=tuple(chunks), meta=np.empty((0,) * x.ndim, dtype))


def _reshape(x: Array, shape: tuple[int, ...]) -> Array:
    if not x.size:
        return da.zeros(shape, dtype=x.dtype, chunks=-1)
    try:
        return x.reshape(shape)
    except NotImplementedError:  # Dask only merges axes, or splits them
        return x.reshape(-1).reshape(shape)


def _take_along_axis(x: Array, indices: Array, axis: int) -> Array:
    x = _whole(x, axis)
    indices = indices.rechunk((*x.chunks[:axis], -1, *x.chunks[axis + 1 :]))
    meta = np.empty((0,) * x.ndim, x.dtype)
    function = functools.partial(np.take_along_axis, axis=axis)
    return da.map_blocks(function, x, indices, chunks=indices.chunks, meta=meta)


def _matmul(a: Array, b: Array) -> Array:
    if a.size and b.size:
        return da.matmul(a, b)
    left, right = a.shape[:-1], b.shape[-1:] if b.ndim > 1 else ()
    batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    return da.zeros((*batch, *left[-1:], *right), dtype=a.dtype, chunks=-1)


def _vecdot(a: Array, b: Array) -> Array:
    return (a.conj() * b).sum(axis=-1)


def _sums_at(wanted: Array, positions: Array, values: Array) -> Array:
    """One chunk's share of the sums at a run of positions."""
    sums, inside = (
        np.zeros(len(wanted), values.dtype),
        (positions >= wanted[0]) & (positions <= wanted[-1]),
    )
    np.add.at(sums, positions[inside] - wanted[0], values[inside])
    return sums[None]


def _unknown_size(*_: Any) -> Array:
    raise NotImplementedError("the size of the result depends on values that are not yet computed")


def _passing(check: Check, block: Array) -> Array:
    check(np, block)
    return block


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "matmul": _matmul,
    "nonzero": _unknown_size,
    "reshape": _reshape,
    "take": lambda x, indices, axis: x[(*[slice(None)] * axis, indices)],
    "take_along_axis": _take_along_axis,
    "vecdot": _vecdot,
    **{f"linalg.{name}": functools.partial(_by_matrix, name) for name in _MATRIX_FUNCTIONS},
}


class Dask(Functions):
    name = "dask"
    title = "Dask"
    module = imported("array_api_compat.dask.array", "dask")

    @classmethod
    def place_of(cls, value: object) -> Any:
        return "" if isinstance(value, da.Array) else None

    @classmethod
    def parse(cls, device: Any) -> Any:
        if device != "":
            raise ValueError('Dask chooses its own workers, so its one device is "dask"')
        return ""

    def placed(self) -> dict[str, Any]:
        return {}

    def accepted(self, raw: Array) -> Array:
        """Without empty chunks, on which scans, reshapes and broadcasting go wrong."""
        if isinstance(raw._meta, np.ma.MaskedArray):
            raise ValueError("a tensor has no mask; fill it first: dask.array.ma.filled(x, np.nan)")
        for axis, sizes in enumerate(raw.chunks):
            if len(sizes) > 1 and 0 in sizes:
                filled = [i for i, size in enumerate(sizes) if size] or [0]
                raw = raw.blocks[(*[slice(None)] * axis, filled)]
        return raw

    def shape_of(self, raw: Array) -> tuple[int, ...]:
        if any(map(math.isnan, raw.shape)):
            fix = "call compute_chunk_sizes() on it first"
            raise ValueError(f"a Dask array of shape {raw.shape} has an unknown size; {fix}")
        return tuple(map(int, raw.shape))

    def upload(self, data: np.ndarray[Any, Any]) -> Array:
        return _of_host(data)

    def download(self, raw: Array) -> np.ndarray[Any, Any]:
        if _IN_OP.get():
            raise NotImplementedError("it needs values that are not yet computed")
        return np.asarray(raw.compute())

    def exported(self, raw: Array, options: dict[str, Any]) -> Any:
        if options.get("copy") is False:
            raise BufferError("a Dask array is exported as a computed copy, but copy is False")
        return super().exported(self.download(raw), options)

    def dlpack_device(self, raw: Array) -> Any:
        return np.empty(0).__dlpack_device__()

    def scalar(self, value: np.generic) -> Array:
        return value

    def has_values(self, raw: Array) -> bool:
        return False

    def checked(self, x: Foreign, check: Check) -> Array:
        return self.lift(x.raw.map_blocks(functools.partial(_passing, check), meta=x.raw._meta))

    def assigned(self, raw: Array, key: tuple[Any, ...], value: Array) -> Array:
        if value.shape == raw.shape:
            return value.rechunk(raw.chunks)
        return super().assigned(raw.copy(), key, value)  # others may hold the array as it was

    def summed_at(self, size: int, positions: Array, values: Array) -> Array:
        wanted, meta = da.arange(size), np.empty((0, 0), values.dtype)
        arguments = (wanted, "j", positions, "i", values, "i")
        parts = da.blockwise(_sums_at, "ij", *arguments, adjust_chunks={"i": 1}, meta=meta)
        return parts.sum(axis=0, dtype=values.dtype)

    def function(self, name: str) -> Callable[..., Any]:
        if name.startswith("fft."):
            return functools.partial(_transform, name.removeprefix("fft."))
        if name in _FUNCTIONS:
            return _FUNCTIONS[name]
        if isinstance(ufunc := getattr(np, name, None), np.ufunc):  # Dask lacks some of them
            return functools.partial(da.core.elemwise, ufunc)
        return super().function(name)

    def run(self, name: str, body: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
        token = _IN_OP.set(True)
        try:
            return super().run(name, body, args, kwargs)
        finally:
            _IN_OP.reset(token)


LIBRARY = Dask
