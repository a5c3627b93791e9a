"""Recurrences, bags and spectra, against loops over one item at a time."""

import numpy as np

import dimtensor as dt
from dimtensor import nn
from tests.table.layers import like, maybe, sigmoid
from tests.table.row import Row, call


def draw_recurrence(gates, parts):
    def draw(d):
        batch, steps, hidden = d.size(), d.size(1), d.size(1)
        x = d.array((batch, steps, gates * hidden))
        weight = d.array((gates * hidden, hidden), x.dtype, low=-1, high=1)
        state = (maybe(d, (batch, hidden), x.dtype) for _ in range(parts))
        options = {"mask": maybe(d, (batch, steps), "b"), "reverse": d.choice(False, True)}
        return call(x, weight, maybe(d, x.shape[2:], x.dtype), *state, **options)

    return draw


def lstm_cell(x, fed, h, c):
    i, f, g, o = np.split(x + fed, 4)
    c = sigmoid(f) * c + sigmoid(i) * np.tanh(g)
    return sigmoid(o) * np.tanh(c), c


def gru_cell(x, fed, h):
    (xr, xz, xn), (hr, hz, hn) = np.split(x, 3), np.split(fed, 3)
    z = sigmoid(xz + hz)
    return ((1 - z) * np.tanh(xn + sigmoid(xr + hr) * hn) + z * h,)


def recurrence(cell):
    def reference(x, weight, bias, *first, mask, reverse):
        found = np.empty((len(first), *x.shape[:2], weight.shape[1]), x.dtype)
        for row in range(len(x)):
            state = [np.zeros(weight.shape[1]) if part is None else part[row] for part in first]
            for t in sorted(range(x.shape[1]), reverse=reverse):
                if mask is None or mask[row, t]:
                    fed = weight.astype("f8") @ state[0] + (0 if bias is None else bias)
                    state = cell(x[row, t], fed, *state)
                found[:, row, t] = state
        return tuple(found) if len(first) > 1 else found[0]

    return reference


def draw_bags(d):
    count, mode, last = d.size(1), d.choice("sum", "mean", "max"), d.choice(False, True)
    weight, offsets = d.array((count, d.size())), None
    ids = d.array(d.choice((d.size(), d.size()), (2 * d.size(),)), "iu", low=0, high=count)
    if ids.ndim == 1:
        offsets = np.sort([0, *(d.integer(0, len(ids)) for _ in range(d.size()))])
    shares = maybe(d, ids.shape, weight.dtype) if mode == "sum" else None
    options = {"mode": mode, "per_sample_weights": shares, "include_last_offset": last}
    return call(ids, weight, offsets, padding_idx=d.choice(None, 0, -1), **options)


def embedding_bag(ids, weight, offsets, mode, per_sample_weights, include_last_offset, padding_idx):
    rows = weight[ids] * (1 if per_sample_weights is None else per_sample_weights[..., None])
    real = ids != (-1 if padding_idx is None else padding_idx % len(weight))
    if offsets is not None:
        kept = slice(-1 if include_last_offset else None)
        rows, real = (np.split(x, offsets[1:])[kept] for x in (rows, real))
    found = np.zeros((len(rows), weight.shape[1]), weight.dtype)
    for i, (bag, counts) in enumerate(zip(rows, real, strict=True)):
        if counts.any():
            found[i] = getattr(np, mode)(bag[counts], axis=0)
    return found


def draw_stft(d):
    points = d.integer(4, 7)
    x, span = d.array((*d.shape(0, 2, least=1), d.integer(7, 12))), d.choice(None, 3)
    window, mode = maybe(d, (span or points,), x.dtype), d.choice("reflect", "constant")
    center, normalized, as_complex = (d.choice(False, True) for _ in range(3))
    hop = d.choice(None, 2, 3)
    return call(x, points, hop, span, window, center, mode, normalized, return_complex=as_complex)


def stft(x, points, hop, span, window, center, mode, normalized, return_complex):
    span, times = span or points, np.arange(points)
    weights = np.zeros(points)
    weights[(points - span) // 2 :][:span] = 1 if window is None else window
    waves = np.exp(-2j * np.pi * np.outer(times, times[: points // 2 + 1]) / points)
    padded = np.pad(x, [(0, 0)] * (x.ndim - 1) + [(center * (points // 2),) * 2], mode)
    starts = range(0, padded.shape[-1] - points + 1, hop or points // 4)
    y = np.stack([padded[..., t : t + points] * weights @ waves for t in starts], axis=-1)
    y = (y / np.sqrt(points) if normalized else y).astype(np.result_type(x, "c8"))
    return y if return_complex else np.stack([y.real, y.imag], axis=-1)


def draw_glu(d):
    shape = list(d.shape(1))
    shape[axis := d.axis(len(shape))] *= 2
    return call(d.array(shape), axis)


def glu(x, dim):
    values, gates = np.split(x, 2, dim)
    return values * sigmoid(gates)


def relu6(x):
    return np.minimum(np.maximum(x, 0), 6)


STATES = "Tensor[B, S, H]"

ROWS = [
    Row(
        nn.lstm,
        recurrence(lstm_cell),
        draw_recurrence(4, 2),
        (
            "dt.nn.lstm(dt.zeros((size_b, size_s, 4 * size_h)), dt.zeros((4 * size_h, size_h)))",
            f"tuple[{STATES}, {STATES}]",
        ),
    ),
    Row(
        nn.gru,
        recurrence(gru_cell),
        draw_recurrence(3, 1),
        (
            "dt.nn.gru(dt.zeros((size_b, size_s, 3 * size_h)), dt.zeros((3 * size_h, size_h)))",
            STATES,
        ),
    ),
    Row(
        nn.embedding_bag,
        embedding_bag,
        draw_bags,
        ("dt.nn.embedding_bag(int_s, nd, int_b)", "Tensor[B, D]"),
    ),
    Row(
        dt.stft,
        stft,
        draw_stft,
        ("dt.stft(bs, 400, 160)", "Tensor[B, Const[201], Add[FloorDiv[S, Const[160]], Const[1]]]"),
        1e-4,
    ),
    Row(nn.glu, like(glu), draw_glu, ("dt.nn.glu(bsd, 1)", "Tensor[B, Div[S, Const[2]], D]")),
    Row(
        nn.relu6,
        like(relu6),
        lambda d: call(d.array(low=-3, high=9)),
        ("dt.nn.relu6(bsd)", "Tensor[B, S, D]"),
    ),
]
