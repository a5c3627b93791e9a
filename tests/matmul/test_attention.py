"""`dt.attention` beyond its row in the table: long inputs, NaN, and errors."""

import tracemalloc

import numpy as np
import pytest

import dimtensor as dt
from tests.table.matmul import attention


class Batch(dt.Dim): ...


class Seq(dt.Dim): ...


def inputs(dtype, queries=3, keys=5):
    rng = np.random.default_rng(0)
    shapes = (2, 4, queries, 8), (2, 2, keys, 8), (2, 2, keys, 7)
    return [rng.standard_normal(shape).astype(dtype) for shape in shapes]


def run(*arrays, **options):
    options = {k: dt.asarray(v) if isinstance(v, np.ndarray) else v for k, v in options.items()}
    return np.asarray(dt.attention(*map(dt.asarray, arrays), **options))


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize(("queries", "keys"), [(150, 150), (140, 200), (270, 130)])
def test_several_blocks_of_queries(dtype, queries, keys):
    rng = np.random.default_rng(1)
    options = {
        "causal": True,
        "mask": rng.random((queries, keys)) < 0.8,
        "bias": rng.random((2, 1, 1, keys)).astype(dtype),
    }
    arrays = inputs(dtype, queries, keys)
    np.testing.assert_allclose(run(*arrays, **options), attention(*arrays, **options), atol=1e-5)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("spoiled", [1, 2], ids=["key", "value"])
def test_nan_reaches_only_the_queries_that_attend_to_it(dtype, spoiled):
    arrays = inputs(dtype)
    clean = attention(*arrays, causal=True)
    arrays[spoiled][..., -1, :] = np.nan
    result = run(*arrays, causal=True)
    assert np.isnan(result[..., -1, :]).all()
    np.testing.assert_allclose(result[..., :-1, :], clean[..., :-1, :], atol=1e-5)


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
def test_huge_scores_pick_one_value(dtype):
    q, k = np.full((1, 1, 4), 300, dtype), np.array([[[300] * 4, [-300] * 4]], dtype)
    result = run(q, k, np.array([[[2], [5]]], dtype))
    assert (result.dtype, result.tolist()) == (dtype, [[[2]]])


def test_the_score_matrix_is_never_held():
    x = dt.ones((1, 8192, 4))
    tracemalloc.start()
    dt.attention(x, x, x, causal=True)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 8192 * 8192 * 4 / 8


Q, K = (Batch(2), 4, Seq(3), 8), (Batch(2), 2, 5, 8)


@pytest.mark.parametrize(
    ("shapes", "options", "message"),
    [
        ((Q, K, K[1:]), {}, "must all be"),
        ((Q, (Seq(2), 2, 5, 8), K), {}, "batch dims of q and k differ, Batch=2 and Seq=2"),
        ((Q, (2, 3, 5, 8), (2, 3, 5, 8)), {}, "3 heads of k do not divide the 4"),
        ((Q, K, (2, 2, 6, 8)), {}, "lengths of k and v differ, 5 and 6"),
        ((Q, (2, 2, 5, 9), K), {}, "head sizes of q and k differ, 8 and 9"),
        ((Q, K, K), {"mask": (2, 3, 5)}, "for padding, use key_mask"),
        ((Q, K, K), {"mask": (5, 3)}, "mask must fit the scores"),
        ((Q, K, K), {"key_mask": (2, 3)}, "key_mask .* differ, 3 and 5"),
        ((Q, K, K), {"key_mask": (2, 1, 1, 5)}, "key_mask must be"),
    ],
)
def test_shape_errors(shapes, options, message):
    masks = {name: dt.ones(shape, dtype=dt.bool) for name, shape in options.items()}
    with pytest.raises(dt.ShapeError, match=f"^attention: .*{message}"):
        dt.attention(*map(dt.zeros, shapes), **masks)


def test_masks_and_biases_are_not_taken_for_each_other():
    q, k = dt.zeros(Q), dt.zeros(K)
    with pytest.raises(TypeError, match="as bias"):
        dt.attention(q, k, k, mask=dt.zeros((3, 5)))
    with pytest.raises(TypeError, match="as mask"):
        dt.attention(q, k, k, bias=dt.zeros((3, 5), dtype=dt.bool))
