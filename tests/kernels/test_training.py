"""Gradients are compared with finite differences of the float64 forward references."""

from functools import partial

import numpy as np
import pytest

from dimtensor import kernels
from dimtensor.matmul.scores import dropout_factors
from tests.kernels import reference
from tests.kernels.arrays import (
    SPECIAL,
    assert_close,
    maybe,
    normal,
    random_problem,
    rearranged,
    shapes,
    sizes,
    wide,
)

pytestmark = pytest.mark.usefixtures("native")

STEP = 1e-6
NAMES = [name for name in reference.ACTIVATIONS if name]
LOSS_OPTIONS = "targets", "ignore_index", "smoothing"
ADAMW = {"lr": 0.01, "betas": (0.8, 0.95), "eps": 1e-3, "weight_decay": 0.1}


def slope(function, x):
    (x,) = wide(x)
    step = STEP * np.maximum(1, abs(x))
    return (function(x + step) - function(x - step)) / (2 * step)


def check_gradients(rng, function, inputs, grad, gradients):
    """Along a random direction in each input, which any wrong element disturbs."""
    assert gradients is not None, "the kernel declined"
    inputs = wide(*inputs)
    for i, (x, gradient) in enumerate(zip(inputs, gradients, strict=True)):
        assert (gradient.shape, gradient.dtype) == (x.shape, np.float32)
        direction = rng.standard_normal(x.shape)
        ahead, behind = (
            function(*inputs[:i], x + step * direction, *inputs[i + 1 :]) for step in (STEP, -STEP)
        )
        expected = ((ahead - behind) / (2 * STEP) * grad).sum()
        tolerance = 1e-5 * (np.linalg.norm(gradient) + np.linalg.norm(grad))
        assert abs((gradient * direction).sum() - expected) <= tolerance


@pytest.mark.parametrize("name", NAMES)
def test_activation_backward(rng, name):
    large = SPECIAL[np.isfinite(SPECIAL) & (abs(SPECIAL) > 1)]
    for x in [large, *(normal(rng, *shape) * 3 for shape in shapes(rng, 5))]:
        grad = normal(rng, *x.shape)
        expected = grad * slope(reference.ACTIVATIONS[name], x)
        assert_close(kernels.activate_backward(grad, x, name), expected, atol=1e-5)
    one, nan = np.ones(1, np.float32), np.full(1, np.nan, np.float32)
    assert np.isnan(kernels.activate_backward(nan, one, name))
    assert name == "relu" or np.isnan(kernels.activate_backward(one, nan, name))


def test_swiglu_backward(rng):
    for shape in shapes(rng, 15):
        grad, gate, up = (normal(rng, *shape) for _ in range(3))
        gradients = kernels.swiglu_backward(grad, gate, up)
        check_gradients(rng, reference.swiglu, (gate, up), grad, gradients)


@pytest.mark.parametrize("centred", [True, False])
def test_norm_backward(rng, centred):
    backward = partial(kernels.norm_backward, centred=centred)
    forward = partial(reference.norm, eps=0.01, centred=centred)
    for shape in [(2100, 5), *shapes(rng, 20)]:
        grad, x, weight = normal(rng, *shape), normal(rng, *shape), normal(rng, shape[-1])
        given = maybe(rng, weight)
        inputs = x, np.ones_like(weight) if given is None else weight, np.zeros_like(weight)
        check_gradients(rng, forward, inputs, grad, backward(grad, x, given, 0.01))
    grad, x = normal(rng, 3, 20), normal(rng, 3, 20).copy()
    x[1, 4], x[2] = np.nan, x[2] * 1e30
    assert np.isnan(backward(grad, x, None, 0.01)[0]).sum(-1).tolist() == [0, 20, 0]


def test_sums(rng):
    for shape in [(2100, 5), (3, 9000), *shapes(rng, 20)]:
        x = normal(rng, *shape)
        (exact,) = wide(x)
        assert_close(kernels.column_sums(x), exact.sum(tuple(range(x.ndim - 1))), atol=1e-4)
        assert_close(kernels.squares(x, np.array(3, "f4")), np.asarray(3 + (exact * exact).sum()))
    assert kernels.squares(np.full(9000, 2e17, np.float32)) > 3e38


def test_lookup_backward(rng):
    for *leading, width in (shape for shape in shapes(rng, 20) if shape[-1]):
        count = int(rng.integers(1, 40))
        grad, ids = normal(rng, *leading, width), np.asarray(rng.integers(0, count, leading))
        expected, skipped = np.zeros((count, width)), int(rng.integers(-1, count))
        np.add.at(expected, ids, grad * (ids != skipped)[..., None])
        assert_close(kernels.lookup_backward(grad, ids, count, skipped), expected, atol=1e-4)
    for bad in -1, 3:
        assert kernels.lookup_backward(normal(rng, 1, 2), np.array([bad]), 3) is None


def test_join(rng):
    for *leading, width in shapes(rng, 20):
        parts = [normal(rng, *leading, n) for n in (width, *sizes(rng, rng.integers(1, 3)))]
        np.testing.assert_array_equal(kernels.join(*parts), np.concatenate(parts, -1))


def test_attention_backward(rng):
    lengths = [(1, 1), (3, 0), (0, 3), (70, 400), (130, 130), (100, 5)]
    for queries, keys in lengths + [sizes(rng, 2) for _ in range(25)]:
        q, k, v, options = random_problem(rng, queries, keys)
        if queries >= 70:
            options["causal"] = True
        grad = normal(rng, *q.shape[:-1], v.shape[-1])
        gradients = kernels.attention_backward(grad, q, k, v, **options)
        check_gradients(rng, partial(reference.attention, **options), (q, k, v), grad, gradients)


