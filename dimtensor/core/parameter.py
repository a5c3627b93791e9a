"""The tensors that a model trains, and the forms that their storage takes.

Storage is in one form at a time: plain (an array), packed for the linear kernel, or blank (zeros
that take no memory). Whatever reads `_data` gets the plain form, so no route to the values can miss
a change. It is packed again only when reference counts show that nothing else can see the array: a
view, a DLPack capsule, a memoryview and a tape's saved value all hold a reference to it.

A quantized matrix keeps its levels beside the plain form, until the two are found to differ. So a
read costs memory only until the next product, or until a few other matrices have been read.
"""

from __future__ import annotations

import sys
import threading
import weakref
from collections import deque
from typing import Any

import numpy as np

from dimtensor import kernels
from dimtensor.backends.devices import copied
from dimtensor.core.access import RECORDER
from dimtensor.core.layout import layout_of
from dimtensor.core.namespace import Array
from dimtensor.core.tensor import Tensor
from dimtensor.core.weights.derived import Weight
from dimtensor.core.weights.formulas import hold
from dimtensor.kernels import PackedMatrix, Quantized
from dimtensor.system.forks import held_over_forks

FEWEST_OUTPUTS = 32
"""A matrix with fewer is not packed, as its panel would be mostly padding."""

PATIENCE = 8
"""Packing pays for itself in about so many products. A matrix that was unpacked sooner, this many
times running, is from then on packed only after so many products with no read between them."""

_LOCK = held_over_forks(threading.RLock())  # held while any storage changes its form
_EXPANDED: deque[weakref.ref[Parameter]] = deque(maxlen=4)  # the quantized ones read last

UNCLAIMED_ADAPTERS: weakref.WeakValueDictionary[int, Tensor] = weakref.WeakValueDictionary()
"""By the id of a frozen weight, a parameter that trains in its place and has no optimizer yet."""


