"""What the kernels compute, from the definitions, in float64."""

import math

import numpy as np

from tests.kernels.arrays import wide

erf = np.vectorize(math.erf, otypes=[np.float64])

ACTIVATIONS = {
    None: lambda x: x,
    "gelu": lambda x: x * (1 + erf(x / math.sqrt(2))) / 2,
    "gelu_tanh": lambda x: x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))) / 2,
    "relu": lambda x: np.maximum(x, 0),
    "silu": lambda x: x / (1 + np.exp(-x)),
    "erf": erf,
}


def softmax(x):
    (x,) = wide(x)
    e = np.exp(x - x.max(-1, keepdims=True, initial=-np.inf))
    return e / e.sum(-1, keepdims=True)


def norm(x, weight, bias, eps, centred):
    x, weight, bias = wide(x, weight, bias)
    if centred:
        x = x - x.sum(-1, keepdims=True) / x.shape[-1]
    x = x / np.sqrt((x * x).sum(-1, keepdims=True) / x.shape[-1] + eps)
    return x * (1 if weight is None else weight) + (0 if bias is None else bias)


def linear(x, weight, bias=None, activation=None, residual=None):
    x, weight, bias, residual = wide(x, weight, bias, residual)
    y = ACTIVATIONS[activation](x @ weight.T + (0 if bias is None else bias))
    return y + (0 if residual is None else residual)


def attention(
    q, k, v, mask=None, key_mask=None, bias=None, causal=False, scale=None, window=None, factors=1
):
    q, k, v, bias = wide(q, k, v, bias)
    k, v = (np.repeat(x, q.shape[-3] // x.shape[-3], axis=-3) for x in (k, v))
    scores = q @ k.mT * (max(q.shape[-1], 1) ** -0.5 if scale is None else scale)
    queries, keys = scores.shape[-2:]
    shown = np.ones(scores.shape, bool)
    if mask is not None:
        shown &= mask
    if key_mask is not None:
        shown &= key_mask[..., None, None, :]
    if causal:
        shown &= np.tri(queries, keys, keys - queries, dtype=bool)
    if window:
        shown &= abs(np.arange(keys - queries, keys)[:, None] - np.arange(keys)) < window
    if bias is not None:
        shown &= bias != -np.inf
        scores = scores + bias
    weights = softmax(np.where(shown, scores, -np.inf)) * factors
    if np.isfinite(v).all():
        return np.where(shown, weights, 0) @ v
    return np.where(shown[..., None], weights[..., None] * v[..., None, :, :], 0).sum(-2)


def swiglu(gate, up):
    gate, up = wide(gate, up)
    return ACTIVATIONS["silu"](gate) * up


def rotary(x, cos, sin):
    x, cos, sin = wide(x, cos, sin)
    re, im = np.split(x, 2, axis=-1)
    turned = (re + 1j * im) * (cos + 1j * sin)
    return np.concatenate([turned.real, turned.imag], axis=-1)


def cross_entropy(logits, targets, ignore_index=-100, smoothing=0.0):
    (logits,) = wide(logits)
    surprise = np.logaddexp.reduce(logits, axis=-1, keepdims=True) - logits
    ignored = targets == ignore_index
    loss = np.take_along_axis(surprise, np.where(ignored, 0, targets)[..., None], -1)[..., 0]
    if smoothing:
        loss = (1 - smoothing) * loss + smoothing * surprise.mean(-1)
    return np.where(ignored, 0, loss)
