"""Every op's gradient on a library that has float64. A test module supplies `device`."""

import numpy as np
import pytest

import dimtensor as dt
from tests.autograd.finite_differences import float_outputs
from tests.backends import table
from tests.backends.behaviour import assert_close

ROWS = [row for row in table.ROWS if hasattr(row.function, "op") and not row.function.op.writes]


def gradients(row, call, device):
    inputs = []

    def place(array):
        x = dt.asarray(array, device=device)
        inputs.extend([x] * (array.dtype == np.float64))
        return x

    tensors, rng = call.map(place), np.random.default_rng(0)
    with dt.Tape() as tape:
        tape.watch(loss := dt.zeros((), dt.float64, device=device), *inputs)
        for y in float_outputs(tensors(row.function)) if inputs else ():
            if y.dtype.kind == "f":  # squared, as the signs of singular vectors are arbitrary
                loss = loss + (y * y * dt.asarray(rng.random(y.shape), device=device)).sum()
    found = tape.gradients(loss)
    return [found[x] for x in inputs]


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("row", ROWS, ids=table.name_of)
def test_gradients_are_those_on_numpy(row, device):
    for call in row.calls(4, smooth=True):
        try:
            expected = gradients(row, call, "cpu")
        except RuntimeError as refusal:  # as for complex values
            with pytest.raises(RuntimeError) as caught:
                gradients(row, call, device)
            assert str(caught.value) == str(refusal)
            continue
        for found, wanted in zip(gradients(row, call, device), expected, strict=True):
            assert_close(found, wanted, device, 1e-6)
