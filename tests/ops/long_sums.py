"""Everything that adds up many terms, on data far from 0, beside the same in NumPy's float64.

Each case maps a matrix to a result, and adds along `axis`, which is the long one.
"""

import ml_dtypes
import numpy as np

import dimtensor as dt
from dimtensor import nn

DTYPES = [np.float32, np.float16, ml_dtypes.bfloat16]
LENGTH = 70_001  # more than float16 can count


def like_numpy(name, scale=1, **options):
    def call(module):
        function = getattr(module.linalg if "norm" in name else module, name)
        return lambda x, axis: function((x * scale).astype(x.dtype), axis=axis, **options)

    return call(dt), call(np)


def either(function):
    return lambda x, axis: function(dt, x, axis), lambda x, axis: function(np, x, axis)


def log_softmax(x, axis):
    shifted = x - x.max(axis, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis, keepdims=True))


def standardized(x, axis):
    return (x - x.mean(axis, keepdims=True)) / np.sqrt(x.var(axis, keepdims=True) + 1e-5)


def rows(x, axis):
    """The matrix with its long axis last."""
    return x if axis else x.T


def batch_norm(x, axis):
    return nn.BatchNorm1d(3).astype(x.dtype).to_device(x.device)(rows(x, axis).T)


def cross_entropy(x, axis):
    targets = dt.arange(3, device=x.device)
    return nn.cross_entropy(rows(x, axis), targets, reduction="none", label_smoothing=0.5)


def smoothed(x, axis):
    logs = log_softmax(rows(x, axis), -1)
    return -(np.diagonal(logs) + logs.mean(-1)) / 2


SMALL = 2**-7  # keeps a sum within float16, and rounds nothing

CASES = {
    **{name: like_numpy(name, SMALL) for name in ["sum", "nansum", "cumsum", "trapezoid"]},
    **{name: like_numpy(name) for name in ["mean", "var", "std", "average", "median", "norm"]},
    **{name: like_numpy(name) for name in ["nanmean", "nanvar", "nanstd"]},
    "quantile": like_numpy("quantile", q=0.999),
    "1-norm": like_numpy("vector_norm", SMALL, ord=1),
    "3-norm": like_numpy("vector_norm", ord=3),
    "whole mean": either(lambda xp, x, axis: x.mean()),
    "whole std": either(lambda xp, x, axis: x.std(ddof=1)),
    "whole norm": either(lambda xp, x, axis: xp.linalg.norm(x)),
    "strided mean": either(lambda xp, x, axis: x[::2, ::-2].mean()),
    "matrix norm": either(
        lambda xp, x, axis: xp.linalg.norm((x * SMALL).astype(x.dtype), np.inf if axis else 1)
    ),
    "weighted": either(lambda xp, x, axis: xp.average(x, axis=axis, weights=x)),
    "einsum": either(
        lambda xp, x, axis: xp.einsum("ij->" + "ji"[axis], (x * SMALL).astype(x.dtype))
    ),
    "cov": either(lambda xp, x, axis: xp.cov(x, rowvar=bool(axis))),
    "corrcoef": either(lambda xp, x, axis: xp.corrcoef(x, rowvar=bool(axis))),
    "log_softmax": (dt.log_softmax, log_softmax),
    "softmax": (dt.softmax, lambda x, axis: np.exp(log_softmax(x, axis))),
    "logsumexp": (dt.logsumexp, lambda x, axis: (x - log_softmax(x, axis)).mean(axis)),
    "cross_entropy": (cross_entropy, smoothed),
    "mse_loss": (lambda x, axis: nn.mse_loss(x, x * 0), lambda x, axis: (x * x).mean()),
    "normalize": (
        lambda x, axis: nn.normalize(x, axis=axis),
        lambda x, axis: x / np.linalg.norm(x, axis=axis, keepdims=True),
    ),
    "batch_norm": (batch_norm, lambda x, axis: standardized(rows(x, axis).T, 0)),
    "layer_norm": (
        lambda x, axis: nn.layer_norm(rows(x, axis)),
        lambda x, axis: standardized(rows(x, axis), 1),
    ),
    "rms_norm": (
        lambda x, axis: nn.rms_norm(rows(x, axis)),
        lambda x, axis: rows(x / np.sqrt((x * x).mean(axis, keepdims=True)), axis),
    ),
    "adaptive_avg_pool2d": (
        lambda x, axis: nn.adaptive_avg_pool2d(x[None, None], (3, 1) if axis else (1, 3))[0, 0],
        lambda x, axis: x.mean(axis, keepdims=True),
    ),
}

CENTRED = {"batch_norm", "layer_norm"}
"""These show the rounding of the mean, which is that of the data, beside the data's spread."""


def data(dtype, axis, length=LENGTH):
    offset = 1000 if dtype is np.float32 else 50
    x = np.random.default_rng(0).normal(offset, 1, (length, 3)).astype(dtype)
    return np.ascontiguousarray(x.T) if axis else x


def error(found, expected):
    """The greatest error, in units of the last place of the greatest value."""
    found, info = np.asarray(found), ml_dtypes.finfo(found.dtype)
    assert found.shape == np.shape(expected)
    unit = max(np.abs(expected).max() * float(info.eps), float(info.smallest_subnormal))
    return np.abs(found.astype(np.float64) - expected).max() / unit


def value_error(name, dtype, axis, device="cpu"):
    (ours, reference), x = CASES[name], data(dtype, axis)
    found = ours(dt.asarray(x, device=device), axis)
    assert found.dtype == dtype
    units = error(found, reference(x.astype(np.float64), axis))
    return units / 100 if name in CENTRED and dtype is np.float32 else units


def gradient(function, x, axis, device="cpu"):
    """Of the sum of the result, weighted by numbers that every dtype holds."""
    x = dt.asarray(x, device=device)
    with dt.Tape() as tape:
        tape.watch(x)
        y = function(x, axis)
        weights = np.random.default_rng(1).integers(1, 5, y.shape) / 4
        loss = (y * dt.asarray(weights, dtype=y.dtype, device=device)).mean() * min(y.size, 1024)
    return np.asarray(tape.gradients(loss)[x])
