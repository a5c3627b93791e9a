import numpy as np
import pytest

import dimtensor as dt
from conftest import Batch, Seq
from dimtensor import nn


@pytest.fixture(autouse=True)
def seeded():
    dt.random.seed(0)


def token_by_token(layer, x):
    rows = []
    for token in x.reshape(-1, x.shape[-1]):
        scores = np.exp(np.asarray(layer.gate(token)))
        best = np.argsort(-scores)[: layer.top_k]
        total = scores[best].sum() if layer.normalize else scores.sum()
        rows.append(sum(np.asarray(layer.experts[i](token)) * scores[i] / total for i in best))
    return np.reshape(rows, x.shape)


@pytest.mark.parametrize("dims", [(), (1,), (Batch(2), Seq(7)), (dt.dyn(3), 1, 2), (0, 3)])
@pytest.mark.parametrize(("top_k", "normalize"), [(1, False), (2, True), (5, False)])
def test_each_token_gets_its_best_experts(dims, top_k, normalize):
    layer = nn.MixtureOfExperts(6, 4, 5, top_k, normalize=normalize)
    x = dt.random.normal(size=(*dims, 6))
    y = layer(x)
    assert repr(y.dims) == repr(x.dims)
    if x.size:
        np.testing.assert_allclose(y, token_by_token(layer, x), atol=1e-6)


def test_only_the_chosen_experts_have_gradients():
    layer = nn.MixtureOfExperts(6, 4, 5, 2)
    with dt.Tape() as tape:
        y, logits = layer.route(dt.random.randn(1, 6))
        loss = y.sum()
    grads = tape.gradients(loss)
    used = [i for i, expert in enumerate(layer.experts) if expert.up_proj.weight in grads]
    assert used == sorted(np.argsort(np.asarray(logits.detach()))[0, -2:])
    assert grads[layer.gate.weight].any()


def test_the_balancing_loss_spreads_the_tokens():
    layer, x = nn.MixtureOfExperts(6, 4, 4, 1), dt.random.randn(256, 6) + 2
    layer.gate.weight[0] = 1.0
    optimizer, losses = dt.optim.Adam(layer.parameters(), lr=0.1), []
    for _ in range(40):
        with dt.Tape() as tape:
            loss = layer.balancing_loss(layer.gate(x))
        optimizer.step(tape.gradients(loss))
        losses.append(loss.item())
    assert losses[0] > 3.9
    assert losses[-1] < 1.5


def test_padding_does_not_count_in_the_loss():
    layer, logits = nn.MixtureOfExperts(6, 4, 4, 2), dt.random.randn(2, 5, 4)
    real = dt.asarray(np.arange(5) < np.array([[5], [2]]))
    expected = layer.balancing_loss(logits[real])
    logits[1, 4] = np.nan
    assert layer.balancing_loss(logits, mask=real).item() == pytest.approx(expected.item())
    assert layer.balancing_loss(logits, mask=real & False).item() == 0
    with pytest.raises(dt.ShapeError):
        layer.balancing_loss(logits, mask=real[0])


def test_without_data_it_has_a_shape_and_the_cost_of_the_chosen():
    layer, x = nn.MixtureOfExperts(6, 4, 5, 2), dt.random.randn(3, 6)
    assert str(dt.infer_shape(layer, dt.spec((Batch, 6)))) == str(dt.spec((Batch, 6)))
    one = nn.summary(layer.experts[0], dt.spec((3, 6))).flops
    assert 2 * one < nn.summary(layer, dt.spec((3, 6))).flops < 3 * one
    compiled = dt.compile(layer)
    assert "routes tokens" in compiled.graph(x)
    for given in (x, -x, x):
        np.testing.assert_array_equal(compiled(given), layer(given))


def test_more_experts_than_there_are_cannot_be_picked():
    with pytest.raises(ValueError, match="cannot pick 6 of 5"):
        nn.MixtureOfExperts(6, 4, 5, 6)
