"""Quantized matrices in a file, which make it format 2. docs/checkpoints.md has the format."""

from __future__ import annotations

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dimtensor.kernels import GRIDS, Quantized
from dimtensor.nn.stored import CheckpointError, Stored, array_of, levels_of

VERSION_KEY = "dimtensor.version"
PLAIN, WITH_LEVELS = VERSIONS = "1", "2"

_QUANTIZED_KEY = "dimtensor.quantized"
_PARTS = ("levels", "scales")


def encoded(tensors: Mapping[str, object]) -> tuple[dict[str, NDArray[Any]], dict[str, str]]:
    """The arrays of a file that holds these tensors, and its metadata for them."""
    arrays, entries = {}, {}
    for key, x in tensors.items():
        if levels := levels_of(x):
            entries[key] = {"bits": levels.bits, "shape": levels.shape}
            for part, array in zip(_PARTS, levels.stored(), strict=True):
                if (name := f"{key}.{part}") in tensors:
                    raise ValueError(f"save: {name} is needed for the quantized {key}; rename it")
                arrays[name] = array
        else:
            arrays[key] = array_of(key, x)
    if not entries:
        return arrays, {VERSION_KEY: PLAIN}
    return arrays, {VERSION_KEY: WITH_LEVELS, _QUANTIZED_KEY: json.dumps(entries)}


def decoded(
    path: Path, tensors: Mapping[str, Stored], metadata: Mapping[str, str]
) -> dict[str, Stored]:
    """A file's tensors, with the two parts of each quantized matrix made one again."""
    found = dict(tensors)
    if metadata.get(VERSION_KEY) != WITH_LEVELS:
        return found
    for key, (bits, shape) in _entries(path, metadata).items():
        if key in tensors:
            raise CheckpointError(f"{path} is damaged: it holds {key} both quantized and not")
        parts = []
        for part, expected in zip(_PARTS, Quantized.layout(shape, bits), strict=True):
            stored = found.pop(f"{key}.{part}", None)
            if stored is None or (stored.shape, stored.dtype) != expected:
                have = f"{stored.dtype} {stored.shape}" if stored else "missing"
                raise CheckpointError(
                    f"{path} is damaged: {key}.{part} is {have}, but {shape} in {bits} bits "
                    f"needs {expected[1]} {expected[0]}"
                )
            parts.append(stored)
        found[key] = _matrix(f"{path} is damaged: {key}", shape, bits, parts)
    return found


def _entries(path: Path, metadata: Mapping[str, str]) -> dict[str, tuple[int, tuple[int, ...]]]:
    try:
        entries = json.loads(metadata[_QUANTIZED_KEY]).items()
        found = {key: (entry["bits"], tuple(entry["shape"])) for key, entry in entries}
        for bits, (outputs, inputs) in found.values():
            if {type(bits), type(outputs), type(inputs)} != {int} or bits not in GRIDS:
                raise ValueError
            if min(outputs, inputs) < 0:
                raise ValueError
    except (KeyError, ValueError, TypeError, AttributeError, RecursionError):
        raise CheckpointError(
            f"{path} is damaged: its metadata {_QUANTIZED_KEY} must give each quantized matrix's "
            "shape, and its bits as 8 or 4"
        ) from None
    return found


def _matrix(blame: str, shape: tuple[int, ...], bits: int, parts: list[Stored]) -> Stored:
    grid = GRIDS[bits]

    def read_rows(first: int, count: int) -> Quantized:
        matrix = Quantized((count, shape[1]), bits)
        for rows in matrix.pieces():
            levels, scales = (x.rows(first + rows.start, first + rows.stop) for x in parts)
            if levels.min(initial=0) < grid.lowest:
                raise CheckpointError(f"{blame} has the level {levels.min()}")
            if (scales & 0x7FFF).max(initial=0) > grid.largest_scale:
                raise CheckpointError(f"{blame} has a scale that is NaN or too large")
            matrix.write_stored(rows.start, levels, scales)
        return matrix

    def read_from(first: int, out: NDArray[Any]) -> None:
        matrix = read_rows(first, len(out))
        for rows in matrix.pieces():
            np.copyto(out[rows], matrix.values(rows), "unsafe")

    return Stored.by_rows(shape, "float32", read_from, bits, lambda: read_rows(0, shape[0]))
