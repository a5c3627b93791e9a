"""Weight matrices in the layout that the linear kernel reads: csrc/kernels/products/packed.h."""

from __future__ import annotations

import itertools
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

import numpy as np

from dimtensor.kernels._arena import zero_bytes
from dimtensor.kernels._memory import FLOAT32, Array
from dimtensor.kernels._runtime import runtime

if TYPE_CHECKING:
    from dimtensor.kernels._native import InstructionSet


class Format(NamedTuple):
    code: int
    bits: int
    levels: range | None = None  # each GROUP of them has a bfloat16 scale


FORMATS = {
    "float32": Format(0, 32),
    "bfloat16": Format(1, 16),
    "float16": Format(2, 16),
    "int8": Format(3, 8, range(-127, 128)),
    "int4": Format(4, 4, range(-8, 8)),
}
GROUP = 32
PIECE_WEIGHTS = 1 << 20  # how many are converted at a time, when they must be


class PackedMatrix:
    """A matrix `[outputs, inputs]`, packed. `pack`, `packed_zeros` and `packed_levels` make one.

    `dtype` is that of its plain rows; `format` is the dtype's name, or "int8" or "int4", whose
    rows are float32. The layout depends on the CPU, so it is never saved or pickled.
    """

    __slots__ = ("__weakref__", "code", "data", "dtype", "format", "native", "shape", "written")

    def __init__(
        self, native: InstructionSet, shape: tuple[int, ...], dtype: np.dtype[Any], format: str
    ) -> None:
        outputs, inputs = shape
        self.native = native
        self.shape = (outputs, inputs)
        self.dtype = dtype
        self.format = format
        self.written: list[bool] = []  # an item for each piece
        self.code, bits, levels = FORMATS[format]
        row_bits = -(-inputs // GROUP) * (GROUP * bits + 16) if levels else inputs * bits
        panels, panel_bytes = -(-outputs // native.panel), native.panel * row_bits // 8
        self.data = zero_bytes(panels * panel_bytes).reshape(panels, panel_bytes)

    def __reduce__(self) -> NoReturn:
        raise TypeError("a packed matrix cannot be pickled or copied: unpack it first")

    @property
    def nbytes(self) -> int:
        return self.data.nbytes

    @property
    def operands(self) -> tuple[Array, int]:
        """The last arguments of the linear kernel."""
        return self.data, self.code

    def write(self, first_row: int, rows: Array, *, consume: bool = False) -> None:
        """Sets the rows from `first_row` on to `rows`, `[n, inputs]` with any strides.

        With `consume`, the memory of C-contiguous `rows` goes back to the system as it is read, so
        that the two never add up to much more than one copy. `rows` then holds garbage: it must be
        an array that nothing else can see.
        """
        self._check_fit("write", first_row, rows.shape)
        if FORMATS[self.format].levels:
            raise TypeError(f"write: an {self.format} matrix takes `write_levels`")
        if rows.dtype != self.dtype:
            raise TypeError(f"write: the rows are {rows.dtype}, but the matrix is {self.dtype}")
        if consume and not rows.flags.writeable:
            raise ValueError("write: read-only rows cannot be consumed")
        if rows.flags.aligned:
            self._pack(first_row, rows, consume)
            return
        step = max(1, PIECE_WEIGHTS // max(1, self.shape[1]))
        for start in range(0, len(rows), step):
            self._pack(first_row + start, rows[start : start + step].copy(), False)

    def write_levels(self, first_row: int, levels: Array, scales: Array) -> None:
        """Sets the rows of an int8 or int4 matrix from `first_row` on, to `levels * scales`.

        `levels` is int8 `[n, inputs]`, and `scales` the uint16 bits of bfloat16s, `[n, groups]`.
        """
        self._check_fit("write_levels", first_row, levels.shape)
        allowed = FORMATS[self.format].levels
        if allowed is None or levels.dtype != np.int8 or scales.dtype != np.uint16:
            found = f"{levels.dtype} levels and {scales.dtype} scales"
            raise TypeError(f"write_levels: a {self.format} matrix does not take {found}")
        for level in int(levels.min(initial=0)), int(levels.max(initial=0)):
            if level not in allowed:
                raise ValueError(f"write_levels: {self.format} has no level {level}")
        call = self.data, levels.view(np.uint8), scales, self.code, self.shape[0], first_row
        self.written.extend(itertools.starmap(self.native.write_levels, [call]))  # as in `_pack`

    def read_levels(self, first_row: int, count: int) -> tuple[Array, Array]:
        """The levels and scales of `count` rows, as `write_levels` takes them."""
        outputs, inputs = self.shape
        levels = np.empty((count, inputs), np.uint8)
        scales = np.empty((count, -(-inputs // GROUP)), np.uint16)
        self.native.read_levels(levels, scales, self.data, self.code, outputs, first_row)
        return levels.view(np.int8), scales

    def gather(self, ids: Array) -> Array | None:
        """`matrix[ids]`, as `[*ids.shape, inputs]`; None unless every id is in `[0, outputs)`."""
        if ids.dtype.kind not in "iu":
            return None
        out = np.empty((*ids.shape, self.shape[1]), self.dtype)
        ids = ids.astype(np.int64, copy=False)
        done = self.native.gather(*_wide_or_narrow(out), ids, self.shape[0], *self.operands)
        return out if done else None

    def unpack(self) -> Array:
        """The plain matrix, bit for bit; for int8 and int4, each level times its scale."""
        plain = self.gather(np.arange(self.shape[0]))
        assert plain is not None
        return plain

    def _check_fit(self, name: str, first_row: int, shape: tuple[int, ...]) -> None:
        if shape[1:] != self.shape[1:] or not 0 <= first_row <= self.shape[0] - shape[0]:
            raise ValueError(f"{name}: {shape} at row {first_row} does not fit {self.shape}")

    def _pack(self, first_row: int, rows: Array, consume: bool) -> None:
        call = self.data, *_wide_or_narrow(rows), self.code, self.shape[0], first_row, consume
        # No bytecode runs between the kernel and the note of it, so no interrupt can come between.
        self.written.extend(itertools.starmap(self.native.pack, [call]))


def _wide_or_narrow(plain: Array) -> tuple[Array | None, Array | None]:
    return (plain, None) if plain.itemsize == 4 else (None, plain.view(np.uint16))


def packed_zeros(shape: tuple[int, ...], dtype: np.dtype[Any]) -> PackedMatrix | None:
    """A matrix `[outputs, inputs]` of float32, bfloat16 or float16, to `write` piece by piece."""
    packable = dtype.name in FORMATS and not FORMATS[dtype.name].levels and dtype.isnative
    if (native := runtime.native) is None or len(shape) != 2 or not packable:
        return None
    return PackedMatrix(native, shape, dtype, dtype.name)


def packed_levels(shape: tuple[int, ...], bits: int) -> PackedMatrix | None:
    """A matrix `[outputs, inputs]` of 8 or 4 bits, to fill with `write_levels`."""
    native = runtime.native
    return None if native is None else PackedMatrix(native, shape, FLOAT32, f"int{bits}")


def pack(weight: Array) -> PackedMatrix | None:
    """A packed copy of `weight`, `[outputs, inputs]`."""
    packed = packed_zeros(weight.shape, weight.dtype)
    if packed is not None:
        packed.write(0, weight)
    return packed
