"""Places where a shape can be written, and where a check could pass over it."""

import contextlib
import functools
from collections.abc import Generator, Iterable, Iterator, ValuesView
from dataclasses import InitVar, dataclass
from typing import Generic, NamedTuple, Protocol, TypedDict, TypeVar, Unpack

import pytest

import dimtensor as dt
from dimtensor import Add, Const, Mul, Size, Tensor
from tests.checking.names import B, D, H, passes, refuses, z


@pytest.mark.parametrize("options", [{}, {"frozen": True}, {"slots": True}], ids=str)
def test_a_class_under_dataclass(options):
    @dataclass(**options)
    @dt.checked
    class Cloud(Generic[B]):
        points: Tensor[B, Const[3]]
        mass: Tensor[B]

        def weigh(self, by: Tensor[B]) -> None: ...

    passes(Cloud(z(5, 3), z(5)).weigh, z(5))
    refuses("B is 5", Cloud, z(5, 3), z(4))
    refuses("B is 5", Cloud(z(5, 3), z(5)).weigh, z(4))


def test_post_init_still_runs_wherever_it_is_defined():
    seen = []

    class Noting:
        def __post_init__(self, note):
            seen.append(note)

    @dataclass
    @dt.checked
    class Base(Generic[B]):
        x: Tensor[B]
        note: InitVar[str]

    @dataclass
    @dt.checked
    class Derived(Base[B], Noting):
        y: Tensor[B]

    Derived(z(2), "made", z(2))
    assert seen == ["made"]
    refuses("B is", Derived, z(2), "", z(3))


def test_a_dataclass_with_its_own_init():
    @dt.checked
    @dataclass(init=False)
    class Total(Generic[D]):
        total: Tensor[D]

        def __init__(self, a: Tensor[D], b: Tensor[D]) -> None:
            self.total = a

    passes(Total, z(2), z(2))
    refuses("D is 2", Total, z(2), z(1))


def test_the_attributes_that_init_sets():
    @dt.checked
    class Layer(Generic[D]):
        weight: Tensor[D, D]

        def __init__(self, width: Size[D], extra: int) -> None:
            self.weight = z(width + extra, width + extra)

    passes(Layer, 3, 0)
    refuses("D is 3 in self, but 4 in axis 0 of self.weight", Layer, 3, 1)


@dt.checked
class Pair(NamedTuple, Generic[B]):
    x: "dt.Tensor[B, Const[2]]"
    y: "Tensor[B]"


def test_a_named_tuple():
    assert Pair(z(3, 2), y=z(3)).y.shape == (3,)
    refuses("B is 3", Pair, z(3, 2), z(4))


def test_methods_that_are_objects():
    @dt.checked
    class Tables:
        @functools.cache  # noqa: B019
        def table(self, n: Size[D]) -> Tensor[D]:
            return z(3)

    passes(Tables().table, 3)
    refuses("D is 4", Tables().table, 4)
    assert Tables().table.cache_info().hits == 2


def test_the_items_of_a_generator():
    @dt.checked
    def batches(width: Size[D]) -> Generator[Tensor[B, D], int, str]:
        try:
            sent = yield z(4, width)
            yield z(1, sent)
        except KeyError:
            yield z(9)
        return "done"

    def drain(sent):
        items = batches(3)
        next(items)
        items.send(sent)
        next(items)

    refuses("done", drain, 3, error=StopIteration)
    refuses("D is 3 in width, but 2 in axis 1 of an item of the result", drain, 2)
    next(items := batches(3))
    with pytest.raises(dt.ShapeError, match="rank"):
        items.throw(KeyError())


def test_an_iterator_that_is_passed_in_is_checked_and_left_open():
    @dt.checked
    def first(items: Iterable[Tensor[D]] | None, like: Tensor[D]):
        return next(iter(items))

    items = (z(size) for size in (2, 2, 3))
    passes(first, items, z(2))
    with pytest.raises(dt.ShapeError, match="an item of items"):
        first(like=z(2), items=items)
    with pytest.raises(dt.ShapeError, match="an item of items"):
        first(map(z, [3]), z(2))


def test_a_context_manager_is_no_iterator():
    @dt.checked
    @contextlib.contextmanager
    def held(x: Tensor[D]) -> Iterator[Tensor[D]]:
        yield x

    with held(z(2)) as x:
        assert x.shape == (2,)


class Scheduled(Protocol):
    def step(self) -> None: ...


class Extras(TypedDict, total=False):
    mask: Tensor[Const[2]]


Tree = Tensor[Const[2]] | list["Tree"]
Label = TypeVar("Label", int, str)


@pytest.mark.parametrize(
    ("hint", "wrap"),
    [
        (Tensor[Const[2]] | Scheduled, lambda x: x),
        (Tensor[Const[2]] | Label, lambda x: x),
        (TypeVar("Either", Tensor[Const[2]], str), lambda x: x),
        (TypeVar("Bounded", bound="Tensor[Const[2]]"), lambda x: x),
        (ValuesView[Tensor[Const[2]]], lambda x: {0: x}.values()),
        (Iterable[Tensor[Const[2]]], lambda x: {0: x}.values()),
        (Tree, lambda x: [[[x]]]),
    ],
)
def test_other_annotations(hint, wrap):
    @dt.checked
    def f(x: hint): ...

    passes(f, wrap(z(2)))
    refuses("is 3, not 2", f, wrap(z(3)))


def test_starred_parameters_that_are_annotated_as_a_whole():
    @dt.checked
    def f(*args: *tuple[Tensor[D], Size[D]], **kwargs: Unpack[Extras]): ...

    passes(f, z(3), 3)
    passes(f, z(3), 3, mask=z(2))
    refuses("D is 3", f, z(3), 4)
    refuses("is 3, not 2", f, z(3), 3, mask=z(3))


def test_open_arithmetic_must_have_a_solution():
    @dt.checked
    def f(x: Tensor[Mul[Const[2], Mul[H, D]]], y: Tensor[Add[Add[B, H], Const[5]]]): ...

    passes(f, z(12), z(9))
    refuses("for any D and H", f, z(7), z(9))
    refuses("for any B and H", f, z(12), z(3))


def test_methods_that_functools_wraps():
    @dt.checked
    class Pairs:
        def join(self, x: Tensor[D], y: Tensor[D]) -> None: ...

        join_to_two = functools.partialmethod(join, z(2))

        @functools.singledispatchmethod
        def fit(self, x: Tensor[D], y: Tensor[D]) -> None: ...

        @fit.register(int)
        def _(self, x: Size[D], y: Tensor[D]) -> None: ...

    for call in (Pairs().join_to_two, *(functools.partial(Pairs().fit, x) for x in (z(2), 2))):
        passes(call, z(2))
        refuses("D is 2", call, z(3))
