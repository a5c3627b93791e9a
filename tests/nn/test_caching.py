import copy

import numpy as np
import pytest

import dimtensor as dt
from conftest import Batch, Seq
from dimtensor import nn


def noise(*shape):
    return dt.random.normal(size=shape)


def filled():
    cache, keys = nn.KVCache(), noise(Batch(2), 3, 4, 5)
    cache.append(keys, keys)
    return cache, keys


def held(cache):
    nothing = dt.zeros((2, 3, 0, 5))
    return cache.append(nothing, nothing)[0].tolist()


def test_appending_copies_only_when_the_room_doubles():
    cache, keys, values = nn.KVCache(), noise(1, 2, 500, 3), noise(1, 2, 500, 4)
    steps = [cache.append(keys[:, :, i : i + 1], values[:, :, i : i + 1]) for i in range(500)]
    assert len({np.asarray(k).ctypes.data for k, _ in steps}) <= 6
    for length in (1, 17, 500):
        np.testing.assert_array_equal(steps[length - 1][0], keys[:, :, :length])
        np.testing.assert_array_equal(steps[length - 1][1], values[:, :, :length])


def test_capacity_is_reserved_at_once():
    cache, step = nn.KVCache(capacity=100), noise(1, 1, 1, 1)
    steps = [cache.append(step, step)[0] for _ in range(100)]
    assert np.shares_memory(np.asarray(steps[0]), np.asarray(steps[-1]))


@pytest.mark.parametrize(
    ("keys", "values", "message"),
    [
        ((1, 3, 1, 5), (1, 3, 1, 5), "the batches differ, Batch=2 and 1"),
        ((Seq(2), 3, 1, 5), (2, 3, 1, 5), "the batches differ, Batch=2 and Seq=2"),
        ((2, 3, 1, 5), (2, 1, 1, 5), "the heads differ"),
        ((2, 3, 2, 5), (2, 3, 1, 5), "the lengths differ"),
        ((2, 3, 1, 5), (2, 3, 1, 1), "the head sizes differ"),
        ((3, 1, 5), (3, 1, 5), "must have the axes"),
    ],
)
def test_what_does_not_fit_is_refused(keys, values, message):
    cache, before = filled()
    with pytest.raises(dt.ShapeError, match=message):
        cache.append(dt.zeros(keys), dt.zeros(values))
    with pytest.raises(TypeError, match="both must be float32"):
        cache.append(before.astype(dt.float64), before.astype(dt.float64))
    assert held(cache) == before.tolist()


def test_truncating_and_copying_leave_earlier_results_alone():
    cache, keys = filled()
    twin = copy.copy(cache)
    ours, _ = cache.append(keys + 1, keys)
    twin.append(keys + 2, keys)
    cache.truncate(4)
    cache.append(keys + 3, keys)
    assert ours.tolist() == dt.concat([keys, keys + 1], axis=2).tolist()
    assert held(cache) == dt.concat([keys, keys + 3], axis=2).tolist()
    cache.truncate()
    assert cache.append(noise(1, 1, 1, 1), noise(1, 1, 1, 1))[0].shape == (1, 1, 1, 1)


def test_gradients_flow_through_a_cache():
    attention, x = nn.MultiheadAttention(4, 2), noise(2, 3, 4)

    def gradient(run):
        with dt.Tape() as tape:
            loss = run()[:, -1].sum()
        return tape.gradients(loss)[attention.in_proj_weight]

    def in_two_steps():
        cache = nn.KVCache()
        attention(x[:, :2], cache=cache)
        return attention(x[:, 2:], cache=cache)

    np.testing.assert_allclose(gradient(in_two_steps), gradient(lambda: attention(x)), atol=1e-5)


STEPS = [slice(0, 3), slice(3, 4), slice(4, 6)]


@pytest.mark.parametrize("interleaved", [False, True])
def test_cached_attention_is_the_uncached(interleaved):
    rotary = nn.RotaryEmbedding(4, interleaved=interleaved)
    attention = nn.MultiheadAttention(16, 4, num_kv_heads=2, rotary=rotary)
    x, cache = noise(2, 6, 16), nn.KVCache()
    pieces = [attention(x[:, step], causal=True, cache=cache) for step in STEPS]
    np.testing.assert_allclose(dt.concat(pieces, axis=1), attention(x, causal=True), atol=1e-5)


def test_rotary_notices_positions_that_change_in_place():
    rotary, x, positions = nn.RotaryEmbedding(2), noise(1, 1, 2, 2), dt.asarray([0, 1])
    rotary(x, positions)
    positions += 3
    np.testing.assert_allclose(rotary(x, positions), nn.RotaryEmbedding(2)(x, 3))


def test_cached_decoding_is_the_uncached():
    decoder = nn.Transformer(8, 2, 0, 2, 8).eval().decoder
    x, memory = noise(2, 6, 8), noise(2, Seq(5), 8)
    masks = {"causal": True, "memory_key_mask": memory[..., 0] > 0}
    caches = {name: [nn.KVCache(), nn.KVCache()] for name in ("caches", "memory_caches")}
    pieces = [decoder(x[:, step], memory, **masks, **caches) for step in STEPS]
    np.testing.assert_allclose(dt.concat(pieces, axis=1), decoder(x, memory, **masks), atol=1e-5)
    assert [cache.length for cache in caches["memory_caches"]] == [5, 5]
    with pytest.raises(ValueError, match="a cache of its own"):
        decoder(x, memory, caches=[nn.KVCache()] * 2)


def only_queries(layer):
    def project(part, x):
        assert part == 0, "the memory is projected again"
        return nn.MultiheadAttention._project_one(layer, part, x)

    return project


