import math

import numpy as np

from dimtensor import nn
from tests.table.row import Row, call

erf = np.vectorize(math.erf, otypes=[float])


def like(function):
    """A reference that computes in float64, and answers in the dtype of its first argument."""
    return lambda x, *args, **kwargs: np.asarray(function(x.astype("f8"), *args, **kwargs), x.dtype)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def gelu(x, approximate):
    if approximate == "tanh":
        return x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))
    return x / 2 * (1 + erf(x / math.sqrt(2)))


def activation(function, reference, **options):
    def draw(d):
        chosen = {name: d.choice(*values) for name, values in options.items()}
        return call(d.array(low=-5, high=5), **chosen)

    typed = (f"dt.nn.{function.__name__}(bsd)", "Tensor[B, S, D]")
    return Row(function, like(reference), draw, typed)


def maybe(d, *args, **kwargs):
    return d.choice(None, d.array(*args, **kwargs), d.array(*args, **kwargs))


def channels(x, values):
    return values.reshape(-1, *[1] * (x.ndim - 2))


def draw_linear(d):
    x, outputs = d.array(d.shape(1)), d.size()
    return call(x, d.array((outputs, x.shape[-1]), x.dtype), maybe(d, (outputs,), x.dtype))


def linear(x, weight, bias):
    return np.einsum("...i,oi->...o", x, weight) + (0 if bias is None else bias)


def draw_embedding(d):
    count = d.size(1)
    return call(d.array(d.shape(), "iu", low=0, high=count), d.array((count, d.size())))


def draw_norm(vectors):
    def draw(d):
        x = d.array((*d.shape(0, 2), d.size(1)))
        return call(x, *(maybe(d, x.shape[-1:], x.dtype) for _ in range(vectors)), eps=0.01)

    return draw


def affine(y, weight, bias=None):
    return y * (1 if weight is None else weight) + (0 if bias is None else bias)


def layer_norm(x, weight, bias, eps):
    deviation = np.sqrt(x.var(-1, keepdims=True) + eps)
    return affine((x - x.mean(-1, keepdims=True)) / deviation, weight, bias)


def rms_norm(x, weight, eps):
    return affine(x / np.sqrt((x**2).mean(-1, keepdims=True) + eps), weight)


def draw_batch_norm(d):
    x = d.array(d.shape(2, 4))
    each = (x.shape[1:2], x.dtype)
    return call(x, d.array(*each), d.array(*each, low=0.5), maybe(d, *each), maybe(d, *each))


def batch_norm(x, mean, var, weight, bias):
    y = affine((np.moveaxis(x, 1, -1) - mean) / np.sqrt(var + 1e-5), weight, bias)
    return np.moveaxis(y, -1, 1)


def draw_prelu(d):
    x = d.array(d.shape(2, 4))
    return call(x, d.array(d.choice((1,), x.shape[1:2]), x.dtype))


def draw_swiglu(d):
    gate = d.array()
    return call(gate, d.array(gate.shape, gate.dtype))


def draw_rotary(d):
    batch, last = d.shape(0, 2), (d.size(), d.size())
    x = d.array((*batch, last[0], 2 * last[1]))
    angles = d.choice(last, (*(d.choice(1, n) for n in batch), *last))
    tables = (d.array(angles, x.dtype), d.array(angles, x.dtype))
    return call(x, *tables, interleaved=d.choice(False, True))


def rotary(x, cos, sin, interleaved):
    half = x.shape[-1] // 2
    first, second = (np.s_[::2], np.s_[1::2]) if interleaved else (np.s_[:half], np.s_[half:])
    turned, y = (x[..., first] + 1j * x[..., second]) * (cos + 1j * sin), np.empty(x.shape)
    y[..., first], y[..., second] = turned.real, turned.imag
    return y


