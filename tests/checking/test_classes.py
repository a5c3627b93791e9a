"""`@checked` on classes, in a module whose annotations are postponed."""

from __future__ import annotations

import copy
import dataclasses
import functools
import pickle
import sys
from typing import TYPE_CHECKING, Generic, Self, TypeVar

import pytest

import dimtensor as dt
from dimtensor import Const, Div, Mul, Size, Tensor
from tests.checking.names import B, Batch, Bs, D, H, S, Seq, passes, refuses, z

if TYPE_CHECKING:
    from collections.abc import Sequence
    from decimal import Decimal

    import elsewhere


@dt.checked
class Layer(Generic[D, H]):
    def __init__(self, width: Size[D], heads: Size[H] = 2) -> None:
        self.out = z(heads)

    def __call__(self, x: Tensor[B, D]) -> Tensor[B, D]:
        return x

    def split(self, x: Tensor[H, Div[D, H]]) -> Self:
        return self

    @property
    def per_head(self) -> Tensor[H]:
        return self.out

    @per_head.setter
    def per_head(self, value: Tensor[H]) -> None:
        self.out = value

    @functools.cached_property
    def cached(self) -> Tensor[H]:
        return self.out

    @staticmethod
    def square(x: Tensor[D, D]) -> None: ...

    @classmethod
    def make(cls, width: Size[D], actual) -> Layer[D, Const[2]]:
        return cls(actual)


@dt.checked
@dataclasses.dataclass(frozen=True, slots=True)
class Config(Generic[D, H]):
    width: Size[D]
    heads: Size[H]
    table: Tensor[H, D] | None = None


def test_the_constructor_binds_the_instances_dims():
    small, large = Layer(4), Layer(6, heads=3)
    passes(small, z(5, 4))
    passes(large, z(5, 6))
    refuses(r"^Layer.__call__: x \(5, 6\): D is 4 in self, but 6 in axis 1 of x$", small, z(5, 6))
    passes(large.split, z(3, 2))
    refuses("H is 2 in self", small.split, z(3, 2))
    refuses("7 is not divisible by 2", Layer(7).split, z(2, 3))


def test_the_instance_keeps_names():
    passes(Layer(Seq(4)), z(1, Seq(4)))
    passes(Layer(4), z(1, Batch(4)))
    refuses("D is Seq=4 in self, but Batch=4", Layer(Seq(4)), z(1, Batch(4)))


def test_properties_and_other_members():
    layer = Layer(4)
    assert layer.per_head is layer.cached
    refuses("H is 2", setattr, layer, "per_head", z(3))
    layer = Layer(4)
    layer.out = z(3)
    refuses("the result", lambda: layer.per_head)
    refuses("the result", lambda: layer.cached)
    passes(layer.square, z(9, 9))
    refuses("D is 9", Layer.square, z(9, 8))
    passes(Layer.make, 4, 4)
    refuses("D is 4 in width, but 6 in the result", Layer.make, 4, 6)


@pytest.mark.parametrize(
    "clone", [copy.copy, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))]
)
def test_a_copy_is_still_checked(clone):
    layer = clone(Layer(Seq(4)))
    passes(layer, z(1, 4))
    refuses("D is Seq=4", layer, z(1, 5))


def test_type_arguments_at_construction_bind_them():
    @dt.checked
    class Scale(Generic[D]):
        def __call__(self, x: Tensor[D]) -> None: ...

    passes(Scale(), z(4))
    passes(Scale[Const[4]](), z(4))
    refuses("D is 3 in self", Scale[Const[3]](), z(4))


def test_a_variadic_class_without_arguments_binds_nothing():
    @dataclasses.dataclass
    class Box(Generic[*Bs]):
        x: Tensor[*Bs]

    @dt.checked
    def f(box: Box) -> None: ...

    passes(f, Box(z(2, 3)))


def test_initialising_again_starts_afresh():
    layer = Layer(4)
    layer.__init__(6)
    passes(layer, z(1, 6))


def test_a_generic_config_binds_them():
    @dt.checked
    class Model(Generic[S, D]):
        def __init__(self, config: Config[S, D]) -> None: ...

        def __call__(self, x: Tensor[S, D]) -> None: ...

    model = Model(Config(6, 3))
    passes(model, z(6, 3))
    refuses("S is 6 in self", model, z(3, 6))


