"""`spec`, `infer_shape` and `nn.summary`."""

import functools
import math
import tracemalloc

import numpy as np
import pytest

import dimtensor as dt
from dimtensor import models, nn


class Batch(dt.Dim): ...


class Seq(dt.Dim): ...


class Width(dt.Dim): ...


X = dt.spec((Batch, Seq, 768))
IDS = dt.spec((Batch, Seq), dtype=dt.int64)
SIZES = {"vocab_size": 11, "hidden_size": 16, "num_attention_heads": 4, "num_hidden_layers": 2}
SIZES["max_position_embeddings"] = 8


def inferred(function, *specs, **options):
    return repr(dt.infer_shape(function, *specs, **options).shape)


def test_a_spec_has_a_shape_dims_and_a_dtype():
    assert X.shape == X.dims == (Batch, Seq, 768)
    assert X.shape != (Seq, Batch, 768)
    assert (X.dtype, X.ndim, X.dims[0].name) == (dt.float32, 3, "Batch")
    assert isinstance(IDS, dt.IntTensor)
    with pytest.raises(dt.ShapeError, match="spec: a size cannot be negative"):
        dt.spec((-1,))
    with pytest.raises(dt.TraceError, match="only a shape and a dtype"):
        X + 1


def test_broadcasts_branches_that_rejoin_scalars_and_several_outputs():
    def function(x, y, scale, axis):
        left, right = dt.split(x * scale + y, 2, axis=-1)
        joined = dt.concat([left, right], axis=1)
        return {"sum": joined.sum(axis=axis), "best": (joined.argmax(axis=-1), 3)}

    result = dt.infer_shape(function, X, dt.spec((Seq, 1), dtype=dt.float64), 0.5, axis=0)
    assert repr(result) == (
        "{'sum': spec((2*Seq, 384), dtype=float64), 'best': (spec((Batch, 2*Seq), dtype=int64), 3)}"
    )