def draw_weights(d):
    batch, groups, width, queries = d.shape(0, 1), d.size(1), d.size(1), d.size()
    q = d.array((*batch, groups * d.integer(1, 2), queries, width))
    k = d.array((*batch, groups, queries + d.size(1), width), q.dtype)
    return call(q, k, bias=maybe(d, (queries, k.shape[-2]), q.dtype), causal=d.choice(False, True))


def attention_weights(q, k, bias, causal):
    k = np.repeat(k, q.shape[-3] // k.shape[-3], axis=-3)
    weights = np.exp(q @ k.mT / math.sqrt(q.shape[-1]) + (0 if bias is None else bias))
    weights = np.tril(weights, k.shape[-2] - q.shape[-2]) if causal else weights
    return weights / weights.sum(-1, keepdims=True)


def draw_split(d):
    heads = d.size(1)
    return call(d.array((*d.shape(1, 2), heads * d.size())), heads)


SAME = "Tensor[B, S, D]"

ROWS = [
    Row(
        nn.split_heads,
        lambda x, heads: np.stack(np.split(x, heads, -1), -3),
        draw_split,
        ("dt.nn.split_heads(bsd, size_h)", "Tensor[B, H, S, Div[D, H]]"),
    ),
    Row(
        nn.merge_heads,
        lambda x: np.concatenate(np.unstack(x, axis=-3), -1),
        lambda d: call(d.array((*d.shape(0, 1), d.size(1), *d.shape(2, 2)))),
        ("dt.nn.merge_heads(bhsd)", "Tensor[B, S, Mul[H, D]]"),
    ),
    activation(nn.gelu, gelu, approximate=("none", "tanh")),
    activation(nn.relu, lambda x: x * (x > 0)),
    activation(nn.silu, lambda x: x * sigmoid(x)),
    activation(nn.sigmoid, sigmoid),
    activation(
        nn.leaky_relu,
        lambda x, negative_slope: np.where(x > 0, x, negative_slope * x),
        negative_slope=(0.01, 0.0, 2.0),
    ),
    activation(nn.elu, lambda x, alpha: np.where(x > 0, x, alpha * np.expm1(x)), alpha=(1.0, 0.3)),
    activation(nn.softplus, lambda x, beta: np.logaddexp(0, beta * x) / beta, beta=(1.0, 2.5)),
    activation(nn.mish, lambda x: x * np.tanh(np.logaddexp(0, x))),
    activation(nn.hardswish, lambda x: x * np.clip(x + 3, 0, 6) / 6),
    Row(
        nn.prelu,
        like(lambda x, w: np.where(x > 0, x, x * channels(x, w))),
        draw_prelu,
        ("dt.nn.prelu(bsd, s)", SAME),
    ),
    Row(
        nn.swiglu,
        like(lambda a, b: a * sigmoid(a) * b),
        draw_swiglu,
        ("dt.nn.swiglu(bsd, bsd)", SAME),
    ),
    Row(nn.linear, like(linear), draw_linear, ("dt.nn.linear(bsd, nd, n)", "Tensor[B, S, N]")),
    Row(
        nn.embedding,
        lambda ids, table: table[ids],
        draw_embedding,
        ("dt.nn.embedding(int_bs, nd)", SAME),
    ),
    Row(nn.layer_norm, like(layer_norm), draw_norm(2), ("dt.nn.layer_norm(bsd, d, d)", SAME)),
    Row(nn.rms_norm, like(rms_norm), draw_norm(1), ("dt.nn.rms_norm(bsd, d)", SAME)),
    Row(nn.batch_norm, like(batch_norm), draw_batch_norm, ("dt.nn.batch_norm(bsd, s, s)", SAME)),
    Row(
        nn.rotary,
        like(rotary),
        draw_rotary,
        ("dt.nn.rotary(bsd, sd[:, : size_d // 2], sd[:, : size_d // 2])", SAME),
    ),
    Row(
        nn.attention_weights,
        like(attention_weights),
        draw_weights,
        ("dt.nn.attention_weights(bhsd, bhnd)", "Tensor[B, H, S, N]"),
    ),
]
