"""Ops' bodies without their NumPy shortcuts, on a namespace with only the standard's names."""

import functools
from types import SimpleNamespace

import array_api_strict
import numpy as np
import pytest

from dimtensor.core.op import op_of
from tests.table import all_rows


def standard_part(module, names):
    return SimpleNamespace(
        **{name: getattr(module, name) for name in names if hasattr(module, name)}
    )


FOR_NDARRAYS = ("bincount", "convolve", "diag", "diagonal")  # shortcuts chosen by the data's type
STANDARD = standard_part(np, [*array_api_strict.__all__, *FOR_NDARRAYS])
STANDARD.linalg = standard_part(np.linalg, [*array_api_strict.linalg.__all__, "eig", "eigvals"])
STANDARD.fft = standard_part(np.fft, array_api_strict.fft.__all__)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    "row", [row for row in all_rows() if hasattr(row.function, "op")], ids=lambda row: row.name
)
def test_body_needs_only_the_standard(row):
    for call in row.calls(15):
        body = functools.partial(op_of(row.function).body, STANDARD)
        result, expected = call.map(np.copy)(body), call(row.reference)
        several = isinstance(expected, tuple | list)
        for item, wanted in zip(result, expected, strict=True) if several else [(result, expected)]:
            assert np.shape(item) == np.shape(wanted)
            np.testing.assert_allclose(item, wanted, rtol=row.tolerance, atol=row.tolerance)