@pytest.mark.parametrize("change", ["a write", "a norm", "an adapter", "another layer"])
def test_a_memory_cache_follows_its_weights(change):
    layer, cache = nn.MultiheadAttention(8, 2, k_norm=nn.RMSNorm(4)), nn.KVCache()
    x, memory, lora = noise(2, 1, 8), noise(2, 5, 8), nn.LoRA(layer, "v_proj")
    layer(x, memory, memory_cache=cache)
    changed = {"a norm": layer.k_norm.weight, "an adapter": lora.parameters()[1]}
    if change == "another layer":
        layer = nn.MultiheadAttention(8, 2)
    else:
        changed.get(change, layer.in_proj_weight)[...] += 0.5
    np.testing.assert_allclose(layer(x, memory, memory_cache=cache), layer(x, memory), atol=1e-5)


def test_a_memory_cache_passes_gradients_on_whenever_it_was_filled():
    layer, cache = nn.MultiheadAttention(8, 2), nn.KVCache()
    x, memory = noise(2, 1, 8), noise(2, 5, 8)

    def gradient(cache):
        with dt.Tape() as tape:
            own = memory.copy()
            loss = layer(x, memory, memory_cache=cache).sum()
            loss = loss + layer(x, own, memory_cache=cache).sum()
            own[0] = 1.0
            loss = loss + layer(x, own, memory_cache=cache).sum()
            layer._project_one = only_queries(layer) if cache else layer._project_one
            loss = loss + layer(2 * x, own, memory_cache=cache).sum()
            del layer._project_one
            loss = loss + layer(x, memory, memory_cache=cache).sum()
        return tape.gradients(loss)[layer.in_proj_weight]

    layer(x, memory, memory_cache=cache)
    for _ in ("before any tape", "on an earlier tape"):
        np.testing.assert_allclose(gradient(cache), gradient(None), atol=1e-5)


@pytest.mark.parametrize("change", ["another", "refilled", "shorter", "longer", "other batch"])
def test_a_memory_cache_follows_its_memory(change):
    layer, cache = nn.TransformerDecoderLayer(8, 2, 8).eval(), nn.KVCache()
    memory = noise(2, 5, 8)
    layer(noise(2, 1, 8), memory, memory_cache=cache)
    if change == "refilled":
        memory[1, 3] = 2.0
    memory = {
        "another": noise(2, 5, 8),
        "shorter": memory[:, :3],
        "longer": dt.concat([memory, noise(2, 2, 8)], axis=1),
        "other batch": noise(3, 5, 8),
    }.get(change, memory)
    x = noise(memory.shape[0], 1, 8)
    np.testing.assert_allclose(layer(x, memory, memory_cache=cache), layer(x, memory), atol=1e-5)
    expected = layer(x, memory)
    layer.multihead_attn._project_one = only_queries(layer.multihead_attn)
    np.testing.assert_allclose(layer(x, memory, memory_cache=cache), expected, atol=1e-5)


def test_a_failed_call_leaves_every_cache_as_it_was():
    encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(4, 2, 4), 2)
    x, caches = noise(2, 3, 4), [nn.KVCache(), nn.KVCache()]
    encoder(x, caches=caches)
    with pytest.raises(dt.ShapeError, match="key_mask"):
        encoder.layers[0].self_attn(x, key_mask=dt.ones((2, 3), dtype=dt.bool), cache=caches[0])
    encoder.layers[1].linear2 = nn.Linear(5, 4)
    with pytest.raises(dt.ShapeError, match="linear"):
        encoder(x, caches=caches)
    assert [cache.length for cache in caches] == [3, 3]


def test_attention_drops_weights_only_in_training():
    attention, x = nn.MultiheadAttention(4, 2, dropout=1.0, num_kv_heads=1), noise(2, 3, 4)
    assert not np.asarray(attention(x)).any()
    assert np.asarray(attention.eval()(x)).all()


def test_a_cache_is_read_and_reordered():
    cache, keys = filled()
    before = cache.keys
    assert repr(before.dims) == repr((Batch(2), *keys.dims[1:2], dt.dyn(4), keys.dims[3]))
    cache.reorder([1, 0])
    assert type(cache.values.dims[0]) is Batch
    cache.reorder(dt.asarray([1, 1, 0]))
    cache.append(step := noise(3, 3, 1, 5), step)
    assert cache.values.tolist() == dt.concat([keys[dt.asarray([0, 0, 1])], step], axis=2).tolist()
    assert before.tolist() == keys.tolist()
    with pytest.raises(IndexError):
        cache.reorder([3])
    with pytest.raises(TypeError, match="rows must be ints"):
        cache.reorder([True, False, True])
    assert cache.keys.shape == (3, 3, 5, 5)
    with pytest.raises(ValueError, match="it is empty"):
        _ = nn.KVCache().keys


@pytest.mark.parametrize("apart", [False, True])
def test_cross_attention_projects_its_memory_once(apart):
    layer = nn.MultiheadAttention(8, 2, kdim=6, head_dim=3, k_norm=nn.RMSNorm(3))
    x, key, cache, rows = noise(2, 1, 8), noise(2, 5, 6), nn.KVCache(), dt.asarray([1, 1, 0])
    memory = [key, noise(2, 5, 6)] if apart else [key]
    layer(x, *memory, memory_cache=cache)
    memory[-1][0, 0] = 3.0
    expected = layer(x, *memory)
    np.testing.assert_allclose(layer(x, *memory, memory_cache=cache), expected, atol=1e-6)
    layer._project_one = only_queries(layer)
    cache.reorder(rows)
    found = layer(x[rows], *(m[rows] for m in memory), memory_cache=cache)
    np.testing.assert_allclose(found, expected[rows], atol=1e-6)
