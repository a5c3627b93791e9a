"""An annotation is held to wherever Python lets one stand, and whichever way a value gets there."""

import abc
import collections
import contextlib
import copy
import functools
from collections.abc import (
    AsyncIterator,
    Awaitable,
    Callable,
    Generator,
    Iterable,
    Iterator,
    Mapping,
    Sequence,
)
from dataclasses import dataclass, field
from typing import (
    Any,
    ClassVar,
    Generic,
    NamedTuple,
    Protocol,
    TypeAlias,
    TypedDict,
    assert_type,
    cast,
)

import dimtensor as dt
from dimtensor import BoolTensor, Const, IntTensor, Size, Tensor

from typing_tests.cases.names import B, S, T

Three = Tensor[Const[3]]
Four = Tensor[Const[4]]


def needs_three(x: Three) -> None: ...
def four() -> Four:
    return dt.zeros(4)


def any_ids(ids: IntTensor) -> None: ...
def any_mask(m: BoolTensor | None = None) -> None: ...
def kinds(x: Tensor[B], ids: IntTensor[B], untyped: Any) -> IntTensor:
    any_ids(x)  # E: shape: expected ids to be an IntTensor
    any_mask(ids)  # E: shape: expected m to be a BoolTensor
    any_ids(ids)
    any_ids(untyped)
    _y: BoolTensor = x  # E: shape: expected _y to be a BoolTensor
    return x  # E: shape: expected the result to be an IntTensor


async def fetch() -> Four:
    return dt.zeros(4)


async def stream() -> AsyncIterator[Four]:
    yield dt.zeros(3)  # E: shape: differ, 4 and 3


async def awaiting(p: Awaitable[Four]) -> None:
    needs_three(await fetch())  # E: shape: differ, 3 and 4
    needs_three(await p)  # E: shape: differ, 3 and 4
    async for v in stream():
        needs_three(v)  # E: shape: differ, 3 and 4


@contextlib.contextmanager
def opened() -> Iterator[Four]:
    yield dt.zeros(4)


class Opener:
    def __enter__(self) -> Four:
        return dt.zeros(4)

    def __exit__(self, *a: object) -> None: ...


def managers() -> None:
    with opened() as a:
        needs_three(a)  # E: shape: differ, 3 and 4
    with Opener() as b:
        needs_three(b)  # E: shape: differ, 3 and 4


def same(v: T) -> T:
    return v


def first(v: Sequence[T]) -> T:
    return v[0]


class Box(Generic[T]):
    def __init__(self, v: T) -> None:
        self.v = v

    def get(self) -> T:
        return self.v


def generic(
    box: Box[Four],
    d: dict[str, Four],
    m: Mapping[str, list[Four]],
    q: collections.deque[Four],
    s: Iterable[Four],
    t: tuple[Four, ...],
    o: Four | None,
) -> None:
    needs_three(same(four()))  # E: shape: differ, 3 and 4
    needs_three(first([four()]))  # E: shape: differ, 3 and 4
    needs_three(Box(four()).get())  # E: shape: differ, 3 and 4
    needs_three(box.get())  # E: shape: differ, 3 and 4
    needs_three(box.v)  # E: shape: differ, 3 and 4
    needs_three(d["a"])  # E: shape: differ, 3 and 4
    needs_three(d.get("a", four()))  # E: shape: differ, 3 and 4
    needs_three(d.pop("a"))  # E: shape: differ, 3 and 4
    for v in d.values():
        needs_three(v)  # E: shape: differ, 3 and 4
    for _, w in d.items():
        needs_three(w)  # E: shape: differ, 3 and 4
    needs_three(m["a"][0])  # E: shape: differ, 3 and 4
    needs_three(q.popleft())  # E: shape: differ, 3 and 4
    needs_three(next(iter(s)))  # E: shape: differ, 3 and 4
    needs_three(sorted(t, key=id)[0])  # E: shape: differ, 3 and 4
    needs_three(max(t, key=id))  # E: shape: differ, 3 and 4
    needs_three(next(reversed(t)))  # E: shape: differ, 3 and 4
    needs_three(copy.deepcopy(four()))  # E: shape: differ, 3 and 4
    if o is not None:
        needs_three(o)  # E: shape: differ, 3 and 4
    needs_three(cast(Four, o))  # E: shape: differ, 3 and 4
    needs_three(_z := four())  # E: shape: differ, 3 and 4
    list(map(needs_three, t))  # E: shape: differ, 3 and 4


