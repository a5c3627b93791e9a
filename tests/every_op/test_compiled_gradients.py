"""Every op's gradient in a compiled step, beside what a tape gives."""

import numpy as np
import pytest

import dimtensor as dt
from dimtensor.core.op import Grad
from dimtensor.infer.trees import leaves
from tests.table import all_rows

OPS = [row for row in all_rows() if hasattr(row.function, "op")]
ROWS = [row for row in OPS if row.function.op.grad not in (Grad.ZERO, Grad.MISSING)]

AS_WRITTEN = " ".join(
    {
        "sizes depend on data": "array_split bincount delete dsplit hsplit intersect1d lstsq "
        "repeat setdiff1d split union1d unique unique_all unique_counts unique_inverse "
        "unique_values vsplit",
        "the body reads values": "geomspace histogram histogram2d interp normal uniform",
        "no gradient may flow": "angle copysign full_like gemm imag nextafter sign vector_norm",
        "complex values": "rfft stft",
    }.values()
).split()
"""The ops of which some calls are not replayed."""


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("row", ROWS, ids=lambda row: row.name)
def test_a_compiled_gradient_is_the_tapes(row):
    function = row.function

    def gradients(args, kwargs, floats):
        with dt.Tape() as tape:
            tape.watch(zero := dt.zeros(()), *floats)
            loss = zero
            for y in leaves_of(function(*args, **kwargs)):
                loss = loss + dt.sin(dt.real(y)).sum()
        return tape.gradients(loss)

    for drawn in row.calls(1, smooth=True):
        call = drawn.map(lambda x: dt.asarray(x.astype(np.float32) if x.dtype == np.float64 else x))
        given = [x for x in leaves((call.args, call.kwargs)) if isinstance(x, dt.Tensor)]
        arguments = call.args, call.kwargs, [x for x in given if x.dtype.kind == "f"]
        compiled = dt.compile(gradients)
        try:
            dt.random.seed(0)
            expected = gradients(*arguments)
        except RuntimeError as error:  # as for an argument that has no gradient
            with pytest.raises(RuntimeError, match=str(error)[:30]):
                compiled(*arguments)
            continue
        dt.random.seed(0)
        found = compiled(*arguments)
        for x in arguments[2]:
            assert (x in found) == (x in expected)
            np.testing.assert_allclose(found[x], expected[x], 1e-3, 1e-4, strict=True)
        if row.name not in AS_WRITTEN:
            assert compiled._entries, compiled.graph(*arguments)


def leaves_of(result):
    results = result if isinstance(result, tuple | list) else [result]
    return [y for y in results if isinstance(y, dt.Tensor) and y.dtype.kind in "fc"]
