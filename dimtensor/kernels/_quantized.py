"""A quantized matrix at its own size, with the kernels or without."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from dimtensor.kernels._memory import Array
from dimtensor.kernels._packed import GROUP, PIECE_WEIGHTS, packed_levels
from dimtensor.kernels._rounding import widened_scales


class Quantized:
    """Levels and scales for `[outputs, inputs]`. It is filled once, and never changes after that.

    The kernels' layout depends on the CPU. The stored form does not: uint16 `[outputs, groups]`,
    the bits of bfloat16 scales; and int8 `[outputs, inputs]`, or at 4 bits uint8 with two levels
    in a byte, the first in its low half, in two's complement.
    """

    __slots__ = ("_stored", "bits", "packed", "shape")

    def __init__(self, shape: tuple[int, ...], bits: int) -> None:
        self.shape, self.bits, self.packed = shape, bits, packed_levels(shape, bits)
        self._stored = () if self.packed else self._blank()

    @staticmethod
    def layout(shape: tuple[int, ...], bits: int) -> list[tuple[tuple[int, int], str]]:
        """The shape and dtype of the stored levels, and those of the scales."""
        outputs, inputs = shape
        levels = (outputs, -(-inputs * bits // 8)), "int8" if bits == 8 else "uint8"
        return [levels, ((outputs, -(-inputs // GROUP)), "uint16")]

    def _blank(self) -> tuple[Array, ...]:
        return tuple(np.zeros(*part) for part in self.layout(self.shape, self.bits))

    @property
    def nbytes(self) -> int:
        parts = self.layout(self.shape, self.bits)
        return sum(rows * columns * np.dtype(dtype).itemsize for (rows, columns), dtype in parts)

    def pieces(self) -> Iterator[slice]:
        """All rows, in runs that are small enough to expand."""
        step = max(1, PIECE_WEIGHTS // max(1, self.shape[1]))
        return (slice(i, min(i + step, self.shape[0])) for i in range(0, self.shape[0], step))

    def write(self, first_row: int, levels: Array, scales: Array) -> None:
        """Sets rows to int8 `levels`, `[n, inputs]`, and their scales."""
        if self.packed:
            self.packed.write_levels(first_row, levels, scales)
        else:
            rows = slice(first_row, first_row + len(levels))
            self._stored[0][rows], self._stored[1][rows] = self._narrowed(levels), scales

    def write_stored(self, first_row: int, levels: Array, scales: Array) -> None:
        """Sets rows from their stored form."""
        self.write(first_row, self._widened(levels), scales)

    def stored(self) -> tuple[Array, ...]:
        """The levels and the scales in the stored form, to be read only."""
        if not self.packed:
            return self._stored
        levels, scales = self._blank()
        for rows in self.pieces():
            wide, scales[rows] = self.packed.read_levels(rows.start, rows.stop - rows.start)
            levels[rows] = self._narrowed(wide)
        return levels, scales

    def values(self, rows: slice = slice(None)) -> Array:
        """Each level times its scale, in new float32 memory."""
        if self.packed:
            found = self.packed.gather(np.arange(*rows.indices(self.shape[0])))
            assert found is not None
            return found
        values = self._widened(self._stored[0][rows]).astype(np.float32)
        values *= widened_scales(self._stored[1][rows]).repeat(GROUP, axis=1)[:, : self.shape[1]]
        return values

    def matches(self, values: Array) -> bool:
        """Whether float32 `values` are these, bit for bit."""
        return all(
            np.array_equal(self.values(rows).view(np.uint32), values[rows].view(np.uint32))
            for rows in self.pieces()
        )

    def _narrowed(self, levels: Array) -> Array:
        if self.bits == 8:
            return levels
        pairs: Array = levels[:, ::2].view(np.uint8) & 0xF
        pairs[:, : self.shape[1] // 2] |= levels[:, 1::2].view(np.uint8) << 4
        return pairs

    def _widened(self, stored: Array) -> Array:
        if self.bits == 8:
            return stored
        levels = np.empty((len(stored), 2 * stored.shape[1]), np.int8)
        levels[:, ::2], levels[:, 1::2] = (stored << 4).view(np.int8), stored.view(np.int8)
        levels >>= 4
        return levels[:, : self.shape[1]]