def takes_a_box(b: Box[Three]) -> None: ...
def boxes(b: Box[Four]) -> None:
    takes_a_box(b)  # E: shape: differ, 3 and 4


def stores(d: dict[str, Three], rows: list[Three]) -> None:
    d["a"] = four()  # E: shape: differ, 3 and 4
    rows.append(four())  # E: shape: differ, 3 and 4
    rows[0] = four()  # E: shape: differ, 3 and 4
    rows.extend([four()])  # E: shape: differ, 3 and 4
    rows.insert(0, four())  # E: shape: differ, 3 and 4
    rows += [four()]  # E: shape: differ, 3 and 4
    e: dict[str, Three] = {}
    e["a"] = four()  # E: shape: differ, 3 and 4


class Entry(TypedDict):
    x: Three


def typed_dicts(t: Entry) -> Entry:
    t["x"] + four()  # E: shape: dims of axis -1 differ, 3 and 4
    t["x"] = four()  # E: shape: differ, 3 and 4
    Entry(x=four())  # E: shape: differ, 3 and 4
    return {"x": four()}  # E: shape: differ, 3 and 4


class Row(TypedDict, Generic[B]):
    x: Tensor[B]


def generic_typed_dict() -> None:
    Row[Const[4]](x=four())
    Row[Const[3]](x=four())  # E: shape: differ, 3 and 4


@dataclass
class Fields:
    x: Three
    y: Three = field(default_factory=four)  # E: shape: differ, 3 and 4


def fields(a: Fields) -> None:
    match a:
        case Fields(x=v):
            v + four()  # E: shape: differ, 3 and 4
    a.x = four()  # E: shape: differ, 3 and 4
    Fields(four())  # E: shape: differ, 3 and 4


class Members:
    table: ClassVar[Three] = four()  # E: shape: differ, 3 and 4

    def __init__(self) -> None:
        self.a: Three = four()  # E: shape: differ, 3 and 4
        self.l: list[Three] = []
        self.l.append(four())  # E: shape: differ, 3 and 4

    @property
    def w(self) -> Three:
        return dt.zeros(3)

    @w.setter
    def w(self, v: Three) -> None: ...
    @functools.cached_property
    def c(self) -> Four:
        return dt.zeros(4)

    @staticmethod
    def s(x: Three) -> None: ...
    @classmethod
    def k(cls, x: Three) -> None: ...
    def __getitem__(self, i: int) -> Four:
        return dt.zeros(4)

    def __iter__(self) -> Iterator[Four]:
        yield dt.zeros(4)

    def __add__(self, o: Three) -> Four:
        return dt.zeros(4)

    def more(self) -> None:
        self.l.append(four())  # E: shape: differ, 3 and 4


def members(a: Members) -> None:
    a.w = four()  # E: shape: differ, 3 and 4
    needs_three(a.c)  # E: shape: differ, 3 and 4
    Members.s(four())  # E: shape: differ, 3 and 4
    a.k(four())  # E: shape: differ, 3 and 4
    needs_three(a[0])  # E: shape: differ, 3 and 4
    for v in a:
        needs_three(v)  # E: shape: differ, 3 and 4
    a + four()  # E: shape: differ, 3 and 4
    needs_three(a + dt.zeros(3))  # E: shape: differ, 3 and 4


class Base(abc.ABC):
    @abc.abstractmethod
    def f(self, x: Three) -> Three: ...
    def g(self, x: Three) -> None: ...


class Derived(Base):
    def f(self, x: Four) -> Three:  # E: shape: f overrides Base.f: expected x to be (4,)
        return x[:3]

    def g(self, x: Four) -> None: ...  # E: shape: differ, 4 and 3


class Widens(Protocol):
    def f(self, x: Three) -> Four: ...


