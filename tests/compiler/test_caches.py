"""A compiled step with `KVCache`s, beside the same step run as written."""

import copy
import gc
import math
import pickle
import signal
import weakref

import numpy as np
import pytest

import dimtensor as dt
from dimtensor import kernels, models, nn
from dimtensor.compiler import automatic

NATIVE = kernels.path() != "portable"
RNG = np.random.default_rng(0)


def normal(*shape):
    return dt.asarray(RNG.standard_normal(shape, np.float32))


def graphs_of(compiled):
    return [runner for entry in compiled._entries for runner in entry.replays.values() if runner]


def runs_of(compiled):
    return [run for runner in graphs_of(compiled) for run in runner.runs]


def assert_alike(found, wanted):
    assert (found.dtype, repr(found.dims)) == (wanted.dtype, repr(wanted.dims))
    np.testing.assert_allclose(found, wanted, rtol=1e-4, atol=1e-5)


def assert_same_caches(ours, theirs):
    for a, b in zip(ours, theirs, strict=True):
        assert a.length == b.length
        if a.length:
            assert_alike(a.keys, b.keys)
            assert_alike(a.values, b.values)


def decode(step, inputs=lambda length, count: (), caches=2, counts=(3, *[1] * 24)):
    """Checks a text that outgrows the room of the caches, and gives the compiled step."""
    compiled = dt.compile(step)
    ours, theirs = ([nn.KVCache() for _ in range(caches)] for _ in range(2))
    for count in counts:
        x, more = normal(2, count, 32), inputs(ours[0].length, count)
        assert_alike(compiled(x, ours, *more), step(x, theirs, *more))
        assert_same_caches(ours, theirs)
    return compiled


def two_layers(**options):
    layers = [nn.MultiheadAttention(32, 4, **options).eval() for _ in range(2)]

    def step(x, caches, key_mask=None):
        for layer, cache in zip(layers, caches, strict=True):
            x = x + layer(x, cache=cache, causal=True, key_mask=key_mask)
        return x

    return step


def heads(x):
    return nn.split_heads(x, 4)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"num_kv_heads": 2, "rotary": nn.RotaryEmbedding(8)},
        {"window": 5, "q_norm": nn.RMSNorm(8), "k_norm": nn.RMSNorm(8)},
    ],
)
def test_one_graph_and_one_native_call_serve_a_whole_text(options):
    compiled = decode(two_layers(**options))
    assert len(graphs_of(compiled)) == 2  # the prompt, and a token
    assert [run.declined for run in runs_of(compiled)] == [0] * NATIVE


def test_a_mask_may_grow_with_the_cache():
    real = RNG.random((2, 40)) > 0.3
    compiled = decode(two_layers(), lambda past, count: [dt.asarray(real[:, : past + count])])
    assert len(graphs_of(compiled)) == 2
    assert [run.declined for run in runs_of(compiled)] == [0] * NATIVE


TABLE = normal(40, 32)


def by_formula(x, caches):
    past, count = caches[0].length, x.shape[1]
    q = heads(x + TABLE[past : past + count])
    k, v = caches[0].append(q * 2, heads(x))
    visible = dt.arange(k.shape[2]) <= dt.arange(past, past + count)[:, None]
    return nn.merge_heads(dt.softmax(dt.where(visible, q @ k.mT / 3, -1e9)) @ v)


def last_few(x, caches):
    k, v = caches[0].append(heads(x), heads(x))
    return dt.attention(heads(x), k[:, :, -6:], v[:, :, -6:])


def branches(x, caches):
    k, v = caches[0].append(heads(x), heads(x))
    return dt.attention(heads(x), k, v) * (2 if caches[0].length % 3 == 0 else caches[0].length)


def every_other(x, caches):
    k, _ = caches[0].append(heads(x), heads(x))
    return k[:, :, ::2].reshape(2, -1) * 2


def twice_through_one(x, caches):
    for _ in range(2):
        x = nn.merge_heads(dt.attention(heads(x * 2), *caches[0].append(heads(x), heads(x + 1))))
    return x


def reads_before_and_after(x, caches):
    before = caches[0].values.sum() if caches[0].length else 0.0
    y = dt.attention(heads(x), *caches[0].append(heads(x), heads(x)))
    return y + before + caches[0].keys.mean()


