"""Each rewrite: the graph that it leaves, and that values, dims and gradients stay."""

import math
import re

import numpy as np
import pytest

import dimtensor as dt
from dimtensor import kernels, nn
from dimtensor.infer.trees import leaves


class Batch(dt.Dim): ...


def draw(*dims):
    return dt.random.normal(0.0, 1.0, dims)


def outcome(function, inputs):
    """The results, and the inputs' gradients."""
    plain = leaves(function(*inputs))
    floats = [x for x in inputs if x.dtype.kind == "f"]
    with dt.Tape() as tape:
        tape.watch(*floats)
        loss = sum(dt.sin(y).sum() for y in leaves(function(*inputs))) + floats[0].sum()
    grads = tape.gradients(loss)
    return plain + [grads[x] for x in floats]


def assert_alike(function, compiled, inputs):
    for found, wanted in zip(outcome(compiled, inputs), outcome(function, inputs), strict=True):
        assert (type(found), found.dtype) == (type(wanted), wanted.dtype)
        assert repr(found.dims) == repr(wanted.dims)
        np.testing.assert_allclose(found, wanted, rtol=2e-3, atol=2e-4)


def nodes(function, *inputs):
    compiled = dt.compile(function)
    assert_alike(function, compiled, inputs)
    return " ".join(re.findall(r"= (\w+)\(", compiled.graph(*inputs)))


@pytest.fixture(autouse=True)
def _seeded():
    dt.random.seed(0)


@pytest.mark.parametrize(
    "function",
    [
        lambda z, a, b: 0.5 * z + 2 * (a @ b),
        lambda z, a, b: (a @ b) * 2 - z / 4,
        lambda z, a, b: z + dt.matmul(3 * a, b),
        lambda z, a, b: -(z - a @ (b / 2)) * 3,
        lambda z, a, b: z - dt.dot(a, b),
        lambda z, a, b: a @ b + z,
        lambda z, a, b: dt.asarray(0.5) * z + dt.einsum("ik,kj->ij", a, b),
    ],
)
@pytest.mark.parametrize(("z", "rows"), [((4, 5), 4), ((5,), 4), ((4, 1), 4), ((4, 5), 1)])
def test_fuse_gemm(function, z, rows):
    assert nodes(function, draw(*map(dt.dyn, z)), draw(dt.dyn(rows), 3), draw(3, 5)) == "gemm"


def test_fuse_gemm_leaves_what_it_would_change():
    z, a = dt.full((2, 2), dt.nan), dt.ones((2, 2))
    assert dt.isnan(dt.compile(lambda z, a: 0 * z + a @ a)(z, a)).all()
    ids = dt.ones((2, 2), dtype=dt.int64)
    assert dt.compile(lambda a: a @ a + a)(ids).dtype == dt.int64
    assert nodes(lambda a: (p := a @ a, p + a), a) == "matmul add"


def test_shrink_stretched_operands():
    x, y = draw(Batch(4), 5), draw(5)
    assert nodes(lambda x, y: x * dt.broadcast_to(y, x.shape), x, y) == "multiply"
    assert nodes(lambda x: x + dt.ones(x.shape) * 2, x) == "full multiply add"
    assert nodes(lambda y: dt.exp(y + dt.zeros((Batch(4), 5))), y) == "full add exp expand"
    assert nodes(lambda y: y * dt.full((5,), 0.1, dtype=dt.float64), y) == "full multiply"
    assert nodes(lambda x: x - dt.ones([5, 1]).T, x) == "full subtract"
    ids = dt.arange(5)
    assert nodes(lambda x, i: x * dt.broadcast_to(i, x.shape), x, ids) == "multiply"
    assert nodes(lambda y, i: y * dt.ones_like(i), y, ids) == "full multiply"
    compiled = dt.compile(lambda y: y + dt.ones((4, 5)))
    compiled(y)[0, 0] = 1  # the result has memory of its own
    with pytest.raises(dt.ShapeError, match="differ, 6 and 5"):
        compiled(draw(dt.dyn(6)))


def test_drop_idle_broadcast():
    def twice(y):
        return dt.broadcast_to(dt.broadcast_to(y, (2, 5)), (3, 2, 5))

    assert nodes(twice, draw(5)) == "broadcast_to"


@pytest.mark.parametrize("activation", [nn.relu, nn.silu, nn.gelu, lambda x: nn.gelu(x, "tanh")])
def test_fuse_activation(activation):
    x, layer = draw(Batch(2), 3, 4), nn.Linear(4, 5)
    assert nodes(lambda x: activation(layer(x)), x) == "fused_linear"
    assert nodes(lambda x, w, b: activation(x @ w + b), x, draw(4, 5), draw(5)) == "fused_linear"


def test_fuse_residual():
    x, layer = draw(Batch(2), 3, 4), nn.Linear(4, 4)
    assert nodes(lambda x: x + layer(x), x) == "fused_linear"
    assert nodes(lambda x: nn.relu(layer(x)) + x, x) == "fused_linear"
    assert nodes(lambda x: nn.relu(layer(x) + x), x) == "fused_linear relu"