def test_arithmetic_on_sizes():
    def heads(x):
        b, s, d = x.shape
        return x.reshape(b, s, 4, d // 4)[:, 1:] / math.sqrt(d) * d**-0.5

    assert inferred(heads, dt.spec((Batch, Seq, Width))) == "(Batch, Seq-1, 4, Width/4)"


def test_named_results_keep_their_fields():
    result = dt.infer_shape(dt.linalg.svd, dt.spec((Batch, 5, 3)), full_matrices=False)
    assert (result.U.shape, result.S.shape) == ((Batch, 5, 3), (Batch, 3))


def test_a_size_that_depends_on_data_is_fresh():
    def kept(x):
        return x[x[:, 0] > 0], x[x[:, 1] > 0]

    first, second = dt.infer_shape(kept, dt.spec((Batch, 3)))
    assert repr(first.shape) == "(Dyn, 3)"
    assert first.shape[0] == first.shape[0] != second.shape[0]
    assert inferred(lambda x: dt.add(*kept(x)), dt.spec((Batch, 3))) == "(Dyn, 3)"


@pytest.mark.parametrize("read", [bool, float, np.asarray, dt.Tensor.item, dt.Tensor.tolist])
def test_reading_a_value_is_refused(read):
    with pytest.raises(dt.TraceError, match=r"values .* are needed"):
        dt.infer_shape(lambda x: read(x.sum()), X)


def test_branches_on_sizes():
    def bounded(x):
        if x.shape[1] > 1024:
            raise ValueError("too long")
        return x

    assert inferred(bounded, X) == "(Batch, Seq, 768)"
    with pytest.raises(ValueError, match="too long"):
        dt.infer_shape(bounded, dt.spec((2, 2000)))
    with pytest.raises(dt.TraceError, match="depends on whether 4 < Seq"):
        dt.infer_shape(lambda x: x if x.shape[1] > 4 else x[0], X)
    with pytest.raises(dt.TraceError, match="size Seq is needed"):
        dt.infer_shape(lambda x: range(x.shape[1]), X)


@pytest.mark.parametrize(
    "asks",
    [
        lambda x: x.shape[1] / 2 > 4,
        lambda x: x.shape[1] ** 0.5 < x.shape[0],
        lambda x: x.shape[1] % 2,
        lambda x: x.shape[1] % 3 == 1,
        lambda x: x[x > 0].shape[0] == 0,
    ],
)
def test_a_question_that_either_answer_fits_is_not_guessed(asks):
    with pytest.raises(dt.TraceError, match="depends on whether"):
        dt.infer_shape(lambda x: x if asks(x) else x[0], X)
    assert inferred(lambda x: x if asks(x) else -x, X) == "(Batch, Seq, 768)"


def test_sizes_through_floats_and_lists():
    assert inferred(lambda x: dt.zeros(math.ceil(x.shape[1] / 2)), X) == "((Seq+1)//2,)"
    assert inferred(lambda x: dt.zeros(round(x.shape[1] * 0.15)), X) == "(Dyn,)"
    assert inferred(lambda x: dt.zeros(abs(x.shape[1] - x.shape[0])), X) == "(Dyn,)"
    assert inferred(lambda x: x[[0, 1]] + dt.asarray([[1.0]]), X) == "(2, Seq, 768)"
    with pytest.raises(dt.TraceError, match="through a float"):
        dt.infer_shape(lambda x: int(math.sqrt(x.shape[1])), X)


def test_positions():
    assert inferred(nn.SinusoidalPositions(768), X, 5) == "(Batch, Seq, 768)"
    assert inferred(nn.RotaryEmbedding(8), dt.spec((Batch, 2, Seq, 8))) == "(Batch, 2, Seq, 8)"


def test_a_mismatch_names_the_layer():
    class Net(nn.Module):
        def __init__(self):
            self.layers = [nn.Linear(768, 10), nn.Linear(12, 3)]

        def __call__(self, x):
            return self.layers[1](self.layers[0](x))

    net = Net()
    for function in (net, lambda x: net(x)):
        with pytest.raises(dt.ShapeError, match=r"\(Batch, Seq, 10\).*\(in Net.layers.1\)"):
            dt.infer_shape(function, X)
    with pytest.raises(dt.ShapeError, match="Batch and Seq"):
        dt.infer_shape(lambda x: x + x.swapaxes(0, 1), X)


def test_a_layer_built_with_a_named_size_fixes_that_size():
    layer = nn.MultiheadAttention(Width(8), 2)
    assert inferred(layer, dt.spec((Batch, Seq, Width))) == "(Batch, Seq, 8)"


def test_nothing_is_allocated_drawn_or_written():
    model = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.Dropout(0.5))
    before = dt.random.get_state(), repr(model.state_dict())
    tracemalloc.start()
    shape = dt.infer_shape(model, dt.spec((1000, 3, 1000, 1000))).shape
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert shape == (1000, 4, 998, 998)
    assert peak < 2**20
    assert (dt.random.get_state(), repr(model.state_dict())) == before


@pytest.mark.parametrize(
    "build",
    [
        lambda: models.GPT2(models.GPT2Config(**SIZES)),
        lambda: models.Bert(models.BertConfig(**SIZES, intermediate_size=24)),
        lambda: models.Llama(models.LlamaConfig(**SIZES, intermediate_size=24)),
    ],
    ids=["GPT2", "Bert", "Llama"],
)
def test_the_models(build):
    model, ids = build().eval(), dt.ones((Batch(2), Seq(5)), dtype=dt.int64)
    real = model(ids)
    assert dt.infer_shape(model, IDS).shape == (Batch, Seq, real.shape[-1])
    assert dt.infer_shape(model, IDS, key_mask=dt.spec((Batch, Seq), dtype=dt.bool)).ndim == 3
    assert repr(dt.infer_shape(model, ids).dims) == repr(real.dims)
    compiled = dt.compile(model)
    for ids in (
        dt.ones((Batch(2), Seq(5)), dtype=dt.int64),
        dt.ones((Batch(1), Seq(7)), dtype=int),
    ):
        dt.testing.assert_close(compiled(ids), model(ids))


