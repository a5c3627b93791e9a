import numpy as np

import dimtensor as dt
from tests.table.row import Row, call


def matrices(draw, least=0):
    return draw.array((*draw.shape(0, 2), draw.size(least), draw.size(least)), "fc")


def invertible(draw, batch=None, dtype="fc", least=0):
    n = draw.size(least)
    x = draw.array((*(draw.shape(0, 2) if batch is None else batch), n, n), dtype, low=-1, high=1)
    return (x + 2 * n * np.eye(n)).astype(x.dtype)


def squares(draw):
    n = draw.size()
    return call(draw.array((*draw.shape(0, 2), n, n), "fc"))


def positive_definite(draw):
    x = invertible(draw)
    return call(x @ x.mT.conj(), upper=draw.choice(False, True))


def system(draw):
    batch = draw.shape(0, 2)
    a = invertible(draw, draw.broadcastable(batch))
    n = a.shape[-1]
    return call(
        a, draw.array(draw.choice((n,), (*draw.broadcastable(batch), n, draw.size())), a.dtype)
    )


def full_rank(draw, shape):
    dtype = draw.dtype("fc")
    return (draw.array(shape, dtype, low=-1, high=1) + 8 * np.eye(*shape[-2:])).astype(dtype)


def fit(draw):
    a = full_rank(draw, (draw.size(1), draw.size(1)))
    return call(a, draw.array(a.shape[:1] + draw.shape(0, 1, least=1), a.dtype))


def lstsq(a, b):
    solution, residuals, rank, values = np.linalg.lstsq(a, b)
    return solution, residuals, np.int64(rank), values


def always_complex(x):
    return x.astype(np.result_type(x, np.complex64))


def off_diagonal(draw):
    return call(matrices(draw), offset=draw.integer(-2, 2))


def two_vectors(draw):
    shape, dtype, after = draw.shape(0, 2), draw.dtype("ifc"), draw.shape(0, 1)
    arrays = (draw.array((*draw.broadcastable(shape), 3, *after), dtype) for _ in range(2))
    return call(*arrays, axis=-1 - len(after))


def flat_pair(draw):
    x = draw.array(dtype="ifc")
    return call(x, draw.array(draw.choice(x.shape, (x.size,)), x.dtype))


def vector_norms(draw):
    x = draw.array(draw.shape(least=1), "fc")
    order = draw.choice(2, 2, 1, 0, 3, 0.5, -1, np.inf, -np.inf)
    return call(x, axis=draw.axes(x.ndim), keepdims=draw.choice(False, True), ord=order)


MATRIX_ORDERS = ("fro", "nuc", 1, -1, 2, -2, np.inf, -np.inf)


def norms(draw):
    x = draw.array(draw.shape(2, 3, least=1), "fc")
    order, axis = draw.choice(
        (None, None),
        (draw.choice(None, 1, 3, np.inf), draw.axis(x.ndim)),
        (draw.choice(None, *MATRIX_ORDERS), draw.choice((0, 1), (-1, 0))),
    )
    return call(x, order, axis, keepdims=draw.choice(False, True))


def row(name, draw, expression, typed, reference=None):
    function, reference = getattr(dt.linalg, name), reference or getattr(np.linalg, name)
    return Row(function, reference, draw, (f"dt.linalg.{name}{expression}", typed), 1e-4)


ROWS = [
    row("solve", system, "(bdd, dn)", "Tensor[B, D, N]"),
    row("inv", lambda draw: call(invertible(draw)), "(int_bdd)", "Tensor[B, D, D]"),
    row("det", squares, "(bdd)", "Tensor[B]"),
    row("slogdet", lambda draw: call(invertible(draw)), "(bdd).logabsdet", "Tensor[B]"),
    row(
        "pinv",
        lambda draw: call(full_rank(draw, draw.shape(2, 3))),
        "(bsd)",
        "Tensor[B, D, S]",
    ),
    row("matrix_rank", lambda draw: call(matrices(draw, 1)), "(bsd)", "IntTensor[B]"),
    row("lstsq", fit, "(nd, nh).solution", "Tensor[D, H]", lstsq),
    row("cholesky", positive_definite, "(bdd)", "Tensor[B, D, D]"),
    row("eigh", squares, "(bdd).eigenvectors", "Tensor[B, D, D]"),
    row("eigvalsh", squares, "(bdd)", "Tensor[B, D]"),
    row(
        "eig",
        squares,
        "(bdd).eigenvalues",
        "Tensor[B, D]",
        lambda x: [always_complex(part) for part in np.linalg.eig(x)],
    ),
    row(
        "eigvals", squares, "(bdd)", "Tensor[B, D]", lambda x: always_complex(np.linalg.eigvals(x))
    ),
    row(
        "qr",
        lambda draw: call(
            matrices(draw), mode="reduced" if draw.smooth else draw.choice("reduced", "complete")
        ),
        '(bsd, mode="complete").R',
        "Tensor[B, S, D]",
    ),
    row(
        "svd",
        lambda draw: call(
            matrices(draw), full_matrices=not draw.smooth and draw.choice(False, True)
        ),
        "(bsd).Vh",
        "Tensor[B, D, D]",
    ),
    Row(dt.vdot, np.vdot, flat_pair, ("dt.vdot(bs, bs)", "Tensor[()]"), 1e-4),
    row(
        "svd",
        lambda draw: call(matrices(draw), compute_uv=False),
        "(bdd, compute_uv=False)",
        "Tensor[B, D]",
    ),
    row("svdvals", lambda draw: call(matrices(draw)), "(bdd)", "Tensor[B, D]"),
    row("diagonal", off_diagonal, "(int_bdd)", "IntTensor[B, D]"),
    row("trace", off_diagonal, "(bool_bsd)", "IntTensor[B]"),
    row("cross", two_vectors, "(dt.ones((size_d, 3)), dt.ones(3))", "Tensor[D, Const[3]]"),
    row(
        "matrix_power",
        lambda draw: call(invertible(draw), draw.integer(-2, 5)),
        "(int_bdd, 3)",
        "IntTensor[B, D, D]",
    ),
    row("vector_norm", vector_norms, "(bsd, axis=(0, 2))", "Tensor[S]"),
    row(
        "matrix_norm",
        lambda draw: call(
            matrices(draw, 1), ord=draw.choice(*MATRIX_ORDERS), keepdims=draw.choice(False, True)
        ),
        "(bsd, keepdims=True)",
        "Tensor[B, Const[1], Const[1]]",
    ),
    row("norm", norms, "(bsd, axis=-1)", "Tensor[B, S]"),
    row(
        "cond",
        lambda draw: call(invertible(draw, least=1), draw.choice(None, *MATRIX_ORDERS)),
        "(bsd)",
        "Tensor[B]",
        reference=lambda x, p: np.linalg.cond(x, p).real,  # older NumPy keeps a complex dtype
    ),
]