def tril(rows, columns, k=0):
    return dt.tril(dt.ones((rows, columns), dtype=dt.bool), k=k)


@pytest.mark.parametrize(
    "scores",
    [
        lambda q, k: q @ k.mT * 0.5,
        lambda q, k: (q / 2) @ k.swapaxes(-1, -2),
        lambda q, k: q @ k.mT / math.sqrt(q.shape[-1]) + k[..., None, :, 0],
        lambda q, k: dt.where(tril(3, 5, 2), q @ k.mT, -math.inf),
        lambda q, k: dt.where(~tril(3, 5), -1e9, q @ k.mT),
        lambda q, k: dt.where(tril(3, 5, -1), q @ k.mT, -1e9),  # its first row attends to nothing
        lambda q, k: dt.where(tril(3, 5), q @ k.mT, -1e4) / 2,
        lambda q, k: q @ k.mT + (1 - dt.tri(3, 5)) * -1e10,
        lambda q, k: dt.einsum("...qd,...kd->...qk", q, k) / dt.sqrt(dt.asarray(4.0)),
        lambda q, k: q @ k.mT + dt.triu(dt.full((3, 5), -math.inf), k=3),
    ],
)
@pytest.mark.parametrize("batch", [(), (Batch(2),), (Batch(1), 2)])
def test_fuse_attention(scores, batch):
    inputs = draw(*batch, 3, 4), draw(*batch, 5, 4), draw(*batch, 5, 6)
    found = nodes(lambda q, k, v: dt.softmax(scores(q, k), axis=-1) @ v, *inputs)
    assert found.endswith("attention") and "softmax" not in found


@pytest.mark.parametrize("fill", [-1e4, -1e9, np.finfo(np.float32).min, -math.inf])
@pytest.mark.parametrize("reach", [1.0, 1e6, math.nan])
@pytest.mark.parametrize("added", [False, True])
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_fuse_attention_hides_only_what_the_fill_hides(fill, reach, added):
    def attend(q, k, v):
        shown, scores = tril(4, 4), q @ k.mT
        masked = scores + dt.where(shown, 0.0, fill) if added else dt.where(shown, scores, fill)
        return dt.softmax(masked) @ v

    inputs = draw(2, 4, 3) * reach, draw(2, 4, 3) * reach, draw(2, 4, 3)
    compiled = dt.compile(attend)
    assert "attention" in compiled.graph(*inputs)
    np.testing.assert_allclose(compiled(*inputs), attend(*inputs), atol=1e-5)


def test_einsum_to_matmul():
    a, b = draw(3, 3, 3), draw(3, 3, 3)
    for subscripts, wanted in [
        ("bij,bjk->bik", "matmul"),
        ("bij, bkj -> bik", "matrix_transpose matmul"),
        ("bij,bjk->bki", "einsum"),
        ("bij,bji->bi", "einsum"),
        ("jij,jjk->jik", "einsum"),
    ]:
        assert nodes(lambda a, b, s=subscripts: dt.einsum(s, a, b), a, b) == wanted


def test_fuse_softmax():
    def by_hand(x, axis):
        e = dt.exp(x - x.max(axis=-1, keepdims=True))
        return e / e.sum(axis=axis, keepdims=True)

    assert nodes(lambda x: by_hand(x, -1), draw(3, 3)) == "softmax"
    assert "softmax" not in nodes(lambda x: by_hand(x, 0), draw(3, 3))


def test_fuse_relu():
    assert nodes(lambda x: dt.maximum(0, x), dt.asarray([-1.0, 0.0, 1.0])) == "relu"
    assert nodes(lambda x: dt.maximum(x, 1), draw(3)) == "maximum"


def test_fuse_silu():
    assert nodes(lambda x: nn.sigmoid(x) * x, draw(3)) == "silu"
    assert "silu" not in nodes(lambda x: nn.sigmoid(2 * x) * x, draw(3))


def test_fuse_attention_leaves_a_softmax_over_the_queries():
    assert "attention" not in nodes(lambda q: dt.softmax(q @ q.mT, axis=0) @ q, draw(3, 3))


def centred(x):
    return x - x.mean(axis=-1, keepdims=True)


@pytest.mark.parametrize(
    ("function", "wanted"),
    [
        (lambda x: centred(x) / dt.sqrt(x.var(axis=-1, keepdims=True) + 1e-2), "layer_norm"),
        (
            lambda x: centred(x) * ((centred(x) ** 2).mean(-1, keepdims=True) + 1) ** -0.5,
            "layer_norm",
        ),
        (lambda x: x / dt.sqrt(1e-2 + (x * x).mean(axis=-1, keepdims=True)), "rms_norm"),
    ],
)
def test_fuse_norm_and_fold_scale_and_shift(function, wanted):
    x, w, b = draw(Batch(3), 8), draw(8), draw(8)
    assert nodes(function, x) == wanted
    tail = " add" * (wanted == "rms_norm")
    assert nodes(lambda x, w, b: w * function(x) + b, x, w, b) == wanted + tail


