"""What stands for a `KVCache` while a function is traced."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from dimtensor.compiler.arguments import has_a_twin
from dimtensor.compiler.following import grown
from dimtensor.compiler.trace import CacheUse, OnCache, Slot
from dimtensor.core.growing import Growing
from dimtensor.core.op import ACTIVE
from dimtensor.core.tensor import Tensor
from dimtensor.dims import DynDim

if TYPE_CHECKING:
    from dimtensor.compiler.tracing import Tracer


class Shadows:
    """Answers for the caches that a traced function is given or captures, and leaves them alone."""

    def __init__(self, tracer: Tracer, has: Any, *, taped: bool) -> None:
        self.tracer, self._has, self._taped = tracer, has, taped
        self.lengths: dict[int, tuple[Slot, Any]] = {}  # caches of one length share its number
        self.spoiled = False
        self._given: dict[int, tuple[Growing, Slot, Growing]] = {}
        self._shadows: dict[int, _Shadow] = {}

    def stand_in(self, cache: Growing, slot: Slot) -> Growing:
        """A blank in an argument's place, as the trace is to serve any cache there."""
        for real, _, blank in self._given.values():
            if real is cache:
                return blank
        blank = object.__new__(type(cache))
        self._given[id(blank)] = cache, slot, blank
        return blank

    def as_result(self, item: Any) -> Any:
        """A cache that the function returns is the caller's own."""
        if given := self._given.get(id(item)):
            return given[1]
        if has_a_twin(item):
            self.refuse(f"returns a {type(item).__name__} that is no KVCache among its arguments")
        return item

    def find(self, cache: Growing) -> _Shadow | None:
        given = self._given.get(id(cache))
        if not (given or self._has(cache)):
            return None
        if self._taped or ACTIVE.get() is not self.tracer:
            self.refuse("uses a KVCache under a tape, or under infer_shape")
        if id(cache) not in self._shadows:
            trace = self.tracer.trace
            real, slot = given[:2] if given else (cache, Slot())
            if not given:
                trace.inputs.append(slot)
                trace.captured_caches.append(cache)
            self._shadows[id(cache)] = _Shadow(self, real, slot)
        return self._shadows[id(cache)]

    def refuse(self, what: str) -> NoReturn:
        raise self.tracer.watcher.give_up(what)

    def finish(self) -> None:
        if self.spoiled:
            self.refuse("goes on after an error has put a KVCache back")
        if any(vars(blank) for _, _, blank in self._given.values()):
            self.refuse("sets an attribute of a KVCache")


class _Shadow:
    """It has those of `Growing`'s members that a trace can follow."""

    _state = None

    def __init__(self, shadows: Shadows, cache: Growing, slot: Slot) -> None:
        self._shadows, self._tracer, self._slot = shadows, shadows.tracer, slot
        self._fitted = cache._fitted
        self._specs = [x._spec for x in cache._tensors()]
        self._held: tuple[Any, ...] | None = None if self._specs else ()
        self._length: Any = 0
        use = CacheUse(slot, None, None)
        if self._specs:
            if self._specs[0].xp is not np:
                shadows.refuse("uses a KVCache of another library")
            if cache._length not in shadows.lengths:
                (read,) = self._step("length", (), 1)
                shadows.lengths[cache._length] = slot, self._tracer.known(cache._length, read)
            twin, self._length = shadows.lengths[cache._length]
            use = CacheUse(slot, self._specs[0].dtype, twin)
        self._tracer.trace.caches.append(use)

    def _step(self, what: str, tensors: tuple[Any, ...], count: int) -> list[Slot]:
        results = [Slot() for _ in range(count)]
        self._tracer.trace.steps.append(
            OnCache(what, self._slot, self._tracer.slots(tensors), results)
        )
        return results

    def _hold(self, what: str, *tensors: Any) -> tuple[Any, ...]:
        """Their length is this number, which needs no look at them, so that they may be fused."""
        held = tuple(map(self._tracer.tensor, self._specs, self._step(what, tensors, 2)))
        dim = self._tracer.computed(DynDim, self._length)
        for x in held:
            x._shape = (*x._shape[:2], self._length, x._shape[3])
            x._dims = (*x._dims[:2], dim, x._dims[3])
        self._held = held
        return held

    def _tensors(self) -> tuple[Any, ...]:
        return self._hold("held") if self._held is None else self._held

    def append(self, keys: Tensor, values: Tensor) -> tuple[Any, ...]:
        self._tracer.handles |= bool(self._tracer.watcher.handlers)
        if keys._spec.xp is not np:
            self._shadows.refuse("uses a KVCache of another library")
        try:
            self._specs = grown(self._fitted, self._specs, keys._spec, values._spec)
        except (TypeError, ValueError) as error:  # it holds for these sizes only
            self._shadows.refuse(f"fails to append: {error}")
        self._length = self._length + keys.shape[2]
        return self._hold("append", keys, values)

    def _restore(self, _: None) -> None:
        self._shadows.spoiled = True

    def refuse(self, what: str) -> NoReturn:
        self._shadows.refuse(f"{what} a KVCache")
