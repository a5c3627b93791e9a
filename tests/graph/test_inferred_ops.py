"""Every op without data: under `infer_shape`, and traced by `compile`."""

import numpy as np
import pytest

import dimtensor as dt
from dimtensor.graph.trees import leaves
from tests.table import all_rows

READ_VALUES = {"allclose", "array_equal"}  # they return a Python bool
ROWS = pytest.mark.parametrize(
    "row", [row for row in all_rows() if row.name not in READ_VALUES], ids=lambda row: row.name
)
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


@ROWS
def test_inferred_specs_are_those_of_the_real_result(row):
    for call in row.calls(15):
        real = leaves(call.tensors()(row.function))
        specs = call.map(lambda a: dt.spec(map(dt.dyn, a.shape), dtype=a.dtype))
        inferred = leaves(dt.infer_shape(row.function, *specs.args, **specs.kwargs))
        for found, wanted in zip(inferred, real, strict=True):
            assert (found.dtype, found.ndim) == (wanted.dtype, wanted.ndim)
            for dim, size in zip(found.dims, wanted.dims, strict=True):
                assert repr(dim) in (repr(size), "Dyn")


@ROWS
def test_a_compiled_op_gives_the_same_or_is_refused_for_its_sizes(row):
    compiled = dt.compile(row.function)
    for call in row.calls(4):
        call = call.tensors()
        dt.random.seed(0)
        wanted = leaves(call(row.function))
        dt.random.seed(0)
        try:
            found = leaves(call(compiled))
        except dt.TraceError:
            specs = leaves(dt.infer_shape(row.function, *call.args, **call.kwargs))
            assert any(repr(dim) == "Dyn" for spec in specs for dim in spec.dims)
            continue
        for a, b in zip(found, wanted, strict=True):
            assert (type(a), a.dtype, repr(a.dims)) == (type(b), b.dtype, repr(b.dims))
            if not row.name.startswith("empty"):
                np.testing.assert_allclose(a, b, rtol=1e-4, atol=1e-4)
