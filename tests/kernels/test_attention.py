import numpy as np
import pytest

from dimtensor import kernels
from tests.kernels import reference
from tests.kernels.arrays import (
    assert_close,
    before_a_guard_page,
    maybe,
    normal,
    random_problem,
    rearranged,
    sizes,
)

pytestmark = pytest.mark.usefixtures("native")


def check(q, k, v, **options):
    expected = reference.attention(q, k, v, **options)
    assert_close(kernels.attention(q, k, v, **options), expected, atol=1e-5)
    return expected


def test_random_problems(rng):
    lengths = [(1, 600), (2, 257), (70, 300), (200, 200), (200, 5), (1, 1)]
    for queries, keys in lengths + [sizes(rng, 2) for _ in range(50)]:
        q, k, v, options = random_problem(rng, queries, keys)
        check(q, k, v, **options)


@pytest.mark.parametrize("share", [1, 2, 3, 4, 5, 7, 9])
def test_few_queries_of_heads_that_share_keys(rng, share):
    for queries, keys, depth in (1, 31, 64), (1, 2100, 8), (2, 257, 80), (3, 33, 5), (7, 300, 128):
        q = normal(rng, 2, 2 * share, queries, depth)
        k, v = (normal(rng, 2, 2, keys, depth).copy() for _ in "kv")
        check(q, k, v, causal=True)
        check(q, k, v, causal=True, window=keys // 3)
        check(q, k, v, bias=normal(rng, 1, 1, queries, keys))
        # Some heads of a group see the NaN, and the others must not.
        k[0, :, keys // 2] = v[1, :, keys // 2] = np.nan
        check(q, k, v, mask=rng.random((*q.shape[:-1], keys)) < 0.5)
        # Whole stretches of the keys are hidden.
        shown = abs(np.arange(keys) - keys // 2) > keys // 3
        assert np.isfinite(check(q, k, v, key_mask=shown[None])).all()


@pytest.mark.parametrize("queries", [1, 3, 70])
def test_the_number_of_threads_changes_no_bit(rng, queries):
    q, k, v = normal(rng, 9, queries, 64), normal(rng, 3, 2100, 64), normal(rng, 3, 2100, 64)
    results = set()
    for threads in (1, 2, 5):
        kernels.set_num_threads(threads)
        results.add(kernels.attention(q, k, v, causal=True).tobytes())
    assert len(results) == 1


def test_padding_changes_no_bit_of_a_decoding_step(rng):
    q, k, v = (normal(rng, 2, n, 16).copy() for n in (1, 300, 300))
    for keys in 20, 100:
        padded = kernels.attention(q, k, v, key_mask=np.arange(300) >= 300 - keys)
        assert np.array_equal(padded, kernels.attention(q, k[:, -keys:], v[:, -keys:]))


@pytest.mark.parametrize("window", [None, 7])
def test_padding_changes_no_bit_of_a_prompt(rng, window):
    lengths = np.array([[150, 1, 3, 8], [21, 66, 149, 0]])
    q, k, v = (normal(rng, 2, 4, heads, 150, 16).copy() for heads in (4, 2, 2))
    options, shown = {"causal": True, "window": window}, np.arange(150) >= 150 - lengths[..., None]
    check(q, k, v, key_mask=shown, bias=normal(rng, 2, 1, 4, 150, 150), **options)
    check(q, k, v, key_mask=shown, mask=rng.random((150, 150)) < 0.8, **options)
    padded = kernels.attention(q, k, v, key_mask=shown, **options)
    for at, length in np.ndenumerate(lengths):
        *prompt, found = (x[at][:, 150 - length :] for x in (q, k, v, padded))
        assert np.array_equal(found, kernels.attention(*prompt, **options))


@pytest.mark.parametrize("queries", [1, 20])
def test_many_values_with_an_offset(rng, queries):
    k, v = np.zeros((1, 300_000, 2), "f"), 1000 + rng.standard_normal((1, 300_000, 2), "f")
    out = kernels.attention(np.zeros((1, queries, 2), "f"), k, v)
    assert_close(out[0, -1], v[0].mean(0, "d"), rtol=2e-5)


@pytest.mark.parametrize("empty", ["batch", "heads", "queries", "keys", "depth", "value_depth"])
@pytest.mark.parametrize("queries", [1, 9])
def test_empty_axis(rng, empty, queries):
    n = {"batch": 2, "heads": 2, "queries": queries, "keys": 5, "depth": 4, "value_depth": 3}
    n[empty] = 0
    q = normal(rng, n["batch"], n["heads"], n["queries"], n["depth"])
    k, v = (normal(rng, n["batch"], 1, n["keys"], n[last]) for last in ("depth", "value_depth"))
    out = check(q, k, v)
    dq, dk, dv = kernels.attention_backward(np.ones(out.shape, np.float32), q, k, v)
    assert not dq.any()
    assert not dk.any()
    assert dv.sum() == pytest.approx(out.size if n["keys"] else 0)


def test_views_of_a_fused_projection_and_a_cache(rng):
    qkv = rng.standard_normal((2, 20, 3, 4, 16), np.float32)
    q, k, v = (qkv[:, :, i].swapaxes(1, 2) for i in range(3))
    check(q, k, v, causal=True)
    cache = np.full((2, 2, 4, 64, 16), np.nan, np.float32)
    cache[..., :20, :] = k, v
    check(q[:, :, -1:], *cache[..., :20, :], causal=True)
    out = kernels.attention(q, k, v)
    assert np.shares_memory(out, out.swapaxes(1, 2).reshape(2, 20, 64))


@pytest.mark.parametrize("queries", [1, 20])
@pytest.mark.parametrize("poison", [np.nan, np.inf])
@pytest.mark.parametrize("hide", ["mask", "key_mask", "bias"])
def test_what_is_hidden_does_not_come_through(rng, queries, poison, hide):
    q, k, v = (normal(rng, 2, n, 9).copy() for n in (queries, 30, 30))
    shown = np.arange(30) % 7 != 1
    k[:, ~shown] = v[:, ~shown] = poison
    bias = np.where(shown, 0, -np.inf).astype(np.float32)
    hiding = {"mask": shown[None], "key_mask": shown, "bias": bias[None]}
    assert np.isfinite(check(q, k, v, **{hide: hiding[hide]})).all()


@pytest.mark.parametrize("queries", [2, 110])
@pytest.mark.parametrize("where", ["q", "k", "v", "bias"])
def test_nan_reaches_exactly_the_queries_that_attend_to_it(rng, queries, where):
    arrays = {name: normal(rng, 1, 110, 6).copy() for name in "kv"}
    arrays |= {"q": normal(rng, 1, queries, 6).copy(), "bias": normal(rng, 1, queries, 110).copy()}
    arrays[where][0, -1, 2] = np.nan
    out = check(**arrays, causal=True)
    assert np.isnan(out[0, -1]).any()
    assert np.isfinite(out[0, :-1]).all()


@pytest.mark.parametrize("queries", [1, 20])
def test_a_query_with_nothing_to_attend_to_gives_zeros(queries):
    q, k = np.full((1, queries, 4), np.nan, np.float32), np.full((1, 5, 4), np.nan, np.float32)
    for options in {"mask": np.zeros((1, 1), bool)}, {"key_mask": np.zeros(5, bool)}:
        assert not kernels.attention(q, k, k, **options).any()


@pytest.mark.parametrize("queries", [1, 20])
def test_huge_scores(rng, queries):
    q, k, v = (normal(rng, 2, n, 8) for n in (queries, 300, 300))
    check(q * 1e15, k * 1e15, v)
    lowest = np.full((1, 300), np.finfo(np.float32).min)  # as transformers writes its masks
    check(q, k, v, bias=lowest)
    check(q, k, v, bias=np.where(np.arange(300) < 280, lowest, 0))
    check(q, k, v, bias=np.where(np.arange(300) == 7, np.inf, lowest * 0))


def test_self_attention(rng):
    for _ in range(60):
        batch, groups, per_group = sizes(rng, 3, [1, 2, 3])
        (length,), (half,) = sizes(rng, 1), sizes(rng, 1, [1, 4, 9, 32])
        heads, past, causal = groups * per_group, int(rng.choice([0, 1, 70])), rng.random() < 0.5
        every = rng.standard_normal((batch, length, heads + 2 * groups, 2 * half), np.float32)
        q, k, v = np.split(every.swapaxes(1, 2), [heads, heads + groups], axis=1)
        angles = normal(rng, *[(batch, 1), ()][rng.integers(2)], length, half)
        if turns := maybe(rng, (np.cos(angles), np.sin(angles))):
            q, k = (reference.rotary(x, *turns).astype(np.float32) for x in (q, k))
        room = np.full((2, batch, groups, past + length + 2, 2 * half), np.nan, np.float32)
        room[..., :past, :] = rng.standard_normal(room[..., :past, :].shape)
        k, v = np.concatenate([room[..., :past, :], [k, v]], axis=-2)
        cache = tuple(room) if past or rng.random() < 0.5 else None
        shown = maybe(rng, rearranged(rng, rng.random((batch, past + length)) < 0.8))
        expected = reference.attention(q, k, v, key_mask=shown, causal=causal)

        projected = before_a_guard_page(every.reshape(batch, length, -1))
        out = kernels.self_attention(projected, heads, groups, causal, shown, turns, cache, past)
        assert_close(out, expected.swapaxes(1, 2).reshape(batch, length, -1), atol=1e-5)
        if cache:
            assert_close(room[..., :-2, :], np.stack([k, v]))
            assert np.isnan(room[..., -2:, :]).all()
