import dataclasses
from dataclasses import dataclass
from typing import Generic, Self, assert_type

import dimtensor as dt
from dimtensor import Const, Div, Dyn, FloorDiv, Mul, Size, Tensor, nn
from typing_extensions import TypeVar

from typing_tests.cases.names import B, Batch, Bs, D, E, H, N, S

St = TypeVar("St", default=Const[1])
Out = TypeVar("Out", default=D)
x = dt.zeros((Batch(2), 8))


@dataclass(frozen=True)
class Config(Generic[D, H]):
    width: Size[D]
    heads: Size[H] = 4
    depth: int = 2

    @property
    def hidden(self) -> Size[Mul[Const[4], D]]:
        return 4 * self.width


class Heads(nn.Module, Generic[D, H]):
    def __init__(self, config: Config[D, H]) -> None:
        self.count = config.heads
        self.up = nn.Linear(config.width, config.hidden)

    def __call__(self, x: Tensor[B, D]) -> Tensor[B, H, Div[D, H]]:
        return x.reshape(len(x), self.count, -1)


class Block(nn.Module, Generic[D, H]):
    def __init__(self, config: Config[D, H]) -> None:
        self.heads = Heads(config)

    def __call__(self, x: Tensor[B, D]) -> Tensor[B, D]:
        return self.heads(x).reshape(x.shape)

    def again(self, x: Tensor[B, D]) -> tuple[Self, Tensor[B, D]]:
        self.heads(x.T)  # E: shape: D is D in the layer, but B in x
        assert_type(self.__call__(x), Tensor[B, D])
        return self, self(x)


class Model(nn.Module, Generic[D, H]):
    def __init__(self, config: Config[D, H]) -> None:
        self.blocks = [Block(config) for _ in range(config.depth)]

    def __call__(self, x: Tensor[B, D]) -> Tensor[B, D]:
        for block in self.blocks:
            x = block(x)
        return self.blocks[0](x)


def configs(n: int) -> None:
    assert_type(Config(8), Config[Const[8], Const[4]])
    assert_type(Config(heads=2, width=n), Config[Dyn, Const[2]])
    assert_type(Config(8).hidden, Size[Const[32]])
    assert_type(Heads(Config(8)).up.weight, Tensor[Const[32], Const[8]])
    assert_type(Model(Config(8, 2)).eval()(x), Tensor[Batch, Const[8]])
    assert_type(dataclasses.replace(Config(8), width=16), Config[Const[16], Const[4]])
    assert_type(dataclasses.replace(Config(8), depth=1), Config[Const[8], Const[4]])
    dataclasses.replace(Config(8), deep=1)  # E: call-arg: Unexpected keyword argument "deep" for "replace" of
    model = Model(Config(8, 3))  # E: shape: 8 is not divisible by 3, but Heads.__call__ has D/H
    model(x)
    Model(Config(n, 3))(x)  # E: shape: 8 is not divisible by 3
    wrong: Model[Const[8], Const[2]] = Model(Config(8, 4))  # E: shape: differ, 2 and 4
    print(wrong)


class Wide(nn.Linear[D, Mul[Const[2], D]]):
    def __init__(self, width: Size[D]) -> None:
        super().__init__(width, 2 * width)

    def __call__(self, x: Tensor[*Bs, D]) -> Tensor[*Bs, Mul[D, Const[2]]]:
        return super().__call__(x) * 2


class Miswired(nn.Linear[D, Mul[Const[2], D]]):
    def __init__(self, width: Size[D]) -> None:
        super().__init__(width, 3 * width)  # E: shape: Out is 2*D in the layer, but 3*D in out_features


class Fixed(Heads[Const[8], Const[2]]):
    def __init__(self) -> None:
        super().__init__(Config(8, 2))

    def __call__(self, x: Tensor[B, Const[8]]) -> Tensor[B, Const[2], Const[4]]:
        super().__call__(x[:, 1:])  # E: shape: D is 8 in the layer, but 7 in x
        return super().__call__(x)


class Misfit(Heads[Const[8], Const[2]]):
    def __call__(self, x: Tensor[B, Const[8]]) -> Tensor[B, Const[2], Const[5]]:  # E: shape: differ, 5 and 4
        raise NotImplementedError


class Small(nn.Linear[Const[3], Const[4]]):
    def __init__(self, wrong: bool) -> None:
        super().__init__(3, 4)
        super().__init__(3, 5)  # E: shape: Out is 4 in the layer, but 5 in out_features


class Strided(nn.Module, Generic[D, Out, St]):
    def __init__(self, width: Size[D], out: Size[Out] | None = None, stride: Size[St] = 1) -> None:
        self.stride = stride

    def __call__(self, x: Tensor[N, D]) -> Tensor[FloorDiv[N, St], Out]:
        raise NotImplementedError