def test_the_fields_of_a_dataclass_agree():
    passes(Config, 6, 3, z(3, 6))
    refuses(r"H is 3 in self.heads, but 6 in axis 0 of self.table", Config, 6, 3, z(6, 3))

    @dt.checked
    @dataclasses.dataclass(frozen=True)
    class Swapped(Config[H, D], Generic[D, H]):
        extra: Size[D] = 3

    passes(Swapped, 6, 3)
    refuses("D is 3", Swapped, 3, 6)


def test_a_layer_as_an_argument():
    @dt.checked
    def apply(layer: Layer[S, H], x: Tensor[S]) -> None: ...

    passes(apply, Layer(4), z(4))
    refuses("S is 6 in layer", apply, Layer(6), z(4))


def test_inheritance_carries_dims_both_ways():
    @dt.checked
    class Doubled(Layer[Mul[Const[2], H], Const[2]], Generic[H]):
        def __init__(self, half: Size[H], actual) -> None:
            super().__init__(actual)

    passes(Doubled(3, 6), z(1, 6))
    refuses("D is 6 in self, but 8 in width", Doubled, 3, 8)

    @dt.checked
    class Inherits(Layer[Mul[Const[2], S], H], Generic[S, H]):
        def half(self, x: Tensor[S]) -> None: ...

    passes(Inherits(6).half, z(3))
    refuses("S is 3", Inherits(6).half, z(6))

    class Plain(Layer[Const[4], H]): ...

    refuses("D is 4 in self, but 6 in width", Plain, 6)


def test_the_constructor_of_an_unchecked_base_binds_them():
    class Base(Generic[D]):
        def __init__(self, width: Size[D]) -> None: ...

    @dt.checked
    class Child(Base[S]):
        def __call__(self, x: Tensor[S]) -> None: ...

    refuses("S is 4", Child(4), z(5))


def test_a_method_checked_alone_reads_annotated_attributes():
    class Scale(Generic[*Bs, D]):
        weight: Tensor[*Bs, D]

        @dt.checked
        def __call__(self, x: Tensor[*Bs], y: Tensor[D]) -> None: ...

    scale = Scale()
    scale.weight = z(2, 3, 5)
    passes(scale, z(2, 3), z(5))
    refuses(r"\*Bs is \(2, 3\) in self", scale, z(2), z(5))
    scale.weight = z(2, 3, 7)
    refuses("D is 7", scale, z(2, 3), z(5))


def test_an_object_that_refers_to_itself():
    @dataclasses.dataclass
    class Node(Generic[D]):
        value: Tensor[D]
        next: Node[D] | None = None

    @dt.checked
    def f(node: Node[D]) -> None: ...

    node = Node(z(2))
    node.next = node
    passes(f, node)
    refuses("D is 2", f, Node(z(2), Node(z(3))))


def test_local_names_and_names_for_the_type_checker_only():
    n = TypeVar("n")
    three = Const[3]

    class Rows(dt.Dim): ...

    @dt.checked
    def f(x: Tensor[Rows, three], ys: Sequence[Tensor[n]], a: Decimal, b: elsewhere.Box[int]): ...

    passes(f, z(Rows(2), 3), [z(1)], None, None)
    refuses("not Rows", f, z(Seq(2), 3), [], None, None)
    refuses("is 4, not 3", f, z(2, 4), [], None, None)
    refuses("n is 1", f, z(2, 3), [z(1), z(2)], None, None)


def test_an_annotation_that_cannot_be_read_is_an_error():
    @dt.checked
    def bare(x: Tensor[B, 768]): ...

    @dt.checked
    def hidden(x: elsewhere.Tensor[B]): ...

    refuses(r"bare: .*write Const\[768\]", bare, z(1, 768), error=TypeError)
    refuses("uses elsewhere, which is not defined", hidden, z(1), error=TypeError)


@pytest.mark.parametrize("header", ["", "from __future__ import annotations\n"])
def test_type_parameter_syntax(header):
    old = "D, N = TypeVar('D'), TypeVar('N')\n@dt.checked\nclass A(Generic[D]):\n"
    new = sys.version_info >= (3, 12)
    source = (
        ("@dt.checked\nclass A[D]:\n" if new else old)
        + "  def __init__(self, d: Size[D]): ...\n"
        + f"  def __call__{'[N]' * new}(self, x: Tensor[N, N, D]): ...\n"
    )
    names = {"dt": dt, "Size": Size, "Tensor": Tensor, "Generic": Generic, "TypeVar": TypeVar}
    exec(compile(header + source, "<test>", "exec", dont_inherit=True), names)
    layer = names["A"](3)
    passes(layer, z(2, 2, 3))
    refuses("D is 3", layer, z(2, 2, 4))
    refuses("N is 2", layer, z(2, 1, 3))
