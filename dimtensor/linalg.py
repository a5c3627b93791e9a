"""Linear algebra: the Array API's extension, with NumPy's `norm`, `lstsq` and `cond`.

A matrix is the last two axes of a tensor, and the axes before them, `*B`, are a batch.
"""

from typing import TYPE_CHECKING

from numpy.linalg import LinAlgError

from dimtensor._missing import module_hooks
from dimtensor.matmul.contractions import outer, tensordot, vecdot
from dimtensor.matmul.products import matmul
from dimtensor.ops.linalg.decompositions import (
    cholesky,
    eig,
    eigh,
    eigvals,
    eigvalsh,
    qr,
    svd,
    svdvals,
)
from dimtensor.ops.linalg.diagonals import diagonal, trace
from dimtensor.ops.linalg.norms import cond, matrix_norm, norm, vector_norm
from dimtensor.ops.linalg.products import cross, matrix_power
from dimtensor.ops.linalg.solvers import det, inv, lstsq, matrix_rank, pinv, slogdet, solve
from dimtensor.ops.shaping.axes import matrix_transpose

__all__ = [
    "LinAlgError",
    "cholesky",
    "cond",
    "cross",
    "det",
    "diagonal",
    "eig",
    "eigh",
    "eigvals",
    "eigvalsh",
    "inv",
    "lstsq",
    "matmul",
    "matrix_norm",
    "matrix_power",
    "matrix_rank",
    "matrix_transpose",
    "norm",
    "outer",
    "pinv",
    "qr",
    "slogdet",
    "solve",
    "svd",
    "svdvals",
    "tensordot",
    "trace",
    "vecdot",
    "vector_norm",
]

if not TYPE_CHECKING:  # a checker would take any name for found
    __getattr__, __dir__ = module_hooks(__name__)
