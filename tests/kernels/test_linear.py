import copy

import ml_dtypes
import numpy as np
import pytest

from dimtensor import kernels
from dimtensor.kernels._memory import aligned
from tests.kernels import reference
from tests.kernels.arrays import SPECIAL, assert_close, maybe, normal, rearranged, sizes

pytestmark = pytest.mark.usefixtures("native")

DTYPES = [np.float32, ml_dtypes.bfloat16, np.float16]
FORMATS = ["plain", "float32", "bfloat16", "float16"]  # test_integers.py has the others


def stored(rng, weight, format):
    """The weight as `linear` takes it, and the values that it then holds."""
    if format == "plain":
        return rearranged(rng, weight), weight
    weight = weight.astype(format)
    return kernels.pack(rearranged(rng, weight)), weight


def cases(rng):
    """The leading axes of x, the inputs and the outputs."""
    yield from [((0,), 5, 3), ((2,), 0, 3), ((9,), 0, 3), ((2,), 5, 0), ((2, 0), 4, 4), ((), 7, 9)]
    yield from [((1,), 1100, 130), ((7,), 1100, 70), ((601,), 20, 70), ((2, 145), 9, 5)]
    for rows in range(1, 14):
        yield (rows,), *sizes(rng, 2)
    for _ in range(15):
        yield sizes(rng, 2, [1, 2, 3, 7]), *sizes(rng, 2)


@pytest.mark.parametrize("format", FORMATS)
def test_linear(rng, format):
    for leading, inputs, outputs in cases(rng):
        weight, values = stored(rng, normal(rng, outputs, inputs) / (inputs + 1) ** 0.5, format)
        x = normal(rng, *leading, inputs)
        epilogue = (
            maybe(rng, normal(rng, outputs)),
            rng.choice(list(reference.ACTIVATIONS)),
            maybe(rng, normal(rng, *leading, outputs)),
        )
        expected = reference.linear(x, values, *epilogue)
        assert_close(kernels.linear(x, weight, *epilogue), expected, atol=1e-5)


def test_matmul_of_transposed_operands(rng):
    for m, k, n in [(300, 530, 70), *(sizes(rng, 3) for _ in range(15))]:
        a, b = normal(rng, m, k), normal(rng, k, n)
        for left in a, a.T.copy().T:
            for right in b, b.T.copy().T:
                assert_close(kernels.matmul(left, right), a.astype(float) @ b, atol=1e-6 * k)


@pytest.mark.parametrize("activation", [None, "silu"])
def test_matmul_in_several_blocks_and_passes(rng, activation):
    for m, k, n in (401, 260, 80), (13, 520, 530), (50, 7, 128):
        a, bias, residual = normal(rng, m, k), normal(rng, n), normal(rng, m, n)
        b = aligned(np.empty(4 * k * n + 64, np.uint8), 4 * k * n).view(np.float32).reshape(k, n)
        b[...] = normal(rng, k, n)  # which is read where it lies
        expected = reference.linear(a, b.T, bias, activation, residual)
        assert_close(kernels.matmul(a, b, bias, activation, residual), expected, atol=2e-6 * k)


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("rows", [1, 8])
@pytest.mark.parametrize("activation", [None, "relu"])
def test_special_values_reach_only_their_row_or_column(rng, format, rows, activation):
    for special in np.nan, np.inf, -1e30:
        x, weight = normal(rng, rows, 37).copy(), normal(rng, 21, 37).copy()
        x[0, -1] = special
        weight[3, 5] = np.nan
        weight, values = stored(rng, weight, format)
        expected = reference.linear(x, values, None, activation)
        assert np.isnan(values[3, 5])
        assert_close(kernels.linear(x, weight, None, activation), expected, atol=1e-5)


@pytest.mark.parametrize("dtype", DTYPES)
def test_packing_keeps_every_bit_and_the_size(rng, dtype):
    for outputs, inputs in [(0, 3), (3, 0), (128, 70), *(sizes(rng, 2) for _ in range(10))]:
        bits = rng.integers(256, size=outputs * inputs * np.dtype(dtype).itemsize, dtype=np.uint8)
        weight = bits.view(dtype).reshape(outputs, inputs)
        packed = kernels.pack(rearranged(rng, weight))
        plain = packed.unpack()
        assert (plain.shape, plain.dtype) == (weight.shape, weight.dtype)
        assert plain.tobytes() == weight.tobytes()
        assert outputs % 64 or packed.nbytes == weight.nbytes


def test_packing_in_pieces(rng):
    weight = normal(rng, 150, 45)
    packed = kernels.packed_zeros(weight.shape, weight.dtype)
    for start, end in (70, 150), (0, 1), (1, 70), (150, 150):
        packed.write(start, weight[start:end])
    assert np.array_equal(packed.data, kernels.pack(weight).data)


def test_consuming_spares_the_neighbours(rng):
    weight = rng.standard_normal((300, 301), np.float32)
    source = weight.copy()
    packed = kernels.packed_zeros((200, 301), weight.dtype)
    packed.write(0, source[50:250], consume=True)
    assert np.array_equal(packed.unpack(), weight[50:250])
    assert np.array_equal(source[:50], weight[:50])
    assert np.array_equal(source[250:], weight[250:])


@pytest.mark.parametrize("format", FORMATS[1:])
def test_gather(rng, format):
    packed, values = stored(rng, normal(rng, 131, 45), format)
    for shape, dtype in [((), np.int64), ((0,), np.int64), ((3, 50), np.int32), ((4,), np.uint8)]:
        ids = rearranged(rng, rng.integers(131, size=shape, dtype=dtype))
        assert np.array_equal(packed.gather(ids), values[ids])
    for ids in [131], [-1], [0, 2**62], [1.0], [True]:
        assert packed.gather(np.array(ids)) is None


@pytest.mark.parametrize("dtype", DTYPES)
def test_narrow_weights_widen_exactly(dtype):
    weight = np.append(SPECIAL, [6e-8, 65504]).astype(dtype)[:, None]
    for rows in 1, 7:
        y = kernels.linear(np.ones((rows, 1), np.float32), kernels.pack(weight))
        assert_close(y, np.tile(weight.astype(float).T, (rows, 1)), atol=0, rtol=0)


def test_packed_matrix_refuses_misuse(rng):
    packed = kernels.pack(normal(rng, 5, 4))
    with pytest.raises(ValueError, match="does not fit"):
        packed.write(3, normal(rng, 3, 4))
    with pytest.raises(ValueError, match="does not fit"):
        kernels.linear(normal(rng, 2, 5), packed)
    with pytest.raises(TypeError, match="float16"):
        packed.write(0, np.ones((5, 4), np.float16))
    with pytest.raises(ValueError, match="read-only"):
        packed.write(0, np.broadcast_to(np.float32(1), (5, 4)), consume=True)
    with pytest.raises(TypeError, match="unpack it first"):
        copy.deepcopy(packed)
    for dtype in np.float64, np.int8, ">f4":
        assert kernels.pack(np.ones((2, 2), dtype)) is None


def test_a_long_product_with_an_offset(rng):
    x = 1000 + rng.standard_normal((300_000, 5), np.float32)
    sums = kernels.matmul(np.ones((7, 300_000), np.float32), x)
    assert_close(sums[0], x.sum(0, np.float64), rtol=2e-5)
