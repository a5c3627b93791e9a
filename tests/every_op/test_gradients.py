"""Every op's gradient against seeded finite differences."""

import pytest

from dimtensor.core.op import Grad, op_of
from tests.autograd.finite_differences import check_gradients
from tests.table import all_rows

WITHOUT_GRADIENT = dict.fromkeys(
    [
        "eig",
        "eigvals",
        "fft",
        "fft2",
        "fftn",
        "ifft",
        "ifft2",
        "ifftn",
        "ihfft",
        "rfft2",
        "rfftn",
    ],
    "the result is complex, and no gradient has been written for it",
) | dict.fromkeys(
    ["assign", "fill_diagonal", "put_along_axis", "shuffle"],
    "it writes in place: a tape follows the write itself",
)
WITHOUT_GRADIENT |= dict.fromkeys(
    [
        "beta",
        "chisquare",
        "dirichlet",
        "exponential",
        "gamma",
        "laplace",
        "lognormal",
        "multivariate_normal",
        "standard_t",
    ],
    "NumPy draws it whole from its parameters",
)
"""The ops that declare `Grad.MISSING`, each with the reason."""

ROWS = [row for row in all_rows() if hasattr(row.function, "op")]


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("row", ROWS, ids=lambda row: row.name)
def test_gradient_matches_finite_differences(row):
    op = op_of(row.function)
    if op.writes:  # a tape refuses it, or makes a new tensor with another op
        return
    assert (op.grad is Grad.MISSING) == (op.name in WITHOUT_GRADIENT)
    if op.grad is Grad.MISSING or op.name == "detach":  # whose purpose is to differ
        return
    flat = op.grad is Grad.ZERO
    calls = row.calls(4 if flat else 12, smooth=True)
    compared = sum(check_gradients(row.function, call) for call in calls)
    assert compared or flat, "no call had a float64 input and a finite result"
