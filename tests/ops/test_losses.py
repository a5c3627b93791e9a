"""The losses on extreme input, and what they refuse. The table has their ordinary values."""

import math

import numpy as np
import pytest

import dimtensor as dt
from dimtensor import nn
from tests.autograd.test_tape import Batch, Seq, record

INF, NAN = math.inf, math.nan
POINTWISE = [
    nn.mse_loss,
    nn.l1_loss,
    nn.huber_loss,
    nn.smooth_l1_loss,
    nn.binary_cross_entropy,
    nn.binary_cross_entropy_with_logits,
    nn.kl_div,
]

pytestmark = pytest.mark.filterwarnings("error")


def check(loss, prediction, target, values, gradient, dtype=dt.float32, **options):
    x, target = dt.asarray(prediction, dtype=dtype), dt.asarray(target)
    with dt.Tape() as tape:
        tape.watch(x)
        losses = loss(x, target, **{"reduction": "none", **options})
        total = losses.sum()
    np.testing.assert_allclose(losses.tolist(), values, rtol=1e-5)
    np.testing.assert_allclose(tape.gradients(total)[x].tolist(), gradient, atol=1e-6)


@pytest.mark.parametrize("dtype", [dt.float32, dt.float64])
@pytest.mark.parametrize(
    ("logits", "target", "value", "gradient"),
    [
        ([1e30, -1e30, 0], 0, 0, [0, 0, 0]),
        ([1e30, -1e30, 0], 1, 2e30, [1, -1, 0]),
        ([1e30, 1e30, 0], 1, math.log(2), [0.5, -0.5, 0]),
        ([0, -INF, 0], 0, math.log(2), [-0.5, 0, 0.5]),
        ([0, -INF, 0], 1, INF, [0.5, -1, 0.5]),
        ([0, INF, -INF], 1, 0, [0, 0, 0]),
        ([0, INF, -INF], 0, INF, [-1, 1, 0]),
        ([NAN, INF, 0], -100, 0, [0, 0, 0]),
        ([-INF, -INF, -INF], -100, 0, [0, 0, 0]),
        ([0, NAN, 0], 0, NAN, [NAN, NAN, NAN]),
    ],
)
def test_cross_entropy_of_extreme_logits(logits, target, value, gradient, dtype):
    check(nn.cross_entropy, [logits], [target], [value], [gradient], dtype)


def test_the_mean_over_no_target_is_nan_and_moves_nothing():
    check(nn.cross_entropy, [[1, 2]], [-100], NAN, [[0, 0]], reduction="mean")


def test_a_class_of_weight_zero_may_be_masked():
    options = {"weight": dt.asarray([1.0, 0.0]), "label_smoothing": 0.5}
    check(nn.cross_entropy, [[0, -INF]], [0], [0], [[0, 0]], **options)


def test_binary_losses_of_extreme_predictions():
    logits, target = [INF, -INF, 1e30, -1e30, INF, 0, 40], [1, 0, 0, 1, 0, 1, 1]
    values, gradient = (
        [0, 0, 1e30, 1e30, INF, math.log(2), math.exp(-40)],
        [0, 0, 1, -1, 1, -0.5, 0],
    )
    check(nn.binary_cross_entropy_with_logits, logits, target, values, gradient)
    check(
        nn.binary_cross_entropy,
        [0, 1, 0, 1],
        [0, 1, 1, 0],
        [0, 0, 100, 100],
        [0, 0, -1e12, 1e12],
        dt.float64,
    )


def test_kl_div_skips_what_the_target_rules_out():
    check(nn.kl_div, [-INF, -1, -INF], [0.0, 1.0, 0.5], [0, 1, INF], [0, -1, -0.5])
    check(nn.kl_div, [-INF, -1], [-INF, 0.0], [0, 1], [0, -1], log_target=True)


def test_huber_loss_at_its_joints_and_far_out():
    errors = [0, 2, -2, 1e30, -INF]
    check(nn.huber_loss, errors, [0] * 5, [0, 2, 2, 2e30, INF], [0, 2, -2, 2, -2], delta=2)


def test_half_precision_is_summed_in_single():
    x = dt.full((1000,), 200.0, dtype=dt.float16)
    loss = nn.mse_loss(x, dt.zeros_like(x))
    assert (loss.item(), loss.dtype) == (40000, dt.float16)


@pytest.mark.parametrize("loss", POINTWISE)
def test_a_prediction_is_never_broadcast(loss):
    for shapes in [((3, 1), (3,)), ((3, 1), (3, 3)), ((3,), ()), ((Batch(3),), (Seq(3),))]:
        with pytest.raises(dt.ShapeError, match=loss.__name__):
            loss(*map(dt.zeros, shapes))
    with pytest.raises(ValueError, match="reduction must be"):
        loss(dt.zeros(3), dt.zeros(3), reduction="average")
    w = nn.parameter(dt.zeros((Batch(3),)))
    _, losses = record(lambda: loss(w, dt.zeros(3), reduction="none"))
    assert type(losses.dims[0]) is Batch


@pytest.mark.parametrize("loss", [nn.cross_entropy, nn.nll_loss])
def test_class_targets_are_checked(loss):
    scores = dt.zeros((2, 5))
    for target in (5, -1):
        with pytest.raises(IndexError, match=f"target {target} is out of range for 5 classes"):
            loss(scores, dt.asarray([0, target]))
    with pytest.raises(TypeError, match="IntTensor"):
        loss(scores, dt.zeros(2))
    with pytest.raises(dt.ShapeError, match=r"target must be \(2,\)"):
        loss(scores, dt.zeros((2, 1), dtype=dt.int64))
    with pytest.raises(dt.ShapeError, match="classes go on the last axis"):
        loss(dt.zeros((2, 5, 3)), dt.zeros((2, 3), dtype=dt.int64))
    with pytest.raises(dt.ShapeError, match="classes and of weights"):
        loss(scores, dt.asarray([0, 1]), dt.ones(2))


def test_settings_and_probabilities_are_checked():
    x = dt.asarray([2.0])
    with pytest.raises(ValueError, match="with_logits"):
        nn.binary_cross_entropy(x, dt.ones(1))
    with pytest.raises(ValueError, match="label_smoothing"):
        nn.cross_entropy(x, dt.asarray(0), label_smoothing=1.5)
    with pytest.raises(ValueError, match="delta"):
        nn.huber_loss(x, x, delta=0)
