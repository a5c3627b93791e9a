"""Views and writes behave on other libraries as on NumPy, though JAX and Dask have no views."""

import copy

import pytest

import dimtensor as dt
from dimtensor import nn
from tests.autograd.writing_programs import PROGRAMS, START, expected, loss_of, recorded
from tests.nn.test_derived import Tied

pytestmark = pytest.mark.parametrize("device", ["torch", "jax", "dask"])

ON_ALL = ("rows", "chained_indices", "transposed", "earlier_views", "a_reshape_that_copies")


@pytest.mark.parametrize("program", PROGRAMS)
def test_values_and_gradients(program, device):
    if device != "torch" and program.__name__ not in ON_ALL:
        pytest.skip("JAX compiles each op, and Dask plans it: these take the same path as PyTorch")
    w = dt.asarray(START, dtype=dt.float32, device=device)
    want, slopes = expected(program)
    assert float(loss_of(program, w)) == pytest.approx(want, rel=1e-4)
    loss, gradient = recorded(program, nn.parameter(w))
    assert loss == pytest.approx(want, rel=1e-4)
    assert gradient == pytest.approx(slopes, rel=1e-3, abs=1e-3)


@pytest.mark.parametrize("made", ["T", "masked"])
def test_a_stored_tensor_moves_with_its_parameter(made, device):
    model, x = Tied(made), dt.ones((1, 32))
    moved = copy.deepcopy(model).to_device(device)
    for one in (model, moved):
        for _ in range(2):
            with dt.Tape() as tape:
                loss = one(x.to_device(one.body.weight.device)).mean()
            dt.optim.SGD(one.parameters(), lr=0.1).step(tape.gradients(loss))
    assert moved(x.to_device(device))[0].tolist() == pytest.approx(model(x)[0].tolist(), rel=1e-4)


def test_an_optimizer_updates_a_view_of_a_plain_tensor(device):
    z = dt.zeros(4, device=device).reshape(2, 2)
    for _ in range(2):
        with dt.Tape() as tape:
            tape.watch(z)
            loss = z.sum()
        dt.optim.SGD([z], lr=1.0).step(tape.gradients(loss))
    assert z.tolist() == [[-2, -2], [-2, -2]]