class Parameter(Weight):
    """A float tensor that owns its storage. A tape tracks it while it is `trainable`."""

    __slots__ = (
        "_held",
        "_moving",
        "_packed",
        "_plain",
        "_quantized",
        "_settled",
        "_uses",
        "_wasted",
        "trainable",
    )

    _is_parameter = True
    _plain: Array | None
    _packed: tuple[PackedMatrix, bool] | None  # and whether it is the transpose that was packed
    _settled: Any  # its packed operands, for C to take once `_uses` need not count on
    _quantized: Quantized | None  # its values, unless the plain form has been changed
    _moving: bool  # whether it is being packed
    _uses: int  # products since the last read
    _wasted: int  # how many times running packing has not paid

    def __init__(self, value: Tensor, *, blank: bool = False) -> None:
        """A copy of `value`; or, if `blank`, zeros like it that take no memory until first used."""
        self._data = None if blank else copied(value._data)
        self._spec = value._spec
        self.trainable, self._held = True, None

    @property
    def _data(self) -> Array:
        data, self._uses, uses = self._plain, 0, self._uses
        return self._unpack(uses) if data is None else data

    @_data.setter
    def _data(self, data: Array | None) -> None:
        with _LOCK:
            self._settled, self._plain, self._packed = None, data, None
            self._quantized, self._moving = None, False
            self._uses = self._wasted = 0

    def _for_product(self, transposed: bool) -> PackedMatrix | Array:
        """This matrix, or its transpose, to multiply by at once: packed if it is or may be."""
        self._uses += 1
        held = self._packed
        if held is None and RECORDER.get() is None and self._worth_packing(transposed):
            held = self._pack(transposed)
        if held is not None and held[1] is transposed:
            if self._settled is None and self._uses >= PATIENCE and not transposed:
                with _LOCK:
                    self._settled = held[0].operands if self._packed is held else None
            return held[0]
        data = self._plain
        if data is None:
            data = self._unpack(0)
        return data.T if transposed else data

    def _settle(self) -> None:
        """Count a packed matrix as in use for good, as the products to come will not count."""
        if (held := self._packed) is not None:
            self._uses = max(self._uses, PATIENCE)
            self._for_product(held[1])

    @property
    def _settled_transpose(self) -> Any:
        held = self._packed
        return held[0].operands if held is not None and held[1] else None

    def _worth_packing(self, transposed: bool) -> bool:
        patient = self._wasted < PATIENCE or self._uses >= PATIENCE
        if self._quantized:  # its scales go along the rows
            return patient and not transposed
        return patient and self._spec.shape[transposed] >= FEWEST_OUTPUTS

    def _pack(self, transposed: bool) -> tuple[PackedMatrix, bool] | None:
        with _LOCK:
            if self._plain is None:
                return self._packed
            data = self._plain
            try:
                # From here other threads wait for the lock, so no new reference can appear.
                self._moving, self._plain = True, None
                if _is_private(data):
                    self._fill(data.T if transposed else data, transposed)
            finally:
                self._plain, self._moving = None if self._packed else data, False
            return self._packed

    def _fill(self, matrix: Array, transposed: bool) -> None:
        if levels := self._quantized:
            if levels.packed and levels.matches(matrix):
                self._packed = levels.packed, False
            elif levels.packed:
                self._quantized = None
        elif packed := kernels.packed_zeros(matrix.shape, matrix.dtype):
            try:
                packed.write(0, matrix, consume=True)
            finally:  # Ctrl-C arrives just after the write, when only the packed form is whole
                self._packed = (packed, transposed) if packed.written else None

    def _unpack(self, uses: int) -> Array:
        with _LOCK:
            if self._moving:
                raise RuntimeError("a signal handler cannot read a weight while it is being packed")
            if self._packed is not None:
                if self._quantized:
                    _shrink_expanded()
                    _EXPANDED.append(weakref.ref(self))
                packed, transposed = self._packed
                data = np.ascontiguousarray(packed.unpack().T) if transposed else packed.unpack()
                self._settled, self._plain, self._packed = None, data, None
                self._wasted = self._wasted + 1 if uses < PATIENCE else 0
            elif self._plain is None and self._quantized:
                self._plain = self._quantized.values()
            elif self._plain is None:
                self._plain = self._spec.xp.zeros(self._spec.shape, self._spec.dtype)
            return self._plain

    def _levels(self) -> Quantized | None:
        """Its quantized form, if it has one and has not been changed since."""
        with _LOCK:
            levels, data = self._quantized, self._plain
            if levels and data is not None and not levels.matches(np.asarray(data)):
                self._quantized = None
            return self._quantized

    def _hold(self, levels: Quantized, plain: Array | None = None) -> None:
        """Give this matrix new storage. On another library that takes its `plain` values too."""
        packed = (levels.packed, False) if levels.packed and plain is None else None
        dims: Any = self.dims
        like = np.broadcast_to(np.float32(0), self.shape) if plain is None else plain
        spec = layout_of(like, dims)
        with _LOCK:
            self._settled, self._quantized, self._packed, self._plain = None, levels, packed, plain
            self._spec, self._uses, self._wasted = spec, 0, 0

    def __getstate__(self) -> dict[str, Any]:
        # The packed form depends on the CPU. `_data` is first, as setting it resets the rest.
        levels = self._levels()
        small = levels and self._spec.xp is np
        state = {"_data": None if small else self._data, "_spec": self.dims}
        state |= {"levels": (levels.bits, *levels.stored())} if levels else {}
        return state | {"trainable": self.trainable, "_held": self._held is not None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = dict(state)
        stored, data, levels = state.pop("levels", None), state["_data"], None
        shape = tuple(map(int, state["_spec"]))
        if stored:
            levels = Quantized(shape, stored[0])
            levels.write_stored(0, *stored[1:])
        if state.pop("_int8", False) and isinstance(data, np.ndarray):  # as 0.1.0 kept them
            levels = Quantized(shape, 8)
            levels.write(0, *kernels.round_rows(data, 8))
            data = None if np.array_equal(levels.values(), data) else data
        like = np.broadcast_to(np.float32(0), shape) if data is None else data
        super().__setstate__(state | {"_data": like, "_held": None})
        if levels:
            self._hold(levels, data)
        if state.get("_held"):
            hold(self)


class Vector(Parameter):
    """A parameter with one axis. It is always plain, so reading it takes no Python code."""

    __slots__ = ()

    _data: Array = vars(Parameter)["_plain"]  # the slot, in place of the property
    _packed = _settled = _quantized = None

    def __init__(self, value: Tensor, *, blank: bool = False) -> None:
        spec = value._spec
        self._data = spec.xp.zeros(spec.shape, spec.dtype) if blank else copied(value._data)
        self._spec, self.trainable, self._held = spec, True, None


def _shrink_expanded() -> None:
    for reference in tuple(_EXPANDED):
        x = reference()
        if x is not None and x._quantized and x._wasted < PATIENCE:
            x._pack(False)


def _references(data: Array) -> tuple[int, int]:
    return sys.getrefcount(data), 0 if data.base is None else sys.getrefcount(data.base)


def _is_private(data: Array) -> bool:
    """Whether the caller's one variable is the only way to this array's memory."""
    return _owns_its_memory(data) and _references(data) in _ALONE


def _owns_its_memory(data: Array) -> bool:
    if type(data) is not np.ndarray or not data.flags.behaved:
        return False
    owner = data if data.base is None else data.base  # NumPy points every view at the owner
    return type(owner) is np.ndarray and owner.flags.owndata


def _count_alone(data: Array) -> tuple[int, int]:
    return _references(data)


def _counts_when_alone() -> tuple[tuple[int, int], ...]:
    """What `_is_private` counts for an owner and for a view. It varies with Python's version."""
    owner, view = np.empty(2), np.empty(2)[1:]
    return _count_alone(owner), _count_alone(view)


_ALONE = _counts_when_alone()
