"""Every op against its reference: values, dtype and shape."""

import numpy as np
import pytest

import dimtensor as dt
from tests.table import all_rows

CLASSES = {"b": dt.BoolTensor, "i": dt.IntTensor, "u": dt.IntTensor}


def assert_matches(result, expected, tolerance):
    if isinstance(expected, tuple | list):
        for item, wanted in zip(result, expected, strict=True):
            assert_matches(item, wanted, tolerance)
        return
    if type(result) is bool:
        assert result is expected
        return
    expected = np.asarray(expected)
    assert type(result) is CLASSES.get(expected.dtype.kind, dt.Tensor)
    assert (result.dtype, result.shape, result.dims) == (expected.dtype, *[expected.shape] * 2)
    np.testing.assert_allclose(np.asarray(result), expected, rtol=tolerance, atol=tolerance)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("row", all_rows(), ids=lambda row: row.name)
def test_op_matches_its_reference(row):
    for call in row.calls(40):
        expected = call(row.reference)
        for _ in range(2):  # the second call finds the rule's answer cached
            assert_matches(call.tensors()(row.function), expected, row.tolerance)
