"""Many kernels as one call, over memory that is planned once. csrc/python/program.c runs it."""

from __future__ import annotations

import bisect
import functools
import math
import struct
import weakref
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from dimtensor.kernels._memory import (
    CACHE_LINE,
    FLOAT32,
    LARGEST_KEPT,
    SMALLEST_KEPT,
    Array,
    allocator,
    empty,
)
from dimtensor.kernels._runtime import runtime

_ABSENT, _CONSTANT, _WHOLE, _PART = range(4)
_DTYPES = [*map(np.dtype, (np.float32, np.int32, np.int64, np.bool_, np.uint8, np.uint16))]
_INTEGER, _REAL = 2, 3  # as `Role` in csrc/kernel.h
_ALIGNMENT = 2 * CACHE_LINE  # the CPU fetches lines in pairs


class Geometry(NamedTuple):
    """Where an array's elements lie, in bytes, from the first one of the array that it views."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int = 0

    @classmethod
    def of(cls, array: Array) -> Geometry:
        return cls(array.shape, array.strides)

    def blank(self, dtype: Any) -> Array:
        """Zeros that lie so, and take no memory until they are read."""
        reaches = [(size - 1) * step for size, step in zip(self.shape, self.strides, strict=True)]
        before = -sum(reach for reach in reaches if reach < 0)
        memory = np.zeros(sum(map(abs, reaches)) + dtype.itemsize, np.uint8)
        return np.ndarray(self.shape, dtype, memory, before, self.strides)

    def words(self) -> list[int]:
        return [len(self.shape), *self.shape, *self.strides]


class Whole(NamedTuple):
    """An attribute of one of a call's values, as it then is. See `StandIn` for `count`."""

    place: int
    attribute: str | None
    count: int = 1  # type: ignore[assignment]


class Part(NamedTuple):
    """A view of a `Whole`, or of memory that a kernel of the program fills, which has any name."""

    base: Hashable
    geometry: Geometry


Instruction = tuple[Callable[..., bool], list[Any]]


@functools.cache
def kinds_of(kernel: Callable[..., bool]) -> list[Any] | None:
    """`int`, `float` or a dtype for each parameter. None if a program cannot run this kernel."""
    found = runtime.extension.parameters(kernel)
    numbers = {_INTEGER: int, _REAL: float}
    return found and [numbers.get(role) or _DTYPES[dtype] for role, dtype in found]


class _Spare(list[Array]):
    """The scratch memory that is kept for the next call, unless a call is using it."""


_LARGE: weakref.WeakValueDictionary[None, _Spare] = weakref.WeakValueDictionary()
"""The programs whose memory is too large for the recycler share one spare, while they live."""

_LARGEST_SPARE = 128 << 20


