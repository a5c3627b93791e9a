"""Self-attention's one kernel agrees with the way through the ops."""

import inspect
import itertools

import numpy as np
import pytest

import dimtensor as dt
from dimtensor import kernels, nn


class Batch(dt.Dim): ...


class Seq(dt.Dim): ...


class Other(dt.Dim): ...


def outcome(call):
    try:
        return call()
    except (dt.ShapeError, TypeError) as error:
        return str(error)


def assert_both_ways_agree(call, monkeypatch):
    direct = [outcome(call) for _ in range(3)]  # the first of each case goes through the ops
    by_ops = inspect.unwrap(nn.MultiheadAttention._attend)
    monkeypatch.setattr(nn.MultiheadAttention, "_attend", by_ops)
    expected = outcome(call)
    monkeypatch.undo()
    for found in direct:
        if isinstance(expected, str):
            assert found == expected
        else:
            assert repr(found.dims) == repr(expected.dims)
            np.testing.assert_allclose(found, expected, atol=1e-5)
    return expected


@pytest.mark.parametrize("size", [int, dt.dyn])
@pytest.mark.parametrize("groups", [1, 2, 4])
@pytest.mark.parametrize("turned", [False, True])
def test_with_and_without_a_cache(size, groups, turned, monkeypatch):
    dt.random.seed(0)
    rotary = nn.RotaryEmbedding(size(6)) if turned else None
    layer = nn.MultiheadAttention(size(24), size(4), num_kv_heads=size(groups), rotary=rotary)
    x = dt.random.normal(0.0, 1.0, (Batch(3), Seq(7), 24))
    for causal, mask in itertools.product([False, True], [None, x[..., 0] > -1]):

        def whole(causal=causal, mask=mask):
            return layer(x, causal=causal, key_mask=mask)

        def in_steps(causal=causal, mask=mask):
            cache = nn.KVCache()
            for start, stop in (0, 4), (4, 5), (5, 7):
                seen = None if mask is None else mask[:, :stop]
                y = layer(x[:, start:stop], causal=causal, key_mask=seen, cache=cache)
            return y

        for call in whole, in_steps:
            assert not isinstance(assert_both_ways_agree(call, monkeypatch), str)


@pytest.mark.parametrize("argument", ["key_mask", "positions"])
@pytest.mark.parametrize(
    "dims", [(Other(3), 7), (3, Other(7)), (Seq(3), Batch(7)), (3, 6), (2, 7), (3, 7, 1)]
)
def test_a_wrong_argument_is_refused_in_the_same_words(argument, dims, monkeypatch):
    layer = nn.MultiheadAttention(24, 4, rotary=nn.RotaryEmbedding(6))
    x, dtype = dt.ones((Batch(3), Seq(7), 24)), dt.bool if argument == "key_mask" else dt.int64
    layer(x, **{argument: dt.ones(x.dims[:2], dtype=dtype)})
    wrong = {argument: dt.ones(dims, dtype=dtype)}
    assert isinstance(assert_both_ways_agree(lambda: layer(x, **wrong), monkeypatch), str)


@pytest.mark.parametrize("batches", [*itertools.permutations([Batch(2), 2, dt.dyn(2)], 2)])
def test_the_batch_is_named_as_the_cache_names_it(batches, monkeypatch):
    layer = nn.MultiheadAttention(24, 4)

    def in_steps():
        cache = nn.KVCache()
        return [layer(dt.ones((batch, 1, 24)), cache=cache) for batch in batches][-1]

    assert_both_ways_agree(in_steps, monkeypatch)


def test_a_call_that_raises_late_adds_nothing_to_the_cache():
    layer, cache = nn.MultiheadAttention(24, 4), nn.KVCache()
    x = dt.random.normal(size=(Batch(3), 5, 24))
    out_proj, layer.out_proj = layer.out_proj, nn.Linear(7, 24)
    with pytest.raises(dt.ShapeError):
        layer(x[:1, :2], cache=cache)
    layer.out_proj = out_proj
    layer(x[:, :3], causal=True, cache=cache)  # still empty, so it takes another batch
    with pytest.raises(KeyError), nn.KVCache.transaction(cache):
        layer(x[:, 3:] * 9, causal=True, cache=cache)
        raise KeyError
    assert repr(cache) == "KVCache(keys: (Batch=3, 4, 3, 6))"
    found = layer(x[:, 3:], causal=True, cache=cache)
    np.testing.assert_allclose(found, layer(x, causal=True)[:, 3:], atol=1e-5)


def test_a_cache_that_holds_an_empty_append_can_be_reset():
    cache, nothing, keys = nn.KVCache(), dt.zeros((2, 2, 0, 4)), dt.zeros((3, 2, 1, 4))
    cache.append(nothing, nothing)
    cache.truncate()
    assert cache.append(keys, keys)[0].shape == keys.shape


@pytest.mark.skipif(kernels.path() == "portable", reason="needs the native kernels")
def test_each_step_of_padded_decoding_takes_the_kernel(monkeypatch):
    layer = nn.MultiheadAttention(24, 4, rotary=nn.RotaryEmbedding(6))
    x, cache, calls, kernel = dt.ones((2, 1, 24)), nn.KVCache(), [], kernels.self_attention
    monkeypatch.setattr(
        kernels, "self_attention", lambda *a, **k: calls.append(1) or kernel(*a, **k)
    )
    for length in range(1, 8):
        calls.clear()
        layer(x, cache=cache, key_mask=dt.ones((2, dt.dyn(length)), dtype=dt.bool))
        assert calls or length <= 2
    with pytest.raises(dt.ShapeError, match="key_mask"):
        layer(x, cache=cache, key_mask=dt.ones((2, dt.dyn(7)), dtype=dt.bool))
    with pytest.raises(dt.ShapeError, match="KVCache"):
        layer(dt.ones((3, 1, 24)), cache=cache)
    assert cache.length == 7


@pytest.mark.parametrize(
    "settings",
    [
        {"window": 3},
        {"scale": 1.0},
        {"head_dim": 10, "out_bias": False},
        {"q_norm": nn.RMSNorm(6, scale=2.0), "k_norm": nn.LayerNorm(6, shift=dt.arange(6.0))},
        {"k_norm": nn.RMSNorm(6, scale=dt.arange(6.0)), "rotary": nn.RotaryEmbedding(6)},
    ],
    ids=lambda settings: next(iter(settings)),
)
def test_the_kernel_follows_every_setting(settings, monkeypatch):
    layer = nn.MultiheadAttention(24, 4, num_kv_heads=2, **settings)
    x = dt.random.randn(Batch(2), 7, 24)
    nn.MultiheadAttention(24, 4, num_kv_heads=2)(x)  # whose case must not be taken for the same

    def in_steps():
        cache = nn.KVCache()
        return dt.concat([layer(x[:, i : i + 1], cache=cache) for i in range(7)], axis=1)

    whole = assert_both_ways_agree(lambda: layer(x, causal=True), monkeypatch)
    np.testing.assert_allclose(assert_both_ways_agree(in_steps, monkeypatch), whole, atol=1e-5)