def defaults(n: int, maybe: int | None) -> None:
    assert_type(Wide(8)(x), Tensor[Batch, Const[16]])
    assert_type(Strided(8), Strided[Const[8], Const[8], Const[1]])
    assert_type(Strided(8, None, 2), Strided[Const[8], Const[8], Const[2]])
    assert_type(Strided(8, 3, n), Strided[Const[8], Const[3], Dyn])
    assert_type(Strided(8, maybe), Strided[Const[8], Dyn, Const[1]])
    assert_type(Strided(8, stride=2)(dt.zeros((7, 8))), Tensor[Const[3], Const[8]])
    assert_type(nn.Linear(512, 8 * 512 // 3), nn.Linear[Const[512], Const[1365]])


def layers_of_different_sizes(x: Tensor[B, Const[3]]) -> None:
    listed, paired = [nn.Linear(3, 4), nn.Linear(4, 5)], (nn.Linear(3, 4), nn.Linear(4, 5))
    assert_type(listed[0](x), Tensor[B, Dyn])
    assert_type({"a": paired[0], "b": paired[1]}["a"](x), Tensor[B, Dyn])
    for layer in paired:
        layer(dt.zeros((2, 9)))  # E: shape: In is 3 in the layer, but 9 in x
        x = layer(x)


class Tagged(nn.Module, Generic[N]):
    def __call__(self, tag: N) -> N:
        return tag


def attending(
    layer: nn.MultiheadAttention[D, H], x: Tensor[B, S, D], memory: Tensor[B, N, D]
) -> None:
    nn.MultiheadAttention(100, 4)  # only the optional rotary layer needs an even head size
    padding = memory[..., 0] > 0
    assert_type(layer(x, memory, key_mask=padding), Tensor[B, S, D])


def masked(x: Tensor[D], other: Tensor[Out] | None = None, mask: Tensor[Out] | None = None) -> None:
    masked(dt.zeros(3), dt.zeros(4), mask=dt.zeros(4))
    masked(dt.zeros(3), mask=dt.zeros(4))  # E: shape: Out is 3 in the default of other


def tail(x: Tensor[B, S]) -> Tensor[B]:
    return x[:, -1]


class Net(nn.Module, Generic[D, E]):
    def __init__(self, width: Size[D], out: Size[E]) -> None:
        self.body = nn.Sequential(nn.Linear(width, 4 * width), nn.gelu, nn.Linear(4 * width, out))

    def __call__(self, x: Tensor[B, D]) -> Tensor[B, E]:
        return self.body(x)


def chains(layers: list[nn.Linear[Const[8], Const[8]]]) -> None:
    chain = nn.Sequential(nn.Linear(8, 4), nn.relu, nn.Dropout(0.1), nn.Linear(4, 3))
    assert_type(chain(x), Tensor[Batch, Const[3]])
    assert_type(nn.Sequential(chain, tail)(x), Tensor[Batch])
    assert_type(Net(8, 2).body(x), Tensor[Batch, Const[2]])
    assert_type(nn.Sequential(*layers)(x), Tensor[Batch, Const[8]])
    chain(x[:, 1:])  # E: shape: link 0
    broken = nn.Sequential(nn.Linear(8, 4), nn.relu, nn.Linear(5, 3))  # E: shape: link 2
    broken(x)
    images = dt.zeros((2, 3, 4, 5))
    assert_type(nn.Sequential(nn.Flatten(), nn.Linear(60, 9))(images), Tensor[Const[2], Const[9]])
    nn.Sequential(nn.Flatten(), nn.Linear(700, 9))(images)  # E: shape: link 1
    assert_type(nn.Residual(nn.Linear(8, 8))(x), Tensor[Batch, Const[8]])
    nn.Residual(nn.Linear(8, 4))(x)  # E: shape: dims of axis 1 differ, 8 and 4


class Shortcuts(nn.Module, Generic[D, H]):
    def __init__(self, before: Size[D], after: Size[H]) -> None:
        self.chain = nn.Sequential()
        self.layer: nn.Module = nn.Identity()
        if before != after:
            self.chain = nn.Sequential(nn.Linear(before, after), nn.ReLU())
            self.layer = nn.Linear(before, after)
        self.stack = nn.Sequential(*[nn.Linear(before, before) for _ in "ab"], nn.Linear(before, after))

    def __call__(self, x: Tensor[B, D]) -> Tensor[B, H]:
        assert_type(self.stack(x), Tensor[B, H])
        assert_type(self.chain(x), Tensor)
        shortcut: Tensor[B, H] = self.layer(x)
        return self.stack(x) + self.chain(x) + shortcut


def unpacked(pair: tuple[nn.Linear[D, H], nn.Linear[H, S]], x: Tensor[D]) -> None:
    assert_type(nn.Sequential(*pair, nn.ReLU())(x), Tensor[S])


class NotGeneric(nn.Module):
    def __init__(self, width: Size[D]) -> None:
        self.layer = nn.Linear(width, 3)

    def __call__(self, x: Tensor[B, D]) -> Tensor[B, Const[3]]:
        assert_type(self.layer.weight, Tensor[Const[3], Dyn])
        return self.layer(x)
