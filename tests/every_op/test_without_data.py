"""Every op without data: under `infer_shape`, and traced by `compile`."""

import numpy as np
import pytest

import dimtensor as dt
from dimtensor.infer.trees import leaves
from dimtensor.shapes.algebra import substitute, symbols
from tests.table import all_rows

READ_VALUES = {"allclose", "array_equal"}  # they return a Python bool
ROWS = pytest.mark.parametrize(
    "row", [row for row in all_rows() if row.name not in READ_VALUES], ids=lambda row: row.name
)
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


@ROWS
def test_inferred_specs_are_those_of_the_real_result(row):
    for call in row.calls(6):
        real = leaves(call.tensors()(row.function))
        specs = call.map(lambda a: dt.spec(map(dt.dyn, a.shape), dtype=a.dtype))
        inferred = leaves(dt.infer_shape(row.function, *specs.args, **specs.kwargs))
        for found, wanted in zip(inferred, real, strict=True):
            assert (found.dtype, found.ndim) == (wanted.dtype, wanted.ndim)
            for dim, size in zip(found.dims, wanted.dims, strict=True):
                assert repr(dim) in (repr(size), "Dyn")


NAMES = {size: type(f"N{size}", (dt.Dim,), {}) for size in range(2, 100)}
SIZES = {name: size for size, name in NAMES.items()}

# Their other arguments hold a size, as a number, that a name is not known to equal.
TIED_TO_NUMBERS = {"broadcast_to", "conv1d", "conv2d", "conv3d", "cross"}
TIED_TO_NUMBERS |= {"conv_transpose1d", "conv_transpose2d", "glu", "gru", "lstm", "stft"}
TIED_TO_NUMBERS |= {"rearrange", "reshape", "rotary", "vdot"}
DRAWS = "dimtensor.random"  # so does their `size`


def evaluated(dim, otherwise):
    parts = symbols(dim)
    if any(part.key not in SIZES for part in parts):  # it depends on data
        return otherwise
    return substitute(dim, {part: SIZES[part.key] for part in parts})


@ROWS
def test_symbolic_sizes_evaluate_to_the_real_ones(row):
    for call in row.calls(4):
        real = leaves(call.tensors()(row.function))
        specs = call.map(lambda a: dt.spec([NAMES.get(n, n) for n in a.shape], dtype=a.dtype))
        try:
            inferred = leaves(dt.infer_shape(row.function, *specs.args, **specs.kwargs))
        except dt.ShapeError:
            assert row.name in TIED_TO_NUMBERS or row.function.__module__.startswith(DRAWS)
        except dt.TraceError:  # the number of results is itself a size
            assert row.name.endswith(("split", "unstack"))
        else:
            for found, wanted in zip(inferred, real, strict=True):
                assert found.dtype == wanted.dtype
                pairs = zip(found._spec.dims, wanted.shape, strict=True)
                assert tuple(evaluated(*pair) for pair in pairs) == wanted.shape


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
        assert compiled._entries, call(compiled.graph)
        for a, b in zip(found, wanted, strict=True):
            assert (type(a), a.dtype, repr(a.dims)) == (type(b), b.dtype, repr(b.dims))
            if not row.name.startswith("empty"):
                np.testing.assert_allclose(a, b, rtol=1e-4, atol=1e-4)
