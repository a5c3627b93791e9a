# ruff: noqa: F722, F821
from typing import Annotated, TypeAlias, assert_type, cast, overload

import dimtensor as dt
from dimtensor import Const, Dyn, IntTensor, Tensor, nn
from jaxtyping import Bool, Float, Int, Shaped

from typing_tests.cases.names import Batch, Seq


def project(x: Float[Tensor, "*batch d"], w: Float[Tensor, "d e"]) -> Float[Tensor, "*batch e"]:
    x @ w.T  # E: shape: the inner dims differ, d and e
    return x @ w


def flipped(x: Float[Tensor, "batch seq"]) -> Float[Tensor, "seq batch"]:
    return x  # E: shape: (seq, batch), got (batch, seq)


def doubled(x: Float[Tensor, "n"]) -> Float[Tensor, "2*n-1"]:
    return dt.concat([x, x[1:]])


def unbound(x: Float[Tensor, "n d"]) -> Float[Tensor, "n out"]:
    hidden: Float[Tensor, "n wide"] = nn.Linear(x.shape[1], 10)(x)
    return hidden @ dt.zeros((10, 3))


def loose(ids: Int[Tensor, "... _ 3"], mask: Bool[Tensor, "#b rows=3"]) -> None: ...


def caller(x: Float[Tensor, "d e"], y: Float[Tensor, "e d"]) -> Float[Tensor, "d d"]:
    project(x, x)  # E: shape: d is e in x, but d in w
    return project(x, y)


def documented(x: Annotated[Tensor[Batch], "a b"], n: Annotated[int, "a"]) -> None:
    assert_type(x, Tensor[Batch])
    assert_type(n, int)


Image = Float[Tensor, "c h w"]
Images: TypeAlias = Float[Image, "b"]
Labelled = tuple[Images, Int[Tensor, "b"] | None]
Scalar = Float[Tensor, ""]
Pyramid = Image | list["Pyramid"]


def channels_last(image: Image) -> Float[Tensor, "h w c"]:
    if image.size:
        return image  # E: shape: (h, w, c), got (c, h, w)
    return image.transpose(1, 2, 0)


def pooled(images: Float[Image, "b"]) -> Float[Tensor, "b c"]:
    channels_last(images)  # E: shape: the ranks differ, 3 and 4
    return cast(Float[Tensor, "b c"], images.mean(axis=(2, 3)).unwrap())


def loss(image: Image, weight: Scalar) -> Scalar:
    assert_type(weight, Tensor[()])
    return image.sum(axis=(0, 1)) * weight  # E: shape: the ranks differ, 0 and 1


def learn(pair: Labelled, pyramid: Pyramid) -> None: ...


class Frame:
    image: Image  # no parameter binds these names, so they are not those of a method

    def brightened(self, by: Float[Tensor, "w"]) -> Image:
        assert_type(self.image, Tensor[Dyn, Dyn, Dyn])
        return self.image + by[:, None]


class Affine:
    def __init__(self, w: Float[Tensor, "o i"], b: Float[Tensor, "o"]) -> None:
        self.w, self.b = w, b
        self.w @ self.b  # E: shape: the inner dims differ, i and o

    def __call__(self, x: Float[Tensor, "i o"]) -> Float[Tensor, "i out"]:
        assert_type(self.w, Tensor[Dyn, Dyn])
        return x @ self.w.T + self.b


@overload
def norm(x: Float[Tensor, "n"]) -> Float[Tensor, ""]: ...
@overload
def norm(x: Float[Tensor, "b n"]) -> Float[Tensor, "b"]: ...
def norm(x: Float[Tensor, "*b n"]) -> Float[Tensor, "*b"]:
    return (x * x).sum(axis=-1)


def as_a_value(x: Tensor[Seq]) -> None:
    assert_type(next(map(doubled, [x])), Tensor[Dyn])
    assert_type(nn.Sequential(doubled)(dt.zeros(3)), Tensor[Const[5]])
    assert_type(dt.compile(doubled)(dt.zeros(3)), Tensor[Const[5]])


def first(x: Shaped[Tensor, "b *rest"]) -> Shaped[Tensor, "*rest"]:
    return x[0]


def same_names(x: Float[Tensor, "b s"], y: Float[Tensor, "b s"]) -> None:
    same_names(x.T, y)  # E: shape: expected y to be (s, b), got (b, s)


images = dt.zeros((2, 3, 4, 5))
assert_type(pooled(images), Tensor[Const[2], Const[3]])
assert_type(images[first(dt.zeros((6, 7), dtype=int)), 0, 0, 0].sum(), Tensor[()])
learn((images, dt.arange(2)), [images[0], [images[0, :, ::2]]])
learn((images, dt.arange(3)), [])  # E: shape: b is 2
x = dt.zeros((Batch(2), Seq(3), 4))
assert_type(project(x, dt.zeros((4, 5))), Tensor[Batch, Seq, Const[5]])
assert_type(doubled(dt.zeros(3)), Tensor[Const[5]])
assert_type(unbound(x[0]), Tensor[Seq, Dyn])
project(x, dt.zeros((5, 5)))  # E: shape: d is 4 in x, but 5 in w
ids: IntTensor[Batch, Const[3]] = dt.zeros((Batch(2), 3), dtype=int)
loose(ids, ids > 0)
loose(ids, ids)  # E: shape: BoolTensor
loose(ids.T, ids > 0)  # E: shape: differ, 3 and Batch


def lists_of_functions(x: Float[Tensor, "batch seq"]) -> None:
    for step in [flipped, doubled]:
        step(x)  # E: shape: doubled: expected x to be (n,)
    steps = {"flip": flipped, "double": doubled}
    steps["flip"](x)


ORIGIN = dt.zeros(3)


def shifted(x: Float[Tensor, "b d"], by: Float[Tensor, "d"] = ORIGIN) -> Float[Tensor, "b d"]:
    return x + by