def in_a_transaction(x, caches):
    with nn.KVCache.transaction(*caches):
        return dt.attention(heads(x), *caches[0].append(heads(x), heads(x)))


@pytest.mark.parametrize(
    ("step", "most_traces"),
    [
        (by_formula, 2),
        (last_few, 2),
        (branches, 4),
        (every_other, 8),
        (twice_through_one, 2),
        (reads_before_and_after, 2),
        (in_a_transaction, 2),
    ],
)
def test_layers_of_ones_own(step, most_traces):
    compiled = decode(step, caches=1)
    assert 2 <= len(compiled._entries) <= most_traces
    assert any(entry.reused for entry in compiled._entries)


def test_a_position_may_be_given_as_a_dim():
    def step(x, caches, past):
        return dt.attention(heads(x + TABLE[past:][:1]), *caches[0].append(heads(x), heads(x)))

    compiled = decode(step, lambda past, _: [dt.dyn(past)], caches=1)
    assert len(graphs_of(compiled)) <= 4


def counts_up(x, caches):
    caches[0].append(heads(x), heads(x))
    return sum(x * i for i in range(caches[0].length))


def truncates(x, caches):
    k, _ = caches[0].append(heads(x), heads(x))
    caches[0].truncate(min(caches[0].length, 4))
    return k.sum(axis=2)


def tags(x, caches):
    caches[0].tag = 1
    return caches[0].append(heads(x), heads(x))[0]


@pytest.mark.parametrize(
    ("step", "reason"),
    [(counts_up, "plain number"), (truncates, "truncates a KVCache"), (tags, "sets an attribute")],
)
def test_what_cannot_be_replayed_runs_as_written(step, reason):
    decode(step, caches=1)
    cache = nn.KVCache()
    cache.append(*[heads(normal(2, 3, 32))] * 2)
    assert reason in dt.compile(step).graph(normal(2, 1, 32), [cache])
    assert cache.length == 3


def test_caches_of_other_lengths_batches_and_owners_get_their_own_answers():
    step = two_layers(rotary=nn.RotaryEmbedding(8))
    compiled = dt.compile(step)
    for batch, lengths in [(2, (4, 4)), (2, (9, 9)), (2, (4, 7)), (3, (5, 5)), (2, (0, 3))] * 2:
        ours = [nn.KVCache(), nn.KVCache()]
        for cache, length in zip(ours, lengths, strict=True):
            if length:
                cache.append(*[heads(normal(batch, length, 32))] * 2)
        theirs = list(map(copy.copy, ours))
        for pick in [(0, 1), (0, 1), (0, 0), (1, 0), (0, 1)]:
            x = normal(batch, 1, 32)
            assert_alike(compiled(x, [ours[i] for i in pick]), step(x, [theirs[i] for i in pick]))
            assert_same_caches(ours, theirs)


class Remembering(nn.Module):
    def __init__(self):
        self.attention, self.cache = nn.MultiheadAttention(32, 4), nn.KVCache()

    def __call__(self, x, other=None):
        x = self.attention(x, cache=self.cache)
        return x if other is None else self.attention(x, cache=other)


def test_a_cache_that_a_module_holds():
    twin = copy.deepcopy(model := Remembering())
    compiled, others = dt.compile(model), (nn.KVCache(), nn.KVCache())
    for step in range(16):
        if step == 5:
            model.cache.truncate(2), twin.cache.truncate(2)
        if step == 8:
            model.cache, twin.cache = nn.KVCache(), nn.KVCache()
        given = (None, None) if step < 11 else others if step < 14 else (model.cache, twin.cache)
        x = normal(2, 1, 32)
        assert_alike(compiled(x, given[0]), twin(x, given[1]))
        assert_same_caches([model.cache], [twin.cache])
    assert any(entry.reused for entry in compiled._entries)


def test_what_was_read_from_a_cache_stays_as_it_was():
    compiled, caches = decode(two_layers()), [nn.KVCache(64), nn.KVCache(64)]
    for _ in range(4):
        compiled(normal(2, 1, 32), caches)
    keys, fork = caches[0].keys, list(map(copy.copy, caches))
    before = np.array(keys)
    caches[0].truncate(2), caches[1].truncate(2)
    for _ in range(4):
        compiled(normal(2, 1, 32), caches), compiled(normal(2, 1, 32), fork)
    np.testing.assert_array_equal(keys, before)
    np.testing.assert_array_equal(fork[0].keys[:, :, :4], before)


