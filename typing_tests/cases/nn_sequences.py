from typing import assert_type

import dimtensor as dt
from dimtensor import BoolTensor, Const, Div, Dyn, IntTensor, Mul, Size, Sub, Tensor, nn

from typing_tests.cases.names import B, Batch, D, H, N, S


def recurrent(x: Tensor[B, S, D], real: BoolTensor[B, S], width: Size[D], hidden: Size[H]) -> None:
    lstm = nn.LSTM(width, hidden)
    y, (h, c) = lstm(x, mask=real)
    assert_type(y, Tensor[B, S, H])
    assert_type(c, Tensor[Const[1], B, H])
    assert_type(lstm(x[:, :1], (h, c))[0], Tensor[B, Const[1], H])
    both = nn.GRU(width, hidden, num_layers=3, dropout=0.1, bidirectional=True)
    out, last = both(x)
    assert_type(out, Tensor[B, S, Mul[Const[2], H]])
    assert_type(last, Tensor[Const[6], B, H])
    nn.init.orthogonal_(both.weight_hh_l2_reverse)
    lstm(y)  # E: shape: In is D in the layer, but H in x
    lstm(x[0])  # E: shape: the ranks differ
    lstm(x, mask=real.T)  # E: shape: B is B in x, but S in mask
    lstm(x, (h, c.swapaxes(0, 1)))  # E: shape: item 1 of hx
    both(x, h)  # E: shape: the dims differ, 6 and 1
    nn.Linear(hidden, 2)(out)  # E: shape: but 2*H in x


def either_way(x: Tensor[B, S, Const[3]], layers: int, both: bool) -> None:
    y, h = nn.GRU(3, 4, layers, bidirectional=both)(x)
    assert_type(y, Tensor[B, S, Dyn])
    assert_type(h, Tensor[Dyn, B, Const[4]])


def bags(ids: IntTensor[N], starts: IntTensor[B], rows: IntTensor[B, S], width: Size[D]) -> None:
    bag = nn.EmbeddingBag(100, width, mode="sum")
    assert_type(bag(rows), Tensor[B, D])
    assert_type(bag(ids, starts, ids * 0.5), Tensor[B, D])
    closed = nn.EmbeddingBag(100, width, include_last_offset=True)
    assert_type(closed(ids, starts), Tensor[Sub[B, Const[1]], D])
    bag(ids)  # E: shape: without offsets
    bag(rows, starts)  # E: shape: with offsets
    bag(ids, starts, starts * 0.5)  # E: shape: one weight for each id


def gates(x: Tensor[B, D, S], axis: int) -> None:
    assert_type(nn.GLU()(x), Tensor[B, D, Div[S, Const[2]]])
    assert_type(nn.GLU(dim=1)(x), Tensor[B, Div[D, Const[2]], S])
    assert_type(nn.ReLU6()(dt.rsqrt(x)), Tensor[B, D, S])
    assert_type(nn.GLU(axis)(x), Tensor)
    nn.glu(dt.zeros((2, 5)))  # E: shape: must be even


def signals(x: Tensor[B, Const[4], S], wave: Tensor[B, Const[16000]]) -> None:
    assert_type(nn.ConvTranspose1d(4, 2, 16, 8, 4)(x), Tensor[B, Const[2], Mul[Const[8], S]])
    doubled = nn.Upsample(scale_factor=2, mode="linear")
    assert_type(doubled(x), Tensor[B, Const[4], Mul[Const[2], S]])
    assert_type(nn.interpolate(x, 7, mode="linear"), Tensor[B, Const[4], Const[7]])
    spectra = dt.stft(wave, 400, 160, window=dt.hanning(401)[:-1])
    assert_type(abs(spectra), Tensor[B, Const[201], Const[101]])
    nn.ConvTranspose1d(3, 2, 4)(x)  # E: shape: In is 3 in the layer
    nn.interpolate(x, 7, mode="bilinear")  # E: shape: for mode='bilinear'
    dt.stft(wave, 400, window=dt.hanning(401))  # E: shape: differ, 401 and 400


def videos() -> None:
    x = dt.zeros((Batch(2), 3, 8, 32, 16))
    tubes = nn.Conv3d(3, 5, (2, 16, 4), stride=(2, 16, 4))
    assert_type(tubes(x), Tensor[Batch, Const[5], Const[4], Const[2], Const[4]])
    same = nn.Conv3d(3, 5, (3, 1, 5), padding="same")
    assert_type(same(x), Tensor[Batch, Const[5], Const[8], Const[32], Const[16]])
    larger = nn.Upsample(scale_factor=(1, 2, 3))
    assert_type(larger(x), Tensor[Batch, Const[3], Const[8], Const[64], Const[48]])
    tubes(x.swapaxes(1, 2))  # E: shape: but 8 in x
    tubes(x[:, :, 0])  # E: shape: the ranks differ
