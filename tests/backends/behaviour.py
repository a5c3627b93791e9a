"""What holds on every library. A test module imports these, and supplies the `device` fixture."""

import copy
import pickle

import numpy as np
import pytest

import dimtensor as dt
from dimtensor import nn
from dimtensor.models import GPT2, Bert, Llama
from tests.backends.table import nothing_computed, placed
from tests.models import tiny


class Batch(dt.Dim): ...


class Seq(dt.Dim): ...


def values(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


def assert_close(x, expected, device, tolerance=1e-4):
    assert x.device == dt.zeros((), device=device).device
    np.testing.assert_allclose(np.asarray(x), np.asarray(expected), rtol=tolerance, atol=tolerance)


def test_an_array_stays_in_its_library(device):
    raw = dt.asarray(values(2, 3), device=device).unwrap()
    x = dt.asarray(raw)
    assert x.unwrap() is raw
    assert (x.dtype, x.dims) == (dt.float32, (2, 3))
    assert type((x + 1).unwrap()) is type(raw)
    assert type(x > 0) is dt.BoolTensor
    assert_close(dt.asarray([raw, raw]), [values(2, 3)] * 2, device)
    assert x.to_device(x.device) is x
    for back in (x.to_device("cpu"), dt.asarray(raw, device="cpu")):
        assert_close(back, values(2, 3), "cpu")
        assert type(back.unwrap()) is np.ndarray
    for clone in (copy.deepcopy(x), pickle.loads(pickle.dumps(x)), dt.array(raw)):
        clone[0] = 7.0
        assert_close(clone[1], values(2, 3)[1], device)
    assert_close(x, values(2, 3), device)
    assert f"device={x.device!r}" in repr(x)
    assert (x[0, 0].item(), float(x[0, 0]), x.tolist()[0][0]) == (values(2, 3)[0, 0],) * 3


def test_moving_copies(device):
    data = values(3)
    x = dt.asarray(data).to_device(device)
    data[:] = 0
    x.to_device("cpu")[...] = 1.0
    assert_close(x, values(3), device)


def test_names_and_errors_are_the_same(device):
    def fault(device):
        x = dt.zeros((Batch(2), Seq(2), 3), device=device)
        assert repr((x @ dt.ones((3, 5), device=device)).dims) == "(Batch(2), Seq(2), Const(5))"
        with nothing_computed(device), pytest.raises(dt.ShapeError) as caught:
            x + x.swapaxes(0, 1)
        return str(caught.value)

    assert fault(device) == fault("cpu")


def test_a_mix_is_refused_with_the_way_to_move(device):
    here, there = dt.ones((2, 2)), dt.ones((2, 2), device=device)
    here + here, there + there  # the cached answers for the same shapes must not serve
    for mix in (
        lambda: here + there,
        lambda: there @ np.ones((2, 2), np.float32),
        lambda: dt.concat([there, here]),
        lambda: there[dt.asarray([0])],
        lambda: here.__iadd__(there),
        lambda: nn.Linear(2, 2)(there),
        lambda: nn.KVCache().append(here[None, None], there[None, None]),
    ):
        with pytest.raises(TypeError, match=rf'different devices.*to_device\("{there.device}"\)'):
            mix()
    with pytest.raises(TypeError, match=r"bare array of .* dt\.asarray"):
        there + there.unwrap()


KEYS = [
    np.s_[::-1, 1, ::-2],
    np.s_[None, ..., 9:1:-1],
    np.s_[[2, -1], :, [0, 3]],
    np.s_[:, [[1], [0]], [4, -5, 2]],
    np.s_[1, ::-1, [3, 0]],
    np.s_[:, None, [1, 2], 0],
    np.s_[..., [], :],
]


@pytest.mark.parametrize("key", KEYS, ids=str)
def test_indexing_is_numpys(device, key):
    data = values(4, 3, 5)
    x = placed(data, device)
    with nothing_computed(device):
        picked = x[key]
    assert_close(picked, data[key], device)
    data[key] = new = values(*data[key].shape, seed=1)
    x[key] = placed(new, device)
    assert_close(x, data, device)


def test_writes_reach_all_who_hold_the_tensor(device):
    x = dt.arange(4.0, device=device)
    alias, before = x.detach(), x + 0
    x += 1
    x[1:] = x[:-1]
    x[x > 2] = -1.0
    assert_close(alias, [1, 1, 2, -1], device)
    assert_close(before, [0, 1, 2, 3], device)


def test_corners_where_libraries_differ_from_numpy(device):
    x = dt.asarray([1.0, 2.0, np.inf, np.nan, np.nan, np.nan, np.nan], device=device)
    for side in ("left", "right"):
        expected = np.searchsorted(np.asarray(x), np.asarray(x), side)
        assert_close(dt.searchsorted(x, x, side=side), expected, device)
    assert dt.median(x[1:3]).item() == dt.median(x[2:3]).item() == np.inf
    x[0], x[1] = x[1], x[0]
    assert x[:2].tolist() == [2, 1]
    whole = dt.asarray([7, 0], device=device)
    with np.errstate(divide="ignore"):
        assert ((7 // whole).tolist(), (whole % 0).tolist()) == ([1, 0], [0, 0])
    with pytest.raises(ValueError, match="negative integer powers"):
        np.asarray(whole**-1)


@pytest.mark.parametrize("index", [3, -4])
def test_an_index_out_of_range_raises(device, index):
    x, bad = dt.ones((3, 3), device=device), dt.asarray([0, index], device=device)

    def assigned():
        y = x.copy()
        y[bad] = 0.0
        return y

    for pick in (
        lambda: x[index],
        lambda: x[bad],
        lambda: x[0, [0, index]],
        assigned,
        lambda: dt.take(x, bad, axis=1),
        lambda: dt.take_along_axis(x, bad[None], axis=1),
        lambda: dt.one_hot(bad, 3),
        lambda: nn.Embedding(3, 2).to_device(device)(bad),
        lambda: nn.cross_entropy(x[:2], bad),
    ):
        with pytest.raises(IndexError, match="out of range") as caught:
            np.asarray(pick())  # on Dask, computing finds it
        assert isinstance(caught.value, dt.ShapeError)


def test_what_is_masked_out_stays_out_of_attention(device):
    q, k, v = values(2, 4, 3, 8), values(2, 2, 5, 8, seed=1), values(2, 2, 5, 8, seed=2)
    keep = np.array([[True, True, False, True, True], [False] * 5])

    def check(**options):
        moved = {n: placed(o, device) if type(o) is np.ndarray else o for n, o in options.items()}
        found = dt.attention(*(placed(x, device) for x in (q, k, v)), **moved)
        assert_close(found, dt.attention(*map(dt.asarray, (q, k, v)), **options), device)

    check(key_mask=keep, causal=True)
    k[0, :, 2], v[0, :, 2] = np.nan, np.inf
    check(key_mask=keep, causal=True)
    check()  # and a NaN that is attended to comes through
    q[1, 0, 0, 0] = np.nan
    check()


@pytest.mark.parametrize("cls", [GPT2, Llama, Bert])
def test_a_model_moves_with_one_call(device, cls, tmp_path):
    kind = cls.__name__.lower()
    model = cls.from_pretrained(tiny.write(tmp_path, kind))
    weights, ids = model.parameters(), [[5, 36, 0, 11]]
    assert model.to_device(device) is model
    assert list(map(id, model.parameters())) == list(map(id, weights))
    with nothing_computed(device):
        result = model(dt.asarray(ids, device=device))
    assert_close(result[0], tiny.expected(kind, ids[0]), device, 1e-3)
    assert_close(model.to_device("cpu")(dt.asarray(ids)), result, "cpu", 1e-3)


class Layers(nn.Module):
    """Those that make tensors of their own."""

    def __init__(self):
        self.positions, self.dropout = nn.SinusoidalPositions(4), nn.Dropout(0.5)
        self.attention = nn.MultiheadAttention(4, 2, 0.5, rotary=nn.RotaryEmbedding(2))
        self.batch_norm, self.group_norm = nn.BatchNorm1d(3), nn.GroupNorm(1, 3)

    def __call__(self, x):
        y = self.attention(self.dropout(self.positions(x)), causal=True)
        return self.group_norm(self.batch_norm(y))


def test_tensors_made_inside_layers_follow_the_input(device, tmp_path):
    def run(model, device):
        dt.random.seed(0)
        return model(dt.asarray(values(2, 3, 4), device=device))

    model = Layers()
    moved = copy.deepcopy(model).to_device(device)
    assert_close(run(moved, device), run(model, "cpu"), device)
    nn.save(moved, tmp_path / "model.safetensors")
    loaded = Layers().to_device(device)
    nn.load(loaded, tmp_path / "model.safetensors")
    for name, x in loaded.state_dict().items():
        assert_close(x, model.state_dict()[name], device)


def test_a_window_experts_and_adapters(device):
    def run(device):
        dt.random.seed(0)
        layers = nn.MultiheadAttention(4, 2, window=2), nn.MixtureOfExperts(4, 4, 2, 1)
        model, x = nn.Sequential(*layers).to_device(device), values(1, 3, 4)
        lora = nn.LoRA(model, ["q_proj", "up_proj"], rank=1)
        with dt.Tape() as tape:
            loss = model(dt.asarray(x, device=device)).sum()
        dt.optim.SGD(lora.parameters(), lr=1.0).step(tape.gradients(loss))
        lora.merge()
        return model(dt.asarray(x, device=device))

    assert_close(run(device), run("cpu"), device)


def test_compile_and_infer_shape(device):
    model = Layers().eval()

    def function(x):
        y = model(x) + dt.arange(x.shape[2], device=x.device)
        return (y - y.mean(axis=-1, keepdims=True)) @ y.mT * 2 + 1

    compiled, x = dt.compile(function), dt.asarray(values(2, 3, 4))
    expected = function(x)
    assert_close(compiled(x), expected, "cpu")
    model.to_device(device)
    for _ in range(2):
        assert_close(compiled(x.to_device(device)), expected, device)
    with pytest.raises(TypeError, match="different devices"):
        compiled(x)
    for given in (x.to_device(device), dt.spec((2, 3, 4))):
        found = dt.infer_shape(function, given)
        assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
        assert found.device == x.to_device(device).device
    widened = dt.infer_shape(dt.argmax, x.to_device(device))
    assert widened.dtype == dt.argmax(x.to_device(device)).dtype