def test_gradients_flow_through_a_cache_under_a_tape():
    step, xs = two_layers(), [normal(2, 1, 32) for _ in range(4)]

    def gradient(function):
        caches = [nn.KVCache(), nn.KVCache()]
        with dt.Tape() as tape:
            tape.watch(xs[0])
            loss = [function(x, caches) for x in xs][-1].sum()
        return tape.gradients(loss)[xs[0]]

    assert_alike(gradient(decode(step)), gradient(step))


def llama(**options):
    sizes = {"hidden_size": 32, "intermediate_size": 48, "max_position_embeddings": 24}
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2}
    config = models.LlamaConfig(vocab_size=50, num_hidden_layers=2, **sizes, **heads, **options)
    return models.Llama(config).eval()


def gpt2():
    sizes = {"hidden_size": 32, "num_attention_heads": 4, "max_position_embeddings": 24}
    return models.GPT2(models.GPT2Config(vocab_size=50, num_hidden_layers=2, **sizes)).eval()


@pytest.mark.parametrize("make", [llama, gpt2, lambda: nn.quantize(llama())])
@pytest.mark.parametrize("padded", [False, True])
def test_a_decoder_up_to_its_context_length(make, padded):
    model = make()
    compiled, ours, theirs = dt.compile(model), model.new_cache(), model.new_cache()
    ids, mask = dt.asarray(RNG.integers(0, 50, (2, 25))), dt.asarray([[0, 1, 1], [1, 1, 1]]) > 0
    for cache in ours, theirs:
        model(ids[:, :3], key_mask=mask if padded else None, cache=cache)
    for i in range(3, 24):
        if i == 9:
            with pytest.raises(IndexError, match="out of range"):
                compiled(dt.asarray([[0], [50]]), cache=ours)
        step = dt.asarray(np.array(ids[:, i : i + 1]))
        assert_alike(compiled(step, cache=ours), model(step, cache=theirs))
    assert len(compiled._entries) == 1 and len(runs_of(compiled)) == NATIVE
    with pytest.raises(dt.ShapeError, match="past the context length of 24"):
        compiled(step, cache=ours)
    assert_same_caches(ours._layers, theirs._layers)
    assert ours.length == 24


@pytest.fixture
def soon(monkeypatch):
    monkeypatch.setattr(automatic, "CALLS_BEFORE", 2)


def unaided(model, prompts, **options):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(automatic, "_is_idle", lambda: False)
        return model.generate(prompts, max_new_tokens=12, eos_token_id=(), **options)


@pytest.mark.parametrize("make", [llama, gpt2, lambda: llama(sliding_window=4)])
@pytest.mark.parametrize("options", [{}, {"temperature": 1.0, "seed": 1}, {"num_beams": 2}])
def test_generate_compiles_its_step_and_gives_the_same_tokens(soon, make, options):
    model = make()
    for prompts in [[1, 2, 3]], [[4], [5, 6, 7]], [[8, 9]]:
        found = model.generate(prompts, max_new_tokens=12, eos_token_id=(), **options)
        assert found == unaided(model, prompts, **options)
    if NATIVE:
        assert runs_of(*model._automatic.compiled.values())


def test_generate_sees_each_change_to_the_model(soon):
    model = llama()

    def flip():
        model.blocks[0].mlp.down_proj.weight[...] *= -30

    def replace():
        model.head = nn.Linear(32, 50)

    for change in lambda: None, flip, replace, model.blocks.reverse, lambda: nn.quantize(model):
        change()
        assert model.generate([[1]], max_new_tokens=12, eos_token_id=()) == unaided(model, [[1]])


def test_generate_keeps_a_models_side_effects_and_its_reads_of_values(soon):
    class Counting(models.Llama):
        calls = 0

        def transform(self, ids, *rest):
            self.calls += 1
            return super().transform(ids, *rest)

    class Peeking(models.Llama):
        def transform(self, ids, *rest):
            return super().transform(ids, *rest) * (-1 if int(ids.max()) % 2 else 1)

    counting, peeking = Counting(llama().config), Peeking(llama().config)
    counting.generate([[1]], max_new_tokens=12, eos_token_id=())
    assert counting.calls == 12
    assert peeking.generate([[1]], max_new_tokens=12, eos_token_id=()) == unaided(peeking, [[1]])


