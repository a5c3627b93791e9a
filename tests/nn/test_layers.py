import math

import ml_dtypes
import numpy as np
import pytest

import dimtensor as dt
from conftest import Batch, Seq
from dimtensor import nn
from dimtensor.ops.neural.windows import Window


class Width(dt.Dim): ...


class Hidden(dt.Dim): ...


def tokens(batch=2, length=3):
    return dt.random.normal(size=(Batch(batch), Seq(length), Width(4)))


def images(batch=2):
    return dt.random.normal(size=(Batch(batch), Width(4), 6, 6))


ON_TOKENS = [
    lambda: nn.Linear(Width(4), Width(4)),
    lambda: nn.LayerNorm(Width(4)),
    lambda: nn.RMSNorm(Width(4)),
    lambda: nn.Bias1d(Width(4), 0.5),
    lambda: nn.SwiGLU(Width(4), Hidden(6)),
    lambda: nn.MultiheadAttention(Width(4), 2, num_kv_heads=1, rotary=nn.RotaryEmbedding(2)),
    lambda: nn.TransformerEncoderLayer(Width(4), 2, Hidden(6)).eval(),
]
ON_IMAGES = [
    lambda: nn.Conv2d(Width(4), Width(4), 3, padding=1),
    lambda: nn.ConvTranspose2d(Width(4), Width(4), 1),
    lambda: nn.BatchNorm2d(Width(4)).eval(),
    lambda: nn.GroupNorm(2, Width(4)),
    lambda: nn.PReLU(Width(4)),
    lambda: nn.Bias2d(Width(4), 0.5),
]
weighted = pytest.mark.parametrize(
    ("build", "data"), [*((b, tokens) for b in ON_TOKENS), *((b, images) for b in ON_IMAGES)]
)


@weighted
@pytest.mark.parametrize("batch", [0, 1, 2])
def test_names_survive(build, data, batch):
    x = data(batch)
    assert repr(build()(x).dims) == repr(x.dims)


@weighted
def test_another_name_is_refused_at_the_same_size(build, data):
    x = data()
    renamed = x.realize(tuple(Hidden(4) if dim.name == "Width" else dim for dim in x.dims))
    with pytest.raises(dt.ShapeError, match="Hidden=4 and Width=4"):
        build()(renamed)


@weighted
def test_a_wrong_dtype_names_the_fix(build, data):
    with pytest.raises(TypeError, match=r"is float64, but .* is float32.*x.astype\(dt.float32\)"):
        build()(data().astype(dt.float64))
    with pytest.raises(TypeError, match="floats, not int data; convert it with astype"):
        build()(data().astype(dt.int32))


@weighted
@pytest.mark.parametrize("half", [np.float16, ml_dtypes.bfloat16])
def test_16_bit_weights_compute_in_float32(build, data, half):
    layer, x = build().astype(half), data()
    found = layer(x)
    assert found.dtype == dt.float32
    assert all(weight.dtype == half for weight in layer.parameters())
    np.testing.assert_allclose(found, layer.astype(dt.float32)(x), atol=1e-5)


def test_a_16_bit_table_gives_float32_rows():
    assert nn.Embedding(3, 2).astype(dt.float16)(dt.asarray([1])).dtype == dt.float32


@pytest.mark.parametrize("bad", [-1, 5, 2**40])
def test_an_id_out_of_range_is_named(bad):
    with pytest.raises(IndexError, match=f"the id {bad} is out of range for a table of 5 rows"):
        nn.Embedding(5, 2)(dt.asarray([[0, bad]]))


def test_a_scalar_setting_is_broadcast():
    assert nn.BatchNorm1d(2, scale=dt.asarray(3.0)).weight.tolist() == [3, 3]
    assert nn.LayerNorm(2, shift=dt.asarray([1.0, 2.0])).bias.tolist() == [1, 2]
    assert repr(nn.PReLU(Width(2), dt.asarray([0.5])).weight.dims) == "(Width(2),)"


def test_bias_layers_add_along_their_axis():
    shift = dt.asarray([1.0, 2.0])
    assert nn.Bias1d(2, shift)(dt.ones((1, 2))).tolist() == [[2, 3]]
    assert nn.Bias2d(2, shift)(dt.ones((1, 2, 1, 2))).tolist() == [[[[2, 2]], [[3, 3]]]]


