"""Each op of `dt.random` against NumPy's Generator, from the same state."""

import numpy as np

import dimtensor as dt
from tests.table.row import Call, Row, call


class Restarting:
    """Stands in for a Generator, and starts from one state for every draw."""

    def __init__(self, seed):
        self.seed = seed

    def __getattr__(self, name):
        return getattr(np.random.Generator(np.random.PCG64(self.seed)), name)


class OnCopies(Call):
    """Gives each run its own data, as `shuffle` writes to it."""

    def tensors(self):
        return self.map(dt.array)


def seeded(make):
    def draw_call(draw):
        made = make(draw)
        return OnCopies(made.args, {**made.kwargs, "rng": Restarting(draw.integer(0, 99))})

    return draw_call


def sized(draw):
    return call(draw.choice(None, draw.size(), draw.shape()))


def parameters(draw):
    shape, dtype = draw.shape(), np.dtype("f8")
    first, second = (
        draw.array(draw.broadcastable(shape), dtype, low=n, high=n + 3) for n in (-3, 1)
    )
    return call(first, second, draw.choice(None, shape))


def along_axis(draw, least=0):
    x = draw.array(draw.shape(1, least=least))
    return call(x, axis=draw.integer(0, x.ndim - 1))


def categorical(logits, axis, rng):
    weights = np.exp(np.moveaxis(logits.astype(float), axis, -1))
    marks = rng.random(weights.shape[:-1])
    picks = [
        np.searchsorted(np.cumsum(weights[at]) / weights[at].sum(), marks[at])
        for at in np.ndindex(marks.shape)
    ]
    return np.array(picks, int).reshape(marks.shape)


def chosen(draw):
    (x,), options = (made := along_axis(draw, least=1)).args, made.kwargs
    count = x.shape[options["axis"]]
    chances = draw.choice(None, draw.rng.dirichlet(np.ones(count)).tolist())
    population = draw.choice(call(x, **options), call(count))
    size, replace = draw.choice((draw.shape(1, 2), True), (draw.integer(1, count), False))
    return call(*population.args, size, replace, chances, **population.kwargs)


def row(function, reference, draw, expression, result):
    return Row(function, reference, seeded(draw), (f"dt.random.{expression}", result))


ROWS = [
    row(
        dt.random.standard_normal,
        lambda size, rng: np.float32(rng.standard_normal(size, "f4")),
        sized,
        "standard_normal((size_n, 3))",
        "Tensor[N, Const[3]]",
    ),
    row(
        dt.random.random,
        lambda size, rng: np.float32(rng.random(size, "f4")),
        sized,
        "random()",
        "Tensor[()]",
    ),
    row(
        dt.random.randn,
        lambda *size, rng: rng.standard_normal(size, "f4"),
        lambda draw: call(*draw.shape()),
        "randn(size_n, size_d)",
        "Tensor[N, D]",
    ),
    row(
        dt.random.rand,
        lambda *size, rng: rng.random(size, "f4"),
        lambda draw: call(*draw.shape()),
        "rand(*bsd.shape)",
        "Tensor[B, S, D]",
    ),
    row(
        dt.random.normal,
        lambda *args, rng: rng.normal(*args),
        parameters,
        "normal(bsd, d)",
        "Tensor[B, S, D]",
    ),
    row(
        dt.random.uniform,
        lambda *args, rng: rng.uniform(*args),
        parameters,
        "uniform(-1, 1, size=(size_n, size_d))",
        "Tensor[N, D]",
    ),
    row(
        dt.random.integers,
        lambda *args, rng: rng.integers(*args),
        lambda draw: call(*draw.choice((-2, 9), (7, None)), *sized(draw).args, draw.dtype("i")),
        "integers(0, size_n, bs.shape)",
        "IntTensor[B, S]",
    ),
    row(
        dt.random.bernoulli,
        lambda p, rng: rng.random(p.shape) < p,
        lambda draw: call(draw.array(low=0, high=1)),
        "bernoulli(0.1, bs.shape)",
        "BoolTensor[B, S]",
    ),
    row(
        dt.random.categorical,
        categorical,
        lambda draw: along_axis(draw, least=1),
        "categorical(bsd)",
        "IntTensor[B, S]",
    ),
    row(
        dt.random.permutation,
        lambda x, rng, axis=0: rng.permutation(x, axis),
        lambda draw: draw.choice(along_axis(draw), call(draw.size())),
        "permutation(size_n)",
        "IntTensor[N]",
    ),
    row(
        dt.random.shuffle,
        lambda x, axis, rng: rng.permutation(x.copy(), axis),
        along_axis,
        "shuffle(nd)",
        "Tensor[N, D]",
    ),
    row(
        dt.random.choice,
        lambda *args, rng, **options: rng.choice(*args, **options),
        chosen,
        "choice(nd, size_s, replace=False)",
        "Tensor[S, D]",
    ),
]


def family(name, draw, arguments, result):
    def reference(*args, rng):
        return getattr(rng, name)(*args)

    return row(getattr(dt.random, name), reference, draw, f"{name}({arguments})", result)


def positive(count):
    def draw_call(draw):
        shape = draw.shape()
        values = [
            draw.array(draw.broadcastable(shape), np.dtype("f8"), low=0.5) for _ in range(count)
        ]
        return call(*values, draw.choice(None, shape))

    return draw_call


def trials(draw):
    return call(5, draw.array(low=0, high=1), None)


def concentrations(draw):
    return call(draw.rng.uniform(1, 2, draw.size(1)), *sized(draw).args)


def shares(draw):
    weights, size = concentrations(draw).args
    return call(7, 0.99 * weights / weights.sum(), size)


def moments(draw):
    mean, size = concentrations(draw).args
    return call(mean, np.diag(mean), size)


ROWS += [
    family("exponential", positive(1), "d, (size_n, size_d)", "Tensor[N, D]"),
    family("lognormal", positive(2), "size=size_n", "Tensor[N]"),
    family("gamma", positive(2), "2, bs", "Tensor[B, S]"),
    family("beta", positive(2), "bs, s", "Tensor[B, S]"),
    family("laplace", positive(2), "size=size_n", "Tensor[N]"),
    family("chisquare", positive(1), "bs", "Tensor[B, S]"),
    family("standard_t", positive(1), "3, size_n", "Tensor[N]"),
    family(
        "geometric", lambda draw: call(draw.array(low=0.1, high=1), None), "bs", "IntTensor[B, S]"
    ),
    family("multinomial", shares, "10, d, size_n", "IntTensor[N, D]"),
    family("poisson", positive(1), "bs", "IntTensor[B, S]"),
    family("binomial", trials, "10, 0.5, size_n", "IntTensor[N]"),
    family("dirichlet", concentrations, "d, size_n", "Tensor[N, D]"),
    family("multivariate_normal", moments, "d, dd, size_n", "Tensor[N, D]"),
]
