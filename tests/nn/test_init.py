"""The initialisers. tests/heavy compares their distributions with PyTorch's."""

import numpy as np
import pytest
from scipy import stats

import dimtensor as dt
from dimtensor import nn


@pytest.mark.parametrize("name", sorted(set(nn.init.__all__) - {"constant_"}))
def test_a_parameter_is_filled_in_place_unless_it_is_to_be_loaded(name):
    fill, layer = getattr(nn.init, name), nn.Linear(40, 64)
    before, x = np.array(layer.weight), dt.ones((2, 40))
    layer(x)  # packs the weight
    with nn.uninitialized():
        fill(layer.weight)
    np.testing.assert_array_equal(layer.weight, before)
    layer(x)
    assert fill(layer.weight) is layer.weight
    y = layer(x)
    assert (np.array(layer.weight) != before).all()
    dt.testing.assert_close(y[0], np.sum(layer.weight.tolist(), 1) + layer.bias, atol=1e-4)


@pytest.mark.parametrize(("a", "b"), [(-2, 2), (0.9, 1.1), (3, np.inf)])
def test_a_truncated_normal(a, b):
    dt.random.seed(0)
    values = np.asarray(nn.init.trunc_normal_(dt.zeros(5000), 1.0, 0.5, a, b))
    assert stats.kstest(values, stats.truncnorm(2 * (a - 1), 2 * (b - 1), 1, 0.5).cdf).pvalue > 0.01


@pytest.mark.parametrize("shape", [(3, 7), (7, 3), (5, 2, 2, 2)])
def test_orthogonal(shape):
    matrix = np.reshape(np.asarray(nn.init.orthogonal_(dt.zeros(shape), 2.0)), (shape[0], -1))
    np.testing.assert_allclose(np.linalg.svd(matrix, compute_uv=False), 2, rtol=1e-5)


def test_bad_arguments_are_named():
    layer = nn.Linear(3, 5, bias=False)
    with pytest.raises(TypeError, match="got NoneType"):
        nn.init.zeros_(layer.bias)
    with pytest.raises(dt.ShapeError, match="two or more axes"):
        nn.init.xavier_uniform_(dt.zeros(3))
    with pytest.raises(ValueError, match="mode must be one of fan_in, fan_out; got 'in'"):
        nn.init.kaiming_normal_(layer.weight, mode="in")
    with pytest.raises(ValueError, match="nothing of the distribution"):
        nn.init.trunc_normal_(layer.weight, a=1, b=-1)