def test_fuse_norm_leaves_other_formulas():
    x = draw(4, 4)
    for spread in (
        lambda x: x.var(axis=-1, keepdims=True, ddof=1),
        lambda x: x.var(axis=0, keepdims=True),
        lambda x: x.var(axis=-1),
    ):
        assert "norm" not in nodes(lambda x, f=spread: centred(x) / dt.sqrt(f(x) + 0.1), x)


def test_fuse_gelu():
    root, x = math.sqrt(2 / math.pi), draw(7)
    assert nodes(lambda x: 0.5 * x * (1 + dt.tanh(root * (x + 0.044715 * x**3))), x) == "gelu"
    assert nodes(lambda x: x * (dt.tanh(root * x * (1 + 0.044715 * x * x)) + 1) / 2, x) == "gelu"
    assert nodes(lambda x: x * (0.5 + 0.5 * dt.erf(x / math.sqrt(2))), x) == "gelu"
    assert "gelu" not in nodes(lambda x: 0.5 * x * (1 + dt.tanh(root * (x + 0.05 * x**3))), x)


def test_move_to_native_pool():
    native = kernels.path() != "portable"
    found = nodes(lambda x, w: dt.softmax(x @ w), draw(3, 4), draw(4, 5))
    assert found == ("fused_linear softmax" if native else "matmul softmax")


def test_drop_dead():
    assert nodes(lambda x: [dt.exp(x), -x][1], draw(3)) == "negative"
    with pytest.raises(IndexError):
        dt.compile(lambda x, ids: [x[ids], x][1])(draw(3), dt.asarray([7]))


def test_merge_repeats():
    assert nodes(lambda x: dt.exp(x) * dt.exp(x), draw(3)) == "exp multiply"
    first, second = dt.compile(lambda x: (x + 1, (x + 1)[:]))(draw(3))
    assert not np.shares_memory(np.asarray(first), np.asarray(second))


def test_replace_updates():
    def function(z, a):
        y = a @ a
        y *= 2
        y += z
        return y

    assert nodes(function, draw(3), draw(3, 3)) == "gemm"


STEPS = [
    lambda a, b, c: a + b,
    lambda a, b, c: a * c - b,
    lambda a, b, c: a @ b,
    lambda a, b, c: c * a + (a @ b.mT) / 2,
    lambda a, b, c: a * dt.broadcast_to(b, a.shape),
    lambda a, b, c: a + dt.full(b.shape, c),
    lambda a, b, c: dt.ones(b.dims) * c,
    lambda a, b, c: dt.softmax(a @ b.mT * c) @ b,
    lambda a, b, c: nn.gelu(a),
    lambda a, b, c: nn.silu(nn.linear(a, b)),
    lambda a, b, c: dt.tanh(a).mT,
    lambda a, b, c: a.sum(axis=0),
    lambda a, b, c: a.mean(axis=-1, keepdims=True),
    lambda a, b, c: a.reshape(-1, a.shape[-1]),
    lambda a, b, c: a[: b.shape[0]],
    lambda a, b, c: a.astype(dt.float64),
    lambda a, b, c: dt.where(a > c, a, b),
    lambda a, b, c: a / dt.sqrt((a * a).mean(axis=-1, keepdims=True) + 0.1),
    lambda a, b, c: (a * 1).__iadd__(b),
]


def error_of(function, inputs):
    try:
        function(*inputs)
    except (dt.ShapeError, TypeError, IndexError) as error:
        return type(error), str(error)
    return None


@pytest.mark.parametrize("seed", range(120))
def test_random_programs(seed):
    rng = np.random.default_rng(seed)
    program = [
        (STEPS[rng.integers(len(STEPS))], -rng.integers(1, 3), -rng.integers(1, 4), rng.normal())
        for _ in range(rng.integers(2, 7))
    ]

    def function(*values):
        for step, i, j, constant in program:
            values = (*values, step(values[i], values[j], constant))
        return values[-1], values[-1 - seed % 3]

    compiled = dt.compile(function)
    label = Batch if seed % 4 == 0 else dt.dyn
    for n in (3, 2, 4):
        inputs = [draw(*(label(rng.choice([n] * 8 + [1, 5])) for _ in range(2))) for _ in range(3)]
        error = error_of(function, inputs)
        assert error_of(compiled, inputs) == error
        if error is None:
            assert_alike(function, compiled, inputs)


def test_an_unused_op_runs_only_if_it_may_refuse_its_values():
    def function(x):
        dt.fft.rfft(x**2)
        dt.geomspace(x[0], x[1], 3)
        return x + 1

    compiled = dt.compile(function)
    graph = compiled.graph(dt.asarray([1.0, 2.0]))
    assert "geomspace" in graph and "rfft" not in graph and "pow" not in graph
    with pytest.raises(ValueError, match="both positive"):
        compiled(dt.asarray([1.0, -2.0]))
