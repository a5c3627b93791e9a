"""One row of the table of ops, and the seeded source of its inputs."""

import zlib
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

import dimtensor as dt


@dataclass
class Call:
    args: tuple
    kwargs: dict = field(default_factory=dict)

    def map(self, convert):
        """The same call, with `convert` applied to each ndarray in it."""

        def walk(value):
            if isinstance(value, np.ndarray):
                return convert(value)
            return type(value)(map(walk, value)) if type(value) in (tuple, list) else value

        return Call(walk(self.args), {name: walk(value) for name, value in self.kwargs.items()})

    def tensors(self):
        return self.map(dt.asarray)

    def __call__(self, function):
        return function(*self.args, **self.kwargs)


def call(*args, **kwargs):
    return Call(args, kwargs)


@dataclass
class Row:
    """How to test one op.

    function: the op.
    reference: the same computation on ndarrays, from an independent source.
    draw: maps a `Draw` to a valid `call(...)`, whose ndarrays become tensors.
    typed: an expression and the type that mypy must give it. A name made of the letters b, s, d,
        h and n is a tensor of those TypeVar dims (`bsd` is a `Tensor[B, S, D]`); with the prefix
        `int_` or `bool_` it is an `IntTensor` or a `BoolTensor`. `size_d` is a `Size[D]`.
    """

    function: Callable
    reference: Callable
    draw: Callable
    typed: tuple[str, str]
    tolerance: float = 1e-5

    @property
    def name(self):
        return self.function.__name__

    def calls(self, count, *, smooth=False):
        rng = np.random.default_rng(zlib.crc32(self.name.encode()))
        return [self.draw(Draw(rng, smooth)) for _ in range(count)]


@dataclass
class Draw:
    """Random inputs: empty, size-1, strided and broadcast ones among them.

    With `smooth`, as for finite differences, arrays are float64 wherever floats are allowed, no
    axis is empty and no value is repeated.
    """

    rng: np.random.Generator
    smooth: bool = False

    def choice(self, *options):
        return options[self.rng.integers(len(options))]

    def integer(self, low, high):
        """An int from `low` to `high`, both included."""
        return int(self.rng.integers(low, high + 1))

    def size(self, least=0):
        return max(least, int(self.smooth), self.choice(0, 1, 1, 2, 2, 3, 3, 4, 5))

    def shape(self, min_rank=0, max_rank=3, *, least=0):
        return tuple(self.size(least) for _ in range(self.integer(min_rank, max_rank)))

    def broadcastable(self, shape):
        """A shape that stretches to `shape`."""
        return tuple(self.choice(n, n, 1) for n in shape[self.integer(0, len(shape)) :])

    def axis(self, rank):
        return self.integer(-rank, rank - 1)

    def axes(self, rank):
        """None, one axis or a tuple of them."""
        some = tuple(int(a) for a in self.rng.permutation(rank)[: self.integer(0, rank)])
        return self.choice(None, some, self.axis(rank)) if rank else None

    def dtype(self, kinds="f"):
        """A dtype of one of NumPy's kind codes, `b`, `i`, `u`, `f` and `c`."""
        if self.smooth and "f" in kinds:
            return np.dtype("f8")
        names = {"b": ["?"], "i": ["i4", "i8"], "u": ["u1"], "f": ["f4", "f8"], "c": ["c8", "c16"]}
        return np.dtype(self.choice(*names[self.choice(*kinds)]))

    def array(self, shape=None, dtype="f", *, low=-3.0, high=3.0):
        """An array of a dtype, or of one drawn from kind codes, with values in `[low, high)`."""
        shape = self.shape() if shape is None else tuple(shape)
        dtype = self.dtype(dtype) if isinstance(dtype, str) else dtype
        layout = self.choice("plain", "plain", "transposed", "strided", "broadcast")
        if layout == "transposed":
            return self._values(shape[::-1], dtype, low, high).T
        if layout == "strided" and shape:
            return self._values((*shape[:-1], 2 * shape[-1]), dtype, low, high)[..., ::-2]
        if layout == "broadcast" and not self.smooth:
            return np.broadcast_to(self._values(self.broadcastable(shape), dtype, low, high), shape)
        return self._values(shape, dtype, low, high)

    def _values(self, shape, dtype, low, high):
        if dtype.kind == "b":
            return np.asarray(self.rng.random(shape) < 0.5)
        if dtype.kind in "iu":
            low = max(low, 0) if dtype.kind == "u" else low
            return self.rng.integers(np.ceil(low), np.ceil(high), shape).astype(dtype)
        values = self.rng.uniform(low, high, shape)
        if dtype.kind == "c":
            values = values + 1j * self.rng.uniform(low, high, shape)
        return np.asarray(values, dtype)
