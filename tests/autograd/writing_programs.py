"""Programs that write in place. Each takes a `[3]` tensor, and returns a tensor to be summed."""

import numpy as np

import dimtensor as dt


def zeros(w, *shape):
    return dt.zeros(shape, dtype=w.dtype, device=w.device)


def rows(w):
    total = zeros(w, 2, 3)
    for row in total:
        row += w
    return total


def aliases(w):
    start = zeros(w, 3)
    total = start
    total += w
    total *= w
    return start


def in_a_list(w):
    parts = [w * 1, w * 2]
    for part in parts:
        part *= w
    return dt.stack(parts)


def in_a_function(w):
    def bump(x):
        x /= w + 3

    bump(y := dt.exp(w))
    return y


def residual(w):
    x = dt.tanh(w)
    for _ in range(3):
        x += dt.sin(x) * w
    return x


def recurrence(w):
    out = zeros(w, 4, 3)
    out[0] = w
    for t in range(1, 4):
        out[t] = dt.tanh(out[t - 1] * w + out[:t].sum(axis=0))
    return out


def chained_indices(w):
    x = zeros(w, 2, 3, 3)
    x[1][2] = w
    x[0][1][2] = w[0] * w[1]
    x[0][1][2] += w[2]
    x[1][:, 0] *= w
    return x


def earlier_views(w):
    x = w[:, None] * w
    column, flat, corner = x.T[1], x.reshape(-1), x[1:, 1:]
    x[1] = dt.exp(w)
    corner *= corner
    flat[::-4] = w
    return dt.concat([column, flat, corner.reshape(-1)])


def transposed(w):
    x = w[:2, None] * w
    x.T[0] = w[1:] ** 2
    first, _ = dt.split(x, 2)
    first -= w
    return x


def a_reshape_that_copies(w):
    x = w[:2, None] * w
    flat = x.T.reshape(-1)
    x[0] = 2.0
    flat[1] = w[2]
    return flat + x.reshape(-1)


def constants(w):
    x = dt.exp(w)
    x[0] = 5.0
    x[x > 4] = 0.5
    x[1:] *= 3
    return x


def repeated_indices(w):
    x = zeros(w, 4)
    x[[2, 0]] = w[:2]
    x[[3, 3]] = w[2] ** 2
    x[dt.asarray([0, 1], device=w.device)] += w[1:]
    return x


def overlapping(w):
    x = dt.concat([w, w * w])
    x[1:] = x[:-1]
    x[2:] += x[:-2]
    return x


def broadcast_values(w):
    x = zeros(w, 2, 3)
    x[...] = w
    x[0] = (w * w)[None, None]
    x[:, 1].fill(w.sum())
    return x


def other_ops(w):
    x = w[:, None] + w
    dt.fill_diagonal(x, w * w)
    dt.put_along_axis(x, dt.asarray([[1], [2], [0]], device=w.device), w[:, None], axis=1)
    x @= x
    x[0].sort()
    return x


def no_axes(w):
    total, kept = zeros(w), w.sum()
    other = kept
    for item in w:
        total[...] += item * item
        other += item
    return total + kept * other


PROGRAMS = [
    rows,
    aliases,
    in_a_list,
    in_a_function,
    residual,
    recurrence,
    chained_indices,
    earlier_views,
    transposed,
    a_reshape_that_copies,
    constants,
    repeated_indices,
    overlapping,
    broadcast_values,
    other_ops,
    no_axes,
]
START = np.array([0.3, -0.7, 1.1])


def loss_of(program, w):
    y = program(w).reshape(-1)
    return (y * dt.arange(1, y.size + 1, device=w.device)).sum()


def expected(program):
    """The loss on NumPy with no tape, and its gradient by finite differences."""

    def at(values):
        return float(loss_of(program, dt.array(values)))

    return at(START), [(at(START + step) - at(START - step)) / 2e-6 for step in np.eye(3) * 1e-6]


def recorded(program, w):
    with dt.Tape() as tape:
        loss = loss_of(program, w)
    return float(loss), tape.gradients(loss)[w].tolist()