def test_attention_with_dropout(rng):
    lengths = [(1, 300), (3, 0), (67, 400), (130, 130), (100, 5)]
    for queries, keys in lengths + [sizes(rng, 2) for _ in range(15)]:
        q, k, v, options = random_problem(rng, queries, keys)
        seeds = [rng.integers(-(2**31), 2**31, n, np.int32) for n in (q.shape[:-1], keys)]
        dropout = *(rearranged(rng, x) for x in seeds), float(rng.choice([0, 0.1, 0.5, 0.5, 1]))
        factors = dropout_factors(np, *dropout, np.float64)
        forward = partial(reference.attention, factors=factors, **options)
        assert_close(kernels.attention(q, k, v, dropout=dropout, **options), forward(q, k, v), 2e-5)
        grad = normal(rng, *q.shape[:-1], v.shape[-1])
        gradients = kernels.attention_backward(grad, q, k, v, dropout=dropout, **options)
        check_gradients(rng, forward, (q, k, v), grad, gradients)


@pytest.mark.parametrize("where", range(4))
def test_attention_backward_leaves_nan_to_the_portable_path(rng, where):
    arrays = [normal(rng, 2, 9, 5).copy() for _ in range(4)]
    arrays[where][1, 4, 2] = np.nan
    assert kernels.attention_backward(*arrays, causal=True) is None


@pytest.mark.parametrize("smoothing", [0.0, 0.2])
@pytest.mark.parametrize("ignore_index", [-100, 0])
def test_cross_entropy(rng, smoothing, ignore_index):
    for *leading, classes in [(2, 50_257), *(shape for shape in shapes(rng, 10) if shape[-1])]:
        logits, grad = normal(rng, *leading, classes), normal(rng, *leading)
        targets = np.where(
            rng.random(leading) < 0.2, ignore_index, rng.integers(0, classes, leading)
        )
        rest = rearranged(rng, targets.astype(rng.choice(["i4", "i8"]))), ignore_index, smoothing
        expected = reference.cross_entropy(logits, *rest)
        assert_close(kernels.cross_entropy(logits, *rest), expected)
        gradient = kernels.cross_entropy_backward(grad, logits, *rest)
        forward = partial(reference.cross_entropy, **dict(zip(LOSS_OPTIONS, rest, strict=True)))
        check_gradients(rng, forward, [logits], grad, [gradient])


@pytest.mark.parametrize("mean", [False, True])
def test_total_cross_entropy(rng, mean):
    logits, targets, grad = normal(rng, 3, 50, 21), rng.integers(0, 21, (3, 50)), normal(rng)
    rest = targets, 2, 0.1

    def forward(logits):
        return reference.cross_entropy(logits, *rest).sum() / ((targets != 2).sum() if mean else 1)

    assert_close(
        kernels.total_cross_entropy(None, logits, *rest, mean), np.asarray(forward(logits))
    )
    gradient = kernels.total_cross_entropy(grad, logits, *rest, mean)
    check_gradients(rng, forward, [logits], grad, [gradient])
    for given in None, grad:
        for bad in (logits, targets * 0 + 2), (logits, targets + 1), (logits * np.inf, targets):
            assert kernels.total_cross_entropy(given, *bad, 2, 0.1, mean) is None


def test_cross_entropy_with_special_values():
    inf, nan = np.inf, np.nan
    logits = np.array([[0, -inf], [0, -inf], [nan, 0], [nan, inf], [1e30, -1e30]], np.float32)
    targets = np.array([0, 1, 1, -100, 1])
    assert_close(kernels.cross_entropy(logits, targets), np.array([0, inf, nan, 0, 2e30]))
    expected = np.array([[0, 0], [1, -1], [nan, nan], [0, 0], [1, -1]])
    assert_close(kernels.cross_entropy_backward(np.ones(5, np.float32), logits, targets), expected)


@pytest.mark.parametrize("target", [3, -1, 2**40, 2**64 - 100, 1.0, True])
def test_cross_entropy_declines_a_bad_target(target):
    logits, targets = np.zeros((1, 3), np.float32), np.array([target])
    assert kernels.cross_entropy(logits, targets) is None
    assert kernels.cross_entropy_backward(np.ones(1, np.float32), logits, targets) is None


def test_adamw(rng):
    for shape in [(), *shapes(rng, 5)]:
        state = [np.array(normal(rng, *shape), order="C"), *(np.zeros(shape, "f4") for _ in "mv")]
        param, mean, square = wide(*state)
        for step in 1, 2, 3:
            grad = normal(rng, *shape)
            assert kernels.adamw(*state, np.asarray(grad * 4), step=step, factor=0.25, **ADAMW)
            mean, square = 0.8 * mean + 0.2 * grad, 0.95 * square + 0.05 * grad**2
            direction = mean / (1 - 0.8**step) / (np.sqrt(square / (1 - 0.95**step)) + 1e-3)
            param = param - 0.01 * (0.1 * param + direction)
        for actual, expected in zip(state, (param, mean, square), strict=True):
            assert_close(actual, np.asarray(expected))


def test_adamw_with_special_gradients():
    param, mean, square = np.zeros((3, 4), np.float32)
    grad = np.array([np.nan, np.inf, 0, 1e15], np.float32)
    assert kernels.adamw(param, mean, square, grad, step=1, **ADAMW)
    assert_close(param, np.array([np.nan, np.nan, 0, -0.01]))


def test_adamw_changes_nothing_when_it_declines():
    param, mean, square, grad = np.ones((4, 3, 3), np.float32)
    assert not kernels.adamw(param, mean, square.T, grad, step=1, **ADAMW)
    assert not kernels.adamw(param, mean, square, grad.astype(float), step=1, **ADAMW)
    assert (param.base == 1).all()
