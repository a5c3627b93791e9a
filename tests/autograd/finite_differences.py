"""Checks the tape's gradients of a function against central differences."""

import numpy as np

import dimtensor as dt
from dimtensor.core.op import Does, op
from dimtensor.shapes.spec import Kind, Spec

STEP = 1e-6
DIRECTIONS = 2


@op(lambda **_: Spec((), Kind.FLOAT), Does.REDUCE, grad={"y": lambda g, weights: g * weights})
def weighted_sum(xp, y, weights):
    """One op, so that a fault in another op's gradient fails that op's test alone."""
    return xp.sum(y * weights)


def float_outputs(result):
    """A complex result counts as its two parts."""
    outputs = result if isinstance(result, tuple | list) else [result]
    floats = [y for y in outputs if isinstance(y, dt.Tensor) and y.dtype.kind in "fc"]
    return [part for y in floats for part in ([y] if y.dtype.kind == "f" else [y.real, y.imag])]


def check_gradients(function, call, *, tolerance=1e-5):
    """Compare, for each float64 array in `call`, along seeded random directions.

    Returns how many arrays were compared: none unless it has a float64 input and a finite result.
    """
    rng = np.random.default_rng(0)
    inputs = []

    def wrap(array):
        x = dt.asarray(array)
        if array.dtype == np.float64:
            inputs.append(x)
        return x

    tensors = call.map(wrap)
    outputs = float_outputs(tensors(function))
    if not inputs or not outputs or any(y.dtype != np.float64 for y in outputs):
        return 0
    weights = [rng.uniform(0.5, 1.5, y.shape) * rng.choice([-1, 1], y.shape) for y in outputs]

    def loss_of(tensors):
        pairs = zip(float_outputs(tensors(function)), weights, strict=True)
        return sum(weighted_sum(y, np.asarray(w)) for y, w in pairs)

    def loss_at(index, shift):
        position = iter(range(len(inputs)))

        def move(array):
            moved = array.dtype == np.float64 and next(position) == index
            return dt.asarray(np.asarray(array + shift) if moved else array)

        return np.asarray(loss_of(call.map(move)))

    def gradients_of(*watched):
        with dt.Tape() as tape:
            zero = dt.zeros((), dtype=dt.float64)
            tape.watch(zero, *watched)
            loss = loss_of(tensors) + zero  # recorded even if `function` is flat
        np.testing.assert_allclose(np.asarray(loss), value, rtol=1e-9, atol=1e-9)
        return tape.gradients(loss)

    value = loss_at(None, 0)
    if not np.isfinite(value):
        return 0
    grads = gradients_of(*inputs)
    for index, x in enumerate(inputs):
        assert (grads[x].shape, grads[x].dtype) == (x.shape, x.dtype)
        if len(inputs) > 1:  # the tape saves less, and asks for less, when the others are constants
            np.testing.assert_allclose(gradients_of(x)[x], grads[x], rtol=1e-9, atol=1e-9)
        for _ in range(DIRECTIONS):
            direction = rng.normal(size=x.shape)
            rise = loss_at(index, STEP * direction) - loss_at(index, -STEP * direction)
            np.testing.assert_allclose(
                np.sum(np.asarray(grads[x]) * direction),
                rise / (2 * STEP),
                rtol=tolerance,
                atol=tolerance * max(1, abs(value) * 1e-3),
                equal_nan=False,
                err_msg=f"float input {index} of {call}",
            )
    return len(inputs)
