from typing import assert_type

import dimtensor as dt
from dimtensor import Const, Dyn, FloorDiv, Mul, Size, Sub, Tensor, nn

from typing_tests.cases.names import B, Batch, D, H, N, S

x = dt.zeros((Batch(2), 3, 28, 20))
Image = Tensor[Batch, Const[3], Const[28], Const[20]]


def convolutions(n: int, either: int | tuple[int, int]) -> None:
    conv: nn.Conv2d[Const[3], Const[8], Const[5]] = nn.Conv2d(3, 8, 5)
    assert_type(conv(x), Tensor[Batch, Const[8], Const[24], Const[16]])
    assert_type(nn.Conv2d(3, 8, 3, 2, 1)(x), Tensor[Batch, Const[8], Const[14], Const[10]])
    assert_type(nn.Conv2d(3, 8, (3, 5))(x), Tensor[Batch, Const[8], Const[26], Const[16]])
    wide = nn.Conv2d(3, 8, 3, stride=(1, 2), padding=(0, 2), dilation=2)
    assert_type(wide(x), Tensor[Batch, Const[8], Const[24], Const[10]])
    assert_type(nn.Conv2d(3, 8, 3, stride=n)(x), Tensor[Batch, Const[8], Dyn, Dyn])
    assert_type(nn.Conv2d(3, 8, 3, padding=either)(x), Tensor[Batch, Const[8], Dyn, Dyn])
    assert_type(nn.Conv2d(3, 8, (3, n))(x), Tensor[Batch, Const[8], Const[26], Dyn])
    assert_type(nn.Conv1d(3, 8, 4, stride=3)(x[:, :, 0]), Tensor[Batch, Const[8], Const[6]])
    assert_type(nn.Conv1d(3, 8, 4, padding=n)(x[:, :, 0]), Tensor[Batch, Const[8], Dyn])
    assert_type(nn.Conv2d(3, 3, (3, 5), padding="same", dilation=2)(x), Image)
    assert_type(nn.Conv1d(3, 8, 5, padding="same")(x[:, :, 0]), Tensor[Batch, Const[8], Const[20]])
    grow = nn.ConvTranspose2d(3, 8, 3, 2, 1, output_padding=(1, 0))
    assert_type(grow(x), Tensor[Batch, Const[8], Const[56], Const[39]])
    nn.Conv2d(4, 8, 3)(x)  # E: shape: In is 4 in the layer, but 3 in x
    nn.Conv2d(3, 8, 3)(x[0])  # E: shape: the ranks differ, 4 and 3
    nn.Conv2d(3, 8, 25)(x)  # E: shape: the result would have (D2+2*P2+W-D2*K2-1)//S2+1 = -4
    nn.conv2d(x, dt.zeros((8, 3, 3, 21)))  # E: shape: the window spans 21


def pools(n: int) -> None:
    assert_type(nn.MaxPool2d(2)(x), Tensor[Batch, Const[3], Const[14], Const[10]])
    assert_type(nn.MaxPool2d((2, 5))(x), Tensor[Batch, Const[3], Const[14], Const[4]])
    assert_type(nn.MaxPool2d((2, 5), 1)(x), Tensor[Batch, Const[3], Const[27], Const[16]])
    assert_type(nn.MaxPool2d(3, padding=1)(x), Tensor[Batch, Const[3], Const[10], Const[7]])
    assert_type(nn.AvgPool2d(3, (2, 1), 1)(x), Tensor[Batch, Const[3], Const[14], Const[20]])
    assert_type(nn.AvgPool2d(2, n)(x), Tensor[Batch, Const[3], Dyn, Dyn])
    assert_type(nn.MaxPool1d(4)(x[:, :, 0]), Tensor[Batch, Const[3], Const[5]])
    assert_type(nn.AvgPool1d(4, 2)(x[:, :, 0]), Tensor[Batch, Const[3], Const[9]])
    assert_type(nn.AdaptiveAvgPool2d(1)(x), Tensor[Batch, Const[3], Const[1], Const[1]])
    assert_type(nn.AdaptiveMaxPool2d((2, 7))(x), Tensor[Batch, Const[3], Const[2], Const[7]])


