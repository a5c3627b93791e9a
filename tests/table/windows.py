"""The ops on sequences and images, against NumPy's own sliding windows and plain loops."""

import math

import numpy as np

from dimtensor import nn
from tests.table.layers import channels, like, maybe
from tests.table.row import Row, call


def setting(d, count, low, high):
    sizes = tuple(d.integer(low, high) for _ in range(count))
    return d.choice(sizes[0], sizes) if count > 1 else sizes[0]


def windows(x, kernel, stride, padding, dilation, fill):
    """`[B, C, *places, *kernel]`."""
    count = x.ndim - 2
    k, s, p, d = (np.broadcast_to(v, count) for v in (kernel, stride, padding, dilation))
    x = np.pad(x, [(0, 0), (0, 0), *zip(p, p, strict=True)], constant_values=fill)
    view = np.lib.stride_tricks.sliding_window_view(x, d * (k - 1) + 1, tuple(range(2, x.ndim)))
    return view[(..., *(slice(None, None, step) for step in (*s, *d)))]


def images(d, count, width=None):
    leading = (d.choice(1, 2, int(d.smooth)), width or d.integer(1, 2))
    return d.array((*leading, *(d.integer(5, 6) for _ in range(count))))


def sliding(d, count):
    return {
        "stride": setting(d, count, 1, 3),
        "padding": setting(d, count, 0, 1),
        "dilation": setting(d, count, 1, 2),
    }


def draw_convolution(count):
    def draw(d):
        groups, inputs, outputs = (d.integer(1, 2) for _ in range(3))
        x, kernel = images(d, count, groups * inputs), [d.integer(1, 3) for _ in range(count)]
        weight = d.array((groups * outputs, inputs, *kernel), x.dtype, low=-1, high=1)
        return call(
            x, weight, maybe(d, weight.shape[:1], x.dtype), groups=groups, **sliding(d, count)
        )

    return draw


def convolution(x, weight, bias, groups, **settings):
    parts = np.split(windows(x, weight.shape[2:], fill=0, **settings), groups, axis=1)
    places, taps = "thw"[: x.ndim - 2], "ijk"[: x.ndim - 2]
    pattern = f"bc{places}{taps},oc{taps}->bo{places}"
    pairs = zip(parts, np.split(weight, groups), strict=True)
    y = np.concatenate([np.einsum(pattern, *pair) for pair in pairs], axis=1)
    return y if bias is None else y + channels(y, bias)


def draw_transposed(count):
    def draw(d):
        groups, outputs, settings = d.integer(1, 2), d.integer(1, 2), sliding(d, count)
        leading = (d.choice(1, 2, int(d.smooth)), groups * d.integer(1, 2))
        x = d.array((*leading, *(d.integer(3, 4) for _ in range(count))))
        kernel = [d.integer(1, 3) for _ in range(count)]
        weight = d.array((x.shape[1], outputs, *kernel), x.dtype, low=-1, high=1)
        limits = np.broadcast_to(np.maximum(settings["stride"], settings["dilation"]), count)
        extra = tuple(d.integer(0, limit - 1) for limit in limits)
        bias = maybe(d, (groups * outputs,), x.dtype)
        return call(x, weight, bias, output_padding=extra, groups=groups, **settings)

    return draw


def transposed(x, weight, bias, stride, padding, output_padding, groups, dilation):
    s, p, d = (np.broadcast_to(v, x.ndim - 2) for v in (stride, padding, dilation))
    reach = (np.array(x.shape[2:]) - 1) * s + 1
    full = reach + d * (np.array(weight.shape[2:]) - 1) + output_padding
    outputs = weight.shape[1]
    y = np.zeros((len(x), groups * outputs, *full))
    for c, o, *tap in np.ndindex(weight.shape):
        channel = c // (len(weight) // groups) * outputs + o
        y[:, channel, *map(slice, tap * d, tap * d + reach, s)] += x[:, c] * weight[c, o, *tap]
    y = y[..., *map(slice, p, full - p)]
    return y if bias is None else y + channels(y, bias)


def draw_pooling(count, averaging):
    def draw(d):
        settings = sliding(d, count)
        settings["stride"] = d.choice(None, settings["stride"])
        if averaging:
            del settings["dilation"]
            settings["count_include_pad"] = d.choice(False, True)
        return call(images(d, count), setting(d, count, 2, 3), **settings)

    return draw


def max_pool(x, kernel, stride, padding, dilation):
    view = windows(x, kernel, stride or kernel, padding, dilation, -np.inf)
    return view.max(tuple(range(x.ndim, view.ndim)))


def avg_pool(x, kernel, stride, padding, count_include_pad):
    view = windows(x, kernel, stride or kernel, padding, 1, 0 if count_include_pad else np.nan)
    return np.nanmean(view, tuple(range(x.ndim, view.ndim)))


