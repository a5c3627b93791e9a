"""Variables, attributes and containers whose shapes change."""

from typing import Any, Generic, assert_type

import dimtensor as dt
from dimtensor import Const, Dyn, Size, Tensor, nn

from typing_tests.cases.names import B, D, S


def swapped(a: Tensor[B, S], b: Tensor[D]) -> tuple[Tensor[D], Tensor[B, S]]:
    a, b = b, a
    return a, b


def swapped_sizes(x: Tensor[B, S]) -> None:
    rows, columns = x.shape
    rows, columns = columns, rows
    assert_type(dt.zeros((rows, columns)), Tensor[S, B])
    x, old = x.T, x
    assert_type(old, Tensor[B, S])


def swapped_in_a_loop(a: Tensor[B, S], b: Tensor[B, D]) -> None:
    for _ in range(3):
        a, b = b, a
    assert_type(b * 2, Tensor[B, Dyn])


def unknown_rank(scalar: Tensor[()], matrix: Tensor[Dyn, Dyn], unknown: Tensor) -> None:
    scalar = unknown
    matrix = unknown
    assert_type(scalar * 2, Tensor)
    assert_type(matrix * 2, Tensor)


def unknown_rank_by_other_ways(scalar: Tensor[()], unknown: Tensor, flag: bool) -> None:
    looped = branched = unpacked = indexed = scalar
    for item in [unknown, unknown]:
        looped = item
    if flag:
        branched = unknown
    unpacked, _ = divmod_like(unknown)
    indexed = [unknown][0]
    chosen = scalar if flag else unknown
    assert_type(looped * 2, Tensor)
    assert_type(branched * 2, Tensor)
    assert_type(unpacked * 2, Tensor)
    assert_type(indexed * 2, Tensor)
    assert_type(chosen * 2, Tensor)
    for either in (scalar, unknown):
        assert_type(either * 2, Tensor)
    assert_type(sum([unknown], start=scalar) * 2, Tensor)


def unknown_rank_after_a_vector(vector: Tensor[Dyn], unknown: Tensor, flag: bool) -> None:
    looped = branched = computed = vector
    for item in [vector, unknown]:
        looped = item
    if flag:
        branched = unknown
        computed = unknown * 2
    assert_type(looped * 2, Tensor)
    assert_type(branched * 2, Tensor)
    assert_type(computed * 2, Tensor)
    computed = dt.zeros(3)
    assert_type(computed * 2, Tensor[Const[3]])


def divmod_like(x: Tensor) -> tuple[Tensor, Tensor]:
    return x // 2, x % 2


def known_in_one_branch(scalar: Tensor[()], unknown: Tensor, flag: bool) -> None:
    y = unknown
    if flag:
        y = scalar
    assert_type(y * 2, Tensor)
    if flag:
        z = scalar
    else:
        print(flag)
        z = unknown
    assert_type(z * 2, Tensor)
    z = scalar
    assert_type(z * 2, Tensor[()])


def collected(x: Tensor[B, S], y: Tensor[B, D]) -> None:
    parts = [x]
    parts.append(x)
    assert_type(parts[0], Tensor[B, S])
    parts.append(y)
    assert_type(parts[0], Tensor[B, Dyn])
    named = {"x": x}
    named["y"] = y[0]
    assert_type(named["x"] * 2, Tensor[*tuple[Any, ...]])
    declared: list[Tensor[B, S]] = [x]
    declared.append(y)  # E: shape: differ, S and D


def collected_in_a_loop(x: Tensor[B, S]) -> None:
    levels = [x]
    for _ in range(3):
        last = levels[-1]
        levels.append(last[:, ::2])
    assert_type(last * 2, Tensor[B, Dyn])


class Stack(nn.Module, Generic[D]):
    def __init__(self, width: Size[D], binary: bool) -> None:
        self.layers = [nn.Linear(3, width)]
        self.layers.append(nn.Linear(width, width))
        self.tail = [nn.Linear(width, width)]
        self.tail += [nn.Linear(width, 2)]
        self.blocks = nn.Sequential(nn.Linear(3, width), *[nn.LayerNorm(width) for _ in range(2)])
        if binary:
            self.head = nn.Linear(width, 1)
        else:
            print(width)
            self.head = nn.Linear(width, 10)

    def __call__(self, x: Tensor[B, Const[3]]) -> None:
        assert_type(self.layers[0](x), Tensor[B, D])
        assert_type(self.tail[0](self.blocks(x)), Tensor[B, Dyn])
        assert_type(self.head(self.blocks(x)), Tensor[B, Dyn])
        self.head(x)  # E: shape: In is D in the layer, but 3 in x


def repeated_links(x: Tensor[B, Const[4]]) -> None:
    assert_type(nn.Sequential(*(nn.Linear(4, 4) for _ in range(3)))(x), Tensor[B, Const[4]])
    nn.Sequential(*[nn.Linear(5, 5) for _ in range(3)])(x)  # E: shape: In is 5 in the layer, but 4 in x
    assert_type(nn.Sequential(*[nn.MaxPool1d(2) for _ in range(2)])(x[None]) * 2, Tensor)


def layers_from_a_loop(x: Tensor[B, S], hidden: Size[D]) -> None:
    width = x.shape[1]
    layers = []
    for _ in range(3):
        layers.append(nn.Linear(width, hidden))
        width = hidden
    layers += [nn.Linear(hidden, 4)]
    layers.extend([nn.Linear(4, 2)])
    assert_type(layers[0](x), Tensor[B, Dyn])


def entries(x: Tensor[B, S]) -> dict[str, Tensor[B]]:
    return {"rows": x.sum(1), "columns": x.sum(0)}  # E: shape: differ, B and S
