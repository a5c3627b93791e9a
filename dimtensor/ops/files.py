"""Tensors in NumPy's `.npy` files, and in tables of text."""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import IO, Any, TypeAlias

import numpy as np

from dimtensor.core.dtypes import DTypeLike
from dimtensor.core.files import replacing
from dimtensor.core.tensor import AnyTensor, Data, Tensor
from dimtensor.ops.data import asarray

__all__ = ["load", "loadtxt", "save", "savetxt"]

File: TypeAlias = str | os.PathLike[str] | IO[bytes]

_EXACT_IN_FLOAT32 = 2**24
_EXACT_IN_FLOAT64 = 2**53


def save(file: File, x: Tensor, /) -> None:
    """Write `x` as a `.npy` file, which keeps its shape and dtype but not the names of its dims.

    As in NumPy, a path gets the suffix `.npy` if it lacks it. A file that is there already is
    replaced only once the new one is complete.
    """
    if not isinstance(x, Tensor | np.ndarray):
        raise TypeError(f"save: the arguments are a file and a tensor, not {type(x).__name__}")
    data = np.asarray(asarray(x).detach())
    if data.dtype.kind not in "biufc":
        raise TypeError(f"save: a .npy file cannot hold {data.dtype}; convert it with astype")
    if not isinstance(file, str | os.PathLike):
        np.save(file, data, allow_pickle=False)
        return
    path = Path(os.fspath(file).removesuffix(".npy") + ".npy")
    with replacing(path) as partial, partial.open("wb") as stream:
        np.save(stream, data, allow_pickle=False)


def load(file: File, /) -> AnyTensor:
    """The tensor in a `.npy` file. Its dims are Dyn: name them with `realize`.

    Nothing is ever unpickled, so a file of Python objects is refused.
    """
    if not isinstance(file, str | os.PathLike):
        return _read(file, getattr(file, "name", "the file"))
    with open(file, "rb") as stream:
        return _read(stream, os.fspath(file))


def _read(stream: IO[bytes], name: str) -> AnyTensor:
    try:
        return asarray(np.lib.format.read_array(stream, allow_pickle=False))
    except (ValueError, TypeError, MemoryError) as error:
        reason = str(error)
        if "got b'PK" in reason:
            reason = "it is an archive, such as .npz; take an array from numpy.load to asarray"
        raise ValueError(f"load: cannot read {name} as a .npy file of numbers: {reason}") from None


def loadtxt(
    fname: File | Iterable[str],
    /,
    dtype: DTypeLike | None = None,
    *,
    comments: str | Sequence[str] | None = "#",
    delimiter: str | None = None,
    converters: Mapping[int, Callable[[str], Any]] | Callable[[str], Any] | None = None,
    skiprows: int = 0,
    usecols: int | Sequence[int] | None = None,
    unpack: bool = False,
    ndmin: int = 0,
    encoding: str | None = "utf-8-sig",
    max_rows: int | None = None,
    quotechar: str | None = None,
) -> AnyTensor:
    """The table of numbers in a text file, or in its lines. The options are NumPy's.

    Its dims are Dyn. Without `dtype` it is float32, with a warning if that changes a whole number,
    as it does a timestamp.

    >>> dt.loadtxt(["x,y", "1,2", "3,4"], delimiter=",", skiprows=1).tolist()
    [[1.0, 2.0], [3.0, 4.0]]
    """
    read: Any = np.loadtxt
    data = read(
        fname,
        np.float64 if dtype is None else dtype,
        comments=comments,
        delimiter=delimiter,
        converters=converters,
        skiprows=skiprows,
        usecols=usecols,
        unpack=unpack,
        ndmin=ndmin,
        encoding=encoding,
        max_rows=max_rows,
        quotechar=quotechar,
    )
    return asarray(_narrowed(data) if dtype is None else data)


def _narrowed(data: np.ndarray[Any, Any]) -> np.ndarray[Any, Any]:
    large = data[(np.abs(data) > _EXACT_IN_FLOAT32) & (np.abs(data) < _EXACT_IN_FLOAT64)]
    if (changed := large[(large % 1 == 0) & (large.astype(np.float32) != large)]).size:
        message = f"loadtxt: float32 cannot hold {changed[0]:.0f}; pass dtype=dt.float64"
        warnings.warn(message, RuntimeWarning, stacklevel=3)
    return data.astype(np.float32)


def savetxt(
    fname: File | IO[str],
    x: Data,
    /,
    fmt: str | Sequence[str] = "%.18e",
    delimiter: str = " ",
    *,
    newline: str = "\n",
    header: str = "",
    footer: str = "",
    comments: str = "# ",
    encoding: str | None = "utf-8",
) -> None:
    """Write a vector or a matrix as text, a row to a line. The options are NumPy's.

    A file that is there already is replaced only once the new one is complete.
    """
    data = np.asarray(x.detach() if isinstance(x, Tensor) else x)
    options = fmt, delimiter, newline, header, footer, comments, encoding
    if not isinstance(fname, str | os.PathLike):
        np.savetxt(fname, data, *options)
        return
    with replacing(Path(fname)) as partial:
        np.savetxt(partial, data, *options)