def draw_adaptive(d):
    return call(images(d, 2), setting(d, 2, 1, 7))


def adaptive(reduce):
    def reference(x, size):
        y = np.empty((*x.shape[:2], *np.broadcast_to(size, 2)))
        for place in np.ndindex(y.shape[2:]):
            axes = zip(place, x.shape[2:], y.shape[2:], strict=True)
            bins = [slice(math.floor(i * n / m), math.ceil((i + 1) * n / m)) for i, n, m in axes]
            y[(..., *place)] = reduce(x[(..., *bins)], axis=(2, 3))
        return y

    return like(reference)


def draw_resizing(d):
    count, linear = d.choice((1, "linear"), (2, "bilinear"), (2, "bilinear"), (3, "trilinear"))
    target = d.choice({"size": setting(d, count, 1, 9)}, {"scale_factor": setting(d, count, 1, 2)})
    mode, corners = d.choice(("nearest", False), (linear, False), (linear, True))
    return call(images(d, count), mode=mode, align_corners=corners, **target)


def interpolate(x, mode, align_corners, size=None, scale_factor=None):
    sizes = np.broadcast_to(size or np.multiply(x.shape[2:], scale_factor), x.ndim - 2)
    for n, m in zip(x.shape[2:], sizes, strict=True):
        points = np.linspace(0, n - 1, m) if align_corners else (np.arange(m) + 0.5) * n / m - 0.5
        points = np.floor(np.arange(m) * n / m) if mode == "nearest" else points
        x = np.moveaxis(x, 2, -1) @ [np.interp(points, np.arange(n), unit) for unit in np.eye(n)]
    return x


HALVED = "FloorDiv[D, Const[2]]"

ROWS = [
    Row(
        nn.conv1d,
        like(convolution),
        draw_convolution(1),
        ("dt.nn.conv1d(bds, dt.zeros((size_n, size_d, 3)), padding=1)", "Tensor[B, N, S]"),
    ),
    Row(
        nn.conv2d,
        like(convolution),
        draw_convolution(2),
        (
            "dt.nn.conv2d(bdhs, dt.zeros((size_n, size_d, 3, 5)), padding=(1, 2))",
            "Tensor[B, N, H, S]",
        ),
    ),
    Row(
        nn.conv3d,
        like(convolution),
        draw_convolution(3),
        (
            "dt.nn.conv3d(bdhsn, dt.zeros((size_n, size_d, 1, 3, 5)), padding=(0, 1, 2))",
            "Tensor[B, N, H, S, N]",
        ),
    ),
    Row(
        nn.conv_transpose1d,
        like(transposed),
        draw_transposed(1),
        (
            "dt.nn.conv_transpose1d(bds, dt.zeros((size_d, size_n, 4)), stride=2, padding=1)",
            "Tensor[B, N, Mul[Const[2], S]]",
        ),
    ),
    Row(
        nn.conv_transpose2d,
        like(transposed),
        draw_transposed(2),
        (
            "dt.nn.conv_transpose2d(bdhs, dt.zeros((size_d, size_n, 2, 1)), stride=(2, 1))",
            "Tensor[B, N, Mul[Const[2], H], S]",
        ),
    ),
    Row(
        nn.max_pool1d,
        like(max_pool),
        draw_pooling(1, False),
        ("dt.nn.max_pool1d(bsd, 2)", f"Tensor[B, S, {HALVED}]"),
    ),
    Row(
        nn.max_pool2d,
        like(max_pool),
        draw_pooling(2, False),
        ("dt.nn.max_pool2d(bhsd, (1, 2))", f"Tensor[B, H, S, {HALVED}]"),
    ),
    Row(
        nn.avg_pool1d,
        like(avg_pool),
        draw_pooling(1, True),
        ("dt.nn.avg_pool1d(bsd, 2)", f"Tensor[B, S, {HALVED}]"),
    ),
    Row(
        nn.avg_pool2d,
        like(avg_pool),
        draw_pooling(2, True),
        ("dt.nn.avg_pool2d(bhsd, 3, 1, 1)", "Tensor[B, H, S, D]"),
    ),
    Row(
        nn.adaptive_avg_pool2d,
        adaptive(np.mean),
        draw_adaptive,
        ("dt.nn.adaptive_avg_pool2d(bhsd, size_n)", "Tensor[B, H, N, N]"),
    ),
    Row(
        nn.adaptive_max_pool2d,
        adaptive(np.max),
        draw_adaptive,
        ("dt.nn.adaptive_max_pool2d(bhsd, (1, size_n))", "Tensor[B, H, Const[1], N]"),
    ),
    Row(
        nn.interpolate,
        like(interpolate),
        draw_resizing,
        ("dt.nn.interpolate(bhsd, scale_factor=(1, 2))", "Tensor[B, H, S, Mul[Const[2], D]]"),
    ),
]
