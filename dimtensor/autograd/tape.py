"""Tape: records a computation, and gives its gradients."""

from __future__ import annotations

import contextvars
import functools
import weakref
from typing import TYPE_CHECKING, Any, Self

from dimtensor import _api as dt
from dimtensor.autograd.backward import Backward, Node, unshared
from dimtensor.autograd.gradients import Gradients
from dimtensor.autograd.recording import Recording
from dimtensor.autograd.staging import current_stage
from dimtensor.core.access import RECORDER, TraceError
from dimtensor.core.op import ACTIVE, OPEN_TAPES
from dimtensor.core.tensor import Tensor, tensor
from dimtensor.dims import ShapeError
from dimtensor.shapes.spec import Kind, show_shape


class _SureExit:
    """An `__exit__` that closes the tape even if Ctrl-C strikes in it, or in `__enter__`.

    A `with` statement holds the bound method for exactly as long as it runs, so its end is seen.
    """

    def __get__(self, tape: Tape | None, owner: Any = None) -> Any:
        if tape is None:
            return Tape._close
        bound = functools.partial(Tape._close, tape)
        if not tape._entered:
            close = weakref.WeakMethod(tape._close)
            tape._guard = weakref.ref(bound, lambda _: (method := close()) and method())
        return bound


class Tape:
    """Records what is computed from parameters and watched tensors inside its `with` block.

    >>> x = dt.asarray(3.0, dtype=dt.float32)
    >>> with dt.Tape() as tape:
    ...     tape.watch(x)
    ...     loss = x * x
    >>> np.asarray(tape.gradients(loss)[x])
    array(6., dtype=float32)

    A tape records one block, in the thread that opened it. Tapes do not nest.
    """

    def __new__(cls, *_: Any, **__: Any) -> Self:
        stage = current_stage()
        made: Self = super().__new__(cls) if stage is None else stage.tape(cls)
        return made

    def __init__(self) -> None:
        self._recording: Recording | None = Recording()
        self._entered = False
        self._opened: Recording | None = None  # until the block has been left
        self._guard: object = None

    def __enter__(self) -> Self:
        if self._entered:
            raise RuntimeError("Tape: a tape records once; make a new one for each step")
        active = ACTIVE.get()
        if isinstance(active, Recording) and active.open:
            raise RuntimeError("Tape: tapes do not nest, and there are no gradients of gradients")
        if active is not None and not isinstance(active, Recording):
            raise TraceError("Tape: cannot record inside infer_shape")
        self._entered, self._opened = True, self._recording
        if (recording := self._opened) is not None:
            OPEN_TAPES.add(recording)
            ACTIVE.set(recording)
            RECORDER.set(recording)
        return self

    def _close(self, *_: object) -> None:
        """Leave the block. It may be cut short at any point, and called again."""
        if (recording := self._opened) is not None:
            recording.open = False
            OPEN_TAPES.discard(recording)
            if ACTIVE.get() is recording:
                ACTIVE.set(None)
            if RECORDER.get() is recording:
                RECORDER.set(None)
        self._opened = self._guard = None

    if TYPE_CHECKING:

        def __exit__(self, *_: object) -> None: ...

    else:
        __exit__ = _SureExit()

    def watch(self, *inputs: Tensor) -> None:
        """Ask for the gradients of these tensors too, through their uses from now on."""
        if self._recording is None or not self._recording.open:
            raise RuntimeError("watch: the tape has finished; watch a tensor before it is used")
        for x in inputs:
            check_watched(x)
            self._recording.watch(x)

    def gradients(self, loss: Tensor[()], *, keep: bool = False) -> Gradients:
        """The gradients of a scalar, for each parameter and watched tensor.

        The tape then frees what it saved, unless `keep` is set so that it can be asked again.
        """
        recording = self._recording
        if recording is None:
            raise RuntimeError(
                "gradients: this tape has freed what it saved; pass keep=True to ask more than once"
            )
        active = RECORDER.get()
        if isinstance(active, Recording) and active.open and (keep or active is not recording):
            raise RuntimeError(
                "gradients: there are no gradients of gradients; call it after the `with` block"
            )
        node = _node_of_loss(recording, loss)
        watched = recording.watched
        if not keep:
            recording.release()
            self._recording = None
        found = contextvars.copy_context().run(_backward, node, loss, not keep)
        used = [x for x in watched if id(x) in found]  # in the order of their first use
        arrays = unshared([found[id(x)]._data for x in used])
        pairs = [(x, tensor(data, x.dims)) for x, data in zip(used, arrays, strict=True)]
        return Gradients(pairs, watched=watched)


def check_watched(x: object) -> None:
    if not isinstance(x, Tensor) or x._spec.kind is not Kind.FLOAT:
        found = f"{x.dtype} data" if isinstance(x, Tensor) else type(x).__name__
        raise TypeError(f"watch: only a tensor of real floats has a gradient, got {found}")


def _node_of_loss(recording: Recording, loss: Tensor) -> Node:
    if not isinstance(loss, Tensor):
        raise TypeError(f"gradients: the loss must be a tensor, got {type(loss).__name__}")
    if loss.ndim:
        raise ShapeError(
            f"gradients: {show_shape(loss.dims)}: the loss must be a scalar; take its mean or sum"
        )
    if (node := recording.node_of(loss)) is None:
        raise RuntimeError(
            "gradients: the loss was not recorded by this tape; compute it inside the `with` "
            "block, from trainable parameters or watched tensors"
        )
    if recording.was_overwritten(loss, node):
        raise RuntimeError(
            "gradients: the loss was written to after it was recorded; scale it, and add to it, "
            "inside the `with` block"
        )
    return node


def _backward(node: Node, loss: Tensor, free: bool) -> dict[int, Tensor]:
    """Run this in a context of its own, which it leaves with no handler."""
    ACTIVE.set(None)
    RECORDER.set(None)
    seed = tensor(dt.ones_like(loss)._data)
    return {id(x): gradient for x, gradient in Backward(free=free).run(node, seed)}