REFUSED = {
    r"init: \(3,\) does not broadcast to \(2,\)": lambda: nn.PReLU(2, dt.ones(3)),
    r"scale: \(1, 2\) does not broadcast": lambda: nn.RMSNorm(2, scale=dt.ones((1, 2))),
    "out_features: a size cannot be negative": lambda: nn.Linear(2, -1),
    "embed_dim 768 is not divisible by num_heads 7": lambda: nn.MultiheadAttention(768, 7),
    "num_heads 4 is not divisible by num_kv_heads 3": lambda: nn.MultiheadAttention(
        8, 4, num_kv_heads=3
    ),
    "rotary was made for 2": lambda: nn.MultiheadAttention(8, 2, rotary=nn.RotaryEmbedding(2)),
    "head_dim must be even": lambda: nn.RotaryEmbedding(3),
    "in_channels 3 is not divisible by groups 2": lambda: nn.Conv2d(3, 4, 1, groups=2),
    "Conv2d: stride must be at least 1": lambda: nn.Conv2d(1, 1, 1, (1, 0)),
    "one size, or 2 of them, not 3": lambda: nn.MaxPool2d((1, 2, 3)),
    "needs stride 1 and an odd kernel": lambda: nn.Conv1d(1, 1, 4, padding="same"),
    "batch differ, 3 and 1": lambda: nn.SinusoidalPositions(2)(
        dt.ones((1, 1, 2)), dt.zeros((3, 1), dtype=dt.int64)
    ),
    "either size or scale_factor": lambda: nn.Upsample(),
    "the window spans 7, but the padded input only 6": lambda: nn.Conv2d(4, 1, 7)(images()),
    "more than half the kernel": lambda: nn.MaxPool2d(2, padding=2)(images()),
    "output_padding must be less": lambda: nn.ConvTranspose2d(4, 1, 1, 1, 0, 1)(images()),
    "channels come second": lambda: nn.Conv2d(6, 1, 1)(images()),
    r"the axes \(batch, channels, height, width\)": lambda: nn.BatchNorm2d(3)(tokens()),
    r"the axes \(batch, length, width\)": lambda: nn.MultiheadAttention(4, 2)(tokens()[0]),
    "more than one value for each channel": lambda: nn.BatchNorm1d(2)(dt.ones((1, 2))),
    "features differ, Width=4 and 5": lambda: nn.LayerNorm(5, elementwise_affine=False)(tokens()),
    "the layers must keep the shape": lambda: nn.Residual(nn.Linear(4, 1))(tokens()),
    "in link 1 of Sequential, Linear": lambda: nn.Sequential(nn.relu, nn.Linear(5, 1))(tokens()),
}


@pytest.mark.parametrize("message", REFUSED)
def test_a_wrong_shape_names_its_cause(message):
    with pytest.raises(dt.ShapeError, match=message):
        REFUSED[message]()


def test_other_mistakes_name_their_cause():
    with pytest.raises(TypeError, match="ids must be integers"):
        nn.Embedding(5, 2)(dt.zeros(3))
    with pytest.raises(TypeError, match=r"write nn.ReLU\(\)"):
        nn.Sequential(nn.ReLU)
    with pytest.raises(TypeError, match="must hold floats"):
        nn.SinusoidalPositions(4)(tokens().astype(dt.int64))
    with pytest.raises(TypeError, match="a layer made with rotary="):
        nn.MultiheadAttention(4, 2)(tokens(), positions=3)
    with pytest.raises(ValueError, match="'none' or 'tanh'"):
        nn.gelu(dt.zeros(3), "fast")
    with pytest.raises(ValueError, match="from 0 to 1"):
        nn.Dropout(1.5)


def test_dropout_is_seeded_scaled_and_off_in_eval():
    layer, x = nn.Dropout(0.25), dt.ones(4000)
    dt.random.seed(0)
    with dt.Tape() as tape:
        tape.watch(x)
        y = layer(x)
        loss = y.sum()
    assert np.unique(y).tolist() == pytest.approx([0, 4 / 3])
    assert (y == 0).mean().item() == pytest.approx(0.25, abs=0.03)
    assert tape.gradients(loss)[x].tolist() == y.tolist()
    dt.random.seed(0)
    assert layer(x).tolist() == y.tolist() != layer(x).tolist()
    assert layer.eval()(x) is x


def test_dropout_of_16_bits_rounds_once():
    x = dt.arange(1, 200).astype(dt.float16)
    y, expected = np.asarray(nn.dropout(x, 0.1)), (np.arange(1, 200) / 0.9).astype(np.float16)
    np.testing.assert_array_equal(y[y != 0], expected[y != 0], strict=True)


def test_dropout2d_drops_whole_channels():
    dt.random.seed(0)
    assert set(np.asarray(nn.Dropout2d()(dt.ones((4, 8, 2, 2))).sum(axis=(2, 3))).flat) == {0, 8}


def test_sinusoidal_positions_follow_the_paper():
    found = nn.SinusoidalPositions(5)(dt.ones((1, 2, 5)), positions=70000)
    for position, i in np.ndindex(2, 5):
        wave = (math.cos if i % 2 else math.sin)((70000 + position) / 10000 ** (i // 2 * 2 / 5))
        assert found[0, position, i].item() == pytest.approx(1 + wave, abs=1e-6)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("dtype", [dt.float32, dt.float64])
@pytest.mark.parametrize(
    "function", [nn.gelu, lambda x: nn.gelu(x, "tanh"), nn.relu, nn.silu, nn.softplus, nn.mish]
)
def test_activations_are_stable_far_from_zero(function, dtype):
    x = dt.asarray([-1e30, 1e30, math.nan], dtype=dtype)
    with dt.Tape() as tape:
        tape.watch(x)
        y = function(x)
        loss = y[:2].sum()
    np.testing.assert_allclose(y.detach(), [0, 1e30, math.nan], rtol=1e-6)
    assert tape.gradients(loss)[x][:2].tolist() == [0, 1]


def test_windows_scatter_without_writing_in_place():
    window, rng = Window((5, 6), (2, 3), (2, 1), 1, (1, 2)), np.random.default_rng(0)
    parts = [rng.normal(size=(2, *window.places)) for _ in window.taps]
    on_tensors = window.scatter(dt, map(dt.asarray, parts))
    np.testing.assert_allclose(on_tensors, window.scatter(np, parts))


@weighted
def test_shapes_are_inferred_without_touching_the_state(build, data):
    layer, x = build().train(), data()
    before = {name: value.tolist() for name, value in layer.state_dict().items()}
    assert repr(dt.infer_shape(layer, dt.spec(x.dims)).dims) == repr(x.dims)
    assert {name: value.tolist() for name, value in layer.state_dict().items()} == before