def test_a_model_that_has_generated_is_copied_and_freed_as_before(soon):
    model = llama()
    tokens = model.generate([[1]], max_new_tokens=12, eos_token_id=())
    for other in copy.copy(model), copy.deepcopy(model), pickle.loads(pickle.dumps(model)):
        other.head = nn.Linear(32, 50)
        assert other.generate([[1]], max_new_tokens=12, eos_token_id=()) == unaided(other, [[1]])
    assert model.generate([[1]], max_new_tokens=12, eos_token_id=()) == tokens
    gc.collect()
    model = llama()
    gc.disable()
    try:
        model.generate([[1]], max_new_tokens=12, eos_token_id=())
        weight = weakref.ref(model.blocks[0].mlp.up_proj.weight)
        del model
        assert weight() is None
    finally:
        gc.enable()


def test_a_stream_sees_a_change_between_two_steps(soon):
    def tokens(model, change):
        cache = model.new_cache()
        steps = model.stream([[1, 2]], max_new_tokens=20, eos_token_id=(), cache=cache)
        found = [int(next(steps)[0]) for _ in range(10)]
        change(model, cache)
        return found + [int(x[0]) for x in steps]

    def replace(model, cache):
        model.norm = nn.LayerNorm(32, eps=10.0)
        model.norm.bias[...] = dt.arange(32.0)

    def negate(model, cache):
        model.blocks[1].mlp_norm.eps = -1e-9
        model.head.weight[...] *= -1

    original = llama()
    for change in replace, negate, lambda _, cache: cache.truncate(3):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(automatic, "_is_idle", lambda: False)
            wanted = tokens(copy.deepcopy(original), change)
        assert tokens(copy.deepcopy(original), change) == wanted


def test_a_decoders_cache_as_the_first_release_pickled_it():
    model, ids = llama(), dt.asarray([[0, 2, 3], [4, 5, 6]])
    mask, cache = ids > 0, model.new_cache()
    model(ids, key_mask=mask, cache=cache)
    old = models.DecoderCache.__new__(models.DecoderCache)
    layers = copy.deepcopy(cache._layers)
    old.__setstate__({"_layers": layers, "_ids": [ids[:, :2], ids[:, 2:]], "_key_mask": mask})
    assert old.length == 3
    assert_alike(model(ids[:, 1:], cache=old), model(ids[:, 1:], cache=cache))


def test_a_subclass_changes_what_it_appends_once():
    class Scaled(nn.KVCache):
        def append(self, keys, values):
            return super().append(keys * 2, values)

    for step in by_formula, twice_through_one:
        compiled, ours, theirs = dt.compile(step), [Scaled()], [Scaled()]
        for _ in range(6):
            x = normal(2, 1, 32)
            assert_alike(compiled(x, ours), step(x, theirs))
            assert_same_caches(ours, theirs)
        assert any(entry.reused for entry in compiled._entries)


def test_a_step_may_return_its_caches():
    step = two_layers()

    def returning(x, caches=None):
        caches = caches or [nn.KVCache(), nn.KVCache()]
        return step(x, caches), caches

    compiled, ours, theirs = dt.compile(returning), None, None
    for _ in range(6):
        x, given = normal(2, 1, 32), ours
        (found, ours), (wanted, theirs) = compiled(x, ours), returning(x, theirs)
        assert_alike(found, wanted)
        assert_same_caches(ours, theirs)
        assert given is None or [*map(id, given)] == [*map(id, ours)]
    assert any(entry.reused for entry in compiled._entries)
    model = llama()
    compiled, cache = dt.compile(lambda x, c: (model(x, cache=c), c)), model.new_cache()
    assert compiled(dt.asarray([[1]]), cache)[1] is cache and cache.length == 1


def test_a_step_that_reads_values_runs_as_written():
    step = two_layers()
    decode(lambda x, caches: x * int(dt.argmax(step(x, caches))), counts=[1] * 4)