class Program:
    """Kernels and their operands, each of which is None, a number, a `Whole` or a `Part`.

    Args:
        instructions: In the order in which they run.
        places: How many values a call has.
        geometries: That of each `Part`'s base. A base that is no `Whole` is float32, with no gaps.
        results: The bases that a call returns. The others share memory as their lives allow.
        lasting: Whether to keep that memory between calls however large it is.
    """

    def __init__(
        self,
        instructions: list[Instruction],
        places: int,
        geometries: dict[Any, Geometry],
        results: list[Any],
        lasting: bool = False,
    ) -> None:
        self._kernels = tuple(dict.fromkeys(kernel for kernel, _ in instructions))
        self._results = [_allocator_like(geometries[base]) for base in results]
        self._homes = {base: Whole(places + i, None) for i, base in enumerate(results)}
        self._offsets, size = _planned(instructions, geometries, {*results})
        self._scratch = Whole(places + len(results), None)
        lasting = size > LARGEST_KEPT and (lasting or size <= _LARGEST_SPARE)
        self._spare = _LARGE.setdefault(None, _Spare()) if lasting else _Spare()
        self._keeps = lasting or size < SMALLEST_KEPT  # the recycler keeps the sizes between
        self.scratch_bytes = size
        self._slots: dict[Whole, int] = {}
        self._slot_count = 0
        self._viewed: dict[Whole, Geometry] = {}
        body: list[int] = []
        for kernel, operands in instructions:
            body.append(self._kernels.index(kernel))
            kinds = iter(kinds_of(kernel) or ())
            for operand in operands:
                body += self._encoded(operand, kinds, geometries)
        head = [len(self._viewed)]
        for whole, geometry in self._viewed.items():
            head += [self._slot(whole), *geometry.words()]
        self._words = np.array(head + body, np.int64).tobytes()
        self._sources = tuple(map(tuple, self._slots))

    def _slot(self, whole: Whole) -> int:
        if whole not in self._slots:
            self._slots[whole] = self._slot_count
            self._slot_count += whole.count
        return self._slots[whole]

    def _encoded(self, operand: Any, kinds: Any, geometries: dict[Any, Geometry]) -> list[int]:
        if type(operand) is Whole:
            first = self._slot(operand)
            slots = zip(range(first, first + operand.count), kinds, strict=False)
            return [word for slot, _ in slots for word in (_WHOLE, slot)]
        kind = next(kinds)
        if operand is None:
            return [_ABSENT]
        if type(operand) is not Part:
            bits = struct.unpack("q", struct.pack("d", operand))[0] if kind is float else operand
            return [_CONSTANT, int(bits)]
        base, geometry = operand
        if type(base) is Whole:
            self._viewed[base] = geometries[base]
        home = base if type(base) is Whole else self._homes.get(base, self._scratch)
        offset = geometry.offset + self._offsets.get(base, 0)
        return [_PART, self._slot(home), offset, *geometry.words()]

    def __call__(self, values: Sequence[Any]) -> list[Array] | None:
        """The results. None if a kernel declines, or an array is not as it was planned for."""
        results = [allocate() for allocate in self._results]
        try:
            scratch = self._spare.pop()  # in one step, as another thread may want it too
        except IndexError:
            scratch = self._new_scratch()
        if scratch.nbytes < self.scratch_bytes:
            del scratch
            scratch = self._new_scratch()
        program = self._kernels, self._words, self._sources, self._slot_count
        done = runtime.extension.run_program(*program, (*values, *results, scratch))
        if self._keeps:
            self._spare[:] = [scratch]
        return results if done else None

    def _new_scratch(self) -> Array:
        block = empty(((self.scratch_bytes + _ALIGNMENT) // FLOAT32.itemsize,))
        return block[-block.ctypes.data % _ALIGNMENT // FLOAT32.itemsize :]


def _allocator_like(geometry: Geometry) -> Callable[[], Array]:
    if geometry.blank(FLOAT32).flags.c_contiguous:
        return allocator(geometry.shape)
    order = np.argsort([-step for step in geometry.strides], kind="stable")
    allocate, back = allocator(tuple(geometry.shape[axis] for axis in order)), np.argsort(order)
    return lambda: allocate().transpose(back)


def _planned(
    instructions: list[Instruction], geometries: dict[Any, Geometry], results: set[Any]
) -> tuple[dict[Any, int], int]:
    """An offset for each temporary, in the first gap that it fits while it lives; and the total."""
    touched = [
        [x.base for x in operands if type(x) is Part and type(x.base) is not Whole]
        for _, operands in instructions
    ]
    last = {base: time for time, bases in enumerate(touched) for base in bases}
    offsets: dict[Any, int] = {}
    taken: list[tuple[int, int, int]] = []  # start, end and last use, in the order of memory
    total = 0
    for time, bases in enumerate(touched):
        taken = [block for block in taken if block[2] >= time]
        for base in bases:
            if base in offsets or base in results:
                continue
            size = math.prod(geometries[base].shape) * FLOAT32.itemsize
            size, start = size + -size % _ALIGNMENT, 0
            for other_start, other_end, _ in taken:
                if start + size <= other_start:
                    break
                start = other_end
            bisect.insort(taken, (start, start + size, last[base]))
            offsets[base], total = start, max(total, start + size)
    return offsets, total