def test_summary_of_a_llama_of_70_billion_parameters():
    config = models.LlamaConfig(
        vocab_size=128256,
        hidden_size=8192,
        num_attention_heads=64,
        num_key_value_heads=8,
        num_hidden_layers=80,
        intermediate_size=28672,
        max_position_embeddings=8192,
        tie_word_embeddings=False,
    )
    with nn.uninitialized():
        model = models.Llama(config)
    table = nn.summary(model, dt.spec((1, 100), dtype=dt.int64))
    assert table.parameters == 70_553_706_496  # as published for Llama 3 70B
    assert table.parameter_bytes == 4 * table.parameters
    matrices = table.parameters - 128256 * 8192
    assert table.flops == pytest.approx(2 * 100 * matrices, rel=0.01)
    assert sum(layer.kind == "Block" for layer in table.layers) == 80


def test_summary_counts_a_convolution_and_escapes_names_in_html():
    class Net(nn.Module):
        def __init__(self):
            self.layers = {"<b>": nn.Conv2d(3, 5, 2, bias=False)}

        def __call__(self, x):
            return self.layers["<b>"](x)

    table = nn.summary(Net(), dt.spec((7, 3, 4, 4)))
    assert table.flops == 2 * (7 * 5 * 3 * 3) * (3 * 2 * 2)
    assert "layers.<b>: Conv2d" in str(table) and "(7, 5, 3, 3)" in str(table)
    assert "layers.&lt;b&gt;" in table._repr_html_()


def test_a_model_is_left_as_it_was():
    ramp = functools.cache(lambda n: dt.arange(n, dtype=dt.float32))

    class Net(nn.Module):
        def __init__(self):
            self.mean, self.steps, self.masks, self.seen = dt.ones(3), 0, {}, []

        def __call__(self, x):
            self.mean = self.mean + x
            self.steps += 1
            self.seen.append(x)
            self.last = x
            return self.mean * self.masks.setdefault(3, dt.ones(3)) + ramp(3)

    net = Net()
    for look in (dt.infer_shape, nn.summary, lambda net, x: dt.infer_shape(lambda: net(x))):
        look(net, dt.spec((3,)))
        assert (net.steps, net.masks, net.seen, hasattr(net, "last")) == (0, {}, [], False)
    assert net(dt.ones(3)).tolist() == [2, 3, 4]


def test_no_tensor_is_lost_and_specs_can_be_collected():
    layer, cache, state, seen = nn.MultiheadAttention(4, 2), nn.KVCache(), {"h": dt.ones(4)}, []
    layer(dt.ones((1, 2, 4)), cache=cache)

    def step(x):
        state["h"] = layer(x, cache=cache)
        seen.append(x)

    dt.infer_shape(step, dt.spec((1, 1, 4)))
    assert (cache.length, state["h"].tolist(), len(seen)) == (2, [1] * 4, 1)
    assert np.isfinite(np.asarray(layer(dt.ones((1, 1, 4)), cache=cache))).all()


@pytest.mark.parametrize("root", [math.sqrt, np.sqrt, lambda s: math.sqrt(s / 2)])
def test_a_branch_on_a_float_that_is_made_from_a_size(root):
    x = dt.spec((Batch, 3))
    assert dt.infer_shape(lambda x: x if root(x.shape[0]) > 4 else -x, x).shape == (Batch, 3)
    for function in (
        lambda x: x[0] if root(x.shape[0]) > 4 else x,
        lambda x: x[0] if root(x.shape[0]) < 4 else x,
    ):
        with pytest.raises(dt.TraceError, match="depends on"):
            dt.infer_shape(function, x)
