"""Tape: records a computation, and gives its gradients."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Self

import dimtensor as dt
from dimtensor.autograd.backward import Backward, Node, unshared
from dimtensor.autograd.gradients import Gradients
from dimtensor.autograd.recording import Recording
from dimtensor.core.access import RECORDER, TraceError
from dimtensor.core.op import ACTIVE, OPEN_TAPES
from dimtensor.core.tensor import Tensor, tensor
from dimtensor.dims import ShapeError
from dimtensor.shapes.spec import Kind, show_shape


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

    def __init__(self) -> None:
        self._recording: Recording | None = Recording()
        self._entered = False
        self._exits = ExitStack()

    def __enter__(self) -> Self:
        if self._entered:
            raise RuntimeError("Tape: a tape records once; make a new one for each step")
        active = ACTIVE.get()
        if isinstance(active, Recording) and active.open:
            raise RuntimeError("Tape: tapes do not nest, and there are no gradients of gradients")
        if active is not None and not isinstance(active, Recording):
            raise TraceError(
                "Tape: cannot record inside infer_shape or a compiled function; compile the model "
                "or the loss, and call that inside the tape"
            )
        self._entered = True
        self._exits.enter_context(recorded_by(self._recording))
        if self._recording is not None:
            OPEN_TAPES.add(self._recording)
            self._exits.callback(OPEN_TAPES.discard, self._recording)
        return self

    def __exit__(self, *_: object) -> None:
        if self._recording is not None:
            self._recording.open = False
        self._exits.close()

    def watch(self, *inputs: Tensor) -> None:
        """Ask for the gradients of these tensors too, through their uses from now on."""
        if self._recording is None or not self._recording.open:
            raise RuntimeError("watch: the tape has finished; watch a tensor before it is used")
        for x in inputs:
            if not isinstance(x, Tensor) or x._spec.kind is not Kind.FLOAT:
                found = f"{x.dtype} data" if isinstance(x, Tensor) else type(x).__name__
                raise TypeError(f"watch: only a tensor of real floats has a gradient, got {found}")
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
        watched = recording.watched()
        if not keep:
            recording.release()
            self._recording = None
        with recorded_by(None):
            found = Backward(recording.writes, free=not keep).run(node, dt.ones_like(loss))
        arrays = unshared([gradient for _, gradient in found])
        pairs = [(x, tensor(data, x.dims)) for (x, _), data in zip(found, arrays, strict=True)]
        return Gradients(pairs, watched=watched)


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
    if node.step and recording.writes.logged([loss._data], node.step.time):
        raise RuntimeError(
            "gradients: the loss was written to after it was recorded; scale it, and add to it, "
            "inside the `with` block"
        )
    return node


@contextmanager
def recorded_by(recording: Recording | None) -> Iterator[None]:
    """Hand the ops of a block to a recording, or to none."""
    handler, recorder = ACTIVE.set(recording), RECORDER.set(recording)
    try:
        yield
    finally:
        ACTIVE.reset(handler)
        RECORDER.reset(recorder)