def reshaping(n: int) -> None:
    assert_type(nn.Upsample(scale_factor=2)(x), Tensor[Batch, Const[3], Const[56], Const[40]])
    assert_type(nn.Upsample((5, 6))(x), Tensor[Batch, Const[3], Const[5], Const[6]])
    assert_type(nn.Upsample(n)(x), Tensor[Batch, Const[3], Dyn, Dyn])
    assert_type(nn.Flatten()(x), Tensor[Batch, Const[1680]])
    assert_type(nn.Flatten(2)(x), Tensor[Batch, Const[3], Const[560]])
    assert_type(nn.Flatten(3)(x), Tensor)
    assert_type(nn.Flatten(-2)(x), Tensor)
    assert_type(nn.Flatten(n)(x), Tensor)


def channels() -> None:
    assert_type(nn.BatchNorm2d(3)(x), Tensor[Batch, Const[3], Const[28], Const[20]])
    assert_type(nn.BatchNorm1d(3)(x[:, :, 0, 0]), Tensor[Batch, Const[3]])
    assert_type(nn.PReLU()(x[0, 0, 0]), Tensor[Const[20]])
    assert_type(nn.PReLU(3, 0.1)(x[:, :, 0]), Tensor[Batch, Const[3], Const[20]])
    assert_type(nn.PReLU(3, 0.1).weight, Tensor[Const[3]])
    nn.PReLU(4)(x)  # E: shape: the features and the weight's size differ, 3 and 4
    nn.PReLU(4, dt.ones(3))  # E: shape: Slopes is 4 in num_parameters, but 3 in init
    nn.BatchNorm2d(4)(x)  # E: shape: C is 4 in the layer, but 3 in x
    nn.GroupNorm(2, 3)  # E: shape: not divisible


def generic(y: Tensor[B, D, H, S], channels: Size[D], outputs: Size[N]) -> None:
    assert_type(nn.Conv2d(channels, outputs, 3, padding=1)(y), Tensor[B, N, H, S])
    assert_type(nn.Conv2d(channels, outputs, (1, 3))(y), Tensor[B, N, H, Sub[S, Const[2]]])
    assert_type(nn.MaxPool2d((1, 2))(y), Tensor[B, D, H, FloorDiv[S, Const[2]]])
    assert_type(nn.Conv2d(channels, outputs, 7, padding="same")(y), Tensor[B, N, H, S])
    double = nn.ConvTranspose2d(channels, outputs, 4, 2, 1)
    assert_type(double(y), Tensor[B, N, Mul[Const[2], H], Mul[Const[2], S]])
    assert_type(nn.Conv2d(outputs, channels, 2, 2)(double(y)), Tensor[B, D, H, S])
    assert_type(nn.Flatten()(y), Tensor[B, Mul[D, Mul[H, S]]])


def sequences() -> None:
    features = nn.Sequential(
        nn.Conv2d(3, 8, 5),
        nn.BatchNorm2d(8),
        nn.PReLU(),
        nn.Residual(nn.Conv2d(8, 8, 3, padding=1), nn.gelu),
        nn.MaxPool2d(2),
        nn.Flatten(),
    )
    net = nn.Sequential(features, nn.Dropout(), nn.Linear(768, 10), nn.Softmax())
    assert_type(net(x), Tensor[Batch, Const[10]])
    nn.Sequential(features, nn.Linear(700, 10))(x)  # E: shape: link 1
    nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Linear(9, 2))  # E: shape: link 2
    nn.Residual(nn.Conv2d(3, 3, 3))(x)  # E: shape: dims of axis 2 differ, 28 and 26
