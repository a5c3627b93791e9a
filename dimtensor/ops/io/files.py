"""Tensors in NumPy's `.npy` files."""

from __future__ import annotations

import io
import os
from pathlib import Path
from types import SimpleNamespace
from typing import IO, Any, TypeAlias

import numpy as np

from dimtensor.core.tensor import AnyTensor, Tensor
from dimtensor.ops.constructors.data import asarray
from dimtensor.system.files import replacing

__all__ = ["load", "save"]

File: TypeAlias = str | os.PathLike[str] | IO[bytes]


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
        np.save(_for_numpy(file), data, allow_pickle=False)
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


def _for_numpy(stream: IO[bytes]) -> Any:
    """NumPy seeks in whatever has a descriptor, so it gets only the methods of a pipe."""
    if isinstance(stream, io.IOBase) and not stream.seekable():
        return SimpleNamespace(read=stream.read, write=stream.write)
    return stream


def _read(stream: IO[bytes], name: str) -> AnyTensor:
    try:
        return asarray(np.lib.format.read_array(_for_numpy(stream), allow_pickle=False))
    except (ValueError, TypeError, MemoryError) as error:
        reason = str(error)
        if "got b'PK" in reason:
            reason = "it is an archive, such as .npz; take an array from numpy.load to asarray"
        raise ValueError(f"load: cannot read {name} as a .npy file of numbers: {reason}") from None
