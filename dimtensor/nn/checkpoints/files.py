"""Finds, reads and writes safetensors files, whole or in shards. Nothing here unpickles."""

from __future__ import annotations

import contextlib
import functools
import json
import math
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path, PureWindowsPath
from typing import Any, BinaryIO

import numpy as np
import safetensors
import safetensors.numpy
from numpy.typing import NDArray

from dimtensor.nn.checkpoints.levels import PLAIN, VERSION_KEY, VERSIONS, decoded
from dimtensor.nn.stored import CheckpointError, Stored
from dimtensor.system.files import replacing

WEIGHTS = "model.safetensors"
INDEX = "model.safetensors.index.json"
QUANTIZED = "model.dimtensor.safetensors"  # under the usual name, transformers would load no weight
NEVER_UNPICKLED = (
    "which can run code when read and are never loaded; convert them with "
    "safetensors.torch.save_file(torch.load(path, weights_only=True), 'model.safetensors')"
)

_BLOCK_BYTES = 1 << 20  # read at a time: it fits in the cache, which makes transposing quick
_PICKLE_SUFFIXES = (".bin", ".pt", ".pth", ".ckpt", ".pkl")
_DTYPES = {
    "BOOL": "bool",
    "BF16": "bfloat16",
    "C64": "complex64",
    **{f"F{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **{f"I{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"U{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
}


@dataclass
class Checkpoint:
    tensors: dict[str, Stored] = field(default_factory=dict)
    metadata: dict[str, str] = field(default_factory=dict)


@contextlib.contextmanager
def open_checkpoint(path: Path) -> Iterator[Checkpoint]:
    """Read the headers of a file, a shard index, or a folder that holds either.

    The files stay open, so a save that replaces one meanwhile cannot mix two checkpoints. One that
    was written into meanwhile, as by `cp`, is refused when the block ends.
    """
    if path.is_dir():
        path = _weights_in(path)
    paths = [path.parent / name for name in shard_names(path)] if path.suffix == ".json" else [path]
    checkpoint = Checkpoint()
    with contextlib.ExitStack() as files:
        for shard in paths:
            if shard != path and not shard.is_file():
                raise CheckpointError(f"{path} lists the shard {shard.name}, which is missing")
            _add_file(checkpoint, shard, files.enter_context(_unchanging(shard)))
        yield checkpoint


@contextlib.contextmanager
def _unchanging(path: Path) -> Iterator[BinaryIO]:
    if path.exists() and not path.is_file():
        raise CheckpointError(f"{path} is a pipe or a device; copy the checkpoint to a file")
    with path.open("rb") as file:
        written = os.fstat(file.fileno()).st_mtime_ns
        yield file
        if os.fstat(file.fileno()).st_mtime_ns != written:
            raise CheckpointError(f"{path} was written to while it was being read")


def read_json(path: Path) -> dict[str, Any]:
    """The object in a JSON file."""
    try:
        content = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise CheckpointError(f"{path} is not valid JSON: {error}") from None
    if not isinstance(content, dict):
        raise CheckpointError(f"{path} must hold a JSON object, not a {type(content).__name__}")
    return content


def shard_names(index: Path) -> list[str]:
    """The files that a shard index lists, relative to its folder."""
    weight_map = read_json(index).get("weight_map")
    if not isinstance(weight_map, dict) or not all(type(v) is str for v in weight_map.values()):
        raise CheckpointError(f"{index} is not a shard index: no weight_map from keys to files")
    names = sorted(set(weight_map.values()))
    for name in names:
        # By spelling, not by resolving: the hub's cache keeps each file as a link to elsewhere.
        # A Windows path knows both separators.
        if PureWindowsPath(name).anchor or ".." in PureWindowsPath(name).parts:
            raise CheckpointError(f"{index} lists the shard {name!r}, which is outside its folder")
    return names


def _weights_in(folder: Path) -> Path:
    """Hidden files are passed over: those of an unfinished copy, and macOS's `._` files."""
    for floats in WEIGHTS, INDEX:
        if (folder / floats).exists() and (folder / QUANTIZED).exists():
            raise CheckpointError(
                f"{folder} holds both {floats} and {QUANTIZED}, so one is left from an earlier "
                "model; remove that one"
            )
    for pattern in (WEIGHTS, INDEX, QUANTIZED, "*.safetensors.index.json", "*.safetensors"):
        found = sorted(path for path in folder.glob(pattern) if not path.name.startswith("."))
        if len(found) == 1:
            return found[0]
        if found:
            names = ", ".join(path.name for path in found)
            raise CheckpointError(f"{folder} holds {names}, but no {WEIGHTS} or {INDEX}")
    if pickles := sorted(p.name for p in folder.iterdir() if p.suffix in _PICKLE_SUFFIXES):
        raise CheckpointError(
            f"{folder} has no safetensors file, only pickled weights ({pickles[0]}), "
            + NEVER_UNPICKLED
        )
    raise CheckpointError(f"{folder} has no {WEIGHTS} or {INDEX}")


def _add_file(checkpoint: Checkpoint, path: Path, file: BinaryIO) -> None:
    """safetensors vouches for the header. Its readers are not used. `mmap` keeps the pages that it
    touched resident beside our copy. `pread` holds a whole tensor beside the one that is widened or
    transposed, and its arrays are not aligned for the kernels.
    """
    try:
        with safetensors.safe_open(path, "numpy"):
            pass
    except safetensors.SafetensorError as error:
        raise CheckpointError(f"{path} {_diagnose(file.read(64), error)}") from None
    header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
    metadata, tensors = header.pop("__metadata__", None) or {}, {}
    for key, entry in header.items():
        dtype = _DTYPES.get(entry["dtype"], entry["dtype"])
        reader = functools.partial(_read, file, file.tell() + entry["data_offsets"][0], dtype)
        tensors[key] = Stored.by_rows(tuple(entry["shape"]), dtype, reader)
    tensors = decoded(path, tensors, metadata)
    if twice := tensors.keys() & checkpoint.tensors:
        raise CheckpointError(f"{path} holds {min(twice)}, and so does another shard")
    checkpoint.tensors |= tensors
    if checkpoint.metadata.get(VERSION_KEY, PLAIN) in VERSIONS:  # or it is kept, to be refused
        checkpoint.metadata |= metadata


def _diagnose(start: bytes, error: Exception) -> str:
    if start[8:9] != b"{" and start.startswith((b"PK\x03\x04", b"\x80")):
        return f"is not a safetensors file: it holds pickled weights, {NEVER_UNPICKLED}"
    if start.startswith(b"version https://git-lfs"):
        return "is a Git LFS pointer, not the weights; run `git lfs pull`"
    return f"is truncated, damaged or not a safetensors file ({error})"


def _read(file: BinaryIO, offset: int, dtype: str, first_row: int, out: NDArray[Any]) -> None:
    """Fill `out` from the tensor at `offset`, a block of rows at a time."""
    out = np.atleast_1d(out)
    raw = np.dtype("uint16" if dtype == "bfloat16" else dtype).newbyteorder("<")
    row_bytes = math.prod(out.shape[1:]) * raw.itemsize
    step = max(1, _BLOCK_BYTES // max(1, row_bytes))
    file.seek(offset + first_row * row_bytes)
    for start in range(0, len(out), step):
        rows = out[start : start + step]
        data = file.read(rows.size * raw.itemsize)
        if len(data) != rows.size * raw.itemsize:
            raise CheckpointError(f"{file.name} was truncated while it was being read")
        block = np.frombuffer(data, raw).reshape(rows.shape)
        if dtype == "bfloat16":  # the upper half of a float32
            block = np.left_shift(block, 16, dtype=np.uint32).view(np.float32)
        rows[...] = block


def write_atomically(
    path: Path, arrays: Mapping[str, NDArray[Any]], metadata: dict[str, str]
) -> None:
    """Write a safetensors file beside `path`, and rename it once all of it is on the disk."""
    if path.is_dir():
        raise IsADirectoryError(f"{path} is a folder; name a file, such as {path / WEIGHTS}")
    # safetensors scrambles an array that is not contiguous.
    contiguous = {key: np.asarray(array, order="C") for key, array in arrays.items()}
    try:
        with replacing(path, atomic=True) as partial:
            partial.touch()
            usual = partial.stat().st_mode
            safetensors.numpy.save_file(contiguous, partial, metadata)
            partial.chmod(usual)  # safetensors makes it private
    except safetensors.SafetensorError as error:
        raise OSError(f"cannot save {path}: {error}") from None
