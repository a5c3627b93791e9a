"""The bodies that have a shortcut for NumPy, on another namespace: dimtensor itself."""

import pytest

import dimtensor as dt
from tests.every_op.test_values import assert_matches
from tests.table import all_rows

NAMES = """
    bincount convolve diag diagonal histogram interp intersect1d take take_along_axis top_k
    unindex unique_all unique_counts unique_inverse unique_values
"""
ROWS = [
    row
    for row in all_rows()
    if row.name in NAMES.split() and row.function.__module__.startswith("dimtensor.ops.")
]


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("row", ROWS, ids=lambda row: row.name)
def test_the_portable_body_matches_the_reference(row):
    for call in row.calls(25):
        tensors = call.tensors()
        result = row.function.op.body(dt, *tensors.args, **tensors.kwargs)
        assert_matches(result, call(row.reference), row.tolerance)
