"""Recurrent layers, bags and spectra: padding, names, 16 bits, and what they refuse."""

import pickle

import numpy as np
import pytest

import dimtensor as dt
from conftest import Batch, Seq
from dimtensor import nn
from tests.autograd.finite_differences import check_gradients
from tests.table.row import call

recurrent = pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU])


def hidden(state):
    return state[0] if isinstance(state, tuple) else state


@recurrent
def test_a_row_gives_what_it_gives_alone_wherever_its_padding_is(kind):
    layer = kind(3, 4, 2, bidirectional=True)
    mask = np.array([[1, 1, 0, 0], [0, 1, 1, 1], [1, 0, 1, 0], [0, 0, 0, 0]], bool)
    x = dt.where(dt.asarray(mask)[..., None], dt.random.randn(4, 4, 3), np.nan)
    with dt.Tape() as tape:
        y, state = layer(x, mask=dt.asarray(mask))
        loss = y.sum() + hidden(state).sum()
    grads = tape.gradients(loss)
    assert all(dt.isfinite(grads[weight]).all() for weight in layer.parameters())
    assert not y[dt.asarray(~mask)].any() and not hidden(state)[:, 3].any()
    for row, real in enumerate(map(dt.asarray, mask[:3])):
        alone, last = layer(x[row][real][None])
        np.testing.assert_allclose(y[row][real], alone[0], atol=1e-6)
        np.testing.assert_allclose(hidden(state)[:, row], hidden(last)[:, 0], atol=1e-6)


@recurrent
def test_a_sequence_may_come_in_pieces(kind):
    layer, x, state, pieces = kind(3, 4, 2), dt.random.randn(2, 5, 3), None, []
    for t in range(5):
        y, state = layer(x[:, t : t + 1], state)
        pieces.append(y)
    np.testing.assert_allclose(dt.concat(pieces, axis=1), layer(x)[0], atol=1e-6)


@recurrent
def test_the_whole_layer_has_its_gradient(kind):
    layer = kind(3, 2, 2, bidirectional=True).astype(dt.float64)
    x = np.random.default_rng(0).normal(size=(2, 4, 3))
    assert check_gradients(lambda x: hidden(layer(x)[1]), call(x))


class Hidden(dt.Dim): ...


@recurrent
def test_names_survive_with_and_without_data(kind):
    layer, x = kind(3, Hidden(4), 2), dt.zeros((Batch(2), Seq(5), 3))
    y, state = layer(x)
    assert repr(y.dims) == "(Batch(2), Seq(5), Hidden(4))"
    assert repr(hidden(state).dims) == "(Const(2), Batch(2), Hidden(4))"
    assert repr(layer(x, state)[0].dims) == repr(y.dims)
    assert repr(dt.infer_shape(layer, dt.spec((Batch, Seq, 3)))[0].dims[:2]) == "(Batch, Seq)"


@recurrent
def test_it_is_the_same_compiled_pickled_and_in_16_bits(kind):
    layer, x = kind(3, 4, 2, bidirectional=True).astype(dt.float16), dt.random.randn(2, 5, 3)
    found = [layer(x)[0], pickle.loads(pickle.dumps(layer))(x)[0]]
    compiled = dt.compile(layer.astype(dt.float32))
    for y in [*found, compiled(x)[0], compiled(x)[0]]:
        np.testing.assert_allclose(y, layer(x)[0], atol=1e-6, strict=True)


X, IDS = dt.zeros((2, 5, 3)), dt.asarray([0, 1, 2])
REFUSED = {
    "input_size differ, 3 and 4": lambda: nn.GRU(4, 2)(X),
    r"the axes \(batch, length, input_size\)": lambda: nn.GRU(3, 2)(X[0]),
    "the state's and the layer's layers differ": lambda: nn.GRU(3, 4)(X, dt.zeros((2, 1, 4))),
    r"the state must have the axes": lambda: nn.GRU(3, 4)(X, dt.zeros((2, 4))),
    "the state must be a pair": lambda: nn.LSTM(3, 4)(X, dt.zeros((2, 2, 4))),
    "the mask must be a BoolTensor": lambda: nn.GRU(3, 4)(X, mask=dt.ones((2, 5))),
    "the mask's and the layer's batch": lambda: nn.GRU(3, 4)(X, mask=dt.ones((1, 5)) > 0),
    "at least one step": lambda: nn.LSTM(3, 4)(X[:, :0]),
    "batch_first must be True": lambda: nn.LSTM(3, 4, batch_first=False),
    "num_layers must be at least 1": lambda: nn.LSTM(3, 4, 0),
    "offsets must start at 0": lambda: nn.EmbeddingBag(3, 2)(IDS, dt.asarray([1, 2])),
    "and ascend": lambda: nn.EmbeddingBag(3, 2)(IDS, dt.asarray([0, 2, 1])),
    "at most the number of ids": lambda: nn.EmbeddingBag(3, 2)(IDS, dt.asarray([0, 4])),
    "without offsets, ids must have": lambda: nn.EmbeddingBag(3, 2)(IDS),
    "the id 2 is out of range": lambda: nn.EmbeddingBag(2, 2)(IDS[None]),
    "are for mode='sum'": lambda: nn.EmbeddingBag(3, 2)(IDS[None], None, dt.ones((1, 3))),
    "axis 2 must be even, not 3": lambda: nn.GLU()(X),
    "for mode='bilinear', the input must have": lambda: nn.Upsample(4, mode="bilinear")(X),
    "the window's size and n_fft differ": lambda: dt.stft(X, 4, window=dt.ones(3)),
    "the signal has 3 samples": lambda: dt.stft(X, 4, center=False),
    "hop_length must be at least 1": lambda: dt.stft(X, 2),
}


@pytest.mark.parametrize("message", REFUSED)
def test_misuse_is_refused(message):
    with pytest.raises((ValueError, TypeError, IndexError), match=message):
        REFUSED[message]()


def test_a_flag_may_be_an_int():
    assert dt.stft(dt.zeros(20), 8, 4, center=0, return_complex=0).shape == (5, 4, 2)
    assert nn.EmbeddingBag(3, 2, include_last_offset=1)(IDS, dt.asarray([0, 3])).shape == (1, 2)


@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
@pytest.mark.parametrize("dtype", [dt.float16, dt.float32, dt.float64])
def test_bags_of_many_sizes(mode, dtype):
    bag = nn.EmbeddingBag(5, 3, mode=mode, padding_idx=-1, include_last_offset=True).astype(dtype)
    ids = np.random.default_rng(0).integers(5, size=60)
    edges, table = [0, 0, 3, 6, 6, 7, 10, 30, 50, 50], np.asarray(bag.weight, float)
    bags = [table[part[part != 4]] for part in np.split(ids, edges)[1:-1]]
    expected = [getattr(rows, mode)(axis=0) if len(rows) else np.zeros(3) for rows in bags]
    found = bag(dt.asarray(ids), dt.asarray(edges))
    assert found.dtype == np.promote_types(dtype, np.float32)
    np.testing.assert_allclose(found, expected, atol=1e-5)