class Keeps:
    def f(self, x: Three) -> Three:
        return x


def wants(p: Widens, b: Base) -> None:
    needs_three(p.f(dt.zeros(3)))  # E: shape: differ, 3 and 4
    b.f(four())  # E: shape: differ, 3 and 4


wants(Keeps(), Derived())  # E: shape: differ, 4 and 3


def keywords(**k: Three) -> None: ...
def passes_keywords() -> None:
    keywords(a=four())  # E: shape: differ, 3 and 4


def redeclared(x: Three) -> None:
    y: Three = x
    y = four()  # E: shape: differ, 3 and 4
    z: Three
    z = four()  # E: shape: differ, 3 and 4
    x = four()
    print(y, z)


THREE: Three = dt.zeros(3)
FOUR = four()


def rebinds_a_global() -> None:
    global THREE
    needs_three(FOUR)  # E: shape: differ, 3 and 4
    THREE = four()  # E: shape: differ, 3 and 4


def generator() -> Generator[Three]:
    yield from [four()]  # E: shape: differ, 3 and 4


def nested() -> None:
    def inner() -> None:
        needs_three(four())  # E: shape: differ, 3 and 4

    [four() + dt.ones(3) for _ in range(3)]  # E: shape: differ, 4 and 3


def decorator(f: T) -> T:
    return f


@decorator
def decorated(x: Three) -> None: ...
@functools.cache
def cached() -> Four:
    return dt.zeros(4)


def callables(f: Callable[[], Four], fs: list[Callable[[Three], Three]]) -> None:
    decorated(four())  # E: shape: differ, 3 and 4
    needs_three(cached())  # E: shape: differ, 3 and 4
    needs_three(f())  # E: shape: differ, 3 and 4
    fs[0](four())  # E: shape: differ, 3 and 4


def sizes(t: tuple[Size[B], Size[S]], n: Size[B]) -> Size[S]:
    return n  # E: shape: differ, S and B


def assertions(
    x: Tensor[B, S],
    ids: IntTensor[B],
    o: Tensor[B] | None,
    rows: list[Tensor[B]],
    d: dict[str, Tensor[B]],
) -> None:
    assert_type(x, IntTensor[B, S])  # E: assert-type: it is a plain Tensor, not an IntTensor
    assert_type(ids, Tensor[B])  # E: assert-type: it is an IntTensor, not a plain Tensor
    assert_type(ids > 0, IntTensor[B])  # E: assert-type: it is a BoolTensor, not an IntTensor
    assert_type(o, Tensor[S] | None)  # E: assert-type: the shape is (B,), not (S,)
    assert_type(rows, list[Tensor[S]])  # E: assert-type: the shape is (B,), not (S,)
    assert_type(d, dict[str, Tensor[S]])  # E: assert-type: the shape is (B,), not (S,)
    assert_type(x.shape, tuple[Size[S], Size[B]])  # E: assert-type: the shape is (B,), not (S,)
    dt.tril(x, k=ids)  # E: shape: a tensor that stands for an int must be an IntTensor with no axes
    dt.tril(x, k=x.sum())  # E: shape: a tensor that stands for an int must be an IntTensor with no axes
    dt.eye(ids)  # E: shape: a tensor that stands for an int must be an IntTensor with no axes


class Pair(NamedTuple):
    a: Three
    b: Four


def named_tuples(n: Pair) -> Pair:
    a, b = n
    needs_three(b)  # E: shape: differ, 3 and 4
    needs_three(n[1])  # E: shape: differ, 3 and 4
    return Pair(b, a)  # E: shape: differ, 3 and 4


def narrowed(y: Four | list[int]) -> None:
    if isinstance(y, Tensor):
        needs_three(y)  # E: shape: differ, 3 and 4


def loader(data: Iterable[tuple[Four, IntTensor[B]]]) -> None:
    for _, (x, _ids) in enumerate(data):
        needs_three(x)  # E: shape: differ, 3 and 4


Nested: TypeAlias = "Four | list[Nested]"


def nested_alias(x: Nested) -> None:
    nested_alias([x, [four()]])