def test_a_draw_whose_size_follows_the_length_is_made_once():
    def step(x, cache):
        cache.append(x, x)
        return dt.random.randn(cache.length // 3 + 1)

    def draws(function):
        dt.random.seed(0)
        cache = nn.KVCache()
        return [function(dt.ones((1, 1, 1, 2)), cache).tolist() for _ in range(12)]

    assert draws(dt.compile(step)) == draws(step)


LOWER = dt.tril(dt.ones((40, 40))) > 0


def rows_of(table, x, k):
    return table[k.shape[2] - x.shape[1] : k.shape[2], : k.shape[2]]


@pytest.mark.parametrize(
    "scores",
    [
        lambda x, q, k: q @ k.transpose(0, 1, 3, 2) * k.shape[3] ** -0.5,
        lambda x, q, k: dt.where(rows_of(LOWER, x, k), q @ k.mT / 3, -math.inf),
        lambda x, q, k: dt.where(rows_of(TABLE, x, k)[None, None] > 2, -math.inf, q @ k.mT),
        lambda x, q, k: (q / 3) @ k.swapaxes(-1, -2) + rows_of(TABLE, x, k),
    ],
)
def test_attention_that_is_written_as_a_formula_joins_the_native_call(scores):
    def step(x, caches):
        q = heads(nn.layer_norm(x))
        q = dt.concat([-q[..., 4:], q[..., :4]], axis=-1)
        k, v = caches[0].append(q * 2, heads(x))
        return x + nn.merge_heads(dt.softmax(scores(x, q, k)) @ v)

    compiled = decode(step, caches=1, counts=(3, *[1] * 8, 2, 2, 2))
    runner = graphs_of(compiled)[0]
    assert "cached_attention" in runner.graph.listing() and "matmul" not in runner.graph.listing()
    assert [run.declined for run in runner.runs] == [0] * NATIVE


@pytest.mark.parametrize("as_bias", [False, True])
def test_a_formula_still_gives_nan_to_a_query_that_sees_no_key(as_bias):
    def step(x, caches, mask):
        k, v = caches[0].append(heads(x), heads(x))
        scores = heads(x) @ k.mT
        if as_bias:
            return dt.softmax(scores + dt.where(mask, 0.0, -math.inf)) @ v
        return dt.softmax(dt.where(mask, scores, -math.inf)) @ v

    def mask(past, count):
        return [dt.full((dt.dyn(count), dt.dyn(past + count)), past != 7)]

    compiled = decode(step, mask, caches=1, counts=(3, *[1] * 8))
    assert any("cached_attention" in x.graph.listing() for x in graphs_of(compiled))


def test_a_model_that_has_generated_lets_go_of_a_layer_that_was_replaced(soon):
    model = llama()
    model.generate([[1]], max_new_tokens=12, eos_token_id=())
    weight = weakref.ref(model.blocks[0].mlp.up_proj.weight)
    model.blocks[0] = llama().blocks[0]
    assert model.generate([[1]], max_new_tokens=12, eos_token_id=()) == unaided(model, [[1]])
    gc.collect()
    assert weight() is None
    assert not NATIVE or runs_of(*model._automatic.compiled.values())


def test_a_model_can_be_walked_while_another_thread_first_generates():
    class Meanwhile(dict):
        def items(self):
            model.extra = 1  # as `generate` keeps its traces in the model
            return super().items()

    model = llama()
    count, model.held = len(model.parameters()), Meanwhile()
    assert len(model.parameters()) == count


@pytest.mark.parametrize(("method", "given"), [("truncate", 1), ("reorder", [0, 0])])
def test_ctrl_c_changes_all_of_a_decoders_cache_or_none(monkeypatch, method, given):
    change = getattr(nn.KVCache, method)

    def interrupted(self, given):
        change(self, given)
        signal.raise_signal(signal.SIGINT)

    model = llama()
    model(dt.asarray([[1, 2, 3]]), cache=(cache := model.new_cache()))
    monkeypatch.setattr(nn.KVCache, method, interrupted)
    with pytest.raises(KeyboardInterrupt):
        getattr(cache, method)(given)
    assert len({(len(x.keys), x.length) for x in (*cache._layers, cache._tokens)}) == 1
